use super::*;
use crate::shard::route::{RouteId, RouteTable};
use crate::shared::OverloadOnset;
use crate::{AcquireOptions, LimitValues, Limits, PoolOptions, RequestOutcome};

const NANOSECOND: Duration = Duration::from_nanos(1);
const START: Time = Time(100_000_000_000);
const LATE: Refusal = Refusal::Shed(ShedReason::Deadline);

const fn ms(milliseconds: u64) -> Duration {
    Duration::from_millis(milliseconds)
}

/// The options of a request that is submitted at [`START`] with `timeout`.
fn create_timeout_options(timeout: Duration) -> AcquireOptions {
    AcquireOptions { deadline: START + timeout, ..Default::default() }
}

/// The options of a request that is submitted at [`START`] with a lease timeout of 1 s.
fn create_lease_options(is_lease_deadline_soft: bool) -> AcquireOptions {
    let lease_deadline = START + ms(1000);
    AcquireOptions { lease_deadline, is_lease_deadline_soft, ..Default::default() }
}

/// The shedder of shard 0, and one route.
struct Fixture {
    shedder: Shedder,
    routes: RouteTable,
    id: RouteId,
    waiters: WaiterTable,
}

impl Fixture {
    fn new(is_enabled: bool, shard_count: usize) -> Self {
        let values = LimitValues { total: 1, per_route: 1, waiters: 0, waiters_per_route: 0 };
        let mut routes = RouteTable::new(PoolOptions::default(), 0);
        let id = routes.get_or_insert("a", &Limits::new(shard_count, values));
        Self { shedder: Shedder::new(is_enabled, 0), routes, id, waiters: WaiterTable::default() }
    }

    fn route(&self) -> &Route {
        &self.routes[self.id]
    }

    fn push_waiter(&mut self, options: AcquireOptions, now: Time) -> RequestId {
        let route = &mut self.routes[self.id];
        let request = RequestId(route.queue.waiting_count());
        let waiter = Waiter::new(self.id, &options, None, now);
        self.waiters.push_back(request, waiter, Time::NEVER, &mut route.queue);
        assert!(route.shared.waiters.try_acquire(usize::MAX));
        request
    }

    fn record_arrival(&mut self, now: Time) {
        self.shedder.record_arrival(&mut self.routes[self.id], &self.waiters, now, now);
    }

    fn record_response(&self, shard: usize, latency: Duration, now: Time) {
        self.route().shared.record_outcome(shard, RequestOutcome::Success, latency, now);
    }

    /// Adopts an overload from another shard. It lasts for at least 1 s.
    fn begin_overload(&mut self, max_wait: Option<Duration>, now: Time) {
        let onset = OverloadOnset { began_at: now, hold: Duration::from_secs(1), max_wait };
        self.route().shared.overload_signal.store(onset);
        self.record_arrival(now);
    }

    /// Checks the oldest waiter. `last_response` is the shard's last response on any route.
    fn check_waiter(&self, last_response: Time, now: Time) -> Result<Time, Refusal> {
        self.shedder.check_waiter(self.route(), &self.waiters[RequestId(0)], last_response, now)
    }

    #[track_caller]
    fn assert_refused_at(&self, last_response: Time, refused_at: Time, reason: Refusal) {
        assert_eq!(self.check_waiter(last_response, refused_at - NANOSECOND), Ok(refused_at));
        assert_eq!(self.check_waiter(last_response, refused_at), Err(reason));
    }
}

#[test]
fn only_an_overloaded_queue_with_load_shedding_is_lifo() {
    for is_enabled in [false, true] {
        let mut fixture = Fixture::new(is_enabled, 2);
        assert!(!fixture.shedder.is_lifo(fixture.route(), START));
        fixture.begin_overload(None, START);
        assert_eq!(fixture.shedder.is_lifo(fixture.route(), START), is_enabled);
    }
}

#[test]
fn the_service_time_is_five_quarters_of_the_local_latency_or_else_of_the_highest() {
    let fixture = Fixture::new(true, 3);
    assert_eq!(fixture.shedder.get_service_time(fixture.route()), None);
    for (shard, latency, expected) in [(1, 80, 100), (2, 160, 200), (0, 40, 50)] {
        fixture.record_response(shard, ms(latency), START);
        assert_eq!(fixture.shedder.get_service_time(fixture.route()), Some(ms(expected)));
    }
}

#[test]
fn leases_stall_four_service_times_and_at_least_20_ms_after_the_last_response_or_stall() {
    for (latency, timeout) in [(ms(80), ms(400)), (ms(1), ms(20))] {
        let mut fixture = Fixture::new(true, 2);
        fixture.push_waiter(AcquireOptions::default(), START);
        fixture.record_response(0, latency, START);
        assert_eq!(fixture.shedder.get_stall_time(fixture.route()), Some(START + timeout));
        fixture.routes[fixture.id].stalled.record_stall(1, START + timeout);
        assert_eq!(fixture.shedder.get_stall_time(fixture.route()), Some(START + 2 * timeout));
    }
}

#[test]
fn leases_stall_only_with_load_shedding_a_waiter_and_another_shard() {
    for case @ (is_enabled, has_waiter, shard_count) in
        [(false, true, 2), (true, false, 2), (true, true, 1)]
    {
        let mut fixture = Fixture::new(is_enabled, shard_count);
        fixture.record_response(0, ms(80), START);
        if has_waiter {
            fixture.push_waiter(AcquireOptions::default(), START);
        }
        assert_eq!(fixture.shedder.get_stall_time(fixture.route()), None, "{case:?}");
    }
}

#[test]
fn a_growing_queue_is_overloaded_unless_its_oldest_waiter_has_a_hard_lease_deadline() {
    for is_soft in [false, true] {
        let mut fixture = Fixture::new(true, 1);
        let lease_deadline = START + ms(5000);
        let options = AcquireOptions { lease_deadline, ..create_lease_options(is_soft) };
        for index in 0..=150 {
            fixture.record_arrival(START + ms(10) * index);
            fixture.push_waiter(options, START + ms(10) * index);
        }
        assert_eq!(fixture.shedder.is_lifo(fixture.route(), START + ms(1500)), is_soft);
    }
}

#[test]
fn an_arrival_in_an_overload_displaces_the_oldest_of_four_waiters_after_100_ms() {
    for case @ (is_overloaded, length, wait, expected) in [
        (true, 4, ms(100), Some(RequestId(0))),
        (false, 4, ms(100), None),
        (true, 3, ms(100), None),
        (true, 4, ms(100) - NANOSECOND, None),
    ] {
        let mut fixture = Fixture::new(true, 2);
        if is_overloaded {
            fixture.begin_overload(None, START);
        }
        for _ in 0..length {
            fixture.push_waiter(AcquireOptions::default(), START);
        }
        let surplus = fixture.shedder.find_surplus(fixture.route(), &fixture.waiters, START + wait);
        assert_eq!(surplus, expected, "{case:?}");
    }
}

#[test]
fn a_waiter_is_shed_one_service_time_before_its_deadline_but_not_in_the_first_eighth() {
    for (latency, wait) in [(80, 700), (800, 100)] {
        let mut fixture = Fixture::new(true, 1);
        fixture.record_response(0, ms(latency), START);
        fixture.push_waiter(create_timeout_options(ms(800)), START);
        fixture.assert_refused_at(START, START + ms(wait), LATE);
    }
}

#[test]
fn a_waiter_is_shed_only_with_load_shedding_a_deadline_and_a_known_latency() {
    for case @ (is_enabled, deadline, has_latency) in
        [(false, START + ms(800), true), (true, Time::NEVER, true), (true, START + ms(800), false)]
    {
        let mut fixture = Fixture::new(is_enabled, 1);
        if has_latency {
            fixture.record_response(0, ms(80), START);
        }
        fixture.push_waiter(AcquireOptions { deadline, ..Default::default() }, START);
        assert_eq!(fixture.check_waiter(START, START + ms(799)), Ok(Time::NEVER), "{case:?}");
    }
}

#[test]
fn a_waiter_in_an_overload_is_shed_after_the_maximum_wait_if_that_is_earlier() {
    let standing = Refusal::Shed(ShedReason::StandingQueue);
    for (max_wait, wait, reason) in [(699, 699, standing), (700, 700, LATE), (701, 700, LATE)] {
        let mut fixture = Fixture::new(true, 2);
        fixture.record_response(0, ms(80), START);
        fixture.begin_overload(Some(ms(max_wait)), START);
        fixture.push_waiter(create_timeout_options(ms(800)), START);
        fixture.assert_refused_at(START, START + ms(wait), reason);
    }
}

#[test]
fn a_late_waiter_is_found_at_the_front_and_in_an_overload_also_at_the_back() {
    // With a service time of 100 ms, a timeout of 200 ms allows a wait of 100 ms.
    for case @ (is_overloaded, timeouts, wait, expected) in [
        (false, [200, 900], ms(100), Some(0)),
        (false, [200, 900], ms(100) - NANOSECOND, None),
        (false, [900, 200], ms(100), None),
        (true, [900, 200], ms(100), Some(1)),
        // A request that has just arrived may still find a permit.
        (false, [0, 900], Duration::ZERO, None),
        (false, [0, 900], NANOSECOND, Some(0)),
    ] {
        let mut fixture = Fixture::new(true, 2);
        fixture.record_response(0, ms(80), START);
        if is_overloaded {
            fixture.begin_overload(None, START);
        }
        for timeout in timeouts {
            fixture.push_waiter(create_timeout_options(ms(timeout)), START);
        }
        let late = fixture.shedder.find_late(fixture.route(), &fixture.waiters, START + wait);
        assert_eq!(late, expected.map(|index| (RequestId(index), LATE)), "{case:?}");
    }
}

#[test]
fn a_hard_lease_deadline_is_exact() {
    let mut fixture = Fixture::new(true, 1);
    fixture.push_waiter(create_lease_options(false), START);
    fixture.assert_refused_at(START, START + ms(1000), Refusal::LeaseTimeout);
}

#[test]
fn a_soft_lease_deadline_is_extended_by_1_s_except_in_an_overload_without_load_shedding() {
    let now = START + ms(1000);
    for case @ (is_enabled, is_overloaded, expected) in [
        (true, false, Ok(now + ms(1000))),
        (true, true, Ok(now + ms(1000))),
        (false, false, Ok(now + ms(1000))),
        (false, true, Err(Refusal::LeaseTimeout)),
    ] {
        let mut fixture = Fixture::new(is_enabled, 2);
        fixture.push_waiter(create_lease_options(true), START);
        if is_overloaded {
            fixture.begin_overload(None, now);
        }
        assert_eq!(fixture.check_waiter(START, now), expected, "{case:?}");
    }
}

#[test]
fn a_soft_lease_deadline_expires_after_10_s_and_four_service_times_without_a_response() {
    for (latency, timeout) in [(ms(80), ms(10_000)), (ms(4000), ms(20_000))] {
        let mut fixture = Fixture::new(true, 1);
        // The time before the request was queued does not count.
        let responded_at = START - ms(5000);
        fixture.record_response(0, latency, responded_at);
        fixture.push_waiter(create_lease_options(true), START);
        fixture.assert_refused_at(responded_at, START + timeout, Refusal::LeaseTimeout);
    }
}

#[test]
fn responses_on_other_routes_extend_a_soft_lease_deadline_only_while_the_route_has_no_permit() {
    let mut fixture = Fixture::new(true, 2);
    fixture.push_waiter(create_lease_options(true), START);
    let (own_response, other_response) = (START + ms(2000), START + ms(3000));
    fixture.record_response(1, ms(80), own_response);
    fixture.assert_refused_at(other_response, other_response + ms(10_000), Refusal::LeaseTimeout);
    assert!(fixture.route().shared.permits.try_acquire(1));
    fixture.assert_refused_at(other_response, own_response + ms(10_000), Refusal::LeaseTimeout);
}
