//! What a client is doing, read from counters that each shard alone writes.

#[cfg(feature = "metrics")]
mod recorded_counts;
mod resend_counts;
mod shard_status;

use std::fmt;
use std::net::SocketAddr;
use std::time::Duration;

use ringfetch_pool::Occupancy;

use crate::error::named_enum;
use crate::{Driver, Phase, ShedReason};
#[cfg(feature = "metrics")]
pub(crate) use recorded_counts::RecordedCounts;
pub(crate) use shard_status::{Activity, ShardStatus};

/// A client's state and its counts since it was built.
///
/// The shards go on while it is read, so figures of a busy client can be moments apart.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Stats {
    /// The driver in use, which is never [`Driver::Auto`].
    pub driver: Driver,
    /// All routes on all shards.
    pub total: PoolStats,
    /// Each route that has a connection, a dial or a waiter, sorted by name.
    pub routes: Vec<RouteStats>,
    /// Each shard.
    pub shards: Vec<ShardStats>,
    /// The counts of all shards.
    pub counters: Counters,
    /// How long the oldest lease has lasted. One that keeps growing is a stream that is not read.
    pub oldest_lease: Option<Duration>,
    /// Completions that wait for their handler, or whose handler is running.
    pub pending_handlers: usize,
    #[cfg(feature = "metrics")]
    pub(crate) recorded_counts: RecordedCounts,
}

/// Connections and waiters.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct PoolStats {
    /// Requests in flight on a connection. On HTTP/1.1, each has a connection of its own.
    pub leased: usize,
    /// Idle connections.
    pub available: usize,
    /// Dials under way.
    pub connecting: usize,
    /// Waiters: admitted requests with neither a connection nor a dial.
    pub pending: usize,
    /// The limit on connections and dials. For a shard it is the client's, which all shards share.
    pub max: usize,
    /// Open connections, in use or idle.
    pub open: usize,
}

/// One route, over all shards.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct RouteStats {
    /// Its scheme, host and port. A space and `HTTP/1.1` or `HTTP/2` follow for the connections of
    /// requests that have [their own version](crate::RequestBuilder::version).
    pub route: String,
    /// Its connections and waiters.
    pub pool: PoolStats,
    /// The limit that `adaptive_limit` has arrived at, if that is on.
    pub adaptive_limit: Option<usize>,
    /// Its addresses.
    pub endpoints: Vec<EndpointStats>,
}

/// One address of a route, over all shards. Its counts last as long as the route is in use.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct EndpointStats {
    /// The address, which is a proxy's if the route has one.
    pub address: SocketAddr,
    /// Requests in flight.
    pub in_flight: usize,
    /// Open connections.
    pub open: usize,
    /// Requests that it has been given.
    pub requests: u64,
    /// Its recent time to the response head, once it has answered.
    pub latency: Option<Duration>,
    /// Whether it is ejected now.
    pub is_ejected: bool,
    /// How often it has been ejected.
    pub ejections: u64,
}

/// One shard, over all routes.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ShardStats {
    /// The name of its thread.
    pub name: String,
    /// The core that it is pinned to at present. This [can change](crate::ClientBuilder::pin).
    pub core: Option<usize>,
    /// Its connections and waiters.
    pub pool: PoolStats,
    /// Its counts.
    pub counters: Counters,
    /// How long its oldest lease has lasted.
    pub oldest_lease: Option<Duration>,
    /// How long it has been blocked, if that is longer than `stall_threshold`.
    pub stalled_for: Option<Duration>,
    /// The latest stream limit below [`http2_max_streams`](crate::ClientBuilder::http2_max_streams)
    /// that a server has announced, if any has.
    pub server_stream_limit: Option<usize>,
    /// Time spent on I/O and on shard-local tasks.
    pub busy: Duration,
    /// Time spent asleep, or spinning under `busy_poll`.
    pub idle: Duration,
    /// Turns of its loop that had something to do.
    pub turns: u64,
    /// Calls of `io_uring_enter`, or of `epoll_wait`.
    pub ring_entries: u64,
    /// Operations submitted to the ring, or writes under epoll.
    pub submissions: u64,
    /// Completions taken from the ring, or events under epoll.
    pub completions: u64,
}

/// Counts that only grow. Each hop of a redirect, retry of a policy and hedge counts as a request.
#[derive(Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Counters {
    /// Requests that got a whole response, with any status.
    pub completed: u64,
    /// Requests that were submitted and did not, whatever the cause.
    pub failed: u64,
    /// Those of them that were refused, as `Rejected` or `Overloaded`.
    pub refused: u64,
    /// Dials begun.
    pub dials: u64,
    /// Requests sent on a connection that was open already.
    pub reuses: u64,
    /// Requests sent again after a reused connection died, or after an HTTP/2 server refused their stream.
    pub retries: u64,
    /// Retries that a [`RetryPolicy`](crate::RetryPolicy) has sent.
    pub policy_retries: u64,
    /// Hedges sent. The loser of each race is cancelled, and counts as failed.
    pub hedges: u64,
    /// Hedges that succeeded before their first attempt did.
    pub hedges_won: u64,
    /// Retries and hedges that were not sent because their route's budget was used up.
    pub budget_refusals: u64,
    pub(crate) shed: [u64; ShedReason::ALL.len()],
    pub(crate) timeouts: [u64; Phase::ALL.len()],
    pub(crate) closes: [u64; CloseReason::ALL.len()],
}

named_enum! {
    /// Why a connection was closed.
    CloseReason {
        /// It reached `idle_timeout`, or the server's `Keep-Alive` hint.
        Idle = "idle",
        /// It reached `max_lifetime`.
        Lifetime = "lifetime",
        /// Another route needed its place under `max_total`.
        Evicted = "evicted",
        /// A limit was lowered.
        OverLimit = "over_limit",
        /// `close_idle` was called, or the request said `Connection: close`.
        Requested = "requested",
        /// The response said `Connection: close`, was HTTP/1.0, or was ended by the close.
        NoKeepAlive = "no_keep_alive",
        /// The server closed or reset it.
        PeerClosed = "peer_closed",
        /// It stopped answering, or another connection of its route did while this one was idle.
        Unreachable = "unreachable",
        /// The server sent bytes that no request had asked for.
        StrayBytes = "stray_bytes",
        /// The response was complete before the request had been sent.
        EarlyResponse = "early_response",
        /// Its request was cancelled, and the rest of the response was not worth waiting for.
        Abandoned = "abandoned",
        /// Its request timed out.
        Timeout = "timeout",
        /// Its request failed otherwise.
        Error = "error",
        /// The client shut down.
        Shutdown = "shutdown",
        /// It was taken out of use, and its last request has ended: the server sent `GOAWAY`, say, or
        /// its address was ejected, has left the route or has too many of its connections.
        Drained = "drained",
    }
}

impl Counters {
    /// Requests that timed out in `phase`. Lease timeouts count under [`Phase::Queue`].
    pub fn timeouts(&self, phase: Phase) -> u64 {
        self.timeouts[phase as usize]
    }

    /// Requests that were shed for `reason`. They are among the `refused`.
    pub fn shed(&self, reason: ShedReason) -> u64 {
        self.shed[reason as usize]
    }

    /// Connections that were closed for `reason`.
    pub fn closes(&self, reason: CloseReason) -> u64 {
        self.closes[reason as usize]
    }

    pub(crate) fn plus(self, other: &Self) -> Self {
        Self {
            completed: self.completed + other.completed,
            failed: self.failed + other.failed,
            refused: self.refused + other.refused,
            dials: self.dials + other.dials,
            reuses: self.reuses + other.reuses,
            retries: self.retries + other.retries,
            policy_retries: self.policy_retries + other.policy_retries,
            hedges: self.hedges + other.hedges,
            hedges_won: self.hedges_won + other.hedges_won,
            budget_refusals: self.budget_refusals + other.budget_refusals,
            shed: std::array::from_fn(|i| self.shed[i] + other.shed[i]),
            timeouts: std::array::from_fn(|i| self.timeouts[i] + other.timeouts[i]),
            closes: std::array::from_fn(|i| self.closes[i] + other.closes[i]),
        }
    }
}

impl fmt::Debug for Counters {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fn nonzero<K: Copy>(keys: &[K], counts: &[u64]) -> Vec<(K, u64)> {
            keys.iter().copied().zip(counts.iter().copied()).filter(|&(_, n)| n > 0).collect()
        }
        f.debug_struct("Counters")
            .field("completed", &self.completed)
            .field("failed", &self.failed)
            .field("refused", &self.refused)
            .field("dials", &self.dials)
            .field("reuses", &self.reuses)
            .field("retries", &self.retries)
            .field("policy_retries", &self.policy_retries)
            .field("hedges", &self.hedges)
            .field("hedges_won", &self.hedges_won)
            .field("budget_refusals", &self.budget_refusals)
            .field("shed", &nonzero(ShedReason::ALL, &self.shed))
            .field("timeouts", &nonzero(Phase::ALL, &self.timeouts))
            .field("closes", &nonzero(CloseReason::ALL, &self.closes))
            .finish()
    }
}

impl PoolStats {
    pub(crate) fn new(parts: impl Iterator<Item = Occupancy>, max: usize) -> Self {
        let Occupancy { leased, available, connecting, pending, open } = parts.sum();
        Self { leased, available, connecting, pending, max, open }
    }
}
