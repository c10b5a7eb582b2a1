use std::io;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::thread::{self, Thread};
use std::time::Duration;

use crossbeam_utils::CachePadded;

use super::WakeRelay;
use crate::sync::{AtomicBool, AtomicUsize, ConcurrentQueue, EventFdWaker, fence};

/// A kind of command of which some count against a mailbox's bound.
pub(crate) trait Bounded: 'static {
    fn is_bounded(&self) -> bool;
}

/// A shard's queue of commands, and the eventfd that wakes it.
///
/// Requests are bounded by a count and not by the queue's capacity: the bound follows limits that
/// change while the client runs, and a cancellation or a grant must never be refused.
pub(crate) struct Mailbox<T: 'static> {
    queue: ConcurrentQueue<T>,
    requests: CachePadded<AtomicUsize>,
    sleeping: CachePadded<AtomicBool>,
    /// The shard is in [`park`](Self::park), where the eventfd does not wake it.
    is_parked: std::sync::atomic::AtomicBool,
    thread: OnceLock<Thread>,
    pub(crate) waker: EventFdWaker,
    pub(crate) relay: WakeRelay,
}

impl<T: Bounded> Mailbox<T> {
    pub(crate) fn new() -> io::Result<Self> {
        Ok(Self {
            queue: ConcurrentQueue::unbounded(),
            requests: CachePadded::default(),
            sleeping: CachePadded::default(),
            is_parked: false.into(),
            thread: OnceLock::new(),
            relay: WakeRelay::new(),
            waker: EventFdWaker::new()?,
        })
    }

    /// Requests that the shard has not taken yet.
    pub(crate) fn backlog(&self) -> usize {
        self.requests.load(Relaxed)
    }

    /// Reserves space for a request, unless `bound` requests are queued.
    pub(crate) fn reserve(&self, bound: usize) -> bool {
        self.requests.try_update(Relaxed, Relaxed, |n| (n < bound).then(|| n + 1)).is_ok()
    }

    /// Gives the command back if the shard has ended.
    pub(crate) fn send(&self, command: T) -> Result<(), T> {
        self.queue.push(command).map_err(|closed| closed.into_inner())?;
        // Pairs with the fence in `try_sleep`: the shard sees the command, or we see it asleep.
        fence(SeqCst);
        self.ring_if_asleep();
        Ok(())
    }

    /// Sends something that does not matter to a shard that has ended.
    pub(crate) fn post(&self, command: impl Into<T>) {
        let _ = self.send(command.into());
    }

    pub(crate) fn ring_if_asleep(&self) {
        if self.sleeping.load(Relaxed) && self.sleeping.swap(false, Relaxed) {
            match self.thread.get().filter(|_| self.is_parked.load(SeqCst)) {
                Some(thread) => thread.unpark(),
                None => self.waker.ring(),
            }
        }
    }

    /// Moves up to `limit` commands to `into`.
    pub(crate) fn take(&self, limit: usize, into: &mut Vec<T>) {
        let start = into.len();
        into.extend(self.queue.try_iter().take(limit));
        let requests = into[start..].iter().filter(|c| c.is_bounded()).count();
        if requests > 0 {
            self.requests.fetch_sub(requests, Relaxed);
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.queue.is_empty()
    }

    /// Asks to be woken from now on, and returns whether the shard may sleep.
    pub(crate) fn try_sleep(&self) -> bool {
        self.sleeping.store(true, Relaxed);
        fence(SeqCst);
        self.queue.is_empty()
    }

    /// Sleeps outside the driver, until a command arrives or for about `timeout`.
    pub(crate) fn park(&self, timeout: Duration) {
        self.thread.get_or_init(thread::current);
        self.is_parked.store(true, SeqCst);
        if self.try_sleep() {
            thread::park_timeout(timeout);
        }
        self.woke();
        self.is_parked.store(false, SeqCst);
    }

    pub(crate) fn woke(&self) {
        self.sleeping.store(false, Relaxed);
    }

    /// Refuses all further commands. Those in the queue can still be taken.
    pub(crate) fn close(&self) {
        self.queue.close();
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;

    impl Bounded for usize {
        fn is_bounded(&self) -> bool {
            false
        }
    }

    #[test]
    fn a_command_ends_a_park() {
        const TIMEOUT: Duration = Duration::from_secs(30);
        let (mailbox, mut commands) = (Mailbox::<usize>::new().unwrap(), Vec::new());
        let started = std::time::Instant::now();
        for index in 0..200_usize {
            thread::scope(|scope| {
                scope.spawn(|| mailbox.post(index));
                while mailbox.is_empty() {
                    mailbox.park(TIMEOUT);
                }
            });
            mailbox.take(1, &mut commands);
            assert!(started.elapsed() < TIMEOUT, "command {index} did not end the park");
        }
        assert!(commands.into_iter().eq(0..200));
    }
}
