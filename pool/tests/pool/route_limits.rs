//! Limits that change at run time: a lowered one, the adaptive limit and the isolation quota.

use std::net::SocketAddr;
use std::time::Duration;

use ringfetch_pool::ConnectionState::{Active, Dialing};
use ringfetch_pool::RequestOutcome::{self, Success, Timeout};
use ringfetch_pool::{EvictionReason, Pool, PoolOptions, Time};

use crate::simulator::Simulator;

const LATENCY: Duration = Duration::from_millis(8);
const MILLISECOND: Duration = Duration::from_millis(1);
const INITIAL_LIMIT: usize = 16;

fn lower_total_limit(simulator: &mut Simulator, total: usize) {
    simulator.limits.set_max_total(total);
    simulator.call_each_pool(Pool::handle_limits_changed);
}

#[test]
fn above_a_lowered_limit_a_released_slot_serves_no_waiter() {
    for capacity in [1, 10] {
        let mut simulator = Simulator::new(1, 3, 9, 5).with_capacity(capacity);
        simulator.submit_requests(0, "a", 5);
        simulator.run_until_quiescent();
        lower_total_limit(&mut simulator, 2);
        let counts = [(); 2].map(|()| {
            simulator.finish_request();
            (simulator.get_occupancy().leased, simulator.get_occupancy().pending)
        });
        assert_eq!(counts, [(2, 2), (2, 1)], "capacity {capacity}");
    }
}

#[test]
fn above_a_lowered_limit_a_new_connection_with_capacity_0_closes_unless_it_is_reserved() {
    for (is_reserved, expected) in [(false, &[EvictionReason::OverLimit][..]), (true, &[])] {
        let mut simulator = Simulator::new(1, 2, 2, 5);
        simulator.submit_request(0, "a");
        simulator.run_until_quiescent();
        simulator.submit_request(0, "a");
        if is_reserved {
            simulator.run_until_quiescent();
            simulator.retry_request(simulator.find_socket(Active).unwrap());
        }
        lower_total_limit(&mut simulator, 1);
        simulator.server_capacity = 0;
        simulator.advance_socket(simulator.find_socket(Dialing).unwrap());
        assert_eq!((&simulator.evictions[..], simulator.get_occupancy().leased), (expected, 1));
    }
}

/// Route `a` has leased all of its initial adaptive limit, and has as many waiters.
fn create_adaptive_route(address_count: u16) -> Simulator {
    let options = PoolOptions { adaptive_limit: true, ..PoolOptions::default() };
    let mut simulator = Simulator::new(1, 99, 99, 99).with_options(options);
    let create_address = |port| SocketAddr::from(([127, 0, 0, 1], port));
    simulator.addresses = (1..=address_count).map(create_address).collect();
    simulator.submit_requests(0, "a", 2 * INITIAL_LIMIT);
    simulator.run_until_quiescent();
    simulator.advance_time(LATENCY);
    simulator
}

/// Reports an outcome for each of `count` leases, and returns the adaptive limit. No lease ends.
fn record_outcomes(
    simulator: &mut Simulator,
    count: usize,
    outcome: RequestOutcome,
    latency: Duration,
) -> usize {
    for key in Vec::from_iter(simulator.sockets.keys().copied().take(count)) {
        simulator.advance_time(MILLISECOND);
        simulator.record_outcome(key, outcome, latency);
    }
    simulator.limits.snapshot()[0].adaptive_limit.unwrap()
}

#[test]
fn waiters_dial_as_soon_as_the_adaptive_limit_rises() {
    for address_count in [1, 2] {
        let mut simulator = create_adaptive_route(address_count);
        let limit = record_outcomes(&mut simulator, INITIAL_LIMIT, Success, LATENCY);
        assert_eq!([limit, simulator.dial_count], [INITIAL_LIMIT * 3 / 2; 2]);
    }
}

#[test]
fn timeouts_lower_the_adaptive_limit_unless_they_are_shorter_than_the_mean_latency() {
    let shorter = LATENCY - Duration::from_nanos(1);
    for (timeout, expected) in [(LATENCY, INITIAL_LIMIT / 2), (shorter, INITIAL_LIMIT)] {
        let mut simulator = create_adaptive_route(1);
        record_outcomes(&mut simulator, 1, Success, LATENCY);
        assert_eq!(record_outcomes(&mut simulator, INITIAL_LIMIT - 1, Timeout, timeout), expected);
    }
}

/// A hung route holds all but the reserve of 2. Route `a` has one lease, and a waiter at its quota.
fn create_route_at_quota(adaptive_limit: bool) -> Simulator {
    let options = PoolOptions { adaptive_limit, ..PoolOptions::default() };
    let mut simulator = Simulator::new(1, 8, 6, 5).with_options(options);
    simulator.limits.set_isolates_routes(true);
    simulator.submit_requests(0, "hung", 6);
    simulator.submit_request(0, "a");
    simulator.run_until_quiescent();
    assert_eq!(simulator.pools[0].poll_timeout(), Time::NEVER, "no request waits yet");
    simulator.submit_request(0, "a");
    assert_eq!(simulator.get_occupancy().pending, 1);
    simulator
}

#[test]
fn a_waiter_at_the_isolation_quota_dials_as_soon_as_its_route_responds() {
    for adaptive_limit in [false, true] {
        let mut simulator = create_route_at_quota(adaptive_limit);
        let (&key, _) = simulator.sockets.iter().find(|(_, socket)| *socket.route == *"a").unwrap();
        simulator.record_outcome(key, Success, LATENCY);
        assert_eq!(simulator.get_occupancy().connecting, 1, "adaptive_limit: {adaptive_limit}");
    }
}

#[test]
fn a_waiter_checks_the_isolation_quota_again_after_50_ms() {
    let mut simulator = create_route_at_quota(false);
    // Two idle connections raise the quota to 2.
    (0..2).for_each(|_| _ = simulator.finish_request());
    let dial_counts = [49, 1].map(|elapsed_ms| {
        simulator.advance_time(MILLISECOND * elapsed_ms);
        simulator.get_occupancy().connecting
    });
    assert_eq!(dial_counts, [0, 1]);
}
