//! A comparison of one metric with a bound: `p99>5ms`, `checkout:errors>1%` or `p99>+10%`.

use std::fmt;
use std::str::FromStr;

use anyhow::{Context, Error, Result, bail, ensure};

use super::metric::{CHUNK_DISTRIBUTIONS, Measurement, Metric, Scope};
use super::read::LONGEST_NAME;
use super::statistics::test_difference;
use super::{PHASES, Report};
use crate::units::{nanoseconds, parse_duration, parse_number};

/// The two-sided p-value below which a change is beyond noise. A condition looks in one direction,
/// so this is a test at 5%.
const SIGNIFICANCE_LEVEL: f64 = 0.1;
/// The selector for every target.
const WILDCARD: &str = "*";
/// The most names that an error lists.
const MAX_LISTED_NAMES: usize = 10;

#[derive(Clone, Debug)]
pub(crate) struct Condition {
    text: String,
    /// A target's name, `stage N` or [`WILDCARD`]. None for the whole run.
    selector: Option<String>,
    metric: Metric,
    above: bool,
    or_equal: bool,
    /// In the metric's unit, or a percentage of change from the baseline if `is_relative`.
    bound: f64,
    is_relative: bool,
}

/// A condition's result for one scope, with the measurement or the cause as text.
#[derive(Debug)]
pub(crate) enum Evaluation {
    Holds(String),
    DoesNotHold,
    /// The change passes the bound, but repeated runs vary by as much.
    WithinNoise(String),
    Unmeasurable(String),
}

/// What a run is going to measure, so that a condition can be checked before it starts.
pub(crate) struct PlannedMetrics<'a> {
    pub(crate) target_names: &'a [String],
    pub(crate) stage_count: usize,
    pub(crate) has_phases: bool,
    pub(crate) has_chunk_timings: bool,
}

impl Condition {
    /// Parses a condition that puts a ceiling on a time.
    pub(crate) fn parse_objective(text: &str) -> Result<Self> {
        ensure!(
            text.chars().count() <= LONGEST_NAME,
            "an objective is over the limit of {LONGEST_NAME} characters"
        );
        let condition: Self = text.parse()?;
        let is_ceiling = matches!(condition.metric, Metric::Time { .. }) && !condition.above;
        ensure!(
            is_ceiling && !condition.is_relative,
            "an objective is a time to stay under, such as 'p99<5ms'"
        );
        Ok(condition)
    }

    /// The bound of an objective, in nanoseconds.
    pub(super) fn bound(&self) -> f64 {
        self.bound
    }

    pub(super) fn is_relative(&self) -> bool {
        self.is_relative
    }

    /// Fails if the run would not measure this condition's metric.
    pub(crate) fn check_measurable(&self, planned: &PlannedMetrics<'_>) -> Result<()> {
        let distribution = self.metric.get_distribution_name().unwrap_or_default();
        ensure!(planned.has_phases || !PHASES.contains(&distribution), "'{self}' needs --timings");
        ensure!(
            planned.has_chunk_timings || !CHUNK_DISTRIBUTIONS.contains(&distribution),
            "'{self}' needs --chunk-timings"
        );
        let scopes = self.select_scopes(planned.target_names, planned.stage_count);
        scopes.map(drop).with_context(|| format!("'{self}'"))
    }

    /// Whether an objective holds in each of its scopes.
    pub(crate) fn is_met(&self, report: &Report) -> bool {
        let evaluations = self.evaluate(report, None);
        evaluations.iter().all(|evaluation| matches!(evaluation, Evaluation::Holds(_)))
    }

    /// One result for each scope that it selects, and at least one.
    pub(crate) fn evaluate(&self, report: &Report, baseline: Option<&Report>) -> Vec<Evaluation> {
        let names: Vec<_> = report.by_target.iter().map(|target| target.name.clone()).collect();
        let scopes = match self.select_scopes(&names, report.by_stage.len()) {
            Ok(scopes) => scopes,
            Err(error) => return vec![Evaluation::Unmeasurable(error.to_string())],
        };
        let evaluate_scope = |scope| {
            let evaluation = self.evaluate_scope(report, baseline, scope);
            evaluation.unwrap_or_else(|error| Evaluation::Unmeasurable(error.to_string()))
        };
        scopes.iter().map(evaluate_scope).collect()
    }

    fn select_scopes(&self, target_names: &[String], stage_count: usize) -> Result<Vec<Scope>> {
        let Some(selector) = &self.selector else { return Ok(vec![Scope::Run]) };
        let targets = target_names.iter().cloned().map(Scope::Target);
        if selector == WILDCARD && !target_names.is_empty() {
            return Ok(targets.collect());
        }
        let mut scopes = targets.chain((0..stage_count).map(Scope::Stage));
        let mut names: Vec<_> = scopes.clone().filter_map(|scope| scope.format_name()).collect();
        if let Some(scope) = scopes.find(|scope| scope.format_name().as_ref() == Some(selector)) {
            return Ok(vec![scope]);
        }
        ensure!(!names.is_empty(), "the run has no metrics by target");
        if names.len() > MAX_LISTED_NAMES {
            names.splice(MAX_LISTED_NAMES.., ["...".to_owned()]);
        }
        bail!("the run has no target or stage '{selector}', only: {}", names.join(", "))
    }

    fn evaluate_scope(
        &self,
        report: &Report,
        baseline: Option<&Report>,
        scope: &Scope,
    ) -> Result<Evaluation> {
        let suffix = scope.format_name().map_or(String::new(), |name| format!(" for {name}"));
        let current = self.measure(report, scope).map_err(|cause| Error::msg(cause + &suffix))?;
        let (value, measured) = (get_gated_value(&current), current.text + &suffix);
        let Some(baseline) = baseline.filter(|_| self.is_relative) else {
            return Ok(match self.is_past_bound(value) {
                true => Evaluation::Holds(measured),
                false => Evaluation::DoesNotHold,
            });
        };
        let base = (self.measure(baseline, scope))
            .map_err(|cause| Error::msg(format!("in the baseline, {cause}{suffix}")))?;
        let base_value = get_gated_value(&base);
        ensure!(
            value.is_finite() || base_value.is_finite(),
            "it was {measured}, and the baseline was {}",
            base.text
        );
        // Subtracting first keeps a change of exactly the bound exact.
        let percent = match base_value {
            _ if value == base_value => 0.0,
            f64::INFINITY => -100.0,
            _ => (value - base_value) * 100.0 / base_value,
        };
        if !self.is_past_bound(percent) {
            return Ok(Evaluation::DoesNotHold);
        }
        let change = if percent.is_finite() { format!("{percent:+.1}%") } else { "up".to_owned() };
        let measured = format!("{measured}, {change} from the baseline's {}", base.text);
        // A bound such as `rps<+5%` demands a change, so noise cannot excuse it.
        let is_regression_bound = if self.above { self.bound >= 0.0 } else { self.bound <= 0.0 };
        let is_noise = is_regression_bound
            && value.is_finite()
            && self.compute_p_value(baseline, report, scope) > Some(SIGNIFICANCE_LEVEL);
        Ok(if is_noise { Evaluation::WithinNoise(measured) } else { Evaluation::Holds(measured) })
    }

    /// None unless both runs were repeated.
    fn compute_p_value(&self, baseline: &Report, report: &Report, scope: &Scope) -> Option<f64> {
        let [base, other] =
            [baseline, report].map(|run| self.metric.measure_each(&run.repeats, scope));
        Some(test_difference(&base?, &other?)?.p_value)
    }

    fn measure(&self, report: &Report, scope: &Scope) -> Result<Measurement, String> {
        if let Some(measurement) = self.metric.measure(report, scope) {
            return Ok(measurement);
        }
        let successes = Metric::Requests { outcome: "ok", in_percent: false };
        match successes.measure(report, scope).map(|count| count.value) {
            Some(_) if self.metric.get_distribution_name() == Some("failed") => {
                Ok(Measurement::new_exact(0.0, "no failure".to_owned()))
            }
            _ if scope.is_empty_group(report) => Err("no request was scheduled".to_owned()),
            // A run in which everything failed must not pass a latency threshold.
            Some(0.0) => Err("no request succeeded".to_owned()),
            _ => Err("the run has no such sample".to_owned()),
        }
    }

    fn is_past_bound(&self, value: f64) -> bool {
        let is_beyond = if self.above { value > self.bound } else { value < self.bound };
        is_beyond || (self.or_equal && value == self.bound)
    }
}

/// A time among the timeouts is above any bound.
fn get_gated_value(measurement: &Measurement) -> f64 {
    if measurement.is_lower_bound { f64::INFINITY } else { measurement.value }
}

impl FromStr for Condition {
    type Err = Error;

    /// A target's name can hold any character, so the text is split from its end.
    fn from_str(text: &str) -> Result<Self> {
        let operator_index =
            text.rfind(['<', '>']).context("expected a comparison such as 'p99>5ms', in quotes")?;
        let (subject, comparison) = text.split_at(operator_index);
        let (selector, name) = match subject.rsplit_once(':') {
            Some((selector, name)) => (Some(selector.trim().to_owned()), name),
            None => (None, subject),
        };
        let [name, bound] =
            [name, &comparison[1..]].map(|part| part.to_lowercase().replace(' ', ""));
        let mut metric: Metric = name.parse()?;
        ensure!(
            selector.is_none() || metric.applies_to_groups(),
            "{metric} is measured only for the whole run, and not for a target or a stage"
        );
        let or_equal = bound.starts_with('=');
        let bound = bound.strip_prefix('=').unwrap_or(&bound);
        let is_relative = bound.starts_with(['+', '-']);
        let bound = match &mut metric {
            _ if is_relative => parse_change(bound)?,
            Metric::Requests { in_percent, .. } => {
                *in_percent = bound.ends_with('%');
                parse_number(bound.trim_end_matches('%'))?
            }
            _ if bound.ends_with('%') => {
                bail!("give a change from --baseline a sign, as in +{bound} or -{bound}")
            }
            Metric::Rate => parse_number(bound)?,
            Metric::Time { .. } => {
                ensure!(bound.parse::<f64>().is_err(), "give the time a unit, as in {bound}ms");
                nanoseconds(parse_duration(bound)?) as f64
            }
        };
        let above = comparison.starts_with('>');
        Ok(Self { text: text.to_owned(), selector, metric, above, or_equal, bound, is_relative })
    }
}

fn parse_change(text: &str) -> Result<f64> {
    let percent = text.strip_suffix('%').and_then(|number| number.parse::<f64>().ok());
    percent
        .filter(|percent| percent.is_finite())
        .context("a change from --baseline is a percentage, as in +10% or -5%")
}

impl fmt::Display for Condition {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.text)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::report::merge::tests::create_repeated_run;

    #[test]
    fn percentiles_are_read_in_both_spellings() {
        for (text, distribution, percent) in [
            ("p99>5ms", "latency", 99.0),
            ("P999 > 5ms", "latency", 99.9),
            ("p99.99>=5ms", "latency", 99.99),
            ("service.p50<5ms", "service", 50.0),
            ("lag.max>5ms", "lag", 100.0),
            ("first_byte.p90>5ms", "first_byte", 90.0),
        ] {
            let condition: Condition = text.parse().unwrap();
            let metric = Metric::from_percentile(distribution, percent);
            assert_eq!((condition.metric, condition.bound), (metric, 5e6), "{text}");
        }
    }

    #[test]
    fn a_target_name_keeps_its_case_spaces_and_punctuation() {
        let condition: Condition = "GET /a:b/<Id> : p99 >= 5ms".parse().unwrap();
        assert_eq!(condition.selector.as_deref(), Some("GET /a:b/<Id>"));
        assert!(condition.above && condition.or_equal);
    }

    #[test]
    fn a_bad_condition_says_what_is_wrong() {
        for (text, hint) in [
            ("p99", "in quotes"),
            ("p99>5", "unit"),
            ("p200>1s", "unknown"),
            ("rps<fast", "number"),
            ("p99>10%", "+10%"),
            ("p99>+10ms", "percentage"),
            ("cart:service.p99>1s", "whole run"),
        ] {
            let error = text.parse::<Condition>().unwrap_err().to_string();
            assert!(error.contains(hint), "{text}: {error}");
        }
    }

    fn evaluate(text: &str, base_us: &[u64], current_us: &[u64]) -> Evaluation {
        let [baseline, report] = [base_us, current_us].map(create_repeated_run);
        text.parse::<Condition>().unwrap().evaluate(&report, Some(&baseline)).remove(0)
    }

    #[test]
    fn a_relative_bound_holds_unless_repeated_runs_vary_by_as_much() {
        use Evaluation::{DoesNotHold, Holds, WithinNoise};
        assert!(matches!(evaluate("p99>+10%", &[100], &[120]), Holds(_)));
        assert!(matches!(evaluate("p99>+10%", &[100], &[110]), DoesNotHold));
        assert!(matches!(evaluate("p99>+10%", &[99, 100, 101], &[119, 120, 121]), Holds(_)));
        assert!(matches!(evaluate("p99>+10%", &[70, 100, 130], &[80, 90, 190]), WithinNoise(_)));
        assert!(matches!(evaluate("p99>-10%", &[70, 100, 130], &[70, 100, 130]), Holds(_)));
        assert!(matches!(evaluate("errors>+10%", &[100], &[100]), DoesNotHold));
    }
}
