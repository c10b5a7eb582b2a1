//! Socket I/O behind one completion-shaped interface. Nothing above knows which driver runs.

mod alarms;
mod epoll;
mod outgoing;
mod reader;
#[allow(unsafe_code)]
mod ring;
#[cfg(test)]
mod simulated;
mod socket;
#[allow(unsafe_code)]
mod sockopt;
mod write_queue;

use std::io;
use std::os::fd::{OwnedFd, RawFd};
use std::sync::Arc;
use std::time::Duration;

use socket2::{SockAddr, Socket};

use ringfetch_pool::ConnectionId;

use crate::Driver;
use crate::config::SocketOptions;
use crate::stats::Activity;
pub(crate) use outgoing::{MAX_WRITE_SIZE, Outgoing};
pub(crate) use ring::{explain_refusal, probe as probe_ring};
#[cfg(test)]
pub(crate) use simulated::SimulatedDriver;
pub(crate) use socket::{DirectCalls, SendQueue};

/// Sets up `driver` for the calling thread. A write to the eventfd `doorbell` ends its wait.
pub(crate) fn open(driver: Driver, doorbell: Arc<OwnedFd>) -> io::Result<Box<dyn SocketIo>> {
    Ok(match driver {
        Driver::Epoll => Box::new(epoll::Epoll::new(&doorbell)?),
        Driver::Auto | Driver::IoUring => Box::new(ring::Ring::new(doorbell)?),
    })
}

/// A socket that a driver owns. After `close` or `Detached`, no event names it again.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct SocketId(u32);

impl SocketId {
    fn index(self) -> usize {
        self.0 as usize
    }
}

pub(crate) trait SocketIo {
    /// Begins an attempt to connect. `Connected` follows.
    fn connect(
        &mut self,
        to: &SockAddr,
        options: &SocketOptions,
        owner: ConnectionId,
    ) -> io::Result<SocketId> {
        self.add(socket::start_connecting(to, options)?, false, owner)
    }

    /// Takes over a socket, whose events will name `owner`. Once connected, it keeps receiving.
    fn add(&mut self, socket: Socket, connected: bool, owner: ConnectionId)
    -> io::Result<SocketId>;

    fn socket(&self, id: SocketId) -> &dyn DirectCalls;

    /// Whether bytes or an end may have arrived before the last `poll` that no event tells of yet.
    fn is_behind(&self, id: SocketId) -> bool;

    /// Writes all of `data`. The next send must wait for `Sent`.
    fn send(&mut self, id: SocketId, data: Outgoing);

    /// Stops or resumes receiving. Bytes that were already on their way still arrive.
    fn set_paused(&mut self, id: SocketId, paused: bool);

    /// Ends the connection before it returns. The descriptor goes once the kernel is done with it.
    fn close(&mut self, id: SocketId);

    /// Gives up a socket that is not sending. `Detached` follows.
    fn detach(&mut self, id: SocketId);

    /// Starts the queued operations and gathers events, waiting up to `timeout` for the first.
    fn poll(&mut self, timeout: Duration);

    /// Whether input can wait in the kernel without waking this thread, and none has to be read now.
    fn can_defer_input(&self) -> bool;

    /// Starts the queued operations and gathers their events, but leaves input in the kernel.
    fn submit(&mut self);

    fn next_event(&mut self) -> Option<(ConnectionId, SocketId, Event)>;

    /// Reads a socket, which must follow its `Readable` at once. The result is `Appended` if the
    /// bytes went to `destination`, and otherwise `Received` or `Ended`.
    fn read(&mut self, id: SocketId, destination: Option<Destination<'_>>) -> Option<Event>;

    /// Takes back the buffer of a `Received`, before the next `poll`.
    fn recycle(&mut self, chunk: Chunk);

    /// Whether `poll` has nothing to do but wait.
    fn is_settled(&mut self) -> bool;

    /// Prepares for a wait outside the driver, and returns the descriptor that becomes readable
    /// on an event or after `timeout`. This resets the doorbell, so only a later write counts.
    fn wait_elsewhere(&mut self, _timeout: Duration) -> RawFd {
        unreachable!("only glommio's executor waits outside the driver, and only on io_uring")
    }

    fn activity(&self) -> Activity;
}

pub(crate) enum Event {
    Connected(io::Result<()>),
    /// Part of a send was written.
    Progress,
    /// A send is complete, and its buffer is free.
    Sent(Vec<u8>),
    SendFailed {
        error: io::Error,
        wrote_any: bool,
    },
    Received(Chunk),
    /// The socket may have input, for [`SocketIo::read`].
    Readable,
    /// This many bytes were received into a [`Destination`].
    Appended(usize),
    /// Nothing more will be received: the peer has closed, or the connection has failed.
    Ended(io::Result<()>),
    Detached(Socket),
}

/// A buffer that the next `limit` bytes of input belong in. Its spare capacity is at least that.
pub(crate) struct Destination<'a> {
    pub(crate) buffer: &'a mut Vec<u8>,
    pub(crate) limit: usize,
}

/// Received bytes, in a buffer on loan from the driver.
pub(crate) struct Chunk {
    buffer: Vec<u8>,
    /// Its id in the ring of provided buffers, if it came from there.
    id: Option<u16>,
}

impl Chunk {
    pub(crate) fn bytes(&self) -> &[u8] {
        &self.buffer
    }

    pub(crate) fn capacity(&self) -> usize {
        self.buffer.capacity()
    }

    /// Keeps the bytes, and gives the driver `replacement` in place of their buffer.
    pub(crate) fn exchange(&mut self, replacement: &mut Vec<u8>) {
        std::mem::swap(&mut self.buffer, replacement);
    }
}
