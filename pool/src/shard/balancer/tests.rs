use std::net::SocketAddr;

use super::*;
use crate::Balancing::{FirstAddress, LeastLoaded, RoundRobin};
use crate::list::Links;
use crate::shard::connection_lists::Group;
use crate::shard::route::RouteId;
use crate::{ConnectionId, ConnectionState, LimitValues, Limits};

const A: EndpointId = EndpointId(0);
const B: EndpointId = EndpointId(1);
const NANOSECOND: Duration = Duration::from_nanos(1);
const LATENCY: Duration = Duration::from_millis(10);
/// Just over 3 times `LATENCY`, plus 2 ms.
const SLOW_LATENCY: Duration = Duration::from_nanos(32_000_001);

#[derive(Clone, Copy, Debug)]
enum Condition {
    Healthy,
    /// The number of slow responses.
    Slow(usize),
    /// The number of failures.
    Failed(usize),
    Ejected,
}

/// A route on the first of two shards.
struct Fixture {
    balancer: Balancer,
    set: EndpointSet,
    links: Links,
    connection_count: usize,
    now: Time,
}

impl Fixture {
    fn new(balancing: Balancing, endpoint_count: u16) -> Self {
        let options = PoolOptions { balancing, outlier_ejection: true, ..PoolOptions::default() };
        Self::with_options(options, endpoint_count)
    }

    fn with_options(options: PoolOptions, endpoint_count: u16) -> Self {
        let values = LimitValues { total: 99, per_route: 99, waiters: 0, waiters_per_route: 0 };
        let route = Limits::new(2, values).get_or_insert_route("a");
        let addresses = (1..=endpoint_count).map(|port| SocketAddr::from(([127, 0, 0, 1], port)));
        let mut set = EndpointSet::default();
        set.set_addresses(addresses.collect(), &route, 0);
        let balancer = Balancer::new(&options, Rng::with_seed(0));
        let now = Time::ZERO + Duration::from_secs(60);
        Self { balancer, set, links: Links::default(), connection_count: 0, now }
    }

    fn advance_time(&mut self, duration: Duration) {
        self.now = self.now + duration;
    }

    /// A connection in `Group::FullyLeased` has one request.
    fn add_connections(&mut self, id: EndpointId, group: Group, count: usize) {
        for _ in 0..count {
            let connection = ConnectionId(self.connection_count);
            self.connection_count += 1;
            self.set[id].connections.link(&mut self.links, connection, group);
            self.set[id].update_leased_slots(0, usize::from(group == Group::FullyLeased));
        }
    }

    fn set_condition(&mut self, id: EndpointId, condition: Condition) {
        let (Endpoint { health, shared, .. }, now) = (&mut self.set[id], self.now);
        match condition {
            Condition::Healthy => {}
            Condition::Slow(count) => (0..count).for_each(|_| health.penalize(Status::Slow, now)),
            Condition::Failed(count) => {
                (0..count).for_each(|_| health.penalize(Status::Failed, now))
            }
            Condition::Ejected => shared.ejection.eject(&mut Rng::with_seed(0), now),
        }
    }

    fn record_success(&mut self, id: EndpointId, latency: Duration) {
        self.balancer.record_outcome(&mut self.set, id, RequestOutcome::Success, latency, self.now);
    }

    fn fail_attempts(&mut self, id: EndpointId, count: usize) {
        (0..count).for_each(|_| self.balancer.record_failed_attempt(&mut self.set, id, self.now));
    }

    fn choose_endpoints(&mut self) -> Choice {
        self.balancer.choose(&mut self.set, self.now)
    }

    /// Returns the index of the preferred endpoint of each request.
    fn run_requests(&mut self, request_count: usize) -> Vec<usize> {
        (0..request_count).map(|_| self.choose_endpoints().preferred.0).collect()
    }

    /// Whether a request that prefers `A` starts a background dial.
    fn starts_dial(&self, is_concurrent: bool) -> bool {
        let choice = Choice { probe: None, preferred: A };
        self.balancer.find_dial_target(&self.set, choice, is_concurrent, self.now) == Some(A)
    }

    /// Whether a connection to `A` is replaced with one to `B` after `lease_count` leases. Without
    /// a waiter, an earlier request has found no permit for a background dial to `B`.
    fn replaces_connection(&mut self, lease_count: u64, has_waiter: bool) -> bool {
        let connection = Connection {
            route: RouteId(0),
            endpoint: Some(A),
            state: ConnectionState::Active,
            active: 1,
            capacity: 1,
            expires: Time::NEVER,
            since: self.now,
            lease_count,
            reserved_for: None,
            recipient: None,
            is_replaced: false,
            replacement: None,
            attempt_permits: 0,
            queue_wait: Duration::ZERO,
        };
        if !has_waiter {
            self.balancer.request_migration(B);
        }
        self.balancer.find_replacement(&mut self.set, &connection, has_waiter, self.now) == Some(B)
    }
}

#[test]
fn round_robin_uses_each_endpoint_in_turn_whatever_its_load_and_status() {
    let mut fixture = Fixture::new(RoundRobin, 3);
    fixture.add_connections(A, Group::FullyLeased, 1);
    fixture.set_condition(B, Condition::Failed(1));
    let indices = fixture.run_requests(7);
    assert!(indices.array_windows().all(|&[a, b]| b == (a + 1) % 3), "{indices:?}");
}

#[test]
fn least_loaded_prefers_the_healthier_endpoint_and_then_the_less_loaded() {
    use Condition::*;
    // `A` has the higher load.
    for (a, b, expected) in [
        (Healthy, Healthy, B),
        (Healthy, Slow(1), A),
        (Slow(1), Failed(1), A),
        (Failed(1), Slow(1), B),
        (Failed(1), Ejected, A),
    ] {
        let mut fixture = Fixture::new(LeastLoaded, 2);
        fixture.add_connections(A, Group::FullyLeased, 1);
        fixture.set_condition(A, a);
        fixture.set_condition(B, b);
        assert_eq!(fixture.run_requests(20), [expected.0; 20], "{a:?} and {b:?}");
    }
}

#[test]
fn least_loaded_draws_any_two_of_many_endpoints() {
    let mut fixture = Fixture::new(LeastLoaded, 10);
    (0..5).for_each(|n| fixture.add_connections(EndpointId(2 * n), Group::FullyLeased, 1));
    // Both are loaded with a probability of 5/10 * 4/9, so the mean is 100.
    let loaded_count = fixture.run_requests(450).iter().filter(|&index| index % 2 == 0).count();
    assert!((70..130).contains(&loaded_count), "{loaded_count} requests to loaded endpoints");
}

#[test]
fn an_endpoint_is_not_avoided_in_favor_of_an_unhealthy_one() {
    for (condition, expected) in [(Condition::Healthy, Some(B.0)), (Condition::Slow(1), None)] {
        let mut fixture = Fixture::new(LeastLoaded, 2);
        fixture.set_condition(B, condition);
        let choice = fixture.balancer.choose_other(&mut fixture.set, A, fixture.now);
        assert_eq!(choice.map(|choice| choice.preferred.0), expected);
    }
}

#[test]
fn an_endpoint_that_failed_once_gets_a_probe_after_8_choices_for_each_shard() {
    let mut fixture = Fixture::new(LeastLoaded, 2);
    fixture.set_condition(A, Condition::Failed(1));
    assert_eq!((1..99).find(|_| fixture.choose_endpoints().probe == Some(A)), Some(16));
}

#[test]
fn an_endpoint_that_another_shard_reinstates_is_used_at_once() {
    let mut fixture = Fixture::new(LeastLoaded, 2);
    fixture.add_connections(B, Group::FullyLeased, 1);
    fixture.fail_attempts(A, 5);
    assert_eq!(fixture.run_requests(1), [B.0]);
    fixture.advance_time(LATENCY);
    fixture.set[A].shared.ejection.record_success(fixture.now, fixture.now);
    assert_eq!(fixture.run_requests(1), [A.0]);
}

#[test]
fn an_endpoint_that_is_unresponsive_for_the_slow_threshold_is_avoided() {
    let mut fixture = Fixture::new(LeastLoaded, 2);
    fixture.record_success(B, LATENCY);
    fixture.add_connections(B, Group::Dialing, 2);
    fixture.add_connections(A, Group::FullyLeased, 1);
    fixture.set[A].health.record_lease(fixture.now);
    fixture.advance_time(SLOW_LATENCY - NANOSECOND);
    assert_eq!(fixture.run_requests(1), [A.0]);
    fixture.advance_time(NANOSECOND);
    assert_eq!(fixture.run_requests(1), [B.0]);
}

#[test]
fn three_slow_responses_eject_an_endpoint_unless_they_are_concurrent() {
    for (latency, interval, expected) in [
        (SLOW_LATENCY, SLOW_LATENCY, true),
        (SLOW_LATENCY, NANOSECOND, false),
        (SLOW_LATENCY - NANOSECOND, SLOW_LATENCY, false),
    ] {
        let mut fixture = Fixture::new(LeastLoaded, 2);
        fixture.record_success(B, LATENCY);
        for _ in 0..3 {
            assert!(!fixture.set[A].is_ejected());
            fixture.advance_time(interval);
            fixture.record_success(A, latency);
        }
        assert_eq!(fixture.set[A].is_ejected(), expected, "{latency:?} every {interval:?}");
    }
}

#[test]
fn at_most_half_of_the_endpoints_are_ejected_and_none_without_outlier_ejection() {
    for (outlier_ejection, endpoint_count, expected) in
        [(true, 1, 0), (true, 3, 1), (true, 4, 2), (false, 4, 0)]
    {
        let options = PoolOptions { outlier_ejection, ..PoolOptions::default() };
        let mut fixture = Fixture::with_options(options, endpoint_count);
        let ids = fixture.set.candidates().to_vec();
        ids.iter().for_each(|&id| fixture.fail_attempts(id, 5));
        let ejected_count = ids.iter().filter(|&&id| fixture.set[id].is_ejected()).count();
        assert_eq!(ejected_count, expected, "{endpoint_count} endpoints");
    }
}

#[test]
fn a_refused_ejection_is_not_tried_again_for_the_survey_interval() {
    let mut fixture = Fixture::new(LeastLoaded, 2);
    fixture.fail_attempts(A, 5);
    fixture.fail_attempts(B, 5);
    fixture.record_success(A, Duration::ZERO);
    for (elapsed, expected) in [(SURVEY_INTERVAL - NANOSECOND, false), (NANOSECOND, true)] {
        fixture.advance_time(elapsed);
        fixture.fail_attempts(B, 1);
        assert_eq!(fixture.set[B].is_ejected(), expected);
    }
}

#[test]
fn a_connection_is_unusable_if_its_endpoint_is_ejected_or_confirmed_to_be_worse() {
    use Condition::*;
    for (policy, current, preferred, expected) in [
        (LeastLoaded, Failed(1), Healthy, false),
        (LeastLoaded, Failed(2), Healthy, true),
        (LeastLoaded, Failed(2), Slow(1), true),
        (LeastLoaded, Slow(2), Slow(1), false),
        (RoundRobin, Failed(2), Healthy, false),
        (RoundRobin, Ejected, Healthy, true),
        // A new connection to the preferred endpoint would be no better.
        (LeastLoaded, Ejected, Failed(1), false),
        (LeastLoaded, Ejected, Ejected, false),
    ] {
        let mut fixture = Fixture::new(policy, 2);
        fixture.set_condition(A, current);
        fixture.set_condition(B, preferred);
        let is_unusable = fixture.balancer.is_unusable(&fixture.set, A, B);
        assert_eq!(is_unusable, expected, "{policy:?}: {current:?} against {preferred:?}");
    }
}

#[test]
fn a_background_dial_needs_8_steady_requests_or_a_concurrent_one() {
    for (policy, is_concurrent, interval, expected) in [
        (LeastLoaded, false, CREDIT_LIFETIME - NANOSECOND, Some(8)),
        (LeastLoaded, false, CREDIT_LIFETIME, None),
        (LeastLoaded, true, CREDIT_LIFETIME, Some(1)),
        (RoundRobin, false, LATENCY, Some(8)),
        (FirstAddress, true, LATENCY, None),
    ] {
        let mut fixture = Fixture::new(policy, 2);
        let request_count = (1..20).find(|_| {
            fixture.advance_time(interval);
            fixture.choose_endpoints();
            fixture.starts_dial(is_concurrent)
        });
        assert_eq!(request_count, expected, "{policy:?}, a request every {interval:?}");
    }
}

#[test]
fn granted_credit_allows_one_background_dial_which_costs_4_requests() {
    let mut fixture = Fixture::new(LeastLoaded, 2);
    fixture.balancer.grant_credit(fixture.now);
    assert!(fixture.starts_dial(false));
    fixture.balancer.record_background_dial();
    fixture.run_requests(3);
    assert!(!fixture.starts_dial(false));
    fixture.run_requests(1);
    assert!(fixture.starts_dial(false));
}

#[test]
fn an_endpoint_with_no_free_slot_gets_one_dial_and_another_for_every_8_connections() {
    for (group, open_count, dial_count, expected) in [
        (Group::Idle, 1, 0, false),
        (Group::PartlyLeased, 1, 0, false),
        (Group::FullyLeased, 1, 0, true),
        (Group::FullyLeased, 7, 1, false),
        (Group::FullyLeased, 8, 1, true),
        (Group::FullyLeased, 8, 2, false),
    ] {
        let mut fixture = Fixture::new(LeastLoaded, 2);
        fixture.add_connections(A, group, open_count);
        fixture.add_connections(A, Group::Dialing, dial_count);
        let needs_dial = needs_dial(&fixture.set[A], fixture.now);
        assert_eq!(needs_dial, expected, "{open_count} connections, {dial_count} dials");
    }
}

#[test]
fn a_failed_attempt_suspends_background_dials_for_the_backoff() {
    let mut fixture = Fixture::new(LeastLoaded, 2);
    fixture.fail_attempts(A, 1);
    assert!(!needs_dial(&fixture.set[A], fixture.now + DIAL_BACKOFF - NANOSECOND));
    assert!(needs_dial(&fixture.set[A], fixture.now + DIAL_BACKOFF));
}

#[test]
fn a_connection_moves_if_its_endpoint_has_over_a_quarter_more_plus_one_here_and_on_all_shards() {
    // The connections to `A` and `B`, on this shard and on the other.
    for (local_counts, remote_counts, expected) in [
        ([2, 1], [0, 0], false),
        ([3, 1], [0, 0], true),
        ([11, 8], [0, 0], false),
        ([12, 8], [0, 0], true),
        ([3, 1], [0, 1], false),
        ([2, 1], [9, 0], false),
        // With no connection to `B` here, only the totals count.
        ([1, 0], [1, 1], false),
        ([1, 0], [2, 1], true),
    ] {
        let mut fixture = Fixture::new(LeastLoaded, 2);
        for id in [A, B] {
            fixture.add_connections(id, Group::FullyLeased, local_counts[id.0]);
            fixture.set[id].shared.publish(1, 0, remote_counts[id.0]);
        }
        let is_replaced = fixture.replaces_connection(1, false);
        assert_eq!(is_replaced, expected, "{local_counts:?} and {remote_counts:?}");
    }
}

#[test]
fn an_only_connection_moves_to_an_unused_endpoint_at_once_and_to_another_after_64_leases() {
    for (is_used, lease_count, expected) in [(false, 1, true), (true, 63, false), (true, 64, true)]
    {
        let mut fixture = Fixture::new(LeastLoaded, 2);
        fixture.add_connections(A, Group::FullyLeased, 1);
        if is_used {
            fixture.set[B].shared.latency(1).record(RequestOutcome::Success, LATENCY);
        }
        assert_eq!(
            fixture.replaces_connection(lease_count, false),
            expected,
            "{lease_count} leases"
        );
    }
}

#[test]
fn an_only_connection_moves_at_most_once_in_the_survey_interval() {
    let mut fixture = Fixture::new(LeastLoaded, 2);
    fixture.add_connections(A, Group::FullyLeased, 1);
    let results = [Duration::ZERO, SURVEY_INTERVAL - NANOSECOND, NANOSECOND].map(|elapsed| {
        fixture.advance_time(elapsed);
        fixture.replaces_connection(1, false)
    });
    assert_eq!(results, [true, false, true]);
}

#[test]
fn a_waiter_gets_a_connection_to_an_ejected_endpoint_only_as_a_probe() {
    let mut fixture = Fixture::new(LeastLoaded, 2);
    fixture.add_connections(A, Group::FullyLeased, 1);
    fixture.set_condition(A, Condition::Ejected);
    assert!(fixture.replaces_connection(1, true));
    fixture.advance_time(Duration::from_secs(1));
    assert!(!fixture.replaces_connection(1, true));
}

#[test]
fn a_connection_is_replaced_for_a_probe_even_if_the_counts_are_balanced() {
    let mut fixture = Fixture::new(LeastLoaded, 2);
    fixture.add_connections(A, Group::FullyLeased, 1);
    fixture.set[B].shared.publish(1, 0, 1);
    fixture.set_condition(B, Condition::Ejected);
    assert!(!fixture.replaces_connection(1, true));
    fixture.advance_time(Duration::from_secs(1));
    assert!(fixture.replaces_connection(1, true));
}
