//! Clients with their own settings on one set of shards.

use ringfetch::header::{CONTENT_LENGTH, HeaderValue, USER_AGENT};
use ringfetch::redirect::Policy;
use ringfetch::{Body, HeaderMap, RetryPolicy};
use tower::ServiceExt;

use crate::cookies::set_and_echo_cookies;
use crate::redirects::redirecting;
use crate::support::*;

fn list_client_threads() -> Vec<String> {
    process::threads().into_values().filter(|name| name.starts_with("ringfetch")).collect()
}

#[apply(e2e_both_protocols)]
fn twenty_clients_have_their_own_headers_and_cookies_on_the_threads_of_one() {
    let server = Server::start(set_and_echo_cookies);
    let first = builder().shards(2).user_agent("first").build().unwrap();
    first.get(server.url("/")).send_blocking().unwrap();
    let thread_count = process::threads().len();
    let derive = |index| first.derive().user_agent(format!("agent-{index}")).cookie_store(true);
    let clients: Vec<_> = (0..20).map(|index| derive(index).build().unwrap()).collect();
    assert_eq!(process::threads().len(), thread_count);

    let own_threads = list_client_threads();
    for (index, client) in clients.iter().enumerate() {
        client.get(server.url(&format!("/200/id={index}"))).send_blocking().unwrap();
    }
    for (index, client) in clients.iter().enumerate() {
        let response = client.get(server.url("/")).send_blocking().unwrap();
        assert_eq!(response.text(), format!("id={index}"));
        let head = server.requests().pop().unwrap();
        assert_eq!(head.header("user-agent").unwrap(), format!("agent-{index}"));
    }
    assert_eq!(first.get(server.url("/")).send_blocking().unwrap().text(), "");
    assert_eq!(server.requests().pop().unwrap().header("user-agent"), Some("first"));
    assert_eq!(list_client_threads(), own_threads);
    assert!(server.accepted() <= first.shards(), "{} connections", server.accepted());
}

#[apply(e2e_both_protocols)]
fn a_derived_client_inherits_settings_and_replaces_them_in_every_api(way: Way) {
    let server = Server::start(redirecting);
    let headers =
        HeaderMap::from_iter([("x-team".parse().unwrap(), HeaderValue::from_static("a"))]);
    let first = way.client(builder().default_headers(headers).redirect(Policy::none()));
    let middle = first.derive().redirect(Policy::default()).timings(true).build().unwrap();
    let derived =
        way.wrap_client(middle.derive().remove_default_header(USER_AGENT).build().unwrap());
    let url = server.url("/302?/end");

    let response = derived.fetch(&url).unwrap();
    assert_eq!((response.text().as_str(), response.timings().is_some()), ("/end", true));
    let head = server.requests().pop().unwrap();
    assert_eq!((head.header("x-team"), head.header("user-agent")), (Some("a"), None));
    assert_eq!(derived.send(derived.get(&url).redirect(Policy::none())).unwrap().status(), 302);
    assert_eq!(server.requests().pop().unwrap().header("user-agent"), None);
    assert_eq!(first.fetch(&url).unwrap().status(), 302);
    let request = http::Request::get(&url).body(Body::default()).unwrap();
    assert_eq!(block_on(Client::clone(&derived).oneshot(request)).unwrap().status(), 200);
}

#[apply(e2e_both_protocols)]
fn timeouts_and_retry_policies_belong_to_one_client(way: Way) {
    let server = Server::standard();
    let busy = Server::replying("HTTP/1.1 503 Busy\r\nContent-Length: 0\r\n\r\n");
    let first = way.client(builder());
    let derive =
        |builder: ringfetch::DerivedClientBuilder| way.wrap_client(builder.build().unwrap());
    let hasty = derive(first.derive().timeout(BRIEF));
    let retrying = derive(first.derive().retry_policy(RetryPolicy::new().max_attempts(2)));
    let held = first.occupy(&server);
    assert_names(&failure(hasty.fetch(server.url("/hold")), ErrorKind::Timeout), "timeout = 50ms");
    server.gate().open();
    assert_eq!(held.text(), "/hold");
    first.text(busy.url("/first"));
    retrying.text(busy.url("/retried"));
    assert_eq!(busy.targets(), ["/first", "/retried", "/retried"]);
}

#[apply(e2e_both_protocols)]
fn limits_and_statistics_are_shared(way: Way) {
    let server = Server::standard();
    let first = way.client(builder().max_total(1).max_waiters(0));
    let derived = way.wrap_client(first.derive().build().unwrap());
    let held = first.occupy(&server);
    failure(derived.fetch(server.url("/")), ErrorKind::Rejected);
    assert_eq!(derived.stats().total.leased, 1);
    derived.set_max_total(2).unwrap();
    assert_eq!(first.text(server.url("/more")), "/more");
    server.gate().open();
    assert_eq!(held.text(), "/hold");
}

#[apply(e2e)]
fn the_threads_end_with_the_last_client_in_any_order() {
    let server = Server::standard();
    for last_index in 0..3 {
        let first = builder().build().unwrap();
        let second = first.derive().build().unwrap();
        let third = second.derive().build().unwrap();
        let last = Vec::from([first, second, third]).swap_remove(last_index);
        let url = server.url("/a");
        let task = last.spawn_on(0, |local| async move { local.get(url).send().await });
        assert_eq!(task.join().unwrap().unwrap().text(), "/a");
        assert_eq!(last.get(server.url("/b")).send_blocking().unwrap().text(), "/b");
        // A task that never ends must not keep the client alive.
        drop(last.spawn_on(0, |local| async move {
            let _derived = local.derive().build().unwrap();
            std::future::pending::<()>().await
        }));
        drop(last);
        wait_until(list_client_threads, Vec::new());
    }
}

#[apply(e2e_both_protocols)]
fn a_shutdown_through_one_client_drains_and_ends_all() {
    let (server, first) = (Server::standard(), client(builder()));
    let derived = first.derive().build().unwrap();
    let held = first.occupy(&server);
    let report = derived.shutdown_async(TEST_TIMEOUT);
    failure(first.get(server.url("/")).send_blocking(), ErrorKind::Shutdown);
    server.gate().open();
    assert_eq!((held.text().as_str(), block_on(report).cut_off), ("/hold", 0));
    let late = first.derive().build().unwrap();
    failure(late.get(server.url("/")).send_blocking(), ErrorKind::Shutdown);
}

#[apply(e2e)]
fn an_invalid_setting_of_a_derived_client_is_reported_by_build() {
    let first = builder().build().unwrap();
    assert_names(
        &failure(first.derive().timeout(Duration::ZERO).build(), ErrorKind::Config),
        "timeout",
    );
    let headers = HeaderMap::from_iter([(CONTENT_LENGTH, HeaderValue::from(1))]);
    failure(first.derive().default_headers(headers).build(), ErrorKind::Config);
}
