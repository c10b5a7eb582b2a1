//! A period of traffic with disruptions, and the invariants that must hold after it.

use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use fastrand::Rng;
use ringfetch::Client;
use ringfetch_tests::{TEST_TIMEOUT, poll_condition, wait_until};

use crate::callers::{CallerThreads, Callers};
use crate::coverage::Mechanism;
use crate::origin::Origin;
use crate::tracker::{InvariantViolation, RequestTracker};
use crate::{SHARDS, capacity};

/// The limits are the highest of the round. They are lowered and raised again while it runs.
pub(crate) struct Round {
    length: Duration,
    max_total: usize,
    max_per_route: usize,
    /// Each kind of fault or unusual request has a probability of `1 / fault_odds`.
    fault_odds: u32,
    /// The mean time between two disruptions.
    disruption_interval: Duration,
    response_delay: Duration,
    /// The `timeout` of every request that has no shorter one.
    timeout: Option<Duration>,
}

impl Round {
    /// The first rounds of a run are one of each kind.
    pub(crate) const KIND_COUNT: usize = 3;

    /// Rounds with high limits and few faults alternate with rounds with low limits and many. One
    /// round in five is an overload instead: the origin is slow, and most requests run out of time.
    pub(crate) fn choose(number: usize, run_duration: Duration, rng: &mut Rng) -> Self {
        let length = (run_duration / 8).min(Duration::from_secs(1));
        let fast_round = Self {
            length,
            max_total: rng.usize(250..=320),
            max_per_route: rng.usize(70..=90),
            fault_odds: 1000,
            disruption_interval: length / 4,
            response_delay: Duration::ZERO,
            timeout: None,
        };
        match number % 5 {
            0 | 3 => fast_round,
            2 => Self {
                // The pool needs several windows of 100 ms to detect an overload.
                length: Duration::from_millis(600),
                max_total: rng.usize(12..=24),
                max_per_route: rng.usize(2..=4),
                fault_odds: 50,
                response_delay: Duration::from_millis(rng.u64(10..20)),
                timeout: Some(Duration::from_millis(rng.u64(40..120))),
                ..fast_round
            },
            _ => Self {
                length: length.min(Duration::from_millis(150)),
                max_total: rng.usize(2..=12),
                max_per_route: rng.usize(1..=5),
                fault_odds: 8,
                disruption_interval: Duration::from_millis(5),
                ..fast_round
            },
        }
    }

    pub(crate) fn run(
        &self,
        threads: &CallerThreads,
        client: &Client,
        origin: &Origin,
        tracker: &Arc<RequestTracker>,
        rng: &mut Rng,
    ) {
        self.restore_limits(client);
        origin.configure(self.max_total, self.max_per_route, self.fault_odds);
        origin.set_response_delay(self.response_delay);
        origin.choose_bad_endpoints(rng);
        let (first, ended_before) = (tracker.begin_round(), get_ended_count(client));
        let redirects_before = origin.get_redirect_count();
        let callers = Callers::start(
            threads,
            client,
            origin.urls(),
            tracker,
            self.fault_odds,
            self.timeout,
            rng,
        );
        let start = Instant::now();
        while start.elapsed() < self.length && tracker.has_capacity() {
            thread::sleep(
                self.disruption_interval
                    .mul_f64(rng.f64())
                    .min(self.length.saturating_sub(start.elapsed())),
            );
            record_ejections(client, origin, tracker);
            self.inject_disruption(client, origin, tracker, rng);
        }
        callers.stop();
        if !tracker.wait_for_completions(first) {
            return eprintln!("{:?}", client.stats());
        }
        let redirects = callers.join();
        wait_until_idle(client);

        // Each hop of a redirect counts, and a caller that cancelled cannot know if one was followed.
        let (started, ended) =
            (tracker.get_started_count() - first, get_ended_count(client) - ended_before);
        let sent_redirects = origin.get_redirect_count() - redirects_before;
        if !(started + redirects..=started + sent_redirects).contains(&ended) {
            let details =
                format!("{started} requests and {redirects} redirects, but {ended} outcomes");
            tracker.record_violation(InvariantViolation::Miscounted, details);
        }
        capacity::assert_exact_capacity(client, self.max_total.min(16), rng.usize(1..8));
        wait_until(|| origin.get_open_count(), 0);
    }

    fn inject_disruption(
        &self,
        client: &Client,
        origin: &Origin,
        tracker: &RequestTracker,
        rng: &mut Rng,
    ) {
        let url = rng.choice(origin.urls()).unwrap();
        let pause = Duration::from_micros(rng.u64(..3000));
        match rng.u8(..8) {
            0 => {
                let max = rng.usize(1..=self.max_total);
                client.set_max_total(max).unwrap();
                if !poll_condition(TEST_TIMEOUT, || origin.get_open_count() <= max) {
                    tracker.record_violation(
                        InvariantViolation::OverLimit,
                        format!("max_total never fell to {max}"),
                    );
                }
            }
            1 => client.set_max_per_route(rng.usize(1..=self.max_per_route)).unwrap(),
            2 => client.set_max_waiters(rng.choice([0, 4, 64]).unwrap()),
            3 => client.close_idle(pause),
            4 => client.warm(url, rng.usize(..2 * self.max_per_route)).unwrap(),
            5 => origin.restart(),
            6 => drop(client.spawn_on(rng.usize(..SHARDS), move |_| async move {
                thread::sleep(pause);
            })),
            _ => origin.choose_bad_endpoints(rng),
        }
        // With low `fault_odds` the limits are rarely restored, so the changes accumulate.
        thread::sleep(pause);
        if rng.u32(..self.fault_odds) > 4 {
            self.restore_limits(client);
        }
    }

    fn restore_limits(&self, client: &Client) {
        client.set_max_total(self.max_total).unwrap();
        client.set_max_per_route(self.max_per_route).unwrap();
        client.set_max_waiters(1000);
    }
}

/// Waits until the shards have drained their mailboxes, and nothing is leased, dialling or waiting.
pub(crate) fn wait_until_idle(client: &Client) {
    for shard in 0..SHARDS {
        client.spawn_on(shard, |local| local.yield_now()).join().unwrap();
    }
    let busy = || {
        let pool = client.stats().total;
        [("leased", pool.leased), ("connecting", pool.connecting), ("pending", pool.pending)]
    };
    wait_until(busy, [("leased", 0), ("connecting", 0), ("pending", 0)]);
}

fn record_ejections(client: &Client, origin: &Origin, tracker: &RequestTracker) {
    for stats in client.stats().routes {
        let route = origin.urls().iter().position(|url| url.trim_end_matches('/') == stats.route);
        if let Some(route) = route
            && stats.endpoints.iter().any(|endpoint| endpoint.is_ejected)
        {
            tracker.coverage.record(Mechanism::Ejection, route);
        }
    }
}

/// How many requests the engines say have ended, without the retries of a policy and the hedges.
fn get_ended_count(client: &Client) -> u64 {
    let counters = client.stats().counters;
    counters.completed + counters.failed - counters.policy_retries - counters.hedges
}
