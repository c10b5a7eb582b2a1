//! Confidence intervals and significance tests for a metric's values in repeated runs.

use distrs::StudentsT;

const CONFIDENCE: f64 = 0.95;

/// The mean of `values`, and the half-width of its 95% confidence interval.
pub(super) fn estimate_mean(values: &[f64]) -> Option<(f64, f64)> {
    let sample = Sample::new(values)?;
    let critical_value = StudentsT::ppf(CONFIDENCE.midpoint(1.0), sample.degrees_of_freedom);
    Some((sample.mean, critical_value * sample.squared_error.sqrt()))
}

/// The result of Welch's t-test.
#[derive(Clone, Copy)]
pub(super) struct Difference {
    pub(super) is_increase: bool,
    /// Two-sided.
    pub(super) p_value: f64,
}

/// None unless each side has two values. Positive values are compared by their logarithms, since
/// the noise of times and rates is proportional to them and skewed.
pub(super) fn test_difference(base: &[f64], other: &[f64]) -> Option<Difference> {
    let is_positive = base.iter().chain(other).all(|&value| value > 0.0);
    let [base, other] = [base, other].map(|values| {
        let scaled = values.iter().map(|&value| if is_positive { value.ln() } else { value });
        Sample::new(&scaled.collect::<Vec<_>>())
    });
    let (base, other) = (base?, other?);
    let (distance, squared_error) =
        (other.mean - base.mean, base.squared_error + other.squared_error);
    let p_value = if squared_error > 0.0 {
        // The Welch–Satterthwaite equation.
        let terms = [&base, &other]
            .map(|side| (side.squared_error / squared_error).powi(2) / side.degrees_of_freedom);
        let degrees_of_freedom = (terms[0] + terms[1]).recip().max(1.0);
        2.0 * StudentsT::cdf(-distance.abs() / squared_error.sqrt(), degrees_of_freedom)
    } else {
        f64::from(distance == 0.0)
    };
    Some(Difference { is_increase: distance > 0.0, p_value })
}

struct Sample {
    mean: f64,
    /// The squared standard error of `mean`.
    squared_error: f64,
    degrees_of_freedom: f64,
}

impl Sample {
    fn new(values: &[f64]) -> Option<Self> {
        let count = values.len() as f64;
        let mean = values.iter().sum::<f64>() / count;
        let squares: f64 = values.iter().map(|value| (value - mean).powi(2)).sum();
        let degrees_of_freedom = count - 1.0;
        let squared_error = squares / degrees_of_freedom / count;
        (values.len() >= 2).then_some(Self { mean, squared_error, degrees_of_freedom })
    }
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;

    /// A log-normal factor around 1.
    pub(in crate::report) fn generate_noise(rng: &mut fastrand::Rng, deviation: f64) -> f64 {
        distrs::Normal::ppf(rng.f64().max(1e-9), 0.0, deviation).exp()
    }

    #[test]
    fn an_interval_uses_the_t_distribution() {
        // The standard error is sqrt(0.5), and the critical value for 4 degrees of freedom is 2.776.
        let (mean, margin) = estimate_mean(&[1.0, 2.0, 3.0, 4.0, 5.0]).unwrap();
        assert!(mean == 3.0 && (margin - 1.963).abs() < 1e-3, "{mean} ± {margin}");
        assert_eq!(estimate_mean(&[7.0, 7.0]), Some((7.0, 0.0)));
        assert_eq!(estimate_mean(&[7.0]), None);
    }

    #[test]
    fn an_interval_covers_the_true_mean_in_95_percent_of_samples() {
        let mut rng = fastrand::Rng::with_seed(1);
        for count in [2, 5, 20] {
            let is_covered = |_: &usize| {
                let values: Vec<_> = (0..count).map(|_| generate_noise(&mut rng, 0.03)).collect();
                estimate_mean(&values).is_some_and(|(mean, margin)| (mean - 1.0).abs() <= margin)
            };
            let covered_count = (0..2000).filter(is_covered).count();
            assert!((1860..1940).contains(&covered_count), "{count}: {covered_count}");
        }
    }

    #[test]
    fn a_difference_at_the_critical_value_has_a_p_value_of_5_percent() {
        // The standard error of the difference is 1, with 8 degrees of freedom.
        let base = [0.0, 1.0, 2.0, 3.0, 4.0];
        let difference = test_difference(&base, &base.map(|value| value + 2.306)).unwrap();
        assert!(difference.is_increase && (difference.p_value - 0.05).abs() < 1e-4);
    }

    #[test]
    fn constant_values_differ_only_if_they_are_unequal() {
        assert_eq!(test_difference(&[0.0; 3], &[0.0; 3]).unwrap().p_value, 1.0);
        assert_eq!(test_difference(&[0.0; 3], &[5.0; 3]).unwrap().p_value, 0.0);
    }
}
