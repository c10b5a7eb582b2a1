//! The pools of one client, with a model of their owners and a network that delays messages.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::net::SocketAddr;
use std::rc::{Rc, Weak};
use std::sync::Arc;
use std::time::Duration;

use ringfetch_pool::ConnectionState::{Active, Detaching, Dialing, Draining, Idle};
use ringfetch_pool::{
    AcquireOptions, Action, ConnectionId, ConnectionState, EvictionReason, LimitValues, Limits,
    Message, Occupancy, Pool, PoolOptions, Refusal, RequestId, Time,
};

pub(crate) const IDLE_TIMEOUT: Duration = Duration::from_secs(30);
pub(crate) const CLAIM_TIMEOUT: Duration = Duration::from_millis(100);
pub(crate) const DNS_TTL: Duration = Duration::from_secs(5);

/// A connection, by shard and id.
pub(crate) type SocketKey = (usize, ConnectionId);
pub(crate) type TestPool = Pool<Rc<Socket>>;

/// The owner's record of a connection, kept independently of the pool's.
#[derive(Clone, Debug)]
pub(crate) struct Socket {
    pub(crate) route: Arc<str>,
    pub(crate) state: ConnectionState,
    pub(crate) capacity: usize,
    /// The requests that hold a slot, oldest lease first.
    pub(crate) requests: VecDeque<usize>,
    pub(crate) address: Option<SocketAddr>,
    /// The further parallel attempts of a dial.
    pub(crate) attempt_count: usize,
    /// The only request that it may serve, if it was dialled for an upgrade.
    pub(crate) exclusive_for: Option<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum RequestOutcome {
    Queued,
    Served,
    Refused(Refusal),
    DialFailed,
    Cancelled,
    ShutDown,
}

pub(crate) struct Request {
    pub(crate) shard: usize,
    pub(crate) route: Arc<str>,
    pub(crate) outcome: RequestOutcome,
    /// Whether it has a dial of its own, because it is retried or avoids an endpoint.
    pub(crate) is_reserved: bool,
    /// For such a request, the only connection that may serve it.
    reserved_dial: Option<ConnectionId>,
    /// Whether no other request may use the connection of that dial.
    is_exclusive: bool,
}

pub(crate) struct Simulator {
    pub(crate) limits: Arc<Limits>,
    pub(crate) pools: Vec<TestPool>,
    pub(crate) now: Time,
    pub(crate) requests: Vec<Request>,
    pub(crate) queued: BTreeSet<usize>,
    pub(crate) sockets: BTreeMap<SocketKey, Socket>,
    pub(crate) messages: Vec<(usize, Message<Rc<Socket>>)>,
    /// A shard whose messages and connections `run_until_quiescent` does not touch.
    pub(crate) blocked_shard: Option<usize>,
    /// The shards to which no further message can be sent.
    pub(crate) closed_mailboxes: BTreeSet<usize>,
    /// The capacity of each new connection.
    pub(crate) server_capacity: usize,
    /// The capacity that the owner reports for each dial when it starts.
    pub(crate) estimated_capacity: Option<usize>,
    pub(crate) dial_count: usize,
    pub(crate) evictions: Vec<EvictionReason>,
    /// What every name resolves to. With none, routes have no endpoints.
    pub(crate) addresses: Vec<SocketAddr>,
    pub(crate) redial_count: usize,
    pub(crate) resolve_count: usize,
    /// Whether requests must be served in order, which shedding and `avoid` do not promise.
    is_fifo: bool,
    in_transit: Vec<Weak<Socket>>,
    last_served: BTreeMap<(usize, Arc<str>), usize>,
}

impl Simulator {
    pub(crate) fn new(shard_count: usize, total: usize, per_route: usize, waiters: usize) -> Self {
        let values = LimitValues { total, per_route, waiters, waiters_per_route: waiters };
        let mut simulator = Self {
            limits: Limits::new(shard_count, values),
            pools: Vec::new(),
            now: Time::ZERO,
            requests: Vec::new(),
            queued: BTreeSet::new(),
            sockets: BTreeMap::new(),
            messages: Vec::new(),
            blocked_shard: None,
            closed_mailboxes: BTreeSet::new(),
            server_capacity: 1,
            estimated_capacity: None,
            dial_count: 0,
            evictions: Vec::new(),
            addresses: Vec::new(),
            redial_count: 0,
            resolve_count: 0,
            is_fifo: true,
            in_transit: Vec::new(),
            last_served: BTreeMap::new(),
        };
        simulator.pools =
            (0..shard_count).map(|shard| simulator.create_pool(shard, false)).collect();
        simulator
    }

    /// Gives every connection `capacity` slots, and tells the pool so when it is dialled.
    pub(crate) fn with_capacity(self, capacity: usize) -> Self {
        Self { server_capacity: capacity, estimated_capacity: Some(capacity), ..self }
    }

    pub(crate) fn with_options(self, options: PoolOptions) -> Self {
        let create_pool = |shard| Pool::new(self.limits.clone(), shard, options);
        Self { pools: (0..self.pools.len()).map(create_pool).collect(), is_fifo: false, ..self }
    }

    pub(crate) fn create_pool(&self, shard: usize, rotate_connections: bool) -> TestPool {
        let options = PoolOptions {
            claim_timeout: CLAIM_TIMEOUT,
            rotate_connections,
            ..PoolOptions::default()
        };
        Pool::new(self.limits.clone(), shard, options)
    }

    pub(crate) fn submit_request(&mut self, shard: usize, route: &str) -> usize {
        self.submit_with_timeout(shard, route, Duration::MAX)
    }

    pub(crate) fn submit_requests(
        &mut self,
        shard: usize,
        route: &str,
        count: usize,
    ) -> Vec<usize> {
        (0..count).map(|_| self.submit_request(shard, route)).collect()
    }

    pub(crate) fn submit_with_timeout(
        &mut self,
        shard: usize,
        route: &str,
        lease_timeout: Duration,
    ) -> usize {
        let options = AcquireOptions {
            lease_deadline: self.now + lease_timeout,
            ..AcquireOptions::default()
        };
        self.submit_with_options(shard, route, options)
    }

    pub(crate) fn submit_with_options(
        &mut self,
        shard: usize,
        route: &str,
        options: AcquireOptions,
    ) -> usize {
        let id = self.add_request(shard, route);
        self.acquire_slot(id, options);
        id
    }

    /// Submits a request that gets an exclusive dial if a permit is free, and otherwise a slot.
    pub(crate) fn submit_upgrade(&mut self, shard: usize, route: &str) -> usize {
        let id = self.add_request(shard, route);
        if self.pools[shard].try_dial_exclusive(RequestId(id), route, self.now) {
            self.requeue_as_exclusive(id);
            self.apply_actions(shard);
        } else {
            self.acquire_slot(id, AcquireOptions::default());
        }
        id
    }

    /// The connection's oldest request cannot use it, and moves to an exclusive dial: with a new
    /// permit, with that of its slot, or with the connection's own. Returns that request.
    pub(crate) fn move_to_exclusive_dial(&mut self, key @ (shard, connection): SocketKey) -> usize {
        let Socket { route, requests, .. } = self.sockets[&key].clone();
        let id = requests[0];
        self.requeue_as_exclusive(id);
        if self.pools[shard].try_dial_exclusive(RequestId(id), &route, self.now) {
            self.apply_actions(shard);
            self.advance_socket(key);
        } else if self.pools[shard].try_exchange_slot(RequestId(id), connection, self.now) {
            self.sockets.get_mut(&key).unwrap().requests.pop_front();
            self.apply_actions(shard);
            assert!(!self.sockets[&key].requests.is_empty(), "{key:?} lost its only permit");
        } else {
            assert_eq!(requests.len(), 1, "leases of {key:?}, which cannot exchange a slot");
            self.retry_request(key);
        }
        id
    }

    pub(crate) fn get_outcome(&self, request: usize) -> RequestOutcome {
        self.requests[request].outcome
    }

    pub(crate) fn count_outcomes(&self, outcome: RequestOutcome) -> usize {
        self.requests.iter().filter(|request| request.outcome == outcome).count()
    }

    pub(crate) fn cancel_request(&mut self, request: usize) {
        let shard = self.requests[request].shard;
        self.end_request(request, RequestOutcome::Cancelled);
        self.pools[shard].cancel(RequestId(request), self.now);
        self.apply_actions(shard);
    }

    /// Ends up to `count` of the connection's oldest leases in one call.
    pub(crate) fn release_batch(&mut self, key @ (shard, connection): SocketKey, count: usize) {
        let released_count = self.pools[shard].release_batch(connection, count, self.now);
        assert!(released_count <= count, "released {released_count} slots of {count}");
        self.sockets.get_mut(&key).unwrap().requests.drain(..released_count);
        self.apply_actions(shard);
    }

    /// Completes the connection's dial, its oldest lease or its detachment.
    pub(crate) fn advance_socket(&mut self, key @ (shard, connection): SocketKey) {
        self.now.0 += 1;
        let socket = self.sockets.get_mut(&key).unwrap();
        match socket.state {
            Dialing => {
                socket.capacity = self.server_capacity;
                if let Some(address) = socket.address {
                    self.pools[shard].set_connection_address(connection, address);
                }
                self.report_connected(key);
            }
            Detaching => {
                let payload = Rc::new(self.sockets.remove(&key).unwrap());
                self.in_transit.retain(|socket| socket.strong_count() > 0);
                self.in_transit.push(Rc::downgrade(&payload));
                self.pools[shard].handle_detached(connection, payload, self.now);
            }
            Active | Draining => {
                socket.requests.pop_front();
                if socket.state == Active && socket.requests.is_empty() {
                    socket.state = Idle;
                }
                self.pools[shard].release(connection, self.now + IDLE_TIMEOUT, self.now);
            }
            _ => {}
        }
        self.apply_actions(shard);
    }

    /// A dial fails, or the peer closes a connection.
    pub(crate) fn fail_socket(&mut self, key @ (shard, connection): SocketKey) {
        if self.sockets[&key].state != Dialing {
            return self.close_socket(key);
        }
        self.now.0 += 1;
        self.sockets.remove(&key);
        for request in self.pools[shard].handle_dial_failed(connection, self.now) {
            self.end_request(request.0, RequestOutcome::DialFailed);
        }
        self.apply_actions(shard);
    }

    /// A connection closes, or a dial times out, which fails no queued request.
    pub(crate) fn close_socket(&mut self, key @ (shard, connection): SocketKey) {
        self.now.0 += 1;
        self.sockets.remove(&key).unwrap();
        self.pools[shard].handle_closed(connection, self.now);
        self.apply_actions(shard);
    }

    /// The connection closes, and its oldest request is retried. Returns that request.
    pub(crate) fn retry_request(&mut self, key @ (shard, connection): SocketKey) -> usize {
        let id = self.sockets.remove(&key).unwrap().requests[0];
        self.requeue_as_reserved(id);
        self.pools[shard].retry(RequestId(id), connection, self.now);
        self.apply_actions(shard);
        id
    }

    pub(crate) fn set_capacity(&mut self, key @ (shard, connection): SocketKey, capacity: usize) {
        self.sockets.get_mut(&key).unwrap().capacity = capacity;
        self.pools[shard].set_capacity(connection, capacity, self.now);
        self.apply_actions(shard);
    }

    /// The dial's attempt fails, and it continues with `next_address`.
    pub(crate) fn fail_attempt(
        &mut self,
        key @ (shard, connection): SocketKey,
        next_address: SocketAddr,
    ) {
        if let Some(address) = &mut self.sockets.get_mut(&key).unwrap().address {
            self.pools[shard].handle_attempt_failed(connection, *address, self.now);
            *address = next_address;
        }
        self.apply_actions(shard);
    }

    pub(crate) fn reserve_attempt(&mut self, key @ (shard, connection): SocketKey) -> bool {
        let is_reserved = self.pools[shard].try_reserve_attempt(connection);
        self.sockets.get_mut(&key).unwrap().attempt_count += usize::from(is_reserved);
        self.apply_actions(shard);
        is_reserved
    }

    pub(crate) fn release_attempt(&mut self, key @ (shard, connection): SocketKey) {
        let count = &mut self.sockets.get_mut(&key).unwrap().attempt_count;
        *count = count.saturating_sub(1);
        self.pools[shard].release_attempt(connection, self.now);
        self.apply_actions(shard);
    }

    pub(crate) fn record_outcome(
        &mut self,
        (shard, connection): SocketKey,
        outcome: ringfetch_pool::RequestOutcome,
        latency: Duration,
    ) {
        self.pools[shard].record_outcome(connection, outcome, latency, self.now);
        self.apply_actions(shard);
    }

    pub(crate) fn drain_socket(&mut self, key @ (shard, connection): SocketKey) {
        self.sockets.get_mut(&key).unwrap().state = Draining;
        self.pools[shard].drain(connection, self.now);
        self.apply_actions(shard);
    }

    /// Closes the sockets of `shard` and fails its requests, without telling its pool.
    pub(crate) fn abort_shard(&mut self, shard: usize) {
        self.sockets.retain(|key, _| key.0 != shard);
        for request in self.queued.clone() {
            if self.requests[request].shard == shard {
                self.end_request(request, RequestOutcome::ShutDown);
            }
        }
    }

    pub(crate) fn shut_down_shard(&mut self, shard: usize) {
        self.abort_shard(shard);
        self.pools[shard].shut_down(self.now);
        self.apply_actions(shard);
    }

    pub(crate) fn deliver_message(&mut self, index: usize) {
        let (to, message) = self.messages.swap_remove(index);
        self.pools[to].handle_message(message, self.now);
        self.apply_actions(to);
    }

    pub(crate) fn call_each_pool(&mut self, call: impl Fn(&mut TestPool, Time)) {
        for shard in 0..self.pools.len() {
            call(&mut self.pools[shard], self.now);
            self.apply_actions(shard);
        }
    }

    pub(crate) fn advance_time(&mut self, duration: Duration) {
        self.now = self.now + duration;
        self.call_each_pool(Pool::handle_timeout);
    }

    /// Delivers all messages and completes all dials and transfers. No lease ends.
    pub(crate) fn run_until_quiescent(&mut self) {
        for _ in 0..100_000 {
            let is_running = |shard: usize| Some(shard) != self.blocked_shard;
            let is_pending = |(key, socket): &(&SocketKey, &Socket)| {
                is_running(key.0) && matches!(socket.state, Dialing | Detaching)
            };
            if let Some(index) = self.messages.iter().position(|&(to, _)| is_running(to)) {
                self.deliver_message(index);
            } else if let Some((&key, _)) = self.sockets.iter().find(is_pending) {
                self.advance_socket(key);
            } else {
                return;
            }
        }
        panic!("the pools are not quiescent after 100,000 steps");
    }

    /// Ends the lease of the oldest request that has one. Returns whether there was one.
    pub(crate) fn finish_request(&mut self) -> bool {
        self.run_until_quiescent();
        let leases = self.sockets.iter();
        let oldest =
            leases.filter_map(|(&key, socket)| Some((*socket.requests.front()?, key))).min();
        oldest.inspect(|&(_, key)| self.advance_socket(key));
        self.run_until_quiescent();
        oldest.is_some()
    }

    pub(crate) fn finish_all_requests(&mut self) {
        while self.finish_request() {}
    }

    pub(crate) fn find_socket(&self, state: ConnectionState) -> Option<SocketKey> {
        self.sockets.iter().find(|(_, socket)| socket.state == state).map(|(&key, _)| key)
    }

    /// Sums `count` over the sockets of `route`, or of all routes, including those in transit.
    pub(crate) fn sum_sockets(&self, route: Option<&str>, count: fn(&Socket) -> usize) -> usize {
        let count = |socket: &Socket| match route.is_none_or(|route| route == &*socket.route) {
            true => count(socket),
            false => 0,
        };
        let in_transit = self.in_transit.iter().filter_map(Weak::upgrade);
        self.sockets.values().map(count).chain(in_transit.map(|socket| count(&socket))).sum()
    }

    pub(crate) fn get_occupancy(&self) -> Occupancy {
        self.limits.snapshot().into_iter().flat_map(|route| route.shards).sum()
    }

    fn add_request(&mut self, shard: usize, route: &str) -> usize {
        let id = self.requests.len();
        self.requests.push(Request {
            shard,
            route: route.into(),
            outcome: RequestOutcome::Queued,
            is_reserved: false,
            reserved_dial: None,
            is_exclusive: false,
        });
        self.queued.insert(id);
        id
    }

    fn acquire_slot(&mut self, id: usize, options: AcquireOptions) {
        let request = &mut self.requests[id];
        let (shard, pool) = (request.shard, &mut self.pools[request.shard]);
        let connection = pool.acquire(RequestId(id), &request.route, options, self.now);
        request.is_reserved = pool.is_dial_reserved(RequestId(id));
        if let Some(connection) = connection {
            self.serve_request(id, (shard, connection));
        }
        self.apply_actions(shard);
    }

    fn requeue_as_reserved(&mut self, id: usize) {
        self.requests[id].outcome = RequestOutcome::Queued;
        self.requests[id].is_reserved = true;
        self.queued.insert(id);
    }

    fn requeue_as_exclusive(&mut self, id: usize) {
        self.requeue_as_reserved(id);
        self.requests[id].is_exclusive = true;
    }

    fn report_connected(&mut self, key @ (shard, connection): SocketKey) {
        let socket = self.sockets.get_mut(&key).unwrap();
        if socket.exclusive_for.is_some() {
            (socket.state, socket.capacity, socket.attempt_count) = (Draining, 1, 0);
            return self.pools[shard].handle_exclusive_connected(connection, self.now);
        }
        (socket.state, socket.attempt_count) = (Idle, 0);
        let expires = self.now + IDLE_TIMEOUT;
        self.pools[shard].handle_connected(connection, socket.capacity, expires, self.now);
    }

    fn apply_actions(&mut self, shard: usize) {
        while let Some(action) = self.pools[shard].poll_action() {
            match action {
                Action::Lease { request, connection } => {
                    self.serve_request(request.0, (shard, connection));
                }
                Action::Dial { connection, request } => {
                    self.start_dial((shard, connection), request)
                }
                Action::Dialing { .. } => {}
                Action::Redial { .. } => self.redial_count += 1,
                Action::Resolve { route } => {
                    self.resolve_count += 1;
                    self.pools[shard].set_endpoints(
                        &route,
                        &self.addresses,
                        self.now + DNS_TTL,
                        self.now,
                    );
                }
                Action::Refuse { request, reason } => {
                    assert!(
                        !self.requests[request.0].is_reserved,
                        "{request:?} has a reserved dial"
                    );
                    self.end_request(request.0, RequestOutcome::Refused(reason));
                }
                Action::Close { connection, reason } => {
                    let socket = self.sockets.remove(&(shard, connection)).unwrap();
                    let expected = match reason {
                        EvictionReason::Drained => Draining,
                        EvictionReason::Abandoned => Dialing,
                        _ => Idle,
                    };
                    assert_eq!((socket.state, socket.requests.len()), (expected, 0));
                    self.evictions.push(reason);
                    self.pools[shard].handle_closed(connection, self.now);
                }
                Action::Detach { connection } => {
                    let socket = self.sockets.get_mut(&(shard, connection)).unwrap();
                    assert_eq!(std::mem::replace(&mut socket.state, Detaching), Idle);
                }
                Action::Adopt { connection, payload } => {
                    assert_eq!(&payload.route, self.pools[shard].get_route_key(connection));
                    assert_eq!(payload.address, self.pools[shard].get_address(connection));
                    let socket = Rc::into_inner(payload).unwrap();
                    assert!(self.sockets.insert((shard, connection), socket).is_none());
                    self.report_connected((shard, connection));
                }
                Action::Send { to, message } if self.closed_mailboxes.contains(&to) => {
                    self.pools[shard].handle_undeliverable(to, message, self.now);
                }
                Action::Send { to, message } => self.messages.push((to, message)),
            }
        }
        if !self.addresses.is_empty() {
            // The pool drains a connection to a bad endpoint without telling its owner.
            let range = (shard, ConnectionId(0))..(shard + 1, ConnectionId(0));
            for (key, socket) in self.sockets.range_mut(range) {
                if socket.state == Active && self.pools[shard].get_state(key.1) == Draining {
                    socket.state = Draining;
                }
            }
        }
    }

    fn start_dial(&mut self, key @ (shard, connection): SocketKey, request: Option<RequestId>) {
        self.dial_count += 1;
        let route = self.pools[shard].get_route_key(connection).clone();
        self.pools[shard].set_endpoints(&route, &self.addresses, self.now + DNS_TTL, self.now);
        let address = self.pools[shard].get_dial_addresses(connection).first().copied();
        let exclusive_for = request.map(|id| id.0).filter(|&id| self.requests[id].is_exclusive);
        let socket = Socket {
            route,
            state: Dialing,
            capacity: 0,
            requests: VecDeque::new(),
            address,
            attempt_count: 0,
            exclusive_for,
        };
        assert!(self.sockets.insert(key, socket).is_none());
        if let Some(request) = request.filter(|request| self.requests[request.0].is_reserved) {
            assert_eq!(self.pools[shard].get_dial(request), Some(connection));
            self.requests[request.0].reserved_dial = Some(connection);
        }
        if let Some(capacity) = self.estimated_capacity.filter(|_| exclusive_for.is_none()) {
            self.pools[shard].set_capacity(connection, capacity, self.now);
        }
    }

    fn serve_request(&mut self, id: usize, key @ (shard, connection): SocketKey) {
        let (request, socket) = (&self.requests[id], self.sockets.get_mut(&key).unwrap());
        assert_eq!(socket.route, request.route, "leased a connection of another route");
        assert_eq!(socket.exclusive_for, request.is_exclusive.then_some(id), "leased {socket:?}");
        if !request.is_exclusive {
            assert!(matches!(socket.state, Idle | Active), "leased {socket:?}");
            socket.state = Active;
        }
        assert!(socket.requests.len() < socket.capacity, "no free slot in {socket:?}");
        if request.is_reserved {
            assert_eq!(request.reserved_dial, Some(connection), "connection of request {id}");
        } else if self.is_fifo {
            let previous = self.last_served.insert((shard, request.route.clone()), id);
            assert!(previous < Some(id), "request {id} was served after {previous:?}");
        }
        socket.requests.push_back(id);
        self.end_request(id, RequestOutcome::Served);
    }

    fn end_request(&mut self, request: usize, outcome: RequestOutcome) {
        assert!(self.queued.remove(&request), "request {request} ended twice");
        self.requests[request].outcome = outcome;
    }
}
