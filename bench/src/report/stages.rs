//! A run's requests by the stage in which they were scheduled.

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use super::{Group, GroupCounters, Report};
use crate::units::ratio;

pub(crate) const MAX_STAGE_COUNT: usize = 100;

/// A period in which the offered rate changes linearly, or stays constant.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Serialize)]
pub(crate) struct Stage {
    pub(crate) duration_s: f64,
    pub(crate) start_rate: f64,
    pub(crate) end_rate: f64,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
pub(crate) struct StageMetrics {
    #[serde(flatten)]
    pub(crate) stage: Stage,
    /// Successes that ended within the stage, per second. Counting by scheduled start would
    /// credit a stage with a backlog that was served after it.
    pub(crate) rps: f64,
    #[serde(flatten)]
    pub(crate) group: Group,
}

impl Stage {
    pub(crate) fn get_mean_rate(&self) -> f64 {
        self.start_rate.midpoint(self.end_rate)
    }
}

/// Adds up the stages of `runs` by index, for a merged run of `merged_s` seconds. Each run's offered
/// rates are multiplied by its weight.
pub(super) fn merge_stages(
    runs: &[Report],
    weights: &[f64],
    merged_s: f64,
) -> Result<Vec<StageMetrics>> {
    let list_durations = |run: &Report| -> Vec<f64> {
        run.by_stage.iter().map(|metrics| metrics.stage.duration_s).collect()
    };
    let durations = runs.first().map(list_durations).unwrap_or_default();
    ensure!(
        runs.iter().all(|run| list_durations(run) == durations),
        "their stages have different durations, so they can only be compared"
    );
    let merge_stage = |(index, duration_s): (usize, f64)| {
        let mut stage = Stage { duration_s, start_rate: 0.0, end_rate: 0.0 };
        let (mut rps, mut counters) = (0.0, GroupCounters::default());
        for (run, weight) in runs.iter().zip(weights) {
            let part = &run.by_stage[index];
            stage.start_rate += part.stage.start_rate * weight;
            stage.end_rate += part.stage.end_rate * weight;
            // An interrupted run must not dilute a stage that it did not reach.
            let [part_s, whole_s] = [run.duration_s, merged_s]
                .map(|run_s| measure_time_in_stage(&durations, index, run_s));
            rps += part.rps * ratio(part_s, whole_s).min(1.0);
            counters.add(&part.group.unpack()?);
        }
        Ok(StageMetrics { stage, rps, group: counters.pack() })
    };
    durations.iter().copied().enumerate().map(merge_stage).collect()
}

/// The seconds that a run of `run_s` seconds, which may repeat its stages, spends in stage `index`.
fn measure_time_in_stage(durations_s: &[f64], index: usize, run_s: f64) -> f64 {
    let (start_s, cycle_s): (f64, f64) =
        (durations_s[..index].iter().sum(), durations_s.iter().sum());
    let cycle_count = ratio(run_s, cycle_s).floor();
    let last_cycle_s = (run_s - cycle_count * cycle_s - start_s).clamp(0.0, durations_s[index]);
    cycle_count * durations_s[index] + last_cycle_s
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::report::merge::merge_repeats;
    use crate::report::merge::tests::create_run;

    #[test]
    fn an_interrupted_repetition_counts_only_in_the_stages_that_it_reached() {
        let create_repetition = |started_unix_s, duration_s, rates: [f64; 2]| {
            let stage = Stage { duration_s: 1.0, start_rate: 30.0, end_rate: 30.0 };
            let create_stage =
                |rps| StageMetrics { stage, rps, group: GroupCounters::default().pack() };
            Report {
                duration_s,
                by_stage: rates.map(create_stage).into(),
                ..create_run(started_unix_s, &[])
            }
        };
        let runs =
            [create_repetition(0.0, 2.0, [30.0, 20.0]), create_repetition(2.0, 0.5, [15.0, 0.0])];
        let merged = merge_repeats(runs.into()).unwrap();
        assert_eq!(Vec::from_iter(merged.by_stage.iter().map(|stage| stage.rps)), [25.0, 20.0]);
    }
}
