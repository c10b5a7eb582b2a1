//! The origin's loop. It spins, so that it outruns every client and none pays to wake it.

use std::cmp::Reverse;
use std::collections::{BTreeSet, BinaryHeap};
use std::net::Shutdown;
use std::os::fd::{AsRawFd, FromRawFd};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};
use std::{io, thread};

use anyhow::{Context, Result};
use bytes::Bytes;
use io_uring::{cqueue, squeue};
use rustls::{ServerConfig, ServerConnection};
use slab::Slab;
use socket2::Socket;

use super::script::Script;
use super::session::Session;
use super::spinning::Controls;
use crate::ring::Ring;

// A token is a listener's or a connection's key, shifted past one of these.
const ACCEPT: u64 = 0;
const RECEIVE: u64 = 1;
const SEND: u64 = 2;

fn token(key: usize, operation: u64) -> u64 {
    (key as u64) << 2 | operation
}

pub struct Server {
    // Declared first, so that it is closed before the bytes being sent are freed.
    ring: Ring,
    listeners: Vec<Socket>,
    used_listeners: BTreeSet<usize>,
    connections: Slab<Connection>,
    delayed: BinaryHeap<Reverse<(Instant, Packet)>>,
    script: Script,
    tls: Option<Arc<ServerConfig>>,
    controls: Arc<Controls>,
}

/// Stays in its slot until nothing in the ring or the delay queue refers to it.
struct Connection {
    socket: Socket,
    route: usize,
    session: Session,
    sending: Option<Bytes>,
    is_receiving: bool,
    is_delayed: bool,
    closes_when_sent: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Packet {
    key: usize,
    response: usize,
    index: usize,
}

impl Server {
    pub fn new(
        listeners: Vec<Socket>,
        script: Script,
        tls: Option<Arc<ServerConfig>>,
        controls: Arc<Controls>,
    ) -> Result<Server> {
        // The odd sizes keep the buffers' first lines in different cache sets.
        let has_large_receives = *script.upload_lengths.end() > 4096 || script.workload.http2;
        let ring = if has_large_receives { Ring::new(64, 65_600) } else { Ring::new(1024, 4672) };
        let ring = ring.context("the origin needs io_uring, from Linux 6.1")?;
        let (used_listeners, connections, delayed) = Default::default();
        Ok(Server { ring, listeners, used_listeners, connections, delayed, script, tls, controls })
    }

    pub fn run(mut self) -> Result<()> {
        for (route, listener) in self.listeners.iter().enumerate() {
            self.ring.accept(listener.as_raw_fd(), token(route, ACCEPT))?;
        }
        let mut completions = Vec::new();
        while !self.controls.is_stopped.load(Relaxed) {
            if !self.controls.is_awake.load(Relaxed) {
                thread::park();
            }
            self.ring.poll(&mut completions)?;
            for completion in completions.drain(..) {
                let key = (completion.user_data() >> 2) as usize;
                match completion.user_data() & 3 {
                    ACCEPT => self.on_accept(key, &completion)?,
                    RECEIVE => self.on_receive(key, &completion)?,
                    _ => self.on_send(key)?,
                }
            }
            while let Some(&Reverse((due, packet))) = self.delayed.peek()
                && due <= Instant::now()
            {
                self.delayed.pop();
                self.connections[packet.key].is_delayed = false;
                self.write(packet)?;
                self.advance(packet.key)?;
            }
        }
        Ok(())
    }

    fn on_accept(&mut self, route: usize, completion: &cqueue::Entry) -> Result<()> {
        let fd = completion.result();
        if fd < 0 {
            return Err(io::Error::from_raw_os_error(-fd)).context("accepting a connection");
        }
        // SAFETY: the kernel has just made this descriptor, and nothing else owns it.
        let socket = unsafe { Socket::from_raw_fd(fd) };
        if self.used_listeners.insert(route) {
            self.controls.used_listener_count.fetch_add(1, Relaxed);
        }
        let tls = self.tls.clone().map(ServerConnection::new).transpose()?;
        let key = self.connections.insert(Connection {
            socket,
            route,
            session: Session::new(tls.map(Box::new), self.script.workload.http2),
            sending: None,
            is_receiving: true,
            is_delayed: false,
            closes_when_sent: false,
        });
        if !cqueue::more(completion.flags()) {
            self.ring.accept(self.listeners[route].as_raw_fd(), token(route, ACCEPT))?;
        }
        Ok(self.ring.receive(fd, token(key, RECEIVE))?)
    }

    fn on_receive(&mut self, key: usize, completion: &cqueue::Entry) -> Result<()> {
        let connection = &mut self.connections[key];
        let read = |bytes: &[u8]| connection.session.receive(bytes, &self.script);
        let response = self.ring.consume(completion, read).transpose()?.flatten();
        if !cqueue::more(completion.flags()) {
            connection.is_receiving =
                completion.result() > 0 || completion.result() == -libc::ENOBUFS;
            if connection.is_receiving {
                self.ring.receive(connection.socket.as_raw_fd(), token(key, RECEIVE))?;
            }
        }
        if let Some(response) = response {
            self.schedule(Packet { key, response, index: 0 })?;
        }
        self.advance(key)
    }

    fn on_send(&mut self, key: usize) -> Result<()> {
        self.connections[key].sending = None;
        self.advance(key)
    }

    fn schedule(&mut self, packet: Packet) -> Result<()> {
        let connection = &mut self.connections[packet.key];
        let delay = match connection.route {
            0 => Duration::from_micros(self.controls.first_route_delay_us.load(Relaxed)),
            _ => self.script.workload.delay,
        };
        let delay = delay + Duration::from_micros(self.controls.extra_delay_us.load(Relaxed));
        if delay.is_zero() {
            return self.write(packet);
        }
        connection.is_delayed = true;
        self.delayed.push(Reverse((Instant::now() + delay, packet)));
        Ok(())
    }

    fn write(&mut self, packet: Packet) -> Result<()> {
        let connection = &mut self.connections[packet.key];
        let packets = &self.script.responses[packet.response];
        let is_last = packet.index + 1 == packets.len();
        connection.closes_when_sent = is_last && self.script.workload.close;
        connection.session.write(packets[packet.index].clone());
        if !is_last {
            return self.schedule(Packet { index: packet.index + 1, ..packet });
        }
        self.controls.responses.fetch_add(1, Relaxed);
        Ok(())
    }

    /// Starts the connection's next send, or ends the connection if it has nothing left to do.
    fn advance(&mut self, key: usize) -> Result<()> {
        let connection = &mut self.connections[key];
        if connection.sending.is_some() {
            return Ok(());
        }
        let response_count = connection.session.queue_http2_frames(&self.script);
        if response_count > 0 {
            self.controls.responses.fetch_add(response_count, Relaxed);
        }
        connection.sending = connection.session.take_output(connection.closes_when_sent)?;
        if let Some(bytes) = &connection.sending {
            let fd = connection.socket.as_raw_fd();
            // SAFETY: `sending` holds the bytes until the send's completion.
            unsafe { self.ring.send(fd, bytes, token(key, SEND), squeue::Flags::empty())? };
        } else if !connection.is_receiving && !connection.is_delayed {
            self.connections.remove(key);
        } else if std::mem::take(&mut connection.closes_when_sent) {
            // This fails only if the client has already gone.
            let _ = connection.socket.shutdown(Shutdown::Write);
        }
        Ok(())
    }
}
