//! Headers for saved reports, with credentials left out.

use http::header::{self, HeaderName, HeaderValue};
use ringfetch::redact::{HIDDEN, redact_header_value};

/// A credential can travel in a header of any name, so saved reports keep the values of these alone.
const HARMLESS_HEADERS: [HeaderName; 12] = [
    header::ACCEPT,
    header::ACCEPT_ENCODING,
    header::ACCEPT_LANGUAGE,
    header::CACHE_CONTROL,
    header::CONNECTION,
    header::CONTENT_ENCODING,
    header::CONTENT_LENGTH,
    header::CONTENT_TYPE,
    header::EXPECT,
    header::HOST,
    header::RANGE,
    header::USER_AGENT,
];

/// A header for a report, which is passed on to other people.
pub(crate) fn saved_header(name: &HeaderName, value: &HeaderValue) -> String {
    match HARMLESS_HEADERS.contains(name) {
        true => format!("{name}: {}", redact_header_value(name, value)),
        false => format!("{name}: {HIDDEN}"),
    }
}
