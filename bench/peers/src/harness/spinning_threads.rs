//! Threads that compete with a client's shard for its core.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;

use anyhow::{Context, Result};
use nix::unistd::Pid;
use procfs::process::Process;

use crate::host;

const SHARD_THREAD_NAME: &str = "ringfetch-0";

#[derive(Clone, Copy)]
pub struct SpinningThreads {
    pub core: usize,
    count: usize,
}

impl SpinningThreads {
    /// Chooses the core on which the first shard of process `pid` last ran.
    pub fn on_shard_core(pid: Pid, count: usize) -> Result<SpinningThreads> {
        let mut threads =
            Process::new(pid.as_raw())?.tasks()?.flatten().flat_map(|task| task.stat());
        let core =
            threads.find(|stat| stat.comm == SHARD_THREAD_NAME).and_then(|stat| stat.processor);
        let core = core.with_context(|| format!("no thread is named {SHARD_THREAD_NAME}"))?;
        Ok(SpinningThreads { core: core.try_into()?, count })
    }

    pub fn spin_during<T>(self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let is_stopped = AtomicBool::new(false);
        let spin = || {
            host::pin_thread(self.core).map(|()| {
                while !is_stopped.load(Relaxed) {
                    std::hint::spin_loop()
                }
            })
        };
        thread::scope(|scope| {
            let threads: Vec<_> = (0..self.count).map(|_| scope.spawn(spin)).collect();
            let output = {
                let _guard = StopGuard(&is_stopped);
                work()
            };
            for thread in threads {
                thread.join().expect("a spinning thread does not panic")?;
            }
            output
        })
    }
}

/// Stops the threads even if `work` panics, since the scope waits for them.
struct StopGuard<'a>(&'a AtomicBool);

impl Drop for StopGuard<'_> {
    fn drop(&mut self) {
        self.0.store(true, Relaxed);
    }
}
