use std::collections::HashMap;
use std::net::{IpAddr, SocketAddr};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use socket2::SockAddr;
use url::Host;

use super::{ClientBuilder, invalid};
use crate::client::at_least_one;
use crate::message::route_of;
use crate::transport::{
    AddressOverrides, ConnectTo, DialLimit, HttpVersions, PortScope, ProxyRule, Routing,
    SystemResolver, TlsConfigs, proxies_of_environment,
};
use crate::{AddressFamily, IntoUrl, NoProxy, Proxy, Resolve, Result, Tls};

/// The most seconds that Linux takes for `TCP_KEEPIDLE`.
const MAX_KEEPALIVE: u64 = 32_767;

#[derive(Default)]
pub(super) struct Network {
    resolver: Option<Arc<dyn Resolve>>,
    overrides: AddressOverrides,
    connect_to: Vec<ConnectTo>,
    family: AddressFamily,
    unix_socket: Option<SockAddr>,
    max_concurrent_dials: Option<usize>,
    tls: Tls,
    https_only: bool,
    versions: HttpVersions,
    route_versions: HashMap<String, HttpVersions>,
    route_tls: HashMap<String, Tls>,
    /// `None` until the user names a proxy or turns them off.
    proxies: Option<Vec<ProxyRule>>,
    route_proxies: HashMap<String, Option<Arc<Proxy>>>,
    proxy_exceptions: Option<NoProxy>,
    proxy_tls: Option<Tls>,
}

impl Network {
    pub(super) fn finish(self) -> Result<(Routing, Arc<dyn Resolve>)> {
        let mut proxies = self.proxies.unwrap_or_else(proxies_of_environment);
        if let Some(hosts) = self.proxy_exceptions {
            proxies.iter_mut().for_each(|rule| rule.set_exceptions(hosts.clone()));
        }
        // Reading the system's roots takes milliseconds, so unused settings are not built.
        let has_tls_proxy = proxies.iter().any(ProxyRule::may_use_tls)
            || self.route_proxies.values().flatten().any(|proxy| proxy.may_use_tls());
        let proxy_tls = self.proxy_tls.filter(|_| has_tls_proxy);
        let routing = Routing {
            http1_required: Default::default(),
            tls: TlsConfigs::new(self.tls, self.route_tls, proxy_tls)?,
            https_only: self.https_only,
            versions: self.versions,
            route_versions: self.route_versions,
            proxies,
            route_proxies: self.route_proxies,
            connect_to: self.connect_to,
            family: self.family,
            overrides: self.overrides,
            endpoints: papaya::HashMap::new(),
            unix_socket: self.unix_socket,
            dial_limit: self.max_concurrent_dials.map(DialLimit::new),
        };
        let resolver = self.resolver.unwrap_or_else(|| Arc::new(SystemResolver));
        Ok((routing, self.family.restrict_resolver(resolver)))
    }
}

impl ClientBuilder {
    /// Replaces the system's resolver. It is not asked about IP addresses, names given to
    /// [`resolve`](Self::resolve), or `localhost` and its subdomains, which are always loopback.
    pub fn resolver(self, resolver: impl Resolve) -> Self {
        self.set(|this| this.network.resolver = Some(Arc::new(resolver)))
    }

    /// How long a name's addresses are cached. A route with traffic then resolves its name again,
    /// and follows any change. While look-ups fail, the last addresses stay in use for up to 5 more
    /// minutes. The default is 30 s.
    pub fn dns_ttl(self, ttl: Duration) -> Self {
        self.set(|this| this.config.dns_ttl = ttl)
    }

    /// Gives `host` fixed addresses, so that it is never looked up. `*` stands for every host that
    /// has none of its own. A request through a proxy leaves its host to the proxy, except with
    /// `socks5://` and `socks4://`.
    ///
    /// A URL uses the addresses that have its port or port 0, from the latest call that gave any.
    /// If there are none, it uses all those of the latest call: at the URL's port if that is not
    /// the scheme's default, and otherwise at their own.
    pub fn resolve(self, host: &str, addresses: &[SocketAddr]) -> Self {
        self.override_addresses(host, addresses, PortScope::All)
    }

    /// As [`resolve`](Self::resolve), but only for URLs with the port of one of `addresses`, like
    /// curl's `--resolve`. For other ports, `host` is looked up.
    pub fn resolve_port(self, host: &str, addresses: &[SocketAddr]) -> Self {
        self.override_addresses(host, addresses, PortScope::Listed)
    }

    fn override_addresses(self, host: &str, addresses: &[SocketAddr], ports: PortScope) -> Self {
        let host = Host::parse(host)
            .map_err(|cause| invalid(format!("resolve: invalid host {host:?}")).with_source(cause));
        self.checked(host, |this, host| this.network.overrides.insert(&host, addresses, ports))
    }

    /// Connects to another host or port than a URL's, by a rule of curl's `--connect-to`:
    /// `HOST1:PORT1:HOST2:PORT2`. An empty `HOST1` or `PORT1` matches any, and an empty `HOST2` or
    /// `PORT2` keeps the URL's. The first rule that matches applies.
    ///
    /// `Host`, SNI and the certificate's check still use the URL's name. A proxy is asked for a
    /// tunnel to `HOST2:PORT2`.
    ///
    /// ```
    /// let builder = ringfetch::Client::builder().connect_to("example.com:443:node7.internal:8443");
    /// ```
    pub fn connect_to(self, rule: &str) -> Self {
        let rule = ConnectTo::parse(rule).map_err(|cause| {
            invalid(format!("connect_to: invalid rule {rule:?}")).with_source(cause)
        });
        self.checked(rule, |this, rule| this.network.connect_to.push(rule))
    }

    /// Uses only a host's IPv4 addresses or only its IPv6 ones, like curl's `-4` and `-6`. It does
    /// not filter the addresses of [`set_endpoints`](crate::Client::set_endpoints).
    pub fn address_family(self, family: AddressFamily) -> Self {
        self.set(|this| this.network.family = family)
    }

    /// The most connections that are being opened at once, over all routes and shards, from the DNS
    /// look-up to the end of the TLS handshake. Further dials wait in order, within
    /// [`connect_timeout`](Self::connect_timeout), so an unreachable host can delay every other. By
    /// default only [`max_total`](Self::max_total) and the routes' limits bound them.
    pub fn max_concurrent_dials(self, max: usize) -> Self {
        self.checked(at_least_one("max_concurrent_dials", max), |this, max| {
            this.network.max_concurrent_dials = Some(max)
        })
    }

    /// The address from which connections are made.
    pub fn local_address(self, address: IpAddr) -> Self {
        self.set(|this| this.config.socket.local_address = Some(address))
    }

    /// Binds every connection to this network interface or VRF, with `SO_BINDTODEVICE`.
    pub fn interface(self, name: &str) -> Self {
        let mut padded = [0; libc::IFNAMSIZ];
        let checked = match (1..padded.len()).contains(&name.len()) && !name.contains('\0') {
            true => Ok(name.as_bytes()),
            false => Err(invalid(format!("interface: {name:?} is not a name of 1 to 15 bytes"))),
        };
        self.checked(checked, |this, name| {
            padded[..name.len()].copy_from_slice(name);
            this.config.socket.interface = Some(padded);
        })
    }

    /// Makes every connection to this Unix socket, whatever the URL's host, and through no proxy.
    pub fn unix_socket(self, path: impl AsRef<Path>) -> Self {
        let path = path.as_ref();
        let address = SockAddr::unix(path).map_err(|cause| {
            invalid(format!("unix_socket: invalid path {path:?}")).with_source(cause)
        });
        self.checked(address, |this, address| this.network.unix_socket = Some(address))
    }

    /// How long a connection is silent before the kernel probes its peer, in whole seconds from 1
    /// to 32,767. The default is 10 s.
    pub fn tcp_keepalive(self, idle: impl Into<Option<Duration>>) -> Self {
        let idle = match idle.into() {
            Some(idle) if !(1..=MAX_KEEPALIVE).contains(&idle.as_secs()) => Err(invalid(format!(
                "tcp_keepalive must be from 1 s to {MAX_KEEPALIVE} s, not {idle:?}"
            ))),
            idle => Ok(idle),
        };
        self.checked(idle, |this, idle| this.config.socket.keepalive = idle)
    }

    /// How long the peer may leave bytes or probes unacknowledged, or its window shut, before the
    /// kernel gives the connection up (`TCP_USER_TIMEOUT`). The default is 20 s. It is at least a
    /// `read_timeout` or `timeout` that is set, and longer by
    /// `read_timeout` during a request whose body is over 16 KiB or of unknown length, since a live
    /// server may stop reading that. If `read_timeout` is `Duration::MAX`, it is off during such a
    /// request, and the kernel's limits on probes and retransmissions detect a dead peer.
    pub fn tcp_user_timeout(self, timeout: impl Into<Option<Duration>>) -> Self {
        self.set(|this| {
            this.config.socket.user_timeout = timeout.into();
            this.config.socket.user_timeout_is_set = true;
        })
    }

    /// The TLS settings of every route that has none of its own.
    pub fn tls(self, tls: Tls) -> Self {
        self.set(|this| this.network.tls = tls)
    }

    /// TLS settings for the route of `url` alone, in place of the client's.
    pub fn route_tls(self, url: impl IntoUrl, tls: Tls) -> Self {
        self.checked(route_of(url), |this, route| drop(this.network.route_tls.insert(route, tls)))
    }

    /// Whether responses have the server's [certificate](crate::Response::peer_certificate). Off by
    /// default. The TLS version and cipher suite are always in
    /// [`connection`](crate::Response::connection).
    pub fn tls_info(self, enabled: bool) -> Self {
        self.set(|this| this.config.tls_info = enabled)
    }

    /// Whether `http` URLs are refused, those that a redirect leads to included. Off by default.
    pub fn https_only(self, only: bool) -> Self {
        self.set(|this| this.network.https_only = only)
    }

    /// Uses only HTTP/1.1. By default, `https` routes use HTTP/2 if the server chooses it by ALPN,
    /// and `http` routes use HTTP/1.1.
    pub fn http1_only(self) -> Self {
        self.set(|this| this.network.versions = HttpVersions::Http1Only)
    }

    /// Uses only HTTP/2: with prior knowledge on `http` routes, and as the only offer in ALPN on
    /// `https` routes. Requests to a server that lacks it fail.
    pub fn http2_prior_knowledge(self) -> Self {
        self.set(|this| this.network.versions = HttpVersions::Http2Only)
    }

    /// As [`http1_only`](Self::http1_only), for the route of `url` alone.
    pub fn route_http1_only(self, url: impl IntoUrl) -> Self {
        self.set_route_versions(url, HttpVersions::Http1Only)
    }

    /// As [`http2_prior_knowledge`](Self::http2_prior_knowledge), for the route of `url` alone.
    pub fn route_http2_prior_knowledge(self, url: impl IntoUrl) -> Self {
        self.set_route_versions(url, HttpVersions::Http2Only)
    }

    /// The most requests in flight on one HTTP/2 connection, if the server allows as many. By default
    /// the server's limit applies, and a connection with 4 bulk transfers takes no more requests.
    pub fn http2_max_streams(self, max: usize) -> Self {
        self.checked(at_least_one("http2_max_streams", max), |this, max| {
            this.config.http2_max_streams = Some(max)
        })
    }

    fn set_route_versions(self, url: impl IntoUrl, versions: HttpVersions) -> Self {
        self.checked(route_of(url), |this, route| {
            _ = this.network.route_versions.insert(route, versions)
        })
    }

    /// Adds a proxy. A request uses the first that serves it.
    ///
    /// With none added, the client reads `http_proxy`, `https_proxy`, `all_proxy` and `no_proxy` as
    /// curl does, when it is built. An unusable value fails the requests that would use it.
    pub fn proxy(self, proxy: Proxy) -> Self {
        self.set(|this| this.network.proxies.get_or_insert_default().push(proxy.into()))
    }

    /// The hosts that are reached directly, like curl's `--noproxy`. `list` is as for
    /// [`Proxy::except`], and replaces the variable `no_proxy` and each added proxy's own list.
    pub fn proxy_except(self, list: &str) -> Self {
        let hosts = NoProxy::from_string(list).unwrap_or_default();
        self.set(|this| this.network.proxy_exceptions = Some(hosts))
    }

    /// The TLS settings for `https://` proxies. By default they are those of [`tls`](Self::tls).
    pub fn proxy_tls(self, tls: Tls) -> Self {
        self.set(|this| this.network.proxy_tls = Some(tls))
    }

    /// The proxy for the route of `url` alone, or none.
    pub fn route_proxy(self, url: impl IntoUrl, proxy: Option<Proxy>) -> Self {
        self.checked(route_of(url), |this, route| {
            this.network.route_proxies.insert(route, proxy.map(Arc::new));
        })
    }

    /// Removes the proxies added so far, and ignores those of the environment.
    pub fn no_proxy(self) -> Self {
        self.set(|this| this.network.proxies = Some(Vec::new()))
    }
}
