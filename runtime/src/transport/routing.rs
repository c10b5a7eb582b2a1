//! From a route's key to the steps of a dial.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::Arc;

use ringfetch_pool::Time;
use socket2::SockAddr;
use url::{Host, Url};

use super::pool_key::split_pool_key;
use super::proxy::{ProxyProtocol, SocksVersion};
use super::tls::{TlsPeer, TlsSession};
use super::tunnel::Tunnel;
use super::{AddressFamily, AddressOverrides, ConnectTo, DialLimit, Proxy, ProxyRule, TlsConfigs};
use crate::{Error, ErrorKind, Result};

pub(super) const ALPN_HTTP2: &[u8] = b"h2";

/// The settings that decide how each route is reached. They depend on the route alone, so requests
/// with the same key can always share a connection.
pub(crate) struct Routing {
    pub(crate) tls: TlsConfigs,
    pub(crate) https_only: bool,
    pub(crate) versions: HttpVersions,
    pub(crate) route_versions: HashMap<String, HttpVersions>,
    /// The routes whose server has answered `HTTP_1_1_REQUIRED`.
    pub(crate) http1_required: papaya::HashSet<String>,
    pub(crate) proxies: Vec<ProxyRule>,
    pub(crate) route_proxies: HashMap<String, Option<Arc<Proxy>>>,
    pub(crate) connect_to: Vec<ConnectTo>,
    pub(crate) family: AddressFamily,
    pub(crate) overrides: AddressOverrides,
    /// The addresses from `set_endpoints`, by route.
    pub(crate) endpoints: papaya::HashMap<String, Vec<SocketAddr>>,
    pub(crate) unix_socket: Option<SockAddr>,
    pub(crate) dial_limit: Option<Arc<DialLimit>>,
}

/// The versions of HTTP that a route may use.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) enum HttpVersions {
    /// The server chooses by ALPN. Without TLS, this is HTTP/1.1.
    #[default]
    Negotiated,
    Http1Only,
    Http2Only,
}

impl HttpVersions {
    fn list_alpn_protocols(self) -> Vec<Vec<u8>> {
        let names: &[&[u8]] = match self {
            Self::Negotiated => &[ALPN_HTTP2, b"http/1.1"],
            Self::Http1Only => &[b"http/1.1"],
            Self::Http2Only => &[ALPN_HTTP2],
        };
        names.iter().map(|name| name.to_vec()).collect()
    }
}

pub(super) struct Plan {
    pub(super) versions: HttpVersions,
    pub(super) proxy: Option<Arc<Proxy>>,
    /// The proxy gets each request itself, so there is no tunnel.
    pub(super) is_forwarded: bool,
    pub(super) proxy_tls: Option<Box<TlsSession>>,
    pub(super) tunnel: Option<Box<Tunnel>>,
    pub(super) tls: Option<Box<TlsSession>>,
}

/// A dial keeps one, since `Proxy::custom` may choose another proxy each time that it is asked.
pub(super) struct Route {
    key: Arc<str>,
    origin: Url,
    /// The origin, unless `connect_to` replaces its host or port.
    destination: Url,
    proxy: Option<Arc<Proxy>>,
}

pub(super) enum Target {
    Addresses { addresses: Vec<SocketAddr>, expires: Time },
    Unix(Box<SockAddr>),
    Name { host: Arc<str>, port: u16 },
}

impl Routing {
    #[inline]
    pub(crate) fn check_scheme(&self, url: &Url) -> Result<()> {
        match self.https_only && url.scheme() != "https" {
            true => Err(Error::new(ErrorKind::Request, "plain HTTP is refused (https_only)")),
            false => Ok(()),
        }
    }

    pub(crate) fn get_versions(&self, key: &str) -> HttpVersions {
        if let (_, own @ (HttpVersions::Http1Only | HttpVersions::Http2Only)) = split_pool_key(key)
        {
            return own;
        }
        match self.route_versions.get(key).copied().unwrap_or(self.versions) {
            HttpVersions::Negotiated
                if !key.starts_with("https:") || self.http1_required.pin().contains(key) =>
            {
                HttpVersions::Http1Only
            }
            versions => versions,
        }
    }

    /// `socks_address` is one of the addresses from [`get_socks_target`](Self::get_socks_target).
    pub(super) fn plan(
        &self,
        route: &Route,
        socks_address: Option<SocketAddr>,
        is_for_upgrade: bool,
    ) -> Result<Plan> {
        let (Route { key, origin, .. }, mut destination) = (route, route.destination.clone());
        let proxy = route.proxy.clone();
        let versions =
            if is_for_upgrade { HttpVersions::Http1Only } else { self.get_versions(key) };
        let create_session = |url: &Url, peer, versions: HttpVersions| {
            let protocols = || versions.list_alpn_protocols();
            (url.scheme() == "https")
                .then(|| TlsSession::new(self.tls.get_config(key, peer), peer, url, protocols()))
                .transpose()
        };
        let tls = create_session(origin, TlsPeer::Origin, versions)?;
        let mut plan =
            Plan { versions, proxy, is_forwarded: false, proxy_tls: None, tunnel: None, tls };
        let Some(proxy) = &plan.proxy else { return Ok(plan) };

        plan.proxy_tls =
            create_session(&proxy.server().url, TlsPeer::Proxy, HttpVersions::Http1Only)?;
        // A proxy forwards only plain HTTP/1.1, and only to the host in the request.
        plan.is_forwarded = proxy.server().protocol == ProxyProtocol::Http
            && plan.tls.is_none()
            && !is_for_upgrade
            && versions != HttpVersions::Http2Only
            && destination == *origin;
        if let Some(address) = socks_address {
            // These fail only for a URL without a host.
            let _ =
                (destination.set_ip_host(address.ip()), destination.set_port(Some(address.port())));
        }
        plan.tunnel = (!plan.is_forwarded).then(|| Tunnel::new(proxy, &destination)).transpose()?;
        Ok(plan)
    }

    /// Where the route's sockets go, which is to its proxy if it has one.
    pub(super) fn get_target(&self, route: &Route) -> Result<Target> {
        if let Some(path) = &self.unix_socket {
            return Ok(Target::Unix(path.clone().into()));
        }
        let Route { key, destination, proxy, .. } = route;
        match self.get_endpoints(key) {
            Some(addresses) => Ok(Target::Addresses { addresses, expires: Time::NEVER }),
            None => {
                self.find_target(proxy.as_ref().map_or(destination, |proxy| &proxy.server().url))
            }
        }
    }

    /// Where the route's tunnel goes, if it has a SOCKS proxy that needs an address for that.
    pub(super) fn get_socks_target(&self, route: &Route) -> Result<Option<(Target, SocksVersion)>> {
        let Some(ProxyProtocol::Socks { version, resolves_names: false }) =
            route.proxy.as_ref().map(|proxy| proxy.server().protocol)
        else {
            return Ok(None);
        };
        Ok(Some((self.find_target(&route.destination)?, version)))
    }

    pub(super) fn get_endpoints(&self, key: &str) -> Option<Vec<SocketAddr>> {
        self.endpoints.pin().get(split_pool_key(key).0).cloned()
    }

    /// The proxy that gets the route's requests themselves, and not a tunnel.
    pub(crate) fn find_forward_proxy(&self, key: &str) -> Option<Arc<Proxy>> {
        let route = key.starts_with("http:").then(|| self.parse_route(key.into()))?.ok()?;
        self.plan(&route, None, false).ok().filter(|plan| plan.is_forwarded)?.proxy
    }

    /// Whether the route's sockets go to its own host.
    pub(crate) fn is_direct(&self, key: &str) -> bool {
        self.unix_socket.is_none()
            && self.parse_route(key.into()).is_ok_and(|route| route.proxy.is_none())
    }

    fn find_target(&self, url: &Url) -> Result<Target> {
        let host = url.host_str().unwrap_or_default();
        let Some(mut addresses) = self.overrides.find_addresses(url) else {
            return Ok(Target::Name { host: host.into(), port: get_port(url) });
        };
        let cause = match addresses.is_empty() {
            true => "resolve() gave it no address",
            false => self.family.describe_absence(),
        };
        addresses.retain(|address| self.family.includes(address.ip()));
        let (kind, verb) = match url.host() {
            _ if !addresses.is_empty() => {
                return Ok(Target::Addresses { addresses, expires: Time::NEVER });
            }
            Some(Host::Domain(_)) => (ErrorKind::Dns, "resolve"),
            _ => (ErrorKind::Connect, "connect to"),
        };
        Err(Error::new(kind, format!("cannot {verb} {host}: {cause}")))
    }

    pub(super) fn parse_route(&self, key: Arc<str>) -> Result<Route> {
        let (route, _) = split_pool_key(&key);
        let origin = Url::parse(route)
            .map_err(|cause| Error::new(ErrorKind::Request, "invalid route").with_source(cause))?;
        let proxy = match self.route_proxies.get(route) {
            _ if self.unix_socket.is_some() => None,
            Some(own) => own.as_ref().and_then(|proxy| proxy.select(&origin)).transpose()?,
            None => self.proxies.iter().find_map(|rule| rule.proxy_for(&origin)).transpose()?,
        };
        let destination = self.connect_to.iter().find_map(|rule| rule.find_destination(&origin));
        Ok(Route { destination: destination.unwrap_or_else(|| origin.clone()), key, origin, proxy })
    }
}

/// An `http` or `https` URL always has one.
pub(super) fn get_port(url: &Url) -> u16 {
    url.port_or_known_default().unwrap_or_default()
}
