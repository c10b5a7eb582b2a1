//! The parts of a URL as it was written. Only the origin is parsed, and only once for many targets.

use anyhow::{Result, ensure};

use super::template::find_outside_placeholders;
use crate::input::{self, InputUrl};

/// Splits `url` into its origin, which is empty for a bare path, and its path and query.
pub(super) fn split_url(url: &str) -> (&str, &str) {
    let find_delimiter =
        |text: &str| text.bytes().position(|byte| matches!(byte, b'/' | b'?' | b'#'));
    let host_start = match find_delimiter(url) {
        Some(index) if url[..index].ends_with(':') && url[index..].starts_with("//") => index + 2,
        _ => 0,
    };
    let host_length = find_delimiter(&url[host_start..]);
    let (origin, rest) = url.split_at(host_length.map_or(url.len(), |length| host_start + length));
    (origin, take_before(rest, b'#'))
}

/// The text before the first `delimiter` outside a placeholder.
pub(super) fn take_before(text: &str, delimiter: u8) -> &str {
    match memchr::memchr2(delimiter, b'{', text.as_bytes()) {
        None => return text,
        Some(index) if text.as_bytes()[index] == delimiter => return &text[..index],
        Some(_) => {}
    }
    &text[..find_outside_placeholders(text, |byte| byte == delimiter).unwrap_or(text.len())]
}

pub(super) fn has_control_character(text: &str) -> bool {
    // A fold has no early exit, so it is vectorised.
    let is_printable_ascii =
        text.bytes().fold(true, |all, byte| all & (b' '..=b'~').contains(&byte));
    !is_printable_ascii && text.contains(char::is_control)
}

pub(super) fn parse_origin(origin_text: &str) -> Result<InputUrl> {
    ensure!(!origin_text.is_empty(), "bad URL: it has no host");
    ensure!(
        !origin_text.contains("{{"),
        "bad URL: a placeholder can be in its path or query, but not in its user, host or port"
    );
    // Parsers disagree on which host such a URL names, so the client refuses it.
    ensure!(!origin_text.contains('\\'), "bad URL: it has a backslash before its path");
    input::url(origin_text)
}
