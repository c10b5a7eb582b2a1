//! Decides when a waiting request is refused: by its lease deadline, or by load shedding.

use std::time::Duration;

use super::overload::QueueSample;
use super::route::Route;
use super::waiters::{Waiter, WaiterTable};
use crate::{Refusal, RequestId, ShedReason, Time};

/// In an overload, an arrival displaces waiters that have waited this long.
const TARGET_WAIT: Duration = Duration::from_millis(100);
/// It leaves this many, so that a slot that becomes free is used at once.
const MIN_QUEUE_LENGTH: usize = 4;
/// A soft lease deadline expires when the route has not answered for this time, and for
/// [`STALL_LATENCIES`] times its latency. It is the slowest first response that a burst survives.
const STALL_TIMEOUT: Duration = Duration::from_secs(10);
const STALL_LATENCIES: u32 = 4;
/// Keeps a pause of the thread from counting as a stall of its connections.
const MIN_STALL_TIME: Duration = Duration::from_millis(20);
/// How often a soft lease deadline that has passed is checked again.
const RECHECK_INTERVAL: Duration = Duration::from_secs(1);

/// The rules for the waiters of one shard.
pub(super) struct Shedder {
    is_enabled: bool,
    shard: usize,
}

impl Shedder {
    pub(super) fn new(is_enabled: bool, shard: usize) -> Self {
        Self { is_enabled, shard }
    }

    /// Whether `route` serves its newest waiter first, which is the most likely to finish in time.
    #[inline]
    pub(super) fn is_lifo(&self, route: &Route, now: Time) -> bool {
        self.is_enabled && route.overload.is_overloaded(now)
    }

    /// The time that a request is expected to need after its lease, with a margin.
    pub(super) fn get_service_time(&self, route: &Route) -> Option<Duration> {
        let local = route.shared.latency(self.shard).mean();
        local.or_else(|| route.shared.find_max_latency()).map(|mean| mean + mean / 4)
    }

    /// When the leases of `route` count as stalled, if this shard gets no response until then.
    #[inline]
    pub(super) fn get_stall_time(&self, route: &Route) -> Option<Time> {
        if !self.is_enabled || route.queue.waiting_count() == 0 || route.shared.shard_count() == 1 {
            return None;
        }
        let timeout = self.get_service_time(route)? * STALL_LATENCIES;
        let since = route.shared.last_response(self.shard).max(route.stalled.detected_at());
        Some(since + timeout.max(MIN_STALL_TIME))
    }

    /// Reports a request that is about to be queued to the route's overload detector.
    pub(super) fn record_arrival(
        &self,
        route: &mut Route,
        waiters: &WaiterTable,
        submitted_at: Time,
        now: Time,
    ) {
        let oldest = route.queue.oldest_waiting().map(|request| &waiters[request]);
        let oldest = oldest.filter(|waiter| !waiter.has_hard_lease_deadline());
        let sample = QueueSample {
            submitted_at,
            total_length: route.shared.waiters.get(),
            oldest_wait: oldest.map_or(Duration::ZERO, |waiter| now - waiter.queued_at),
            service_time: self.get_service_time(route).unwrap_or_default(),
            shard_count: route.shared.shard_count(),
        };
        route.overload.record_arrival(&sample, now);
    }

    /// Returns the oldest waiter, if an arrival displaces it from an overloaded queue.
    pub(super) fn find_surplus(
        &self,
        route: &Route,
        waiters: &WaiterTable,
        now: Time,
    ) -> Option<RequestId> {
        let is_long = self.is_lifo(route, now) && route.unclaimed_count() >= MIN_QUEUE_LENGTH;
        let oldest = route.queue.oldest_waiting().filter(|_| is_long);
        oldest.filter(|&request| now - waiters[request].queued_at >= TARGET_WAIT)
    }

    /// Returns a waiter at either end of the queue that can no longer finish in time.
    #[inline]
    pub(super) fn find_late(
        &self,
        route: &Route,
        waiters: &WaiterTable,
        now: Time,
    ) -> Option<(RequestId, Refusal)> {
        let oldest = route.queue.oldest_waiting().filter(|_| self.is_enabled)?;
        let newest = route.queue.newest_waiting().filter(|_| self.is_lifo(route, now));
        // A request that has just arrived may still find a permit.
        let has_waited = |&request: &RequestId| waiters[request].queued_at < now;
        [Some(oldest), newest].into_iter().flatten().filter(has_waited).find_map(|request| {
            let (shed_at, reason) = self.get_shed_time(route, &waiters[request], now);
            (shed_at <= now).then_some((request, Refusal::Shed(reason)))
        })
    }

    /// When `waiter` is shed, by the current estimates.
    pub(super) fn get_shed_time(
        &self,
        route: &Route,
        waiter: &Waiter,
        now: Time,
    ) -> (Time, ShedReason) {
        let mut earliest = (Time::NEVER, ShedReason::Deadline);
        if !self.is_enabled {
            return earliest;
        }
        if waiter.deadline != Time::NEVER
            && let Some(service_time) = self.get_service_time(route)
        {
            // Any request may wait for an eighth of its timeout, as it may be faster than the mean.
            let minimum = waiter.queued_at + (waiter.deadline - waiter.queued_at) / 8;
            earliest.0 = minimum.max(waiter.deadline - service_time);
        }
        match route.overload.get_max_wait(now).map(|max_wait| waiter.queued_at + max_wait) {
            Some(shed_at) if shed_at < earliest.0 => (shed_at, ShedReason::StandingQueue),
            _ => earliest,
        }
    }

    /// Returns when to check `waiter` again, or why it is refused now. `last_response` is the time
    /// of this shard's last response on any route.
    pub(super) fn check_waiter(
        &self,
        route: &Route,
        waiter: &Waiter,
        last_response: Time,
        now: Time,
    ) -> Result<Time, Refusal> {
        let mut check_at = waiter.lease_deadline;
        if check_at <= now {
            let is_standing = !self.is_enabled && route.overload.is_overloaded(now);
            if !waiter.is_lease_deadline_soft || is_standing {
                return Err(Refusal::LeaseTimeout);
            }
            // A route with no permit waits for the other routes.
            let has_permit = route.shared.permits.get() > 0;
            let progress =
                if has_permit { route.shared.find_last_response() } else { last_response };
            let service_time = self.get_service_time(route).unwrap_or_default();
            let timeout = STALL_TIMEOUT.max(service_time * STALL_LATENCIES);
            check_at = (progress.max(waiter.queued_at) + timeout).min(now + RECHECK_INTERVAL);
        }
        match self.get_shed_time(route, waiter, now) {
            _ if check_at <= now => Err(Refusal::LeaseTimeout),
            (shed_at, reason) if shed_at <= now => Err(Refusal::Shed(reason)),
            (shed_at, _) => Ok(shed_at.min(check_at)),
        }
    }
}

#[cfg(all(test, not(loom)))]
mod tests;
