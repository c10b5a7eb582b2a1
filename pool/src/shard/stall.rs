//! The permits that hung requests hold on one shard.
//!
//! The fairness rule gives each shard an equal share of a route's permits. If those counted, a
//! shard whose few requests all hang would get no others, and its waiters would time out.

use crate::Time;

#[derive(Default)]
pub(super) struct StalledLeases {
    count: usize,
    detected_at: Time,
}

impl StalledLeases {
    #[inline]
    pub(super) fn count(&self) -> usize {
        self.count
    }

    #[inline]
    pub(super) fn detected_at(&self) -> Time {
        self.detected_at
    }

    /// Counts all `leased_count` current leases as stalled.
    pub(super) fn record_stall(&mut self, leased_count: usize, now: Time) {
        (self.count, self.detected_at) = (leased_count, now);
    }

    pub(super) fn record_outcome(&mut self, leased_at: Time) {
        self.count = self.count.saturating_sub((leased_at <= self.detected_at).into());
    }

    /// Forgets leases that have ended with no outcome.
    #[inline]
    pub(super) fn limit_count(&mut self, leased_count: usize) {
        self.count = self.count.min(leased_count);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_end_of_a_lease_that_began_by_the_detection_lowers_the_count() {
        let mut stalled = StalledLeases::default();
        stalled.record_stall(3, Time(10));
        assert_eq!((stalled.count(), stalled.detected_at()), (3, Time(10)));
        for (leased_at, expected) in [(Time(11), 3), (Time(10), 2)] {
            stalled.record_outcome(leased_at);
            assert_eq!(stalled.count(), expected, "leased at {leased_at:?}");
        }
        for (leased_count, expected) in [(3, 2), (1, 1)] {
            stalled.limit_count(leased_count);
            assert_eq!(stalled.count(), expected, "{leased_count} leases");
        }
    }
}
