use super::Status::{Failed, Healthy, Slow};
use super::*;
use crate::RequestOutcome::{Cancelled, Failure, Success, Timeout};

const START: Time = Time(1_000_000_000);
const NANOSECOND: Duration = Duration::from_nanos(1);
/// The slow threshold that a peer provides.
const THRESHOLD: Duration = Duration::from_millis(10);
const SLOW_LATENCY: Duration = THRESHOLD.saturating_add(NANOSECOND);

/// Runs one request after another, each of which ends with the given verdict. The last ends at
/// `START`.
fn create_health(verdicts: &[Status]) -> Health {
    let mut health = Health::default();
    let mut now = START - SLOW_LATENCY * verdicts.len() as u32;
    for &verdict in verdicts {
        health.record_lease(now);
        now = now + SLOW_LATENCY;
        let outcome = if verdict == Failed { Failure } else { Success };
        health.record_outcome(outcome, SLOW_LATENCY, (verdict == Slow).then_some(THRESHOLD), now);
        assert!(health.status() == verdict);
    }
    health
}

/// Leases `lease_count` requests at `START`, and detects their stall `SLOW_LATENCY` later.
fn create_stalled(lease_count: usize) -> Health {
    let mut health = Health::default();
    (0..lease_count).for_each(|_| health.record_lease(START));
    assert_eq!(health.detect_stall(THRESHOLD, START + THRESHOLD), None);
    assert_eq!(health.detect_stall(THRESHOLD, START + SLOW_LATENCY), Some(START));
    health
}

#[test]
fn a_verdict_depends_on_the_outcome_and_on_whether_the_latency_exceeds_the_threshold() {
    for (outcome, latency, expected) in [
        (Success, THRESHOLD, Some(Healthy)),
        (Success, SLOW_LATENCY, Some(Slow)),
        (Cancelled, THRESHOLD, None),
        (Cancelled, SLOW_LATENCY, Some(Slow)),
        (Failure, THRESHOLD, Some(Failed)),
        (Timeout, THRESHOLD, Some(Failed)),
    ] {
        let verdict = Health::default().record_outcome(outcome, latency, Some(THRESHOLD), START);
        assert!(verdict == expected, "{outcome:?} after {latency:?}");
    }
}

#[test]
fn a_request_that_was_leased_before_a_stall_has_had_its_verdict_unless_it_fails() {
    let stalled_at = START + SLOW_LATENCY;
    let now = stalled_at + SLOW_LATENCY;
    for (outcome, leased_at, expected) in [
        (Success, START, None),
        (Cancelled, START, None),
        (Timeout, START, None),
        (Failure, START, Some(Failed)),
        (Timeout, stalled_at, Some(Failed)),
    ] {
        let mut health = create_stalled(2);
        health.record_lease(stalled_at);
        let verdict = health.record_outcome(outcome, now - leased_at, Some(THRESHOLD), now);
        assert!(verdict == expected, "{outcome:?}, leased at {leased_at:?}");
        assert_eq!(health.overdue_count(), if leased_at == START { 1 } else { 2 });
    }
}

#[test]
fn a_response_restarts_the_stall_timer_and_an_abandoned_request_does_not() {
    let now = START + THRESHOLD;
    for (outcome, since) in [(Success, now), (Failure, now), (Cancelled, START), (Timeout, START)] {
        let mut health = Health::default();
        (0..2).for_each(|_| health.record_lease(START));
        health.record_outcome(outcome, THRESHOLD, None, now);
        assert_eq!(health.detect_stall(THRESHOLD, now + SLOW_LATENCY), Some(since), "{outcome:?}");
    }
}

#[test]
fn a_lease_that_ended_with_no_outcome_is_not_a_stall() {
    let mut health = Health::default();
    health.record_lease(START);
    health.limit_unanswered(0);
    assert_eq!(health.detect_stall(THRESHOLD, START + SLOW_LATENCY), None);
}

#[test]
fn two_bad_results_confirm_a_status_and_three_that_end_in_a_failure_are_failing() {
    let cases: [(&[Status], _); _] = [
        (&[Failed], (false, false)),
        (&[Failed, Healthy, Failed], (false, false)),
        (&[Failed, Failed], (true, false)),
        (&[Slow, Slow], (true, false)),
        (&[Slow, Slow, Slow], (true, false)),
        (&[Slow, Slow, Failed], (true, true)),
        (&[Failed; 4], (true, true)),
    ];
    for (index, (verdicts, expected)) in cases.into_iter().enumerate() {
        let health = create_health(verdicts);
        assert_eq!((health.is_confirmed(), health.is_failing()), expected, "case {index}");
    }
}

#[test]
fn a_stall_is_confirmed_if_it_delays_two_requests() {
    assert_eq!([1, 2].map(|lease_count| create_stalled(lease_count).is_confirmed()), [false, true]);
}

#[test]
fn concurrent_slow_responses_are_one_bad_result() {
    let mut health = create_health(&[Slow]);
    health.record_outcome(Success, SLOW_LATENCY, Some(THRESHOLD), START + THRESHOLD);
    assert!(!health.is_confirmed());
}

#[test]
fn the_slow_threshold_is_three_times_a_healthy_peak_latency_plus_2_ms() {
    let mut health = Health::default();
    assert_eq!(health.get_slow_threshold(START), None);
    // A lower sample moves the peak by 1/32 of the difference.
    for (latency_ms, peak_ms) in [(10, 10), (65, 65), (1, 63)] {
        health.record_outcome(Success, Duration::from_millis(latency_ms), None, START);
        assert_eq!(health.get_slow_threshold(START), Some(Duration::from_millis(3 * peak_ms + 2)));
    }
    // The wait for a response counts as a latency.
    health.record_lease(START);
    let now = START + Duration::from_millis(100);
    assert_eq!(health.get_slow_threshold(now), Some(Duration::from_millis(302)));
    health.penalize(Slow, now);
    assert_eq!(health.get_slow_threshold(now), None);
}

#[test]
fn a_reinstatement_clears_only_an_older_status() {
    for (reinstated_at, expected) in [(START, Failed), (START + NANOSECOND, Healthy)] {
        let mut health = create_health(&[Failed, Failed]);
        health.apply_reinstatement(reinstated_at);
        assert!(health.status() == expected, "reinstated at {reinstated_at:?}");
        assert_eq!(health.is_confirmed(), expected == Failed);
    }
}

#[test]
fn each_bad_result_makes_probes_8_times_rarer_down_to_one_in_512_choices() {
    for (failure_count, shard_count, expected) in
        [(1, 1, 8), (2, 1, 64), (3, 1, 512), (1, 3, 24), (3, 3, 512)]
    {
        let mut health = create_health(&vec![Failed; failure_count]);
        let skip_count = (1..1000).find(|_| health.record_skip(shard_count, START));
        assert_eq!(skip_count, Some(expected), "{failure_count} failures, {shard_count} shards");
    }
}

#[test]
fn a_probe_is_due_after_15_seconds_unless_a_request_is_unanswered() {
    let mut health = create_health(&[Failed]);
    let due_at = START + Duration::from_secs(15);
    assert!(!health.record_skip(1, due_at - NANOSECOND));
    assert!(health.record_skip(1, due_at));
    health.record_lease(due_at);
    assert!(!health.record_skip(1, due_at));
}
