//! Runs side by side: each one's change from the first, and what can be concluded from it.

use super::metric::{Metric, Scope, list_key_metrics};
use super::noise::{Assessment, assess_changes, is_repeated};
use super::settings_diff::list_setting_differences;
use super::tables::{Rows, format_metric_label};
use super::{Counts, Named, Report};
use crate::units::{ratio, show_bytes};

/// Above this share of failed responses, a run's bytes per second are not compared.
const TOLERATED_FAILED_RESPONSES: f64 = 0.01;
/// A margin above this can hide a change that matters.
const HIGH_NOISE_PERCENT: f64 = 10.0;
/// The most metrics that a conclusion lists.
const MAX_LISTED_METRICS: usize = 4;

pub(super) struct Comparison {
    /// One for each run after the first.
    pub(super) conclusions: Vec<String>,
    /// One for each run whose settings differ from the first's.
    pub(super) warnings: Vec<String>,
    /// A column for each run. A row that no run has is left out.
    pub(super) rows: Rows,
}

impl Comparison {
    /// `runs` has at least one run.
    pub(super) fn new(runs: &[Named]) -> Self {
        let ((base_name, base), others) = (&runs[0], &runs[1..]);
        let reports: Vec<_> = runs.iter().map(|(_, report)| report).collect();
        let mut metrics = list_key_metrics(&reports);
        metrics.retain(|(scope, metric)| {
            let mut values = reports.iter().filter_map(|report| metric.measure(report, scope));
            values.any(|measured| measured.value > 0.0 || *metric == Metric::Rate)
        });
        let assessments: Vec<_> =
            others.iter().map(|(_, other)| assess_changes(base, other, &metrics)).collect();

        let names = runs.iter().map(|(name, _)| name.clone());
        let mut rows = vec![[String::new()].into_iter().chain(names).collect()];
        for (index, (scope, metric)) in metrics.iter().enumerate() {
            let assessments = assessments.iter().map(|all| all[index]);
            rows.push(compare_metric(&reports, scope, *metric, assessments));
        }
        rows.extend(compare_totals(&reports));
        let conclusions = others.iter().zip(&assessments).map(|((name, other), assessments)| {
            let conclusion = describe_assessments(base, other, &metrics, assessments);
            format!("{name} against {base_name}: {conclusion}")
        });
        let warnings = others.iter().filter_map(|(name, other)| {
            let differences = list_setting_differences(base, other).join("; ");
            (!differences.is_empty())
                .then(|| format!("The settings of {base_name} and {name} differ: {differences}."))
        });
        Self { conclusions: conclusions.collect(), warnings: warnings.collect(), rows }
    }
}

fn describe_assessments(
    base: &Report,
    other: &Report,
    metrics: &[(Scope, Metric)],
    assessments: &[Option<Assessment>],
) -> String {
    let describe_metrics = |kind: Assessment| {
        let matching = metrics.iter().zip(assessments).filter(|(_, found)| **found == Some(kind));
        let mut labels: Vec<_> =
            matching.map(|((scope, metric), _)| format_metric_label(scope, *metric)).collect();
        if labels.len() > MAX_LISTED_METRICS + 1 {
            let other_count = labels.split_off(MAX_LISTED_METRICS).len();
            labels.push(format!("and {other_count} more"));
        }
        (!labels.is_empty()).then(|| format!("{} in {}", kind.name(), labels.join(", ")))
    };
    if !is_repeated(base) || !is_repeated(other) {
        let finding = match assessments.iter().any(Option::is_some) {
            _ if assessments.contains(&Some(Assessment::Unconfirmed)) => {
                "an unconfirmed difference"
            }
            true => "no difference larger than the variation within each run",
            false => "noise unknown",
        };
        return format!(
            "{finding}. A single run does not show how much runs vary; make both with --repeat 5."
        );
    }
    let findings: Vec<_> =
        [Assessment::Worse, Assessment::Better].into_iter().filter_map(describe_metrics).collect();
    if findings.is_empty() { describe_noise([base, other]) } else { findings.join("; ") + "." }
}

/// "Within noise" alone would read as "equal", even for runs that are too noisy to show any change.
fn describe_noise(reports: [&Report; 2]) -> String {
    let main_metrics = [Metric::Rate, Metric::from_percentile("latency", 50.0)];
    let widest = (reports.iter().flat_map(|report| &report.intervals))
        .filter(|interval| interval.scope == Scope::Run && main_metrics.contains(&interval.metric))
        .map(|interval| (interval.get_margin_percent(), interval.metric))
        .max_by(|a, b| a.0.total_cmp(&b.0));
    match widest.filter(|(percent, _)| *percent > HIGH_NOISE_PERCENT) {
        Some((percent, metric)) => format!(
            "within noise, which is high: {} is ±{percent:.0}%. Raise --repeat or -d.",
            metric.format_label()
        ),
        None => "within noise.".to_owned(),
    }
}

/// `assessments` has one entry for each report after the first.
fn compare_metric(
    reports: &[&Report],
    scope: &Scope,
    metric: Metric,
    assessments: impl Iterator<Item = Option<Assessment>>,
) -> Vec<String> {
    let get_value = |report: &Report| Some(metric.measure(report, scope)?.value);
    let base = get_value(reports[0]);
    let format_cell = |report: &Report, base, assessment| {
        let value = get_value(report)?;
        let interval = (report.intervals.iter())
            .find(|interval| interval.scope == *scope && interval.metric == metric)
            .filter(|interval| interval.mean > 0.0);
        let margin = interval
            .map_or(String::new(), |interval| format!(" ±{:.0}%", interval.get_margin_percent()));
        Some(metric.format_value(value) + &margin + &format_change(value, base, assessment))
    };
    let others = reports[1..].iter().zip(assessments);
    let cells = [format_cell(reports[0], None, None)]
        .into_iter()
        .chain(others.map(|(report, assessment)| format_cell(report, base, assessment)));
    build_row(format_metric_label(scope, metric), cells)
}

/// The rows that are not tested for noise.
fn compare_totals(reports: &[&Report]) -> Rows {
    type GetValue = fn(&Report) -> Option<f64>;
    type FormatValue = fn(f64) -> String;
    let format_count: FormatValue = |count| count.to_string();
    let totals: [(&str, GetValue, FormatValue); 6] = [
        ("ok", |run| Some(run.counters.requests.ok as f64), format_count),
        ("errors", |run| Some(run.counters.requests.count_errors() as f64), format_count),
        ("unfinished", |run| Some(run.counters.requests.unfinished as f64), format_count),
        ("received/s", get_transfer_rate, |bytes| show_bytes(bytes as u64)),
        ("connections used", |run| Some(run.sum_connections()?.used as f64), format_count),
        ("TLS resumed", get_resumed_percent, |percent| format!("{percent:.1}%")),
    ];
    let compare_total = |(label, get_value, format_value): (&str, GetValue, FormatValue)| {
        let values: Vec<_> = reports.iter().map(|report| get_value(report)).collect();
        let cells = values.iter().enumerate().map(|(index, value)| {
            let base = values[0].filter(|_| index > 0);
            value.map(|value| format_value(value) + &format_change(value, base, None))
        });
        values.iter().any(Option::is_some).then(|| build_row(label.to_owned(), cells))
    };
    totals.into_iter().filter_map(compare_total).collect()
}

/// The bytes of error pages are no throughput.
fn get_transfer_rate(run: &Report) -> Option<f64> {
    let requests @ Counts { ok, .. } = run.counters.requests;
    ((requests.responses() - ok) as f64 <= ok as f64 * TOLERATED_FAILED_RESPONSES)
        .then_some(run.bytes_per_s)
}

fn get_resumed_percent(run: &Report) -> Option<f64> {
    let tls = run.sum_connections().filter(|used| !used.tls.is_empty())?.tls;
    let resumed_count: f64 = tls.iter().map(|tls| tls.resumed as f64).sum();
    Some(ratio(100.0 * resumed_count, tls.iter().map(|tls| tls.connections as f64).sum()))
}

fn format_change(value: f64, base: Option<f64>, assessment: Option<Assessment>) -> String {
    let percent = base.filter(|&base| base > 0.0).map(|base| (value / base - 1.0) * 100.0);
    let notes: Vec<_> = (percent.map(|percent| format!("{percent:+.1}%")).into_iter())
        .chain(assessment.map(|assessment| assessment.name().to_owned()))
        .collect();
    if notes.is_empty() { String::new() } else { format!(" ({})", notes.join(", ")) }
}

fn build_row(label: String, cells: impl Iterator<Item = Option<String>>) -> Vec<String> {
    [label].into_iter().chain(cells.map(|cell| cell.unwrap_or("-".to_owned()))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::report::merge::tests::create_repeated_run;

    #[test]
    fn a_conclusion_says_when_the_noise_could_hide_a_change() {
        for (times_us, expected) in [
            ([99, 100, 101], "b against a: within noise."),
            (
                [50, 100, 150],
                "b against a: within noise, which is high: latency p50 is ±124%. Raise --repeat or -d.",
            ),
        ] {
            let runs = ["a", "b"].map(|name| (name.to_owned(), create_repeated_run(&times_us)));
            assert_eq!(Comparison::new(&runs).conclusions, [expected]);
        }
    }
}
