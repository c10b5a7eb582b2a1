//! Which URLs a client takes, and the route that each belongs to.

use url::Url;

use super::target::{RawTarget, keep_if_different, parse_with_target};
use crate::{Error, ErrorKind, Result};

/// A URL, parsed or as text. One that is used often is worth parsing once.
///
/// | Type | The path and query that are sent |
/// |---|---|
/// | Text | Every byte that is legal in a URL. Others are percent-encoded, and literal `.` and `..` segments are resolved |
/// | [`http::Uri`] | Every byte, unchanged |
/// | [`Url`] | What its parser has left, which treats `%2e` as a dot and encodes `'` in a query |
///
/// Only this crate implements it, so that every URL is checked to be `http` or `https`.
pub trait IntoUrl: sealed::Parse {}

mod sealed {
    pub trait Parse {
        fn into_url(self) -> crate::Result<(url::Url, Option<Box<str>>)>;
    }
}

macro_rules! into_url {
    ($($type:ty => |$url:ident| $parsed:expr,)*) => {$(
        impl IntoUrl for $type {}

        impl sealed::Parse for $type {
            #[inline]
            fn into_url(self) -> Result<(Url, RawTarget)> {
                let $url = self;
                let parsed = $parsed;
                check_url(&parsed.0).map(|()| parsed)
            }
        }
    )*};
}

into_url! {
    Url => |url| (url, None),
    &Url => |url| (url.clone(), None),
    &str => |text| parse_text(text)?,
    &String => |text| parse_text(text)?,
    String => |text| parse_text(&text)?,
    &http::Uri => |uri| parse_uri(uri)?,
    http::Uri => |uri| parse_uri(&uri)?,
}

pub(crate) fn parse_url(text: &str) -> Result<Url> {
    parse_text(text).map(|(url, _)| url)
}

fn parse_text(text: &str) -> Result<(Url, RawTarget)> {
    // The parser would drop some of these silently, and fetch another URL than the one given.
    if text.bytes().fold(false, |found, byte| found | byte.is_ascii_control()) {
        return Err(
            invalid(text).with_source("it contains a control character, such as CR, LF or NUL")
        );
    }
    parse_with_target(text).map_err(|cause| match cause {
        url::ParseError::RelativeUrlWithoutBase => invalid(text).with_source(NO_SCHEME),
        cause => invalid(text).with_source(cause),
    })
}

fn parse_uri(uri: &http::Uri) -> Result<(Url, RawTarget)> {
    let url = match (uri.scheme_str(), uri.authority(), uri.path_and_query()) {
        // `to_string` would grow its buffer several times.
        (Some(scheme), Some(authority), Some(target)) => {
            parse_url(&[scheme, "://", authority.as_str(), target.as_str()].concat())?
        }
        _ => parse_url(&uri.to_string())?,
    };
    let raw_target = match url.path() == uri.path() && url.query() == uri.query() {
        true => None,
        false => {
            let query = uri.query().map(|query| format!("?{query}")).unwrap_or_default();
            keep_if_different(&url, [uri.path(), &query].concat())
        }
    };
    Ok((url, raw_target))
}

const NO_SCHEME: &str = "its scheme must be http:// or https://";

pub(crate) fn check_url(url: &Url) -> Result<()> {
    match url.scheme() {
        "http" | "https" => Ok(()),
        _ => Err(invalid(url.as_str()).with_source(NO_SCHEME)),
    }
}

/// Quotes the URL without the parts that may hold secrets.
fn invalid(text: &str) -> Error {
    let (start, end) = (text.rfind('@').map_or(0, |at| at + 1), text.find(['?', '#']));
    let shown = text.get(start..end.unwrap_or(text.len())).unwrap_or("...");
    let shown: String = crate::redact::redact_url(shown).chars().take(200).collect();
    Error::new(ErrorKind::Request, format!("invalid URL {shown:?}"))
}

/// The scheme, host and port of a URL that has no credentials.
#[inline]
pub(crate) fn route_key(url: &Url) -> &str {
    // Indexing by `Position` is not inlined, and this runs several times for each request.
    let text = url.as_str();
    &text[..url.path().as_ptr().addr() - text.as_ptr().addr()]
}

/// The host and port of a URL that has no credentials.
#[inline]
pub(crate) fn get_authority(url: &Url) -> &str {
    &route_key(url)[url.scheme().len() + "://".len()..]
}
