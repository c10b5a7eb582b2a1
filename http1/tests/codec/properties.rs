//! Seeded random responses, intact and damaged.

use fastrand::Rng;
use http::Method;
use ringfetch_http1::{BodyEncoder, BodyFraming};

use crate::damage::damage;
use crate::feed::feed;
use crate::support::OK;

/// A response whose body was framed by the encoder; its body; the number of its fields.
fn random_response(rng: &mut Rng) -> (Vec<u8>, Vec<u8>, usize) {
    let body: Vec<u8> = (0..rng.usize(0..200)).map(|_| rng.u8(..)).collect();
    let extra_fields = rng.usize(0..6);
    let mut head = "HTTP/1.1 103 Early\r\n\r\n".repeat(rng.usize(0..2)) + OK;
    for _ in 0..extra_fields {
        let value: String = (0..rng.usize(0..40)).map(|_| rng.char(' '..='~')).collect();
        let ending = rng.choice(["\r\n", "\r\n", "\n", "\r\n folded\r\n"]).unwrap();
        head += &format!("x-{}:{value}{ending}", rng.alphanumeric());
    }
    let (framing, field) = if rng.bool() {
        (BodyFraming::Chunked, "Transfer-Encoding: chunked".to_owned())
    } else {
        (BodyFraming::Length(body.len() as u64), format!("Content-Length: {}", body.len()))
    };
    let mut wire = format!("{head}{field}\r\n\r\n").into_bytes();
    let mut encoder = BodyEncoder::new(framing);
    for piece in random_pieces(rng, &body) {
        encoder.piece(piece.len(), &mut wire).unwrap();
        wire.extend_from_slice(piece);
        if rng.bool() {
            encoder.end_piece(&mut wire);
        }
    }
    encoder.finish(&mut wire).unwrap();
    (wire, body, extra_fields + 1)
}

/// Some of the pieces are empty.
fn random_pieces<'a>(rng: &mut Rng, mut bytes: &'a [u8]) -> Vec<&'a [u8]> {
    let longest = rng.usize(1..80);
    let mut pieces = Vec::new();
    while !bytes.is_empty() {
        pieces.extend(bytes.split_off(..rng.usize(0..=longest).min(bytes.len())));
    }
    pieces
}

#[test]
fn what_the_encoder_frames_the_decoder_gives_back() {
    for seed in 0..2_000 {
        let rng = &mut Rng::with_seed(seed);
        let (mut wire, body, fields) = random_response(rng);
        wire.extend_from_slice(b"\r\nnext");
        let response = feed(&Method::GET, random_pieces(rng, &wire)).unwrap();
        assert_eq!((response.body, response.headers.len()), (body, fields), "seed {seed}");
        assert_eq!(response.leftover, b"\r\nnext", "seed {seed}");
    }
}

#[test]
fn a_damaged_response_gives_one_result_however_it_is_split() {
    let (mut accepted, mut refused) = (0, 0);
    for seed in 0..10_000 {
        let rng = &mut Rng::with_seed(seed);
        let (mut wire, ..) = random_response(rng);
        (0..rng.usize(1..4)).for_each(|_| damage(rng, &mut wire));
        let whole = feed(&Method::GET, [&wire[..]]);
        assert_eq!(feed(&Method::GET, random_pieces(rng, &wire)), whole, "seed {seed}");
        let Ok(response) = whole else {
            refused += 1;
            continue;
        };
        accepted += 1;
        // The map must show the field that framed the body.
        let framed_by_length = response.length.is_some() && !matches!(response.status, 204 | 304);
        assert_eq!(response.headers.contains_key("content-length"), framed_by_length, "{seed}");
    }
    assert!(accepted > 1_000 && refused > 1_000, "{accepted} accepted, {refused} refused");
}
