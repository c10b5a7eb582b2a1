//! Where a body ends, and what becomes of the connection.

use std::time::Duration;

use http::Method;
use ringfetch_http1::{CloseCause, Decoder, Event, Persistence};

use crate::support::{CHUNKED, KEPT, OK, accepted, decode, refused};

#[test]
fn a_body_by_length_ends_without_the_close() {
    let head = format!("{OK}Content-Length: 5\r\nSet-Cookie: a\r\nset-cookie: b\r\n\r\n");
    let response = accepted(format!("{head}hello"));
    assert_eq!((response.status, response.length), (200, Some(5)));
    assert_eq!(response.body, b"hello");
    assert_eq!(response.raw, head.as_bytes());
    assert_eq!(response.headers.get_all("set-cookie").iter().collect::<Vec<_>>(), ["a", "b"]);
    assert_eq!(response.persistence, Some(KEPT));
    assert!(!response.needed_close && !response.encoded);
}

#[test]
fn a_whole_head_is_borrowed_from_the_input_by_a_small_decoder() {
    let wire = format!("{OK}Set-Cookie: secret\r\nContent-Encoding: gzip\r\n\r\n");
    let mut decoder = Decoder::new(&Method::GET);
    let Ok((_, Event::Head(head))) = decoder.decode(wire.as_bytes()) else { panic!("no head") };
    assert!(std::ptr::eq(head.raw, wire.as_bytes()));
    assert!(head.has_content_encoding);
    assert!(!format!("{head:?}").contains("raw"));
    assert!(size_of::<Decoder>() <= 80);
}

#[test]
fn bodiless_responses_end_at_the_head_whatever_their_framing_fields() {
    for (method, status, persistence) in [
        (Method::HEAD, 200, KEPT),
        (Method::GET, 204, KEPT),
        (Method::GET, 304, KEPT),
        (Method::CONNECT, 200, Persistence::Close(CloseCause::Tunnel)),
    ] {
        for field in ["Content-Length: 9", "Transfer-Encoding: chunked", "Content-Length: x", "a:"]
        {
            let wire = format!("HTTP/1.1 {status} X\r\n{field}\r\n\r\nnext");
            let response = decode(&method, wire).unwrap();
            assert_eq!((response.length, response.persistence), (Some(0), Some(persistence)));
            assert_eq!(response.leftover, b"next");
        }
    }
}

#[test]
fn a_refused_tunnel_has_a_body() {
    let response = decode(&Method::CONNECT, "HTTP/1.1 407 No\r\nContent-Length: 2\r\n\r\nno");
    assert_eq!(response.unwrap().body, b"no");
}

#[test]
fn interim_heads_lend_nothing_to_the_final_one() {
    let interims = "HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 103 E\r\nContent-Length: 7\r\n\r\n";
    let response = accepted(format!("{interims}{OK}Content-Length: 2\r\n\r\nhi"));
    assert_eq!(response.interims, [100, 103]);
    assert_eq!(response.body, b"hi");
    assert_eq!(response.headers.len(), 1);
}

#[test]
fn switching_protocols_is_refused() {
    refused("HTTP/1.1 101 Switching Protocols\r\nUpgrade: x\r\n\r\n", "101");
}

#[test]
fn all_input_after_a_requested_101_is_data() {
    use ringfetch_http1::{Decoder, Event};

    let input = b"HTTP/1.1 103 Hints\r\n\r\nHTTP/1.1 101 \r\nContent-Length: 1\r\n\r\n\r\nraw";
    for piece_length in 1..=input.len() {
        let mut decoder = Decoder::new(&http::Method::GET).allow_upgrade(true);
        let (mut heads, mut data) = (Vec::new(), Vec::new());
        for mut piece in input.chunks(piece_length) {
            while !piece.is_empty() {
                let (used, event) = decoder.decode(piece).unwrap();
                match event {
                    Event::Head(head) => heads.push((head.status.as_u16(), head.length)),
                    Event::Data(bytes) => data.extend_from_slice(bytes),
                    Event::Interim(_) | Event::NeedMore => {}
                    Event::End(_) => panic!("the upgraded stream ended"),
                }
                piece = &piece[used..];
            }
        }
        assert_eq!((heads, data), (vec![(101, Some(0))], b"\r\nraw".to_vec()));
    }
}

#[test]
fn equal_lengths_pass() {
    for lengths in ["2\r\nContent-Length: 2", "2, 2", "002", " 2\t"] {
        assert_eq!(accepted(format!("{OK}Content-Length: {lengths}\r\n\r\nhi!")).body, b"hi");
    }
}

#[test]
fn doubtful_lengths_are_refused() {
    let too_big = "18446744073709551616";
    for length in ["+2", "-2", "", "2,", "0x2", "2 2", too_big] {
        refused(format!("{OK}Content-Length: {length}\r\n\r\nhi"), "Content-Length is not");
    }
    for length in ["2\r\nContent-Length: 3", "2,3"] {
        refused(format!("{OK}Content-Length: {length}\r\n\r\nhi"), "differing Content-Length");
    }
    refused(format!("{OK}Content-Length: 5\r\nTransfer-Encoding: identity\r\n\r\n"), "both");
}

#[test]
fn chunked_overrides_any_length_and_closes_the_connection() {
    for length in ["0", "2", "99", "x", "2\r\nContent-Length: 3"] {
        for fields in [
            format!("Content-Length: {length}\r\nTransfer-Encoding: chunked"),
            format!("Transfer-Encoding: chunked\r\nContent-Length : {length}"),
        ] {
            let response = accepted(format!("{OK}{fields}\r\n\r\n2\r\nhi\r\n0\r\n\r\n"));
            assert_eq!((&response.body[..], response.length), (&b"hi"[..], None));
            assert!(!response.headers.contains_key("content-length"));
            let expected = Persistence::Close(CloseCause::LengthAndChunked);
            assert_eq!(response.persistence, Some(expected));
        }
    }
}

#[test]
fn transfer_codings_that_would_stay_in_the_body_are_refused() {
    for codings in ["gzip", "gzip, chunked", "chunked\r\nTransfer-Encoding: gzip", "chunkedx"] {
        refused(
            format!("{OK}Transfer-Encoding: {codings}\r\n\r\n0\r\n\r\n"),
            "other than `chunked`",
        );
    }
}

#[test]
fn chunked_must_be_the_last_coding() {
    for codings in ["chunked, identity", "chunked\r\nTransfer-Encoding: identity"] {
        refused(
            format!("{OK}Transfer-Encoding: {codings}\r\n\r\n0\r\n\r\n"),
            "other than `chunked`",
        );
    }
}

#[test]
fn chunks_are_decoded_and_trailers_kept_apart() {
    let body = "2;a=b;c=\"d;e\"\r\nhi\r\nA\r\n0123456789\r\n0;last\r\nDigest: x\r\n\r\n";
    let response = accepted(format!("{CHUNKED}{body}"));
    assert_eq!(response.body, b"hi0123456789");
    assert_eq!(response.trailers.unwrap()["digest"], "x");
    assert!(!response.headers.contains_key("digest"));
    assert_eq!((response.length, response.persistence), (None, Some(KEPT)));
    assert_eq!(accepted(format!("{CHUNKED}0\r\n\r\n")).trailers, None);
}

#[test]
fn malformed_chunk_sizes_are_refused() {
    for size in ["", "g", "2g", "+2", "-2", "0x2", " 2", "2 2", ";x", "2\rx", "10000000000000002"] {
        refused(format!("{CHUNKED}{size}\r\nhi\r\n0\r\n\r\n"), "chunk size");
    }
    refused(format!("{CHUNKED}1\r\nhi\r\n0\r\n\r\n"), "longer than its chunk size");
}

#[test]
fn a_chunk_that_is_a_byte_short_does_not_take_its_cr_for_data() {
    refused(format!("{CHUNKED}3\r\nhi\r\n0\r\n\r\n"), "shorter than its chunk size");
    refused(format!("{CHUNKED}3\r\nhi\r!\r\n0\r\n\r\n"), "longer than its chunk size");
    for chunks in ["3\r\nhi\r\r\n", "3\nhi\r\n", "2\r\nhi\n1\n\r\n"] {
        assert_eq!(accepted(format!("{CHUNKED}{chunks}0\r\n\r\n")).body, b"hi\r", "{chunks:?}");
    }
}

#[test]
fn every_early_end_of_a_framed_response_is_an_error() {
    let by_length = format!("HTTP/1.1 100 C\r\n\r\n{OK}Content-Length: 5\r\n\r\nhello");
    for wire in [by_length, format!("{CHUNKED}2;x\r\nhi\r\n0\r\nA: b\r\n\r\n")] {
        for length in 0..wire.len() {
            let error = decode(&Method::GET, &wire[..length]).unwrap_err();
            assert!(error.is_truncated(), "{error} at {length}");
        }
    }
}

#[test]
fn a_close_before_any_byte_is_told_from_one_within_the_head() {
    let cause = |wire: &str| decode(&Method::GET, wire).unwrap_err().to_string();
    assert!(cause("HTTP/1.1 2").contains("head") && !cause("").contains("head"), "{}", cause(""));
}

#[test]
fn a_bare_cr_in_a_chunk_size_line_is_refused() {
    for line in ["1\r;x", "1;x\r y", "1\r "] {
        refused(format!("{CHUNKED}{line}\r\nx\r\n0\r\n\r\n"), "chunk size line holds a bare CR");
    }
}

#[test]
fn bytes_after_a_response_are_left_unconsumed() {
    for wire in
        [format!("{OK}Content-Length: 2\r\n\r\nhi"), format!("{CHUNKED}2\r\nhi\r\n0\r\n\r\n")]
    {
        let response = accepted(format!("{wire}{OK}"));
        assert_eq!(response.body, b"hi");
        assert_eq!(response.leftover, OK.as_bytes());
    }
}

#[test]
fn an_unframed_body_runs_until_the_close() {
    let response = accepted(format!("{OK}\r\nall of this"));
    assert_eq!(response.body, b"all of this");
    assert_eq!(response.persistence, Some(Persistence::Close(CloseCause::UntilClose)));
    assert!(response.needed_close);
}

#[test]
fn reuse_follows_the_version_and_the_connection_field() {
    let close = Persistence::Close;
    let hinted = Persistence::KeepAlive { timeout: Some(Duration::from_secs(5)) };
    for (minor, field, expected) in [
        (1, "Connection: close", close(CloseCause::ConnectionClose)),
        (1, "Connection: keep-alive, CLOSE", close(CloseCause::ConnectionClose)),
        (1, "Connection: close\r\nConnection: keep-alive", close(CloseCause::ConnectionClose)),
        (1, "Connection: closed", KEPT),
        (1, "Keep-Alive: max=9, Timeout = 5", hinted),
        (1, "Keep-Alive: timeout=18446744073709551615", KEPT),
        (0, "A: b", close(CloseCause::Http10)),
        (0, "Connection: Keep-Alive", KEPT),
    ] {
        let wire = format!("HTTP/1.{minor} 200 OK\r\n{field}\r\nContent-Length: 0\r\n\r\n");
        assert_eq!(accepted(wire).persistence, Some(expected), "1.{minor} {field}");
    }
    let fields = "Connection: keep-alive\r\nTransfer-Encoding: chunked";
    let response = accepted(format!("HTTP/1.0 200 OK\r\n{fields}\r\n\r\n0\r\n\r\n"));
    assert_eq!(response.persistence, Some(close(CloseCause::Http10)));
}

fn start_body(framing: &str) -> Decoder {
    let (mut decoder, wire) = (Decoder::new(&Method::GET), format!("{OK}{framing}\r\n\r\n"));
    assert!(matches!(decoder.decode(wire.as_bytes()), Ok((_, Event::Head(_)))));
    decoder
}

#[test]
fn skipped_bytes_count_toward_the_declared_length() {
    let mut decoder = start_body("Content-Length: 10");
    decoder.skip_body(4);
    assert!(matches!(decoder.decode(b"ab"), Ok((2, Event::Data(b"ab")))));
    decoder.skip_body(4);
    assert!(matches!(decoder.decode(b"next"), Ok((0, Event::End(_)))));
}

#[test]
#[should_panic = "the next 11 bytes"]
fn bytes_past_the_declared_length_cannot_be_skipped() {
    start_body("Content-Length: 10").skip_body(11);
}

#[test]
fn an_error_reports_whether_the_status_line_or_the_transfer_coding_is_invalid() {
    for (wire, is_in_status_line, is_in_transfer_coding) in [
        ("SSH-2.0-OpenSSH\r\n".to_owned(), true, false),
        (format!("{OK}Transfer-Encoding: gzip\r\n\r\n"), false, true),
        (format!("{OK}Transfer-Encoding: identity\r\nContent-Length: 1\r\n\r\n"), false, true),
        (format!("{CHUNKED}x\r\n"), false, true),
        (format!("{OK}Content-Length: x\r\n\r\n"), false, false),
        (format!("{CHUNKED}1\r\n"), false, false),
    ] {
        let error = decode(&Method::GET, wire).unwrap_err();
        let actual = (error.is_in_status_line(), error.is_in_transfer_coding());
        assert_eq!(actual, (is_in_status_line, is_in_transfer_coding), "{error}");
    }
}
