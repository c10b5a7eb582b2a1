//! Hung requests, whose permits do not count towards their shard's share of a route.

use std::time::Duration;

use ringfetch_pool::RequestOutcome::Success;
use ringfetch_pool::{ConnectionId, PoolOptions, Time};

use crate::simulator::Simulator;

const LATENCY: Duration = Duration::from_millis(8);
/// Four service times, each 1.25 times [`LATENCY`].
const STALL_TIME: Duration = Duration::from_millis(40);

/// Two shards have two leases and a queue each. Shard 0 has had no response for `elapsed`.
fn create_simulator(elapsed: Duration) -> Simulator {
    let options = PoolOptions { load_shedding: true, ..PoolOptions::default() };
    let mut simulator = Simulator::new(2, 4, 4, 10).with_options(options);
    [1, 1, 0, 0].into_iter().for_each(|shard| _ = simulator.submit_request(shard, "a"));
    simulator.run_until_quiescent();
    simulator.now = Time::ZERO + LATENCY;
    simulator.record_outcome((1, ConnectionId(0)), Success, LATENCY);
    (0..2).for_each(|shard| _ = simulator.submit_requests(shard, "a", 5));
    simulator.advance_time(elapsed - LATENCY);
    simulator
}

/// Ends a lease on shard 1, and returns each shard's number of leases.
fn finish_and_count_leases(simulator: &mut Simulator) -> [usize; 2] {
    simulator.finish_request();
    [0, 1].map(|shard| simulator.limits.snapshot()[0].shards[shard].leased)
}

#[test]
fn a_shard_with_no_response_for_four_service_times_gets_another_permit() {
    let mut simulator = create_simulator(STALL_TIME - Duration::from_millis(1));
    assert_eq!(finish_and_count_leases(&mut simulator), [2, 2]);

    let mut simulator = create_simulator(STALL_TIME);
    simulator.submit_request(0, "a");
    assert_eq!(simulator.pools[0].poll_timeout(), Time::NEVER, "no lease is left to stall");
    assert_eq!(finish_and_count_leases(&mut simulator), [3, 1]);
}

#[test]
fn the_permit_of_a_stalled_request_counts_again_after_its_response() {
    let mut simulator = create_simulator(STALL_TIME);
    simulator.record_outcome((0, ConnectionId(0)), Success, STALL_TIME);
    simulator.advance_socket((0, ConnectionId(0)));
    assert_eq!(finish_and_count_leases(&mut simulator), [2, 2]);
}
