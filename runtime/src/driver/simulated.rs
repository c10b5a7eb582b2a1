//! The one fake driver, over a simulated network. It panics if the engine breaks the contract of
//! `SocketIo`.
//!
//! The network's `FaultProfile` sets its behaviour. In the simulation it uses every freedom that the
//! contract allows. With `Ideal`, for the loom models and the engine's tests, it is deterministic,
//! and each `poll` also runs the servers.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::io;
use std::rc::Rc;
use std::time::Duration;

use slab::Slab;
use socket2::{SockAddr, Socket};

use ringfetch_pool::ConnectionId;

use super::{Activity, Chunk, Destination, DirectCalls, Event, Outgoing, SocketId, SocketIo};
use crate::config::SocketOptions;
use crate::simulation::{FaultProfile, Network, time, trace_event};

pub(crate) struct SimulatedDriver {
    network: Rc<RefCell<Network>>,
    profile: FaultProfile,
    shard: usize,
    sockets: Slab<Entry>,
    events: VecDeque<(SocketId, Event)>,
    buffer_size: usize,
    borrowed_chunk_count: usize,
    /// What the last `Readable` stands for.
    unread: Option<Chunk>,
    /// Blocks in a `poll` that has a timeout and no work.
    pub(crate) wait_for_wake: Box<dyn Fn()>,
}

struct Entry {
    network: Rc<RefCell<Network>>,
    connection_id: usize,
    owner: ConnectionId,
    state: State,
    paused: bool,
    outgoing: Option<Outgoing>,
    /// From `send` until the engine is given its last event.
    is_sending: bool,
    /// Completions that have not been reaped. Each direction keeps its order.
    sent: VecDeque<Event>,
    received: VecDeque<Event>,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    Connecting,
    Receiving,
    Ended,
    Detaching,
}

impl SimulatedDriver {
    pub(crate) fn new(network: Rc<RefCell<Network>>, shard: usize) -> Self {
        let profile = network.borrow().profile;
        Self {
            network,
            profile,
            shard,
            sockets: Slab::new(),
            events: VecDeque::new(),
            buffer_size: profile.pick_or(&[16, 128], 16) << 10,
            borrowed_chunk_count: 0,
            unread: None,
            wait_for_wake: Box::new(|| unreachable!("the simulator polls without a timeout")),
        }
    }

    /// The servers that the next `poll` runs. With jitter, the simulator schedules them instead.
    fn get_servers_to_run(&self) -> Vec<usize> {
        match self.profile {
            FaultProfile::Ideal => self.network.borrow().get_ready_servers().collect(),
            _ => Vec::new(),
        }
    }

    fn next_detached(&mut self) -> Option<(ConnectionId, SocketId, Event)> {
        let is_free = |entry: &Entry| entry.state == State::Detaching && entry.received.is_empty();
        let (id, _) = self.sockets.iter().find(|(_, entry)| is_free(entry))?;
        let Entry { owner, connection_id, .. } = self.sockets.remove(id);
        let socket = self.network.borrow_mut().begin_transfer(connection_id);
        Some((owner, SocketId(id as u32), Event::Detached(socket)))
    }

    fn insert(&mut self, connection_id: usize, owner: ConnectionId, state: State) -> SocketId {
        let entry = Entry {
            network: self.network.clone(),
            connection_id,
            owner,
            state,
            paused: false,
            outgoing: None,
            is_sending: false,
            sent: VecDeque::new(),
            received: VecDeque::new(),
        };
        SocketId(self.sockets.insert(entry) as u32)
    }
}

impl Entry {
    fn has_work(&self) -> bool {
        let connection = &self.network.borrow()[self.connection_id];
        let can_progress = match self.state {
            State::Connecting => connection.connects_at <= time::now(),
            State::Receiving => !self.paused && connection.is_readable(),
            State::Detaching => true,
            State::Ended => false,
        };
        let can_write = self.outgoing.is_some() && connection.is_writable();
        can_progress || can_write || !self.sent.is_empty() || !self.received.is_empty()
    }

    fn write(&mut self) {
        let connection = &mut self.network.borrow_mut()[self.connection_id];
        let Some(mut data) = self.outgoing.take_if(|_| connection.is_writable()) else { return };
        let written = connection.write(data.get_first_slice());
        trace_event!("write", "connection {}: {written:?}", self.connection_id);
        self.sent.push_back(match written {
            Err(error) => data.into_failure(error),
            Ok(length) if data.advance(length) => Event::Sent(data.buffer),
            Ok(_) => {
                trace_event!("short write", "connection {}", self.connection_id);
                self.outgoing = Some(data);
                Event::Progress
            }
        });
    }

    /// Completes the connect, or receives while `buffers` is above zero.
    fn receive(&mut self, buffers: &mut usize, buffer_size: usize) {
        let connection = &mut self.network.borrow_mut()[self.connection_id];
        if self.state == State::Connecting && connection.connects_at <= time::now() {
            self.state = State::Receiving;
            return self.received.push_back(Event::Connected(connection.take_error()));
        }
        while self.state == State::Receiving && !self.paused && connection.is_readable() {
            let Some(remaining) = buffers.checked_sub(1) else {
                return trace_event!("buffers exhausted", "connection {}", self.connection_id);
            };
            *buffers = remaining;
            self.received.push_back(match connection.read(buffer_size) {
                Ok(bytes) if !bytes.is_empty() => {
                    Event::Received(Chunk::from_bytes(&bytes, buffer_size))
                }
                end => {
                    self.state = State::Ended;
                    Event::Ended(end.map(drop))
                }
            });
        }
    }

    /// One completion of either direction, unless there is none or it is late.
    fn reap(&mut self, profile: FaultProfile) -> Option<Event> {
        // A send that took the socket's error has completed before a receive finds none.
        let has_failed = self.sent.iter().any(|event| matches!(event, Event::SendFailed { .. }));
        let end_waits = has_failed && matches!(self.received.front(), Some(Event::Ended(_)));
        let takes_send = end_waits
            || self.received.is_empty()
            || !self.sent.is_empty() && profile.should_run_first();
        let queue = if takes_send { &mut self.sent } else { &mut self.received };
        if !queue.is_empty() && profile.should_reorder(8) {
            trace_event!("late completion", "connection {}", self.connection_id);
            return None;
        }
        let event = queue.pop_front()?;
        let connection = &mut self.network.borrow_mut()[self.connection_id];
        match &event {
            Event::Received(chunk) => connection.record_reported_bytes(chunk.bytes().len()),
            Event::Ended(_) => connection.record_reported_end(),
            _ => {}
        }
        Some(event)
    }
}

impl DirectCalls for Entry {
    fn keep_alive(&self, _: &SocketOptions) -> io::Result<()> {
        Ok(())
    }

    fn give_up_after(&self, _: Option<Duration>) -> io::Result<()> {
        Ok(())
    }

    fn limit_unsent(&self) {}

    fn discard_unsent(&self) {}

    fn shut_down_output(&self) {
        unreachable!("the simulation sends no upgrade request");
    }

    fn is_quiet(&self) -> bool {
        !self.network.borrow()[self.connection_id].is_readable()
    }

    fn send_once(&self, bytes: &[u8]) {
        assert!(!self.is_sending, "send_once is called during a send");
        let connection = &mut self.network.borrow_mut()[self.connection_id];
        let _ = (connection.is_writable() && !bytes.is_empty()).then(|| connection.write(bytes));
    }
}

impl SocketIo for SimulatedDriver {
    fn connect(
        &mut self,
        to: &SockAddr,
        _: &SocketOptions,
        owner: ConnectionId,
    ) -> io::Result<SocketId> {
        let port = to.as_socket().expect("an IP address").port();
        let connection = self.network.borrow_mut().connect(port, (self.shard, owner.0))?;
        Ok(self.insert(connection, owner, State::Connecting))
    }

    fn add(&mut self, socket: Socket, _: bool, owner: ConnectionId) -> io::Result<SocketId> {
        let connection = self.network.borrow_mut().finish_transfer(&socket, (self.shard, owner.0));
        let is_quiet = !self.network.borrow()[connection].is_readable();
        assert!(
            is_quiet,
            "connection {connection} is adopted although it became readable in transit"
        );
        Ok(self.insert(connection, owner, State::Receiving))
    }

    fn socket(&self, id: SocketId) -> &dyn DirectCalls {
        &self.sockets[id.index()]
    }

    fn is_behind(&self, id: SocketId) -> bool {
        self.network.borrow()[self.sockets[id.index()].connection_id].had_unread_input()
    }

    fn send(&mut self, id: SocketId, data: Outgoing) {
        let entry = &mut self.sockets[id.index()];
        assert!(!entry.is_sending, "a send begins before the last has ended");
        assert!(
            matches!(entry.state, State::Receiving | State::Ended),
            "a send on a socket that is not connected"
        );
        self.network.borrow_mut()[entry.connection_id].check_send(data.get_first_slice());
        (entry.outgoing, entry.is_sending) = (Some(data), true);
        // epoll writes at once, and the ring at the next poll.
        if self.profile.should_run_first() {
            entry.write();
        }
    }

    fn set_paused(&mut self, id: SocketId, paused: bool) {
        let entry = &mut self.sockets[id.index()];
        trace_event!(
            if paused { "paused" } else { "resumed" },
            "connection {}",
            entry.connection_id
        );
        entry.receive(&mut usize::from(paused && self.profile.should_reorder(2)), self.buffer_size);
        entry.paused = paused;
    }

    fn close(&mut self, id: SocketId) {
        let connection = self.sockets.remove(id.index()).connection_id;
        self.events.retain(|(other, _)| *other != id);
        self.network.borrow_mut().close(connection);
    }

    fn detach(&mut self, id: SocketId) {
        let entry = &mut self.sockets[id.index()];
        assert!(!entry.is_sending && !entry.paused, "a socket in use is detached");
        entry.receive(&mut usize::from(self.profile.should_reorder(2)), self.buffer_size);
        entry.state = State::Detaching;
    }

    fn poll(&mut self, timeout: Duration) {
        if !timeout.is_zero() && self.is_settled() {
            (self.wait_for_wake)();
        }
        for id in self.get_servers_to_run() {
            self.network.borrow_mut().run_server_step(id);
        }
        assert_eq!(
            self.borrowed_chunk_count, 0,
            "a receive buffer was not recycled before the next poll"
        );
        let mut buffers = self.profile.pick_or(&[0, 1, 2, 64, 64, 64], usize::MAX);
        let mut ids: Vec<usize> = self.sockets.iter().map(|(id, _)| id).collect();
        let is_random = self.profile != FaultProfile::Ideal;
        if is_random {
            fastrand::shuffle(&mut ids);
        }
        for &id in &ids {
            let entry = &mut self.sockets[id];
            let writes_first = self.profile.should_run_first();
            writes_first.then(|| entry.write());
            entry.receive(&mut buffers, self.buffer_size);
            self.network.borrow_mut()[entry.connection_id].record_unread_input();
            (!writes_first).then(|| entry.write());
        }
        while !ids.is_empty() {
            let index = if is_random { fastrand::usize(..ids.len()) } else { 0 };
            let (id, entry) = (SocketId(ids[index] as u32), &mut self.sockets[ids[index]]);
            match entry.reap(self.profile) {
                Some(event @ Event::Connected(_)) => {
                    // Nothing is received before the poll after this one.
                    self.events.push_back((id, event));
                    ids.swap_remove(index);
                }
                Some(event) => self.events.push_back((id, event)),
                None => drop(ids.swap_remove(index)),
            }
        }
    }

    fn next_event(&mut self) -> Option<(ConnectionId, SocketId, Event)> {
        let Some((id, event)) = self.events.pop_front() else { return self.next_detached() };
        let entry = &mut self.sockets[id.index()];
        let name = match &event {
            Event::Received(_) => {
                self.borrowed_chunk_count += 1;
                "received"
            }
            Event::Sent(_) | Event::SendFailed { .. } => {
                entry.is_sending = false;
                "send ended"
            }
            Event::Ended(_) => "ended",
            _ => "other",
        };
        trace_event!("event", "shard {}, connection {}: {name}", self.shard, entry.connection_id);
        let event = match event {
            Event::Received(chunk) if self.profile.should_reorder(2) => {
                self.unread = Some(chunk);
                Event::Readable
            }
            event => event,
        };
        Some((entry.owner, id, event))
    }

    fn read(&mut self, _: SocketId, destination: Option<Destination<'_>>) -> Option<Event> {
        let chunk = self.unread.take().expect("a read must follow `Readable`");
        let length = chunk.bytes().len();
        let Some(destination) = destination.filter(|destination| length <= destination.limit)
        else {
            return Some(Event::Received(chunk));
        };
        trace_event!("direct read", "{length} bytes");
        destination.buffer.extend_from_slice(chunk.bytes());
        self.recycle(chunk);
        Some(Event::Appended(length))
    }

    fn can_defer_input(&self) -> bool {
        false
    }

    fn submit(&mut self) {
        unreachable!("only a driver that defers input submits without polling")
    }

    fn recycle(&mut self, _: Chunk) {
        self.borrowed_chunk_count -= 1;
    }

    fn is_settled(&mut self) -> bool {
        !self.sockets.iter().any(|(_, entry)| entry.has_work())
            && self.get_servers_to_run().is_empty()
    }

    fn activity(&self) -> Activity {
        Activity::default()
    }
}

impl Chunk {
    fn from_bytes(bytes: &[u8], capacity: usize) -> Self {
        let mut buffer = Vec::with_capacity(capacity);
        buffer.extend_from_slice(bytes);
        Self { buffer, id: None }
    }
}
