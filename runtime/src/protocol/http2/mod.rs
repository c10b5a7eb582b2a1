//! An HTTP/2 session: many streams on one connection. `ringfetch-http2` does the protocol, and this
//! connects its streams to requests.

mod streams;
mod transit;
mod window;

use std::sync::Arc;
use std::time::Duration;

use bytes::Buf;
use http::header::CONTENT_TYPE;
use http::{HeaderMap, Version};
use ringfetch_http2::{Connection, ConnectionError, ErrorCode, Event, OpenError};
use ringfetch_pool::{RequestId, Time};

use self::streams::{MAX_BULK_STREAMS, StreamTable};
use self::transit::Transit;
use super::{
    CancelMode, RequestSource, ResponseHead, ResponseSink, SessionEvent, StreamKey, StreamProgress,
    Transmit, build_http2_head,
};
use crate::config::Config;
use crate::message::BodyMemory;
use crate::{CloseReason, Error, ErrorDetail, ErrorKind};

/// About the most that one send carries, which bounds the wait of a small request behind uploads.
const MAX_SEND_BYTES: usize = 256 << 10;
/// What one upload writes before the next has its share.
const UPLOAD_QUANTUM: usize = 64 << 10;
/// A stream that is given up after this long, with no input on its connection, causes a PING.
const SUSPICIOUS_SILENCE: Duration = Duration::from_millis(100);
/// If that PING has no answer in this time, new requests use other connections.
const PROBE_TIMEOUT: Duration = Duration::from_secs(1);
/// How long streams wait on a new connection whose stream limit is 0, which paces further dials.
const ZERO_LIMIT_TIMEOUT: Duration = Duration::from_secs(1);

pub(crate) struct Http2Session {
    connection: Connection,
    table: StreamTable,
    memory: Arc<BodyMemory>,
    /// Whether bulk transfers may lower the capacity.
    spreads_bulk: bool,
    /// The capacity until the server's SETTINGS allow a stream. Streams that the codec cannot open
    /// wait here for those, instead of causing another dial.
    early_capacity: Option<usize>,
    zero_limit_deadline: Time,
    has_opened_stream: bool,
    /// The bytes of output that have been taken, and those of the send in progress.
    output_length: u64,
    sending_length: u64,
    last_input: Time,
    probe_deadline: Time,
}

impl Http2Session {
    pub(super) fn new(config: &Config, memory: Arc<BodyMemory>) -> Box<Self> {
        #[cfg(not(test))]
        let defaults = ringfetch_http2::Config::default();
        #[cfg(test)]
        let defaults = crate::simulation::HTTP2_DEFAULTS.get();
        // As for the kernel's limit, a default never undercuts a timeout that is set.
        let timeout =
            config.read_timeout.or(config.timeout).filter(|&timeout| timeout != Duration::MAX);
        let connection = Connection::new(ringfetch_http2::Config {
            stream_window: window::INITIAL_WINDOW as u32,
            max_concurrent_streams: config
                .http2_max_streams
                .unwrap_or(defaults.max_concurrent_streams),
            ping_timeout: defaults.ping_timeout.max(timeout.unwrap_or_default()),
            ..defaults
        });
        Box::new(Self {
            early_capacity: Some(config.http2_max_streams.unwrap_or(connection.get_capacity())),
            zero_limit_deadline: Time::NEVER,
            connection,
            table: StreamTable::default(),
            memory,
            spreads_bulk: config.http2_max_streams.is_none(),
            has_opened_stream: false,
            output_length: 0,
            sending_length: 0,
            last_input: Time::ZERO,
            probe_deadline: Time::NEVER,
        })
    }

    pub(super) fn get_capacity(&self) -> usize {
        match self.spreads_bulk && self.table.bulk_count >= MAX_BULK_STREAMS {
            true => self.connection.get_capacity().min(MAX_BULK_STREAMS),
            false => self.early_capacity.unwrap_or(self.connection.get_capacity()),
        }
    }

    pub(super) fn get_stream_count(&self) -> usize {
        self.table.streams.len()
    }

    #[inline]
    pub(super) fn open_stream(&mut self, request: RequestId) -> StreamKey {
        self.table.insert(request)
    }

    pub(super) fn cancel_stream(&mut self, key: StreamKey, _: CancelMode, now: Time) {
        let Some(stream) = self.table.find(key) else { return };
        let is_silent = stream.key.is_some()
            && self.last_input <= stream.opened_at
            && now - stream.opened_at >= SUSPICIOUS_SILENCE;
        if is_silent && self.connection.probe(to_duration(now)) {
            self.probe_deadline = now + PROBE_TIMEOUT;
        }
        self.reset_stream(key.index, now);
        self.handle_queued_events(now);
    }

    pub(super) fn set_stream_paused(&mut self, key: StreamKey, is_paused: bool) {
        if let Some(stream) = self.table.find(key) {
            stream.window.set_paused(is_paused);
            self.update_window(key.index);
        }
    }

    pub(super) fn resume_upload(&mut self, key: StreamKey) {
        if self.table.find(key).is_some_and(|stream| stream.is_uploading) {
            self.table.mark_ready(key.index);
        }
    }

    pub(super) fn handle_input(
        &mut self,
        mut input: &[u8],
        sink: &mut impl ResponseSink,
        now: Time,
    ) {
        if !input.is_empty() {
            (self.last_input, self.probe_deadline) = (now, Time::NEVER);
        }
        let elapsed = to_duration(now);
        loop {
            let (table, limit) = (&mut self.table, StreamLimit::read(&self.connection));
            let (used, event) = match self.connection.handle_input(input, elapsed) {
                Ok((used, Some(event))) => (used, event),
                Ok((_, None)) => return,
                Err(cause) => {
                    return close(table, build_connection_error(cause), CloseReason::Error);
                }
            };
            input = &input[used..];
            match event {
                Event::Informational { token, status } => {
                    table.streams[token].has_response = true;
                    sink.handle_informational(table.streams[token].request, status);
                }
                Event::Head { token, status, raw, length, has_content_encoding } => {
                    let (stream, version) = (&mut table.streams[token], Version::HTTP_2);
                    stream.has_response = true;
                    let head = ResponseHead { status, version, raw, length, has_content_encoding };
                    sink.handle_head(stream.request, &head, input.len());
                    if stream.window.handle_head(length) {
                        self.update_window(token);
                    }
                }
                Event::Data { token, data } => {
                    table.count_bytes(token, data.len());
                    let stream = &mut table.streams[token];
                    sink.handle_data(stream.request, data, input.len());
                    if stream.window.handle_data(data.len()) {
                        self.update_window(token);
                    }
                }
                Event::End { token, trailers, is_closed } => {
                    let stream = &table.streams[token];
                    let (request, is_stream_closed) = (stream.request, is_closed || stream.is_grpc);
                    sink.handle_end(request, trailers, is_stream_closed);
                    if is_closed {
                        table.remove(token);
                    } else if is_stream_closed {
                        self.reset_stream(token, now);
                    }
                }
                Event::UploadStopped { token } => {
                    sink.handle_upload_stopped(table.streams[token].request);
                    table.remove(token);
                }
                other => handle_state_event(table, other, limit, self.has_opened_stream),
            }
        }
    }

    /// Frames are not attributed to a stream before they are complete.
    pub(super) fn handle_partial_input(&mut self) {}

    /// Only `END_STREAM` completes a response, so an unauthenticated close can cut none short.
    pub(super) fn handle_end_of_input(&mut self, _is_authentic: bool, _: &mut impl ResponseSink) {
        let error = Error::new(ErrorKind::Io, "the connection closed")
            .with_source(self.connection.handle_eof());
        close(&mut self.table, error, CloseReason::PeerClosed);
    }

    pub(super) fn handle_error(&mut self, error: Error, reason: CloseReason) {
        close(&mut self.table, error, reason);
    }

    #[inline]
    pub(super) fn has_output(&self) -> bool {
        self.table.has_ready() || self.connection.has_output()
    }

    pub(super) fn poll_transmit(
        &mut self,
        source: &mut impl RequestSource,
        output: &mut Transmit,
        now: Time,
    ) {
        while self.connection.get_output_len() < MAX_SEND_BYTES
            && let Some(index) = self.table.pop_ready()
        {
            match self.table.streams[index].key {
                None if self.is_waiting_for_settings() => {}
                None => self.write_head(index, source, now),
                Some(_) => self.write_body(index, source, now),
            }
        }
        self.handle_queued_events(now);
        self.sending_length = self.connection.get_output_len() as u64;
        self.output_length += self.sending_length;
        self.connection.take_output(&mut output.buffer);
    }

    /// A stream's progress is counted when its frames are queued, so that one stream's traffic never
    /// counts for another.
    #[inline]
    pub(super) fn handle_sent(&mut self, is_complete: bool, _: &mut impl RequestSource) {
        if is_complete {
            self.sending_length = 0;
        }
    }

    pub(super) fn check_send_progress(&mut self, key: StreamKey, unsent_count: u64) -> bool {
        let (length, unsent_count) = (self.output_length, unsent_count + self.sending_length);
        self.table
            .find(key)
            .is_some_and(|stream| stream.transit.check_progress(length, unsent_count))
    }

    /// The responses and the `GOAWAY` that came before the close are still to be read.
    pub(super) fn handle_send_failed(&mut self, _has_written_any: bool) -> bool {
        true
    }

    pub(super) fn write_close(&mut self, output: &mut Vec<u8>) {
        self.connection.close(ErrorCode::NO_ERROR);
        self.connection.take_output(output);
    }

    pub(super) fn poll_timeout(&self) -> Time {
        self.connection
            .poll_timeout()
            .map_or(Time::NEVER, |at| Time::ZERO + at)
            .min(self.probe_deadline.min(self.zero_limit_deadline))
    }

    pub(super) fn handle_timeout(&mut self, now: Time) {
        if self.zero_limit_deadline <= now {
            self.end_settings_wait();
        }
        if self.probe_deadline <= now {
            self.probe_deadline = Time::NEVER;
            self.table.events.push_back(SessionEvent::Draining);
        }
        match self.connection.handle_timeout(to_duration(now)) {
            Ok(()) => self.handle_queued_events(now),
            Err(cause) => {
                close(&mut self.table, build_connection_error(cause), CloseReason::Unreachable)
            }
        }
    }

    #[inline]
    pub(super) fn may_have_events(&self) -> bool {
        !self.table.events.is_empty() || self.early_capacity.is_some()
    }

    #[inline]
    pub(super) fn poll_event(&mut self) -> Option<SessionEvent> {
        if self.early_capacity.is_some() && self.connection.has_received_settings() {
            if self.connection.get_capacity() > 0 || self.connection.is_draining() {
                self.end_settings_wait();
            } else if self.zero_limit_deadline == Time::NEVER {
                self.zero_limit_deadline = self.last_input + ZERO_LIMIT_TIMEOUT;
            }
        }
        self.table.events.pop_front()
    }

    #[cfg(test)]
    pub(super) fn assert_consistent(&self) {
        self.connection.assert_consistent();
        let open_count =
            self.table.streams.iter().filter(|(_, stream)| stream.key.is_some()).count();
        assert_eq!(open_count, self.connection.get_stream_count(), "a stream has leaked");
    }

    #[inline]
    fn is_waiting_for_settings(&self) -> bool {
        self.early_capacity.is_some()
            && self.connection.get_stream_count() >= self.connection.get_capacity()
    }

    /// The streams that have waited are then opened, or else displaced.
    fn end_settings_wait(&mut self) {
        (self.early_capacity, self.zero_limit_deadline) = (None, Time::NEVER);
        self.table.events.push_front(SessionEvent::CapacityChanged);
        self.table.mark_unopened_ready();
    }

    #[inline]
    fn write_head(&mut self, index: usize, source: &mut impl RequestSource, now: Time) {
        let stream = &mut self.table.streams[index];
        let Some(view) = source.take_head(stream.request) else { return };
        let exchange = view.exchange;
        let target = exchange.get_request_target(false);
        let head = build_http2_head(&view, &target);
        match self.connection.open_stream(index, &head, !view.has_body, to_duration(now)) {
            Ok(key) => {
                (stream.key, stream.opened_at, stream.is_uploading) =
                    (Some(key), now, view.has_body);
                stream.is_grpc = view.has_body && is_grpc(&exchange.headers);
                stream.is_first = !std::mem::replace(&mut self.has_opened_stream, true);
                let (request, has_body) = (stream.request, view.has_body);
                if view.closes_connection {
                    self.table.events.push_back(SessionEvent::Draining);
                }
                match has_body {
                    true => self.write_body(index, source, now),
                    false => source.handle_written(request, true),
                }
            }
            Err(cause @ (OpenError::Draining | OpenError::AtCapacity)) => {
                let error = Error::new(ErrorKind::Io, "cannot open an HTTP/2 stream")
                    .with_detail(ErrorDetail::Http2Stream)
                    .with_source(cause);
                self.table.fail(index, error, StreamProgress::Refused { is_displaced: true });
            }
            Err(cause) => {
                self.table.fail(index, Error::invalid_request(cause), StreamProgress::Unprocessed)
            }
        }
    }

    fn write_body(&mut self, index: usize, source: &mut impl RequestSource, now: Time) {
        let stream = &mut self.table.streams[index];
        let (request, Some(key), true) = (stream.request, stream.key, stream.is_uploading) else {
            return;
        };
        let pending = stream.pending_chunk.take().map(|chunk| *chunk);
        let Some(mut chunk) = pending.or_else(|| source.poll_body(request, false)) else { return };

        let length = chunk.data.len().min(UPLOAD_QUANTUM);
        let ends_stream = chunk.is_last && chunk.trailers.is_none() && length == chunk.data.len();
        let sent_length = self.connection.send_data(key, &chunk.data[..length], ends_stream);
        chunk.data.advance(sent_length);
        if sent_length > 0 {
            let end_offset = self.output_length + self.connection.get_output_len() as u64;
            self.table.streams[index].transit = Transit::start(end_offset);
        }
        self.table.count_bytes(index, sent_length);
        if chunk.is_last && chunk.data.is_empty() {
            if let Some(Err(cause)) =
                chunk.trailers.map(|map| self.connection.send_trailers(key, &map))
            {
                self.connection.reset_stream(key, to_duration(now));
                let error =
                    Error::new(ErrorKind::Body, "cannot send the trailers").with_source(cause);
                return self.table.fail(index, error, StreamProgress::MaybeProcessed);
            }
            self.table.streams[index].is_uploading = false;
            return source.handle_written(request, true);
        }
        if sent_length > 0 {
            source.handle_written(request, false);
        }
        // Otherwise the window is used up, and `Writable` follows.
        if sent_length == length {
            self.table.mark_ready(index);
        }
        self.table.streams[index].pending_chunk = (!chunk.data.is_empty()).then(|| Box::new(chunk));
    }

    fn reset_stream(&mut self, index: usize, now: Time) {
        if let Some(key) = self.table.streams[index].key {
            self.connection.reset_stream(key, to_duration(now));
        }
        self.table.remove(index);
    }

    fn update_window(&mut self, index: usize) {
        if let Some(stream) = self.table.streams.get_mut(index)
            && let Some(key) = stream.key
        {
            stream.window.update(&mut self.connection, key, &self.memory);
        }
    }

    /// Takes the events that calls other than `handle_input` have caused.
    #[inline]
    fn handle_queued_events(&mut self, now: Time) {
        while self.connection.has_event()
            && let limit = StreamLimit::read(&self.connection)
            && let Some(event) = self.connection.poll_event(to_duration(now))
        {
            handle_state_event(&mut self.table, event, limit, self.has_opened_stream);
        }
    }
}

/// Read before an event, which borrows the codec.
#[derive(Clone, Copy)]
struct StreamLimit {
    capacity: usize,
    is_draining: bool,
}

impl StreamLimit {
    #[inline]
    fn read(connection: &Connection) -> Self {
        Self { capacity: connection.get_capacity(), is_draining: connection.is_draining() }
    }
}

/// Handles an event that is not for the `ResponseSink`. Those that are arise only from input.
#[inline(never)]
fn handle_state_event(
    table: &mut StreamTable,
    event: Event<'_>,
    StreamLimit { capacity, is_draining }: StreamLimit,
    has_opened_stream: bool,
) {
    match event {
        Event::StreamFailed { token, error } => {
            // `ZERO_LIMIT_TIMEOUT` paces such resends, so they need no tighter bound.
            let is_paced = capacity == 0 && !is_draining;
            // A connection that refuses even its first stream has made no progress.
            let is_displaced = (is_draining || table.streams.len() > capacity)
                && (is_paced || !table.streams[token].is_first);
            table.handle_stream_error(token, error, is_displaced);
        }
        Event::UploadFinished { token } => table.remove(token),
        Event::Writable { token } => table.mark_ready(token),
        Event::CapacityChanged => table.events.push_back(SessionEvent::CapacityChanged),
        Event::Draining if has_opened_stream => table.events.push_back(SessionEvent::Draining),
        // As the failure of a dial, so that such a server is not dialled in a loop.
        Event::Draining => {
            let error = Error::new(ErrorKind::Io, "the server sent GOAWAY before any request");
            close(table, error, CloseReason::PeerClosed);
        }
        Event::Informational { .. }
        | Event::Head { .. }
        | Event::Data { .. }
        | Event::End { .. }
        | Event::UploadStopped { .. } => {}
    }
}

/// Fails every stream. Their slots are freed with the connection.
fn close(table: &mut StreamTable, error: Error, reason: CloseReason) {
    for (_, stream) in &table.streams {
        let (request, error, progress) = (stream.request, error.clone(), stream.get_progress());
        table.events.push_back(SessionEvent::StreamFailed { request, error, progress });
    }
    let resets = !table.streams.is_empty() && reason == CloseReason::Unreachable;
    table.events.push_back(SessionEvent::Close { reason, resets, error: Some(error) });
}

fn is_grpc(headers: &HeaderMap) -> bool {
    headers.get(CONTENT_TYPE).is_some_and(|value| value.as_bytes().starts_with(b"application/grpc"))
}

fn build_connection_error(cause: ConnectionError) -> Error {
    match cause.is_ping_timeout() {
        true => Error::new(ErrorKind::Timeout, "the peer stopped answering"),
        false => Error::new(ErrorKind::Protocol, "HTTP/2 failed")
            .with_detail(ErrorDetail::Http2Connection),
    }
    .with_source(cause)
}

#[inline]
fn to_duration(time: Time) -> Duration {
    time - Time::ZERO
}
