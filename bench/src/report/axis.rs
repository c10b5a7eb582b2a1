//! A chart's axis, with a range and round ticks that fit the samples.

use std::ops::Range;

use plotters::coord::ranged1d::{DefaultFormatting, KeyPointHint, Ranged};

const MAX_TICK_COUNT: usize = 7;
/// Times that span a larger factor get a logarithmic axis, where a tail and a median both show.
const MAX_LINEAR_FACTOR: f64 = 10.0;
/// The margin around times, as a factor. It keeps constant ones from filling the chart with noise.
const MARGIN_FACTOR: f64 = 1.1;

pub(super) struct Axis {
    range: Range<f64>,
    ticks: Vec<f64>,
    is_logarithmic: bool,
}

impl Axis {
    /// Ticks are at least `min_step` apart, which is positive.
    pub(super) fn new_linear(low: f64, high: f64, min_step: f64) -> Self {
        let high = high.max(low + min_step).max(low * (1.0 + 1e-6));
        let least_step = ((high - low) / MAX_TICK_COUNT as f64).max(min_step);
        let step = list_round_numbers(least_step, &[1.0, 2.0, 5.0]).next().unwrap_or(least_step);
        let first = (low / step).ceil();
        let ticks = (0..=MAX_TICK_COUNT).map(|index| (first + index as f64) * step);
        Self {
            range: low..high,
            ticks: ticks.filter(|&tick| tick <= high).collect(),
            is_logarithmic: false,
        }
    }

    pub(super) fn fit_times(nanoseconds: impl Iterator<Item = f64> + Clone) -> Self {
        let low = nanoseconds.clone().reduce(f64::min).unwrap_or(0.0).max(1e3) / MARGIN_FACTOR;
        let high = nanoseconds.fold(1e3, f64::max) * MARGIN_FACTOR;
        if high / low <= MAX_LINEAR_FACTOR {
            return Self::new_linear(low, high, 1.0);
        }
        // Ending at a round number puts a label near the slowest time.
        let high = list_round_numbers(high, &[1.0, 2.0, 5.0]).next().unwrap_or(high);
        let list_ticks = |mantissas| -> Vec<f64> {
            list_round_numbers(low, mantissas).take_while(|&tick| tick <= high).collect()
        };
        let dense_ticks = list_ticks(&[1.0, 2.0, 5.0]);
        let is_dense = dense_ticks.len() <= MAX_TICK_COUNT + 2;
        let ticks = if is_dense { dense_ticks } else { list_ticks(&[1.0]) };
        Self { range: low..high, ticks, is_logarithmic: true }
    }
}

/// Each of `mantissas` times each power of ten, in ascending order from `low`.
fn list_round_numbers(low: f64, mantissas: &[f64]) -> impl Iterator<Item = f64> {
    (low.log10().floor() as i32..f64::MAX_10_EXP)
        .flat_map(move |power| mantissas.iter().map(move |mantissa| mantissa * 10_f64.powi(power)))
        .filter(move |&number| number >= low)
}

impl Ranged for Axis {
    type FormatOption = DefaultFormatting;
    type ValueType = f64;

    fn map(&self, value: &f64, (first_pixel, last_pixel): (i32, i32)) -> i32 {
        let Range { start, end } = self.range;
        let [start, value, end] = [start, value.clamp(start, end), end]
            .map(|number| if self.is_logarithmic { number.ln() } else { number });
        let offset = (value - start) / (end - start) * f64::from(last_pixel - first_pixel);
        first_pixel + offset.round() as i32
    }

    fn key_points<Hint: KeyPointHint>(&self, hint: Hint) -> Vec<f64> {
        if hint.weight().allow_light_points() { Vec::new() } else { self.ticks.clone() }
    }

    fn range(&self) -> Range<f64> {
        self.range.clone()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_fill_most_of_their_axis_which_has_a_few_ticks() {
        let mut rng = fastrand::Rng::with_seed(3);
        for _ in 0..1000 {
            let low = 10_f64.powf(3.0 + rng.f64() * 6.0);
            let high = low * 1.3 * 10_f64.powf(rng.f64().powi(2) * 6.0);
            let axis = Axis::fit_times([low, high].into_iter());
            let [bottom, top] = [low, high].map(|time| axis.map(&time, (0, 100)));
            assert!(bottom > 0 && top < 100 && top - bottom > 55, "{low} to {high}");
            assert!((2..=9).contains(&axis.ticks.len()), "{low} to {high}: {:?}", axis.ticks);
        }
    }
}
