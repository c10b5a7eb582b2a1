//! An HTTP/1.1 session: one stream at a time, and the connection is reused only after a complete
//! exchange with no bytes left over. After a 101, the stream carries unframed bytes until it closes.

mod stream;
mod writer;

use std::cell::RefCell;
use std::sync::Arc;

use http::{Method, StatusCode};
use ringfetch_http1::{DecodeError, Decoder, Event};
use ringfetch_pool::{RequestId, Time};

use self::stream::{Owner, SendState, Stream, StreamState};
use self::writer::{RequestWriter, build_body_error};
use super::{
    CancelMode, RequestSource, ResponseSink, SessionEvent, StreamKey, StreamProgress, Transmit,
};
use crate::config::{DRAIN_TIMEOUT, MAX_DRAIN_BYTES};
use crate::transport::Proxy;
use crate::{CloseReason, Error, ErrorDetail, ErrorKind};

/// Enough for every stream that one loop iteration usually ends.
const MAX_CACHED_STATES: usize = 4096;

thread_local! {
    /// Shared by a shard's sessions, so that an idle connection holds none and a request allocates none.
    #[allow(clippy::vec_box, reason = "the boxes are what is reused")]
    static CACHE: RefCell<Vec<Box<ActiveState>>> = const { RefCell::new(Vec::new()) };
}

pub(crate) struct Http1Session {
    /// Present while there is a stream or an event.
    active: Option<Box<ActiveState>>,
    forward_proxy: Option<Arc<Proxy>>,
}

struct ActiveState {
    state: StreamState,
    /// Apart from `state`, since a decoded head borrows it.
    decoder: Decoder,
}

impl Http1Session {
    pub(super) fn new(forward_proxy: Option<Arc<Proxy>>) -> Self {
        Self { active: None, forward_proxy }
    }

    pub(super) fn get_capacity(&self) -> usize {
        1
    }

    pub(super) fn is_forwarded(&self) -> bool {
        self.forward_proxy.is_some()
    }

    pub(super) fn get_upgraded_request(&self) -> Option<RequestId> {
        self.get_stream().filter(|stream| stream.writer.is_upgraded())?.get_request()
    }

    pub(super) fn get_stream_count(&self) -> usize {
        self.get_stream().iter().len()
    }

    #[inline]
    pub(super) fn open_stream(&mut self, request: RequestId) -> StreamKey {
        debug_assert!(self.get_stream().is_none(), "an HTTP/1.1 connection was leased twice");
        self.activate().state.stream = Some(Stream {
            owner: Owner::Request(request),
            writer: RequestWriter::new(),
            send: SendState::Idle,
            progress: StreamProgress::Unprocessed,
            remaining_length: None,
            persistence: None,
            closes_connection: false,
        });
        StreamKey { request, index: 0 }
    }

    pub(super) fn cancel_stream(&mut self, key: StreamKey, mode: CancelMode, now: Time) {
        let state = &mut self.activate().state;
        let Some(stream) = state.stream.as_mut().filter(|s| s.get_request() == Some(key.request))
        else {
            return;
        };
        let is_short = stream.remaining_length.is_none_or(|length| length <= MAX_DRAIN_BYTES);
        match mode {
            // So that a wave of cancellations is not followed by a wave of dials.
            CancelMode::Drain if stream.writer.is_done() && is_short => {
                stream.owner = Owner::Drain { deadline: now + DRAIN_TIMEOUT, byte_count: 0 };
                state.events.push_back(SessionEvent::PauseInput(false));
            }
            CancelMode::Drain => state.close(CloseReason::Abandoned, None),
            CancelMode::Abort(reason) => state.close(reason, None),
        }
    }

    pub(super) fn set_stream_paused(&mut self, key: StreamKey, is_paused: bool) {
        if self.get_request() == Some(key.request) {
            self.activate().state.events.push_back(SessionEvent::PauseInput(is_paused));
        }
    }

    #[inline]
    pub(super) fn handle_input(&mut self, mut input: &[u8], sink: &mut impl ResponseSink, _: Time) {
        let ActiveState { state, decoder } = self.activate();
        let is_expected = |s: &&mut Stream| s.persistence.is_none() && !s.writer.is_at_start();
        let Some(stream) = state.stream.as_mut().filter(is_expected) else {
            if !input.is_empty() {
                state.handle_unexpected_bytes(input.len());
            }
            return;
        };
        stream.progress = StreamProgress::ResponseStarted;
        let Some(request) = stream.get_request() else {
            return state.drain_input(decoder, input, sink);
        };
        loop {
            let (used, event) = match decoder.decode(input) {
                Ok(decoded) => decoded,
                Err(cause) => return state.fail(build_decode_error(cause), CloseReason::Error),
            };
            input = &input[used..];
            match event {
                Event::Interim(status) => sink.handle_informational(request, status),
                Event::Head(head) => {
                    stream.remaining_length = head.length;
                    sink.handle_head(request, &head, input.len());
                    if head.status == StatusCode::SWITCHING_PROTOCOLS {
                        stream.upgrade();
                        sink.handle_upgrade(request);
                    }
                }
                Event::Data(data) => {
                    stream.remaining_length.iter_mut().for_each(|rest| *rest -= data.len() as u64);
                    sink.handle_data(request, data, input.len());
                }
                Event::NeedMore if used == 0 => return,
                Event::NeedMore => {
                    let event =
                        SessionEvent::ReceiveProgress { request, has_response_started: true };
                    return state.events.push_back(event);
                }
                Event::End(end) => return state.handle_response_end(end, !input.is_empty(), sink),
            }
        }
    }

    pub(super) fn get_unframed_input(&self) -> Option<(RequestId, u64)> {
        let stream = self.get_stream()?;
        stream.get_request().zip(stream.remaining_length.filter(|&length| length > 0))
    }

    pub(super) fn skip_input(&mut self, length: usize, sink: &mut impl ResponseSink, now: Time) {
        let ActiveState { state, decoder } = self.activate();
        decoder.skip_body(length as u64);
        if let Some(Stream { remaining_length: Some(rest), .. }) = &mut state.stream {
            *rest -= length as u64;
        }
        self.handle_input(&[], sink, now);
    }

    pub(super) fn handle_partial_input(&mut self) {
        if let Some(request) = self.get_request() {
            let event = SessionEvent::ReceiveProgress { request, has_response_started: false };
            self.activate().state.events.push_back(event);
        }
    }

    pub(super) fn handle_end_of_input(&mut self, is_authentic: bool, sink: &mut impl ResponseSink) {
        let upgraded_request = self.get_upgraded_request();
        let ActiveState { state, decoder } = self.activate();
        let build_error = |message: &'static str| Error::new(ErrorKind::Io, message);
        let error = match state.stream {
            _ if let Some(request) = upgraded_request => match is_authentic {
                true => return sink.handle_input_closed(request),
                false => build_error("the upgraded connection closed without TLS close_notify")
                    .with_source(std::io::Error::from(std::io::ErrorKind::UnexpectedEof)),
            },
            Some(Stream {
                progress: StreamProgress::ResponseStarted, persistence: None, ..
            }) => match decoder.finish() {
                Ok(end) if is_authentic => return state.handle_response_end(end, false, sink),
                Ok(_) => {
                    build_error("the body may be cut short: the server sent no TLS close_notify")
                }
                Err(cause) => build_error("the response is incomplete").with_source(cause),
            },
            _ => Error::connection_ended(Ok(())),
        };
        state.fail(error, CloseReason::PeerClosed);
    }

    pub(super) fn handle_error(&mut self, error: Error, reason: CloseReason) {
        self.activate().state.fail(error, reason);
    }

    #[inline]
    pub(super) fn has_output(&self) -> bool {
        self.get_stream().is_some_and(|stream| stream.send == SendState::Idle)
    }

    #[inline]
    pub(super) fn poll_transmit(
        &mut self,
        source: &mut impl RequestSource,
        output: &mut Transmit,
        _: Time,
    ) {
        let Some(ActiveState { state, decoder }) = self.active.as_deref_mut() else { return };
        let Some(stream) = state.stream.as_mut().filter(|s| s.send == SendState::Idle) else {
            return;
        };
        let Some(request) = stream.get_request() else { return };
        let is_first = stream.writer.is_at_start();
        let mut result = Ok(());
        if is_first {
            let Some(view) = source.take_head(request) else { return };
            let method = &view.exchange.method;
            stream.closes_connection = view.closes_connection || method == Method::CONNECT;
            *decoder = Decoder::new(method).allow_upgrade(view.is_upgrade);
            result =
                stream.writer.write_head(&view, self.forward_proxy.as_deref(), &mut output.buffer);
        }
        if result.is_ok() && !stream.writer.is_done() {
            result = stream.writer.write_body(request, source, output).map_err(build_body_error);
        }
        if let Err(error) = result {
            output.buffer.clear();
            output.body.clear();
            state.fail(error, CloseReason::Error);
        } else if is_first {
            (stream.send, stream.progress) =
                (SendState::FirstInProgress, StreamProgress::MaybeProcessed);
        } else if !output.buffer.is_empty() || !output.body.is_empty() {
            stream.send = SendState::InProgress;
        } else if stream.writer.is_done() {
            state.handle_request_sent(source);
        }
    }

    #[inline]
    pub(super) fn handle_sent(&mut self, is_complete: bool, source: &mut impl RequestSource) {
        let state = &mut self.activate().state;
        let is_sending =
            |s: &&mut Stream| matches!(s.send, SendState::FirstInProgress | SendState::InProgress);
        let Some(stream) = state.stream.as_mut().filter(is_sending) else { return };
        if is_complete && stream.writer.is_done() {
            return state.handle_request_sent(source);
        }
        stream.send = if is_complete { SendState::Idle } else { SendState::InProgress };
        stream.get_request().into_iter().for_each(|request| source.handle_written(request, false));
    }

    /// Whatever the socket sends belongs to the one stream.
    pub(super) fn check_send_progress(&mut self, _: StreamKey, _unsent_count: u64) -> bool {
        true
    }

    /// A server that refuses an upload answers and then closes (RFC 9112, section 9.5).
    pub(super) fn handle_send_failed(&mut self, has_written_any: bool) -> bool {
        let Some(stream) = &mut self.activate().state.stream else { return false };
        if stream.send == SendState::FirstInProgress && !has_written_any {
            stream.progress = StreamProgress::Unprocessed;
        }
        stream.progress != StreamProgress::Unprocessed
    }

    /// `poll_transmit` always polls the one stream's source.
    pub(super) fn resume_upload(&mut self, _: StreamKey) {}

    /// HTTP/1.1 has no closing message.
    pub(super) fn write_close(&mut self, _: &mut Vec<u8>) {}

    pub(super) fn poll_timeout(&self) -> Time {
        match self.get_stream() {
            Some(&Stream { owner: Owner::Drain { deadline, .. }, .. }) => deadline,
            _ => Time::NEVER,
        }
    }

    pub(super) fn handle_timeout(&mut self, now: Time) {
        if self.poll_timeout() <= now {
            self.activate().state.close(CloseReason::Abandoned, None);
        }
    }

    #[inline]
    pub(super) fn may_have_events(&self) -> bool {
        let state = self.active.as_ref().map(|active| &active.state);
        state.is_some_and(|state| !state.events.is_empty() || state.stream.is_none())
    }

    #[inline]
    pub(super) fn poll_event(&mut self) -> Option<SessionEvent> {
        let state = &mut self.active.as_mut()?.state;
        let event = state.events.pop_front().or_else(|| state.last_event.take());
        if state.events.is_empty() && state.last_event.is_none() && state.stream.is_none() {
            CACHE.with_borrow_mut(|cache| {
                if let Some(idle) = self.active.take().filter(|_| cache.len() < MAX_CACHED_STATES) {
                    cache.push(idle);
                }
            });
        }
        event
    }

    #[inline]
    fn get_stream(&self) -> Option<&Stream> {
        self.active.as_ref()?.state.stream.as_ref()
    }

    fn get_request(&self) -> Option<RequestId> {
        self.get_stream()?.get_request()
    }

    #[inline]
    fn activate(&mut self) -> &mut ActiveState {
        self.active.get_or_insert_with(|| {
            let create = || ActiveState {
                state: StreamState::default(),
                decoder: Decoder::new(&Method::GET),
            };
            CACHE.with_borrow_mut(Vec::pop).unwrap_or_else(|| Box::new(create()))
        })
    }
}

#[cold]
fn build_decode_error(cause: DecodeError) -> Error {
    let detail = match cause.is_in_status_line() {
        true => Some(ErrorDetail::StatusLine),
        false => cause.is_in_transfer_coding().then_some(ErrorDetail::TransferCoding),
    };
    Error::new(ErrorKind::Protocol, "invalid response").with_detail(detail).with_source(cause)
}
