//! Chooses a route's endpoints, and decides when a connection is opened or replaced for balance.
//!
//! A request does not wait for a handshake while an acceptable endpoint has a free slot. If the
//! chosen endpoint has none, the request uses another, and a background dial prepares the next one.

use std::time::Duration;

use fastrand::Rng;

use super::connections::Connection;
use super::endpoint::{Endpoint, EndpointId};
use super::endpoint_set::EndpointSet;
use super::health::Status;
use crate::{Balancing, PoolOptions, RequestOutcome, Time};

/// A random choice examines at most this many endpoints.
const MAX_DRAWS: usize = 8;
/// Each request earns one credit, and a dial for balance costs this many.
const DIAL_COST: u32 = 4;
/// The credit below which no such dial starts, so that a few sequential requests cause none.
const MIN_CREDIT: u32 = 8;
const MIN_CONCURRENT_CREDIT: u32 = 1;
const MAX_CREDIT: u32 = 64;
/// After this time with no request, the traffic is not steady, and the credit is lost.
const CREDIT_LIFETIME: Duration = Duration::from_secs(5);
const DIAL_BACKOFF: Duration = Duration::from_secs(1);
/// How often a shard compares the connection counts of all shards, or counts ejected endpoints.
const SURVEY_INTERVAL: Duration = Duration::from_millis(100);
/// With fewer permits than endpoints, a connection moves on after this many leases.
const LEASES_BEFORE_ROTATION: u64 = 64;

/// The endpoints for one request.
#[derive(Clone, Copy)]
pub(super) struct Choice {
    /// An unhealthy endpoint that gets the request if it has a free slot.
    pub(super) probe: Option<EndpointId>,
    pub(super) preferred: EndpointId,
}

/// One route's balancer on one shard. Its set of endpoints must have a candidate.
pub(super) struct Balancer {
    policy: Balancing,
    ejects_outliers: bool,
    rng: Rng,
    /// The index of the next candidate in round robin.
    cursor: usize,
    probe: Option<EndpointId>,
    /// An endpoint that needs a connection, for which no permit was free.
    migration_target: Option<EndpointId>,
    credit: u32,
    last_request_at: Time,
    next_rotation_at: Time,
    next_ejection_at: Time,
}

impl Balancer {
    pub(super) fn new(options: &PoolOptions, mut rng: Rng) -> Self {
        Self {
            policy: options.balancing,
            ejects_outliers: options.outlier_ejection,
            cursor: rng.u16(..).into(),
            rng,
            probe: None,
            migration_target: None,
            credit: 0,
            last_request_at: Time::ZERO,
            next_rotation_at: Time::ZERO,
            next_ejection_at: Time::ZERO,
        }
    }

    /// Chooses for a request, which earns credit.
    pub(super) fn choose(&mut self, set: &mut EndpointSet, now: Time) -> Choice {
        let is_steady = now - self.last_request_at < CREDIT_LIFETIME;
        self.credit = if is_steady { (self.credit + 1).min(MAX_CREDIT) } else { 1 };
        self.last_request_at = now;
        let preferred = self.select_endpoint(set, None, now);
        Choice { probe: self.get_probe(set), preferred }
    }

    /// Chooses a healthy endpoint other than `avoid`.
    pub(super) fn choose_other(
        &mut self,
        set: &mut EndpointSet,
        avoid: EndpointId,
        now: Time,
    ) -> Option<Choice> {
        let preferred = self.select_endpoint(set, Some(avoid), now);
        (preferred != avoid && self.is_eligible(&set[preferred]))
            .then_some(Choice { probe: None, preferred })
    }

    pub(super) fn choose_for_dial(&mut self, set: &mut EndpointSet, now: Time) -> EndpointId {
        let preferred = self.select_endpoint(set, None, now);
        self.get_probe(set).filter(|&id| needs_dial(&set[id], now)).unwrap_or(preferred)
    }

    #[inline]
    fn get_probe(&mut self, set: &EndpointSet) -> Option<EndpointId> {
        self.probe = self.probe.filter(|&id| set.get_listed(id).is_some_and(|e| e.is_probe_due));
        self.probe
    }

    #[inline]
    fn is_eligible(&self, endpoint: &Endpoint) -> bool {
        let ignores_status = self.policy != Balancing::LeastLoaded;
        !endpoint.is_ejected() && (ignores_status || endpoint.health.status() == Status::Healthy)
    }

    /// Draws endpoints until two are eligible, and selects one by the policy.
    pub(super) fn select_endpoint(
        &mut self,
        set: &mut EndpointSet,
        avoid: Option<EndpointId>,
        now: Time,
    ) -> EndpointId {
        let count = set.candidates().len();
        let (start, draw_count) = match self.policy {
            Balancing::LeastLoaded => (self.rng.usize(..count), count.min(MAX_DRAWS)),
            Balancing::RoundRobin => (self.cursor % count, count),
            Balancing::FirstAddress => (0, count),
        };
        let (mut first, mut second, mut least_bad) = (None, None, None::<EndpointId>);
        let mut skipped = None;
        let mut index = start;
        for _ in 0..draw_count {
            let id = set.candidates()[index];
            index = match draw_count < count {
                true => self.rng.usize(..count),
                false if index + 1 == count => 0,
                false => index + 1,
            };
            if Some(id) == avoid || Some(id) == first {
                continue;
            }
            if !self.is_eligible(&set[id]) && !self.review_ineligible(&mut set[id], id, now) {
                let get_rank = |id| (set[id].is_ejected(), set[id].health.status());
                least_bad = least_bad.filter(|&other| get_rank(other) <= get_rank(id)).or(Some(id));
                skipped = Some(id);
            } else if first.is_none() {
                (first, self.cursor) = (Some(id), index);
            } else {
                second = Some(id);
                break;
            }
        }
        let best = match (first, second) {
            (Some(first), Some(second)) => self.compare_endpoints(set, first, second, now),
            _ => first.or(least_bad).unwrap_or(set.candidates()[start]),
        };
        if let Some(skipped) = skipped {
            // A probe may be hanging on it.
            self.detect_stall(set, skipped, best, now);
        }
        // If even the best one fails, all are used, so that none takes the whole load.
        if avoid.is_none() && skipped.is_some() && set[best].health.is_failing() {
            return set.candidates()[self.rng.usize(..count)];
        }
        best
    }

    /// Schedules a probe if one is due. Returns whether the endpoint is eligible again.
    fn review_ineligible(&mut self, endpoint: &mut Endpoint, id: EndpointId, now: Time) -> bool {
        let Endpoint { shared, health, .. } = endpoint;
        let is_due = if shared.ejection.is_ejected() {
            shared.ejection.try_claim_probe(&mut self.rng, now)
        } else {
            health.apply_reinstatement(shared.ejection.reinstated_at());
            if health.status() == Status::Healthy {
                return true;
            }
            health.record_skip(shared.shard_count(), now) && self.probe.is_none()
        };
        if is_due {
            (endpoint.is_probe_due, self.probe) = (true, Some(id));
        }
        false
    }

    #[inline]
    fn compare_endpoints(
        &mut self,
        set: &mut EndpointSet,
        first: EndpointId,
        second: EndpointId,
        now: Time,
    ) -> EndpointId {
        self.detect_stall(set, first, second, now);
        self.detect_stall(set, second, first, now);
        if self.policy != Balancing::LeastLoaded {
            return first;
        }
        let tie_breaker = self.rng.bool();
        let get_cost = |id| (set[id].health.status(), set[id].load(), (id == first) == tie_breaker);
        std::cmp::min_by_key(first, second, |&id| get_cost(id))
    }

    #[inline]
    fn detect_stall(&mut self, set: &mut EndpointSet, id: EndpointId, peer: EndpointId, now: Time) {
        if let Some(threshold) = set[peer].health.get_slow_threshold(now)
            && let Some(since) = set[id].health.detect_stall(threshold, now)
        {
            self.share_verdict(set, id, Status::Slow, since, now);
        }
    }

    /// Whether a connection to `id` is worse than waiting for a new one to `preferred`.
    pub(super) fn is_unusable(
        &self,
        set: &EndpointSet,
        id: EndpointId,
        preferred: EndpointId,
    ) -> bool {
        let (endpoint, preferred) = (&set[id], &set[preferred]);
        if preferred.is_ejected() || preferred.health.status() == Status::Failed {
            return false;
        }
        let is_worse = endpoint.health.status() > preferred.health.status();
        endpoint.is_ejected()
            || (self.policy == Balancing::LeastLoaded && is_worse && endpoint.health.is_confirmed())
    }

    /// Returns the endpoint of `choice` that should get a background dial. `is_concurrent` is
    /// whether the route has other requests in flight on this shard.
    #[inline]
    pub(super) fn find_dial_target(
        &self,
        set: &EndpointSet,
        choice: Choice,
        is_concurrent: bool,
        now: Time,
    ) -> Option<EndpointId> {
        let required = if is_concurrent { MIN_CONCURRENT_CREDIT } else { MIN_CREDIT };
        let may_spread = self.policy != Balancing::FirstAddress && self.credit >= required;
        let preferred = may_spread.then_some(choice.preferred);
        [choice.probe, preferred].into_iter().flatten().find(|&id| needs_dial(&set[id], now))
    }

    /// Makes up for the requests that earned nothing while the route had one endpoint.
    pub(super) fn grant_credit(&mut self, now: Time) {
        (self.credit, self.last_request_at) = (MIN_CREDIT, now);
    }

    pub(super) fn record_background_dial(&mut self) {
        self.credit = self.credit.saturating_sub(DIAL_COST);
    }

    /// Asks for the permit of a connection that is released later, because none is free.
    pub(super) fn request_migration(&mut self, target: EndpointId) {
        self.migration_target = Some(target);
    }

    /// Returns the endpoint to dial in place of `connection`, whose last lease has ended.
    pub(super) fn find_replacement(
        &mut self,
        set: &mut EndpointSet,
        connection: &Connection,
        has_waiter: bool,
        now: Time,
    ) -> Option<EndpointId> {
        let current = connection.endpoint?;
        let requested = self.migration_target.take().filter(|&id| set.get_listed(id).is_some());
        let target = if has_waiter {
            let choice = self.choose(set, now);
            if choice.probe == Some(current) {
                return None;
            } else if self.is_unusable(set, current, choice.preferred) {
                return Some(choice.preferred);
            }
            self.find_dial_target(set, choice, true, now)?
        } else {
            requested.filter(|&id| needs_dial(&set[id], now))?
        };
        let (from, to) = (&set[current], &set[target]);
        let should_move =
            Some(target) == self.probe || self.is_imbalanced(connection, from, to, now);
        should_move.then(|| self.record_background_dial()).and(Some(target))
    }

    /// The counts of all shards decide. Connections that move between shards change each shard's
    /// counts all the time, and a shard may have fewer permits than there are endpoints.
    fn is_imbalanced(
        &mut self,
        connection: &Connection,
        from: &Endpoint,
        to: &Endpoint,
        now: Time,
    ) -> bool {
        let is_excessive = |from_count, to_count| from_count > to_count * 5 / 4 + 1;
        if !is_excessive(from.connection_count(), to.connection_count()) {
            if to.connection_count() > 0 || now < self.next_rotation_at {
                return false;
            }
            self.next_rotation_at = now + SURVEY_INTERVAL;
        }
        let open_count = to.shared.count_open_connections();
        let is_due = || to.shared.is_unused() || connection.lease_count >= LEASES_BEFORE_ROTATION;
        is_excessive(from.shared.count_open_connections(), open_count)
            || (open_count == 0 && is_due())
    }

    pub(super) fn record_outcome(
        &mut self,
        set: &mut EndpointSet,
        id: EndpointId,
        outcome: RequestOutcome,
        latency: Duration,
        now: Time,
    ) {
        let threshold = self.draw_slow_threshold(set, id, now);
        if let Some(verdict) = set[id].health.record_outcome(outcome, latency, threshold, now) {
            self.share_verdict(set, id, verdict, now - latency, now);
        }
    }

    /// Finds the threshold of a random healthy endpoint other than `id`.
    #[inline]
    fn draw_slow_threshold(
        &mut self,
        set: &EndpointSet,
        id: EndpointId,
        now: Time,
    ) -> Option<Duration> {
        let candidates = set.is_balanced().then_some(set.candidates())?;
        let (before, after) = candidates.split_at(self.rng.usize(..candidates.len()));
        let mut peers = after.iter().chain(before).take(MAX_DRAWS).filter(|&&peer| peer != id);
        peers.find_map(|&peer| set[peer].health.get_slow_threshold(now))
    }

    pub(super) fn record_failed_attempt(
        &mut self,
        set: &mut EndpointSet,
        id: EndpointId,
        now: Time,
    ) {
        let endpoint = &mut set[id];
        endpoint.health.penalize(Status::Failed, now);
        (endpoint.is_probe_due, endpoint.dial_backoff_until) = (false, now + DIAL_BACKOFF);
        self.share_verdict(set, id, Status::Failed, now, now);
    }

    /// Updates the shared ejection state. At most half of the candidates are ejected.
    #[inline]
    fn share_verdict(
        &mut self,
        set: &EndpointSet,
        id: EndpointId,
        verdict: Status,
        leased_at: Time,
        now: Time,
    ) {
        let ejection = &set[id].shared.ejection;
        let should_eject = match verdict {
            _ if !self.ejects_outliers => false,
            Status::Healthy => return ejection.record_success(leased_at, now),
            Status::Slow => ejection.record_slow_response(leased_at, now),
            Status::Failed => ejection.record_failure(),
        };
        if should_eject && now >= self.next_ejection_at && set.candidates().contains(&id) {
            let ejected_count = set.candidates().iter().filter(|&&id| set[id].is_ejected()).count();
            match ejected_count < set.candidates().len() / 2 {
                true => ejection.eject(&mut self.rng, now),
                false => self.next_ejection_at = now + SURVEY_INTERVAL,
            }
        }
    }
}

/// Whether `endpoint` has no free slot, and may get another dial for that reason.
#[inline]
fn needs_dial(endpoint: &Endpoint, now: Time) -> bool {
    let lists = &endpoint.connections;
    lists.select_connection(true, false).is_none()
        && lists.dial_count() <= lists.open_count() / 8
        && now >= endpoint.dial_backoff_until
}

#[cfg(all(test, not(loom)))]
mod tests;
