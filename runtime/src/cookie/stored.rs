//! A cookie in a jar. `cookie_store` applies RFC 6265 §5.3 to it, and this adds what browsers have
//! required since: the public suffix list, size limits, secure origins and name prefixes.

use std::fmt;
use std::time::SystemTime;

use cookie_store::{Cookie, CookieDomain, CookieExpiration, CookiePath};
use url::{Host, Url};

/// The most bytes of a name and its value together.
const MAX_PAIR_LENGTH: usize = 4096;
const MAX_PATH_LENGTH: usize = 1024;

/// A cookie that a [`Jar`](super::Jar) holds.
#[derive(Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct StoredCookie {
    /// The name, as the server sent it.
    pub name: Vec<u8>,
    /// The value, as the server sent it.
    pub value: Vec<u8>,
    /// The host that gets it, in lower case.
    pub domain: String,
    /// Whether the subdomains of `domain` get it too.
    pub includes_subdomains: bool,
    /// The path under which it is sent.
    pub path: String,
    /// Whether it is sent only over `https`, or to a loopback host.
    pub is_secure: bool,
    /// Whether it has the attribute `HttpOnly`.
    pub is_http_only: bool,
    /// When it expires, or `None` for a session cookie.
    pub expires: Option<SystemTime>,
    path_matcher: CookiePath,
}

impl StoredCookie {
    /// Returns `None` if `set_cookie` is invalid or `url` may not set it.
    pub(super) fn parse(set_cookie: &[u8], url: &Url) -> Option<Self> {
        let parsed = Cookie::parse(String::from_utf8_lossy(set_cookie), url).ok()?;
        // The parser takes only UTF-8, and the server must get its own bytes back.
        let mut pair = set_cookie.split(|&byte| byte == b';').next()?.splitn(2, |&b| b == b'=');
        let (name, value) = (pair.next()?.trim_ascii(), pair.next()?.trim_ascii());
        let (domain, includes_subdomains) = apply_suffix_list(&parsed.domain, url)?;
        let cookie = Self {
            name: name.into(),
            value: value.into(),
            domain,
            includes_subdomains,
            path: String::from(&parsed.path),
            is_secure: parsed.secure() == Some(true),
            is_http_only: parsed.http_only() == Some(true),
            expires: match parsed.expires {
                CookieExpiration::AtUtc(time) => Some(time.into()),
                CookieExpiration::SessionEnd => None,
            },
            path_matcher: parsed.path,
        };
        let is_valid = name.len() + value.len() <= MAX_PAIR_LENGTH
            && cookie.path.len() <= MAX_PATH_LENGTH
            && !set_cookie.iter().any(|&byte| byte.is_ascii_control() && byte != b'\t')
            && (!cookie.is_secure || is_secure_origin(url))
            && cookie.satisfies_name_prefix();
        is_valid.then_some(cookie)
    }

    pub(super) fn is_expired(&self, now: SystemTime) -> bool {
        self.expires.is_some_and(|expires| expires <= now)
    }

    pub(super) fn matches_path(&self, url: &Url) -> bool {
        self.path_matcher.matches(url)
    }

    /// Whether `self` and `other`, which have the same domain, are one entry of a jar.
    pub(super) fn has_same_key(&self, other: &Self) -> bool {
        (&self.name, &self.path, self.includes_subdomains)
            == (&other.name, &other.path, other.includes_subdomains)
    }

    /// Servers rely on these prefixes to know how a cookie was set.
    fn satisfies_name_prefix(&self) -> bool {
        let has_prefix = |prefix: &[u8]| {
            self.name.get(..prefix.len()).is_some_and(|start| start.eq_ignore_ascii_case(prefix))
        };
        match has_prefix(b"__Host-") {
            true => self.is_secure && !self.includes_subdomains && self.path == "/",
            false => self.is_secure || !has_prefix(b"__Secure-"),
        }
    }
}

/// Shows no value, since it may be a secret.
impl fmt::Debug for StoredCookie {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("StoredCookie")
            .field("name", &String::from_utf8_lossy(&self.name))
            .field("domain", &self.domain)
            .finish_non_exhaustive()
    }
}

/// The URL's host, and then each domain above it.
pub(super) fn list_domains(url: &Url) -> impl Iterator<Item = &str> {
    let name = url.domain().unwrap_or_default();
    url.host_str().into_iter().chain(name.match_indices('.').map(|(at, _)| &name[at + 1..]))
}

pub(super) fn is_secure_origin(url: &Url) -> bool {
    url.scheme() == "https"
        || url.host().is_some_and(|host| match host {
            Host::Domain(name) => name == "localhost" || name.ends_with(".localhost"),
            Host::Ipv4(address) => address.is_loopback(),
            Host::Ipv6(address) => address.is_loopback(),
        })
}

/// Returns the cookie's domain and whether it includes subdomains, or `None` if that would cover
/// more than the site of `url`.
fn apply_suffix_list(domain: &CookieDomain, url: &Url) -> Option<(String, bool)> {
    // A registrable domain is the shortest that a cookie may cover, since `*.compute.amazonaws.com`
    // makes some names public suffixes though the names above them are not.
    let site = url.domain().and_then(psl::domain_str);
    let includes_subdomains = matches!(domain, CookieDomain::Suffix(suffix)
        if site.is_some_and(|site| suffix.len() >= site.len()));
    (includes_subdomains || domain.host_is_identical(url))
        .then(|| (String::from(domain), includes_subdomains))
}
