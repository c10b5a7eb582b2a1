//! The search for the highest rate that meets a latency objective.

use anyhow::{Context, Result};

use super::generator::Generator;
use super::schedule::Plan;
use crate::report::{Condition, Report, Step, Sweep, find_connection_limit};
use crate::units::show_rate;

/// Rates from the lowest to the highest, each the same multiple of the one before.
const RUNGS: i32 = 6;
/// Halvings of the gap between the best rate and the one above it.
const REFINEMENTS: usize = 4;
/// One miss may be a passing hiccup. After this many in a row, more load only punishes the server.
const MISSES_TO_STOP: usize = 2;
/// A server that sheds its load quickly has a fine latency, and has not met the objective.
const TOLERATED_FAILURES: f64 = 0.01;

/// Returns the run at the best rate, or at the lowest if none was good, with every step attached.
pub(super) fn run(
    generator: &mut Generator,
    rates: (f64, f64),
    objective: &Condition,
    first: Report,
    plan: &Plan,
) -> Result<Report> {
    let mut steps = Vec::new();
    let mut best = first.clone();
    // The lowest mean service time of a step that met the objective.
    let mut unloaded_service_ns: Option<u64> = None;
    let mut next = Some((rates.0, first));
    while let Some((rate, report)) = next.take().filter(|(_, report)| !report.interrupted) {
        let step = evaluate_step(rate, &report, objective, unloaded_service_ns);
        if step.met {
            let service_ns = report.service_us.mean();
            unloaded_service_ns = Some(unloaded_service_ns.unwrap_or(u64::MAX).min(service_ns));
            best = report;
        }
        steps.push(step);
        let tried: Vec<_> = steps.iter().map(|step| (step.rate, step.met)).collect();
        if let Some(rate) = next_rate(rates, &tried) {
            let run = generator.run(&label(rate), &Plan { rate: Some(rate), ..plan.clone() }, None);
            next = Some((rate, run.with_context(|| label(rate))?));
        }
    }
    steps.sort_by(|a, b| a.rate.total_cmp(&b.rate));
    let best_rate = steps.iter().rfind(|step| step.met).map(|step| step.rate);
    best.sweep = Some(Sweep { objective: objective.to_string(), best_rate, steps });
    best.interrupted = generator.is_interrupted();
    Ok(best)
}

pub(super) fn label(rate: f64) -> String {
    format!("at {}/s", show_rate(rate))
}

fn evaluate_step(
    rate: f64,
    report: &Report,
    objective: &Condition,
    unloaded_service_ns: Option<u64>,
) -> Step {
    let (requests, generator) = (report.counters.requests, &report.generators[0]);
    let not_ok_count = requests.scheduled - requests.ok;
    let kept_up = !generator.fell_behind
        && not_ok_count as f64 <= requests.scheduled as f64 * TOLERATED_FAILURES;
    let limit =
        generator.limit.clone().or_else(|| find_connection_limit(report, unloaded_service_ns?));
    Step {
        rate,
        rps: report.rps,
        met: kept_up && objective.is_met(report),
        fell_behind: generator.fell_behind,
        generator_limited: limit.is_some(),
        limit,
        requests,
        latency_us: report.latency_us.clone(),
    }
}

/// The rate to try after those `tried`, each with whether it met the objective. Every rate that it
/// proposes is above the best so far.
fn next_rate((lowest, highest): (f64, f64), tried: &[(f64, bool)]) -> Option<f64> {
    let climbed = 1 + tried.windows(2).take_while(|pair| pair[0].0 < pair[1].0).count();
    let gave_up = tried.iter().rev().take_while(|(_, met)| !met).count() >= MISSES_TO_STOP;
    if climbed == tried.len() && climbed < RUNGS as usize && !gave_up {
        return Some(lowest * (highest / lowest).powf(climbed as f64 / f64::from(RUNGS - 1)));
    }
    let best = tried.iter().filter(|(_, met)| *met).map(|&(rate, _)| rate).reduce(f64::max)?;
    let above = tried.iter().map(|&(rate, _)| rate).filter(|&rate| rate > best).reduce(f64::min)?;
    (tried.len() - climbed < REFINEMENTS).then(|| (best * above).sqrt())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The rates tried between 100 and 100,000, and the best of them.
    fn search(meets: impl Fn(f64) -> bool) -> (Vec<f64>, Option<f64>) {
        let mut tried = vec![(100.0, meets(100.0))];
        while let Some(rate) = next_rate((100.0, 100_000.0), &tried) {
            tried.push((rate, meets(rate)));
        }
        let best = tried.iter().filter(|(_, met)| *met).map(|&(rate, _)| rate).reduce(f64::max);
        (tried.into_iter().map(|(rate, _)| rate).collect(), best)
    }

    #[test]
    fn the_search_ends_just_below_the_capacity() {
        for capacity in [150.0, 999.0, 7000.0, 99_000.0] {
            let best = search(|rate| rate <= capacity).1.unwrap();
            assert!(best <= capacity && best > capacity * 0.9, "{best} for {capacity}");
        }
    }

    #[test]
    fn one_miss_on_the_way_up_does_not_end_the_search() {
        assert_eq!(search(|rate| !(300.0..500.0).contains(&rate)).1, Some(100_000.0));
    }

    #[test]
    fn a_server_that_misses_twice_is_pushed_no_further() {
        let (tried, best) = search(|_| false);
        assert_eq!((tried.len(), best), (2, None));
    }
}
