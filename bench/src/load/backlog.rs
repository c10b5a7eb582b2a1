//! Detects an open loop's growing backlog. Times are nanoseconds.
//!
//! There are two signs, and a server that keeps up shows neither, however slow it is. A first-in,
//! first-out queue that grows raises even the lowest latency. Any queue that grows raises the number
//! of overdue requests, which are those that have taken longer than the fastest response.

/// At least half of the buckets are in use, so the last sample is within 1% of the end.
const BUCKET_COUNT: usize = 256;
/// The rise of the lowest latency over half of the run, as a share of the run, at a rate 1% below
/// the schedule's.
const MIN_LATENCY_RISE: f64 = 0.005;
/// A smaller rise than this many intervals between requests is no evidence.
const MIN_RISE_INTERVALS: f64 = 2.0;
/// The growth of the overdue count over half of the run, as a share of all requests.
const MIN_OVERDUE_GROWTH: f64 = 0.01;
/// That growth must also exceed this many standard deviations of a Poisson count.
const NOISE_DEVIATIONS: f64 = 3.0;
/// A run too short for that test has a backlog if this share of its requests is overdue at its end.
const MAX_OVERDUE_SHARE: f64 = 0.75;

pub(super) struct Backlog {
    /// Later times are not recorded.
    end: u64,
    /// A bucket is `1 << shift` long. It doubles as the run goes on, which bounds memory.
    shift: u32,
    buckets: Box<[Bucket; BUCKET_COUNT]>,
    lowest_latency: u64,
}

#[derive(Clone, Copy)]
struct Bucket {
    overdue_change: i64,
    /// Of the responses to the requests that came due in this bucket.
    lowest_latency: u64,
}

impl Backlog {
    pub(super) fn new(end: u64) -> Self {
        let buckets = Box::new([Bucket::EMPTY; BUCKET_COUNT]);
        Self { end, shift: 0, buckets, lowest_latency: u64::MAX }
    }

    #[inline]
    pub(super) fn record_response(&mut self, due: u64, ended: u64) {
        self.lowest_latency = self.lowest_latency.min(ended - due);
        self.record(due, Bucket { overdue_change: 1, lowest_latency: ended - due });
        self.record_end(due, ended);
    }

    /// An error says nothing about the server's lowest latency.
    pub(super) fn record_error(&mut self, due: u64, ended: u64) {
        self.record_unanswered(due, 1);
        self.record_end(due, ended);
    }

    /// Requests that timed out or were unfinished stay overdue.
    pub(super) fn record_unanswered(&mut self, due: u64, count: u64) {
        self.record(due, Bucket { overdue_change: count as i64, ..Bucket::EMPTY });
    }

    pub(super) fn add(&mut self, other: &Self) {
        while self.shift < other.shift {
            self.double_bucket_length();
        }
        for (index, &bucket) in other.buckets.iter().enumerate() {
            self.buckets[((index as u64) >> (self.shift - other.shift)) as usize].add(bucket);
        }
        self.lowest_latency = self.lowest_latency.min(other.lowest_latency);
    }

    /// Whether the backlog was still growing at `schedule_end`, in a run of `request_count` requests
    /// whose responses were awaited until `observed_until`. The offered rate grew by the factor
    /// `rate_growth` over its second half, which raises the overdue count in proportion.
    pub(super) fn detect_growth(
        mut self,
        schedule_end: u64,
        observed_until: u64,
        request_count: u64,
        rate_growth: f64,
    ) -> bool {
        let end =
            self.end.min(schedule_end).min(observed_until.saturating_sub(self.lowest_latency));
        let bucket_count = self.fit_bucket_index(end);
        let (buckets, request_count) = (&self.buckets[..bucket_count], request_count as f64);
        let min_rise = end as f64 * MIN_LATENCY_RISE.max(MIN_RISE_INTERVALS / request_count);
        let [middle, last] = [&buckets[..bucket_count / 2], buckets]
            .map(|buckets| buckets.iter().map(|bucket| bucket.overdue_change).sum::<i64>() as f64);
        let expected = middle * rate_growth;
        let noise = NOISE_DEVIATIONS * (expected * rate_growth + last).sqrt();
        measure_latency_rise(buckets).is_some_and(|rise| rise as f64 > min_rise)
            || last - expected > noise.max(request_count * MIN_OVERDUE_GROWTH)
            || last > request_count * MAX_OVERDUE_SHARE
    }

    #[inline]
    fn record_end(&mut self, due: u64, ended: u64) {
        let overdue_until = ended.saturating_sub(self.lowest_latency).max(due);
        self.record(overdue_until, Bucket { overdue_change: -1, ..Bucket::EMPTY });
    }

    #[inline]
    fn record(&mut self, time: u64, sample: Bucket) {
        if time < self.end {
            let index = self.fit_bucket_index(time);
            self.buckets[index].add(sample);
        }
    }

    /// The index of the bucket for `time`, after lengthening the buckets until there is one.
    #[inline]
    fn fit_bucket_index(&mut self, time: u64) -> usize {
        while time >> self.shift >= BUCKET_COUNT as u64 {
            self.double_bucket_length();
        }
        (time >> self.shift) as usize
    }

    #[cold]
    fn double_bucket_length(&mut self) {
        for index in 1..BUCKET_COUNT {
            let bucket = std::mem::replace(&mut self.buckets[index], Bucket::EMPTY);
            self.buckets[index / 2].add(bucket);
        }
        self.shift += 1;
    }
}

impl Bucket {
    const EMPTY: Self = Self { overdue_change: 0, lowest_latency: u64::MAX };

    #[inline]
    fn add(&mut self, other: Self) {
        self.overdue_change += other.overdue_change;
        self.lowest_latency = self.lowest_latency.min(other.lowest_latency);
    }
}

/// How far the lowest latency of the last quarter is above the median bucket's of the first half.
fn measure_latency_rise(buckets: &[Bucket]) -> Option<u64> {
    let sort_latencies = |buckets: &[Bucket]| {
        let latencies = buckets.iter().map(|bucket| bucket.lowest_latency);
        let mut latencies: Vec<_> = latencies.filter(|&latency| latency != u64::MAX).collect();
        latencies.sort_unstable();
        latencies
    };
    let early = sort_latencies(&buckets[..buckets.len() / 2]);
    let late = sort_latencies(&buckets[buckets.len() * 3 / 4..]);
    late.first()?.checked_sub(*early.get(early.len() / 2)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Of an even schedule on two shards. `get_latency_s` takes a scheduled start in seconds.
    fn is_growing(rate: f64, duration_s: f64, mut get_latency_s: impl FnMut(f64) -> f64) -> bool {
        let (end, request_count) = ((duration_s * 1e9) as u64, (rate * duration_s) as u64);
        let mut requests: Vec<_> = (0..request_count)
            .map(|index| index as f64 / rate)
            .map(|due_s| ((due_s * 1e9) as u64, ((due_s + get_latency_s(due_s)) * 1e9) as u64))
            .enumerate()
            .collect();
        requests.sort_by_key(|&(_, (_, ended))| ended);
        let mut shards = [Backlog::new(end), Backlog::new(end)];
        for (index, (due, ended)) in requests {
            shards[index % 2].record_response(due, ended);
        }
        let [mut total, other] = shards;
        total.add(&other);
        total.detect_growth(end, u64::MAX, request_count, 1.0)
    }

    #[test]
    fn a_server_that_keeps_up_has_no_growing_backlog_however_slow_it_is() {
        assert!(!is_growing(100.0, 1.0, |_| 5.0));
        assert!(!is_growing(100.0, 2.0, |_| 1.5));
        let mut random = fastrand::Rng::with_seed(5);
        for _ in 0..20 {
            assert!(!is_growing(390.0, 10.0, |_| -0.2 * (1.0 - random.f64()).ln()));
            assert!(!is_growing(1000.0, 3.0, |_| if random.bool() { 0.5 } else { 0.001 }));
        }
    }

    #[test]
    fn a_stall_that_passes_or_one_slow_response_is_no_growing_backlog() {
        for stall_end in [2.0, 5.5, 9.0] {
            let stall = stall_end - 1.0..stall_end;
            let get_latency_s = |due| if stall.contains(&due) { stall_end - due } else { 0.001 };
            assert!(!is_growing(390.0, 10.0, get_latency_s), "{stall:?}");
        }
        assert!(!is_growing(100.0, 1.0, |due| if due > 0.975 { 9.0 } else { 0.001 }));
    }

    #[test]
    fn a_server_slightly_below_the_rate_has_a_growing_backlog() {
        for (capacity, duration_s) in [(370.0, 1.0), (370.0, 10.0), (370.0, 600.0), (384.0, 10.0)] {
            let get_latency_s = |due| 0.05 + due * (390.0 / capacity - 1.0);
            assert!(is_growing(390.0, duration_s, get_latency_s), "{capacity} for {duration_s} s");
        }
    }

    #[test]
    fn noise_and_an_early_stall_do_not_hide_a_growing_backlog() {
        let mut random = fastrand::Rng::with_seed(9);
        assert!(is_growing(106.0, 3.0, |due| 0.2 + due * 0.06 + random.f64().powi(4) * 0.2));
    }

    #[test]
    fn a_queue_for_only_some_of_the_requests_is_a_growing_backlog() {
        let mut random = fastrand::Rng::with_seed(9);
        assert!(is_growing(390.0, 10.0, |due| if random.bool() { due * 0.2 } else { 0.001 }));
    }

    #[test]
    fn a_short_run_that_is_served_in_any_order_has_a_growing_backlog() {
        for seed in 0..50 {
            let mut end_times: Vec<_> =
                (2..=60).map(|position| f64::from(position) * 0.05).collect();
            fastrand::Rng::with_seed(seed).shuffle(&mut end_times);
            end_times.push(0.05);
            let get_latency_s = |due: f64| (end_times.pop().unwrap() - due).max(0.05);
            assert!(is_growing(200.0, 0.3, get_latency_s), "seed {seed}");
        }
    }

    #[test]
    fn a_stall_that_outlasts_the_run_is_a_growing_backlog() {
        assert!(is_growing(390.0, 10.0, |due| if due > 9.5 { 12.0 - due } else { 0.001 }));
    }
}
