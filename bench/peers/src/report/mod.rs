//! The results as Markdown.

pub mod brownout;
pub mod chart;

use std::collections::BTreeSet;

use crate::harness::results::{Entry, Problem, RowResult};
use crate::plan::client::Build;
use crate::plan::target::{Bound, Metric, Target};

/// A target, and the figure that was measured for it.
#[derive(Clone)]
pub struct TargetResult {
    pub description: String,
    pub bound: Bound,
    pub figure: Option<f64>,
}

impl TargetResult {
    pub fn of(target: &Target, row: &RowResult) -> TargetResult {
        let figure = target.figure(|client, metric| row.figure(client, metric));
        let mut description = target.describe();
        for &peer in target.against {
            if figure.is_some() && row.figure(peer, target.metric).is_none() {
                description += &format!(" (without {peer})");
            }
        }
        TargetResult { description, bound: target.bound, figure }
    }

    pub fn is_met(&self) -> Option<bool> {
        Some(self.bound.is_met(self.figure?))
    }
}

pub fn row(row: &RowResult) -> String {
    let measured = row.entries.iter().flat_map(|entry| &entry.samples);
    let mut metrics: BTreeSet<Metric> = measured.flat_map(|s| s.0.keys().copied()).collect();
    if metrics.is_empty() {
        metrics.insert(Metric::Cpu);
    }
    let heading = ["client"].into_iter().chain(metrics.iter().map(|metric| metric.label()));
    let line = |entry: &Entry| {
        let mut cells = vec![entry.label()];
        match &entry.problem {
            Some(Problem::NotInstalled) => cells.push("not installed".to_owned()),
            Some(Problem::NginxNotInstalled) => {
                cells.push("skipped: nginx is not installed".to_owned())
            }
            Some(Problem::Failed(cause)) => {
                cells.push(format!("failed: {}", cause.replace(['\n', '|'], " ")));
            }
            None => cells.extend(metrics.iter().map(|&metric| cell(entry, metric))),
        }
        cells
    };
    let table = table(&heading.collect::<Vec<_>>(), row.entries.iter().map(line));
    format!("### `{}`: {}\n\n{table}", row.name, row.title)
}

/// Each figure of the current build as a ratio to the other build's, if that was measured.
pub fn compare_builds(row: &RowResult) -> String {
    let metrics = [Metric::Cpu, Metric::User, Metric::Rate, Metric::P50, Metric::P99];
    let format_ratios = |other: &Entry| {
        let ratios =
            metrics.map(|metric| Some(row.figure(other.client, metric)? / other.figure(metric)?));
        let cells = ratios
            .map(|ratio| ratio.filter(|ratio| ratio.is_finite()).map(number).unwrap_or_default());
        [other.client.to_string()].into_iter().chain(cells).collect()
    };
    let mut others = row.entries.iter().filter(|entry| entry.build == Build::Other).peekable();
    if others.peek().is_none() {
        return String::new();
    }
    let heading: Vec<_> =
        ["current / other"].into_iter().chain(metrics.map(Metric::label)).collect();
    table(&heading, others.map(format_ratios))
}

fn cell(entry: &Entry, metric: Metric) -> String {
    let Some(figure) = entry.figure(metric) else { return String::new() };
    let values = entry.values(metric);
    match metric {
        Metric::Sockets | Metric::Endpoints => format!("{figure:.0}"),
        Metric::Cpu if values.len() > 1 => {
            let range = [f64::min, f64::max].map(|pick| values.iter().copied().fold(figure, pick));
            format!("{} ({}-{})", number(figure), number(range[0]), number(range[1]))
        }
        _ => number(figure),
    }
}

pub fn format_results(target_results: &[TargetResult]) -> String {
    let line = |target_result: &TargetResult| {
        let word = match target_result.is_met() {
            Some(true) => "met",
            Some(false) => "**missed**",
            None => "not measured",
        };
        let figure =
            target_result.figure.filter(|figure| !figure.is_nan()).map(number).unwrap_or_default();
        vec![target_result.description.clone(), figure, word.to_owned()]
    };
    if target_results.is_empty() {
        return String::new();
    }
    table(&["target", "measured", "result"], target_results.iter().map(line))
}

pub fn tally(target_results: &[TargetResult]) -> String {
    let count = |outcome| {
        target_results.iter().filter(|target_result| target_result.is_met() == outcome).count()
    };
    let [met, missed, unknown] = [Some(true), Some(false), None].map(count);
    format!("Targets: {met} met, {missed} missed, {unknown} not measured.")
}

/// Three significant digits, or the whole part.
pub fn number(value: f64) -> String {
    let decimals = [100.0, 10.0, 1.0].into_iter().filter(|&limit| value < limit).count();
    format!("{value:.decimals$}")
}

/// A table whose columns also line up in a terminal.
pub fn table(heading: &[&str], body: impl Iterator<Item = Vec<String>>) -> String {
    let heading: Vec<String> = heading.iter().map(|&label| label.to_owned()).collect();
    let mut lines: Vec<Vec<String>> = [heading].into_iter().chain(body).collect();
    let width = |column: usize| {
        let cells = lines.iter().filter_map(|line| line.get(column));
        cells.map(|cell| cell.chars().count()).fold(3, usize::max)
    };
    let widths: Vec<usize> = (0..lines[0].len()).map(width).collect();
    lines.insert(1, widths.iter().map(|&width| "-".repeat(width)).collect());
    let render = |line: &Vec<String>| {
        let cells = widths.iter().enumerate().map(|(column, &width)| {
            format!("| {:width$} ", line.get(column).map_or("", String::as_str))
        });
        cells.collect::<String>() + "|\n"
    };
    lines.iter().map(render).collect::<String>() + "\n"
}
