//! Resource usage of the test's own process and of its children.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Child;
use std::time::Duration;

use rustix::process::{Pid, WaitId, WaitIdOptions, waitid};
use rustix::time::{ClockId, clock_gettime};

/// The CPU time of all threads so far.
pub fn cpu_time() -> Duration {
    clock_gettime(ClockId::ProcessCPUTime).try_into().unwrap()
}

/// Waits for `child` to exit, and returns its CPU time, in steps of 10 ms, and its minor page faults.
/// The child can still be waited for.
pub fn wait_for_usage(child: &Child) -> (Duration, u64) {
    let options = WaitIdOptions::EXITED | WaitIdOptions::NOWAIT;
    rustix::io::retry_on_intr(|| waitid(WaitId::Pid(Pid::from_child(child)), options)).unwrap();
    let stat = fs::read_to_string(format!("/proc/{}/stat", child.id())).unwrap();
    // Fields are numbered as in proc_pid_stat(5), where the name is the second.
    let fields: Vec<_> = stat.rsplit_once(") ").unwrap().1.split(' ').collect();
    let [minor_faults, user_ticks, system_ticks] =
        [10, 14, 15].map(|number| fields[number - 3].parse::<u64>().unwrap());
    (Duration::from_millis(10 * (user_ticks + system_ticks)), minor_faults)
}

/// A value from `/proc/self/status`, such as `VmRSS`. Sizes are in KiB.
pub fn read_status_value(field: &str) -> usize {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':'));
    line.unwrap().trim_end_matches("kB").trim().parse().unwrap()
}

/// The open descriptors, and what each refers to.
pub fn descriptors() -> BTreeMap<i32, PathBuf> {
    read_numbered_entries("/proc/self/fd", |path| fs::read_link(path).ok())
}

/// The names of the threads, by id.
pub fn threads() -> BTreeMap<i32, String> {
    read_numbered_entries("/proc/self/task", |path| fs::read_to_string(path.join("comm")).ok())
}

/// The cores on which the calling thread may run.
pub fn affinity() -> Vec<usize> {
    let mask = rustix::thread::sched_getaffinity(None).unwrap();
    (0..rustix::thread::CpuSet::MAX_CPU).filter(|&core| mask.is_set(core)).collect()
}

/// The number of context switches of all threads except the calling one.
pub fn count_other_context_switches() -> u64 {
    let mut statuses = read_numbered_entries("/proc/self/task", |task| {
        fs::read_to_string(task.join("status")).ok()
    });
    statuses.remove(&rustix::thread::gettid().as_raw_pid());
    let counts = statuses.values().flat_map(|status| status.lines());
    counts
        .filter_map(|line| line.split_once("ctxt_switches:"))
        .map(|(_, count)| count.trim().parse::<u64>().unwrap())
        .sum()
}

fn read_numbered_entries<T>(
    directory: &str,
    read: impl Fn(&Path) -> Option<T>,
) -> BTreeMap<i32, T> {
    let entries = fs::read_dir(directory).unwrap().flatten();
    entries
        .filter_map(|entry| Some((entry.file_name().to_str()?.parse().ok()?, read(&entry.path())?)))
        .collect()
}
