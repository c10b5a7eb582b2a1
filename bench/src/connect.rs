//! The flags for TLS, proxies, addresses and the driver, which `send` and `load` share.

use std::fmt;
use std::net::IpAddr;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use ringfetch::{AddressFamily, ClientBuilder, Driver, Proxy, RequestBuilder, Tls, TlsVersion};

use crate::input::{IdentityFiles, ResolveEntry};
use crate::{Usage, input};

#[derive(clap::Args)]
#[group(skip)]
#[command(next_help_heading = "Connecting")]
pub(crate) struct Args {
    /// Do not verify the server's certificate
    #[arg(short = 'k', long)]
    pub(crate) insecure: bool,
    /// Trust the PEM certificates in this file, and not the system's
    #[arg(long, value_name = "FILE")]
    cacert: Option<PathBuf>,
    /// Present this PEM client certificate
    #[arg(short = 'E', long, value_name = "FILE")]
    cert: Option<PathBuf>,
    /// The client certificate's PEM key [default: the --cert file]
    #[arg(long, value_name = "FILE", requires = "cert")]
    key: Option<PathBuf>,
    /// Make a full TLS handshake on every connection
    #[arg(long)]
    pub(crate) no_tls_resumption: bool,
    /// Use TLS 1.2 or later [default]
    #[arg(long = "tlsv1.2", overrides_with = "tls13")]
    _tls12: bool,
    /// Use TLS 1.3 or later
    #[arg(long = "tlsv1.3")]
    tls13: bool,
    /// Basic authentication
    #[arg(short, long, value_name = "USER:PASSWORD")]
    pub(crate) user: Option<String>,
    /// Go through this http, https, socks5 or socks5h proxy, except for the hosts in no_proxy; "" for none
    #[arg(short = 'x', long, value_name = "URL")]
    pub(crate) proxy: Option<String>,
    /// The credentials for the proxy of -x
    #[arg(long, value_name = "USER:PASSWORD", requires = "proxy")]
    pub(crate) proxy_user: Option<String>,
    /// Do not verify an https proxy's certificate
    #[arg(long)]
    proxy_insecure: bool,
    /// Trust the PEM certificates in this file for an https proxy, and not the system's
    #[arg(long, value_name = "FILE")]
    proxy_cacert: Option<PathBuf>,
    /// Reach these hosts directly, in place of those in no_proxy; * for all
    #[arg(long, value_name = "LIST")]
    noproxy: Option<String>,
    /// Connect to this Unix socket, whatever the URL's host
    #[arg(long, value_name = "PATH")]
    unix_socket: Option<PathBuf>,
    /// Use these addresses for a host and port; the host * matches any
    #[arg(long, value_name = "HOST:PORT:ADDR[,ADDR]", value_parser = ResolveEntry::parse)]
    #[arg(allow_hyphen_values = true)]
    resolve: Vec<ResolveEntry>,
    /// Connect to HOST2:PORT2 for HOST1:PORT1; an empty part matches any, or stays as it is
    #[arg(long, value_name = "HOST1:PORT1:HOST2:PORT2")]
    connect_to: Vec<String>,
    /// Use only IPv4 addresses
    #[arg(short = '4', long, overrides_with = "ipv6")]
    ipv4: bool,
    /// Use only IPv6 addresses
    #[arg(short = '6', long)]
    ipv6: bool,
    /// Connect from this local address
    #[arg(long, value_name = "ADDR")]
    pub(crate) interface: Option<IpAddr>,
    /// auto, io_uring or epoll
    #[arg(long, default_value = "auto", value_parser = |text: &str| text.parse::<Driver>())]
    driver: Driver,
}

impl Args {
    /// The system's roots take milliseconds and most of a megabyte, so they are read only if the
    /// client `may_use_tls`.
    pub(crate) fn configure(
        &self,
        builder: ClientBuilder,
        may_use_tls: bool,
    ) -> Result<ClientBuilder> {
        let mut builder = builder.driver(self.driver).tls(self.tls(may_use_tls)?);
        match self.proxy.as_deref() {
            Some("") => builder = builder.no_proxy(),
            Some(proxy) => {
                let mut proxy = Proxy::from_curl_option(proxy).context(Usage("-x"))?;
                if let Some((name, password)) = self.proxy_user.as_deref().map(split_credentials) {
                    proxy = proxy.basic_auth(name, password);
                }
                builder = builder.proxy(proxy);
            }
            None => {}
        }
        if let Some(hosts) = &self.noproxy {
            builder = builder.proxy_except(hosts);
        }
        // As in curl, an https proxy gets none of the origin's TLS settings.
        let proxy_tls = Tls::new().danger_accept_invalid_certs(self.proxy_insecure);
        builder = builder.proxy_tls(replace_roots(
            proxy_tls,
            "--proxy-cacert",
            self.proxy_cacert.as_deref(),
        )?);
        builder = self.connect_to.iter().fold(builder, |builder, rule| builder.connect_to(rule));
        if self.ipv4 || self.ipv6 {
            builder = builder.address_family(if self.ipv4 {
                AddressFamily::Ipv4
            } else {
                AddressFamily::Ipv6
            });
        }
        if let Some(path) = &self.unix_socket {
            builder = builder.unix_socket(path);
        }
        if let Some(address) = self.interface {
            builder = builder.local_address(address);
        }
        Ok(ResolveEntry::apply_all(&self.resolve, builder))
    }

    pub(crate) fn authenticate(&self, request: RequestBuilder) -> RequestBuilder {
        let Some(user) = &self.user else { return request };
        let (name, password) = split_credentials(user);
        request.basic_auth(name, Some(password))
    }

    fn tls(&self, system_roots: bool) -> Result<Tls> {
        let mut tls = Tls::new()
            .system_roots(system_roots)
            .danger_accept_invalid_certs(self.insecure)
            .resumption(!self.no_tls_resumption);
        if self.tls13 {
            tls = tls.min_version(TlsVersion::Tls13);
        }
        tls = replace_roots(tls, "--cacert", self.cacert.as_deref())?;
        if let Some(path) = &self.cert {
            let files = IdentityFiles::read(path, self.key.as_deref());
            tls = files.and_then(|files| files.add_to(tls)).context(TlsFile::Identity)?;
        }
        Ok(tls)
    }
}

fn split_credentials(text: &str) -> (&str, &str) {
    text.split_once(':').unwrap_or((text, ""))
}

/// Trusts only the certificates in the file of `flag`, if that was given.
fn replace_roots(tls: Tls, flag: &str, path: Option<&Path>) -> Result<Tls> {
    let Some(path) = path else { return Ok(tls) };
    let pem = input::bytes(path).context(TlsFile::Roots)?;
    let tls = tls.system_roots(false).add_root_pem(&pem);
    tls.with_context(|| format!("{flag} {}", path.display())).context(TlsFile::Roots)
}

/// The context of an error in a certificate file, which has an exit code of its own in `send`.
#[derive(Debug)]
pub(crate) enum TlsFile {
    Roots,
    Identity,
}

impl fmt::Display for TlsFile {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::Roots => "cannot load the trusted roots",
            Self::Identity => "cannot load the client's identity",
        })
    }
}
