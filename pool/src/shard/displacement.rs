//! Finds the waiter that makes way for a route with a shorter queue, when `max_waiters` is reached.

use std::sync::{Arc, Weak};
use std::time::Duration;

use super::route::Route;
use crate::message::Displacement;
use crate::shared::SharedRoute;
use crate::{Limits, Time};

/// Finding the longest queue reads every route, so the result is kept for this time.
const SEARCH_INTERVAL: Duration = Duration::from_millis(10);

#[derive(Default)]
pub(super) struct Displacer {
    longest: Weak<SharedRoute>,
    /// Its number of waiters when it was found.
    longest_length: usize,
    next_search_at: Time,
    /// Unanswered displacements, by the shard that they were sent to.
    unanswered: Vec<usize>,
}

impl Displacer {
    /// Records a displacement for one waiter of `route`, if another route has at least two more
    /// waiters on one of the `shards`.
    pub(super) fn create_displacement(
        &mut self,
        route: &mut Route,
        limits: &Limits,
        mut shards: impl Iterator<Item = usize>,
        shard: usize,
        now: Time,
    ) -> Option<Displacement> {
        let (length, max) =
            (route.shared.waiters.get() + route.displacement_count, limits.values());
        // With half of all waiters, it has the longest queue itself.
        if length >= max.waiters_per_route || length >= limits.waiters.get().div_ceil(2) {
            return None;
        }
        let victim = self.find_longest_route(limits, now)?;
        if victim.waiters.get() <= length + route.displacement_count + 1 {
            return None;
        }
        self.unanswered.resize(limits.shard_count(), 0);
        let holder =
            shards.find(|&holder| victim.count_pending(holder) > self.unanswered[holder])?;
        self.unanswered[holder] += 1;
        route.displacement_count += 1;
        Some(Displacement { victim, holder, route: route.shared.clone(), requester: shard })
    }

    pub(super) fn handle_answer(&mut self, route: &mut Route, holder: usize) {
        self.unanswered[holder] -= 1;
        route.displacement_count -= 1;
    }

    fn find_longest_route(&mut self, limits: &Limits, now: Time) -> Option<Arc<SharedRoute>> {
        let is_valid = |route: &Arc<SharedRoute>| {
            now < self.next_search_at && route.waiters.get() * 2 > self.longest_length
        };
        self.longest.upgrade().filter(is_valid).or_else(|| {
            let route = limits.find_longest_queue()?;
            (self.longest, self.longest_length) = (Arc::downgrade(&route), route.waiters.get());
            self.next_search_at = now + SEARCH_INTERVAL;
            Some(route)
        })
    }
}

#[cfg(all(test, not(loom)))]
mod tests;
