//! A shard's dials, from a route's key to a [`Transport`](super::Transport).
//!
//! Opening sockets and TLS handshakes cost far more than requests do. So a dial's inputs are only
//! queued when they arrive, and the engine runs them within a time budget for each loop iteration.

use std::collections::{BTreeMap, HashSet, VecDeque};
use std::mem;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use ringfetch_pool::{ConnectionId, Deadlines, Time};

use super::dial::{Dial, DialInput, DialProgress};
use super::event::{ConnectorEvent, DialEvent, DialIo};
use super::lookups::Lookups;
use super::routing::Target;
use super::{Dns, HttpVersions, Routing, Sockets, Transport};
use crate::Result;
use crate::config::SocketOptions;
use crate::driver::{Event, SocketId};
use crate::id_map::ConnectionMap;

const MAX_REMEMBERED_ROUTES: usize = 1024;
/// The least time between two refreshes of a route's addresses, also after one has failed.
const MIN_REFRESH_INTERVAL: Duration = Duration::from_millis(500);
/// Another shard's dial may end at any time, so dials that wait for `max_concurrent_dials` poll.
const ADMISSION_INTERVAL: Duration = Duration::from_millis(1);

pub(crate) struct Connector {
    routing: Arc<Routing>,
    options: SocketOptions,
    dials: ConnectionMap<Box<Dial>>,
    deadlines: Deadlines,
    lookups: Lookups,
    /// Dials with queued inputs. Those in progress go before those that have not started. An entry
    /// may be stale.
    in_progress: VecDeque<ConnectionId>,
    unstarted: VecDeque<ConnectionId>,
    /// Dials that wait for `max_concurrent_dials`, by their sequence numbers.
    waiting: BTreeMap<u64, ConnectionId>,
    next_admission: Time,
    /// Routes whose server chose HTTP/1.1 when it was offered HTTP/2.
    http1_routes: HashSet<Arc<str>>,
    events: VecDeque<ConnectorEvent>,
}

impl Connector {
    pub(crate) fn new(
        shard: usize,
        routing: Arc<Routing>,
        dns: Arc<Dns>,
        options: SocketOptions,
    ) -> Self {
        Self {
            routing,
            options,
            dials: ConnectionMap::default(),
            deadlines: Deadlines::default(),
            lookups: Lookups::new(shard, dns),
            in_progress: VecDeque::new(),
            unstarted: VecDeque::new(),
            waiting: BTreeMap::new(),
            next_admission: Time::NEVER,
            http1_routes: HashSet::new(),
            events: VecDeque::new(),
        }
    }

    /// Whether a new connection to `route` may carry many requests, so that they can share its dial.
    pub(crate) fn may_multiplex(&self, route: &str) -> bool {
        self.routing.get_versions(route) != HttpVersions::Http1Only
            && !self.http1_routes.contains(route)
    }

    /// Remembers the result of ALPN for `route`'s next dials.
    pub(crate) fn record_protocol(&mut self, route: &Arc<str>, is_http2: bool) {
        if is_http2 {
            self.http1_routes.remove(route);
        } else if self.may_multiplex(route) {
            if self.http1_routes.len() >= MAX_REMEMBERED_ROUTES {
                self.http1_routes.clear();
            }
            self.http1_routes.insert(route.clone());
        }
    }

    /// Makes every shard's later dials to `route` offer only HTTP/1.1, unless the user chose HTTP/2.
    pub(crate) fn require_http1(&self, route: &str) {
        let routes = self.routing.http1_required.pin();
        if routes.len() >= MAX_REMEMBERED_ROUTES {
            routes.clear();
        }
        routes.insert(route.to_owned());
    }

    /// Starts a dial to `route`. One of the [`DialEvent`]s that end it follows, unless it is cancelled.
    pub(crate) fn start_dial(
        &mut self,
        id: ConnectionId,
        route: Arc<str>,
        is_for_upgrade: bool,
        deadline: Time,
        now: Time,
    ) {
        let mut dial = Dial::new(id, route, is_for_upgrade, deadline);
        if let Some(limit) = &self.routing.dial_limit {
            self.waiting.insert(dial.limit_entry.insert(limit.enqueue()).sequence_number, id);
            self.next_admission = Time::ZERO;
        } else {
            dial.start(now);
            self.unstarted.push_back(id);
        }
        self.dials.insert(id, dial);
        self.deadlines.set(id.0, deadline);
    }

    /// Closes the dial's sockets and forgets it, with its events.
    pub(crate) fn cancel_dial(&mut self, id: ConnectionId, sockets: &mut Sockets) {
        self.remove_dial(id, sockets);
        for event in mem::take(&mut self.events) {
            match event {
                ConnectorEvent::Dial(other, DialEvent::Established(established)) if other == id => {
                    established.transport.close(sockets, Vec::new(), false);
                }
                ConnectorEvent::Dial(other, _) if other == id => {}
                event => self.events.push_back(event),
            }
        }
    }

    pub(crate) fn cancel_all(&mut self, sockets: &mut Sockets) {
        self.dials.list_ids().into_iter().for_each(|id| self.cancel_dial(id, sockets));
    }

    /// Whether `transport`, a connection of `route`, has TLS settings that have been replaced.
    pub(crate) fn has_outdated_tls(&self, route: &str, transport: &Transport) -> bool {
        transport.tls().is_some_and(|session| self.routing.tls.is_outdated(route, session))
    }

    /// The dials that began with TLS settings that have since been replaced.
    pub(crate) fn list_outdated_dials(&self) -> Vec<ConnectionId> {
        let mut ids = self.dials.list_ids();
        ids.retain(|&id| self.dials[id].has_outdated_tls(&self.routing.tls));
        ids
    }

    /// Reports the current addresses of `route`, now or after a look-up.
    pub(crate) fn refresh_route(&mut self, route: Arc<str>, now: Time) {
        let target = self
            .routing
            .parse_route(route.clone())
            .and_then(|parsed| self.routing.get_target(&parsed));
        match target.map(|target| self.apply_cache(target, now)) {
            Ok(Target::Name { host, port }) => self.lookups.add_route(host, port, route),
            Ok(Target::Addresses { addresses, expires }) => {
                self.report_addresses(route, addresses, expires, now)
            }
            Ok(Target::Unix(_)) | Err(_) => self.report_addresses(route, Vec::new(), now, now),
        }
    }

    pub(crate) fn get_progress(&self, id: ConnectionId) -> Option<DialProgress> {
        self.dials.get(id).map(|dial| dial.get_progress())
    }

    /// Answers [`DialEvent::Resolved`] with the addresses to try, in order.
    pub(crate) fn connect(
        &mut self,
        id: ConnectionId,
        addresses: Vec<SocketAddr>,
        sockets: &mut Sockets,
        now: Time,
    ) {
        let io = &mut DialIo { sockets, events: &mut self.events, now };
        let result = self.dials[id].start_race(
            addresses.into_iter().map(Into::into).collect(),
            self.options,
            io,
        );
        self.apply_result(id, result, sockets, now);
    }

    /// Replaces an old connection attempt, whose SYN the kernel now sends only rarely.
    pub(crate) fn restart_attempt(&mut self, id: ConnectionId, sockets: &mut Sockets, now: Time) {
        if let Some(dial) = self.dials.get_mut(id).filter(|dial| dial.inputs.is_empty()) {
            let result =
                dial.restart_attempt(&mut DialIo { sockets, events: &mut self.events, now });
            self.apply_result(id, result, sockets, now);
        }
    }

    /// Answers [`DialEvent::AttemptDue`].
    pub(crate) fn handle_attempt_permit(
        &mut self,
        id: ConnectionId,
        has_permit: bool,
        sockets: &mut Sockets,
        now: Time,
    ) {
        let io = &mut DialIo { sockets, events: &mut self.events, now };
        let result = self.dials[id].handle_attempt_permit(has_permit, io);
        self.apply_result(id, result, sockets, now);
    }

    pub(crate) fn handle_socket_event(
        &mut self,
        id: ConnectionId,
        socket: SocketId,
        event: Event,
        sockets: &mut Sockets,
    ) {
        let input = match event {
            Event::Received(chunk) => {
                let bytes = chunk.bytes().to_vec();
                sockets.driver.recycle(chunk);
                DialInput::Received(socket, bytes)
            }
            event => DialInput::Socket(socket, event),
        };
        self.queue_input(id, input);
    }

    pub(crate) fn handle_resolved(
        &mut self,
        host: &str,
        result: &Result<Arc<[IpAddr]>>,
        now: Time,
    ) {
        let lookup = self.lookups.finish(host);
        let expires = self.lookups.dns().get_cached(host, now).map_or(now, |(_, expires)| expires);
        let get_addresses = |port| result.clone().map(|ips| add_port(&ips, port));
        for (route, port) in lookup.routes {
            self.report_addresses(route, get_addresses(port).unwrap_or_default(), expires, now);
        }
        for (id, port) in lookup.dials {
            self.queue_input(id, DialInput::Resolved(get_addresses(port), expires));
        }
    }

    /// Handles one deadline that has passed, and returns whether there was one.
    pub(crate) fn handle_timeout(&mut self, sockets: &mut Sockets, now: Time) -> bool {
        if self.next_admission <= now {
            self.admit_waiting_dials(now);
        }
        let Some(id) = self.deadlines.pop(now).map(ConnectionId) else { return false };
        let dial = &self.dials[id];
        if now < dial.deadline {
            self.deadlines.set(id.0, dial.deadline);
            self.queue_input(id, DialInput::Timeout);
            return true;
        }
        let failure = dial.get_progress().peer.map(DialEvent::AttemptFailed);
        self.remove_dial(id, sockets);
        let events = failure.into_iter().chain([DialEvent::TimedOut]);
        self.events.extend(events.map(|event| ConnectorEvent::Dial(id, event)));
        true
    }

    #[inline]
    pub(crate) fn has_work(&self) -> bool {
        !self.in_progress.is_empty() || !self.unstarted.is_empty()
    }

    /// Runs the queued inputs of one dial.
    pub(crate) fn run_next(&mut self, sockets: &mut Sockets, now: Time) {
        let next = self.in_progress.pop_front().or_else(|| self.unstarted.pop_front());
        let Some((id, dial)) = next.and_then(|id| Some((id, self.dials.get_mut(id)?))) else {
            return;
        };
        // Whatever has arrived makes a timeout obsolete, and a timeout may need an answer first.
        let mut inputs = mem::take(&mut dial.inputs);
        inputs.sort_by_key(|input| matches!(input, DialInput::Timeout));
        let result =
            inputs.into_iter().try_for_each(|input| self.run_input(id, input, sockets, now));
        self.apply_result(id, result, sockets, now);
    }

    pub(crate) fn poll_timeout(&self) -> Time {
        if self.has_work() { Time::ZERO } else { self.deadlines.next().min(self.next_admission) }
    }

    #[inline]
    pub(crate) fn has_event(&self) -> bool {
        !self.events.is_empty()
    }

    #[inline]
    pub(crate) fn poll_event(&mut self) -> Option<ConnectorEvent> {
        self.events.pop_front()
    }

    #[cold]
    fn admit_waiting_dials(&mut self, now: Time) {
        let Some(limit) = &self.routing.dial_limit else { return };
        for (_, id) in self.waiting.extract_if(..limit.find_first_waiting(), |_, _| true) {
            self.dials[id].start(now);
            self.unstarted.push_back(id);
        }
        self.next_admission =
            if self.waiting.is_empty() { Time::NEVER } else { now + ADMISSION_INTERVAL };
    }

    fn queue_input(&mut self, id: ConnectionId, input: DialInput) {
        let inputs = &mut self.dials[id].inputs;
        if inputs.is_empty() {
            self.in_progress.push_back(id);
        }
        inputs.push(input);
    }

    fn run_input(
        &mut self,
        id: ConnectionId,
        input: DialInput,
        sockets: &mut Sockets,
        now: Time,
    ) -> Result<()> {
        let (dial, io) =
            (&mut self.dials[id], &mut DialIo { sockets, events: &mut self.events, now });
        let route = dial.route.clone();
        let target = match input {
            DialInput::Received(socket, bytes) => return dial.handle_input(socket, &bytes, io),
            DialInput::Socket(socket, event) => return dial.handle_socket_event(socket, event, io),
            DialInput::Timeout => return dial.handle_timeout(io),
            DialInput::Resolved(result, expires) => {
                Target::Addresses { addresses: result?, expires }
            }
            DialInput::Start => {
                match self.routing.get_socks_target(dial.get_route(&self.routing)?)? {
                    Some((target, version)) => {
                        dial.expect_socks_addresses(version);
                        self.apply_cache(target, now)
                    }
                    None => self.prepare_dial(id, now)?,
                }
            }
        };
        let target = match (target, &mut self.dials[id]) {
            (Target::Addresses { addresses, .. }, dial) if dial.expects_socks_addresses() => {
                dial.set_socks_addresses(addresses);
                self.prepare_dial(id, now)?
            }
            (target, _) => target,
        };
        match target {
            Target::Name { host, port } => self.lookups.add_dial(host, port, id),
            Target::Addresses { addresses, expires } => {
                self.report_addresses(route, addresses, expires, now);
                self.events.push_back(ConnectorEvent::Dial(id, DialEvent::Resolved));
            }
            Target::Unix(path) => {
                let io = &mut DialIo { sockets, events: &mut self.events, now };
                return self.dials[id].start_race([*path].into(), self.options, io);
            }
        }
        Ok(())
    }

    /// Returns where the dial's sockets go.
    fn prepare_dial(&mut self, id: ConnectionId, now: Time) -> Result<Target> {
        let dial = &mut self.dials[id];
        dial.prepare(&self.routing)?;
        let target = self.routing.get_target(dial.get_route(&self.routing)?)?;
        Ok(self.apply_cache(target, now))
    }

    /// Gives a name only if it is not in the cache.
    fn apply_cache(&self, target: Target, now: Time) -> Target {
        if let Target::Name { host, port } = &target
            && let Some((ips, expires)) = self.lookups.dns().get_cached(host, now)
        {
            return Target::Addresses { addresses: add_port(&ips, *port), expires };
        }
        target
    }

    fn report_addresses(
        &mut self,
        route: Arc<str>,
        mut addresses: Vec<SocketAddr>,
        mut expires: Time,
        now: Time,
    ) {
        // `set_endpoints` may have been called during the look-up.
        if let Some(own) = self.routing.get_endpoints(&route) {
            (addresses, expires) = (own, Time::NEVER);
        }
        let refresh_at = expires.max(now + MIN_REFRESH_INTERVAL);
        self.events.push_back(ConnectorEvent::Addresses { route, addresses, refresh_at });
    }

    fn apply_result(
        &mut self,
        id: ConnectionId,
        mut result: Result<()>,
        sockets: &mut Sockets,
        now: Time,
    ) {
        self.deadlines.clear(id.0);
        let (dial, io) =
            (&mut self.dials[id], &mut DialIo { sockets, events: &mut self.events, now });
        if let Err(error) = &result
            && let progress = dial.get_progress()
            && let Some(addresses) = dial.take_fallbacks(io)
        {
            dial.handshake_failure.get_or_insert_with(|| (error.clone(), progress));
            result = dial
                .prepare(&self.routing)
                .and_then(|()| dial.start_race(addresses, self.options, io));
        }
        if let Err(error) = result {
            let error = dial.attribute_dns_error(error);
            let (error, progress) =
                dial.handshake_failure.take().unwrap_or_else(|| (error, dial.get_progress()));
            io.report(id, DialEvent::Failed(error.with_phase(progress.phase), progress));
            self.remove_dial(id, sockets);
        } else if !dial.is_complete() {
            self.deadlines.set(id.0, dial.poll_timeout());
        } else if let Some(dial) = self.take_dial(id) {
            let event = DialEvent::Established(dial.finish().into());
            self.events.push_back(ConnectorEvent::Dial(id, event));
        }
    }

    fn remove_dial(&mut self, id: ConnectionId, sockets: &mut Sockets) {
        self.deadlines.clear(id.0);
        self.lookups.remove_dial(id);
        self.take_dial(id).into_iter().for_each(|mut dial| dial.close(sockets));
    }

    fn take_dial(&mut self, id: ConnectionId) -> Option<Box<Dial>> {
        let dial = self.dials.remove(id)?;
        if let Some(entry) = &dial.limit_entry {
            self.waiting.remove(&entry.sequence_number);
            self.next_admission = Time::ZERO;
        }
        Some(dial)
    }
}

fn add_port(ips: &[IpAddr], port: u16) -> Vec<SocketAddr> {
    ips.iter().map(|&ip| SocketAddr::new(ip, port)).collect()
}
