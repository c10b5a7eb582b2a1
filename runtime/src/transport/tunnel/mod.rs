//! The exchange with a proxy after which it relays bytes to and from the destination.

mod connect;
mod socks;

use url::Url;

use super::Proxy;
use super::proxy::ProxyProtocol;
use crate::Result;
use connect::ConnectExchange;
use socks::SocksExchange;

pub(super) enum Tunnel {
    Connect(ConnectExchange),
    Socks(SocksExchange),
}

impl Tunnel {
    /// A tunnel to the host and port of `destination`.
    pub(super) fn new(proxy: &Proxy, destination: &Url) -> Result<Box<Self>> {
        Ok(Box::new(match proxy.server().protocol {
            ProxyProtocol::Http => Self::Connect(ConnectExchange::new(proxy, destination)?),
            ProxyProtocol::Socks { version, .. } => {
                Self::Socks(SocksExchange::new(version, proxy.credentials.as_ref(), destination)?)
            }
        }))
    }

    /// Appends what is due to be sent to the proxy.
    pub(super) fn poll_transmit(&mut self, output: &mut Vec<u8>) {
        output.append(match self {
            Self::Connect(exchange) => &mut exchange.output,
            Self::Socks(exchange) => &mut exchange.output,
        });
    }

    /// Reads the proxy's replies. Once the tunnel is open, returns the bytes that followed them.
    pub(super) fn handle_input(&mut self, input: &[u8]) -> Result<Option<Vec<u8>>> {
        match self {
            Self::Connect(exchange) => exchange.handle_input(input),
            Self::Socks(exchange) => exchange.handle_input(input),
        }
    }

    /// Whether a SOCKS proxy has said that it could not connect to the destination.
    pub(super) fn has_destination_failed(&self) -> bool {
        matches!(self, Self::Socks(exchange) if exchange.has_destination_failed())
    }
}
