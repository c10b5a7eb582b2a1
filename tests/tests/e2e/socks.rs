//! SOCKS proxies: scripted ones, and microsocks.

use std::io::Read;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use ringfetch::{Proxy, RetryPolicy};
use ringfetch_tests::{Microsocks, relay};

use crate::support::*;

/// What the client must send, and the proxy's reply.
type Exchange = (&'static [u8], &'static [u8]);

const NO_AUTHENTICATION: Exchange = (b"\x05\x01\x00", b"\x05\x00");
const PASSWORD_METHOD: Exchange = (b"\x05\x02\x00\x02", b"\x05\x02");
const PASSWORD: &[u8] = b"\x01\x02me\x04p@ss";
const CONNECT_BY_NAME: &[u8] = b"\x05\x01\x00\x03\x0cservice.test\x01\xbb";
const CONNECT_BY_IPV4: &[u8] = b"\x05\x01\x00\x01\x7f\0\0\x01\x01\xbb";
const CONNECT_BY_IPV6: &[u8] = b"\x05\x01\x00\x04\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\x01\x01\xbb";
const GRANTED: &[u8] = b"\x05\x00\x00\x01\0\0\0\0\0\0";
const REFUSED: &[u8] = b"\x05\x05\x00\x01\0\0\0\0\0\0";
const SOCKS4_GRANTED: &[u8] = b"\x00\x5a\0\0\0\0\0\0";
const URL: &str = "https://service.test/";

/// Replies one byte at a time.
fn run_exchanges(conn: &mut Conn, exchanges: &[Exchange]) {
    for &(expected, reply) in exchanges {
        let mut received = vec![0; expected.len()];
        conn.read_exact(&mut received).unwrap();
        assert_eq!(received, expected);
        conn.send_slowly(reply.chunks(1));
    }
}

/// Each connection runs the next script, and is then relayed to `origin`.
fn start_proxy(scripts: Vec<Vec<Exchange>>, origin: SocketAddr) -> Server {
    Server::start(move |conn| {
        let script = &scripts[conn.index()];
        run_exchanges(conn, script);
        relay(conn, origin);
    })
}

/// Settings under which every name has the addresses ::1 and 127.0.0.1.
fn use_proxy(url_prefix: &str, address: SocketAddr) -> ClientBuilder {
    let addresses: [IpAddr; 2] = [Ipv6Addr::LOCALHOST.into(), Ipv4Addr::LOCALHOST.into()];
    let proxy = Proxy::all(format!("{url_prefix}{address}")).unwrap();
    builder().proxy(proxy).resolver(move |_: &str| Ok(addresses.into()))
}

#[apply(e2e_both_protocols)]
fn each_scheme_sends_its_handshake_and_the_tunnel_is_reused() {
    let origin = Port::reserve().tls().serve(Conn::serve);
    let bound_name: &[u8] = b"\x05\x00\x00\x03\x05proxy\0\0";
    let bound_ipv6: &[u8] = b"\x05\x00\x00\x04\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0";
    let cases: [(_, _, Vec<Exchange>); _] = [
        ("socks5h://", URL, vec![NO_AUTHENTICATION, (CONNECT_BY_NAME, bound_name)]),
        ("socks5h://", "https://127.0.0.1/", vec![NO_AUTHENTICATION, (CONNECT_BY_IPV4, GRANTED)]),
        ("socks5://", URL, vec![NO_AUTHENTICATION, (CONNECT_BY_IPV6, bound_ipv6)]),
        (
            "socks5h://me:p%40ss@",
            URL,
            vec![PASSWORD_METHOD, (PASSWORD, b"\x01\x00"), (CONNECT_BY_NAME, GRANTED)],
        ),
        ("socks5h://me@", URL, vec![(PASSWORD_METHOD.0, b"\x05\x00"), (CONNECT_BY_NAME, GRANTED)]),
        ("socks4://", URL, vec![(b"\x04\x01\x01\xbb\x7f\0\0\x01\0", SOCKS4_GRANTED)]),
        (
            "socks4a://me@",
            URL,
            vec![(b"\x04\x01\x01\xbb\0\0\0\x01me\0service.test\0", SOCKS4_GRANTED)],
        ),
    ];
    for (url_prefix, url, script) in cases {
        let proxy = start_proxy(vec![script], origin.addr());
        let client = client(use_proxy(url_prefix, proxy.addr()));
        assert_eq!([client.text(url), client.text(url)], ["/"; 2], "{url_prefix}");
        assert_eq!(proxy.accepted(), 1);
    }
    assert!(origin.requests().iter().all(|seen| seen.header("proxy-authorization").is_none()));
}

#[apply(e2e)]
fn the_next_address_is_tried_when_the_proxy_cannot_reach_the_first() {
    let origin = Port::reserve().tls().serve(Conn::serve);
    let scripts = [(CONNECT_BY_IPV6, REFUSED), (CONNECT_BY_IPV4, GRANTED)];
    let proxy =
        start_proxy(scripts.map(|last| vec![NO_AUTHENTICATION, last]).into(), origin.addr());
    assert_eq!(client(use_proxy("socks5://", proxy.addr())).text(URL), "/");
}

#[apply(e2e)]
fn a_retry_policy_covers_a_destination_that_refuses() {
    let origin = Port::reserve().tls().serve(Conn::serve);
    let scripts = [REFUSED, GRANTED].map(|reply| vec![NO_AUTHENTICATION, (CONNECT_BY_NAME, reply)]);
    let proxy = start_proxy(scripts.into(), origin.addr());
    let settings = use_proxy("socks5h://", proxy.addr()).retry_policy(RetryPolicy::default());
    assert_eq!(client(settings).text(URL), "/");
}

#[apply(e2e)]
fn a_failed_handshake_is_a_proxy_error_that_names_the_cause() {
    let reply_to_connect = |reply| vec![NO_AUTHENTICATION, (CONNECT_BY_NAME, reply)];
    let cases: [(_, Vec<Exchange>, _); _] = [
        ("", vec![(NO_AUTHENTICATION.0, b"\x05\xff")], "requires authentication"),
        ("", vec![(NO_AUTHENTICATION.0, b"\x05\x02")], "requires authentication"),
        ("me:p%40ss@", vec![(PASSWORD_METHOD.0, b"\x05\xff")], "does not accept a user"),
        ("me:p%40ss@", vec![PASSWORD_METHOD, (PASSWORD, b"\x01\x01")], "refused the user"),
        ("", vec![(NO_AUTHENTICATION.0, b"HTTP/1.1 400 Bad Request\r\n\r\n")], "scheme"),
        ("", reply_to_connect(REFUSED), "connection refused"),
        ("", reply_to_connect(b"\x05\x02"), "rules do not allow"),
        ("", reply_to_connect(b"\x05\x00\x00\x09"), "address type 9"),
        ("", reply_to_connect(b"\x05\x00\x00\x01\0"), "closed"),
    ];
    for (credentials, script, expected) in cases {
        let proxy = Server::start(move |conn| run_exchanges(conn, &script));
        let client = client(use_proxy(&format!("socks5h://{credentials}"), proxy.addr()));
        let error = failure(client.fetch(URL), ErrorKind::Proxy);
        assert_names(&error, expected);
        assert!(error.is_connect() && !error.may_have_been_sent());
        assert!(!format!("{error:?}").contains("p@ss"));
    }
}

#[apply(e2e)]
fn what_socks_cannot_carry_is_refused_before_connecting() {
    let (proxy, long_text) = (Server::standard(), "a".repeat(256));
    for (url_prefix, url, expected) in [
        (format!("socks5h://me:{long_text}@"), URL.to_owned(), "password of at most 255 bytes"),
        ("socks5h://".to_owned(), format!("http://{long_text}/"), "host name of at most 255"),
        ("socks4://".to_owned(), "http://[::1]/".to_owned(), "IPv6"),
        ("socks4://a%00b@".to_owned(), URL.to_owned(), "NUL"),
    ] {
        let result = client(use_proxy(&url_prefix, proxy.addr())).fetch(url);
        assert_names(&failure(result, ErrorKind::Proxy), expected);
    }
    let settings = use_proxy("socks5://", proxy.addr()).resolver(|_: &str| Ok(Vec::new()));
    assert_eq!(failure(client(settings).fetch(URL), ErrorKind::Dns).phase(), Phase::Dns);
    assert_eq!(proxy.accepted(), 0);
}

#[apply(e2e)]
fn the_connect_timeout_covers_a_silent_socks_proxy() {
    let proxy = Server::start(Conn::wait_for_close);
    timeout_in(Phase::Connect, |timeout| {
        client(use_proxy("socks5h://", proxy.addr()).connect_timeout(timeout)).fetch(URL)
    });
}

#[apply(e2e_both_protocols)]
fn microsocks_relays_plain_and_tls_requests_and_checks_the_password() {
    let Some(proxy) = Microsocks::start(&["-u", "me", "-P", "p@ss"]) else { return };
    for origin in plain_and_tls(Conn::serve) {
        for scheme in ["socks5", "socks5h"] {
            let proxy = Proxy::all(format!("{scheme}://{}", proxy.addr())).unwrap();
            let [accepted, refused] = ["p@ss", "other"]
                .map(|password| client(builder().proxy(proxy.clone().basic_auth("me", password))));
            let url = origin.url_as("localhost", "/echo");
            let response = accepted.send(accepted.post(&url).body(payload(300_000))).unwrap();
            assert!(response.body() == payload(300_000));
            assert_names(&failure(refused.fetch(url), ErrorKind::Proxy), "password");
        }
        assert_eq!(origin.targets(), ["/echo"; 2]);
    }
}
