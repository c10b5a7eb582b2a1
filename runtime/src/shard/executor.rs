//! The executor under a shard's loop. This module is the only one that uses glommio.

use std::future::{Future, poll_fn};
use std::io;
use std::os::fd::{OwnedFd, RawFd};
use std::pin::pin;
use std::sync::{Arc, Mutex, PoisonError};
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use glommio::io::PollableFd;
use glommio::{LocalExecutor, LocalExecutorBuilder, Placement};
use rustix::event::{EventfdFlags, eventfd};
use rustix::process::{Resource, getrlimit};

use super::run::run;
use super::tasks;
use crate::Driver;
use crate::engine::Engine;
use crate::shard::ClientShared;

/// glommio parks with runnable tasks if its latency ring has a completion just before it would run
/// them. Its preempt timer would cause that often, so it must never fire. [`Kick`] covers the rest.
const NEVER_PREEMPT: Duration = Duration::from_secs(100 * 365 * 86_400);
/// glommio refuses a lower `RLIMIT_MEMLOCK`, with an error that is only `Debug` text.
const MIN_LOCKED_BYTES: u64 = 512 << 10;

pub(super) enum Executor {
    Glommio(LocalExecutor, Reactor),
    /// glommio cannot start without io_uring.
    Plain,
}

/// Registers for `membarrier`, which glommio would do in its first park, taking tens of ms. It is
/// quick while the process has only one thread.
pub(super) fn prepare_process() {
    glommio::early_init();
}

impl Executor {
    pub(super) fn new(driver: Driver) -> io::Result<Self> {
        if driver == Driver::Epoll {
            return Ok(Self::Plain);
        }
        let memlock_limit = getrlimit(Resource::Memlock).current;
        if let Some(limit) = memlock_limit.filter(|&limit| limit < MIN_LOCKED_BYTES) {
            let message = format!("the process may lock only {} KiB of memory", limit >> 10);
            return Err(io::Error::other(message));
        }
        let builder = LocalExecutorBuilder::new(Placement::Unbound);
        let executor = builder.io_memory(0).preempt_timer(NEVER_PREEMPT).make()?;
        Ok(Self::Glommio(executor, Reactor { always_ready: eventfd(1, EventfdFlags::CLOEXEC)? }))
    }

    /// Runs the shard to its end, calling `ready` first.
    pub(super) fn run(
        self,
        shared: Arc<ClientShared>,
        index: usize,
        engine: Engine,
        ready: impl FnOnce() + 'static,
    ) {
        match self {
            Self::Glommio(executor, reactor) => {
                executor.run(async move {
                    let own = shared.clone();
                    ready();
                    let running = run(shared, index, engine, Some(reactor));
                    own.shards[index].kick.aimed_at(running).await;
                });
                // A kick that is still queued holds the task, and glommio would never free that.
                executor.run(async {});
            }
            Self::Plain => {
                ready();
                futures_lite::future::block_on(run(shared, index, engine, None));
            }
        }
    }
}

/// How the watchdog gets glommio out of a park that it began with runnable tasks.
///
/// The shard takes the lock only when it starts and when it ends.
#[derive(Default)]
pub(super) struct Kick(Mutex<Option<Waker>>);

impl Kick {
    /// Runs `task`, which [`wake`](Self::wake) wakes meanwhile.
    pub(super) async fn aimed_at(&self, task: impl Future<Output = ()>) {
        /// Also after a panic: glommio leaks a task whose waker outlives its executor.
        struct Unset<'a>(&'a Kick);
        impl Drop for Unset<'_> {
            fn drop(&mut self) {
                self.0.set(None);
            }
        }
        self.set(Some(poll_fn(|cx| Poll::Ready(cx.waker().clone())).await));
        let _unset = Unset(self);
        task.await;
    }

    fn set(&self, waker: Option<Waker>) {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner) = waker;
    }

    pub(super) fn wake(&self) {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).iter().for_each(Waker::wake_by_ref);
    }
}

/// Shows the watchdog that the loop is due to run, in case glommio then fails to run it.
struct Announcing(Waker);

impl Wake for Announcing {
    fn wake(self: Arc<Self>) {
        tasks::with_here(tasks::Here::unpark);
        self.0.wake_by_ref();
    }
}

/// glommio's own I/O and timers, which shard-local tasks may use.
pub(super) struct Reactor {
    always_ready: OwnedFd,
}

impl Reactor {
    /// Lets the reactor run once, without sleeping.
    pub(super) async fn turn(&self) {
        self.park_until_readable(std::os::fd::AsRawFd::as_raw_fd(&self.always_ready)).await;
    }

    pub(super) async fn park_until_readable(&self, fd: RawFd) {
        // After an error the loop just looks for work, and comes back.
        if let Ok(fd) = PollableFd::new(fd) {
            let mut readable = pin!(fd.readable());
            let announced = poll_fn(|cx| {
                let waker = Waker::from(Arc::new(Announcing(cx.waker().clone())));
                readable.as_mut().poll(&mut Context::from_waker(&waker)).map(drop)
            });
            tasks::await_reactor(announced).await;
        }
    }
}
