//! The W3C Trace Context headers of a request's span.

use http::{HeaderMap, HeaderName, HeaderValue};
use opentelemetry::trace::{TraceContextExt, TraceFlags};
use tracing::Span;
use tracing_opentelemetry::OpenTelemetrySpanExt;

use crate::{Error, Result};

const TRACEPARENT: HeaderName = HeaderName::from_static("traceparent");
const TRACESTATE: HeaderName = HeaderName::from_static("tracestate");

/// Sets `traceparent` and `tracestate`, unless OpenTelemetry does not know `span`.
///
/// The global propagator is not used, since by default it injects nothing.
pub(super) fn inject_headers(span: &Span, headers: &mut HeaderMap) -> Result<()> {
    let context = span.context();
    let own_span = context.span();
    let ids = own_span.span_context();
    if !ids.is_valid() {
        return Ok(());
    }
    let flags = ids.trace_flags() & TraceFlags::SAMPLED;
    let parent = format!("00-{}-{}-{flags:02x}", ids.trace_id(), ids.span_id());
    // A forwarded `tracestate` belongs to the `traceparent` that is being replaced.
    headers.remove(TRACESTATE);
    for (name, text) in [(TRACEPARENT, parent), (TRACESTATE, ids.trace_state().header())] {
        if let Some(value) = HeaderValue::try_from(text).ok().filter(|value| !value.is_empty()) {
            headers.try_insert(name, value).map_err(|_| Error::too_many_headers())?;
        }
    }
    Ok(())
}
