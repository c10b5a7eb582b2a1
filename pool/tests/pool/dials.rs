//! Parallel attempts, and dials that are abandoned or stale.

use std::time::Duration;

use ringfetch_pool::ConnectionState::Dialing;
use ringfetch_pool::{EvictionReason, PoolOptions};

use crate::simulator::{RequestOutcome, Simulator};

const SECOND: Duration = Duration::from_secs(1);

fn create_simulator(shard_count: usize, total: usize, per_route: usize) -> Simulator {
    let options = PoolOptions { load_shedding: true, ..PoolOptions::default() };
    Simulator::new(shard_count, total, per_route, 10).with_options(options)
}

#[test]
fn each_parallel_attempt_holds_a_permit_until_the_dial_ends() {
    for (total, per_route) in [(3, 9), (9, 3)] {
        for end_dial in [Simulator::advance_socket, Simulator::fail_socket, Simulator::close_socket]
        {
            let mut simulator = create_simulator(1, total, per_route);
            simulator.submit_request(0, "a");
            let dial = simulator.find_socket(Dialing).unwrap();
            assert_eq!([(); 3].map(|()| simulator.reserve_attempt(dial)), [true, true, false]);
            simulator.submit_requests(0, "a", 3);
            assert_eq!(simulator.dial_count, 1);
            simulator.release_attempt(dial);
            assert_eq!(simulator.dial_count, 2);
            end_dial(&mut simulator, dial);
            assert_eq!(simulator.sockets.len(), 3);
        }
    }
}

#[test]
fn a_dial_with_no_waiter_is_evicted_before_an_idle_connection() {
    for shard in [0, 1] {
        let mut simulator = create_simulator(2, 2, 2);
        simulator.submit_request(0, "idle");
        simulator.finish_all_requests();
        let request = simulator.submit_request(0, "unreachable");
        simulator.cancel_request(request);
        simulator.advance_time(SECOND);
        simulator.submit_request(shard, "new");
        while !simulator.messages.is_empty() {
            simulator.deliver_message(0);
        }
        assert_eq!(
            (&simulator.evictions[..], simulator.dial_count),
            (&[EvictionReason::Abandoned][..], 3)
        );
    }
}

#[test]
fn a_dial_is_evicted_once_its_waiter_leaves_and_it_is_no_longer_new() {
    let mut simulator = create_simulator(1, 1, 1);
    let abandoned = simulator.submit_request(0, "unreachable");
    let waiter = simulator.submit_request(0, "healthy");
    simulator.cancel_request(abandoned);
    assert!(simulator.evictions.is_empty());
    simulator.advance_time(SECOND / 4);
    assert_eq!(simulator.evictions, [EvictionReason::Abandoned]);
    simulator.advance_time(SECOND);
    simulator.submit_request(0, "third");
    simulator.run_until_quiescent();
    assert_eq!(
        (simulator.get_outcome(waiter), simulator.evictions.len()),
        (RequestOutcome::Served, 1)
    );
}

#[test]
fn a_new_request_restarts_a_stale_dial_at_most_once_a_second() {
    let mut simulator = create_simulator(1, 1, 1);
    let counts = [0, 999, 1, 0, 999, 1].map(|elapsed| {
        simulator.advance_time(Duration::from_millis(elapsed));
        simulator.submit_request(0, "a");
        simulator.redial_count
    });
    assert_eq!(counts, [0, 0, 1, 1, 1, 2]);
}

#[test]
fn a_dial_is_evicted_if_the_other_dials_suffice_for_the_requests() {
    for (shard, route) in [(0, "new"), (1, "new"), (1, "slow")] {
        let mut simulator = create_simulator(2, 2, 2);
        let requests = simulator.submit_requests(0, "slow", 2);
        simulator.cancel_request(requests[0]);
        simulator.advance_time(SECOND);
        simulator.submit_requests(shard, route, 2);
        while !simulator.messages.is_empty() {
            simulator.deliver_message(0);
        }
        assert_eq!(simulator.evictions, [EvictionReason::Abandoned], "{route} on shard {shard}");
    }
}
