//! A reserved loopback port, before anything serves on it.

use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::sync::Arc;

use rustls::{ServerConfig, ServerConnection};
use socket2::{Domain, SockFilter, SockRef, Socket, Type};

use crate::{Conn, Server, authority};

/// A bound port, which refuses connections until it is served. The kernel assigns it to no other
/// socket while it is held or for its first minute, so a client that outlives its server cannot reach
/// another test's. Another program can bind it by number.
pub struct Port {
    pub(crate) socket: Socket,
    tls: Option<Arc<ServerConfig>>,
    pub(crate) http2_settings: Vec<(u16, u32)>,
}

impl Port {
    /// A free port on 127.0.0.1.
    pub fn reserve() -> Self {
        Self::at((Ipv4Addr::LOCALHOST, 0).into()).expect("a free loopback port")
    }

    /// Free ports with one number, on 127.0.0.1, 127.0.0.2 and so on.
    pub fn reserve_replicas<const N: usize>() -> [Self; N] {
        let try_reserve = || {
            let first = Self::reserve();
            let number = first.addr().port();
            let others =
                (2..=N as u8).map(|host| Self::at(([127, 0, 0, host], number).into()).ok());
            [Some(first)].into_iter().chain(others).collect::<Option<Vec<_>>>()?.try_into().ok()
        };
        std::iter::repeat_with(try_reserve).flatten().next().unwrap()
    }

    /// A port at a loopback address of the caller's choice.
    pub fn at(address: SocketAddr) -> std::io::Result<Self> {
        assert!(address.ip().is_loopback());
        Self::bind(leave_in_time_wait(address)?)
    }

    pub(crate) fn bind(address: SocketAddr) -> std::io::Result<Self> {
        let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
        socket.set_reuse_address(true)?;
        socket.bind(&address.into())?;
        Ok(Self { socket, tls: None, http2_settings: Vec::new() })
    }

    /// Serves TLS, with a certificate from [`authority`].
    pub fn tls(self) -> Self {
        match crate::is_http2_preferred() {
            true => self.tls_with_http2(),
            false => {
                self.tls_with(authority().server_identity().server_config(rustls::ALL_VERSIONS))
            }
        }
    }

    /// Like [`Port::tls`], and ALPN prefers HTTP/2.
    pub fn tls_with_http2(self) -> Self {
        self.tls_with(authority().server_identity().build_http2_server_config())
    }

    /// Serves TLS with these settings.
    pub fn tls_with(self, config: ServerConfig) -> Self {
        Self { tls: Some(Arc::new(config)), ..self }
    }

    /// Adds to the SETTINGS that a [`Conn`] sends to a client that speaks HTTP/2.
    pub fn http2_setting(mut self, id: u16, value: u32) -> Self {
        self.http2_settings.push((id, value));
        self
    }

    /// Gives connections small socket buffers, so that reads and writes are partial.
    pub fn small_buffers(self) -> Self {
        self.socket.set_tcp_mss(1400).unwrap();
        self.socket.set_recv_buffer_size(8192).unwrap();
        self.socket.set_send_buffer_size(8192).unwrap();
        self
    }

    /// Drops every packet, so that a connect neither succeeds nor fails.
    pub fn drop_packets(self) -> Self {
        drop_all_packets(SockRef::from(&self.socket));
        self.socket.listen(1).unwrap();
        self
    }

    /// Ends the effect of [`Port::drop_packets`].
    pub fn accept_packets(self) -> Self {
        self.socket.detach_filter().unwrap();
        self
    }

    /// The address.
    pub fn addr(&self) -> SocketAddr {
        self.socket.local_addr().unwrap().as_socket().unwrap()
    }

    /// The URL of `path` here.
    pub fn url(&self, path: &str) -> String {
        format!("{}://{}{path}", self.scheme(), self.addr())
    }

    /// The URL of `path` here, by a name. Each name is a route of its own to a client.
    pub fn url_as(&self, host: &str, path: &str) -> String {
        format!("{}://{host}:{}{path}", self.scheme(), self.addr().port())
    }

    /// A listener for a server of the caller's own. The port stays reserved after it is dropped.
    pub fn bind_listener(&self) -> TcpListener {
        let listener = TcpListener::bind(self.addr()).unwrap();
        SockRef::from(&listener).listen(4096).unwrap();
        listener
    }

    /// The server's side of a new connection, if this port serves TLS.
    pub fn tls_session(&self) -> Option<ServerConnection> {
        self.tls.clone().map(|config| ServerConnection::new(config).unwrap())
    }

    /// Runs `script` on a thread of its own for each connection, which closes when it returns.
    pub fn serve(self, script: impl Fn(&mut Conn) + Send + Sync + 'static) -> Server {
        Server::spawn(self, script)
    }

    fn scheme(&self) -> &'static str {
        if self.tls.is_some() { "https" } else { "http" }
    }
}

/// Takes a port, connects it to itself and closes it. Linux then keeps it out of the ephemeral
/// ports for a minute, and lets only a socket with `SO_REUSEADDR` bind it by number.
fn leave_in_time_wait(address: SocketAddr) -> std::io::Result<SocketAddr> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    socket.bind(&address.into())?;
    // After the bind, which must fail if the port is in use.
    socket.set_reuse_address(true)?;
    let bound = socket.local_addr()?;
    socket.connect(&bound)?;
    Ok(bound.as_socket().expect("an IP address"))
}

pub(crate) fn drop_all_packets(socket: SockRef<'_>) {
    const BPF_RET: u16 = 0x06;
    socket.attach_filter(&[SockFilter::new(BPF_RET, 0, 0, 0)]).unwrap();
}

#[cfg(test)]
mod tests {
    use std::io::ErrorKind;

    use super::*;

    #[test]
    fn a_port_is_not_free_once_its_server_has_gone() {
        let address = Server::standard().addr();
        assert_eq!(Port::at(address).err().map(|error| error.kind()), Some(ErrorKind::AddrInUse));
    }
}
