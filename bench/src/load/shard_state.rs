//! What a shard's pacer and callers share: the schedule, the requests in flight and the recorder.

use std::task::{Context, Poll, Waker};

use super::completion::{Completion, Moments};
use super::connections::ConnectionCounter;
use super::rates::Progress;
use super::recorder::Recorder;
use super::schedule::{Arrival, Plan, Schedule};
use super::workload::RequestSource;
use crate::report::Outcome;

/// What a shard has measured besides what its recorder sends.
pub(super) struct Measurements {
    pub(super) progress: Progress,
    pub(super) connections: ConnectionCounter,
}

pub(super) struct State {
    pub(super) schedule: Schedule,
    /// None once the run is over, so that what was cut off is not counted a second time.
    pub(super) recorder: Option<Recorder>,
    pub(super) callers: Vec<Caller>,
    /// A stack, so that a light load keeps to a few warm tasks.
    pub(super) free: Vec<usize>,
    /// When the schedule is expected to end.
    expected_end: u64,
    pub(super) measurements: Measurements,
    /// Taken and woken when a caller's return gives the pacer something to do.
    pub(super) pacer: Option<Waker>,
}

#[derive(Clone, Default)]
pub(super) struct Caller {
    pub(super) request: Option<Arrival>,
    /// The path and query of `request`, if there is a request log.
    pub(super) path: Option<String>,
    /// Set while its task waits for a request. The task is spawned for its first.
    pub(super) waker: Option<Waker>,
}

impl Measurements {
    pub(super) fn new(plan: &Plan, max_connections: usize) -> Self {
        Self { progress: Progress::new(plan), connections: ConnectionCounter::new(max_connections) }
    }
}

impl State {
    pub(super) fn new(
        plan: &Plan,
        max_connections: usize,
        schedule: Schedule,
        recorder: Recorder,
    ) -> Self {
        let callers = schedule.own_callers();
        Self {
            schedule,
            recorder: Some(recorder),
            callers: vec![Caller::default(); callers],
            free: (0..callers).collect(),
            expected_end: plan.get_expected_end(),
            measurements: Measurements::new(plan, max_connections),
            pacer: None,
        }
    }

    pub(super) fn is_idle(&self) -> bool {
        self.free.len() == self.callers.len()
    }

    /// The caller's request, or none once the run is over.
    pub(super) fn poll_assigned(
        &mut self,
        caller: usize,
        context: &Context<'_>,
    ) -> Poll<Option<Arrival>> {
        let caller = &mut self.callers[caller];
        if self.recorder.is_none() {
            return Poll::Ready(None);
        }
        if caller.request.is_some() {
            return Poll::Ready(caller.request);
        }
        caller.waker = Some(context.waker().clone());
        Poll::Pending
    }

    /// A late start is the generator's own lag if a caller was free, and a backlog if none was.
    #[inline]
    pub(super) fn started(&mut self, arrival: Arrival, now: u64, caller_was_free: bool) {
        match &mut self.recorder {
            Some(recorder) if self.schedule.is_open_loop() && caller_was_free => {
                recorder.lag(now - arrival.due)
            }
            Some(recorder) if self.schedule.is_open_loop() => {
                recorder.backlogged(1);
                let is_past_schedule = (arrival.due..now).contains(&self.expected_end);
                self.measurements.progress.unsent_count += u64::from(is_past_schedule);
            }
            _ => {}
        }
    }

    #[inline]
    pub(super) fn ended(&mut self, caller: usize, completion: &Completion<'_>) {
        self.callers[caller].request = None;
        let Some(recorder) = &mut self.recorder else { return };
        recorder.record_completion(completion, self.callers[caller].path.take());
        let Measurements { progress, connections } = &mut self.measurements;
        connections.record(completion.get_connection());
        let Moments { due, ended, .. } = completion.moments;
        match &completion.result {
            Ok(received) => {
                if self.schedule.is_open_loop() {
                    progress.backlog.record_response(due, ended);
                }
                if ended > self.schedule.end() {
                    progress.late.all += 1;
                    progress.late.ok += u64::from(completion.get_outcome() == Outcome::Ok);
                    progress.late.bytes += received.byte_count;
                }
            }
            Err(error) => {
                if error.is_timeout() {
                    progress.backlog.record_unanswered(due, 1);
                } else {
                    progress.backlog.record_error(due, ended);
                }
            }
        }
    }

    #[inline]
    pub(super) fn take_or_release(&mut self, caller: usize, now: u64) -> Option<Arrival> {
        if now < self.schedule.end()
            && let Some(arrival) = self.schedule.take(now)
        {
            self.callers[caller].request = Some(arrival);
            self.started(arrival, now, !self.free.is_empty());
            return Some(arrival);
        }
        self.release(caller, now);
        None
    }

    pub(super) fn release(&mut self, caller: usize, now: u64) {
        self.free.push(caller);
        let is_over = self.is_idle() && self.schedule.next_due(now).is_none();
        if (self.free.len() == 1 || is_over)
            && let Some(pacer) = self.pacer.take()
        {
            pacer.wake();
        }
    }

    /// With `is_cancelled`, Ctrl-C and not the lack of a caller kept the next request from starting.
    pub(super) fn close(&mut self, now: u64, is_cancelled: bool) {
        let Some(recorder) = &mut self.recorder else { return };
        let progress = &mut self.measurements.progress;
        progress.stopped = now.min(self.schedule.end());
        let next_due = self.schedule.next_due(now).filter(|_| is_cancelled);
        self.schedule.close(next_due.map_or(now, |due| due.min(now)), |due, waited, count| {
            recorder.record_unsent(due, waited, count);
            progress.unsent_count += count;
            progress.backlog.record_unanswered(due, count);
        });
        progress.schedule_end = self.schedule.end();
    }

    pub(super) fn finish(&mut self, now: u64, source: &RequestSource) {
        let Some(mut recorder) = self.recorder.take() else { return };
        for caller in &mut self.callers {
            if let Some(Arrival { due, position }) = caller.request {
                recorder.record_cut_off(source.get_info(position), caller.path.take(), due, now);
                self.measurements.progress.backlog.record_unanswered(due, 1);
            }
            caller.waker.take().into_iter().for_each(Waker::wake);
        }
        recorder.finish();
    }
}
