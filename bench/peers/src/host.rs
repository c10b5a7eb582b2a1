//! The machine: its cores, its limits and its description.

use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};
use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::unistd::Pid;
use procfs::{CpuInfo, Current};

const THIS_THREAD: Pid = Pid::from_raw(0);

pub fn allowed_cores() -> Result<Vec<usize>> {
    let mask = sched_getaffinity(THIS_THREAD)?;
    Ok((0..CpuSet::count()).filter(|&core| mask.is_set(core) == Ok(true)).collect())
}

/// Threads and processes that this thread then starts inherit the core.
pub fn pin_thread(core: usize) -> Result<()> {
    pin_process(THIS_THREAD, core)
}

/// Pins the process's main thread.
pub fn pin_process(pid: Pid, core: usize) -> Result<()> {
    build_mask(&[core])
        .and_then(|mask| sched_setaffinity(pid, &mask))
        .with_context(|| format!("cannot run on core {core}"))
}

/// Makes the process's main thread give way at once to any other that wakes on its core.
pub fn set_idle_policy(pid: Pid) -> Result<()> {
    // SAFETY: all zeros are a valid `sched_param`, and the call only reads it.
    let result =
        unsafe { libc::sched_setscheduler(pid.as_raw(), libc::SCHED_IDLE, &std::mem::zeroed()) };
    nix::errno::Errno::result(result).map(drop).context("cannot set SCHED_IDLE")
}

/// Makes the process of `command` start with `cores` as its affinity mask.
pub fn set_command_cores(command: &mut Command, cores: &[usize]) -> Result<()> {
    let mask = build_mask(cores)?;
    // SAFETY: the closure makes one system call, and neither allocates nor locks.
    unsafe { command.pre_exec(move || Ok(sched_setaffinity(THIS_THREAD, &mask)?)) };
    Ok(())
}

fn build_mask(cores: &[usize]) -> nix::Result<CpuSet> {
    let mut mask = CpuSet::new();
    cores.iter().try_for_each(|&core| mask.set(core)).map(|()| mask)
}

/// Searches `PATH`, and then `/usr/sbin`, which Debian leaves out of a user's `PATH`.
pub fn find_program(name: &str) -> Option<PathBuf> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let directories = std::env::split_paths(&path).chain(["/usr/sbin".into()]);
    directories.map(|directory| directory.join(name)).find(|file| file.is_file())
}

pub fn raise_descriptor_limit() -> Result<()> {
    let (_, hard) = getrlimit(Resource::RLIMIT_NOFILE)?;
    Ok(setrlimit(Resource::RLIMIT_NOFILE, hard, hard)?)
}

/// Grows the descriptor table to `count` entries. Once a process has threads, each doubling of
/// the table blocks `socket` and `accept` for milliseconds.
pub fn reserve_descriptors(count: u64) -> Result<()> {
    let (limit, _) = getrlimit(Resource::RLIMIT_NOFILE)?;
    // SAFETY: the call takes no pointer. The duplicate of stdin stays open until the process exits.
    let descriptor = unsafe { libc::fcntl(0, libc::F_DUPFD_CLOEXEC, count.min(limit) as i32 - 1) };
    nix::errno::Errno::result(descriptor).map(drop).context("cannot grow the descriptor table")
}

pub fn describe() -> Result<String> {
    let cpus = CpuInfo::current()?;
    let model = cpus.model_name(0).unwrap_or(std::env::consts::ARCH);
    let kernel = procfs::KernelVersion::current()?;
    Ok(format!("{model}, {} cores, Linux {}.{}", cpus.num_cores(), kernel.major, kernel.minor))
}
