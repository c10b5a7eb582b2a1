//! An open connection: a transport and the session that runs on it.
//!
//! Whether it is leased, idle or closing is recorded only in the pool.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use ringfetch_pool::{ConnectionId, RequestId, Time};
use socket2::Socket;

use super::chunk_sink::ChunkSink;
use crate::config::Config;
use crate::driver::{Chunk, Destination, Event};
use crate::message::BodyMemory;
use crate::protocol::{Session, StreamKey, Transmit};
use crate::request::{Assignment, RequestTable};
use crate::timings::DialTimes;
use crate::transport::{Established, Sockets, Transport};
use crate::{CloseReason, ConnectionInfo, Error, ErrorKind, PeerCertificate};

pub(super) struct Connection {
    pub(super) transport: Transport,
    pub(super) session: Session,
    /// Slots that go back to the pool once the iteration's events have been handled.
    pub(super) pending_releases: u32,
    /// It is on the list of connections to flush at the end of the iteration.
    pub(super) is_flush_scheduled: bool,
    /// It was dialled for one upgrade request, and serves no other.
    pub(super) is_exclusive: bool,
    info: ConnectionInfo,
    /// Present only with `tls_info`.
    peer_certificate: Option<PeerCertificate>,
    dial_times: DialTimes,
    /// Its `TCP_USER_TIMEOUT` is lengthened for an upload.
    is_uploading: bool,
    /// How long it had been idle before its lease, if nothing has arrived since.
    silent_idle_time: Option<Duration>,
    last_activity: Time,
    idle_until: Time,
    lifetime_ends: Time,
}

/// A connection in transit between shards.
pub(crate) struct MovedConnection {
    pub(super) socket: Socket,
    pub(super) connection: Box<Connection>,
}

impl Connection {
    pub(super) fn new(
        established: Established,
        id: u64,
        config: &Config,
        memory: &Arc<BodyMemory>,
        requests: &mut RequestTable,
        now: Time,
    ) -> Self {
        let Established { transport, times, is_http2, forward_proxy, early_input, is_for_upgrade } =
            established;
        // The jitter keeps connections that were opened together from all ending together.
        let lifetime = config.max_lifetime - config.max_lifetime / 1000 * fastrand::u32(..100);
        let mut session = match is_http2 {
            true => Session::new_http2(config, memory.clone()),
            false => Session::new_http1(forward_proxy),
        };
        session.handle_input(&early_input, &mut ChunkSink::new(requests, None), now);
        Self {
            session,
            pending_releases: 0,
            is_flush_scheduled: false,
            is_exclusive: is_for_upgrade,
            info: ConnectionInfo { id, request_count: 0, tls: transport.get_tls_info() },
            peer_certificate: config.tls_info.then(|| transport.copy_peer_certificate()).flatten(),
            dial_times: times,
            is_uploading: false,
            silent_idle_time: None,
            last_activity: now,
            idle_until: now + config.idle_timeout,
            lifetime_ends: times.dns + lifetime,
            transport,
        }
    }

    #[inline]
    pub(super) fn is_used(&self) -> bool {
        self.info.request_count > 0
    }

    /// When it must close if it stays idle.
    #[inline]
    pub(super) fn get_expiry(&self) -> Time {
        self.idle_until.min(self.lifetime_ends)
    }

    pub(super) fn get_expiry_reason(&self) -> CloseReason {
        if self.lifetime_ends < self.idle_until { CloseReason::Lifetime } else { CloseReason::Idle }
    }

    pub(super) fn get_inactive_time(&self, now: Time) -> Duration {
        now - self.last_activity
    }

    /// Whether it was idle for at least `duration` before its lease, and has been silent since.
    pub(super) fn is_silent_after_idling(&self, duration: Duration) -> bool {
        self.silent_idle_time.is_some_and(|idle_time| idle_time >= duration)
    }

    /// Whether a close or unexpected bytes have arrived that no event has reported. A multiplexed
    /// session can receive frames at any time, so unread bytes say nothing about it.
    #[inline]
    pub(super) fn is_stale(&self, config: &Config, sockets: &Sockets, now: Time) -> bool {
        !self.session.is_multiplexed()
            && self.is_reused(now)
            && (self.get_inactive_time(now) > config.validate_after_inactivity
                || self.transport.may_have_unreported_input(sockets))
            && !self.transport.is_quiet(sockets)
    }

    /// Opens a stream for `request`, and returns whether the connection was open before it was needed.
    #[inline]
    pub(super) fn open_stream(
        &mut self,
        id: ConnectionId,
        request: RequestId,
        requests: &mut RequestTable,
        sockets: &Sockets,
        now: Time,
    ) -> bool {
        let is_reused = self.is_reused(now);
        self.silent_idle_time = is_reused.then(|| self.get_inactive_time(now));
        self.last_activity = now;
        self.info.request_count += 1;

        let (is_upload, mut user_timeout) = requests.get_socket_needs(request);
        if !self.session.is_multiplexed() {
            self.is_uploading = is_upload;
        } else if self.session.get_stream_count() > 0 {
            // Another stream may need the longer value, or none.
            let values = user_timeout.zip(self.transport.user_timeout());
            user_timeout = values.map(|(own, current)| own.max(current));
        }
        if is_upload {
            self.transport.limit_unsent_bytes(sockets);
        }
        self.transport.set_user_timeout(sockets, user_timeout);

        let assignment = Assignment {
            connection: id,
            key: self.session.open_stream(request),
            info: self.info,
            peer: self.transport.peer(),
            dial_times: (!is_reused).then_some(self.dial_times),
        };
        requests.handle_assigned(request, &assignment);
        if let Some(certificate) = &self.peer_certificate {
            requests.attach_certificate(request, certificate);
        }
        is_reused
    }

    /// Prepares for the next request, and returns whether the connection is still usable.
    #[inline]
    pub(super) fn handle_slot_freed(
        &mut self,
        keep_alive: Option<Duration>,
        config: &Config,
        sockets: &mut Sockets,
        now: Time,
    ) -> bool {
        // The server's timer started first, and a request needs time to reach it.
        let subtract_margin = |timeout: Duration| timeout - Duration::from_secs(1).min(timeout / 2);
        let server_timeout = keep_alive.map_or(Duration::MAX, subtract_margin);
        (self.last_activity, self.idle_until) =
            (now, now + config.idle_timeout.min(server_timeout));
        if std::mem::take(&mut self.is_uploading) {
            self.transport.set_user_timeout(sockets, config.socket.user_timeout);
        }
        if self.transport.is_paused() {
            // No receive was armed to report a close.
            if !self.transport.is_quiet(sockets) {
                return false;
            }
            self.transport.set_paused(sockets, false);
        }
        true
    }

    /// The default `TCP_USER_TIMEOUT` would end a connection whose peer only applies backpressure.
    pub(super) fn handle_upgraded(&mut self, config: &Config, sockets: &Sockets) {
        let timeout = config.socket.user_timeout.filter(|_| config.socket.user_timeout_is_set);
        self.transport.set_user_timeout(sockets, timeout);
    }

    pub(super) fn half_close(&mut self, requests: &mut RequestTable, sockets: &mut Sockets) {
        if let Err(cause) = self.transport.half_close(sockets) {
            self.handle_send_failed(cause, true, requests);
        }
    }

    /// The response's own buffer, if the next input can be read straight into it.
    pub(super) fn get_destination<'a>(
        &self,
        requests: &'a mut RequestTable,
    ) -> Option<Destination<'a>> {
        let (request, length) =
            self.session.get_unframed_input().filter(|_| !self.transport.is_encrypted())?;
        let buffer = requests.get_body_buffer(request)?;
        let limit = length.min((buffer.capacity() - buffer.len()) as u64) as usize;
        (limit > 0).then_some(Destination { buffer, limit })
    }

    /// Passes a driver's event through the transport to the session.
    #[inline]
    pub(super) fn handle_socket_event(
        &mut self,
        event: Event,
        requests: &mut RequestTable,
        sockets: &mut Sockets,
        now: Time,
    ) {
        match event {
            Event::Received(mut chunk) => {
                self.handle_received(&mut chunk, requests, now);
                sockets.driver.recycle(chunk);
            }
            Event::Appended(length) => self.handle_appended(length, requests, now),
            Event::Sent(buffer) => {
                self.transport.handle_sent(sockets, buffer);
                self.session.handle_sent(true, requests);
            }
            Event::Progress => {
                self.last_activity = now;
                self.session.handle_sent(false, requests);
            }
            Event::SendFailed { error, wrote_any } => {
                self.handle_send_failed(error, wrote_any, requests)
            }
            Event::Ended(result) => self.handle_ended(result, requests),
            Event::Connected(_) | Event::Detached(_) | Event::Readable => {}
        }
    }

    #[inline]
    pub(super) fn has_output(&self) -> bool {
        self.session.has_output() || self.transport.has_output()
    }

    /// How long ago the kernel last sent a part of the stream's body, or of what is queued before it.
    pub(super) fn get_upload_idle_time(
        &mut self,
        stream: StreamKey,
        sockets: &Sockets,
    ) -> Option<Duration> {
        let queue = self.transport.get_send_queue(sockets)?;
        self.session.check_send_progress(stream, queue.unsent_count).then_some(queue.idle_time)
    }

    pub(super) fn close(mut self, sockets: &mut Sockets, resets: bool) {
        let mut last_bytes = Vec::new();
        if !resets {
            self.session.write_close(&mut last_bytes);
        }
        self.transport.close(sockets, last_bytes, resets);
    }

    /// Sends whatever there is to send, unless a send is in progress.
    #[inline]
    pub(super) fn transmit(
        &mut self,
        requests: &mut RequestTable,
        sockets: &mut Sockets,
        now: Time,
    ) {
        if !self.transport.can_send() || !self.has_output() {
            return;
        }
        let (buffer, body_limit) = (sockets.take_buffer(), self.transport.get_send_limit());
        let mut output = Transmit { buffer, body: Vec::new(), body_limit };
        self.session.poll_transmit(requests, &mut output, now);
        if let Err(cause) = self.transport.send(sockets, output.buffer, output.body) {
            self.handle_send_failed(cause, false, requests);
        }
    }

    #[inline]
    fn is_reused(&self, now: Time) -> bool {
        self.is_used() || self.last_activity < now
    }

    #[inline]
    fn handle_received(&mut self, chunk: &mut Chunk, requests: &mut RequestTable, now: Time) {
        let mut has_plaintext = false;
        let mut sink = ChunkSink::new(requests, (!self.transport.is_encrypted()).then_some(chunk));
        let result = self.transport.handle_input(chunk.bytes(), |input| {
            has_plaintext = true;
            self.session.handle_input(input, &mut sink, now);
            true
        });
        if has_plaintext {
            (self.last_activity, self.silent_idle_time) = (now, None);
        } else {
            self.session.handle_partial_input();
        }
        if let Some(recipient) = sink.into_recipient() {
            recipient.take_chunk(chunk, requests);
        }
        match result {
            Err(error) => self.session.handle_error(error, CloseReason::Error),
            Ok(()) if self.transport.has_close_notify() => self.handle_ended(Ok(()), requests),
            Ok(()) => {}
        }
    }

    fn handle_appended(&mut self, length: usize, requests: &mut RequestTable, now: Time) {
        let Some((request, _)) = self.session.get_unframed_input() else { return };
        (self.last_activity, self.silent_idle_time) = (now, None);
        requests.handle_appended(request, length);
        self.session.skip_input(length, &mut ChunkSink::new(requests, None), now);
    }

    fn handle_send_failed(
        &mut self,
        cause: io::Error,
        has_written_any: bool,
        requests: &mut RequestTable,
    ) {
        self.transport.handle_send_failed(&cause);
        let has_peer_closed = matches!(cause.raw_os_error(), Some(libc::EPIPE | libc::ECONNRESET));
        if !(self.session.handle_send_failed(has_written_any) && has_peer_closed) {
            self.handle_io_error(Error::send_failed(cause));
        } else if let Some(request) = self.session.get_upgraded_request() {
            requests.handle_output_failed(request, Error::send_failed(cause));
        }
    }

    fn handle_ended(&mut self, mut result: io::Result<()>, requests: &mut RequestTable) {
        if result.is_ok() && self.transport.was_reset() {
            result = Err(io::Error::from_raw_os_error(libc::ECONNRESET));
        }
        if result.is_err() {
            return self.handle_io_error(Error::connection_ended(result));
        }
        let is_authentic = !self.transport.is_encrypted() || self.transport.has_close_notify();
        self.session.handle_end_of_input(is_authentic, requests);
    }

    fn handle_io_error(&mut self, error: Error) {
        if !error.is_silent_peer() {
            return self.session.handle_error(error, CloseReason::PeerClosed);
        }
        let message = "the peer stopped answering (tcp_user_timeout or tcp_keepalive)";
        let error = Error::new(ErrorKind::Timeout, message).with_source(error);
        self.session.handle_error(error, CloseReason::Unreachable);
    }
}
