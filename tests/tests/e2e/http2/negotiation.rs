//! Which protocol a route uses.

use ringfetch::Proxy;
use ringfetch_tests::start_tunnel_proxy;

use super::*;

fn fetch_version(client: &Caller, url: String) -> Version {
    client.fetch(url).unwrap().version()
}

#[apply(e2e)]
fn alpn_chooses_the_protocol_unless_the_client_or_the_route_has_one() {
    use Version as V;
    let plain = Server::standard();
    let tls = Port::reserve().tls_with_http2().serve(Conn::serve);
    let urls = || {
        ["a.test", "localhost"]
            .map(|host| plain.url_as(host, "/"))
            .into_iter()
            .chain([SERVER_NAME, "localhost"].map(|host| tls.url_as(host, "/")))
    };
    let [plain_route, tls_route] = [&plain, &tls].map(|server| server.url_as("localhost", "/x"));
    for (settings, expected) in [
        (builder(), [V::HTTP_11, V::HTTP_11, V::HTTP_2, V::HTTP_2]),
        (builder().http1_only(), [V::HTTP_11; 4]),
        (http2_builder(), [V::HTTP_2; 4]),
        (
            builder().route_http2_prior_knowledge(&plain_route).route_http1_only(&tls_route),
            [V::HTTP_11, V::HTTP_2, V::HTTP_2, V::HTTP_11],
        ),
        (
            builder().route_http2_prior_knowledge(&tls_route).http1_only(),
            [V::HTTP_11, V::HTTP_11, V::HTTP_11, V::HTTP_2],
        ),
        (
            http2_builder().route_http1_only(&plain_route),
            [V::HTTP_2, V::HTTP_11, V::HTTP_2, V::HTTP_2],
        ),
    ] {
        let client = client(settings);
        assert_eq!(urls().map(|url| fetch_version(&client, url)).collect::<Vec<_>>(), expected);
    }
}

#[apply(e2e)]
fn a_cold_burst_to_a_server_without_http2_gets_a_connection_for_each_request() {
    let (server, client) = (Port::reserve().tls().serve(Conn::serve), client(builder()));
    let requests = client.start_many(20, server.url("/hold"));
    server.gate().wait_for_arrivals(20);
    server.gate().open();
    for request in requests {
        assert_eq!(request.wait().unwrap().version(), Version::HTTP_11);
    }
    assert_eq!(server.accepted(), 20);
}

#[apply(e2e)]
fn prior_knowledge_fails_on_a_server_without_http2_and_names_the_protocol() {
    fn reject_preface(conn: &mut Conn) {
        conn.send("HTTP/1.1 400 Bad Request\r\nContent-Length: 0\r\n\r\n");
        conn.wait_for_close();
    }
    let mut without_alpn = authority().server_identity().server_config(rustls::ALL_VERSIONS);
    without_alpn.alpn_protocols.clear();
    for port in [Port::reserve(), Port::reserve().tls(), Port::reserve().tls_with(without_alpn)] {
        let server = port.serve(reject_preface);
        assert_names(&client(http2_builder()).fetch(server.url("/")).unwrap_err(), "HTTP/2");
        assert!(server.accepted() <= 2, "{} dials", server.accepted());
    }
}

#[apply(e2e)]
fn http2_passes_through_a_tunnel_by_alpn_or_with_prior_knowledge() {
    for (settings, port) in
        [(builder(), Port::reserve().tls_with_http2()), (http2_builder(), Port::reserve())]
    {
        let origin = port.serve(Conn::serve);
        let proxy = start_tunnel_proxy(origin.addr());
        let client = client(settings.proxy(Proxy::all(proxy.url("")).unwrap()));
        let held = client.occupy(&origin);
        assert_eq!(fetch_version(&client, origin.url("/")), Version::HTTP_2);
        origin.gate().open();
        assert_eq!(held.text(), "/hold");
        assert_eq!(proxy.targets(), [origin.addr().to_string()]);
    }
}

#[apply(e2e)]
fn a_route_falls_back_when_its_server_requires_http1() {
    const HTTP_1_1_REQUIRED: u32 = 0xd;
    let create_frames =
        [|id| Frame::reset(id, HTTP_1_1_REQUIRED), |_| Frame::go_away(0, HTTP_1_1_REQUIRED)];
    for create_frame in create_frames {
        let server = Port::reserve().tls_with_http2().serve(move |conn| {
            if conn.index() > 0 {
                return conn.serve();
            }
            let mut conn = Http2Conn::accept(conn, &[]);
            let (stream_id, _) = conn.read_request().unwrap();
            conn.send_frame(&create_frame(stream_id));
            conn.serve();
        });
        let client = client(builder());
        let response = client.send(client.post(server.url("/echo")).body("a")).unwrap();
        assert_eq!((response.version(), response.body()), (Version::HTTP_11, &b"a"[..]));
        assert_eq!(fetch_version(&client, server.url("/")), Version::HTTP_11);
        assert_eq!(count_requests_by_connection(&server), [1, 2]);
    }
}

#[apply(e2e)]
fn with_prior_knowledge_a_server_that_requires_http1_is_an_error() {
    let server = Server::start(|conn| {
        let mut conn = Http2Conn::accept(conn, &[]);
        while let Some((stream_id, _)) = conn.read_request() {
            conn.send_frame(&Frame::reset(stream_id, 0xd_u32));
        }
    });
    let error = failure(client(http2_builder()).fetch(server.url("/")), ErrorKind::Io);
    assert_names(&error, "HTTP_1_1_REQUIRED");
    assert_eq!(count_requests_by_connection(&server), [1; 5]);
}
