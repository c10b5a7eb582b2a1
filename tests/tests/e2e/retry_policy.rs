//! Retry policies, and the budget that they share with hedges.

use std::io::{Cursor, Seek, Write};

use futures_lite::StreamExt;
use metrics_exporter_prometheus::PrometheusBuilder;
use ringfetch::{Body, HedgeDelay, PoolMetrics, RetryPolicy, Settings};
use serde_json::json;
use tower::ServiceExt;

use crate::spans::Spans;
use crate::support::*;

pub(crate) const UNAVAILABLE: &str = "HTTP/1.1 503 X\r\nContent-Length: 0\r\n\r\n";
/// Longer than any test, and within the default timeout.
const LONG_BACKOFF: Duration = Duration::from_secs(50);

pub(crate) fn build_policy(backoff: Duration) -> RetryPolicy {
    RetryPolicy::new().initial_backoff(backoff).max_backoff(backoff)
}

fn retry_at_once() -> ClientBuilder {
    builder().retry_policy(build_policy(Duration::ZERO))
}

/// Sends `replies` to the first requests, closing for an empty one, and then serves as usual.
fn start_scripted(replies: &[&str]) -> Server {
    let replies =
        Mutex::new(replies.iter().rev().map(|&reply| reply.to_owned()).collect::<Vec<_>>());
    Server::start(move |conn| {
        while let Some(request) = conn.read_request() {
            let reply = replies.lock().unwrap().pop();
            match reply.as_deref() {
                Some("") => return,
                Some(reply) => conn.send(reply),
                None => conn.respond_by_target(&request),
            };
        }
    })
}

fn build_retry_after(value: &str) -> String {
    let date = "Date: Tue, 01 Jan 2030 00:00:00 GMT";
    format!("HTTP/1.1 429 X\r\n{date}\r\nRetry-After: {value}\r\nContent-Length: 0\r\n\r\n")
}

/// Starts a GET and returns once it is in a backoff. The first response is streamed and never ends,
/// so the server sees a close when the client has decided to retry.
fn start_backoff(client: &Client, backoff: Duration) -> (Server, thread::JoinHandle<Result<u16>>) {
    let server = Server::start(|conn| {
        if conn.index() > 0 {
            return conn.serve();
        }
        conn.read_request().unwrap();
        conn.send("HTTP/1.1 503 X\r\nContent-Length: 9\r\n\r\n");
        conn.wait_for_close();
        conn.wait_at_gate();
    });
    let request = client.get(server.url("/")).retry_policy(build_policy(backoff));
    let caller = thread::spawn(|| Ok(request.stream_blocking()?.status().as_u16()));
    server.gate().wait_for_arrivals(1);
    (server, caller)
}

#[apply(e2e_both_protocols)]
fn statuses_and_broken_connections_are_retried_up_to_max_attempts(way: Way) {
    let client = way.client(builder().retry(false).retry_policy(build_policy(BRIEF / 10)));
    let recovering = start_scripted(&["", UNAVAILABLE]);
    let request = client.put(recovering.url("/echo")).body("hello").context(7);
    let response = client.send(request).unwrap();
    assert_eq!((response.body(), response.context()), (&b"hello"[..], Some(&7)));

    let failing = Server::replying(UNAVAILABLE);
    assert_eq!(client.fetch(failing.url("/")).unwrap().status(), 503);
    assert_eq!([recovering.requests().len(), failing.requests().len()], [3, 3]);
    assert_eq!(client.stats().counters.policy_retries, 4);
}

#[apply(e2e_both_protocols)]
fn a_requests_policy_replaces_the_clients() {
    let (plain, retrying) = (client(builder()), client(retry_at_once()));
    let conflicts = build_policy(Duration::ZERO).statuses([409]).max_attempts(5);
    for (client, policy, status, expected_count) in [
        (&plain, None, 503, 1),
        (&retrying, None, 500, 1),
        (&retrying, Some(RetryPolicy::none()), 503, 1),
        (&retrying, Some(conflicts.clone()), 503, 1),
        (&plain, Some(conflicts), 409, 5),
    ] {
        let server = Server::replying(UNAVAILABLE.replace("503", &status.to_string()));
        let request =
            policy.into_iter().fold(client.get(server.url("/")), |r, p| r.retry_policy(p));
        assert_eq!(client.send(request.try_clone().unwrap()).unwrap().status(), status);
        assert_eq!(server.requests().len(), expected_count);
    }
}

#[apply(e2e_both_protocols)]
fn a_post_that_may_have_been_processed_is_resent_only_if_marked_idempotent() {
    let client = client(retry_at_once());
    for reply in ["", UNAVAILABLE] {
        for (is_idempotent, expected_count) in [(false, 1), (true, 2)] {
            let server = start_scripted(&[reply]);
            let request = client.post(server.url("/")).body("order");
            drop(client.send(if is_idempotent { request.idempotent(true) } else { request }));
            assert_eq!(server.requests().len(), expected_count);
        }
    }
}

#[apply(e2e_both_protocols)]
fn a_post_with_an_unread_reader_is_retried_after_a_broken_handshake() {
    let server = Port::reserve().tls().serve(|conn| {
        if conn.index() > 0 {
            conn.serve();
        }
    });
    let client = client(retry_at_once());
    let request = client.post(server.url("/echo")).body(Body::reader(Cursor::new("order")));
    assert_eq!(client.start(request).text(), "order");
    assert_eq!(client.stats().counters.policy_retries, 1);
}

#[apply(e2e)]
fn a_failed_dial_is_retried_and_a_refused_certificate_is_not() {
    let (port, server) = (Port::reserve(), Port::reserve().tls().serve(Conn::serve));
    let client = client(retry_at_once());
    let error = failure(client.send(client.post(port.url("/"))), ErrorKind::Connect);
    assert!(!error.may_have_been_sent());
    assert_eq!(client.stats().counters.policy_retries, 2);
    failure(client.fetch(server.url_as("wrong-name.invalid", "/")), ErrorKind::Tls);
    assert_eq!(client.stats().counters.policy_retries, 2);
}

#[apply(e2e_both_protocols)]
fn a_file_is_resent_and_a_reader_that_was_read_is_not(way: Way) {
    let (client, content) = (way.client(retry_at_once()), payload(300_000));
    let mut file = tempfile::tempfile().unwrap();
    file.write_all(&content).and_then(|()| file.rewind()).unwrap();
    let server = start_scripted(&[UNAVAILABLE]);
    assert!(client.send(client.put(server.url("/echo")).body(file)).unwrap().body() == content);

    let server = start_scripted(&[UNAVAILABLE]);
    let request = client.put(server.url("/echo")).body(Body::reader(Cursor::new(content)));
    assert_eq!(client.send(request).unwrap().status(), 503);
    assert_eq!(server.requests().len(), 1);
}

#[apply(e2e_both_protocols)]
fn the_clients_own_refusals_are_not_retried() {
    let server = Server::standard();
    let client = client(retry_at_once().max_total(1));
    let held = client.occupy(&server);
    failure(client.send(client.get(server.url("/")).lease_timeout(BRIEF)), ErrorKind::LeaseTimeout);
    client.set_max_waiters(0);
    failure(client.fetch(server.url("/")), ErrorKind::Rejected);
    assert_eq!(client.stats().counters.policy_retries, 0);
    held.cancel();
}

#[apply(e2e_both_protocols)]
fn retry_after_is_waited_for_as_seconds_and_as_a_date() {
    let client = client(retry_at_once());
    for value in ["1", "Tue, 01 Jan 2030 00:00:01 GMT"] {
        let (server, start) = (start_scripted(&[&build_retry_after(value)]), Instant::now());
        assert_eq!(client.text(server.url("/a")), "/a");
        assert!(start.elapsed() >= Duration::from_secs(1));
    }
}

#[apply(e2e_both_protocols)]
fn a_wait_past_the_timeout_or_max_retry_after_returns_the_response() {
    let client = client(retry_at_once());
    for (value, timeout) in [("25", TEST_TIMEOUT), ("31", Duration::MAX)] {
        let server = start_scripted(&[&build_retry_after(value)]);
        assert_eq!(
            client.send(client.get(server.url("/")).timeout(timeout)).unwrap().status(),
            429
        );
    }
}

#[apply(e2e_both_protocols)]
fn all_attempts_share_one_timeout(way: Way) {
    let client = way.client(retry_at_once());
    // Each attempt is far shorter than the timeout, and the reserve allows ten a second.
    let server = Server::start(|conn| {
        while conn.read_request().is_some() {
            thread::sleep(Duration::from_millis(150));
            conn.send(UNAVAILABLE);
        }
    });
    let policy = build_policy(Duration::ZERO).max_attempts(u32::MAX);
    let request = client.get(server.url("/")).retry_policy(policy).timeout(10 * BRIEF);
    match client.send(request) {
        Ok(response) => assert_eq!(response.status(), 503),
        Err(error) => assert_names(&error, "timeout = 500ms"),
    }
    assert!(server.requests().len() <= 4);
}

#[apply(e2e_both_protocols)]
fn a_failing_route_gets_at_most_its_budget_and_leaves_other_budgets_alone() {
    const REQUEST_COUNT: usize = 500;
    let (failing, healthy) = (Server::replying(UNAVAILABLE), Server::standard());
    let (client, start) = (client(retry_at_once().shards(2)), Instant::now());
    for _ in 0..REQUEST_COUNT / 10 {
        Pending::all_succeed(client.start_many(10, healthy.url("/")));
        for request in client.start_many(10, failing.url("/")) {
            assert_eq!(request.wait().unwrap().status(), 503);
        }
    }
    let retry_count = failing.requests().len() - REQUEST_COUNT;
    let reserve = 10 + (start.elapsed().as_secs_f64() * 10.0) as usize;
    assert!(
        (REQUEST_COUNT / 6..=REQUEST_COUNT / 5 + reserve).contains(&retry_count),
        "{retry_count}"
    );
    let counters = client.stats().counters;
    assert_eq!(counters.policy_retries, retry_count as u64);
    assert!(counters.budget_refusals > 0);

    let recovering = start_scripted(&[UNAVAILABLE; 9]);
    let policy = build_policy(Duration::ZERO).max_attempts(10);
    assert_eq!(client.start(client.get(recovering.url("/a")).retry_policy(policy)).text(), "/a");
}

#[apply(e2e_both_protocols)]
fn only_the_hop_that_failed_is_retried_and_the_span_counts_every_resend() {
    let (spans, client) = (Spans::install(), client(retry_at_once()));
    let redirect = "HTTP/1.1 303 X\r\nLocation: /result\r\nContent-Length: 0\r\n\r\n";
    let server = start_scripted(&[redirect, UNAVAILABLE, UNAVAILABLE]);
    assert_eq!(client.start(client.post(server.url("/order"))).text(), "/result");
    assert_eq!(server.targets(), ["/order", "/result", "/result", "/result"]);
    assert_eq!(spans.take()["http.request.resend_count"], "3");
}

#[apply(e2e_both_protocols)]
fn a_tower_service_retries_before_it_streams() {
    let client = client(retry_at_once());
    let server = start_scripted(&["HTTP/1.1 503 X\r\nContent-Length: 9\r\n\r\npart"]);
    let request = http::Request::get(server.url("/a")).body(Body::default()).unwrap();
    let mut body = block_on(Client::clone(&client).oneshot(request)).unwrap().into_body();
    assert_eq!(block_on(body.next()).unwrap().unwrap(), "/a");
}

#[apply(e2e_both_protocols)]
fn cancelling_ends_a_backoff() {
    Way::each(&Way::CANCELLABLE, |way| {
        let server = Server::replying(UNAVAILABLE);
        let client = way.client(builder().retry_policy(build_policy(LONG_BACKOFF)));
        let request = client.start_get(server.url("/"));
        wait_until(|| client.stats().counters.completed, 1);
        client.await_sleep();
        request.cancel();
        assert_eq!(client.shutdown(TEST_TIMEOUT).cut_off, 0);
        assert_eq!(server.requests().len(), 1);
    });
}

#[apply(e2e_both_protocols)]
fn a_shutdown_waits_for_a_retry_that_is_due_before_its_deadline() {
    let client = client(builder().shards(2));
    let (_server, caller) = start_backoff(&client, Duration::from_secs(1));
    assert_eq!(client.shutdown(TEST_TIMEOUT).cut_off, 0);
    assert_eq!(caller.join().unwrap().unwrap(), 200);
}

#[apply(e2e_both_protocols)]
fn a_shutdown_fails_and_counts_a_backoff_that_would_pass_its_deadline() {
    let client = client(builder());
    let (_server, caller) = start_backoff(&client, LONG_BACKOFF);
    let start = Instant::now();
    assert_eq!(client.shutdown(TEST_TIMEOUT).cut_off, 1);
    assert!(start.elapsed() < TEST_TIMEOUT);
    assert!(failure(caller.join().unwrap(), ErrorKind::Shutdown).may_have_been_sent());
}

#[apply(e2e_both_protocols)]
fn a_request_in_backoff_gets_an_outcome_from_shutdown_now(way: Way) {
    let server = Server::replying(UNAVAILABLE);
    let client = way.client(builder().retry_policy(build_policy(LONG_BACKOFF)));
    let request = client.start_get(server.url("/"));
    wait_until(|| client.stats().counters.completed, 1);
    client.await_sleep();
    assert_eq!(client.shutdown_now().shards_left, 0);
    // A caller that had not yet seen the 503 starts no backoff.
    match request.wait() {
        Ok(response) => assert_eq!(response.status(), 503),
        Err(error) => assert_eq!(error.kind(), ErrorKind::Shutdown),
    }
}

#[apply(e2e_both_protocols)]
fn settings_give_a_policy_and_metrics_count_its_retries() {
    let policy = json!({ "max_attempts": 4, "statuses": [503], "initial_backoff": "1ms" });
    let settings = json!({ "retry_policy": policy, "hedge_after": "p99.5" });
    let settings: Settings = serde_json::from_value(settings).unwrap();
    let (server, client) = (Server::replying(UNAVAILABLE), client(builder().settings(&settings)));
    client.fetch(server.url("/")).unwrap();

    let exporter = PrometheusBuilder::new().install_recorder().unwrap();
    PoolMetrics::new("c").record(&client.stats());
    let text = exporter.render();
    for (name, count) in
        [("policy_retries", 3), ("hedges", 0), ("hedges_won", 0), ("budget_refusals", 0)]
    {
        assert!(
            text.contains(&format!("ringfetch_{name}_total{{client=\"c\"}} {count}\n")),
            "{text}"
        );
    }
}

#[apply(e2e)]
fn an_invalid_policy_or_percentile_is_named() {
    for (value, expected) in [
        (json!({ "retry_policy": { "attempts": 2 } }), "unknown field `attempts`"),
        (json!({ "retry_policy": { "max_attempts": 0 } }), "max_attempts must be at least 1"),
        (json!({ "retry_policy": { "statuses": [302] } }), "from 400 to 599, not 302"),
        (json!({ "hedge_after": "p0.95" }), "from 50 to 99.9, not 0.95"),
        (json!({ "hedge_after": "px" }), "invalid percentile"),
        (json!({ "hedge_after": "95" }), "invalid duration"),
    ] {
        let message = match serde_json::from_value(value) {
            Ok(settings) => builder().settings(&settings).build().unwrap_err().to_string(),
            Err(error) => error.to_string(),
        };
        assert!(message.contains(expected), "{message}");
    }
    let request = client(builder()).get("http://unused.test/");
    failure(request.hedge_after(HedgeDelay::Percentile(f64::NAN)).build(), ErrorKind::Request);
}

#[apply(e2e_both_protocols)]
fn a_classifier_replaces_the_statuses_and_the_rule_for_idempotency(way: Way) {
    const PENDING: &str = "HTTP/1.1 202 X\r\nX-Pending: 1\r\nContent-Length: 0\r\n\r\n";
    let (sender, attempts) = mpsc::channel();
    let policy = build_policy(Duration::ZERO).max_attempts(4).classify_fn(move |attempt| {
        assert_eq!((attempt.method().as_str(), attempt.url().path()), ("POST", "/echo"));
        sender.send(attempt.status().map(|status| status.as_u16())).unwrap();
        match attempt.headers().is_none_or(|headers| headers.contains_key("x-pending")) {
            true => attempt.retryable(),
            false => attempt.success(),
        }
    });
    let client = way.client(builder().retry(false).retry_policy(policy));
    for (replies, expected_status, expected_attempts) in [
        (&["", PENDING][..], 200, &[None, Some(202), Some(200)][..]),
        (&[UNAVAILABLE], 503, &[Some(503)]),
        (&[PENDING; 5], 202, &[Some(202); 3]),
    ] {
        let server = start_scripted(replies);
        let response = client.send(client.post(server.url("/echo")).body("a")).unwrap();
        assert_eq!(response.status(), expected_status);
        assert_eq!(Vec::from_iter(attempts.try_iter()), expected_attempts);
    }
}

#[apply(e2e)]
fn a_classifier_cannot_resend_a_request_that_is_declared_not_idempotent() {
    let policy = build_policy(Duration::ZERO).classify_fn(|attempt| attempt.retryable());
    let (server, client) = (start_scripted(&[UNAVAILABLE]), client(builder().retry_policy(policy)));
    let response = client.send(client.put(server.url("/echo")).idempotent(false)).unwrap();
    assert_eq!((response.status().as_u16(), server.requests().len()), (503, 1));
}

#[apply(e2e)]
fn a_classifier_cannot_retry_a_refusal_or_a_consumed_body() {
    let policy = build_policy(Duration::ZERO).classify_fn(|attempt| attempt.retryable());
    let (server, client) = (Server::standard(), client(builder().max_total(1).max_waiters(0)));
    let upload = client.put(server.url("/echo")).body(Body::reader(Cursor::new("a")));
    assert_eq!(client.send(upload.retry_policy(policy.clone())).unwrap().text(), "a");
    let held = client.occupy(&server);
    failure(client.send(client.get(server.url("/")).retry_policy(policy)), ErrorKind::Rejected);
    server.gate().open();
    held.wait().unwrap();
    assert_eq!(client.stats().counters.policy_retries, 0);
}
