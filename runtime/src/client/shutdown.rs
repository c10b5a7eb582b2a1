//! Asking for a shutdown, waiting for it and reporting on it.

use std::future::Future;
use std::sync::atomic::Ordering::SeqCst;
use std::thread;
use std::time::Duration;

use futures_channel::oneshot;
use ringfetch_pool::Time;

use super::Client;
use crate::channel::Counted;
use crate::shard::{ClientShared, limit_timers, tasks};

/// How long past its deadline a shutdown waits for handlers, and for shards to close their sockets.
const GRACE: Duration = Duration::from_secs(1);
const CHECK_INTERVAL: Duration = Duration::from_micros(500);

/// What a shutdown finished and what it cut off. A second call reports the same totals.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct ShutdownReport {
    /// Requests that were in flight and ended by themselves, with a response or an error. A request
    /// counts once, however many hops it takes; one that is between two at the deadline counts by
    /// the hop that has ended. A hedge in flight counts as a request of its own.
    pub finished: u64,
    /// Requests that were failed at the deadline, or earlier because their backoff would pass it.
    pub cut_off: u64,
    /// Handlers that had not returned. They still run.
    pub handlers_left: usize,
    /// Shards that had not ended, because a task blocks them.
    pub shards_left: usize,
}

impl Client {
    /// Refuses new requests, gives those admitted until `deadline` from now, and fails the rest.
    /// Then it runs the outstanding handlers, drops the shard-local tasks and joins the threads.
    ///
    /// Past the deadline it waits up to one second for handlers, but not for a resolver, nor for a
    /// shard that a task has blocked for [`stall_threshold`](crate::ClientBuilder::stall_threshold).
    /// It may be called twice, or from a handler. On a shard it returns at once.
    pub fn shutdown(&self, deadline: Duration) -> ShutdownReport {
        let deadline = self.begin_shutdown(deadline);
        if tasks::on_a_shard() {
            return build_report(self.shared());
        }
        let excused = excuse_this_handler(self.shared());
        wait_for_end(self.shared(), deadline, excused.is_some())
    }

    /// As [`shutdown`](Self::shutdown), but fails every request at once.
    pub fn shutdown_now(&self) -> ShutdownReport {
        self.shutdown(Duration::ZERO)
    }

    /// As [`shutdown`](Self::shutdown), without blocking. It begins when it is called.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future loses only the report. The shutdown goes on.
    pub fn shutdown_async(
        &self,
        deadline: Duration,
    ) -> impl Future<Output = ShutdownReport> + Send + use<> {
        let (deadline, in_handler) =
            (self.begin_shutdown(deadline), self.shared().handlers.is_running_here());
        let (shared, own, (sender, report)) =
            (self.shared().clone(), self.shared().clone(), oneshot::channel());
        let wait = move || sender.send(wait_for_end(&own, deadline, in_handler)).unwrap_or(());
        // Without a thread to wait on, the shutdown goes on and the report is of this moment.
        let _ = shared.threads.spawn("ringfetch-stop", wait);
        async move {
            let _excused = excuse_this_handler(&shared);
            report.await.unwrap_or_else(|_| build_report(&shared))
        }
    }

    /// As [`shutdown_now`](Self::shutdown_now), without blocking.
    pub fn shutdown_now_async(&self) -> impl Future<Output = ShutdownReport> + Send + use<> {
        self.shutdown_async(Duration::ZERO)
    }

    fn begin_shutdown(&self, after: Duration) -> Time {
        let deadline = self.shared().clock.now() + after;
        self.shared().shards.iter().for_each(|shard| limit_timers(&shard.mailbox, deadline));
        self.shared().begin_shutdown(deadline);
        deadline
    }
}

/// A handler cannot wait for itself, nor for another that is doing the same.
fn excuse_this_handler(shared: &ClientShared) -> Option<Counted<'_>> {
    shared.handlers.is_running_here().then(|| Counted::new(&shared.handlers_in_shutdown))
}

pub(super) fn wait_for_end(
    shared: &ClientShared,
    deadline: Time,
    in_handler: bool,
) -> ShutdownReport {
    if shared.process.check().is_err() {
        return ShutdownReport::default();
    }
    let mut unjoined = Vec::new();
    loop {
        unjoined.extend(shared.to_join.try_iter());
        unjoined.extract_if(.., |thread| thread.is_finished()).for_each(|t| drop(t.join()));
        let report = build_report(shared);
        let workers_left = !in_handler && shared.handlers.live_workers() > 0;
        let is_over = unjoined.is_empty() && report.shards_left + report.handlers_left == 0;
        let now = shared.clock.now();
        let gives_up = now >= deadline + GRACE || (now >= deadline && is_stuck(shared, now));
        if (is_over && !workers_left) || gives_up {
            return build_report(shared);
        }
        // This may be the only thread on which the other handlers can run.
        if !(in_handler && shared.handlers.run_one()) {
            thread::sleep(CHECK_INTERVAL);
        }
    }
}

/// Whether all that is left waits for shards that tasks have blocked.
fn is_stuck(shared: &ClientShared, now: Time) -> bool {
    let statuses = shared.shards.iter().map(|shard| &shard.status);
    let blocked = statuses.filter(|s| s.is_blocked(now, shared.config.stall_threshold)).count();
    blocked > 0
        && blocked >= shared.running_shards.load(SeqCst)
        && shared.handlers.backlog() <= shared.handlers_in_shutdown.load(SeqCst)
}

fn build_report(shared: &ClientShared) -> ShutdownReport {
    let shards_left = shared.running_shards.load(SeqCst);
    let statuses = || shared.shards.iter().map(|shard| &shard.status);
    ShutdownReport {
        finished: statuses().map(|status| status.finished_in_shutdown.get()).sum(),
        cut_off: statuses().map(|status| status.cut_off_in_shutdown.get()).sum(),
        handlers_left: shared
            .handlers
            .outstanding()
            .saturating_sub(shared.handlers_in_shutdown.load(SeqCst)),
        shards_left,
    }
}
