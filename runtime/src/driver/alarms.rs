use std::time::{Duration, Instant};

/// A longer wait just ends early, and its caller waits again.
const LONGEST_WAIT: Duration = Duration::from_secs(3600);
/// How late an alarm may be for a deadline. Without it, reading the clock twice would set a new
/// alarm for every wait on one and the same deadline.
const SLACK: Duration = Duration::from_micros(5);

/// The timers that a driver has set in the kernel, latest first.
///
/// A timer stays set when an event ends the wait, and serves the next waits too. Setting and
/// cancelling a near one for each wait costs as much as a whole request in a virtual machine.
#[derive(Default)]
pub(super) struct Alarms(Vec<Instant>);

impl Alarms {
    /// The timer to set so that a wait ends within `timeout`, unless one that is set will do.
    pub(super) fn needed_for(&mut self, timeout: Duration) -> Option<Duration> {
        let timeout = timeout.clamp(Duration::from_nanos(1), LONGEST_WAIT);
        let due = Instant::now() + timeout;
        self.0.last().is_none_or(|&earliest| due + SLACK < earliest).then(|| {
            self.0.push(due);
            timeout
        })
    }

    pub(super) fn earliest_rang(&mut self) {
        self.0.pop();
    }
}
