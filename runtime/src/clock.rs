use std::time::Instant;

use ringfetch_pool::Time;

/// The monotonic clock, counted from when the client was built.
#[derive(Clone, Copy)]
pub(crate) struct Clock(Instant);

impl Clock {
    pub(crate) fn start() -> Self {
        Self(Instant::now())
    }

    pub(crate) fn now(self) -> Time {
        #[cfg(test)]
        if let Some(now) = crate::simulation::time::simulated() {
            return now;
        }
        self.time_of(Instant::now())
    }

    pub(crate) fn time_of(self, instant: Instant) -> Time {
        Time::ZERO + instant.saturating_duration_since(self.0)
    }
}
