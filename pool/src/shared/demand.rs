use std::sync::atomic::Ordering::SeqCst;

use crossbeam_utils::CachePadded;

use crate::Time;
use crate::sync::{AtomicU64, AtomicUsize};

/// Caps the announced count, so that a long queue does not write its cache line for each request.
const MAX_ANNOUNCED: usize = 64;

/// The rank of a route's waiters on one shard. The smallest value is served first.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct DemandPriority {
    /// The permits that the route holds on that shard.
    pub(crate) permit_count: usize,
    /// When `permit_count` last changed, or the wait began.
    pub(crate) since: Time,
    /// The serial number of the route.
    pub(crate) route: u64,
}

/// How many permits each shard requests, and how many grants other shards have reserved for it.
pub(crate) struct Demand {
    requesting_shard_count: AtomicUsize,
    shards: Box<[CachePadded<ShardDemand>]>,
}

#[derive(Default)]
struct ShardDemand {
    requested: AtomicUsize,
    /// Grants in transit. The count prevents several holders from all answering one waiter.
    reserved: AtomicUsize,
    permit_count: AtomicUsize,
    since: AtomicU64,
    route: AtomicU64,
}

impl Demand {
    pub(crate) fn new(shard_count: usize) -> Self {
        let shards = (0..shard_count).map(|_| CachePadded::default()).collect();
        Self { requesting_shard_count: 0.into(), shards }
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.requesting_shard_count.load(SeqCst) == 0
    }

    /// Replaces the demand of `shard`. Returns whether it increased or is for another route.
    pub(crate) fn announce(&self, shard: usize, count: usize, priority: DemandPriority) -> bool {
        let entry = &self.shards[shard];
        let (old_count, count) = (entry.requested.load(SeqCst), count.min(MAX_ANNOUNCED));
        let old_priority = entry.load_priority();
        if count > 0 && old_priority != priority {
            entry.route.store(priority.route, SeqCst);
            entry.permit_count.store(priority.permit_count, SeqCst);
            entry.since.store(priority.since.0, SeqCst);
        }
        if count != old_count {
            entry.requested.store(count, SeqCst);
            if old_count == 0 {
                self.requesting_shard_count.fetch_add(1, SeqCst);
            } else if count == 0 {
                self.requesting_shard_count.fetch_sub(1, SeqCst);
            }
        }
        count > old_count || (count > 0 && old_priority.route != priority.route)
    }

    pub(crate) fn withdraw(&self, shard: usize) {
        self.announce(shard, 0, DemandPriority::default());
    }

    pub(crate) fn requesting_shards(&self) -> impl Iterator<Item = usize> {
        (0..self.shards.len()).filter(|&shard| self.shards[shard].requested.load(SeqCst) > 0)
    }

    /// Finds the eligible shard with the best priority that requests more than is reserved for it.
    pub(crate) fn find_next_shard(
        &self,
        is_eligible: impl Fn(&(DemandPriority, usize)) -> bool,
    ) -> Option<(DemandPriority, usize)> {
        if self.is_empty() {
            return None;
        }
        let get_unmet_demand = |(shard, entry): (usize, &CachePadded<ShardDemand>)| {
            let reserved = entry.reserved.load(SeqCst);
            (entry.requested.load(SeqCst) > reserved).then(|| {
                let mut priority = entry.load_priority();
                priority.permit_count += reserved;
                (priority, shard)
            })
        };
        self.shards.iter().enumerate().filter_map(get_unmet_demand).filter(is_eligible).min()
    }

    /// Reserves one grant for `shard`, unless other shards have met its demand meanwhile.
    pub(crate) fn try_reserve(&self, shard: usize) -> bool {
        let ShardDemand { requested, reserved, .. } = &*self.shards[shard];
        let increment = |count| (count < requested.load(SeqCst)).then(|| count + 1);
        reserved.try_update(SeqCst, SeqCst, increment).is_ok()
    }

    pub(crate) fn end_reservation(&self, shard: usize) {
        self.shards[shard].reserved.fetch_sub(1, SeqCst);
    }
}

impl ShardDemand {
    fn load_priority(&self) -> DemandPriority {
        DemandPriority {
            permit_count: self.permit_count.load(SeqCst),
            since: Time(self.since.load(SeqCst)),
            route: self.route.load(SeqCst),
        }
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;

    fn create_priority(permit_count: usize, route: u64) -> DemandPriority {
        DemandPriority { permit_count, since: Time::ZERO, route }
    }

    /// The caller checks for capacity again only then, so a missed increase is a lost wake-up.
    #[test]
    fn announce_reports_an_increase_or_a_change_of_route() {
        let demand = Demand::new(1);
        let steps =
            [(1, 7, true), (1, 7, false), (2, 7, true), (1, 7, false), (1, 8, true), (0, 9, false)];
        for (count, route, expected) in steps {
            let has_increased = demand.announce(0, count, create_priority(0, route));
            assert_eq!(has_increased, expected, "count {count}, route {route}");
            assert_eq!(demand.is_empty(), count == 0);
        }
    }

    #[test]
    fn reservations_count_as_permits_and_stop_at_the_requested_count() {
        let demand = Demand::new(2);
        demand.announce(0, 3, create_priority(1, 0));
        demand.announce(1, 1, create_priority(2, 0));
        assert!(demand.try_reserve(0) && demand.try_reserve(0));
        assert_eq!(demand.find_next_shard(|_| true).map(|(_, shard)| shard), Some(1));
        assert_eq!([demand.try_reserve(1), demand.try_reserve(1)], [true, false]);
    }

    #[test]
    fn withdraw_removes_the_demand_of_one_shard() {
        let demand = Demand::new(3);
        for shard in 0..3 {
            demand.announce(shard, 2, create_priority(0, 0));
        }
        demand.withdraw(1);
        assert_eq!(demand.requesting_shards().collect::<Vec<_>>(), [0, 2]);
    }
}
