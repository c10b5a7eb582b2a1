use super::*;

const NANOSECOND: Duration = Duration::from_nanos(1);
/// A multiple of [`TRIAL_PERIOD`], after [`MAX_WINDOW`].
const START: Time = Time(20 * TRIAL_PERIOD_NANOS);
/// Short enough to leave the hold time at [`MIN_HOLD`], and too long to shorten a window.
const MAX_WAIT: Duration = ms(100);

const fn ms(milliseconds: u64) -> Duration {
    Duration::from_millis(milliseconds)
}

/// A detector, its clock, and the state of the queue that each arrival reports.
struct Fixture {
    detector: OverloadDetector,
    queue: QueueSample,
    now: Time,
}

impl Fixture {
    /// Starts the first window at `now`, with one arrival.
    fn new(signal: Arc<OverloadSignal>, now: Time) -> Self {
        let queue = QueueSample {
            submitted_at: now,
            total_length: 10,
            oldest_wait: STANDING_WAIT,
            service_time: Duration::ZERO,
            shard_count: 3,
        };
        let mut fixture = Self { detector: OverloadDetector::new(signal), queue, now };
        fixture.record_arrival_at(now);
        fixture
    }

    /// Starts at [`START`], and runs `window_count` windows in which arrivals keep pace.
    fn with_windows(window_count: usize) -> Self {
        let mut fixture = Self::new(Arc::default(), START);
        (0..window_count).for_each(|_| fixture.run_window(WINDOW, MIN_ARRIVALS, 0));
        fixture
    }

    /// An overload that has just begun, at `began_at`, with an estimate of [`MAX_WAIT`].
    fn with_overload(began_at: Time) -> Self {
        let mut fixture = Self::new(Arc::default(), began_at - 2 * WINDOW);
        (0..2).for_each(|_| fixture.run_window(WINDOW, MIN_ARRIVALS, 0));
        fixture.record_timeout(MAX_WAIT);
        fixture.record_timeout(MAX_WAIT);
        fixture
    }

    fn record_arrival_at(&mut self, now: Time) {
        (self.now, self.queue.submitted_at) = (now, now);
        self.detector.record_arrival(&self.queue, now);
    }

    /// Records a loss from which the detector estimates `max_wait`.
    fn record_timeout(&mut self, max_wait: Duration) {
        self.detector.record_abandoned(max_wait, Duration::ZERO, Duration::ZERO, self.now);
    }

    /// Spreads arrivals evenly over `duration`. The last one can start the next window.
    fn run_window(&mut self, duration: Duration, arrival_count: usize, lease_count: usize) {
        (0..lease_count).for_each(|_| self.detector.record_lease());
        let start = self.now;
        for index in 1..=arrival_count as u32 {
            self.record_arrival_at(start + duration * index / arrival_count as u32);
        }
    }

    /// Runs one window for each queue length in `lengths`.
    fn run_windows(&mut self, lengths: &[usize], lease_count: usize) {
        for &length in lengths {
            self.queue.total_length = length;
            self.run_window(WINDOW, MIN_ARRIVALS, lease_count);
        }
    }

    /// Prolongs the overload by shedding, until a trial starts.
    fn run_until_trial(&mut self) {
        while self.is_overloaded() {
            assert!(self.now < START + 3 * TRIAL_PERIOD, "no trial started in 3 periods");
            self.detector.record_shed(self.now);
            self.run_window(WINDOW, MIN_ARRIVALS, 0);
        }
    }

    /// Records losses until the queue is overloaded, and returns their number.
    fn record_losses_until_overload(&mut self) -> Option<usize> {
        (1..=20).find(|_| {
            self.detector.record_loss(self.now);
            self.is_overloaded()
        })
    }

    fn is_overloaded(&self) -> bool {
        self.detector.is_overloaded(self.now)
    }

    #[track_caller]
    fn assert_overloaded_until(&self, end: Time) {
        assert!(self.detector.is_overloaded(end - NANOSECOND), "the overload ends before {end:?}");
        assert!(!self.detector.is_overloaded(end), "the overload continues at {end:?}");
    }
}

#[test]
fn the_queue_causes_a_timeout_if_the_wait_exceeds_half_of_the_latency() {
    assert!(!is_caused_by_queue(ms(50), ms(100)));
    assert!(is_caused_by_queue(ms(50) + NANOSECOND, ms(100)));
}

#[test]
fn a_window_lasts_four_maximum_waits_within_5_to_100_ms() {
    for (max_wait, minimum) in [(None, 100), (Some(50), 100), (Some(10), 40), (Some(1), 5)] {
        for (duration, has_ended) in [(ms(minimum) - NANOSECOND, false), (ms(minimum), true)] {
            let mut fixture = Fixture::with_windows(1);
            if let Some(max_wait) = max_wait {
                fixture.record_timeout(ms(max_wait));
            }
            fixture.run_window(duration, MIN_ARRIVALS, 0);
            // Losses count only after the end of the second window.
            let loss_count = fixture.record_losses_until_overload();
            assert_eq!(loss_count.is_some(), has_ended, "max_wait {max_wait:?}, {duration:?}");
        }
    }
}

#[test]
fn a_window_counts_if_it_has_four_arrivals_within_a_minute() {
    for (duration, arrival_count, is_counted) in
        [(WINDOW, 3, false), (ms(60_000), 4, true), (ms(60_000) + NANOSECOND, 4, false)]
    {
        let mut fixture = Fixture::with_windows(1);
        fixture.run_window(duration, arrival_count, 0);
        let loss_count = fixture.record_losses_until_overload();
        assert_eq!(loss_count.is_some(), is_counted, "{arrival_count} arrivals in {duration:?}");
    }
}

#[test]
fn a_burst_that_the_shard_receives_slowly_is_not_an_overload() {
    let mut fixture = Fixture::with_windows(0);
    for _ in 0..50 {
        fixture.now = fixture.now + WINDOW;
        fixture.queue.total_length += 100;
        fixture.detector.record_arrival(&fixture.queue, fixture.now);
    }
    assert_eq!(fixture.record_losses_until_overload(), None);
}

#[test]
fn losses_are_an_overload_only_while_arrivals_keep_pace_with_leases() {
    // The lease count and the queue length of a window with 6 arrivals, which is 3/4 of 8.
    let (paced, slow, empty) = ((8, 1), (9, 1), (8, 0));
    for (windows, is_sustained) in [
        (&[paced][..], false),
        (&[paced, paced], true),
        (&[slow, slow], false),
        (&[empty, empty], false),
        (&[paced, paced, slow], false),
        (&[paced, paced, paced, paced, slow, slow], true),
        (&[paced, paced, paced, paced, paced, slow, slow, slow], false),
    ] {
        let mut fixture = Fixture::with_windows(0);
        for &(lease_count, length) in windows {
            fixture.queue.total_length = length;
            fixture.run_window(WINDOW, 6, lease_count);
        }
        assert_eq!(fixture.record_losses_until_overload().is_some(), is_sustained, "{windows:?}");
    }
}

#[test]
fn losses_are_not_an_overload_after_three_windows_without_arrivals() {
    for (delay, expected) in [(3 * WINDOW - NANOSECOND, Some(2)), (3 * WINDOW, None)] {
        let mut fixture = Fixture::with_windows(2);
        fixture.now = fixture.now + delay;
        assert_eq!(fixture.record_losses_until_overload(), expected, "{delay:?}");
    }
}

#[test]
fn an_overload_needs_two_losses_and_an_eighth_of_the_arrivals() {
    for (arrival_count, expected) in [(4, 2), (23, 2), (24, 3), (80, 10)] {
        let mut fixture = Fixture::with_windows(1);
        fixture.run_window(WINDOW, arrival_count, 0);
        assert_eq!(fixture.record_losses_until_overload(), Some(expected), "{arrival_count}");
    }
}

#[test]
fn three_windows_of_growth_beyond_random_variation_are_an_overload() {
    for (lengths, lease_count, expected) in [
        // The threshold is 32 plus a quarter of the lowest length: 42.
        (&[40, 50, 60, 82][..], 0, false),
        (&[40, 50, 60, 83], 0, true),
        (&[100, 40, 50, 60, 83], 0, true),
        // An empty queue is not a baseline.
        (&[0, 40, 50, 60], 0, false),
        // The windows must be consecutive.
        (&[40, 100, 100, 200, 300], 0, false),
        (&[40, 100, 100, 200, 300, 400], 0, true),
        // 3 shards lease 144 times in the 3 windows of growth, so the threshold is 8 * 12.
        (&[40, 40, 50, 60, 136], 16, false),
        (&[40, 40, 50, 60, 137], 16, true),
    ] {
        let mut fixture = Fixture::with_windows(0);
        fixture.run_windows(lengths, lease_count);
        assert_eq!(fixture.is_overloaded(), expected, "{lengths:?}");
    }
}

#[test]
fn refused_requests_count_as_growth() {
    for (refusal_counts, expected) in [([0, 10, 10, 22], false), ([0, 10, 10, 23], true)] {
        let mut fixture = Fixture::with_windows(0);
        for refusal_count in refusal_counts {
            (0..refusal_count).for_each(|_| fixture.detector.record_refusal());
            fixture.run_windows(&[40], 0);
        }
        assert_eq!(fixture.is_overloaded(), expected, "{refusal_counts:?}");
    }
}

#[test]
fn growth_counts_after_a_wait_of_one_second_and_of_three_service_times() {
    for (service_time, minimum) in [(ms(10), ms(1000)), (ms(500), ms(1500))] {
        for (oldest_wait, expected) in [(minimum - NANOSECOND, false), (minimum, true)] {
            let mut fixture = Fixture::with_windows(0);
            (fixture.queue.service_time, fixture.queue.oldest_wait) = (service_time, oldest_wait);
            fixture.run_windows(&[100, 200, 300, 400], 0);
            assert_eq!(fixture.is_overloaded(), expected, "{oldest_wait:?}");
        }
    }
}

#[test]
fn an_overload_lasts_eight_windows_and_eight_maximum_waits_within_1_to_60_s() {
    for (window, max_wait, hold) in
        [(100, 100, 1000), (200, 100, 1600), (100, 500, 4000), (10_000, 100, 60_000)]
    {
        let mut fixture = Fixture::with_windows(1);
        fixture.run_window(ms(window), MIN_ARRIVALS, 0);
        fixture.record_timeout(ms(max_wait));
        fixture.record_timeout(ms(max_wait));
        fixture.assert_overloaded_until(fixture.now + ms(hold));
    }
}

#[test]
fn shedding_prolongs_an_overload_but_does_not_start_one() {
    let mut fixture = Fixture::with_overload(START);
    let shed_at = START + MIN_HOLD - NANOSECOND;
    fixture.detector.record_shed(shed_at);
    let end = shed_at + MIN_HOLD;
    fixture.assert_overloaded_until(end);
    fixture.detector.record_shed(end);
    assert!(!fixture.detector.is_overloaded(end));
}

#[test]
fn losses_and_arrivals_do_not_prolong_an_overload() {
    let mut fixture = Fixture::with_overload(START);
    fixture.detector.record_loss(START + ms(10));
    fixture.run_windows(&[100, 200, 300, 400], 0);
    fixture.assert_overloaded_until(START + MIN_HOLD);
}

#[test]
fn the_maximum_wait_is_the_timeout_less_the_service_time_and_at_least_an_eighth_of_it() {
    for (wait, latency, service_time, expected) in [
        (300, 100, 60, Some(ms(340))),
        (300, 100, 390, Some(ms(50))),
        // The server caused this timeout.
        (100, 300, 60, None),
    ] {
        let mut fixture = Fixture::with_windows(2);
        fixture.detector.record_abandoned(ms(wait), ms(latency), ms(service_time), fixture.now);
        assert_eq!(fixture.detector.get_max_wait(fixture.now), None, "before the overload");
        fixture.record_losses_until_overload().unwrap();
        assert_eq!(fixture.detector.get_max_wait(fixture.now), expected);
    }
}

#[test]
fn a_window_without_losses_discards_the_maximum_wait_outside_an_overload() {
    for (window_count, expected) in [(1, Some(MAX_WAIT)), (2, None)] {
        let mut fixture = Fixture::with_windows(2);
        fixture.record_timeout(MAX_WAIT);
        fixture.run_windows(&vec![10; window_count], 0);
        fixture.record_losses_until_overload().unwrap();
        assert_eq!(fixture.detector.get_max_wait(fixture.now), expected);
    }
    // The overload ends with its tenth window.
    for (window_count, expected) in [(9, Some(MAX_WAIT)), (10, None)] {
        let mut fixture = Fixture::with_overload(START);
        fixture.run_windows(&vec![10; window_count], 0);
        fixture.record_losses_until_overload().unwrap();
        assert_eq!(fixture.detector.get_max_wait(fixture.now), expected);
    }
}

#[test]
fn another_shard_adopts_an_overload_that_began_within_the_hold_time() {
    let signal = Fixture::with_overload(START).detector.signal;
    let peer = Fixture::new(signal.clone(), START + MIN_HOLD - NANOSECOND);
    peer.assert_overloaded_until(peer.now + MIN_HOLD);
    assert_eq!(peer.detector.get_max_wait(peer.now), Some(MAX_WAIT));
    assert!(!Fixture::new(signal, START + MIN_HOLD).is_overloaded());
}

#[test]
fn a_shard_with_little_traffic_does_not_prolong_a_signalled_overload() {
    let began_at = START + Duration::from_secs(21);
    for (age, expected) in [(ms(500), true), (ms(9000), false)] {
        let mut peer = Fixture::new(Arc::default(), START);
        // After this window, its own hold time is the longest.
        peer.run_window(Duration::from_secs(20), MIN_ARRIVALS, 0);
        peer.detector.signal.store(Fixture::with_overload(began_at).detector.signal.load());
        peer.record_arrival_at(began_at + age);
        assert_eq!(peer.is_overloaded(), expected, "{age:?} after the onset");
        peer.record_arrival_at(began_at + age + MIN_HOLD);
        assert!(!peer.is_overloaded(), "a hold time after {age:?}");
    }
}

#[test]
fn an_overload_without_a_maximum_wait_signals_none() {
    let mut fixture = Fixture::with_windows(2);
    fixture.record_losses_until_overload().unwrap();
    let peer = Fixture::new(fixture.detector.signal, fixture.now);
    assert!(peer.is_overloaded());
    assert_eq!(peer.detector.get_max_wait(peer.now), None);
}

#[test]
fn a_trial_starts_at_the_first_multiple_of_5_s_after_eight_windows_of_overload() {
    for (began_at, expected) in [(0, 5000), (4100, 5000), (4200, 10_000)] {
        let mut fixture = Fixture::with_overload(START + ms(began_at));
        fixture.run_until_trial();
        assert_eq!(fixture.now - START, ms(expected), "the overload began at {began_at} ms");
    }
}

#[test]
fn a_trial_fails_when_the_backlog_doubles() {
    // The limit is 2 * (10 waiters + 3 shards + 1) = 28. A shed request counts once for each shard.
    for (length, shed_count, has_failed) in
        [(28, 0, false), (29, 0, true), (13, 5, false), (14, 5, true)]
    {
        let mut fixture = Fixture::with_overload(START);
        fixture.run_until_trial();
        (0..shed_count).for_each(|_| fixture.detector.record_shed(fixture.now));
        fixture.queue.total_length = length;
        fixture.record_arrival_at(fixture.now + ms(10));
        assert_eq!(fixture.is_overloaded(), has_failed, "length {length}, {shed_count} shed");
    }
}

#[test]
fn a_trial_ends_the_overload_when_the_queue_has_no_new_peak_for_the_hold_time() {
    // The length is 10 at the start of the trial, and `length` 50 ms later.
    for (length, service_time, duration) in
        [(9, 0, 1000), (10, 0, 1000), (11, 0, 1050), (10, 3000, 6000)]
    {
        let mut fixture = Fixture::with_overload(START);
        fixture.queue.service_time = ms(service_time);
        fixture.run_until_trial();
        let end = fixture.now + ms(duration);
        fixture.queue.total_length = length;
        fixture.record_arrival_at(fixture.now + ms(50));
        assert_eq!(fixture.detector.get_max_wait(end - NANOSECOND), Some(MAX_WAIT), "{duration}");
        assert_eq!(fixture.detector.get_max_wait(end), None, "{duration}");

        fixture.queue.total_length = 1000;
        fixture.record_arrival_at(end);
        assert!(!fixture.is_overloaded(), "a burst after the trial restarted the overload");
    }
}
