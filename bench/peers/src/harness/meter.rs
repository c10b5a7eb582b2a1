//! Measures a process from outside, over all its threads, the same way for every client.

use std::collections::BTreeMap;
use std::fs;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use nix::time::ClockId;
use nix::unistd::Pid;
use perf_event::events::Tracepoint;
use perf_event::{Builder, Counter};
use procfs::process::{FDTarget, Process};
use serde::Serialize;

use crate::clients::Summary;
use crate::plan::target::Metric;

const SYSCALL_TRACEPOINT: &str = "/sys/kernel/tracing/events/raw_syscalls/sys_enter/id";

/// One client's figures from one window.
#[derive(Default, Serialize)]
pub struct Sample(pub BTreeMap<Metric, f64>);

/// A process's running totals.
pub struct Reading {
    at: Instant,
    cpu: Duration,
    user_ticks: u64,
    kernel_ticks: u64,
}

impl Reading {
    pub fn take(pid: Pid) -> Result<Reading> {
        let cpu = ClockId::pid_cpu_clock_id(pid)?.now()?.into();
        let at = Instant::now();
        let stat = Process::new(pid.as_raw())?.stat()?;
        Ok(Reading { at, cpu, user_ticks: stat.utime, kernel_ticks: stat.stime })
    }

    /// The cost of the `requests` that were made since `earlier`.
    pub fn since(&self, earlier: &Reading, requests: u64) -> Result<Sample> {
        ensure!(requests > 0, "it made no request");
        let rate = requests as f64 / (self.at - earlier.at).as_secs_f64();
        let cpu = self.cpu_us_per_second(earlier) / rate;
        let mut figures = BTreeMap::from([(Metric::Cpu, cpu), (Metric::Rate, rate)]);
        // The total is exact, but the kernel splits it by sampling at its tick.
        let user = (self.user_ticks - earlier.user_ticks) as f64;
        let kernel = (self.kernel_ticks - earlier.kernel_ticks) as f64;
        if user + kernel > 0.0 {
            figures.insert(Metric::User, cpu * user / (user + kernel));
            figures.insert(Metric::Kernel, cpu * kernel / (user + kernel));
        }
        Ok(Sample(figures))
    }

    /// The utilization and rates of the window since `earlier`, which `summary` describes.
    pub fn measure_throughput(&self, earlier: &Reading, summary: &Summary) -> Sample {
        let to_rate = |count: u64| count as f64 / (self.at - earlier.at).as_secs_f64();
        let mut figures = BTreeMap::from([
            (Metric::Utilization, self.cpu_us_per_second(earlier) / 1e4),
            (Metric::Rate, to_rate(summary.requests)),
        ]);
        if summary.bulk_downloads > 0 {
            figures.insert(Metric::BulkRate, to_rate(summary.bulk_downloads));
        }
        Sample(figures)
    }

    pub fn cpu_us_per_second(&self, earlier: &Reading) -> f64 {
        (self.cpu - earlier.cpu).div_duration_f64(self.at - earlier.at) * 1e6
    }
}

/// What a process holds.
#[derive(Clone, Copy, Serialize)]
pub struct Footprint {
    pub sockets: usize,
    pub resident_mib: f64,
    pub peak_mib: f64,
    pub anonymous_bytes: f64,
}

impl Footprint {
    pub fn take(pid: Pid) -> Result<Footprint> {
        let process = Process::new(pid.as_raw())?;
        let status = process.status()?;
        let kib = |field: Option<u64>| field.map(|kib| kib as f64).context("it has exited");
        let descriptors = process.fd()?.flatten();
        Ok(Footprint {
            sockets: descriptors.filter(|fd| matches!(fd.target, FDTarget::Socket(_))).count(),
            resident_mib: kib(status.vmrss)? / 1024.0,
            peak_mib: kib(status.vmhwm)? / 1024.0,
            anonymous_bytes: kib(status.rssanon)? * 1024.0,
        })
    }
}

/// Counts system calls at the kernel's tracepoint, which unlike strace leaves batching as it is.
pub struct SyscallCounter(Vec<Counter>);

impl SyscallCounter {
    pub fn attach(pid: Pid) -> Result<SyscallCounter> {
        let id = fs::read_to_string(SYSCALL_TRACEPOINT).context(SYSCALL_TRACEPOINT)?;
        let mut builder = Builder::new(Tracepoint::with_id(id.trim().parse()?));
        builder.include_kernel().inherit(true).enabled(true);
        let threads = Process::new(pid.as_raw())?.tasks()?;
        let counters = threads.map(|thread| Ok(builder.observe_pid(thread?.tid).build()?));
        Ok(SyscallCounter(counters.collect::<Result<_>>()?))
    }

    pub fn read(&mut self) -> Result<u64> {
        self.0.iter_mut().map(|counter| Ok(counter.read()?)).sum()
    }
}
