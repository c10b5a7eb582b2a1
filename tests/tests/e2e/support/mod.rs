//! What every test imports.
//!
//! A test runs in a process of its own, which must end with the descriptors and threads that it
//! began with. A [`Caller`] must end with nothing leased, dialling or waiting.

#[macro_use]
pub(crate) mod isolation;
pub(crate) mod bodies;
mod caller;
pub(crate) mod process;

use std::net::Ipv4Addr;
pub(crate) use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
pub(crate) use std::sync::{Arc, Mutex, mpsc};
pub(crate) use std::thread;
pub(crate) use std::time::{Duration, Instant};

pub(crate) use futures_lite::future::{block_on, poll_once};
pub(crate) use macro_rules_attribute::apply;
pub(crate) use ringfetch::{
    Client, ClientBuilder, Error, ErrorKind, Outcome, Phase, Response, Result, Tls,
};
pub(crate) use ringfetch_tests::{
    Conn, Gate, Port, SERVER_NAME, Server, TEST_TIMEOUT, authority, is_http2_preferred, payload,
    report_skip, wait_for_count, wait_until, wait_with_progress,
};

pub(crate) use caller::{Caller, Pending, Way};

/// A timeout that a test means to run into.
pub(crate) const BRIEF: Duration = Duration::from_millis(50);

/// The start of a response.
pub(crate) const OK: &str = "HTTP/1.1 200 OK\r\n";

/// The head of a chunked response.
pub(crate) const CHUNKED: &str = "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n";

/// The library's defaults, on the driver and the protocol under test.
pub(crate) fn defaults() -> ClientBuilder {
    let builder = Client::builder().driver(isolation::driver()).no_proxy();
    if is_http2_preferred() { builder.http2_prior_knowledge() } else { builder }
}

/// The value for the protocol under test.
pub(crate) fn select_by_protocol<T>(http1: T, http2: T) -> T {
    if is_http2_preferred() { http2 } else { http1 }
}

/// `full` if `RINGFETCH_TEST_SLOW` is set, as it is in CI, and otherwise `quick`.
pub(crate) fn select_size<T>(quick: T, full: T) -> T {
    if std::env::var_os("RINGFETCH_TEST_SLOW").is_some() { full } else { quick }
}

/// One unpinned shard that trusts the test servers, finds every name at 127.0.0.1, and has no
/// timeout or expiry that a loaded machine could run into.
pub(crate) fn builder() -> ClientBuilder {
    defaults()
        .shards(1)
        .pin(false)
        .tls(trusting())
        .resolver(|_: &str| Ok(vec![Ipv4Addr::LOCALHOST.into()]))
        .lease_timeout(2 * TEST_TIMEOUT)
        .connect_timeout(2 * TEST_TIMEOUT)
}

/// TLS settings that trust the test servers alone.
pub(crate) fn trusting() -> Tls {
    Tls::new().system_roots(false).add_root_pem(authority().root_pem().as_bytes()).unwrap()
}

/// A client for a test in which the way in does not matter.
pub(crate) fn client(builder: ClientBuilder) -> Caller {
    Way::Handler.client(builder)
}

/// The error in `result`, which must be of this kind.
#[track_caller]
pub(crate) fn failure<T>(result: Result<T>, kind: ErrorKind) -> Error {
    let Err(error) = result else { panic!("succeeded, but {kind:?} was expected") };
    assert_eq!(error.kind(), kind, "{error}");
    error
}

/// Checks that the error's message holds `words`, in any case.
#[track_caller]
pub(crate) fn assert_names(error: &Error, words: &str) {
    let message = error.to_string();
    assert!(message.to_lowercase().contains(&words.to_lowercase()), "`{message}` lacks `{words}`");
}

/// The timeout that `attempt` runs into in `phase`. On a loaded machine a short timeout may end
/// before the request gets that far, so longer ones are tried.
#[track_caller]
pub(crate) fn timeout_in(phase: Phase, attempt: impl Fn(Duration) -> Result<Response>) -> Error {
    let mut timeout = BRIEF;
    loop {
        let start = Instant::now();
        let error = failure(attempt(timeout), ErrorKind::Timeout);
        assert!(error.is_timeout());
        assert!((timeout..timeout + TEST_TIMEOUT).contains(&start.elapsed()), "mistimed: {error}");
        if error.phase() == phase {
            return error;
        }
        timeout *= 3;
        assert!(timeout < TEST_TIMEOUT / 4, "never timed out in {phase:?}: {error}");
    }
}

/// Blocks a shard, as a careless shard-local task would, until the gate is opened.
pub(crate) fn block_shard(client: &Client, shard: usize) -> Gate {
    let gate = Gate::default();
    let held = gate.clone();
    drop(client.spawn_on(shard, move |_| async move { held.wait_for_admission() }));
    gate.wait_for_arrivals(1);
    gate
}

/// Settings whose resolver waits at the gate before it answers 127.0.0.1.
pub(crate) fn gated_resolver() -> (ClientBuilder, Gate) {
    let gate = Gate::default();
    let held = gate.clone();
    let resolver = move |_: &str| {
        held.wait_for_admission();
        Ok(vec![Ipv4Addr::LOCALHOST.into()])
    };
    (builder().resolver(resolver), gate)
}

/// A TLS server that waits at its gate before each handshake.
pub(crate) fn gated_handshakes() -> Server {
    Port::reserve().tls().serve(|conn| {
        conn.wait_at_gate();
        conn.serve();
    })
}

/// A plain server and a TLS one with the same script.
pub(crate) fn plain_and_tls(script: fn(&mut Conn)) -> [Server; 2] {
    [Port::reserve().serve(script), Port::reserve().tls().serve(script)]
}
