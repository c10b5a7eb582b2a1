//! The load that one shard makes: a pacer task, and a task for each caller.
//!
//! The pacer wakes one free caller for each request that comes due. A caller that finishes takes the
//! next request itself if one is due, so a closed loop or a backlog never goes through the pacer,
//! and costs one clock read a request.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::Poll;
use std::time::{Duration, Instant};

use futures_lite::{FutureExt, future};
use ringfetch::redact::redact_url;
use ringfetch::{Error, ErrorKind, Local, Phase, Request, Stats};

use super::completion::{Completion, Moments, Received};
use super::excerpt::create_excerpt;
use super::recorder::Recorder;
use super::schedule::{Arrival, Plan, Schedule};
use super::shard_state::{Measurements, State};
use super::streaming::{ChunkObserver, read_streamed};
use super::workload::{RequestInfo, RequestSource, Workload};
use crate::report::FailureExample;
use crate::units::nanoseconds;

/// How often the pacer looks for Ctrl-C and for the end of a second.
const TICK: u64 = 50_000_000;
/// Lets the last request's own timeout fire before what still waits for a connection is cut off.
const GRACE: Duration = Duration::from_secs(1);
/// How often a caller whose first dial has failed looks at how the others have fared.
const DIAL_WATCH: Duration = Duration::from_millis(5);
const MAX_EXAMPLE_URL_LENGTH: usize = 200;

/// What all shards know about one of the workload's origins.
pub(super) struct OriginState {
    /// Whether any request has had a connection to it. Written once, then only read.
    pub(super) reached: AtomicBool,
    pub(super) is_http2: bool,
}

pub(super) struct Job {
    pub(super) start: Instant,
    pub(super) plan: Plan,
    /// The most connections that the client keeps open.
    pub(super) max_connections: usize,
    pub(super) has_chunk_timings: bool,
    pub(super) workload: Arc<Workload>,
    pub(super) source: RequestSource,
    pub(super) origin_states: Arc<[OriginState]>,
    pub(super) schedule: Schedule,
    pub(super) recorder: Recorder,
    pub(super) interrupted: Arc<AtomicBool>,
}

struct Shard {
    local: Local,
    start: Instant,
    has_chunk_timings: bool,
    has_log: bool,
    workload: Arc<Workload>,
    source: RequestSource,
    origin_states: Arc<[OriginState]>,
    interrupted: Arc<AtomicBool>,
    state: RefCell<State>,
}

pub(super) async fn run(local: Local, job: Job) -> Measurements {
    let Job {
        start,
        plan,
        max_connections,
        has_chunk_timings,
        workload,
        source,
        origin_states,
        schedule,
        recorder,
        interrupted,
    } = job;
    let cut_off = schedule.end().saturating_add(nanoseconds(plan.timeout + GRACE));
    let has_log = recorder.has_log();
    let state = State::new(&plan, max_connections, schedule, recorder);
    let shard = Rc::new(Shard {
        local,
        start,
        has_chunk_timings,
        has_log,
        workload,
        source,
        origin_states,
        interrupted,
        state: RefCell::new(state),
    });
    shard.local.sleep_until(start).await;
    let had_free_caller = shard.pace().await;
    shard.state.borrow_mut().close(shard.now(), had_free_caller && shard.is_interrupted());
    while !shard.state.borrow().is_idle() && shard.now() < cut_off && !shard.is_interrupted() {
        shard.wait_until(u64::MAX).await;
    }
    let mut state = shard.state.borrow_mut();
    state.finish(shard.now(), &shard.source);
    std::mem::replace(&mut state.measurements, Measurements::new(&plan, 0))
}

impl Shard {
    fn now(&self) -> u64 {
        nanoseconds(self.start.elapsed())
    }

    fn is_interrupted(&self) -> bool {
        self.interrupted.load(Ordering::Relaxed)
    }

    /// Starts requests until the run's time or this shard's count is used up. Returns whether a
    /// caller was free when the pacer last slept.
    async fn pace(self: &Rc<Self>) -> bool {
        let end = self.state.borrow().schedule.end();
        let mut had_free_caller = true;
        while !self.is_interrupted() {
            let now = self.now();
            // What came due just before the end is still sent, if only this task's waking kept it.
            if now < end || had_free_caller {
                while self.assign(now).is_some() {}
            }
            let next_due = {
                let state = self.state.borrow();
                if now >= end || (state.schedule.is_spent() && state.is_idle()) {
                    break;
                }
                had_free_caller = !state.free.is_empty();
                state.schedule.next_due(now).filter(|_| had_free_caller)
            };
            self.wait_until(next_due.unwrap_or(end)).await;
        }
        had_free_caller
    }

    /// Gives the next request to a free caller, if one is due and one is free.
    fn assign(self: &Rc<Self>, now: u64) -> Option<()> {
        let mut state = self.state.borrow_mut();
        let caller = *state.free.last()?;
        state.callers[caller].request = Some(state.schedule.take(now)?);
        state.free.pop();
        let waker = state.callers[caller].waker.take();
        drop(state);
        match waker {
            Some(waker) => waker.wake(),
            // Boxed, it is not inlined into the executor, and keeps its name in a profile.
            None => drop(self.local.spawn(self.clone().caller(caller).boxed_local())),
        }
        Some(())
    }

    /// Sleeps until `moment`, the next tick, or a caller's return that the pacer must act on.
    async fn wait_until(&self, moment: u64) {
        let now = self.now();
        self.state.borrow_mut().recorder.iter_mut().for_each(|recorder| recorder.roll(now));
        let mut registered = false;
        let woken = future::poll_fn(|context| {
            let pacer = &mut self.state.borrow_mut().pacer;
            if std::mem::replace(&mut registered, true) && pacer.is_none() {
                return Poll::Ready(());
            }
            *pacer = Some(context.waker().clone());
            Poll::Pending
        });
        let next_tick = (now / TICK + 1) * TICK;
        future::or(
            woken,
            self.local.sleep_until(self.start + Duration::from_nanos(moment.min(next_tick))),
        )
        .await;
    }

    async fn caller(self: Rc<Self>, caller: usize) {
        let assigned =
            || future::poll_fn(|context| self.state.borrow_mut().poll_assigned(caller, context));
        while let Some(arrival) = assigned().await {
            self.send_while_due(caller, arrival).await;
        }
    }

    async fn send_while_due(&self, caller: usize, mut arrival: Arrival) {
        let mut now = self.now();
        self.state.borrow_mut().started(arrival, now, true);
        loop {
            let info = self.source.get_info(arrival.position);
            let origin = &self.origin_states[info.origin_index];
            let mut moments = Moments { due: arrival.due, submitted: now, ended: now };
            let request = self.source.build_request(&info);
            if self.has_log {
                let path = request.as_ref().map_or("", Request::target).to_owned();
                self.state.borrow_mut().callers[caller].path = Some(path);
            }
            let outcome = match request {
                Ok(request) if self.has_chunk_timings => {
                    // Boxed, so that other runs do not pay for the size of its future.
                    self.send_streamed(caller, request, info, &mut moments).boxed_local().await
                }
                request => {
                    let result = match request {
                        Ok(request) => self.local.execute(request).await,
                        Err(error) => Err(error),
                    };
                    moments.ended = self.now();
                    let checks = self.source.get_checks(&info);
                    let received =
                        result.as_ref().map(|response| Received::check(response, checks));
                    self.complete(caller, &Completion { info, moments, result: received });
                    result.map(drop)
                }
            };
            now = moments.ended;
            match outcome {
                Ok(()) => origin.mark_reached(),
                Err(error) => {
                    self.judge_failure(origin, error).boxed_local().await;
                    // A refusal is ready at once, and a caller that never waits would starve the shard.
                    self.local.yield_now().await;
                    if self.is_interrupted() {
                        return self.state.borrow_mut().release(caller, now);
                    }
                    now = self.now();
                }
            }
            match self.state.borrow_mut().take_or_release(caller, now) {
                Some(next) => arrival = next,
                None => return,
            }
        }
    }

    async fn send_streamed(
        &self,
        caller: usize,
        request: Request,
        info: RequestInfo,
        moments: &mut Moments,
    ) -> Result<(), Error> {
        let (request, observer) =
            (self.local.prepared(request), RequestObserver { shard: self, due: moments.due });
        let result = read_streamed(request, self.source.get_checks(&info), &observer).await;
        moments.ended = self.now();
        let received = result.as_ref().map(|response| response.as_received());
        self.complete(caller, &Completion { info, moments: *moments, result: received });
        result.map(drop)
    }

    #[inline]
    fn complete(&self, caller: usize, completion: &Completion<'_>) {
        let mut state = self.state.borrow_mut();
        state.ended(caller, completion);
        if let Ok(received @ Received { check_failure: Some(failure), .. }) = &completion.result
            && let Some(recorder) = &mut state.recorder
        {
            let name = &self.workload.names()[completion.info.name_index];
            recorder.record_check_failure(name, *failure, || {
                self.create_example(&completion.info, received)
            });
        }
    }

    /// The request is built again, since sending it consumed it.
    #[cold]
    fn create_example(
        &self,
        info: &RequestInfo,
        received: &Received<'_>,
    ) -> Option<FailureExample> {
        let request = self.source.build_request(info).ok()?;
        let headers = [request.headers(), self.workload.common_headers()];
        Some(FailureExample {
            url: format!("{:.MAX_EXAMPLE_URL_LENGTH$}", redact_url(request.url().as_str())),
            status: received.status.as_u16(),
            body: create_excerpt(received.body, headers),
        })
    }

    /// A request that cannot be sent ends the run. So does a failed dial, unless another to the same
    /// origin succeeds, and a first response that is not HTTP/2 when that is required.
    async fn judge_failure(&self, origin: &OriginState, error: Error) {
        if error.kind() == ErrorKind::Request {
            return self.give_up("cannot send the request", &error);
        }
        if origin.is_http2
            && error.kind() == ErrorKind::Protocol
            && !origin.reached.load(Ordering::Relaxed)
        {
            return self.give_up("cannot use --http2", &error);
        }
        if matches!(error.phase(), Phase::Write | Phase::FirstByte | Phase::Body) {
            origin.mark_reached();
        }
        // The count of failures at which the dials that are now under way have all had their chance.
        let mut last_chance = None;
        while is_failed_dial(&error)
            && !origin.reached.load(Ordering::Relaxed)
            && !self.is_interrupted()
        {
            let Stats { routes, counters, .. } = self.local.stats();
            let route = routes.iter().find(|route| Some(route.route.as_str()) == error.route());
            let pool = route.map(|route| route.pool).unwrap_or_default();
            let last_chance = *last_chance.get_or_insert(counters.failed + pool.connecting as u64);
            if pool.leased + pool.available > 0 {
                origin.mark_reached();
            } else if pool.connecting == 0 || counters.failed >= last_chance || error.is_timeout() {
                self.give_up("cannot reach the target", &error);
            } else {
                self.local.sleep_until(Instant::now() + DIAL_WATCH).await;
            }
        }
    }

    fn give_up(&self, why: &str, error: &Error) {
        self.interrupted.store(true, Ordering::Relaxed);
        if let Some(recorder) = &self.state.borrow().recorder {
            recorder.give_up(format!("{why}: {error}"));
        }
    }
}

/// Records the chunks of the request that was scheduled at `due`.
struct RequestObserver<'a> {
    shard: &'a Shard,
    due: u64,
}

impl ChunkObserver for RequestObserver<'_> {
    fn read_clock(&self) -> u64 {
        self.shard.now()
    }

    fn record_first_chunk(&self, arrival: u64) {
        if let Some(recorder) = &mut self.shard.state.borrow_mut().recorder {
            recorder.record_first_chunk(arrival - self.due);
        }
    }

    fn record_gap(&self, gap: u64) {
        if let Some(recorder) = &mut self.shard.state.borrow_mut().recorder {
            recorder.record_chunk_gap(gap);
        }
    }
}

impl OriginState {
    #[inline]
    fn mark_reached(&self) {
        if !self.reached.load(Ordering::Relaxed) {
            self.reached.store(true, Ordering::Relaxed);
        }
    }
}

fn is_failed_dial(error: &Error) -> bool {
    matches!(error.phase(), Phase::Dns | Phase::Connect | Phase::Tls)
        || matches!(
            error.kind(),
            ErrorKind::Dns | ErrorKind::Connect | ErrorKind::Tls | ErrorKind::Proxy
        )
}
