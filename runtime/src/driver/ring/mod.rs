//! The io_uring driver: batched sends, and one multishot receive or poll for each socket.
//!
//! A socket's slot, with its descriptor and the bytes being sent, lives until the last completion
//! of its last operation. So a late completion never finds its slot reused.

mod buffers;
mod ledger;
mod message;
mod mode;
mod operations;
mod queue;
#[cfg(test)]
mod tests;

use std::io;
use std::net::Shutdown;
use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::sync::Arc;
use std::time::Duration;

use io_uring::types::{Fd, Timespec};
use io_uring::{cqueue, opcode};
use slab::Slab;
use socket2::Socket;

use ringfetch_pool::ConnectionId;

use super::alarms::Alarms;
use super::reader::{ReadState, Reader};
use super::write_queue::WriteQueue;
use super::{Activity, Chunk, Destination, DirectCalls, Event, Outgoing, SocketId, SocketIo};
use buffers::Buffers;
use ledger::Ledger;
use message::Message;
use mode::ReceiveMode;
use operations::{CONNECT, DOORBELL, READY, RECEIVE, SEND, TIMER, WATCH, tokens};
use queue::Queue;
pub(crate) use queue::{explain_refusal, probe};

pub(super) struct Ring {
    // Declared first, so that the ring is closed before anything that it refers to is freed.
    queue: Queue,
    buffers: Buffers,
    reader: Reader,
    writes: WriteQueue,
    sockets: Slab<Entry>,
    /// The operations on sockets, by token.
    ledger: Ledger,
    completions: Vec<cqueue::Entry>,
    next_completion: usize,
    /// Counts calls of `poll`.
    turn: u32,
    /// The sockets that have received in this turn, or have found no buffer.
    receivers: usize,
    /// Sockets being detached that have no operation left to wait for.
    detached: Vec<SocketId>,
    doorbell: Arc<OwnedFd>,
    /// The kernel writes to the doorbell on each event, for a wait outside the driver.
    is_waiting_elsewhere: bool,
    timer: Box<Timespec>,
    alarms: Alarms,
}

struct Entry {
    socket: Socket,
    owner: ConnectionId,
    outgoing: Option<Outgoing>,
    message: Option<Box<Message>>,
    connecting: bool,
    receiving: bool,
    /// A multishot poll reports input, in place of the multishot receive.
    polling: bool,
    watching: bool,
    mode: ReceiveMode,
    input: ReadState,
    /// The last turn in which it was counted among the receivers.
    counted_in: u32,
    /// The last turn in which its receive ended, perhaps with something left to read.
    stopped_in: Option<u32>,
    state: State,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    Open,
    Paused,
    Detaching,
    Closing,
}

impl Entry {
    fn is_in_kernel(&self) -> bool {
        self.connecting
            || self.receiving
            || self.polling
            || self.watching
            || self.outgoing.is_some()
    }
}

impl Ring {
    pub(super) fn new(doorbell: Arc<OwnedFd>) -> io::Result<Self> {
        let mut queue = Queue::new()?;
        queue.register_signal(&doorbell)?;
        // SAFETY: `drop` waits for the last completion of every receive.
        let buffers = unsafe { Buffers::register(&queue.ring)? };
        let mut ring = Self {
            queue,
            buffers,
            reader: Reader::default(),
            writes: WriteQueue::default(),
            sockets: Slab::new(),
            ledger: Ledger::new("operation"),
            completions: Vec::new(),
            next_completion: 0,
            turn: 0,
            receivers: 0,
            detached: Vec::new(),
            doorbell,
            is_waiting_elsewhere: false,
            timer: Box::default(),
            alarms: Alarms::default(),
        };
        ring.watch_doorbell();
        Ok(ring)
    }

    /// A multishot poll completes on each write, so the eventfd need not be read.
    fn watch_doorbell(&mut self) {
        let poll = opcode::PollAdd::new(Fd(self.doorbell.as_raw_fd()), libc::POLLIN as u32);
        // SAFETY: the descriptor outlives the ring.
        unsafe { self.queue.push(&poll.multi(true).build().user_data(DOORBELL)) };
    }

    /// The only way in which a slot, with its descriptor and its send buffer, is given up.
    fn free(&mut self, id: SocketId) -> Entry {
        self.ledger.assert_returned(tokens(id));
        self.sockets.remove(id.index())
    }

    fn remove_handled_completions(&mut self) {
        self.completions.drain(..std::mem::take(&mut self.next_completion));
    }

    fn next_readable(&mut self) -> Option<(ConnectionId, SocketId, Event)> {
        loop {
            let id = self.reader.pop()?;
            if let Some(entry) = self.sockets.get_mut(id.index())
                && std::mem::take(&mut entry.input.is_queued)
                && entry.input.is_readable
                && entry.state == State::Open
            {
                return Some((entry.owner, id, Event::Readable));
            }
        }
    }

    fn set_alarm(&mut self, timeout: Duration) {
        if let Some(timeout) = self.alarms.needed_for(timeout) {
            *self.timer = timeout.into();
            let timer = opcode::Timeout::new(&*self.timer).build().user_data(TIMER);
            // SAFETY: the box outlives the ring, and the kernel copies the time on submission.
            unsafe { self.queue.push(&timer) };
        }
    }
}

impl SocketIo for Ring {
    fn add(
        &mut self,
        socket: Socket,
        connected: bool,
        owner: ConnectionId,
    ) -> io::Result<SocketId> {
        let entry = Entry {
            socket,
            owner,
            outgoing: None,
            message: None,
            connecting: false,
            receiving: false,
            polling: false,
            watching: false,
            mode: ReceiveMode::default(),
            input: ReadState::default(),
            counted_in: self.turn,
            stopped_in: None,
            state: State::Open,
        };
        let id = SocketId(self.sockets.insert(entry) as u32);
        if connected {
            self.begin(id);
        } else {
            self.await_connection(id);
        }
        Ok(id)
    }

    fn socket(&self, id: SocketId) -> &dyn DirectCalls {
        &self.sockets[id.index()].socket
    }

    fn is_behind(&self, id: SocketId) -> bool {
        let entry = &self.sockets[id.index()];
        entry.stopped_in == Some(self.turn) || !entry.watching || entry.input.is_readable
    }

    fn send(&mut self, id: SocketId, data: Outgoing) {
        self.reader.handle_send(id, &mut self.sockets[id.index()].input);
        self.write_if_admitted(id, data);
    }

    fn set_paused(&mut self, id: SocketId, paused: bool) {
        let entry = &mut self.sockets[id.index()];
        entry.state = if paused { State::Paused } else { State::Open };
        self.reader.enqueue(id, &mut entry.input);
        if paused && entry.receiving {
            self.cancel(id, RECEIVE);
        }
        self.receive(id);
    }

    fn close(&mut self, id: SocketId) {
        let entry = &mut self.sockets[id.index()];
        if entry.outgoing.is_some() || self.writes.remove(id) {
            entry.socket.discard_unsent();
        }
        // Closing the descriptor would send no FIN while an operation holds the socket.
        let _ = entry.socket.shutdown(Shutdown::Both);
        entry.state = State::Closing;
        self.detached.retain(|&other| other != id);
        let pending = [
            (CONNECT, entry.connecting),
            (SEND, entry.outgoing.is_some()),
            (RECEIVE, entry.receiving),
            (READY, entry.polling),
            (WATCH, entry.watching),
        ];
        if !entry.is_in_kernel() {
            self.free(id);
        }
        for (operation, _) in pending.into_iter().filter(|&(_, pending)| pending) {
            self.cancel(id, operation);
        }
    }

    fn detach(&mut self, id: SocketId) {
        let entry = &mut self.sockets[id.index()];
        entry.state = State::Detaching;
        if !entry.is_in_kernel() {
            return self.detached.push(id);
        }
        let input = if entry.polling { READY } else { RECEIVE };
        self.cancel(id, input);
        self.cancel(id, WATCH);
    }

    fn poll(&mut self, timeout: Duration) {
        self.remove_handled_completions();
        (self.turn, self.receivers) = (self.turn.wrapping_add(1), 0);
        self.reader.begin_iteration();
        self.writes.begin_iteration();
        while let Some((id, data)) = self.writes.pop() {
            self.write(id, data);
        }
        if std::mem::take(&mut self.is_waiting_elsewhere) {
            self.queue.set_signalling(false);
        }
        if timeout.is_zero() {
            self.queue.flush();
        } else {
            self.set_alarm(timeout);
            self.queue.wait();
        }
        self.queue.reap(&mut self.completions, self.sockets.len());
    }

    fn can_defer_input(&self) -> bool {
        self.queue.defers_work() && self.reader.is_empty() && self.writes.is_empty()
    }

    fn submit(&mut self) {
        self.remove_handled_completions();
        self.queue.submit(&mut self.completions);
    }

    fn next_event(&mut self) -> Option<(ConnectionId, SocketId, Event)> {
        while let Some(completion) = self.completions.get(self.next_completion).cloned() {
            self.next_completion += 1;
            if let event @ Some(_) = self.complete(&completion) {
                return event;
            }
        }
        let Some(id) = self.detached.pop() else { return self.next_readable() };
        let entry = self.free(id);
        Some((entry.owner, id, Event::Detached(entry.socket)))
    }

    fn read(&mut self, id: SocketId, destination: Option<Destination<'_>>) -> Option<Event> {
        let entry = &mut self.sockets[id.index()];
        let event = self.reader.read(id, &entry.socket, &mut entry.input, destination)?;
        if entry.mode.handle_read(entry.input.is_bulk) {
            // The receive that replaces the poll takes whatever is left.
            (entry.input.is_readable, entry.stopped_in) = (false, Some(self.turn));
            self.cancel(id, READY);
        }
        Some(event)
    }

    fn recycle(&mut self, chunk: Chunk) {
        match chunk.id {
            Some(id) => self.buffers.give_back(id, chunk.buffer),
            None => self.reader.recycle(chunk.buffer),
        }
    }

    fn is_settled(&mut self) -> bool {
        self.next_completion == self.completions.len()
            && self.queue.is_empty()
            && self.detached.is_empty()
            && self.reader.is_empty()
            && self.writes.is_empty()
    }

    /// Deferred work does not make the ring's descriptor readable, but it does signal an eventfd.
    fn wait_elsewhere(&mut self, timeout: Duration) -> RawFd {
        self.set_alarm(timeout);
        self.is_waiting_elsewhere = true;
        // Otherwise each signal would be an event, and cause the next signal. The poll is armed
        // again when its last completion is handled.
        self.cancel_token(DOORBELL);
        self.queue.flush();
        self.queue.reap(&mut self.completions, self.sockets.len());
        let _ = rustix::io::read(&*self.doorbell, &mut [0; 8]);
        self.queue.set_signalling(true);
        self.queue.reap(&mut self.completions, self.sockets.len());
        if self.completions[self.next_completion..]
            .iter()
            .any(|entry| entry.user_data() != DOORBELL)
        {
            let _ = rustix::io::write(&*self.doorbell, &1u64.to_ne_bytes());
        }
        self.doorbell.as_raw_fd()
    }

    fn activity(&self) -> Activity {
        self.queue.activity
    }
}

impl Drop for Ring {
    fn drop(&mut self) {
        let open = self.sockets.iter().filter(|(_, entry)| entry.state != State::Closing);
        let open: Vec<usize> = open.map(|(index, _)| index).collect();
        open.into_iter().for_each(|index| self.close(SocketId(index as u32)));
        while self.next_event().is_some() || !self.sockets.is_empty() {
            self.poll(Duration::from_millis(10));
        }
        self.ledger.assert_returned(..);
    }
}
