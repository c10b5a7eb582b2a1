//! What the two targets for the decoder share.

#[path = "../../http1/tests/codec/feed.rs"]
mod feed;

use http::Method;
use ringfetch_http1::DecodeError;

pub(crate) use feed::{Response, feed};

/// The input, with the text between its first two backticks repeated `2^n` times, where `n` is the
/// hexadecimal digit that starts it. A short input can then reach the limits.
pub(crate) fn stretched(input: &[u8]) -> Vec<u8> {
    let parts: Vec<_> = input.splitn(3, |&byte| byte == b'`').collect();
    let [before, [digit, repeated @ ..], after] = parts[..] else { return input.to_vec() };
    let Some(power) = char::from(*digit).to_digit(16) else { return input.to_vec() };
    let times = (1 << power).min((80 << 10) / repeated.len().max(1));
    [before, &repeated.repeat(times), after].concat()
}

/// Decodes `wire` whole, and checks that the result is the same when it comes in pieces.
pub(crate) fn decode(method: &Method, wire: &[u8]) -> Result<Response, DecodeError> {
    let whole = feed(method, [wire]);
    assert_eq!(feed(method, pieces(wire)), whole, "in pieces");
    if wire.len() <= 1024 {
        assert_eq!(feed(method, wire.chunks(1)), whole, "byte by byte");
    }
    if let Ok(response) = &whole
        && !response.needed_close
    {
        let end = wire.len() - response.leftover.len();
        for cut in [end - 1, random(wire).usize(..end)] {
            assert!(feed(method, [&wire[..cut]]).unwrap_err().is_truncated(), "cut at {cut}");
        }
    }
    whole
}

/// Some of the pieces are empty.
pub(crate) fn pieces(mut bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    let (mut rng, longest) = (random(bytes), bytes.len() / 3 + 1);
    std::iter::from_fn(move || {
        let length = rng.usize(..=longest).min(bytes.len());
        (!bytes.is_empty()).then(|| bytes.split_off(..length))?
    })
}

/// Seeded by the input, so that a finding can be replayed.
fn random(bytes: &[u8]) -> fastrand::Rng {
    fastrand::Rng::with_seed(bytes.iter().rev().take(64).map(|&byte| u64::from(byte)).sum())
}
