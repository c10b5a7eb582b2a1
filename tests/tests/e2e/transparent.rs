//! A client that changes nothing, for a reverse proxy.

use std::io::Read;

use crate::compression::gzip;
use crate::support::*;

#[apply(e2e_both_protocols)]
fn a_transparent_client_adds_no_header_and_delivers_a_redirect_as_it_came(way: Way) {
    let encoded = gzip(b"moved");
    let fields = "Location: /next\r\nSet-Cookie: a=1\r\nContent-Encoding: gzip";
    let head = format!("HTTP/1.1 302 X\r\n{fields}\r\nContent-Length: {}\r\n\r\n", encoded.len());
    let server = Server::replying([head.as_bytes(), &encoded].concat());
    let configure = || builder().user_agent("gateway").cookie_store(true);
    let derived = configure().build().unwrap().derive().transparent().build().unwrap();
    for client in [way.client(configure().transparent()), way.wrap_client(derived)] {
        for _ in 0..2 {
            let response = client.send(client.get(server.url("/")).header("x-id", "7")).unwrap();
            assert_eq!((response.status().as_u16(), response.body()), (302, &encoded[..]));
            assert_eq!(response.headers()["content-encoding"], "gzip");
            let headers = server.requests().pop().unwrap().headers;
            let names: Vec<_> = headers.iter().map(|(name, _)| name.as_str()).collect();
            assert_eq!(names, ["host", "x-id"]);
        }
    }
}

#[apply(e2e_both_protocols)]
fn a_quiet_stream_outlasts_the_read_timeout_of_an_ordinary_request() {
    let server = Server::start(|conn| {
        conn.read_request();
        conn.send(CHUNKED);
        conn.wait_at_gate();
        conn.send("5\r\nevent\r\n0\r\n\r\n");
    });
    let ordinary = client(builder().read_timeout(BRIEF));
    let transparent = ordinary.derive().transparent().build().unwrap();
    let mut quiet = transparent.get(server.url("/")).stream_blocking().unwrap().into_body();
    failure(ordinary.fetch(server.url("/")), ErrorKind::Timeout);
    server.gate().open();
    let mut text = String::new();
    quiet.read_to_string(&mut text).unwrap();
    assert_eq!(text, "event");
}
