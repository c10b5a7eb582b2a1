//! One shard's pool.
//!
//! This file holds the owner's calls. `dispatch` assigns slots, dials and permits to queued
//! requests, and `transfer` exchanges connections and permits with other routes and shards. The
//! other modules hold the tables that those three work on, and the algorithms that they consult.

mod announcer;
mod balancer;
mod connection_lists;
mod connections;
mod dispatch;
mod displacement;
mod endpoint;
mod endpoint_set;
mod health;
mod overload;
mod pending_transfers;
mod route;
mod shedding;
mod stall;
mod transfer;
mod waiters;

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use crate::message::{ConnectionOrigin, TransferGrant};
use crate::{
    AcquireOptions, Action, ConnectionId, EvictionReason, Limits, PoolOptions, RequestId,
    RequestOutcome, Time,
};
use announcer::DemandAnnouncer;
pub use connections::ConnectionState;
use connections::{Connection, ConnectionTable};
use displacement::Displacer;
use pending_transfers::PendingTransfers;
use route::RouteTable;
use shedding::Shedder;
use waiters::{WaiterState, WaiterTable};

/// One shard's connections and waiters. `C` is a connection in transit between shards.
///
/// Dropping it returns all its permits to the [`Limits`], but cannot notify the other shards. For
/// that, call [`shut_down`](Self::shut_down) first and deliver its messages.
pub struct Pool<C> {
    limits: Arc<Limits>,
    shard: usize,
    options: PoolOptions,
    /// The latest time passed in.
    now: Time,
    /// When any route last answered.
    last_response: Time,
    is_shut_down: bool,
    actions: VecDeque<Action<C>>,
    routes: RouteTable,
    connections: ConnectionTable,
    waiters: WaiterTable,
    announcer: DemandAnnouncer,
    transfers: PendingTransfers,
    shedder: Shedder,
    displacer: Displacer,
}

impl<C> Pool<C> {
    /// Creates the pool of shard number `shard`, among those that share `limits`.
    pub fn new(limits: Arc<Limits>, shard: usize, options: PoolOptions) -> Self {
        Self {
            transfers: PendingTransfers::new(limits.clone(), shard, options.claim_timeout),
            limits,
            shard,
            options,
            now: Time::ZERO,
            last_response: Time::ZERO,
            is_shut_down: false,
            actions: VecDeque::new(),
            routes: RouteTable::new(options, shard),
            connections: ConnectionTable::default(),
            waiters: WaiterTable::default(),
            announcer: DemandAnnouncer::default(),
            shedder: Shedder::new(options.load_shedding, shard),
            displacer: Displacer::default(),
        }
    }

    /// Requests a slot on a connection of the route `key`.
    ///
    /// Returns the connection if this shard has a free slot and a permit for it, and then writes no
    /// memory that another shard writes. Otherwise an [`Action`] follows: immediately if the
    /// request gets a new permit or is refused, else later. Even if it returns a connection, there
    /// may be actions that refresh or balance the route's endpoints.
    #[inline]
    pub fn acquire(
        &mut self,
        request: RequestId,
        key: &str,
        options: AcquireOptions,
        now: Time,
    ) -> Option<ConnectionId> {
        self.now = now;
        let route = self.routes.get_or_insert(key, &self.limits);
        let entry = &mut self.routes[route];
        if entry.endpoints.poll_refresh(now) {
            self.actions.push_back(Action::Resolve { route: entry.shared.key.clone() });
        }
        if entry.endpoints.is_balanced() {
            return self.acquire_balanced(request, route, &options);
        }
        let (has_spare_permit, rotate) =
            (entry.spare_permits() > 0, self.options.rotate_connections);
        let Some(connection) = entry.connections.select_connection(has_spare_permit, rotate) else {
            self.enqueue_request(request, route, &options);
            return None;
        };
        self.lease_free_slot(connection, route);
        Some(connection)
    }

    /// Withdraws `request`. Does nothing if the pool has already leased a slot to it or refused it.
    pub fn cancel(&mut self, request: RequestId, now: Time) {
        self.now = now;
        let Some((route, state)) = self.waiters.get(request) else { return };
        if self.routes[route].queue.oldest_waiting() == Some(request) {
            self.routes[route].overload.record_loss(now);
        }
        self.waiters.remove(request, &mut self.routes[route].queue);
        if let WaiterState::Reserved(dial) = state {
            self.connections.cancel_reservation(dial, &mut self.routes, now);
        }
        self.advance_route(route);
    }

    /// Reports the outcome of one lease of `connection`, before that lease ends. `latency` is the
    /// time from the lease to the response head or the failure.
    #[inline]
    pub fn record_outcome(
        &mut self,
        connection: ConnectionId,
        outcome: RequestOutcome,
        latency: Duration,
        now: Time,
    ) {
        self.now = now;
        let id = self.connections[connection].route;
        let route = &self.routes[id];
        let may_grow = route.shared.record_outcome(self.shard, outcome, latency, now);
        let is_plain = !(route.endpoints.is_tracked() | self.options.adaptive_limit | may_grow)
            && route.stalled.count() == 0;
        if !outcome.is_abandoned() {
            self.last_response = now;
            if is_plain {
                return;
            }
        }
        if self.update_estimates(connection, outcome, latency) || may_grow {
            self.notify_route_waiters(&self.routes[id].shared.clone());
            self.advance_route(id);
        }
    }

    /// Reports that one slot of `connection` is free again. If that leaves the connection idle and
    /// it is still idle at `expires`, the pool closes it.
    #[inline]
    pub fn release(&mut self, connection: ConnectionId, expires: Time, now: Time) {
        self.now = now;
        let route = self.connections[connection].route;
        if self.routes[route].queue.waiting_count() > 0 && self.shed_late_waiters(route) {
            self.advance_route(route);
        }
        let entry = &self.connections[connection];
        debug_assert!(entry.active > 0, "{connection:?} is {:?}, with no lease", entry.state);
        if entry.active > 1 {
            self.release_extra_slot(connection);
        } else if entry.state == ConnectionState::Draining {
            self.close_connection(connection, EvictionReason::Drained, None);
        } else {
            self.assign_connection(connection, expires, false);
        }
    }

    /// Ends up to `count` leases of `connection` at the cost of one, and returns how many. The
    /// others need [`release`](Self::release): the last lease, and all while a request is queued.
    pub fn release_batch(&mut self, connection: ConnectionId, count: usize, now: Time) -> usize {
        self.now = now;
        let Connection { route, active, .. } = self.connections[connection];
        let count = count.min(active.saturating_sub(1));
        if count == 0 || self.routes[route].queue.front().is_some() {
            return 0;
        }
        self.release_uncontended_slots(connection, count);
        count
    }

    /// Reports that `connection`, on which `request` held a slot, has closed, and that the request
    /// must run on a new connection. This call replaces [`handle_closed`](Self::handle_closed).
    ///
    /// The request's permit passes to an [`Action::Dial`] that is reserved for it, so no limit
    /// refuses it. Any other requests of `connection` lose their slots and may be acquired again.
    pub fn retry(&mut self, request: RequestId, connection: ConnectionId, now: Time) {
        self.now = now;
        self.remove_closed(connection, Some(request));
    }

    /// Reports that a dial has succeeded, or that an adopted connection is ready, with `capacity`
    /// slots. If it is idle from now until `expires`, the pool closes it.
    pub fn handle_connected(
        &mut self,
        connection: ConnectionId,
        capacity: usize,
        expires: Time,
        now: Time,
    ) {
        self.now = now;
        let entry = &self.connections[connection];
        debug_assert_eq!(entry.state, ConnectionState::Dialing, "state of {connection:?}");
        let lists = &mut self.routes[entry.route].connections;
        lists.record_dial_result(false);
        lists.record_capacity(capacity);
        self.connections.set_capacity(connection, capacity, &mut self.routes, now);
        self.assign_new_connection(connection, expires);
        // It serves its waiters first, or a name whose addresses keep changing would serve none.
        self.retire_if_unlisted(connection);
        while self.connections[connection].attempt_permits > 0 {
            self.release_attempt(connection, now);
        }
    }

    /// Starts a dial that is reserved for `request`, if a permit is free and no request waits for one.
    /// It is for a request that cannot use the route's other connections.
    pub fn try_dial_exclusive(&mut self, request: RequestId, key: &str, now: Time) -> bool {
        self.now = now;
        let route = self.routes.get_or_insert(key, &self.limits);
        let has_permit = !self.is_shut_down && self.ensure_uncontended_permit(route);
        if has_permit {
            self.routes.take_spare_permit(route);
            self.start_reserved_dial(route, request, 0);
        }
        self.advance_route(route);
        has_permit
    }

    /// Ends the lease of `request` on `connection`, and passes its permit to a reserved dial.
    /// Returns false if that is the only lease, whose permit the connection needs to stay open.
    pub fn try_exchange_slot(
        &mut self,
        request: RequestId,
        connection: ConnectionId,
        now: Time,
    ) -> bool {
        self.now = now;
        let Connection { route, active: 2.., .. } = self.connections[connection] else {
            return false;
        };
        self.connections.release_slots(connection, 1, &mut self.routes, now);
        self.start_reserved_dial(route, request, 0);
        self.advance_route(route);
        true
    }

    /// Replaces [`handle_connected`](Self::handle_connected) for a reserved dial whose connection no
    /// other request may use. Its capacity does not become the route's expected one.
    pub fn handle_exclusive_connected(&mut self, connection: ConnectionId, now: Time) {
        self.now = now;
        let Connection { route, reserved_for, .. } = self.connections[connection];
        self.routes[route].connections.record_dial_result(false);
        if reserved_for.is_some() {
            self.connections.set_capacity(connection, 1, &mut self.routes, now);
            self.assign_new_connection(connection, Time::NEVER);
        }
        self.drain(connection, now);
        while self.connections[connection].attempt_permits > 0 {
            self.release_attempt(connection, now);
        }
    }

    /// Replaces this shard's addresses for the route `key`, if the shard uses that route.
    /// Connections to other addresses drain. The first request after `refresh_at` causes an
    /// [`Action::Resolve`]. An empty list keeps the previous addresses.
    pub fn set_endpoints(
        &mut self,
        key: &str,
        addresses: &[SocketAddr],
        refresh_at: Time,
        now: Time,
    ) {
        self.now = now;
        if let Some(route) = self.routes.find(key) {
            self.update_endpoints(route, addresses, refresh_at);
        }
    }

    /// Answers an [`Action::Resolve`] whose look-up failed. The route keeps its addresses.
    pub fn postpone_refresh(&mut self, key: &str, refresh_at: Time) {
        if let Some(route) = self.routes.find(key) {
            self.routes[route].endpoints.schedule_refresh(refresh_at);
        }
    }

    /// Returns the addresses for a dial to try: that of its endpoint, which is chosen now if it has
    /// none, and then the others in Happy Eyeballs order. It is empty before
    /// [`set_endpoints`](Self::set_endpoints).
    pub fn get_dial_addresses(&mut self, connection: ConnectionId) -> Vec<SocketAddr> {
        let Connection { route, endpoint, .. } = self.connections[connection];
        let route = &mut self.routes[route];
        if route.endpoints.candidates().is_empty() {
            return Vec::new();
        }
        let endpoint = endpoint
            .filter(|&id| route.endpoints[id].is_listed)
            .unwrap_or_else(|| route.balancer.choose_for_dial(&mut route.endpoints, self.now));
        let addresses = route.endpoints.order_addresses(endpoint);
        self.bind_dial(connection, addresses[0]);
        addresses
    }

    /// Reports that a dial's attempt to reach `address` failed, or that a later attempt won.
    pub fn handle_attempt_failed(
        &mut self,
        connection: ConnectionId,
        address: SocketAddr,
        now: Time,
    ) {
        self.now = now;
        let route = &mut self.routes[self.connections[connection].route];
        if let Some(endpoint) = route.endpoints.find(address) {
            route.balancer.record_failed_attempt(&mut route.endpoints, endpoint, now);
        }
    }

    /// Reports the address that a dial has reached, before
    /// [`handle_connected`](Self::handle_connected).
    pub fn set_connection_address(&mut self, connection: ConnectionId, address: SocketAddr) {
        if let Some(endpoint) = self.bind_dial(connection, address) {
            self.routes[self.connections[connection].route].endpoints.record_dial_winner(endpoint);
        }
    }

    /// Acquires a permit for one more parallel attempt of a dial, unless a request waits for one.
    /// The end of the dial returns it, so the owner closes the other attempts before reporting that.
    pub fn try_reserve_attempt(&mut self, connection: ConnectionId) -> bool {
        let Connection { route, state, attempt_permits, .. } = self.connections[connection];
        let is_reserved =
            state == ConnectionState::Dialing && self.ensure_uncontended_permit(route);
        if is_reserved {
            self.routes.take_spare_permit(route);
            self.connections.set_attempt_permits(connection, attempt_permits + 1, &mut self.routes);
            self.publish_usage(route);
        }
        is_reserved
    }

    /// Returns one permit from [`try_reserve_attempt`](Self::try_reserve_attempt), if the dial
    /// still holds any.
    pub fn release_attempt(&mut self, connection: ConnectionId, now: Time) {
        self.now = now;
        if let Connection { route, attempt_permits: count @ 1.., .. } = self.connections[connection]
        {
            self.connections.set_attempt_permits(connection, count - 1, &mut self.routes);
            self.reassign_permit(route, None);
        }
    }

    /// Changes the number of slots of `connection`. It may be 0, or less than are leased.
    ///
    /// For a dial, `capacity` is an estimate: until a connection of the route reports its own, each
    /// dial is expected to serve that many requests. Call it on [`Action::Dial`] if the protocol
    /// may be multiplexed, so that a cold route's requests share dials.
    pub fn set_capacity(&mut self, connection: ConnectionId, capacity: usize, now: Time) {
        self.now = now;
        let entry = &self.connections[connection];
        let (route, state, expires) = (entry.route, entry.state, entry.expires);
        let becomes_usable = state == ConnectionState::Idle && entry.capacity == 0 && capacity > 0;
        match state {
            ConnectionState::Dialing => self.routes[route].connections.estimate_capacity(capacity),
            _ => self.routes[route].connections.record_capacity(capacity),
        }
        self.connections.set_capacity(connection, capacity, &mut self.routes, now);
        match becomes_usable {
            true => self.assign_new_connection(connection, expires),
            false => self.advance_route(route),
        }
    }

    /// Stops leasing `connection`. [`Action::Close`] follows once no slot is leased, which is
    /// immediately for an idle connection, a dial or a connection that is being detached.
    pub fn drain(&mut self, connection: ConnectionId, now: Time) {
        self.now = now;
        match self.connections[connection].state {
            ConnectionState::Active => {
                self.connections.set_draining(connection, &mut self.routes, now);
            }
            ConnectionState::Dialing | ConnectionState::Idle | ConnectionState::Detaching => {
                self.close_connection(connection, EvictionReason::Drained, None);
            }
            ConnectionState::Draining | ConnectionState::Closing => {}
        }
    }

    /// Reports that `connection` has closed, in any state and with all its slots. A request that
    /// waited for it as a dial, or whose [`Action::Lease`] is not polled yet, gets another one.
    pub fn handle_closed(&mut self, connection: ConnectionId, now: Time) {
        self.now = now;
        self.remove_closed(connection, self.connections[connection].reserved_for);
    }

    /// Reports that a dial has failed, and returns the requests that fail with it.
    ///
    /// Those are the oldest requests, as many as the dial was to serve. After consecutive failures
    /// with no open connection on any shard, all the route's waiters on this shard fail too.
    pub fn handle_dial_failed(&mut self, connection: ConnectionId, now: Time) -> Vec<RequestId> {
        self.now = now;
        let dial = self.remove_connection(connection);
        let route = &mut self.routes[dial.route];
        let is_down =
            route.connections.record_dial_result(true) && !route.shared.has_open_connection();

        let mut failed = Vec::new();
        let mut reserved_for = dial.reserved_for;
        while let Some(request) = reserved_for.take().or_else(|| {
            match route.queue.dialing_count() > route.connections.expected_slot_count() {
                true => route.queue.front(),
                false => route.queue.oldest_waiting().filter(|_| is_down),
            }
        }) {
            self.waiters.remove(request, &mut route.queue);
            failed.push(request);
        }
        let shared = route.shared.clone();
        self.reassign_permits(&shared, 1 + dial.attempt_permits, dial.recipient);
        failed
    }

    /// Completes an [`Action::Detach`]. The other shard receives `payload` in [`Action::Adopt`].
    ///
    /// # Panics
    ///
    /// If `connection` is not [`ConnectionState::Detaching`].
    pub fn handle_detached(&mut self, connection: ConnectionId, payload: C, now: Time) {
        self.now = now;
        let origin = self.get_address(connection).map(|address| {
            let list = self.routes[self.connections[connection].route].endpoints.list().clone();
            Box::new(ConnectionOrigin { address, list })
        });
        let entry = self.remove_connection(connection);
        let (ConnectionState::Detaching, Some(recipient)) = (entry.state, entry.recipient) else {
            panic!("{connection:?} was detached in state {:?}", entry.state);
        };
        self.advance_route(entry.route);
        self.send_grant(recipient, TransferGrant::Connection(payload, origin));
    }

    /// Dials until this shard has `count` connections to the route `key`, as far as limits allow.
    pub fn warm(&mut self, key: &str, count: usize, now: Time) {
        self.now = now;
        if self.is_shut_down {
            return;
        }
        let route = self.routes.get_or_insert(key, &self.limits);
        while let lists = &self.routes[route].connections
            && lists.open_count() + lists.dial_count() < count
            && self.ensure_spare_permit(route)
        {
            self.start_dial(route, None);
        }
        self.advance_route(route);
    }

    /// Closes the connections of the route `key`, or of all routes, that became idle at or before
    /// `cutoff`.
    pub fn close_idle(&mut self, key: Option<&str>, cutoff: Time, now: Time) {
        self.now = now;
        let route = match key.map(|key| self.routes.find(key)) {
            Some(None) => return,
            route => route.flatten(),
        };
        while let Some(connection) = self.find_idle_connection(route, cutoff) {
            self.close_connection(connection, EvictionReason::Requested, None);
        }
    }

    /// Applies new limits: dials for waiters, or frees unused capacity above a limit.
    pub fn handle_limits_changed(&mut self, now: Time) {
        self.now = now;
        self.advance_all_routes();
    }

    /// Refuses waiters that are out of time, closes expired idle connections, and claims
    /// from other shards where one has not answered within `claim_timeout`.
    pub fn handle_timeout(&mut self, now: Time) {
        self.now = now;
        while let Some(request) = self.waiters.poll_expired(now) {
            let Some((id, _)) = self.waiters.get(request) else { continue };
            let (route, waiter) = (&self.routes[id], &self.waiters[request]);
            match self.shedder.check_waiter(route, waiter, self.last_response, now) {
                Ok(check_at) => self.waiters.set_timer(request, check_at),
                Err(reason) => {
                    self.refuse_waiter(request, id, reason);
                    self.advance_route(id);
                }
            }
        }
        while let Some(route) = self.routes.poll_expired(now) {
            self.advance_route(route);
        }
        while let Some(connection) = self.connections.poll_expired(now) {
            self.close_connection(connection, EvictionReason::Expired, None);
        }
        while self.transfers.expire_holder(now) {
            self.advance_all_routes();
        }
    }

    /// Whether [`poll_action`](Self::poll_action) would return an action.
    #[inline]
    pub fn has_action(&self) -> bool {
        !self.actions.is_empty()
    }

    /// Returns the next operation for the owner to perform.
    #[inline]
    pub fn poll_action(&mut self) -> Option<Action<C>> {
        self.actions.pop_front()
    }

    /// Returns when to call [`handle_timeout`](Self::handle_timeout) next.
    pub fn poll_timeout(&self) -> Time {
        let local = self.waiters.poll_timeout().min(self.connections.poll_timeout());
        local.min(self.routes.poll_timeout()).min(self.transfers.poll_timeout())
    }

    /// Returns the state of `connection`.
    ///
    /// # Panics
    ///
    /// If `connection` has been reported as closed or detached, as does every call that takes one.
    #[inline]
    pub fn get_state(&self, connection: ConnectionId) -> ConnectionState {
        self.connections[connection].state
    }

    /// Returns the dial that is reserved for `request` or, if it waits for any dial of its route,
    /// the oldest one.
    pub fn get_dial(&self, request: RequestId) -> Option<ConnectionId> {
        match self.waiters.get(request)? {
            (_, WaiterState::Waiting) => None,
            (route, WaiterState::Dialing) => self.routes[route].connections.oldest_dial(),
            (_, WaiterState::Reserved(dial)) => {
                (self.get_state(dial) == ConnectionState::Dialing).then_some(dial)
            }
        }
    }

    /// Whether `request` waits for a dial of its own, outside its route's queue.
    pub fn is_dial_reserved(&self, request: RequestId) -> bool {
        matches!(self.waiters.get(request), Some((_, WaiterState::Reserved(_))))
    }

    /// Returns the address of the endpoint that `connection` is bound to.
    pub fn get_address(&self, connection: ConnectionId) -> Option<SocketAddr> {
        let Connection { route, endpoint, .. } = self.connections[connection];
        Some(self.routes[route].endpoints[endpoint?].shared.address)
    }

    /// Returns the key of the route that `connection` belongs to.
    pub fn get_route_key(&self, connection: ConnectionId) -> &Arc<str> {
        &self.routes[self.connections[connection].route].shared.key
    }

    /// When the oldest current lease began. Slots have no identity, so a connection with several
    /// leases counts from its latest one.
    pub fn oldest_lease(&self) -> Option<Time> {
        self.connections.oldest_lease()
    }

    /// Whether the pool has no connection, dial, permit, waiter or claim.
    pub fn is_empty(&self) -> bool {
        self.routes.is_empty()
    }
}
