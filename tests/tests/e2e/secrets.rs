//! No credential shows in an error, a span, a log or `Debug` output.

use std::collections::BTreeMap;
use std::fmt::Debug;

use ringfetch::{Proxy, Settings};

use crate::spans::Spans;
use crate::support::*;

const SECRET: &str = "hunter2";
/// `me:hunter2` as it stands in a header.
const IN_BASE64: &str = "bWU6aHVudGVyMg";

#[track_caller]
fn assert_discreet(value: impl Debug) {
    let shown = format!("{value:?}");
    assert!(!shown.contains(SECRET) && !shown.contains(IN_BASE64), "{shown}");
}

#[track_caller]
fn assert_fails_discreetly<T: Debug>(result: Result<T>) {
    let error = result.unwrap_err();
    let causes = std::iter::successors(Some(&error as &dyn std::error::Error), |e| e.source());
    causes.for_each(|cause| assert_discreet((cause, cause.to_string())));
}

#[apply(e2e)]
fn a_request_and_its_outcome_show_no_secret() {
    let (spans, client) = (Spans::install(), client(builder()));
    for reply in [
        format!("HTTP/1.1 401 No\r\nSet-Cookie: {SECRET}\r\nContent-Length: 7\r\n\r\n{SECRET}"),
        format!(
            "HTTP/1.1 302 X\r\nLocation: ftp://me:{SECRET}@a.test/?{SECRET}\r\nContent-Length: 0\r\n\r\n"
        ),
        format!("{OK}Set-Cookie {SECRET}\0\r\nContent-Length: x\r\n\r\n"),
    ] {
        let server = Server::replying(reply);
        let url = server.url_as(
            &format!("me:{SECRET}@a.test"),
            &format!("/a;jsessionid={SECRET}?key={SECRET}#{SECRET}"),
        );
        let request = || client.post(&url).header("x-key", SECRET).body(SECRET).context(SECRET);
        assert_discreet((request(), request().bearer_auth(SECRET).build()));
        assert_discreet((request().stream_blocking(), spans.take()));
        let result = client.send(request());
        assert_discreet((&result, spans.take(), client.stats(), &*client));
        assert_fails_discreetly(result.and_then(Response::error_for_status));
    }
}

#[apply(e2e)]
fn a_span_hides_a_token_in_the_path() {
    let (spans, server, client) = (Spans::install(), Server::standard(), client(builder()));
    let path = "/hooks/x8Kq2mVt7Lp0Zr4w/cart;jsessionid=hunter2";
    assert_eq!(client.text(server.url(path)), path);
    assert_eq!(spans.take()["url.full"], server.url("/hooks/(hidden)/cart;jsessionid=(hidden)"));
}

#[apply(e2e)]
fn a_redirect_to_another_origin_drops_every_header_that_is_redacted() {
    let (target, client) = (Server::standard(), client(builder()));
    let head = format!("HTTP/1.1 302 X\r\nLocation: {}\r\nContent-Length: 0", target.url("/"));
    let origin = Server::replying(head + "\r\n\r\n");
    let private = ["x-sessionid", "x-credentials", "x-db-pass", "x-pwd", "x-sig", "x-token2"];
    let ordinary = ["idempotency-key", "x-author", "x-keyword", "x-tenant-code"];
    let names = private.iter().chain(&ordinary);
    let request = names.clone().fold(client.get(origin.url("/")), |r, &name| r.header(name, "a"));
    client.send(request).unwrap();
    let forwarded = names.copied().filter(|name| target.requests()[0].header(name).is_some());
    assert_eq!(forwarded.collect::<Vec<_>>(), ordinary);
}

#[apply(e2e)]
fn invalid_input_is_refused_without_its_secret() {
    let client = client(builder());
    for url in [
        "http://me:hunter2@a.test:port/",
        "http://me:hunter2?x@a.test/",
        "me:hunter2@a.test",
        "a.test/?key=hunter2",
        "a.test/?key=me@hunter2",
        "a.test/#hunter2",
        "a.test/;token=hunter2",
    ] {
        assert_fails_discreetly(client.get(url).build());
    }
    let get = || client.get("http://unused.test/");
    assert_fails_discreetly(get().bearer_auth("hunter2\n").build());
    assert_fails_discreetly(get().header("x-key", "hunter2\n").build());
    assert_fails_discreetly(get().header("x-key: hunter2", "").build());
    assert_fails_discreetly(Proxy::all("ftp://me:hunter2@a.test"));
}

#[test]
fn settings_show_no_secret() {
    let url = "http://me:hunter2@a.test/?hunter2";
    let proxy = Proxy::all(url).unwrap();
    assert_discreet((&proxy, Client::builder().proxy(proxy.clone())));
    let value = serde_json::json!({ "proxy": url, "max_for_route": { url: 1 } });
    assert_discreet(serde_json::from_value::<Settings>(value).unwrap());
}

/// A certificate and a key that has lost its line breaks, as in a careless environment variable,
/// with a check that a text shows the key neither as it is written nor as numbers.
fn damaged_pem() -> (String, impl Fn(&str)) {
    let identity = authority().issue(&["me"]);
    let key_line = identity.key_pem.lines().nth(1).unwrap().to_owned();
    let as_numbers = format!("{:?}", key_line.as_bytes()).replace(['[', ']'], "");
    let pem = format!("{}{}\n", identity.cert_pem, identity.key_pem.replace('\n', " "));
    (pem, move |shown: &str| {
        assert!(!shown.contains(&key_line) && !shown.contains(&as_numbers), "{shown}")
    })
}

#[test]
fn a_damaged_key_is_not_quoted_wherever_it_is_given() {
    let ((pem, assert_hidden), sound) = (damaged_pem(), authority().issue(&["me"]));
    for result in [
        Tls::new().identity_pem(sound.cert_pem.as_bytes(), pem.as_bytes()),
        Tls::new().identity_pem(pem.as_bytes(), sound.key_pem.as_bytes()),
        Tls::new().add_root_pem(pem.as_bytes()),
    ] {
        let error = failure(result, ErrorKind::Config);
        assert_hidden(&format!("{error:?} {:?}", std::error::Error::source(&error)));
        assert_names(&error, "PEM");
    }
    let tls = Tls::new().identity_pem(sound.cert_pem.as_bytes(), sound.key_pem.as_bytes());
    assert!(!format!("{:?}", tls.unwrap()).contains(sound.key_pem.lines().nth(1).unwrap()));
}

#[test]
fn json_that_does_not_fit_is_not_quoted() {
    let response = Response::from(http::Response::new(r#"{"hunter2": "hunter2"}"#));
    let as_numbers = response.json::<BTreeMap<String, u32>>();
    assert_names(as_numbers.as_ref().unwrap_err(), "expected u32 at line 1 column 21");
    assert_fails_discreetly(as_numbers);
    assert_fails_discreetly(response.json::<Settings>());
}

/// Keeps what any crate logs, at every level.
struct Log(Mutex<Vec<String>>);

impl log::Log for Log {
    fn enabled(&self, _: &log::Metadata<'_>) -> bool {
        true
    }

    fn log(&self, record: &log::Record<'_>) {
        self.0.lock().unwrap().push(record.args().to_string());
    }

    fn flush(&self) {}
}

#[apply(e2e)]
fn the_log_shows_no_secret() {
    static LOG: Log = Log(Mutex::new(Vec::new()));
    log::set_logger(&LOG).unwrap();
    log::set_max_level(log::LevelFilter::Trace);
    let logged = || LOG.0.lock().unwrap().join("\n");
    let (pem, assert_hidden) = damaged_pem();
    std::fs::write(std::env::var("SSL_CERT_FILE").unwrap(), pem).unwrap();

    let origin = Port::reserve().tls().serve(Conn::serve);
    let proxy = ringfetch_tests::start_tunnel_proxy(origin.addr());
    let tunnel = Proxy::all(proxy.url_as("me:hunter2@localhost", "")).unwrap();
    let client = client(builder().tls(trusting().system_roots(true)).proxy(tunnel));
    for (host, is_certified) in [(SERVER_NAME, true), ("other.test", false)] {
        let url = origin.url_as(&format!("me:{SECRET}@{host}"), &format!("/?key={SECRET}"));
        let result = client.send(client.post(url).header("x-key", SECRET).body(SECRET));
        assert_eq!(result.is_ok(), is_certified);
    }
    let shard = block_shard(&client, 0);
    wait_until(|| logged().contains("may be blocking"), true);
    shard.open();

    assert!(logged().contains("TLS roots"), "{}", logged());
    assert_hidden(&logged());
    assert_discreet(logged());
}
