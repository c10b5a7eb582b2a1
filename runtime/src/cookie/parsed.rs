//! One `Set-Cookie` header of a response.

use std::fmt;
use std::time::{Duration, SystemTime};

use cookie::SameSite;
use http::HeaderMap;
use http::header::SET_COOKIE;

/// A cookie as a response sets it. Bytes that are not UTF-8 are shown as U+FFFD.
pub struct Cookie<'a>(cookie::Cookie<'a>);

/// Skips the headers that are not a cookie.
pub(crate) fn parse_cookies(headers: &HeaderMap) -> impl Iterator<Item = Cookie<'_>> {
    headers.get_all(SET_COOKIE).iter().filter_map(|value| Cookie::parse(value.as_bytes()))
}

impl<'a> Cookie<'a> {
    fn parse(set_cookie: &'a [u8]) -> Option<Self> {
        cookie::Cookie::parse(String::from_utf8_lossy(set_cookie)).ok().map(Self)
    }

    /// The name.
    pub fn name(&self) -> &str {
        self.0.name()
    }

    /// The value, with any quotes around it.
    pub fn value(&self) -> &str {
        self.0.value()
    }

    /// Whether it has the attribute `HttpOnly`.
    pub fn http_only(&self) -> bool {
        self.0.http_only() == Some(true)
    }

    /// Whether it has the attribute `Secure`.
    pub fn secure(&self) -> bool {
        self.0.secure() == Some(true)
    }

    /// Whether it has the attribute `SameSite=Lax`.
    pub fn same_site_lax(&self) -> bool {
        self.0.same_site() == Some(SameSite::Lax)
    }

    /// Whether it has the attribute `SameSite=Strict`.
    pub fn same_site_strict(&self) -> bool {
        self.0.same_site() == Some(SameSite::Strict)
    }

    /// The attribute `Path`.
    pub fn path(&self) -> Option<&str> {
        self.0.path()
    }

    /// The attribute `Domain`, without a leading dot.
    pub fn domain(&self) -> Option<&str> {
        self.0.domain()
    }

    /// The attribute `Max-Age`. A negative one is zero.
    pub fn max_age(&self) -> Option<Duration> {
        self.0.max_age().map(|age| age.try_into().unwrap_or_default())
    }

    /// The attribute `Expires`.
    pub fn expires(&self) -> Option<SystemTime> {
        self.0.expires_datetime().map(SystemTime::from)
    }
}

/// Shows no value, since it may be a secret.
impl fmt::Debug for Cookie<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Cookie").field("name", &self.name()).finish_non_exhaustive()
    }
}
