//! Redirects: which are followed, and what goes along.

use ringfetch::redirect::{Action, Policy};
use ringfetch::{Body, HeaderMap, Method, header::HeaderValue};
use ringfetch_tests::Request;

use crate::support::bodies::*;
use crate::support::*;

/// Answers `/STATUS?LOCATION` with that redirect and a body, and all else as usual. An expectation
/// is met unless the answer is a redirect.
pub(crate) fn redirecting(conn: &mut Conn) {
    while let Some(head) = conn.read_head() {
        let redirect = head.target.split_once('?').filter(|(path, _)| path.contains("/30"));
        let expects = head.header("expect").is_some();
        if expects && redirect.is_none() {
            conn.send("HTTP/1.1 100 Continue\r\n\r\n");
        }
        let body =
            if expects && redirect.is_some() { Some(Vec::new()) } else { conn.read_body(&head) };
        match redirect {
            Some((path, location)) => {
                let status = &path[path.len() - 3..];
                let fields = format!("Location: {location}\r\nContent-Length: 5");
                conn.send(format!("HTTP/1.1 {status} Moved\r\n{fields}\r\n\r\nmoved"))
            }
            None => conn.respond_by_target(&Request { body: body.unwrap(), ..head }),
        };
    }
}

fn last(server: &Server) -> Request {
    server.requests().pop().unwrap()
}

#[apply(e2e_both_protocols)]
fn relative_redirects_with_bodies_are_followed_over_one_connection(way: Way) {
    let server = Server::start(redirecting);
    let client = way.client(builder().max_total(1).max_waiters(0));
    let url = server.url("/a/b/301?302?../307?/c/308?end#part");
    let response = client.fetch(&url).unwrap();
    assert_eq!(response.text(), "/c/end");
    assert_eq!(response.url().as_str(), server.url("/c/end#part"));
    let streamed = client.get(&url).stream_blocking().unwrap();
    assert_eq!(streamed.url(), response.url());
    assert_eq!((server.accepted(), server.requests().len()), (1, 10));
}

#[apply(e2e_both_protocols)]
fn a_hop_frees_the_only_connection_for_the_next_origin(way: Way) {
    let [first, second] = plain_and_tls(redirecting);
    let client = way.client(builder().shards(2).max_total(1));
    let url = first.url(&format!("/302?{}", second.url(&format!("/302?{}", first.url("/end")))));
    assert_eq!(client.text(url), "/end");
}

#[apply(e2e_both_protocols)]
fn the_status_decides_whether_the_method_and_the_body_go_along() {
    let (server, client) = (Server::start(redirecting), client(builder()));
    for (status, method, next) in [
        (301, Method::POST, "GET"),
        (302, Method::POST, "GET"),
        (303, Method::POST, "GET"),
        (303, Method::PUT, "GET"),
        (302, Method::PUT, "PUT"),
        (307, Method::POST, "POST"),
        (308, Method::POST, "POST"),
    ] {
        let request = client.request(method, server.url(&format!("/{status}?/echo"))).body("abc");
        let request = request.header("content-type", "text/plain").header("content-language", "en");
        let echo = client.send(request.header("x-kept", "1")).unwrap().text();
        let (seen, keeps_body) = (last(&server), next != "GET");
        assert_eq!((&*seen.method, &*echo), (next, if keeps_body { "abc" } else { "" }));
        for field in ["content-type", "content-language", "content-length"] {
            assert_eq!(seen.header(field).is_some(), keeps_body, "{field} after {status}");
        }
        assert_eq!(seen.header("x-kept"), Some("1"));
    }
}

#[apply(e2e)]
fn nothing_private_reaches_another_origin_on_that_hop_or_a_later_one() {
    const PRIVATE: [&str; 8] = [
        "authorization",
        "cookie",
        "proxy-authorization",
        "host",
        "x-marked",
        "x-api-key",
        "apikey",
        "x-amz-security-token",
    ];
    let mut fields = HeaderMap::new();
    for name in PRIVATE {
        let mut value = HeaderValue::from_static("s3cret");
        value.set_sensitive(name == "x-marked");
        fields.insert(name, value);
    }
    let secrets = |seen: &Request| seen.headers.iter().filter(|field| field.1 == "s3cret").count();

    // Through a proxy, one server can stand for origins that differ in nothing but the scheme.
    let [plain, tls] = plain_and_tls(redirecting);
    let (home, proxy) = ("http://localhost:1", ringfetch_tests::start_tunnel_proxy(tls.addr()));
    let settings = || {
        let forward = ringfetch::Proxy::http(plain.url("")).unwrap();
        builder().proxy(forward).proxy(ringfetch::Proxy::https(proxy.url("")).unwrap())
    };
    let (bare, with_defaults) =
        (client(settings()), client(settings().default_headers(fields.clone())));
    for abroad in ["http://localhost:2", "http://service.test:1", "https://localhost:1"] {
        let url = format!("{home}/302?/307?{abroad}/302?/302?{home}/end");
        for request in [bare.get(&url).headers(fields.clone()), with_defaults.get(&url)] {
            let before = [plain.requests().len(), tls.requests().len()];
            request.send_blocking().unwrap();
            let hops = [&plain.requests()[before[0]..], &tls.requests()[before[1]..]].concat();
            let counts: Vec<_> = hops.iter().map(secrets).collect();
            assert_eq!(counts, [PRIVATE.len(), PRIVATE.len(), 0, 0, 0], "{abroad}");
        }
    }
}

#[apply(e2e_both_protocols)]
fn credentials_in_a_url_stay_with_its_origin() {
    let ([first, second], client) = (plain_and_tls(redirecting), client(builder()));
    let url = first.url_as("a:b@localhost", &format!("/302?/302?{}", second.url("/end")));
    client.text(url);
    assert_eq!(last(&first).header("authorization"), Some("Basic YTpi"));
    assert_eq!(last(&second).header("authorization"), None);
}

#[apply(e2e_both_protocols)]
fn a_source_that_has_been_read_is_not_sent_again(way: Way) {
    let (server, client) = (Server::start(redirecting), way.client(builder()));
    for source in Source::ALL {
        let post = |path| client.post(server.url(path)).body(source.of(&b"abc"[..]));
        assert_names(&failure(client.send(post("/307?/echo")), ErrorKind::Redirect), "only once");
        assert_eq!(last(&server).target, "/307?/echo");

        assert_eq!(client.send(post("/303?/end")).unwrap().text(), "/end");
        assert_eq!(last(&server).header("transfer-encoding"), None);

        let unread = post("/307?/echo").header("expect", "100-continue");
        assert_eq!(client.send(unread).unwrap().text(), "abc");
    }
}

#[apply(e2e_both_protocols)]
fn the_policy_limits_stops_or_refuses(way: Way) {
    let server = Server::start(redirecting);
    let hops = |count| server.url(&format!("{}/end", "/302?".repeat(count)));
    let with = |policy| way.client(builder().redirect(policy));

    for (client, limit) in [(way.client(builder()), 10), (with(Policy::limited(2)), 2)] {
        assert_eq!(client.text(hops(limit)), "/end");
        let error = failure(client.fetch(hops(limit + 1)), ErrorKind::Redirect);
        assert_names(&error, &format!("limit is {limit}"));
    }
    assert_eq!(with(Policy::none()).text(hops(1)), "moved");

    let custom = with(Policy::custom(|attempt| match attempt.url.path() {
        "/end" if attempt.previous.len() == 2 => Action::Stop,
        "/end" => Action::Error("not there".into()),
        _ => Action::Follow,
    }));
    assert_eq!(custom.fetch(hops(2)).unwrap().url().as_str(), hops(1));
    assert_names(&failure(custom.fetch(hops(3)), ErrorKind::Redirect), "not there");
}

#[apply(e2e_both_protocols)]
fn the_timeout_holds_across_redirects(way: Way) {
    let server = Server::replying("HTTP/1.1 302 Found\r\nLocation: /\r\nContent-Length: 0\r\n\r\n");
    let client = way.client(builder().redirect(Policy::limited(usize::MAX)));
    failure(client.send(client.get(server.url("/")).timeout(BRIEF)), ErrorKind::Timeout);
}

#[apply(e2e_both_protocols)]
fn a_loop_that_a_custom_policy_allows_ends_at_100() {
    let server = Server::replying("HTTP/1.1 302 Found\r\nLocation: /\r\nContent-Length: 0\r\n\r\n");
    let client = client(builder().redirect(Policy::custom(|_| Action::Follow)));
    assert_names(&failure(client.fetch(server.url("/")), ErrorKind::Redirect), "limit is 100");
    assert_eq!(server.requests().len(), 101);
}

/// Answers `/slow` with a 307 that has these fields, whose body of 5,000 bytes waits at the gate.
fn slow_redirect(fields: &'static str) -> Server {
    Server::start(move |conn| {
        while let Some(request) = conn.read_request() {
            if request.target != "/slow" {
                conn.respond_by_target(&request);
                continue;
            }
            conn.send(format!("HTTP/1.1 307 Moved\r\n{fields}Content-Length: 5000\r\n\r\n"));
            conn.wait_at_gate();
            conn.send(payload(5000));
        }
    })
}

#[apply(e2e_both_protocols)]
fn a_redirect_that_is_not_followed_is_streamed_like_any_response() {
    for (fields, policy, body) in [
        ("", Policy::default(), Body::default()),
        ("Location: /end\r\n", Policy::custom(|_| Action::Stop), Body::default()),
        ("Location:\r\n", Policy::default(), Source::Stream.of(&b"abc"[..])),
    ] {
        let server = slow_redirect(fields);
        let client = client(builder().redirect(policy).max_body_size(1000));
        let response = client.put(server.url("/slow")).body(body).stream_blocking().unwrap();
        assert_eq!(response.status(), 307);
        server.gate().open();
        let mut body = Vec::new();
        std::io::copy(&mut response.into_body(), &mut body).unwrap();
        assert!(body == payload(5000));
        assert_eq!(client.shutdown(TEST_TIMEOUT).cut_off, 0);
    }
}

#[apply(e2e_both_protocols)]
fn a_redirect_is_followed_on_its_head_whatever_becomes_of_its_body(way: Way) {
    let client = way.client(builder().max_total(1).max_waiters(0).max_body_size(1000));
    for (rest, closes) in [
        ("\r\n", false),
        ("Content-Length: 5\r\n\r\nab", false),
        ("Content-Length: 5\r\n\r\nab", true),
        ("Content-Length: 99999999999\r\n\r\n", false),
        ("Transfer-Encoding: chunked\r\n\r\nnot a chunk\r\n", false),
    ] {
        let server = Server::start(move |conn| {
            if conn.index() > 0 {
                return conn.serve();
            }
            conn.read_request();
            conn.send(format!("HTTP/1.1 307 Moved\r\nLocation: /echo\r\n{rest}"));
            if !closes {
                conn.wait_for_close();
            }
        });
        let request = client.put(server.url("/")).header("x-kept", "1").body("abc");
        assert_eq!(client.send(request).unwrap().text(), "abc", "{rest:?}");
        assert_eq!(last(&server).header("x-kept"), Some("1"));
    }
}

#[apply(e2e_both_protocols)]
fn a_redirect_with_an_endless_body_is_followed_by_a_stream() {
    let endless = Server::start(|conn| {
        if conn.index() > 0 {
            return conn.serve();
        }
        conn.read_request();
        conn.send("HTTP/1.1 302 Found\r\nLocation: /end\r\n\r\n");
        while conn.send([0; 4096]) {}
    });
    let client = client(builder().max_body_size(1000));
    let mut response = client.get(endless.url("/")).stream_blocking().unwrap();
    assert_eq!(block_on(response.chunk()).unwrap().unwrap(), "/end");
}

#[apply(e2e_both_protocols)]
fn a_slow_redirect_that_is_not_followed_is_buffered_within_the_limits(way: Way) {
    let fetch = |max_body_size, discards| {
        let server = slow_redirect("Location: /end\r\n");
        let gate = server.gate().clone();
        // The policy is asked when the head has been delivered alone.
        let policy = Policy::custom(move |_| {
            gate.open();
            Action::Stop
        });
        let client = way.client(builder().redirect(policy).max_body_size(max_body_size));
        let request = client.get(server.url("/slow"));
        client.send(if discards { request.discard_body() } else { request })
    };
    assert!(fetch(5000, false).unwrap().body() == payload(5000));
    assert_names(&failure(fetch(4999, false), ErrorKind::BodyTooLarge), "max_body_size = 4999");
    let discarded = fetch(1, true).unwrap();
    assert_eq!((discarded.body().len(), discarded.body_len()), (0, 5000));
}

#[apply(e2e_both_protocols)]
fn a_file_is_sent_again_after_a_redirect(way: Way) {
    let (server, client) = (Server::start(redirecting), way.client(builder()));
    let mut file = tempfile::NamedTempFile::new().unwrap();
    std::io::Write::write_all(&mut file, &payload(2 * MIB)).unwrap();
    let request = client.put(server.url("/307?/308?/echo")).body(Body::file(file.path()).unwrap());
    assert!(client.send(request).unwrap().body() == payload(2 * MIB));
}

#[apply(e2e)]
fn received_bytes_include_every_hop() {
    let (server, client) = (Server::start(redirecting), client(builder()));
    let direct = client.fetch(server.url("/end")).unwrap().received_bytes();
    let redirect = "HTTP/1.1 302 Moved\r\nLocation: /end\r\nContent-Length: 5\r\n\r\nmoved";
    let redirected = client.fetch(server.url("/302?/end")).unwrap().received_bytes();
    assert_eq!(redirected, direct + redirect.len() as u64);
}

#[apply(e2e_both_protocols)]
fn a_location_is_followed_as_servers_write_it_or_else_named() {
    let client = client(builder());
    let follow = |field: &'static str| {
        let server = Server::start(move |conn| {
            conn.read_request();
            conn.send(format!("HTTP/1.1 302 Found\r\n{field}Content-Length: 0\r\n\r\n"));
            conn.serve();
        });
        client.fetch(server.url("/"))
    };
    assert_eq!(
        follow("location: /caf\u{e9} au%20lait\r\n").unwrap().text(),
        "/caf%C3%A9%20au%20lait"
    );
    assert_eq!(follow("").unwrap().status(), 302);
    assert_eq!(follow("Location: \r\n").unwrap().status(), 302);
    let response = follow("Location: a/./%2e%2e/b?c='d'\r\n").unwrap();
    assert_eq!([&*response.text(), response.target()], ["/a/%2e%2e/b?c='d'"; 2]);
    assert_eq!(follow("Location: /\\other.test/\r\n").unwrap().text(), "/%5Cother.test/");
    assert_names(&failure(follow("Location: http://[\r\n"), ErrorKind::Redirect), "Location");
    assert_names(&failure(follow("Location: ftp://localhost/\r\n"), ErrorKind::Redirect), "scheme");
}

#[apply(e2e_both_protocols)]
fn ordinary_headers_follow_to_another_origin() {
    let ([first, second], client) = (plain_and_tls(redirecting), client(builder()));
    let names = ["idempotency-key", "x-request-id", "x-author", "accept-language"];
    let request = client.get(first.url(&format!("/307?{}", second.url("/end"))));
    client.send(names.iter().fold(request, |request, &name| request.header(name, "1"))).unwrap();
    assert_eq!(names.map(|name| last(&second).header(name).is_some()), [true; 4]);
}

#[apply(e2e_both_protocols)]
fn https_only_refuses_plain_http_at_any_hop() {
    let ([plain, tls], client) = (plain_and_tls(redirecting), client(builder().https_only(true)));
    assert_eq!(client.text(tls.url("/302?/end")), "/end");
    for url in [plain.url("/"), tls.url(&format!("/302?{}", plain.url("/")))] {
        assert_names(&failure(client.fetch(url), ErrorKind::Request), "https_only");
    }
    assert_eq!(plain.accepted(), 0);
}

#[apply(e2e_both_protocols)]
fn https_only_refuses_plain_http_before_it_can_queue_or_evict() {
    let [plain, tls] = plain_and_tls(Conn::serve);
    let client = client(builder().https_only(true).max_total(1).max_waiters(0));
    let held = client.occupy(&tls);
    failure(client.fetch(plain.url("/")), ErrorKind::Request);
    tls.gate().open();
    held.wait().unwrap();
    failure(client.fetch(plain.url("/")), ErrorKind::Request);
    failure(client.warm(plain.url("/"), 1), ErrorKind::Request);
    client.text(tls.url("/"));
    assert_eq!(tls.accepted(), 1);
}
