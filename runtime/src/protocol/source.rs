//! How a session reads the requests that it sends.

use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue};
use ringfetch_http1::HeaderCase;
use ringfetch_pool::RequestId;

use super::BodyFraming;
use crate::message::Exchange;

pub(crate) trait RequestSource {
    /// Called once for each stream, when its head is written. `None` means that the request has
    /// ended and its stream is about to be cancelled.
    fn take_head(&mut self, request: RequestId) -> Option<RequestView<'_>>;

    /// The next part of the body, or `None` if there is none yet. `has_unsent` says whether earlier
    /// parts are still waiting for the server, in which case the read timeout keeps running.
    fn poll_body(&mut self, request: RequestId, has_unsent: bool) -> Option<BodyChunk>;

    /// The next bytes of an upgraded stream. `has_unsent` is as for `poll_body`.
    fn poll_upgraded(&mut self, request: RequestId, has_unsent: bool) -> Option<Bytes>;

    /// Part of the request has been written, or with `is_complete` all of it.
    fn handle_written(&mut self, request: RequestId, is_complete: bool);
}

pub(crate) struct RequestView<'a> {
    pub(crate) exchange: &'a Exchange,
    /// Headers to send unless the request has their name.
    pub(crate) defaults: &'a [(HeaderName, HeaderValue)],
    pub(crate) default_case: Option<&'a HeaderCase>,
    pub(crate) framing: BodyFraming,
    /// Whether [`RequestSource::poll_body`] must be called.
    pub(crate) has_body: bool,
    /// The request or the client says `Connection: close`.
    pub(crate) closes_connection: bool,
    pub(crate) is_upgrade: bool,
}

/// A part of a request's body. The parts add up to the declared length, if there is one.
pub(crate) struct BodyChunk {
    pub(crate) data: Bytes,
    pub(crate) is_last: bool,
    pub(crate) trailers: Option<Box<HeaderMap>>,
}
