//! A request that asks for a version of HTTP.

use ringfetch::{Body, Proxy, Request, RequestOptions, inspect};
use ringfetch_tests::start_tunnel_proxy;
use tower::ServiceExt;

use super::*;

fn start_tls_server() -> Server {
    Port::reserve().tls_with_http2().serve(Conn::serve)
}

fn fetch_with_version(client: &Caller, url: &str, version: Version) -> Result<Response> {
    client.send(client.get(url).version(version))
}

#[apply(e2e)]
fn each_version_has_reusable_connections_beside_those_of_the_route(way: Way) {
    for (server, default_version, connection_count) in
        [(Server::standard(), Version::HTTP_11, 2), (start_tls_server(), Version::HTTP_2, 3)]
    {
        let (client, url) = (way.client(builder()), server.url("/"));
        for version in [Version::HTTP_11, Version::HTTP_2].repeat(2) {
            assert_eq!(fetch_with_version(&client, &url, version).unwrap().version(), version);
            assert_eq!(client.fetch(&url).unwrap().version(), default_version);
        }
        assert_eq!(server.accepted(), connection_count);
    }
}

#[apply(e2e)]
fn the_version_is_kept_across_a_redirect_to_another_route() {
    let (destination, client) = (start_tls_server(), client(builder()));
    let location = destination.url("/moved");
    let redirect = format!("HTTP/1.1 302 X\r\nLocation: {location}\r\nContent-Length: 0\r\n\r\n");
    let source = Server::replying(redirect);
    let response = fetch_with_version(&client, &source.url("/"), Version::HTTP_11).unwrap();
    assert_eq!((response.version(), &*response.text()), (Version::HTTP_11, "/moved"));
}

#[apply(e2e)]
fn the_tls_settings_proxy_endpoints_and_limit_of_the_route_apply() {
    let (first, second) = (start_tls_server(), start_tls_server());
    let (proxy, proxied_url) = (start_tunnel_proxy(first.addr()), first.url("/"));
    let url = format!("https://{SERVER_NAME}");
    let settings = builder()
        .tls(Tls::new().system_roots(false))
        .route_tls(&url, trusting())
        .route_tls(&proxied_url, trusting())
        .route_proxy(&proxied_url, Some(Proxy::all(proxy.url("")).unwrap()))
        .max_for_route(&url, 3);
    let client = client(settings);
    fetch_with_version(&client, &proxied_url, Version::HTTP_11).unwrap();
    assert_eq!(proxy.accepted(), 1);

    for address in [first.addr(), second.addr()] {
        client.set_endpoints(&url, [address]).unwrap();
        let response = fetch_with_version(&client, &url, Version::HTTP_11).unwrap();
        assert_eq!(response.remote_addr(), Some(address));
    }
    let (routes, key) = (client.stats().routes, format!("{url} HTTP/1.1"));
    assert_eq!(routes.iter().find(|route| route.route == key).unwrap().pool.max, 3);
}

#[apply(e2e)]
fn only_the_options_of_an_http_request_select_its_version() {
    let (plain, tls, client) = (Server::standard(), start_tls_server(), client(builder()));
    let call = |request: http::request::Builder| {
        let request = request.body(Body::default()).unwrap();
        block_on(Client::clone(&client).oneshot(request)).unwrap().version()
    };
    assert_eq!(call(http::Request::get(tls.url("/"))), Version::HTTP_2);
    assert_eq!(call(http::Request::get(plain.url("/")).version(Version::HTTP_2)), Version::HTTP_11);
    let options = RequestOptions::new().version(Version::HTTP_11);
    assert_eq!(call(http::Request::get(tls.url("/")).extension(options)), Version::HTTP_11);

    let request = client.get(plain.url("/")).version(Version::HTTP_2).build().unwrap();
    let converted = http::Request::<Body>::try_from(request).unwrap();
    assert_eq!(converted.version(), Version::HTTP_2);
    assert_eq!(Request::try_from(converted).unwrap().version(), Some(Version::HTTP_2));
}

#[apply(e2e)]
fn an_http_1_0_request_says_so_and_does_not_reuse_its_connection() {
    let (server, client) = (Server::standard(), client(builder()));
    let create_request = || client.post(server.url("/echo")).version(Version::HTTP_10).body("a");
    let request = create_request().build().unwrap();
    let head = inspect::render_request_head(&client, &request, Version::HTTP_10).unwrap();
    assert!(head.starts_with(b"POST /echo HTTP/1.0\r\n"), "{}", head.escape_ascii());
    for _ in 0..2 {
        assert_eq!(client.send(create_request()).unwrap().text(), "a");
    }
    assert_eq!((server.accepted(), server.requests()[0].header("connection")), (2, Some("close")));

    let chunked = create_request().body(Body::reader(&b"a"[..]));
    assert_names(&failure(client.send(chunked), ErrorKind::Request), "needs a length");
    let upgrade = create_request().header("connection", "upgrade").header("upgrade", "websocket");
    assert_names(&failure(client.send(upgrade), ErrorKind::Request), "needs HTTP/1.1");
}

#[apply(e2e)]
fn a_version_that_the_client_or_the_server_lacks_is_an_error() {
    let (server, client) = (Port::reserve().tls().serve(Conn::serve), client(builder()));
    for (version, expected) in [(Version::HTTP_3, "not HTTP/3"), (Version::HTTP_2, "HTTP/2")] {
        let error = fetch_with_version(&client, &server.url("/"), version).unwrap_err();
        assert_names(&error, expected);
    }
    assert!(server.requests().is_empty());
}
