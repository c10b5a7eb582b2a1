//! The fields that a request becomes.

use http::{HeaderMap, HeaderValue, Method};
use ringfetch_http2::{Config, OpenError, RequestHead, render_request_head};
use ringfetch_tests::origin::http2::frame::*;

use crate::harness::{Client, create_head, create_map};

const PSEUDO_HEADERS: &str = ":method: GET|:authority: example.com|:scheme: https|:path: /|";

fn decode_block(block: &[u8]) -> String {
    let fields = loona_hpack::Decoder::new().decode(block).unwrap().into_iter();
    let lines = fields.flat_map(|(name, value)| [&name[..], b": ", &value, b"|"].concat());
    String::from_utf8(lines.collect()).unwrap()
}

fn encode_block(client: &mut Client, head: &RequestHead<'_>) -> Vec<u8> {
    client.queue(head, true);
    client.take_frames().pop().unwrap().payload
}

fn get_fields(head: &RequestHead<'_>, end_stream: bool) -> String {
    let mut client = Client::connect();
    client.queue(head, end_stream);
    decode_block(&client.take_frames()[0].payload)
}

/// The fields of a GET request with these headers and defaults.
fn map_fields(headers: &[(&str, &str)], defaults: &[(&str, &str)]) -> String {
    let defaults = create_map(defaults);
    let defaults: Vec<_> = defaults.iter().map(|(n, v)| (n.clone(), v.clone())).collect();
    let headers = &create_map(headers);
    get_fields(&RequestHead { headers, defaults: &defaults, ..create_head(&Method::GET) }, true)
}

#[test]
fn host_becomes_the_authority() {
    let expected = PSEUDO_HEADERS.replace("example.com", "a:1");
    assert_eq!(map_fields(&[("host", " a:1")], &[("host", "b")]), expected);
    assert_eq!(map_fields(&[], &[("host", "a:1")]), expected);
}

#[test]
fn headers_replace_defaults_and_values_are_trimmed() {
    let fields = map_fields(&[("a", " 1\t"), ("a", "")], &[("a", "2"), ("b", "3")]);
    assert_eq!(fields, format!("{PSEUDO_HEADERS}b: 3|a: 1|a: |"));
}

#[test]
fn connection_specific_fields_are_left_out() {
    let fields = [
        ("connection", "close, X-Hop"),
        ("connection", "te"),
        ("x-hop", "1"),
        ("x-end-to-end", "1"),
        ("keep-alive", "timeout=5"),
        ("proxy-connection", "close"),
        ("transfer-encoding", "chunked"),
        ("upgrade", "websocket"),
        ("content-length", "7"),
        ("te", "gzip"),
        ("te", "deflate, Trailers"),
    ];
    let expected = format!("{PSEUDO_HEADERS}x-end-to-end: 1|te: trailers|");
    assert_eq!(map_fields(&fields, &[]), expected);
    assert_eq!(map_fields(&[], &fields), expected);
}

#[test]
fn content_length_and_expect_follow_the_body() {
    let headers = &create_map(&[("expect", "100-Continue")]);
    for (method, content_length, end_stream, expected) in [
        (Method::GET, None, true, ""),
        (Method::PUT, None, true, "content-length: 0|"),
        (Method::PUT, Some(0), false, "content-length: 0|"),
        (Method::POST, None, false, "expect: 100-Continue|"),
        (Method::GET, Some(12), false, "expect: 100-Continue|content-length: 12|"),
    ] {
        let head = RequestHead { headers, content_length, ..create_head(&method) };
        let pseudo_headers = PSEUDO_HEADERS.replace("GET", method.as_str());
        assert_eq!(get_fields(&head, end_stream), pseudo_headers + expected);
    }
}

#[test]
fn connect_has_no_scheme_or_path() {
    for (target, authority) in [("origin:443", "origin:443"), ("/", "example.com")] {
        let fields = get_fields(&RequestHead { target, ..create_head(&Method::CONNECT) }, false);
        assert_eq!(fields, format!(":method: CONNECT|:authority: {authority}|"));
    }
}

#[test]
fn credentials_and_sensitive_values_are_never_indexed() {
    let mut sensitive = HeaderValue::from_static("s");
    sensitive.set_sensitive(true);
    let mut headers =
        create_map(&[("authorization", "a"), ("proxy-authorization", "p"), ("cookie", "c")]);
    headers.insert("k", sensitive);
    let head = RequestHead { headers: &headers, ..create_head(&Method::GET) };
    let mut client = Client::connect();
    for _ in 0..3 {
        let expected = b"\x1f\x08\x01a\x1f\x22\x01p\x1f\x11\x01c\x10\x01k\x01s";
        assert!(encode_block(&mut client, &head).ends_with(expected));
    }
}

#[test]
fn unique_paths_and_values_never_evict_repeated_fields() {
    let mut client = Client::connect();
    for index in 0..1000 {
        let id = format!("/{index:04}");
        let headers = &create_map(&[("user-agent", "agent/1"), ("x-id", &id)]);
        let head = RequestHead { headers, target: &id, ..create_head(&Method::GET) };
        let block = encode_block(&mut client, &head);
        let expected =
            [b"\x82\xbf\x87\x04\x05", id.as_bytes(), b"\xbe\0\x04x-id\x05", id.as_bytes()];
        assert!(index < 2 || block == expected.concat(), "{index}: {block:x?}");
    }
}

#[test]
fn the_smallest_and_the_last_table_size_are_signalled() {
    let (mut client, head) = (Client::connect(), create_head(&Method::GET));
    client.open_get();
    client.open_get();
    client.receive(&[Frame::settings(&[(HEADER_TABLE_SIZE, 0), (HEADER_TABLE_SIZE, 1 << 20)])]);
    let block = encode_block(&mut client, &head);
    assert!(block.starts_with(b"\x20\x3f\xe1\x1f\x82"), "{block:x?}");
    assert_eq!(decode_block(&block), PSEUDO_HEADERS);
    client.receive(&[Frame::settings(&[(HEADER_TABLE_SIZE, 0)])]);
    assert!(encode_block(&mut client, &head).starts_with(b"\x20\x82\x01"));
    assert!(encode_block(&mut client, &head).starts_with(b"\x82\x01"));
}

#[test]
fn a_large_head_is_split_into_continuation_frames() {
    let value = "v".repeat(40_000);
    let headers = &create_map(&[("a", &value)]);
    let mut client = Client::connect();
    client.queue(&RequestHead { headers, ..create_head(&Method::GET) }, true);
    let frames = client.take_frames();
    let block: Vec<u8> = frames.iter().flat_map(|frame| frame.payload.clone()).collect();
    assert_eq!(decode_block(&block), format!("{PSEUDO_HEADERS}a: {value}|"));
    assert_eq!(frames, Frame::block(1, block).end_stream().split_block(16_384));
}

#[test]
fn an_invalid_request_queues_nothing() {
    let base = create_head(&Method::GET);
    // The pseudo-header fields take 177 bytes, and this field 34.
    let (at_limit, over_limit) = (create_map(&[("a", "b")]), create_map(&[("a", "bc")]));
    let mut client = Client::connect_with(Config::default(), &[(MAX_HEADER_LIST_SIZE, 211)]);
    for (head, message) in [
        (RequestHead { target: "", ..base }, "target"),
        (RequestHead { target: "http://a/", ..base }, "target"),
        (RequestHead { target: "/a b", ..base }, "target"),
        (RequestHead { target: "/12345678\n", ..base }, "target"),
        (RequestHead { scheme: "", ..base }, "scheme"),
        (RequestHead { authority: "", ..base }, "authority"),
        (RequestHead { authority: "u@example.com", ..base }, "authority"),
        (RequestHead { content_length: Some(1), ..base }, "no body"),
        (RequestHead { headers: &over_limit, ..base }, "212 bytes"),
    ] {
        let error = client.connection.open_stream(0, &head, true, client.now).unwrap_err();
        assert!(matches!(error, OpenError::InvalidRequest(_)));
        assert!(error.to_string().contains(message), "{error}");
        assert!(!client.connection.has_output());
    }
    assert_eq!(client.queue(&RequestHead { headers: &at_limit, ..base }, true).stream_id(), 1);
}

#[test]
fn trailers_end_the_upload() {
    let mut client = Client::connect();
    let keys = [(); 2].map(|()| client.open_upload());
    let connection = &mut client.connection;
    connection.send_trailers(keys[0], &create_map(&[("content-length", "1")])).unwrap_err();
    connection.send_trailers(keys[0], &create_map(&[("a", "b"), ("upgrade", "c")])).unwrap();
    connection.send_trailers(keys[1], &HeaderMap::new()).unwrap();
    assert_eq!(connection.send_data(keys[0], b"late", true), 0);
    let expected = [Frame::headers(1, &[("a", "b")]), Frame::data(3, 0)];
    assert_eq!(client.take_frames(), expected.map(Frame::end_stream));
}

#[test]
fn pseudo_headers_of_the_static_table_take_one_byte() {
    // The indices are those of RFC 7541 appendix A.
    for (method, scheme, expected) in [
        (Method::GET, "https", b"\x82\x01\x01h\x87\x84"),
        (Method::POST, "http", b"\x83\x01\x01h\x86\x84"),
    ] {
        let mut client = Client::connect();
        client.queue(&RequestHead { scheme, authority: "h", ..create_head(&method) }, false);
        assert_eq!(client.take_frames()[0].payload, expected);
    }
}

#[test]
fn a_rendered_head_has_the_fields_that_are_sent() {
    let headers = &create_map(&[("a", " b"), ("connection", "close")]);
    let head = RequestHead { headers, target: "/p?q", ..create_head(&Method::PUT) };
    let text = String::from_utf8(render_request_head(&head, true).unwrap()).unwrap();
    assert_eq!(text, "PUT /p?q HTTP/2\r\nhost: example.com\r\na: b\r\ncontent-length: 0\r\n\r\n");
    render_request_head(&RequestHead { target: "", ..head }, true).unwrap_err();
}
