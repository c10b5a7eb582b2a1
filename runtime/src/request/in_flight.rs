//! One admitted request and its state.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use http::HeaderMap;
use ringfetch_pool::{AcquireOptions, ConnectionId, RequestOutcome, Time};

use super::Submission;
use super::retry::RetryState;
use super::sink::BodySink;
use super::source::{BodySource, SourceState};
use super::timeouts::{Interval, Timeouts, Timer};
use crate::channel::{CompletionSlot, DrainGuard};
use crate::config::Config;
use crate::message::{BodyMemory, Exchange};
use crate::protocol::{ConnectionOptions, StreamKey};
use crate::timings::DialTimes;
use crate::{ConnectionInfo, Phase, Timings};

/// Memory can come free on any shard, so a body that waits for it polls.
const MEMORY_RETRY_INTERVAL: Duration = Duration::from_millis(2);

/// ```text
///      ┌─────────────────────┐
///      │                     ▼
/// ─► Queued ──► Dialing ──► Open ──► FinishingUpload
///      ▲                     │
///      └───── Retrying ◄─────┘
/// ```
///
/// A request can end in any state, and then leaves the table.
#[derive(Clone, Copy)]
pub(super) enum RequestState {
    /// Its stream has failed, and it is about to go back to the pool.
    Retrying,
    /// It waits in the pool.
    Queued,
    /// It waits in the pool, and a dial is in progress for it.
    Dialing { deadline: Time, phase: Phase, is_over_limit: bool },
    /// It has a stream, and its response is not complete.
    Open(OpenStream),
    /// The server has answered early with a success, and still gets the rest of the body.
    FinishingUpload(OpenStream),
}

/// Times are `Time::NEVER` until their event has happened.
#[derive(Clone, Copy)]
pub(super) struct OpenStream {
    pub(super) connection: ConnectionId,
    pub(super) key: StreamKey,
    pub(super) is_reused: bool,
    pub(super) is_head_written: bool,
    /// Receiving is paused until the caller has read more of the body, or there is memory for it.
    pub(super) is_paused: bool,
    pub(super) leased_at: Time,
    pub(super) sent_at: Time,
    pub(super) first_byte_at: Time,
    pub(super) last_progress: Time,
}

/// The stream that a request has been given.
pub(crate) struct Assignment {
    pub(crate) connection: ConnectionId,
    pub(crate) key: StreamKey,
    pub(crate) info: ConnectionInfo,
    pub(crate) peer: Option<SocketAddr>,
    /// `None` if the connection was open before the request needed it.
    pub(crate) dial_times: Option<DialTimes>,
}

/// How an endpoint served one request.
pub(crate) struct LeaseReport {
    pub(crate) connection: ConnectionId,
    pub(crate) outcome: RequestOutcome,
    pub(crate) latency: Duration,
}

pub(super) struct InFlightRequest {
    /// `None` once the head of a streamed response has been delivered.
    pub(super) exchange: Option<Box<Exchange>>,
    pub(super) slot: Arc<CompletionSlot>,
    pub(super) state: RequestState,
    pub(super) source: BodySource,
    pub(super) sink: BodySink,
    pub(super) trailers: Option<Box<HeaderMap>>,
    pub(super) timeouts: Timeouts,
    pub(super) started: Time,
    /// Present only if timings were asked for.
    pub(super) dial_record: Option<Box<DialTimes>>,
    pub(super) is_cross_thread: bool,
    pub(super) connection_options: ConnectionOptions,
    /// The response has a 2xx status.
    pub(super) is_success: bool,
    pub(super) retries: RetryState,
    pub(super) was_sent_earlier: bool,
    /// A later hop of a redirect keeps a shutdown waiting, though its shard may have drained.
    _drain_guard: Option<DrainGuard>,
}

impl InFlightRequest {
    #[inline]
    pub(super) fn new(
        submission: Submission,
        config: &Config,
        defaults: Timeouts,
        now: Time,
    ) -> Self {
        let Submission { exchange, slot, framing, upload, continuation, .. } = submission;
        let (started, deadline, drain_guard) = match continuation {
            Some(previous) => (previous.started, Some(previous.deadline), previous.drain_guard),
            None if submission.started == Time::NEVER => (now, None, None),
            None => (submission.started, None, None),
        };
        let has_timings = exchange.options.wants_timings(config);
        Self {
            slot,
            state: RequestState::Queued,
            source: BodySource::new(framing, &exchange.body, upload),
            sink: BodySink::AwaitingHead,
            trailers: None,
            timeouts: defaults.start(&exchange.options, config, started, deadline),
            started,
            dial_record: has_timings.then(|| Box::new(DialTimes::NONE)),
            is_cross_thread: submission.is_cross_thread,
            connection_options: ConnectionOptions::parse(&exchange.headers),
            is_success: false,
            retries: RetryState::default(),
            was_sent_earlier: false,
            _drain_guard: drain_guard,
            exchange: Some(exchange),
        }
    }

    #[inline]
    pub(super) fn get_stream(&self) -> Option<&OpenStream> {
        match &self.state {
            RequestState::Open(stream) | RequestState::FinishingUpload(stream) => Some(stream),
            _ => None,
        }
    }

    #[inline]
    pub(super) fn get_stream_mut(&mut self) -> Option<&mut OpenStream> {
        match &mut self.state {
            RequestState::Open(stream) | RequestState::FinishingUpload(stream) => Some(stream),
            _ => None,
        }
    }

    #[inline]
    pub(super) fn open_stream(&mut self, assignment: &Assignment, now: Time) {
        self.state = RequestState::Open(OpenStream {
            connection: assignment.connection,
            key: assignment.key,
            is_reused: assignment.dial_times.is_none(),
            is_head_written: false,
            is_paused: false,
            leased_at: now,
            sent_at: Time::NEVER,
            first_byte_at: Time::NEVER,
            last_progress: now,
        });
        self.timeouts.handle_lease(now);
        self.record_dial(assignment.dial_times.unwrap_or(DialTimes::NONE), assignment.peer);
        if let Some(exchange) = &mut self.exchange {
            exchange.response.connection = Some(assignment.info);
        }
    }

    #[inline]
    pub(super) fn record_dial(&mut self, times: DialTimes, peer: Option<SocketAddr>) {
        if let Some(record) = &mut self.dial_record {
            **record = times;
        }
        if let Some(exchange) = &mut self.exchange {
            exchange.response.peer = peer;
            if exchange.options.publishes_endpoint {
                self.slot.set_endpoint(peer);
            }
        }
    }

    #[inline]
    pub(super) fn record_send_progress(&mut self, at: Time) {
        if let Some(stream) = self.get_stream_mut() {
            stream.last_progress = stream.last_progress.max(at);
        }
        if self.source.is_large() || self.source.get_pipe().is_some() {
            self.timeouts.restart_default(at);
        }
    }

    #[inline]
    pub(super) fn record_receive_progress(&mut self, has_response_started: bool, now: Time) {
        if let Some(stream) = self.get_stream_mut() {
            stream.last_progress = now;
            if has_response_started {
                stream.first_byte_at = stream.first_byte_at.min(now);
            }
        }
    }

    #[inline]
    pub(super) fn get_acquire_options(&self, since: Time) -> AcquireOptions {
        let avoid = self.exchange.as_ref().and_then(|exchange| exchange.get_avoided_endpoint());
        AcquireOptions { avoid, ..self.timeouts.get_acquire_options(since) }
    }

    /// The result of its lease, for the pool, unless that has been reported with the response's head.
    #[inline]
    pub(super) fn get_lease_report(
        &self,
        outcome: RequestOutcome,
        now: Time,
    ) -> Option<LeaseReport> {
        let stream = self.get_stream().filter(|_| matches!(self.sink, BodySink::AwaitingHead))?;
        Some(LeaseReport {
            connection: stream.connection,
            outcome,
            latency: now - stream.leased_at,
        })
    }

    #[inline]
    pub(super) fn must_wait_for_memory(&mut self, memory: &BodyMemory) -> bool {
        match (&mut self.sink, &self.exchange) {
            (BodySink::Buffer(charge), Some(exchange)) => {
                charge.must_wait(exchange.response.declared_len, memory)
            }
            _ => false,
        }
    }

    pub(super) fn may_have_been_sent(&self) -> bool {
        self.was_sent_earlier || self.get_stream().is_some_and(|stream| stream.is_head_written)
    }

    pub(super) fn get_phase(&self) -> Phase {
        match self.state {
            RequestState::Retrying | RequestState::Queued => Phase::Queue,
            RequestState::Dialing { phase, .. } => phase,
            _ if !matches!(self.sink, BodySink::AwaitingHead) => Phase::Body,
            RequestState::Open(stream) if stream.sent_at == Time::NEVER => Phase::Write,
            _ => Phase::FirstByte,
        }
    }

    /// The earliest of its timers.
    #[inline]
    pub(super) fn get_next_timer(&self, max_lease: Interval) -> (Time, Timer) {
        let mut next = (self.timeouts.deadline(), Timer::Total);
        let mut consider = |at: Time, timer: Timer| {
            if at < next.0 {
                next = (at, timer);
            }
        };
        if let RequestState::Dialing { deadline, .. } = self.state {
            consider(deadline, Timer::Connect);
        }
        if let Some(stream) = self.get_stream() {
            consider(stream.leased_at + max_lease, Timer::Lease);
            match self.source.state() {
                SourceState::AwaitingContinue { deadline } => consider(deadline, Timer::Continue),
                // The caller is the slow one.
                SourceState::AwaitingData => {}
                _ if stream.is_paused => {}
                _ => consider(stream.last_progress + self.timeouts.read, Timer::Read),
            }
            match self.sink {
                BodySink::StreamStart { hold_until } => consider(hold_until, Timer::RedirectBody),
                BodySink::Buffer(_) if stream.is_paused => {
                    consider(stream.last_progress + MEMORY_RETRY_INTERVAL, Timer::Memory)
                }
                _ => {}
            }
        }
        next
    }

    /// Takes the exchange, with its figures filled in, to give it back to the caller.
    #[inline]
    pub(super) fn take_exchange(&mut self, now: Time) -> Option<Box<Exchange>> {
        let mut exchange = self.exchange.take()?;
        let leased_at = self.get_stream().map_or(now, |stream| stream.leased_at);
        exchange.response.waited = leased_at - self.started;
        if let Some(&dial) = self.dial_record.as_deref() {
            let (stream, peer) = (self.get_stream(), exchange.response.peer);
            let [leased, sent, first_byte] =
                stream.map_or([Time::NEVER; 3], |s| [s.leased_at, s.sent_at, s.first_byte_at]);
            let marks = [dial.dns, dial.connect, dial.tls, leased, sent, first_byte];
            let reused = stream.is_some_and(|stream| stream.is_reused);
            let timings = Timings { reused, peer, ..Timings::from_marks(self.started, marks, now) };
            exchange.response.timings = Some(Box::new(timings));
        }
        Some(exchange)
    }
}
