//! Connections with several slots: capacity, shared dials, spare permits and draining.

use std::time::Duration;

use ringfetch_pool::ConnectionState::{Active, Detaching, Dialing, Draining, Idle};
use ringfetch_pool::{
    AcquireOptions, Action, ConnectionId, EvictionReason, Pool, Refusal, RequestId, Time,
};

use crate::simulator::RequestOutcome::{DialFailed, Queued, Refused, Served};
use crate::simulator::{IDLE_TIMEOUT, Simulator, SocketKey};

/// Returns the one connection of route `a` on shard 0, with `request_count` of 10 slots leased.
fn open_connection(simulator: &mut Simulator, request_count: usize) -> SocketKey {
    (simulator.server_capacity, simulator.estimated_capacity) = (10, Some(10));
    simulator.submit_requests(0, "a", request_count);
    simulator.run_until_quiescent();
    simulator.find_socket(Active).unwrap()
}

#[test]
fn cold_requests_share_dials_and_the_limit_counts_requests() {
    let mut simulator = Simulator::new(1, 800, 200, 5).with_capacity(100);
    simulator.submit_requests(0, "a", 210);
    assert_eq!(
        (simulator.dial_count, simulator.count_outcomes(Refused(Refusal::Waiters(5)))),
        (2, 5)
    );
    simulator.run_until_quiescent();
    let occupancy = simulator.get_occupancy();
    assert_eq!((occupancy.leased, occupancy.open, occupancy.pending), (200, 2, 5));
    simulator.finish_all_requests();
    assert_eq!((simulator.count_outcomes(Served), simulator.dial_count), (205, 2));
}

#[test]
fn a_known_capacity_merges_dials_without_an_estimate() {
    let mut simulator = Simulator::new(1, 800, 300, 0);
    simulator.server_capacity = 100;
    simulator.submit_request(0, "a");
    simulator.run_until_quiescent();
    simulator.submit_requests(0, "a", 299);
    assert_eq!((simulator.dial_count, simulator.get_occupancy().leased), (3, 100));
}

#[test]
fn requests_that_shared_a_dial_get_their_own_if_its_capacity_is_1() {
    let mut simulator = Simulator::new(1, 20, 20, 0);
    simulator.estimated_capacity = Some(100);
    simulator.submit_requests(0, "a", 20);
    assert_eq!(simulator.dial_count, 1);
    simulator.advance_socket(simulator.find_socket(Dialing).unwrap());
    assert_eq!((simulator.dial_count, simulator.get_occupancy().connecting), (20, 19));
}

#[test]
fn an_estimate_does_not_replace_a_known_capacity() {
    let mut simulator = Simulator::new(1, 20, 20, 0);
    simulator.estimated_capacity = Some(100);
    simulator.submit_request(0, "a");
    simulator.run_until_quiescent();
    simulator.submit_requests(0, "a", 5);
    assert_eq!(simulator.get_occupancy().connecting, 5);
}

#[test]
fn a_failed_dial_fails_the_requests_that_no_other_dial_can_serve() {
    let mut simulator = Simulator::new(1, 50, 50, 0).with_capacity(10);
    simulator.submit_requests(0, "a", 14);
    simulator.fail_socket(simulator.find_socket(Dialing).unwrap());
    simulator.run_until_quiescent();
    assert_eq!([DialFailed, Served].map(|outcome| simulator.count_outcomes(outcome)), [4, 10]);
}

#[test]
fn a_released_permit_stays_on_its_shard_for_the_next_request() {
    for addresses in [&[][..], &["127.0.0.1:1", "127.0.0.1:2"]] {
        let mut simulator = Simulator::new(2, 5, 5, 0);
        simulator.addresses = addresses.iter().map(|address| address.parse().unwrap()).collect();
        let key = open_connection(&mut simulator, 3);
        simulator.finish_all_requests();
        let leases = [0, 1, 2, 3].map(|id| {
            simulator.pools[0].acquire(RequestId(id), "a", AcquireOptions::default(), simulator.now)
        });
        assert_eq!(leases, [Some(key.1), Some(key.1), Some(key.1), None]);
    }
}

#[test]
fn the_permit_of_a_closed_connection_does_not_stay_on_its_shard() {
    let mut simulator = Simulator::new(2, 2, 2, 0).with_capacity(10);
    simulator.pools[0].warm("a", 2, simulator.now);
    simulator.advance_time(Duration::ZERO);
    simulator.run_until_quiescent();
    simulator.close_socket(simulator.find_socket(Idle).unwrap());
    simulator.submit_request(1, "a");
    assert_eq!((simulator.dial_count, simulator.messages.len()), (3, 0));
}

#[test]
fn a_claim_at_the_limit_of_its_route_takes_no_spare_permit_of_another_route() {
    let mut simulator = Simulator::new(2, 9, 9, 5);
    let key = open_connection(&mut simulator, 2);
    simulator.limits.set_max_for_route("b", 1);
    simulator.submit_request(0, "b");
    simulator.finish_all_requests();
    // Shard 0 reuses the idle connection before the claim for it arrives.
    simulator.submit_request(1, "b");
    simulator.submit_request(0, "b");
    simulator.run_until_quiescent();
    let leases = [8, 9].map(|id| {
        simulator.pools[0].acquire(RequestId(id), "a", AcquireOptions::default(), simulator.now)
    });
    assert_eq!(leases, [Some(key.1); 2]);
}

#[test]
fn release_batch_ends_all_but_the_last_lease_unless_a_request_is_queued() {
    for (request_count, count, expected) in [(4, 2, 2), (4, 4, 1), (5, 2, 4)] {
        let mut simulator = Simulator::new(1, 4, 4, 5);
        let key = open_connection(&mut simulator, request_count);
        simulator.release_batch(key, count);
        let leased = [simulator.sockets[&key].requests.len(), simulator.get_occupancy().leased];
        assert_eq!(leased, [expected; 2], "{count} of {request_count} requests");
    }
}

#[test]
fn a_spare_permit_serves_another_route_or_shard_without_an_eviction() {
    for (shard, route) in [(0, "b"), (1, "b"), (1, "a")] {
        for finish_count in [2, 3] {
            let mut simulator = Simulator::new(2, 3, 3, 0);
            open_connection(&mut simulator, 3);
            (0..finish_count).for_each(|_| _ = simulator.finish_request());
            let requests = simulator.submit_requests(shard, route, 2);
            simulator.run_until_quiescent();
            assert!(requests.iter().all(|&request| simulator.get_outcome(request) == Served));
            assert_eq!((simulator.evictions.len(), simulator.get_occupancy().open), (0, 2));
        }
    }
}

#[test]
fn shards_with_backlogs_converge_to_equal_numbers_of_slots() {
    let mut simulator = Simulator::new(2, 8, 8, 1000);
    open_connection(&mut simulator, 400);
    simulator.submit_requests(1, "a", 400);
    (0..100).for_each(|_| _ = simulator.finish_request());
    let shards = &simulator.limits.snapshot()[0].shards;
    assert_eq!((shards[0].leased, shards[1].leased, simulator.dial_count), (4, 4, 2));
}

#[test]
fn a_connection_expires_only_after_its_last_lease() {
    let mut simulator = Simulator::new(1, 5, 5, 0);
    let key = open_connection(&mut simulator, 2);
    simulator.finish_request();
    simulator.advance_time(IDLE_TIMEOUT * 2);
    simulator.call_each_pool(|pool, now| pool.close_idle(None, now, now));
    assert_eq!(simulator.pools[0].get_state(key.1), Active);
    simulator.finish_request();
    simulator.advance_time(IDLE_TIMEOUT);
    assert_eq!(simulator.evictions, [EvictionReason::Expired]);
    assert!(simulator.pools[0].is_empty());
}

#[test]
fn a_capacity_below_the_leases_sends_new_requests_to_another_connection() {
    for capacity in [0, 2, 3] {
        let mut simulator = Simulator::new(1, 9, 9, 0);
        let key = open_connection(&mut simulator, 3);
        simulator.set_capacity(key, capacity);
        simulator.submit_request(0, "a");
        assert_eq!((simulator.dial_count, simulator.sockets[&key].requests.len()), (2, 3));
    }
}

#[test]
fn a_connection_with_capacity_0_serves_once_its_capacity_rises() {
    let mut simulator = Simulator::new(1, 1, 1, 5).with_capacity(0);
    let request = simulator.submit_request(0, "a");
    simulator.run_until_quiescent();
    assert_eq!((simulator.get_outcome(request), simulator.dial_count), (Queued, 1));
    simulator.set_capacity(simulator.find_socket(Idle).unwrap(), 1);
    assert_eq!(simulator.get_outcome(request), Served);
}

#[test]
fn a_connection_with_capacity_0_does_not_move_to_another_shard() {
    let mut simulator = Simulator::new(2, 1, 1, 5);
    let key = open_connection(&mut simulator, 1);
    simulator.submit_request(1, "a");
    simulator.set_capacity(key, 0);
    simulator.advance_socket(key);
    assert_eq!(simulator.pools[0].get_state(key.1), Idle);
}

#[test]
fn close_idle_closes_a_connection_with_capacity_0() {
    for key in [None, Some("a")] {
        let mut simulator = Simulator::new(1, 1, 1, 0).with_capacity(0);
        simulator.call_each_pool(|pool, now| pool.warm("a", 1, now));
        simulator.run_until_quiescent();
        simulator.call_each_pool(|pool, now| pool.close_idle(key, now, now));
        assert_eq!(simulator.evictions, [EvictionReason::Requested]);
    }
}

#[test]
fn lowering_a_limit_frees_spare_permits_before_it_closes_connections() {
    let mut simulator = Simulator::new(1, 9, 9, 5);
    simulator.submit_request(0, "b");
    simulator.finish_request();
    open_connection(&mut simulator, 5);
    simulator.finish_all_requests();
    simulator.limits.set_max_total(2);
    simulator.call_each_pool(Pool::handle_limits_changed);
    assert_eq!((simulator.evictions.len(), simulator.get_occupancy().open), (0, 2));
    simulator.submit_requests(0, "a", 3);
    assert_eq!(simulator.get_occupancy().leased, 2);
}

#[test]
fn a_draining_connection_gets_no_lease_and_closes_after_its_last() {
    let mut simulator = Simulator::new(1, 9, 9, 0);
    let key = open_connection(&mut simulator, 2);
    let leased_at = simulator.now;
    simulator.advance_time(IDLE_TIMEOUT);
    simulator.drain_socket(key);
    simulator.submit_request(0, "a");
    simulator.advance_socket(key);
    assert_eq!((simulator.pools[0].get_state(key.1), simulator.dial_count), (Draining, 2));
    assert_eq!(simulator.pools[0].oldest_lease(), Some(leased_at));
    simulator.advance_socket(key);
    assert_eq!(simulator.evictions, [EvictionReason::Drained]);
}

#[test]
fn draining_a_connection_that_is_being_detached_transfers_only_its_permit() {
    let mut simulator = Simulator::new(2, 1, 1, 0);
    simulator.submit_request(0, "a");
    simulator.finish_request();
    let request = simulator.submit_request(1, "a");
    simulator.deliver_message(0);
    simulator.drain_socket(simulator.find_socket(Detaching).unwrap());
    simulator.run_until_quiescent();
    assert_eq!((simulator.get_outcome(request), simulator.dial_count), (Served, 2));
}

/// A `GOAWAY` and the end of the TLS session can arrive in one read.
#[test]
fn a_close_that_is_not_polled_when_its_connection_closes_is_withdrawn() {
    let mut pool = Simulator::new(1, 3, 3, 0).create_pool(0, false);
    let (connection, now) = (ConnectionId(0), Time::ZERO);
    pool.warm("a", 1, now);
    assert!(matches!(pool.poll_action(), Some(Action::Dial { .. })));
    pool.handle_connected(connection, 10, Time::NEVER, now);
    pool.drain(connection, now);
    pool.handle_closed(connection, now);
    assert!(pool.poll_action().is_none() && pool.is_empty());
}

#[test]
fn leases_that_are_not_polled_when_their_connection_closes_move_to_a_new_one() {
    let mut pool = Simulator::new(1, 3, 3, 0).create_pool(0, false);
    let (connection, now) = (ConnectionId(0), Time::ZERO);
    for request in 0..3 {
        pool.acquire(RequestId(request), "a", AcquireOptions::default(), now);
        pool.set_capacity(connection, 10, now);
        while pool.poll_action().is_some() {}
    }
    pool.handle_connected(connection, 10, Time::NEVER, now);
    assert!(matches!(pool.poll_action(), Some(Action::Lease { request: RequestId(0), .. })));
    pool.handle_closed(connection, now);

    let mut events = Vec::new();
    while let Some(action) = pool.poll_action() {
        match action {
            Action::Dial { connection, .. } => {
                events.push(None);
                pool.handle_connected(connection, 10, Time::NEVER, now);
            }
            Action::Lease { request, .. } => events.push(Some(request.0)),
            other => assert!(matches!(other, Action::Dialing { .. })),
        }
    }
    assert_eq!(events, [None, Some(1), Some(2)]);
}

#[test]
fn a_close_revokes_only_the_leases_of_its_connection_and_their_requests_keep_their_permits() {
    let mut pool = Simulator::new(1, 2, 2, 0).create_pool(0, false);
    let (options, now) = (AcquireOptions::default(), Time::ZERO);
    (0..2).for_each(|id| _ = pool.acquire(RequestId(id), "a", options, now));
    while pool.poll_action().is_some() {}
    (0..2).for_each(|id| pool.handle_connected(ConnectionId(id), 1, Time::NEVER, now));
    pool.handle_closed(ConnectionId(0), now);
    assert!(matches!(pool.poll_action(), Some(Action::Lease { request: RequestId(1), .. })));
    assert!(matches!(pool.poll_action(), Some(Action::Dial { request: Some(RequestId(0)), .. })));
    assert!(matches!(pool.poll_action(), Some(Action::Dialing { request: RequestId(0) })));
    pool.acquire(RequestId(2), "a", options, now);
    assert!(matches!(pool.poll_action(), Some(Action::Refuse { request: RequestId(2), .. })));
}

#[test]
fn rotate_connections_uses_every_connection_in_turn() {
    for (rotate_connections, expected) in [(false, [2; 6]), (true, [0, 1, 2, 0, 1, 2])] {
        for capacity in [1, 10] {
            let mut simulator = Simulator::new(1, 9, 9, 0).with_capacity(capacity);
            simulator.pools = vec![simulator.create_pool(0, rotate_connections)];
            simulator.call_each_pool(|pool, now| pool.warm("a", 3, now));
            simulator.run_until_quiescent();
            let actual = [(); 6].map(|()| {
                simulator.submit_request(0, "a");
                let (_, connection) = simulator.find_socket(Active).unwrap();
                simulator.finish_request();
                connection.0
            });
            assert_eq!(actual, expected);
        }
    }
}

#[test]
fn a_resent_request_is_queued_ahead_of_later_ones() {
    let mut pool = Simulator::new(1, 1, 1, 9).create_pool(0, false);
    let (connection, now) = (ConnectionId(0), Time(100));
    for (request, is_resend) in [(3, false), (4, false), (0, true), (2, true), (1, true)] {
        let submitted_at = Time(request as u64);
        let options = AcquireOptions { submitted_at, is_resend, ..AcquireOptions::default() };
        pool.acquire(RequestId(request), "a", options, now);
        while pool.poll_action().is_some() {}
    }
    pool.handle_connected(connection, 1, Time::NEVER, now);
    for expected in 0..5 {
        let lease = std::iter::from_fn(|| pool.poll_action()).find_map(|action| match action {
            Action::Lease { request, .. } => Some(request),
            _ => None,
        });
        assert_eq!(lease, Some(RequestId(expected)));
        pool.release(connection, Time::NEVER, now);
    }
}

#[test]
fn a_resent_request_does_not_disturb_a_dialing_one_that_was_submitted_at_the_same_time() {
    let mut pool = Simulator::new(1, 1, 1, 9).create_pool(0, false);
    let options = AcquireOptions::default();
    pool.acquire(RequestId(0), "a", options, Time::ZERO);
    assert!(pool.has_action());
    while pool.poll_action().is_some() {}
    pool.acquire(RequestId(1), "a", AcquireOptions { is_resend: true, ..options }, Time::ZERO);
    assert!(!pool.has_action());
}
