use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use crate::Time;

/// The start of a route's latest overload, as one shard detected it. Without it, the shards that
/// shed first would relieve the route just enough that the others kept their long queues.
#[derive(Clone, Copy)]
pub(crate) struct OverloadOnset {
    pub(crate) began_at: Time,
    /// The hold time on that shard. A shard with little traffic has a much longer one of its own.
    pub(crate) hold: Duration,
    pub(crate) max_wait: Option<Duration>,
}

#[derive(Default)]
pub(crate) struct OverloadSignal {
    began_at: AtomicU64,
    /// In nanoseconds.
    hold: AtomicU64,
    /// In nanoseconds, or 0.
    max_wait: AtomicU64,
}

impl OverloadSignal {
    pub(crate) fn store(&self, onset: OverloadOnset) {
        self.max_wait.store((Time::ZERO + onset.max_wait.unwrap_or_default()).0, Relaxed);
        self.hold.store((Time::ZERO + onset.hold).0, Relaxed);
        self.began_at.store(onset.began_at.0, Relaxed);
    }

    pub(crate) fn load(&self) -> OverloadOnset {
        let max_wait = Duration::from_nanos(self.max_wait.load(Relaxed));
        let max_wait = Some(max_wait).filter(|wait| !wait.is_zero());
        let hold = Duration::from_nanos(self.hold.load(Relaxed));
        OverloadOnset { began_at: Time(self.began_at.load(Relaxed)), hold, max_wait }
    }
}
