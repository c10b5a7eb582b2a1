//! HTTP on one connection. A [`Session`] owns all codec state, and touches no pool, timer, counter
//! or socket.

mod event;
mod http1;
mod http2;
mod request_head;
mod source;

use std::sync::Arc;

use bytes::Bytes;
use ringfetch_pool::{RequestId, Time};

use self::http1::Http1Session;
use self::http2::Http2Session;
use crate::config::Config;
use crate::message::BodyMemory;
use crate::transport::Proxy;
use crate::{CloseReason, Error};
pub(crate) use event::{ResponseHead, ResponseSink, SessionEvent, StreamProgress};
pub(crate) use request_head::{build_http2_head, write_http1_head};
pub(crate) use ringfetch_http1::{
    BodyFraming, ConnectionOptions, expects_continue, request_framing,
};
pub(crate) use ringfetch_http2::INITIAL_CAPACITY as ASSUMED_STREAM_LIMIT;
pub(crate) use source::{BodyChunk, RequestSource, RequestView};

pub(crate) enum Session {
    Http1(Http1Session),
    Http2(Box<Http2Session>),
}

/// Names a stream within its session. Calls for a stream that has closed are ignored.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct StreamKey {
    request: RequestId,
    index: usize,
}

/// What a session does about a stream that its request no longer needs.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum CancelMode {
    /// Reads a short remainder of the response, if that saves the connection.
    Drain,
    /// Stops at once. If the connection has to close for that, this is the reason.
    Abort(CloseReason),
}

/// The output of [`Session::poll_transmit`].
pub(crate) struct Transmit {
    pub(crate) buffer: Vec<u8>,
    /// Pieces that follow `buffer`, and are too large to be worth copying. None is empty.
    pub(crate) body: Vec<Bytes>,
    /// About the most bytes for `body`.
    pub(crate) body_limit: usize,
}

/// Calls the same method on each kind of session.
macro_rules! dispatch {
    ($self:ident.$method:ident($($argument:expr),*)) => {
        match $self {
            Self::Http1(session) => session.$method($($argument),*),
            Self::Http2(session) => session.$method($($argument),*),
        }
    };
}

impl Session {
    pub(crate) fn new_http1(forward_proxy: Option<Arc<Proxy>>) -> Self {
        Self::Http1(Http1Session::new(forward_proxy))
    }

    pub(crate) fn new_http2(config: &Config, memory: Arc<BodyMemory>) -> Self {
        Self::Http2(Http2Session::new(config, memory))
    }

    /// Whether streams share the connection, so that its state says nothing about one of them.
    #[inline]
    pub(crate) fn is_multiplexed(&self) -> bool {
        matches!(self, Self::Http2(_))
    }

    /// Whether this is HTTP/1.1 with the origin. A forwarding proxy would drop `Upgrade`.
    pub(crate) fn can_upgrade(&self) -> bool {
        matches!(self, Self::Http1(session) if !session.is_forwarded())
    }

    /// The request that has upgraded the connection, if one has.
    pub(crate) fn get_upgraded_request(&self) -> Option<RequestId> {
        match self {
            Self::Http1(session) => session.get_upgraded_request(),
            Self::Http2(_) => None,
        }
    }

    /// How many streams may be open at once.
    pub(crate) fn get_capacity(&self) -> usize {
        dispatch!(self.get_capacity())
    }

    pub(crate) fn get_stream_count(&self) -> usize {
        dispatch!(self.get_stream_count())
    }

    /// The request is written by the next [`poll_transmit`](Self::poll_transmit). The stream ends
    /// in one `SlotFreed`, unless the session closes first.
    #[inline]
    pub(crate) fn open_stream(&mut self, request: RequestId) -> StreamKey {
        dispatch!(self.open_stream(request))
    }

    /// No later event names the stream's request.
    pub(crate) fn cancel_stream(&mut self, stream: StreamKey, mode: CancelMode, now: Time) {
        dispatch!(self.cancel_stream(stream, mode, now));
    }

    /// Applies backpressure to a response's body, or lifts it.
    pub(crate) fn set_stream_paused(&mut self, stream: StreamKey, is_paused: bool) {
        dispatch!(self.set_stream_paused(stream, is_paused));
    }

    /// The stream's source has more of its body.
    pub(crate) fn resume_upload(&mut self, stream: StreamKey) {
        dispatch!(self.resume_upload(stream));
    }

    /// Decodes all of `input`.
    #[inline]
    pub(crate) fn handle_input(&mut self, input: &[u8], sink: &mut impl ResponseSink, now: Time) {
        dispatch!(self.handle_input(input, sink, now));
    }

    /// How many of the next bytes of input are all body, with no framing, and whose they are.
    pub(crate) fn get_unframed_input(&self) -> Option<(RequestId, u64)> {
        match self {
            Self::Http1(session) => session.get_unframed_input(),
            Self::Http2(_) => None,
        }
    }

    /// `length` bytes of [unframed input](Self::get_unframed_input) have gone to their request.
    pub(crate) fn skip_input(&mut self, length: usize, sink: &mut impl ResponseSink, now: Time) {
        if let Self::Http1(session) = self {
            session.skip_input(length, sink, now);
        }
    }

    /// Bytes have arrived that yield no plaintext yet.
    pub(crate) fn handle_partial_input(&mut self) {
        dispatch!(self.handle_partial_input());
    }

    /// The peer has closed the connection. Without `is_authentic`, anyone on the path could have.
    pub(crate) fn handle_end_of_input(&mut self, is_authentic: bool, sink: &mut impl ResponseSink) {
        dispatch!(self.handle_end_of_input(is_authentic, sink));
    }

    /// Fails every stream, and closes the session.
    pub(crate) fn handle_error(&mut self, error: Error, reason: CloseReason) {
        dispatch!(self.handle_error(error, reason));
    }

    #[inline]
    pub(crate) fn has_output(&self) -> bool {
        dispatch!(self.has_output())
    }

    /// Appends what can be sent now. The next call must wait for that send's result.
    #[inline]
    pub(crate) fn poll_transmit(
        &mut self,
        source: &mut impl RequestSource,
        output: &mut Transmit,
        now: Time,
    ) {
        dispatch!(self.poll_transmit(source, output, now));
    }

    /// The last output has been written, in part or with `is_complete` in full.
    #[inline]
    pub(crate) fn handle_sent(&mut self, is_complete: bool, source: &mut impl RequestSource) {
        dispatch!(self.handle_sent(is_complete, source));
    }

    /// Whether the kernel's last send was progress for `stream`, given that it still holds
    /// `unsent_count` bytes.
    pub(crate) fn check_send_progress(&mut self, stream: StreamKey, unsent_count: u64) -> bool {
        dispatch!(self.check_send_progress(stream, unsent_count))
    }

    /// Returns whether a response may still arrive, so that the connection should be read to its end.
    pub(crate) fn handle_send_failed(&mut self, has_written_any: bool) -> bool {
        dispatch!(self.handle_send_failed(has_written_any))
    }

    /// Appends what should be sent before the connection closes.
    pub(crate) fn write_close(&mut self, output: &mut Vec<u8>) {
        dispatch!(self.write_close(output));
    }

    #[cfg(test)]
    pub(crate) fn assert_consistent(&self) {
        if let Self::Http2(session) = self {
            session.assert_consistent();
        }
    }

    pub(crate) fn poll_timeout(&self) -> Time {
        dispatch!(self.poll_timeout())
    }

    pub(crate) fn handle_timeout(&mut self, now: Time) {
        dispatch!(self.handle_timeout(now));
    }

    #[inline]
    pub(crate) fn may_have_events(&self) -> bool {
        dispatch!(self.may_have_events())
    }

    #[inline]
    pub(crate) fn poll_event(&mut self) -> Option<SessionEvent> {
        dispatch!(self.poll_event())
    }
}
