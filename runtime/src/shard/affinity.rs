//! Applies a [`PinPolicy`] to a shard's thread.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use ringfetch_pool::Time;

use super::ClientShared;
use super::pin_policy::{CHECK_INTERVAL, PinAction, PinPolicy};
use super::run_delay::RunDelay;
use crate::threads::run_on;

/// The core that a shard is pinned to. Only that shard writes it.
pub(crate) struct PinnedCore(AtomicUsize);

impl PinnedCore {
    const NONE: usize = usize::MAX;

    pub(super) fn new(core: Option<usize>) -> Self {
        // A named core of `usize::MAX` must still reach the check that refuses it.
        Self(core.map_or(Self::NONE, |core| core.min(Self::NONE - 1)).into())
    }

    pub(crate) fn get(&self) -> Option<usize> {
        Some(self.0.load(SeqCst)).filter(|&core| core != Self::NONE)
    }

    fn set(&self, core: Option<usize>) {
        self.0.store(core.unwrap_or(Self::NONE), SeqCst);
    }
}

pub(super) struct AffinityMonitor<'a> {
    shared: &'a ClientShared,
    index: usize,
    policy: PinPolicy,
    /// `Time::NEVER` for a shard that does not move.
    next_check: Time,
}

impl<'a> AffinityMonitor<'a> {
    /// Must be called on the thread of shard number `index`.
    pub(super) fn new(shared: &'a ClientShared, index: usize) -> Self {
        let is_movable = shared.shards[index].is_movable;
        let policy = PinPolicy::new(is_movable.then(RunDelay::read_current).flatten());
        let next_check = if is_movable { shared.clock.now() + CHECK_INTERVAL } else { Time::NEVER };
        Self { shared, index, policy, next_check }
    }

    /// `last_work` is when the shard last had work, so an idle shard makes no check.
    #[inline]
    pub(super) fn check_if_due(&mut self, last_work: Time) {
        if self.next_check <= last_work {
            self.check_contention(last_work);
        }
    }

    #[cold]
    fn check_contention(&mut self, now: Time) {
        self.next_check = now + CHECK_INTERVAL;
        let (shards, allowed) = (&self.shared.shards, &self.shared.threads.cores);
        let own = &shards[self.index].core;
        match self.policy.handle_reading(RunDelay::read_current(), own.get().is_some(), now) {
            Some(PinAction::Unpin) if run_on(allowed).is_ok() => own.set(None),
            Some(PinAction::Pin) => {
                let core = rustix::thread::sched_getcpu();
                let count_shards =
                    || shards.iter().filter(|shard| shard.core.get() == Some(core)).count();
                if count_shards() == 0 {
                    // Counted again after the store, so that two shards cannot both take the core.
                    own.set(Some(core));
                    if count_shards() > 1 || run_on(&[core]).is_err() {
                        own.set(None);
                    }
                }
            }
            Some(PinAction::Unpin) | None => {}
        }
    }
}
