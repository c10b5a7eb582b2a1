//! Decides how long a shard leaves input in the kernel, so that one poll serves many responses.
//!
//! Responses from a real server arrive one by one, and a loop iteration for each costs a quarter
//! more CPU than batches do. A batch delays its first responses. That adds nothing to latency if
//! the next requests would only have queued at the server, which a client cannot see. So the shard
//! measures it: it compares epochs with and without batching, and keeps batching only while the
//! median latency hardly differs.

use std::time::Duration;

use ringfetch_pool::Time;

/// With fewer requests in flight, input is never deferred.
const MIN_REQUEST_COUNT: usize = 16;
/// The time from one poll to the next is the median latency divided by this, up to `MAX_PERIOD`.
const LATENCY_PER_PERIOD: u32 = 3;
const MAX_PERIOD: Duration = Duration::from_micros(200);
/// From this median latency on, a whole period is at most 2% of it, and is not measured.
const LONG_LATENCY: Duration = Duration::from_millis(10);
/// The largest measured increase in median latency at which batching stays on.
const MAX_SLOWDOWN: f64 = 0.03;
/// Batching is assumed to cost this much until trials show otherwise.
const INITIAL_SLOWDOWN: f64 = 0.08;
/// The responses that an epoch measures.
const EPOCH_SAMPLE_COUNT: u32 = 256;
/// An epoch that takes longer has too few responses to batch.
const MAX_EPOCH_LENGTH: Duration = Duration::from_millis(200);
/// The epochs between trials without batching, and at most between trials with it.
const TRIAL_INTERVAL_WHILE_ON: u32 = 24;
const MAX_TRIAL_INTERVAL: u32 = 256;

pub(crate) struct Batching {
    /// An estimate that moves a small step toward each sample, in nanoseconds.
    median_latency: u64,
    epoch: Epoch,
    /// Whether the last epoch batched, and its median latency.
    previous_epoch: Option<(bool, f64)>,
    /// A moving average of the relative increase in median latency that batching causes.
    slowdown: f64,
    trial_interval: u32,
    epochs_until_trial: u32,
    deadline: Time,
}

#[derive(Default)]
struct Epoch {
    is_batching: bool,
    started: Time,
    /// Responses to leave out, since their requests were sent in the previous epoch.
    warm_up_count: u32,
    response_count: u32,
    /// The polls that have yielded a response, and `response_count` at the last poll.
    poll_count: u32,
    polled_response_count: u32,
    latency_sum: u64,
}

impl Default for Batching {
    fn default() -> Self {
        Self {
            median_latency: 0,
            epoch: Epoch::default(),
            previous_epoch: None,
            slowdown: INITIAL_SLOWDOWN,
            trial_interval: 1,
            epochs_until_trial: 1,
            deadline: Time::ZERO,
        }
    }
}

impl Batching {
    /// Until when input may stay in the kernel, or `Time::ZERO` if it may not.
    #[inline]
    pub(crate) fn get_deadline(&self) -> Time {
        self.deadline
    }

    #[inline]
    pub(super) fn handle_response(&mut self, latency: Duration) {
        let step = self.median_latency / 64 + 100;
        self.median_latency =
            match latency.min(2 * LONG_LATENCY).as_nanos() as u64 > self.median_latency {
                true => self.median_latency + step,
                false => self.median_latency.saturating_sub(step),
            };
        self.epoch.response_count = self.epoch.response_count.saturating_add(1);
        if self.epoch.response_count > self.epoch.warm_up_count {
            self.epoch.latency_sum = self.epoch.latency_sum.saturating_add(self.median_latency);
        }
    }

    /// The driver has just taken all input from the kernel.
    #[inline]
    pub(super) fn handle_poll(&mut self, request_count: usize, now: Time) {
        let epoch = &mut self.epoch;
        epoch.poll_count += u32::from(epoch.polled_response_count != epoch.response_count);
        epoch.polled_response_count = epoch.response_count;
        let sample_count = epoch.response_count.saturating_sub(epoch.warm_up_count);
        if sample_count >= EPOCH_SAMPLE_COUNT || now - epoch.started > MAX_EPOCH_LENGTH {
            let is_batching = self.end_epoch(sample_count, now);
            let warm_up_count = request_count.min(4 * EPOCH_SAMPLE_COUNT as usize) as u32 + 32;
            self.epoch = Epoch { is_batching, started: now, warm_up_count, ..Epoch::default() };
        }
        let defers = self.epoch.is_batching && request_count >= MIN_REQUEST_COUNT;
        self.deadline = if defers { now + self.get_period() } else { Time::ZERO };
        #[cfg(test)]
        if tests::DEFERS_FOREVER.get() {
            self.deadline = Time::NEVER;
        }
    }

    fn get_period(&self) -> Duration {
        (Duration::from_nanos(self.median_latency) / LATENCY_PER_PERIOD).min(MAX_PERIOD)
    }

    /// Returns whether the next epoch batches.
    #[cold]
    fn end_epoch(&mut self, sample_count: u32, now: Time) -> bool {
        let Epoch { is_batching, started, response_count, poll_count, latency_sum, .. } =
            self.epoch;
        // A batch must replace at least two polls, or its timer costs more than it saves.
        let replaced_count = if is_batching { response_count } else { poll_count };
        let is_useful = self.get_period() * replaced_count >= (now - started) * 2;
        if sample_count < EPOCH_SAMPLE_COUNT || !is_useful {
            self.previous_epoch = None;
            return false;
        }
        let latency = latency_sum as f64 / f64::from(sample_count);
        if let Some((was_batching, previous)) = self.previous_epoch.replace((is_batching, latency))
            && was_batching != is_batching
        {
            let ratio = if is_batching { latency / previous } else { previous / latency };
            // The clamp keeps one disturbed epoch from deciding.
            self.slowdown += ((ratio - 1.0).clamp(-0.05, 0.15) - self.slowdown) / 6.0;
            if ratio - 1.0 <= MAX_SLOWDOWN {
                self.trial_interval = 1;
            }
        }
        let is_harmless =
            self.slowdown <= MAX_SLOWDOWN || latency >= LONG_LATENCY.as_nanos() as f64;
        if self.epochs_until_trial > 0 {
            self.epochs_until_trial -= 1;
            return is_harmless;
        }
        self.epochs_until_trial =
            if is_harmless { TRIAL_INTERVAL_WHILE_ON } else { self.trial_interval };
        self.trial_interval = (self.trial_interval * 4).min(MAX_TRIAL_INTERVAL);
        !is_harmless
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;
    use std::collections::VecDeque;

    use super::*;

    thread_local!(pub(super) static DEFERS_FOREVER: Cell<bool> = const { Cell::new(false) });

    const MICROSECOND: u64 = 1000;

    /// A closed loop of callers, and a server that answers each request `delay` after its turn.
    struct Model {
        batching: Batching,
        now: u64,
        /// When each request was sent and when its response arrives, in order of arrival.
        in_flight: VecDeque<(u64, u64)>,
        server_free_at: u64,
        service_time: u64,
        delay: u64,
        rng: fastrand::Rng,
    }

    struct Summary {
        median_latency: f64,
        responses_per_poll: f64,
    }

    impl Model {
        fn new(caller_count: u64, service_time: u64, delay: u64) -> Self {
            let first_requests = (0..caller_count).map(|index| (0, delay * index / caller_count));
            Self {
                batching: Batching::default(),
                now: 0,
                in_flight: first_requests.collect(),
                server_free_at: 0,
                service_time,
                delay,
                rng: fastrand::Rng::with_seed(18),
            }
        }

        fn run(&mut self, response_count: usize, batches: bool) -> Summary {
            let (mut latencies, mut poll_count) = (Vec::new(), 0);
            while latencies.len() < response_count {
                let deadline = if batches { self.batching.get_deadline().0 } else { 0 };
                self.now = self.now.max(deadline).max(self.in_flight[0].1);
                self.batching.handle_poll(self.in_flight.len(), Time(self.now));
                poll_count += 1;
                let arrived = self.in_flight.partition_point(|&(_, arrival)| arrival <= self.now);
                for _ in 0..arrived {
                    let latency = self.now - self.in_flight.pop_front().unwrap().0;
                    self.batching.handle_response(Duration::from_nanos(latency));
                    latencies.push(latency);
                    self.send_request();
                }
            }
            latencies.sort_unstable();
            Summary {
                median_latency: latencies[latencies.len() / 2] as f64,
                responses_per_poll: latencies.len() as f64 / f64::from(poll_count),
            }
        }

        fn send_request(&mut self) {
            let service_time = self.rng.u64(self.service_time / 2..=self.service_time * 3 / 2);
            self.server_free_at = self.server_free_at.max(self.now) + service_time;
            let arrival =
                self.server_free_at + self.rng.u64(self.delay * 4 / 5..=self.delay * 6 / 5);
            let index = self.in_flight.partition_point(|&(_, other)| other <= arrival);
            self.in_flight.insert(index, (self.now, arrival));
        }
    }

    /// The responses per poll with batching, and the ratio of median latencies with and without it.
    fn compare(caller_count: u64, service_time: u64, delay: u64) -> (f64, f64) {
        let [with, without] = [true, false]
            .map(|batches| Model::new(caller_count, service_time, delay).run(50_000, batches));
        (with.responses_per_poll, with.median_latency / without.median_latency)
    }

    /// The response can be seen only by the poll that precedes its timeout.
    #[test]
    #[cfg(not(loom))]
    fn a_batch_delays_no_send_and_ends_before_a_timeout() {
        use std::io::{BufRead, BufReader, Write};
        use std::net::TcpListener;
        use std::time::Instant;

        use crate::{Client, Driver};

        const TIMEOUT: Duration = Duration::from_secs(2);
        let check_driver = |driver| {
            let listener = TcpListener::bind("127.0.0.1:0").unwrap();
            let url = format!("http://{}/", listener.local_addr().unwrap());
            let server = std::thread::spawn(move || {
                let (socket, _) = listener.accept().unwrap();
                let mut lines = BufReader::new(&socket).lines().map(Result::unwrap);
                for _ in 0..2 {
                    lines.find(String::is_empty).unwrap();
                    (&socket).write_all(b"HTTP/1.1 204 No Content\r\n\r\n").unwrap();
                }
                socket
            });
            let builder = Client::builder().shards(1).driver(driver).no_proxy();
            let client = builder.validate_after_inactivity(Duration::MAX).build().unwrap();
            client.get(&url).send_blocking().unwrap();
            let elapsed = client.spawn_on(0, move |local| async move {
                DEFERS_FOREVER.set(true);
                local.yield_now().await;
                let started = Instant::now();
                let result = local.get(&url).timeout(TIMEOUT).send().await;
                DEFERS_FOREVER.set(false);
                result.map(|_| started.elapsed())
            });
            assert!(elapsed.join().unwrap().unwrap() >= Duration::from_millis(50));
            server.join().unwrap();
        };
        let features = crate::host::probe_io_uring().unwrap_or_default();
        std::thread::scope(|scope| {
            scope.spawn(|| check_driver(Driver::Epoll));
            features.contains(&"defer_taskrun").then(|| check_driver(Driver::IoUring));
        });
    }

    #[test]
    fn a_saturated_server_is_read_in_batches() {
        let (batch_size, latency_ratio) = compare(64, 10 * MICROSECOND, 0);
        assert!(batch_size > 8.0 && latency_ratio < 1.02, "{batch_size}, {latency_ratio}");
    }

    #[test]
    fn a_long_latency_is_read_in_batches() {
        let (batch_size, latency_ratio) = compare(1000, 0, 20_000 * MICROSECOND);
        assert!(batch_size > 4.0 && latency_ratio < 1.02, "{batch_size}, {latency_ratio}");
    }

    #[test]
    fn the_median_latency_never_rises_by_five_percent() {
        for caller_count in [16, 64, 256] {
            for delay in [100, 300, 1000, 2000, 3000, 5000] {
                for service_time in [0, 5, 10] {
                    let (_, ratio) =
                        compare(caller_count, service_time * MICROSECOND, delay * MICROSECOND);
                    assert!(ratio < 1.05, "{caller_count}, {service_time} + {delay} µs: {ratio}");
                }
            }
        }
    }

    #[test]
    fn few_requests_or_a_low_rate_are_never_deferred() {
        assert_eq!(compare(15, 10 * MICROSECOND, 0).1, 1.0);
        assert_eq!(compare(64, 0, 100_000 * MICROSECOND).1, 1.0);
    }

    #[test]
    fn batching_stops_when_the_server_is_no_longer_saturated() {
        let mut model = Model::new(64, 10 * MICROSECOND, 0);
        assert!(model.run(20_000, true).responses_per_poll > 8.0);
        (model.service_time, model.delay) = (0, 600 * MICROSECOND);
        model.run(40_000, true);
        assert!(model.run(20_000, true).responses_per_poll < 1.5);
    }
}
