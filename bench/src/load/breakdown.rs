//! Counts requests by target and by stage.

use std::sync::Arc;

use super::stages::Stages;
use crate::report::{Counters, GroupCounters, Outcome, StageMetrics, Status, TargetMetrics};
use crate::units::ratio;

/// What is recorded about requests with the same outcome and times, in nanoseconds.
#[derive(Clone, Copy)]
pub(super) struct Sample {
    pub(super) outcome: Outcome,
    pub(super) status: Option<Status>,
    /// None for requests that were never started, and so have no target.
    pub(super) name_index: Option<usize>,
    pub(super) due: u64,
    pub(super) latency: u64,
    pub(super) count: u64,
}

pub(super) struct Breakdown {
    /// By name index. Empty for a single name, whose metrics are those of the run.
    targets: Vec<GroupCounters>,
    stages: Option<Arc<Stages>>,
    by_stage: Vec<StageCounters>,
}

#[derive(Clone, Default)]
struct StageCounters {
    scheduled: GroupCounters,
    ended_ok_count: u64,
}

impl Breakdown {
    pub(super) fn new(name_count: usize, stages: Option<Arc<Stages>>) -> Self {
        let stage_count = stages.as_ref().map_or(0, |stages| stages.list().len());
        Self {
            targets: vec![GroupCounters::default(); if name_count > 1 { name_count } else { 0 }],
            stages,
            by_stage: vec![StageCounters::default(); stage_count],
        }
    }

    #[inline]
    pub(super) fn record(&mut self, sample: Sample) {
        let Sample { outcome, status, name_index, due, latency, count } = sample;
        if let Some(target) = name_index.and_then(|index| self.targets.get_mut(index)) {
            target.record(outcome, status, latency, count);
        }
        let Some(stages) = &self.stages else { return };
        self.by_stage[stages.find_index(due)].scheduled.record(outcome, status, latency, count);
        if outcome == Outcome::Ok
            && let Some(stage) = self.by_stage.get_mut(stages.find_index(due + latency))
        {
            stage.ended_ok_count += count;
        }
    }

    pub(super) fn add(&mut self, other: &Self) {
        self.targets.iter_mut().zip(&other.targets).for_each(|(total, part)| total.add(part));
        for (total, part) in self.by_stage.iter_mut().zip(&other.by_stage) {
            total.scheduled.add(&part.scheduled);
            total.ended_ok_count += part.ended_ok_count;
        }
    }

    /// `counters` and `duration_s` are those of the whole run, which may have been interrupted.
    pub(super) fn finish(
        mut self,
        names: &[String],
        counters: &Counters,
        duration_s: f64,
    ) -> (Vec<TargetMetrics>, Vec<StageMetrics>) {
        if self.targets.is_empty() {
            self.targets.push(counters.into());
        }
        let by_target = (names.iter().zip(self.targets))
            .map(|(name, target)| TargetMetrics { name: name.clone(), group: target.pack() });
        let mut remaining_s = duration_s;
        let stages = self.stages.iter().flat_map(|stages| stages.list());
        let by_stage = stages.zip(self.by_stage).map(|(stage, counters)| {
            let rps = ratio(counters.ended_ok_count as f64, stage.duration_s.min(remaining_s));
            remaining_s -= stage.duration_s;
            StageMetrics { stage, rps, group: counters.scheduled.pack() }
        });
        (by_target.collect(), by_stage.collect())
    }
}
