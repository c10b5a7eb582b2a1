use std::time::Duration;

use ringfetch_pool::ConnectionState::{Active, Dialing};
use ringfetch_pool::{EvictionReason, Limits, Pool, Refusal, RequestId, Time};

use crate::simulator::{IDLE_TIMEOUT, RequestOutcome, Simulator};

const SECOND: Duration = Duration::from_secs(1);
const NANOSECOND: Duration = Duration::from_nanos(1);

#[test]
fn past_max_waiters_the_next_request_is_refused_immediately() {
    for shard_count in [1, 2, 8, 64] {
        let mut simulator = Simulator::new(shard_count, 1, 1, 5);
        for request in 0..50 {
            simulator.submit_request(request % shard_count, "a");
        }
        assert_eq!(simulator.count_outcomes(RequestOutcome::Refused(Refusal::Waiters(5))), 44);
        simulator.finish_all_requests();
        assert_eq!(
            (simulator.count_outcomes(RequestOutcome::Served), simulator.dial_count),
            (6, 1)
        );
    }
}

#[test]
fn a_connection_is_never_evicted_for_its_own_route() {
    for shard_count in [2, 8] {
        let mut simulator = Simulator::new(shard_count, 3, 100, 100);
        for shard in [0, 0, 0, 1] {
            simulator.submit_request(shard, "a");
        }
        simulator.run_until_quiescent();
        // All three are released before the waiter's shard receives the first.
        while let Some(busy) = simulator.find_socket(Active) {
            simulator.advance_socket(busy);
        }
        simulator.finish_all_requests();
        simulator.run_until_quiescent();
        assert_eq!(
            (simulator.count_outcomes(RequestOutcome::Served), simulator.dial_count),
            (4, 3)
        );
    }
}

#[test]
fn one_route_cannot_fill_the_queue() {
    let mut simulator = Simulator::new(1, 10, 1, 10);
    simulator.limits.set_max_waiters_per_route(2);
    let last = (0..4).map(|_| simulator.submit_request(0, "dead")).max().unwrap();
    assert_eq!(simulator.get_outcome(last), RequestOutcome::Refused(Refusal::RouteWaiters(2)));
    let last = (0..3).map(|_| simulator.submit_request(0, "healthy")).max().unwrap();
    assert_eq!(simulator.get_outcome(last), RequestOutcome::Queued);
}

#[test]
fn a_route_can_have_its_own_maximum() {
    let mut simulator = Simulator::new(2, 10, 1, 10);
    simulator.limits.set_max_for_route("large", 3);
    for request in 0..8 {
        simulator.submit_request(request % 2, if request < 4 { "large" } else { "small" });
    }
    assert_eq!((simulator.dial_count, simulator.get_occupancy().pending), (4, 4));
}

#[test]
fn a_wait_ends_at_its_lease_deadline_but_a_dial_does_not() {
    let mut simulator = Simulator::new(1, 1, 1, 5);
    let dialing = simulator.submit_with_timeout(0, "a", SECOND);
    let waiter = simulator.submit_with_timeout(0, "a", SECOND);
    assert_eq!(simulator.pools[0].poll_timeout(), Time::ZERO + SECOND);
    simulator.advance_time(SECOND - NANOSECOND);
    assert_eq!(simulator.get_outcome(waiter), RequestOutcome::Queued);
    simulator.advance_time(NANOSECOND);
    assert_eq!(simulator.get_outcome(waiter), RequestOutcome::Refused(Refusal::LeaseTimeout));
    assert_eq!(
        (simulator.get_outcome(dialing), simulator.get_occupancy().pending),
        (RequestOutcome::Queued, 0)
    );
}

#[test]
fn a_dial_outlives_its_request_and_serves_the_next() {
    let mut simulator = Simulator::new(1, 5, 5, 0);
    for _ in 0..100 {
        let request = simulator.submit_request(0, "a");
        simulator.cancel_request(request);
    }
    simulator.run_until_quiescent();
    assert_eq!((simulator.dial_count, simulator.get_occupancy().available), (1, 1));
}

#[test]
fn waiters_share_the_error_of_a_route_that_is_down() {
    let mut simulator = Simulator::new(1, 1, 1, 50);
    for _ in 0..20 {
        simulator.submit_request(0, "a");
    }
    simulator.fail_socket(simulator.find_socket(Dialing).unwrap());
    assert_eq!(simulator.count_outcomes(RequestOutcome::DialFailed), 1);
    simulator.fail_socket(simulator.find_socket(Dialing).unwrap());
    assert_eq!(simulator.count_outcomes(RequestOutcome::DialFailed), 20);
    assert!(simulator.pools[0].is_empty());
}

#[test]
fn idle_connections_expire_and_their_routes_are_freed() {
    let mut simulator = Simulator::new(2, 800, 200, 0);
    for host in 0..200 {
        simulator.submit_request(host % 2, &format!("host{host}"));
    }
    simulator.finish_all_requests();
    simulator.advance_time(IDLE_TIMEOUT - SECOND);
    assert_eq!(simulator.get_occupancy().available, 200);
    simulator.advance_time(SECOND);
    assert_eq!(simulator.evictions, [EvictionReason::Expired; 200]);
    assert!(simulator.limits.snapshot().is_empty() && simulator.pools.iter().all(Pool::is_empty));
}

#[test]
fn idle_capacity_elsewhere_serves_a_request_that_may_not_wait() {
    for (shard, route, dial_count) in [(1, "a", 1), (1, "b", 2), (0, "b", 2)] {
        let mut simulator = Simulator::new(2, 1, 1, 0);
        simulator.submit_request(0, "a");
        simulator.finish_request();
        let request = simulator.submit_request(shard, route);
        simulator.run_until_quiescent();
        assert_eq!(
            (simulator.get_outcome(request), simulator.dial_count),
            (RequestOutcome::Served, dial_count)
        );
    }
}

#[test]
fn a_backlog_does_not_block_another_route_or_shard() {
    for (total, shard, route) in [(1, 0, "b"), (1, 1, "b"), (1, 1, "a"), (8, 0, "b"), (8, 1, "a")] {
        let mut simulator = Simulator::new(2, total, total, 1000);
        for _ in 0..500 {
            simulator.submit_request(0, "a");
        }
        let late = simulator.submit_request(shard, route);
        for _ in 0..4 {
            simulator.finish_request();
        }
        assert_eq!(
            simulator.get_outcome(late),
            RequestOutcome::Served,
            "{total} connections, {route} on {shard}"
        );
    }
}

#[test]
fn routes_with_backlogs_converge_to_equal_shares() {
    let mut simulator = Simulator::new(1, 8, 8, 1000);
    for request in 0..800 {
        simulator.submit_request(0, if request < 400 { "a" } else { "b" });
    }
    for _ in 0..300 {
        simulator.finish_request();
    }
    assert_eq!(simulator.evictions, [EvictionReason::Evicted; 4]);
}

#[test]
fn lowering_a_limit_closes_only_the_surplus_and_raising_it_serves_waiters() {
    let mut simulator = Simulator::new(1, 4, 4, 10);
    for _ in 0..4 {
        simulator.submit_request(0, "a");
    }
    simulator.finish_request();
    simulator.limits.set_max_per_route(1);
    simulator.call_each_pool(Pool::handle_limits_changed);
    assert_eq!((simulator.get_occupancy().leased, simulator.get_occupancy().available), (3, 0));
    simulator.finish_all_requests();
    assert_eq!(simulator.evictions, [EvictionReason::OverLimit; 3]);

    let last = (0..3).map(|_| simulator.submit_request(0, "a")).max().unwrap();
    simulator.limits.set_max_per_route(3);
    simulator.call_each_pool(Pool::handle_limits_changed);
    simulator.run_until_quiescent();
    assert_eq!(simulator.get_outcome(last), RequestOutcome::Served);
}

#[test]
fn warm_respects_the_limits_and_close_idle_respects_the_cutoff() {
    let mut simulator = Simulator::new(1, 10, 3, 0);
    simulator.call_each_pool(|pool, now| pool.warm("a", 5, now));
    simulator.run_until_quiescent();
    assert_eq!(simulator.get_occupancy().available, 3);
    let cutoff = simulator.now;
    simulator.advance_time(SECOND);
    simulator.submit_request(0, "a");
    assert_eq!(simulator.pools[0].oldest_lease(), Some(simulator.now));
    simulator.finish_request();
    simulator.call_each_pool(|pool, now| pool.close_idle(Some("b"), now, now));
    simulator.call_each_pool(|pool, now| pool.close_idle(None, cutoff, now));
    assert_eq!(simulator.evictions, [EvictionReason::Requested; 2]);
}

#[test]
fn warming_dials_only_what_is_missing() {
    let mut simulator = Simulator::new(1, 10, 10, 0);
    simulator.submit_request(0, "a");
    simulator.call_each_pool(|pool, now| pool.warm("a", 3, now));
    assert!(simulator.dial_count == 3 && !simulator.pools[0].is_empty());
}

#[test]
fn lowering_a_limit_closes_no_more_idle_connections_than_it_must() {
    for set_limit in [Limits::set_max_total, Limits::set_max_per_route] {
        let mut simulator = Simulator::new(1, 5, 5, 0);
        simulator.call_each_pool(|pool, now| pool.warm("a", 5, now));
        simulator.run_until_quiescent();
        set_limit(&simulator.limits, 2);
        simulator.call_each_pool(Pool::handle_limits_changed);
        assert_eq!(simulator.get_occupancy().available, 2);
    }
}

#[test]
fn each_lease_restarts_the_idle_timeout() {
    let mut simulator = Simulator::new(1, 1, 1, 0);
    for _ in 0..3 {
        simulator.submit_request(0, "a");
        simulator.finish_request();
        simulator.advance_time(IDLE_TIMEOUT - SECOND);
    }
    assert_eq!((simulator.dial_count, simulator.get_occupancy().available), (1, 1));
    simulator.advance_time(SECOND);
    assert_eq!(simulator.evictions, [EvictionReason::Expired]);
}

#[test]
fn failed_dials_do_not_fail_the_waiters_of_a_route_that_also_connects() {
    let fail_socket = |simulator: &mut Simulator, state| {
        simulator.fail_socket(simulator.find_socket(state).unwrap())
    };
    let mut simulator = Simulator::new(1, 1, 1, 50);
    (0..20).for_each(|_| _ = simulator.submit_request(0, "a"));
    fail_socket(&mut simulator, Dialing);
    simulator.run_until_quiescent();
    fail_socket(&mut simulator, Active);
    fail_socket(&mut simulator, Dialing);
    assert_eq!(simulator.count_outcomes(RequestOutcome::DialFailed), 2);

    simulator.run_until_quiescent();
    simulator.limits.set_max_total(2);
    simulator.limits.set_max_per_route(2);
    simulator.call_each_pool(Pool::handle_limits_changed);
    (0..3).for_each(|_| fail_socket(&mut simulator, Dialing));
    assert_eq!(simulator.count_outcomes(RequestOutcome::DialFailed), 5);
}

#[test]
fn get_dial_returns_a_dial_only_for_a_dialing_request() {
    let mut simulator = Simulator::new(1, 1, 1, 5);
    let requests = [(); 2].map(|()| RequestId(simulator.submit_request(0, "a")));
    let dial = simulator.find_socket(Dialing).map(|(_, connection)| connection);
    assert_eq!(requests.map(|request| simulator.pools[0].get_dial(request)), [dial, None]);
}

#[test]
fn time_saturates() {
    assert_eq!([Time(5) - Time(4), Time(4) - Time(5)], [NANOSECOND, Duration::ZERO]);
    assert_eq!(Time(5) + Duration::MAX, Time::NEVER);
}

#[test]
fn cancelling_a_request_that_was_never_queued_does_nothing() {
    let mut simulator = Simulator::new(1, 1, 1, 5);
    simulator.call_each_pool(|pool, now| pool.warm("a", 1, now));
    simulator.run_until_quiescent();
    let requests = simulator.submit_requests(0, "a", 2);
    simulator.call_each_pool(|pool, now| pool.cancel(RequestId(requests[0]), now));
    assert_eq!(simulator.get_occupancy().pending, 1);
}
