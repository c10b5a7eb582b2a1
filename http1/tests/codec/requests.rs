//! Request heads and body framing.

use http::{HeaderMap, HeaderName, HeaderValue, Method};
use ringfetch_http1::{
    BodyEncoder, BodyFraming, ConnectionOptions, EncodeError, RequestHead, consists_of,
    expects_continue, request_framing, wants_close,
};

type Fields<'a> = &'a [(&'static str, &'static str)];

fn pairs<T: FromIterator<(HeaderName, HeaderValue)>>(fields: Fields) -> T {
    (fields.iter())
        .map(|&(name, value)| (HeaderName::from_static(name), HeaderValue::from_static(value)))
        .collect()
}

fn encode(method: Method, headers: Fields, defaults: Fields, framing: BodyFraming) -> String {
    let (headers, defaults): (HeaderMap, Vec<_>) = (pairs(headers), pairs(defaults));
    let (method, headers, defaults) = (&method, &headers, &defaults[..]);
    let mut out = Vec::new();
    let head =
        RequestHead { method, target: "/p?q", authority: "h:81", headers, defaults, framing };
    head.encode(&mut out).unwrap();
    String::from_utf8(out).unwrap()
}

fn frame(framing: BodyFraming, pieces: &[&str]) -> Result<String, EncodeError> {
    let (mut encoder, mut out) = (BodyEncoder::new(framing), Vec::new());
    for piece in pieces {
        encoder.piece(piece.len(), &mut out)?;
        out.extend_from_slice(piece.as_bytes());
    }
    encoder.finish(&mut out)?;
    Ok(String::from_utf8(out).unwrap())
}

#[test]
fn the_callers_fields_replace_defaults_of_the_same_name() {
    let headers = [("accept", "a"), ("accept", "b")];
    let defaults = [("accept", "*/*"), ("user-agent", "u")];
    assert_eq!(
        encode(Method::GET, &headers, &defaults, BodyFraming::None),
        "GET /p?q HTTP/1.1\r\nhost: h:81\r\nuser-agent: u\r\naccept: a\r\naccept: b\r\n\r\n"
    );
}

#[test]
fn there_is_exactly_one_host() {
    let expected = "GET /p?q HTTP/1.1\r\nhost: a\r\n\r\n";
    let (a, b) = (("host", "a"), ("host", "b"));
    assert_eq!(encode(Method::GET, &[a, b], &[b], BodyFraming::None), expected);
    assert_eq!(encode(Method::GET, &[], &[a], BodyFraming::None), expected);
}

#[test]
fn framing_fields_come_from_the_framing_alone() {
    let given = [("content-length", "9"), ("transfer-encoding", "gzip")];
    for (method, framing, field) in [
        (Method::DELETE, BodyFraming::None, ""),
        (Method::POST, BodyFraming::None, "content-length: 0\r\n"),
        (Method::GET, BodyFraming::Length(12), "content-length: 12\r\n"),
        (Method::PUT, BodyFraming::Chunked, "transfer-encoding: chunked\r\n"),
    ] {
        let expected = format!("{method} /p?q HTTP/1.1\r\nhost: h:81\r\n{field}\r\n");
        assert_eq!(encode(method.clone(), &given, &[], framing), expected);
        assert_eq!(encode(method, &[], &given, framing), expected);
    }
}

#[test]
fn a_target_or_authority_that_could_split_the_request_is_refused_unwritten() {
    let (method, headers, framing) = (&Method::GET, &HeaderMap::new(), BodyFraming::None);
    for bad in ["secret\r\nx: y", "a\nb", "a\0", "a b", "a\tb", "a\x7f", "é", ""] {
        for (target, authority, part) in [(bad, "h", "target"), ("/", bad, "authority")] {
            if target == "é" {
                continue;
            }
            let mut out = Vec::new();
            let head = RequestHead { method, target, authority, headers, defaults: &[], framing };
            let message = head.encode(&mut out).unwrap_err().to_string();
            assert!(message.contains(part) && !message.contains("secret"), "{message}");
            assert!(out.is_empty());
        }
    }
}

#[test]
fn framing_follows_the_body_and_the_callers_fields() {
    let (length, chunked) = (("content-length", "3"), ("transfer-encoding", "Chunked"));
    for (fields, body_len, expected) in [
        (&[][..], Some(0), BodyFraming::None),
        (&[("a", "b")], Some(3), BodyFraming::Length(3)),
        (&[], None, BodyFraming::Chunked),
        (&[length], None, BodyFraming::Length(3)),
        (&[length, length], Some(3), BodyFraming::Length(3)),
        (&[("content-length", "0")], Some(0), BodyFraming::Length(0)),
        (&[chunked], Some(3), BodyFraming::Chunked),
    ] {
        assert_eq!(request_framing(&pairs(fields), body_len), Ok(expected), "{fields:?}");
    }
    for (fields, body_len, cause) in [
        (&[length][..], Some(4), "is 3, but its body has 4"),
        (&[length], Some(0), "is 3, but its body has 0"),
        (&[("content-length", "+3")], None, "Content-Length"),
        (&[length, ("content-length", "4")], None, "Content-Length"),
        (&[("transfer-encoding", "gzip, chunked")], None, "Transfer-Encoding"),
        (&[chunked, chunked], None, "Transfer-Encoding"),
        (&[length, chunked], Some(3), "both"),
    ] {
        let message = request_framing(&pairs(fields), body_len).unwrap_err().to_string();
        assert!(message.contains(cause), "{message}");
    }
}

#[test]
fn empty_pieces_do_not_end_a_chunked_body() {
    assert_eq!(
        frame(BodyFraming::Chunked, &["", "hi", "", "0123456789abcdefg", ""]).unwrap(),
        "2\r\nhi\r\n11\r\n0123456789abcdefg\r\n0\r\n\r\n"
    );
    assert_eq!(frame(BodyFraming::Chunked, &[]).unwrap(), "0\r\n\r\n");
}

#[test]
fn a_chunk_that_is_ended_early_is_ended_once() {
    let (mut encoder, mut out) = (BodyEncoder::new(BodyFraming::Chunked), Vec::new());
    encoder.end_piece(&mut out);
    encoder.piece(2, &mut out).unwrap();
    out.extend_from_slice(b"hi");
    encoder.end_piece(&mut out);
    assert_eq!(out, b"2\r\nhi\r\n");
    encoder.end_piece(&mut out);
    encoder.finish(&mut out).unwrap();
    encoder.finish(&mut out).unwrap();
    assert_eq!(out, b"2\r\nhi\r\n0\r\n\r\n");
}

#[test]
fn a_body_is_full_at_its_declared_length() {
    let (mut encoder, mut out) = (BodyEncoder::new(BodyFraming::Length(3)), Vec::new());
    for (len, is_full) in [(0, false), (2, false), (1, true)] {
        encoder.piece(len, &mut out).unwrap();
        encoder.end_piece(&mut out);
        assert_eq!((encoder.is_full(), out.len()), (is_full, 0));
    }
    assert!(BodyEncoder::new(BodyFraming::None).is_full());
    assert!(!BodyEncoder::new(BodyFraming::Chunked).is_full());
}

#[test]
fn only_a_request_with_content_expects_a_continue() {
    let (expect, other) = ([("expect", "100-Continue")], [("expect", "x"), ("a", "100-continue")]);
    for (framing, is_sent) in [
        (BodyFraming::None, false),
        (BodyFraming::Length(0), false),
        (BodyFraming::Length(1), true),
        (BodyFraming::Chunked, true),
    ] {
        assert_eq!(encode(Method::PUT, &expect, &[], framing).contains("expect"), is_sent);
        assert_eq!(encode(Method::PUT, &[], &expect, framing).contains("expect"), is_sent);
        assert!(encode(Method::PUT, &other, &[], framing).contains("expect: x\r\na: 100"));
    }
}

#[test]
fn a_body_is_held_to_its_declared_length() {
    assert_eq!(frame(BodyFraming::Length(3), &["a", "", "bc"]).unwrap(), "abc");
    let message = |framing, pieces| frame(framing, pieces).unwrap_err().to_string();
    assert!(message(BodyFraming::Length(3), &["ab", "cd"]).contains("longer"));
    assert!(message(BodyFraming::Length(3), &["ab"]).contains("after 2 bytes"));
    assert!(message(BodyFraming::None, &["a"]).contains("longer"));
}

#[test]
fn close_and_continue_are_found_in_lists_in_any_case() {
    assert!(wants_close(&pairs(&[("connection", "te"), ("connection", "x, Close")])));
    assert!(!wants_close(&pairs(&[("connection", "closed")])));
    assert!(expects_continue(&pairs(&[("expect", "100-Continue")])));
    assert!(!expects_continue(&HeaderMap::new()));
}

#[test]
fn header_case_respells_only_field_names_and_the_first_spelling_counts() {
    use ringfetch_http1::HeaderCase;

    assert!(HeaderCase::new([""; 0]).is_none());
    let case = HeaderCase::new(["X-SHOP-Id", "Host", "x-shop-ID", "ETag", "GET /a"]).unwrap();
    let mut head =
        *b"get /a:b HTTP/1.1\r\nhost: etag\r\nx-shop-id: a:b\r\nx-shop: 1\r\netag: 2\r\n\r\n";
    case.apply(&mut head);
    let expected =
        "get /a:b HTTP/1.1\r\nHost: etag\r\nX-SHOP-Id: a:b\r\nx-shop: 1\r\nETag: 2\r\n\r\n";
    assert_eq!(head, expected.as_bytes());
}

#[test]
fn a_disallowed_byte_is_found_at_any_index() {
    for length in 1..=25 {
        assert!(consists_of(&vec![b'a'; length], |byte| byte == b'a'));
        for index in 0..length {
            let mut text = vec![b'a'; length];
            text[index] = b'b';
            assert!(!consists_of(&text, |byte| byte == b'a'), "index {index} of {length}");
        }
    }
}

#[test]
fn trailers_follow_the_last_chunk_and_an_error_writes_nothing() {
    let finish = |framing, trailers: Fields| {
        let (mut encoder, mut out) = (BodyEncoder::new(framing), Vec::new());
        encoder.piece(2, &mut out).unwrap();
        out.extend_from_slice(b"hi");
        let result = encoder.finish_with_trailers(&pairs(trailers), &mut out);
        assert!(result.is_ok() || out.ends_with(b"hi"));
        result.map(|()| String::from_utf8(out).unwrap()).map_err(|error| error.to_string())
    };
    let (chunked, sized) = (BodyFraming::Chunked, BodyFraming::Length(2));
    let trailers = [("a", "1"), ("b", "2")];
    assert_eq!(finish(chunked, &trailers).unwrap(), "2\r\nhi\r\n0\r\na: 1\r\nb: 2\r\n\r\n");
    assert_eq!(finish(chunked, &[]).unwrap(), "2\r\nhi\r\n0\r\n\r\n");
    assert_eq!(finish(sized, &[]).unwrap(), "hi");
    assert!(finish(sized, &trailers).unwrap_err().contains("a known length and trailers"));
    for name in ["content-length", "host", "transfer-encoding"] {
        assert!(finish(chunked, &[(name, "1")]).unwrap_err().contains("a trailer cannot be"));
    }
}

#[test]
fn close_and_upgrade_are_independent_and_an_upgrade_needs_both_fields() {
    let upgrade = ("upgrade", "websocket");
    for (fields, has_close, has_upgrade) in [
        (&[][..], false, false),
        (&[upgrade], false, false),
        (&[("connection", "upgrade")], false, false),
        (&[("connection", "keep-alive"), upgrade], false, false),
        (&[("connection", "Close")], true, false),
        (&[("connection", "Upgrade"), upgrade], false, true),
        (&[("connection", "upgrade, close"), upgrade], true, true),
    ] {
        let options = ConnectionOptions::parse(&pairs(fields));
        let actual = (options.has_close(), options.has_upgrade());
        assert_eq!(actual, (has_close, has_upgrade), "{fields:?}");
    }
}
