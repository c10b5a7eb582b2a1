//! A route's adaptive concurrency limit.
//!
//! It works in rounds. Each compares the mean latency of requests that were leased under the
//! current limit with the baseline, which is the latency of the server without a queue.

use std::sync::Mutex;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::time::Duration;

use crossbeam_utils::CachePadded;

use crate::Time;

const INITIAL_LIMIT: usize = 16;
/// The limit rises while the latency is below this multiple of the baseline.
const INCREASE_BELOW: f64 = 1.2;
/// Above this multiple it falls, in proportion, to reach [`TARGET_RATIO`].
const DECREASE_ABOVE: f64 = 1.5;
const TARGET_RATIO: f64 = 1.3;
/// A timeout counts as this many times its latency, which is only a lower bound.
const TIMEOUT_WEIGHT: f64 = 3.0;
/// Between the two, it tries an increase after this many rounds, as the baseline may be outdated.
const ROUNDS_BEFORE_PROBE: u32 = 4;
/// Near the server's capacity, an increase adds the limit divided by this.
const CAUTIOUS_DIVISOR: usize = 8;
const MIN_ROUND: Duration = Duration::from_millis(10);
/// A shard takes the lock at most this often.
const FLUSH_INTERVAL: Duration = Duration::from_millis(1);

/// Latencies in seconds.
#[derive(Clone, Copy, Default)]
struct Samples {
    count: usize,
    timeout_count: usize,
    sum: f64,
    sum_of_squares: f64,
}

impl Samples {
    fn merge(&mut self, other: Self) {
        self.count += other.count;
        self.timeout_count += other.timeout_count;
        self.sum += other.sum;
        self.sum_of_squares += other.sum_of_squares;
    }

    fn mean(&self) -> f64 {
        self.sum / self.count as f64
    }

    fn variance(&self) -> f64 {
        (self.sum_of_squares / self.count as f64 - self.mean().powi(2)).max(0.0)
    }

    /// Two standard errors of the mean.
    fn error(&self) -> f64 {
        2.0 * (self.variance() / self.count as f64).sqrt()
    }

    fn is_mostly_timeouts(&self) -> bool {
        self.timeout_count * 2 > self.count
    }
}

/// The samples that one shard has not yet added to the round.
#[derive(Default)]
pub(crate) struct SampleBatch {
    samples: Samples,
    round_start: Time,
    flushed_at: Time,
}

pub(crate) struct AdaptiveLimit {
    /// `usize::MAX` unless it is enabled.
    limit: AtomicUsize,
    round_start: AtomicU64,
    /// Whether the round also counts requests that were leased before it began. Where latencies
    /// vary widely, a round is repeated in this way, because its first responses are the fastest.
    is_repeated: AtomicBool,
    controller: CachePadded<Mutex<Controller>>,
}

impl Default for AdaptiveLimit {
    fn default() -> Self {
        let (round_start, is_repeated, controller) = Default::default();
        Self { limit: usize::MAX.into(), round_start, is_repeated, controller }
    }
}

impl AdaptiveLimit {
    pub(crate) fn enable(&self) {
        let _ = self.limit.compare_exchange(usize::MAX, INITIAL_LIMIT, Relaxed, Relaxed);
    }

    #[inline]
    pub(super) fn get(&self) -> usize {
        self.limit.load(Relaxed)
    }

    /// Adds a sample to `batch`, and returns whether the batch is due for [`flush`](Self::flush).
    pub(super) fn record(
        &self,
        batch: &mut SampleBatch,
        is_timeout: bool,
        latency: Duration,
        now: Time,
    ) -> bool {
        let round_start = Time(self.round_start.load(Relaxed));
        if batch.round_start != round_start {
            *batch = SampleBatch { round_start, ..SampleBatch::default() };
        }
        if latency > now - round_start && !self.is_repeated.load(Relaxed) {
            return false;
        }
        let weight = if is_timeout { TIMEOUT_WEIGHT } else { 1.0 };
        let (sum, timeout_count) = (latency.as_secs_f64() * weight, is_timeout.into());
        batch.samples.merge(Samples { count: 1, timeout_count, sum, sum_of_squares: sum * sum });
        now - batch.flushed_at >= FLUSH_INTERVAL
    }

    /// Adds `batch` to the round, and ends the round if it is complete. The route holds
    /// `permit_count` permits, of at most `max`. Returns whether the limit has risen.
    pub(super) fn flush(
        &self,
        batch: &mut SampleBatch,
        permit_count: usize,
        max: usize,
        now: Time,
    ) -> bool {
        // A shard never waits for another. The batch stays, and goes with the next sample.
        let Ok(mut controller) = self.controller.try_lock() else { return false };
        let (samples, limit) = (std::mem::take(&mut batch.samples), self.get().min(max));
        batch.flushed_at = now;
        if batch.round_start.0 != self.round_start.load(Relaxed) {
            return false;
        }
        controller.round.merge(samples);
        let concurrency = permit_count.min(limit).max(1);
        let is_repeated = self.is_repeated.load(Relaxed);
        let required = if is_repeated { 3 * concurrency.max(8) } else { concurrency.max(3) };
        if now - batch.round_start < MIN_ROUND || controller.round.count < required {
            return false;
        }
        let round = std::mem::take(&mut controller.round);
        let is_conclusive = is_repeated || controller.is_conclusive(&round);
        self.is_repeated.store(!is_conclusive, Relaxed);
        self.round_start.store(now.0, Relaxed);
        if !is_conclusive {
            return false;
        }
        let new_limit = controller.end_round(&round, limit, concurrency).min(max).max(1);
        self.limit.store(new_limit, Relaxed);
        new_limit > limit
    }
}

/// The round with the highest latency since the limit began to fall.
#[derive(Clone, Copy)]
struct CongestionPeak {
    latency: f64,
    concurrency: usize,
    limit: usize,
}

#[derive(Default)]
struct Controller {
    round: Samples,
    baseline: Option<f64>,
    congestion_peak: Option<CongestionPeak>,
    /// An increase adds the limit divided by this, or by 2 if that is more.
    increase_divisor: usize,
    /// The mean latency of the last round, if that round raised the limit.
    latency_before_increase: Option<f64>,
    unchanged_round_count: u32,
}

impl Controller {
    fn is_conclusive(&self, round: &Samples) -> bool {
        let is_slow = |baseline| round.mean() - round.error() > baseline * DECREASE_ABOVE;
        round.variance().sqrt() <= round.mean() * 0.4
            || round.is_mostly_timeouts()
            || self.baseline.is_some_and(is_slow)
    }

    /// Returns the new limit.
    fn end_round(&mut self, round: &Samples, limit: usize, concurrency: usize) -> usize {
        let (mean, error) = (round.mean(), round.error());
        let latency_before_increase = self.latency_before_increase.take();
        if round.is_mostly_timeouts() {
            self.congestion_peak = None;
            let has_response = round.timeout_count < round.count;
            return self.decrease(concurrency, if has_response { 0.5 } else { 0.25 });
        }
        // Both bounds err towards a low ratio, so that noise does not lower the limit.
        let baseline = self.baseline.map_or(mean + error, |baseline| baseline.min(mean + error));
        self.baseline = Some(baseline);
        let ratio = (mean - error) / baseline;
        if ratio > DECREASE_ABOVE {
            let is_reference = |peak: &CongestionPeak| {
                let has_helped =
                    concurrency <= peak.concurrency.div_ceil(2) && mean < peak.latency * 0.75;
                peak.latency >= mean * 0.9 && !has_helped
            };
            let current = CongestionPeak { latency: mean, concurrency, limit };
            let peak = self.congestion_peak.filter(is_reference).unwrap_or(current);
            self.congestion_peak = Some(peak);
            if concurrency > peak.concurrency.div_ceil(2) {
                return self.decrease(concurrency, (TARGET_RATIO / ratio).max(0.5));
            }
            // Half the concurrency did not lower the latency, so a queue is not its cause.
            (self.baseline, self.congestion_peak) = (Some(mean + error), None);
            return peak.limit;
        }
        self.congestion_peak = None;
        self.unchanged_round_count += 1;
        let should_increase = ratio < INCREASE_BELOW
            || latency_before_increase.is_some_and(|before| mean < before * 1.03)
            || self.unchanged_round_count > ROUNDS_BEFORE_PROBE;
        if mean > baseline * INCREASE_BELOW {
            self.increase_divisor = CAUTIOUS_DIVISOR;
        }
        if should_increase && concurrency * 4 >= limit * 3 {
            let step = (limit / self.increase_divisor.max(2)).max(1);
            self.increase_divisor /= 2;
            (self.latency_before_increase, self.unchanged_round_count) = (Some(mean), 0);
            return limit + step;
        }
        limit
    }

    fn decrease(&mut self, concurrency: usize, factor: f64) -> usize {
        (self.increase_divisor, self.unchanged_round_count) = (CAUTIOUS_DIVISOR, 0);
        (concurrency as f64 * factor) as usize
    }
}

#[cfg(test)]
mod tests;
