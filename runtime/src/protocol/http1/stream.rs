//! The one stream of an HTTP/1.1 session, and how it ends.

use std::collections::VecDeque;

use http::StatusCode;
use ringfetch_http1::{Decoder, End, Event, Persistence};
use ringfetch_pool::{RequestId, Time};

use super::writer::RequestWriter;
use crate::config::MAX_DRAIN_BYTES;
use crate::protocol::{RequestSource, ResponseSink, SessionEvent, StreamProgress};
use crate::{CloseReason, Error, ErrorDetail, ErrorKind};

#[derive(Default)]
pub(super) struct StreamState {
    pub(super) stream: Option<Stream>,
    pub(super) events: VecDeque<SessionEvent>,
    /// The `SlotFreed` that follows `events`. It is inline, since with many connections the queue's
    /// allocation is not in the CPU's cache.
    pub(super) last_event: Option<SessionEvent>,
}

pub(super) struct Stream {
    pub(super) owner: Owner,
    pub(super) writer: RequestWriter,
    pub(super) send: SendState,
    pub(super) progress: StreamProgress,
    /// How much of the response's body is still to come, if that is known.
    pub(super) remaining_length: Option<u64>,
    /// Set once the response is complete.
    pub(super) persistence: Option<Persistence>,
    pub(super) closes_connection: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Owner {
    Request(RequestId),
    /// The request was cancelled, and the rest of its response is discarded.
    Drain {
        deadline: Time,
        byte_count: u64,
    },
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum SendState {
    Idle,
    FirstInProgress,
    InProgress,
    Complete,
}

impl Stream {
    #[inline]
    pub(super) fn get_request(&self) -> Option<RequestId> {
        match self.owner {
            Owner::Request(request) => Some(request),
            Owner::Drain { .. } => None,
        }
    }

    #[cold]
    pub(super) fn upgrade(&mut self) {
        self.remaining_length = None;
        self.writer.upgrade();
        if self.send == SendState::Complete {
            self.send = SendState::Idle;
        }
    }
}

impl StreamState {
    pub(super) fn fail(&mut self, error: Error, reason: CloseReason) {
        if let Some(stream) = &self.stream
            && let Some(request) = stream.get_request()
        {
            let (error, progress) = (error.clone(), stream.progress);
            self.events.push_back(SessionEvent::StreamFailed { request, error, progress });
        }
        self.close(reason, Some(error));
    }

    /// Discards the response of a cancelled request.
    pub(super) fn drain_input(
        &mut self,
        decoder: &mut Decoder,
        mut input: &[u8],
        sink: &mut impl ResponseSink,
    ) {
        while let Some(Stream { owner: Owner::Drain { byte_count, .. }, .. }) = &mut self.stream {
            let decoded = decoder.decode(input);
            if let Ok((_, Event::Data(data))) = decoded {
                *byte_count += data.len() as u64;
            }
            match decoded {
                Ok((_, Event::NeedMore)) => return,
                Ok((used, Event::End(end))) => {
                    return self.handle_response_end(end, used < input.len(), sink);
                }
                Ok((_, Event::Head(head))) if head.status == StatusCode::SWITCHING_PROTOCOLS => {
                    self.close(CloseReason::Abandoned, None);
                }
                Ok((used, _)) if *byte_count <= MAX_DRAIN_BYTES => input = &input[used..],
                _ => self.close(CloseReason::Abandoned, None),
            }
        }
    }

    #[inline]
    pub(super) fn handle_request_sent(&mut self, source: &mut impl RequestSource) {
        let Some(stream) = &mut self.stream else { return };
        stream.send = SendState::Complete;
        if let Some(request) = stream.get_request() {
            source.handle_written(request, true);
        }
        if let Some(persistence) = stream.persistence {
            self.finish_stream(persistence);
        }
    }

    #[inline]
    pub(super) fn handle_response_end(
        &mut self,
        end: End,
        has_leftover: bool,
        sink: &mut impl ResponseSink,
    ) {
        let Some(stream) = &mut self.stream else { return };
        let End { trailers, persistence } = end;
        stream.persistence = Some(persistence);
        let is_sent = stream.send == SendState::Complete;
        let is_kept_alive = matches!(persistence, Persistence::KeepAlive { .. });
        if let Some(request) = stream.get_request() {
            let is_stream_closed = is_sent || has_leftover || !is_kept_alive;
            sink.handle_end(request, trailers, is_stream_closed);
        }
        if has_leftover {
            self.close(CloseReason::StrayBytes, None);
        } else if is_sent {
            self.finish_stream(persistence);
        } else if !is_kept_alive {
            self.close(CloseReason::EarlyResponse, None);
        }
    }

    /// Ends a stream whose request and response are both complete.
    #[inline]
    fn finish_stream(&mut self, persistence: Persistence) {
        let Persistence::KeepAlive { timeout } = persistence else {
            return self.close(CloseReason::NoKeepAlive, None);
        };
        let closes_connection = self.stream.as_ref().is_some_and(|stream| stream.closes_connection);
        self.stream = None;
        if closes_connection {
            return self.close(CloseReason::Requested, None);
        }
        self.last_event = Some(SessionEvent::SlotFreed { keep_alive: timeout });
    }

    #[cold]
    pub(super) fn handle_unexpected_bytes(&mut self, byte_count: usize) {
        let message = format!("received {byte_count} unexpected bytes before the request was sent");
        let error = Error::new(ErrorKind::Protocol, message);
        self.fail(error.with_detail(ErrorDetail::UnexpectedBytes), CloseReason::StrayBytes);
    }

    pub(super) fn close(&mut self, reason: CloseReason, error: Option<Error>) {
        use CloseReason::{Abandoned, EarlyResponse, Timeout};
        let is_abort = matches!(reason, Abandoned | EarlyResponse | Timeout | CloseReason::Error);
        let resets = self.stream.take().is_some() && is_abort;
        self.last_event = None;
        self.events.push_back(SessionEvent::Close { reason, resets, error });
    }
}
