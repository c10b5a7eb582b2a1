//! The rules under "Adaptive limit" in `docs/admission.md`.
//!
//! Latencies are whole seconds, so that their sums are exact and a threshold can be met exactly.

use super::*;

const BASELINE: u64 = 1000;
/// Longer than any latency.
const ROUND_DURATION: Duration = Duration::from_hours(24);
const MILLISECOND: Duration = Duration::from_millis(1);
const NANOSECOND: Duration = Duration::from_nanos(1);

/// A route on one shard.
struct Fixture {
    limit: AdaptiveLimit,
    batch: SampleBatch,
    max: usize,
    /// The route holds this many permits, or its limit if that is lower.
    demand: usize,
    now: Time,
}

impl Fixture {
    fn new() -> Self {
        let limit = AdaptiveLimit::default();
        limit.enable();
        Self { limit, batch: SampleBatch::default(), max: 200, demand: 200, now: Time::ZERO }
    }

    /// After one round at `BASELINE`, which raises the limit to 24.
    fn with_baseline() -> Self {
        let mut fixture = Self::new();
        assert_eq!(fixture.run_round(&[BASELINE]), 24);
        fixture
    }

    /// Runs a round with too little demand to raise the limit.
    fn run_idle_round(&mut self, latency: u64) {
        let demand = std::mem::replace(&mut self.demand, 1);
        self.run_round(&[latency]);
        self.demand = demand;
    }

    /// Flushes the batch, and returns the limit.
    fn flush_batch(&mut self) -> usize {
        let old_limit = self.limit.get();
        let has_risen = self.limit.flush(&mut self.batch, self.demand, self.max, self.now);
        assert_eq!(has_risen, self.limit.get() > old_limit, "the limit was {old_limit}");
        self.limit.get()
    }

    fn record_timeouts(&mut self, count: usize, latency: Duration) {
        for _ in 0..count {
            self.limit.record(&mut self.batch, true, latency, self.now);
        }
    }

    /// Completes as many requests as the limit allows, and returns the new limit. The first
    /// `timeout_count` time out after `timeout`, and the others cycle through `latencies`.
    fn run_mixed_round(&mut self, timeout_count: usize, timeout: u64, latencies: &[u64]) -> usize {
        self.now = self.now + ROUND_DURATION;
        self.record_timeouts(timeout_count, Duration::from_secs(timeout));
        let response_count = self.limit.get().saturating_sub(timeout_count);
        for &latency in latencies.iter().cycle().take(response_count) {
            self.limit.record(&mut self.batch, false, Duration::from_secs(latency), self.now);
        }
        self.flush_batch()
    }

    fn run_round(&mut self, latencies: &[u64]) -> usize {
        self.run_mixed_round(0, 0, latencies)
    }

    /// Returns the number of samples that end the round.
    fn measure_round_size(&mut self) -> Option<usize> {
        self.now = self.now + ROUND_DURATION;
        let old_limit = self.limit.get();
        (1..100).find(|_| {
            self.record_timeouts(1, MILLISECOND);
            self.flush_batch() < old_limit
        })
    }
}

#[test]
fn merged_samples_have_the_mean_and_variance_of_all_their_latencies() {
    let mut samples = Samples::default();
    for sum in [2.0, 8.0] {
        samples.merge(Samples { count: 1, timeout_count: 0, sum, sum_of_squares: sum * sum });
    }
    assert_eq!((samples.mean(), samples.variance()), (5.0, 3.0 * 3.0));
}

#[test]
fn the_limit_starts_at_16_and_stays_between_1_and_the_maximum() {
    assert_eq!(AdaptiveLimit::default().get(), usize::MAX);
    let mut fixture = Fixture { max: 30, ..Fixture::new() };
    assert_eq!(fixture.limit.get(), 16);
    assert_eq!([BASELINE; 3].map(|latency| fixture.run_round(&[latency])), [24, 30, 30]);

    // Each shard enables it when it first uses the route.
    fixture.limit.enable();
    assert_eq!(fixture.limit.get(), 30);
    assert_eq!([30, 7, 3].map(|count| fixture.run_mixed_round(count, 1, &[])), [7, 1, 1]);
}

#[test]
fn the_limit_rises_under_1_2_times_the_baseline_and_falls_in_proportion_over_1_5_times() {
    let cases = [
        (1199, 24 + 24 / 2),
        (1200, 24),
        (1500, 24),
        (1501, 24 * 1300 / 1501),
        (2000, 24 * 1300 / 2000),
        (9000, 24 / 2),
    ];
    for (latency, expected) in cases {
        assert_eq!(Fixture::with_baseline().run_round(&[latency]), expected, "latency {latency}");
    }
}

#[test]
fn the_limit_rises_only_if_three_quarters_of_it_are_in_use() {
    for (demand, expected) in [(11, 16), (12, 24)] {
        assert_eq!(Fixture { demand, ..Fixture::new() }.run_round(&[BASELINE]), expected);
    }
}

#[test]
fn the_baseline_is_the_lowest_mean_so_far() {
    let mut fixture = Fixture::new();
    for latency in [2000, 1000, 1400] {
        fixture.run_idle_round(latency);
    }
    assert_eq!(fixture.run_round(&[2000]), 16 * 1300 / 2000);
}

#[test]
fn after_a_rise_in_latency_the_increments_grow_from_an_eighth_to_a_half() {
    let cases = [
        (1200, [24 + 24 / 2, 36 + 36 / 2, 54 + 54 / 2, 81 + 81 / 2]),
        (1201, [24 + 24 / 8, 27 + 27 / 4, 33 + 33 / 2, 49 + 49 / 2]),
        (9000, [12 + 12 / 8, 13 + 13 / 4, 16 + 16 / 2, 24 + 24 / 2]),
    ];
    for (latency, expected) in cases {
        let mut fixture = Fixture::with_baseline();
        fixture.run_round(&[latency]);
        let limits = [BASELINE; 4].map(|latency| fixture.run_round(&[latency]));
        assert_eq!(limits, expected, "after latency {latency}");
    }
}

#[test]
fn a_trial_increase_follows_four_unchanged_rounds_and_repeats_if_latency_rises_under_3_percent() {
    for (latency, expected) in [(1338, 27 + 27 / 8), (1339, 27)] {
        let mut fixture = Fixture::with_baseline();
        let limits = [1300; 5].map(|latency| fixture.run_round(&[latency]));
        assert_eq!(limits, [24, 24, 24, 24, 24 + 24 / 8]);
        assert_eq!(fixture.run_round(&[latency]), expected, "latency {latency}");
    }
}

#[test]
fn a_round_of_mostly_timeouts_halves_the_limit_or_quarters_it_if_there_is_no_response() {
    for (timeout_count, expected) in [(8, 16), (9, 16 / 2), (15, 16 / 2), (16, 16 / 4)] {
        let limit = Fixture::new().run_mixed_round(timeout_count, 1000, &[1]);
        assert_eq!(limit, expected, "{timeout_count} timeouts in 16 requests");
    }
}

#[test]
fn a_timeout_counts_as_three_times_its_latency() {
    for (timeout, expected) in [(500, 24), (501, 24 * 1300 / 1503)] {
        let limit = Fixture::with_baseline().run_mixed_round(12, timeout, &[3 * timeout]);
        assert_eq!(limit, expected, "timeout {timeout}");
    }
}

#[test]
fn the_limit_is_restored_with_a_new_baseline_if_half_the_concurrency_has_the_same_latency() {
    let mut fixture = Fixture::with_baseline();
    let limits = [1600; 5].map(|latency| fixture.run_round(&[latency]));
    assert_eq!(limits, [24 * 13 / 16, 19 * 13 / 16, 15 * 13 / 16, 24, 24 + 24 / 8]);
}

#[test]
fn a_lightly_used_route_gets_its_whole_limit_back_if_a_queue_is_not_the_cause() {
    for (demand, expected) in [(1, &[24][..]), (8, &[8 * 13 / 16, 6 * 13 / 16, 24])] {
        let mut fixture = Fixture { demand, ..Fixture::with_baseline() };
        let limits = Vec::from_iter(expected.iter().map(|_| fixture.run_round(&[1600])));
        assert_eq!(limits, expected, "{demand} permits in use");
    }
}

#[test]
fn the_limit_keeps_falling_if_latency_falls_by_over_a_quarter_or_rises_by_over_a_ninth() {
    for (latency, expected) in [(2999, 6), (3000, 24), (4444, 24), (4445, 6)] {
        let mut fixture = Fixture::with_baseline();
        assert_eq!(fixture.run_round(&[4000]), 12);
        assert_eq!(fixture.run_round(&[latency]), expected, "latency {latency}");
    }
}

/// Here 16 samples with a standard deviation of 200 have a standard error of 50.
#[test]
fn a_round_is_judged_by_its_mean_less_two_standard_errors() {
    for (mean, expected) in [(1600, 16), (1601, 16 * 1300 / 1501)] {
        let mut fixture = Fixture::new();
        fixture.run_idle_round(BASELINE);
        assert_eq!(fixture.run_round(&[mean - 200, mean + 200]), expected, "mean {mean}");
    }
}

#[test]
fn a_baseline_is_a_mean_plus_two_standard_errors() {
    // The rounds before the one that sets the baseline: none, a slower one, and a halving from 32.
    for (max, earlier_latencies) in [(16, &[][..]), (16, &[9000]), (32, &[100, 100, 1000])] {
        for (latency, should_rise) in [(1319, true), (1320, false)] {
            let mut fixture = Fixture { max, ..Fixture::new() };
            for &latency in earlier_latencies {
                fixture.run_round(&[latency]);
            }
            // 16 samples give a baseline of 1000 + 2 * 50.
            assert_eq!(fixture.limit.get(), 16);
            fixture.max = 200;
            let limit = fixture.run_round(&[800, 1200]);
            let has_risen = fixture.run_round(&[latency]) > limit;
            assert_eq!(has_risen, should_rise, "latency {latency} after {earlier_latencies:?}");
        }
    }
}

#[test]
fn a_round_is_repeated_if_its_deviation_exceeds_40_percent_unless_it_is_clearly_slow() {
    let cases = [
        ([600, 1400], 24, false),
        ([599, 1401], 16, true),
        // The mean less two standard errors is 1500 and 1501.
        ([1000, 3000], 16, true),
        ([1001, 3001], 16 * 1300 / 1501, false),
    ];
    for (latencies, expected, is_repeated) in cases {
        let mut fixture = Fixture::new();
        fixture.run_idle_round(BASELINE);
        assert_eq!(fixture.run_round(&latencies), expected, "latencies {latencies:?}");
        let expected_size = if is_repeated { 3 * expected } else { expected };
        assert_eq!(fixture.measure_round_size(), Some(expected_size), "latencies {latencies:?}");
    }
}

#[test]
fn a_repeated_round_is_conclusive_whatever_its_deviation() {
    let mut fixture = Fixture::new();
    assert_eq!([[1, 1999]; 4].map(|latencies| fixture.run_round(&latencies)), [16, 16, 16, 24]);
}

#[test]
fn a_round_needs_one_sample_for_each_permit_in_use_and_a_repeated_round_needs_three() {
    for (demand, expected, expected_if_repeated) in [(2, 3, 24), (10, 10, 30), (200, 16, 48)] {
        let mut fixture = Fixture { demand, ..Fixture::new() };
        assert_eq!(fixture.measure_round_size(), Some(expected));

        let mut fixture = Fixture { demand, ..Fixture::new() };
        fixture.run_round(&[1, 1999]);
        assert_eq!(fixture.measure_round_size(), Some(expected_if_repeated));
    }
}

#[test]
fn a_round_lasts_at_least_10_ms() {
    for (elapsed, expected) in [(10 * MILLISECOND - NANOSECOND, 24), (10 * MILLISECOND, 24 / 4)] {
        let mut fixture = Fixture::with_baseline();
        fixture.now = fixture.now + elapsed;
        fixture.record_timeouts(24, MILLISECOND);
        assert_eq!(fixture.flush_batch(), expected, "after {elapsed:?}");
    }
}

#[test]
fn a_request_that_was_leased_before_the_round_counts_only_if_the_round_is_repeated() {
    let cases = [
        (&[BASELINE][..], ROUND_DURATION, 16 / 4),
        (&[BASELINE], ROUND_DURATION + NANOSECOND, 16),
        (&[1, 1999], ROUND_DURATION + NANOSECOND, 16 / 4),
    ];
    for (first_latencies, latency, expected) in cases {
        let mut fixture = Fixture { max: 16, ..Fixture::new() };
        fixture.run_round(first_latencies);
        fixture.now = fixture.now + ROUND_DURATION;
        fixture.record_timeouts(48, latency);
        assert_eq!(fixture.flush_batch(), expected, "{latency:?} after {first_latencies:?}");
    }
}

#[test]
fn a_batch_is_due_1_ms_after_its_last_flush() {
    let mut fixture = Fixture { now: Time::ZERO + ROUND_DURATION, ..Fixture::new() };
    fixture.flush_batch();
    for (elapsed, expected) in [(MILLISECOND - NANOSECOND, false), (MILLISECOND, true)] {
        let now = fixture.now + elapsed;
        assert_eq!(fixture.limit.record(&mut fixture.batch, false, MILLISECOND, now), expected);
    }
}

#[test]
fn a_batch_is_discarded_if_another_shard_has_ended_its_round() {
    for new_sample_count in [0, 1] {
        let mut fixture = Fixture { now: Time::ZERO + ROUND_DURATION, ..Fixture::new() };
        fixture.record_timeouts(48, MILLISECOND);
        let stale_batch = std::mem::take(&mut fixture.batch);
        assert_eq!(fixture.run_round(&[BASELINE]), 24);

        (fixture.batch, fixture.now) = (stale_batch, fixture.now + ROUND_DURATION);
        fixture.record_timeouts(new_sample_count, MILLISECOND);
        assert_eq!(fixture.flush_batch(), 24);
    }
}
