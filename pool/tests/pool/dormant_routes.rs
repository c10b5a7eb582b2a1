//! What a shard remembers of a route that has no connection.

use std::net::SocketAddr;
use std::time::Duration;

use ringfetch_pool::{ConnectionId, PoolOptions, Time};

use crate::simulator::{Simulator, TestPool};

const GENERATION_SIZE: usize = 128;
const GENERATION_AGE: Duration = Duration::from_secs(30);

fn create_pool(load_shedding: bool, adaptive_limit: bool) -> TestPool {
    let options = PoolOptions { load_shedding, adaptive_limit, ..PoolOptions::default() };
    Simulator::new(1, 1, 1, 0).with_options(options).pools.remove(0)
}

/// Starts and closes a dial of `route`, and returns whether the pool still had its addresses.
fn use_route(pool: &mut TestPool, route: &str, address_count: u16, now: Time) -> bool {
    pool.warm(route, 1, now);
    while pool.poll_action().is_some() {}
    let is_remembered = !pool.get_dial_addresses(ConnectionId(0)).is_empty();
    let addresses = (1..=address_count).map(|port| SocketAddr::from(([127, 0, 0, 1], port)));
    pool.set_endpoints(route, &Vec::from_iter(addresses), Time::NEVER, now);
    pool.handle_closed(ConnectionId(0), now);
    assert!(pool.is_empty());
    is_remembered
}

#[test]
fn an_unused_route_is_remembered_only_if_an_algorithm_has_state_for_it() {
    for case @ (load_shedding, adaptive_limit, address_count, expected) in [
        (false, false, 1, false),
        (true, false, 1, true),
        (false, true, 1, true),
        (false, false, 2, true),
    ] {
        let mut pool = create_pool(load_shedding, adaptive_limit);
        let actual = [(); 2].map(|()| use_route(&mut pool, "a", address_count, Time::ZERO));
        assert_eq!(actual, [false, expected], "{case:?}");
    }
}

#[test]
fn an_unused_route_is_forgotten_after_two_full_generations() {
    let mut pool = create_pool(true, false);
    for index in 0..=2 * GENERATION_SIZE {
        use_route(&mut pool, &index.to_string(), 1, Time::ZERO);
    }
    let actual = [GENERATION_SIZE - 1, GENERATION_SIZE]
        .map(|index| use_route(&mut pool, &index.to_string(), 1, Time::ZERO));
    assert_eq!(actual, [false, true]);
}

#[test]
fn an_unused_route_is_forgotten_after_two_generations_of_30_s() {
    let second_end = Time::ZERO + 2 * GENERATION_AGE;
    for (now, expected) in [(second_end - Duration::from_nanos(1), true), (second_end, false)] {
        let mut pool = create_pool(true, false);
        use_route(&mut pool, "a", 1, Time::ZERO);
        use_route(&mut pool, "b", 1, Time::ZERO + GENERATION_AGE);
        use_route(&mut pool, "c", 1, now);
        assert_eq!(use_route(&mut pool, "a", 1, now), expected);
    }
}
