//! Reaching a route: names, addresses, proxies and TLS. The result is a byte stream.

mod connect_to;
mod connector;
mod dial;
mod dial_limit;
mod dns;
mod event;
mod family;
mod lookups;
mod overrides;
mod pool_key;
mod proxy;
mod race;
mod routing;
mod sockets;
mod stream;
mod tls;
mod tunnel;

pub(crate) use connect_to::ConnectTo;
pub(crate) use connector::Connector;
pub(crate) use dial::{DialProgress, Established};
pub(crate) use dial_limit::DialLimit;
pub use dns::Resolve;
pub(crate) use dns::{Dns, DnsService, SystemResolver};
pub(crate) use event::{ConnectorEvent, DialEvent};
pub use family::AddressFamily;
pub(crate) use overrides::{AddressOverrides, PortScope};
pub(crate) use pool_key::{build_pool_key, list_pool_keys};
pub use proxy::{NoProxy, Proxy};
pub(crate) use proxy::{ProxyRule, proxies_of_environment};
pub(crate) use routing::{HttpVersions, Routing};
pub(crate) use sockets::Sockets;
pub(crate) use stream::Transport;
pub(crate) use tls::TlsConfigs;
pub use tls::{Tls, TlsVersion};
