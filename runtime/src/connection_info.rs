//! Which connection carried a request.

use std::net::SocketAddr;
use std::sync::Arc;

use rustls::{CipherSuite, ProtocolVersion};

/// The connection that carried a request. After a redirect or a retry, it is the last one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct ConnectionInfo {
    /// A number that no other connection of this client has.
    pub id: u64,
    /// How many requests the connection has carried, this one included.
    pub request_count: u64,
    /// The result of its TLS handshake, unless it is plain HTTP.
    pub tls: Option<TlsInfo>,
}

/// The result of a TLS handshake.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TlsInfo {
    /// The negotiated version.
    pub version: ProtocolVersion,
    /// The negotiated cipher suite.
    pub cipher_suite: CipherSuite,
    /// Whether the handshake resumed an earlier session.
    pub resumed: bool,
}

/// The address of the server that answered, or of the proxy, as an extension of an
/// [`http::Response`]. A response from a Unix socket has none.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RemoteAddr(pub SocketAddr);

/// The server's own certificate, in DER. With [`tls_info`](crate::ClientBuilder::tls_info), it is an
/// extension of each response that arrived over TLS.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PeerCertificate(pub Arc<[u8]>);
