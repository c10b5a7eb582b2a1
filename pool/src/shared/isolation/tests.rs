//! The rules under "Route isolation" in `docs/admission.md`, as a [`SharedRoute`] applies them.

use std::sync::Arc;

use super::*;
use crate::LimitValues;
use crate::RequestOutcome::{Success, Timeout};

const NOW: Time = Time(1_000_000_000);
const LATENCY: Duration = Duration::from_millis(100);
const NANOSECOND: Duration = Duration::from_nanos(1);

/// A route with `held` permits, under the default limits, of which `free_count` remain. The
/// reserve is 200.
fn create_route(held: usize, free_count: usize) -> (Arc<Limits>, Arc<SharedRoute>) {
    let values = LimitValues { total: 800, per_route: 200, waiters: 0, waiters_per_route: 0 };
    let limits = Limits::new(2, values);
    limits.set_isolates_routes(true);
    let route = limits.get_or_insert_route("a");
    while limits.permits.try_acquire(800 - free_count) {}
    while route.permits.try_acquire(held) {}
    (limits, route)
}

fn create_responsive_route(held: usize, free_count: usize) -> (Arc<Limits>, Arc<SharedRoute>) {
    let (limits, route) = create_route(held, free_count);
    route.record_outcome(0, Success, LATENCY, NOW);
    (limits, route)
}

#[test]
fn within_the_reserve_an_unresponsive_route_may_hold_a_64th_of_the_remaining_permits() {
    for (free_count, expected) in [(201, 200), (200, 3), (128, 2), (127, 1), (0, 1)] {
        let (limits, route) = create_route(0, free_count);
        assert_eq!(route.get_allowance(NOW), expected, "{free_count} free permits");
        limits.set_isolates_routes(false);
        assert_eq!(route.get_allowance(NOW), 200);
    }
}

#[test]
fn within_the_reserve_a_responsive_route_may_hold_four_times_the_remaining_permits() {
    for (free_count, expected) in [(51, 200), (49, 196), (1, 4), (0, 1)] {
        let (_, route) = create_responsive_route(0, free_count);
        assert_eq!(route.get_allowance(NOW), expected, "{free_count} free permits");
    }
}

#[test]
fn the_reclaimable_permits_of_all_shards_count_as_remaining() {
    let (limits, route) = create_responsive_route(0, 10);
    limits.reclaimable[0].store(2, Relaxed);
    limits.reclaimable[1].store(3, Relaxed);
    assert_eq!(route.get_allowance(NOW), 4 * (10 + 2 + 3));
}

#[test]
fn an_unresponsive_route_may_keep_the_permits_that_are_outside_the_reserve() {
    // 30 permits of the reserve are in use.
    let (_, route) = create_route(50, 170);
    assert_eq!(route.get_allowance(NOW), 50 - 30);
}

#[test]
fn the_reserve_shrinks_so_that_a_single_route_can_reach_its_own_limit() {
    for (max, free_count, expected) in [(700, 101, 700), (700, 100, 1), (800, 0, 800)] {
        let (limits, route) = create_route(0, free_count);
        limits.set_max_for_route("a", max);
        assert_eq!(route.get_allowance(NOW), expected, "max {max}, {free_count} free permits");
    }
}

#[test]
fn a_route_is_responsive_for_twice_the_expected_time_between_responses_plus_1_ms() {
    for (held, window_millis) in [(0, 201), (1, 201), (10, 21)] {
        // The highest latency and the last response are on different shards.
        let (_, route) = create_route(held, 10);
        route.record_outcome(0, Success, LATENCY, Time::ZERO);
        route.record_outcome(1, Success, LATENCY / 2, NOW);
        let end = NOW + Duration::from_millis(window_millis);
        route.record_outcome(0, Timeout, LATENCY, end);
        let allowances = [end, end + NANOSECOND].map(|now| route.get_allowance(now));
        assert_eq!(allowances, [40, 1], "{held} permits held");
    }
}

#[test]
fn a_route_is_over_its_quota_only_if_it_holds_more() {
    for (held, expected) in [(39, false), (40, false), (41, true)] {
        let (_, route) = create_responsive_route(held, 10);
        assert_eq!(route.is_over_quota(NOW), expected, "{held} permits held");
    }
}

#[test]
fn the_quota_may_cause_a_wait_only_within_the_reserve_and_below_the_route_limit() {
    for (held, free_count, expected) in [(199, 200, true), (200, 200, false), (199, 201, false)] {
        let (_, route) = create_route(held, free_count);
        assert_eq!(route.record_wait(NOW), expected, "{held} held, {free_count} free");
    }
}

#[test]
fn a_response_wakes_the_waiters_once_if_it_raises_the_quota_that_blocks_them() {
    // A response raises the quota from 1 to 40.
    for (held, expected) in [(0, false), (1, true), (39, true), (40, false)] {
        let (_, route) = create_route(held, 10);
        route.record_wait(NOW);
        let wakeups = [Timeout, Success, Success]
            .map(|outcome| route.record_outcome(0, outcome, LATENCY, NOW));
        assert_eq!(wakeups, [false, expected, false], "{held} permits held");
    }
}

#[test]
fn only_a_responsive_route_that_waits_at_its_quota_is_starved() {
    let cases = [
        (create_responsive_route(39, 10), None),
        (create_responsive_route(40, 10), Some(40)),
        (create_responsive_route(200, 10), None),
        (create_route(40, 10), None),
    ];
    for ((limits, route), expected) in cases {
        route.record_wait(NOW);
        assert_eq!(limits.isolation.get_starved_permit_count(NOW), expected);
    }
}

#[test]
fn the_smallest_starved_route_is_recorded_for_two_poll_intervals() {
    let later = NOW + QUOTA_POLL_INTERVAL;
    for (permit_count, expected, recorded_at) in [(7, 7, later), (8, 8, later), (9, 8, NOW)] {
        let isolation = Isolation::default();
        isolation.record_starvation(8, NOW);
        isolation.record_starvation(permit_count, later);
        let expiry = recorded_at + 2 * QUOTA_POLL_INTERVAL;
        let counts = [expiry - NANOSECOND, expiry, expiry + NANOSECOND]
            .map(|now| isolation.get_starved_permit_count(now));
        assert_eq!(counts, [Some(expected), None, None], "{permit_count} permits after 8");
    }
}

#[test]
fn a_route_over_its_quota_yields_if_it_exceeds_a_starved_route_by_a_quarter_plus_two() {
    // The quotas are 40 and 56.
    for (held, free_count, expected) in [(52, 10, false), (53, 10, true), (53, 14, false)] {
        let (limits, route) = create_responsive_route(held, free_count);
        assert!(!route.should_yield_permit(NOW), "no route is starved");
        limits.isolation.record_starvation(40, NOW);
        assert_eq!(route.should_yield_permit(NOW), expected, "{held} held, {free_count} free");
    }
}
