//! Runs made side by side or one after another, as one run.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};

use super::settings_diff::list_setting_differences;
use super::stages::merge_stages;
use super::targets::merge_targets;
use super::{MAX_REPEAT_COUNT, Named, PHASES, Report, RequestLogCounts, Second, read};
use crate::units::ratio;

/// Runs that overlap for less than this share of their time count as sequential. An even schedule's
/// duration extends one interval past its last request.
const MAX_SEQUENTIAL_OVERLAP: f64 = 0.05;

/// Adds up counts and histograms. The merged run lasts as long as any of its parts was running, so
/// the rates of simultaneous runs add up, and those of successive runs average out.
pub(crate) fn merge(runs: Vec<Named>) -> Result<Named> {
    let runs: Vec<_> = runs.into_iter().map(|(_, report)| report).collect();
    let whole = combine_repeats(&runs).and_then(|repeats| add_up(runs, repeats));
    Ok(("merged".to_owned(), whole.context("cannot merge the runs")?))
}

/// One generator of a named run.
struct NamedGenerator<'a> {
    name: &'a str,
    partition: Option<&'a str>,
    started_unix_s: f64,
    duration_s: f64,
}

impl NamedGenerator<'_> {
    /// Whether `later`, which did not start earlier, is of another run and ran at the same time.
    fn overlaps(&self, later: &Self) -> bool {
        let overlap_s = self.duration_s - (later.started_unix_s - self.started_unix_s);
        self.name != later.name
            && overlap_s > self.duration_s.min(later.duration_s) * MAX_SEQUENTIAL_OVERLAP
    }
}

/// A warning for each `--partition` that two of `runs` used at the same time, and one if a run
/// with placeholders had none.
pub(super) fn describe_shared_partitions(runs: &[Named]) -> Vec<String> {
    let mut generators = Vec::new();
    for (name, run) in runs {
        for generator in &run.generators {
            let (partition, duration_s) =
                (generator.settings.partition.as_deref(), generator.duration_s);
            if let Some(started_unix_s) = generator.started_unix_s
                && (partition.is_some() || generator.settings.seed.is_some())
            {
                generators.push(NamedGenerator { name, partition, started_unix_s, duration_s });
            }
        }
    }
    generators.sort_by(|a, b| a.started_unix_s.total_cmp(&b.started_unix_s));
    let mut warnings = Vec::from_iter(generators.array_windows().find_map(|[a, b]| {
        (a.partition.and(b.partition).is_none() && a.overlaps(b)).then(|| format!(
            "warning: {} and {} ran at the same time and did not both have a --partition, so any \
             {{{{seq}}}} values and data rows were used twice",
            a.name, b.name
        ))
    }));
    generators.sort_by_key(|generator| generator.partition);
    for group in generators.chunk_by(|a, b| a.partition == b.partition) {
        let Some(partition) = group[0].partition else { continue };
        warnings.extend(group.array_windows().find(|[a, b]| a.overlaps(b)).map(|[a, b]| format!(
            "warning: {} and {} ran at the same time with --partition {partition}, so they used \
             the same ids and data rows",
            a.name, b.name
        )));
    }
    warnings
}

/// Adds up the consecutive runs of `--repeat`. An interrupted one is left out of the intervals.
pub(crate) fn merge_repeats(runs: Vec<Report>) -> Result<Report> {
    let repeats = runs.iter().filter(|run| !run.interrupted).map(create_repeat).collect();
    let duration_s = runs.iter().map(|run| run.duration_s).sum();
    add_up_over(runs, repeats, duration_s)
}

/// Runs with equal settings that did not overlap are repetitions of each other. The repetitions of
/// simultaneous runs are added up by index.
fn combine_repeats(runs: &[Report]) -> Result<Vec<Report>> {
    let Some(first) = runs.first() else { return Ok(Vec::new()) };
    let total_s: f64 = runs.iter().map(|run| run.duration_s).sum();
    if measure_duration(runs) < total_s * (1.0 - MAX_SEQUENTIAL_OVERLAP) {
        let is_aligned = runs.iter().all(|run| run.repeats.len() == first.repeats.len());
        let merge_repeat = |index: usize| {
            let parts = runs.iter().map(|run| run.repeats[index].clone());
            Ok(create_repeat(&add_up(parts.collect(), Vec::new())?))
        };
        return (0..if is_aligned { first.repeats.len() } else { 0 }).map(merge_repeat).collect();
    }
    let is_repetition =
        |run: &Report| !run.interrupted && list_setting_differences(first, run).is_empty();
    let repeats = runs.iter().flat_map(|run| match &run.repeats[..] {
        [] => std::slice::from_ref(run),
        repeats => repeats,
    });
    let is_usable = runs.iter().all(is_repetition) && repeats.clone().count() <= MAX_REPEAT_COUNT;
    Ok(repeats.filter(|_| is_usable).map(create_repeat).collect())
}

/// The parts of `run` that metrics are measured from.
fn create_repeat(run: &Report) -> Report {
    let mut repeat = Report {
        intervals: Vec::new(),
        repeats: Vec::new(),
        generators: Vec::new(),
        series: Vec::new(),
        ..run.clone()
    };
    repeat.counters.phases_us.truncate(PHASES.len());
    repeat
}

fn add_up(runs: Vec<Report>, repeats: Vec<Report>) -> Result<Report> {
    let duration_s = measure_duration(&runs);
    add_up_over(runs, repeats, duration_s)
}

fn add_up_over(mut runs: Vec<Report>, repeats: Vec<Report>, duration_s: f64) -> Result<Report> {
    ensure!(runs.iter().all(|run| run.sweep.is_none()), "sweeps can be compared, but not merged");
    read::check_size(&runs)?;
    runs.sort_by(|a, b| a.started_unix_s.total_cmp(&b.started_unix_s));
    let weights: Vec<_> =
        runs.iter().map(|run| ratio(run.duration_s, duration_s).min(1.0)).collect();
    let average = |get_rate: fn(&Report) -> f64| {
        runs.iter().zip(&weights).map(|(run, weight)| get_rate(run) * weight).sum()
    };
    let rps = average(|run| run.rps);
    let response_rps = average(|run| run.response_rps);
    let bytes_per_s = average(|run| run.bytes_per_s);
    let (by_target, by_stage) = (merge_targets(&runs)?, merge_stages(&runs, &weights, duration_s)?);
    let request_log =
        runs.iter().filter_map(|run| run.request_log).reduce(|total, log| RequestLogCounts {
            written_lines: total.written_lines.saturating_add(log.written_lines),
            missing_lines: total.missing_lines.saturating_add(log.missing_lines),
        });
    let series = merge_series(&mut runs)?;
    let mut runs = runs.into_iter();
    let mut whole = runs.next().context("there is no run to merge")?;
    for run in runs {
        whole.interrupted |= run.interrupted;
        if whole.driver != run.driver {
            whole.driver = "mixed".to_owned();
        }
        whole.label.take_if(|label| Some(&*label) != run.label.as_ref());
        whole.counters.add(&run.counters);
        whole.generators.extend(run.generators);
    }
    Report {
        duration_s,
        rps,
        response_rps,
        bytes_per_s,
        by_target,
        by_stage,
        repeats,
        request_log,
        series,
        ..whole
    }
    .checked()
}

fn measure_duration(runs: &[Report]) -> f64 {
    measure_union(runs.iter().flat_map(list_intervals).collect())
}

/// When `run` made load, as starts and durations in seconds. An earlier merge may have pauses.
fn list_intervals(run: &Report) -> Vec<(f64, f64)> {
    let parts: Option<Vec<_>> = (run.generators.iter())
        .map(|generator| Some((generator.started_unix_s?, generator.duration_s)))
        .collect();
    parts.filter(|parts| parts.len() > 1).unwrap_or(vec![(run.started_unix_s, run.duration_s)])
}

/// The time that at least one of `intervals` covers.
fn measure_union(mut intervals: Vec<(f64, f64)>) -> f64 {
    intervals.sort_by(|a, b| a.0.total_cmp(&b.0));
    // Relative to the latest start, since adding to a Unix time would round the durations.
    let (mut total_s, mut latest_start, mut remaining_s) = (0.0, 0.0, 0.0_f64);
    for (start, duration_s) in intervals {
        remaining_s = (remaining_s - (start - latest_start)).max(0.0);
        total_s += (duration_s - remaining_s).max(0.0);
        (latest_start, remaining_s) = (start, remaining_s.max(duration_s));
    }
    total_s
}

/// Aligns the seconds of overlapping `runs`, which are in order of their starts. A run that begins
/// after a pause gets the next unused second, so that no second mixes it with an earlier run.
fn merge_series(runs: &mut [Report]) -> Result<Vec<Second>> {
    let mut series = BTreeMap::<u32, Vec<Second>>::new();
    // The Unix times of second 0, and of the end of the runs so far.
    let (mut origin, mut end) = (0.0, f64::MIN);
    for run in runs {
        if run.started_unix_s >= end {
            let next_index =
                series.last_key_value().map_or(0.0, |(&last, _)| f64::from(last) + 1.0);
            origin = run.started_unix_s - next_index;
        }
        end = end.max(run.started_unix_s + run.duration_s);
        let offset = (run.started_unix_s - origin).round() as u32;
        for second in std::mem::take(&mut run.series) {
            series.entry(second.second.saturating_add(offset)).or_default().push(second);
        }
    }
    series.into_iter().map(|(second, parts)| Second::merge(second, &parts)).collect()
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;
    use crate::report::{Counters, Latencies, Outcome, VERSION};

    /// A run of one second, with a success for each of `times_ns`.
    pub(in crate::report) fn create_run(started_unix_s: f64, times_ns: &[u64]) -> Report {
        let mut counters = Counters::default();
        counters.requests.record(Outcome::Ok, times_ns.len() as u64);
        times_ns.iter().for_each(|&time| counters.latencies.record(Outcome::Ok, time, 1));
        let mut coarse = Latencies::new_coarse();
        coarse.add(&counters.latencies);
        Report {
            version: VERSION,
            started_unix_s,
            duration_s: 1.0,
            rps: times_ns.len() as f64,
            series: vec![Second::new(0, counters.requests, coarse)],
            counters,
            ..Report::default()
        }
    }

    /// One repetition for each of `times_us`, with one request.
    pub(in crate::report) fn create_repeated_run(times_us: &[u64]) -> Report {
        let runs = times_us
            .iter()
            .zip(0_u32..)
            .map(|(time, start)| create_run(start.into(), &[time * 1000]));
        merge_repeats(runs.collect()).unwrap()
    }

    fn run(started_unix_s: f64, count: usize, micros: u64) -> Report {
        create_run(started_unix_s, &vec![micros * 1000; count])
    }

    fn add_up(runs: Vec<Report>) -> Result<Report> {
        Ok(merge(runs.into_iter().map(|run| (String::new(), run)).collect())?.1)
    }

    #[test]
    fn sequential_runs_become_repetitions_and_simultaneous_ones_add_theirs_by_index() {
        let sequential = add_up(vec![run(0.0, 1, 1), run(9.0, 3, 1)]).unwrap();
        assert_eq!(Vec::from_iter(sequential.repeats.iter().map(|run| run.rps)), [1.0, 3.0]);
        assert!(add_up(vec![run(0.0, 1, 1), run(0.0, 3, 1)]).unwrap().repeats.is_empty());

        let fleet =
            add_up(vec![create_repeated_run(&[1, 2]), create_repeated_run(&[4, 1])]).unwrap();
        let repeats = fleet.repeats.iter().map(|run| (run.rps, run.latency_us.max()));
        assert_eq!(Vec::from_iter(repeats), [(2.0, 4000), (2.0, 2000)]);
    }

    #[test]
    fn simultaneous_runs_add_their_rates_and_their_histograms() {
        let whole = add_up(vec![run(100.0, 995, 1), run(100.0, 5, 900_000)]).unwrap();
        assert_eq!((whole.duration_s, whole.rps), (1.0, 1000.0));
        // An average of the two p99s would be 450 ms.
        assert_eq!(whole.latency_us.percentile(99.0), 1000);
        assert_eq!(whole.latency_us.percentile(99.9), 900_000_000);
        assert_eq!((whole.series.len(), whole.series[0].latencies.latency_us.p99), (1, 1));
    }

    #[test]
    fn the_pause_between_successive_runs_does_not_count() {
        let whole = add_up(vec![run(5000.0, 300, 1), run(100.0, 100, 1)]).unwrap();
        assert_eq!((whole.duration_s, whole.rps), (2.0, 200.0));
        let series: Vec<_> =
            whole.series.iter().map(|second| (second.second, second.requests.ok)).collect();
        assert_eq!(series, [(0, 100), (1, 300)]);
    }
}
