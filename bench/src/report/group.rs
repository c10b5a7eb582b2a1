//! The requests of one target or one stage. Histograms have the precision of the series.

use std::collections::BTreeMap;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::counters::add_statuses;
use super::{Counters, Counts, Latencies, Outcome, PackedLatencies, Status};

/// A group while it is recorded or merged.
#[derive(Clone, Debug)]
pub(crate) struct GroupCounters {
    requests: Counts,
    statuses: BTreeMap<Status, u64>,
    latencies: Latencies,
}

/// A group as it is saved. Its histograms stay packed, since a report can have thousands.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub(crate) struct Group {
    pub(crate) requests: Counts,
    pub(crate) statuses: BTreeMap<Status, u64>,
    #[serde(flatten)]
    pub(crate) latencies: PackedLatencies,
}

impl Default for GroupCounters {
    fn default() -> Self {
        let latencies = Latencies::new_coarse();
        Self { requests: Counts::default(), statuses: BTreeMap::new(), latencies }
    }
}

impl GroupCounters {
    #[inline]
    pub(crate) fn record(
        &mut self,
        outcome: Outcome,
        status: Option<Status>,
        latency_ns: u64,
        count: u64,
    ) {
        self.requests.record(outcome, count);
        self.latencies.record(outcome, latency_ns, count);
        if let Some(status) = status {
            *self.statuses.entry(status).or_default() += count;
        }
    }

    pub(crate) fn add(&mut self, other: &Self) {
        self.requests.add(&other.requests);
        add_statuses(&mut self.statuses, &other.statuses);
        self.latencies.add(&other.latencies);
    }

    pub(crate) fn pack(self) -> Group {
        let Self { requests, statuses, latencies } = self;
        Group { requests, statuses, latencies: latencies.into() }
    }
}

/// All requests of a run, as one group.
impl From<&Counters> for GroupCounters {
    fn from(counters: &Counters) -> Self {
        let mut latencies = Latencies::new_coarse();
        latencies.add(&counters.latencies);
        Self { requests: counters.requests, statuses: counters.statuses.clone(), latencies }
    }
}

impl Group {
    pub(super) fn unpack(&self) -> Result<GroupCounters> {
        let latencies = self.latencies.unpack()?;
        Ok(GroupCounters { requests: self.requests, statuses: self.statuses.clone(), latencies })
    }
}
