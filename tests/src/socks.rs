//! A real SOCKS5 server.

use std::net::SocketAddr;

use crate::Port;
use crate::daemon::Daemon;

/// A running microsocks, which stops when this is dropped.
pub struct Microsocks {
    _daemon: Daemon,
    port: Port,
}

impl Microsocks {
    /// Starts microsocks with further `arguments`.
    ///
    /// Without microsocks this reports a skip and returns `None`, or panics if `CI` is set.
    pub fn start(arguments: &[&str]) -> Option<Self> {
        let port = Port::reserve();
        let number = port.addr().port().to_string();
        let arguments = [&["-i", "127.0.0.1", "-p", &number], arguments].concat();
        Some(Self { _daemon: Daemon::start("microsocks", arguments, "", &[&port])?, port })
    }

    /// The address.
    pub fn addr(&self) -> SocketAddr {
        self.port.addr()
    }
}
