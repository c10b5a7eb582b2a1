//! Whether a difference between two runs is larger than their noise.
//!
//! Only repetitions show how much a metric varies from run to run. The parts of a single run give a
//! lower bound on that variation, so they can show that a difference is noise but never confirm it.

use std::borrow::Cow;

use super::metric::{Metric, Scope};
use super::statistics::test_difference;
use super::{Counters, Report, Second};

/// The probability that noise alone marks any metric of a comparison as different. It is divided
/// equally between the whole run and the groups, and then among their metrics (Bonferroni).
const FAMILY_ERROR_RATE: f64 = 0.05;
/// Consecutive repetitions do not show slow drift, and group histograms are precise to 1%.
const MIN_RELATIVE_CHANGE: f64 = 0.03;
const MIN_BATCH_COUNT: usize = 3;
const MAX_BATCH_COUNT: usize = 10;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Assessment {
    WithinNoise,
    /// Larger than the variation within a run that was not repeated.
    Unconfirmed,
    Better,
    Worse,
}

impl Assessment {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::WithinNoise => "within noise",
            Self::Unconfirmed => "unconfirmed",
            Self::Better => "better",
            Self::Worse => "worse",
        }
    }
}

pub(super) fn is_repeated(report: &Report) -> bool {
    report.repeats.len() >= 2
}

/// An assessment of the change in each of `metrics`, or none where its noise is unknown.
pub(super) fn assess_changes(
    base: &Report,
    other: &Report,
    metrics: &[(Scope, Metric)],
) -> Vec<Option<Assessment>> {
    let [base_samples, other_samples] = [base, other].map(list_samples);
    let test_metric = |(scope, metric): &(Scope, Metric)| {
        // A single request decides a maximum, so one pause of the host can change it.
        let [base_values, other_values] = [&base_samples, &other_samples].map(|samples| {
            let measured = samples.iter().map(|sample| metric.measure(sample, scope));
            measured
                .map(|one| Some(one.filter(|one| !one.is_maximum)?.value))
                .collect::<Option<Vec<_>>>()
        });
        test_difference(&base_values?, &other_values?)
    };
    let differences: Vec<_> = metrics.iter().map(test_metric).collect();
    let tested = || metrics.iter().zip(&differences).filter(|(_, result)| result.is_some());
    let run_count = tested().filter(|((scope, _), _)| *scope == Scope::Run).count();
    let group_count = tested().count() - run_count;
    let assess = |(index, (scope, metric)): (usize, &(Scope, Metric))| {
        let difference = differences[index]?;
        let family_size = if *scope == Scope::Run { run_count } else { group_count };
        let base_value = metric.measure(base, scope)?.value;
        let change = metric.measure(other, scope)?.value - base_value;
        let is_significant = difference.p_value < FAMILY_ERROR_RATE / 2.0 / family_size as f64
            && difference.is_increase == (change > 0.0)
            && change.abs() > base_value * MIN_RELATIVE_CHANGE;
        Some(match is_significant {
            false => Assessment::WithinNoise,
            true if !is_repeated(base) || !is_repeated(other) => Assessment::Unconfirmed,
            true if difference.is_increase == (*metric == Metric::Rate) => Assessment::Better,
            true => Assessment::Worse,
        })
    };
    metrics.iter().enumerate().map(assess).collect()
}

/// The repetitions of `report`, or else equal batches of its whole seconds.
fn list_samples(report: &Report) -> Cow<'_, [Report]> {
    if is_repeated(report) {
        return Cow::Borrowed(&report.repeats);
    }
    let seconds: Vec<_> = report.series.iter().filter(|second| !second.partial).cloned().collect();
    // Stages vary by design, which is not noise.
    if seconds.len() < MIN_BATCH_COUNT || !report.by_stage.is_empty() {
        return Cow::default();
    }
    let batches = seconds.chunks_exact(seconds.len().div_ceil(MAX_BATCH_COUNT));
    batches.filter_map(create_batch_report).collect()
}

fn create_batch_report(seconds: &[Second]) -> Option<Report> {
    let Second { requests, latencies, .. } = Second::merge(0, seconds).ok()?;
    Some(Report {
        rps: requests.ok as f64 / seconds.len() as f64,
        latency_us: latencies.unpack_combined().ok()?,
        counters: Counters { requests, latencies: latencies.unpack().ok()?, ..Counters::default() },
        ..Report::default()
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::report::merge::merge_repeats;
    use crate::report::merge::tests::create_run;
    use crate::report::metric::list_key_metrics;
    use crate::report::statistics::tests::generate_noise;

    /// Each run has a drift of 3%, and each request 30% of noise. Times are in units of `scale` ns,
    /// which keeps the histograms small.
    fn generate_runs(rng: &mut fastrand::Rng, run_count: usize, scale: f64) -> Vec<Report> {
        let generate_run = |index| {
            let median = scale * generate_noise(rng, 0.03);
            let times: Vec<_> =
                (0..200).map(|_| (median * generate_noise(rng, 0.3)) as u64).collect();
            Report { rps: 1e6 / median, ..create_run(index as f64, &times) }
        };
        (0..run_count).map(generate_run).collect()
    }

    fn assess(base: Vec<Report>, other: Vec<Report>) -> Vec<Assessment> {
        let [base, other] = [base, other].map(|runs| merge_repeats(runs).unwrap());
        assess_changes(&base, &other, &list_key_metrics(&[&base])).into_iter().flatten().collect()
    }

    #[test]
    fn identical_runs_seldom_differ_and_a_server_20_percent_slower_is_found() {
        let mut rng = fastrand::Rng::with_seed(16);
        let mut compare =
            |scale| assess(generate_runs(&mut rng, 5, 500.0), generate_runs(&mut rng, 5, scale));
        let is_different = |all: &Vec<_>| all.iter().any(|one| *one != Assessment::WithinNoise);
        let false_positive_count = (0..100).map(|_| compare(500.0)).filter(is_different).count();
        let found_count = (0..100).filter(|_| compare(600.0).contains(&Assessment::Worse)).count();
        assert!(false_positive_count <= 5, "{false_positive_count}");
        assert!(found_count >= 95, "{found_count}");
        assert!(compare(250.0).contains(&Assessment::Better));
    }

    #[test]
    fn a_percentile_that_is_the_slowest_request_is_not_assessed() {
        let mut rng = fastrand::Rng::with_seed(16);
        let run = merge_repeats(generate_runs(&mut rng, 3, 500.0)).unwrap();
        let metrics = [99.0, 99.5, 99.9, 100.0]
            .map(|percent| (Scope::Run, Metric::from_percentile("latency", percent)));
        let within_noise = Some(Assessment::WithinNoise);
        assert_eq!(assess_changes(&run, &run, &metrics), [within_noise, within_noise, None, None]);
    }

    #[test]
    fn single_runs_never_confirm_a_difference() {
        let mut rng = fastrand::Rng::with_seed(16);
        let mut assess_median = |second_count, scale| {
            let [base, other] = [500.0, scale].map(|scale| {
                let run = merge_repeats(generate_runs(&mut rng, second_count, scale)).unwrap();
                Report { repeats: Vec::new(), ..run }
            });
            assess_changes(&base, &other, &[(Scope::Run, Metric::from_percentile("latency", 50.0))])
                [0]
        };
        assert_eq!(assess_median(10, 500.0), Some(Assessment::WithinNoise));
        assert_eq!(assess_median(10, 1000.0), Some(Assessment::Unconfirmed));
        assert_eq!(assess_median(2, 1000.0), None);
    }
}
