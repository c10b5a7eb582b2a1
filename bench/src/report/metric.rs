//! One number of a run, such as `service.p99`, which can be gated, compared and given an interval.

use std::borrow::Cow;
use std::fmt;
use std::str::FromStr;

use anyhow::{Error, Result, bail};

use super::{Counters, Counts, Distribution, Group, Outcome, PHASES, Report};
use crate::units::{ratio, show_rate, show_time};

/// A sound run may end in a moment of backlog, which leaves a few requests unsent.
const TOLERATED_UNFINISHED: f64 = 0.01;
/// The distributions that a target or a stage has too.
const GROUP_DISTRIBUTIONS: [&str; 3] = ["latency", "ok", "failed"];
/// The distributions of `--chunk-timings`.
pub(super) const CHUNK_DISTRIBUTIONS: [&str; 2] = ["first_chunk", "chunk_gap"];

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Metric {
    /// A percentile of a distribution, or with none its mean.
    Time {
        distribution: &'static str,
        percentile: Option<f64>,
    },
    Rate,
    /// `outcome` is the name of an [`Outcome`], or `errors`.
    Requests {
        outcome: &'static str,
        in_percent: bool,
    },
}

/// The requests that a metric is measured over.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Scope {
    Run,
    Target(String),
    /// By index.
    Stage(usize),
}

pub(super) struct Measurement {
    /// Nanoseconds, requests per second, a count or a percentage.
    pub(super) value: f64,
    /// Whether the value falls among requests that were cut short, and would have taken longer.
    pub(super) is_lower_bound: bool,
    /// Whether the value is the time of the slowest request, as is p99 of under 100 requests.
    pub(super) is_maximum: bool,
    pub(super) text: String,
}

impl Measurement {
    pub(super) fn new_exact(value: f64, text: String) -> Self {
        Self { value, is_lower_bound: false, is_maximum: false, text }
    }
}

impl Metric {
    pub(super) const ERROR_SHARE: Self = Self::Requests { outcome: "errors", in_percent: true };

    pub(super) fn from_percentile(distribution: &'static str, percent: f64) -> Self {
        Self::Time { distribution, percentile: Some(percent) }
    }

    pub(super) fn get_distribution_name(self) -> Option<&'static str> {
        match self {
            Self::Time { distribution, .. } => Some(distribution),
            _ => None,
        }
    }

    pub(super) fn applies_to_groups(self) -> bool {
        self.get_distribution_name().is_none_or(|name| GROUP_DISTRIBUTIONS.contains(&name))
    }

    /// None if `report` has no such scope, or no sample of the metric.
    pub(super) fn measure(self, report: &Report, scope: &Scope) -> Option<Measurement> {
        let (group, rps) = scope.find_group(report)?;
        let requests = group.map_or(&report.counters.requests, |group| &group.requests);
        match self {
            Self::Time { distribution, percentile } => {
                let times = match group {
                    Some(group) => Cow::Owned(unpack_distribution(group, distribution)?),
                    None => Cow::Borrowed(report.get_distribution(distribution)?),
                };
                let cut_short = count_cut_short(distribution, requests, &report.counters);
                Some(measure_time(&times, percentile, requests.ok, cut_short))
            }
            Self::Rate => Some(Measurement::new_exact(rps, show_rate(rps))),
            Self::Requests { outcome, in_percent } => {
                let count = Outcome::from_name(outcome)
                    .map_or_else(|| requests.count_errors(), |outcome| requests.get(outcome));
                // A backlog of unsent requests must not dilute the share that failed.
                let total = match outcome {
                    "ok" | "unfinished" => requests.scheduled,
                    _ => requests.count_finished(),
                };
                let percent = ratio(100.0 * count as f64, total as f64);
                let value = if in_percent { percent } else { count as f64 };
                Some(Measurement::new_exact(value, format!("{count} ({percent:.2}%)")))
            }
        }
    }

    /// Its value in each of `reports`, unless one has none.
    pub(super) fn measure_each(self, reports: &[Report], scope: &Scope) -> Option<Vec<f64>> {
        reports.iter().map(|report| Some(self.measure(report, scope)?.value)).collect()
    }

    pub(super) fn format_value(self, value: f64) -> String {
        match self {
            Self::Time { .. } => show_time(value as u64),
            Self::Rate => show_rate(value),
            Self::Requests { in_percent: true, .. } => format!("{value:.2}%"),
            Self::Requests { .. } => value.to_string(),
        }
    }

    /// Its name in a table.
    pub(super) fn format_label(self) -> String {
        match self {
            Self::Time { distribution, percentile } => {
                format!("{distribution} {}", format_statistic(percentile))
            }
            Self::Rate => "ok requests/s".to_owned(),
            Self::ERROR_SHARE => "error rate".to_owned(),
            Self::Requests { outcome, .. } => outcome.to_owned(),
        }
    }
}

impl Scope {
    /// Its group, which is none for the whole run, and its successes per second.
    fn find_group<'a>(&self, report: &'a Report) -> Option<(Option<&'a Group>, f64)> {
        Some(match self {
            Self::Run => (None, report.rps),
            Self::Target(name) => {
                let group = &report.by_target.iter().find(|target| target.name == *name)?.group;
                let share = ratio(group.requests.ok as f64, report.counters.requests.ok as f64);
                (Some(group), report.rps * share)
            }
            Self::Stage(index) => {
                let stage = report.by_stage.get(*index)?;
                (Some(&stage.group), stage.rps)
            }
        })
    }

    /// Whether it is a target or a stage that `report` lists with no requests.
    pub(super) fn is_empty_group(&self, report: &Report) -> bool {
        matches!(self.find_group(report), Some((Some(group), _)) if group.requests.scheduled == 0)
    }

    /// None for the whole run.
    pub(super) fn format_name(&self) -> Option<String> {
        match self {
            Self::Run => None,
            Self::Target(name) => Some(name.clone()),
            Self::Stage(index) => Some(format!("stage {}", index + 1)),
        }
    }
}

/// The metrics that comparisons and intervals cover, for the scopes that any of `reports` has.
pub(super) fn list_key_metrics(reports: &[&Report]) -> Vec<(Scope, Metric)> {
    let mut run_metrics = vec![Metric::Rate, Metric::ERROR_SHARE];
    run_metrics.extend(
        [50.0, 90.0, 99.0, 99.9, 100.0].map(|percent| Metric::from_percentile("latency", percent)),
    );
    for distribution in ["service", "failed"].into_iter().chain(CHUNK_DISTRIBUTIONS).chain(PHASES) {
        run_metrics
            .extend([50.0, 99.0].map(|percent| Metric::from_percentile(distribution, percent)));
    }
    let mut metrics: Vec<_> = run_metrics.into_iter().map(|metric| (Scope::Run, metric)).collect();
    // A single target would repeat the metrics of the run.
    let targets = reports.iter().map(|report| &report.by_target).filter(|all| all.len() > 1);
    let mut scopes: Vec<Scope> = Vec::new();
    for scope in targets.flatten().map(|target| Scope::Target(target.name.clone())) {
        if !scopes.contains(&scope) {
            scopes.push(scope);
        }
    }
    let stage_count = reports.iter().map(|report| report.by_stage.len()).max().unwrap_or(0);
    for scope in scopes.into_iter().chain((0..stage_count).map(Scope::Stage)) {
        let rate = matches!(scope, Scope::Stage(_)).then_some(Metric::Rate);
        let times = [50.0, 99.0].map(|percent| Metric::from_percentile("latency", percent));
        let group_metrics = rate.into_iter().chain([Metric::ERROR_SHARE]).chain(times);
        metrics.extend(group_metrics.map(|metric| (scope.clone(), metric)));
    }
    metrics
}

/// Follows the rules of [`Report::get_distribution`].
pub(super) fn unpack_distribution(group: &Group, name: &str) -> Option<Distribution> {
    let times = match name {
        "latency" if group.requests.ok > 0 => group.latencies.unpack_combined().ok()?,
        "ok" if group.requests.ok > 0 => group.latencies.unpack().ok()?.ok_us,
        "failed" => group.latencies.unpack().ok()?.failed_us,
        _ => return None,
    };
    (times.count() > 0).then_some(times)
}

fn measure_time(
    times: &Distribution,
    percentile: Option<f64>,
    ok_count: u64,
    cut_short: u64,
) -> Measurement {
    let time = percentile.map_or_else(|| times.mean(), |percent| times.percentile(percent));
    // Other failures are left out, or quick ones would dilute the timeouts.
    let beyond = (100.0 - percentile.unwrap_or(50.0)) / 100.0 * (ok_count + cut_short) as f64;
    let is_lower_bound = cut_short as f64 > beyond;
    let text = match is_lower_bound {
        true => format!("over {}, as {cut_short} timed out or did not finish", show_time(time)),
        false => show_time(time),
    };
    let count = times.count() as f64;
    let is_maximum = percentile.is_some_and(|percent| count * percent / 100.0 > count - 0.999);
    Measurement { value: time as f64, is_lower_bound, is_maximum, text }
}

/// How many of a distribution's samples say only that their requests would have taken longer.
fn count_cut_short(distribution: &str, requests: &Counts, run: &Counters) -> u64 {
    let Counts { ok, timeout, unfinished, .. } = *requests;
    match distribution {
        "latency" => {
            let is_notable = unfinished as f64 > (ok + unfinished) as f64 * TOLERATED_UNFINISHED;
            timeout + if is_notable { unfinished } else { 0 }
        }
        // Only timeouts that were sent have a service time. Version 1 kept it with the successes.
        "service" => timeout.min(
            run.failed_service_us.count().saturating_sub(requests.responses() - ok)
                + run.ok_service_us.count().saturating_sub(ok),
        ),
        _ => 0,
    }
}

fn format_statistic(percentile: Option<f64>) -> String {
    match percentile {
        None => "mean".to_owned(),
        Some(100.0) => "max".to_owned(),
        Some(percent) => format!("p{percent}"),
    }
}

/// Its name in a condition.
impl fmt::Display for Metric {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Time { distribution: "latency", percentile } => {
                formatter.write_str(&format_statistic(percentile))
            }
            Self::Time { distribution, percentile } => {
                write!(formatter, "{distribution}.{}", format_statistic(percentile))
            }
            Self::Rate => formatter.write_str("rps"),
            Self::Requests { outcome, .. } => formatter.write_str(outcome),
        }
    }
}

/// An outcome is parsed as a percentage.
impl FromStr for Metric {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let outcomes = Outcome::ALL.map(Outcome::name);
        if let Some(outcome) = outcomes.into_iter().chain(["errors"]).find(|&known| known == name) {
            return Ok(Self::Requests { outcome, in_percent: true });
        }
        let distributions =
            [&GROUP_DISTRIBUTIONS[..], &["service", "lag"], &CHUNK_DISTRIBUTIONS, &PHASES].concat();
        let (distribution, statistic) = (distributions.iter())
            .find_map(|&known| Some((known, name.strip_prefix(known)?.strip_prefix('.')?)))
            .unwrap_or(("latency", name));
        let percentile = match (statistic, statistic.strip_prefix('p').and_then(parse_percentile)) {
            _ if name == "rps" => return Ok(Self::Rate),
            ("mean", _) => None,
            ("max", _) => Some(100.0),
            (_, Some(percent)) => Some(percent),
            _ => bail!(
                "unknown metric '{name}': use p50, p99.9, mean or max (also after {}.), rps, errors, or one of {}",
                distributions.join("., "),
                outcomes.join(", ")
            ),
        };
        Ok(Self::Time { distribution, percentile })
    }
}

/// Reads `99.9`, and `999` as the JSON report spells it.
fn parse_percentile(digits: &str) -> Option<f64> {
    let percent = match digits.strip_prefix("99") {
        Some(decimals) if !decimals.starts_with('.') => format!("99.{decimals}").parse(),
        _ => digits.parse(),
    };
    percent.ok().filter(|percent| (0.0..=100.0).contains(percent))
}
