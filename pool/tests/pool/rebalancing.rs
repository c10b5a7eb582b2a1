//! How connections, dials and waiters follow a route's endpoints.

use std::net::SocketAddr;
use std::time::Duration;

use ringfetch_pool::ConnectionState::{Active, Dialing, Draining};
use ringfetch_pool::{AcquireOptions, Balancing, EvictionReason, PoolOptions, Refusal, Time};

use crate::simulator::RequestOutcome::{Queued, Refused, Served};
use crate::simulator::{DNS_TTL, Simulator};

fn create_address(port: u16) -> SocketAddr {
    SocketAddr::from(([127, 0, 0, 1], port))
}

/// Two shards, on which every name resolves to port 1.
fn create_simulator(limit: usize, max_waiters: usize) -> Simulator {
    let options = PoolOptions { balancing: Balancing::RoundRobin, ..PoolOptions::default() };
    let mut simulator = Simulator::new(2, limit, limit, max_waiters).with_options(options);
    simulator.addresses = vec![create_address(1)];
    simulator
}

/// Changes the addresses of route `a` on shard 0. The resulting actions are not polled yet.
fn set_ports(simulator: &mut Simulator, ports: &[u16]) {
    simulator.addresses = ports.iter().copied().map(create_address).collect();
    simulator.pools[0].set_endpoints("a", &simulator.addresses, Time::NEVER, simulator.now);
}

/// Returns each endpoint's port and number of open connections.
fn list_endpoints(simulator: &Simulator) -> Vec<(u16, usize)> {
    let endpoints = simulator.limits.snapshot().remove(0).endpoints;
    endpoints.iter().map(|endpoint| (endpoint.address.port(), endpoint.open)).collect()
}

#[test]
fn a_few_requests_cause_a_background_dial_only_if_they_are_concurrent() {
    for (is_concurrent, expected) in [(false, 1), (true, 2)] {
        let mut simulator = create_simulator(9, 0).with_capacity(10);
        set_ports(&mut simulator, &[1, 2]);
        for _ in 0..3 {
            simulator.submit_request(0, "a");
            match is_concurrent {
                true => simulator.run_until_quiescent(),
                false => simulator.finish_all_requests(),
            }
        }
        assert_eq!(simulator.dial_count, expected);
    }
}

#[test]
fn at_the_limit_a_new_endpoint_gets_the_permit_of_a_released_connection() {
    let mut simulator = create_simulator(2, 0);
    simulator.submit_requests(0, "a", 2);
    simulator.finish_all_requests();
    set_ports(&mut simulator, &[1, 2]);
    for _ in 0..2 {
        simulator.submit_request(0, "a");
        simulator.finish_request();
    }
    assert_eq!(list_endpoints(&simulator), [(1, 1), (2, 1)]);
    assert_eq!(simulator.evictions, [EvictionReason::Rebalanced]);
}

#[test]
fn a_removed_endpoint_is_forgotten_once_its_dial_reaches_another_address() {
    let mut simulator = create_simulator(1, 0);
    simulator.submit_request(0, "a");
    set_ports(&mut simulator, &[2]);
    assert_eq!(list_endpoints(&simulator), [(1, 0), (2, 0)]);
    let (_, dial) = simulator.find_socket(Dialing).unwrap();
    simulator.pools[0].set_connection_address(dial, create_address(2));
    assert_eq!(list_endpoints(&simulator), [(2, 0)]);
}

#[test]
fn a_request_that_may_not_wait_gets_the_permit_of_a_closing_connection_only_if_it_is_replaced() {
    for (is_replaced, expected) in [(true, Served), (false, Refused(Refusal::Waiters(0)))] {
        let mut simulator = create_simulator(1, 0);
        simulator.submit_request(0, "a");
        simulator.finish_request();
        match is_replaced {
            true => set_ports(&mut simulator, &[2]),
            false => simulator.pools[0].close_idle(None, simulator.now, simulator.now),
        }
        let request = simulator.submit_request(0, "a");
        simulator.run_until_quiescent();
        assert_eq!(simulator.get_outcome(request), expected);
    }
}

#[test]
fn a_route_without_multiplexing_does_not_keep_the_permit_of_a_replaced_connection() {
    let mut simulator = create_simulator(2, 0);
    simulator.submit_requests(0, "a", 2);
    simulator.finish_request();
    set_ports(&mut simulator, &[2]);
    simulator.advance_time(Duration::ZERO);
    simulator.submit_request(1, "a");
    assert_eq!((simulator.dial_count, simulator.messages.len()), (3, 0));
}

#[test]
fn a_waiter_that_avoids_the_endpoint_of_a_released_connection_yields_it_to_the_next_one() {
    let avoid = Some(create_address(1));
    for (avoided, expected) in [
        ([None, None], [Served, Queued]),
        ([avoid, None], [Queued, Served]),
        ([avoid, avoid], [Served, Queued]),
    ] {
        let mut simulator = create_simulator(1, 2);
        simulator.submit_request(0, "a");
        let waiters = avoided.map(|avoid| {
            let options = AcquireOptions { avoid, ..AcquireOptions::default() };
            simulator.submit_with_options(0, "a", options)
        });
        simulator.finish_request();
        assert_eq!(waiters.map(|request| simulator.get_outcome(request)), expected, "{avoided:?}");
    }
}

#[test]
fn an_adopted_connection_brings_its_address_list_only_if_that_is_newer() {
    let (origin_refresh_at, nanosecond) = (Time::ZERO + DNS_TTL, Duration::from_nanos(1));
    // A connection drains if its address is not in the list that the shard ends up with.
    for (refresh_at, expected) in [
        (origin_refresh_at - nanosecond, Active),
        (origin_refresh_at, Draining),
        (origin_refresh_at + nanosecond, Draining),
    ] {
        let mut simulator = create_simulator(1, 0);
        simulator.submit_request(0, "a");
        simulator.finish_request();
        simulator.submit_request(1, "a");
        simulator.pools[1].set_endpoints("a", &[create_address(2)], refresh_at, simulator.now);
        simulator.run_until_quiescent();
        assert!(simulator.find_socket(expected).is_some(), "refresh_at {refresh_at:?}");
    }
}
