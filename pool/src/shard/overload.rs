//! Distinguishes an overloaded queue from a burst, and from a fixed number of callers that wait.
//!
//! A long queue alone is no evidence: a burst only shrinks, and a closed loop keeps its length. A
//! queue is overloaded if requests keep arriving while it either loses them to timeouts or grows.

use std::sync::Arc;
use std::time::Duration;

use crate::Time;
use crate::shared::{OverloadOnset, OverloadSignal};

/// A window has at least this duration, and at least [`MIN_ARRIVALS`] arrivals.
const WINDOW: Duration = Duration::from_millis(100);
/// With short timeouts, the duration goes down to this.
const MIN_WINDOW: Duration = Duration::from_millis(5);
const MIN_ARRIVALS: usize = 4;
/// A window that lasts longer is discarded.
const MAX_WINDOW: Duration = Duration::from_secs(60);
/// The pace score rises with each window in which arrivals keep pace with leases, and falls with
/// each other one. From this value, traffic is sustained: a burst has arrivals in one window only.
const SUSTAINED_PACE_SCORE: u32 = 2;
const MAX_PACE_SCORE: u32 = 4;
/// Sustained traffic is an overload if a window loses this many requests, and an eighth of them.
const MIN_LOSSES: usize = 2;
/// Consecutive windows with growth that mean overload.
const GROWTH_WINDOWS: u32 = 3;
/// Growth by fewer waiters is within the random variation of a queue below its capacity.
const MIN_GROWTH: usize = 32;
/// Growth counts only once the oldest waiter has waited this long, and for [`STANDING_LATENCIES`]
/// service times. A burst of slow requests ends in waves, between which its queue grows.
const STANDING_WAIT: Duration = Duration::from_secs(1);
const STANDING_LATENCIES: u32 = 3;
/// Overload ends when nothing has been shed for this time, and for [`HOLD_FACTOR`] times both a
/// window and the maximum wait.
const MIN_HOLD: Duration = Duration::from_secs(1);
const HOLD_FACTOR: u32 = 8;
/// A [`Trial`] starts at a multiple of this, so that all shards run theirs at the same time.
const TRIAL_PERIOD: Duration = Duration::from_secs(5);
const TRIAL_PERIOD_NANOS: u64 = TRIAL_PERIOD.as_nanos() as u64;

/// Whether a request that waited for `wait`, and was abandoned `latency` after its lease, lost a
/// large part of its time in the queue. Otherwise the server is the cause.
pub(super) fn is_caused_by_queue(wait: Duration, latency: Duration) -> bool {
    wait > latency / 2
}

/// A queue's state when a request arrives.
pub(super) struct QueueSample {
    /// When its caller submitted the request.
    pub(super) submitted_at: Time,
    /// The route's waiters on all shards.
    pub(super) total_length: usize,
    /// How long the oldest one here has waited, or zero if it has a hard lease deadline.
    pub(super) oldest_wait: Duration,
    /// Zero if it is unknown.
    pub(super) service_time: Duration,
    pub(super) shard_count: usize,
}

#[derive(Clone, Copy, Default)]
struct Window {
    start: Time,
    first_submitted_at: Time,
    arrival_count: usize,
    lease_count: usize,
    loss_count: usize,
    peak_length: usize,
}

/// The backlog is the queue's length plus the requests that a limit has refused.
#[derive(Default)]
struct Growth {
    /// The lowest backlog at the end of a window, since the queue was last empty.
    baseline: Option<usize>,
    /// Leases since the baseline was set.
    lease_count: usize,
    previous_backlog: usize,
    refusal_count: usize,
    window_count: u32,
}

/// A return to FIFO order during an overload. Callers that resubmit as soon as they are refused
/// look like an overload for as long as they are shed, but their queue does not grow in a trial.
struct Trial {
    /// The trial fails when the queue's length plus the requests shed since exceeds this.
    max_backlog: usize,
    shed_count: usize,
    /// The trial goes on for as long as this rises.
    peak_length: usize,
}

pub(super) struct OverloadDetector {
    signal: Arc<OverloadSignal>,
    /// The start of the latest overload, as detected here or signalled.
    began_at: Time,
    window: Window,
    last_window: Window,
    pace_score: u32,
    growth: Growth,
    overloaded_until: Time,
    trial: Option<Trial>,
    /// The longest wait after which a request can still finish, as learned from abandoned ones.
    max_wait: Option<Duration>,
}

impl OverloadDetector {
    pub(super) fn new(signal: Arc<OverloadSignal>) -> Self {
        Self {
            signal,
            began_at: Time::ZERO,
            window: Window::default(),
            last_window: Window::default(),
            pace_score: 0,
            growth: Growth::default(),
            overloaded_until: Time::ZERO,
            trial: None,
            max_wait: None,
        }
    }

    /// Whether the queue is served newest first, and kept short.
    #[inline]
    pub(super) fn is_overloaded(&self, now: Time) -> bool {
        now < self.overloaded_until && self.trial.is_none()
    }

    #[inline]
    pub(super) fn get_max_wait(&self, now: Time) -> Option<Duration> {
        self.max_wait.filter(|_| now < self.overloaded_until)
    }

    pub(super) fn record_arrival(&mut self, queue: &QueueSample, now: Time) {
        if now - self.window.start > MAX_WINDOW {
            *self = Self::new(self.signal.clone());
            (self.window.start, self.last_window.start) = (now, now);
        }
        let onset = self.signal.load();
        if onset.began_at > self.began_at && now - onset.began_at < onset.hold {
            self.max_wait = self.max_wait.or(onset.max_wait);
            self.enter_overload(onset, now);
        }
        let duration = self.max_wait.map_or(WINDOW, |wait| (4 * wait).clamp(MIN_WINDOW, WINDOW));
        // A busy shard receives a burst over many windows, but it was submitted within one.
        let elapsed = queue.submitted_at - self.window.first_submitted_at;
        if elapsed >= duration && self.window.arrival_count >= MIN_ARRIVALS {
            self.end_window(queue, now);
        }
        if self.window.arrival_count == 0 {
            self.window.first_submitted_at = queue.submitted_at;
        }
        self.window.arrival_count += 1;
        self.window.peak_length = self.window.peak_length.max(queue.total_length);
        if queue.total_length == 0 {
            self.growth = Growth::default();
        }
        let hold = self.get_hold().max(queue.service_time * 2);
        let trial_time = self.get_trial_time();
        match &mut self.trial {
            _ if now >= self.overloaded_until => self.trial = None,
            Some(trial)
                if queue.total_length + trial.shed_count * queue.shard_count
                    > trial.max_backlog =>
            {
                self.begin_overload(now);
            }
            Some(trial) if queue.total_length > trial.peak_length => {
                (trial.peak_length, self.overloaded_until) = (queue.total_length, now + hold);
            }
            None if now >= trial_time => {
                // The current length omits the callers that are about to resubmit.
                let length = self.window.peak_length.max(self.last_window.peak_length);
                self.trial = Some(Trial {
                    max_backlog: 2 * (length + queue.shard_count + 1),
                    shed_count: 0,
                    peak_length: queue.total_length,
                });
                self.overloaded_until = now + hold;
            }
            _ => {}
        }
    }

    #[inline]
    pub(super) fn record_lease(&mut self) {
        self.window.lease_count += 1;
    }

    /// Records that a waiter limit or a lease deadline refused a request.
    pub(super) fn record_refusal(&mut self) {
        self.growth.refusal_count += 1;
    }

    /// Records that the oldest waiter was cancelled, or could no longer meet its deadline.
    pub(super) fn record_loss(&mut self, now: Time) {
        self.window.loss_count += 1;
        let is_sustained = self.pace_score >= SUSTAINED_PACE_SCORE
            && now - self.window.start < 3 * self.get_last_window_duration();
        let is_lossy = self.window.loss_count >= MIN_LOSSES.max(self.last_window.arrival_count / 8);
        if is_sustained && is_lossy && now >= self.overloaded_until {
            self.begin_overload(now);
        }
    }

    pub(super) fn record_shed(&mut self, now: Time) {
        if now < self.overloaded_until {
            self.overloaded_until = now + self.get_hold();
        }
        if let Some(trial) = &mut self.trial {
            trial.shed_count += 1;
        }
    }

    /// Records a request that waited for `wait` and was abandoned `latency` after its lease. The
    /// sum is probably its caller's timeout, of which a request needs `service_time`.
    pub(super) fn record_abandoned(
        &mut self,
        wait: Duration,
        latency: Duration,
        service_time: Duration,
        now: Time,
    ) {
        if is_caused_by_queue(wait, latency) {
            let timeout = wait + latency;
            self.max_wait = Some(timeout.saturating_sub(service_time).max(timeout / 8));
            self.record_loss(now);
        }
    }

    fn end_window(&mut self, queue: &QueueSample, now: Time) {
        let window =
            std::mem::replace(&mut self.window, Window { start: now, ..Window::default() });
        self.last_window = window;
        self.pace_score = match window.arrival_count * 4 >= window.lease_count * 3 {
            true if queue.total_length > 0 => (self.pace_score + 1).min(MAX_PACE_SCORE),
            _ => self.pace_score.saturating_sub(1),
        };
        let is_growing = self.growth.end_window(queue, window.lease_count);
        if now < self.overloaded_until {
            return;
        }
        if is_growing {
            self.begin_overload(now);
        } else if window.loss_count == 0 {
            self.max_wait = None;
        }
    }

    fn get_last_window_duration(&self) -> Duration {
        self.window.start - self.last_window.start
    }

    fn get_trial_time(&self) -> Time {
        let earliest = self.began_at + self.get_last_window_duration() * HOLD_FACTOR;
        Time(earliest.0 - earliest.0 % TRIAL_PERIOD_NANOS) + TRIAL_PERIOD
    }

    fn get_hold(&self) -> Duration {
        let duration = self.get_last_window_duration().max(self.max_wait.unwrap_or_default());
        (duration * HOLD_FACTOR).clamp(MIN_HOLD, MAX_WINDOW)
    }

    fn begin_overload(&mut self, now: Time) {
        let onset = OverloadOnset { began_at: now, hold: self.get_hold(), max_wait: self.max_wait };
        self.signal.store(onset);
        self.enter_overload(onset, now);
    }

    fn enter_overload(&mut self, onset: OverloadOnset, now: Time) {
        (self.began_at, self.overloaded_until) = (onset.began_at, now + onset.hold);
        (self.trial, self.growth) = (None, Growth::default());
    }
}

impl Growth {
    /// Returns whether the queue is a standing one that keeps growing.
    fn end_window(&mut self, queue: &QueueSample, lease_count: usize) -> bool {
        let backlog = queue.total_length + self.refusal_count;
        let has_grown = backlog > std::mem::replace(&mut self.previous_backlog, backlog);
        let Some(baseline) = self.baseline.filter(|&baseline| baseline < backlog) else {
            (self.baseline, self.lease_count, self.window_count) = (Some(backlog), 0, 0);
            return false;
        };
        self.lease_count += lease_count * queue.shard_count;
        self.window_count = if has_grown { self.window_count + 1 } else { 0 };
        // Random variation grows with the square root of the number of requests.
        let threshold = (MIN_GROWTH + baseline / 4).max(8 * self.lease_count.isqrt());
        self.window_count >= GROWTH_WINDOWS
            && backlog - baseline > threshold
            && queue.oldest_wait >= STANDING_WAIT.max(queue.service_time * STANDING_LATENCIES)
    }
}

#[cfg(test)]
mod tests;
