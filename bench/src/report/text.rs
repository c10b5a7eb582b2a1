//! A run as plain text.

use super::comparison::Comparison;
use super::{Named, Report, Sweep, descriptions, diagnostics, tables};
use crate::terminal::{printable, table};

const BAR_WIDTH: f64 = 24.0;
/// The JSON report and the page have them all.
const MAX_LISTED_FAILED_CHECKS: usize = 10;

#[derive(Clone, Copy)]
pub(crate) struct TextOptions {
    pub(crate) with_spectrum: bool,
    /// Adds the generator's cost and its shards' counters.
    pub(crate) is_verbose: bool,
}

/// One run's summary, or several side by side.
pub(crate) fn show(runs: &[Named], options: TextOptions) -> String {
    match runs {
        [(_, report)] => format_summary(report, options),
        _ => format_comparison(runs, options),
    }
}

fn format_summary(report: &Report, options: TextOptions) -> String {
    let sweep_result = report.sweep.iter().map(descriptions::describe_sweep);
    let mut sections = vec![
        lines(sweep_result.chain([descriptions::describe_result(report)]))
            + &format_labelled(descriptions::describe_worst_targets(report))
            + &lines(diagnostics::list_warnings(report)),
        lines([
            descriptions::describe_title(report),
            format!("  {}", descriptions::describe_method(report)),
        ]),
    ];
    sections.extend(report.sweep.as_ref().map(curve));
    let spectrum = if options.with_spectrum { tables::spectrum(report) } else { Vec::new() };
    let all_tables = [
        tables::times(report),
        spectrum,
        tables::targets(report),
        tables::stages(report),
        tables::phases(report),
        tables::intervals(report),
    ];
    sections.extend(all_tables.iter().filter(|rows| rows.len() > 1).map(|rows| table(rows)));
    sections.push(format_failed_checks(report));
    sections.extend(options.is_verbose.then(|| format_generators(report)));
    sections.push(format_labelled(descriptions::describe_totals(report)));
    join(sections)
}

fn format_failed_checks(report: &Report) -> String {
    let entries = report.counters.check_failures.list_by_count().into_iter();
    lines(entries.take(MAX_LISTED_FAILED_CHECKS).flat_map(|failed| {
        let example = failed.examples.first().map(descriptions::describe_example);
        [format!("Check failed: {}", descriptions::describe_failed_check(failed))]
            .into_iter()
            .chain(example.map(|example| format!("  {example}")))
    }))
}

fn format_generators(report: &Report) -> String {
    let costs = report.generators.iter().map(descriptions::describe_cost);
    format_labelled(costs.map(|cost| ("Generator", cost)).collect())
        + &table(&tables::shards(report))
}

fn format_labelled(facts: Vec<(&str, String)>) -> String {
    lines(facts.into_iter().map(|(label, value)| format!("{:<14}{value}", format!("{label}:"))))
}

fn format_comparison(runs: &[Named], options: TextOptions) -> String {
    let Comparison { conclusions, warnings, rows } = Comparison::new(runs);
    let subjects = runs.iter().map(|(name, run)| {
        let subject = descriptions::describe_subject(run);
        format!("{name}: {subject}; {}", descriptions::describe_method(run))
    });
    let notes = runs.iter().flat_map(|(name, run)| {
        let sweep_result = run.sweep.iter().map(descriptions::describe_sweep);
        sweep_result
            .chain(diagnostics::list_warnings(run))
            .map(move |note| format!("{name}: {note}"))
    });
    let findings = lines(conclusions.into_iter().chain(warnings).chain(notes));
    let mut sections = vec![findings, lines(subjects), table(&rows)];
    for (name, run) in runs {
        let spectrum = options.with_spectrum.then(|| table(&tables::spectrum(run)));
        let details =
            spectrum.into_iter().chain(options.is_verbose.then(|| format_generators(run)));
        sections.extend(details.map(|details| lines([format!("{name}:")]) + &details));
    }
    join(sections)
}

/// The sweep's table, with each step's p99 as a bar on a logarithmic scale.
fn curve(sweep: &Sweep) -> String {
    let heights: Vec<f64> = sweep
        .steps
        .iter()
        .map(|step| (step.get_latency().map_or(0, |times| times.percentile(99.0)) as f64).ln())
        .collect();
    let measured = || heights.iter().copied().filter(|height| height.is_finite());
    let floor = measured().fold(f64::MAX, f64::min) - 0.5;
    let span = measured().fold(f64::MIN, f64::max) - floor;
    let bars = heights.iter().map(|height| {
        "#".repeat(((height - floor) / span * BAR_WIDTH).ceil().min(BAR_WIDTH) as usize)
    });
    let bars = ["p99, log scale".to_owned()].into_iter().chain(bars);
    let rows = table(&tables::sweep(sweep));
    lines(rows.lines().zip(bars).map(|(row, bar)| format!("{row}  {bar}")))
}

fn lines(lines: impl IntoIterator<Item = String>) -> String {
    lines.into_iter().map(|line| printable(&line) + "\n").collect()
}

fn join(mut sections: Vec<String>) -> String {
    sections.retain(|section| !section.is_empty());
    sections.join("\n")
}
