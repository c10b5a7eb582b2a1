//! Keeping the bytes of a URL's path and query.
//!
//! The `url` crate follows browsers: it reads `%2e` as a dot and `\` as `/`, and encodes `'` in a
//! query. Each of these changes what the server is asked for. So they are escaped before the
//! parser sees them and restored afterwards, and only literal dot segments are resolved.

use url::{ParseError, Position, Url};

use super::route_key;

/// The path and query to send, where a [`Url`] cannot hold them unchanged.
pub(crate) type RawTarget = Option<Box<str>>;

/// Returns the path and query to send.
#[inline]
pub(crate) fn get_target<'a>(url: &'a Url, raw_target: &'a RawTarget) -> &'a str {
    match raw_target {
        Some(target) => target,
        None if url.fragment().is_none() => &url.as_str()[route_key(url).len()..],
        None => &url[Position::BeforePath..Position::AfterQuery],
    }
}

/// Parses an absolute URL.
#[inline]
pub(super) fn parse_with_target(text: &str) -> Result<(Url, RawTarget), ParseError> {
    // A fold has no early exit, so it is vectorised.
    let may_change = text.bytes().fold(false, |found, b| found | matches!(b, b'%' | b'\'' | b'\\'));
    match may_change
        && text.match_indices(['%', '\'', '\\']).any(|(at, _)| is_rewritten(&text[at..]))
    {
        true => restore_target(&Url::parse(&escape_target(text)?)?),
        false => Ok((Url::parse(text)?, None)),
    }
}

/// Resolves `reference` against the URL that consists of `origin` and `target`.
pub(crate) fn join_url(
    origin: &str,
    target: &str,
    reference: &str,
) -> Result<(Url, RawTarget), ParseError> {
    let base = Url::parse(&escape_target(&[origin, target].concat())?)?;
    restore_target(&base.join(&escape_target(reference)?)?)
}

/// `target`, unless `url` has the same path and query.
pub(super) fn keep_if_different(url: &Url, target: String) -> RawTarget {
    (target != url[Position::BeforePath..Position::AfterQuery]).then(|| target.into())
}

fn is_rewritten(rest: &str) -> bool {
    !rest.starts_with('%') || rest.starts_with("%2e") || rest.starts_with("%2E")
}

/// A backslash is not legal on the wire, so it stays encoded. Before the path it is refused, since
/// parsers disagree on which host such a URL names.
fn escape_target(text: &str) -> Result<String, ParseError> {
    let end = text.find('#').unwrap_or(text.len());
    let find_delimiter = |from: usize| text[from..end].find(['/', '?']).map_or(end, |at| from + at);
    // The parser also finds a host after a scheme with no slash, one, or more than two.
    let is_scheme_byte = |byte: u8| byte.is_ascii_alphanumeric() || b"+-. ".contains(&byte);
    let scheme_end = text.find(':').filter(|&colon| text[..colon].bytes().all(is_scheme_byte));
    let authority = scheme_end.map(|colon| colon + 1).or(text.starts_with("//").then_some(0));
    let start =
        authority.map_or(0, |at| find_delimiter(end - text[at..end].trim_start_matches('/').len()));
    let target = text[start..end].replace('%', "%25").replace('\'', "%27");
    let escaped = [&text[..start], &target.replace('\\', "%5C"), &text[end..]].concat();
    if text[..start].contains('\\') { Err(ParseError::InvalidDomainCharacter) } else { Ok(escaped) }
}

fn restore_target(escaped: &Url) -> Result<(Url, RawTarget), ParseError> {
    let target = &escaped[Position::BeforePath..Position::AfterQuery];
    let target = target.replace("%27", "'").replace("%25", "%");
    let (before, after) = (&escaped[..Position::BeforePath], &escaped[Position::AfterQuery..]);
    let url = Url::parse(&[before, &target, after].concat())?;
    let raw_target = keep_if_different(&url, target);
    Ok((url, raw_target))
}
