//! Shard-local tasks that wait for a time.

use std::future::Future;
use std::marker::PhantomData;
use std::pin::Pin;
use std::task::{Context, Poll, Waker};

use ringfetch_pool::{Deadlines, Time};
use slab::Slab;

use super::tasks::with_here;

#[derive(Default)]
pub(super) struct Sleepers {
    deadlines: Deadlines,
    /// `None` once the time has come.
    wakers: Slab<Option<Waker>>,
}

impl Sleepers {
    pub(super) fn next(&self) -> Time {
        self.deadlines.next()
    }

    pub(super) fn pop_due(&mut self, now: Time) -> Option<Waker> {
        self.wakers[self.deadlines.pop(now)?].take()
    }
}

/// Ends in the first turn of the shard at or after its time, and so always yields once.
pub(crate) struct Sleep {
    until: Time,
    slot: Option<usize>,
    this_shard_only: PhantomData<*const ()>,
}

impl Sleep {
    pub(crate) fn until(until: Time) -> Self {
        Self { until, slot: None, this_shard_only: PhantomData }
    }
}

impl Future for Sleep {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        let polled = with_here(|here| {
            here.unpark();
            let sleepers = &mut here.sleepers;
            let slot =
                *self.slot.get_or_insert_with(|| sleepers.wakers.insert(Some(cx.waker().clone())));
            let Some(waker) = &mut sleepers.wakers[slot] else { return (Poll::Ready(()), None) };
            sleepers.deadlines.set(slot, self.until);
            let stale = (!waker.will_wake(cx.waker()))
                .then(|| std::mem::replace(waker, cx.waker().clone()));
            (Poll::Pending, stale)
        });
        // A waker is dropped outside the borrow, since it may own a future that sleeps.
        polled.map_or(Poll::Pending, |(poll, _stale)| poll)
    }
}

impl Drop for Sleep {
    fn drop(&mut self) {
        let Some(slot) = self.slot else { return };
        let _waker = with_here(|here| {
            here.sleepers.deadlines.clear(slot);
            here.sleepers.wakers.remove(slot)
        });
    }
}
