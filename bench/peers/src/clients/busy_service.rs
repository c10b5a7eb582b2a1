//! Calls a client from a multi-threaded tokio runtime whose workers are never idle.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use tokio::task::JoinSet;

use super::requests::{Requests, Resource};
use super::window::Window;
use super::{each_window, or_exit};
use crate::plan::workload::{Contention, Pace};

/// How long a CPU-bound task runs between yields.
const YIELD_INTERVAL: Duration = Duration::from_micros(100);

/// Runs every window on a runtime with tokio's defaults: a worker for each allowed core.
pub fn run<F: Future<Output = Result<()>> + Send + 'static>(
    requests: &'static Requests,
    fetch: impl Fn(&'static Resource) -> F + Copy + Send + 'static,
) -> Result<()> {
    let workload = requests.job.workload;
    let (Contention::BusyTasks(tasks_per_worker), Pace::Steady(rate)) =
        (workload.contention, workload.pace)
    else {
        bail!("a busy service needs Contention::BusyTasks and Pace::Steady");
    };
    let set_nice = move || {
        or_exit(
            rustix::process::setpriority_process(None, workload.worker_nice).map_err(Into::into),
        )
    };
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .enable_all()
        .on_thread_start(set_nice)
        .build()?;
    let task_count = tasks_per_worker * runtime.metrics().num_workers();
    each_window(|window| {
        runtime.block_on(async {
            let mut busy_tasks: JoinSet<()> = (0..task_count).map(|_| consume_cpu()).collect();
            let sent = tokio::spawn(send_at_rate(requests, window.clone(), rate, fetch)).await;
            busy_tasks.shutdown().await;
            Ok(sent?)
        })
    })
}

async fn consume_cpu() {
    loop {
        let deadline = Instant::now() + YIELD_INTERVAL;
        while Instant::now() < deadline {}
        tokio::task::yield_now().await;
    }
}

/// Latency starts when a request's task first runs. The wait before that is the same for every
/// client, and would bring their ratio closer to 1.
async fn send_at_rate<F: Future<Output = Result<()>> + Send + 'static>(
    requests: &'static Requests,
    window: Arc<Window>,
    per_second: u32,
    fetch: impl Fn(&'static Resource) -> F + Copy + Send + 'static,
) {
    let mut interval = tokio::time::interval(Duration::from_secs(1) / per_second);
    let mut tasks = JoinSet::new();
    while interval.tick().await.into_std() < window.end {
        let window = window.clone();
        tasks.spawn(async move {
            let started = Instant::now();
            or_exit(fetch(requests.next()).await);
            window.record(started);
        });
    }
    tasks.join_all().await;
}
