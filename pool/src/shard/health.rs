//! One shard's assessment of an endpoint, relative to the route's other endpoints.

use std::time::Duration;

use crate::{RequestOutcome, Time};

/// A response is slow if it takes this many times a peer's peak latency, plus [`SLOW_MARGIN`].
const SLOW_FACTOR: u32 = 3;
/// Keeps scheduling noise from counting, where latencies are microseconds.
const SLOW_MARGIN: Duration = Duration::from_millis(2);
/// Each lower sample moves the peak latency by this fraction of the difference. The peak therefore
/// covers any tail latency that is common enough to occur several times in a row.
const PEAK_DECAY_DIVISOR: u64 = 32;
/// What a bad result adds to the penalty. A good one subtracts 1.
const PENALTY_STEP: u32 = 4;
const MAX_PENALTY: u32 = 3 * PENALTY_STEP;
/// An unhealthy endpoint gets a probe after at most this many skips, or [`MAX_PROBE_INTERVAL`].
const MAX_SKIP_COUNT: usize = 512;
const MAX_PROBE_INTERVAL: Duration = Duration::from_secs(15);

/// The verdict on an endpoint's latest request, from best to worst.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Status {
    #[default]
    Healthy,
    Slow,
    Failed,
}

#[derive(Default)]
pub(super) struct Health {
    status: Status,
    penalty: u32,
    /// When a bad result was last recorded.
    penalized_at: Time,
    skip_count: usize,
    /// In nanoseconds, or 0 before the first success.
    peak_latency: u64,
    /// Leases with no outcome yet.
    unanswered_count: usize,
    /// Those that began by `stalled_at`. They have had their verdict, and no longer count as load.
    overdue_count: usize,
    stalled_at: Option<Time>,
    /// Since when a lease that is not overdue has been waiting, with no outcome on the endpoint.
    waiting_since: Option<Time>,
}

impl Health {
    #[inline]
    pub(super) fn status(&self) -> Status {
        self.status
    }

    #[inline]
    pub(super) fn overdue_count(&self) -> usize {
        self.overdue_count
    }

    /// Whether more than one request supports a bad status.
    pub(super) fn is_confirmed(&self) -> bool {
        self.penalty >= 2 * PENALTY_STEP || self.overdue_count >= 2
    }

    #[inline]
    pub(super) fn is_failing(&self) -> bool {
        self.status == Status::Failed && self.penalty == MAX_PENALTY
    }

    /// The latency above which another endpoint is slow, if this one can serve as the reference.
    #[inline]
    pub(super) fn get_slow_threshold(&self, now: Time) -> Option<Duration> {
        let waited = self.waiting_since.map_or(0, |since| now.0.saturating_sub(since.0));
        let latency = self.peak_latency.max(waited).saturating_mul(SLOW_FACTOR.into());
        (self.status == Status::Healthy && self.peak_latency > 0)
            .then(|| Duration::from_nanos(latency) + SLOW_MARGIN)
    }

    #[inline]
    pub(super) fn record_lease(&mut self, now: Time) {
        self.unanswered_count += 1;
        self.waiting_since.get_or_insert(now);
    }

    /// Forgets leases that ended with no outcome, given that `in_flight` remain.
    #[inline]
    pub(super) fn limit_unanswered(&mut self, in_flight: usize) {
        self.unanswered_count = self.unanswered_count.min(in_flight);
        self.overdue_count = self.overdue_count.min(self.unanswered_count);
        if self.unanswered_count == self.overdue_count {
            self.waiting_since = None;
        }
    }

    /// Returns the verdict on a request, or `None` if it is no new evidence.
    #[inline]
    pub(super) fn record_outcome(
        &mut self,
        outcome: RequestOutcome,
        latency: Duration,
        slow_threshold: Option<Duration>,
        now: Time,
    ) -> Option<Status> {
        let leased_at = now - latency;
        let is_overdue = self.stalled_at.is_some_and(|stalled_at| leased_at < stalled_at);
        self.overdue_count = self.overdue_count.saturating_sub(is_overdue.into());
        self.limit_unanswered(self.unanswered_count.saturating_sub(1));
        if !outcome.is_abandoned() {
            self.waiting_since = self.waiting_since.and(Some(now));
        }
        if outcome == RequestOutcome::Success {
            let sample = (latency.as_nanos() as u64).max(1);
            let decay = self.peak_latency.saturating_sub(sample) / PEAK_DECAY_DIVISOR;
            self.peak_latency = sample.max(self.peak_latency - decay);
        }
        let is_slow = slow_threshold.is_some_and(|threshold| latency > threshold);
        let verdict = match outcome {
            RequestOutcome::Success if !is_slow => Status::Healthy,
            RequestOutcome::Cancelled if !is_slow => return None,
            RequestOutcome::Failure => Status::Failed,
            _ if is_overdue => return None,
            RequestOutcome::Timeout => Status::Failed,
            RequestOutcome::Success | RequestOutcome::Cancelled => Status::Slow,
        };
        match verdict {
            Status::Healthy => {
                self.status = verdict;
                self.penalty = self.penalty.saturating_sub(1);
            }
            // Concurrent slow requests are one piece of evidence.
            Status::Slow if leased_at < self.penalized_at => self.status = verdict,
            Status::Slow | Status::Failed => self.penalize(verdict, now),
        }
        Some(verdict)
    }

    /// Marks the endpoint as slow if it has answered nothing for `slow_threshold`, so that a hung
    /// one is avoided long before a timeout. Returns when the stall began.
    #[inline]
    pub(super) fn detect_stall(&mut self, slow_threshold: Duration, now: Time) -> Option<Time> {
        let since = self.waiting_since.take_if(|since| now - *since > slow_threshold)?;
        (self.overdue_count, self.stalled_at) = (self.unanswered_count, Some(now));
        self.penalize(Status::Slow, now);
        Some(since)
    }

    pub(super) fn penalize(&mut self, status: Status, now: Time) {
        self.status = status;
        self.penalty = (self.penalty + PENALTY_STEP).min(MAX_PENALTY);
        (self.penalized_at, self.skip_count) = (now, 0);
    }

    /// Clears a bad status that is older than the end of an ejection.
    pub(super) fn apply_reinstatement(&mut self, reinstated_at: Time) {
        if reinstated_at > self.penalized_at {
            (self.status, self.penalty) = (Status::Healthy, 0);
        }
    }

    /// Counts a choice that skipped the endpoint, and returns whether it is due for a probe. Each
    /// bad result multiplies the number of skips by 8.
    pub(super) fn record_skip(&mut self, shard_count: usize, now: Time) -> bool {
        self.skip_count += 1;
        let required = (shard_count << (3 * self.penalty / PENALTY_STEP)).min(MAX_SKIP_COUNT);
        self.waiting_since.is_none()
            && (self.skip_count >= required || now - self.penalized_at >= MAX_PROBE_INTERVAL)
    }
}

#[cfg(test)]
mod tests;
