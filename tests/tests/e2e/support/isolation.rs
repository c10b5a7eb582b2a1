//! Runs each test in a process of its own.
//!
//! That makes leaks countable, and lets a test change limits and signals for the whole process.

use std::process::Command;
use std::{env, thread};

use ringfetch::Driver;
use ringfetch_tests::{
    TEST_TIMEOUT, get_http2_stream_count, has_reported_skip, prefer_http2, report_skip, wait_until,
};

use super::process;

/// Set in the child, to the name of the driver.
const DRIVER: &str = "RINGFETCH_TEST_DRIVER";

/// Turns a function into a module with one test for each driver.
macro_rules! e2e {
    ($($function:tt)*) => {
        define_tests! { [io_uring epoll] $($function)* }
    };
}

/// As `e2e`, with one more test for each driver in which clients and servers use HTTP/2.
/// The one on epoll needs `--ignored`, which keeps the default suite short.
macro_rules! e2e_both_protocols {
    ($($function:tt)*) => {
        define_tests! {
            [io_uring epoll io_uring_http2 #[ignore = "run by .ci/run"] epoll_http2]
            $($function)*
        }
    };
}

macro_rules! define_tests {
    ($variants:tt $(#[$meta:meta])* fn $name:ident($way:ident: Way) $body:block) => {
        define_tests! { $variants $(#[$meta])* fn $name() { Way::each(&Way::ALL, |$way| $body) } }
    };
    ([$($(#[$attribute:meta])* $variant:ident)*] $(#[$meta:meta])* fn $name:ident() $body:block) => {
        $(#[$meta])*
        fn $name() $body

        mod $name {
            $(#[test]
            $(#[$attribute])*
            fn $variant() {
                $crate::support::isolation::run(module_path!(), stringify!($variant), super::$name);
            })*
        }
    };
}

/// The driver under test.
pub(crate) fn driver() -> Driver {
    env::var(DRIVER).expect("a test marked #[apply(e2e)]").parse().unwrap()
}

/// `variant` is the name of the driver, with `_http2` appended for that protocol.
pub(crate) fn run(module: &str, variant: &str, test: fn()) {
    if env::var_os(DRIVER).is_some() {
        return run_here(test, variant.ends_with("_http2"));
    }
    let driver: Driver = variant.trim_end_matches("_http2").parse().unwrap();
    let name = format!("{}::{variant}", module.split_once("::").unwrap().1);
    if let (Driver::IoUring, Err(refusal)) = (driver, ringfetch::host::probe_io_uring()) {
        return report_skip(&format!("{name}, as this host refuses io_uring: {refusal}"));
    }
    // The child's "system" roots are a file of its own, which a test may fill.
    let roots = tempfile::NamedTempFile::new().unwrap();
    let child = Command::new(env::current_exe().unwrap())
        .args([
            &name,
            "--exact",
            "--include-ignored",
            "--nocapture",
            "--test-threads=1",
            "--color=never",
        ])
        .env(DRIVER, driver.to_string())
        .env("SSL_CERT_FILE", roots.path())
        .env_remove("SSL_CERT_DIR")
        .output()
        .unwrap();
    let [stdout, stderr] = [&child.stdout, &child.stderr].map(|out| String::from_utf8_lossy(out));
    assert!(child.status.success() && stdout.contains(" 1 passed"), "{}\n{stderr}", child.status);
    for reason in stderr.lines().filter_map(|line| line.strip_prefix("SKIPPED: ")) {
        report_skip(&format!("{name}: {reason}"));
    }
}

fn run_here(test: fn(), uses_http2: bool) {
    if uses_http2 {
        prefer_http2();
    }
    thread::spawn(|| {
        thread::sleep(15 * TEST_TIMEOUT);
        eprintln!("the test hangs; its threads are {:?}", process::threads());
        std::process::exit(1);
    });
    let (descriptors, threads) = (process::descriptors(), process::threads());
    test();
    let has_used_protocol = !uses_http2 || get_http2_stream_count() > 0;
    assert!(has_used_protocol || has_reported_skip(), "no request used HTTP/2");
    wait_until(process::threads, threads);
    wait_until(process::descriptors, descriptors);
}
