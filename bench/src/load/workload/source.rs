//! One shard's source of requests.

use std::cell::RefCell;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use bytes::Bytes;
use http::header::AUTHORIZATION;
use http::{HeaderName, HeaderValue};
use ringfetch::redact::redact_url;
use ringfetch::{Client, Request};

use super::patcher::Patcher;
use super::prototype::Prototype;
use super::{Checks, RequestInfo, Workload};
use crate::connect;

/// Up to this size each shard has its own copy of a body, so that none shares a reference count.
const COPIED_BODY_BYTES: usize = 16 * 1024;

/// The settings that apply to every request.
pub(crate) struct RequestOptions<'a> {
    pub(crate) timeout: Duration,
    pub(crate) timings: bool,
    /// If false, a response's body is discarded unless a check reads it.
    pub(crate) keeps_body: bool,
    pub(crate) connect: &'a connect::Args,
}

/// Builds the request for each position. Each shard has its own, so that it writes nothing shared.
pub(crate) struct RequestSource {
    workload: Arc<Workload>,
    /// For each prototype.
    requests: Vec<Request>,
    patcher: RefCell<Patcher>,
}

impl RequestSource {
    pub(crate) fn new(
        workload: Arc<Workload>,
        client: &Client,
        options: &RequestOptions<'_>,
    ) -> Result<Self> {
        let prepare = |prototype: &Prototype| {
            prepare_request(&workload, prototype, client, options).with_context(|| {
                format!("{} {}", prototype.method, redact_url(&prototype.format_initial_url()))
            })
        };
        let requests = workload.table.prototypes.iter().map(prepare).collect::<Result<_>>()?;
        let patcher = RefCell::new(Patcher::new(&workload.table)?);
        Ok(Self { workload, requests, patcher })
    }

    /// Describes the request at a position from [`Cursor`](super::Cursor). The result depends only
    /// on `position`, so it can be computed again, as for an unfinished request.
    #[inline]
    pub(crate) fn get_info(&self, position: u64) -> RequestInfo {
        self.workload.get_info(position)
    }

    #[inline]
    pub(crate) fn build_request(&self, info: &RequestInfo) -> ringfetch::Result<Request> {
        let mut request =
            self.requests[info.prototype_index].try_clone().expect("bodies are in memory");
        if info.needs_patch {
            self.patcher.borrow_mut().patch_request(&self.workload, info, &mut request)?;
        }
        Ok(request)
    }

    #[inline]
    pub(crate) fn get_checks(&self, info: &RequestInfo) -> &Checks {
        &self.workload.table.prototypes[info.prototype_index].checks
    }
}

fn prepare_request(
    workload: &Workload,
    prototype: &Prototype,
    client: &Client,
    options: &RequestOptions<'_>,
) -> Result<Request> {
    let headers = &prototype.headers;
    let mut builder = client
        .request(prototype.method.clone(), prototype.format_initial_url())
        .preserve_header_case(&headers.spellings)
        .timeout_from_lease(options.timeout)
        .timings(options.timings);
    builder = options.connect.authenticate(builder);
    builder = match &prototype.body {
        Some(_) if prototype.body_code.is_some() => builder,
        Some(body) if body.len() <= COPIED_BODY_BYTES => builder.body(Bytes::copy_from_slice(body)),
        Some(body) => builder.body(body.clone()),
        None => builder,
    };
    if !options.keeps_body && !prototype.checks.needs_body() {
        builder = builder.discard_body();
    }
    let mut request = builder.build()?;
    // As in curl, a header takes precedence over `-u` and over credentials in the URL.
    if headers.set.contains_key(AUTHORIZATION) {
        request.headers_mut().remove(AUTHORIZATION);
    }
    for (name, value) in &headers.set {
        if headers.set.get_all(name) != workload.common_headers.get_all(name) {
            let name = HeaderName::from_bytes(name.as_ref())?;
            request.headers_mut().append(name, HeaderValue::from_bytes(value.as_bytes())?);
        }
    }
    Ok(headers.apply_removals(request))
}
