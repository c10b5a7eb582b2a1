//! Proxies, and which routes use them.

mod environment;
mod no_proxy;
mod server;

use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use http::header::PROXY_AUTHORIZATION;
use http::{HeaderMap, HeaderName, HeaderValue};
use url::Url;

use crate::message::basic_credentials;
use crate::{Error, ErrorDetail, ErrorKind, Result};
pub(crate) use environment::proxies_of_environment;
pub use no_proxy::NoProxy;
use server::ProxyServer;
pub(super) use server::{Credentials, ProxyProtocol, SocksVersion};

/// An HTTP or SOCKS proxy.
///
/// | Scheme of its URL | How requests pass |
/// |---|---|
/// | `http` | `http` requests are forwarded, and `https` ones are tunnelled with `CONNECT` |
/// | `https` | The same, inside [TLS to the proxy](crate::ClientBuilder::proxy_tls) |
/// | `socks5`, `socks4` | All are tunnelled, to an address that the client looks up |
/// | `socks5h`, `socks4a` | All are tunnelled, and the proxy looks up the name |
///
/// ```
/// use ringfetch::{Client, Proxy};
///
/// let proxy = Proxy::all("http://proxy.internal:3128")?.except("localhost, 10.0.0.0/8");
/// let client = Client::builder().proxy(proxy).build()?;
/// # Ok::<(), ringfetch::Error>(())
/// ```
#[derive(Clone)]
pub struct Proxy {
    location: Location,
    pub(super) credentials: Option<Credentials>,
    /// For an HTTP proxy. They include the credentials.
    headers: HeaderMap,
    scope: Scope,
}

#[derive(Clone)]
enum Location {
    Fixed(ProxyServer),
    Custom(Arc<SelectProxy>),
}

type SelectProxy = dyn Fn(&Url) -> Option<Result<Proxy>> + Send + Sync;

/// The routes that a proxy serves.
#[derive(Clone, Default)]
struct Scope {
    scheme: Option<&'static str>,
    except: NoProxy,
}

/// A proxy for some routes, or the reason why those routes cannot be reached.
#[derive(Clone)]
pub(crate) struct ProxyRule {
    scope: Scope,
    proxy: Result<Arc<Proxy>>,
}

impl Proxy {
    /// A proxy for all requests. The URL may carry credentials, and may leave out `http://`.
    ///
    /// # Errors
    ///
    /// If the URL is invalid, or its scheme is not one of those above.
    pub fn all(url: impl AsRef<str>) -> Result<Self> {
        Self::parse(url.as_ref(), &["http", "https"])
    }

    /// A proxy for `http` URLs.
    ///
    /// # Errors
    ///
    /// As for [`all`](Self::all).
    pub fn http(url: impl AsRef<str>) -> Result<Self> {
        Self::all(url).map(|proxy| proxy.only("http"))
    }

    /// A proxy for `https` URLs.
    ///
    /// # Errors
    ///
    /// As for [`all`](Self::all).
    pub fn https(url: impl AsRef<str>) -> Result<Self> {
        Self::all(url).map(|proxy| proxy.only("https"))
    }

    /// A proxy that `select` chooses for each route. It gets the route's scheme, host and port, and
    /// returns a URL as for [`all`](Self::all), or `None` if this proxy does not serve the route.
    ///
    /// It runs on a shard, for each new connection and not for each request, so it must not block.
    /// If it panics or returns an invalid URL, the requests fail with [`ErrorKind::Proxy`].
    ///
    /// ```
    /// let proxy = ringfetch::Proxy::custom(|route| {
    ///     route.host_str()?.ends_with(".internal").then_some("socks5h://bastion.example:1080")
    /// });
    /// ```
    pub fn custom<U: AsRef<str>>(
        select: impl Fn(&Url) -> Option<U> + Send + Sync + 'static,
    ) -> Self {
        Self::from_location(Location::Custom(Arc::new(move |route| select(route).map(Self::all))))
    }

    /// The proxy that `curl --proxy URL` uses: as [`all`](Self::all), but an `http` proxy's port
    /// defaults to 1080, and the hosts in the variable `no_proxy` or `NO_PROXY` are reached directly.
    ///
    /// # Errors
    ///
    /// As for [`all`](Self::all).
    pub fn from_curl_option(url: impl AsRef<str>) -> Result<Self> {
        Ok(Self::parse_as_curl(url.as_ref())?.no_proxy(NoProxy::from_env()))
    }

    /// Sets the credentials for the proxy. They never reach an origin. SOCKS5 takes at most 255
    /// bytes of each, and SOCKS4 only the user.
    #[must_use]
    pub fn basic_auth(self, user: &str, password: &str) -> Self {
        self.with_credentials(Credentials { user: user.into(), password: password.into() })
    }

    /// Sets the whole `Proxy-Authorization` value of an HTTP proxy, such as `Bearer TOKEN`.
    #[must_use]
    pub fn custom_http_auth(mut self, mut value: HeaderValue) -> Self {
        value.set_sensitive(true);
        self.headers.insert(PROXY_AUTHORIZATION, value);
        self
    }

    /// Sets headers for an HTTP proxy. They are sent with each `CONNECT`, and with each forwarded
    /// request that has none of the same name.
    #[must_use]
    pub fn headers(mut self, headers: HeaderMap) -> Self {
        self.headers.extend(headers);
        self
    }

    /// Replaces the hosts that are reached without this proxy.
    #[must_use]
    pub fn no_proxy(mut self, hosts: Option<NoProxy>) -> Self {
        self.scope.except = hosts.unwrap_or_default();
        self
    }

    /// Leaves out hosts, listed as in curl's `no_proxy`: domains, each with its subdomains, addresses
    /// and CIDR ranges, between commas or spaces; or `*` alone, for all. Names are not resolved.
    #[must_use]
    pub fn except(mut self, list: &str) -> Self {
        self.scope.except.add(list);
        self
    }

    /// Whether the proxy itself may be reached over TLS.
    pub(crate) fn may_use_tls(&self) -> bool {
        !matches!(&self.location, Location::Fixed(server) if server.url.scheme() == "http")
    }

    /// The proxy for `origin`, which has a [`server`](Self::server).
    pub(super) fn select(self: &Arc<Self>, origin: &Url) -> Option<Result<Arc<Self>>> {
        let Location::Custom(select) = &self.location else { return Some(Ok(self.clone())) };
        let selected = catch_unwind(AssertUnwindSafe(|| select(origin)))
            .unwrap_or_else(|payload| Some(Err(Error::panicked("it", &*payload))))?;
        Some(match selected {
            Ok(Self { location, credentials, headers, .. }) => {
                let credentials = credentials.or_else(|| self.credentials.clone());
                Ok(Arc::new(Self { location, credentials, ..Self::clone(self) }.headers(headers)))
            }
            Err(cause) => Err(Error::new(ErrorKind::Proxy, "Proxy::custom failed")
                .with_detail(ErrorDetail::ProxySetting)
                .with_source(cause)),
        })
    }

    pub(super) fn server(&self) -> &ProxyServer {
        match &self.location {
            Location::Fixed(server) => server,
            Location::Custom(_) => unreachable!("the proxy does not come from `select`"),
        }
    }

    /// `defaults`, and those of the proxy's headers that they lack.
    pub(crate) fn merge_headers(
        &self,
        defaults: &[(HeaderName, HeaderValue)],
    ) -> Vec<(HeaderName, HeaderValue)> {
        let own = self.headers.iter().filter(|(name, _)| defaults.iter().all(|(n, _)| n != *name));
        let own = own.map(|(name, value)| (name.clone(), value.clone()));
        defaults.iter().cloned().chain(own).collect()
    }

    fn parse_as_curl(text: &str) -> Result<Self> {
        Self::parse(text, &["https"])
    }

    fn parse(text: &str, standard_port_schemes: &[&str]) -> Result<Self> {
        let (server, credentials) = ProxyServer::parse(text, standard_port_schemes)?;
        let proxy = Self::from_location(Location::Fixed(server));
        Ok(credentials.into_iter().fold(proxy, Self::with_credentials))
    }

    fn from_location(location: Location) -> Self {
        Self { location, credentials: None, headers: HeaderMap::new(), scope: Scope::default() }
    }

    fn with_credentials(self, credentials: Credentials) -> Self {
        let authorization = basic_credentials(&credentials.user, &credentials.password);
        Self { credentials: Some(credentials), ..self.custom_http_auth(authorization) }
    }

    fn only(mut self, scheme: &'static str) -> Self {
        self.scope.scheme = Some(scheme);
        self
    }
}

impl From<Proxy> for ProxyRule {
    fn from(proxy: Proxy) -> Self {
        Self { scope: proxy.scope.clone(), proxy: Ok(Arc::new(proxy)) }
    }
}

impl ProxyRule {
    pub(crate) fn may_use_tls(&self) -> bool {
        self.proxy.as_ref().is_ok_and(|proxy| proxy.may_use_tls())
    }

    pub(crate) fn set_exceptions(&mut self, hosts: NoProxy) {
        self.scope.except = hosts;
    }

    pub(super) fn proxy_for(&self, origin: &Url) -> Option<Result<Arc<Proxy>>> {
        let Scope { scheme, except } = &self.scope;
        let applies =
            scheme.is_none_or(|scheme| scheme == origin.scheme()) && !except.covers(origin);
        match applies.then_some(&self.proxy)? {
            Ok(proxy) => proxy.select(origin),
            Err(error) => Some(Err(error.clone())),
        }
    }
}

impl fmt::Debug for Proxy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let url = match &self.location {
            Location::Fixed(server) => server.to_string(),
            Location::Custom(_) => "custom".to_owned(),
        };
        f.debug_struct("Proxy").field("url", &url).finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_default_port_depends_on_the_scheme_and_on_curls_rules() {
        for (url, expected, expected_for_curl) in [
            ("proxy.test", 80, 1080),
            ("http://me:80@[::1]/", 80, 1080),
            ("proxy.test:80", 80, 80),
            ("HTTP://[::1]:3128", 3128, 3128),
            ("https://proxy.test", 443, 443),
            ("socks5://proxy.test", 1080, 1080),
            ("SOCKS5H://proxy.test:80", 80, 80),
        ] {
            let ports = [Proxy::all(url), Proxy::parse_as_curl(url)]
                .map(|proxy| proxy.unwrap().server().url.port_or_known_default().unwrap());
            assert_eq!(ports, [expected, expected_for_curl], "{url}");
        }
    }
}
