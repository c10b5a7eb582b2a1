use std::collections::BTreeMap;
use std::iter::Sum;
use std::net::SocketAddr;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::time::Duration;

use crossbeam_utils::CachePadded;

use super::adaptive::AdaptiveLimit;
use super::{
    Demand, EndpointSnapshot, LatencyGauge, Limits, OverloadSignal, PermitCounter, SampleBatch,
    SharedEndpoint,
};
use crate::sync::AtomicUsize;
use crate::{RequestOutcome, Time};

/// What a shard holds for a route.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Occupancy {
    /// Requests that hold a slot.
    pub leased: usize,
    /// Idle connections that can be leased.
    pub available: usize,
    /// Dials in progress.
    pub connecting: usize,
    /// Requests that count against the waiter limits.
    pub pending: usize,
    /// Open connections: active, idle or draining.
    pub open: usize,
}

impl Sum for Occupancy {
    fn sum<I: Iterator<Item = Self>>(parts: I) -> Self {
        parts.fold(Self::default(), |a, b| Self {
            leased: a.leased + b.leased,
            available: a.available + b.available,
            connecting: a.connecting + b.connecting,
            pending: a.pending + b.pending,
            open: a.open + b.open,
        })
    }
}

/// One route, as [`Limits::snapshot`] saw it.
#[derive(Clone, Debug)]
pub struct RouteSnapshot {
    /// The route's key.
    pub key: Arc<str>,
    /// Its maximum of connections, and of requests in flight.
    pub max: usize,
    /// The limit in effect, which is at most `max`, if it is adaptive.
    pub adaptive_limit: Option<usize>,
    /// What each shard holds.
    pub shards: Vec<Occupancy>,
    /// Its endpoints, ordered by address.
    pub endpoints: Vec<EndpointSnapshot>,
}

/// The client-wide record of a route. It lives while a pool or a message refers to it.
pub(crate) struct SharedRoute {
    pub(crate) key: Arc<str>,
    /// Identifies the route in an atomic integer.
    pub(crate) serial: u64,
    pub(crate) permits: PermitCounter,
    pub(crate) waiters: PermitCounter,
    pub(crate) demand: Demand,
    /// Zero while the route follows `max_per_route`.
    own_max: AtomicUsize,
    pub(crate) adaptive_limit: AdaptiveLimit,
    pub(crate) overload_signal: Arc<OverloadSignal>,
    /// Whether a waiter is held at the isolation quota until the route's next response.
    awaits_response: AtomicBool,
    endpoints: Mutex<BTreeMap<SocketAddr, Weak<SharedEndpoint>>>,
    /// Each is written by its shard alone.
    gauges: Box<[CachePadded<Gauges>]>,
    limits: Arc<Limits>,
}

#[derive(Default)]
struct Gauges {
    leased: AtomicUsize,
    available: AtomicUsize,
    spare_permits: AtomicUsize,
    connecting: AtomicUsize,
    pending: AtomicUsize,
    open: AtomicUsize,
    has_abandoned_dial: AtomicBool,
    last_response: AtomicU64,
    latency: LatencyGauge,
    /// The serial number of the endpoint that these gauges also stand for, or 0.
    sole_endpoint: AtomicU64,
}

impl SharedRoute {
    pub(super) fn new(limits: Arc<Limits>, key: Arc<str>) -> Self {
        let shard_count = limits.shard_count();
        Self {
            key,
            serial: limits.next_serial.fetch_add(1, Relaxed),
            permits: PermitCounter::default(),
            waiters: PermitCounter::default(),
            demand: Demand::new(shard_count),
            own_max: 0.into(),
            adaptive_limit: AdaptiveLimit::default(),
            overload_signal: Arc::default(),
            awaits_response: false.into(),
            endpoints: Mutex::default(),
            gauges: (0..shard_count).map(|_| CachePadded::default()).collect(),
            limits,
        }
    }

    /// The route's limit in effect.
    #[inline]
    pub(crate) fn max(&self) -> usize {
        self.configured_max().min(self.adaptive_limit.get())
    }

    #[inline]
    pub(super) fn configured_max(&self) -> usize {
        match self.own_max.load(SeqCst) {
            0 => self.limits.max_per_route.load(SeqCst),
            own => own,
        }
    }

    /// How many permits the route may hold after acquiring one: its limit, or its isolation quota.
    #[inline]
    pub(crate) fn get_allowance(&self, now: Time) -> usize {
        let quota = self.limits.isolation.get_quota(&self.limits, self, now);
        self.max().min(quota.map_or(usize::MAX, |quota| quota.current))
    }

    /// How many more permits the route may acquire, apart from the total limit.
    #[inline]
    pub(crate) fn count_free_permits(&self, now: Time) -> usize {
        self.get_allowance(now).saturating_sub(self.permits.get())
    }

    /// Whether the route holds more than its isolation quota.
    pub(crate) fn is_over_quota(&self, now: Time) -> bool {
        let quota = self.limits.isolation.get_quota(&self.limits, self, now);
        quota.is_some_and(|quota| self.permits.get() > quota.current)
    }

    /// Records that a request waits, and returns whether the isolation quota may be the cause.
    #[inline]
    pub(crate) fn record_wait(&self, now: Time) -> bool {
        let isolation = &self.limits.isolation;
        let Some(quota) = isolation.get_quota(&self.limits, self, now) else { return false };
        let held = self.permits.get();
        if (quota.current..self.max()).contains(&held) {
            if held < quota.when_responsive {
                self.awaits_response.store(true, Relaxed);
            } else if quota.current == quota.when_responsive {
                isolation.record_starvation(held, now);
            }
        }
        held < self.max()
    }

    /// Whether the route should give up a permit, for a much smaller one that is at its quota.
    #[inline]
    pub(crate) fn should_yield_permit(&self, now: Time) -> bool {
        let starved = self.limits.isolation.get_starved_permit_count(now);
        starved.is_some_and(|count| self.permits.get() > count + count / 4 + 2)
            && self.is_over_quota(now)
    }

    /// Returns whether the route's waiters may now acquire more permits.
    #[inline]
    pub(crate) fn record_outcome(
        &self,
        shard: usize,
        outcome: RequestOutcome,
        latency: Duration,
        now: Time,
    ) -> bool {
        let gauges = &self.gauges[shard];
        gauges.latency.record(outcome, latency);
        if outcome.is_abandoned() {
            return false;
        }
        gauges.last_response.store(now.0, Relaxed);
        self.awaits_response.load(Relaxed) && self.awaits_response.swap(false, Relaxed)
    }

    /// Passes a request's latency to the adaptive limit, and returns whether the limit has risen.
    pub(crate) fn adapt_limit(
        &self,
        batch: &mut SampleBatch,
        is_timeout: bool,
        latency: Duration,
        now: Time,
    ) -> bool {
        self.adaptive_limit.record(batch, is_timeout, latency, now)
            && self.adaptive_limit.flush(batch, self.permits.get(), self.configured_max(), now)
    }

    #[inline]
    pub(crate) fn latency(&self, shard: usize) -> &LatencyGauge {
        &self.gauges[shard].latency
    }

    /// The highest mean latency of any shard.
    pub(crate) fn find_max_latency(&self) -> Option<Duration> {
        self.gauges.iter().filter_map(|gauges| gauges.latency.mean()).max()
    }

    #[inline]
    pub(crate) fn last_response(&self, shard: usize) -> Time {
        Time(self.gauges[shard].last_response.load(Relaxed))
    }

    /// The time of the last response on any shard.
    pub(crate) fn find_last_response(&self) -> Time {
        (0..self.shard_count()).map(|shard| self.last_response(shard)).max().unwrap_or_default()
    }

    #[inline]
    pub(crate) fn shard_count(&self) -> usize {
        self.gauges.len()
    }

    /// Returns the only live record of the endpoint at `address`.
    pub(crate) fn get_or_insert_endpoint(&self, address: SocketAddr) -> Arc<SharedEndpoint> {
        let mut endpoints = self.endpoints.lock().unwrap_or_else(PoisonError::into_inner);
        endpoints.get(&address).and_then(Weak::upgrade).unwrap_or_else(|| {
            // Amortizes the removal of dropped records.
            if endpoints.len().is_power_of_two() {
                endpoints.retain(|_, endpoint| endpoint.strong_count() > 0);
            }
            let serial = self.limits.next_serial.fetch_add(1, Relaxed) + 1;
            let endpoint = Arc::new(SharedEndpoint::new(address, serial, self.shard_count()));
            endpoints.insert(address, Arc::downgrade(&endpoint));
            endpoint
        })
    }

    /// Makes the gauges of `shard` count for `endpoint` too.
    pub(crate) fn set_sole_endpoint(&self, shard: usize, endpoint: &SharedEndpoint) {
        let gauges = &self.gauges[shard];
        if gauges.sole_endpoint.swap(endpoint.serial, Relaxed) != endpoint.serial {
            gauges.latency.take_request_count();
        }
    }

    /// Reverses [`set_sole_endpoint`](Self::set_sole_endpoint). `endpoint` keeps its figures.
    pub(crate) fn clear_sole_endpoint(&self, shard: usize, endpoint: &SharedEndpoint) {
        self.gauges[shard].sole_endpoint.store(0, Relaxed);
        endpoint.latency(shard).absorb(self.latency(shard));
    }

    /// Stores only the gauges that a lease or a release changes.
    #[inline]
    pub(crate) fn publish_usage(
        &self,
        shard: usize,
        leased: usize,
        available: usize,
        spare_permits: usize,
    ) {
        let gauges = &self.gauges[shard];
        gauges.leased.store(leased, Relaxed);
        gauges.available.store(available, Relaxed);
        gauges.spare_permits.store(spare_permits, Relaxed);
    }

    #[inline]
    pub(crate) fn publish(&self, shard: usize, occupancy: Occupancy, spare_permits: usize) {
        self.publish_usage(shard, occupancy.leased, occupancy.available, spare_permits);
        let gauges = &self.gauges[shard];
        gauges.connecting.store(occupancy.connecting, Relaxed);
        gauges.pending.store(occupancy.pending, Relaxed);
        gauges.open.store(occupancy.open, Relaxed);
    }

    pub(crate) fn publish_abandoned_dial(&self, shard: usize, has_abandoned_dial: bool) {
        self.gauges[shard].has_abandoned_dial.store(has_abandoned_dial, Relaxed);
    }

    /// The route's requests on `shard` that hold a waiter permit.
    pub(crate) fn count_pending(&self, shard: usize) -> usize {
        self.gauges[shard].pending.load(Relaxed)
    }

    /// The idle connections and spare permits that `shard` has for this route, and 1 more if it
    /// has an abandoned dial.
    #[inline]
    pub(crate) fn count_reclaimable(&self, shard: usize) -> usize {
        let gauges = &self.gauges[shard];
        let dial_count = usize::from(gauges.has_abandoned_dial.load(Relaxed));
        gauges.available.load(Relaxed) + gauges.spare_permits.load(Relaxed) + dial_count
    }

    pub(crate) fn has_open_connection(&self) -> bool {
        self.gauges.iter().any(|gauges| gauges.open.load(Relaxed) > 0)
    }

    fn load_occupancy(&self, shard: usize) -> Occupancy {
        let gauges = &self.gauges[shard];
        Occupancy {
            leased: gauges.leased.load(Relaxed),
            available: gauges.available.load(Relaxed),
            connecting: gauges.connecting.load(Relaxed),
            pending: gauges.pending.load(Relaxed),
            open: gauges.open.load(Relaxed),
        }
    }

    /// False for a route that shards keep only for what they have learned about it.
    pub(super) fn is_in_use(&self) -> bool {
        self.permits.get() > 0 || !self.demand.is_empty()
    }

    pub(super) fn snapshot(&self) -> RouteSnapshot {
        let endpoints = self.endpoints.lock().unwrap_or_else(PoisonError::into_inner).clone();
        let endpoints = endpoints.values().filter_map(Weak::upgrade);
        RouteSnapshot {
            key: self.key.clone(),
            max: self.configured_max(),
            adaptive_limit: (self.adaptive_limit.get() != usize::MAX).then(|| self.max()),
            shards: (0..self.gauges.len()).map(|shard| self.load_occupancy(shard)).collect(),
            endpoints: endpoints.map(|endpoint| self.snapshot_endpoint(&endpoint)).collect(),
        }
    }

    fn snapshot_endpoint(&self, endpoint: &SharedEndpoint) -> EndpointSnapshot {
        let shards = self.gauges.iter();
        let shards = shards.filter(|gauges| gauges.sole_endpoint.load(Relaxed) == endpoint.serial);
        endpoint
            .snapshot(shards.map(|g| (g.leased.load(Relaxed), g.open.load(Relaxed), &g.latency)))
    }

    pub(super) fn set_own_max(&self, max: usize) {
        self.own_max.store(max, SeqCst);
    }

    /// Does not overwrite a value that was set concurrently.
    pub(super) fn init_own_max(&self, max: usize) {
        let _ = self.own_max.compare_exchange(0, max, SeqCst, SeqCst);
    }
}

impl Drop for SharedRoute {
    fn drop(&mut self) {
        self.limits.remove_route(&self.key);
    }
}

#[cfg(all(test, not(loom)))]
mod tests;
