//! Adds up the shards' seconds on the main thread, and describes the run as it goes.

use std::collections::BTreeMap;

use super::recorder::{SECOND, Summary};
use super::schedule::Plan;
use crate::report::{Counts, Second};
use crate::units::show_time;

pub(super) struct Collector<'a> {
    label: &'a str,
    plan: &'a Plan,
    so_far: Counts,
    /// The seconds that some shard has yet to report.
    open: BTreeMap<u32, Summary>,
    /// For each shard that still runs, the first second that it has not reported.
    awaited: Vec<Option<u32>>,
    series: Option<Vec<Second>>,
}

impl<'a> Collector<'a> {
    pub(super) fn new(label: &'a str, plan: &'a Plan, shards: usize, keep_series: bool) -> Self {
        let (awaited, series) = (vec![Some(0); shards], keep_series.then(Vec::new));
        Self { label, plan, so_far: Counts::default(), open: BTreeMap::new(), awaited, series }
    }

    /// Takes one of a shard's seconds. Returns a line of progress if all shards have now reported it.
    pub(super) fn add(
        &mut self,
        shard: usize,
        second: u32,
        summary: &Summary,
        is_last: bool,
    ) -> Option<String> {
        self.so_far.add(&summary.requests);
        let Summary { requests, latencies } = self.open.entry(second).or_default();
        requests.add(&summary.requests);
        latencies.add(&summary.latencies);
        self.awaited[shard] = (!is_last).then_some(second + 1);
        let first_awaited = self.awaited.iter().flatten().min().copied();
        let mut progress = None;
        while let Some(entry) = self.open.first_entry()
            && first_awaited.is_none_or(|awaited| *entry.key() < awaited)
        {
            let (second, summary) = entry.remove_entry();
            if first_awaited.is_some() {
                progress = Some(self.describe_progress(second, &summary));
            }
            if let Some(series) = &mut self.series {
                let start = u64::from(second) * SECOND;
                let offered = self.plan.count_offered(start, start + SECOND);
                series.push(Second {
                    offered,
                    ..Second::new(second, summary.requests, summary.latencies)
                });
            }
        }
        progress
    }

    pub(super) fn finish(self) -> Vec<Second> {
        let mut series = self.series.unwrap_or_default();
        // The run's last moments open a second in which often nothing ends.
        series.pop_if(|last| last.second > 0 && last.requests.scheduled == 0);
        series
    }

    fn describe_progress(&self, second: u32, Summary { requests, latencies }: &Summary) -> String {
        let progress = match (self.plan.requests, self.plan.duration) {
            (Some(all), _) => format!("{}/{all}", self.so_far.scheduled),
            (None, duration) => format!("{}s/{:?}", second + 1, duration.unwrap_or_default()),
        };
        let latency = latencies.combine();
        let [p50, p99] = [50.0, 99.0].map(|percent| match requests.ok {
            0 => "-".to_owned(),
            _ => show_time(latency.percentile(percent)),
        });
        let (rate, errors) = (requests.ok, self.so_far.count_errors());
        format!("{} {progress}  {rate} ok/s  p50 {p50}  p99 {p99}  errors {errors}", self.label)
    }
}
