//! The origin's event loop.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::net::TcpListener;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::thread;
use std::time::{Duration, Instant};

use fastrand::Rng;
use ringfetch_tests::Port;
use rustix::buffer::spare_capacity;
use rustix::event::epoll::{self, EventData, EventFlags};
use slab::Slab;

use super::connection::{Connection, NextAction};
use super::responder::Responder;
use super::{ENDPOINT_COUNT, OriginState};
use crate::tracker::{InvariantViolation, RequestTracker};

/// How often the loop checks `should_stop` and `should_restart`.
const POLL_INTERVAL: Duration = Duration::from_millis(2);

/// Lower event keys belong to connections.
const FIRST_LISTENER_KEY: u64 = 1 << 32;

pub(super) struct EventLoop {
    /// The endpoints of each route in turn.
    ports: Vec<Port>,
    listeners: Vec<TcpListener>,
    epoll: OwnedFd,
    connections: Slab<Connection>,
    /// When paused connections resume. A spurious wake-up is harmless.
    timers: BinaryHeap<Reverse<(Instant, usize)>>,
    buffer: Vec<u8>,
    responder: Responder,
}

impl EventLoop {
    pub(super) fn new(
        ports: Vec<Port>,
        state: Arc<OriginState>,
        tracker: Arc<RequestTracker>,
        rng: Rng,
    ) -> Self {
        let mut event_loop = Self {
            ports,
            listeners: Vec::new(),
            epoll: epoll::create(epoll::CreateFlags::CLOEXEC).unwrap(),
            connections: Slab::with_capacity(1024),
            timers: BinaryHeap::with_capacity(1024),
            buffer: vec![0; 64 << 10],
            responder: Responder { state, tracker, rng },
        };
        event_loop.listen();
        event_loop
    }

    pub(super) fn run(mut self) {
        let (state, mut events) = (Arc::clone(&self.responder.state), Vec::with_capacity(256));
        while !state.should_stop.load(SeqCst) {
            let tick = Some(POLL_INTERVAL.try_into().unwrap());
            let wait = || epoll::wait(&self.epoll, spare_capacity(&mut events), tick.as_ref());
            rustix::io::retry_on_intr(wait).unwrap();
            for epoll::Event { flags, data, .. } in events.drain(..) {
                match data.u64() {
                    key @ FIRST_LISTENER_KEY.. => self.accept((key - FIRST_LISTENER_KEY) as usize),
                    key => self.serve_connection(key as usize, flags.contains(EventFlags::RDHUP)),
                }
            }
            let now = Instant::now();
            while let Some(&Reverse((_, key))) = self.timers.peek().filter(|next| next.0.0 <= now) {
                self.timers.pop();
                self.serve_connection(key, false);
            }
            if state.should_restart.swap(false, SeqCst) {
                self.restart();
            }
            state.open_count.store(self.connections.len(), SeqCst);
        }
    }

    fn listen(&mut self) {
        for (index, listener) in self.ports.iter().map(Port::bind_listener).enumerate() {
            listener.set_nonblocking(true).unwrap();
            let key = EventData::new_u64(FIRST_LISTENER_KEY + index as u64);
            epoll::add(&self.epoll, &listener, key, EventFlags::IN).unwrap();
            self.listeners.push(listener);
        }
    }

    /// What the client sees when a server's process is killed and started again.
    fn restart(&mut self) {
        self.listeners.clear();
        self.connections.clear();
        thread::sleep(Duration::from_micros(self.responder.rng.u64(..5000)));
        self.listen();
        self.responder.state.restart_count.fetch_add(1, SeqCst);
    }

    fn accept(&mut self, index: usize) {
        let (route, endpoint) = (index / ENDPOINT_COUNT, index % ENDPOINT_COUNT);
        while let Ok((socket, _)) = self.listeners[index].accept() {
            let key = EventData::new_u64(self.connections.vacant_key() as u64);
            let interest = EventFlags::IN | EventFlags::OUT | EventFlags::RDHUP | EventFlags::ET;
            epoll::add(&self.epoll, &socket, key, interest).unwrap();
            self.connections.insert(Connection::new(
                route,
                endpoint,
                socket,
                self.ports[index].tls_session(),
            ));
            self.responder.state.accepted_count.fetch_add(1, SeqCst);
            self.check_limits(route);
        }
    }

    fn check_limits(&mut self, route: usize) {
        let state = Arc::clone(&self.responder.state);
        let max = [&state.max_total, &state.max_per_route].map(|max| max.load(SeqCst));
        let count = |connections: &Slab<Connection>| {
            [
                connections.len(),
                connections.iter().filter(|(_, connection)| connection.route == route).count(),
            ]
        };
        let is_over = |open: [usize; 2]| open[0] > max[0] || open[1] > max[1];
        if is_over(count(&self.connections)) {
            // The kernel may know of closes that the loop has not handled. Each connection that is
            // still open when it is read was open when the last one was accepted.
            (0..self.connections.capacity()).for_each(|key| self.serve_connection(key, true));
        }
        let open = count(&self.connections);
        if is_over(open) {
            let details =
                format!("{open:?} connections in total and to a route, with limits of {max:?}");
            self.responder.tracker.record_violation(InvariantViolation::OverLimit, details);
        } else if open[0] == max[0] || open[1] == max[1] {
            state.at_limit_count.fetch_add(1, SeqCst);
        }
    }

    fn serve_connection(&mut self, key: usize, may_have_closed: bool) {
        let Some(connection) = self.connections.get_mut(key) else { return };
        let received = connection.read_input(&mut self.buffer, may_have_closed);
        // A request that came with the close has still arrived.
        match received.and(connection.run_steps(&mut self.responder)) {
            Ok(NextAction::AwaitEvent) => {}
            Ok(NextAction::WakeAt(time)) => self.timers.push(Reverse((time, key))),
            Ok(NextAction::Close) | Err(_) => drop(self.connections.remove(key)),
        }
    }
}
