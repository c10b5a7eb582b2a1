//! When each request starts, and on which shard. Times are nanoseconds from the start of the run.
//!
//! The run's requests are numbered and dealt round the callers, and the callers round the shards.
//! The callers of one HTTP/2 connection count as one, since a connection belongs to one shard.
//! Each shard works out its own share, so together they keep one schedule and share no state.

use std::sync::Arc;
use std::time::Duration;

use super::stages::Stages;
use super::workload::Cursor;
use crate::units::nanoseconds;

/// Unsent requests whose waits differ by less than one part in this many are counted together,
/// which the histogram's precision could not tell apart anyway.
const BACKLOG_RESOLUTION: u64 = 4096;

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub(super) enum Arrivals {
    /// At equal intervals
    Even,
    /// At random, as from many independent users
    Poisson,
}

#[derive(Clone, Debug)]
pub(super) struct Plan {
    pub(super) callers: usize,
    /// How many callers share a connection. It divides `callers`.
    pub(super) streams: usize,
    pub(super) duration: Option<Duration>,
    pub(super) requests: Option<u64>,
    /// None for a closed loop, in which a request is due whenever a caller is free.
    pub(super) rate: Option<f64>,
    /// With stages, `rate` is their mean and `duration` their sum.
    pub(super) stages: Option<Arc<Stages>>,
    pub(super) arrivals: Arrivals,
    pub(super) timeout: Duration,
}

impl Plan {
    /// The number of groups of callers that share a connection.
    pub(super) fn count_caller_groups(&self) -> usize {
        self.callers / self.streams
    }

    /// The same load for `duration`. With stages, that is the mean rate of the first that has any.
    pub(super) fn create_warmup(&self, duration: Duration) -> Self {
        let stages = self.stages.iter().flat_map(|stages| stages.list());
        let rate = stages.map(|stage| stage.get_mean_rate()).find(|&rate| rate > 0.0).or(self.rate);
        Self { duration: Some(duration), requests: None, rate, stages: None, ..self.clone() }
    }

    /// The requests that are offered between two times. None for a closed loop.
    pub(super) fn count_offered(&self, start: u64, end: u64) -> Option<f64> {
        Some(match &self.stages {
            Some(stages) => stages.count_offered(end) - stages.count_offered(start),
            None => (end - start) as f64 * self.rate? / 1e9,
        })
    }

    /// When the schedule is expected to end, by `-d` or by `-n` at its rate.
    pub(super) fn get_expected_end(&self) -> u64 {
        let by_count = self.requests.zip(self.rate).map(|(count, rate)| count as f64 * 1e9 / rate);
        by_count.map_or(u64::MAX, |end| end as u64).min(self.duration.map_or(u64::MAX, nanoseconds))
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Arrival {
    /// In the workload.
    pub(super) position: u64,
    pub(super) due: u64,
}

/// One shard's share of a plan. A backlog is only the distance between `due` and the clock.
pub(super) struct Schedule {
    plan: Plan,
    shard: u64,
    shards: u64,
    group_count: u64,
    own_group_count: u64,
    quota: u64,
    end: u64,
    taken: u64,
    cursor: Cursor,
    /// The requests that the whole run offers before this shard's next arrival, in an open loop.
    offered_count: f64,
    /// Of that arrival.
    due: f64,
    last_due: u64,
    random: fastrand::Rng,
}

impl Schedule {
    pub(super) fn new(
        plan: Plan,
        shard: usize,
        shards: usize,
        cursor: Cursor,
        random: fastrand::Rng,
    ) -> Self {
        let (shard, shards) = (shard as u64, shards as u64);
        let group_count = plan.count_caller_groups() as u64;
        let own_of_first = |count: u64| count.saturating_sub(shard).div_ceil(shards);
        let own_group_count = own_of_first(group_count);
        let quota = plan.requests.map_or(u64::MAX, |all| {
            all / group_count * own_group_count + own_of_first(all % group_count)
        });
        let end = plan.duration.map_or(u64::MAX, nanoseconds);
        let mut schedule = Self {
            plan,
            shard,
            shards,
            group_count,
            own_group_count,
            quota,
            end,
            taken: 0,
            cursor,
            offered_count: 0.0,
            due: 0.0,
            last_due: 0,
            random,
        };
        schedule.advance(0);
        schedule
    }

    pub(super) fn own_callers(&self) -> usize {
        self.own_group_count as usize * self.plan.streams
    }

    pub(super) fn is_open_loop(&self) -> bool {
        self.plan.rate.is_some()
    }

    /// When the run starts nothing more.
    pub(super) fn end(&self) -> u64 {
        self.end
    }

    /// Whether this shard's share of `-n` has been taken.
    pub(super) fn is_spent(&self) -> bool {
        self.taken == self.quota
    }

    /// When the next request is due, if any is left.
    pub(super) fn next_due(&self, now: u64) -> Option<u64> {
        let due = if self.is_open_loop() { self.due as u64 } else { now };
        (!self.is_spent() && due < self.end).then_some(due)
    }

    #[inline]
    pub(super) fn take(&mut self, now: u64) -> Option<Arrival> {
        let due = self.next_due(now).filter(|&due| due <= now)?;
        let position = self.cursor.take_position(self.quota - self.taken);
        self.last_due = due;
        self.advance(1);
        Some(Arrival { position, due })
    }

    /// Ends the schedule, and reports each group of requests that came due but were never started:
    /// when they came due, how long they waited, and their count.
    /// Its cost does not grow with their number.
    pub(super) fn close(&mut self, now: u64, mut unsent: impl FnMut(u64, u64, u64)) {
        let has_run_its_course = self.is_open_loop() && self.is_spent();
        self.end = self.end.min(if has_run_its_course { self.last_due } else { now });
        while let Some(due) = self.next_due(now).filter(|_| self.is_open_loop()) {
            let waited = self.end - due;
            let stage_end = self.plan.stages.as_ref().map(|stages| stages.get_stage_end(due));
            let group_end = (due + waited / BACKLOG_RESOLUTION).min(stage_end.unwrap_or(u64::MAX));
            let alike = self.plan.count_offered(due, group_end).unwrap_or(0.0) / self.get_stride();
            let count = (alike as u64).clamp(1, self.quota - self.taken);
            unsent(due, waited, count);
            self.advance(count);
        }
    }

    fn next_number(&self) -> u64 {
        let (round, group) = (self.taken / self.own_group_count, self.taken % self.own_group_count);
        round * self.group_count + group * self.shards + self.shard
    }

    fn advance(&mut self, count: u64) {
        self.taken += count;
        let Some(rate) = self.plan.rate else { return };
        self.offered_count = match self.plan.arrivals {
            // From the number, not by adding up gaps, so that rounding never drifts.
            Arrivals::Even => self.next_number() as f64,
            // The shards' independent Poisson processes add up to one of the whole rate.
            Arrivals::Poisson => {
                let gaps = count.saturating_sub(1) as f64 - (1.0 - self.random.f64()).ln();
                self.offered_count + gaps * self.get_stride()
            }
        };
        self.due = match &self.plan.stages {
            Some(stages) => stages.get_due(self.offered_count),
            None => self.offered_count * 1e9 / rate,
        };
    }

    /// The run's requests for each of this shard's.
    fn get_stride(&self) -> f64 {
        self.group_count as f64 / self.own_group_count as f64
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: u64 = 1_000_000_000;

    fn open_loop(callers: usize, rate: f64, seconds: u64) -> Plan {
        let duration = Some(Duration::from_secs(seconds));
        Plan {
            callers,
            streams: 1,
            duration,
            requests: None,
            rate: Some(rate),
            stages: None,
            arrivals: Arrivals::Even,
            timeout: Duration::MAX,
        }
    }

    fn schedules(plan: Plan, shards: usize) -> impl Iterator<Item = Schedule> {
        let cursor = Cursor::new(100);
        (0..shards).map(move |shard| {
            Schedule::new(
                plan.clone(),
                shard,
                shards,
                cursor.clone(),
                fastrand::Rng::with_seed(shard as u64),
            )
        })
    }

    fn arrivals(plan: Plan, shards: usize, now: u64) -> Vec<Arrival> {
        let each = |mut schedule: Schedule| std::iter::from_fn(move || schedule.take(now));
        let mut all: Vec<_> = schedules(plan, shards).flat_map(each).collect();
        all.sort_by_key(|arrival| (arrival.due, arrival.position % 100));
        all
    }

    #[test]
    fn shards_with_unequal_callers_keep_one_even_schedule() {
        for (callers, shards) in [(1, 1), (15, 8), (50, 8), (7, 7), (64, 3)] {
            let due: Vec<u64> = arrivals(open_loop(callers, 100.0, 3), shards, u64::MAX)
                .iter()
                .map(|a| a.due)
                .collect();
            assert_eq!(
                due,
                (0..300).map(|number| number * SECOND / 100).collect::<Vec<_>>(),
                "{callers} on {shards}"
            );
        }
    }

    #[test]
    fn shards_do_not_repeat_each_others_targets() {
        let arrivals = arrivals(open_loop(7, 100.0, 1), 4, u64::MAX);
        let mut indexes: Vec<_> =
            arrivals.iter().map(|arrival| arrival.position as usize % 100).collect();
        indexes.sort_unstable();
        assert_eq!(indexes, (0..100).collect::<Vec<_>>());
    }

    #[test]
    fn a_count_of_requests_is_dealt_out_exactly() {
        let mut random = fastrand::Rng::with_seed(3);
        for _ in 0..200 {
            let (callers, requests) = (random.usize(1..40), random.u64(1..300));
            let plan = Plan {
                rate: None,
                duration: None,
                requests: Some(requests),
                ..open_loop(callers, 1.0, 1)
            };
            let arrivals = arrivals(plan, random.usize(1..=callers), 0);
            let indexes: Vec<_> =
                arrivals.iter().map(|arrival| arrival.position as usize % 100).collect();
            let mut expected: Vec<_> = (0..requests as usize).map(|index| index % 100).collect();
            expected.sort_unstable();
            assert_eq!(indexes, expected);
        }
    }

    fn create_staged_plan(text: &str, arrivals: Arrivals) -> (Plan, Arc<Stages>) {
        let stages = Arc::new(Stages::parse(text).unwrap());
        let plan = open_loop(15, stages.get_mean_rate(), stages.get_end() / SECOND);
        (Plan { stages: Some(stages.clone()), arrivals, ..plan }, stages)
    }

    #[test]
    fn arrivals_follow_holds_ramps_and_pauses() {
        for (spacing, tolerance) in [(Arrivals::Even, 0.0), (Arrivals::Poisson, 0.05)] {
            let (plan, _) = create_staged_plan("1s:10k,1s:0,2s:0..40k", spacing);
            let mut counts = [0.0_f64; 4];
            for arrival in arrivals(plan, 4, u64::MAX) {
                counts[(arrival.due / SECOND) as usize] += 1.0;
            }
            for (count, expected) in counts.into_iter().zip([1e4, 0.0, 1e4, 3e4]) {
                assert!((count - expected).abs() <= expected * tolerance, "{counts:?}");
            }
        }
    }

    #[test]
    fn unsent_requests_are_counted_in_their_own_stages() {
        let (plan, stages) = create_staged_plan("1s:100M,1s:10,2s:0..100M", Arrivals::Even);
        let mut counts = [0; 3];
        for mut schedule in schedules(plan, 3) {
            schedule.close(20 * SECOND, |due, _, count| counts[stages.find_index(due)] += count);
        }
        assert_eq!(counts, [100_000_000, 10, 100_000_000]);
    }

    #[test]
    fn nothing_is_taken_before_it_is_due() {
        assert_eq!(arrivals(open_loop(4, 10.0, 10), 2, SECOND - 1).len(), 10);
    }

    #[test]
    fn poisson_arrivals_have_the_rate_and_exponential_gaps() {
        let all = arrivals(
            Plan { arrivals: Arrivals::Poisson, ..open_loop(15, 10_000.0, 10) },
            8,
            u64::MAX,
        );
        assert!(all.len().abs_diff(100_000) < 1000, "{}", all.len());
        let long_gaps =
            all.windows(2).filter(|pair| pair[1].due - pair[0].due > SECOND / 10_000).count();
        assert!(
            (long_gaps as f64 / all.len() as f64 - (-1.0_f64).exp()).abs() < 0.01,
            "{long_gaps}"
        );
    }

    #[test]
    fn a_backlog_of_billions_is_counted_exactly_in_few_steps() {
        let (mut total, mut steps, mut over_half) = (0, 0, 0);
        for mut schedule in schedules(open_loop(15, 1e9, 10), 4) {
            schedule.close(20 * SECOND, |_, waited, count| {
                total += count;
                steps += 1;
                over_half += if waited > 5 * SECOND { count } else { 0 };
            });
        }
        assert_eq!(total, 10 * SECOND);
        assert!(steps < 400_000, "{steps}");
        assert!(over_half.abs_diff(total / 2) < total / 1000);
    }
}
