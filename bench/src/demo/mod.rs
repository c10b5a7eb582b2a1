//! `ringfetch demo`: the main job, an overload and a bad replica, against origins in this process.

mod replicas;

use std::process::ExitCode;
use std::sync::mpsc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use clap::Parser;
use ringfetch::{Client, ErrorKind, Outcome};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

use self::replicas::run_replica_drill;
use crate::load;
use crate::origin::{Options, Origin};
use crate::report::{Distribution, Report};
use crate::terminal::print;
use crate::units::{nanoseconds, ratio, show_rate, show_time};

const DRILL_WAITERS: usize = 5;
const DRILL_REQUESTS: usize = 50;
const DRILL_DELAY: &str = "200ms";

pub(crate) fn run() -> Result<ExitCode> {
    let cores = ringfetch::host::allowed_cores()?;
    let (&client_core, others) = cores.split_last().context("this process may run on no core")?;
    let origin_cores = if others.is_empty() { &cores[..] } else { &others[..others.len().min(4)] };
    let origin = start_origin(origin_cores)?;
    print(&format!(
        "One shard on core {client_core}, against the built-in origin at {}\n",
        origin.url("/")
    ))?;
    if cfg!(debug_assertions) {
        print("This is a debug build: add --release for figures that mean something.\n")?;
    }
    let measure = |flags: &str, query: &str| {
        let line = format!("load -t1 --cores {client_core} {flags} {}", origin.url(query));
        load::measure(&load::Args::try_parse_from(line.split(' '))?)
    };

    print("\n1. Throughput: 64 requests in flight for 3 s\n")?;
    print(&throughput(&measure("-c64 -d3s --warmup 300ms", "/")?))?;
    print("\n2. Latency: 1,000 requests/s for 3 s, to a handler that takes 1 ms\n")?;
    print(&latency(&measure("-c64 -d3s -R1000", "/?delay=1ms")?))?;
    print(&format!(
        "\n3. Overload: {DRILL_REQUESTS} requests at once, 1 connection, room for {DRILL_WAITERS} waiters, \
         a handler that takes {DRILL_DELAY}\n"
    ))?;
    print(&drill(&origin)?)?;
    print("\n4. A bad replica: 1,000 requests/s to three replicas, with the default settings\n")?;
    run_replica_drill()?;
    Ok(ExitCode::SUCCESS)
}

/// Keeps the origin off the client's core, so that the client's figures are its own.
fn start_origin(cores: &[usize]) -> Result<Origin> {
    let before = sched_getaffinity(None)?;
    let mut mask = CpuSet::new();
    cores.iter().for_each(|&core| mask.set(core));
    sched_setaffinity(None, &mask)?;
    let origin = Origin::start(Options { threads: cores.len(), ..Options::default() });
    sched_setaffinity(None, &before)?;
    origin
}

fn throughput(report: &Report) -> String {
    let shard = &report.generators[0].shards[0];
    format!(
        "   {} requests/s on {}\n   the shard was busy {:.0}% of the time: {} and {:.2} system calls a request\n{}",
        show_rate(report.rps),
        report.driver,
        shard.busy_share() * 100.0,
        show_time(ratio(shard.busy_s * 1e9, shard.requests as f64) as u64),
        shard.ring_entries_per_request,
        latency(report),
    )
}

fn latency(report: &Report) -> String {
    let (requests, times) = (&report.counters.requests, &report.latency_us);
    let [p50, p99, p999] = [50.0, 99.0, 99.9].map(|percent| show_time(times.percentile(percent)));
    format!(
        "   p50 {p50}, p99 {p99}, p99.9 {p999}; {} of {} requests ok\n",
        requests.ok, requests.scheduled
    )
}

/// Goes through the handler interface, as a service that embeds the client would.
fn drill(origin: &Origin) -> Result<String> {
    let client = Client::builder()
        .shards(1)
        .max_total(1)
        .max_waiters(DRILL_WAITERS)
        .lease_timeout(Duration::from_secs(5))
        .no_proxy()
        .build()?;
    let url = origin.url(&format!("/?delay={DRILL_DELAY}"));
    let connections_before = origin.connections();
    let (sender, outcomes) = mpsc::channel();
    for _ in 0..DRILL_REQUESTS {
        let (sender, submitted) = (sender.clone(), Instant::now());
        client
            .get(url.as_str())
            .send_with(move |outcome| drop(sender.send((outcome, submitted.elapsed()))));
    }
    drop(sender);
    let (mut served, mut refused, mut reason) =
        (Distribution::default(), Distribution::default(), String::new());
    for (outcome, took) in outcomes {
        match outcome {
            Outcome::Completed(_) => served.record(nanoseconds(took), 1),
            Outcome::Failed(error) | Outcome::Cancelled(error) => {
                ensure!(error.kind() == ErrorKind::Rejected, error);
                refused.record(nanoseconds(took), 1);
                reason = error.to_string();
            }
        }
    }
    Ok(format!(
        "   {} served over {} connection, the last after {}\n   {} refused, in {} at the median, from submission to handler\n   \"{reason}\"\n",
        served.count(),
        origin.connections() - connections_before,
        show_time(served.max()),
        refused.count(),
        show_time(refused.percentile(50.0)),
    ))
}
