//! A connected socket as a stream of plaintext bytes.

use std::net::SocketAddr;
use std::time::Duration;
use std::{io, mem};

use bytes::Bytes;
use ringfetch_pool::ConnectionId;
use socket2::Socket;

use super::Sockets;
use super::routing::ALPN_HTTP2;
use super::tls::{TlsPeer, TlsSession};
use crate::driver::{DirectCalls, MAX_WRITE_SIZE, Outgoing, SendQueue, SocketId};
use crate::{PeerCertificate, Result, TlsInfo};

/// How much of a body is encrypted for one send.
const TLS_BATCH_SIZE: usize = 256 << 10;

/// A socket and its TLS state. It has at most one send in progress.
pub(crate) struct Transport {
    socket: SocketId,
    tls: Option<Box<TlsSession>>,
    /// `None` for a Unix socket, which has no TCP options.
    peer: Option<SocketAddr>,
    send_state: SendState,
    is_paused: bool,
    user_timeout: Option<Duration>,
    has_unsent_limit: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum SendState {
    Idle,
    InProgress,
    /// A response may still be waiting to be read.
    Failed {
        is_reset: bool,
    },
    /// The socket is moving to another shard, which sends any pending TLS records.
    Detached,
}

impl Transport {
    pub(super) fn new(
        socket: SocketId,
        peer: Option<SocketAddr>,
        user_timeout: Option<Duration>,
    ) -> Self {
        Self {
            socket,
            tls: None,
            peer,
            send_state: SendState::Idle,
            is_paused: false,
            user_timeout,
            has_unsent_limit: false,
        }
    }

    pub(super) fn has_socket(&self, socket: SocketId) -> bool {
        self.socket == socket
    }

    /// Starts TLS, inside the session with a proxy if there is one.
    pub(super) fn start_tls(&mut self, mut tls: Box<TlsSession>) {
        tls.set_outer(self.tls.take());
        self.tls = Some(tls);
    }

    /// The innermost TLS session.
    pub(super) fn tls(&self) -> Option<&TlsSession> {
        self.tls.as_deref()
    }

    pub(super) fn has_origin_tls(&self) -> bool {
        self.get_origin_tls().is_some()
    }

    pub(super) fn is_handshaking(&self) -> bool {
        self.tls.as_ref().is_some_and(|tls| tls.is_handshaking())
    }

    /// Whether ALPN chose HTTP/2, or `None` without TLS to the origin.
    pub(super) fn has_negotiated_http2(&self) -> Option<bool> {
        Some(self.get_origin_tls()?.get_alpn_protocol() == Some(ALPN_HTTP2))
    }

    pub(crate) fn peer(&self) -> Option<SocketAddr> {
        self.peer
    }

    pub(crate) fn get_tls_info(&self) -> Option<TlsInfo> {
        self.get_origin_tls()?.get_info()
    }

    pub(crate) fn copy_peer_certificate(&self) -> Option<PeerCertificate> {
        Some(PeerCertificate(self.get_origin_tls()?.get_peer_certificate()?.into()))
    }

    fn get_origin_tls(&self) -> Option<&TlsSession> {
        self.tls().filter(|tls| tls.peer() == TlsPeer::Origin)
    }

    #[inline]
    pub(crate) fn is_encrypted(&self) -> bool {
        self.tls.is_some()
    }

    /// Whether TLS `close_notify` has arrived.
    #[inline]
    pub(crate) fn has_close_notify(&self) -> bool {
        self.tls.as_ref().is_some_and(|tls| tls.peer_has_closed())
    }

    /// Whether a send has consumed the error of a reset, so that the receive reports a clean close.
    pub(crate) fn was_reset(&self) -> bool {
        self.send_state == SendState::Failed { is_reset: true }
    }

    #[inline]
    pub(crate) fn can_send(&self) -> bool {
        self.send_state == SendState::Idle
    }

    /// Whether TLS has records of its own to send.
    #[inline]
    pub(crate) fn has_output(&self) -> bool {
        self.tls.as_ref().is_some_and(|tls| tls.has_output())
    }

    /// The most body bytes that one [`send`](Self::send) should get.
    #[inline]
    pub(crate) fn get_send_limit(&self) -> usize {
        if self.is_encrypted() { TLS_BATCH_SIZE } else { MAX_WRITE_SIZE }
    }

    /// Sends `buffer` and then `body`, after any pending TLS records. All of these may be empty.
    #[inline]
    pub(crate) fn send(
        &mut self,
        sockets: &mut Sockets,
        mut buffer: Vec<u8>,
        mut body: Vec<Bytes>,
    ) -> io::Result<()> {
        if let Some(tls) = &mut self.tls {
            tls.encrypt(&buffer)?;
            body.drain(..).try_for_each(|piece| tls.encrypt(&piece))?;
            buffer.clear();
            tls.output(&mut buffer);
        }
        if buffer.is_empty() && body.is_empty() {
            sockets.recycle_buffer(buffer);
        } else {
            self.send_state = SendState::InProgress;
            sockets.driver.send(self.socket, Outgoing::new(buffer, body));
        }
        Ok(())
    }

    #[inline]
    pub(crate) fn handle_sent(&mut self, sockets: &mut Sockets, buffer: Vec<u8>) {
        sockets.recycle_buffer(buffer);
        self.send_state = SendState::Idle;
    }

    pub(crate) fn handle_send_failed(&mut self, cause: &io::Error) {
        self.send_state = SendState::Failed { is_reset: cause.raw_os_error() != Some(libc::EPIPE) };
    }

    /// Passes the plaintext of `input` to `consume`, until that returns false.
    #[inline]
    pub(crate) fn handle_input(
        &mut self,
        input: &[u8],
        mut consume: impl FnMut(&[u8]) -> bool,
    ) -> Result<()> {
        match &mut self.tls {
            Some(tls) => tls.decrypt(input, consume),
            None => {
                consume(input);
                Ok(())
            }
        }
    }

    #[inline]
    pub(crate) fn is_paused(&self) -> bool {
        self.is_paused
    }

    pub(crate) fn set_paused(&mut self, sockets: &mut Sockets, is_paused: bool) {
        if mem::replace(&mut self.is_paused, is_paused) != is_paused {
            sockets.driver.set_paused(self.socket, is_paused);
        }
    }

    /// Whether input or a close may have arrived that the driver has not reported.
    #[inline]
    pub(crate) fn may_have_unreported_input(&self, sockets: &Sockets) -> bool {
        sockets.driver.is_behind(self.socket)
    }

    /// Checks with a system call that the socket is open and has nothing to read.
    pub(crate) fn is_quiet(&self, sockets: &Sockets) -> bool {
        sockets.driver.socket(self.socket).is_quiet()
    }

    pub(crate) fn get_send_queue(&self, sockets: &Sockets) -> Option<SendQueue> {
        sockets.driver.socket(self.socket).get_send_queue()
    }

    pub(crate) fn limit_unsent_bytes(&mut self, sockets: &Sockets) {
        if self.peer.is_some() && !mem::replace(&mut self.has_unsent_limit, true) {
            sockets.driver.socket(self.socket).limit_unsent();
        }
    }

    #[inline]
    pub(crate) fn user_timeout(&self) -> Option<Duration> {
        self.user_timeout
    }

    /// Sets `TCP_USER_TIMEOUT`, with a system call only if it changes.
    #[inline]
    pub(crate) fn set_user_timeout(&mut self, sockets: &Sockets, timeout: Option<Duration>) {
        if mem::replace(&mut self.user_timeout, timeout) != timeout && self.peer.is_some() {
            // The same call succeeded when the socket connected.
            let _ = sockets.driver.socket(self.socket).give_up_after(timeout);
        }
    }

    /// Tells the peer that nothing more will be sent, by TLS `close_notify` or else by a FIN.
    pub(crate) fn half_close(&mut self, sockets: &mut Sockets) -> io::Result<()> {
        match &mut self.tls {
            Some(tls) => tls.queue_close_notify(),
            None => sockets.driver.socket(self.socket).shut_down_output(),
        }
        if self.can_send() { self.send(sockets, Vec::new(), Vec::new()) } else { Ok(()) }
    }

    /// Asks the driver for the socket. Returns false if a send is in progress.
    pub(crate) fn start_detach(&mut self, sockets: &mut Sockets) -> bool {
        let can_detach = self.can_send();
        if can_detach {
            self.send_state = SendState::Detached;
            sockets.driver.detach(self.socket);
        }
        can_detach
    }

    /// Registers the detached `socket` with another shard's driver.
    pub(crate) fn attach(
        &mut self,
        sockets: &mut Sockets,
        socket: Socket,
        id: ConnectionId,
    ) -> io::Result<()> {
        // No driver was watching it in transit.
        if !socket.is_quiet() {
            return Err(io::ErrorKind::ConnectionReset.into());
        }
        self.socket = sockets.driver.add(socket, true, id)?;
        self.send_state = SendState::Idle;
        Ok(())
    }

    /// Closes the socket after `last_bytes`. With `resets`, the kernel does not go on sending what it
    /// holds.
    pub(crate) fn close(mut self, sockets: &mut Sockets, mut last_bytes: Vec<u8>, resets: bool) {
        if let Some(tls) = &mut self.tls {
            let _ = tls.encrypt(&last_bytes);
            last_bytes = tls.farewell();
        }
        if self.can_send() && !last_bytes.is_empty() {
            // Send them and TLS `close_notify` once, without blocking, and ignore errors.
            sockets.driver.socket(self.socket).send_once(&last_bytes);
        }
        if resets {
            sockets.driver.socket(self.socket).discard_unsent();
        }
        sockets.driver.close(self.socket);
    }
}
