//! What the flags say, for whatever a target leaves unsaid.

use std::borrow::Cow;
use std::collections::HashSet;

use anyhow::{Context, Result, anyhow};
use bytes::Bytes;
use http::header::{
    ACCEPT, ACCEPT_ENCODING, CONNECTION, CONTENT_LENGTH, CONTENT_TYPE, TRANSFER_ENCODING,
    USER_AGENT,
};
use http::{HeaderMap, HeaderName, HeaderValue, Method};
use ringfetch::ClientBuilder;

use super::prototype::Prototype;
use super::template::{Syntax, decode_placeholders};
use super::url_text::{parse_origin, split_url};
use super::{Args, Checks, HeaderOptions};
use crate::Usage;
use crate::input::{self, HeaderList, RequestTemplate};

/// The headers that the client adds by itself.
const CLIENT_HEADERS: [(HeaderName, &str); 2] =
    [(ACCEPT, "*/*"), (USER_AGENT, concat!("ringfetch/", env!("CARGO_PKG_VERSION")))];

pub(super) struct Defaults {
    /// The URL on the command line, with a scheme, or empty.
    pub(super) url: String,
    /// For the parts of the URL and the cookies. Its other fields have been taken.
    request: RequestTemplate,
    pub(super) method: Option<Method>,
    pub(super) headers: HeaderList,
    pub(super) body: Option<Bytes>,
    pub(super) checks: Checks,
}

impl Defaults {
    pub(super) fn from_args(args: &Args, options: HeaderOptions) -> Result<Self> {
        let mut request = args.request.build_template()?;
        let mut headers = std::mem::take(&mut request.headers);
        if options.new_connection {
            headers.set.insert(CONNECTION, HeaderValue::from_static("close"));
        }
        if options.compressed {
            // As a header of the targets, it appears in the report.
            headers
                .default_to(ACCEPT_ENCODING, HeaderValue::from_static("gzip, deflate, br, zstd"));
        }
        let mut body = request.payload.take().map(|payload| payload.read_all()).transpose()?;
        if args.is_template() {
            // `--data-urlencode` and `--url-query` have also encoded the placeholders.
            request.query = String::from_utf8(decode_placeholders(request.query.as_bytes()))?;
            let is_form = |body: &&mut Bytes| {
                Syntax::for_body(headers.set.get(CONTENT_TYPE), body) == Syntax::Form
            };
            if let Some(body) = body.as_mut().filter(is_form) {
                *body = decode_placeholders(body).into();
            }
        }
        if let Some(text) = &args.body {
            if body.is_some() {
                return Err(anyhow!("another flag gives a body too").context(Usage("--body")));
            }
            body = Some(match text.strip_prefix('@') {
                Some(path) => input::bytes(path.as_ref())?.into(),
                None => text.clone().into(),
            });
        }
        let url = args
            .url
            .as_deref()
            .map(|url| parse_origin(split_url(url).0).and_then(|_| Ok(input::url(url)?.text)));
        Ok(Self {
            url: url.transpose().context(Usage("the URL"))?.unwrap_or_default(),
            method: args.method.clone().or(request.method.take()),
            request,
            headers,
            body,
            checks: parse_checks(args)?,
        })
    }

    /// `path` with a leading slash, and with what `-G`, `--url-query` and `--upload-file` add.
    pub(super) fn complete_path<'a>(&self, path: &'a str) -> Result<Cow<'a, str>> {
        let path = if path.starts_with('/') { path.into() } else { Cow::from(format!("/{path}")) };
        if self.request.query.is_empty() && self.request.upload_name.is_empty() {
            return Ok(path);
        }
        let url = self.request.complete_url(&input::url(&format!("http://origin{path}"))?)?;
        Ok(split_url(&url.text).1.to_owned().into())
    }

    /// Returns a builder with the `-H` headers, which spares each request a copy, and the headers
    /// that it was given. A header that some target removes must instead be set by the others.
    pub(super) fn share_headers(self, prototypes: &mut [Prototype]) -> (ClientBuilder, HeaderMap) {
        let mut common = self.headers;
        let removed: HashSet<_> =
            prototypes.iter().flat_map(|prototype| prototype.headers.removed.clone()).collect();
        for (name, value) in CLIENT_HEADERS.into_iter().filter(|(name, _)| removed.contains(name)) {
            for prototype in &mut *prototypes {
                prototype.headers.default_to(name.clone(), HeaderValue::from_static(value));
            }
        }
        // The last two describe a body, so they must be the request's own.
        for name in removed.iter().chain(&[CONTENT_LENGTH, TRANSFER_ENCODING]) {
            common.set.remove(name);
        }
        // The client would offer compression whenever a body is kept, as for a check.
        common.removed.extend(removed.into_iter().chain([ACCEPT_ENCODING]));
        let builder = common.client_builder().default_headers(common.set.clone());
        (
            self.request.cookie_jar.into_iter().fold(builder, ClientBuilder::cookie_provider),
            common.set,
        )
    }
}

fn parse_checks(args: &Args) -> Result<Checks> {
    let mut checks = Checks::default();
    for list in &args.expect_status {
        checks.add_statuses(list).context(Usage("--expect-status"))?;
    }
    for line in &args.expect_header {
        checks.add_header(line).context(Usage("--expect-header"))?;
    }
    for text in &args.expect_body {
        checks.add_body_text(text).context(Usage("--expect-body"))?;
    }
    Ok(checks)
}
