//! Writing a column's value so that it stays one value at its position.

use anyhow::{Result, ensure};
use http::HeaderValue;
use percent_encoding::{AsciiSet, CONTROLS, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::de::IgnoredAny;

use crate::input::{COMPONENT, INVALID_IN_QUERY};

/// The bytes outside RFC 6265's `cookie-octet`. `%` is valid, so a recorded value stays as it is.
const INVALID_IN_COOKIE: &AsciiSet = &CONTROLS.add(b' ').add(b'"').add(b',').add(b';').add(b'\\');

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Escape {
    UrlComponent,
    RawUrl,
    /// Headers have no escapes, so the value is validated instead.
    Header,
    CookieValue,
    JsonString,
    /// Outside a string, where the value must be JSON itself.
    JsonValue,
    Xml,
    None,
}

impl Escape {
    /// Fails if no escape can make `value` valid at this position.
    pub(super) fn validate(self, value: &str) -> Result<()> {
        match self {
            Self::Header => ensure!(
                HeaderValue::from_bytes(value.as_bytes()).is_ok(),
                "the value contains a line break or control character, which a header cannot carry"
            ),
            Self::JsonValue => ensure!(
                serde_json::from_str::<IgnoredAny>(value).is_ok(),
                "the value is not valid JSON; for a string, put quotes around the placeholder"
            ),
            _ => {}
        }
        Ok(())
    }

    pub(super) fn write(self, value: &str, output: &mut Vec<u8>) {
        let mut encode = |set| {
            utf8_percent_encode(value, set)
                .for_each(|part| output.extend_from_slice(part.as_bytes()));
        };
        match self {
            // A literal dot segment would be resolved, and select another resource.
            Self::UrlComponent if matches!(value, "." | "..") => encode(NON_ALPHANUMERIC),
            Self::UrlComponent => encode(COMPONENT),
            Self::RawUrl => encode(INVALID_IN_QUERY),
            Self::CookieValue => encode(INVALID_IN_COOKIE),
            Self::JsonString => {
                let start = output.len();
                serde_json::to_writer(&mut *output, value).expect("writing to a Vec cannot fail");
                // The template has the quotes.
                output.pop();
                output.remove(start);
            }
            Self::Xml => value.bytes().for_each(|byte| match byte {
                b'&' => output.extend_from_slice(b"&amp;"),
                b'<' => output.extend_from_slice(b"&lt;"),
                b'>' => output.extend_from_slice(b"&gt;"),
                b'"' => output.extend_from_slice(b"&quot;"),
                b'\'' => output.extend_from_slice(b"&#39;"),
                _ => output.push(byte),
            }),
            Self::Header | Self::JsonValue | Self::None => {
                output.extend_from_slice(value.as_bytes())
            }
        }
    }
}
