//! One client with its origin: warmed up once, then measured window by window.

use std::path::PathBuf;
use std::rc::Rc;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use nix::unistd::Pid;

use super::Harness;
use super::child::{Child, REPLY_TIMEOUT};
use super::load_generator::LoadGenerator;
use super::meter::{Footprint, Reading, Sample, SyscallCounter};
use super::spinning_threads::SpinningThreads;
use crate::clients::Summary;
use crate::origin::{Nginx, Origin};
use crate::plan::client::{Build, Client, Generator};
use crate::plan::target::Metric;
use crate::plan::workload::{Contention, Feature, Job, Pace, Workload};

const WARM_UP: Duration = Duration::from_millis(150);
/// Longer than any client takes to open one connection.
const DIAL_TIME: Duration = Duration::from_micros(200);
const JIT_WINDOW: Duration = Duration::from_millis(400);
const JIT_RETRIES: usize = 3;
const JIT_LIMIT: Duration = Duration::from_secs(20);

pub struct BenchmarkClient {
    client: Client,
    program: PathBuf,
    workload: Workload,
    // Dropped first, so that its resets end the connections.
    origin: Origin,
    /// Serves the bulk downloads, so that small requests do not queue behind them in nginx.
    bulk_origin: Option<Nginx>,
    /// Load generators cannot pause, so they have no process between windows.
    resident: Option<Rc<Child>>,
    /// In a gateway's row, this is the process that is measured, and `resident` calls it.
    gateway: Option<Child>,
    spinning_threads: Option<SpinningThreads>,
}

impl BenchmarkClient {
    pub fn start(
        harness: &Harness,
        client: Client,
        build: Build,
        workload: Workload,
    ) -> Result<Self> {
        let program = harness.programs.find_program(client, build).context("not installed")?;
        let origin = Origin::start(workload, &harness.identity, harness.origin_core)?;
        let mut job = origin.job().clone();
        let bulk_origin = (workload.bulk_download_count() > 0)
            .then(|| Nginx::start(workload, &harness.identity, harness.origin_core))
            .transpose()?;
        if let Some(nginx) = &bulk_origin {
            nginx.set_idle_policy()?;
            job.ports.extend(&nginx.job.ports);
        }
        let cores = [harness.client_core, harness.origin_core];
        let client_cores = if workload.has_cpu_contention() { &cores } else { &cores[..1] };
        let spawn_client = || Child::spawn_client(&program, client, &job, client_cores);
        let gateway = (workload.feature == Feature::Gateway).then(spawn_client).transpose()?;
        let resident = match client {
            _ if let Some(gateway) = &gateway => {
                Some(Rc::new(spawn_caller(gateway, origin.job(), harness.origin_core)?))
            }
            _ if client.generator().is_some() => None,
            Client::Apache => Some(harness.programs.apache(origin.job())?),
            _ => Some(Rc::new(spawn_client()?)),
        };
        let mut benchmark_client = BenchmarkClient {
            client,
            program,
            workload,
            origin,
            bulk_origin,
            resident,
            gateway,
            spinning_threads: None,
        };
        if let Some(child) = benchmark_client.resident.clone() {
            if let Contention::SpinningThreads(count) = workload.contention {
                benchmark_client.place_spinning_threads(&child, count, cores)?;
            }
            benchmark_client.serve_during(|| benchmark_client.warm_up(&child))?;
        }
        Ok(benchmark_client)
    }

    /// Measures one window. Counting system calls slows them, so such a window gives only that.
    pub fn measure(&self, length: Duration, counts_syscalls: bool) -> Result<Sample> {
        self.serve_during(|| match &self.resident {
            Some(child) => self.measure_resident(child, length, counts_syscalls),
            None => self.measure_generator(length, counts_syscalls),
        })
    }

    /// The CPU that the client uses in a second with its connections open and nothing to do.
    pub fn measure_idle(&self) -> Result<Sample> {
        let Some(child) = &self.resident else { return Ok(Sample::default()) };
        sleep(WARM_UP);
        let before = Reading::take(child.pid())?;
        sleep(Duration::from_secs(1));
        let used = Reading::take(child.pid())?.cpu_us_per_second(&before);
        Ok(Sample([(Metric::IdleCpu, used)].into()))
    }

    /// Gives the threads the core that the shard started on, and nginx the other of `cores`.
    fn place_spinning_threads(
        &mut self,
        child: &Child,
        count: usize,
        cores: [usize; 2],
    ) -> Result<()> {
        // An empty window ends once the client has started its shard.
        request_window(child, Duration::ZERO)?;
        let threads = SpinningThreads::on_shard_core(child.pid(), count)?;
        if let Origin::Nginx(nginx) = &self.origin {
            nginx.move_to_core(if threads.core == cores[0] { cores[1] } else { cores[0] })?;
        }
        self.spinning_threads = Some(threads);
        Ok(())
    }

    /// Runs the origin and any spinning threads for as long as `work` runs.
    fn serve_during<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        self.origin.serve_during(|| match self.spinning_threads {
            Some(threads) => threads.spin_during(work),
            None => work(),
        })
    }

    fn warm_up(&self, child: &Child) -> Result<()> {
        if self.workload.pace == Pace::Closed {
            let first_window = || request_window(child, Duration::from_millis(1));
            self.check_count(|| self.open_connections(first_window))?;
        }
        self.run(child, WARM_UP)?;
        let started = Instant::now();
        // A compilation is reported only when it ends, so one quiet window proves little.
        // TLS makes fewer requests in a window, and takes more of them to become hot.
        let required_count = if self.workload.tls { 5 } else { 2 };
        let mut quiet_windows = 0;
        while self.client == Client::Apache && quiet_windows < required_count {
            let is_compiling = self.run(child, JIT_WINDOW)?.is_compiling;
            quiet_windows = if is_compiling { 0 } else { quiet_windows + 1 };
            if started.elapsed() > JIT_LIMIT {
                eprintln!("the JVM is still compiling after {JIT_LIMIT:?}");
                break;
            }
        }
        Ok(())
    }

    /// Delays responses during `work`. Otherwise a client could reuse its first connections before
    /// it has opened the rest, and be measured with fewer than the row says.
    fn open_connections<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        // wrk opens every connection anyway, and would add the delay to its latencies many times.
        if self.client.generator() == Some(Generator::Wrk) {
            return work();
        }
        let Workload { in_flight, connections, .. } = self.workload;
        let has_waiters = connections.is_some_and(|limit| limit < in_flight);
        let delay = if has_waiters { Duration::ZERO } else { DIAL_TIME * in_flight as u32 };
        self.origin.delay_during(delay, work)
    }

    fn run(&self, child: &Child, length: Duration) -> Result<Summary> {
        self.check_count(|| request_window(child, length))
    }

    /// Fails unless the client and the origin count the same responses during `window`.
    fn check_count(&self, window: impl FnOnce() -> Result<Summary>) -> Result<Summary> {
        let count_responses = || -> Result<u64> {
            let bulk_count = self.bulk_origin.as_ref().map_or(Ok(0), Nginx::count_requests)?;
            Ok(self.origin.count_responses()? + bulk_count)
        };
        let before = count_responses()?;
        let summary = window()?;
        let counted = summary.requests + summary.bulk_downloads;
        let served = count_responses()? - before;
        ensure!(counted == served, "it counted {counted} responses, and the origin {served}");
        Ok(summary)
    }

    /// A window in which the JVM was compiling is run again.
    fn measure_resident(
        &self,
        child: &Child,
        length: Duration,
        counts_syscalls: bool,
    ) -> Result<Sample> {
        let mut retries = 0..JIT_RETRIES;
        loop {
            let mut was_compiling = false;
            let sample = self.observe(
                self.gateway.as_ref().unwrap_or(child).pid(),
                counts_syscalls,
                || {
                    let summary = self.run(child, length)?;
                    was_compiling = summary.is_compiling;
                    Ok(Some(summary))
                },
            )?;
            if !was_compiling || retries.next().is_none() {
                return Ok(sample);
            }
        }
    }

    fn measure_generator(&self, length: Duration, counts_syscalls: bool) -> Result<Sample> {
        let under_way = self.origin.count_responses()? + 4 * self.workload.in_flight as u64;
        let generator =
            LoadGenerator::start(&self.program, self.client, self.origin.job(), length)?;
        let started = Instant::now();
        self.open_connections(|| {
            while self.origin.count_responses()? < under_way {
                ensure!(started.elapsed() < REPLY_TIMEOUT, "it did not get under way");
                sleep(Duration::from_millis(10));
            }
            Ok(())
        })?;
        sleep(WARM_UP);
        let mut sample = self.observe(generator.pid(), counts_syscalls, || {
            sleep(length);
            Ok(None)
        })?;
        let p50_us = generator.finish()?.filter(|_| !counts_syscalls);
        sample.0.extend(p50_us.map(|p50_us| (Metric::P50, p50_us)));
        Ok(sample)
    }

    /// Measures the process while `window` runs, by the origin's count of responses.
    fn observe(
        &self,
        pid: Pid,
        counts_syscalls: bool,
        window: impl FnOnce() -> Result<Option<Summary>>,
    ) -> Result<Sample> {
        let is_filling = self.workload.pace == Pace::Fill;
        let empty = is_filling.then(|| Footprint::take(pid)).transpose()?;
        let mut syscalls = counts_syscalls.then(|| SyscallCounter::attach(pid)).transpose()?;
        let mut totals = || -> Result<_> {
            let calls = syscalls.as_mut().map_or(Ok(0), SyscallCounter::read)?;
            Ok((calls, self.origin.count_responses()?, Reading::take(pid)?))
        };
        let (calls_before, responses_before, before) = totals()?;
        let summary = window()?;
        let (calls, responses, after) = totals()?;
        let requests = responses - responses_before;
        let mut sample = after.since(&before, requests)?;
        if counts_syscalls {
            let per_request = (calls - calls_before) as f64 / requests as f64;
            return Ok(Sample([(Metric::Syscalls, per_request)].into()));
        }

        let held = Footprint::take(pid)?;
        if let Some(empty) = empty {
            let opened = held.sockets.saturating_sub(empty.sockets);
            ensure!(opened as u64 * 100 >= requests * 99, "only {opened} connections stayed open");
            let each = (held.anonymous_bytes - empty.anonymous_bytes) / opened as f64;
            sample = Sample([(Metric::ConnectionMemory, each)].into());
        } else if let Some(summary) = summary {
            if self.workload.contention != Contention::None {
                // The competing work takes most of the CPU, so a figure per request would mislead.
                sample = after.measure_throughput(&before, &summary);
            }
            sample.0.extend([(Metric::P50, summary.p50_us), (Metric::P99, summary.p99_us)]);
        }
        sample.0.insert(Metric::Sockets, held.sockets as f64);
        if let (Some(_), Origin::Spinning(origin)) = (self.workload.endpoints, &self.origin) {
            sample.0.insert(Metric::Endpoints, origin.used_listener_count() as f64);
        }
        // The JVM's heap is fixed, so its size says nothing about the row.
        if self.client != Client::Apache {
            sample.0.insert(Metric::PeakMemory, held.peak_mib);
            sample.0.insert(Metric::PrivateMemory, held.anonymous_bytes / f64::from(1 << 20));
        }
        Ok(sample)
    }
}

fn request_window(child: &Child, length: Duration) -> Result<Summary> {
    child.tell(&length.as_secs_f64().to_string())?;
    child.reply(length)
}

/// Starts the process that calls `gateway`, on `core`, so that the gateway has its own core to itself.
fn spawn_caller(gateway: &Child, job: &Job, core: usize) -> Result<Child> {
    let workload = Workload { feature: Feature::None, ..job.workload };
    let job = Job { workload, ports: vec![gateway.reply(Duration::ZERO)?], ..job.clone() };
    Child::spawn_client(&std::env::current_exe()?, Client::Hyper, &job, &[core])
}
