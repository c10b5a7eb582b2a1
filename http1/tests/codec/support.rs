//! Decodes a response in every way, and expects it to be accepted or refused.

use http::Method;
use ringfetch_http1::{DecodeError, Persistence};

use crate::feed::{Response, feed};

pub(crate) const OK: &str = "HTTP/1.1 200 OK\r\n";
pub(crate) const CHUNKED: &str = "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n";
pub(crate) const KEPT: Persistence = Persistence::KeepAlive { timeout: None };

/// Decodes `wire` in every way. Long inputs are split at a few dozen offsets, not at all of them.
#[track_caller]
pub(crate) fn decode(method: &Method, wire: impl AsRef<[u8]>) -> Result<Response, DecodeError> {
    let wire = wire.as_ref();
    let whole = feed(method, [wire]);
    assert_eq!(feed(method, wire.chunks(1)), whole, "byte by byte");
    let stride = if wire.len() < 1024 { 1 } else { wire.len() / 24 };
    for offset in (0..=wire.len()).rev().step_by(stride) {
        assert_eq!(feed(method, [&wire[..offset], &wire[offset..]]), whole, "split at {offset}");
    }
    whole
}

#[track_caller]
pub(crate) fn accepted(wire: impl AsRef<[u8]>) -> Response {
    let shown = wire.as_ref().escape_ascii().to_string();
    decode(&Method::GET, wire).unwrap_or_else(|error| panic!("{error}: {shown:.200}"))
}

/// Checks that `wire` is refused for what it holds, with `cause` in the message.
#[track_caller]
pub(crate) fn refused(wire: impl AsRef<[u8]>, cause: &str) {
    let shown = wire.as_ref().escape_ascii().to_string();
    let error = decode(&Method::GET, wire).expect_err(&shown);
    assert!(error.to_string().contains(cause), "`{error}` lacks `{cause}`: {shown:.200}");
    assert!(!error.is_truncated());
}
