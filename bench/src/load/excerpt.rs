//! The start of a response's body, redacted for a report.
//!
//! A body can have any format and may be cut short, so it is scanned word by word and not parsed.

use http::{HeaderMap, HeaderName, HeaderValue};
use ringfetch::redact::{HIDDEN, redact_header_value, redact_url};

use crate::redact;

/// The bytes of a body that are read. They outlast the excerpt, so that no secret in it is cut
/// too short to be recognized.
pub(super) const MAX_EXCERPT_INPUT: usize = 4096;
const MAX_EXCERPT_LENGTH: usize = 200;
/// A shorter header value, such as `1`, would match ordinary text.
const MIN_SECRET_LENGTH: usize = 4;

/// None for an empty body. The values of `request_headers` are hidden, since servers echo them.
pub(crate) fn create_excerpt(body: &[u8], request_headers: [&HeaderMap; 2]) -> Option<String> {
    let input = &body[..body.len().min(MAX_EXCERPT_INPUT)];
    let mut text = input.utf8_chunks().next()?.valid().to_owned();
    let is_control = |character: char| character.is_control() && !character.is_whitespace();
    if text.is_empty() || text.contains(is_control) {
        return Some("(binary)".to_owned());
    }
    for (name, value) in request_headers.into_iter().flatten() {
        let is_secret = redact::saved_header(name, value).contains(HIDDEN);
        let value = String::from_utf8_lossy(value.as_bytes());
        let parts = value.split([' ', ';', ',', '=']);
        for part in parts.filter(|part| is_secret && part.len() >= MIN_SECRET_LENGTH) {
            // A control character cannot match a later part.
            text = text.replace(part, "\0");
        }
    }
    let text = hide_credentials(&text).replace('\0', HIDDEN);
    let text = text.split_whitespace().collect::<Vec<_>>().join(" ");
    let ellipsis = if text.chars().count() > MAX_EXCERPT_LENGTH { "…" } else { "" };
    Some(format!("{text:.MAX_EXCERPT_LENGTH$}{ellipsis}"))
}

fn hide_credentials(mut rest: &str) -> String {
    let is_separator =
        |character: char| character.is_whitespace() || "\"'<>{}[](),;=&\\".contains(character);
    let mut redacted = String::new();
    while let Some(start) = rest.find(|character| !is_separator(character)) {
        redacted += &rest[..start];
        let word;
        (word, rest) =
            rest[start..].split_at(rest[start..].find(is_separator).unwrap_or(rest.len() - start));
        // A word with `@` is an address, or a URL with a password.
        let is_secret = word.contains('@') || redact_url(&format!("?x={word}")).contains(HIDDEN);
        let name = word.split(['/', ':', '?', '.']).position(is_credential_name);
        let Some(name_index) = name.filter(|_| !is_secret || is_member_name(rest)) else {
            redacted += if is_secret { HIDDEN } else { word };
            continue;
        };
        // In `password:hunter2`, the word holds the value too.
        let parts = word.split_inclusive(['/', ':', '?', '.']).take(name_index + 1);
        redacted += &if is_secret { HIDDEN.to_owned() } else { parts.collect() };
        match skip_string_member(rest) {
            Some(after_value) => rest = after_value,
            // Nothing shows where the value ends.
            None => return format!("{redacted} {HIDDEN}"),
        }
        redacted += &format!("\":\"{HIDDEN}\"");
    }
    redacted + rest
}

fn is_credential_name(word: &str) -> bool {
    let value = HeaderValue::from_static("x");
    word.parse::<HeaderName>().is_ok_and(|name| redact_header_value(&name, &value) == HIDDEN)
}

/// Whether `rest` follows a name that has a value.
fn is_member_name(rest: &str) -> bool {
    rest.trim_start_matches(['"', '\'', '\\', ' ']).starts_with([':', '='])
}

/// Given what follows the name of a JSON member with a string value, returns what follows the value.
fn skip_string_member(rest: &str) -> Option<&str> {
    let value = rest.strip_prefix('"')?.trim_start().strip_prefix(':')?;
    let mut strings = serde_json::Deserializer::from_str(value).into_iter::<String>();
    strings.next()?.ok()?;
    // In malformed JSON, the string may instead be the name of the next credential.
    Some(&value[strings.byte_offset()..])
        .filter(|after| after.trim_start().chars().next().is_none_or(|next| ",}".contains(next)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_credential_with_no_value_does_not_expose_the_next() {
        let excerpt = create_excerpt(br#"{"token": "password":"hunter2"}"#, [&HeaderMap::new(); 2]);
        assert_eq!(excerpt.unwrap(), format!("{{\"token {HIDDEN}"));
    }

    fn create(body: impl AsRef<[u8]>) -> Option<String> {
        let headers = HeaderMap::from_iter([
            (HeaderName::from_static("x-tenant"), HeaderValue::from_static("acme-corp")),
            (http::header::ACCEPT, HeaderValue::from_static("stock")),
        ]);
        create_excerpt(body.as_ref(), [&headers, &HeaderMap::new()])
    }

    #[test]
    fn an_error_message_stays_readable() {
        let body = r#"{"code":503,"message":"out of stock: try später","path":"/orders/17"}"#;
        assert_eq!(create(body).unwrap(), body);
        assert_eq!(create("a\r\n\t b").unwrap(), "a b");
        assert_eq!(create(b"\x1f\x8b\x08").unwrap(), "(binary)");
        assert_eq!(create(""), None);
        assert_eq!(create("é ".repeat(9000)).unwrap().chars().count(), MAX_EXCERPT_LENGTH + 1);
    }

    #[test]
    fn a_json_credential_is_hidden_and_the_rest_is_kept() {
        assert_eq!(
            create(r#"{"apiKey": "hunter2 \" hunter2", "tenant": "acme-corp", "n": 1}"#).unwrap(),
            r#"{"apiKey":"(hidden)", "tenant": "(hidden)", "n": 1}"#
        );
    }

    #[test]
    fn a_credential_is_hidden_in_any_format() {
        for body in [
            r#"{"session":{"id":"hunter2"}}"#,
            r#"{"password":"hunter2"#,
            r#"{"tokens":["hunter2"]}"#,
            r#"{"inner":"{\"secret\":\"hunter2\"}"}"#,
            r#"{"oauth2AccessToken1":"hunter2"}"#,
            "Authorization: Basic hunter2",
            "password:hunter2",
            "<password>hunter2</password>",
            "user=me&pwd=hunter2",
            "see https://a.test/?api_key=hunter2",
            "postgres://me:hunter2@db/",
            "mail hunter2@example.com",
            "trace 0hunter2hunter2x9",
        ] {
            let excerpt = create(body).unwrap();
            assert!(!excerpt.contains("hunter2") && excerpt.contains(HIDDEN), "{excerpt}");
        }
    }
}
