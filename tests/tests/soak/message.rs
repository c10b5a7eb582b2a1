//! What the callers and the origin agree on: a request for `/ID/LENGTH` gets a body that no other
//! request gets.

use std::sync::LazyLock;

use ringfetch_tests::origin::Response;
use ringfetch_tests::payload;

/// More than a stream's pipe holds.
pub(crate) const MAX_BODY_LENGTH: usize = 1500 << 10;

/// A body holds at least its id.
pub(crate) const MIN_BODY_LENGTH: usize = size_of::<u64>();

/// The response header that repeats the request's id.
pub(crate) const ID_HEADER: &str = "x-id";

/// The query of a request that follows a redirect.
pub(crate) const REDIRECTED: &str = "redirected";

/// The query of the one request that is written to an upgraded connection, as raw bytes.
pub(crate) const UPGRADED: &str = "upgraded";

const OFFSETS: u64 = 65_521;

/// The body of request `id`, or of its response.
pub(crate) fn build_body(id: u64, length: usize) -> Vec<u8> {
    [&id.to_le_bytes(), get_filler(id, length)].concat()
}

pub(crate) fn is_expected_body(bytes: &[u8], id: u64, length: usize) -> bool {
    bytes.strip_prefix(&id.to_le_bytes()) == Some(get_filler(id, length))
}

pub(crate) fn build_response(status: u16, id: u64, length: usize) -> Response {
    Response::new(status).body(build_body(id, length)).header(ID_HEADER, id)
}

/// The first bytes on an upgraded connection, which share a write with the 101.
pub(crate) fn build_greeting(id: u64) -> Response {
    build_response(200, id, MIN_BODY_LENGTH)
}

fn get_filler(id: u64, length: usize) -> &'static [u8] {
    static RANDOM_BYTES: LazyLock<Vec<u8>> =
        LazyLock::new(|| payload(MAX_BODY_LENGTH + OFFSETS as usize));
    &RANDOM_BYTES[(id % OFFSETS) as usize..][..length - MIN_BODY_LENGTH]
}
