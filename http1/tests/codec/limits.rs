//! Each limit admits what is just within it and refuses what is just past it.

use ringfetch_http1::{
    MAX_CHUNK_LINE_BYTES, MAX_CHUNK_OVERHEAD_BYTES, MAX_HEAD_BYTES, MAX_HEAD_FIELDS,
    MAX_INTERIM_HEADS, MAX_TRAILER_BYTES, MAX_TRAILER_FIELDS,
};

use crate::support::{CHUNKED, OK, accepted, refused};

#[track_caller]
fn holds_at(limit: usize, unit: &str, wire: impl Fn(usize) -> String) {
    accepted(wire(limit));
    refused(wire(limit + 1), &format!("limit of {limit} {unit}"));
}

/// One field and a blank line, `length` bytes in all.
fn section(length: usize) -> String {
    format!("x:{}\r\n\r\n", "v".repeat(length - 6))
}

#[test]
fn the_limits_are_as_documented() {
    let sizes = [MAX_HEAD_BYTES, MAX_TRAILER_BYTES, MAX_CHUNK_LINE_BYTES, MAX_CHUNK_OVERHEAD_BYTES];
    assert_eq!(sizes, [65_536, 65_536, 16_384, 65_536]);
}

#[test]
fn head_size_is_limited() {
    holds_at(MAX_HEAD_BYTES, "bytes", |length| format!("{OK}{}", section(length - OK.len())));
}

#[test]
fn blank_lines_before_the_head_are_limited() {
    holds_at(MAX_HEAD_BYTES, "bytes", |count| format!("{}{OK}\r\n", "\n".repeat(count)));
}

#[test]
fn head_fields_are_limited() {
    holds_at(MAX_HEAD_FIELDS, "fields", |count| format!("{OK}{}\r\n", "a: b\r\n".repeat(count)));
}

#[test]
fn interim_heads_are_limited() {
    let interim = "HTTP/1.1 102 Processing\r\n\r\n";
    holds_at(MAX_INTERIM_HEADS, "interim", |count| format!("{}{OK}\r\n", interim.repeat(count)));
}

#[test]
fn trailers_are_limited() {
    holds_at(MAX_TRAILER_BYTES, "bytes", |length| format!("{CHUNKED}0\r\n{}", section(length)));
    holds_at(MAX_TRAILER_FIELDS, "fields", |count| {
        format!("{CHUNKED}0\r\n{}\r\n", "a: b\r\n".repeat(count))
    });
}

#[test]
fn a_chunk_line_is_limited_whatever_fills_it() {
    for (start, filler) in [("0;", "x"), ("00", "0"), ("0 ", " "), ("0\r", "\r")] {
        holds_at(MAX_CHUNK_LINE_BYTES, "bytes", |length| {
            format!("{CHUNKED}{start}{}\r\n\r\n", filler.repeat(length - 4))
        });
    }
}

#[test]
fn extensions_may_add_up_only_as_far_as_their_data_does() {
    let extension = "x".repeat(1024);
    let wire = |size: usize| {
        let chunk = format!("{size:x};{extension}\r\n{}\r\n", "d".repeat(size));
        format!("{CHUNKED}{}0\r\n\r\n", chunk.repeat(80))
    };
    refused(wire(1), &format!("limit of {MAX_CHUNK_OVERHEAD_BYTES} bytes"));
    assert_eq!(accepted(wire(1024)).body.len(), 80 * 1024);
}

#[test]
fn extensions_in_all_are_limited() {
    // Each chunk is allowed 20 bytes of framing, and one more for its byte of data.
    holds_at(MAX_CHUNK_OVERHEAD_BYTES, "bytes", |overhead| {
        let chunk = |extension: usize| format!("1;{}\r\nx\r\n", "x".repeat(extension + 21 - 6));
        let (first, others) = (overhead - 7 * 8192 + 2, chunk(8192).repeat(7));
        format!("{CHUNKED}{}{others}0\r\n\r\n", chunk(first))
    });
}

#[test]
fn tiny_chunks_without_extensions_meet_no_limit() {
    let response = accepted(format!("{CHUNKED}{}0\r\n\r\n", "1\r\nx\r\n".repeat(20_000)));
    assert_eq!(response.body.len(), 20_000);
}
