//! TLS settings. Only this module calls rustls.

mod configs;
mod describe;
mod insecure;
mod pem;
mod roots;
mod session;
mod verifier;

use std::fmt;
use std::sync::Arc;

use rustls::client::danger::ServerCertVerifier;
use rustls::client::{Resumption, WebPkiServerVerifier};
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::pki_types::CertificateRevocationListDer;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::version::{TLS12, TLS13};
use rustls::{ClientConfig, KeyLogFile};

use crate::error::BoxError;
use crate::{Error, ErrorKind, Result};
pub(crate) use configs::TlsConfigs;
use roots::Roots;
pub(crate) use session::{TlsPeer, TlsSession};
use verifier::Verifier;

/// rustls sizes its cache in sessions, and keeps this many for each host.
const SESSIONS_PER_HOST: usize = 8;

/// A version of TLS.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum TlsVersion {
    /// TLS 1.2.
    Tls12,
    /// TLS 1.3.
    Tls13,
}

/// TLS settings, for a client or for one route.
///
/// By default certificates are verified against the system's roots, and sessions are resumed.
///
/// # Examples
///
/// Mutual TLS with a private CA, and a certificate that is renewed while the client runs:
///
/// ```no_run
/// use std::{error::Error, fs};
///
/// use ringfetch::{Client, Tls};
///
/// fn load_tls() -> Result<Tls, Box<dyn Error>> {
///     Ok(Tls::new()
///         .system_roots(false)
///         .add_root_pem(&fs::read("ca.pem")?)?
///         .identity_pem(&fs::read("client.pem")?, &fs::read("client.key")?)?)
/// }
///
/// let client = Client::builder().tls(load_tls()?).build()?;
/// // When the files have changed. Requests in flight finish on their old connections.
/// client.set_tls(load_tls()?)?;
/// # Ok::<(), Box<dyn Error>>(())
/// ```
#[derive(Clone)]
pub struct Tls {
    roots: Roots,
    crls: Vec<CertificateRevocationListDer<'static>>,
    system_roots: bool,
    verify: bool,
    verify_name: bool,
    identity: Option<Arc<CertifiedKey>>,
    min_version: TlsVersion,
    max_version: TlsVersion,
    resumption: bool,
    sni: bool,
    key_log: bool,
    custom: Option<Arc<ClientConfig>>,
}

impl Tls {
    /// The default settings.
    pub fn new() -> Self {
        Self {
            roots: Roots::new(),
            crls: Vec::new(),
            system_roots: true,
            verify: true,
            verify_name: true,
            identity: None,
            min_version: TlsVersion::Tls12,
            max_version: TlsVersion::Tls13,
            resumption: true,
            sni: true,
            key_log: false,
            custom: None,
        }
    }

    /// Uses your own configuration. Only its ALPN list is replaced, by the route's. No other setting
    /// can be applied on top of it: building the client then fails.
    pub fn from_config(config: ClientConfig) -> Self {
        Self { custom: Some(config.into()), ..Self::new() }
    }

    /// Also trusts every certificate in `pem`, except one whose OpenSSL trust settings exclude
    /// `serverAuth`.
    ///
    /// A server may present one of these certificates itself, as with the output of
    /// `openssl req -x509`. Its name, dates and extended key usage are still checked. If it has no
    /// subjectAltName, its common name is its name.
    ///
    /// # Errors
    ///
    /// If it holds no PEM certificate, or an invalid one.
    pub fn add_root_pem(mut self, pem: &[u8]) -> Result<Self> {
        self.roots.add_pem(pem).map_err(invalid("root certificate"))?;
        Ok(self)
    }

    /// As [`add_root_pem`](Self::add_root_pem), for one certificate in DER.
    ///
    /// # Errors
    ///
    /// If it is not a valid X.509 certificate.
    pub fn add_root_der(mut self, der: &[u8]) -> Result<Self> {
        let describe = |_| invalid("root certificate")("it is not X.509 in DER".into());
        self.roots.add_certificate(der.into()).map_err(describe)?;
        Ok(self)
    }

    /// Refuses the certificates that the revocation lists in `pem` revoke.
    ///
    /// Once there is a list, each certificate in a server's chain, except the root, needs a list from
    /// its issuer. A list is used also after its `nextUpdate`; load new ones with
    /// [`set_tls`](crate::Client::set_tls).
    ///
    /// # Errors
    ///
    /// If `pem` holds no `X509 CRL` section, or an invalid one.
    pub fn add_crl_pem(mut self, pem: &[u8]) -> Result<Self> {
        self.crls.extend(pem::parse_crls(pem).map_err(invalid("revocation list"))?);
        Ok(self)
    }

    /// Whether to trust the system's roots, which `SSL_CERT_FILE` and `SSL_CERT_DIR` replace.
    #[must_use]
    pub fn system_roots(mut self, trusted: bool) -> Self {
        self.system_roots = trusted;
        self
    }

    /// Accepts any certificate for any name, so that anyone on the path can pose as the server.
    #[must_use]
    pub fn danger_accept_invalid_certs(mut self, accept: bool) -> Self {
        self.verify = !accept;
        self
    }

    /// Accepts a trusted certificate for any name, so that whoever holds one can pose as the server.
    #[must_use]
    pub fn danger_accept_invalid_hostnames(mut self, accept: bool) -> Self {
        self.verify_name = !accept;
        self
    }

    /// Sets the client's certificate chain and private key. Both may be the same PEM text.
    ///
    /// # Errors
    ///
    /// If either is missing or invalid, the key is encrypted, or they do not belong together. The
    /// message begins with `invalid client certificate` for `chain`, or `invalid client key` for `key`.
    pub fn identity_pem(mut self, chain: &[u8], key: &[u8]) -> Result<Self> {
        let (invalid_chain, invalid_key) = (invalid("client certificate"), invalid("client key"));
        let chain = pem::parse_certificates(chain).map_err(invalid_chain)?;
        let chain: Vec<_> = chain.into_iter().map(|certificate| certificate.der).collect();
        let certified_key = pem::parse_public_key(&chain[0]).map_err(invalid_chain)?;
        let key = pem::parse_private_key(key).map_err(invalid_key)?;
        let identity = pem::load_identity(chain, &certified_key, key).map_err(invalid_key)?;
        self.identity = Some(identity.into());
        Ok(self)
    }

    /// The oldest version to accept. The default is TLS 1.2.
    #[must_use]
    pub fn min_version(mut self, version: TlsVersion) -> Self {
        self.min_version = version;
        self
    }

    /// The newest version to offer. The default is TLS 1.3.
    #[must_use]
    pub fn max_version(mut self, version: TlsVersion) -> Self {
        self.max_version = version;
        self
    }

    /// Whether the handshake sends the server's name (SNI). On by default.
    #[must_use]
    pub fn sni(mut self, enabled: bool) -> Self {
        self.sni = enabled;
        self
    }

    /// Whether each session's secrets are appended to the file that `SSLKEYLOGFILE` names, with
    /// which Wireshark can decrypt the traffic. Off by default.
    #[must_use]
    pub fn key_log(mut self, enabled: bool) -> Self {
        self.key_log = enabled;
        self
    }

    /// Whether a new connection may resume an earlier session. On by default. With `false`, every
    /// connection makes a full handshake.
    #[must_use]
    pub fn resumption(mut self, enabled: bool) -> Self {
        self.resumption = enabled;
        self
    }

    /// A configuration that can resume sessions with `hosts` hosts. It shares them with no other.
    fn into_config(mut self, hosts: usize) -> Result<ClientConfig> {
        let config = match (self.custom.take(), self.changed_setting()) {
            (Some(custom), None) => Arc::unwrap_or_clone(custom),
            (Some(_), Some(setting)) => {
                let cause = format!("{setting} cannot be applied to Tls::from_config");
                return Err(invalid("TLS settings")(cause.into()));
            }
            (None, _) => {
                let resumption = match self.resumption {
                    true => Resumption::in_memory_sessions(hosts * SESSIONS_PER_HOST),
                    false => Resumption::disabled(),
                };
                let mut config = self.assemble()?;
                config.resumption = resumption;
                config
            }
        };
        Ok(config)
    }

    fn changed_setting(&self) -> Option<&'static str> {
        let settings = [
            ("add_root_pem", !self.roots.anchors().is_empty()),
            ("add_crl_pem", !self.crls.is_empty()),
            ("system_roots", !self.system_roots),
            ("danger_accept_invalid_certs", !self.verify),
            ("danger_accept_invalid_hostnames", !self.verify_name),
            ("identity_pem", self.identity.is_some()),
            ("min_version", self.min_version != TlsVersion::Tls12),
            ("max_version", self.max_version != TlsVersion::Tls13),
            ("resumption", !self.resumption),
            ("sni", !self.sni),
            ("key_log", self.key_log),
        ];
        settings.into_iter().find_map(|(name, is_changed)| is_changed.then_some(name))
    }

    fn assemble(mut self) -> Result<ClientConfig> {
        // Named, because the default builder panics in a program that links two providers.
        let provider = Arc::new(default_provider());
        let versions: &[_] = match (self.min_version, self.max_version) {
            (TlsVersion::Tls12, TlsVersion::Tls13) => &[&TLS13, &TLS12],
            (TlsVersion::Tls12, TlsVersion::Tls12) => &[&TLS12],
            (TlsVersion::Tls13, TlsVersion::Tls13) => &[&TLS13],
            (min, max) => {
                let cause = format!("min_version {min:?} is above max_version {max:?}");
                return Err(invalid("TLS version")(cause.into()));
            }
        };
        let builder = ClientConfig::builder_with_provider(provider.clone())
            .with_protocol_versions(versions)
            .map_err(|cause| invalid("TLS version")(cause.into()))?;
        let algorithms = provider.signature_verification_algorithms;
        let verifier: Arc<dyn ServerCertVerifier> = if self.verify {
            if self.system_roots {
                self.roots.extend(Roots::load_system());
            }
            let build_revocation = || {
                let anchors = self.roots.anchors().clone().into();
                let builder = WebPkiServerVerifier::builder_with_provider(anchors, provider);
                let built = builder.with_crls(self.crls.clone()).build();
                built.map_err(|cause| invalid("revocation settings")(cause.into()))
            };
            let revocation = (!self.crls.is_empty()).then(build_revocation).transpose()?;
            let verify_name = self.verify_name;
            Arc::new(Verifier { roots: self.roots, revocation, algorithms, verify_name })
        } else {
            Arc::new(insecure::AcceptAny(algorithms))
        };
        let builder = builder.dangerous().with_custom_certificate_verifier(verifier);
        let mut config = match self.identity {
            Some(key) => builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(key))),
            None => builder.with_no_client_auth(),
        };
        config.enable_sni = self.sni;
        if self.key_log {
            config.key_log = Arc::new(KeyLogFile::new());
        }
        Ok(config)
    }
}

impl Default for Tls {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for Tls {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tls")
            .field("added_roots", &self.roots.anchors().len())
            .field("system_roots", &self.system_roots)
            .field("verify", &self.verify)
            .field("verify_name", &self.verify_name)
            .field("min_version", &self.min_version)
            .field("max_version", &self.max_version)
            .field("resumption", &self.resumption)
            .finish_non_exhaustive()
    }
}

fn invalid(what: &'static str) -> impl Fn(BoxError) -> Error + Copy {
    move |cause| Error::new(ErrorKind::Config, format!("invalid {what}")).with_source(cause)
}
