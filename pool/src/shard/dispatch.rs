//! Assigns capacity to queued requests: a free slot, else a dial, else a claim on another shard's
//! unused capacity. A request that gets none of these waits, and its demand is announced.

use std::net::SocketAddr;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::balancer::Choice;
use super::connections::Connection;
use super::endpoint::EndpointId;
use super::overload::is_caused_by_queue;
use super::route::RouteId;
use super::waiters::Waiter;
use super::{ConnectionState, Pool};
use crate::message::{Content, Displacement, Recipient};
use crate::shared::{QUOTA_POLL_INTERVAL, SharedRoute};
use crate::{
    AcquireOptions, Action, ConnectionId, EvictionReason, Refusal, RequestId, RequestOutcome,
    ShedReason, Time,
};

/// The age at which a new request restarts a dial: the kernel's first SYN retransmission timeout.
const STALE_DIAL_AGE: Duration = Duration::from_secs(1);

impl<C> Pool<C> {
    /// Leases a free slot of `connection` to a request that was not queued.
    #[inline(always)]
    pub(super) fn lease_free_slot(&mut self, connection: ConnectionId, route: RouteId) {
        let active = self.connections[connection].active;
        self.connections.lease(connection, active + 1, Duration::ZERO, &mut self.routes, self.now);
        if active > 0 {
            self.routes.take_spare_permit(route);
        }
        self.publish_usage(route);
    }

    /// [`acquire`](Self::acquire), for a route with several endpoints.
    #[inline(never)]
    pub(super) fn acquire_balanced(
        &mut self,
        request: RequestId,
        id: RouteId,
        options: &AcquireOptions,
    ) -> Option<ConnectionId> {
        let route = &mut self.routes[id];
        if let Some(avoid) = options.avoid.and_then(|address| route.endpoints.find(address))
            && route.queue.waiting_count() == 0
            && let Some(choice) = route.balancer.choose_other(&mut route.endpoints, avoid, self.now)
        {
            return self.acquire_avoiding(request, id, options, choice, avoid);
        }
        let has_permit = route.spare_permits() > 0;
        if route.connections.select_connection(has_permit, false).is_some() {
            let (choice, target) = route.choose_endpoints(self.now);
            if let Some(connection) = self.select_slot(id, choice, has_permit) {
                self.lease_free_slot(connection, id);
                if let Some(target) = target {
                    self.request_background_dial(id, target);
                }
                return Some(connection);
            }
        }
        self.enqueue_request(request, id, options);
        None
    }

    /// Gives `request` a slot on any endpoint but `avoid` or, failing that, a dial of its own.
    fn acquire_avoiding(
        &mut self,
        request: RequestId,
        route: RouteId,
        options: &AcquireOptions,
        choice: Choice,
        avoid: EndpointId,
    ) -> Option<ConnectionId> {
        let has_permit = self.ensure_spare_permit(route);
        let slot = self.select_slot(route, choice, has_permit);
        let lease = slot.filter(|&id| self.connections[id].endpoint != Some(avoid));
        if let Some(connection) = lease {
            self.lease_free_slot(connection, route);
        } else if has_permit {
            self.routes.take_spare_permit(route);
            let dial = self.start_reserved_dial(route, request, 0);
            self.connections.set_endpoint(dial, choice.preferred, &mut self.routes);
        } else {
            // At the limit, one connection to `avoid` makes way. No request is queued beside an
            // idle connection, so this one takes any other that there is.
            if let Some(idle) = slot {
                self.replace_connection(idle, Some(choice.preferred));
            }
            if let Some(connection) = self.select_slot(route, choice, false) {
                self.lease_free_slot(connection, route);
                return Some(connection);
            }
            self.enqueue_request(request, route, options);
            return None;
        }
        self.advance_route(route);
        lease
    }

    /// Selects a free slot on an endpoint of `choice`, else on any usable one. It retires the
    /// unusable connections that it finds, so `None` means that the route has no free slot.
    #[inline]
    fn select_slot(
        &mut self,
        id: RouteId,
        choice: Choice,
        has_permit: bool,
    ) -> Option<ConnectionId> {
        let (endpoints, rotate) = (&self.routes[id].endpoints, self.options.rotate_connections);
        let select =
            |id: EndpointId| endpoints[id].connections.select_connection(has_permit, rotate);
        if let Some(connection) = choice.probe.and_then(select).or_else(|| select(choice.preferred))
        {
            return Some(connection);
        }
        loop {
            let connection = self.routes[id].connections.select_connection(has_permit, rotate)?;
            if !self.is_unusable(connection, choice.preferred) {
                return Some(connection);
            }
            self.retire_connection(connection);
        }
    }

    pub(super) fn is_unusable(&self, connection: ConnectionId, preferred: EndpointId) -> bool {
        let Connection { route, endpoint, .. } = self.connections[connection];
        let route = &self.routes[route];
        endpoint.is_some_and(|id| route.balancer.is_unusable(&route.endpoints, id, preferred))
    }

    /// Dials `target` if a permit is free, else once a connection can be replaced.
    fn request_background_dial(&mut self, route: RouteId, target: EndpointId) {
        if self.ensure_uncontended_permit(route) {
            self.routes[route].balancer.record_background_dial();
            self.start_dial(route, Some(target));
            self.advance_route(route);
        } else {
            self.routes[route].balancer.request_migration(target);
        }
    }

    /// Stops leasing an open connection because of its endpoint.
    fn retire_connection(&mut self, id: ConnectionId) {
        match self.connections[id].state {
            ConnectionState::Idle => self.replace_connection(id, None),
            ConnectionState::Active => {
                self.connections.set_draining(id, &mut self.routes, self.now)
            }
            _ => {}
        }
    }

    pub(super) fn retire_if_unlisted(&mut self, connection: ConnectionId) {
        let Connection { route, endpoint, .. } = self.connections[connection];
        if endpoint.is_some_and(|id| !self.routes[route].endpoints[id].is_listed) {
            self.retire_connection(connection);
        }
    }

    /// Closes `connection`, and then uses its permit for a dial to `target` or for a waiter.
    fn replace_connection(&mut self, connection: ConnectionId, target: Option<EndpointId>) {
        self.connections.begin_replacement(connection, target, &mut self.routes, self.now);
        self.publish_gauges(self.connections[connection].route);
        self.actions.push_back(Action::Close { connection, reason: EvictionReason::Rebalanced });
    }

    pub(super) fn update_endpoints(
        &mut self,
        id: RouteId,
        addresses: &[SocketAddr],
        refresh_at: Time,
    ) {
        let route = &mut self.routes[id];
        if !addresses.is_empty() && *route.endpoints.list().addresses != *addresses {
            let was_tracked = route.endpoints.is_tracked();
            let had_one_candidate = route.endpoints.candidates().len() == 1;
            route.endpoints.set_addresses(addresses.into(), &route.shared, self.shard);
            if had_one_candidate {
                route.balancer.grant_credit(self.now);
            }
            if route.endpoints.is_tracked() {
                let connections = self.list_tracked_connections(id, was_tracked);
                connections.into_iter().for_each(|connection| self.retire_if_unlisted(connection));
                self.routes[id].endpoints.remove_unused();
            }
        }
        self.routes[id].endpoints.schedule_refresh(refresh_at);
    }

    /// Lists the connections of `route`, and adds them to their endpoints unless it `was_tracked`.
    fn list_tracked_connections(&mut self, route: RouteId, was_tracked: bool) -> Vec<ConnectionId> {
        let connections = self.connections.list_connections(route);
        if !was_tracked {
            connections.iter().for_each(|&id| self.connections.link_endpoint(id, &mut self.routes));
        }
        connections
    }

    /// Binds a dial to the endpoint at `address`, unless its route has no addresses.
    pub(super) fn bind_dial(
        &mut self,
        dial: ConnectionId,
        address: SocketAddr,
    ) -> Option<EndpointId> {
        let Connection { route: id, endpoint: previous, .. } = self.connections[dial];
        let route = &mut self.routes[id];
        route.endpoints.candidates().first()?;
        let was_tracked = route.endpoints.is_tracked();
        let endpoint = route.endpoints.get_or_insert(address, &route.shared, self.shard);
        if route.endpoints.is_tracked() != was_tracked {
            self.list_tracked_connections(id, was_tracked);
        }
        self.connections.set_endpoint(dial, endpoint, &mut self.routes);
        let endpoints = &mut self.routes[id].endpoints;
        if previous.is_some_and(|previous| !endpoints[previous].is_listed) {
            endpoints.remove_unused();
        }
        Some(endpoint)
    }

    /// Passes an outcome to the algorithms that use it. Returns whether the route's limit rose.
    #[inline(never)]
    pub(super) fn update_estimates(
        &mut self,
        connection: ConnectionId,
        outcome: RequestOutcome,
        latency: Duration,
    ) -> bool {
        let Connection { route, endpoint, queue_wait, .. } = self.connections[connection];
        let (route, now) = (&mut self.routes[route], self.now);
        route.stalled.record_outcome(now - latency);
        let mut is_informative = outcome != RequestOutcome::Failure;
        if outcome.is_abandoned() {
            let service_time = self.shedder.get_service_time(route).unwrap_or_default();
            route.overload.record_abandoned(queue_wait, latency, service_time, now);
            // A lower bound below the usual latency says nothing about the server.
            is_informative = latency >= service_time * 4 / 5;
        }
        if let Some(id) = endpoint.filter(|_| route.endpoints.is_tracked()) {
            route.endpoints[id].shared.latency(self.shard).record(outcome, latency);
            route.balancer.record_outcome(&mut route.endpoints, id, outcome, latency, now);
        }
        let is_timeout = outcome.is_abandoned() && !is_caused_by_queue(queue_wait, latency);
        self.options.adaptive_limit
            && is_informative
            && route.shared.adapt_limit(&mut route.adaptive_samples, is_timeout, latency, now)
    }

    pub(super) fn enqueue_request(
        &mut self,
        request: RequestId,
        id: RouteId,
        options: &AcquireOptions,
    ) {
        if self.is_shut_down {
            self.actions.push_back(Action::Refuse { request, reason: Refusal::Waiters(0) });
            return self.routes.remove_if_unused(id, self.now);
        }
        let now = self.now;
        if !options.is_resend && (self.options.load_shedding || options.is_lease_deadline_soft) {
            let submitted_at = options.submitted_at.min(now);
            self.shedder.record_arrival(&mut self.routes[id], &self.waiters, submitted_at, now);
            // Two for each arrival, so that the queue shrinks only while requests keep arriving.
            for _ in 0..2 {
                if let Some(oldest) =
                    self.shedder.find_surplus(&self.routes[id], &self.waiters, now)
                {
                    self.refuse_waiter(oldest, id, Refusal::Shed(ShedReason::StandingQueue));
                }
            }
        }
        let route = &mut self.routes[id];
        let avoid = options.avoid.and_then(|address| route.endpoints.find(address));
        let waiter = Waiter::new(id, options, avoid, now);
        let (shed_at, _) = self.shedder.get_shed_time(route, &waiter, now);
        self.waiters.push_back(request, waiter, shed_at, &mut route.queue);
        if options.is_resend {
            self.waiters.restore_position(request, &mut route.queue);
        }
        if let Some(connection) = route.connections.oldest_dial()
            && self.options.load_shedding
            && now - self.connections[connection].since >= STALE_DIAL_AGE
        {
            self.connections.restart_dial(connection, &mut self.routes, now);
            self.actions.push_back(Action::Redial { connection });
        }
        self.advance_route(id);
    }

    /// Removes a waiting request from its queue. The caller then advances the route.
    pub(super) fn refuse_waiter(&mut self, request: RequestId, route: RouteId, reason: Refusal) {
        let route = &mut self.routes[route];
        match reason {
            Refusal::Shed(ShedReason::Deadline)
                if route.queue.oldest_waiting() == Some(request) =>
            {
                route.overload.record_loss(self.now);
            }
            Refusal::Shed(ShedReason::Deadline | ShedReason::StandingQueue) => {}
            _ => route.overload.record_refusal(),
        }
        route.overload.record_shed(self.now);
        self.waiters.remove(request, &mut route.queue);
        self.actions.push_back(Action::Refuse { request, reason });
    }

    /// Sheds the waiters that would be leased too late. Returns whether there were any.
    pub(super) fn shed_late_waiters(&mut self, route: RouteId) -> bool {
        let mut has_shed = false;
        while let Some((request, reason)) =
            self.shedder.find_late(&self.routes[route], &self.waiters, self.now)
        {
            self.refuse_waiter(request, route, reason);
            has_shed = true;
        }
        has_shed
    }

    /// Does everything possible for the requests of `route`, and removes the route if it is unused.
    pub(super) fn advance_route(&mut self, route: RouteId) {
        self.shed_late_waiters(route);
        let mut displacements = Vec::new();
        loop {
            self.serve_queue(route);
            self.update_abandoned_dial(route);
            while let can_evict =
                self.connections.idle_count() + self.routes.abandoned_dial_count() > 0
                && let Some((holder, recipient)) =
                    self.transfers.create_claim(&mut self.routes[route], can_evict, self.now)
            {
                self.send_message(holder, Content::Claim(recipient));
            }
            self.update_waiter_permits(route, &mut displacements);
            self.update_stalled_leases(route);
            let entry = &self.routes[route];
            if !self.announcer.announce(route, entry, &self.limits, self.shard, self.now) {
                break;
            }
            // Check again after announcing more demand, which prevents a lost wake-up.
            self.limits.fence_between_shards();
        }
        self.publish_gauges(route);
        let entry = &self.routes[route];
        if entry.queue.waiting_count() > 0 && entry.shared.record_wait(self.now) {
            self.routes.set_timer(route, self.now + QUOTA_POLL_INTERVAL);
        }
        if self.routes[route].has_abandoned_dial() {
            self.offer_abandoned_dials(route);
        }
        match self.routes[route].spare_permits() {
            0 => self.routes.remove_if_unused(route, self.now),
            _ => self.offer_spare_permits(route),
        }
        // Last, because one that is addressed to this shard advances routes again.
        for displacement in displacements {
            self.send_message(displacement.holder, Content::Displace(displacement));
        }
    }

    #[inline]
    fn update_stalled_leases(&mut self, id: RouteId) {
        let route = &mut self.routes[id];
        let leased_count = route.connections.leased_slot_count();
        route.stalled.limit_count(leased_count);
        if route.stalled.count() < leased_count {
            match self.shedder.get_stall_time(route) {
                Some(stalled_at) if stalled_at > self.now => self.routes.set_timer(id, stalled_at),
                Some(_) => route.stalled.record_stall(leased_count, self.now),
                None => {}
            }
        }
    }

    /// Advances the routes that only the total limit blocks, while a permit can be obtained.
    pub(super) fn advance_blocked_routes(&mut self) {
        let mut next = self.announcer.first_blocked();
        while let Some(entry @ (_, route)) = next
            && (self.limits.count_free_permits() > 0
                || self.transfers.can_evict(self.count_reclaimable() > 0))
        {
            self.advance_route(route);
            next = self.announcer.find_blocked_after(entry);
        }
    }

    pub(super) fn advance_all_routes(&mut self) {
        let keys: Vec<_> = self.routes.iter().map(|(_, route)| route.shared.key.clone()).collect();
        // Above a limit, spare permits are freed first, because that closes no connection.
        for key in &keys {
            if let Some(route) = self.routes.find(key)
                && self.routes[route].spare_permits() > 0
            {
                self.offer_spare_permits(route);
            }
        }
        for key in &keys {
            let Some(route) = self.routes.find(key) else { continue };
            while self.is_over_limit(route)
                && let Some(connection) = self.find_idle_connection(Some(route), Time::NEVER)
            {
                self.close_connection(connection, EvictionReason::OverLimit, None);
            }
            self.advance_route(route);
        }
    }

    /// Gives each queued request that can get a permit a free slot or, failing that, a dial.
    #[inline]
    fn serve_queue(&mut self, route: RouteId) {
        let rotate = self.options.rotate_connections;
        let is_lifo = self.shedder.is_lifo(&self.routes[route], self.now);
        while let Some(mut connection) = self.routes[route].connections.select_partly_leased(rotate)
            && let Some(request) = self.routes[route].queue.get_next(is_lifo)
        {
            let has_merged_permit = self.routes[route].merged_permits > 0;
            if !has_merged_permit && !self.ensure_spare_permit(route) {
                break;
            }
            let entry = &mut self.routes[route];
            if entry.endpoints.is_balanced() {
                let (choice, target) = entry.choose_endpoints(self.now);
                if target.is_some() && !has_merged_permit {
                    entry.balancer.record_background_dial();
                    self.start_dial(route, target);
                    continue;
                }
                let Some(selected) = self.select_slot(route, choice, true) else { break };
                connection = selected;
            }
            match has_merged_permit {
                true => self.routes[route].merged_permits -= 1,
                false => self.routes.take_spare_permit(route),
            }
            self.lease_slot(request, connection, self.connections[connection].active + 1);
        }
        self.update_dialing_requests(route);
        while self.routes[route].queue.waiting_count() > 0 && self.ensure_spare_permit(route) {
            let entry = &self.routes[route];
            if entry.connections.select_partly_leased(rotate).is_some() {
                // Another shard released this permit after the first loop found none.
                return self.serve_queue(route);
            } else if entry.queue.dialing_count() < entry.connections.expected_slot_count() {
                self.update_dialing_requests(route);
            } else {
                self.start_dial(route, None);
            }
        }
    }

    /// Marks as many requests as dialing as have both a permit and an expected slot on a dial.
    #[inline]
    pub(super) fn update_dialing_requests(&mut self, id: RouteId) {
        let route = &mut self.routes[id];
        let count = route.dial_permit_count().min(route.connections.expected_slot_count());
        let is_lifo = self.shedder.is_lifo(route, self.now);
        self.waiters.set_dialing_count(count, is_lifo, &mut route.queue, |request| {
            self.actions.push_back(Action::Dialing { request });
        });
        let permit_count = route.unassigned_permit_count();
        if permit_count > 0 {
            let dial_count = route.connections.shared_dial_count();
            route.merged_permits = route.queue.dialing_count().saturating_sub(dial_count);
            let spare_count = permit_count - route.merged_permits;
            self.routes.set_spare_permits(id, spare_count);
        }
    }

    /// Holds a waiter permit for each unclaimed request. If none is left, it asks for that of a
    /// route with a longer queue, or else refuses the newest request.
    #[inline]
    fn update_waiter_permits(&mut self, id: RouteId, displacements: &mut Vec<Displacement>) {
        let route = &mut self.routes[id];
        if let surplus @ 1.. = route.waiter_permits.saturating_sub(route.unclaimed_count()) {
            self.limits.release_waiter_permits(&route.shared, surplus);
            route.waiter_permits -= surplus;
        }
        while let route = &mut self.routes[id]
            && route.waiter_permits < route.unclaimed_count()
            && let Some(request) = route.queue.newest_waiting()
        {
            let Err(reason) = self.limits.acquire_waiter_permit(&route.shared) else {
                route.waiter_permits += 1;
                continue;
            };
            let displacement = self.options.load_shedding.then(|| {
                let shards = self.transfers.list_running_shards();
                self.displacer.create_displacement(
                    route,
                    &self.limits,
                    shards,
                    self.shard,
                    self.now,
                )
            });
            match displacement.flatten() {
                Some(displacement) => displacements.push(displacement),
                None => self.refuse_waiter(request, id, reason),
            }
        }
    }

    /// As [`ensure_spare_permit`](Self::ensure_spare_permit), unless a request waits for a permit.
    pub(super) fn ensure_uncontended_permit(&mut self, route: RouteId) -> bool {
        !self.has_demand(route) && self.ensure_spare_permit(route)
    }

    /// Returns whether `route` has a spare permit, after acquiring one under both limits if needed.
    /// At the total limit, it takes over the spare permit of another route on this shard.
    #[inline]
    pub(super) fn ensure_spare_permit(&mut self, route: RouteId) -> bool {
        if self.routes[route].spare_permits() > 0 {
            return true;
        }
        let (shared, donor) = (&self.routes[route].shared, self.routes.find_spare_permit());
        if (self.limits.count_free_permits() == 0 && donor.is_none())
            || !shared.permits.try_acquire(shared.get_allowance(self.now))
        {
            return false;
        }
        if !self.limits.permits.try_acquire(self.limits.max_total()) {
            let Some(donor) = donor else {
                self.release_route_permits(&shared.clone(), 1);
                return false;
            };
            self.routes.take_spare_permit(donor);
            self.publish_usage(donor);
            self.release_route_permits(&self.routes[donor].shared.clone(), 1);
        }
        self.routes.add_spare_permit(route);
        true
    }

    /// Starts a dial with one of the spare permits of `route`.
    pub(super) fn start_dial(&mut self, route: RouteId, target: Option<EndpointId>) {
        self.routes.take_spare_permit(route);
        let entry = &self.routes[route];
        let request = entry.queue.get_next_waiting(self.shedder.is_lifo(entry, self.now));
        let connection = self.connections.insert_dial(route, &mut self.routes, self.now);
        if let Some(target) = target {
            self.connections.set_endpoint(connection, target, &mut self.routes);
        }
        self.actions.push_back(Action::Dial { connection, request });
        self.update_dialing_requests(route);
    }

    /// Starts a dial for `request` alone, with a permit that the caller holds.
    pub(super) fn start_reserved_dial(
        &mut self,
        route: RouteId,
        request: RequestId,
        lease_count: u64,
    ) -> ConnectionId {
        let connection = self.connections.insert_dial(route, &mut self.routes, self.now);
        self.connections.reserve_dial(connection, request, lease_count, &mut self.routes, self.now);
        self.waiters.insert_reserved(request, route, connection, self.now);
        self.actions.push_back(Action::Dial { connection, request: Some(request) });
        self.actions.push_back(Action::Dialing { request });
        connection
    }

    /// Leases a slot to a queued request, after which `active` slots of `connection` are leased.
    #[inline]
    fn lease_slot(&mut self, request: RequestId, connection: ConnectionId, active: usize) {
        let route = self.connections[connection].route;
        self.waiters.remove(request, &mut self.routes[route].queue);
        self.routes[route].overload.record_lease();
        let queue_wait = self.now - self.waiters[request].queued_at;
        self.connections.lease(connection, active, queue_wait, &mut self.routes, self.now);
        self.actions.push_back(Action::Lease { request, connection });
    }

    /// Assigns a connection that has just connected, or whose capacity has risen from 0.
    pub(super) fn assign_new_connection(&mut self, connection: ConnectionId, expires: Time) {
        let Connection { route, capacity, reserved_for, .. } = self.connections[connection];
        match reserved_for {
            _ if capacity == 0 && (reserved_for.is_some() || !self.is_over_limit(route)) => {
                self.connections.set_idle(connection, expires, &mut self.routes, self.now);
            }
            Some(request) => self.lease_slot(request, connection, 1),
            None => return self.assign_connection(connection, expires, true),
        }
        self.advance_route(route);
    }

    /// Leases, transfers or closes a connection that no request uses any more, or leaves it idle.
    #[inline(always)]
    pub(super) fn assign_connection(&mut self, id: ConnectionId, expires: Time, is_new: bool) {
        let Connection { route, capacity, .. } = self.connections[id];
        let has_request = self.routes[route].queue.front().is_some() && capacity > 0;
        // A new connection serves the request that it was dialled for, even above a limit.
        if !(is_new && has_request) && self.is_over_limit(route) {
            self.close_connection(id, EvictionReason::OverLimit, None);
        } else if has_request {
            self.assign_contended_connection(id, is_new);
        } else if !is_new
            && self.routes[route].endpoints.is_balanced()
            && let Some(target) = self.find_replacement(id, false)
        {
            self.replace_connection(id, Some(target));
        } else {
            self.connections.set_idle(id, expires, &mut self.routes, self.now);
            if capacity > 0 {
                match is_new {
                    true => self.publish_gauges(route),
                    false => self.publish_usage(route),
                }
                return self.offer_idle_connection(id, route);
            }
        }
        self.advance_route(route);
    }

    /// Leases a connection to a queued request of its route, unless its permit is needed more by
    /// another shard, route or endpoint.
    fn assign_contended_connection(&mut self, id: ConnectionId, is_new: bool) {
        let Connection { route, endpoint, .. } = self.connections[id];
        if !is_new {
            if self.routes[route].endpoints.is_balanced()
                && let Some(target) = self.find_replacement(id, true)
            {
                return self.replace_connection(id, Some(target));
            } else if let Some(recipient) = self.reserve_fair_recipient(id) {
                return self.transfer_connection(id, recipient);
            } else if self.routes[route].shared.should_yield_permit(self.now) {
                return self.close_connection(id, EvictionReason::Evicted, None);
            }
        }
        let route = &self.routes[route];
        if let Some(request) = route.queue.get_next(self.shedder.is_lifo(route, self.now)) {
            self.lease_slot(self.waiters.skip_avoiding(request, endpoint), id, 1);
        }
    }

    #[inline(never)]
    fn find_replacement(&mut self, id: ConnectionId, has_waiter: bool) -> Option<EndpointId> {
        let connection = &self.connections[id];
        let route = &mut self.routes[connection.route];
        route.balancer.find_replacement(&mut route.endpoints, connection, has_waiter, self.now)
    }

    /// Releases a slot of a connection that has other leases, and reassigns its permit.
    pub(super) fn release_extra_slot(&mut self, connection: ConnectionId) {
        let route = self.connections[connection].route;
        if self.routes[route].queue.front().is_none() {
            return self.release_uncontended_slots(connection, 1);
        }
        let is_over_limit =
            self.is_over_limit(route) || self.routes[route].shared.should_yield_permit(self.now);
        let recipient = (!is_over_limit).then(|| self.reserve_fair_recipient(connection)).flatten();
        self.connections.release_slots(connection, 1, &mut self.routes, self.now);
        if is_over_limit || recipient.is_some() {
            return self.reassign_permit(route, recipient);
        }
        self.routes.add_spare_permit(route);
        self.advance_route(route);
    }

    /// Releases `count` slots of a connection that has more leases, and whose route has no queue.
    pub(super) fn release_uncontended_slots(&mut self, connection: ConnectionId, count: usize) {
        let route = self.connections[connection].route;
        self.connections.release_slots(connection, count, &mut self.routes, self.now);
        self.routes.set_spare_permits(route, self.routes[route].spare_permits() + count);
        self.publish_usage(route);
        self.offer_spare_permits(route);
    }

    /// Removes a closed connection and reassigns its permits, one of them to a dial for `retried`.
    pub(super) fn remove_closed(&mut self, id: ConnectionId, retried: Option<RequestId>) {
        if matches!(self.get_state(id), ConnectionState::Closing | ConnectionState::Detaching) {
            // An action that the owner has not polled yet would name a vacant or reused id.
            self.actions.retain(|action| {
                !matches!(*action, Action::Close { connection, .. } | Action::Detach { connection } if connection == id)
            });
        }
        let closed = self.remove_connection(id);
        let requeued_count =
            if closed.active > 0 { self.revoke_leases(id, closed.route) } else { 0 };
        let mut permit_count = closed.active.max(1) + closed.attempt_permits - requeued_count;
        let is_replaced = closed.is_replaced && !self.is_over_limit(closed.route);
        if let Some(request) = retried {
            self.start_reserved_dial(closed.route, request, closed.lease_count);
        } else if is_replaced {
            self.routes.add_spare_permit(closed.route);
            let endpoints = &self.routes[closed.route].endpoints;
            if let Some(target) =
                closed.replacement.filter(|&id| endpoints.get_listed(id).is_some())
            {
                self.start_dial(closed.route, Some(target));
            }
        }
        let is_permit_reused = retried.is_some() || is_replaced;
        permit_count -= usize::from(is_permit_reused);
        let shared = self.routes[closed.route].shared.clone();
        if is_permit_reused || requeued_count > 0 {
            self.advance_route(closed.route);
        }
        self.reassign_permits(&shared, permit_count, closed.recipient);
    }

    /// Reassigns `count` permits of `route`, which may be removed between two of them. The first
    /// goes to `recipient`, if there is one.
    pub(super) fn reassign_permits(
        &mut self,
        route: &SharedRoute,
        count: usize,
        mut recipient: Option<Recipient>,
    ) {
        for _ in 0..count {
            let route = self.routes.get_or_insert(&route.key, &self.limits);
            self.reassign_permit(route, recipient.take());
        }
    }

    /// Withdraws the leases on `closed` that the owner has not polled yet, and returns their count.
    /// Their requests return to the front of the queue, with their permits.
    fn revoke_leases(&mut self, closed: ConnectionId, route: RouteId) -> usize {
        let mut requests = Vec::new();
        self.actions.retain(|action| match *action {
            Action::Lease { request, connection } if connection == closed => {
                requests.push(request);
                false
            }
            _ => true,
        });
        let route = &mut self.routes[route];
        for &request in requests.iter().rev() {
            self.waiters.set_dialing_count(0, false, &mut route.queue, |_| {});
            self.waiters.push_front(request, &mut route.queue);
            route.merged_permits += 1;
        }
        requests.len()
    }

    pub(super) fn remove_connection(&mut self, id: ConnectionId) -> Connection {
        let connection = self.connections.remove(id, &mut self.routes);
        self.publish_gauges(connection.route);
        connection
    }

    /// Asks the owner to close `connection`. Its permit then goes to `recipient`, if there is one.
    pub(super) fn close_connection(
        &mut self,
        connection: ConnectionId,
        reason: EvictionReason,
        recipient: Option<Recipient>,
    ) {
        let state = ConnectionState::Closing;
        self.connections.begin_removal(connection, state, recipient, &mut self.routes, self.now);
        self.publish_gauges(self.connections[connection].route);
        self.actions.push_back(Action::Close { connection, reason });
    }

    /// Finds a connection of `route`, or of any route, that became idle at or before `cutoff`.
    pub(super) fn find_idle_connection(
        &self,
        route: Option<RouteId>,
        cutoff: Time,
    ) -> Option<ConnectionId> {
        let candidates = match route.map(|route| &self.routes[route].connections) {
            Some(lists) => [lists.oldest_zero_capacity(), lists.oldest_idle()],
            None => [self.connections.oldest_zero_capacity(), self.connections.oldest_idle()],
        };
        candidates.into_iter().flatten().find(|&id| self.connections[id].since <= cutoff)
    }

    /// Whether a limit has been lowered below the permits in use, not counting closing connections.
    #[inline]
    pub(super) fn is_over_limit(&self, route: RouteId) -> bool {
        let route = &self.routes[route];
        route.shared.permits.get() - route.connections.closing_count() > route.shared.max()
            || self.limits.permits.get() - self.connections.closing_count()
                > self.limits.max_total()
    }

    #[inline]
    fn count_reclaimable(&self) -> usize {
        self.connections.idle_count()
            + self.routes.spare_permit_count()
            + self.routes.abandoned_dial_count()
    }

    /// Publishes only the gauges that a lease or a release changes.
    #[inline(always)]
    pub(super) fn publish_usage(&self, route: RouteId) {
        let route = &self.routes[route];
        let (leased, available) =
            (route.connections.leased_slot_count(), route.connections.idle_count());
        route.shared.publish_usage(self.shard, leased, available, route.spare_permits());
        self.limits.reclaimable[self.shard].store(self.count_reclaimable(), Relaxed);
    }

    #[inline]
    fn update_abandoned_dial(&mut self, route: RouteId) {
        if self.options.load_shedding {
            let since = self.routes[route].find_surplus_dial().map(|id| self.connections[id].since);
            self.routes.update_abandoned_dial(route, since, self.now);
        }
    }

    #[inline]
    pub(super) fn publish_gauges(&mut self, route: RouteId) {
        self.update_abandoned_dial(route);
        let route = &self.routes[route];
        route.shared.publish(self.shard, route.occupancy(), route.spare_permits());
        self.limits.reclaimable[self.shard].store(self.count_reclaimable(), Relaxed);
    }
}
