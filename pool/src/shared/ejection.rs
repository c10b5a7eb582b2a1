//! Outlier ejection. All shards count an endpoint's errors together and share one probe, so the
//! number of requests that a bad endpoint harms does not grow with the number of shards.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::time::Duration;

use fastrand::Rng;

use crate::Time;

/// The score that ejects. A failure scores 1, and a good response resets the score.
const EJECTION_SCORE: u32 = 5;
const SLOW_RESPONSE_SCORE: u32 = 2;
/// The pause before each successive probe, from which up to a fifth is subtracted as jitter.
const PAUSES: [Duration; 4] = [
    Duration::from_secs(1),
    Duration::from_secs(3),
    Duration::from_secs(9),
    Duration::from_secs(22),
];
/// An endpoint that is ejected again within this time continues with its next pause.
const RELAPSE_INTERVAL: Duration = Duration::from_secs(10);

/// Only errors, probes and the first good response after an error write to it.
#[derive(Default)]
pub(crate) struct Ejection {
    score: AtomicU32,
    pause_index: AtomicU32,
    /// When the next probe is due, or 0 if the endpoint is not ejected.
    probe_at: AtomicU64,
    /// When it was ejected or, if it is not, when a slow response last scored.
    scored_at: AtomicU64,
    reinstated_at: AtomicU64,
    count: AtomicU64,
}

impl Ejection {
    #[inline]
    pub(crate) fn is_ejected(&self) -> bool {
        self.probe_at.load(Relaxed) != 0
    }

    pub(crate) fn count(&self) -> u64 {
        self.count.load(Relaxed)
    }

    pub(crate) fn reinstated_at(&self) -> Time {
        Time(self.reinstated_at.load(Relaxed))
    }

    /// Ends an ejection, unless the request was leased before it began.
    #[inline]
    pub(crate) fn record_success(&self, leased_at: Time, now: Time) {
        if self.is_ejected() {
            if leased_at.0 < self.scored_at.load(Relaxed) {
                return;
            }
            self.reinstated_at.store(now.0, Relaxed);
            self.probe_at.store(0, Relaxed);
        }
        if self.score.load(Relaxed) != 0 {
            self.score.store(0, Relaxed);
        }
    }

    /// Returns whether the endpoint should now be ejected.
    pub(crate) fn record_failure(&self) -> bool {
        self.add_score(1)
    }

    /// As [`record_failure`](Self::record_failure). Concurrent slow requests score only once,
    /// because a single pause of the server delays them all.
    pub(crate) fn record_slow_response(&self, leased_at: Time, now: Time) -> bool {
        if self.is_ejected() || leased_at.0 < self.scored_at.load(Relaxed) {
            return false;
        }
        self.scored_at.store(now.0, Relaxed);
        self.add_score(SLOW_RESPONSE_SCORE)
    }

    fn add_score(&self, points: u32) -> bool {
        let increase = |score| (score < EJECTION_SCORE).then(|| score + points);
        let old_score = self.score.try_update(Relaxed, Relaxed, increase).unwrap_or(EJECTION_SCORE);
        old_score + points >= EJECTION_SCORE && !self.is_ejected()
    }

    pub(crate) fn eject(&self, rng: &mut Rng, now: Time) {
        let is_relapse = self.count() > 0 && now - self.reinstated_at() < RELAPSE_INTERVAL;
        let pause_index = if is_relapse { self.pause_index.load(Relaxed) + 1 } else { 0 };
        if self.try_schedule_probe(0, pause_index, rng, now) {
            self.scored_at.store(now.0, Relaxed);
            self.count.fetch_add(1, Relaxed);
        }
    }

    /// Returns whether the caller may send a probe. The next one is scheduled at once, so a probe
    /// that hangs or is never sent needs no further handling.
    #[inline]
    pub(crate) fn try_claim_probe(&self, rng: &mut Rng, now: Time) -> bool {
        let probe_at = self.probe_at.load(Relaxed);
        (1..=now.0).contains(&probe_at)
            && self.try_schedule_probe(probe_at, self.pause_index.load(Relaxed) + 1, rng, now)
    }

    fn try_schedule_probe(&self, expected: u64, index: u32, rng: &mut Rng, now: Time) -> bool {
        let index = index.min(PAUSES.len() as u32 - 1);
        let probe_at = now + PAUSES[index as usize] * rng.u32(80..=100) / 100;
        let result = self.probe_at.compare_exchange(expected, probe_at.0, Relaxed, Relaxed);
        result.inspect(|_| self.pause_index.store(index, Relaxed)).is_ok()
    }
}

#[cfg(test)]
mod tests;
