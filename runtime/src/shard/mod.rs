//! A shard's thread: where it runs, its loop, its local tasks, and what it shows of itself.

mod affinity;
mod client_shared;
mod executor;
#[cfg(loom)]
mod models;
mod pin_policy;
mod placement;
mod reader_threads;
mod resend;
mod run;
mod run_delay;
mod sleep;
pub(crate) mod tasks;
mod timer;
mod watchdog;

use std::sync::{Arc, mpsc};
use std::thread::JoinHandle;

use crate::channel::Mailbox;
use crate::engine::{Command, Engine};
use crate::stats::ShardStatus;
use crate::{Driver, Error, ErrorKind, Result, driver};
use affinity::PinnedCore;
pub(crate) use client_shared::{ClientParts, ClientShared};
use executor::{Executor, Kick};
pub(crate) use placement::Placement;
pub(crate) use reader_threads::ReaderThreads;
pub(crate) use sleep::Sleep;
pub(crate) use timer::{Timer, limit_timers};

/// A shard, as other threads see it.
pub(crate) struct ShardHandle {
    pub(crate) name: String,
    pub(crate) core: PinnedCore,
    /// It leaves its core if other threads compete for that.
    is_movable: bool,
    pub(crate) mailbox: Arc<Mailbox<Command>>,
    pub(crate) status: Arc<ShardStatus>,
    kick: Kick,
}

/// Why a shard did not start.
pub(crate) enum StartError {
    /// Another driver may work.
    Driver(Error),
    Other(Error),
}

impl ShardHandle {
    pub(crate) fn new(index: usize, core: Option<usize>, is_movable: bool) -> Result<Self> {
        let mailbox = Mailbox::new().map_err(|cause| {
            Error::new(ErrorKind::Resources, "cannot open a shard's eventfd").with_source(cause)
        })?;
        let (name, status) = (format!("ringfetch-{index}"), Arc::default());
        let core = PinnedCore::new(core);
        Ok(Self { name, core, is_movable, mailbox: mailbox.into(), status, kick: Kick::default() })
    }
}

/// Starts shard number `index`, and waits until it is ready.
pub(crate) fn start(
    shared: &Arc<ClientShared>,
    index: usize,
) -> Result<JoinHandle<()>, StartError> {
    if shared.driver == Driver::IoUring {
        executor::prepare_process();
    }
    let (ready, started) = mpsc::channel();
    let own = shared.clone();
    let thread =
        shared.threads.spawn(&shared.shards[index].name, move || match set_up(&own, index) {
            Ok((executor, engine)) => {
                let _running = own.shard_is_running();
                executor.run(own.clone(), index, engine, move || drop(ready.send(Ok(()))));
            }
            Err(error) => drop(ready.send(Err(error))),
        });
    let thread = thread.map_err(StartError::Other)?;
    let died =
        || StartError::Driver(Error::new(ErrorKind::Config, "a shard's executor did not start"));
    match started.recv().unwrap_or_else(|_| Err(died())) {
        Ok(()) => Ok(thread),
        Err(error) => {
            let _ = thread.join();
            Err(error)
        }
    }
}

fn set_up(shared: &Arc<ClientShared>, index: usize) -> Result<(Executor, Engine), StartError> {
    let shard = &shared.shards[index];
    let refused = |cause: std::io::Error| match shared.driver {
        Driver::Epoll => StartError::Other(
            Error::new(ErrorKind::Resources, "cannot set up epoll").with_source(cause),
        ),
        _ => StartError::Driver(Error::new(ErrorKind::Config, driver::explain_refusal(&cause))),
    };
    let io = driver::open(shared.driver, shard.mailbox.waker.descriptor()).map_err(refused)?;
    if shared.driver == Driver::IoUring {
        shared.threads.check_can_spawn("of glommio's blocking pool").map_err(StartError::Driver)?;
    }
    let executor = Executor::new(shared.driver).map_err(refused)?;
    // Only now, so that glommio's helper thread does not inherit the pin.
    if let Some(pinned) = shard.core.get() {
        placement::pin_current_thread(pinned).map_err(|cause| {
            let message = format!("cores: the kernel refuses to run a shard on core {pinned}");
            StartError::Other(Error::new(ErrorKind::Config, message).with_source(cause))
        })?;
    }
    Ok((executor, shared.create_engine(index, io)))
}
