//! `ringfetch doctor`: what this host offers a load generator. It only reads.

use std::collections::BTreeSet;
use std::process::ExitCode;

use anyhow::Result;
use ringfetch::{Client, Driver};
use rustix::process::{Resource, geteuid, getrlimit};
use serde::Serialize;

use crate::host::{Host, core_setting, setting};
use crate::terminal;
use crate::units::show_bytes;

const AMPLE_DESCRIPTORS: u64 = 65_536;
const AMPLE_LOCKED_BYTES: u64 = 8 << 20;
const AMPLE_PORTS: u32 = 50_000;
/// As many as `load` starts by default.
const PROBED_SHARDS: usize = 2;
const UNKNOWN: &str = "not shown by this kernel";

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Print the findings as JSON
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Finding {
    name: &'static str,
    value: String,
    ok: bool,
    /// What it does to a measurement, where it is not as it should be.
    effect: Option<&'static str>,
    fix: Option<String>,
}

impl Finding {
    fn new(name: &'static str, value: impl ToString) -> Self {
        Self { name, value: value.to_string(), ok: true, effect: None, fix: None }
    }

    fn advise(self, needed: bool, effect: &'static str, fix: impl ToString) -> Self {
        if needed {
            Self { ok: false, effect: Some(effect), fix: Some(fix.to_string()), ..self }
        } else {
            self
        }
    }
}

pub(crate) fn run(args: &Args) -> Result<ExitCode> {
    let host = Host::this();
    let findings = [
        io_uring(&host),
        allowed_cores(&host),
        isolated_cores(&host),
        smt_siblings(&host),
        governor(&host),
        cpu_quota(&host),
        descriptors(),
        locked_memory(),
        port_range(),
        perf_permissions(),
    ];
    let output = if args.json {
        format!("{:#}\n", serde_json::json!({ "host": host, "findings": findings }))
    } else {
        let cpu = host.cpu.as_deref().unwrap_or("an unnamed CPU");
        format!(
            "Linux {} on {cpu}\n\n{}",
            host.kernel,
            findings.iter().map(show).collect::<String>()
        )
    };
    terminal::print(&output)?;
    Ok(ExitCode::SUCCESS)
}

fn show(finding: &Finding) -> String {
    let mark = if finding.ok { "ok" } else { "note" };
    let advice = finding
        .effect
        .iter()
        .zip(&finding.fix)
        .map(|(effect, fix)| format!("{0:24}{effect}\n{0:24}$ {fix}\n", ""));
    format!("{mark:<6}{:<18}{}\n{}", finding.name, finding.value, advice.collect::<String>())
}

fn io_uring(host: &Host) -> Finding {
    // A shard also needs its executor's rings, so one ring that fits the limits proves nothing.
    let shard_count = host.allowed_cores.len().clamp(1, PROBED_SHARDS);
    let builder = Client::builder().driver(Driver::IoUring).shards(shard_count).pin(false);
    let client = builder.tls(ringfetch::Tls::new().system_roots(false)).build();
    let probe = ringfetch::host::probe_io_uring();
    let Err(error) = client else {
        // The probe's own ring may not fit beside the client's.
        return Finding::new("io_uring", probe.map_or("available".into(), |all| all.join(", ")));
    };
    if error.kind() == ringfetch::ErrorKind::Resources {
        return Finding::new("io_uring", format!("not tested: {error}")).advise(
            true,
            "No client can start, on either driver.",
            "ulimit -n -u  # raise the limit that the error names",
        );
    }
    let lacks_locked_memory =
        probe.err().is_none_or(|error| error.kind() == std::io::ErrorKind::OutOfMemory);
    let disabled = setting("/proc/sys/kernel/io_uring_disabled").is_some_and(|level| level != "0");
    let filtered =
        crate::host::field("/proc/self/status", "Seccomp").is_some_and(|mode| mode == "2");
    let (cause, fix) = match () {
        _ if lacks_locked_memory => ("the limit on locked memory is too low", RAISE_LOCKED_MEMORY),
        _ if disabled => {
            ("kernel.io_uring_disabled is set", "sudo sysctl kernel.io_uring_disabled=0")
        }
        _ if filtered => (
            "a seccomp filter is in force",
            "docker run --security-opt seccomp=PROFILE.json ...  # one that allows io_uring_setup, _enter and _register",
        ),
        _ => (
            "the kernel lacks it or is older than 6.0",
            "sudo apt install linux-image-generic  # or your system's newer kernel",
        ),
    };
    Finding::new("io_uring", format!("refused, and {cause}: {error}")).advise(
        true,
        "Requests run on epoll, which costs more CPU.",
        fix,
    )
}

fn allowed_cores(host: &Host) -> Finding {
    let online = setting("/sys/devices/system/cpu/online").unwrap_or_else(|| "0-1".to_owned());
    Finding::new("allowed_cores", list(&host.allowed_cores, ",")).advise(
        host.allowed_cores.len() < 2,
        "The shard shares its core with every other thread.",
        format!(
            "taskset -c {online} ringfetch load ...  # or give the container or machine more cores"
        ),
    )
}

fn isolated_cores(host: &Host) -> Finding {
    let isolated = setting("/sys/devices/system/cpu/isolated").filter(|cores| !cores.is_empty());
    let core = host.allowed_cores.last().copied().unwrap_or_default().max(1);
    Finding::new("isolated_cores", isolated.as_deref().unwrap_or("none")).advise(
        isolated.is_none(),
        "Other work can preempt a shard, which shows in the far tail. Isolate cores, and name them in --cores.",
        format!(
            "echo 'GRUB_CMDLINE_LINUX=\"$GRUB_CMDLINE_LINUX isolcpus={core} nohz_full={core}\"' \
             | sudo tee -a /etc/default/grub && sudo update-grub  # then reboot"
        ),
    )
}

fn smt_siblings(host: &Host) -> Finding {
    let mut groups = distinct_core_settings(host, "topology/thread_siblings_list");
    groups.retain(|group| group.contains([',', '-']));
    Finding::new(
        "smt_siblings",
        if groups.is_empty() { "none".to_owned() } else { list(&groups, " ") },
    )
    .advise(
        !groups.is_empty(),
        "Siblings share one physical core. Name one of each group in --cores, or turn SMT off.",
        "echo off | sudo tee /sys/devices/system/cpu/smt/control",
    )
}

fn governor(host: &Host) -> Finding {
    let governors = distinct_core_settings(host, "cpufreq/scaling_governor");
    Finding::new(
        "governor",
        if governors.is_empty() { UNKNOWN.to_owned() } else { list(&governors, ", ") },
    )
    .advise(
        governors.iter().any(|governor| governor != "performance"),
        "The clock rate follows the load, so a light load looks slower than it is.",
        "echo performance | sudo tee /sys/devices/system/cpu/cpu*/cpufreq/scaling_governor",
    )
}

fn cpu_quota(host: &Host) -> Finding {
    Finding::new("cpu_quota", host.cpu_quota.map_or("none".to_owned(), |cores| format!("{} cores", (cores * 1000.0).round() / 1000.0))).advise(
        host.cpu_quota.is_some_and(|quota| quota < host.allowed_cores.len() as f64),
        "The cgroup can throttle the generator for tens of milliseconds, which reads as latency.",
        "docker run --cpuset-cpus 2,3 ...  # in place of --cpus; under systemd: systemctl set-property UNIT CPUQuota=",
    )
}

fn descriptors() -> Finding {
    // `load` and `serve` raise the soft limit to the hard one themselves.
    let limit = getrlimit(Resource::Nofile);
    let [soft, hard] = [limit.current, limit.maximum]
        .map(|limit| limit.map_or("unlimited".to_owned(), |n| n.to_string()));
    let value = if soft == hard { soft } else { format!("{soft}, which can be raised to {hard}") };
    Finding::new("descriptors", value).advise(
        limit.maximum.is_some_and(|hard| hard < AMPLE_DESCRIPTORS),
        "Each connection takes one, so this is the ceiling of -c.",
        "sudo prlimit --pid $$ --nofile=1048576",
    )
}

const RAISE_LOCKED_MEMORY: &str = "sudo prlimit --pid $$ --memlock=unlimited";

fn locked_memory() -> Finding {
    let limit = getrlimit(Resource::Memlock).current;
    Finding::new("locked_memory", limit.map_or("unlimited".to_owned(), show_bytes)).advise(
        limit.is_some_and(|limit| limit < AMPLE_LOCKED_BYTES),
        "The rings of all this user's processes count against it, and a shard that gets none needs epoll.",
        RAISE_LOCKED_MEMORY,
    )
}

fn port_range() -> Finding {
    let range = setting("/proc/sys/net/ipv4/ip_local_port_range").and_then(|range| {
        let (first, last) = range.split_once(char::is_whitespace)?;
        Some((first.parse::<u32>().ok()?, last.parse::<u32>().ok()?))
    });
    let Some((first, last)) = range else { return Finding::new("port_range", UNKNOWN) };
    let ports = (last + 1).saturating_sub(first);
    Finding::new("port_range", format!("{first} to {last} ({ports} ports)")).advise(
        ports < AMPLE_PORTS,
        "This bounds the connections to one address, and the rate of --new-connection.",
        "sudo sysctl net.ipv4.ip_local_port_range='10240 65535'",
    )
}

fn perf_permissions() -> Finding {
    let level = |name| {
        setting(&format!("/proc/sys/kernel/{name}")).and_then(|level| level.parse::<i32>().ok())
    };
    let Some((paranoid, restrict)) = level("perf_event_paranoid").zip(level("kptr_restrict"))
    else {
        return Finding::new("perf", UNKNOWN);
    };
    let is_root = geteuid().is_root();
    let value = format!(
        "perf_event_paranoid {paranoid}, kptr_restrict {restrict}{}",
        if is_root { ", as root" } else { "" }
    );
    Finding::new("perf", value).advise(
        if is_root { restrict > 1 } else { paranoid > 1 || restrict > 0 },
        "perf cannot see or name the kernel's frames, where most of a request's time goes.",
        "sudo sysctl kernel.perf_event_paranoid=1 kernel.kptr_restrict=0",
    )
}

fn distinct_core_settings(host: &Host, name: &str) -> BTreeSet<String> {
    host.allowed_cores.iter().filter_map(|&core| core_setting(core, name)).collect()
}

fn list(items: impl IntoIterator<Item = impl ToString>, separator: &str) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(separator)
}
