//! One span for each request, with the names of OpenTelemetry's HTTP conventions.
//!
//! The span stays with the caller, so a shard calls a subscriber only for its own tasks.

use http::{Method, Version};
use tracing::Span;
use tracing::field::Empty;
use url::Position;

use crate::message::Exchange;
use crate::redact::redact_url;
use crate::{Error, ErrorKind, Response, Result};

/// Boxed, so that a request that nobody traces carries one word.
#[derive(Default)]
pub(crate) struct Trace(Option<Box<Span>>);

impl Trace {
    pub(crate) fn of_caller() -> Self {
        Self::of(Span::current())
    }

    /// Opens the request's span, under the current one.
    #[inline]
    pub(crate) fn begin(&mut self, exchange: &Exchange) {
        let (url, method) = (&exchange.url, || known_name(&exchange.method));
        let span = tracing::info_span!(
            target: "ringfetch",
            "http.client.request",
            otel.name = method().unwrap_or("HTTP"),
            otel.kind = "client",
            otel.status_code = Empty,
            http.request.method = method().unwrap_or("_OTHER"),
            http.request.resend_count = Empty,
            http.response.status_code = Empty,
            network.protocol.version = Empty,
            server.address = url.host_str().map(|host| host.trim_matches(['[', ']'])),
            server.port = url.port_or_known_default().map(i64::from),
            // A query often holds personal data, which no redaction can recognize.
            url.full = redact_url(&url[..Position::AfterPath]),
            "error.type" = Empty,
        );
        *self = Self::of(span);
    }

    /// If a filter has disabled the request's span, the caller's is used, so that the trace goes on.
    #[cfg(feature = "opentelemetry")]
    pub(crate) fn inject_context(&self, exchange: &mut Exchange) -> Result<()> {
        let span = self.0.as_deref().cloned().unwrap_or_else(Span::current);
        super::trace_context::inject_headers(&span, &mut exchange.headers)
    }

    #[inline]
    pub(crate) fn record(&mut self, result: &Result<Response>, resend_count: usize) {
        if let Some(span) = &self.0 {
            record_outcome(span, result, resend_count);
        }
    }

    /// For a streamed body that fails after its head was recorded.
    pub(crate) fn record_error(&self, error: &Error) {
        self.0.iter().for_each(|span| record_error(span, error));
    }

    pub(crate) fn or(self, other: Self) -> Self {
        Self(self.0.or(other.0))
    }

    pub(crate) fn in_scope(self, work: impl FnOnce()) {
        let _entered = self.0.as_ref().map(|span| span.enter());
        work();
    }

    #[inline]
    fn of(span: Span) -> Self {
        Self((!span.is_disabled()).then(|| Box::new(span)))
    }
}

fn record_outcome(span: &Span, result: &Result<Response>, resend_count: usize) {
    if resend_count > 0 {
        span.record("http.request.resend_count", resend_count as i64);
    }
    let response = match result {
        Ok(response) => response,
        Err(error) => return record_error(span, error),
    };
    let version = match response.version() {
        Version::HTTP_10 => "1.0",
        Version::HTTP_2 => "2",
        _ => "1.1",
    };
    span.record("network.protocol.version", version);
    span.record("http.response.status_code", i64::from(response.status().as_u16()));
    if response.status().as_u16() >= 400 {
        set_error_type(span, response.status().as_str());
    }
}

/// By the conventions, a cancellation by the caller sets neither the status nor `error.type`.
fn record_error(span: &Span, error: &Error) {
    if error.kind() != ErrorKind::Cancelled {
        set_error_type(span, error.kind().as_str());
    }
}

fn set_error_type(span: &Span, error_type: &str) {
    span.record("error.type", error_type).record("otel.status_code", "ERROR");
}

/// The conventions name only these, which bounds the set of span names.
fn known_name(method: &Method) -> Option<&str> {
    let known = ["CONNECT", "DELETE", "GET", "HEAD", "OPTIONS", "PATCH", "POST", "PUT", "TRACE"];
    Some(method.as_str()).filter(|name| known.contains(name))
}
