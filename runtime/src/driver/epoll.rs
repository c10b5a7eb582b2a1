//! The driver for hosts that refuse io_uring: edge-triggered epoll, and a system call for each
//! read and write.

use std::collections::VecDeque;
use std::io;
use std::mem;
use std::os::fd::OwnedFd;
use std::time::Duration;

use rustix::buffer::spare_capacity;
use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};
use rustix::time::{
    Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec, timerfd_create,
    timerfd_settime,
};
use slab::Slab;
use socket2::Socket;

use ringfetch_pool::ConnectionId;

use super::alarms::Alarms;
use super::reader::{ReadState, Reader};
use super::socket::connect_result;
use super::write_queue::WriteQueue;
use super::{
    Activity, Chunk, Destination, DirectCalls, Event, MAX_WRITE_SIZE, Outgoing, SocketId, SocketIo,
};

const INITIAL_EVENTS: usize = 1024;
const DOORBELL: u64 = u64::MAX;
const TIMER: u64 = u64::MAX - 1;
const ZERO: Timespec = Timespec { tv_sec: 0, tv_nsec: 0 };

pub(super) struct Epoll {
    epoll: OwnedFd,
    /// `epoll_wait` counts in milliseconds, which is too coarse for `sleep_until`.
    timer: OwnedFd,
    alarms: Alarms,
    sockets: Slab<Entry>,
    ready: Vec<epoll::Event>,
    events: VecDeque<(SocketId, Event)>,
    reader: Reader,
    writes: WriteQueue,
    /// Closed sockets, whose slots stay taken while a queue may still name them.
    closed: Vec<SocketId>,
    activity: Activity,
}

struct Entry {
    socket: Option<Socket>,
    owner: ConnectionId,
    /// A send that waits for the socket to become writable.
    outgoing: Option<Outgoing>,
    /// Bytes written since the socket last gave way to the others.
    burst: usize,
    connected: bool,
    input: ReadState,
    paused: bool,
    open: bool,
}

impl Epoll {
    pub(super) fn new(doorbell: &OwnedFd) -> io::Result<Self> {
        let epoll = epoll::create(CreateFlags::CLOEXEC)?;
        let timer = timerfd_create(TimerfdClockId::Monotonic, TimerfdFlags::CLOEXEC)?;
        // Each write and each expiry makes an edge, so neither descriptor is ever read.
        epoll::add(
            &epoll,
            doorbell,
            EventData::new_u64(DOORBELL),
            EventFlags::IN | EventFlags::ET,
        )?;
        epoll::add(&epoll, &timer, EventData::new_u64(TIMER), EventFlags::IN | EventFlags::ET)?;
        Ok(Self {
            epoll,
            timer,
            alarms: Alarms::default(),
            sockets: Slab::new(),
            ready: Vec::with_capacity(INITIAL_EVENTS),
            events: VecDeque::new(),
            reader: Reader::default(),
            writes: WriteQueue::default(),
            closed: Vec::new(),
            activity: Activity::default(),
        })
    }

    fn set_timer(&mut self, timeout: Duration) {
        if let Some(timeout) = self.alarms.needed_for(timeout) {
            let it_value = timeout.try_into().unwrap_or(ZERO);
            let once = Itimerspec { it_interval: ZERO, it_value };
            timerfd_settime(&self.timer, TimerfdTimerFlags::empty(), &once)
                .expect("a valid time on our own timer");
        }
    }

    /// Takes every event, since one that is left behind may be the close of an idle connection.
    fn gather(&mut self, ready: &mut Vec<epoll::Event>, mut waits: bool) {
        loop {
            self.activity.entries += 1;
            match epoll::wait(&self.epoll, spare_capacity(ready), (!waits).then_some(&ZERO)) {
                Ok(_) | Err(rustix::io::Errno::INTR) => {}
                Err(error) => panic!("epoll_wait failed on our own descriptor: {error}"),
            }
            if ready.len() < ready.capacity() {
                return;
            }
            ready.reserve(ready.len());
            waits = false;
        }
    }

    fn on_ready(&mut self, id: SocketId, flags: EventFlags) {
        let Some(entry) = self.sockets.get_mut(id.index()).filter(|entry| entry.open) else {
            return;
        };
        let troubled = flags.intersects(EventFlags::ERR | EventFlags::HUP);
        entry.input.has_hung_up |= troubled || flags.contains(EventFlags::RDHUP);
        entry.input.is_readable |= entry.input.has_hung_up || flags.contains(EventFlags::IN);
        if !entry.connected
            && let Some(socket) = &entry.socket
        {
            entry.connected = true;
            self.events.push_back((id, Event::Connected(connect_result(socket, troubled))));
        }
        self.reader.enqueue(id, &mut entry.input);
        if let Some(data) = entry.outgoing.take().and_then(|data| self.writes.admit(id, data)) {
            self.write(id, data);
        }
    }

    /// Makes a write that `writes` has admitted, and those that follow it while they are admitted.
    fn write(&mut self, id: SocketId, mut data: Outgoing) {
        let entry = &mut self.sockets[id.index()];
        let Some(socket) = &entry.socket else { return };
        let mut has_progress = false;
        let event = loop {
            // A send completes at once here, so without this one upload could fill an iteration.
            if entry.burst == MAX_WRITE_SIZE {
                entry.burst = 0;
                self.writes.push(id, data);
                break has_progress.then_some(Event::Progress);
            }
            self.activity.submissions += 1;
            let limit = MAX_WRITE_SIZE - entry.burst;
            let result = if let Some(bytes) = data.get_contiguous_write(limit) {
                socket.send_with_flags(bytes, libc::MSG_NOSIGNAL)
            } else {
                let slices: Vec<_> = data.list_slices(limit).map(io::IoSlice::new).collect();
                socket.send_vectored_with_flags(&slices, libc::MSG_NOSIGNAL)
            };
            match result.inspect(|length| entry.burst += length) {
                Ok(length) if data.advance(length) => break Some(Event::Sent(data.buffer)),
                Ok(_) => has_progress = true,
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                    entry.outgoing = Some(data);
                    break has_progress.then_some(Event::Progress);
                }
                Err(error) => break Some(data.into_failure(error)),
            }
            let Some(admitted) = self.writes.admit(id, data) else { break Some(Event::Progress) };
            data = admitted;
        };
        self.events.extend(event.map(|event| (id, event)));
    }

    fn retire(&mut self, id: SocketId) -> Option<Socket> {
        let entry = &mut self.sockets[id.index()];
        let socket = entry.socket.take()?;
        if entry.outgoing.take().is_some() || self.writes.remove(id) {
            socket.discard_unsent();
        }
        // Closing is not enough while a forked child still holds the descriptor.
        let _ = epoll::delete(&self.epoll, &socket);
        Some(socket)
    }
}

impl SocketIo for Epoll {
    fn add(
        &mut self,
        socket: Socket,
        connected: bool,
        owner: ConnectionId,
    ) -> io::Result<SocketId> {
        let id = SocketId(self.sockets.vacant_key() as u32);
        let interest = EventFlags::IN | EventFlags::OUT | EventFlags::RDHUP | EventFlags::ET;
        epoll::add(&self.epoll, &socket, EventData::new_u64(id.0.into()), interest)?;
        self.sockets.insert(Entry {
            socket: Some(socket),
            owner,
            outgoing: None,
            burst: 0,
            connected,
            input: ReadState::default(),
            paused: false,
            open: true,
        });
        Ok(id)
    }

    fn socket(&self, id: SocketId) -> &dyn DirectCalls {
        self.sockets[id.index()].socket.as_ref().expect("the engine names only its open sockets")
    }

    fn is_behind(&self, id: SocketId) -> bool {
        self.sockets[id.index()].input.is_readable
    }

    fn send(&mut self, id: SocketId, data: Outgoing) {
        self.reader.handle_send(id, &mut self.sockets[id.index()].input);
        self.writes.admit(id, data).into_iter().for_each(|data| self.write(id, data));
    }

    fn set_paused(&mut self, id: SocketId, paused: bool) {
        let entry = &mut self.sockets[id.index()];
        entry.paused = paused;
        self.reader.enqueue(id, &mut entry.input);
    }

    fn close(&mut self, id: SocketId) {
        if let Some(socket) = self.retire(id) {
            let _ = socket.shutdown(std::net::Shutdown::Both);
        }
        if mem::take(&mut self.sockets[id.index()].open) {
            self.closed.push(id);
        }
    }

    fn detach(&mut self, id: SocketId) {
        let detached = self.retire(id).map(|socket| (id, Event::Detached(socket)));
        self.events.extend(detached);
    }

    fn poll(&mut self, timeout: Duration) {
        let waits = !timeout.is_zero() && self.is_settled();
        if waits {
            self.set_timer(timeout);
        }
        let mut ready = mem::take(&mut self.ready);
        self.gather(&mut ready, waits);
        self.activity.completions += ready.len() as u64;
        self.writes.begin_iteration();
        while let Some((id, data)) = self.writes.pop() {
            self.write(id, data);
        }
        for event in ready.drain(..) {
            match event.data.u64() {
                DOORBELL => {}
                // There is one timerfd, so each setting has replaced the later ones.
                TIMER => self.alarms = Alarms::default(),
                index => self.on_ready(SocketId(index as u32), event.flags),
            }
        }
        self.ready = ready;
        self.reader.begin_iteration();
    }

    fn can_defer_input(&self) -> bool {
        self.reader.is_empty() && self.writes.is_empty()
    }

    /// A send starts at once, so nothing is queued.
    fn submit(&mut self) {}

    fn next_event(&mut self) -> Option<(ConnectionId, SocketId, Event)> {
        loop {
            let (id, event) = if let Some((id, event)) = self.events.pop_front() {
                (id, event)
            } else if let Some(id) = self.reader.pop() {
                let is_due = |entry: &mut Entry| {
                    mem::take(&mut entry.input.is_queued) && !entry.paused && entry.socket.is_some()
                };
                if !self.sockets.get_mut(id.index()).is_some_and(is_due) {
                    continue;
                }
                (id, Event::Readable)
            } else {
                break;
            };
            let Entry { owner, open, .. } = self.sockets[id.index()];
            if open {
                if matches!(event, Event::Detached(_)) {
                    self.close(id);
                }
                return Some((owner, id, event));
            }
        }
        if !self.closed.is_empty() {
            self.closed.drain(..).for_each(|id| drop(self.sockets.remove(id.index())));
        }
        None
    }

    fn read(&mut self, id: SocketId, destination: Option<Destination<'_>>) -> Option<Event> {
        let entry = &mut self.sockets[id.index()];
        self.reader.read(id, entry.socket.as_ref()?, &mut entry.input, destination)
    }

    fn recycle(&mut self, chunk: Chunk) {
        self.reader.recycle(chunk.buffer);
    }

    fn is_settled(&mut self) -> bool {
        self.events.is_empty() && self.can_defer_input()
    }

    fn activity(&self) -> Activity {
        self.activity
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::net::UnixStream;

    use rustix::event::{EventfdFlags, eventfd};

    use super::*;

    #[test]
    fn one_poll_sees_every_close_however_many_there_are() {
        let mut driver = Epoll::new(&eventfd(0, EventfdFlags::CLOEXEC).unwrap()).unwrap();
        driver.ready = Vec::with_capacity(2);
        for owner in 0..9 {
            let (ours, theirs) = UnixStream::pair().unwrap();
            driver.add(ours.into(), true, ConnectionId(owner)).unwrap();
            theirs.shutdown(std::net::Shutdown::Both).unwrap();
        }
        driver.poll(Duration::ZERO);
        let events = std::iter::from_fn(|| {
            let (_, id, _) = driver.next_event()?;
            driver.read(id, None)
        });
        assert_eq!(events.filter(|event| matches!(event, Event::Ended(_))).count(), 9);
    }
}
