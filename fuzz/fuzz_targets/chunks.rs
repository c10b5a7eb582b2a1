//! Any bytes as a chunked body, against a plain reader of lines; and as a body to encode.
#![no_main]

mod wire;

use http::Method;
use ringfetch_http1::{BodyEncoder, BodyFraming, MAX_CHUNK_LINE_BYTES};

use wire::{decode, feed, pieces, stretched};

const HEAD: &[u8] = b"HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n";

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let chunks = stretched(input);
    match (decode(&Method::GET, &[HEAD, &chunks].concat()), by_lines(&chunks)) {
        (Ok(response), expected) => {
            assert_eq!(Some((response.body, &response.leftover[..])), expected);
        }
        (Err(error), Some(_)) => {
            // The plain reader has no limits, and does not look into trailers.
            let cause = error.to_string();
            let is_limit = cause.contains("over the limit") && chunks.len() > MAX_CHUNK_LINE_BYTES;
            assert!(is_limit || cause.contains("trailer") && !error.is_truncated(), "{cause}");
        }
        (Err(_), None) => {}
    }
    assert_eq!(feed(&Method::GET, [&encoded(input)[..]]).unwrap().body, input);
});

/// The body, and what follows it.
fn by_lines(mut input: &[u8]) -> Option<(Vec<u8>, &[u8])> {
    let mut body = Vec::new();
    loop {
        let size_line = line(&mut input)?;
        let size = size(size_line)?;
        if size == 0 {
            while !matches!(line(&mut input)?, b"" | b"\r") {}
            return Some((body, input));
        }
        body.extend(input.split_off(..size)?);
        let rest = line(&mut input).filter(|rest| rest.iter().all(|&byte| byte == b'\r'))?;
        let is_a_byte_short =
            size_line.ends_with(b"\r") && body.ends_with(b"\r") && rest.is_empty();
        if is_a_byte_short {
            return None;
        }
    }
}

fn line<'a>(input: &mut &'a [u8]) -> Option<&'a [u8]> {
    let end = input.iter().position(|&byte| byte == b'\n')?;
    input.split_off(..=end)?.strip_suffix(b"\n")
}

fn size(line: &[u8]) -> Option<usize> {
    let line = String::from_utf8_lossy(line);
    let line = line.trim_end_matches('\r');
    let digits = line.split(';').next()?.trim_end_matches([' ', '\t']);
    usize::from_str_radix(digits, 16)
        .ok()
        .filter(|_| !line.contains('\r') && !line.starts_with('+'))
}

fn encoded(body: &[u8]) -> Vec<u8> {
    let (mut encoder, mut wire) = (BodyEncoder::new(BodyFraming::Chunked), HEAD.to_vec());
    for piece in pieces(body) {
        encoder.piece(piece.len(), &mut wire).unwrap();
        wire.extend(piece);
        if piece.len() % 2 == 0 {
            encoder.end_piece(&mut wire);
        }
    }
    encoder.finish(&mut wire).unwrap();
    wire
}
