//! Reads a saved report. What passes here can be shown, drawn and merged without further checks.

use std::collections::HashSet;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::{
    Condition, Counters, Counts, Latencies, MAX_REPEAT_COUNT, MAX_STAGE_COUNT, PHASES,
    PackedLatencies, Report, StageMetrics, Sweep, VERSION, migrate,
};
use crate::load::workload::MAX_NAME_COUNT;
use crate::units::LONGEST;

/// The start of the year 9000: RFC 3339 has four digits for the year.
const LATEST_START_S: f64 = 221_845_392_000.0;
/// The most phases, and the most steps of a sweep. Each may unpack to some 400 KiB.
const MOST_DISTRIBUTIONS: usize = 64;
/// The most requests and samples in all. Up to here, every sum is exact even as a float.
const MOST_COUNTED: u128 = 1 << 53;
/// The most characters in a name that sets the width of a table's column.
pub(super) const LONGEST_NAME: usize = 200;
/// Far above what `load` accepts, and far below where a chart's axis overflows.
const HIGHEST_RATE: f64 = 1e12;
/// Above 2^64 bytes in a nanosecond, and still far below where an axis or a merge overflows.
const HIGHEST_MEASURED_RATE: f64 = 1e30;

#[derive(Deserialize)]
struct Versioned {
    version: u64,
}

/// The lists of distributions, counted before any is unpacked.
#[derive(Deserialize)]
struct Outline {
    phases_us: Vec<IgnoredAny>,
    sweep: Option<SweepOutline>,
    #[serde(default)]
    repeats: Vec<Outline>,
}

#[derive(Deserialize)]
struct SweepOutline {
    steps: Vec<IgnoredAny>,
}

impl Report {
    pub(crate) fn from_json(json: &str) -> Result<Self> {
        let Versioned { version } =
            serde_json::from_str(json).context("not a ringfetch report, or a damaged one")?;
        ensure!(
            version <= VERSION,
            "its format is version {version}, newer than the {VERSION} that this ringfetch reads"
        );
        Self::parse(json, version).context("the report is damaged")
    }

    fn parse(json: &str, version: u64) -> Result<Self> {
        let outline: Outline = serde_json::from_str(json)?;
        check_list("phases", outline.phases_us.len(), MOST_DISTRIBUTIONS)?;
        check_list(
            "steps",
            outline.sweep.map_or(0, |sweep| sweep.steps.len()),
            MOST_DISTRIBUTIONS,
        )?;
        check_list("repeats", outline.repeats.len(), MAX_REPEAT_COUNT)?;
        for Outline { phases_us, sweep, repeats } in &outline.repeats {
            check_list("phases of a repeat", phases_us.len(), PHASES.len())?;
            ensure!(sweep.is_none() && repeats.is_empty(), "a repeat has a sweep or repeats");
        }
        let report = match version {
            1 => migrate::migrate_version_1(json)?,
            _ => serde_json::from_str::<Self>(json)?,
        };
        report.checked()
    }

    /// Checks the saved figures, and then derives the others.
    pub(super) fn checked(mut self) -> Result<Self> {
        ensure!(self.version > 0, "there is no format version 0");
        check_counts("the run", &self.counters.requests)?;
        check_size(std::slice::from_ref(&self))?;
        check_interval(Some(self.started_unix_s), self.duration_s)?;
        let rates = [self.rps, self.response_rps, self.bytes_per_s];
        ensure!(rates.into_iter().all(is_rate), "rps or bytes_per_s is not a rate");
        for generator in &self.generators {
            check_interval(generator.started_unix_s, generator.duration_s)?;
        }
        let phases = self.counters.phases_us.iter().map(|phase| &phase.phase);
        let shards = self.generators.iter().flat_map(|generator| &generator.shards);
        let mut names = phases.chain(shards.map(|shard| &shard.name)).chain(&self.label);
        ensure!(
            names.all(|name| name.chars().count() <= LONGEST_NAME),
            "the label, or the name of a phase or a shard, is over the limit of {LONGEST_NAME} characters"
        );
        for second in &self.series {
            check_group(&format!("second {}", second.second), &second.requests, &second.latencies)?;
            ensure!(
                second.offered.is_none_or(is_rate),
                "the offered rate of a second is not a rate"
            );
        }
        check_targets(&self)?;
        check_stages(&self.by_stage)?;
        self.sweep.iter().try_for_each(check_sweep)?;
        let repeats = std::mem::take(&mut self.repeats).into_iter().map(Self::checked);
        self.repeats = repeats.collect::<Result<_>>().context("a repeat")?;
        Ok(self.derive_metrics())
    }
}

fn is_rate(rate: f64) -> bool {
    (0.0..HIGHEST_MEASURED_RATE).contains(&rate)
}

fn check_group(of: &str, requests: &Counts, latencies: &PackedLatencies) -> Result<()> {
    check_counts(of, requests)?;
    latencies.unpack_combined()?;
    latencies.unpack().map(drop)
}

fn check_targets(run: &Report) -> Result<()> {
    // One more name holds the overflow.
    check_list("targets", run.by_target.len(), MAX_NAME_COUNT + 1)?;
    let mut names = HashSet::new();
    run.by_target.iter().try_for_each(|target| {
        ensure!(names.insert(&target.name), "two targets have the same name");
        check_group("a target", &target.group.requests, &target.group.latencies)
    })
}

fn check_stages(stages: &[StageMetrics]) -> Result<()> {
    check_list("stages", stages.len(), MAX_STAGE_COUNT)?;
    stages.iter().try_for_each(|StageMetrics { stage, rps, group }| {
        check_interval(None, stage.duration_s)?;
        let rates = [stage.start_rate, stage.end_rate, *rps];
        ensure!(rates.into_iter().all(is_rate), "the rate of a stage is not a rate");
        check_group("a stage", &group.requests, &group.latencies)
    })
}

/// Checks that the runs stay within the limits even when they are added up.
pub(super) fn check_size(runs: &[Report]) -> Result<()> {
    let phases = runs.iter().flat_map(|run| &run.counters.phases_us).map(|phase| &phase.phase);
    check_list("phases", phases.collect::<HashSet<_>>().len(), MOST_DISTRIBUTIONS)?;
    let generators = runs.iter().flat_map(|run| &run.generators);
    let tls = generators.flat_map(|generator| &generator.connections).flat_map(|used| &used.tls);
    let suites: HashSet<_> = tls.map(|tls| (&tls.version, &tls.cipher_suite)).collect();
    check_list("cipher suites", suites.len(), MOST_DISTRIBUTIONS)?;
    ensure!(
        runs.iter().flat_map(counts).map(u128::from).sum::<u128>() <= MOST_COUNTED,
        "the requests and samples are over the limit of {MOST_COUNTED} in all"
    );
    Ok(())
}

fn counts(run: &Report) -> impl Iterator<Item = u64> {
    let Counters { latencies, ok_service_us, failed_service_us, lag_us, .. } = &run.counters;
    let Latencies { ok_us, failed_us, unfinished_us } = latencies;
    let whole = [ok_us, failed_us, unfinished_us, ok_service_us, failed_service_us, lag_us];
    let phases = run.counters.phases_us.iter().map(|phase| &phase.times);
    let steps = run.sweep.iter().flat_map(|sweep| &sweep.steps).map(|step| &step.latency_us);
    let chunks = [&run.counters.first_chunk_us, &run.counters.chunk_gap_us];
    let groups = (run.by_target.iter().map(|target| &target.group))
        .chain(run.by_stage.iter().map(|stage| &stage.group))
        .map(|group| (&group.requests, &group.latencies))
        .chain(run.series.iter().map(|second| (&second.requests, &second.latencies)));
    let group_counts = groups.flat_map(|(requests, latencies)| {
        latencies.list_sample_counts().into_iter().chain([requests.scheduled])
    });
    let distributions = whole.into_iter().chain(chunks).chain(phases).chain(steps);
    distributions
        .map(|times| times.count())
        .chain(group_counts)
        .chain([run.counters.requests.scheduled])
}

fn check_interval(started_unix_s: Option<f64>, duration_s: f64) -> Result<()> {
    ensure!(
        started_unix_s.is_none_or(|started| (0.0..LATEST_START_S).contains(&started)),
        "started_unix_s is not a time"
    );
    // Rates are divided by it.
    ensure!(
        duration_s == 0.0 || (1e-9..=LONGEST.as_secs_f64()).contains(&duration_s),
        "duration_s is not a duration"
    );
    Ok(())
}

fn check_sweep(sweep: &Sweep) -> Result<()> {
    Condition::parse_objective(&sweep.objective).context("the sweep's objective")?;
    for step in &sweep.steps {
        ensure!((0.0..=HIGHEST_RATE).contains(&step.rate), "the rate of a step is not a rate");
        check_counts("a step", &step.requests)?;
    }
    Ok(())
}

fn check_counts(of: &str, requests: &Counts) -> Result<()> {
    ensure!(requests.add_up(), "the request counts of {of} do not add up to those scheduled");
    Ok(())
}

fn check_list(of: &str, length: usize, max_length: usize) -> Result<()> {
    ensure!(length <= max_length, "the {of} are over the limit of {max_length}");
    Ok(())
}
