//! The constant parts of a request, which one or more targets share.

use bytes::Bytes;
use http::Method;
use ringfetch::Request;
use ringfetch::redact::redact_url;

use super::Checks;
use super::template::Usage;
use crate::input::HeaderList;
use crate::{redact, report};

pub(super) struct Prototype {
    pub(super) method: Method,
    /// The scheme, any credentials, the host and the port, as they were written.
    pub(super) origin_text: String,
    /// The path and query as they were written, or empty if each target has its own.
    pub(super) path: String,
    /// Whether `patch` or the target's record replaces `path`.
    pub(super) has_variable_path: bool,
    pub(super) headers: HeaderList,
    pub(super) body: Option<Bytes>,
    pub(super) checks: Checks,
    /// For reports. Targets that share a prototype may have other weights.
    pub(super) weight: Option<u32>,
    /// The code for the path and the headers that have placeholders.
    pub(super) patch: Vec<u8>,
    /// The code for a body that has placeholders. Prototypes with one body share it.
    pub(super) body_code: Option<Bytes>,
    /// Includes what the records of its targets use.
    pub(super) usage: Usage,
    pub(super) name_index: usize,
    pub(super) origin_index: usize,
}

impl Prototype {
    /// The URL that a request has before it is patched.
    pub(super) fn format_initial_url(&self) -> String {
        [&*self.origin_text, if self.has_variable_path { "" } else { &self.path }].concat()
    }

    /// The redacted target for a report, with its placeholders unexpanded.
    pub(super) fn describe(&self) -> report::Target {
        let format_url = |request: Request| {
            let path = if self.has_variable_path { &self.path } else { request.target() };
            request.url().origin().ascii_serialization() + path
        };
        let url = self.format_initial_url();
        let url = Request::new(self.method.clone(), &url).map_or(url, format_url);
        let headers = self.headers.set.iter();
        report::Target {
            method: self.method.to_string(),
            url: redact_url(&url),
            headers: headers.map(|(name, value)| redact::saved_header(name, value)).collect(),
            body_bytes: self.body.as_ref().map_or(0, Bytes::len),
            weight: self.weight,
        }
    }
}
