//! Confidence intervals of a repeated run's metrics.

use serde::{Serialize, Serializer};

use super::Report;
use super::metric::{Metric, Scope, list_key_metrics};
use super::statistics::estimate_mean;
use crate::units::ratio;

pub(crate) const MAX_REPEAT_COUNT: usize = 50;

/// The mean of a metric over the repetitions, and its 95% confidence interval.
#[derive(Clone, Debug)]
pub(crate) struct Interval {
    pub(super) scope: Scope,
    pub(super) metric: Metric,
    pub(super) mean: f64,
    /// Half of the interval's width.
    pub(super) margin: f64,
}

#[derive(Serialize)]
struct SavedInterval {
    scope: Option<String>,
    metric: String,
    unit: &'static str,
    mean: f64,
    low: f64,
    high: f64,
}

impl Interval {
    pub(super) fn get_margin_percent(&self) -> f64 {
        ratio(100.0 * self.margin, self.mean)
    }

    /// No metric is negative.
    pub(super) fn get_bounds(&self) -> [f64; 2] {
        [(self.mean - self.margin).max(0.0), self.mean + self.margin]
    }
}

impl Serialize for Interval {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let (unit, divisor) = match self.metric {
            Metric::Time { .. } => ("us", 1e3),
            Metric::Rate => ("1/s", 1.0),
            Metric::Requests { .. } => ("%", 1.0),
        };
        let [low, high] = self.get_bounds().map(|bound| bound / divisor);
        let (scope, metric) = (self.scope.format_name(), self.metric.to_string());
        SavedInterval { scope, metric, unit, mean: self.mean / divisor, low, high }
            .serialize(serializer)
    }
}

/// Empty for a run that was not repeated.
pub(super) fn estimate_intervals(report: &Report) -> Vec<Interval> {
    let estimate_interval = |(scope, metric): (Scope, Metric)| {
        let (mean, margin) = estimate_mean(&metric.measure_each(&report.repeats, &scope)?)?;
        Some(Interval { scope, metric, mean, margin })
    };
    list_key_metrics(&[report]).into_iter().filter_map(estimate_interval).collect()
}
