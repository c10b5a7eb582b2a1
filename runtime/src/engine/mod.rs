//! A shard's state machine. It has no task, timer or lock for a request.
//!
//! [`Engine`] only moves events between its parts, and none of them calls another:
//!
//! | Part | Its output |
//! |---|---|
//! | [`RequestTable`] | [`RequestAction`], and completions for callers |
//! | [`Pool`] | [`Action`]: leases, dials, refusals and transfers |
//! | [`Connector`] | [`ConnectorEvent`] |
//! | Each [`Connection`]'s session | [`SessionEvent`] |

mod batching;
mod chunk_sink;
mod command;
mod connection;
mod shutdown;
#[cfg(all(test, not(loom)))]
mod tests;

use std::sync::Arc;
use std::time::Duration;

use ringfetch_pool::{
    AcquireOptions, Action, ConnectionId, ConnectionState, Deadlines, EvictionReason, Message,
    Pool, RequestId, Time,
};

use crate::channel::{DrainCounter, Handlers};
use crate::clock::Clock;
use crate::config::Config;
use crate::driver::{Event, SocketId, SocketIo};
use crate::id_map::ConnectionMap;
use crate::message::BodyMemory;
use crate::protocol::{ASSUMED_STREAM_LIMIT, CancelMode, SessionEvent};
use crate::request::{RequestAction, RequestTable, Submission};
use crate::stats::ShardStatus;
use crate::transport::{Connector, ConnectorEvent, DialEvent, DialProgress, Sockets};
use crate::{CloseReason, Error, ErrorKind, Phase};
use batching::Batching;
pub(crate) use command::{Command, Control, Mailboxes};
use connection::Connection;
pub(crate) use connection::MovedConnection;
use shutdown::ShutdownState;

/// How long dials may take in one loop iteration, which bounds their delay of other requests.
const DIAL_TIME_BUDGET: Duration = Duration::from_micros(500);

/// What the engine itself shares with other threads. Its parts have their own references.
pub(crate) struct EngineContext {
    pub(crate) shard: usize,
    pub(crate) clock: Clock,
    pub(crate) config: Arc<Config>,
    pub(crate) status: Arc<ShardStatus>,
    pub(crate) mailboxes: Mailboxes,
    pub(crate) handlers: Arc<Handlers>,
    pub(crate) drain: Arc<DrainCounter>,
    pub(crate) memory: Arc<BodyMemory>,
}

pub(crate) struct Engine {
    context: EngineContext,
    /// When the current loop iteration began.
    now: Time,
    sockets: Sockets,
    requests: RequestTable,
    pool: Pool<MovedConnection>,
    connector: Connector,
    connections: ConnectionMap<Connection>,
    session_deadlines: Deadlines,
    /// Connections with a slot to give to the pool once the iteration's events have been handled,
    /// since one of those may still close them.
    releases: Vec<ConnectionId>,
    /// Multiplexed connections with output. Each sends once in an iteration, for all of its streams.
    flushes: Vec<ConnectionId>,
    /// Requests that go back to the pool once their failed streams' slots have.
    retries: Vec<RequestId>,
    established_count: u64,
    batching: Batching,
    shutdown: ShutdownState,
}

// The three steps of an iteration are not inlined, so that a profile names them.
impl Engine {
    pub(crate) fn new(
        context: EngineContext,
        driver: Box<dyn SocketIo>,
        requests: RequestTable,
        pool: Pool<MovedConnection>,
        connector: Connector,
    ) -> Self {
        Self {
            context,
            now: Time::ZERO,
            sockets: Sockets::new(driver),
            requests,
            pool,
            connector,
            connections: ConnectionMap::default(),
            session_deadlines: Deadlines::default(),
            releases: Vec::new(),
            flushes: Vec::new(),
            retries: Vec::new(),
            established_count: 0,
            batching: Batching::default(),
            shutdown: ShutdownState::Running,
        }
    }

    #[inline]
    pub(crate) fn driver(&mut self) -> &mut dyn SocketIo {
        &mut *self.sockets.driver
    }

    /// Begins an iteration with the driver's events and the timeouts, and returns whether there were
    /// events. It precedes admission, so that a close is seen before its connection is leased.
    #[inline(never)]
    pub(crate) fn handle_events(&mut self, now: Time) -> bool {
        self.now = now;
        self.requests.set_time(now);
        let mut has_events = false;
        while let Some((id, socket, event)) = self.sockets.driver.next_event() {
            has_events = true;
            let event = match event {
                Event::Readable => self.read_socket(id, socket),
                event => Some(event),
            };
            event.into_iter().for_each(|event| self.handle_socket_event(id, socket, event));
            self.apply_actions();
        }
        self.release_slots();
        self.handle_timeouts();
        has_events
    }

    #[inline(never)]
    pub(crate) fn handle_command(&mut self, command: Command) {
        match command {
            Command::Submit(submission) => self.admit(submission),
            Command::Cancel(slot) => {
                if let Some(request) = self.requests.find(&slot) {
                    self.update_dial_progress(request);
                    self.requests.cancel(request);
                }
            }
            Command::Resume(slot) => {
                self.requests
                    .find(&slot)
                    .into_iter()
                    .for_each(|id| self.requests.resume_stream(id));
            }
            Command::SkipBody(slot) => {
                self.requests.find(&slot).into_iter().for_each(|id| self.requests.skip_body(id));
            }
            Command::Control(control) => self.handle_control(*control),
            Command::Run(run) => run(),
        }
        self.apply_actions();
        // The slot of a cancelled HTTP/2 stream is free for the next command, such as a redirect.
        if !self.releases.is_empty() {
            self.release_slots();
        }
    }

    /// Ends an iteration: publishes the shard's figures, and then wakes the callers.
    #[inline(never)]
    pub(crate) fn end_iteration(&mut self) {
        self.run_dials();
        while !(self.releases.is_empty() && self.flushes.is_empty() && self.retries.is_empty()) {
            self.release_slots();
            self.run_flushes();
        }
        if self.shutdown.deadline() <= self.now {
            self.end(&Error::shutdown());
        } else if self.requests.is_empty() && self.shutdown.mark_drained() {
            self.context.drain.count_drained();
        }
        let oldest_lease =
            self.pool.oldest_lease().into_iter().chain(self.requests.find_oldest_lease()).min();
        self.context.status.publish(oldest_lease, self.sockets.driver.activity());
        let relay = &self.context.mailboxes.get(self.context.shard).relay;
        self.requests.completions.deliver_all(relay, &self.context.handlers);
    }

    /// When the next iteration is due if no event arrives.
    pub(crate) fn poll_timeout(&self) -> Time {
        let connections = self.connector.poll_timeout().min(self.session_deadlines.next());
        let requests = self.requests.poll_timeout().min(self.pool.poll_timeout());
        connections.min(requests).min(self.shutdown.deadline())
    }

    /// The driver has been polled, and has left no input in the kernel.
    #[inline]
    pub(crate) fn handle_poll(&mut self, now: Time) {
        self.batching.handle_poll(self.requests.len(), now);
    }

    /// Until when the next poll may be put off, to gather a batch of responses. No timeout fires
    /// without a poll, since its response may have arrived.
    #[inline]
    pub(crate) fn get_batch_deadline(&self) -> Option<Time> {
        let deadline = self.batching.get_deadline();
        (deadline != Time::ZERO && self.sockets.driver.can_defer_input())
            .then(|| deadline.min(self.poll_timeout()))
    }

    pub(crate) fn has_ended(&self) -> bool {
        matches!(self.shutdown, ShutdownState::Ended)
    }

    // Inputs.

    #[inline]
    fn admit(&mut self, submission: Submission) {
        if !self.shutdown.admits(submission.is_continuation()) {
            return self.requests.reject(submission, self.context.status.build_ended_error());
        }
        if let Some((request, options)) = self.requests.insert(submission) {
            self.acquire_slot(request, options);
        }
    }

    #[inline]
    fn acquire_slot(&mut self, request: RequestId, options: AcquireOptions) {
        if self.requests.is_upgrade(request) {
            return self.acquire_for_upgrade(request, options);
        }
        let route = self.requests.get_route_key(request);
        match self.pool.acquire(request, route, options, self.now) {
            Some(id) => self.start_request(request, id),
            None => self.requests.handle_queued(request),
        }
    }

    /// Where a slot could be on HTTP/2, the request first tries for a dial of its own. At a limit it
    /// waits for a slot like any other.
    #[cold]
    fn acquire_for_upgrade(&mut self, request: RequestId, options: AcquireOptions) {
        let route = self.requests.get_route_key(request);
        if self.connector.may_multiplex(route)
            && self.pool.try_dial_exclusive(request, route, self.now)
        {
            return;
        }
        match self.pool.acquire(request, route, options, self.now) {
            Some(id) => self.start_upgrade(request, id),
            None => self.requests.handle_queued(request),
        }
    }

    fn read_socket(&mut self, id: ConnectionId, socket: SocketId) -> Option<Event> {
        let connection = self.connections.get(id);
        let destination = connection.and_then(|open| open.get_destination(&mut self.requests));
        self.sockets.driver.read(socket, destination)
    }

    #[inline]
    fn handle_socket_event(&mut self, id: ConnectionId, socket: SocketId, event: Event) {
        let Some(connection) = self.connections.get_mut(id) else {
            return self.connector.handle_socket_event(id, socket, event, &mut self.sockets);
        };
        if let Event::Detached(socket) = event {
            if let Some(mut connection) = self.connections.remove(id).map(Box::new) {
                connection.is_flush_scheduled = false;
                self.pool.handle_detached(id, MovedConnection { socket, connection }, self.now);
            }
            return;
        }
        connection.handle_socket_event(event, &mut self.requests, &mut self.sockets, self.now);
        self.flush_connection(id);
        self.requests.flush_streams();
    }

    /// Requests go first, so that one whose dial times out with it learns in which phase.
    fn handle_timeouts(&mut self) {
        while let Some(request) = self.requests.poll_expired() {
            self.update_dial_progress(request);
            self.update_upload_progress(request);
            self.requests.handle_timeout(request);
            self.apply_actions();
        }
        while self.connector.handle_timeout(&mut self.sockets, self.now) {
            self.apply_actions();
        }
        while let Some(id) = self.session_deadlines.pop(self.now).map(ConnectionId) {
            if let Some(connection) = self.connections.get_mut(id) {
                connection.session.handle_timeout(self.now);
                self.session_deadlines.set(id.0, connection.session.poll_timeout());
                self.flush_connection(id);
                self.apply_actions();
            }
        }
        self.pool.handle_timeout(self.now);
        self.apply_actions();
    }

    fn handle_control(&mut self, control: Control) {
        match control {
            Control::Pool(message) => self.pool.handle_message(message, self.now),
            _ if self.has_ended() => {}
            Control::Resolved { host, addresses } => {
                self.connector.handle_resolved(&host, &addresses, self.now);
            }
            Control::LimitsChanged => self.pool.handle_limits_changed(self.now),
            Control::TlsChanged => self.drain_outdated_tls(),
            Control::EndpointsChanged { route } => self.connector.refresh_route(route, self.now),
            Control::Warm { route, count } => self.pool.warm(&route, count, self.now),
            Control::CloseIdle { route, older_than, reason } => {
                self.close_idle(route.as_deref(), older_than, reason);
            }
            Control::Shutdown { deadline } => self.shutdown.begin(deadline),
            Control::Exit => self.end(&Error::shutdown()),
        }
    }

    // The parts' outputs.

    /// Follows every input, so that no action outlives the ids that it names.
    #[inline(always)]
    fn apply_actions(&mut self) {
        if self.requests.has_action() | self.pool.has_action() | self.connector.has_event() {
            self.apply_queued_actions();
        }
    }

    #[inline(never)]
    fn apply_queued_actions(&mut self) {
        loop {
            if let Some(action) = self.requests.poll_action() {
                self.apply_request_action(action);
            } else if let Some(action) = self.pool.poll_action() {
                self.apply_pool_action(action);
            } else if let Some(event) = self.connector.poll_event() {
                self.apply_connector_event(event);
            } else {
                return;
            }
        }
    }

    fn apply_request_action(&mut self, action: RequestAction) {
        match action {
            RequestAction::Withdraw(request) => self.pool.cancel(request, self.now),
            RequestAction::Transmit { connection: id, stream } => {
                let Some(connection) = self.connections.get_mut(id) else { return };
                connection.session.resume_upload(stream);
                self.flush_connection(id);
            }
            RequestAction::SetPaused { connection: id, stream, is_paused } => {
                let Some(connection) = self.connections.get_mut(id) else { return };
                connection.session.set_stream_paused(stream, is_paused);
                self.flush_connection(id);
            }
            RequestAction::CancelStream { connection: id, stream, mode } => {
                let Some(connection) = self.connections.get_mut(id) else { return };
                connection.session.cancel_stream(stream, mode, self.now);
                self.session_deadlines.set(id.0, connection.session.poll_timeout());
                // A middlebox may have dropped it, which the kernel takes longer to notice.
                let idle_time = self.context.config.validate_after_inactivity;
                if mode == CancelMode::Abort(CloseReason::Timeout)
                    && connection.is_silent_after_idling(idle_time)
                {
                    self.close_idle_siblings(id, idle_time);
                }
                self.flush_connection(id);
            }
            RequestAction::Upgraded(id) => {
                let Some(connection) = self.connections.get_mut(id) else { return };
                connection.handle_upgraded(&self.context.config, &self.sockets);
            }
            RequestAction::HalfClose(id) => {
                let Some(connection) = self.connections.get_mut(id) else { return };
                connection.half_close(&mut self.requests, &mut self.sockets);
                self.flush_connection(id);
            }
        }
    }

    fn apply_pool_action(&mut self, action: Action<MovedConnection>) {
        match action {
            Action::Lease { request, connection } => {
                match self.requests.end_if_abandoned(request) {
                    true => self.schedule_release(connection),
                    false if self.requests.is_upgrade(request) => {
                        self.start_upgrade(request, connection)
                    }
                    false => self.start_request(request, connection),
                }
            }
            Action::Dial { connection, request } => self.start_dial(connection, request),
            Action::Dialing { request } => self.requests.handle_dialing(request),
            Action::Refuse { request, reason } => self.requests.handle_refusal(request, reason),
            Action::Close { connection, reason } => self.evict(connection, reason),
            Action::Detach { connection: id } => {
                if !self.connections[id].transport.start_detach(&mut self.sockets) {
                    self.close_connection(id, CloseReason::Evicted);
                }
            }
            Action::Adopt { connection, payload } => self.adopt(connection, payload),
            Action::Redial { connection } => {
                self.connector.restart_attempt(connection, &mut self.sockets, self.now)
            }
            Action::Resolve { route } => self.connector.refresh_route(route, self.now),
            Action::Send { to, message } => self.send_pool_message(to, message),
        }
    }

    fn apply_connector_event(&mut self, event: ConnectorEvent) {
        match event {
            ConnectorEvent::Addresses { route, addresses, refresh_at } if addresses.is_empty() => {
                self.pool.postpone_refresh(&route, refresh_at);
            }
            ConnectorEvent::Addresses { route, addresses, refresh_at } => {
                self.pool.set_endpoints(&route, &addresses, refresh_at, self.now);
            }
            ConnectorEvent::Dial(id, event) => self.apply_dial_event(id, event),
        }
    }

    fn apply_dial_event(&mut self, id: ConnectionId, event: DialEvent) {
        match event {
            DialEvent::Resolved => {
                self.connector.connect(
                    id,
                    self.pool.get_dial_addresses(id),
                    &mut self.sockets,
                    self.now,
                );
            }
            DialEvent::AttemptDue => {
                let has_permit = self.pool.try_reserve_attempt(id);
                self.connector.handle_attempt_permit(id, has_permit, &mut self.sockets, self.now);
            }
            DialEvent::AttemptEnded => self.pool.release_attempt(id, self.now),
            DialEvent::AttemptFailed(address) => {
                self.pool.handle_attempt_failed(id, address, self.now)
            }
            DialEvent::Reached(address) => self.pool.set_connection_address(id, address),
            DialEvent::Established(established) => {
                if !established.is_for_upgrade {
                    self.connector
                        .record_protocol(self.pool.get_route_key(id), established.is_http2);
                }
                let EngineContext { config, mailboxes, memory, shard, .. } = &self.context;
                let unique_id = self.established_count * mailboxes.count() as u64 + *shard as u64;
                self.established_count += 1;
                let connection = Connection::new(
                    *established,
                    unique_id,
                    config,
                    memory,
                    &mut self.requests,
                    self.now,
                );
                self.connections.insert(id, connection);
                self.schedule_release(id);
                self.apply_session_events(id);
            }
            DialEvent::Failed(error, progress) => self.fail_dial(id, &error, Some(progress)),
            DialEvent::TimedOut => self.pool.handle_closed(id, self.now),
        }
    }

    /// Sends what the connection has to send, and applies its session's events.
    #[inline(always)]
    fn flush_connection(&mut self, id: ConnectionId) {
        let Some(connection) = self.connections.get_mut(id) else { return };
        if !connection.session.is_multiplexed() {
            connection.transmit(&mut self.requests, &mut self.sockets, self.now);
        } else if !std::mem::replace(&mut connection.is_flush_scheduled, true) {
            self.flushes.push(id);
        }
        if connection.session.may_have_events() {
            self.apply_session_events(id);
        }
    }

    fn run_flushes(&mut self) {
        while let Some(id) = self.flushes.pop() {
            let Some(connection) = self.connections.get_mut(id) else { continue };
            connection.is_flush_scheduled = false;
            connection.transmit(&mut self.requests, &mut self.sockets, self.now);
            self.session_deadlines.set(id.0, connection.session.poll_timeout());
            if connection.has_output() && connection.transport.can_send() {
                self.flushes.push(id);
            }
            self.apply_session_events(id);
            self.apply_actions();
        }
    }

    fn apply_session_events(&mut self, id: ConnectionId) {
        let mut retried_request = None;
        while let Some(connection) = self.connections.get_mut(id)
            && let Some(event) = connection.session.poll_event()
        {
            match event {
                SessionEvent::ReceiveProgress { request, has_response_started } => {
                    self.requests.handle_receive_progress(request, has_response_started);
                }
                SessionEvent::StreamFailed { request, error, progress } => {
                    if self.requests.handle_stream_failed(request, error, progress) {
                        retried_request = Some(request);
                        self.retries.push(request);
                    }
                }
                SessionEvent::SlotFreed { keep_alive } => {
                    match connection.handle_slot_freed(
                        keep_alive,
                        &self.context.config,
                        &mut self.sockets,
                        self.now,
                    ) {
                        true => self.schedule_release(id),
                        false => self.close_connection(id, CloseReason::PeerClosed),
                    }
                }
                SessionEvent::CapacityChanged => {
                    let capacity = connection.session.get_capacity();
                    if self.context.config.http2_max_streams.is_some_and(|max| capacity < max) {
                        self.context.status.record_stream_limit(capacity);
                    }
                    self.pool.set_capacity(id, capacity, self.now)
                }
                SessionEvent::Draining => self.pool.drain(id, self.now),
                SessionEvent::Http1Required => {
                    self.connector.require_http1(self.pool.get_route_key(id))
                }
                SessionEvent::PauseInput(is_paused) => {
                    connection.transport.set_paused(&mut self.sockets, is_paused)
                }
                SessionEvent::Close { reason, resets, error } => {
                    self.handle_session_closed(id, reason, resets, error, retried_request.take());
                }
            }
        }
    }

    // Connections.

    #[inline]
    fn start_request(&mut self, request: RequestId, id: ConnectionId) {
        let connection = &mut self.connections[id];
        if connection.is_stale(&self.context.config, &self.sockets, self.now) {
            self.close_socket(id, CloseReason::PeerClosed, false);
            return self.pool.retry(request, id, self.now);
        }
        if connection.open_stream(id, request, &mut self.requests, &self.sockets, self.now) {
            self.context.status.reuses.add(1);
        }
        self.flush_connection(id);
    }

    /// If the leased connection cannot be upgraded, the request's permit passes to a dial of its own.
    #[cold]
    fn start_upgrade(&mut self, request: RequestId, id: ConnectionId) {
        if self.connections[id].session.can_upgrade() {
            return self.start_request(request, id);
        }
        let route = self.requests.get_route_key(request);
        if self.pool.try_dial_exclusive(request, route, self.now) {
            self.schedule_release(id);
        } else if !self.pool.try_exchange_slot(request, id, self.now) {
            self.close_socket(id, CloseReason::Evicted, false);
            self.pool.retry(request, id, self.now);
        }
    }

    /// The dial lasts at least as long as `request` would wait for it.
    fn start_dial(&mut self, id: ConnectionId, request: Option<RequestId>) {
        self.context.status.dials.add(1);
        let is_for_upgrade = request.is_some_and(|request| {
            self.pool.is_dial_reserved(request) && self.requests.is_upgrade(request)
        });
        if !is_for_upgrade && self.connector.may_multiplex(self.pool.get_route_key(id)) {
            let capacity = self.context.config.http2_max_streams.unwrap_or(ASSUMED_STREAM_LIMIT);
            self.pool.set_capacity(id, capacity, self.now);
        }
        let requested = request.and_then(|request| self.requests.get_dial_deadline(request));
        let deadline =
            requested.unwrap_or_default().max(self.now + self.context.config.connect_timeout);
        self.connector.start_dial(
            id,
            self.pool.get_route_key(id).clone(),
            is_for_upgrade,
            deadline,
            self.now,
        );
    }

    #[inline]
    fn run_dials(&mut self) {
        if !self.connector.has_work() {
            return;
        }
        let deadline = self.context.clock.now() + DIAL_TIME_BUDGET;
        while self.connector.has_work() {
            self.connector.run_next(&mut self.sockets, self.now);
            self.apply_actions();
            if deadline <= self.context.clock.now() {
                break;
            }
        }
    }

    /// Must precede the end of any lease, since the pool records a result by its connection.
    #[inline]
    fn report_leases(&mut self) {
        for report in self.requests.lease_reports.drain(..) {
            self.batching.handle_response(report.latency);
            self.pool.record_outcome(report.connection, report.outcome, report.latency, self.now);
        }
    }

    fn fail_dial(&mut self, id: ConnectionId, error: &Error, progress: Option<DialProgress>) {
        for request in self.pool.handle_dial_failed(id, self.now) {
            self.requests.handle_dial_progress(request, progress);
            self.requests.complete(request, Err(error.clone()));
        }
    }

    fn update_dial_progress(&mut self, request: RequestId) {
        let progress = self.pool.get_dial(request).and_then(|id| self.connector.get_progress(id));
        self.requests.handle_dial_progress(request, progress);
    }

    /// The kernel may still be sending a body long after the last send has completed.
    fn update_upload_progress(&mut self, request: RequestId) {
        if let Some((id, stream)) = self.requests.get_upload_stream(request)
            && let Some(idle_time) =
                self.connections[id].get_upload_idle_time(stream, &self.sockets)
        {
            let at = Time(self.now.0.saturating_sub(idle_time.as_nanos() as u64));
            self.requests.handle_send_progress(request, at);
        }
    }

    #[inline]
    fn schedule_release(&mut self, id: ConnectionId) {
        self.connections[id].pending_releases += 1;
        self.releases.push(id);
    }

    fn release_slots(&mut self) {
        self.report_leases();
        self.apply_actions();
        // A release may lead to another, which is appended.
        let mut index = 0;
        while let Some(&id) = self.releases.get(index) {
            index += 1;
            let Some(connection) = self.connections.get_mut(id).filter(|c| c.pending_releases > 0)
            else {
                continue;
            };
            connection.pending_releases -= 1;
            let (expiry, has_output) = (connection.get_expiry(), connection.has_output());
            let is_new = self.pool.get_state(id) == ConnectionState::Dialing;
            let is_expired = connection.is_used() && expiry <= self.now;
            if is_expired {
                self.pool.drain(id, self.now);
            }
            if !is_new {
                if connection.pending_releases > 0 {
                    let count = connection.pending_releases as usize;
                    connection.pending_releases -=
                        self.pool.release_batch(id, count, self.now) as u32;
                }
                self.pool.release(id, expiry, self.now);
            } else if connection.is_exclusive {
                self.pool.handle_exclusive_connected(id, self.now);
            } else if !is_expired {
                self.pool.handle_connected(id, connection.session.get_capacity(), expiry, self.now);
            }
            self.apply_actions();
            if has_output {
                // The end of the handshake goes out by itself, unless a request has taken it along.
                self.flush_connection(id);
                self.apply_actions();
            }
        }
        self.releases.clear();
        for request in std::mem::take(&mut self.retries) {
            if let Some(options) = self.requests.requeue(request) {
                self.acquire_slot(request, options);
                self.apply_actions();
            }
        }
    }

    fn adopt(
        &mut self,
        id: ConnectionId,
        MovedConnection { socket, mut connection }: MovedConnection,
    ) {
        if connection.transport.attach(&mut self.sockets, socket, id).is_err() {
            self.context.status.count_close(CloseReason::PeerClosed);
            return self.pool.handle_closed(id, self.now);
        }
        self.connections.insert(id, *connection);
        match self.has_outdated_tls(id) {
            true => self.pool.drain(id, self.now),
            false => self.schedule_release(id),
        }
    }

    fn has_outdated_tls(&self, id: ConnectionId) -> bool {
        self.connector
            .has_outdated_tls(self.pool.get_route_key(id), &self.connections[id].transport)
    }

    fn drain_outdated_tls(&mut self) {
        let mut ids = self.connections.list_ids();
        ids.retain(|&id| self.has_outdated_tls(id));
        ids.extend(self.connector.list_outdated_dials());
        ids.into_iter().for_each(|id| self.pool.drain(id, self.now));
    }

    fn send_pool_message(&mut self, to: usize, message: Message<MovedConnection>) {
        if let Err(Command::Control(control)) =
            self.context.mailboxes.get(to).send(Control::Pool(message).into())
            && let Control::Pool(message) = *control
        {
            self.pool.handle_undeliverable(to, message, self.now);
        }
    }

    fn handle_session_closed(
        &mut self,
        id: ConnectionId,
        reason: CloseReason,
        resets: bool,
        error: Option<Error>,
        retried_request: Option<RequestId>,
    ) {
        let connection = &self.connections[id];
        // The pool has not yet learnt that a new connection was open, so its dial has failed.
        let is_new = !connection.is_used() && self.pool.get_state(id) == ConnectionState::Dialing;
        if reason == CloseReason::Unreachable {
            self.close_idle_siblings(id, connection.get_inactive_time(self.now) / 2);
        }
        self.close_socket(id, reason, resets);
        let retried_request =
            retried_request.filter(|&request| self.requests.requeue(request).is_some());
        match (retried_request, error.filter(|_| is_new)) {
            (Some(request), _) => self.pool.retry(request, id, self.now),
            (None, Some(error)) => self.fail_dial(id, &error.with_phase(Phase::Connect), None),
            (None, None) => self.pool.handle_closed(id, self.now),
        }
    }

    fn evict(&mut self, id: ConnectionId, reason: EvictionReason) {
        let reason = match (reason, self.connections.get(id)) {
            (EvictionReason::Expired | EvictionReason::Drained, Some(open))
                if open.get_expiry() <= self.now =>
            {
                open.get_expiry_reason()
            }
            (EvictionReason::Drained | EvictionReason::Rebalanced, _) => CloseReason::Drained,
            (EvictionReason::OverLimit, _) => CloseReason::OverLimit,
            (EvictionReason::Requested, _) => CloseReason::Requested,
            _ => CloseReason::Evicted,
        };
        if reason == CloseReason::Idle {
            // A connection reached `idle_timeout`, so load has dropped: free the pooled buffers.
            self.context.memory.buffers.clear();
        }
        self.close_connection(id, reason);
    }

    fn close_idle(&mut self, route: Option<&str>, older_than: Duration, reason: CloseReason) {
        let Some(cutoff) = self.now.0.checked_sub((Time::ZERO + older_than).0) else { return };
        self.pool.close_idle(route, Time(cutoff), self.now);
        while let Some(action) = self.pool.poll_action() {
            match action {
                Action::Close { connection, reason: EvictionReason::Requested } => {
                    self.close_connection(connection, reason);
                }
                other => self.apply_pool_action(other),
            }
        }
    }

    /// Whatever dropped this connection has probably dropped its route's idle ones, on every shard.
    fn close_idle_siblings(&self, id: ConnectionId, older_than: Duration) {
        let (route, reason) = (self.pool.get_route_key(id), CloseReason::Unreachable);
        let create_control =
            || Control::CloseIdle { route: Some(route.clone()), older_than, reason };
        self.context.mailboxes.broadcast(create_control);
    }

    /// Closes a connection or a dial, and only then frees its permit.
    fn close_connection(&mut self, id: ConnectionId, reason: CloseReason) {
        self.close_socket(id, reason, false);
        self.pool.handle_closed(id, self.now);
    }

    fn close_socket(&mut self, id: ConnectionId, reason: CloseReason, resets: bool) {
        self.report_leases();
        let Some(connection) = self.connections.remove(id) else {
            return self.connector.cancel_dial(id, &mut self.sockets);
        };
        self.session_deadlines.clear(id.0);
        self.context.status.count_close(reason);
        connection.close(&mut self.sockets, resets);
    }

    /// Fails every request, closes every connection and returns every permit.
    fn end(&mut self, error: &Error) {
        self.shutdown.begin(Time::ZERO);
        let is_newly_drained = self.shutdown.mark_drained();
        self.shutdown = ShutdownState::Ended;
        for request in self.requests.list_ids() {
            self.update_dial_progress(request);
            self.requests.abort(request, error.clone());
        }
        self.connector.cancel_all(&mut self.sockets);
        for id in self.connections.list_ids() {
            let resets = self.connections[id].session.get_stream_count() > 0;
            self.close_socket(id, CloseReason::Shutdown, resets);
        }
        self.pool.shut_down(self.now);
        while let Some(action) = self.pool.poll_action() {
            // In a shutdown, the other shards would only dial for requests that are about to fail.
            if error.kind() != ErrorKind::Shutdown {
                self.apply_pool_action(action);
            }
        }
        if is_newly_drained {
            self.context.drain.count_drained();
        }
    }

    /// What each request holds of the budgets for buffered and for reserved bytes.
    #[cfg(test)]
    pub(crate) fn list_budget_usage(&self) -> impl Iterator<Item = (usize, usize)> {
        self.requests.list_budget_usage()
    }

    /// Checks what holds between any two iterations.
    #[cfg(test)]
    pub(crate) fn assert_consistent(&self) {
        let streams = self.requests.assert_consistent();
        assert!(
            streams.iter().all(|&id| self.connections.get(id).is_some()),
            "a request's connection is closed"
        );
        for id in self.connections.list_ids() {
            let (session, state) = (&self.connections[id].session, self.pool.get_state(id));
            session.assert_consistent();
            let request_count = streams.iter().filter(|&&other| other == id).count();
            let is_leased = matches!(state, ConnectionState::Active | ConnectionState::Draining);
            assert_eq!(is_leased, session.get_stream_count() > 0, "{id:?} is {state:?}");
            assert!(
                request_count <= session.get_stream_count(),
                "{id:?} has {request_count} requests"
            );
            if is_leased && request_count == 0 {
                assert!(
                    self.session_deadlines.next() < Time::NEVER,
                    "{id:?} drains without a deadline"
                );
            }
        }
    }
}

/// Also runs if the shard panics, so that no caller and no other shard waits for it.
impl Drop for Engine {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.context.status.mark_panicked();
        }
        let (mailbox, mut commands) = (self.context.mailboxes.get(self.context.shard), Vec::new());
        mailbox.close();
        mailbox.take(usize::MAX, &mut commands);
        self.end(&self.context.status.build_ended_error());
        // What the parts had queued before a panic names ids that are now gone.
        while self.requests.poll_action().is_some() || self.connector.poll_event().is_some() {}
        for command in commands.into_iter().filter(|command| !matches!(command, Command::Run(_))) {
            self.handle_command(command);
        }
        self.end_iteration();
    }
}
