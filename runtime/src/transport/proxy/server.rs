//! A proxy's URL: where the proxy is, and which protocol it speaks.

use std::fmt;

use percent_encoding::percent_decode_str;
use url::{Position, Url};

use crate::message::parse_url;
use crate::{Error, ErrorKind, Result};

/// The default port of a SOCKS proxy and, for curl, of an `http://` one.
const DEFAULT_PORT: u16 = 1080;

const SCHEMES: [(&str, ProxyProtocol); 6] = [
    ("http", ProxyProtocol::Http),
    ("https", ProxyProtocol::Http),
    ("socks5", ProxyProtocol::Socks { version: SocksVersion::V5, resolves_names: false }),
    ("socks5h", ProxyProtocol::Socks { version: SocksVersion::V5, resolves_names: true }),
    ("socks4", ProxyProtocol::Socks { version: SocksVersion::V4, resolves_names: false }),
    ("socks4a", ProxyProtocol::Socks { version: SocksVersion::V4, resolves_names: true }),
];

#[derive(Clone)]
pub(crate) struct ProxyServer {
    scheme: &'static str,
    pub(crate) protocol: ProxyProtocol,
    /// Its host and port. The scheme is `https` if it is reached over TLS, and otherwise `http`.
    pub(crate) url: Url,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum ProxyProtocol {
    Http,
    Socks { version: SocksVersion, resolves_names: bool },
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum SocksVersion {
    V4,
    V5,
}

#[derive(Clone)]
pub(crate) struct Credentials {
    pub(crate) user: Vec<u8>,
    pub(crate) password: Vec<u8>,
}

impl ProxyServer {
    /// The port defaults to the scheme's own for `standard_port_schemes`, and otherwise to 1080.
    pub(super) fn parse(
        text: &str,
        standard_port_schemes: &[&str],
    ) -> Result<(Self, Option<Credentials>)> {
        let invalid = || Error::new(ErrorKind::Config, "invalid proxy");
        let (written_scheme, rest) = text.split_once("://").unwrap_or(("http", text));
        let Some((scheme, protocol)) = SCHEMES
            .into_iter()
            .find(|(scheme, _)| written_scheme.trim().eq_ignore_ascii_case(scheme))
        else {
            // What precedes `://` may be part of a password, so it is not shown.
            let schemes = SCHEMES.map(|(scheme, _)| scheme).join(", ");
            return Err(invalid().with_source(format!("its scheme must be one of {schemes}")));
        };
        let transport_scheme = if scheme == "https" { scheme } else { "http" };
        let mut url = parse_url(&format!("{transport_scheme}://{rest}"))
            .map_err(|cause| invalid().with_source(cause))?;
        // Under a scheme with no default port, the parser keeps a written `:80`.
        if !standard_port_schemes.contains(&scheme)
            && Url::parse(&format!("x://{rest}")).is_ok_and(|url| url.port().is_none())
        {
            let _ = url.set_port(Some(DEFAULT_PORT));
        }

        let decode = |part: &str| percent_decode_str(part).collect();
        let credentials =
            (!url[Position::BeforeUsername..Position::BeforeHost].is_empty()).then(|| {
                Credentials {
                    user: decode(url.username()),
                    password: decode(url.password().unwrap_or("")),
                }
            });
        let _ = (url.set_password(None), url.set_username(""));
        Ok((Self { scheme, protocol, url }, credentials))
    }
}

impl fmt::Display for ProxyServer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}://{}", self.scheme, &self.url[Position::BeforeHost..Position::AfterPort])
    }
}
