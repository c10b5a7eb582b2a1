//! Exclusive dials, for requests that cannot use their route's other connections.

use ringfetch_pool::ConnectionState::{Active, Dialing, Idle};
use ringfetch_pool::EvictionReason;

use crate::simulator::{RequestOutcome, Simulator};

#[test]
fn an_exclusive_connection_serves_one_request_and_closes() {
    let mut simulator = Simulator::new(1, 9, 9, 9).with_capacity(4);
    simulator.submit_request(0, "a");
    simulator.finish_all_requests();
    let upgrade = simulator.submit_upgrade(0, "a");
    simulator.finish_all_requests();
    assert_eq!((simulator.get_outcome(upgrade), simulator.dial_count), (RequestOutcome::Served, 2));
    assert_eq!(simulator.evictions, [EvictionReason::Drained]);
    // Its one slot is not taken for the route's capacity, so 8 requests need only one more dial.
    assert!(simulator.find_socket(Idle).is_some());
    simulator.submit_requests(0, "a", 8);
    assert_eq!(simulator.dial_count, 3);
}

#[test]
fn at_the_limit_a_request_moves_with_the_permit_of_its_slot_or_of_its_connection() {
    for (lease_count, socket_count) in [(3, 2), (1, 1)] {
        let mut simulator = Simulator::new(1, lease_count, 9, 9).with_capacity(4);
        simulator.submit_requests(0, "a", lease_count);
        simulator.run_until_quiescent();
        let waiter = simulator.submit_request(0, "a");
        let upgrade = simulator.move_to_exclusive_dial(simulator.find_socket(Active).unwrap());
        simulator.run_until_quiescent();
        assert_eq!(simulator.sockets.len(), socket_count);
        let outcomes = [upgrade, waiter].map(|request| simulator.get_outcome(request));
        assert_eq!(outcomes, [RequestOutcome::Served, RequestOutcome::Queued]);
    }
}

#[test]
fn a_waiter_never_gets_the_exclusive_dial_of_a_cancelled_request() {
    let mut simulator = Simulator::new(1, 1, 1, 9);
    let upgrade = simulator.submit_upgrade(0, "a");
    let waiter = simulator.submit_request(0, "a");
    simulator.cancel_request(upgrade);
    simulator.advance_socket(simulator.find_socket(Dialing).unwrap());
    assert_eq!(simulator.evictions, [EvictionReason::Drained]);
    simulator.run_until_quiescent();
    assert_eq!((simulator.get_outcome(waiter), simulator.dial_count), (RequestOutcome::Served, 2));
}

#[test]
fn an_exclusive_dial_returns_the_permits_of_its_parallel_attempts_when_it_connects() {
    let mut simulator = Simulator::new(1, 2, 2, 9);
    simulator.submit_upgrade(0, "a");
    let dial = simulator.find_socket(Dialing).unwrap();
    assert!(simulator.reserve_attempt(dial));
    simulator.submit_request(0, "a");
    assert_eq!(simulator.dial_count, 1);
    simulator.advance_socket(dial);
    assert_eq!(simulator.dial_count, 2);
}
