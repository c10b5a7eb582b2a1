//! Reads the heads that hold to the grammar, with httparse.

use std::mem::MaybeUninit;

use crate::limits::{MAX_HEAD_BYTES, MAX_HEAD_FIELDS};

/// Hands the head at the start of `input`, and its length, to `read`, if it is complete and well
/// formed. Nothing is allocated or copied.
#[inline]
pub(super) fn with_head<'a, T>(
    input: &'a [u8],
    read: impl FnOnce(&httparse::Response<'_, 'a>, usize) -> Option<T>,
) -> Option<T> {
    let mut fields = [const { MaybeUninit::uninit() }; MAX_HEAD_FIELDS];
    let mut response = httparse::Response::new(&mut []);
    let input = &input[..input.len().min(MAX_HEAD_BYTES)];
    let parser = httparse::ParserConfig::default();
    match parser.parse_response_with_uninit_headers(&mut response, input, &mut fields) {
        Ok(httparse::Status::Complete(length)) => read(&response, length),
        Ok(httparse::Status::Partial) | Err(_) => None,
    }
}
