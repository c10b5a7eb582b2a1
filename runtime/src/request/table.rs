//! The table of a shard's requests. Timeouts, cancellation, retries, streaming and completion are
//! decided here.
//!
//! A request has one entry in the timing wheel, at its earliest timer. Progress does not move the
//! entry: when it fires, the timers are computed again. Events for a request that has just ended
//! are ignored, which is safe because no id is reused until all of them have been handled.

use std::collections::{BTreeMap, VecDeque};
use std::mem;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, StatusCode};
use ringfetch_pool::{
    AcquireOptions, ConnectionId, Deadlines, Refusal, RequestId, RequestOutcome, Time,
};
use slab::Slab;

use super::in_flight::{Assignment, InFlightRequest, LeaseReport, OpenStream, RequestState};
use super::oldest_lease::OldestLease;
use super::refusal::build_refusal_error;
use super::retry::{RetryInput, decide_retry};
use super::sink::BodySink;
use super::source::SourceState;
use super::timeouts::{Interval, Timeouts, Timer};
use super::upgrade::{OutputStep, UpgradedStream};
use super::{CompletionQueue, Submission};
use crate::channel::{BodyFrame, Completion, CompletionSlot, Continuation, DrainCounter};
use crate::config::{Config, DRAIN_TIMEOUT};
use crate::driver::Chunk;
use crate::message::{BodyMemory, DefaultHeaders, Delivery, Options};
use crate::protocol::{
    BodyChunk, CancelMode, RequestSource, RequestView, ResponseHead, ResponseSink, StreamKey,
    StreamProgress, expects_continue,
};
use crate::stats::ShardStatus;
use crate::transport::DialProgress;
use crate::{CloseReason, Error, ErrorKind, PeerCertificate, Phase, Result};

pub(crate) struct RequestTable {
    config: Arc<Config>,
    default_timeouts: Timeouts,
    /// `TCP_USER_TIMEOUT` for a request with `default_timeouts` and no large body.
    default_user_timeout: Option<Duration>,
    max_lease: Interval,
    defaults: Arc<DefaultHeaders>,
    memory: Arc<BodyMemory>,
    memory_checked_at: Time,
    status: Arc<ShardStatus>,
    drain: Arc<DrainCounter>,
    now: Time,
    requests: Slab<InFlightRequest>,
    /// Apart from `requests`, so that other requests carry nothing for it.
    upgraded: BTreeMap<RequestId, UpgradedStream>,
    deadlines: Deadlines,
    /// Streamed responses that the current input has added to.
    unflushed: Vec<RequestId>,
    oldest_lease: OldestLease,
    actions: VecDeque<RequestAction>,
    /// The engine gives these to the pool before any of their leases ends.
    pub(crate) lease_reports: Vec<LeaseReport>,
    pub(crate) completions: CompletionQueue,
}

/// What the table needs from the pool or from a connection.
pub(crate) enum RequestAction {
    /// The request has ended while it was waiting in the pool.
    Withdraw(RequestId),
    CancelStream {
        connection: ConnectionId,
        stream: StreamKey,
        mode: CancelMode,
    },
    SetPaused {
        connection: ConnectionId,
        stream: StreamKey,
        is_paused: bool,
    },
    /// More of the stream's body can be read.
    Transmit {
        connection: ConnectionId,
        stream: StreamKey,
    },
    /// The connection has left HTTP.
    Upgraded(ConnectionId),
    /// An upgraded connection has sent all that it will.
    HalfClose(ConnectionId),
}

impl RequestTable {
    pub(crate) fn new(
        config: Arc<Config>,
        defaults: Arc<DefaultHeaders>,
        memory: Arc<BodyMemory>,
        status: Arc<ShardStatus>,
        drain: Arc<DrainCounter>,
    ) -> Self {
        Self {
            default_timeouts: Timeouts::new(&Options::default(), &config),
            default_user_timeout: Options::default().get_user_timeout(&config, false),
            max_lease: config.max_lease.into(),
            config,
            defaults,
            memory,
            memory_checked_at: Time::ZERO,
            status,
            drain,
            now: Time::ZERO,
            requests: Slab::new(),
            upgraded: BTreeMap::new(),
            deadlines: Deadlines::default(),
            unflushed: Vec::new(),
            oldest_lease: OldestLease::default(),
            actions: VecDeque::new(),
            lease_reports: Vec::new(),
            completions: CompletionQueue::default(),
        }
    }

    /// Sets the time of the current loop iteration.
    pub(crate) fn set_time(&mut self, now: Time) {
        self.now = now;
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.requests.is_empty()
    }

    pub(crate) fn len(&self) -> usize {
        self.requests.len()
    }

    pub(crate) fn list_ids(&self) -> Vec<RequestId> {
        self.requests.iter().map(|(index, _)| RequestId(index)).collect()
    }

    #[inline]
    pub(crate) fn has_action(&self) -> bool {
        !self.actions.is_empty()
    }

    #[inline]
    pub(crate) fn poll_action(&mut self) -> Option<RequestAction> {
        self.actions.pop_front()
    }

    // Admission and connections.

    /// Admits a request. Returns its id and its options for the pool, unless it has ended already.
    #[inline]
    pub(crate) fn insert(&mut self, submission: Submission) -> Option<(RequestId, AcquireOptions)> {
        let is_first_hop = !submission.is_continuation();
        let id = RequestId(self.requests.vacant_key());
        submission.slot.set_request(id);
        self.requests.insert(InFlightRequest::new(
            submission,
            &self.config,
            self.default_timeouts,
            self.now,
        ));
        let request = &self.requests[id.0];
        let options =
            request.get_acquire_options(if is_first_hop { request.started } else { self.now });
        (!self.end_if_abandoned(id)).then_some((id, options))
    }

    /// Fails a request without admitting it.
    pub(crate) fn reject(&mut self, submission: Submission, error: Error) {
        self.status.count_failure(&error);
        let completion = Completion::failed(submission.exchange, error);
        self.completions.push(submission.slot, completion, submission.is_cross_thread);
    }

    /// The request that `slot` belongs to, if it is still here.
    pub(crate) fn find(&self, slot: &Arc<CompletionSlot>) -> Option<RequestId> {
        let id = slot.get_request();
        Arc::ptr_eq(&self.requests.get(id.0)?.slot, slot).then_some(id)
    }

    #[inline]
    pub(crate) fn get_route_key(&self, id: RequestId) -> &str {
        self.requests[id.0].exchange.as_ref().map_or("", |exchange| exchange.get_pool_key())
    }

    /// Whether the request asks for an upgrade.
    #[inline]
    pub(crate) fn is_upgrade(&self, id: RequestId) -> bool {
        self.requests[id.0].connection_options.has_upgrade()
    }

    /// When the oldest open stream was leased.
    pub(crate) fn find_oldest_lease(&mut self) -> Option<Time> {
        self.oldest_lease.find_time(&self.requests, self.now)
    }

    /// The stream on which the request is sending a large body, if it is.
    pub(crate) fn get_upload_stream(&self, id: RequestId) -> Option<(ConnectionId, StreamKey)> {
        let request = &self.requests[id.0];
        let stream = request.get_stream().filter(|_| request.source.is_large())?;
        Some((stream.connection, stream.key))
    }

    /// Whether the request has a large body, and the `TCP_USER_TIMEOUT` that it needs.
    #[inline]
    pub(crate) fn get_socket_needs(&self, id: RequestId) -> (bool, Option<Duration>) {
        let request = &self.requests[id.0];
        let (is_large, exchange) = (request.source.is_large(), request.exchange.as_ref());
        if request.timeouts.is_default && !is_large {
            return (false, self.default_user_timeout);
        }
        (is_large, exchange.and_then(|e| e.options.get_user_timeout(&self.config, is_large)))
    }

    /// How long the request would wait for a dial that starts now.
    pub(crate) fn get_dial_deadline(&mut self, id: RequestId) -> Option<Time> {
        let timeouts = &mut self.requests.get_mut(id.0)?.timeouts;
        timeouts.handle_lease(self.now);
        Some(timeouts.deadline().min(self.now + timeouts.connect))
    }

    /// Ends a waiter that was cancelled or is past its deadline, so that it is not sent. Returns
    /// whether it has ended.
    #[inline]
    pub(crate) fn end_if_abandoned(&mut self, id: RequestId) -> bool {
        let Some(request) = self.requests.get(id.0) else { return true };
        if request.slot.is_cancelled() {
            self.cancel(id);
        } else if request.timeouts.deadline() <= self.now {
            self.fail_with_timeout(id, Timer::Total);
        } else {
            return false;
        }
        true
    }

    /// The request has to wait in the pool.
    pub(crate) fn handle_queued(&mut self, id: RequestId) {
        self.schedule_deadline(id);
    }

    pub(crate) fn handle_dialing(&mut self, id: RequestId) {
        let Some(request) = self.requests.get_mut(id.0) else { return };
        if let RequestState::Queued = request.state {
            let deadline = self.now + request.timeouts.connect;
            request.state =
                RequestState::Dialing { deadline, phase: Phase::Queue, is_over_limit: false };
        }
        request.timeouts.handle_lease(self.now);
        self.schedule_deadline(id);
    }

    /// Records how far the request's dial has come, for its error and its timings.
    pub(crate) fn handle_dial_progress(&mut self, id: RequestId, progress: Option<DialProgress>) {
        let Some(request) = self.requests.get_mut(id.0) else { return };
        if let RequestState::Dialing { phase, is_over_limit, .. } = &mut request.state {
            *is_over_limit = progress.is_some_and(|progress| progress.is_over_limit);
            *phase = progress.map_or(Phase::Queue, |progress| progress.phase);
        }
        progress.into_iter().for_each(|dial| request.record_dial(dial.times, dial.peer));
    }

    pub(crate) fn handle_refusal(&mut self, id: RequestId, refusal: Refusal) {
        let Some(request) = self.requests.get(id.0) else { return };
        if request.timeouts.deadline() <= self.now {
            return self.fail_with_timeout(id, Timer::Total);
        }
        let error = build_refusal_error(refusal, request.timeouts.lease.into());
        self.complete(id, Err(error));
    }

    #[inline]
    pub(crate) fn handle_assigned(&mut self, id: RequestId, assignment: &Assignment) {
        self.requests[id.0].open_stream(assignment, self.now);
        self.oldest_lease.handle_lease(id, self.now);
        self.schedule_deadline(id);
    }

    /// The caller keeps the request's own context, and adds this to it.
    #[cold]
    pub(crate) fn attach_certificate(&mut self, id: RequestId, certificate: &PeerCertificate) {
        if let Some(exchange) = &mut self.requests[id.0].exchange {
            exchange.context.insert(certificate.clone());
        }
    }

    // Events from the request's stream.

    /// Whether the request would rather take `chunk`, which is all body, than a copy of its bytes.
    #[inline]
    pub(crate) fn can_take_chunk(&self, id: RequestId, chunk: &Chunk) -> bool {
        let sink = self.requests.get(id.0).map(|request| &request.sink);
        matches!(sink, Some(BodySink::Stream(sink)) if sink.can_take(chunk))
    }

    pub(crate) fn take_chunk(&mut self, id: RequestId, chunk: &mut Chunk) {
        let request = &mut self.requests[id.0];
        request.record_receive_progress(true, self.now);
        if let BodySink::Stream(sink) = &mut request.sink {
            sink.take_chunk(chunk, &self.memory);
            self.unflushed.push(id);
        }
    }

    /// The buffer of a response that is delivered whole, to which its next bytes may be appended.
    pub(crate) fn get_body_buffer(&mut self, id: RequestId) -> Option<&mut Vec<u8>> {
        let request =
            self.requests.get_mut(id.0).filter(|r| matches!(r.sink, BodySink::Buffer(_)))?;
        Some(&mut request.exchange.as_mut()?.response.bytes)
    }

    pub(crate) fn handle_appended(&mut self, id: RequestId, length: usize) {
        if let Some(exchange) = &mut self.requests[id.0].exchange {
            exchange.response.body_len += length as u64;
        }
        // This charges the bytes to the limits, as for any other data.
        self.handle_data(id, &[], 0);
    }

    /// Passes on what one receive has added to streamed responses.
    #[inline]
    pub(crate) fn flush_streams(&mut self) {
        while let Some(id) = self.unflushed.pop() {
            self.flush_stream(id);
        }
    }

    pub(crate) fn handle_receive_progress(&mut self, id: RequestId, has_response_started: bool) {
        if let Some(request) = self.requests.get_mut(id.0) {
            request.record_receive_progress(has_response_started, self.now);
        }
    }

    pub(crate) fn handle_send_progress(&mut self, id: RequestId, at: Time) {
        if let Some(request) = self.requests.get_mut(id.0) {
            request.record_send_progress(at);
        }
    }

    /// An upgraded stream can send no more, though its input may still be unread.
    pub(crate) fn handle_output_failed(&mut self, id: RequestId, error: Error) {
        let Some(upgraded) = self.upgraded.get_mut(&id) else { return };
        self.completions
            .push_waker(upgraded.fail_output(error.with_phase(Phase::Body).with_sent(true)));
        self.close_if_finished(id);
    }

    /// Fails the request, or returns true if it must go back to the pool for another attempt.
    pub(crate) fn handle_stream_failed(
        &mut self,
        id: RequestId,
        mut error: Error,
        progress: StreamProgress,
    ) -> bool {
        let Some(request) = self.requests.get_mut(id.0) else { return false };
        let Some(stream) = request.get_stream_mut() else { return false };
        stream.is_head_written =
            !matches!(progress, StreamProgress::Unprocessed | StreamProgress::Refused { .. });
        let is_reused = stream.is_reused;
        let is_own_fault = matches!(error.kind(), ErrorKind::Request | ErrorKind::Body);
        let input = RetryInput {
            progress,
            may_be_stale: is_reused
                && request.exchange.as_ref().is_some_and(|e| e.allows_stale_retry(&self.config)),
            is_idempotent: request.exchange.as_ref().is_some_and(|e| e.is_idempotent()),
            can_replay_body: request.source.can_replay(),
        };
        // A stale connection, or a stream that gave way to others, says nothing about its endpoint.
        let is_routine = match progress {
            StreamProgress::Refused { is_displaced } => is_displaced,
            StreamProgress::Reset | StreamProgress::ResponseStarted => false,
            _ => is_reused && error.kind() == ErrorKind::Io,
        };
        if !is_own_fault && !is_routine {
            self.lease_reports.extend(request.get_lease_report(RequestOutcome::Failure, self.now));
        }
        if let Some(retries) = decide_retry(request.retries, &input)
            && self.now < request.timeouts.deadline()
            && !is_own_fault
        {
            self.status.retries.add(1);
            request.was_sent_earlier = request.may_have_been_sent();
            (request.retries, request.state) = (retries, RequestState::Retrying);
            self.completions.push_waker(request.source.rewind());
            return true;
        }
        if request.may_have_been_sent()
            && progress != StreamProgress::ResponseStarted
            && !is_own_fault
        {
            error = Error::new(error.kind(), "the request may have been sent").with_source(error);
        }
        self.end_with_error(id, error);
        false
    }

    /// Takes a request whose stream has failed back to the pool. Returns its options, unless
    /// it has ended meanwhile.
    pub(crate) fn requeue(&mut self, id: RequestId) -> Option<AcquireOptions> {
        let request =
            self.requests.get_mut(id.0).filter(|r| matches!(r.state, RequestState::Retrying))?;
        request.state = RequestState::Queued;
        let options = request.get_acquire_options(self.now);
        Some(AcquireOptions { submitted_at: request.started, is_resend: true, ..options })
    }

    // Commands from the caller.

    pub(crate) fn cancel(&mut self, id: RequestId) {
        if self.upgraded.contains_key(&id) {
            return self.drop_upgraded(id);
        }
        self.lease_reports
            .extend(self.requests[id.0].get_lease_report(RequestOutcome::Cancelled, self.now));
        self.fail(id, Error::cancelled(), CancelMode::Drain);
    }

    /// The caller follows a redirect whose body is still arriving.
    pub(crate) fn skip_body(&mut self, id: RequestId) {
        self.cancel_stream(id, CancelMode::Abort(CloseReason::Abandoned));
        self.complete(id, Ok(()));
    }

    /// The caller has read from or written to a pipe on which the shard was waiting.
    pub(crate) fn resume_stream(&mut self, id: RequestId) {
        let request = &mut self.requests[id.0];
        let Some(&stream) = request.get_stream() else { return };
        if let BodySink::Stream(sink) = &request.sink {
            // The caller starts the pipe of a redirect that it keeps.
            if sink.pipe.is_started() {
                request.timeouts.restart_default(Time::NEVER);
            }
            if stream.is_paused {
                self.apply_backpressure(id);
            }
        }
        self.actions.push_back(RequestAction::Transmit {
            connection: stream.connection,
            stream: stream.key,
        });
    }

    // Timeouts.

    pub(crate) fn poll_timeout(&self) -> Time {
        self.deadlines.next().min(self.oldest_lease.poll_timeout())
    }

    /// A request that needs [`handle_timeout`](Self::handle_timeout).
    #[inline]
    pub(crate) fn poll_expired(&mut self) -> Option<RequestId> {
        self.deadlines.pop(self.now).map(RequestId)
    }

    pub(crate) fn handle_timeout(&mut self, id: RequestId) {
        let request = &mut self.requests[id.0];
        match request.get_next_timer(self.max_lease) {
            (at, _) if self.now < at => {}
            (_, Timer::Continue) => self.release_body(id),
            (_, Timer::Memory) => {
                let must_wait = request.must_wait_for_memory(&self.memory);
                request.record_receive_progress(true, self.now);
                self.set_paused(id, must_wait);
            }
            (_, Timer::RedirectBody) => self.deliver_head(id),
            (_, timer) => return self.fail_with_timeout(id, timer),
        }
        self.schedule_deadline(id);
    }

    // Completion.

    /// Fails a request in its current phase, without a word to the pool or to its connection.
    pub(crate) fn abort(&mut self, id: RequestId, error: Error) {
        let phase = self.requests[id.0].get_phase();
        self.complete(id, Err(error.with_phase(phase)));
    }

    /// Removes a request and queues its outcome.
    #[inline]
    pub(crate) fn complete(&mut self, id: RequestId, result: Result<()>) {
        let Some(mut request) = self.requests.try_remove(id.0) else { return };
        self.deadlines.clear(id.0);
        if let BodySink::Buffer(charge) = &request.sink {
            charge.release(&self.memory);
        }
        self.completions.push_waker(request.source.close());

        match &result {
            Ok(()) => self.status.completed.add(1),
            Err(error) => self.status.count_failure(error),
        }
        if self.drain.is_shutting_down() {
            self.status.count_during_shutdown(request.slot.mark_counted(), &result);
        }
        let error = result.err().map(|error| error.with_sent(request.may_have_been_sent()));
        if let Some(mut exchange) = request.take_exchange(self.now) {
            exchange.response.trailers = request.trailers.take();
            let is_redirect = exchange.is_redirect(&self.config);
            let continuation = (is_redirect || error.is_some()).then(|| {
                Box::new(Continuation { error, ..self.build_continuation(&request, is_redirect) })
            });
            self.completions.push(
                request.slot,
                Completion { exchange, continuation },
                request.is_cross_thread,
            );
        } else {
            self.end_stream(id, request.sink, error.map_or(Ok(request.trailers), Err));
        }
    }

    /// Passes on the outcome of a request whose head has been delivered: its trailers or its error.
    fn end_stream(
        &mut self,
        id: RequestId,
        sink: BodySink,
        result: Result<Option<Box<HeaderMap>>>,
    ) {
        if let (Some(mut upgraded), Err(error)) = (self.upgraded.remove(&id), &result) {
            self.completions.push_waker(upgraded.fail_output(error.clone()));
        }
        if let BodySink::Stream(mut sink) = sink {
            sink.flush();
            let frame = result.map_or_else(BodyFrame::Failed, BodyFrame::End);
            self.completions.push_last_frame(sink.pipe, frame);
        }
    }

    /// Discards the input of an upgraded stream, and closes it once its output has been sent.
    #[cold]
    fn drop_upgraded(&mut self, id: RequestId) {
        let request = &mut self.requests[id.0];
        request.timeouts.start_linger(self.now);
        if let BodySink::Stream(sink) = mem::replace(&mut request.sink, BodySink::Discard) {
            self.completions.push_last_frame(sink.pipe, BodyFrame::Failed(Error::cancelled()));
        }
        self.completions
            .push_waker(self.upgraded.get_mut(&id).and_then(UpgradedStream::handle_dropped));
        self.set_paused(id, false);
        self.schedule_deadline(id);
        self.resume_stream(id);
        self.close_if_finished(id);
    }

    fn close_if_finished(&mut self, id: RequestId) {
        if self.upgraded.get(&id).is_some_and(UpgradedStream::is_finished) {
            self.cancel_stream(id, CancelMode::Abort(CloseReason::NoKeepAlive));
            self.complete(id, Ok(()));
        }
    }

    #[inline]
    fn store_head(
        &mut self,
        id: RequestId,
        head: &ResponseHead<'_>,
        input_length: usize,
    ) -> Result<()> {
        let Some(request) = self.requests.get_mut(id.0) else { return Ok(()) };
        request.record_receive_progress(true, self.now);
        request.is_success = head.status.is_success();
        let is_failure = matches!(head.status.as_u16(), 502..=504);
        let outcome = if is_failure { RequestOutcome::Failure } else { RequestOutcome::Success };
        self.lease_reports.extend(request.get_lease_report(outcome, self.now));
        let Some(exchange) = &mut request.exchange else { return Ok(()) };
        // A redirect is followed on its head, so its body must not delay or fail the head.
        let is_redirect = exchange.may_follow(head.status, &self.config);
        let delivery = match is_redirect {
            true => Delivery::Stream,
            false => exchange.get_delivery(head.length, self.memory.max_body_size),
        };
        request.sink.handle_head(
            head,
            delivery,
            input_length,
            &mut exchange.response,
            &self.memory,
        )?;
        if is_redirect {
            request.sink = BodySink::StreamStart { hold_until: self.now + DRAIN_TIMEOUT };
            request.source.end_continue_wait(SourceState::Withheld);
        }
        if delivery == Delivery::Stream {
            self.unflushed.push(id);
        }
        Ok(())
    }

    #[inline]
    fn store_data(&mut self, id: RequestId, data: &[u8], input_length: usize) -> Result<()> {
        let Some(request) = self.requests.get_mut(id.0) else { return Ok(()) };
        request.record_receive_progress(true, self.now);
        if request.sink.is_streamed() && self.unflushed.last() != Some(&id) {
            self.unflushed.push(id);
        }
        match (&mut request.sink, &mut request.exchange) {
            (BodySink::Stream(sink), _) => {
                sink.handle_data(data, data.len() + input_length, &self.memory)
            }
            (sink, Some(exchange)) => {
                sink.handle_data(data, &mut exchange.response, &self.memory)?
            }
            (_, None) => {}
        }
        if request.must_wait_for_memory(&self.memory) {
            self.pause_large_bodies(id);
        }
        Ok(())
    }

    #[cold]
    fn fail_in_body(&mut self, id: RequestId, error: Error) {
        self.fail(id, error.with_phase(Phase::Body), CancelMode::Abort(CloseReason::Error));
    }

    /// Pauses the other bodies with `id`, since each would first receive a whole socket buffer.
    #[cold]
    fn pause_large_bodies(&mut self, id: RequestId) {
        self.set_paused(id, true);
        if mem::replace(&mut self.memory_checked_at, self.now) == self.now {
            return;
        }
        let waiting = self.requests.iter_mut().filter_map(|(index, request)| {
            request.must_wait_for_memory(&self.memory).then_some(RequestId(index))
        });
        for id in waiting.collect::<Vec<_>>() {
            self.set_paused(id, true);
        }
    }

    fn flush_stream(&mut self, id: RequestId) {
        let Some(request) = self.requests.get_mut(id.0) else { return };
        match &mut request.sink {
            BodySink::StreamStart { hold_until: Time::NEVER } => self.deliver_head(id),
            BodySink::Stream(sink) => {
                sink.flush();
                self.completions.push_waker(sink.pipe.take_caller_waker());
                if sink.pipe.is_full()
                    && request.get_stream().is_some_and(|stream| !stream.is_paused)
                {
                    self.apply_backpressure(id);
                }
            }
            _ => self.schedule_deadline(id),
        }
    }

    /// Gives the caller the head of a streamed response, while the request goes on.
    fn deliver_head(&mut self, id: RequestId) {
        let request = &mut self.requests[id.0];
        let Some(exchange) = request.take_exchange(self.now) else { return };
        let download = Some(request.sink.start_stream());
        let is_redirect = exchange.is_redirect(&self.config);
        if !is_redirect {
            request.timeouts.restart_default(Time::NEVER);
        }
        let request = &self.requests[id.0];
        let continuation = Some(Box::new(Continuation {
            download,
            ..self.build_continuation(request, is_redirect)
        }));
        self.completions.push(
            request.slot.clone(),
            Completion { exchange, continuation },
            request.is_cross_thread,
        );
    }

    fn build_continuation(
        &self,
        request: &InFlightRequest,
        may_be_resubmitted: bool,
    ) -> Continuation {
        Continuation {
            error: None,
            download: None,
            started: request.started,
            deadline: request.timeouts.deadline(),
            drain_guard: may_be_resubmitted.then(|| self.drain.create_guard()),
        }
    }

    /// Pauses the stream until its pipe has drained, or resumes it if that has happened.
    fn apply_backpressure(&mut self, id: RequestId) {
        let request = &mut self.requests[id.0];
        let BodySink::Stream(sink) = &request.sink else { return };
        sink.pipe.register_shard();
        let is_paused = !sink.pipe.has_drained();
        self.set_paused(id, is_paused);
    }

    fn set_paused(&mut self, id: RequestId, is_paused: bool) {
        let request = &mut self.requests[id.0];
        if let Some(stream) = request.get_stream_mut().filter(|s| s.is_paused != is_paused) {
            (stream.is_paused, stream.last_progress) = (is_paused, self.now);
            let (connection, stream) = (stream.connection, stream.key);
            self.actions.push_back(RequestAction::SetPaused { connection, stream, is_paused });
            self.schedule_deadline(id);
        }
    }

    /// Ends a wait for `100 Continue`.
    fn release_body(&mut self, id: RequestId) {
        let Some(request) = self.requests.get_mut(id.0) else { return };
        if request.source.end_continue_wait(SourceState::Ready)
            && let Some(stream) = request.get_stream_mut()
        {
            stream.last_progress = self.now;
            self.actions.push_back(RequestAction::Transmit {
                connection: stream.connection,
                stream: stream.key,
            });
            self.schedule_deadline(id);
        }
    }

    /// Called whenever one of the request's timers may have come nearer.
    #[inline]
    fn schedule_deadline(&mut self, id: RequestId) {
        self.deadlines.set(id.0, self.requests[id.0].get_next_timer(self.max_lease).0);
    }

    fn fail_with_timeout(&mut self, id: RequestId, timer: Timer) {
        let request = &self.requests[id.0];
        let mut error = request.timeouts.build_error(timer, request.get_phase(), self.max_lease);
        if let RequestState::Dialing { is_over_limit: true, .. } = request.state {
            error = error.with_source("the dial was waiting for max_concurrent_dials");
        }
        self.lease_reports.extend(request.get_lease_report(RequestOutcome::Timeout, self.now));
        self.fail(id, error, CancelMode::Abort(CloseReason::Timeout));
    }

    /// Fails a request in any state, and takes it out of the pool or off its stream.
    fn fail(&mut self, id: RequestId, error: Error, mode: CancelMode) {
        self.cancel_stream(id, mode);
        self.end_with_error(id, error);
    }

    fn cancel_stream(&mut self, id: RequestId, mode: CancelMode) {
        self.actions.push_back(match self.requests[id.0].get_stream() {
            Some(open) => {
                RequestAction::CancelStream { connection: open.connection, stream: open.key, mode }
            }
            None => RequestAction::Withdraw(id),
        });
    }

    fn end_with_error(&mut self, id: RequestId, error: Error) {
        // A complete response stands whatever becomes of the upload, unless the upload is wrong.
        let has_response = matches!(self.requests[id.0].state, RequestState::FinishingUpload(_));
        if has_response && !matches!(error.kind(), ErrorKind::Body | ErrorKind::Cancelled) {
            self.complete(id, Ok(()));
        } else if error.phase() == Phase::Body {
            self.complete(id, Err(error));
        } else {
            self.abort(id, error);
        }
    }

    /// What each request holds of the budgets for buffered and for reserved bytes.
    #[cfg(test)]
    pub(crate) fn list_budget_usage(&self) -> impl Iterator<Item = (usize, usize)> {
        self.requests.iter().filter_map(|(_, request)| match &request.sink {
            BodySink::Buffer(charge) => Some(charge.get_usage()),
            _ => None,
        })
    }

    /// Checks that each request has its timer, and returns the connection of each open stream.
    #[cfg(test)]
    pub(crate) fn assert_consistent(&self) -> Vec<ConnectionId> {
        for (_, request) in &self.requests {
            let due = request.get_next_timer(self.max_lease).0.max(self.now);
            assert!(self.deadlines.next() <= due, "no timer is set for a request's limit");
        }
        self.requests
            .iter()
            .filter_map(|(_, request)| Some(request.get_stream()?.connection))
            .collect()
    }
}

impl ResponseSink for RequestTable {
    fn handle_informational(&mut self, id: RequestId, status: StatusCode) {
        self.handle_receive_progress(id, true);
        if status == StatusCode::CONTINUE {
            self.release_body(id);
        }
    }

    #[inline]
    fn handle_head(&mut self, id: RequestId, head: &ResponseHead<'_>, input_length: usize) {
        self.store_head(id, head, input_length).unwrap_or_else(|e| self.fail_in_body(id, e));
    }

    #[inline]
    fn handle_data(&mut self, id: RequestId, data: &[u8], input_length: usize) {
        self.store_data(id, data, input_length).unwrap_or_else(|e| self.fail_in_body(id, e));
    }

    #[inline]
    fn handle_end(
        &mut self,
        id: RequestId,
        trailers: Option<Box<HeaderMap>>,
        is_stream_closed: bool,
    ) {
        let Some(request) = self.requests.get_mut(id.0) else { return };
        request.trailers = trailers;
        let RequestState::Open(stream) = request.state else { return };
        if is_stream_closed {
            self.complete(id, Ok(()));
        } else if request.is_success && !request.source.is_held_back() {
            // A server that accepts a request early still gets all of it. One that refuses does not.
            request.state = RequestState::FinishingUpload(stream);
        } else {
            self.cancel_stream(id, CancelMode::Abort(CloseReason::EarlyResponse));
            self.complete(id, Ok(()));
        }
    }

    fn handle_upload_stopped(&mut self, id: RequestId) {
        self.handle_written(id, true);
    }

    /// The caller finds the output in the exchange's context, which is otherwise empty on a shard.
    #[cold]
    fn handle_upgrade(&mut self, id: RequestId) {
        let Some(request) = self.requests.get_mut(id.0) else { return };
        let Some(&OpenStream { connection, .. }) = request.get_stream() else { return };
        let Some(exchange) = &mut request.exchange else { return };
        let upgraded = UpgradedStream::new();
        exchange.context.insert(upgraded.output().clone());
        request.timeouts.handle_upgrade(&exchange.options, &self.config);
        self.upgraded.insert(id, upgraded);
        self.actions.push_back(RequestAction::Upgraded(connection));
        self.deliver_head(id);
    }

    fn handle_input_closed(&mut self, id: RequestId) {
        let Some(upgraded) = self.upgraded.get_mut(&id) else { return };
        if !mem::replace(&mut upgraded.is_input_closed, true)
            && let BodySink::Stream(sink) = &mut self.requests[id.0].sink
        {
            sink.flush();
            self.completions.push_last_frame(sink.pipe.clone(), BodyFrame::End(None));
        }
    }
}

impl RequestSource for RequestTable {
    #[inline]
    fn handle_written(&mut self, id: RequestId, is_complete: bool) {
        let Some(request) = self.requests.get_mut(id.0) else { return };
        request.record_send_progress(self.now);
        if is_complete {
            request.get_stream_mut().into_iter().for_each(|stream| stream.sent_at = self.now);
            if let RequestState::FinishingUpload(_) = request.state {
                self.complete(id, Ok(()));
            }
        }
    }

    #[inline]
    fn take_head(&mut self, id: RequestId) -> Option<RequestView<'_>> {
        let request = self.requests.get_mut(id.0)?;
        request.get_stream_mut()?.is_head_written = true;
        let (exchange, has_body) = (request.exchange.as_deref()?, request.source.has_body());
        let defaults = exchange.get_default_headers(&self.defaults);
        if has_body && (defaults.expect_continue || expects_continue(&exchange.headers)) {
            request.source.await_continue(self.now);
        }
        Some(RequestView {
            exchange,
            defaults: defaults.for_request(exchange),
            default_case: defaults.header_case.as_deref(),
            framing: request.source.framing(),
            has_body,
            closes_connection: defaults.closes_connection()
                | request.connection_options.has_close(),
            is_upgrade: request.connection_options.has_upgrade(),
        })
    }

    fn poll_upgraded(&mut self, id: RequestId, has_unsent: bool) -> Option<Bytes> {
        let upgraded = self.upgraded.get_mut(&id)?;
        let step = upgraded.poll_output(has_unsent);
        self.completions.push_waker(upgraded.take_writer());
        match step {
            OutputStep::Send(data) => return Some(data),
            OutputStep::HalfClose => {
                let connection = self.requests[id.0].get_stream()?.connection;
                self.actions.push_back(RequestAction::HalfClose(connection));
            }
            OutputStep::Wait => self.close_if_finished(id),
        }
        None
    }

    fn poll_body(&mut self, id: RequestId, has_unsent: bool) -> Option<BodyChunk> {
        let request = self.requests.get_mut(id.0)?;
        // A wait for the source does not count against the server.
        request.get_stream_mut()?.last_progress = self.now;
        let result = request.source.poll_chunk(has_unsent);
        if let Some(pipe) = request.source.get_pipe().filter(|pipe| pipe.has_drained()) {
            self.completions.push_waker(pipe.take_caller_waker());
        }
        self.schedule_deadline(id);
        result.unwrap_or_else(|error| {
            self.fail(id, error, CancelMode::Abort(CloseReason::Error));
            None
        })
    }
}
