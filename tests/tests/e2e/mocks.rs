//! What users build in their own tests, with no client or server.

use std::io::{self, Read};

use futures_lite::stream;
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use ringfetch::header::{ETAG, HeaderValue};
use ringfetch::{
    Body, BodyStream, Bytes, ConnectionInfo, HeaderMap, RemoteAddr, ShedReason, StatusCode,
    StreamingResponse, Timings, Url,
};

use crate::support::bodies::fed_body;
use crate::support::*;

#[test]
fn an_error_of_any_kind_has_the_details_that_it_is_given() {
    let address = "127.0.0.1:8443".parse().unwrap();
    for &kind in ErrorKind::ALL {
        let error = Error::from_kind(kind)
            .with_message("it failed")
            .with_source(io::Error::other("a cause"))
            .with_route("https://api.test")
            .with_endpoint(Some(address))
            .with_phase(Phase::Write)
            .with_may_have_been_sent(false)
            .with_status(StatusCode::BAD_GATEWAY)
            .with_shed_reason(ShedReason::Displaced)
            .with_waited(BRIEF)
            .with_timings(Timings::default())
            .with_connection(ConnectionInfo::default())
            .with_context(7_u8);
        assert_eq!(error.to_string(), "https://api.test (127.0.0.1:8443): it failed: a cause");
        assert_eq!((error.kind(), error.phase()), (kind, Phase::Write));
        assert_eq!((error.may_have_been_sent(), error.waited()), (false, BRIEF));
        assert_eq!((error.status().unwrap().as_u16(), error.context()), (502, Some(&7_u8)));
        assert_eq!(error.shed_reason(), Some(ShedReason::Displaced));
        assert!(error.timings().is_some() && error.connection().is_some());
        assert!(error.downcast_cause::<io::Error>().is_some());
    }
}

fn list_predicates(error: &Error) -> Vec<&'static str> {
    let predicates = [
        ("builder", error.is_builder()),
        ("request", error.is_request()),
        ("connect", error.is_connect()),
        ("dns", error.is_dns()),
        ("timeout", error.is_timeout()),
        ("redirect", error.is_redirect()),
        ("status", error.is_status()),
        ("body", error.is_body()),
        ("decode", error.is_decode()),
        ("sent", error.may_have_been_sent()),
    ];
    predicates.into_iter().filter_map(|(name, is_true)| is_true.then_some(name)).collect()
}

#[apply(e2e)]
fn an_error_from_a_kind_is_classified_as_the_real_one_is() {
    let (server, closed) = (Server::standard(), Port::reserve());
    let looping = Server::replying("HTTP/1.1 302 X\r\nLocation: /\r\nContent-Length: 0\r\n\r\n");
    let missing = Server::replying("HTTP/1.1 404 X\r\nContent-Length: 1\r\n\r\n{");
    let resolver = |_: &str| Err(io::Error::other("no such name"));
    let client = client(builder().resolver(resolver).max_per_route(1).max_waiters(0));
    let held = client.occupy(&server);
    let not_found = || client.fetch(missing.url("/")).unwrap();
    for (result, expected) in [
        (client.fetch("ftp://localhost/"), &["builder"][..]),
        (client.fetch(server.url("/")), &["request"]),
        (client.fetch(server.url_as("unknown.test", "/")), &["request", "connect", "dns"]),
        (client.fetch(format!("http://{}/", closed.addr())), &["request", "connect"]),
        (client.fetch(looping.url("/")), &["redirect", "sent"]),
        (not_found().error_for_status(), &["status", "sent"]),
        (not_found().json::<u8>().map(|_| not_found()), &["decode", "sent"]),
    ] {
        let real = result.unwrap_err();
        assert_eq!(list_predicates(&real), expected, "{real}");
        let built = Error::from_kind(real.kind());
        assert_eq!((list_predicates(&built), built.phase()), (expected.to_vec(), real.phase()));
    }
    server.gate().open();
    held.text();
}

#[test]
fn a_built_streaming_response_has_its_head_and_gives_pieces_as_they_are_fed() {
    let (feed, body) = fed_body();
    let (url, address) =
        (Url::parse("https://api.test/events").unwrap(), "127.0.0.1:1".parse().unwrap());
    let head = http::Response::builder().status(503).header("retry-after", "1");
    let head = head.extension(url.clone()).extension(RemoteAddr(address));
    let mut response = StreamingResponse::from(head.body(body).unwrap());
    assert_eq!((response.url(), response.remote_addr()), (&url, Some(address)));
    assert_eq!(response.headers()["retry-after"], "1");
    assert_eq!(response.content_length(), None);
    failure(response.error_for_status_ref(), ErrorKind::Status);

    assert!(block_on(poll_once(response.chunk())).is_none());
    feed.send("first").unwrap();
    assert_eq!(block_on(response.chunk()).unwrap().unwrap(), "first");
    feed.send("[1]").unwrap();
    drop(feed);
    assert_eq!(block_on(response.buffer(3)).unwrap().json::<[u8; 1]>().unwrap(), [1]);
}

#[test]
fn a_built_body_stream_ends_in_its_error_or_its_trailers() {
    let pieces = stream::iter([Ok("half"), Err(Error::from_kind(ErrorKind::Timeout))]);
    let mut text = Vec::new();
    let error = BodyStream::from(Body::stream(pieces)).read_to_end(&mut text).unwrap_err();
    assert_eq!((&text[..], error.kind()), (&b"half"[..], io::ErrorKind::TimedOut));

    let trailers = HeaderMap::from_iter([(ETAG, HeaderValue::from_static("1"))]);
    let frames = [Frame::data(Bytes::from("all")), Frame::trailers(trailers.clone())];
    let body = Body::wrap(StreamBody::new(stream::iter(frames.map(io::Result::Ok))));
    let collected = block_on(BodyStream::from(body).collect()).unwrap();
    assert_eq!(collected.trailers(), Some(&trailers));
    assert_eq!(collected.to_bytes(), "all");
}
