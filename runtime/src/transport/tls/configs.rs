//! A client's current rustls configurations, which can be replaced while it runs.

use std::collections::HashMap;
use std::sync::{Arc, PoisonError, RwLock, RwLockReadGuard};

use rustls::client::ResolvesClientCert;
use rustls::sign::CertifiedKey;
use rustls::{ClientConfig, SignatureScheme};

use super::roots::Roots;
use super::{Tls, TlsPeer, TlsSession};
use crate::Result;
use crate::transport::pool_key::split_pool_key;

/// The hosts whose TLS sessions can be resumed. Past it, the first that was met makes way.
const MAX_RESUMABLE_HOSTS: usize = 256;

/// Dials and transfers between shards take the lock. A request on an open connection does not.
pub(crate) struct TlsConfigs(RwLock<Configs>);

struct Configs {
    default: Arc<ClientConfig>,
    routes: HashMap<String, Arc<ClientConfig>>,
    proxy: Option<Arc<ClientConfig>>,
}

impl TlsConfigs {
    pub(crate) fn new(
        default: Tls,
        routes: HashMap<String, Tls>,
        proxy: Option<Tls>,
    ) -> Result<Self> {
        let routes = routes.into_iter().map(|(route, tls)| Ok((route, tls.into_config(1)?.into())));
        let proxy = proxy.map(|tls| tls.into_config(MAX_RESUMABLE_HOSTS)).transpose()?;
        Ok(Self(RwLock::new(Configs {
            default: default.into_config(MAX_RESUMABLE_HOSTS)?.into(),
            routes: routes.collect::<Result<_>>()?,
            proxy: proxy.map(Arc::new),
        })))
    }

    /// Replaces the configuration of `route`, or else the default one.
    pub(crate) fn replace(&self, route: Option<String>, tls: Tls) -> Result<()> {
        Roots::forget_system();
        let mut config = tls.into_config(if route.is_some() { 1 } else { MAX_RESUMABLE_HOSTS })?;
        config.client_auth_cert_resolver = Arc::new(NewResolver(config.client_auth_cert_resolver));
        let mut configs = self.0.write().unwrap_or_else(PoisonError::into_inner);
        let replaced = match route {
            Some(route) => configs.routes.insert(route, config.into()),
            None => Some(std::mem::replace(&mut configs.default, config.into())),
        };
        // The user's verifier may be dropped with it, which must not happen under the lock.
        drop((configs, replaced));
        Ok(())
    }

    pub(in crate::transport) fn get_config(&self, route: &str, peer: TlsPeer) -> Arc<ClientConfig> {
        self.read().select(route, peer).clone()
    }

    /// Whether `session`, or the one with a proxy that carries it, has a replaced configuration.
    pub(in crate::transport) fn is_outdated(&self, route: &str, session: &TlsSession) -> bool {
        let configs = self.read();
        (session.list_layers())
            .any(|layer| !Arc::ptr_eq(layer.config(), configs.select(route, layer.peer())))
    }

    fn read(&self) -> RwLockReadGuard<'_, Configs> {
        self.0.read().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Configs {
    fn select(&self, route: &str, peer: TlsPeer) -> &Arc<ClientConfig> {
        match peer {
            TlsPeer::Origin => self.routes.get(split_pool_key(route).0),
            TlsPeer::Proxy => self.proxy.as_ref(),
        }
        .unwrap_or(&self.default)
    }
}

/// The same resolver at another address. rustls resumes a session only under the resolver that
/// made it, so this also forgets the sessions in a store that `Tls::from_config` brings back.
#[derive(Debug)]
struct NewResolver(Arc<dyn ResolvesClientCert>);

impl ResolvesClientCert for NewResolver {
    fn resolve(&self, roots: &[&[u8]], schemes: &[SignatureScheme]) -> Option<Arc<CertifiedKey>> {
        self.0.resolve(roots, schemes)
    }

    fn only_raw_public_keys(&self) -> bool {
        self.0.only_raw_public_keys()
    }

    fn has_certs(&self) -> bool {
        self.0.has_certs()
    }
}
