use std::io::{self, BufRead, Read, Write};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use rustls::pki_types::ServerName;
use rustls::{ClientConfig, ClientConnection, InvalidMessage};
use url::{Host, Url};

use super::describe::describe_error;
use crate::error::BoxError;
use crate::{Error, ErrorDetail, ErrorKind, Result};

/// One connection's TLS state: ciphertext in, plaintext out, and the reverse. It does no I/O.
pub(crate) struct TlsSession {
    connection: ClientConnection,
    peer_has_closed: bool,
    /// A bad record has arrived, after which rustls takes no plaintext.
    has_failed: bool,
    /// The session with an `https://` proxy, which carries this one's records.
    outer: Option<Box<Self>>,
    peer: TlsPeer,
    config: Arc<ClientConfig>,
}

/// The other end of a TLS session.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum TlsPeer {
    Origin,
    Proxy,
}

impl TlsSession {
    pub(crate) fn new(
        config: Arc<ClientConfig>,
        peer: TlsPeer,
        url: &Url,
        alpn_protocols: Vec<Vec<u8>>,
    ) -> Result<Box<Self>> {
        let name = match url.host() {
            Some(Host::Ipv4(ip)) => ip.into(),
            Some(Host::Ipv6(ip)) => ip.into(),
            _ => {
                // A final dot matters to the resolver, but SNI and certificates have none.
                let host = url.host_str().unwrap_or_default().trim_end_matches('.');
                ServerName::try_from(host.to_owned()).map_err(|cause| peer.fail(cause))?
            }
        };
        let mut connection = calling_back(peer, || {
            ClientConnection::new_with_alpn(config.clone(), name, alpn_protocols)
        })?
        .map_err(|cause| peer.fail(describe_error(&cause)))?;
        // The engine bounds what it encrypts at a time.
        connection.set_buffer_limit(None);
        Ok(Box::new(Self {
            connection,
            peer_has_closed: false,
            has_failed: false,
            outer: None,
            peer,
            config,
        }))
    }

    pub(crate) fn set_outer(&mut self, outer: Option<Box<Self>>) {
        self.outer = outer;
    }

    /// This session, and then the one that carries it.
    pub(super) fn list_layers(&self) -> impl Iterator<Item = &Self> {
        std::iter::once(self).chain(self.outer.as_deref())
    }

    pub(crate) fn peer(&self) -> TlsPeer {
        self.peer
    }

    pub(super) fn config(&self) -> &Arc<ClientConfig> {
        &self.config
    }

    pub(crate) fn is_handshaking(&self) -> bool {
        self.connection.is_handshaking()
    }

    /// `None` until the handshake has negotiated these.
    pub(crate) fn get_info(&self) -> Option<crate::TlsInfo> {
        Some(crate::TlsInfo {
            version: self.connection.protocol_version()?,
            cipher_suite: self.connection.negotiated_cipher_suite()?.suite(),
            resumed: self.connection.handshake_kind()? == rustls::HandshakeKind::Resumed,
        })
    }

    pub(crate) fn get_peer_certificate(&self) -> Option<&[u8]> {
        Some(self.connection.peer_certificates()?.first()?)
    }

    pub(crate) fn get_alpn_protocol(&self) -> Option<&[u8]> {
        self.connection.alpn_protocol()
    }

    /// Whether close_notify has arrived.
    pub(crate) fn peer_has_closed(&self) -> bool {
        self.peer_has_closed
    }

    /// Decrypts all of `ciphertext` that forms whole records, and passes the plaintext on until
    /// `take` returns false.
    #[inline]
    pub(crate) fn decrypt(
        &mut self,
        ciphertext: &[u8],
        take: impl FnMut(&[u8]) -> bool,
    ) -> Result<()> {
        match self.outer {
            None => self.decrypt_layer(ciphertext, take),
            Some(_) => self.decrypt_both_layers(ciphertext, take),
        }
    }

    #[cold]
    fn decrypt_both_layers(
        &mut self,
        ciphertext: &[u8],
        mut take: impl FnMut(&[u8]) -> bool,
    ) -> Result<()> {
        let mut outer = self.outer.take().expect("the caller has checked");
        let (mut inner_result, mut takes_more) = (Ok(()), true);
        let outer_result = outer.decrypt_layer(ciphertext, |records| {
            inner_result = self.decrypt_layer(records, |plaintext| {
                takes_more = take(plaintext);
                takes_more
            });
            inner_result.is_ok() && takes_more
        });
        // The proxy's close_notify does not prove that the origin's data is complete.
        let is_cut_off = outer.peer_has_closed && !self.peer_has_closed;
        self.outer = Some(outer);
        inner_result.and(outer_result)?;
        match is_cut_off {
            true => Err(Error::new(ErrorKind::Io, "the proxy closed the tunnel")),
            false => Ok(()),
        }
    }

    fn decrypt_layer(
        &mut self,
        mut ciphertext: &[u8],
        mut take: impl FnMut(&[u8]) -> bool,
    ) -> Result<()> {
        while !ciphertext.is_empty() && !self.peer_has_closed {
            self.connection.read_tls(&mut ciphertext).map_err(|cause| self.peer.fail(cause))?;
            self.has_failed = true;
            let processed = calling_back(self.peer, || self.connection.process_new_packets())?;
            self.has_failed = processed.is_err();
            // Records before a bad one are sound, and may complete the response.
            let mut reader = self.connection.reader();
            while let Ok(plaintext @ [_, ..]) = reader.fill_buf() {
                let len = plaintext.len();
                if !take(plaintext) {
                    return Ok(());
                }
                reader.consume(len);
            }
            self.peer_has_closed =
                processed.map_err(|cause| self.explain(cause))?.peer_has_closed();
        }
        // rustls shrinks its record buffer only before a read, and an idle connection makes none.
        let _ = self.connection.read_tls(&mut NothingYet);
        Ok(())
    }

    fn explain(&self, cause: rustls::Error) -> Error {
        match cause {
            rustls::Error::InvalidMessage(InvalidMessage::InvalidContentType)
                if self.connection.protocol_version().is_none() =>
            {
                self.peer.fail("the server does not speak TLS; it may want http://")
            }
            rustls::Error::InvalidCertificate(_) => {
                self.peer.fail(describe_error(&cause)).with_detail(ErrorDetail::ServerCertificate)
            }
            cause => self.peer.fail(describe_error(&cause)),
        }
    }

    /// Fails once a TLS 1.2 session has used up its keys, which it cannot renew.
    pub(crate) fn encrypt(&mut self, plaintext: &[u8]) -> io::Result<()> {
        if self.has_failed {
            // The error from `decrypt` is about to end the connection, and says more.
            return Ok(());
        }
        let written = self.connection.writer().write_all(plaintext);
        written.map_err(|cause| io::Error::other(format!("the TLS keys are used up: {cause}")))
    }

    pub(crate) fn has_output(&self) -> bool {
        self.connection.wants_write()
    }

    /// Appends the records that are due to be sent.
    pub(crate) fn output(&mut self, out: &mut Vec<u8>) {
        let start = out.len();
        while self.connection.wants_write() {
            self.connection.write_tls(out).expect("a Vec takes every write");
        }
        if let Some(outer) = &mut self.outer {
            // If its keys are used up, rustls queues close_notify, which ends the connection.
            let _ = outer.encrypt(&out[start..]);
            out.truncate(start);
            outer.output(out);
        }
    }

    pub(crate) fn queue_close_notify(&mut self) {
        self.connection.send_close_notify();
    }

    /// The last records of a connection: the alert that explains a failure, or close_notify.
    pub(crate) fn farewell(&mut self) -> Vec<u8> {
        self.connection.send_close_notify();
        let mut records = Vec::new();
        self.output(&mut records);
        records.extend(self.outer.iter_mut().flat_map(|outer| outer.farewell()));
        records
    }
}

impl TlsPeer {
    fn fail(self, cause: impl Into<BoxError>) -> Error {
        let message = match self {
            Self::Origin => "TLS failed",
            Self::Proxy => "TLS to the proxy failed",
        };
        Error::new(ErrorKind::Tls, message).with_source(cause)
    }
}

/// Runs a call into rustls that may reach a user's verifier, signer or session store.
fn calling_back<T>(peer: TlsPeer, call: impl FnOnce() -> T) -> Result<T> {
    catch_unwind(AssertUnwindSafe(call))
        .map_err(|payload| peer.fail(Error::panicked("the TLS configuration", &*payload)))
}

/// A source with no bytes at present. An empty one would mean the end of the connection.
struct NothingYet;

impl Read for NothingYet {
    fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
        Err(io::ErrorKind::WouldBlock.into())
    }
}
