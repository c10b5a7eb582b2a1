//! A run's figures as rows of text, for the terminal and the page alike. The first row is the head.

use std::time::Duration;

use super::metric::{Metric, Scope, unpack_distribution};
use super::{Distribution, Group, Report, Stage, Status, Step, Sweep};
use crate::units::{show_rate, show_time};

pub(super) type Rows = Vec<Vec<String>>;

const COLUMNS: [(&str, f64); 5] =
    [("p50", 50.0), ("p90", 90.0), ("p99", 99.0), ("p99.9", 99.9), ("max", 100.0)];
const GROUP_COLUMNS: [&str; 8] =
    ["requests", "ok/s", "errors", "p50", "p90", "p99", "max", "statuses"];
/// The most characters of a target's name in a table.
const MAX_NAME_WIDTH: usize = 60;
/// The most statuses in a row of a target or a stage.
const MAX_LISTED_STATUSES: usize = 3;

/// Keeps both ends of a long name, since paths often differ only at the end.
pub(super) fn shorten_name(name: &str) -> String {
    let mut characters: Vec<char> = name.chars().collect();
    if characters.len() > MAX_NAME_WIDTH {
        characters.splice(MAX_NAME_WIDTH / 2 - 1..characters.len() - MAX_NAME_WIDTH / 2, ['…']);
    }
    characters.into_iter().collect()
}

pub(super) fn format_metric_label(scope: &Scope, metric: Metric) -> String {
    let prefix = scope.format_name().map_or(String::new(), |name| shorten_name(&name) + ": ");
    prefix + &metric.format_label()
}

pub(super) fn format_statuses<'a>(statuses: impl Iterator<Item = (&'a Status, &'a u64)>) -> String {
    statuses.map(|(status, count)| format!("{count} × {}", status.0)).collect::<Vec<_>>().join(", ")
}

fn row<const N: usize>(cells: [&dyn ToString; N]) -> Vec<String> {
    cells.map(ToString::to_string).into()
}

pub(super) fn format_percentile(distribution: Option<&Distribution>, percent: f64) -> String {
    show_statistic(distribution, |times| times.percentile(percent))
}

fn show_statistic(times: Option<&Distribution>, get_time: impl Fn(&Distribution) -> u64) -> String {
    let sampled = times.filter(|times| times.count() > 0);
    sampled.map_or("-".to_owned(), |times| show_time(get_time(times)))
}

fn percentile_rows<'a>(
    title: &str,
    distributions: impl Iterator<Item = (impl ToString, &'a Distribution)>,
) -> Rows {
    let head = [row([&title, &"count", &"mean"]), COLUMNS.map(|(name, _)| name.to_owned()).into()]
        .concat();
    let rows = distributions.map(|(name, times)| {
        let percentiles = COLUMNS.map(|(_, percent)| format_percentile(Some(times), percent));
        [
            row([&name, &times.count(), &show_statistic(Some(times), Distribution::mean)]),
            percentiles.into(),
        ]
        .concat()
    });
    [head].into_iter().chain(rows).collect()
}

pub(super) fn times(report: &Report) -> Rows {
    percentile_rows("", report.list_distributions())
}

pub(super) fn phases(report: &Report) -> Rows {
    percentile_rows(
        "phase",
        report.counters.phases_us.iter().map(|phase| (phase.phase.as_str(), &phase.times)),
    )
}

pub(super) fn spectrum(report: &Report) -> Rows {
    let rows = [50.0, 75.0, 90.0, 99.0, 99.9, 99.99, 99.999, 100.0].map(|percent| {
        row([
            &format!("{percent}%"),
            &format_percentile(report.get_distribution("latency"), percent),
            &format_percentile(report.get_distribution("service"), percent),
        ])
    });
    [row([&"percentile", &"latency", &"service"])].into_iter().chain(rows).collect()
}

pub(super) fn shards(report: &Report) -> Rows {
    let head = row([
        &"shard",
        &"core",
        &"requests",
        &"busy",
        &"entries/request",
        &"submitted/entry",
        &"completed/turn",
    ]);
    let rows = report.generators.iter().flat_map(|generator| &generator.shards).map(|shard| {
        row([
            &shard.name,
            &shard.core.map_or("any".to_owned(), |core| core.to_string()),
            &shard.requests,
            &format!("{:.0}%", shard.busy_share() * 100.0),
            &format!("{:.2}", shard.ring_entries_per_request),
            &format!("{:.1}", shard.submissions_per_entry),
            &format!("{:.1}", shard.completions_per_turn),
        ])
    });
    [head].into_iter().chain(rows).collect()
}

pub(super) fn sweep(sweep: &Sweep) -> Rows {
    let rows = sweep.steps.iter().map(|step| {
        let result = match step {
            Step { met: true, .. } => "met",
            Step { generator_limited: true, .. } => "missed by the generator",
            Step { fell_behind: true, .. } => "missed, fell behind",
            _ => "missed",
        };
        let [p50, p99, p999] =
            [50.0, 99.0, 99.9].map(|percent| format_percentile(step.get_latency(), percent));
        row([
            &show_rate(step.rate),
            &show_rate(step.rps),
            &p50,
            &p99,
            &p999,
            &step.requests.count_errors(),
            &step.requests.unfinished,
            &result,
        ])
    });
    [row([
        &"rate",
        &"achieved",
        &"p50",
        &"p99",
        &"p99.9",
        &"errors",
        &"unfinished",
        &sweep.objective,
    ])]
    .into_iter()
    .chain(rows)
    .collect()
}

/// Only the head if there is one target, whose metrics are those of the run.
pub(super) fn targets(report: &Report) -> Rows {
    let head = [&["target"][..], &GROUP_COLUMNS].concat().into_iter().map(str::to_owned).collect();
    let rows = report.by_target.iter().filter(|_| report.by_target.len() > 1).map(|target| {
        let rate = Metric::Rate.measure(report, &Scope::Target(target.name.clone()));
        let cells = list_group_cells(&target.group, rate.map_or(0.0, |rate| rate.value));
        [vec![shorten_name(&target.name)], cells].concat()
    });
    [head].into_iter().chain(rows).collect()
}

pub(super) fn stages(report: &Report) -> Rows {
    let head = [&["stage", "duration", "offered/s"][..], &GROUP_COLUMNS, &["unfinished"]].concat();
    let rows = report.by_stage.iter().zip(1..).map(|(metrics, number): (_, usize)| {
        let Stage { duration_s, start_rate, end_rate } = metrics.stage;
        let [start, end] = [start_rate, end_rate].map(|rate| (rate * 1e3).round() / 1e3);
        let offered = match start == end {
            true => start.to_string(),
            false => format!("{start}..{end}"),
        };
        [
            row([&number, &format!("{:?}", Duration::from_secs_f64(duration_s)), &offered]),
            list_group_cells(&metrics.group, metrics.rps),
            row([&metrics.group.requests.unfinished]),
        ]
        .concat()
    });
    [head.into_iter().map(str::to_owned).collect()].into_iter().chain(rows).collect()
}

/// The cells under [`GROUP_COLUMNS`].
fn list_group_cells(group: &Group, rps: f64) -> Vec<String> {
    let latency = unpack_distribution(group, "latency");
    let times =
        [50.0, 90.0, 99.0, 100.0].map(|percent| format_percentile(latency.as_ref(), percent));
    let mut statuses: Vec<_> = group.statuses.iter().collect();
    statuses.sort_by_key(|&(_, count)| std::cmp::Reverse(count));
    let ellipsis = if statuses.len() > MAX_LISTED_STATUSES { ", …" } else { "" };
    let statuses = format_statuses(statuses.into_iter().take(MAX_LISTED_STATUSES)) + ellipsis;
    let counts = row([&group.requests.scheduled, &show_rate(rps), &group.requests.count_errors()]);
    [counts, times.into(), vec![statuses]].concat()
}

/// A metric that was zero in every repetition is left out.
pub(super) fn intervals(report: &Report) -> Rows {
    let title = format!("over {} repetitions", report.repeats.len());
    let rows = report.intervals.iter().filter(|interval| interval.mean > 0.0).map(|interval| {
        let [low, high] = interval.get_bounds().map(|bound| interval.metric.format_value(bound));
        row([
            &format_metric_label(&interval.scope, interval.metric),
            &interval.metric.format_value(interval.mean),
            &format!("±{:.1}%", interval.get_margin_percent()),
            &format!("{low} to {high}"),
        ])
    });
    [row([&title, &"mean", &"margin", &"95% interval"])].into_iter().chain(rows).collect()
}
