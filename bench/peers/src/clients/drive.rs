//! Offers a workload to any client, at the workload's pace.

use std::os::fd::{AsFd, AsRawFd, RawFd};
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use nix::sys::timerfd::{ClockId, Expiration, TimerFd, TimerFlags, TimerSetTimeFlags};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::runtime::LocalRuntime;
use tokio::sync::mpsc;

use super::requests::{Requests, Resource};
use super::window::Window;
use super::{brownout, each_window, or_exit};
use crate::plan::workload::Pace;

/// Makes one request, reads its whole body and verifies it.
pub trait Fetch: AsyncFn(&'static Resource) -> Result<()> + Copy + 'static {}

impl<F: AsyncFn(&'static Resource) -> Result<()> + Copy + 'static> Fetch for F {}

pub trait Executor {
    fn spawn(&self, task: impl Future<Output = ()> + 'static);
    async fn sleep_until(&self, deadline: Instant);
}

/// Runs every window on a current-thread tokio runtime.
pub fn on_tokio(requests: &'static Requests, fetch: impl Fetch) -> Result<()> {
    let tokio = Tokio::new()?;
    let callers = requests.job.workload.in_flight;
    each_window(|window| tokio.block_on(drive(&tokio, requests, callers, window, fetch)))
}

/// Runs every window on a thread for each request in flight.
pub fn on_threads(
    requests: &Requests,
    fetch: impl Fn(&Resource) -> Result<()> + Sync,
) -> Result<()> {
    each_window(|window| {
        let caller = || {
            let mut next = Some(Instant::now());
            while let Some(started) = next {
                or_exit(fetch(requests.next()));
                next = window.record(started);
            }
        };
        thread::scope(|scope| {
            for _ in 0..requests.job.workload.in_flight {
                scope.spawn(caller);
            }
        });
        Ok(())
    })
}

/// Runs one window, and returns when its last request has ended.
pub async fn drive(
    executor: &impl Executor,
    requests: &'static Requests,
    callers: usize,
    window: &Arc<Window>,
    fetch: impl Fetch,
) -> Result<()> {
    let once = |resource, started| {
        let window = window.clone();
        async move {
            or_exit(fetch(resource).await);
            window.record(started);
        }
    };
    let tasks = Tasks::new(executor);
    let bulk_count = requests.job.workload.bulk_download_count();
    if let Some(resource) = &requests.bulk_resource {
        (0..bulk_count).for_each(|_| tasks.spawn(repeat_download(resource, window.clone(), fetch)));
    }
    match requests.job.workload.pace {
        Pace::Closed => {
            (bulk_count..callers)
                .for_each(|_| tasks.spawn(closed_loop(requests, window.clone(), fetch)));
        }
        Pace::Steady(rate) => {
            let start = |due| tasks.spawn(once(requests.next(), due));
            at_rate(executor, window, rate, start).await;
        }
        Pace::Fill => {
            // The first route warms the client up; the others are measured.
            let (first, others) = requests.resources.split_at(1);
            for resource in if window.index == 0 { first } else { others } {
                let burst = Tasks::new(executor);
                (0..callers).for_each(|_| burst.spawn(once(resource, Instant::now())));
                burst.join().await;
            }
        }
        Pace::Brownout => brownout::drive(executor, requests, fetch).await?,
    }
    tasks.join().await;
    Ok(())
}

async fn closed_loop(requests: &'static Requests, window: Arc<Window>, fetch: impl Fetch) {
    let mut next = Some(Instant::now());
    while let Some(started) = next {
        or_exit(fetch(requests.next()).await);
        next = window.record(started);
    }
}

async fn repeat_download(resource: &'static Resource, window: Arc<Window>, fetch: impl Fetch) {
    while Instant::now() < window.end {
        or_exit(fetch(resource).await);
        window.count_bulk_download();
    }
}

/// Calls `start` with each scheduled time in the window, as it comes.
pub async fn at_rate(
    executor: &impl Executor,
    window: &Window,
    per_second: u32,
    mut start: impl FnMut(Instant),
) {
    let mut due = window.start;
    while due < window.end {
        if due > Instant::now() {
            executor.sleep_until(due).await;
        }
        start(due);
        due += Duration::from_secs(1) / per_second;
    }
}

/// Detached tasks that can be awaited together: the channel closes when the last has ended.
struct Tasks<'a, E> {
    executor: &'a E,
    running: mpsc::Sender<()>,
    ended: mpsc::Receiver<()>,
}

impl<'a, E: Executor> Tasks<'a, E> {
    fn new(executor: &'a E) -> Self {
        let (running, ended) = mpsc::channel(1);
        Tasks { executor, running, ended }
    }

    fn spawn(&self, task: impl Future<Output = ()> + 'static) {
        let running = self.running.clone();
        self.executor.spawn(async move {
            task.await;
            drop(running);
        });
    }

    async fn join(mut self) {
        drop(self.running);
        self.ended.recv().await;
    }
}

/// A current-thread runtime, with a precise timer for one task at a time. tokio's own timers tick
/// once a millisecond, which would add to its clients' latency.
pub struct Tokio {
    expiry: AsyncFd<RawFd>,
    timer: TimerFd,
    runtime: LocalRuntime,
}

impl Tokio {
    pub fn new() -> Result<Tokio> {
        let mut builder = tokio::runtime::Builder::new_current_thread();
        let runtime = builder.enable_all().build_local(Default::default())?;
        let timer = TimerFd::new(ClockId::CLOCK_MONOTONIC, TimerFlags::TFD_NONBLOCK)?;
        let _context = runtime.enter();
        let fd = timer.as_fd().as_raw_fd();
        // SAFETY: `Tokio` owns the timer, and drops it after `expiry`.
        let expiry = unsafe { AsyncFd::register_with_interest(fd, Interest::READABLE)? };
        Ok(Tokio { expiry, timer, runtime })
    }

    pub fn block_on<F: Future>(&self, future: F) -> F::Output {
        self.runtime.block_on(future)
    }

    async fn sleep(&self, length: Duration) -> Result<()> {
        // Zero would disarm the timer.
        let expiration = Expiration::OneShot(length.max(Duration::from_nanos(1)).into());
        self.timer.set(expiration, TimerSetTimeFlags::empty())?;
        self.expiry.readable().await?.clear_ready();
        Ok(())
    }
}

impl Executor for Tokio {
    fn spawn(&self, task: impl Future<Output = ()> + 'static) {
        tokio::task::spawn_local(task);
    }

    async fn sleep_until(&self, deadline: Instant) {
        or_exit(self.sleep(deadline - Instant::now()).await);
    }
}
