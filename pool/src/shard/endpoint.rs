//! One address of a route, on one shard.

use std::sync::Arc;

use super::connection_lists::ConnectionLists;
use super::health::Health;
use crate::Time;
use crate::shared::SharedEndpoint;

/// An endpoint's index in its route's set. It is reused once the endpoint is removed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct EndpointId(pub(super) usize);

pub(super) struct Endpoint {
    pub(super) shared: Arc<SharedEndpoint>,
    shard: usize,
    /// Empty unless the route's set [is tracked](super::endpoint_set::EndpointSet::is_tracked).
    pub(super) connections: ConnectionLists,
    pub(super) health: Health,
    /// False once its address has left the route's list. It remains until its connections close.
    pub(super) is_listed: bool,
    /// Whether its next lease is a probe.
    pub(super) is_probe_due: bool,
    /// Until this time, it gets only the dials that a request needs.
    pub(super) dial_backoff_until: Time,
}

impl Endpoint {
    pub(super) fn new(shared: Arc<SharedEndpoint>, shard: usize) -> Self {
        Self {
            shared,
            shard,
            connections: ConnectionLists::default(),
            health: Health::default(),
            is_listed: false,
            is_probe_due: false,
            dial_backoff_until: Time::ZERO,
        }
    }

    #[inline]
    pub(super) fn is_ejected(&self) -> bool {
        self.shared.ejection.is_ejected()
    }

    #[inline]
    pub(super) fn load(&self) -> usize {
        let in_flight = self.connections.leased_slot_count();
        in_flight.saturating_sub(self.health.overdue_count()) + self.connections.dial_count()
    }

    /// Its open connections and dials.
    #[inline]
    pub(super) fn connection_count(&self) -> usize {
        self.connections.open_count() + self.connections.dial_count()
    }

    /// Records that one connection's number of leased slots changed, and publishes the gauges.
    #[inline]
    pub(super) fn update_leased_slots(&mut self, old_count: usize, new_count: usize) {
        self.connections.update_leased_slots(old_count, new_count);
        let in_flight = self.connections.leased_slot_count();
        self.health.limit_unanswered(in_flight);
        self.shared.publish(self.shard, in_flight, self.connections.open_count());
    }
}

impl Drop for Endpoint {
    fn drop(&mut self) {
        self.shared.publish(self.shard, 0, 0);
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::list::Links;
    use crate::shard::connection_lists::Group;
    use crate::{ConnectionId, LimitValues, Limits};

    /// An endpoint with 3 dials, and 5 requests on 1 connection.
    fn create_endpoint() -> Endpoint {
        let values = LimitValues { total: 9, per_route: 9, waiters: 0, waiters_per_route: 0 };
        let route = Limits::new(1, values).get_or_insert_route("a");
        let shared = route.get_or_insert_endpoint("127.0.0.1:1".parse().unwrap());
        let (mut endpoint, mut links) = (Endpoint::new(shared, 0), Links::default());
        (0..3)
            .for_each(|id| endpoint.connections.link(&mut links, ConnectionId(id), Group::Dialing));
        endpoint.connections.link(&mut links, ConnectionId(3), Group::FullyLeased);
        (0..5).for_each(|_| endpoint.health.record_lease(Time::ZERO));
        endpoint.update_leased_slots(0, 5);
        endpoint
    }

    #[test]
    fn dials_count_as_connections_and_as_load_and_overdue_requests_are_no_load() {
        let mut endpoint = create_endpoint();
        assert_eq!((endpoint.connection_count(), endpoint.load()), (4, 8));
        endpoint.health.detect_stall(Duration::ZERO, Time(1));
        assert_eq!(endpoint.load(), 3);
    }

    #[test]
    fn a_dropped_endpoint_clears_the_gauges_of_its_shard() {
        let endpoint = create_endpoint();
        let shared = endpoint.shared.clone();
        assert_eq!(shared.count_open_connections(), 1);
        drop(endpoint);
        assert_eq!(shared.count_open_connections(), 0);
    }
}
