//! Hosts that are less than ideal, and `doctor`.

use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;

use ringfetch_tests::{Server, report_skip};
use rustix::io::Errno;
use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};
use serde_json::Value;

use crate::support::{BINARY, Ran, TempDir, load, origin, outcomes, run_outside};

/// The same on every architecture.
const IO_URING_SETUP: i64 = 425;
const IO_URING_ENTER: i64 = 426;
const IO_URING_REGISTER: i64 = 427;
const NOBODY: u32 = 65_534;

/// Runs the binary under a filter that refuses io_uring, as Docker's default profile does.
fn without_io_uring(line: &str) -> Ran {
    refusing(IO_URING_SETUP, Errno::PERM, line)
}

fn refusing(call: i64, errno: Errno, line: &str) -> Ran {
    let refuse = SeccompAction::Errno(errno.raw_os_error() as u32);
    let architecture = std::env::consts::ARCH.try_into().unwrap();
    let filter =
        SeccompFilter::new([(call, Vec::new())].into(), SeccompAction::Allow, refuse, architecture);
    let program: BpfProgram = filter.unwrap().try_into().unwrap();
    // A filter binds the thread that installs it, and the processes which that thread starts.
    let filtered = || {
        seccompiler::apply_filter(&program).unwrap();
        TempDir::new().run(line)
    };
    std::thread::scope(|scope| scope.spawn(filtered).join().unwrap())
}

/// Runs the binary as an ordinary user, through a util-linux command that restricts it.
fn restricted(wrapper: &str, line: &str) -> Option<Ran> {
    let temp_dir = TempDir::new();
    let mut words = wrapper.split(' ');
    let mut command = temp_dir.program(words.next().unwrap());
    command.args(words);
    if rustix::process::geteuid().is_root() {
        // Root is exempt from the limits, and another user may be unable to reach the build directory.
        std::fs::set_permissions(temp_dir.0.path(), PermissionsExt::from_mode(0o755)).unwrap();
        crate::support::run(temp_dir.program("install").args([BINARY, "ringfetch"])).succeeds();
        command.uid(NOBODY).gid(NOBODY).arg("./ringfetch");
    } else {
        command.arg(BINARY);
    }
    run_outside(command.args(line.split(' ')))
}

fn finding(ran: Ran, name: &str) -> Value {
    let doctor: Value = serde_json::from_str(&ran.succeeds()).unwrap();
    doctor["findings"]
        .as_array()
        .unwrap()
        .iter()
        .find(|finding| finding["name"] == name)
        .expect(name)
        .clone()
}

#[test]
fn where_io_uring_is_refused_auto_takes_epoll_and_says_so_once() {
    let origin = origin();
    let ran = without_io_uring(&format!("load -t2 -n 100 --json - {}", origin.url("/")));
    assert_eq!(
        ran.stderr
            .lines()
            .filter(|line| line.starts_with("ringfetch:") && line.contains("epoll"))
            .count(),
        1,
        "{ran:#?}"
    );
    let report = ran.report();
    assert_eq!((outcomes(&report), report["driver"].as_str()), (vec![("ok", 100)], Some("epoll")));
    assert_eq!(without_io_uring(&format!("send {}", origin.url("/?size=3"))).succeeds(), "abc");
}

#[test]
fn where_io_uring_is_refused_asking_for_it_fails_with_the_cause_and_the_cure() {
    let origin = origin();
    for (command, code) in [("send", 2), ("load", 1)] {
        without_io_uring(&format!("{command} --driver io_uring {}", origin.url("/")))
            .fails(code, "seccomp")
            .fails(code, "not permitted");
    }
    let io_uring = finding(without_io_uring("doctor --json"), "io_uring");
    assert!(
        io_uring["ok"] == false
            && io_uring["value"].as_str().unwrap().contains("refused")
            && io_uring["fix"].is_string()
    );
}

/// An old kernel answers `EINVAL` to a flag or a registration that it does not know.
#[test]
fn where_any_part_of_io_uring_is_missing_auto_takes_epoll_and_doctor_agrees() {
    let origin = origin();
    for (call, errno) in [
        (IO_URING_SETUP, Errno::NOSYS),
        (IO_URING_SETUP, Errno::INVAL),
        (IO_URING_REGISTER, Errno::INVAL),
        (IO_URING_ENTER, Errno::PERM),
    ] {
        let ran = refusing(call, errno, &format!("load -n 20 --json - {}", origin.url("/")));
        assert!(!ran.stderr.contains("panicked"), "{call}: {ran:#?}");
        let report = ran.report();
        assert_eq!(outcomes(&report), [("ok", 20)], "{call}");
        assert_eq!(report["driver"], "epoll", "{call}");
        let io_uring = finding(refusing(call, errno, "doctor --json"), "io_uring");
        assert_eq!(io_uring["ok"], false, "{call}");
    }
}

#[test]
fn each_driver_can_be_asked_for_by_name() {
    let origin = origin();
    for driver in ["epoll", "io_uring"] {
        if driver == "io_uring" && ringfetch::host::probe_io_uring().is_err() {
            return report_skip("--driver io_uring, which this host refuses");
        }
        let report = load(&format!("--driver {driver} -R 500 -n 50 {}", origin.url("/")));
        assert_eq!(
            (outcomes(&report), report["driver"].as_str()),
            (vec![("ok", 50)], Some(driver))
        );
    }
}

#[test]
fn an_ordinary_user_with_little_locked_memory_can_run() {
    let origin = origin();
    for bytes in [0, 65_536, 524_288, 1_048_576] {
        let wrapper = format!("prlimit --memlock={bytes}");
        let Some(ran) =
            restricted(&wrapper, &format!("load -t2 -n 100 --json - {}", origin.url("/")))
        else {
            return;
        };
        assert!(!ran.stderr.contains("panicked"), "{bytes}: {ran:#?}");
        assert!(!ran.stderr.contains("MemLockLimit"), "{bytes}: {ran:#?}");
        assert_eq!(outcomes(&ran.report()), [("ok", 100)], "{bytes}");
    }
    let locked =
        finding(restricted("prlimit --memlock=65536", "doctor --json").unwrap(), "locked_memory");
    assert!(
        locked["value"] == "64.0 KiB" && locked["fix"].as_str().unwrap().contains("memlock"),
        "{locked}"
    );
}

#[test]
fn doctor_reports_io_uring_as_refused_when_locked_memory_fits_one_ring_but_no_shard() {
    let origin = origin();
    for bytes in [65_536, 131_072, 196_608] {
        let wrapper = format!("prlimit --memlock={bytes}");
        let Some(load) = restricted(&wrapper, &format!("load -n2 --json - {}", origin.url("/")))
        else {
            return;
        };
        let io_uring = finding(restricted(&wrapper, "doctor --json").unwrap(), "io_uring");
        assert!(!io_uring.to_string().contains("MemLockLimit"), "{bytes}: {io_uring}");
        assert_eq!(io_uring["ok"], load.report()["driver"] == "io_uring", "{bytes}: {io_uring}");
    }
}

#[test]
fn doctor_reports_a_fractional_cpu_quota() {
    // In a private mount namespace, plain files replace the cgroup hierarchies.
    let script = "mount -t tmpfs none /sys/fs/cgroup && cd /sys/fs/cgroup && mkdir cpu \
                  && echo $1 100000 > cpu.max && echo $1 > cpu/cpu.cfs_quota_us \
                  && echo 100000 > cpu/cpu.cfs_period_us && exec \"$0\" doctor --json";
    let temp_dir = TempDir::new();
    for (quota, expected) in [("50000", "0.5 cores"), ("150000", "1.5 cores"), ("-1", "none")] {
        let mut unshare = temp_dir.program("unshare");
        unshare.args(["--map-root-user", "--mount", "sh", "-c", script, BINARY, quota]);
        let Some(ran) = run_outside(&mut unshare) else { return };
        if ran.stderr.starts_with("unshare:") || ran.stderr.starts_with("mount:") {
            return report_skip("a mount namespace, which this host refuses");
        }
        assert_eq!(finding(ran, "cpu_quota")["value"], expected);
    }
}

#[test]
fn a_low_soft_descriptor_limit_is_raised_and_a_low_hard_one_is_named() {
    let origin = origin();
    let line = format!("load -t1 -c100 -n 200 --json - {}", origin.url("/?delay=50ms"));
    let Some(ran) = restricted("prlimit --nofile=32:256", &line) else { return };
    assert_eq!(outcomes(&ran.report()), [("ok", 200)]);
    restricted("prlimit --nofile=64", &line).unwrap().fails(1, "RLIMIT_NOFILE allows 64");
    assert_eq!(
        restricted("prlimit --nofile=32", &format!("send {}", origin.url("/?size=3")))
            .unwrap()
            .succeeds(),
        "abc"
    );
}

#[test]
fn one_allowed_cpu_is_enough() {
    let (origin, core) = (origin(), *ringfetch::host::allowed_cores().unwrap().last().unwrap());
    let taskset = format!("taskset -c {core}");
    for (flags, shards) in [("-c8", 1), ("-t4", 4)] {
        let Some(ran) =
            restricted(&taskset, &format!("load {flags} -n 400 --json - {}", origin.url("/")))
        else {
            return;
        };
        let report = ran.report();
        assert_eq!(outcomes(&report), [("ok", 400)]);
        let used = report["generators"][0]["shards"].as_array().unwrap();
        assert!(
            used.len() == shards
                && used.iter().all(|shard| shard["core"] == core || shard["core"].is_null()),
            "{used:?}"
        );
    }
    assert_eq!(
        finding(restricted(&taskset, "doctor --json").unwrap(), "allowed_cores")["value"],
        core.to_string()
    );
}

#[test]
fn doctor_covers_every_topic() {
    let shown = TempDir::new().run("doctor").succeeds();
    let topics = "io_uring allowed_cores isolated_cores smt_siblings governor cpu_quota descriptors locked_memory port_range perf";
    assert!(topics.split(' ').all(|topic| shown.contains(topic)), "{shown}");
    assert_eq!(
        shown.lines().filter(|line| line.starts_with("note")).count(),
        shown.matches("  $ ").count(),
        "{shown}"
    );
}

#[test]
fn shard_threads_have_the_names_that_the_report_gives() {
    let (server, temp_dir) = (Server::standard(), TempDir::new());
    let mut running = temp_dir.start(&format!("load -t2 -c2 -n2 --json - {}", server.url("/hold")));
    server.gate().wait_for_arrivals(2);
    let threads = std::fs::read_dir(format!("/proc/{}/task", running.child().id())).unwrap();
    let names: Vec<_> = threads
        .filter_map(|thread| std::fs::read_to_string(thread.ok()?.path().join("comm")).ok())
        .collect();
    server.gate().open();
    for shard in running.finish().report()["generators"][0]["shards"].as_array().unwrap() {
        assert!(
            names.iter().any(|name| name.trim() == shard["name"]),
            "{shard} is not among {names:?}"
        );
        assert!(
            shard["busy_s"].as_f64() > Some(0.0)
                && shard["ring_entries_per_request"].as_f64() > Some(0.0),
            "{shard}"
        );
    }
}
