//! ringfetch's test kit: a scripted [`origin`] with a blocking [`Server`], a test CA, nginx, nghttpd
//! and proxies, all on loopback or in network namespaces of the test's own.
//!
//! This library does not depend on ringfetch, so its counts are independent of the client's.

mod conn;
mod daemon;
pub mod fork;
mod gateway;
mod haproxy;
mod http2_conn;
mod network;
mod nghttpd;
mod nginx;
pub mod origin;
mod pki;
mod port;
pub mod process;
mod proxy;
mod seaweed;
mod server;
mod socks;
mod wait;

use std::io::{ErrorKind, Write};
use std::process::{Child, Command};
use std::sync::atomic::{AtomicBool, Ordering};

pub use conn::Conn;
pub use gateway::{get_http2_stream_count, is_http2_preferred, prefer_http2};
pub use haproxy::Haproxy;
pub use http2_conn::Http2Conn;
pub use network::{Link, NetworkNamespace};
pub use nghttpd::Nghttpd;
pub use nginx::Nginx;
pub use origin::Request;
pub use pki::{Authority, Identity, SERVER_NAME, authority};
pub use port::Port;
pub use proxy::{Tinyproxy, relay, start_tunnel_proxy};
pub use seaweed::Seaweed;
pub use server::Server;
pub use socks::Microsocks;
pub use wait::{
    Gate, TEST_TIMEOUT, poll_condition, wait_for_count, wait_until, wait_with_progress,
};

static HAS_REPORTED_SKIP: AtomicBool = AtomicBool::new(false);

/// Reports a skipped test on stderr, bypassing the test runner's output capture.
pub fn report_skip(reason: &str) {
    HAS_REPORTED_SKIP.store(true, Ordering::SeqCst);
    let line = format!("SKIPPED: {reason}\n");
    std::io::stderr().write_all(line.as_bytes()).expect("stderr is open");
}

/// Whether this process has called [`report_skip`].
pub fn has_reported_skip() -> bool {
    HAS_REPORTED_SKIP.load(Ordering::SeqCst)
}

/// Spawns `command`. If the program is missing, reports a skip and returns `None`, or panics if
/// `CI` is set.
fn spawn_if_installed(command: &mut Command) -> Option<Child> {
    let program = command.get_program().display().to_string();
    match command.spawn() {
        Err(error) if error.kind() == ErrorKind::NotFound => {
            assert!(std::env::var_os("CI").is_none(), "{program} must be installed in CI");
            report_skip(&format!("a test against {program}, which is not installed"));
            None
        }
        spawned => Some(spawned.unwrap()),
    }
}

/// Returns `length` deterministic pseudo-random bytes, so that lost, repeated or reordered data
/// fails a comparison.
pub fn payload(length: usize) -> Vec<u8> {
    // A prime period is never aligned with a buffer size.
    let mut period = vec![0; length.min(65_521)];
    fastrand::Rng::with_seed(1).fill(&mut period);
    let mut bytes = period.repeat(length.div_ceil(period.len().max(1)));
    bytes.truncate(length);
    bytes
}
