//! Latency by outcome, and the headline distribution that is derived from it.

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::{Distribution, Outcome, Packed};

/// Times from the scheduled start. Each request is in exactly one distribution.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub(crate) struct Latencies {
    pub(crate) ok_us: Distribution,
    /// Bad statuses, failed checks, refusals, timeouts and other errors.
    pub(crate) failed_us: Distribution,
    /// Requests that were unsent or in flight at the end, at the time that they had taken so far.
    pub(crate) unfinished_us: Distribution,
}

/// [`Latencies`] at the precision of the series, as they are saved.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub(crate) struct PackedLatencies {
    pub(crate) latency_us: Packed,
    /// None if every request was ok, which makes `latency_us` the only distribution.
    #[serde(skip_serializing_if = "Option::is_none")]
    by_outcome: Option<Box<PackedOutcomes>>,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
struct PackedOutcomes {
    ok_us: Packed,
    failed_us: Packed,
    unfinished_us: Packed,
}

impl Latencies {
    /// Empty distributions at the precision of the series.
    pub(crate) fn new_coarse() -> Self {
        let [ok_us, failed_us, unfinished_us] = [(); 3].map(|()| Distribution::new_coarse());
        Self { ok_us, failed_us, unfinished_us }
    }

    #[inline]
    pub(crate) fn record(&mut self, outcome: Outcome, nanoseconds: u64, count: u64) {
        let times = match outcome {
            Outcome::Ok => &mut self.ok_us,
            Outcome::Unfinished => &mut self.unfinished_us,
            _ => &mut self.failed_us,
        };
        times.record(nanoseconds, count);
    }

    pub(crate) fn add(&mut self, other: &Self) {
        self.ok_us.add(&other.ok_us);
        self.failed_us.add(&other.failed_us);
        self.unfinished_us.add(&other.unfinished_us);
    }

    /// The latency of all requests, which those that were not ok can raise but not lower.
    pub(crate) fn combine(&self) -> Distribution {
        let mut not_ok = self.failed_us.clone();
        not_ok.add(&self.unfinished_us);
        self.ok_us.raise_by(&not_ok)
    }
}

impl From<Latencies> for PackedLatencies {
    fn from(latencies: Latencies) -> Self {
        let latency = latencies.combine();
        let Latencies { ok_us, failed_us, unfinished_us } = latencies;
        let by_outcome = (latency.count() > ok_us.count()).then(|| {
            let [ok_us, failed_us, unfinished_us] =
                [ok_us, failed_us, unfinished_us].map(Packed::from);
            Box::new(PackedOutcomes { ok_us, failed_us, unfinished_us })
        });
        Self { latency_us: latency.into(), by_outcome }
    }
}

impl PackedLatencies {
    /// The result of [`Latencies::combine`].
    pub(super) fn unpack_combined(&self) -> Result<Distribution> {
        Distribution::from_coarse(&self.latency_us)
    }

    pub(super) fn unpack(&self) -> Result<Latencies> {
        let Some(packed) = &self.by_outcome else {
            return Ok(Latencies { ok_us: self.unpack_combined()?, ..Latencies::new_coarse() });
        };
        Ok(Latencies {
            ok_us: Distribution::from_coarse(&packed.ok_us)?,
            failed_us: Distribution::from_coarse(&packed.failed_us)?,
            unfinished_us: Distribution::from_coarse(&packed.unfinished_us)?,
        })
    }

    /// The p99 of the requests that failed, in microseconds.
    pub(super) fn get_failed_p99(&self) -> Option<u64> {
        let failed = &self.by_outcome.as_ref()?.failed_us;
        (failed.count > 0).then_some(failed.p99)
    }

    /// The number of samples that a merge adds up, by distribution.
    pub(super) fn list_sample_counts(&self) -> [u64; 3] {
        match &self.by_outcome {
            Some(packed) => {
                [&packed.ok_us, &packed.failed_us, &packed.unfinished_us].map(|times| times.count)
            }
            None => [self.latency_us.count, 0, 0],
        }
    }
}
