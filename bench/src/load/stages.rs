//! The rate of `--stages` over time. Times are nanoseconds from the start of the run.

use anyhow::{Context, Result, ensure};

use crate::report::{MAX_STAGE_COUNT, Stage};
use crate::units::{LONGEST, nanoseconds, parse_number, parse_positive_duration, parse_rate};

/// At least one stage, and a rate above zero in at least one.
#[derive(Clone, Debug)]
pub(crate) struct Stages(Vec<Segment>);

#[derive(Clone, Copy, Debug)]
struct Segment {
    stage: Stage,
    start: u64,
    end: u64,
    /// The requests that are offered before it starts, and before it ends.
    start_count: f64,
    end_count: f64,
}

impl Stages {
    /// Parses `30s:1k,1m:1k..10k`.
    pub(crate) fn parse(text: &str) -> Result<Self> {
        let mut segments: Vec<Segment> = Vec::new();
        for part in text.split(',') {
            ensure!(segments.len() < MAX_STAGE_COUNT, "the limit is {MAX_STAGE_COUNT} stages");
            let segment = Segment::parse(part, segments.last());
            segments.push(
                segment.with_context(|| format!("stage {}", segments.len() + 1)).map_err(
                    // clap shows only the outermost cause.
                    |error| anyhow::anyhow!("{error:#}"),
                )?,
            );
        }
        let stages = Self(segments);
        ensure!(stages.get_end() <= nanoseconds(LONGEST), "the stages may last a year at most");
        ensure!(stages.get_mean_rate() > 0.0, "at least one stage needs a rate above 0");
        Ok(stages)
    }

    pub(super) fn list(&self) -> impl ExactSizeIterator<Item = Stage> {
        self.0.iter().map(|segment| segment.stage)
    }

    pub(crate) fn get_end(&self) -> u64 {
        self.0[self.0.len() - 1].end
    }

    pub(super) fn get_mean_rate(&self) -> f64 {
        self.count_offered(self.get_end()) * 1e9 / self.get_end() as f64
    }

    /// The index of the stage at `time`, which is the number of stages after the last has ended.
    #[inline]
    pub(super) fn find_index(&self, time: u64) -> usize {
        self.0.partition_point(|segment| segment.end <= time)
    }

    /// When the stage at `time` ends.
    pub(super) fn get_stage_end(&self, time: u64) -> u64 {
        self.get_segment(time).end
    }

    pub(super) fn get_rate(&self, time: u64) -> f64 {
        self.get_segment(time).get_rate(time)
    }

    /// The integral of the rate up to `time`.
    pub(crate) fn count_offered(&self, time: u64) -> f64 {
        self.get_segment(time).count_offered(time)
    }

    /// The inverse of [`count_offered`](Self::count_offered). It is infinite past the last request.
    #[inline]
    pub(crate) fn get_due(&self, count: f64) -> f64 {
        let index = self.0.partition_point(|segment| segment.end_count <= count);
        let Some(segment) = self.0.get(index) else { return f64::INFINITY };
        let (Stage { duration_s, start_rate, end_rate }, count) =
            (segment.stage, count - segment.start_count);
        let slope = (end_rate - start_rate) / duration_s;
        let rate = (start_rate.powi(2) + 2.0 * slope * count).max(0.0).sqrt();
        // Dividing by the mean rate so far stays accurate for a slope near 0.
        let elapsed = if count > 0.0 { count * 1e9 / start_rate.midpoint(rate) } else { 0.0 };
        (segment.start as f64 + elapsed).min((segment.end - 1) as f64)
    }

    fn get_segment(&self, time: u64) -> &Segment {
        &self.0[self.find_index(time).min(self.0.len() - 1)]
    }
}

impl Segment {
    fn parse(text: &str, previous: Option<&Self>) -> Result<Self> {
        let (duration, rates) =
            text.split_once(':').context("expected TIME:RATE or TIME:RATE..RATE, as in 30s:1k")?;
        let duration = parse_positive_duration(duration.trim())?;
        let (start_rate, end_rate) = rates.split_once("..").unwrap_or((rates, rates));
        let [start_rate, end_rate] = [start_rate, end_rate].map(|rate| match rate.trim() {
            rate if parse_number(rate)? == 0.0 => Ok(0.0),
            rate => parse_rate(rate),
        });
        let stage = Stage {
            duration_s: duration.as_secs_f64(),
            start_rate: start_rate?,
            end_rate: end_rate?,
        };
        let (start, start_count) = previous.map_or((0, 0.0), |last| (last.end, last.end_count));
        let end = start + nanoseconds(duration);
        let segment = Self { stage, start, end, start_count, end_count: 0.0 };
        Ok(Self { end_count: segment.count_offered(end), ..segment })
    }

    fn get_rate(&self, time: u64) -> f64 {
        let share = (time.min(self.end) - self.start) as f64 / (self.end - self.start) as f64;
        self.stage.start_rate + (self.stage.end_rate - self.stage.start_rate) * share
    }

    fn count_offered(&self, time: u64) -> f64 {
        let mean_rate = self.stage.start_rate.midpoint(self.get_rate(time));
        self.start_count + (time.min(self.end) - self.start) as f64 * mean_rate / 1e9
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_ramp_offers_the_integral_of_its_rate() {
        let stages = Stages::parse("1s:0, 2s:0..100, 300ms:100, 2s:0.1k..0").unwrap();
        let counts = [1000, 2000, 3000, 3300, 4300, 5300, 9000];
        let counts = counts.map(|millis| stages.count_offered(millis * 1_000_000));
        assert_eq!(counts, [0.0, 25.0, 100.0, 130.0, 205.0, 230.0, 230.0]);
        let due = [0.0, 25.0, 100.0, 205.0, 230.0].map(|count| stages.get_due(count) / 1e9);
        assert_eq!(due, [1.0, 2.0, 3.0, 4.3, f64::INFINITY]);
    }

    #[test]
    fn bad_stages_are_refused_with_the_cause() {
        for (text, cause) in [
            ("", "TIME:RATE"),
            ("1s:1k,", "stage 2"),
            ("0s:1k", "longer than zero"),
            ("1s:fast", "number"),
            ("1s:1..2..3", "number"),
            ("1s:2G", "rate must be"),
            ("1s:0,1s:0..0", "above 0"),
            ("300d:1,300d:1", "a year"),
            (&["1s:1"; 101].join(","), "100 stages"),
        ] {
            let error = Stages::parse(text).unwrap_err().to_string();
            assert!(error.contains(cause), "{text}: {error}");
        }
    }
}
