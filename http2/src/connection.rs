//! The public state machine, and the frames that concern the whole connection.

use std::time::Duration;

use http::HeaderMap;

use crate::config::Config;
use crate::error::{ConnectionError, ConnectionFault, OpenError, RequestError};
use crate::event::Event;
use crate::frame::{ErrorCode, Frame, FrameReader, FrameType, Settings};
use crate::hpack::Decoder;
use crate::keepalive::Keepalive;
use crate::limits::{INITIAL_CAPACITY, MAX_EMPTY_FRAMES};
use crate::request::RequestHead;
use crate::stream::{StreamKey, Streams, Windows};

/// The client side of one HTTP/2 connection.
///
/// Each `now` is the time since an epoch of the caller's choice, and must not decrease. Any call
/// through `&mut self` may queue output, queue events and change
/// [`poll_timeout`](Self::poll_timeout). [`Event`] says when a stream's slot is free.
pub struct Connection {
    reader: FrameReader,
    decoder: Decoder,
    streams: Streams,
    keepalive: Keepalive,
    empty_frames: EmptyFrameCounter,
    capacity: usize,
    max_capacity: usize,
    has_received_settings: bool,
    received_go_away_code: Option<ErrorCode>,
    has_sent_go_away: bool,
    fault: Option<ConnectionFault>,
}

impl Connection {
    /// Queues the preface, SETTINGS and the connection's WINDOW_UPDATE. Streams can be opened at
    /// once.
    pub fn new(config: Config) -> Self {
        Self {
            reader: FrameReader::new(),
            decoder: Decoder::new(),
            streams: Streams::new(&config),
            keepalive: Keepalive::new(&config),
            empty_frames: EmptyFrameCounter::default(),
            capacity: INITIAL_CAPACITY.min(config.max_concurrent_streams),
            max_capacity: config.max_concurrent_streams,
            has_received_settings: false,
            received_go_away_code: None,
            has_sent_go_away: false,
            fault: None,
        }
    }

    /// The concurrent stream limit: [`INITIAL_CAPACITY`] until the server's SETTINGS arrive. It
    /// may be 0, or less than [`get_stream_count`](Self::get_stream_count).
    #[inline]
    pub fn get_capacity(&self) -> usize {
        self.capacity
    }

    /// How many streams hold a slot.
    #[inline]
    pub fn get_stream_count(&self) -> usize {
        self.streams.len()
    }

    /// The key and token of each stream that holds a slot, in no particular order.
    pub fn iter_streams(&self) -> impl Iterator<Item = (StreamKey, usize)> {
        self.streams.iter_tokens()
    }

    /// Whether the server's first SETTINGS frame has arrived.
    #[inline]
    pub fn has_received_settings(&self) -> bool {
        self.has_received_settings
    }

    /// Whether the connection takes no more streams.
    #[inline]
    pub fn is_draining(&self) -> bool {
        self.streams.is_draining()
    }

    /// Queues `head` on a new stream, whose events carry `token`. Unless `end_stream` is set, a
    /// body follows. An error queues nothing.
    pub fn open_stream(
        &mut self,
        token: usize,
        head: &RequestHead<'_>,
        end_stream: bool,
        now: Duration,
    ) -> Result<StreamKey, OpenError> {
        if self.streams.is_draining() {
            return Err(OpenError::Draining);
        } else if self.streams.len() >= self.capacity {
            return Err(OpenError::AtCapacity);
        } else if self.streams.len() == 0 {
            self.keepalive.record_first_stream(now);
        }
        self.streams.open(token, head, end_stream)
    }

    /// How many bytes [`send_data`](Self::send_data) would take. If that is 0 and the upload is
    /// open, [`Event::Writable`] follows when there is capacity.
    pub fn get_send_capacity(&mut self, key: StreamKey) -> usize {
        self.streams.poll_send_capacity(key)
    }

    /// Copies as much of `data` as both windows allow into DATA frames, and returns the byte
    /// count. The windows may be large, so limit `data` to bound the output buffer.
    ///
    /// `end_stream` takes effect only if all of `data` is taken, which needs no capacity if it is
    /// empty. If no capacity remains for an open upload, [`Event::Writable`] follows when there is
    /// some.
    pub fn send_data(&mut self, key: StreamKey, data: &[u8], end_stream: bool) -> usize {
        self.streams.send_data(key, data, end_stream)
    }

    /// Ends the upload with `trailers`, which need no capacity. An error leaves the upload open.
    pub fn send_trailers(
        &mut self,
        key: StreamKey,
        trailers: &HeaderMap,
    ) -> Result<(), RequestError> {
        self.streams.send_trailers(key, trailers)
    }

    /// Returns the stream credit for `byte_count` bytes of [`Event::Data`] that have been read.
    /// Connection credit returns on receipt, so an unread stream never blocks the others.
    #[inline]
    pub fn release_capacity(&mut self, key: StreamKey, byte_count: usize) {
        self.streams.release_capacity(key, byte_count);
    }

    /// Sets how many unreleased bytes the stream may have, from 1 to 2^31-1. Growth is announced
    /// at once, if the body needs it. A smaller size withholds credit until it is reached.
    pub fn set_stream_window(&mut self, key: StreamKey, size: u32) {
        self.streams.set_window(key, size);
    }

    /// Cancels a stream and frees its slot. Returns `false` if `key` is stale.
    ///
    /// If none of the stream's frames has left the output buffer, they are usually removed from
    /// it. Otherwise RST_STREAM with `CANCEL` is queued. Near [`Config::reset_burst`] the
    /// connection starts draining, and past it the frames wait for
    /// [`handle_timeout`](Self::handle_timeout).
    pub fn reset_stream(&mut self, key: StreamKey, now: Duration) -> bool {
        self.streams.cancel(key, now)
    }

    /// The next of the events that calls other than [`handle_input`](Self::handle_input) queued.
    pub fn poll_event(&mut self, now: Duration) -> Option<Event<'static>> {
        while self.has_event() {
            if let Some(event) = self.streams.poll_event(now) {
                return Some(event);
            }
        }
        None
    }

    /// Whether [`poll_event`](Self::poll_event) may return an event.
    #[inline]
    pub fn has_event(&self) -> bool {
        self.fault.is_none() && self.streams.has_event()
    }

    /// Returns the next event, and how many bytes of `input` were consumed. Call it with the rest
    /// until it returns `None`, by which time all input is consumed. Empty input yields the
    /// events that other calls queued.
    ///
    /// An error queues GOAWAY, and every later call returns it again.
    #[inline(always)]
    pub fn handle_input<'a>(
        &'a mut self,
        input: &'a [u8],
        now: Duration,
    ) -> Result<(usize, Option<Event<'a>>), ConnectionError> {
        if let Some(fault) = self.fault {
            return Err(ConnectionError(fault));
        }
        let mut rest = input;
        loop {
            let event = if self.streams.has_event() {
                self.streams.poll_event(now)
            } else if rest.is_empty() {
                return Ok((input.len(), None));
            } else {
                match self.handle_frame(&mut rest, now) {
                    Ok(event) => event,
                    Err(fault) => return Err(self.fail(fault)),
                }
            };
            if let Some(mut event) = event {
                if let Event::Head { raw, .. } = &mut event {
                    *raw = self.decoder.section().render_head();
                }
                return Ok((input.len() - rest.len(), Some(event)));
            }
        }
    }

    /// Records that the server closed the connection, and returns the error for the streams that
    /// remain, which names the code of any GOAWAY.
    pub fn handle_eof(&mut self) -> ConnectionError {
        self.has_sent_go_away = true;
        self.streams.start_draining();
        ConnectionError(*self.fault.get_or_insert(if self.has_received_settings {
            ConnectionFault::Closed { go_away_code: self.received_go_away_code }
        } else {
            ConnectionFault::ClosedBeforePreface
        }))
    }

    /// Whether there are bytes to send.
    #[inline]
    pub fn has_output(&self) -> bool {
        self.get_output_len() > 0
    }

    /// How many bytes there are to send.
    #[inline]
    pub fn get_output_len(&self) -> usize {
        self.streams.writer.len()
    }

    /// Swaps the output with an empty `buffer`, or appends it to one that is not empty.
    ///
    /// Call it only when the transport can take more, since
    /// [`MAX_UNSENT_ACKS`](crate::MAX_UNSENT_ACKS) counts from the last call.
    #[inline]
    pub fn take_output(&mut self, buffer: &mut Vec<u8>) {
        self.streams.take_output(buffer);
    }

    /// Queues GOAWAY with `code`, once, and starts draining. Open streams are unaffected.
    pub fn close(&mut self, code: ErrorCode) {
        self.streams.start_draining();
        if !std::mem::replace(&mut self.has_sent_go_away, true) {
            self.streams.writer.write_go_away(code);
        }
    }

    /// When to call [`handle_timeout`](Self::handle_timeout). An early call is harmless, so a
    /// timer needs to move only when this time becomes earlier.
    #[inline]
    pub fn poll_timeout(&self) -> Option<Duration> {
        let ping_time = self.keepalive.poll_timeout(self.streams.len() > 0);
        let times = [ping_time, self.streams.poll_timeout()];
        times.into_iter().flatten().min().filter(|_| self.fault.is_none())
    }

    /// Queues a PING or deferred RST_STREAM frames if they are due, and fails if there was no
    /// input within [`Config::ping_timeout`] of queueing a PING. Handle waiting input first.
    pub fn handle_timeout(&mut self, now: Duration) -> Result<(), ConnectionError> {
        if let Some(fault) = self.fault {
            return Err(ConnectionError(fault));
        }
        self.streams.handle_timeout(now);
        match self.keepalive.handle_timeout(self.streams.len() > 0, now) {
            Ok(true) => self.streams.writer.write_ping(),
            Ok(false) => {}
            Err(fault) => return Err(self.fail(fault)),
        }
        Ok(())
    }

    /// Queues a PING and starts its timeout, unless one is unanswered or the ration is used up;
    /// see [`PING_BURST`](crate::PING_BURST). Returns whether it did.
    pub fn probe(&mut self, now: Duration) -> bool {
        let is_allowed =
            self.fault.is_none() && self.keepalive.try_start_ping(self.streams.len() > 0, now);
        if is_allowed {
            self.streams.writer.write_ping();
        }
        is_allowed
    }

    /// The connection's flow-control state.
    pub fn get_connection_windows(&self) -> Windows {
        self.streams.get_connection_windows()
    }

    /// A stream's flow-control state, unless `key` is stale.
    pub fn get_stream_windows(&self, key: StreamKey) -> Option<Windows> {
        self.streams.get_stream_windows(key)
    }

    /// Checks the internal invariants of a connection that has not failed, for simulations.
    ///
    /// # Panics
    ///
    /// If credit is withheld, a blocked upload would miss `Writable`, or a slot has leaked.
    pub fn assert_consistent(&self) {
        if self.fault.is_none() {
            self.streams.assert_consistent();
        }
    }

    #[inline(always)]
    fn handle_frame<'input>(
        &mut self,
        input: &mut &'input [u8],
        now: Duration,
    ) -> Result<Option<Event<'input>>, ConnectionFault> {
        self.keepalive.record_input(now);
        let Some(frame) = self.reader.read(input)? else { return Ok(None) };
        match frame {
            Frame::Data(chunk) => {
                self.keepalive.record_response_frame();
                if chunk.is_empty_frame {
                    self.empty_frames.increment(now)?;
                } else if !chunk.data.is_empty() {
                    self.empty_frames.count = 0;
                }
                return self.streams.handle_data(&chunk, now);
            }
            Frame::Headers { stream_id, block, end_stream } => {
                self.keepalive.record_response_frame();
                let section = self.decoder.decode(block).map_err(ConnectionFault::Hpack)?;
                return self.streams.handle_headers(stream_id, section, end_stream, now);
            }
            Frame::InvalidPriority { stream_id } => {
                return Ok(self.streams.handle_invalid_priority(stream_id, now));
            }
            Frame::Reset { stream_id, code } => {
                return self.streams.handle_reset(stream_id, code, now);
            }
            Frame::WindowUpdate { stream_id, increment } => {
                return self.streams.handle_window_update(stream_id, increment, now);
            }
            Frame::Settings(payload) => {
                let settings = Settings::parse(payload)?;
                return self.handle_settings(&settings);
            }
            Frame::SettingsAck => self.streams.handle_settings_ack(),
            Frame::Ping(payload) => self.streams.writer.write_ack(FrameType::PING, payload)?,
            Frame::GoAway { last_stream_id, code } => {
                self.received_go_away_code = Some(code);
                self.streams.handle_go_away(last_stream_id, code);
            }
        }
        Ok(None)
    }

    fn handle_settings(
        &mut self,
        settings: &Settings,
    ) -> Result<Option<Event<'static>>, ConnectionFault> {
        self.streams.handle_settings(settings)?;
        self.streams.writer.write_ack(FrameType::SETTINGS, &[])?;
        let previous_capacity = self.capacity;
        if let Some(limit) = settings.max_concurrent_streams {
            self.capacity = self.max_capacity.min(limit as usize);
        } else if !self.has_received_settings {
            self.capacity = self.max_capacity;
        }
        self.has_received_settings = true;
        Ok((self.capacity != previous_capacity).then_some(Event::CapacityChanged))
    }

    #[cold]
    fn fail(&mut self, fault: ConnectionFault) -> ConnectionError {
        let error = ConnectionError(fault);
        self.fault = Some(fault);
        // An error is reported even after a graceful GOAWAY (RFC 9113 §5.4).
        self.has_sent_go_away = false;
        self.close(error.code());
        error
    }
}

/// Enforces `MAX_EMPTY_FRAMES`. The limit is a rate, since a server may send empty frames to keep
/// a long-lived stream alive.
#[derive(Default)]
struct EmptyFrameCounter {
    count: usize,
    started_at: Duration,
}

impl EmptyFrameCounter {
    fn increment(&mut self, now: Duration) -> Result<(), ConnectionFault> {
        if self.count == 0 || now.saturating_sub(self.started_at) >= Duration::from_secs(1) {
            *self = Self { count: 0, started_at: now };
        }
        self.count += 1;
        if self.count > MAX_EMPTY_FRAMES {
            Err(ConnectionFault::TooManyEmptyFrames)
        } else {
            Ok(())
        }
    }
}
