//! Callers that use every call style, each making one request after another.

mod call;
mod caller_thread;
mod resend;

use std::io::Read;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::thread;
use std::time::Duration;

use fastrand::Rng;
use futures_lite::future::{or, poll_once};
use ringfetch::{Client, Error, RequestBuilder, Result};
use ringfetch_tests::{TEST_TIMEOUT, poll_condition};

use crate::SHARDS;
use crate::tracker::RequestTracker;
use call::Call;
pub(crate) use caller_thread::CallerThread;

const TOKIO_TASKS: usize = 48;
const TASKS_PER_SHARD: usize = 32;
const HANDLERS_AT_ONCE: usize = 32;

/// How long a caller waits after a failure, so that rejections do not dominate the request count.
const BACK_OFF: Duration = Duration::from_millis(2);

/// One thread each for the tokio callers, the handlers' caller and the blocking caller.
pub(crate) type CallerThreads = [CallerThread; 3];

pub(crate) struct Callers<'a> {
    traffic: Arc<Traffic>,
    threads: &'a CallerThreads,
    tasks: Vec<ringfetch::JoinHandle<()>>,
}

/// What the callers of a round share.
struct Traffic {
    urls: Vec<String>,
    tracker: Arc<RequestTracker>,
    fault_odds: u32,
    /// The `timeout` of every request that has no shorter one.
    timeout: Option<Duration>,
    stopped: AtomicBool,
    /// Callers that have not noticed the stop yet.
    running: AtomicUsize,
    /// Responses that followed a redirect.
    redirects: AtomicU64,
}

impl<'a> Callers<'a> {
    pub(crate) fn start(
        threads: &'a CallerThreads,
        client: &Client,
        urls: &[String],
        tracker: &Arc<RequestTracker>,
        fault_odds: u32,
        timeout: Option<Duration>,
        rng: &mut Rng,
    ) -> Self {
        let traffic = Arc::new(Traffic {
            urls: urls.to_vec(),
            tracker: Arc::clone(tracker),
            fault_odds,
            timeout,
            stopped: false.into(),
            running: (TOKIO_TASKS + SHARDS * TASKS_PER_SHARD + 2).into(),
            redirects: 0.into(),
        });
        let call_styles = [run_tokio_callers, run_handler_callers, run_blocking_caller];
        for (thread, call_style) in threads.iter().zip(call_styles) {
            let (traffic, client, rng) = (Arc::clone(&traffic), client.clone(), rng.fork());
            thread.start_job(move || call_style(&traffic, &client, rng));
        }
        let tasks = (0..SHARDS * TASKS_PER_SHARD).map(|task| {
            let (traffic, rng) = (Arc::clone(&traffic), rng.fork());
            client.spawn_on(task % SHARDS, move |local| async move {
                run_async_caller(&traffic, &local, rng, |time| local.sleep(time)).await;
            })
        });
        Self { tasks: tasks.collect(), threads, traffic }
    }

    /// Begins no more requests, and waits up to `TEST_TIMEOUT` for the callers' last ones.
    pub(crate) fn stop(&self) {
        self.traffic.stopped.store(true, SeqCst);
        poll_condition(TEST_TIMEOUT, || self.traffic.running.load(SeqCst) == 0);
    }

    /// Returns the number of redirects that are known to have been followed.
    pub(crate) fn join(self) -> u64 {
        assert_eq!(self.traffic.running.load(SeqCst), 0, "a caller is stuck between requests");
        self.threads.iter().for_each(CallerThread::wait_for_job);
        self.tasks.into_iter().for_each(|task| task.join().unwrap());
        self.traffic.redirects.load(SeqCst)
    }
}

impl Traffic {
    /// Each caller calls this until it returns false, and not again.
    fn should_continue(&self) -> bool {
        let should_continue = !self.stopped.load(SeqCst) && self.tracker.has_capacity();
        if !should_continue {
            self.running.fetch_sub(1, SeqCst);
        }
        should_continue
    }
}

fn run_tokio_callers(traffic: &Arc<Traffic>, client: &Client, mut rng: Rng) {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    let tasks = [(); TOKIO_TASKS].map(|()| {
        let (traffic, client, rng) = (Arc::clone(traffic), client.clone(), rng.fork());
        runtime.spawn(
            async move { run_async_caller(&traffic, &client, rng, tokio::time::sleep).await },
        )
    });
    tasks.into_iter().for_each(|task| runtime.block_on(task).unwrap());
}

/// A task, on a shard or elsewhere, that cancels by dropping the future.
async fn run_async_caller<Sleep: Future<Output = ()>>(
    traffic: &Traffic,
    client: &Client,
    mut rng: Rng,
    sleep: impl Fn(Duration) -> Sleep,
) {
    while traffic.should_continue() {
        let (call, request) = Call::choose(traffic, client, true, &mut rng);
        let is_streamed = rng.u8(..8) == 0;
        let fetch = async { fetch(&call, request, is_streamed).await.transpose() };
        let result = match call.cancel_after {
            None => fetch.await,
            Some(Duration::ZERO) => poll_once(fetch).await.flatten(),
            Some(time) => {
                let cancel_timer = async {
                    sleep(time).await;
                    None
                };
                or(fetch, cancel_timer).await
            }
        };
        if !call.record_outcome(traffic, result) {
            sleep(BACK_OFF).await;
        }
    }
}

async fn fetch(
    call: &Call,
    request: RequestBuilder,
    streamed: bool,
) -> Result<Option<call::CheckedResponse>> {
    if call.is_upgrade {
        return call.check_upgrade(request.send().await?).await;
    }
    if !streamed {
        return request.send().await.map(|response| Some(call.check_buffered_response(&response)));
    }
    let (mut response, mut body) = (request.stream().await?, Vec::new());
    while let Some(piece) = response.chunk().await? {
        body.extend_from_slice(&piece);
    }
    Ok(Some(call.check_response(response.url(), response.headers(), &body)))
}

fn run_handler_callers(traffic: &Arc<Traffic>, client: &Client, mut rng: Rng) {
    while traffic.should_continue() {
        let handles = [(); HANDLERS_AT_ONCE].map(|()| {
            let (call, request) = Call::choose(traffic, client, false, &mut rng);
            let traffic = Arc::clone(traffic);
            let handle = request.send_with(move |outcome| {
                let result =
                    outcome.into_result().map(|response| call.check_buffered_response(&response));
                call.record_outcome(&traffic, Some(result));
            });
            (handle, call.cancel_after)
        });
        for (handle, cancel_after) in &handles {
            if let Some(time) = *cancel_after {
                thread::sleep(time / 4);
                handle.cancel();
            }
        }
        handles.into_iter().rev().for_each(|(handle, _)| handle.wait().unwrap());
        thread::sleep(BACK_OFF / 4);
    }
}

fn run_blocking_caller(traffic: &Arc<Traffic>, client: &Client, mut rng: Rng) {
    while traffic.should_continue() {
        let (call, request) = Call::choose(traffic, client, false, &mut rng);
        let result = match rng.bool() {
            true => Some(
                request.send_blocking().map(|response| call.check_buffered_response(&response)),
            ),
            false => read_blocking(&call, request).transpose(),
        };
        call.record_outcome(traffic, result);
        thread::sleep(BACK_OFF / 4);
    }
}

/// A blocked thread can cancel only by leaving a body unread.
fn read_blocking(call: &Call, request: RequestBuilder) -> Result<Option<call::CheckedResponse>> {
    let (response, mut body) = (request.stream_blocking()?, Vec::new());
    if call.cancel_after.is_some() {
        return Ok(None);
    }
    let (url, headers) = (response.url().clone(), response.headers().clone());
    let read = response.into_body().read_to_end(&mut body);
    read.map_err(|error| error.downcast::<Error>().unwrap())?;
    Ok(Some(call.check_response(&url, &headers, &body)))
}
