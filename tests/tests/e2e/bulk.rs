//! Large bodies, which take other paths through a driver than small ones.

use ringfetch::{Body, CloseReason};

use crate::support::bodies::*;
use crate::support::*;

#[apply(e2e)]
fn large_and_small_bodies_alternate_on_one_connection(way: Way) {
    let (server, client) = (Server::standard(), way.client(builder().shards(1)));
    for large_length in [MIB, 3 * MIB + 1, 70_000] {
        for length in [large_length; 2].into_iter().chain([10; 40]) {
            let response = client.fetch(server.url(&format!("/bytes/{length}"))).unwrap();
            assert!(response.body() == payload(length), "a body of {length} bytes differs");
        }
    }
    assert_eq!(server.accepted(), 1);
}

#[apply(e2e)]
fn bytes_behind_a_large_body_reach_no_response() {
    let server = Server::start(|conn| {
        if conn.index() == 0 {
            conn.read_request();
            let head = format!("{OK}Content-Length: {}\r\n\r\n", 2 * MIB);
            let stray = format!("{OK}Content-Length: 5\r\n\r\nstray");
            conn.send([head.as_bytes(), &payload(2 * MIB), stray.as_bytes()].concat());
        }
        conn.serve();
    });
    let client = Way::Blocking.client(builder().shards(1));
    assert!(client.fetch(server.url("/")).unwrap().body() == payload(2 * MIB));
    wait_until(|| client.stats().counters.closes(CloseReason::StrayBytes), 1);
    assert_eq!(client.text(server.url("/next")), "/next");
}

#[apply(e2e)]
fn a_large_body_that_stops_short_is_an_error() {
    let server = Server::start(|conn| {
        conn.read_request();
        respond_from(conn, 2 * MIB, &payload(2 * MIB - 1)[..]);
    });
    let error = Way::Blocking.client(builder()).fetch(server.url("/")).unwrap_err();
    assert_eq!((error.kind(), error.phase()), (ErrorKind::Io, Phase::Body), "{error}");
}

#[apply(e2e_both_protocols)]
fn buffer_up_to_gives_one_chunk_within_its_length_and_the_body_limit() {
    let server = Server::standard();
    let client = Way::Blocking.client(builder().max_body_size(4 * MIB));
    let cases =
        [(3 * MIB, 3 * MIB, true), (3 * MIB + 1, 3 * MIB, false), (5 * MIB, 6 * MIB, false)];
    for (length, limit, is_buffered) in cases {
        let request = client.get(server.url(&format!("/bytes/{length}"))).buffer_up_to(limit);
        let body = request.stream_blocking().unwrap().into_body();
        let chunks: Vec<_> = block_on(futures_lite::StreamExt::try_collect(body)).unwrap();
        assert!(chunks.concat() == payload(length));
        assert_eq!(chunks.len() == 1, is_buffered, "{length} bytes in {} chunks", chunks.len());
    }
}

fn concat_in_memory() -> (Body, Vec<u8>) {
    let parts = [b"first".to_vec(), Vec::new(), payload(2 * MIB), b"last".to_vec(), Vec::new()];
    (Body::concat(parts.clone().map(Body::from)), parts.concat())
}

#[apply(e2e_both_protocols)]
fn a_sequence_of_buffers_is_sent_whole(way: Way) {
    let (server, client) = (Server::standard(), way.client(builder()));
    for (body, expected) in [concat_in_memory(), (Body::concat([]), Vec::new())] {
        let response = client.send(client.post(server.url("/echo")).body(body)).unwrap();
        assert!(response.body() == expected);
    }
}

#[apply(e2e)]
fn a_sequence_of_buffers_starts_over_after_a_reused_connection_dies() {
    let server = Server::start(|conn| match conn.index() {
        0 => drop((conn.serve_one(), conn.read_request())),
        _ => conn.serve(),
    });
    let client = Way::Blocking.client(builder().shards(1));
    client.fetch(server.url("/")).unwrap();
    let (body, expected) = concat_in_memory();
    assert!(client.send(client.put(server.url("/echo")).body(body)).unwrap().body() == expected);
    assert_eq!(client.stats().counters.retries, 1);
}
