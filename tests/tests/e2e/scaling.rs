//! Ten times the work allocates about ten times as much and as often, and not a hundred times.
//!
//! Each case also prints the CPU time of the whole process, which is too noisy to assert.

use std::io::{Read, Write};

use ringfetch::cookie::{CookieStore, Jar};
use ringfetch::header::HeaderName;
use ringfetch::multipart::Form;
use ringfetch::{HeaderMap, Proxy, RetryPolicy, Url, redirect::Policy};
use stats_alloc::{INSTRUMENTED_SYSTEM, Region};

use crate::past_limits::submit;
use crate::support::*;

/// Buffers that double can be twice as generous at one size as at another.
const MOST_GROWTH: f64 = 25.0;

#[track_caller]
fn assert_linear(what: &str, usual: usize, work: impl Fn(usize)) {
    let measure = |size| {
        let (region, start) = (Region::new(&INSTRUMENTED_SYSTEM), process::cpu_time());
        work(size);
        let (used, time) = (region.change(), process::cpu_time() - start);
        let calls = used.allocations + used.reallocations;
        [used.bytes_allocated as f64, calls as f64, time.as_secs_f64()]
    };
    // The first run dials, and fills the slabs.
    let [_, small, large] = [usual, usual, 10 * usual].map(measure);
    let [bytes, calls, time] = [0, 1, 2].map(|figure| large[figure] / small[figure]);
    eprintln!("ten times {usual} {what}: bytes {bytes:.1}, allocations {calls:.1}, CPU {time:.1}");
    assert!(bytes < MOST_GROWTH && calls < MOST_GROWTH, "{what}");
}

fn fetch_reply(client: &Caller, reply: impl AsRef<[u8]> + Send + Sync + 'static) -> Response {
    client.fetch(Server::replying(reply).url("/")).unwrap()
}

#[apply(e2e)]
fn a_request_costs_in_proportion_to_its_size() {
    // The scripted server's own parser takes fewer fields than these.
    let server = Server::start(|conn| {
        let (mut piece, mut tail) = (vec![0; 1 << 16], Vec::new());
        while let Ok(len @ 1..) = conn.read(&mut piece) {
            tail = [&tail[tail.len().saturating_sub(3)..], &piece[len.saturating_sub(4)..len]]
                .concat();
            if tail.ends_with(b"\r\n\r\n") {
                conn.respond("");
            }
        }
    });
    let client = client(builder());
    let (get, send) =
        (|| client.get(server.url("/")), |request| drop(client.send(request).unwrap()));
    assert_linear("bytes of URL", 20_000, |n| send(client.get(server.url(&"/a b".repeat(n / 4)))));
    assert_linear("bytes of header", 20_000, |n| send(get().header("x", "v".repeat(n))));
    assert_linear("headers", 500, |n| {
        send((0..n).fold(get(), |r, i| r.header(format!("h{i}"), i)))
    });
    assert_linear("header maps", 200, |n| {
        let map = |i: usize| {
            HeaderMap::from_iter([(HeaderName::try_from(format!("h{i}")).unwrap(), i.into())])
        };
        send((0..n).map(map).fold(get(), ringfetch::RequestBuilder::headers));
    });
}

#[apply(e2e)]
fn a_response_costs_in_proportion_to_its_size() {
    let client = client(builder());
    let fields = |n: usize, len: usize| {
        (0..n).map(|i| format!("h{i}: {}\r\n", "v".repeat(len))).collect::<String>()
    };
    let head =
        |fields: String| fetch_reply(&client, format!("{OK}{fields}Content-Length: 0\r\n\r\n"));
    assert_linear("bytes of head", 6000, |n| assert_eq!(head(fields(1, n)).headers().len(), 2));
    assert_linear("fields", 25, |n| assert_eq!(head(fields(n, 200)).headers().len(), n + 1));
    assert_linear("trailers", 25, |n| {
        let response = fetch_reply(&client, format!("{CHUNKED}0\r\n{}\r\n", fields(n, 200)));
        assert_eq!(response.trailers().unwrap().len(), n);
    });
    assert_linear("chunks of one byte", 10_000, |n| {
        let reply = format!("{CHUNKED}{}0\r\n\r\n", "1\r\nx\r\n".repeat(n));
        assert_eq!(fetch_reply(&client, reply).body().len(), n);
    });
    for (what, usual, size) in [("decoded MiB", 1, 1 << 20), ("zstd frames of one byte", 200, 1)] {
        let frame = zstd::encode_all(&*vec![0; size], 1).unwrap();
        assert_linear(what, usual, |n| {
            let fields = format!("Content-Encoding: zstd\r\nContent-Length: {}", n * frame.len());
            let reply = [format!("{OK}{fields}\r\n\r\n").into(), frame.repeat(n)].concat();
            assert_eq!(fetch_reply(&client, reply).body().len(), n * size);
        });
    }
}

#[apply(e2e)]
fn redirects_and_exceptions_cost_in_proportion_to_their_number() {
    let server = Server::replying("HTTP/1.1 302 Found\r\nLocation: /\r\nContent-Length: 0\r\n\r\n");
    assert_linear("redirects", 50, |n| {
        let client = client(builder().redirect(Policy::limited(n)));
        failure(client.fetch(server.url("/")), ErrorKind::Redirect);
    });
    let (server, proxy) = (Server::standard(), Port::reserve());
    assert_linear("proxy exceptions", 2000, |n| {
        let list: String = (0..n).map(|i| format!("h{i}.test, 10.0.{}.0/24, ", i % 256)).collect();
        let client = client(builder().proxy(Proxy::all(proxy.url("")).unwrap().except(&list)));
        client.text(server.url_as(&format!("h{}.test", n - 1), "/"));
    });
}

#[apply(e2e)]
fn waiters_and_routes_cost_in_proportion_to_their_number() {
    for (what, routes) in [("waiters", 1), ("waiting routes", usize::MAX)] {
        let server = Server::standard();
        let client = client(builder().max_total(1).max_waiters(usize::MAX));
        let held = client.occupy(&server);
        assert_linear(what, 400, |n| {
            let url = |i: usize| server.url_as(&format!("r{}.test", i % routes), "/");
            let waiters: Vec<_> = (0..n).map(|i| submit(&client, url(i))).collect();
            // A shard takes requests in order, and reading the figures of every route is not free.
            let last = client.get(url(0)).lease_timeout(Duration::ZERO);
            let await_shard =
                || failure(client.send(last.try_clone().unwrap()), ErrorKind::LeaseTimeout);
            await_shard();
            drop(waiters);
            await_shard();
        });
        held.cancel();
    }
}

#[apply(e2e)]
fn serving_waiters_costs_in_proportion_to_their_number() {
    let server = Server::standard();
    let client = client(builder().max_total(1).max_waiters(usize::MAX));
    assert_linear("served waiters", 100, |n| {
        let shard = block_shard(&client, 0);
        let waiters: Vec<_> = (0..n).map(|_| submit(&client, server.url("/"))).collect();
        shard.open();
        waiters.into_iter().for_each(|waiter| drop(block_on(waiter).unwrap()));
    });
}

#[apply(e2e)]
fn http2_costs_in_proportion_to_streams_fields_and_bytes() {
    let (server, client) = (Server::standard(), client(builder().http2_prior_knowledge()));
    assert_linear("concurrent streams", 15, |n| {
        let arrival_count = server.gate().arrival_count();
        let requests = client.start_many(n, server.url("/hold"));
        server.gate().wait_for_arrivals(arrival_count + n);
        server.gate().admit(n);
        Pending::all_succeed(requests);
    });
    assert_linear("fields", 6, |n| {
        let fields: String = (0..n).map(|i| format!("h{i}: {}\r\n", "v".repeat(1000))).collect();
        let response = fetch_reply(&client, format!("{OK}{fields}Content-Length: 0\r\n\r\n"));
        assert_eq!(response.headers().len(), n + 1);
    });
    assert_linear("bytes of echo", 200_000, |n| {
        let response = client.send(client.post(server.url("/echo")).body(payload(n))).unwrap();
        assert_eq!(response.body().len(), n);
    });
}

#[apply(e2e)]
fn cookies_cost_in_proportion_to_their_number() {
    let url: Url = "http://h/".parse().unwrap();
    assert_linear("cookies of a domain", 18, |n| {
        let jar = Jar::default();
        (0..n).for_each(|i| jar.add_cookie_str(&format!("c{i}=1"), &url));
        assert_eq!(jar.cookies(&url).unwrap().to_str().unwrap().split("; ").count(), n);
    });
    assert_linear("domains with a cookie", 300, |n| {
        let jar = Jar::default();
        for url in (0..n).map(|i| format!("http://h{i}.test/").parse().unwrap()) {
            jar.add_cookie_str("a=1", &url);
            assert_eq!(jar.cookies(&url).unwrap(), "a=1");
        }
    });
}

#[apply(e2e)]
fn a_multipart_form_costs_in_proportion_to_its_parts() {
    let (server, client) = (Server::standard(), client(builder()));
    // Short parts are copied into one buffer, and long ones are not.
    for (what, usual, length) in [("short parts", 200, 100), ("long parts", 5, 70_000)] {
        assert_linear(what, usual, |n| {
            let form = (0..n).fold(Form::new(), |form, _| form.text("name", "v".repeat(length)));
            let response = client.send(client.post(server.url("/echo")).multipart(form)).unwrap();
            assert!(response.body().len() > n * length);
        });
    }
}

#[apply(e2e)]
fn endpoints_and_retry_budgets_cost_in_proportion_to_their_number() {
    let servers = [(); 60].map(|()| Server::standard());
    assert_linear("endpoints", 6, |n| {
        let (client, url) = (client(builder()), "http://replicas.test/");
        client.set_endpoints(url, servers[..n].iter().map(Server::addr)).unwrap();
        (0..5 * n).for_each(|_| assert_eq!(client.text(url), "/"));
    });
    assert_linear("routes with a retry budget", 20, |n| {
        let client = client(builder().retry_policy(RetryPolicy::new()));
        (0..n).for_each(|i| drop(client.text(servers[0].url_as(&format!("r{i}.test"), "/"))));
    });
}

#[apply(e2e)]
fn an_upgraded_stream_costs_in_proportion_to_its_bytes() {
    let server = Server::start(|conn| {
        conn.read_request();
        conn.send("HTTP/1.1 101 Switching Protocols\r\n\r\n");
        let mut buffer = [0; 4096];
        while let Ok(length @ 1..) = conn.read(&mut buffer) {
            conn.send(&buffer[..length]);
        }
    });
    let client = client(builder());
    let request =
        client.get(server.url("/")).header("connection", "upgrade").header("upgrade", "raw");
    let stream = Mutex::new(client.send(request).unwrap().upgrade().unwrap());
    assert_linear("echoed messages", 50, |n| {
        let (mut stream, message, mut echo) = (stream.lock().unwrap(), payload(1000), [0; 1000]);
        for _ in 0..n {
            stream.write_all(&message).and_then(|()| stream.read_exact(&mut echo)).unwrap();
            assert!(echo[..] == message);
        }
    });
}
