//! When a shard that chose its own core is pinned.
//!
//! A shard that waits for its CPU is unpinned, so that the kernel's scheduler moves it. It is pinned
//! again, wherever it then runs, once it has not waited for a while. On a host whose cores are all
//! busy, it thus stays unpinned.

use std::time::Duration;

use ringfetch_pool::Time;

use super::run_delay::RunDelay;

/// The least time between two readings. The work between them is done in its first part, however
/// long the shard is idle afterwards, so the limit below needs no scaling.
pub(super) const CHECK_INTERVAL: Duration = Duration::from_millis(20);
/// More run-queue delay than this between two readings is contention.
const MAX_DELAY: Duration = Duration::from_millis(1);
/// What a wake-up on an idle core adds to the delay.
const DELAY_PER_TIMESLICE: Duration = Duration::from_micros(5);
/// The time without contention before a shard is pinned again. It doubles each time that a pin is
/// lost within `MAX_BACKOFF`.
const MIN_BACKOFF: Duration = Duration::from_secs(1);
const MAX_BACKOFF: Duration = Duration::from_secs(64);

pub(super) struct PinPolicy {
    previous: Option<RunDelay>,
    /// When the shard was last pinned again. `None` for its initial pin.
    pinned_at: Option<Time>,
    last_contention: Time,
    backoff: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum PinAction {
    Unpin,
    /// Pin the shard to the core on which it runs, unless another shard is pinned there.
    Pin,
}

impl PinPolicy {
    pub(super) fn new(reading: Option<RunDelay>) -> Self {
        Self {
            previous: reading,
            pinned_at: None,
            last_contention: Time::ZERO,
            backoff: MIN_BACKOFF,
        }
    }

    /// Without a `reading`, contention would go unnoticed, so the shard is treated as contended.
    pub(super) fn handle_reading(
        &mut self,
        reading: Option<RunDelay>,
        is_pinned: bool,
        now: Time,
    ) -> Option<PinAction> {
        let previous = std::mem::replace(&mut self.previous, reading);
        if previous.zip(reading).is_none_or(|(previous, current)| is_contended(previous, current)) {
            self.last_contention = now;
            if is_pinned {
                self.backoff = match self.pinned_at.is_some_and(|at| now - at < MAX_BACKOFF) {
                    true => MAX_BACKOFF.min(self.backoff * 2),
                    false => MIN_BACKOFF,
                };
            }
            return is_pinned.then_some(PinAction::Unpin);
        }
        (!is_pinned && now - self.last_contention >= self.backoff).then(|| {
            self.pinned_at = Some(now);
            PinAction::Pin
        })
    }
}

fn is_contended(previous: RunDelay, current: RunDelay) -> bool {
    let timeslice_count = current.timeslice_count.saturating_sub(previous.timeslice_count);
    let expected = DELAY_PER_TIMESLICE * timeslice_count.try_into().unwrap_or(u32::MAX);
    current.total.saturating_sub(previous.total) > expected + MAX_DELAY
}

#[cfg(test)]
mod tests {
    use super::PinAction::{Pin, Unpin};
    use super::*;

    const CHECKS_PER_SECOND: usize = 50;

    /// A shard on a virtual clock, which applies each action.
    struct SimulatedShard {
        policy: PinPolicy,
        reading: RunDelay,
        is_pinned: bool,
        now: Time,
    }

    impl SimulatedShard {
        fn new() -> Self {
            let reading = RunDelay { total: Duration::from_secs(9), timeslice_count: 1 };
            Self {
                policy: PinPolicy::new(Some(reading)),
                reading,
                is_pinned: true,
                now: Time::ZERO,
            }
        }

        fn run_check(&mut self, delay_us: u64, timeslice_count: u64) -> Option<PinAction> {
            self.now = self.now + CHECK_INTERVAL;
            self.reading.total += Duration::from_micros(delay_us);
            self.reading.timeslice_count += timeslice_count;
            let action = self.policy.handle_reading(Some(self.reading), self.is_pinned, self.now);
            self.is_pinned = action.map_or(self.is_pinned, |action| action == Pin);
            action
        }

        fn run_contended_check(&mut self) -> Option<PinAction> {
            self.run_check(3000, 10)
        }

        fn count_seconds_until_pinned(&mut self) -> usize {
            (1..).find(|_| self.run_check(0, 10) == Some(Pin)).unwrap() / CHECKS_PER_SECOND
        }
    }

    #[test]
    fn the_delay_of_many_wake_ups_or_of_a_short_preemption_is_no_contention() {
        let mut shard = SimulatedShard::new();
        for (delay_us, timeslice_count) in [(4000, 1000), (900, 1)].repeat(100) {
            assert_eq!(shard.run_check(delay_us, timeslice_count), None);
        }
    }

    #[test]
    fn one_long_wait_unpins_a_shard_however_long_it_was_idle() {
        let mut shard = SimulatedShard::new();
        shard.now = shard.now + Duration::from_secs(600);
        assert_eq!(shard.run_check(3000, 1), Some(Unpin));
        assert_eq!(shard.count_seconds_until_pinned(), 1);
    }

    #[test]
    fn a_shard_stays_unpinned_while_every_core_is_busy() {
        let mut shard = SimulatedShard::new();
        assert_eq!(shard.run_contended_check(), Some(Unpin));
        for _ in 0..1000 {
            assert!((0..CHECKS_PER_SECOND / 2).all(|_| shard.run_check(0, 10).is_none()));
            assert_eq!(shard.run_contended_check(), None);
        }
    }

    #[test]
    fn the_backoff_doubles_while_pins_are_lost_and_resets_after_a_lasting_one() {
        let mut shard = SimulatedShard::new();
        for expected_seconds in [1, 2, 4, 8, 16, 32, 64, 64] {
            assert_eq!(shard.run_contended_check(), Some(Unpin));
            assert_eq!(shard.count_seconds_until_pinned(), expected_seconds);
        }
        shard.now = shard.now + MAX_BACKOFF;
        assert_eq!(shard.run_contended_check(), Some(Unpin));
        assert_eq!(shard.count_seconds_until_pinned(), 1);
    }

    #[test]
    fn a_shard_without_readings_is_unpinned_and_stays_so() {
        let mut policy = PinPolicy::new(None);
        assert_eq!(policy.handle_reading(None, true, Time::ZERO), Some(Unpin));
        assert_eq!(policy.handle_reading(None, false, Time::ZERO + MAX_BACKOFF * 2), None);
    }
}
