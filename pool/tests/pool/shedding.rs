//! The events of a queue that count as evidence of an overload, and when a waiter is shed.

use std::time::Duration;

use ringfetch_pool::ConnectionState::Active;
use ringfetch_pool::RequestOutcome::Success;
use ringfetch_pool::{AcquireOptions, PoolOptions, Refusal, ShedReason, Time};

use crate::simulator::RequestOutcome::{Refused, Served};
use crate::simulator::Simulator;

const LATENCY: Duration = Duration::from_millis(8);
/// 1.25 times [`LATENCY`].
const SERVICE_TIME: Duration = Duration::from_millis(10);
/// The overload detector's window.
const WINDOW: Duration = Duration::from_millis(100);

/// Route `a` has a known latency, and its only permit is leased.
fn create_simulator() -> Simulator {
    let options = PoolOptions { load_shedding: true, ..PoolOptions::default() };
    let mut simulator = Simulator::new(1, 1, 1, 100).with_options(options);
    simulator.submit_request(0, "a");
    simulator.run_until_quiescent();
    simulator.record_outcome(simulator.find_socket(Active).unwrap(), Success, LATENCY);
    simulator
}

/// Queues requests in three consecutive windows, which is sustained traffic.
fn submit_sustained_traffic(simulator: &mut Simulator) {
    for elapsed in [Duration::ZERO, WINDOW, WINDOW] {
        simulator.advance_time(elapsed);
        simulator.submit_requests(0, "a", 4);
    }
}

/// Whether the newest waiter is served first.
fn probe_overload(simulator: &mut Simulator) -> bool {
    let newest = simulator.submit_requests(0, "a", 2)[1];
    simulator.finish_request();
    simulator.get_outcome(newest) == Served
}

#[test]
fn only_the_loss_of_the_oldest_waiter_is_evidence_of_an_overload() {
    for (older_count, expected) in [(0, true), (1, false)] {
        for is_cancelled in [false, true] {
            let mut simulator = create_simulator();
            simulator.submit_requests(0, "a", older_count);
            let lost = [250, 260].map(|timeout_ms| {
                let deadline = simulator.now + Duration::from_millis(timeout_ms);
                let options = AcquireOptions { deadline, ..AcquireOptions::default() };
                simulator.submit_with_options(0, "a", options)
            });
            submit_sustained_traffic(&mut simulator);
            match is_cancelled {
                true => lost.into_iter().for_each(|request| simulator.cancel_request(request)),
                false => simulator.advance_time(WINDOW),
            }
            let is_overloaded = probe_overload(&mut simulator);
            assert_eq!(is_overloaded, expected, "{older_count} older, cancelled: {is_cancelled}");
        }
    }
}

#[test]
fn a_lease_timeout_counts_as_growth_of_the_queue_but_a_shed_waiter_does_not() {
    for is_lease_timeout in [false, true] {
        let mut simulator = create_simulator();
        simulator.submit_request(0, "a");
        // Growth counts from 32 requests, once the oldest waiter has waited for 1 s.
        for _ in 0..12 {
            let (deadline, default) = (simulator.now + WINDOW / 2, AcquireOptions::default());
            let options = match is_lease_timeout {
                true => AcquireOptions { lease_deadline: deadline, ..default },
                false => AcquireOptions { deadline, ..default },
            };
            (0..5).for_each(|_| _ = simulator.submit_with_options(0, "a", options));
            simulator.advance_time(WINDOW);
        }
        assert_eq!(probe_overload(&mut simulator), is_lease_timeout);
    }
}

#[test]
fn in_an_overload_a_new_request_sheds_two_waiters_and_a_resent_one_sheds_none() {
    for (is_resend, expected) in [(false, 2), (true, 0)] {
        let mut simulator = create_simulator();
        let lost = simulator.submit_requests(0, "a", 2);
        submit_sustained_traffic(&mut simulator);
        lost.into_iter().for_each(|request| simulator.cancel_request(request));
        let options = AcquireOptions { is_resend, ..AcquireOptions::default() };
        simulator.submit_with_options(0, "a", options);
        let shed = Refused(Refusal::Shed(ShedReason::StandingQueue));
        assert_eq!(simulator.count_outcomes(shed), expected);
    }
}

#[test]
fn a_released_connection_skips_a_late_waiter_whose_timer_is_not_handled_yet() {
    let shed = Refused(Refusal::Shed(ShedReason::Deadline));
    for (remaining, expected) in [(SERVICE_TIME * 11 / 10, Served), (SERVICE_TIME, shed)] {
        let mut simulator = create_simulator();
        let deadline = Time::ZERO + Duration::from_secs(1);
        let options = AcquireOptions { deadline, ..AcquireOptions::default() };
        let request = simulator.submit_with_options(0, "a", options);
        simulator.now = deadline - remaining;
        simulator.finish_request();
        assert_eq!(
            (simulator.get_outcome(request), simulator.get_occupancy().pending),
            (expected, 0)
        );
    }
}
