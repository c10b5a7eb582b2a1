//! A client and its targets, which run one plan after another and report on each.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use anyhow::{Result, bail};
use ringfetch::{Client, CloseReason, ShardStats, Stats};

use super::Args;
use super::breakdown::Breakdown;
use super::collector::Collector;
use super::connections::ConnectionCounter;
use super::progress_line::ProgressLine;
use super::rates::Progress;
use super::recorder::{Message, Recorder};
use super::request_log::RequestLog;
use super::schedule::{Plan, Schedule};
use super::shard::{self, Job, OriginState};
use super::workload::{HeaderOptions, Origin, RequestOptions, RequestSource, Workload};
use crate::host::{self, Host};
use crate::report::{self, Counters, Report, ShardUse};
use crate::units::{nanoseconds, ratio};

/// Time for every shard to get its job before the first request is due.
const HEAD_START: Duration = Duration::from_millis(5);
/// The longest that an open loop waits for its connections before it starts without them.
pub(super) const CONNECT_AHEAD: Duration = Duration::from_secs(2);

pub(super) struct Generator<'a> {
    args: &'a Args,
    client: Client,
    /// The most connections that the client keeps open.
    max_connections: usize,
    workload: Arc<Workload>,
    /// For each origin, its index and the connections that are kept open.
    standing_connections: Vec<(usize, usize)>,
    origin_states: Arc<[OriginState]>,
    keep_series: bool,
    /// The longest stall of a shard in the current run, in nanoseconds.
    longest_stall: Arc<AtomicU64>,
    progress_line: ProgressLine,
    pub(super) request_log: Option<RequestLog>,
    /// Set from outside to end the run at once.
    pub(super) interrupted: Arc<AtomicBool>,
}

impl<'a> Generator<'a> {
    pub(super) fn new(args: &'a Args, keep_series: bool) -> Result<Self> {
        let options =
            HeaderOptions { new_connection: args.new_connection, compressed: args.compressed };
        let (workload, builder) = Workload::load(&args.workload, options)?;
        // The library's warning blames a blocking task, but here the cause is a busy host. The report
        // mentions a stall only if it shows in the latency.
        let longest_stall = Arc::<AtomicU64>::default();
        let builder = builder.on_stall({
            let longest_stall = longest_stall.clone();
            move |stall| _ = longest_stall.fetch_max(nanoseconds(stall.duration), Ordering::Relaxed)
        });
        let (client, max_connections) = args.client(builder, &workload)?;
        let create_state =
            |_| OriginState { reached: AtomicBool::new(false), is_http2: args.http2 };
        Ok(Self {
            args,
            client,
            max_connections,
            standing_connections: distribute_connections(args, workload.origins()),
            origin_states: workload.origins().iter().map(create_state).collect(),
            workload: Arc::new(workload),
            keep_series,
            longest_stall,
            progress_line: ProgressLine::new(),
            request_log: None,
            interrupted: Arc::default(),
        })
    }

    pub(super) fn get_target_names(&self) -> &[String] {
        self.workload.names()
    }

    pub(super) fn is_interrupted(&self) -> bool {
        self.interrupted.load(Ordering::Relaxed)
    }

    /// Opens an open loop's connections, as wrk2 does. Left to demand, each would be dialled in the
    /// middle of some burst, and its handshake would pass for the server's tail.
    pub(super) fn connect_ahead(&self, plan: &Plan) -> Result<()> {
        let count = self.open_connections()?;
        let deadline = Instant::now() + CONNECT_AHEAD.min(plan.timeout);
        let is_settled =
            |stats: Stats| stats.counters.dials >= count as u64 && stats.total.connecting == 0;
        while !is_settled(self.client.stats())
            && Instant::now() < deadline
            && !self.is_interrupted()
        {
            std::thread::sleep(Duration::from_millis(1));
        }
        self.check_stream_limit()
    }

    /// Below `--streams`, the client would open more than `-c` connections.
    fn check_stream_limit(&self) -> Result<()> {
        let shards = self.client.stats().shards;
        match shards.iter().filter_map(|shard| shard.server_stream_limit).min() {
            Some(limit) => bail!(
                "the server allows {limit} streams on a connection, and --streams is {}: \
                 lower --streams and raise -c",
                self.args.streams
            ),
            None => Ok(()),
        }
    }

    /// Dials whatever is missing of the standing connections, and returns their number.
    fn open_connections(&self) -> Result<usize> {
        for &(origin_index, count) in &self.standing_connections {
            // In the order in which the schedule assigns callers, since a busy connection cannot move.
            let shard_count = self.client.shards();
            for shard in 0..shard_count.min(count) {
                let url = self.workload.origins()[origin_index].url.clone();
                let own_count = (count - shard).div_ceil(shard_count);
                self.client
                    .spawn_on(shard, async move |local| local.warm(url, own_count))
                    .join()??;
            }
        }
        Ok(self.standing_connections.iter().map(|(_, count)| count).sum())
    }

    pub(super) fn run(
        &mut self,
        label: &str,
        plan: &Plan,
        not_before: Option<SystemTime>,
    ) -> Result<Report> {
        self.run_counting(label, plan, not_before, &mut ConnectionCounter::new(0))
    }

    /// Adds the run's connections to `connections`, and reports all of those.
    pub(super) fn run_counting(
        &mut self,
        label: &str,
        plan: &Plan,
        not_before: Option<SystemTime>,
        connections: &mut ConnectionCounter,
    ) -> Result<Report> {
        let shards = self.client.shards();
        let sources: Vec<_> = (0..shards).map(|_| self.create_source()).collect::<Result<_>>()?;
        let name_count = self.workload.names().len();
        let create_breakdown = || Breakdown::new(name_count, plan.stages.clone());
        let breakdowns: Vec<_> = (0..shards).map(|_| create_breakdown()).collect();
        self.progress_line.show(label);
        let wait = not_before
            .and_then(|moment| moment.duration_since(SystemTime::now()).ok())
            .unwrap_or_default();
        // Waiting here, and not on the shards, keeps the wait out of their idle time.
        let start = Instant::now() + wait.max(HEAD_START);
        let started = SystemTime::now() + wait.max(HEAD_START);
        std::thread::sleep(wait.saturating_sub(HEAD_START));

        let (before, cpu_before) = (self.client.stats(), host::process_cpu_time());
        let (sender, messages) = mpsc::channel();
        self.longest_stall.store(0, Ordering::Relaxed);
        let log_sinks = self.request_log.as_mut().map(|log| log.create_sinks(started, shards));
        let mut log_sinks = log_sinks.into_iter().flatten();
        let tasks =
            sources.into_iter().zip(breakdowns).enumerate().map(|(shard, (source, breakdown))| {
                let schedule = Schedule::new(
                    plan.clone(),
                    shard,
                    shards,
                    self.workload.create_cursor(),
                    fastrand::Rng::new(),
                );
                let recorder = Recorder::new(shard, breakdown, log_sinks.next(), sender.clone());
                let interrupted = self.interrupted.clone();
                let job = Job {
                    start,
                    plan: plan.clone(),
                    max_connections: self.max_connections,
                    has_chunk_timings: self.args.chunk_timings,
                    workload: self.workload.clone(),
                    source,
                    origin_states: self.origin_states.clone(),
                    schedule,
                    recorder,
                    interrupted,
                };
                self.client.spawn_on(shard, move |local| shard::run(local, job))
            });
        let tasks: Vec<_> = tasks.collect();
        drop(sender);
        let mut requests_by_shard = vec![0; shards];
        let mut collector = Collector::new(label, plan, shards, self.keep_series);
        let (mut counters, mut breakdown) = (Counters::default(), create_breakdown());
        for message in messages {
            match message {
                Message::Second { shard, second, summary, totals } => {
                    let requests = summary.requests;
                    requests_by_shard[shard] += requests.count_finished();
                    self.check_stream_limit()?;
                    // Or the server's closes would leave only as many as the rate needs.
                    if shard == 0 && totals.is_none() && !self.is_interrupted() {
                        self.open_connections()?;
                    }
                    if let Some(progress) = collector.add(shard, second, &summary, totals.is_some())
                    {
                        self.progress_line.show(&progress);
                    }
                    if let Some(totals) = totals {
                        counters.add(&totals.counters);
                        breakdown.add(&totals.breakdown);
                    }
                }
                Message::GiveUp(why) => bail!(why),
            }
        }
        self.progress_line.clear();
        let mut progress = Progress::new(plan);
        for task in tasks {
            let measurements = task.join()?;
            progress.add(&measurements.progress);
            connections.add(measurements.connections);
        }
        let (after, cpu) = (self.client.stats(), host::process_cpu_time() - cpu_before);

        let mut series = collector.finish();
        let rates = progress.compute_rates(plan, &counters, self.is_interrupted());
        report::mark_partial_seconds(&mut series, rates.duration_s);
        let started_unix_s = started.duration_since(UNIX_EPOCH)?.as_secs_f64();
        let uses = before.shards.iter().zip(&after.shards).zip(requests_by_shard);
        let uses: Vec<_> =
            uses.map(|((before, after), requests)| shard_use(before, after, requests)).collect();
        let evicted = |stats: &Stats| stats.counters.closes(CloseReason::Evicted);
        let stall_ns = self.longest_stall.load(Ordering::Relaxed);
        let generator = report::Generator {
            ringfetch: env!("CARGO_PKG_VERSION").to_owned(),
            host: Host::this(),
            settings: self.args.settings(plan, shards, &self.workload),
            started_unix_s: Some(started_unix_s),
            duration_s: rates.duration_s,
            fell_behind: rates.fell_behind,
            connections: Some(connections.summarize()),
            cpu_s: cpu.as_secs_f64(),
            peak_memory_bytes: host::peak_memory_bytes(),
            dials: after.counters.dials,
            limit: report::generator_limit(&counters, &uses, evicted(&after) - evicted(&before)),
            shards: uses,
            longest_stall_s: (stall_ns > 0).then_some(stall_ns as f64 / 1e9),
        };
        let (by_target, by_stage) =
            breakdown.finish(self.workload.names(), &counters, rates.duration_s);
        let report = Report {
            version: report::VERSION,
            driver: after.driver.to_string(),
            started_unix_s,
            duration_s: rates.duration_s,
            rps: rates.ok_per_s,
            response_rps: rates.responses_per_s,
            bytes_per_s: rates.bytes_per_s,
            interrupted: self.is_interrupted(),
            counters,
            generators: vec![generator],
            by_target,
            by_stage,
            series,
            ..Report::default()
        };
        let mut report = report.derive_metrics();
        let lowest_service_ns = report.counters.ok_service_us.histogram().min();
        let connection_limit = report::find_connection_limit(&report, lowest_service_ns);
        let limit = &mut report.generators[0].limit;
        *limit = limit.take().or(connection_limit);
        Ok(report)
    }

    fn create_source(&self) -> Result<RequestSource> {
        let options = RequestOptions {
            timeout: self.args.timeout,
            timings: self.args.has_timings(),
            // Only decoding finds damage in a compressed body, and a discarded one is not decoded.
            keeps_body: self.args.compressed,
            connect: &self.args.connect,
        };
        RequestSource::new(self.workload.clone(), &self.client, &options)
    }
}

/// Divides the connections of an open loop or of HTTP/2 among `origins`, by their weights. Returns
/// the index of each origin that gets any, and its number of connections.
fn distribute_connections(args: &Args, origins: &[Origin]) -> Vec<(usize, usize)> {
    let plan = args.plan();
    if (plan.rate.is_none() && !args.http2) || args.new_connection {
        return Vec::new();
    }
    let total = args.connections.min(plan.callers).min(plan.requests.unwrap_or(u64::MAX) as usize);
    let total_weight: u64 = origins.iter().map(|origin| origin.weight).sum();
    let shares =
        origins.iter().map(|origin| (total as u64 * origin.weight / total_weight) as usize);
    shares.enumerate().filter(|&(_, count)| count > 0).collect()
}

fn shard_use(before: &ShardStats, after: &ShardStats, requests: u64) -> ShardUse {
    let grown = |count: fn(&ShardStats) -> u64| count(after).saturating_sub(count(before)) as f64;
    let (entries, turns) = (grown(|stats| stats.ring_entries), grown(|stats| stats.turns));
    let busy_s = after.busy.saturating_sub(before.busy).as_secs_f64();
    ShardUse {
        name: after.name.clone(),
        core: after.core,
        requests,
        busy_s,
        busy_per_turn_s: ratio(busy_s, turns),
        idle_s: after.idle.saturating_sub(before.idle).as_secs_f64(),
        ring_entries_per_request: ratio(entries, requests as f64),
        submissions_per_entry: ratio(grown(|stats| stats.submissions), entries),
        completions_per_turn: ratio(grown(|stats| stats.completions), turns),
    }
}
