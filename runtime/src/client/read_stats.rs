//! Assembling [`Stats`] from what the shards and the pool publish.

use std::time::Duration;

use ringfetch_pool::EndpointSnapshot;

use crate::shard::{ClientShared, ShardHandle};
use crate::{Counters, EndpointStats, PoolStats, RouteStats, ShardStats, Stats};

pub(super) fn read_stats(shared: &ClientShared) -> Stats {
    let (now, max_total) = (shared.clock.now(), shared.limits.values().total);
    let mut routes = shared.limits.snapshot();
    routes.sort_unstable_by(|a, b| a.key.cmp(&b.key));

    let read_shard = |(index, shard): (usize, &ShardHandle)| {
        let (idle, activity) = (shard.status.idle_time(now), shard.status.activity());
        ShardStats {
            name: shard.name.clone(),
            core: shard.core.get(),
            pool: PoolStats::new(routes.iter().map(|route| route.shards[index]), max_total),
            counters: shard.status.counters(),
            oldest_lease: shard.status.oldest_lease().map(|since| now - since),
            stalled_for: shard.status.stalled_for(now, shared.config.stall_threshold),
            server_stream_limit: shard.status.server_stream_limit(),
            busy: Duration::from_nanos(now.0).saturating_sub(idle),
            idle,
            turns: shard.status.iterations.get(),
            ring_entries: activity.entries,
            submissions: activity.submissions,
            completions: activity.completions,
        }
    };
    let shards: Vec<_> = shared.shards.iter().enumerate().map(read_shard).collect();
    let route_stats = routes.iter().map(|route| RouteStats {
        route: route.key.to_string(),
        pool: PoolStats::new(route.shards.iter().copied(), route.max),
        adaptive_limit: route.adaptive_limit,
        endpoints: route.endpoints.iter().map(read_endpoint).collect(),
    });
    Stats {
        driver: shared.driver,
        total: PoolStats::new(routes.iter().flat_map(|r| r.shards.iter().copied()), max_total),
        routes: route_stats.collect(),
        counters: shards.iter().fold(Counters::default(), |sum, s| sum.plus(&s.counters)),
        oldest_lease: shards.iter().filter_map(|shard| shard.oldest_lease).max(),
        pending_handlers: shared.handlers.backlog(),
        shards,
        #[cfg(feature = "metrics")]
        recorded_counts: shared.recorded_counts.clone(),
    }
}

fn read_endpoint(endpoint: &EndpointSnapshot) -> EndpointStats {
    EndpointStats {
        address: endpoint.address,
        in_flight: endpoint.in_flight,
        open: endpoint.open,
        requests: endpoint.request_count,
        latency: endpoint.latency,
        is_ejected: endpoint.is_ejected,
        ejections: endpoint.ejection_count,
    }
}
