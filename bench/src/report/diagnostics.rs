//! What a run says about itself: whether its figures describe the server or the generator.

use super::{Counters, Protocol, Report, ShardUse};
use crate::units::{ratio, show_rate, show_time};

/// A shard this busy never waited for the server.
const SATURATED: f64 = 0.995;
/// A shard this busy may only be keeping step with the server, a few responses at a time...
const BUSY: f64 = 0.9;
/// ...unless one of its turns, which a response must wait out, is this much of the mean latency.
const LONG_TURN: f64 = 0.1;
/// An ordinary sleep overshoots by up to some hundred microseconds, which is no news.
const LATE_NS: u64 = 1_000_000;
const STALLED_NS: u64 = 20_000_000;
/// What befalls a smaller share of the requests does not show in p99.
const REACHES_P99: f64 = 0.01;
/// A server whose mean service time has grown by more than this factor is itself queueing.
const TOLERATED_SLOWDOWN: f64 = 1.25;

/// Why the generator was the limit, if it was. It closed `evicted` connections to make room.
pub(crate) fn generator_limit(
    counters: &Counters,
    shards: &[ShardUse],
    evicted: u64,
) -> Option<String> {
    if ratio(evicted as f64, counters.requests.scheduled as f64) >= REACHES_P99 {
        return Some(format!(
            "it closed {evicted} connections to make room for another origin, and the new dials are \
             part of latency; raise the limit on file descriptors, or lower -c"
        ));
    }
    let latency = counters.latencies.combine();
    let long_turn_s = latency.mean() as f64 / 1e9 * LONG_TURN;
    let is_limit = |shard: &&ShardUse| {
        shard.busy_share() >= if shard.busy_per_turn_s >= long_turn_s { BUSY } else { SATURATED }
    };
    if let Some(shard) = shards.iter().find(is_limit) {
        let percent = shard.busy_share() * 100.0;
        return Some(format!(
            "{} was busy {percent:.0}% of the time; give it more cores with -t",
            shard.name
        ));
    }
    [(99.0, LATE_NS, "p99"), (100.0, STALLED_NS, "maximum")].into_iter().find_map(
        |(percent, notable, name)| {
            let lag = counters.lag_us.percentile(percent);
            // With no latency recorded, as when every request fails at once, nothing is distorted.
            let latency = latency.percentile(percent);
            (lag >= notable && latency > 0 && lag >= latency / 2).then(|| {
                format!(
                    "its own lag of {} is most of the {name} latency; see `ringfetch doctor`",
                    show_time(lag)
                )
            })
        },
    )
}

/// Why the connections were the limit of an open loop, if they were: requests waited for one,
/// although the server's service time stayed near `unloaded_service_ns`.
pub(crate) fn find_connection_limit(report: &Report, unloaded_service_ns: u64) -> Option<String> {
    let settings = &report.generators.first()?.settings;
    let limit = settings.concurrency.min(settings.connections * settings.streams);
    let (given, flag) = match settings.protocol {
        Protocol::Http2 => (
            format!("-c {} --streams {}", settings.connections, settings.streams),
            "-c or --streams",
        ),
        _ if limit < settings.connections => (format!("--concurrency {limit}"), "--concurrency"),
        _ => (format!("-c {limit}"), "-c"),
    };
    let (requests, service) = (&report.counters.requests, report.get_distribution("service")?);
    // Little's law.
    let rates = settings.stages.iter().flat_map(|stage| [stage.start_rate, stage.end_rate]);
    let peak_rate = rates.filter(|_| has_backlog(report)).fold(settings.rate?, f64::max);
    let needed = peak_rate * service.mean() as f64 / 1e9;
    let utilization = needed / limit as f64;
    // A stall of the server makes a backlog too, but no wait in it is longer than the stall.
    let is_stall = service.max() >= report.latency_us.percentile(99.0);
    let least_utilization = if is_stall { 0.9 } else { 0.5 };
    let has_waited = utilization > 1.0 || (has_backlog(report) && utilization >= least_utilization);
    let is_server_unloaded = service.mean() as f64
        <= unloaded_service_ns as f64 * TOLERATED_SLOWDOWN
        && ratio(requests.count_errors() as f64, requests.count_finished() as f64) < REACHES_P99;
    (has_waited && is_server_unloaded).then(|| {
        format!(
            "{given} allows at most {} requests/s at a service time of {}; raise {flag}",
            show_rate(ratio(limit as f64 * 1e9, service.mean() as f64)),
            show_time(service.mean()),
        )
    })
}

fn has_backlog(report: &Report) -> bool {
    get_backlog_share(report) >= REACHES_P99
}

fn get_backlog_share(report: &Report) -> f64 {
    ratio(report.counters.backlogged as f64, report.counters.requests.scheduled as f64)
}

/// What the reader must know before trusting the figures.
pub(super) fn list_warnings(report: &Report) -> Vec<String> {
    let mut warnings = Vec::new();
    if report.interrupted {
        warnings.push("The run was interrupted.".to_owned());
    }
    if report.counters.requests.ok == 0 {
        warnings.push("No request succeeded.".to_owned());
    }
    if report.generators.iter().any(|generator| generator.fell_behind) {
        warnings.push(format!(
            "The run fell behind its schedule: {} responses/s for {} requests/s.",
            show_rate(report.response_rps),
            show_rate(report.average_setting(|settings| settings.rate.unwrap_or(0.0))),
        ));
    }
    for generator in &report.generators {
        let location = if report.generators.len() > 1 {
            format!(" on {}", generator.host.name)
        } else {
            String::new()
        };
        // A longer stall than any latency came before the first request.
        let slowest_s = report.latency_us.max() as f64 / 1e9;
        let is_visible = |stall_s: &f64| (slowest_s / 2.0..slowest_s).contains(stall_s);
        warnings.extend(generator.longest_stall_s.filter(is_visible).map(|stall_s| {
            format!(
                "A shard{location} was stalled for {} or more, which is most of the maximum latency; see `ringfetch doctor`.",
                show_time((stall_s * 1e9) as u64)
            )
        }));
        let limit = generator.limit.iter();
        warnings.extend(limit.map(|why| {
            format!("The generator{location}, and not the server, was the limit: {why}.")
        }));
    }
    let unblamed = report.generators.iter().filter(|generator| generator.limit.is_none());
    let busiest = unblamed
        .flat_map(|generator| &generator.shards)
        .map(ShardUse::busy_share)
        .fold(0.0, f64::max);
    if busiest >= BUSY {
        let percent = busiest * 100.0;
        warnings.push(format!(
            "The generator kept up, but only just: a shard was busy {percent:.0}% of the time."
        ));
    }
    if has_backlog(report) && report.generators.iter().all(|generator| generator.limit.is_none()) {
        let (slot, flag) = match report.list_protocols().contains(&Protocol::Http2) {
            true => ("stream", "-c times --streams"),
            false => ("connection", "-c"),
        };
        warnings.push(format!(
            "{:.1}% of the requests came due while every {slot} was busy: the server fell behind, or {flag} is too low.",
            get_backlog_share(report) * 100.0
        ));
    }
    if let Some(log) = report.request_log.filter(|log| log.missing_lines > 0) {
        warnings.push(format!(
            "The request log is missing {} of {} lines. The report counts every request.",
            log.missing_lines,
            log.missing_lines.saturating_add(log.written_lines)
        ));
    }
    warnings
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The diagnosis of a shard whose turns take a millisecond.
    fn limit(busy_s: f64, lag_ms: u64, latency_ms: u64) -> Option<String> {
        let mut counters = Counters::default();
        counters.lag_us.record(lag_ms * 1_000_000, 100);
        counters.latencies.ok_us.record(latency_ms * 1_000_000, 100);
        generator_limit(
            &counters,
            &[ShardUse {
                busy_s,
                idle_s: 1.0 - busy_s,
                busy_per_turn_s: 1e-3,
                ..ShardUse::default()
            }],
            0,
        )
    }

    #[test]
    fn a_saturated_or_late_generator_is_blamed() {
        assert!(limit(0.97, 0, 1).unwrap().contains("busy 97%"));
        assert!(limit(1.0, 0, 900).unwrap().contains("busy 100%"));
        assert!(limit(0.2, 8, 10).unwrap().contains("lag"));
    }

    #[test]
    fn lag_is_not_blamed_for_latency_if_none_was_recorded() {
        let mut counters = Counters::default();
        counters.lag_us.record(STALLED_NS, 1);
        assert_eq!(generator_limit(&counters, &[], 0), None);
    }

    #[test]
    fn a_slow_server_is_not_blamed_on_the_generator() {
        assert_eq!(limit(0.5, 2, 900), None);
        assert_eq!(limit(0.97, 0, 900), None);
    }
}
