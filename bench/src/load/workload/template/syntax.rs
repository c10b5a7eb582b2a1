//! The syntax around a placeholder, which decides how its value is escaped.

use http::header::COOKIE;
use http::{HeaderName, HeaderValue};

use super::Escape;

/// A state machine over the literal text of a template.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Syntax {
    /// A path and query.
    Url,
    Header,
    CookieName,
    CookieValue,
    Json,
    JsonString,
    /// After a backslash in a string.
    JsonEscape,
    Form,
    Xml,
    Text,
}

impl Syntax {
    pub(crate) fn for_header(name: &HeaderName) -> Self {
        if name == COOKIE { Self::CookieName } else { Self::Header }
    }

    pub(crate) fn for_body(content_type: Option<&HeaderValue>, body: &[u8]) -> Self {
        let content_type = content_type.and_then(|value| value.to_str().ok()).unwrap_or_default();
        let media_type = content_type.split(';').next().unwrap_or_default().trim().to_lowercase();
        let is_form = media_type == "application/x-www-form-urlencoded";
        // `--data` declares a form whatever it is given, and `--body` declares nothing.
        let text = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body).trim_ascii_start();
        let starts_as_json =
            text.starts_with(b"[") || (text.starts_with(b"{") && !text.starts_with(b"{{"));
        if media_type.contains("json") || (starts_as_json && (is_form || media_type.is_empty())) {
            Self::Json
        } else if is_form {
            Self::Form
        } else if media_type.ends_with("xml") || media_type == "text/html" {
            Self::Xml
        } else {
            Self::Text
        }
    }

    /// The state after `literal`.
    pub(super) fn advance(self, literal: &[u8]) -> Self {
        literal.iter().fold(self, |state, byte| match (state, byte) {
            (Self::CookieName, b'=') => Self::CookieValue,
            (Self::CookieValue, b';') => Self::CookieName,
            (Self::Json, b'"') | (Self::JsonEscape, _) => Self::JsonString,
            (Self::JsonString, b'"') => Self::Json,
            (Self::JsonString, b'\\') => Self::JsonEscape,
            _ => state,
        })
    }

    /// With `is_raw`, only what cannot be sent at all is escaped.
    pub(super) fn get_escape(self, is_raw: bool) -> Escape {
        match self {
            Self::Url if is_raw => Escape::RawUrl,
            Self::CookieValue if !is_raw => Escape::CookieValue,
            Self::Header | Self::CookieName | Self::CookieValue => Escape::Header,
            _ if is_raw => Escape::None,
            Self::Url | Self::Form => Escape::UrlComponent,
            Self::Json => Escape::JsonValue,
            Self::JsonString | Self::JsonEscape => Escape::JsonString,
            Self::Xml => Escape::Xml,
            Self::Text => Escape::None,
        }
    }
}
