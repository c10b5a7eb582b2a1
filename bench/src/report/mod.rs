//! The result of a load run: its JSON format, and the ways to gate, merge, show and save it.

mod axis;
mod charts;
mod check_failures;
pub(crate) mod command;
mod comparison;
mod condition;
mod connections;
mod counters;
mod descriptions;
mod destination;
mod diagnostics;
mod distribution;
mod glossary;
mod group;
pub(crate) mod hdr;
pub(crate) mod html;
mod intervals;
mod latencies;
pub(crate) mod merge;
mod metric;
mod migrate;
mod noise;
mod outputs;
mod packed;
mod protocol;
mod read;
mod series;
mod settings_diff;
mod stages;
mod statistics;
mod tables;
mod targets;
pub(crate) mod text;

use std::collections::BTreeSet;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde::{Deserialize, Serialize};

pub(crate) use check_failures::{CheckFailures, FailureExample};
pub(crate) use condition::{Condition, PlannedMetrics};
pub(crate) use connections::{Connections, TlsUse};
pub(crate) use counters::{Counters, Counts, DIAL_PHASES, Errors, Outcome, PHASES, Phase, Status};
pub(crate) use diagnostics::{find_connection_limit, generator_limit};
pub(crate) use distribution::Distribution;
pub(crate) use group::{Group, GroupCounters};
use intervals::Interval;
pub(crate) use intervals::MAX_REPEAT_COUNT;
pub(crate) use latencies::{Latencies, PackedLatencies};
pub(crate) use outputs::Outputs;
use packed::Packed;
pub(crate) use protocol::Protocol;
pub(crate) use series::{Second, mark_partial_seconds};
pub(crate) use stages::{MAX_STAGE_COUNT, Stage, StageMetrics};
pub(crate) use targets::TargetMetrics;

use crate::host::Host;
use crate::units::ratio;

/// Raised when a key is removed or changes its meaning. Adding a key leaves it as it is.
pub(crate) const VERSION: u64 = 2;

/// A run and what to call it.
pub(crate) type Named = (String, Report);

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub(crate) struct Report {
    pub(crate) version: u64,
    pub(crate) label: Option<String>,
    pub(crate) driver: String,
    pub(crate) started_unix_s: f64,
    pub(crate) duration_s: f64,
    /// Successful responses per second.
    pub(crate) rps: f64,
    /// Complete responses of any status per second.
    pub(crate) response_rps: f64,
    pub(crate) bytes_per_s: f64,
    pub(crate) interrupted: bool,
    /// Derived from the counters by [`Report::derive_metrics`], as `service_us` is.
    #[serde(skip_deserializing)]
    pub(crate) latency_us: Distribution,
    #[serde(skip_deserializing)]
    pub(crate) service_us: Distribution,
    #[serde(flatten)]
    pub(crate) counters: Counters,
    /// Empty in a report that was saved without them.
    #[serde(default)]
    pub(crate) by_target: Vec<TargetMetrics>,
    #[serde(default)]
    pub(crate) by_stage: Vec<StageMetrics>,
    /// Derived from `repeats`.
    #[serde(skip_deserializing)]
    pub(crate) intervals: Vec<Interval>,
    /// The repetitions that this run is the sum of, without their generators and series.
    #[serde(default)]
    pub(crate) repeats: Vec<Report>,
    pub(crate) request_log: Option<RequestLogCounts>,
    /// One for each process whose run is part of this report.
    pub(crate) generators: Vec<Generator>,
    pub(crate) sweep: Option<Sweep>,
    pub(crate) series: Vec<Second>,
}

#[derive(Clone, Copy, Debug, Default, Deserialize, Serialize)]
pub(crate) struct RequestLogCounts {
    pub(crate) written_lines: u64,
    /// Lines that were dropped because the file did not keep up, or that could not be written.
    pub(crate) missing_lines: u64,
}

/// The process that made the load: where it ran, how it was set, and what it cost.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub(crate) struct Generator {
    pub(crate) ringfetch: String,
    pub(crate) host: Host,
    pub(crate) settings: Settings,
    /// None in a merged report of version 1.
    pub(crate) started_unix_s: Option<f64>,
    pub(crate) duration_s: f64,
    /// Whether an open loop's responses did not keep up with its schedule.
    pub(crate) fell_behind: bool,
    /// None in a report of version 1.
    pub(crate) connections: Option<Connections>,
    pub(crate) cpu_s: f64,
    pub(crate) peak_memory_bytes: Option<u64>,
    pub(crate) dials: u64,
    pub(crate) shards: Vec<ShardUse>,
    /// Why the generator, and not the server, was the limit, if it was.
    pub(crate) limit: Option<String>,
    /// The longest that a shard was seen to be kept from its sockets, if one was.
    pub(crate) longest_stall_s: Option<f64>,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub(crate) struct Settings {
    /// The first few of `target_count`.
    pub(crate) targets: Vec<Target>,
    pub(crate) target_count: usize,
    pub(crate) threads: usize,
    #[serde(default)]
    pub(crate) protocol: Protocol,
    pub(crate) connections: usize,
    /// The most requests in flight on one connection.
    #[serde(default = "get_http1_stream_count")]
    pub(crate) streams: usize,
    pub(crate) concurrency: usize,
    /// None in a closed loop.
    pub(crate) rate: Option<f64>,
    pub(crate) arrivals: Option<String>,
    /// With stages, `rate` is their mean.
    #[serde(default)]
    pub(crate) stages: Vec<Stage>,
    pub(crate) duration_s: Option<f64>,
    pub(crate) requests: Option<u64>,
    pub(crate) timeout_s: f64,
    pub(crate) warmup_s: Option<f64>,
    pub(crate) busy_poll_s: Option<f64>,
    pub(crate) max_waiters: Option<usize>,
    pub(crate) lease_timeout_s: Option<f64>,
    /// The switches that were on, such as `new-connection`.
    pub(crate) switches: Vec<String>,
    /// Set if the requests have placeholders.
    pub(crate) seed: Option<u64>,
    pub(crate) partition: Option<String>,
}

fn get_http1_stream_count() -> usize {
    1
}

/// A request with its credentials left out.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub(crate) struct Target {
    pub(crate) method: String,
    pub(crate) url: String,
    pub(crate) headers: Vec<String>,
    pub(crate) body_bytes: usize,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) weight: Option<u32>,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub(crate) struct ShardUse {
    pub(crate) name: String,
    pub(crate) core: Option<usize>,
    pub(crate) requests: u64,
    pub(crate) busy_s: f64,
    pub(crate) idle_s: f64,
    #[serde(default)]
    pub(crate) busy_per_turn_s: f64,
    pub(crate) ring_entries_per_request: f64,
    pub(crate) submissions_per_entry: f64,
    pub(crate) completions_per_turn: f64,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
pub(crate) struct Sweep {
    pub(crate) objective: String,
    /// The highest rate that met the objective. The rest of the report is the run at that rate.
    pub(crate) best_rate: Option<f64>,
    /// In order of rate.
    pub(crate) steps: Vec<Step>,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
pub(crate) struct Step {
    pub(crate) rate: f64,
    pub(crate) rps: f64,
    pub(crate) met: bool,
    pub(crate) fell_behind: bool,
    pub(crate) generator_limited: bool,
    /// Why `generator_limited` is set. None in a report of version 1.
    pub(crate) limit: Option<String>,
    pub(crate) requests: Counts,
    pub(crate) latency_us: Distribution,
}

impl Report {
    /// Derives the headline latency and service time from the counters, and the intervals.
    pub(crate) fn derive_metrics(mut self) -> Self {
        self.latency_us = self.counters.latencies.combine();
        self.service_us = self.counters.ok_service_us.raise_by(&self.counters.failed_service_us);
        self.intervals = intervals::estimate_intervals(&self);
        self
    }

    /// The distribution that reports and conditions call `name`, if it has samples. A run with no
    /// success has no latency or service time to show, compare or pass a condition with.
    fn get_distribution(&self, name: &str) -> Option<&Distribution> {
        let Counters { requests, latencies, lag_us, phases_us, .. } = &self.counters;
        let times = match name {
            "latency" if requests.ok > 0 => &self.latency_us,
            "service" if requests.ok > 0 => &self.service_us,
            "ok" if requests.ok > 0 => &latencies.ok_us,
            "failed" => &latencies.failed_us,
            "unfinished" => &latencies.unfinished_us,
            "lag" => lag_us,
            "first_chunk" => &self.counters.first_chunk_us,
            "chunk_gap" => &self.counters.chunk_gap_us,
            _ => &phases_us.iter().find(|phase| phase.phase == name)?.times,
        };
        (times.count() > 0).then_some(times)
    }

    /// The distributions to show. `ok` is left out where it is the same as `latency`.
    fn list_distributions(&self) -> impl Iterator<Item = (&'static str, &Distribution)> {
        ["latency", "service", "ok", "failed", "unfinished", "first_chunk", "chunk_gap", "lag"]
            .into_iter()
            .filter_map(|name| Some((name, self.get_distribution(name)?)))
            .filter(|(name, times)| *name != "ok" || times.count() < self.latency_us.count())
    }

    /// A setting summed over the generators that ran together, and averaged over time.
    fn average_setting(&self, get_value: impl Fn(&Settings) -> f64) -> f64 {
        let get_weight = |generator: &Generator| match self.generators.len() {
            1 => 1.0,
            _ => ratio(generator.duration_s, self.duration_s).min(1.0),
        };
        let generators = self.generators.iter();
        generators.map(|generator| get_value(&generator.settings) * get_weight(generator)).sum()
    }

    fn list_protocols(&self) -> BTreeSet<Protocol> {
        self.generators.iter().map(|generator| generator.settings.protocol).collect()
    }

    /// The connections of all generators, unless one did not record them.
    fn sum_connections(&self) -> Option<Connections> {
        self.generators.iter().try_fold(Connections::default(), |mut total, generator| {
            total.add(generator.connections.as_ref()?);
            Some(total)
        })
    }

    fn started(&self) -> SystemTime {
        UNIX_EPOCH + Duration::from_secs_f64(self.started_unix_s)
    }
}

impl Step {
    /// None if no request succeeded, as in [`Report::get_distribution`].
    fn get_latency(&self) -> Option<&Distribution> {
        (self.requests.ok > 0).then_some(&self.latency_us)
    }
}

impl ShardUse {
    pub(crate) fn busy_share(&self) -> f64 {
        ratio(self.busy_s, self.busy_s + self.idle_s)
    }
}
