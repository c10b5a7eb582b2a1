//! One shard's routes.

use std::ops::{Index, IndexMut};
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use slab::Slab;

use super::balancer::{Balancer, Choice};
use super::connection_lists::ConnectionLists;
use super::endpoint::EndpointId;
use super::endpoint_set::EndpointSet;
use super::overload::OverloadDetector;
use super::pending_transfers::ClaimCounts;
use super::stall::StalledLeases;
use super::waiters::WaiterQueue;
use crate::list::{Links, List};
use crate::shared::{SampleBatch, SharedRoute};
use crate::{ConnectionId, Deadlines, Limits, Occupancy, PoolOptions, Time};

/// A shard remembers two generations of unused routes. One ends at this size or at this age.
const DORMANT_GENERATION_SIZE: usize = 128;
const DORMANT_GENERATION_AGE: Duration = Duration::from_secs(30);
/// A dial with no waiter can be evicted at this age. A younger one is probably about to succeed.
const MIN_ABANDONED_DIAL_AGE: Duration = Duration::from_millis(250);

/// A route's index in its shard's [`RouteTable`]. It is reused once the route is removed.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct RouteId(pub(super) usize);

/// One shard's part of a route.
///
/// Dials and claims belong to the route and not to a request, so whichever completes first serves
/// the front of the queue.
pub(super) struct Route {
    pub(super) shared: Arc<SharedRoute>,
    pub(super) connections: ConnectionLists,
    pub(super) endpoints: EndpointSet,
    pub(super) balancer: Balancer,
    pub(super) overload: OverloadDetector,
    pub(super) stalled: StalledLeases,
    pub(super) adaptive_samples: SampleBatch,
    pub(super) queue: WaiterQueue,
    pub(super) claims: ClaimCounts,
    /// Unanswered requests for the waiter permit of another route.
    pub(super) displacement_count: usize,
    /// Permits under the waiter limits: one for each request that `unclaimed_count` counts.
    pub(super) waiter_permits: usize,
    /// Permits of requests that share a dial: one for each dialing request beyond the dials.
    pub(super) merged_permits: usize,
    /// Permits that nothing uses, kept so that a warm request writes no shared counter.
    spare_permits: usize,
    /// Permits of the second and later parallel attempts of dials.
    pub(super) attempt_permits: usize,
    has_abandoned_dial: bool,
}

impl Route {
    #[inline]
    pub(super) fn spare_permits(&self) -> usize {
        self.spare_permits
    }

    /// The waiting requests that no claim, displacement or replaced connection stands for.
    #[inline]
    pub(super) fn unclaimed_count(&self) -> usize {
        let expected = self.claims.total() + self.connections.replacing_count();
        self.queue.waiting_count().saturating_sub(expected + self.displacement_count)
    }

    /// The permits that no connection or leased slot holds.
    #[inline]
    pub(super) fn unassigned_permit_count(&self) -> usize {
        self.merged_permits + self.spare_permits
    }

    /// The route's share on this shard, for the fairness rule.
    #[inline]
    pub(super) fn usable_permit_count(&self) -> usize {
        self.connections.usable_permit_count() + self.unassigned_permit_count()
    }

    #[inline]
    pub(super) fn permit_count(&self) -> usize {
        self.connections.permit_count() + self.unassigned_permit_count() + self.attempt_permits
    }

    /// How many queued requests can have a permit while they wait for a dial.
    #[inline]
    pub(super) fn dial_permit_count(&self) -> usize {
        self.connections.shared_dial_count() + self.unassigned_permit_count()
    }

    /// Returns the endpoints for a request, and the one that should get a background dial.
    #[inline]
    pub(super) fn choose_endpoints(&mut self, now: Time) -> (Choice, Option<EndpointId>) {
        let choice = self.balancer.choose(&mut self.endpoints, now);
        let is_concurrent = self.connections.leased_slot_count() > 0;
        (choice, self.balancer.find_dial_target(&self.endpoints, choice, is_concurrent, now))
    }

    /// Returns the oldest dial, if the other dials suffice for all queued requests.
    #[inline]
    pub(super) fn find_surplus_dial(&self) -> Option<ConnectionId> {
        let dial = self.connections.oldest_dial()?;
        let other_count = self.connections.shared_dial_count() - 1;
        let request_count = self.queue.dialing_count() + self.queue.waiting_count();
        let slot_count = other_count.saturating_mul(self.connections.expected_capacity());
        (request_count <= slot_count.min(other_count + self.merged_permits)).then_some(dial)
    }

    #[inline]
    pub(super) fn has_abandoned_dial(&self) -> bool {
        self.has_abandoned_dial
    }

    /// Whether a later request could use a spare permit without a dial.
    #[inline]
    pub(super) fn is_multiplexed(&self) -> bool {
        self.connections.expected_capacity() > 1 && self.connections.open_count() > 0
    }

    #[inline]
    pub(super) fn occupancy(&self) -> Occupancy {
        Occupancy {
            leased: self.connections.leased_slot_count(),
            available: self.connections.idle_count(),
            connecting: self.connections.dial_count(),
            pending: self.waiter_permits,
            open: self.connections.open_count(),
        }
    }
}

/// The routes for which this shard has a permit, a queued request or a claim.
pub(super) struct RouteTable {
    options: PoolOptions,
    shard: usize,
    rng: Rng,
    entries: Slab<Route>,
    ids_by_key: foldhash::HashMap<Arc<str>, RouteId>,
    /// Consecutive requests often share a route, and then need no hash. It may be stale.
    last_used: RouteId,
    with_spare_permits: List,
    links: Links,
    spare_permit_count: usize,
    with_abandoned_dial: List,
    abandoned_dial_links: Links,
    /// When to advance each route, for the conditions that change with time alone.
    timers: Deadlines,
    /// Unused routes, newer generation first. They keep their endpoints' health and their limit
    /// while they have no connection, as between two requests to a server without keep-alive.
    dormant: [foldhash::HashMap<Arc<str>, Route>; 2],
    generation_ends_at: Time,
}

impl Index<RouteId> for RouteTable {
    type Output = Route;

    #[inline]
    fn index(&self, id: RouteId) -> &Route {
        &self.entries[id.0]
    }
}

impl IndexMut<RouteId> for RouteTable {
    #[inline]
    fn index_mut(&mut self, id: RouteId) -> &mut Route {
        &mut self.entries[id.0]
    }
}

impl RouteTable {
    pub(super) fn new(options: PoolOptions, shard: usize) -> Self {
        Self {
            options,
            shard,
            rng: Rng::with_seed(Rng::with_seed(options.seed).u64(..) ^ shard as u64),
            entries: Slab::new(),
            ids_by_key: Default::default(),
            last_used: RouteId(0),
            with_spare_permits: List::EMPTY,
            links: Links::default(),
            spare_permit_count: 0,
            with_abandoned_dial: List::EMPTY,
            abandoned_dial_links: Links::default(),
            timers: Deadlines::default(),
            dormant: Default::default(),
            generation_ends_at: Time::ZERO,
        }
    }

    #[inline]
    pub(super) fn find(&self, key: &str) -> Option<RouteId> {
        self.ids_by_key.get(key).copied()
    }

    #[inline]
    pub(super) fn get_or_insert(&mut self, key: &str, limits: &Arc<Limits>) -> RouteId {
        if self.entries.get(self.last_used.0).is_none_or(|route| *route.shared.key != *key) {
            self.last_used = self.find(key).unwrap_or_else(|| self.insert(key, limits));
        }
        self.last_used
    }

    fn insert(&mut self, key: &str, limits: &Arc<Limits>) -> RouteId {
        let dormant = self.dormant.iter_mut().find_map(|generation| generation.remove(key));
        let route = dormant.unwrap_or_else(|| self.create_route(limits.get_or_insert_route(key)));
        self.ids_by_key.insert(route.shared.key.clone(), RouteId(self.entries.vacant_key()));
        RouteId(self.entries.insert(route))
    }

    fn create_route(&mut self, shared: Arc<SharedRoute>) -> Route {
        if self.options.adaptive_limit {
            shared.adaptive_limit.enable();
        }
        Route {
            overload: OverloadDetector::new(shared.overload_signal.clone()),
            shared,
            connections: ConnectionLists::default(),
            endpoints: EndpointSet::default(),
            balancer: Balancer::new(&self.options, self.rng.fork()),
            stalled: StalledLeases::default(),
            adaptive_samples: SampleBatch::default(),
            queue: WaiterQueue::default(),
            claims: ClaimCounts::default(),
            displacement_count: 0,
            waiter_permits: 0,
            merged_permits: 0,
            spare_permits: 0,
            attempt_permits: 0,
            has_abandoned_dial: false,
        }
    }

    #[inline]
    pub(super) fn remove_if_unused(&mut self, id: RouteId, now: Time) {
        let route = &self[id];
        let message_count = route.claims.total() + route.displacement_count;
        if route.queue.front().is_none() && route.permit_count() + message_count == 0 {
            self.remove(id, now);
        }
    }

    fn remove(&mut self, id: RouteId, now: Time) {
        let mut route = self.entries.remove(id.0);
        self.ids_by_key.remove(&route.shared.key);
        self.timers.clear(id.0);
        if self.options.load_shedding || self.options.adaptive_limit || route.endpoints.is_tracked()
        {
            route.connections = ConnectionLists::default();
            // The answer to a look-up in progress will not find the route.
            route.endpoints.schedule_refresh(route.endpoints.list().refresh_at);
            let is_full = self.dormant[0].len() >= DORMANT_GENERATION_SIZE;
            if is_full || now >= self.generation_ends_at {
                self.dormant.swap(0, 1);
                self.dormant[0].clear();
                self.generation_ends_at = now + DORMANT_GENERATION_AGE;
            }
            self.dormant[0].insert(route.shared.key.clone(), route);
        }
    }

    /// Records when the route's surplus dial began, if it has one.
    #[inline]
    pub(super) fn update_abandoned_dial(&mut self, id: RouteId, since: Option<Time>, now: Time) {
        let abandoned_at = since.map_or(Time::NEVER, |since| since + MIN_ABANDONED_DIAL_AGE);
        let is_abandoned = since.is_some() && abandoned_at <= now;
        if since.is_some() && !is_abandoned {
            self.set_timer(id, abandoned_at);
        }
        if std::mem::replace(&mut self[id].has_abandoned_dial, is_abandoned) != is_abandoned {
            self[id].shared.publish_abandoned_dial(self.shard, is_abandoned);
            match is_abandoned {
                true => self.with_abandoned_dial.push_back(&mut self.abandoned_dial_links, id.0),
                false => self.with_abandoned_dial.remove(&mut self.abandoned_dial_links, id.0),
            }
        }
    }

    /// Finds an abandoned dial of `route`, or of any route.
    pub(super) fn find_abandoned_dial(&self, route: Option<RouteId>) -> Option<ConnectionId> {
        let route = &self[route.or(self.with_abandoned_dial.front().map(RouteId))?];
        route.find_surplus_dial().filter(|_| route.has_abandoned_dial)
    }

    /// The number of routes with an abandoned dial.
    #[inline]
    pub(super) fn abandoned_dial_count(&self) -> usize {
        self.with_abandoned_dial.len()
    }

    pub(super) fn set_timer(&mut self, id: RouteId, advance_at: Time) {
        self.timers.set(id.0, advance_at);
    }

    pub(super) fn poll_timeout(&self) -> Time {
        self.timers.next()
    }

    pub(super) fn poll_expired(&mut self, now: Time) -> Option<RouteId> {
        self.timers.pop(now).map(RouteId)
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (RouteId, &Route)> {
        self.entries.iter().map(|(index, route)| (RouteId(index), route))
    }

    pub(super) fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    #[inline]
    pub(super) fn set_spare_permits(&mut self, id: RouteId, count: usize) {
        let old_count = std::mem::replace(&mut self[id].spare_permits, count);
        self.spare_permit_count = self.spare_permit_count + count - old_count;
        match (old_count, count) {
            (0, 1..) => self.with_spare_permits.push_back(&mut self.links, id.0),
            (1.., 0) => self.with_spare_permits.remove(&mut self.links, id.0),
            _ => {}
        }
    }

    #[inline]
    pub(super) fn add_spare_permit(&mut self, id: RouteId) {
        self.set_spare_permits(id, self[id].spare_permits + 1);
    }

    #[inline]
    pub(super) fn take_spare_permit(&mut self, id: RouteId) {
        self.set_spare_permits(id, self[id].spare_permits - 1);
    }

    /// Finds the route that has had spare permits for the longest time.
    #[inline]
    pub(super) fn find_spare_permit(&self) -> Option<RouteId> {
        self.with_spare_permits.front().map(RouteId)
    }

    /// The spare permits of all routes.
    #[inline]
    pub(super) fn spare_permit_count(&self) -> usize {
        self.spare_permit_count
    }
}
