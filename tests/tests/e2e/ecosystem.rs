//! The `http` crate's types, tower's middleware, settings through serde, and metrics.

use http_body_util::{BodyExt, Empty, Full};
use metrics_exporter_prometheus::PrometheusBuilder;
use ringfetch::{Body, Bytes, Method, PoolMetrics, Request, Settings};
use serde_json::json;
use tower::{ServiceBuilder, ServiceExt};

use crate::support::*;

fn collected(body: impl BodyExt<Error = Error>) -> Bytes {
    block_on(body.collect()).unwrap().to_bytes()
}

fn settings(value: serde_json::Value) -> serde_json::Result<Settings> {
    serde_json::from_value(value)
}

#[apply(e2e_both_protocols)]
fn requests_and_responses_convert_to_and_from_the_http_crates() {
    let (server, client) = (Server::standard(), client(builder()));
    let uri = server.url_as("me:pw@a.test", "/echo");
    let original = http::Request::put(uri).header("x-a", "1").extension(7).body("hello").unwrap();
    let back = http::Request::try_from(Request::try_from(original).unwrap()).unwrap();
    assert_eq!(*back.uri(), *server.url_as("a.test", "/echo"));

    let response = block_on(client.execute(back.try_into().unwrap())).unwrap();
    let (head, body) = http::Response::<Body>::from(response).into_parts();
    assert_eq!((head.status.as_u16(), head.extensions.get()), (200, Some(&7)));
    assert_eq!(head.headers["content-length"], "5");
    assert_eq!(collected(body), "hello");
    let seen = &server.requests()[0];
    assert_eq!(seen.method, "PUT");
    assert_eq!(
        (seen.header("x-a"), seen.header("authorization")),
        (Some("1"), Some("Basic bWU6cHc="))
    );

    let relative = client.get(http::Uri::from_static("/path")).build();
    assert_names(&failure(relative, ErrorKind::Request), "scheme");
}

#[apply(e2e_both_protocols)]
fn uploads_come_from_an_async_reader_an_http_body_or_a_download(way: Way) {
    const SIZE: usize = 200_000;
    let (server, client) = (Server::standard(), way.client(builder()));
    let download = client.get(server.url(&format!("/bytes/{SIZE}"))).stream_blocking().unwrap();
    for (body, length) in [
        (Body::from(download.into_body()), Some(SIZE)),
        (Body::async_reader(futures_lite::io::Cursor::new(payload(SIZE))), None),
        (Body::wrap(Full::new(Bytes::from(payload(SIZE)))), Some(SIZE)),
    ] {
        let echo = client.send(client.post(server.url("/echo")).body(body)).unwrap();
        assert!(echo.body() == payload(SIZE));
        let seen = server.requests().pop().unwrap();
        assert_eq!(seen.header("content-length").map(|text| text.parse().unwrap()), length);
    }
}

#[apply(e2e_both_protocols)]
fn tower_middleware_wraps_the_client() {
    let (server, client) = (Server::standard(), client(builder()));
    let tag = |mut request: Request| {
        request.headers_mut().insert("x-layer", 1.into());
        request
    };
    let service = ServiceBuilder::new().map_request(tag).service(Client::clone(&client));
    let request = Request::new(Method::GET, server.url("/a")).unwrap();
    assert_eq!(block_on(service.oneshot(request)).unwrap().text(), "/a");
    assert_eq!(server.requests()[0].header("x-layer"), Some("1"));

    let bodiless = http::Request::get(server.url("/b")).body(Empty::<Bytes>::new()).unwrap();
    assert_eq!(collected(block_on(Client::clone(&client).oneshot(bodiless)).unwrap()), "/b");
    let seen = &server.requests()[1];
    assert_eq!((seen.header("content-length"), seen.header("transfer-encoding")), (None, None));
}

#[apply(e2e_both_protocols)]
fn bytes_sent_through_tower_can_follow_a_redirect() {
    let server = Server::standard();
    let location = server.url("/echo");
    let moved = Server::replying(format!(
        "HTTP/1.1 307 Moved\r\nLocation: {location}\r\nContent-Length: 0\r\n\r\n"
    ));
    let client = client(builder());
    for body in [Body::from("hello"), Body::wrap(Full::new(Bytes::from("hello")))] {
        let request = http::Request::post(moved.url("/")).body(body).unwrap();
        assert_eq!(collected(block_on(Client::clone(&client).oneshot(request)).unwrap()), "hello");
    }
}

#[apply(e2e_both_protocols)]
fn a_ready_body_sent_through_tower_must_match_its_declared_length() {
    let (server, client) = (Server::standard(), client(builder()));
    let send = |frames: &'static [&'static str]| {
        let frames = frames.iter().map(|&frame| Ok::<_, std::io::Error>(frame));
        let body = Body::stream(futures_lite::stream::iter(frames)).with_length(4);
        let request = http::Request::post(server.url("/echo")).body(body).unwrap();
        block_on(Client::clone(&client).oneshot(request)).map(collected)
    };
    assert_eq!(send(&["abcd"]).unwrap(), "abcd");
    assert_eq!(send(&["ab", "cd"]).unwrap(), "abcd");
    for frames in [&[][..], &["abc"], &["abcde"]] {
        assert_names(&failure(send(frames), ErrorKind::Body), "4");
    }
}

#[apply(e2e_both_protocols)]
fn settings_take_effect() {
    let server = Server::standard();
    let settings = settings(json!({
        "shards": 2,
        "max_total": 9,
        "max_for_route": { server.url(""): 1 },
        "lease_timeout": "50ms",
        "timeout": "never",
        "tcp_keepalive": "never",
        "user_agent": "configured",
        "driver": "epoll",
    }));
    let client = client(builder().settings(&settings.unwrap()));
    let stats = client.stats();
    assert_eq!((stats.shards.len(), stats.total.max, stats.driver.as_str()), (2, 9, "epoll"));
    let held = client.start(client.get(server.url("/hold")).lease_timeout(TEST_TIMEOUT));
    server.gate().wait_for_arrivals(1);
    assert_names(&failure(client.fetch(server.url("/")), ErrorKind::LeaseTimeout), "= 50ms");
    server.gate().open();
    Pending::all_succeed([held]);
    assert_eq!(server.requests()[0].header("user-agent"), Some("configured"));
}

#[apply(e2e)]
fn settings_name_a_proxy_and_its_exceptions() {
    let (proxy, origin) = (Server::standard(), Server::standard());
    let settings = settings(json!({ "proxy": proxy.url(""), "proxy_except": "b.test" })).unwrap();
    let client = client(builder().settings(&settings));
    assert_eq!(client.text(origin.url_as("a.test", "/")), origin.url_as("a.test", "/"));
    assert_eq!(client.text(origin.url_as("b.test", "/")), "/");
}

#[apply(e2e)]
fn a_wrong_setting_is_named() {
    for (value, named) in [
        (json!({ "max_waitres": 1 }), "max_waitres"),
        (json!({ "timeout": "5 fortnights" }), "5 fortnights"),
        (json!({ "timeout": "500" }), "unit"),
        (json!({ "timeout": 500 }), "500ms"),
        (json!({ "driver": "kqueue" }), "kqueue"),
    ] {
        let message = settings(value).unwrap_err().to_string();
        assert!(message.contains(named), "{message}");
    }
    for (key, value) in
        [("max_total", json!(0)), ("read_timeout", json!("0s")), ("proxy_except", json!("*"))]
    {
        let built = builder().settings(&settings(json!({ key: value })).unwrap()).build();
        assert_names(&failure(built, ErrorKind::Config), key);
    }
}

#[apply(e2e)]
fn metrics_show_the_pool_in_a_fixed_set_of_series() {
    let (server, client) = (Server::standard(), client(builder()));
    let recorder = PrometheusBuilder::new().install_recorder().unwrap();
    let metrics = PoolMetrics::new("c").route(server.url("/any")).unwrap();
    let scrape = || {
        metrics.record(&client.stats());
        recorder.render().lines().map(String::from).collect::<Vec<_>>()
    };
    let shows = |line: &str| wait_until(|| scrape().contains(&format!("ringfetch_{line}")), true);
    let count_lines =
        || scrape().iter().filter(|line| !line.is_empty() && !line.contains("endpoint")).count();
    let (lines_at_first, route) = (count_lines(), server.url(""));
    let of_route = format!(r#"route_connections{{client="c",route="{route}",state="leased"}}"#);

    for host in 0..20 {
        client.text(server.url_as(&format!("host{host}.test"), "/"));
    }
    let held = client.occupy(&server);
    shows(r#"requests_total{client="c",outcome="completed"} 20"#);
    shows(r#"connections{client="c",state="available"} 20"#);
    shows(&format!("{of_route} 1"));
    assert_eq!(count_lines(), lines_at_first);
    // Only the named route has series for its endpoints.
    assert!(!scrape().iter().any(|line| line.contains("host0.test")));

    held.cancel();
    shows(r#"closes_total{client="c",reason="abandoned"} 1"#);
    shows(&format!("{of_route} 0"));
}

#[apply(e2e_both_protocols)]
fn counters_keep_rising_when_a_client_is_rebuilt_under_the_same_label() {
    let (server, recorder) = (Server::standard(), PrometheusBuilder::new().install_recorder());
    let (recorder, metrics) = (recorder.unwrap(), PoolMetrics::new("c"));
    let assert_dial_count = |expected: u64| {
        let (line, scrape) =
            (format!(r#"dials_total{{client="c"}} {expected}"#), recorder.render());
        assert!(scrape.lines().any(|actual| actual.ends_with(&line)), "{scrape}");
    };
    let dial = |client: &Caller| {
        client.send(client.get(server.url("/")).header("connection", "close")).unwrap();
        client.stats()
    };
    let (old, new) = (client(builder()), client(builder()));
    let stale = dial(&old);
    metrics.record(&dial(&old));
    metrics.record(&dial(&new));
    assert_dial_count(3);

    // The old client still drains, and neither a repeated nor a stale snapshot counts twice.
    for stats in [dial(&old), dial(&new), old.stats(), stale] {
        PoolMetrics::new("c").record(&stats);
    }
    assert_dial_count(5);
}

#[apply(e2e_both_protocols)]
fn a_task_that_yields_by_waking_itself_leaves_its_shard_working() {
    let (server, client) = (Server::standard(), client(builder()));
    let done = Arc::new(AtomicBool::new(false));
    let is_done = done.clone();
    let task = client.spawn_on(0, |local| async move {
        // Long enough for the shard to have gone to sleep.
        local.sleep(BRIEF).await;
        while !is_done.load(SeqCst) {
            futures_lite::future::yield_now().await;
        }
    });
    wait_until(|| client.stats().shards[0].turns > 10_000, true);
    assert_eq!(client.text(server.url("/a")), "/a");
    done.store(true, SeqCst);
    task.join().unwrap();
}

#[apply(e2e)]
fn the_future_of_a_request_stays_small() {
    let size = size_of_val(&client(builder()).get("http://unused.test/").send());
    assert!(size <= 320, "{size} bytes");
}
