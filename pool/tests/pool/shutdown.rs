//! A shard that terminates while the others continue.

use ringfetch_pool::ConnectionState::{Active, Detaching};
use ringfetch_pool::{AcquireOptions, Action, ConnectionId, Pool, Refusal, RequestId, Time};

use crate::simulator::RequestOutcome::{Refused, Served};
use crate::simulator::Simulator;

/// Shard 0 has the client's only permit, in an idle connection to route `a`.
fn create_idle_holder() -> Simulator {
    let mut simulator = Simulator::new(2, 1, 1, 5);
    simulator.submit_request(0, "a");
    simulator.finish_request();
    simulator
}

#[test]
fn shut_down_wakes_the_waiters_of_other_shards() {
    for route in ["a", "b"] {
        let mut simulator = Simulator::new(2, 3, 3, 5).with_capacity(10);
        simulator.submit_requests(0, "a", 5);
        simulator.submit_requests(1, route, 3);
        simulator.shut_down_shard(0);
        simulator.run_until_quiescent();
        assert_eq!((simulator.count_outcomes(Served), simulator.get_occupancy().pending), (3, 0));
    }
}

#[test]
fn a_pool_that_is_shut_down_never_dials() {
    let mut simulator = Simulator::new(1, 5, 5, 5);
    simulator.pools[0].acquire(RequestId(9), "a", AcquireOptions::default(), Time::ZERO);
    simulator.shut_down_shard(0);
    simulator.call_each_pool(|pool, now| pool.warm("a", 1, now));
    let request = simulator.submit_request(0, "a");
    assert_eq!(simulator.get_outcome(request), Refused(Refusal::Waiters(0)));
    assert_eq!((simulator.dial_count, simulator.pools[0].poll_timeout()), (0, Time::NEVER));
}

#[test]
fn a_claim_is_answered_whenever_its_holder_shuts_down() {
    for delivered_count in [0, 1] {
        let mut simulator = create_idle_holder();
        let request = simulator.submit_request(1, "a");
        (0..delivered_count).for_each(|_| simulator.deliver_message(0));
        simulator.shut_down_shard(0);
        simulator.run_until_quiescent();
        assert_eq!(simulator.get_outcome(request), Served);
        assert_eq!(simulator.pools[1].poll_timeout(), Time::NEVER);
    }
}

#[test]
fn an_undeliverable_claim_is_not_repeated() {
    let mut simulator = create_idle_holder();
    simulator.closed_mailboxes.insert(0);
    let request = simulator.submit_request(1, "a");
    assert_eq!(simulator.get_occupancy().pending, 1);
    simulator.shut_down_shard(0);
    simulator.run_until_quiescent();
    assert_eq!(simulator.get_outcome(request), Served);
}

#[test]
fn a_connection_for_a_terminated_shard_is_taken_back_or_its_permit_is_freed() {
    for (is_mailbox_closed, expected_dial_count) in [(true, 1), (false, 2)] {
        let mut simulator = create_idle_holder();
        simulator.submit_request(1, "a");
        simulator.deliver_message(0);
        simulator.shut_down_shard(1);
        simulator.closed_mailboxes.extend(is_mailbox_closed.then_some(1));
        simulator.advance_socket(simulator.find_socket(Detaching).unwrap());
        let request = simulator.submit_request(0, "a");
        simulator.run_until_quiescent();
        assert_eq!(simulator.get_outcome(request), Served);
        assert_eq!(simulator.dial_count, expected_dial_count);
    }
}

#[test]
fn dropping_a_pool_returns_its_permits_and_those_of_its_unsent_grants() {
    let mut simulator = Simulator::new(2, 2, 2, 3);
    simulator.submit_requests(0, "a", 3);
    simulator.submit_requests(1, "b", 2);
    simulator.run_until_quiescent();
    let (_, connection) = simulator.find_socket(Active).unwrap();
    simulator.abort_shard(0);
    // Queues a grant for shard 1, which is never polled.
    simulator.pools[0].handle_closed(connection, simulator.now);
    simulator.pools[0] = simulator.create_pool(0, false);

    simulator.call_each_pool(Pool::handle_limits_changed);
    simulator.submit_requests(1, "b", 3);
    let occupancy = simulator.get_occupancy();
    assert_eq!((occupancy.connecting, occupancy.leased, occupancy.pending), (2, 0, 3));
    assert_eq!(simulator.limits.snapshot().len(), 1);
}

#[test]
fn shut_down_keeps_only_the_messages_among_the_queued_actions() {
    let mut simulator = create_idle_holder();
    simulator.limits.set_max_total(2);
    let pool = &mut simulator.pools[1];
    for (request, route) in ["b", "a"].into_iter().enumerate() {
        pool.acquire(RequestId(request), route, AcquireOptions::default(), Time::ZERO);
    }
    pool.shut_down(Time::ZERO);
    assert!(matches!(pool.poll_action(), Some(Action::Send { to: 0, .. })));
    assert!(pool.poll_action().is_none());
}

#[test]
fn shut_down_wakes_every_route_that_the_total_limit_blocks() {
    let mut simulator = Simulator::new(2, 2, 2, 5);
    simulator.submit_requests(0, "a", 2);
    let requests = ["b", "c"].map(|route| simulator.submit_request(1, route));
    simulator.shut_down_shard(0);
    simulator.run_until_quiescent();
    assert_eq!(requests.map(|request| simulator.get_outcome(request)), [Served; 2]);
}

#[test]
fn a_waiter_evicts_an_idle_connection_if_the_shard_that_owed_it_a_permit_shuts_down() {
    let mut simulator = Simulator::new(2, 2, 2, 5);
    simulator.submit_request(0, "a");
    simulator.submit_request(1, "b");
    simulator.run_until_quiescent();
    let waiter = simulator.submit_request(1, "c");
    // Shard 0 reserves its permit for `waiter`, so the connection to `b` is left idle.
    simulator.pools[0].release(ConnectionId(0), Time::NEVER, simulator.now);
    simulator.advance_socket((1, ConnectionId(0)));
    assert!(simulator.evictions.is_empty());
    simulator.shut_down_shard(0);
    // This request takes the freed permit before the messages of shard 0 arrive.
    simulator.submit_request(1, "d");
    simulator.run_until_quiescent();
    assert_eq!(simulator.get_outcome(waiter), Served);
}

#[test]
fn the_demand_of_a_shard_with_a_closed_mailbox_is_ignored() {
    let mut simulator = create_idle_holder();
    simulator.submit_request(0, "a");
    simulator.submit_request(1, "a");
    simulator.closed_mailboxes.insert(1);
    simulator.advance_socket(simulator.find_socket(Active).unwrap());
    simulator.advance_socket(simulator.find_socket(Detaching).unwrap());
    assert_eq!(simulator.get_occupancy().available, 1);
}
