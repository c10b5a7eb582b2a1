//! What a run found.

use serde::Serialize;

use super::meter::{Footprint, Sample};
use crate::clients::brownout::Outcomes;
use crate::plan::client::{Build, Client};
use crate::plan::target::Metric;
use crate::plan::workload::Workload;

#[derive(Serialize)]
pub struct Results {
    pub setting: String,
    pub rows: Vec<RowResult>,
    pub brownout: Vec<BrownoutRun>,
}

#[derive(Serialize)]
pub struct RowResult {
    pub name: String,
    pub title: String,
    pub workload: Workload,
    pub entries: Vec<Entry>,
}

#[derive(Serialize)]
pub struct Entry {
    pub client: Client,
    pub build: Build,
    pub samples: Vec<Sample>,
    pub problem: Option<Problem>,
}

#[derive(Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Problem {
    NotInstalled,
    NginxNotInstalled,
    Failed(String),
}

#[derive(Serialize)]
pub struct BrownoutRun {
    pub client: Client,
    pub phases: Vec<PhaseResult>,
}

#[derive(Serialize)]
pub struct PhaseResult {
    pub name: &'static str,
    pub outcomes: Outcomes,
    /// At the phase's end.
    pub held: Footprint,
}

impl RowResult {
    pub fn figure(&self, client: Client, metric: Metric) -> Option<f64> {
        let is_match = |entry: &&Entry| entry.client == client && entry.build == Build::Current;
        self.entries.iter().find(is_match)?.figure(metric)
    }
}

impl Entry {
    pub fn label(&self) -> String {
        match self.build {
            Build::Current => self.client.to_string(),
            Build::Other => format!("{} (other)", self.client),
        }
    }

    /// The median over the rounds. A client that failed in any round has none.
    pub fn figure(&self, metric: Metric) -> Option<f64> {
        let mut values = self.values(metric);
        if self.problem.is_some() || values.is_empty() {
            return None;
        }
        if matches!(metric, Metric::User | Metric::Kernel) {
            // One window has too few ticks to split well, so the median is split by all of them.
            let total = |metric| self.values(metric).iter().sum::<f64>();
            let share = total(metric) / (total(Metric::User) + total(Metric::Kernel));
            return Some(share * self.figure(Metric::Cpu)?);
        }
        values.sort_by(f64::total_cmp);
        Some(values[(values.len() - 1) / 2].midpoint(values[values.len() / 2]))
    }

    pub fn values(&self, metric: Metric) -> Vec<f64> {
        self.samples.iter().filter_map(|sample| sample.0.get(&metric).copied()).collect()
    }
}
