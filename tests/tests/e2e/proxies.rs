//! Forward proxies and CONNECT tunnels.

use std::io::Read;
use std::net::Ipv6Addr;

use ringfetch::Proxy;
use ringfetch_tests::{relay, start_tunnel_proxy};

use crate::support::*;

/// `user:p@ss`.
const CREDENTIALS: Option<&str> = Some("Basic dXNlcjpwQHNz");

fn through(proxy: &Server) -> ClientBuilder {
    let only_the_proxy = |name: &str| match name {
        "proxy.test" => Ok(vec![std::net::Ipv4Addr::LOCALHOST.into()]),
        _ => Err(std::io::Error::other("only the proxy looks up an origin")),
    };
    let proxy = Proxy::all(proxy.url_as("user:p%40ss@proxy.test", "")).unwrap();
    assert!(!format!("{proxy:?}").contains("40ss"));
    builder().resolver(only_the_proxy).proxy(proxy)
}

fn tls_origin() -> Server {
    Port::reserve().tls().serve(Conn::serve)
}

#[apply(e2e)]
fn a_plain_request_is_forwarded_with_its_whole_url_and_the_proxys_credentials(way: Way) {
    let proxy = Server::standard();
    let client = way.client(through(&proxy));
    for (url, target, host) in [
        ("http://a:b@service.test/x?y#z", "http://service.test/x?y", "service.test"),
        ("http://[::1]:81", "http://[::1]:81/", "[::1]:81"),
    ] {
        assert_eq!(client.text(url), target);
        let seen = proxy.requests().pop().unwrap();
        assert_eq!(seen.header("host"), Some(host));
        assert_eq!(seen.header("proxy-authorization"), CREDENTIALS);
    }
}

#[apply(e2e_both_protocols)]
fn a_tunnel_is_reused_and_neither_end_sees_the_others_credentials(way: Way) {
    let origin = tls_origin();
    let proxy = start_tunnel_proxy(origin.addr());
    let client = way.client(through(&proxy));
    for _ in 0..2 {
        let request = client.post("https://service.test/echo").bearer_auth("token");
        assert!(client.send(request.body(payload(300_000))).unwrap().body() == payload(300_000));
    }
    let [connect] = &proxy.requests()[..] else { panic!("more than one tunnel") };
    assert_eq!((&*connect.method, &*connect.target), ("CONNECT", "service.test:443"));
    assert_eq!(connect.header("host"), Some("service.test:443"));
    assert_eq!(connect.header("proxy-authorization"), CREDENTIALS);
    assert_eq!(connect.header("authorization"), None);
    assert!(origin.requests().iter().all(|seen| seen.header("proxy-authorization").is_none()));
    failure(client.fetch("https://misnamed.test/"), ErrorKind::Tls);
}

#[apply(e2e)]
fn an_ipv6_literal_has_brackets_in_connect_and_host_but_not_for_the_certificate() {
    let origin = tls_origin();
    let proxy = start_tunnel_proxy(origin.addr());
    assert_eq!(client(through(&proxy)).text("https://[::1]:8443/"), "/");
    assert_eq!(proxy.targets(), ["[::1]:8443"]);
    assert_eq!(origin.requests()[0].header("host"), Some("[::1]:8443"));

    let Ok(port) = Port::at((Ipv6Addr::LOCALHOST, 0).into()) else {
        return report_skip("a proxy at an IPv6 literal, as this host has no IPv6 loopback");
    };
    let proxy = port.serve(Conn::serve);
    let client = client(builder().proxy(Proxy::all(proxy.url("")).unwrap()));
    assert_eq!(client.text("http://service.test/"), "http://service.test/");
}

#[apply(e2e_both_protocols)]
fn a_reply_to_connect_may_be_split_and_have_framing_headers() {
    let origin = tls_origin();
    for reply in [
        "HTTP/1.0 200 Connection established\r\n\r\n",
        "HTTP/1.1 200 OK\r\nContent-Length: 10\r\nConnection: close\r\n\r\n",
        "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n",
        "HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 204 No Content\r\n\r\n",
    ] {
        let address = origin.addr();
        let proxy = Server::start(move |conn| {
            conn.read_head();
            for piece in reply.as_bytes().chunks(3) {
                thread::sleep(Duration::from_millis(1));
                conn.send(piece);
            }
            relay(conn, address);
        });
        assert_eq!(client(through(&proxy)).text("https://service.test/"), "/", "{reply}");
    }
}

#[apply(e2e)]
fn a_refused_tunnel_is_a_proxy_error_and_nothing_more_is_sent(way: Way) {
    let (report, sequel) = mpsc::channel();
    let proxy = Server::start(move |conn| {
        conn.read_head();
        conn.send("HTTP/1.1 407 Proxy Authentication Required\r\nContent-Length: 2\r\n\r\nno");
        report.send(conn.read(&mut [0]).unwrap_or(0)).unwrap();
    });
    let client = way.client(through(&proxy));
    let error = failure(client.fetch("https://service.test/"), ErrorKind::Proxy);
    assert_names(&error, "407");
    assert_eq!((error.status().unwrap().as_u16(), error.phase()), (407, Phase::Connect));
    assert!(!error.may_have_been_sent() && !format!("{error:?}").contains("user"));
    assert_eq!(sequel.recv().unwrap(), 0);
}

#[apply(e2e)]
fn a_proxy_that_is_down_closes_or_speaks_no_http_is_named() {
    let closes = Server::start(|conn| drop(conn.read_head()));
    for proxy in [closes, Server::replying("SSH-2.0-OpenSSH\r\n\r\n")] {
        let result = client(through(&proxy)).fetch("https://service.test/");
        assert_names(&failure(result, ErrorKind::Proxy), "proxy");
    }
    let down = Port::reserve();
    let result = client(builder().proxy(Proxy::all(down.url("")).unwrap())).fetch("http://a.test/");
    assert_names(&failure(result, ErrorKind::Connect), &format!("proxy at {}", down.addr()));

    let error = failure(Proxy::all("ftp://user:s3cret@localhost"), ErrorKind::Config);
    assert_names(&error, "socks5");
    assert!(!format!("{error:?}").contains("s3cret"));
}

#[apply(e2e)]
fn the_connect_timeout_covers_a_silent_proxy() {
    let proxy = Server::start(Conn::wait_for_close);
    timeout_in(Phase::Connect, |timeout| {
        client(through(&proxy).connect_timeout(timeout)).fetch("https://service.test/")
    });
}

#[apply(e2e)]
fn routes_do_not_inherit_each_others_proxy(way: Way) {
    let (general, special, origin) = (Server::standard(), Server::standard(), Server::standard());
    let [usual, own, direct] =
        ["usual.test", "own.test", "direct.test"].map(|h| origin.url_as(h, "/"));
    let settings = builder()
        .proxy(Proxy::http(general.url("")).unwrap().basic_auth("user", "p@ss"))
        .route_proxy(&own, Some(Proxy::all(special.url("")).unwrap()))
        .route_proxy(&direct, None);
    let (client, secure) = (way.client(settings.max_total(1)), tls_origin());
    for url in [&usual, &own, &direct, &secure.url("/")].repeat(2) {
        client.text(url);
    }
    for (server, target, credentials) in
        [(general, &*usual, CREDENTIALS), (special, &own, None), (origin, "/", None)]
    {
        assert_eq!(server.targets(), [target; 2]);
        assert_eq!(server.requests()[1].header("proxy-authorization"), credentials);
    }
}
