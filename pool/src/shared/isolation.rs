//! Keeps part of the total limit for the routes that answer and hold little.
//!
//! A limit that depends only on the permits held cannot do that: enough hung routes, one after
//! another, would exhaust any reserve. So only a route that is answering can take much of it.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::time::Duration;

use super::{Limits, SharedRoute};
use crate::Time;

/// The reserve is this fraction of the total limit.
const RESERVE_DIVISOR: usize = 4;
/// Within the reserve, an answering route may hold this many times the permits that remain.
const RESPONSIVE_FACTOR: usize = 4;
/// Any other route may hold this fraction of them, and at least one.
const UNRESPONSIVE_DIVISOR: usize = 64;
/// How often a route that is held at its quota checks it again.
pub(crate) const QUOTA_POLL_INTERVAL: Duration = Duration::from_millis(50);

/// How many permits a route may hold while the reserve is in use.
#[derive(Clone, Copy)]
pub(crate) struct Quota {
    pub(crate) current: usize,
    /// Its value directly after a response.
    pub(crate) when_responsive: usize,
}

#[derive(Default)]
pub(crate) struct Isolation {
    is_enabled: AtomicBool,
    /// The permits of the smallest answering route that is held at its quota.
    starved_permit_count: AtomicUsize,
    /// When that figure expires.
    starved_until: AtomicU64,
}

impl Isolation {
    pub(super) fn set_enabled(&self, is_enabled: bool) {
        self.is_enabled.store(is_enabled, Relaxed);
    }

    /// Returns `None` if isolation does not restrict `route`.
    #[inline]
    pub(super) fn get_quota(
        &self,
        limits: &Limits,
        route: &SharedRoute,
        now: Time,
    ) -> Option<Quota> {
        if !self.is_enabled.load(Relaxed) {
            return None;
        }
        let (total, free_count) = (limits.max_total(), limits.count_free_permits());
        // A single route can always reach its own limit.
        let reserve = (total / RESERVE_DIVISOR).min(total.saturating_sub(route.configured_max()));
        if reserve == 0 || free_count > reserve {
            return None;
        }
        let reclaimable_count: usize = limits.reclaimable.iter().map(|n| n.load(Relaxed)).sum();
        let (available, held) = (free_count + reclaimable_count, route.permits.get());
        let outside_reserve = (held + available).saturating_sub(reserve);
        let minimum = outside_reserve.max(available / UNRESPONSIVE_DIVISOR).max(1);
        let when_responsive = minimum.max(available * RESPONSIVE_FACTOR);
        let current = if is_responsive(route, held, now) { when_responsive } else { minimum };
        Some(Quota { current, when_responsive })
    }

    /// Records that an answering route with `permit_count` permits needs more than its quota.
    pub(super) fn record_starvation(&self, permit_count: usize, now: Time) {
        if self.get_starved_permit_count(now).is_none_or(|smallest| permit_count <= smallest) {
            self.starved_permit_count.store(permit_count, Relaxed);
            self.starved_until.store((now + 2 * QUOTA_POLL_INTERVAL).0, Relaxed);
        }
    }

    #[inline]
    pub(super) fn get_starved_permit_count(&self, now: Time) -> Option<usize> {
        (now.0 < self.starved_until.load(Relaxed)).then(|| self.starved_permit_count.load(Relaxed))
    }
}

/// Whether the last response is at most twice as old as the expected time between responses.
fn is_responsive(route: &SharedRoute, permit_count: usize, now: Time) -> bool {
    // Lets the other shards act on a response that this one has seen.
    const MESSAGE_DELAY: Duration = Duration::from_millis(1);
    route.find_max_latency().is_some_and(|latency| {
        let interval = latency / u32::try_from(permit_count.max(1)).unwrap_or(u32::MAX);
        now - route.find_last_response() <= 2 * interval + MESSAGE_DELAY
    })
}

#[cfg(all(test, not(loom)))]
mod tests;
