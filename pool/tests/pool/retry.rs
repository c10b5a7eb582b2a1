//! A request that is retried on a dial of its own.

use ringfetch_pool::ConnectionState::{Active, Dialing, Idle};
use ringfetch_pool::{Action, RequestId};

use crate::simulator::RequestOutcome::{DialFailed, Queued, Served};
use crate::simulator::{Simulator, SocketKey};

/// Leases `request_count` slots, then retries the first request. Returns it and its dial.
fn start_retry(simulator: &mut Simulator, request_count: usize) -> (usize, SocketKey) {
    simulator.submit_requests(0, "a", request_count);
    simulator.run_until_quiescent();
    let request = simulator.retry_request(simulator.find_socket(Active).unwrap());
    (request, (0, simulator.pools[0].get_dial(RequestId(request)).unwrap()))
}

#[test]
fn retry_issues_a_dial_and_reports_the_request_as_dialing() {
    let mut simulator = Simulator::new(1, 1, 1, 0);
    let id = RequestId(simulator.submit_request(0, "a"));
    simulator.run_until_quiescent();
    let (_, connection) = simulator.find_socket(Active).unwrap();
    let pool = &mut simulator.pools[0];
    pool.retry(id, connection, simulator.now);
    assert!(
        matches!(pool.poll_action(), Some(Action::Dial { request, .. }) if request == Some(id))
    );
    assert!(matches!(pool.poll_action(), Some(Action::Dialing { request }) if request == id));
    assert!(pool.poll_action().is_none());
}

#[test]
fn a_retried_request_takes_no_other_connection() {
    let mut simulator = Simulator::new(1, 2, 2, 0);
    let (request, dial) = start_retry(&mut simulator, 2);
    simulator.advance_socket(simulator.find_socket(Active).unwrap());
    assert_eq!((simulator.get_outcome(request), simulator.get_occupancy().available), (Queued, 1));
    simulator.advance_socket(dial);
    assert_eq!(simulator.sockets[&dial].requests, [request]);
}

#[test]
fn a_retried_request_is_served_before_a_full_queue() {
    let mut simulator = Simulator::new(1, 1, 1, 2);
    let (request, dial) = start_retry(&mut simulator, 3);
    simulator.advance_socket(dial);
    assert_eq!((simulator.get_outcome(request), simulator.get_occupancy().pending), (Served, 2));
}

#[test]
fn a_failed_dial_fails_its_retried_request_and_no_waiter() {
    let mut simulator = Simulator::new(1, 1, 1, 2);
    let (request, dial) = start_retry(&mut simulator, 2);
    simulator.fail_socket(dial);
    assert_eq!(
        (simulator.get_outcome(request), simulator.count_outcomes(DialFailed)),
        (DialFailed, 1)
    );
}

#[test]
fn a_reserved_dial_that_times_out_is_replaced() {
    let mut simulator = Simulator::new(1, 1, 1, 2);
    let (request, dial) = start_retry(&mut simulator, 2);
    simulator.close_socket(dial);
    simulator.run_until_quiescent();
    assert_eq!((simulator.get_outcome(request), simulator.dial_count), (Served, 3));
}

#[test]
fn cancelling_a_retried_request_gives_its_dial_to_the_queue() {
    let mut simulator = Simulator::new(1, 1, 1, 2);
    let (request, dial) = start_retry(&mut simulator, 2);
    simulator.cancel_request(request);
    assert_eq!(simulator.pools[0].get_dial(RequestId(1)), Some(dial.1));
    simulator.advance_socket(dial);
    assert_eq!((simulator.get_outcome(1), simulator.dial_count), (Served, 2));
}

#[test]
fn a_retried_request_waits_for_a_slot_on_its_new_connection() {
    let mut simulator = Simulator::new(1, 5, 5, 0).with_capacity(3);
    let (request, dial) = start_retry(&mut simulator, 3);
    simulator.server_capacity = 0;
    simulator.advance_socket(dial);
    assert_eq!([Idle, Dialing].map(|state| simulator.find_socket(state)), [Some(dial), None]);
    assert_eq!(simulator.pools[0].get_dial(RequestId(request)), None);
    simulator.set_capacity(dial, 3);
    assert_eq!(simulator.get_outcome(request), Served);
}

#[test]
fn only_the_retried_request_has_a_reserved_dial() {
    let mut simulator = Simulator::new(1, 1, 1, 2);
    let (request, _) = start_retry(&mut simulator, 2);
    let actual =
        [request, request + 1].map(|id| simulator.pools[0].is_dial_reserved(RequestId(id)));
    assert_eq!(actual, [true, false]);
}
