//! A run second by second.

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::{Counts, Latencies, PackedLatencies};

/// The requests that ended within one second of the run. Its histograms are kept packed, so that a
/// long run's series stays small in memory.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub(crate) struct Second {
    pub(crate) second: u32,
    /// Whether it extends past the run's duration, so that its counts are not rates.
    pub(crate) partial: bool,
    pub(crate) requests: Counts,
    /// The requests that an open loop's rate offers in this second. None in a closed loop.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) offered: Option<f64>,
    #[serde(flatten)]
    pub(crate) latencies: PackedLatencies,
}

impl Second {
    /// `latencies` must have the precision of the series.
    pub(crate) fn new(second: u32, requests: Counts, latencies: Latencies) -> Self {
        Self { second, partial: false, requests, offered: None, latencies: latencies.into() }
    }

    /// Adds up `parts` into one second with this index, which is partial if all of them are.
    pub(super) fn merge(second: u32, parts: &[Self]) -> Result<Self> {
        let (mut requests, mut latencies) = (Counts::default(), Latencies::new_coarse());
        for part in parts {
            requests.add(&part.requests);
            latencies.add(&part.latencies.unpack()?);
        }
        let partial = parts.iter().all(|part| part.partial);
        let offered = parts.iter().map(|part| part.offered).sum();
        Ok(Self { partial, offered, ..Self::new(second, requests, latencies) })
    }
}

/// Marks the seconds that extend past `duration_s`.
pub(crate) fn mark_partial_seconds(series: &mut [Second], duration_s: f64) {
    for second in series {
        second.partial = f64::from(second.second) + 1.0 > duration_s;
    }
}
