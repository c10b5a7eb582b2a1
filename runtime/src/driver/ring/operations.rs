//! The operations on a socket, and what their completions mean.

use std::io;
use std::mem;
use std::ops::Range;
use std::os::fd::AsRawFd;

use io_uring::types::Fd;
use io_uring::{cqueue, opcode, squeue};
use socket2::Domain;

use ringfetch_pool::ConnectionId;

use super::ledger::{Memory, NO_MEMORY, memory_of};
use super::message::Message;
use super::{ReceiveMode, Ring, State, buffers};
use crate::driver::socket::connect_result;
use crate::driver::{Event, MAX_WRITE_SIZE, Outgoing, SocketId, SocketIo};

/// An operation's token is its socket's index, shifted, and one of these.
pub(super) const CONNECT: u64 = 0;
pub(super) const SEND: u64 = 1;
pub(super) const RECEIVE: u64 = 2;
const CANCEL: u64 = 3;
pub(super) const DOORBELL: u64 = 4;
pub(super) const TIMER: u64 = 5;
pub(super) const WATCH: u64 = 6;
pub(super) const READY: u64 = 7;
const OPERATION_BITS: u32 = 3;

fn token(id: SocketId, operation: u64) -> u64 {
    u64::from(id.0) << OPERATION_BITS | operation
}

/// Those of every operation on a socket.
pub(super) fn tokens(id: SocketId) -> Range<u64> {
    token(id, 0)..token(id, 0) + (1 << OPERATION_BITS)
}

fn os_error(result: i32) -> io::Error {
    io::Error::from_raw_os_error(-result)
}

fn is_troubled(poll_result: i32) -> bool {
    poll_result > 0 && poll_result & i32::from(libc::POLLERR | libc::POLLHUP) != 0
}

impl Ring {
    /// # Safety
    ///
    /// The slot must be marked so that it stays, with `memory`, until the last completion.
    #[inline]
    unsafe fn start(&mut self, id: SocketId, operation: u64, entry: squeue::Entry, memory: Memory) {
        self.ledger.lend(token(id, operation), memory);
        // SAFETY: the slot holds the descriptor, and the rest is the caller's promise.
        unsafe { self.queue.push(&entry.user_data(token(id, operation))) };
    }

    /// `connect` has been called already, so the kernel holds no address of ours.
    pub(super) fn await_connection(&mut self, id: SocketId) {
        let entry = &mut self.sockets[id.index()];
        entry.connecting = true;
        let poll = opcode::PollAdd::new(Fd(entry.socket.as_raw_fd()), libc::POLLOUT as u32);
        // SAFETY: `connecting` keeps the slot.
        unsafe { self.start(id, CONNECT, poll.build(), NO_MEMORY) };
    }

    /// Starts receiving on a connected socket, and watches for its end. A multishot receive stops
    /// once it has emptied the socket, and so can miss an end that came behind the bytes.
    pub(super) fn begin(&mut self, id: SocketId) {
        self.receive(id);
        let entry = &mut self.sockets[id.index()];
        if entry.state == State::Open {
            entry.watching = true;
            let ends = (libc::POLLERR | libc::POLLRDHUP) as u32;
            let poll = opcode::PollAdd::new(Fd(entry.socket.as_raw_fd()), ends);
            // SAFETY: `watching` keeps the slot.
            unsafe { self.start(id, WATCH, poll.build(), NO_MEMORY) };
        }
    }

    /// Arms the multishot receive or poll if the last one has ended, unless the socket is paused.
    #[inline]
    pub(super) fn receive(&mut self, id: SocketId) {
        let entry = &mut self.sockets[id.index()];
        if entry.receiving || entry.polling || entry.state != State::Open {
            return;
        }
        let fd = Fd(entry.socket.as_raw_fd());
        let (operation, submission) = if entry.mode.is_multishot() {
            entry.receiving = true;
            (RECEIVE, opcode::RecvMulti::new(fd, buffers::GROUP).build())
        } else {
            entry.polling = true;
            (READY, opcode::PollAdd::new(fd, libc::POLLIN as u32).multi(true).build())
        };
        // SAFETY: `receiving` or `polling` keeps the slot.
        unsafe { self.start(id, operation, submission, NO_MEMORY) };
    }

    #[inline]
    pub(super) fn write_if_admitted(&mut self, id: SocketId, data: Outgoing) {
        self.writes.admit(id, data).into_iter().for_each(|data| self.write(id, data));
    }

    pub(super) fn write(&mut self, id: SocketId, data: Outgoing) {
        let entry = &mut self.sockets[id.index()];
        assert!(entry.outgoing.is_none(), "the kernel still holds the last send's buffer");
        let (data, fd) = (entry.outgoing.insert(data), Fd(entry.socket.as_raw_fd()));
        let first = data.get_first_slice();
        let send = if let Some(bytes) = data.get_contiguous_write(MAX_WRITE_SIZE) {
            opcode::Send::new(fd, bytes.as_ptr(), bytes.len() as u32)
                .flags(libc::MSG_NOSIGNAL)
                .build()
        } else {
            let message = entry.message.insert(Message::new(data.list_slices(MAX_WRITE_SIZE)));
            opcode::SendMsg::new(fd, &message.header).flags(libc::MSG_NOSIGNAL as u32).build()
        };
        let memory = memory_of(first);
        // SAFETY: `outgoing` keeps the slot. Its bytes and `message` are on the heap and left alone.
        unsafe { self.start(id, SEND, send, memory) };
    }

    /// The kernel takes entries in order, so this cannot hit a later operation with the same token.
    pub(super) fn cancel(&mut self, id: SocketId, operation: u64) {
        self.cancel_token(token(id, operation));
    }

    pub(super) fn cancel_token(&mut self, token: u64) {
        let cancel = opcode::AsyncCancel::new(token).build().user_data(CANCEL);
        // SAFETY: it names no descriptor or memory.
        unsafe { self.queue.push(&cancel.flags(squeue::Flags::SKIP_SUCCESS)) };
    }

    pub(super) fn complete(
        &mut self,
        completion: &cqueue::Entry,
    ) -> Option<(ConnectionId, SocketId, Event)> {
        let (result, flags) = (completion.result(), completion.flags());
        let id = SocketId((completion.user_data() >> OPERATION_BITS) as u32);
        let event = match completion.user_data() & ((1 << OPERATION_BITS) - 1) {
            RECEIVE => self.on_receive(id, result, flags),
            SEND => self.on_send(id, result),
            CONNECT => self.on_connect(id, result),
            WATCH => self.on_watch(id, result),
            READY => self.on_ready(id, flags),
            other => {
                if other == TIMER {
                    self.alarms.earliest_rang();
                } else if other == DOORBELL && !cqueue::more(flags) {
                    self.watch_doorbell();
                }
                return None;
            }
        };
        let entry = &self.sockets[id.index()];
        match (entry.state, event) {
            (State::Closing, event) => {
                if !entry.is_in_kernel() {
                    self.free(id);
                }
                if let Some(Event::Received(chunk)) = event {
                    self.recycle(chunk);
                }
                None
            }
            (State::Detaching, event) => {
                let owner = entry.owner;
                self.detached.extend((!entry.is_in_kernel()).then_some(id));
                Some((owner, id, event?))
            }
            (_, event) => Some((entry.owner, id, event?)),
        }
    }

    fn on_connect(&mut self, id: SocketId, result: i32) -> Option<Event> {
        self.ledger.take_back(token(id, CONNECT), NO_MEMORY);
        let entry = &mut self.sockets[id.index()];
        entry.connecting = false;
        let connected = match result {
            ..0 => Err(os_error(result)),
            _ => connect_result(&entry.socket, is_troubled(result)),
        };
        if connected.is_ok() {
            self.begin(id);
        }
        Some(Event::Connected(connected))
    }

    /// Reads by system calls take what is left and then meet the end. TCP tells a multishot receive of a
    /// FIN, though not of a reset; on some kernels, a Unix socket tells it of neither.
    fn on_watch(&mut self, id: SocketId, result: i32) -> Option<Event> {
        self.ledger.take_back(token(id, WATCH), NO_MEMORY);
        let entry = &mut self.sockets[id.index()];
        entry.watching = false;
        if result <= 0 || !matches!(entry.state, State::Open | State::Paused) {
            return None;
        }
        entry.input.has_hung_up = true;
        if !entry.mode.is_multishot()
            || is_troubled(result)
            || entry.socket.domain().is_ok_and(|domain| domain == Domain::UNIX)
        {
            entry.mode = ReceiveMode::Ending;
            if entry.receiving {
                self.cancel(id, RECEIVE);
            } else if entry.polling {
                entry.input.is_readable = true;
                self.reader.enqueue(id, &mut entry.input);
            }
        }
        None
    }

    fn on_ready(&mut self, id: SocketId, flags: u32) -> Option<Event> {
        let entry = &mut self.sockets[id.index()];
        entry.input.is_readable = !entry.mode.is_multishot();
        self.reader.enqueue(id, &mut entry.input);
        if !cqueue::more(flags) {
            (entry.polling, entry.stopped_in) = (false, Some(self.turn));
            self.ledger.take_back(token(id, READY), NO_MEMORY);
            self.receive(id);
        }
        None
    }

    fn on_send(&mut self, id: SocketId, result: i32) -> Option<Event> {
        let entry = &mut self.sockets[id.index()];
        if cfg!(debug_assertions) {
            let kept =
                entry.outgoing.as_ref().map_or(NO_MEMORY, |data| memory_of(data.get_first_slice()));
            self.ledger.take_back(token(id, SEND), kept);
        }
        entry.message = None;
        let mut data = entry.outgoing.take().filter(|_| entry.state != State::Closing)?;
        if result < 0 {
            return Some(data.into_failure(os_error(result)));
        }
        if data.advance(result as usize) {
            return Some(Event::Sent(data.buffer));
        }
        self.write_if_admitted(id, data);
        Some(Event::Progress)
    }

    fn on_receive(&mut self, id: SocketId, result: i32, flags: u32) -> Option<Event> {
        let entry = &mut self.sockets[id.index()];
        entry.receiving = cqueue::more(flags);
        self.receivers += usize::from(mem::replace(&mut entry.counted_in, self.turn) != self.turn);
        if !cqueue::more(flags) {
            entry.stopped_in = Some(self.turn);
            self.ledger.take_back(token(id, RECEIVE), NO_MEMORY);
        }
        let chunk = cqueue::buffer_select(flags).map(|buffer| {
            // SAFETY: both values are this completion's.
            unsafe { self.buffers.take(buffer, result.max(0) as usize) }
        });
        let event = if result > 0 {
            let is_full = result as usize >= buffers::FULL_SIZE;
            if entry.mode.handle_receive(is_full) && entry.receiving {
                self.cancel(id, RECEIVE);
            }
            chunk.map(Event::Received)
        } else {
            chunk.into_iter().for_each(|chunk| self.recycle(chunk));
            match -result {
                0 => return Some(Event::Ended(Ok(()))),
                libc::ENOBUFS => self.buffers.grow(self.receivers),
                libc::ECANCELED => {}
                _ => return Some(Event::Ended(Err(os_error(result)))),
            }
            None
        };
        // The kernel may end a multishot receive at any completion. By the time that it sees the
        // new one, this turn's buffers are back.
        self.receive(id);
        event
    }
}
