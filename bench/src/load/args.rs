//! The flags of `ringfetch load`, and the client and the settings that follow from them.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result, anyhow, ensure};
use clap::builder::{PathBufValueParser, TypedValueParser};
use clap::{ArgAction, ValueEnum};
use ringfetch::{Client, ClientBuilder, redirect};

use super::schedule::{Arrivals, Plan};
use super::stages::Stages;
use super::workload::{self, Workload};
use crate::report::{Condition, MAX_REPEAT_COUNT, Outputs, Protocol, Settings};
use crate::units::{
    parse_count, parse_duration, parse_positive_count, parse_positive_duration, parse_rate,
};
use crate::{Usage, connect, host};

const DEFAULT_DURATION: Duration = Duration::from_secs(10);
const DEFAULT_THREADS: usize = 2;
const MAX_CALLERS: usize = 1_000_000;
/// Linux's own ceiling on the number of a core.
const MAX_CORE: usize = 8191;
/// The bound on the bodies that `--compressed` holds in memory, each and in total.
const MAX_BUFFERED_BYTES: usize = 1 << 30;
const MAX_REDIRECTS: usize = 10;
/// A shard's rings and wake-up descriptors, and the process's own files, with room to spare.
const DESCRIPTORS_PER_SHARD: usize = 8;
const SPARE_DESCRIPTORS: usize = 8;
const TARGETS_IN_REPORT: usize = 20;

#[derive(clap::Parser)]
#[command(version, disable_version_flag = true, args_override_self = true)]
#[command(
    after_help = "Durations are written 500ms, 10s, 2m or as bare seconds, and counts as 200 or 10k."
)]
#[command(mut_arg("json", |flag| flag.value_parser(PathBufValueParser::new().try_map(check_json_path))))]
pub(crate) struct Args {
    /// Shards, a thread each [default: 2, or one for each of --cores]
    #[arg(short, long, value_name = "N", value_parser = parse_positive_count)]
    threads: Option<usize>,
    /// The most connections to keep open to each origin, over all shards
    #[arg(short, long, value_name = "N", default_value = "10", value_parser = parse_callers)]
    pub(super) connections: usize,
    /// Use only HTTP/2: by ALPN on https, and with prior knowledge on http
    #[arg(long, conflicts_with = "concurrency")]
    pub(super) http2: bool,
    /// The requests in flight on each HTTP/2 connection
    #[arg(long, value_name = "N", default_value = "1", value_parser = parse_callers)]
    #[arg(requires = "http2", conflicts_with = "new_connection")]
    pub(super) streams: usize,
    /// How long to start requests for [default: 10s, or no limit with -n]
    #[arg(short, long, value_name = "TIME", value_parser = parse_positive_duration)]
    duration: Option<Duration>,
    /// How many requests to start
    #[arg(short = 'n', long, value_name = "N", value_parser = parse_positive_count)]
    requests: Option<usize>,
    /// An open loop: requests per second, however the server responds
    #[arg(short = 'R', long, value_name = "N", value_parser = parse_rate, group = "open_loop")]
    rate: Option<f64>,
    /// An open loop whose rate holds or ramps, as '30s:1k,1m:1k..10k,10s:50k'
    #[arg(long, value_name = "LIST", value_parser = |text: &str| Stages::parse(text).map(Arc::new))]
    #[arg(group = "open_loop", conflicts_with_all = ["duration", "requests"])]
    stages: Option<Arc<Stages>>,
    /// The spacing of an open loop's requests
    #[arg(long, value_enum, default_value = "even", requires = "open_loop")]
    arrivals: Arrivals,
    /// Callers, each with one request at a time [default: -c]
    #[arg(long, value_name = "N", value_parser = parse_callers)]
    concurrency: Option<usize>,
    /// Run the same load for this long first, and record none of it
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    pub(super) warmup: Option<Duration>,
    /// Make the run this many times, to give each metric a confidence interval
    #[arg(long, value_name = "N", default_value = "1", value_parser = parse_repeat_count)]
    #[arg(conflicts_with = "sweep")]
    pub(super) repeat: usize,
    /// Begin at this moment: Unix seconds, or UTC as 2030-01-31T12:00:00Z
    #[arg(long, value_name = "WHEN", value_parser = parse_moment)]
    pub(super) start_at: Option<SystemTime>,
    /// Search these rates for the highest that meets --objective, with -d at each
    #[arg(long, value_name = "LOW..HIGH", value_parser = parse_rates, group = "open_loop")]
    #[arg(requires = "objective", conflicts_with = "requests")]
    pub(super) sweep: Option<(f64, f64)>,
    /// The latency that a sweep must stay under, as 'p99<5ms'
    #[arg(long, value_name = "CONDITION", value_parser = Condition::parse_objective, requires = "sweep")]
    pub(super) objective: Option<Condition>,
    /// Print the version
    #[arg(short = 'V', long, action = ArgAction::Version)]
    version: (),

    /// The time allowed from when a request has a connection or a dial
    #[arg(short = 'T', long, value_name = "TIME", default_value = "10s", value_parser = parse_positive_duration)]
    #[arg(help_heading = "Requests")]
    pub(super) timeout: Duration,
    /// Open a new connection for every request
    #[arg(long, help_heading = "Requests")]
    pub(super) new_connection: bool,
    /// Time each phase: queue, DNS, connect, TLS, write, first byte and body
    #[arg(long, help_heading = "Requests")]
    timings: bool,
    /// Also time the first byte of each body and the gaps between its chunks, as for server-sent events
    #[arg(long, help_heading = "Requests")]
    pub(super) chunk_timings: bool,
    /// Write a JSON line for each request; - is standard output
    #[arg(long, value_name = "FILE", help_heading = "Results")]
    pub(super) request_log: Option<PathBuf>,
    /// Follow up to 10 redirects
    #[arg(long, help_heading = "Requests")]
    location: bool,
    /// Ask for compressed bodies, and decode them
    #[arg(long, help_heading = "Requests")]
    pub(super) compressed: bool,
    /// Retry once, where it is safe, when a reused connection has died
    #[arg(long, help_heading = "Requests")]
    retry: bool,

    /// Pin the shards to these cores, as 2,3 or 4-7
    #[arg(long, value_name = "LIST", value_parser = parse_cores, help_heading = "Client")]
    cores: Option<Box<[usize]>>,
    /// Spin this long before a shard sleeps
    #[arg(long, value_name = "TIME", value_parser = parse_duration, help_heading = "Client")]
    busy_poll: Option<Duration>,
    /// Refuse a request once this many wait for a connection [default: refuse none]
    #[arg(long, value_name = "N", value_parser = parse_count, help_heading = "Client")]
    max_waiters: Option<usize>,
    /// Give up waiting for a connection after this long [default: never]
    #[arg(long, value_name = "TIME", value_parser = parse_positive_duration, help_heading = "Client")]
    lease_timeout: Option<Duration>,

    /// wrk's Lua script, taken only to be refused with advice
    #[arg(short, long, hide = true)]
    pub(super) script: Option<String>,
    /// wrk2's switch for uncorrected latency, which is always shown, as service time
    #[arg(short = 'U', long = "u_latency", hide = true)]
    _uncorrected: bool,
    /// wrk2's switch for pipelined batches, which only scripts make
    #[arg(short = 'B', long = "batch_latency", hide = true)]
    _batches: bool,

    #[command(flatten)]
    pub(super) workload: workload::Args,
    #[command(flatten)]
    pub(super) connect: connect::Args,
    #[command(flatten)]
    pub(super) outputs: Outputs,
}

impl Args {
    pub(super) fn plan(&self) -> Plan {
        let stages = self.stages.as_deref();
        let duration =
            self.duration.or(stages.map(|stages| Duration::from_nanos(stages.get_end())));
        Plan {
            callers: self.callers(),
            streams: self.streams,
            duration: duration.or(self.requests.is_none().then_some(DEFAULT_DURATION)),
            requests: self.requests.map(|requests| requests as u64),
            rate: self
                .rate
                .or(self.sweep.map(|(lowest, _)| lowest))
                .or(stages.map(Stages::get_mean_rate)),
            stages: self.stages.clone(),
            arrivals: self.arrivals,
            timeout: self.timeout,
        }
    }

    pub(super) fn check_credentials(&self) -> Result<()> {
        let connect::Args { user, proxy_user, proxy, .. } = &self.connect;
        for (flag, value) in [("-u", user), ("--proxy-user", proxy_user), ("-x", proxy)] {
            if self.workload.is_template() && value.as_ref().is_some_and(|text| text.contains("{{"))
            {
                let cause = "it contains {{, but placeholders are expanded only in the URL, headers and body";
                return Err(anyhow!(cause).context(Usage(flag)));
            }
        }
        Ok(())
    }

    pub(super) fn has_timings(&self) -> bool {
        self.timings || self.chunk_timings
    }

    fn callers(&self) -> usize {
        self.concurrency.unwrap_or(self.connections * self.streams)
    }

    /// A client that does nothing behind the measurement's back, and the most connections it opens.
    pub(super) fn client(
        &self,
        builder: ClientBuilder,
        workload: &Workload,
    ) -> Result<(Client, usize)> {
        if self.callers() > MAX_CALLERS {
            let cause = anyhow!("-c times --streams must be {MAX_CALLERS} at most");
            return Err(cause.context(Usage("--streams")));
        }
        let threads = match (self.threads, &self.cores) {
            (Some(threads), _) => threads,
            (None, Some(cores)) => cores.len(),
            (None, None) => DEFAULT_THREADS.min(ringfetch::host::allowed_cores()?.len()),
        };
        // A shard with no caller would have nothing to do.
        let shards = threads.min(self.plan().count_caller_groups());
        // With fewer than `-c` for each origin, one would lose its connections to another's dials.
        let origins = workload.origins();
        let origin_count = origins.len() + if self.location { MAX_REDIRECTS } else { 0 };
        let socket_limit = self.check_descriptors(shards)?.min(MAX_CALLERS);
        let max_connections =
            (self.connections * origin_count).min(socket_limit).max(self.connections);
        let builder = match self.http2 {
            true => builder.http2_prior_knowledge().http2_max_streams(self.streams),
            false => builder.http1_only(),
        };
        // Both limits count requests in flight.
        let mut builder = builder
            .max_total(max_connections * self.streams)
            .max_per_route(self.connections * self.streams)
            .max_waiters(self.max_waiters.unwrap_or(self.callers()))
            .lease_timeout(self.lease_timeout.unwrap_or(Duration::MAX))
            .connect_timeout(self.timeout)
            // `read_timeout` stays unset, so that it and the TCP limit follow each request's timeout.
            .timeout(Duration::MAX)
            .idle_timeout(Duration::MAX)
            .max_lifetime(Duration::MAX)
            .max_body_size(MAX_BUFFERED_BYTES)
            .max_buffered_bytes(MAX_BUFFERED_BYTES)
            .rotate_connections(true)
            .load_shedding(false)
            .outlier_ejection(false)
            .balancing(ringfetch::Balancing::RoundRobin)
            .retry(self.retry)
            .redirect(if self.location {
                redirect::Policy::limited(MAX_REDIRECTS)
            } else {
                redirect::Policy::none()
            })
            .busy_poll(self.busy_poll.unwrap_or_default())
            // An open loop is run for its latencies, which must not include a wait for a batch.
            .batch_responses(self.rate.is_none() && self.stages.is_none() && self.sweep.is_none())
            .no_proxy();
        if let Some(cores) = &self.cores {
            builder = builder.cores(cores.iter().copied());
        }
        let may_use_tls =
            self.location || origins.iter().any(|origin| origin.url.scheme() == "https");
        Ok((self.connect.configure(builder.shards(shards), may_use_tls)?.build()?, max_connections))
    }

    /// Returns how many sockets the limit on descriptors allows.
    fn check_descriptors(&self, shards: usize) -> Result<usize> {
        let sockets = self.connections.min(self.callers()).min(self.requests.unwrap_or(usize::MAX));
        let reserved_count = shards * DESCRIPTORS_PER_SHARD + SPARE_DESCRIPTORS;
        let needed = sockets + reserved_count;
        let limit = host::raise_descriptor_limit();
        ensure!(
            needed as u64 <= limit,
            "{sockets} connections need about {needed} file descriptors, and RLIMIT_NOFILE allows {limit}: \
             lower -c, or raise the limit (`ringfetch doctor` shows how)"
        );
        Ok(limit as usize - reserved_count)
    }

    pub(super) fn settings(&self, plan: &Plan, shards: usize, workload: &Workload) -> Settings {
        let seconds = |duration: Option<Duration>| duration.map(|duration| duration.as_secs_f64());
        let switches = [
            ("new-connection", self.new_connection),
            ("timings", self.has_timings()),
            ("chunk-timings", self.chunk_timings),
            ("location", self.location),
            ("compressed", self.compressed),
            ("retry", self.retry),
            ("insecure", self.connect.insecure),
            ("no-tls-resumption", self.connect.no_tls_resumption),
            ("proxy", self.connect.proxy.as_ref().is_some_and(|proxy| !proxy.is_empty())),
        ];
        Settings {
            targets: workload.describe_targets(TARGETS_IN_REPORT),
            target_count: workload.target_count(),
            seed: workload.get_seed(),
            partition: self.workload.format_partition(),
            threads: shards,
            protocol: if self.http2 { Protocol::Http2 } else { Protocol::Http1 },
            connections: self.connections,
            streams: self.streams,
            concurrency: plan.callers,
            rate: plan.rate,
            arrivals: plan
                .rate
                .and(plan.arrivals.to_possible_value())
                .map(|value| value.get_name().to_owned()),
            stages: plan.stages.iter().flat_map(|stages| stages.list()).collect(),
            duration_s: seconds(plan.duration),
            requests: plan.requests,
            timeout_s: self.timeout.as_secs_f64(),
            warmup_s: seconds(self.warmup),
            busy_poll_s: seconds(self.busy_poll),
            max_waiters: self.max_waiters,
            lease_timeout_s: seconds(self.lease_timeout),
            switches: switches
                .iter()
                .filter(|(_, on)| *on)
                .map(|(name, _)| (*name).to_owned())
                .collect(),
        }
    }
}

/// curl's `--json` takes a body, which would otherwise become the name of the report's file.
fn check_json_path(path: PathBuf) -> Result<PathBuf> {
    ensure!(
        !path.to_string_lossy().trim_start().starts_with(['{', '[', '@']),
        "--json is the report's file; for a JSON body, use --data-json"
    );
    Ok(path)
}

fn parse_callers(text: &str) -> Result<usize> {
    let count = parse_positive_count(text)?;
    ensure!(count <= MAX_CALLERS, "must be {MAX_CALLERS} at most");
    Ok(count)
}

fn parse_repeat_count(text: &str) -> Result<usize> {
    let count = parse_positive_count(text)?;
    ensure!(count <= MAX_REPEAT_COUNT, "must be {MAX_REPEAT_COUNT} at most");
    Ok(count)
}

fn parse_rates(text: &str) -> Result<(f64, f64)> {
    let (low, high) = text.split_once("..").context("expected two rates, as in 1k..50k")?;
    let (low, high) = (parse_rate(low)?, parse_rate(high)?);
    ensure!(low < high, "the first rate must be the lower");
    Ok((low, high))
}

fn parse_cores(text: &str) -> Result<Box<[usize]>> {
    let range = |part: &str| {
        let (first, last) = part.split_once('-').unwrap_or((part, part));
        let (first, last) = (first.trim().parse().ok()?, last.trim().parse().ok()?);
        (first <= last && last <= MAX_CORE).then_some(first..=last)
    };
    let ranges: Vec<_> = text
        .split(',')
        .map(range)
        .collect::<Option<_>>()
        .context("expected cores as in 2,3 or 4-7")?;
    Ok(ranges.into_iter().flatten().collect())
}

fn parse_moment(text: &str) -> Result<SystemTime> {
    let moment = match text.parse::<f64>() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds)
            .ok()
            .and_then(|since| UNIX_EPOCH.checked_add(since)),
        Err(_) => humantime::parse_rfc3339(text).ok(),
    };
    moment.context("expected Unix seconds, or a UTC time as in 2030-01-31T12:00:00Z")
}
