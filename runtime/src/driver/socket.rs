//! Socket calls that never block, and are the same for every driver.

use std::io;
use std::mem::MaybeUninit;
use std::net::SocketAddr;
use std::time::Duration;

use socket2::{SockAddr, Socket, TcpKeepalive, Type};

use super::sockopt;
use crate::config::SocketOptions;

/// Between unanswered keepalive probes. `TCP_USER_TIMEOUT` decides when to give up.
const PROBE_INTERVAL: Duration = Duration::from_secs(5);
const MAX_UNSENT: u32 = 512 << 10;

/// Opens a socket, which becomes writable when the attempt to connect has ended.
pub(super) fn start_connecting(address: &SockAddr, options: &SocketOptions) -> io::Result<Socket> {
    let socket = Socket::new(address.domain(), Type::STREAM.nonblocking(), None)?;
    if !address.is_unix() {
        socket.set_tcp_nodelay(true)?;
        if let Some(padded) = &options.interface {
            socket.bind_device(Some(padded)).map_err(|cause| {
                let name = String::from_utf8_lossy(padded);
                let message = format!("{cause} (interface = {})", name.trim_end_matches('\0'));
                io::Error::new(cause.kind(), message)
            })?;
        }
        if let Some(local) = options.local_address {
            sockopt::defer_port_choice(&socket)?;
            socket.bind(&SocketAddr::new(local, 0).into()).map_err(|cause| {
                io::Error::new(cause.kind(), format!("{cause} (local_address = {local})"))
            })?;
        }
    }
    match socket.connect(address) {
        Err(error) if is_out_of_ports(&error, address) => {
            Err(io::Error::new(io::ErrorKind::AddrInUse, error))
        }
        Err(error) if error.raw_os_error() != Some(libc::EINPROGRESS) => Err(error),
        _ => Ok(socket),
    }
}

/// `EADDRNOTAVAIL` also means that the host has no source address for the destination. A UDP
/// `connect`, which sends nothing and has its own ports, fails only in that case.
fn is_out_of_ports(error: &io::Error, address: &SockAddr) -> bool {
    error.raw_os_error() == Some(libc::EADDRNOTAVAIL)
        && Socket::new(address.domain(), Type::DGRAM, None)
            .is_ok_and(|probe| probe.connect(address).is_ok())
}

/// What the engine does with a socket itself, between the driver's operations.
pub(crate) trait DirectCalls {
    /// For a connected TCP socket: any earlier, `TCP_USER_TIMEOUT` would cut `connect_timeout` short.
    fn keep_alive(&self, options: &SocketOptions) -> io::Result<()>;

    /// Sets `TCP_USER_TIMEOUT`, or turns it off.
    fn give_up_after(&self, timeout: Option<Duration>) -> io::Result<()>;

    /// Keeps the kernel from taking megabytes at once. A slow server would then be reading long after
    /// the last send had completed, and that would pass for silence.
    fn limit_unsent(&self);

    /// Resets the connection ahead of closing the socket, so that the kernel does not go on sending a
    /// request that has been given up.
    fn discard_unsent(&self);

    /// Whether the socket is open and has nothing to read.
    fn is_quiet(&self) -> bool;

    /// `None` if the kernel does not report it, as for a Unix socket.
    fn get_send_queue(&self) -> Option<SendQueue> {
        None
    }

    /// Writes what fits of bytes that need not arrive.
    fn send_once(&self, bytes: &[u8]);

    /// Sends a FIN after what the kernel holds. An error would also end the next receive.
    fn shut_down_output(&self);
}

impl DirectCalls for Socket {
    fn keep_alive(&self, options: &SocketOptions) -> io::Result<()> {
        if let Some(idle) = options.keepalive {
            let interval = PROBE_INTERVAL.min(idle);
            self.set_tcp_keepalive(&TcpKeepalive::new().with_time(idle).with_interval(interval))?;
        }
        self.give_up_after(options.user_timeout)
    }

    fn give_up_after(&self, timeout: Option<Duration>) -> io::Result<()> {
        let longest = Duration::from_millis(i32::MAX as u64);
        self.set_tcp_user_timeout(timeout.map(|timeout| timeout.min(longest)))
    }

    fn limit_unsent(&self) {
        let _ = self.set_tcp_notsent_lowat(MAX_UNSENT);
    }

    fn discard_unsent(&self) {
        // Disconnecting sends the reset now, and no FIN before it, even while io_uring holds the
        // socket open. A FIN would leave the socket in TIME_WAIT. Unix sockets refuse the call.
        if rustix::net::connect_unspec(self).is_err() {
            let _ = self.set_linger(Some(Duration::ZERO));
        }
    }

    fn is_quiet(&self) -> bool {
        let peeked = self.peek(&mut [MaybeUninit::uninit()]);
        peeked.is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock)
    }

    fn get_send_queue(&self) -> Option<SendQueue> {
        // Retransmissions move only the first of these, and window probes only the second.
        let info = sockopt::get_tcp_info(self).ok()?;
        let idle_time =
            Duration::from_millis(info.tcpi_last_data_sent.max(info.tcpi_last_ack_recv).into());
        Some(SendQueue { idle_time, unsent_count: info.tcpi_notsent_bytes.into() })
    }

    fn send_once(&self, bytes: &[u8]) {
        let _ = self.send_with_flags(bytes, libc::MSG_NOSIGNAL);
    }

    fn shut_down_output(&self) {
        let _ = self.shutdown(std::net::Shutdown::Write);
    }
}

/// How the attempt to connect ended, given whether polling reported an error or a hang-up.
pub(super) fn connect_result(socket: &Socket, troubled: bool) -> io::Result<()> {
    match troubled {
        true => socket.take_error()?.map_or(Ok(()), Err),
        false => Ok(()),
    }
}

/// The state of a TCP socket's send queue.
pub(crate) struct SendQueue {
    /// How long ago the kernel last sent data that the peer acknowledged.
    pub(crate) idle_time: Duration,
    pub(crate) unsent_count: u64,
}
