//! A displacement that reaches its shard after the victim's queue has changed.

use ringfetch_pool::{PoolOptions, Refusal, ShedReason};

use crate::simulator::{RequestOutcome, Simulator};

const DISPLACED: RequestOutcome = RequestOutcome::Refused(Refusal::Shed(ShedReason::Displaced));
const MAX_WAITERS: usize = 5;

/// The routes `long` and `short` are at their limit of 1, and the total limit allows one more.
fn create_simulator() -> Simulator {
    let options = PoolOptions { load_shedding: true, ..PoolOptions::default() };
    let mut simulator = Simulator::new(3, 3, 1, MAX_WAITERS).with_options(options);
    simulator.submit_request(0, "long");
    simulator.submit_request(2, "short");
    simulator.run_until_quiescent();
    simulator
}

#[test]
fn a_waiter_is_displaced_only_if_its_queue_is_still_longer_by_two() {
    for (cancel_count, expected) in [(1, 1), (2, 0)] {
        let mut simulator = create_simulator();
        let waiters = simulator.submit_requests(0, "long", 4);
        // The first reaches `MAX_WAITERS`, and the second sends the displacement.
        simulator.submit_requests(2, "short", 2);
        waiters[..cancel_count].iter().for_each(|&request| simulator.cancel_request(request));
        simulator.run_until_quiescent();
        assert_eq!(simulator.count_outcomes(DISPLACED), expected);
        simulator.submit_requests(0, "long", MAX_WAITERS);
        assert_eq!(simulator.get_occupancy().pending, MAX_WAITERS);
    }
}

#[test]
fn a_waiter_that_has_exchanged_its_waiter_permit_for_a_claim_is_not_displaced() {
    let mut simulator = create_simulator();
    simulator.submit_request(1, "idle");
    simulator.run_until_quiescent();
    simulator.advance_socket(*simulator.sockets.keys().find(|key| key.0 == 1).unwrap());
    let waiter = simulator.submit_request(0, "long");
    simulator.submit_requests(1, "long", 4);
    simulator.submit_request(2, "short");
    // A higher limit lets `waiter` claim the permit of the idle connection.
    simulator.limits.set_max_for_route("long", 2);
    simulator.pools[0].handle_limits_changed(simulator.now);
    simulator.run_until_quiescent();
    assert_eq!(simulator.get_outcome(waiter), RequestOutcome::Served);
}
