use super::*;

const START: Time = Time(1_000_000_000);
const NANOSECOND: Duration = Duration::from_nanos(1);

fn create_ejected(rng: &mut Rng) -> Ejection {
    let ejection = Ejection::default();
    ejection.eject(rng, START);
    ejection
}

/// Checks that one probe is due `seconds` after `since`, less at most a fifth, and claims it.
#[track_caller]
fn claim_probe_after(ejection: &Ejection, rng: &mut Rng, since: Time, seconds: u64) -> Time {
    let pause = Duration::from_secs(seconds);
    let too_early = since + pause * 4 / 5 - NANOSECOND;
    let claims = [too_early, since + pause, since + pause];
    assert_eq!(claims.map(|now| ejection.try_claim_probe(rng, now)), [false, true, false]);
    since + pause
}

#[test]
fn a_slow_response_scores_two_unless_it_is_concurrent_with_the_previous_one() {
    // The first response arrives at 20, and the second at 30.
    for (second_leased_at, expected_failure_count) in [(19, 3), (20, 1), (21, 1)] {
        let ejection = Ejection::default();
        assert!(!ejection.record_slow_response(Time(10), Time(20)));
        assert!(!ejection.record_slow_response(Time(second_leased_at), Time(30)));
        let failure_count = (1..9).find(|_| ejection.record_failure());
        assert_eq!(failure_count, Some(expected_failure_count), "leased at {second_leased_at}");
    }
}

#[test]
fn only_a_request_that_was_leased_during_an_ejection_ends_it() {
    let ejection = create_ejected(&mut Rng::with_seed(0));
    let now = START + Duration::from_secs(1);
    ejection.record_success(START - NANOSECOND, now);
    assert!(ejection.is_ejected());
    ejection.record_success(START, now);
    assert!(!ejection.is_ejected());
    assert_eq!(ejection.reinstated_at(), now);
}

#[test]
fn probes_follow_after_1_3_and_9_seconds_and_then_every_22() {
    for mut rng in (0..20).map(Rng::with_seed) {
        let ejection = create_ejected(&mut rng);
        let mut now = START;
        for seconds in [1, 3, 9, 22, 22, 22] {
            now = claim_probe_after(&ejection, &mut rng, now, seconds);
        }
    }
}

#[test]
fn another_ejection_within_10_seconds_continues_with_the_next_pause() {
    let interval = Duration::from_secs(10);
    for (elapsed, expected_seconds) in [(interval - NANOSECOND, 3), (interval, 1)] {
        let mut rng = Rng::with_seed(0);
        let ejection = create_ejected(&mut rng);
        ejection.record_success(START, START);
        ejection.eject(&mut rng, START + elapsed);
        claim_probe_after(&ejection, &mut rng, START + elapsed, expected_seconds);
    }
}
