use super::*;
use crate::shard::route::RouteTable;
use crate::{LimitValues, Occupancy, PoolOptions};

/// Shard 0 of two, which requests displacements for the route `own`.
struct Fixture {
    limits: Arc<Limits>,
    routes: RouteTable,
    displacer: Displacer,
    now: Time,
}

impl Fixture {
    fn new() -> Self {
        let values = LimitValues { total: 1, per_route: 1, waiters: 99, waiters_per_route: 99 };
        Self {
            limits: Limits::new(2, values),
            routes: RouteTable::new(PoolOptions::default(), 0),
            displacer: Displacer::default(),
            now: Time::ZERO + Duration::from_secs(1),
        }
    }

    fn set_waiter_count(&mut self, key: &str, shard: usize, pending: usize) {
        let id = self.routes.get_or_insert(key, &self.limits);
        let route = &self.routes[id].shared;
        self.limits.release_waiter_permits(route, route.count_pending(shard));
        (0..pending).for_each(|_| self.limits.acquire_waiter_permit(route).unwrap());
        route.publish(shard, Occupancy { pending, ..Occupancy::default() }, 0);
    }

    fn create_displacement(&mut self, shards: &[usize]) -> Option<Displacement> {
        let id = self.routes.get_or_insert("own", &self.limits);
        let (route, shards) = (&mut self.routes[id], shards.iter().copied());
        self.displacer.create_displacement(route, &self.limits, shards, 0, self.now)
    }

    /// Creates as many displacements as possible, and returns the shard that each is sent to.
    fn create_all_displacements(&mut self, shards: &[usize]) -> Vec<usize> {
        std::iter::from_fn(|| Some(self.create_displacement(shards)?.holder)).take(99).collect()
    }
}

#[test]
fn each_displacement_needs_a_queue_that_is_two_longer_after_the_unanswered_ones() {
    for (own_count, victim_count, expected) in
        [(0, 1, 0), (0, 2, 1), (3, 4, 0), (3, 5, 1), (2, 9, 3), (2, 10, 4), (9, 2, 0)]
    {
        let mut fixture = Fixture::new();
        fixture.set_waiter_count("own", 0, own_count);
        fixture.set_waiter_count("victim", 1, victim_count);
        fixture.set_waiter_count("short", 1, 1);
        let count = fixture.create_all_displacements(&[0, 1]).len();
        assert_eq!(count, expected, "{own_count} waiters against {victim_count}");
    }
}

#[test]
fn displacements_stop_at_the_waiter_limit_of_their_own_route() {
    let mut fixture = Fixture::new();
    fixture.set_waiter_count("own", 0, 3);
    fixture.set_waiter_count("victim", 1, 20);
    fixture.limits.set_max_waiters_per_route(5);
    assert_eq!(fixture.create_all_displacements(&[0, 1]).len(), 5 - 3);
}

#[test]
fn a_running_shard_gets_at_most_one_displacement_for_each_of_its_waiters() {
    for (shards, expected) in [(&[0, 1][..], &[0, 0, 1, 1, 1][..]), (&[0], &[0, 0])] {
        let mut fixture = Fixture::new();
        fixture.set_waiter_count("victim", 0, 2);
        fixture.set_waiter_count("victim", 1, 8);
        assert_eq!(fixture.create_all_displacements(shards), expected);
    }
}

#[test]
fn an_answer_allows_another_displacement() {
    let mut fixture = Fixture::new();
    fixture.set_waiter_count("victim", 0, 1);
    fixture.set_waiter_count("victim", 1, 1);
    assert_eq!(fixture.create_all_displacements(&[0, 1]), [0]);
    let id = fixture.routes.find("own").unwrap();
    fixture.displacer.handle_answer(&mut fixture.routes[id], 0);
    assert_eq!(fixture.create_all_displacements(&[0, 1]), [0]);
}

#[test]
fn the_longest_queue_is_cached_for_the_search_interval_or_until_it_has_halved() {
    let nanosecond = Duration::from_nanos(1);
    let cases = [
        (SEARCH_INTERVAL - nanosecond, 20, "first"),
        (SEARCH_INTERVAL, 20, "second"),
        (SEARCH_INTERVAL + nanosecond, 20, "second"),
        (Duration::ZERO, 11, "first"),
        (Duration::ZERO, 10, "second"),
    ];
    for (elapsed, first_count, expected) in cases {
        let mut fixture = Fixture::new();
        fixture.set_waiter_count("first", 1, 20);
        assert_eq!(&*fixture.create_displacement(&[1]).unwrap().victim.key, "first");

        fixture.set_waiter_count("first", 1, first_count);
        fixture.set_waiter_count("second", 1, 30);
        fixture.now = fixture.now + elapsed;
        let victim = fixture.create_displacement(&[1]).unwrap().victim;
        assert_eq!(&*victim.key, expected, "{first_count} waiters after {elapsed:?}");
    }
}
