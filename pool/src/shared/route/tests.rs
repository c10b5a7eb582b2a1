//! The tests of the isolation quota are in `isolation/tests.rs`.

use super::*;
use crate::LimitValues;
use crate::shared::DemandPriority;

fn create_route() -> Arc<SharedRoute> {
    let values = LimitValues { total: 99, per_route: 20, waiters: 0, waiters_per_route: 0 };
    Limits::new(2, values).get_or_insert_route("a")
}

fn create_address(port: u16) -> SocketAddr {
    ([127, 0, 0, 1], port).into()
}

#[test]
fn a_snapshot_lists_only_routes_with_a_permit_or_demand() {
    for (permit_count, demand, expected) in [(0, 0, 0), (1, 0, 1), (0, 1, 1)] {
        let route = create_route();
        route.permits.try_acquire(permit_count);
        route.demand.announce(1, demand, DemandPriority::default());
        assert_eq!(
            route.limits.snapshot().len(),
            expected,
            "{permit_count} permits, demand {demand}"
        );
    }
}

#[test]
fn a_snapshot_has_the_adaptive_limit_if_it_is_enabled_and_caps_it_at_the_maximum() {
    let route = create_route();
    assert_eq!(route.snapshot().adaptive_limit, None);
    route.adaptive_limit.enable();
    assert_eq!(route.snapshot().adaptive_limit, Some(16));
    route.limits.set_max_for_route("a", 5);
    assert_eq!(route.snapshot().adaptive_limit, Some(5));
}

#[test]
fn adapt_limit_reports_only_the_sample_that_raises_the_limit() {
    let (route, mut batch) = (create_route(), SampleBatch::default());
    route.adaptive_limit.enable();
    while route.permits.try_acquire(route.max()) {}
    let latency = Duration::from_millis(10);
    for sample_count in 1..=16 {
        let now = Time::ZERO + latency * sample_count;
        assert_eq!(route.adapt_limit(&mut batch, false, latency, now), sample_count == 16);
    }
    assert_eq!(route.max(), 20);
}

#[test]
fn idle_connections_spare_permits_and_an_abandoned_dial_are_reclaimable() {
    let route = create_route();
    route.publish_usage(1, 9, 2, 3);
    for (has_abandoned_dial, expected) in [(true, 2 + 3 + 1), (false, 2 + 3)] {
        route.publish_abandoned_dial(1, has_abandoned_dial);
        assert_eq!([0, 1].map(|shard| route.count_reclaimable(shard)), [0, expected]);
    }
}

#[test]
fn the_request_count_restarts_only_if_the_sole_endpoint_changes() {
    for (port, expected) in [(1, 1), (2, 0)] {
        let route = create_route();
        let first = route.get_or_insert_endpoint(create_address(1));
        route.set_sole_endpoint(0, &first);
        route.record_outcome(0, RequestOutcome::Success, Duration::from_millis(1), Time::ZERO);
        let second = route.get_or_insert_endpoint(create_address(port));
        route.set_sole_endpoint(0, &second);
        assert_eq!(route.snapshot_endpoint(&second).request_count, expected, "port {port}");
    }
}

#[test]
fn the_records_of_dropped_endpoints_do_not_accumulate() {
    let route = create_route();
    let live = route.get_or_insert_endpoint(create_address(1));
    for port in 2..20 {
        route.get_or_insert_endpoint(create_address(port));
    }
    assert_eq!(route.endpoints.lock().unwrap().len(), 2);
    assert!(Arc::ptr_eq(&live, &route.get_or_insert_endpoint(create_address(1))));
}
