//! A request's time limits, and the error for each.

use std::ops::Add;
use std::time::Duration;

use ringfetch_pool::{AcquireOptions, Time};

use crate::config::{Config, LEASE_TIMEOUT, TIMEOUT};
use crate::message::Options;
use crate::{Error, ErrorKind, Phase};

/// How long an upgraded connection that has been dropped may take to send what was written.
const LINGER_TIMEOUT: Duration = Duration::from_secs(5);

/// What can come due for a request.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Timer {
    Total,
    Connect,
    Read,
    Lease,
    /// The server has not answered `Expect: 100-continue`, so the body is sent anyway.
    Continue,
    /// The body of a redirect has not ended, so its head is delivered alone.
    RedirectBody,
    /// A paused body tries again to get memory.
    Memory,
}

/// A duration in nanoseconds, which is half the size of `Duration` and quicker to add.
#[derive(Clone, Copy)]
pub(super) struct Interval(u64);

impl From<Duration> for Interval {
    #[inline]
    fn from(duration: Duration) -> Self {
        Self((Time::ZERO + duration).0)
    }
}

impl From<Interval> for Duration {
    fn from(interval: Interval) -> Self {
        Self::from_nanos(interval.0)
    }
}

impl Add<Interval> for Time {
    type Output = Self;

    #[inline]
    fn add(self, interval: Interval) -> Self {
        Self(self.0.saturating_add(interval.0))
    }
}

/// The request's own values where it has them, and otherwise the client's.
#[derive(Clone, Copy)]
pub(super) struct Timeouts {
    pub(super) lease: Interval,
    is_lease_explicit: bool,
    pub(super) connect: Interval,
    pub(super) read: Interval,
    total: Interval,
    is_total_explicit: bool,
    starts_at_lease: bool,
    /// These are the client's values, which were computed once.
    pub(super) is_default: bool,
    deadline: Time,
}

impl Timeouts {
    pub(super) fn new(options: &Options, config: &Config) -> Self {
        Self {
            lease: options.explicit_lease_timeout(config).unwrap_or(LEASE_TIMEOUT).into(),
            is_lease_explicit: options.explicit_lease_timeout(config).is_some(),
            connect: options.connect_timeout(config).into(),
            read: options.read_timeout(config).into(),
            total: options.timeout(config).into(),
            is_total_explicit: options.explicit_timeout(config).is_some(),
            starts_at_lease: options.timeout_from_lease,
            is_default: !has_overrides(options),
            deadline: Time::NEVER,
        }
    }

    /// Starts a request's timeouts from these defaults. `deadline` is that of an earlier hop.
    #[inline]
    pub(super) fn start(
        self,
        options: &Options,
        config: &Config,
        started: Time,
        deadline: Option<Time>,
    ) -> Self {
        let timeouts = if has_overrides(options) { Self::new(options, config) } else { self };
        let own = if timeouts.starts_at_lease { Time::NEVER } else { started + timeouts.total };
        Self { deadline: deadline.unwrap_or(own), ..timeouts }
    }

    #[inline]
    pub(super) fn deadline(&self) -> Time {
        self.deadline
    }

    /// What the pool needs for a request that begins to wait at `since`.
    #[inline]
    pub(super) fn get_acquire_options(&self, since: Time) -> AcquireOptions {
        AcquireOptions {
            submitted_at: since,
            is_resend: false,
            lease_deadline: since + self.lease,
            is_lease_deadline_soft: !self.is_lease_explicit,
            deadline: self.deadline,
            avoid: None,
        }
    }

    /// The request has a connection or a dial, from which `timeout_from_lease` counts.
    #[inline]
    pub(super) fn handle_lease(&mut self, now: Time) {
        if self.starts_at_lease && self.deadline == Time::NEVER {
            self.deadline = now + self.total;
        }
    }

    /// The default timeout starts again whenever a streamed or large upload makes progress, and ends with
    /// `Time::NEVER` at the head of a streamed response. A timeout that was set never moves.
    pub(super) fn restart_default(&mut self, at: Time) {
        if !self.is_total_explicit {
            self.deadline = self.deadline.max(at + TIMEOUT);
        }
    }

    /// `timeout` covers only the handshake, and only a `read_timeout` that is set applies after it.
    pub(super) fn handle_upgrade(&mut self, options: &Options, config: &Config) {
        self.deadline = Time::NEVER;
        self.read = options.read_timeout.or(config.read_timeout).unwrap_or(Duration::MAX).into();
    }

    pub(super) fn start_linger(&mut self, now: Time) {
        (self.deadline, self.is_total_explicit) = (now + LINGER_TIMEOUT, true);
    }

    pub(super) fn build_error(&self, timer: Timer, phase: Phase, max_lease: Interval) -> Error {
        let (setting, value) = match timer {
            Timer::Connect => ("connect_timeout", self.connect),
            Timer::Read => ("read_timeout", self.read),
            Timer::Lease => ("max_lease", max_lease),
            _ => ("timeout", self.total),
        };
        let value = Duration::from(value);
        let activity = match phase {
            Phase::Build | Phase::Queue => "in the queue for a connection",
            Phase::Dns => "in the DNS look-up",
            Phase::Connect => "connecting",
            Phase::Tls => "in the TLS handshake",
            Phase::Write => "writing the request",
            Phase::FirstByte => "waiting for the response",
            Phase::Body => "reading the body",
        };
        Error::new(ErrorKind::Timeout, format!("timed out {activity} ({setting} = {value:?})"))
    }
}

#[inline]
fn has_overrides(options: &Options) -> bool {
    let Options { timeout, lease_timeout, connect_timeout, read_timeout, .. } = options;
    timeout.is_some() | lease_timeout.is_some() | connect_timeout.is_some() | read_timeout.is_some()
}
