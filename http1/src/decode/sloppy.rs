//! Reads the heads that httparse refuses but whose framing is plain, and all trailers.

use std::borrow::Cow;

use http::{HeaderName, StatusCode, Version};

use super::error::Fault;
use super::section::Part;

const PROTOCOL: &[u8] = b"HTTP/1.";
/// HTTP's whitespace (RFC 9110 §5.6.3). `trim_ascii` would also take a form feed, as few parsers do.
const BLANKS: &[u8] = b" \t";

/// A valid name, and a value that is unfolded and free of control characters.
pub(super) type Field<'a> = (HeaderName, Cow<'a, [u8]>);

/// Refuses another protocol by its first bytes, since it may never send a blank line.
pub(super) fn check_start(head: &[u8]) -> Result<(), Fault> {
    let agrees = head.iter().zip(PROTOCOL).all(|(got, wanted)| got == wanted);
    if agrees { Ok(()) } else { Err(Fault::StatusLine) }
}

/// The version and status of a complete head.
pub(super) fn status_line(head: &[u8]) -> Result<(Version, StatusCode), Fault> {
    let line = lines(head).next().and_then(|line| line.strip_prefix(PROTOCOL));
    let Some([minor @ b'0'..=b'9', b' ' | b'\t', rest @ ..]) = line else {
        return Err(Fault::StatusLine);
    };
    let rest = rest.trim_ascii_start();
    let digits = rest.iter().take_while(|byte| byte.is_ascii_digit()).count();
    let status = StatusCode::from_bytes(&rest[..digits]).map_err(|_| Fault::StatusLine)?;
    Ok((if *minor == b'0' { Version::HTTP_10 } else { Version::HTTP_11 }, status))
}

/// The fields of a complete head or trailer section.
///
/// A line that is no field is dropped, unless another parser could take it for a framing field.
pub(super) fn fields(section: &[u8], part: Part) -> Result<Vec<Field<'_>>, Fault> {
    let mut fields: Vec<Field<'_>> = Vec::new();
    let mut follows_field = false;
    for (line, number) in lines(section).zip(1..) {
        let refuse = |flaw| Err(Fault::Line { part, number, flaw });
        let text = trim_end(line, b"\r");
        if text.is_empty() || memchr::memchr2(b'\r', 0, text).is_some() {
            return refuse("holds a bare CR or a NUL");
        }
        if part == Part::Head && number == 1 {
            continue;
        }
        if let ([b' ' | b'\t', ..], true, Some(field)) = (text, follows_field, fields.last_mut()) {
            unfold(field.1.to_mut(), &clean(text));
        } else if let Some(field) = field(text) {
            fields.push(field);
            follows_field = true;
        } else if resembles_framing(text) {
            return refuse("is a malformed Content-Length or Transfer-Encoding field");
        } else {
            follows_field = false;
        }
        if fields.len() > part.max_fields() {
            return Err(Fault::TooManyFields(part));
        }
    }
    Ok(fields)
}

/// The lines before the blank one, each without its LF or CRLF.
fn lines(section: &[u8]) -> impl Iterator<Item = &[u8]> {
    (section.split(|&byte| byte == b'\n'))
        .map(|line| line.strip_suffix(b"\r").unwrap_or(line))
        .take_while(|line| !line.is_empty())
}

fn field(line: &[u8]) -> Option<Field<'_>> {
    let colon = memchr::memchr(b':', line)?;
    let name = HeaderName::from_bytes(trim_end(&line[..colon], BLANKS)).ok()?;
    Some((name, clean(&line[colon + 1..])))
}

/// Trims a value. A control character, which a `HeaderValue` cannot hold, becomes `?`: a space
/// would turn a malformed length into a valid one.
fn clean(value: &[u8]) -> Cow<'_, [u8]> {
    let start = value.iter().take_while(|byte| BLANKS.contains(byte)).count();
    let value = trim_end(&value[start..], BLANKS);
    let is_control = |byte: &u8| byte.is_ascii_control() && *byte != b'\t';
    if value.iter().any(is_control) {
        value.iter().map(|byte| if is_control(byte) { b'?' } else { *byte }).collect()
    } else {
        Cow::Borrowed(value)
    }
}

fn trim_end<'a>(text: &'a [u8], unwanted: &[u8]) -> &'a [u8] {
    &text[..text.iter().rposition(|byte| !unwanted.contains(byte)).map_or(0, |last| last + 1)]
}

/// Joins a continuation line to its value with one space (RFC 9112 §5.2).
fn unfold(value: &mut Vec<u8>, continuation: &[u8]) {
    if !value.is_empty() && !continuation.is_empty() {
        value.push(b' ');
    }
    value.extend_from_slice(continuation);
}

fn resembles_framing(line: &[u8]) -> bool {
    let from_name = &line[line.iter().take_while(|byte| !byte.is_ascii_alphabetic()).count()..];
    [&b"content-length"[..], b"transfer-encoding"].iter().any(|name| {
        from_name.get(..name.len()).is_some_and(|start| start.eq_ignore_ascii_case(name))
    })
}
