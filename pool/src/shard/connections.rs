//! The table of connection states.

use std::ops::Index;
use std::time::Duration;

use slab::Slab;

use super::connection_lists::Group;
use super::endpoint::{Endpoint, EndpointId};
use super::route::{RouteId, RouteTable};
use crate::list::{Links, List};
use crate::message::Recipient;
use crate::{ConnectionId, Deadlines, RequestId, Time};

/// The lifecycle state of a connection.
///
/// ```text
/// Dialing ─► Active ◄─► Idle ─► Detaching
///              │         │
///              ▼         ▼
///          Draining ─► Closing
/// ```
///
/// A dial that no request waits for ends in `Idle`. At the end of its last lease, a connection can
/// go straight to `Detaching` or `Closing`. The owner can report a close in any state.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ConnectionState {
    /// Being dialled or adopted.
    Dialing,
    /// At least one slot is leased.
    Active,
    /// Open, with no slot leased.
    Idle,
    /// At least one slot is leased, and the connection closes when none is.
    Draining,
    /// The pool has issued [`Action::Close`](crate::Action::Close).
    Closing,
    /// The pool has issued [`Action::Detach`](crate::Action::Detach).
    Detaching,
}

/// A row of the table. Only [`ConnectionTable`] modifies it.
pub(super) struct Connection {
    pub(super) route: RouteId,
    /// `None` until its address is known, and on a route with no addresses.
    pub(super) endpoint: Option<EndpointId>,
    pub(super) state: ConnectionState,
    /// The number of leased slots. It exceeds `capacity` if the peer has lowered that.
    pub(super) active: usize,
    pub(super) capacity: usize,
    /// When it closes, if it is idle.
    pub(super) expires: Time,
    /// When it was last leased or, if it is idle or a dial, when it became so.
    pub(super) since: Time,
    /// How many leases it has had on this shard.
    pub(super) lease_count: u64,
    /// The request that gets its first lease.
    pub(super) reserved_for: Option<RequestId>,
    /// The shard that gets the connection once it is detached, or its permit once it is closed.
    pub(super) recipient: Option<Recipient>,
    /// Whether it is closing so that its route can use the permit for another endpoint.
    pub(super) is_replaced: bool,
    /// The endpoint to dial then, even if no request waits.
    pub(super) replacement: Option<EndpointId>,
    /// The permits that it holds, as a dial, for its second and later parallel attempts.
    pub(super) attempt_permits: usize,
    /// How long the request of its latest lease was queued.
    pub(super) queue_wait: Duration,
}

impl Connection {
    #[inline(always)]
    fn group(&self) -> Group {
        match self.state {
            ConnectionState::Dialing if self.reserved_for.is_some() => Group::ReservedDial,
            ConnectionState::Dialing => Group::Dialing,
            ConnectionState::Idle if self.capacity == 0 => Group::ZeroCapacity,
            ConnectionState::Idle => Group::Idle,
            ConnectionState::Active if self.active < self.capacity => Group::PartlyLeased,
            ConnectionState::Active | ConnectionState::Draining => Group::FullyLeased,
            ConnectionState::Closing if self.is_replaced => Group::Replacing,
            ConnectionState::Closing => Group::Closing,
            ConnectionState::Detaching => Group::Detaching,
        }
    }
}

/// The connections of all routes, ordered by [`Connection::since`].
#[derive(Default)]
struct ShardLists {
    links: Links,
    idle: List,
    zero_capacity: List,
    leased: List,
    closing_count: usize,
}

impl ShardLists {
    #[inline(always)]
    fn link(&mut self, id: ConnectionId, group: Group) {
        let links = &mut self.links;
        match group {
            Group::Idle => self.idle.push_back(links, id.0),
            Group::ZeroCapacity => self.zero_capacity.push_back(links, id.0),
            Group::PartlyLeased | Group::FullyLeased => self.leased.push_back(links, id.0),
            Group::Closing | Group::Replacing => self.closing_count += 1,
            Group::Dialing | Group::ReservedDial | Group::Detaching => {}
        }
    }

    #[inline(always)]
    fn unlink(&mut self, id: ConnectionId, group: Group) {
        let links = &mut self.links;
        match group {
            Group::Idle => self.idle.remove(links, id.0),
            Group::ZeroCapacity => self.zero_capacity.remove(links, id.0),
            Group::PartlyLeased | Group::FullyLeased => self.leased.remove(links, id.0),
            Group::Closing | Group::Replacing => self.closing_count -= 1,
            Group::Dialing | Group::ReservedDial | Group::Detaching => {}
        }
    }
}

/// One shard's connections. Each modification also updates the lists of a route and an endpoint.
#[derive(Default)]
pub(super) struct ConnectionTable {
    entries: Slab<Connection>,
    route_links: Links,
    endpoint_links: Links,
    lists: ShardLists,
    idle_deadlines: Deadlines,
}

impl Index<ConnectionId> for ConnectionTable {
    type Output = Connection;

    #[inline]
    fn index(&self, id: ConnectionId) -> &Connection {
        &self.entries[id.0]
    }
}

impl ConnectionTable {
    pub(super) fn insert_dial(
        &mut self,
        route: RouteId,
        routes: &mut RouteTable,
        now: Time,
    ) -> ConnectionId {
        let id = ConnectionId(self.entries.insert(Connection {
            route,
            state: ConnectionState::Dialing,
            active: 0,
            capacity: 0,
            expires: Time::NEVER,
            since: now,
            lease_count: 0,
            reserved_for: None,
            recipient: None,
            endpoint: None,
            is_replaced: false,
            replacement: None,
            attempt_permits: 0,
            queue_wait: Duration::ZERO,
        }));
        routes[route].connections.link(&mut self.route_links, id, Group::Dialing);
        id
    }

    /// Reserves a dial for `request` alone. After a retry it inherits the `lease_count` of the
    /// closed connection, so that retries do not extend the time for which a route keeps a permit.
    pub(super) fn reserve_dial(
        &mut self,
        id: ConnectionId,
        request: RequestId,
        lease_count: u64,
        routes: &mut RouteTable,
        now: Time,
    ) {
        self.entries[id.0].lease_count = lease_count;
        self.update(id, routes, now, |connection| connection.reserved_for = Some(request));
    }

    /// Makes a dial the newest of its route.
    pub(super) fn restart_dial(&mut self, id: ConnectionId, routes: &mut RouteTable, now: Time) {
        let connection = &mut self.entries[id.0];
        connection.since = now;
        let lists = &mut routes[connection.route].connections;
        lists.unlink(&mut self.route_links, id, Group::Dialing);
        lists.link(&mut self.route_links, id, Group::Dialing);
    }

    pub(super) fn set_endpoint(
        &mut self,
        id: ConnectionId,
        endpoint: EndpointId,
        routes: &mut RouteTable,
    ) {
        if self.entries[id.0].endpoint != Some(endpoint) {
            self.unlink_endpoint(id, routes);
            self.entries[id.0].endpoint = Some(endpoint);
            self.link_endpoint(id, routes);
        }
    }

    /// Adds a connection to the lists of its endpoint, if those are kept.
    pub(super) fn link_endpoint(&mut self, id: ConnectionId, routes: &mut RouteTable) {
        let connection = &self.entries[id.0];
        if let Some(endpoint) = get_tracked_endpoint(connection, routes) {
            endpoint.connections.link(&mut self.endpoint_links, id, connection.group());
            endpoint.update_leased_slots(0, connection.active);
        }
    }

    fn unlink_endpoint(&mut self, id: ConnectionId, routes: &mut RouteTable) {
        let connection = &self.entries[id.0];
        if let Some(endpoint) = get_tracked_endpoint(connection, routes) {
            endpoint.connections.unlink(&mut self.endpoint_links, id, connection.group());
            endpoint.update_leased_slots(connection.active, 0);
        }
    }

    /// Takes time linear in the connections of all routes.
    pub(super) fn list_connections(&self, route: RouteId) -> Vec<ConnectionId> {
        let entries = self.entries.iter().filter(|(_, connection)| connection.route == route);
        entries.map(|(index, _)| ConnectionId(index)).collect()
    }

    pub(super) fn set_attempt_permits(
        &mut self,
        id: ConnectionId,
        count: usize,
        routes: &mut RouteTable,
    ) {
        let connection = &mut self.entries[id.0];
        let total = &mut routes[connection.route].attempt_permits;
        *total = *total + count - std::mem::replace(&mut connection.attempt_permits, count);
    }

    /// Enters `Closing`, after which the permit stays with the route.
    pub(super) fn begin_replacement(
        &mut self,
        id: ConnectionId,
        replacement: Option<EndpointId>,
        routes: &mut RouteTable,
        now: Time,
    ) {
        self.update(id, routes, now, |connection| {
            (connection.state, connection.active) = (ConnectionState::Closing, 0);
            (connection.is_replaced, connection.replacement) = (true, replacement);
        });
    }

    pub(super) fn remove(&mut self, id: ConnectionId, routes: &mut RouteTable) -> Connection {
        self.unlink_endpoint(id, routes);
        let connection = self.entries.remove(id.0);
        if get_tracked_endpoint(&connection, routes).is_some_and(|endpoint| !endpoint.is_listed) {
            routes[connection.route].endpoints.remove_unused();
        }
        routes[connection.route].attempt_permits -= connection.attempt_permits;
        let lists = &mut routes[connection.route].connections;
        lists.unlink(&mut self.route_links, id, connection.group());
        lists.update_leased_slots(connection.active, 0);
        self.lists.unlink(id, connection.group());
        self.idle_deadlines.clear(id.0);
        connection
    }

    /// Records a new lease, after which `active` slots are leased.
    #[inline(always)]
    pub(super) fn lease(
        &mut self,
        id: ConnectionId,
        active: usize,
        queue_wait: Duration,
        routes: &mut RouteTable,
        now: Time,
    ) {
        self.update(id, routes, now, |connection| {
            connection.state = ConnectionState::Active;
            connection.active = active;
            connection.lease_count += 1;
            connection.queue_wait = queue_wait;
            connection.reserved_for = None;
        });
    }

    /// Releases `count` leased slots, which must not be all.
    #[inline]
    pub(super) fn release_slots(
        &mut self,
        id: ConnectionId,
        count: usize,
        routes: &mut RouteTable,
        now: Time,
    ) {
        self.update(id, routes, now, |connection| connection.active -= count);
    }

    #[inline(always)]
    pub(super) fn set_idle(
        &mut self,
        id: ConnectionId,
        expires: Time,
        routes: &mut RouteTable,
        now: Time,
    ) {
        self.update(id, routes, now, |connection| {
            connection.state = ConnectionState::Idle;
            connection.active = 0;
            connection.expires = expires;
        });
        self.idle_deadlines.set(id.0, expires);
    }

    pub(super) fn set_draining(&mut self, id: ConnectionId, routes: &mut RouteTable, now: Time) {
        self.update(id, routes, now, |connection| connection.state = ConnectionState::Draining);
    }

    /// Enters `Closing` or `Detaching`. With no `recipient`, an earlier one is kept.
    pub(super) fn begin_removal(
        &mut self,
        id: ConnectionId,
        state: ConnectionState,
        recipient: Option<Recipient>,
        routes: &mut RouteTable,
        now: Time,
    ) {
        self.update(id, routes, now, |connection| {
            connection.state = state;
            connection.active = 0;
            connection.recipient = recipient.or(connection.recipient.take());
        });
    }

    pub(super) fn set_capacity(
        &mut self,
        id: ConnectionId,
        capacity: usize,
        routes: &mut RouteTable,
        now: Time,
    ) {
        self.update(id, routes, now, |connection| connection.capacity = capacity);
    }

    pub(super) fn cancel_reservation(
        &mut self,
        id: ConnectionId,
        routes: &mut RouteTable,
        now: Time,
    ) {
        self.update(id, routes, now, |connection| connection.reserved_for = None);
    }

    /// Applies `modify` and moves the connection to the lists that it then belongs to.
    #[inline(always)]
    fn update(
        &mut self,
        id: ConnectionId,
        routes: &mut RouteTable,
        now: Time,
        modify: impl FnOnce(&mut Connection),
    ) {
        let connection = &mut self.entries[id.0];
        let route = &mut routes[connection.route];
        let lists = &mut route.connections;
        let old_group = connection.group();
        let (old_active, old_lease_count) = (connection.active, connection.lease_count);
        modify(connection);
        let (group, active) = (connection.group(), connection.active);
        let is_new_lease = connection.lease_count != old_lease_count;
        if group != old_group || is_new_lease {
            lists.unlink(&mut self.route_links, id, old_group);
            lists.link(&mut self.route_links, id, group);
            // A connection whose leases continue keeps its age.
            if is_new_lease || active == 0 {
                self.lists.unlink(id, old_group);
                self.lists.link(id, group);
                connection.since = now;
            }
        }
        lists.update_leased_slots(old_active, active);
        if route.endpoints.is_tracked() {
            std::hint::cold_path();
            self.update_endpoint(id, routes, (old_group, old_active), is_new_lease.then_some(now));
        }
    }

    #[inline(never)]
    fn update_endpoint(
        &mut self,
        id: ConnectionId,
        routes: &mut RouteTable,
        (old_group, old_active): (Group, usize),
        leased_at: Option<Time>,
    ) {
        let connection = &self.entries[id.0];
        let Some(endpoint) = get_tracked_endpoint(connection, routes) else { return };
        if connection.group() != old_group || leased_at.is_some() {
            endpoint.connections.unlink(&mut self.endpoint_links, id, old_group);
            endpoint.connections.link(&mut self.endpoint_links, id, connection.group());
        }
        if let Some(now) = leased_at {
            endpoint.is_probe_due = false;
            endpoint.health.record_lease(now);
        }
        endpoint.update_leased_slots(old_active, connection.active);
    }

    pub(super) fn poll_timeout(&self) -> Time {
        self.idle_deadlines.next()
    }

    /// Returns an idle connection that has expired at `now`. The caller closes it.
    pub(super) fn poll_expired(&mut self, now: Time) -> Option<ConnectionId> {
        loop {
            let index = self.idle_deadlines.pop(now)?;
            // A lease leaves the deadline set, which keeps it off the warm path.
            let Connection { state, expires, .. } = self.entries[index];
            if state == ConnectionState::Idle {
                if expires <= now {
                    return Some(ConnectionId(index));
                }
                self.idle_deadlines.set(index, expires);
            }
        }
    }

    pub(super) fn oldest_idle(&self) -> Option<ConnectionId> {
        self.lists.idle.front().map(ConnectionId)
    }

    pub(super) fn oldest_zero_capacity(&self) -> Option<ConnectionId> {
        self.lists.zero_capacity.front().map(ConnectionId)
    }

    pub(super) fn oldest_lease(&self) -> Option<Time> {
        self.lists.leased.front().map(|index| self.entries[index].since)
    }

    #[inline]
    pub(super) fn idle_count(&self) -> usize {
        self.lists.idle.len()
    }

    /// The connections that still hold a permit but are about to close.
    #[inline]
    pub(super) fn closing_count(&self) -> usize {
        self.lists.closing_count
    }

    pub(super) fn into_recipients(self) -> impl Iterator<Item = Recipient> {
        self.entries.into_iter().filter_map(|(_, connection)| connection.recipient)
    }
}

#[inline]
fn get_tracked_endpoint<'a>(
    connection: &Connection,
    routes: &'a mut RouteTable,
) -> Option<&'a mut Endpoint> {
    let endpoints = &mut routes[connection.route].endpoints;
    connection.endpoint.filter(|_| endpoints.is_tracked()).map(|id| &mut endpoints[id])
}
