//! `https://` proxies, and the headers for an HTTP proxy.

use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpStream};

use ringfetch::header::HeaderValue;
use ringfetch::{HeaderMap, Proxy, Version};
use ringfetch_tests::{Authority, start_tunnel_proxy};

use crate::support::*;

/// As `relay`, for the plaintext of a TLS connection, which one thread has to read and write.
fn relay_plaintext(conn: &mut Conn, origin: SocketAddr) {
    fn forward_once(from: &mut impl Read, to: &mut impl Write) -> bool {
        let mut buffer = [0; 16 << 10];
        match from.read(&mut buffer) {
            Ok(length) => length > 0 && to.write_all(&buffer[..length]).is_ok(),
            Err(error) => {
                matches!(error.kind(), io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted)
            }
        }
    }
    let mut upstream = TcpStream::connect(origin).unwrap();
    for socket in [conn.socket(), &upstream] {
        socket.set_read_timeout(Some(Duration::from_millis(1))).unwrap();
    }
    while forward_once(conn, &mut upstream) && forward_once(&mut upstream, conn) {}
    conn.close_notify();
}

/// Its ALPN has HTTP/2, which the client must not choose. It leaves closing TCP to the client.
fn start_tls_tunnel_proxy(origin: SocketAddr) -> Server {
    Port::reserve().tls_with_http2().serve(move |conn| {
        if conn.read_head().is_some() {
            conn.send("HTTP/1.1 200 Connection established\r\n\r\n");
            relay_plaintext(conn, origin);
            conn.socket().set_read_timeout(None).unwrap();
            let _ = io::copy(&mut conn.socket(), &mut io::sink());
        }
    })
}

fn use_proxy(proxy: &Server) -> ClientBuilder {
    builder().proxy(Proxy::all(proxy.url_as("user:p%40ss@localhost", "")).unwrap())
}

#[apply(e2e)]
fn a_plain_request_is_forwarded_inside_tls(way: Way) {
    let proxy = Port::reserve().tls_with_http2().serve(Conn::serve);
    let client = way.client(use_proxy(&proxy));
    for _ in 0..2 {
        let response = client.fetch("http://service.test/x").unwrap();
        assert_eq!(response.text(), "http://service.test/x");
        assert_eq!(
            (response.version(), response.connection().unwrap().tls),
            (Version::HTTP_11, None)
        );
    }
    assert_eq!(proxy.accepted(), 1);
    assert_eq!(proxy.requests()[1].header("proxy-authorization"), Some("Basic dXNlcjpwQHNz"));
}

#[apply(e2e_both_protocols)]
fn a_tunnel_inside_tls_carries_the_origins_tls_and_alpn() {
    let origin = Port::reserve().tls().serve(Conn::serve);
    let proxy = start_tls_tunnel_proxy(origin.addr());
    let client = client(use_proxy(&proxy));
    for _ in 0..2 {
        let request = client.post("https://service.test/echo").body(payload(600_000));
        let response = client.send(request).unwrap();
        assert!(response.body() == payload(600_000));
        assert_eq!(response.version(), select_by_protocol(Version::HTTP_11, Version::HTTP_2));
        assert!(response.connection().unwrap().tls.is_some());
    }
    assert_eq!(proxy.targets(), ["service.test:443"]);
    assert_eq!(proxy.requests()[0].header("proxy-authorization"), Some("Basic dXNlcjpwQHNz"));
    assert_eq!(origin.requests()[0].header("proxy-authorization"), None);
    let error = failure(client.fetch("https://misnamed.test/"), ErrorKind::Tls);
    assert!(!error.to_string().contains("proxy"), "{error}");
}

#[apply(e2e)]
fn the_origins_close_notify_ends_a_body_and_the_proxys_does_not() {
    let origin = Port::reserve().tls().serve(|conn| {
        let request = conn.read_request().unwrap();
        conn.send(format!("{OK}\r\nbody"));
        if request.target == "/complete" {
            conn.close_notify();
        }
    });
    let proxy = start_tls_tunnel_proxy(origin.addr());
    let client = client(use_proxy(&proxy));
    assert_eq!(client.text("https://service.test/complete"), "body");
    assert_names(&failure(client.fetch("https://service.test/cut"), ErrorKind::Io), "proxy closed");
}

#[apply(e2e)]
fn an_untrusted_proxy_gets_no_request_until_proxy_tls_trusts_it() {
    let authority = Authority::named("proxies");
    let config = authority.server_identity().server_config(rustls::ALL_VERSIONS);
    let proxy = Port::reserve().tls_with(config).serve(Conn::serve);
    for url in ["http://service.test/", "https://service.test/"] {
        assert_names(&failure(client(use_proxy(&proxy)).fetch(url), ErrorKind::Tls), "proxy");
    }
    assert!(proxy.requests().is_empty());

    let tls = Tls::new().add_root_pem(authority.root_pem().as_bytes()).unwrap();
    let client = client(use_proxy(&proxy).proxy_tls(tls));
    assert_eq!(client.text("http://service.test/"), "http://service.test/");
}

#[apply(e2e)]
fn set_tls_replaces_connections_to_a_proxy_unless_it_has_its_own_settings() {
    for (has_proxy_tls, expected_connection_count) in [(false, 2), (true, 1)] {
        let proxy = Port::reserve().tls().serve(Conn::serve);
        let settings = use_proxy(&proxy);
        let client = client(if has_proxy_tls { settings.proxy_tls(trusting()) } else { settings });
        client.text("http://service.test/");
        client.set_tls(trusting()).unwrap();
        client.text("http://service.test/");
        assert_eq!(proxy.accepted(), expected_connection_count);
    }
}

#[apply(e2e)]
fn a_proxys_headers_reach_it_and_never_the_origin() {
    let origin = Port::reserve().tls().serve(Conn::serve);
    let [tunnel, forwarder] = [start_tunnel_proxy(origin.addr()), Server::standard()];
    for (proxy, url) in [(tunnel, "https://service.test/"), (forwarder, "http://service.test/")] {
        let headers = HeaderMap::from_iter([("x-tenant".parse().unwrap(), 7.into())]);
        let settings = Proxy::all(proxy.url("")).unwrap().headers(headers);
        let settings = settings.custom_http_auth(HeaderValue::from_static("Bearer token"));
        client(builder().proxy(settings)).text(url);
        let seen = &proxy.requests()[0];
        assert_eq!(seen.header("x-tenant"), Some("7"));
        assert_eq!(seen.header("proxy-authorization"), Some("Bearer token"));
    }
    let seen = &origin.requests()[0];
    assert_eq!([seen.header("x-tenant"), seen.header("proxy-authorization")], [None; 2]);
}

#[apply(e2e)]
fn an_http2_servers_settings_may_arrive_with_the_proxys_reply() {
    const SETTINGS: &[u8] = b"\0\0\0\x04\0\0\0\0\0";
    // HEADERS on stream 1 with END_STREAM, END_HEADERS and `:status: 200`.
    const RESPONSE: &[u8] = b"\0\0\x01\x01\x05\0\0\0\x01\x88";
    let proxy = Server::start(|conn| {
        conn.read_head();
        conn.send([b"HTTP/1.1 200 OK\r\n\r\n", SETTINGS].concat());
        conn.wait_at_gate();
        conn.send(RESPONSE);
        conn.wait_for_close();
    });
    let client = client(use_proxy(&proxy).http2_prior_knowledge());
    let request = client.start_get("http://service.test/");
    wait_until(|| client.stats().total.leased, 1);
    proxy.gate().open();
    assert_eq!(request.wait().unwrap().version(), Version::HTTP_2);
}
