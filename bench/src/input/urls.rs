//! URLs as users type them.

use std::fmt;

use anyhow::{Context, Result, ensure};
use http::Uri;
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use url::{Position, Url};

/// The bytes that an `http::Uri` refuses in a path or a query.
const INVALID_IN_URI: &AsciiSet = &CONTROLS.add(b' ').add(b'"').add(b'<').add(b'>').add(b'`');

/// A URL as the user wrote it. The client is given `text`, since parsing rewrites some bytes of
/// the path and query.
#[derive(Clone)]
pub(crate) struct InputUrl {
    /// It always has a scheme.
    pub(crate) text: String,
    pub(crate) parsed: Url,
}

impl InputUrl {
    /// `text` cut before the path, the `?` and the `#`.
    pub(crate) fn split_text(&self) -> [&str; 4] {
        let (rest, fragment) = self.text.split_at(self.text.find('#').unwrap_or(self.text.len()));
        let (rest, query) = rest.split_at(rest.find('?').unwrap_or(rest.len()));
        let after_scheme =
            rest.split_once(':').map_or("", |(_, after)| after.trim_start_matches('/'));
        let path = after_scheme.trim_start_matches(|character| character != '/');
        [&rest[..rest.len() - path.len()], path, query, fragment]
    }

    /// The URL in the form that the client sends byte for byte, with its dot segments.
    pub(crate) fn to_typed_uri(&self) -> Result<Uri> {
        let [_, path, query, _] = self.split_text();
        let target = [if path.is_empty() { "/" } else { path }, query].concat();
        let target = utf8_percent_encode(&target, INVALID_IN_URI);
        format!("{}{target}", &self.parsed[..Position::BeforePath]).parse().context("bad URL")
    }
}

#[derive(Debug)]
pub(crate) struct UnsupportedScheme(String);

impl fmt::Display for UnsupportedScheme {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "bad URL: the scheme {} is not http or https", self.0)
    }
}

/// Parses an HTTP or HTTPS URL. As in curl, one without a scheme is HTTP.
pub(crate) fn url(text: &str) -> Result<InputUrl> {
    ensure!(!text.contains(char::is_control), "bad URL: it holds a control character");
    ensure!(!text.starts_with('/'), "bad URL: it has no host");
    let has_scheme = text.split_once("://").is_some_and(|(scheme, _)| !scheme.contains(['/', '?']));
    let text = if has_scheme { text.to_owned() } else { format!("http://{text}") };
    let url = Url::parse(&text).context("bad URL")?;
    ensure!(matches!(url.scheme(), "http" | "https"), UnsupportedScheme(url.scheme().into()));
    Ok(InputUrl { text, parsed: url })
}
