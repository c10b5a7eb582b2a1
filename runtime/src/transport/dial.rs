//! One dial: a name, TCP, TLS to a proxy, its tunnel and TLS to the origin, in that order.

use std::collections::VecDeque;
use std::mem;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use ringfetch_pool::{ConnectionId, Time};
use socket2::SockAddr;

use super::dial_limit::DialEntry;
use super::event::{DialEvent, DialIo};
use super::proxy::SocksVersion;
use super::race::AddressRace;
use super::routing::{Plan, Route};
use super::{HttpVersions, Proxy, Routing, Sockets, TlsConfigs, Transport};
use crate::config::SocketOptions;
use crate::driver::{Event, SocketId};
use crate::timings::DialTimes;
use crate::{Error, ErrorDetail, ErrorKind, Phase, Result};

/// How many addresses a dial reaches, at most, in search of a handshake that succeeds.
const MAX_HANDSHAKES: u32 = 3;
/// While other addresses are left, a handshake gets this long, or 8 times as long as TCP took.
const MIN_HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(1);

pub(super) struct Dial {
    id: ConnectionId,
    pub(super) route: Arc<str>,
    /// It must reach the origin itself over HTTP/1.1, whatever the route's other connections use.
    is_for_upgrade: bool,
    pub(super) deadline: Time,
    /// Inputs that wait for the shard to have time for them.
    pub(super) inputs: Vec<DialInput>,
    /// Present under `max_concurrent_dials`.
    pub(super) limit_entry: Option<DialEntry>,
    times: DialTimes,
    step: Step,
    /// `None` until the dial starts.
    parsed_route: Option<Route>,
    /// Its tunnel and TLS sessions are taken when their steps begin.
    plan: Option<Plan>,
    /// The addresses to try if the handshake fails.
    fallbacks: VecDeque<SockAddr>,
    /// The addresses to ask a SOCKS proxy for, if it does not look up names. The first is in use.
    socks_addresses: VecDeque<SocketAddr>,
    /// The first failure past the TCP connect, which explains more than a fallback's refusal.
    pub(super) handshake_failure: Option<(Error, DialProgress)>,
    handshake_count: u32,
    handshake_deadline: Time,
    early_input: Vec<u8>,
}

pub(super) enum DialInput {
    Start,
    Resolved(Result<Vec<SocketAddr>>, Time),
    Received(SocketId, Vec<u8>),
    Socket(SocketId, Event),
    Timeout,
}

enum Step {
    /// Looking up the destination for a SOCKS proxy.
    ResolvingDestination(SocksVersion),
    Resolving,
    Connecting(AddressRace),
    Tunneling(Transport),
    /// Without TLS, this step is over at once.
    Handshaking(Transport),
}

/// How far a dial has come.
#[derive(Clone, Copy)]
pub(crate) struct DialProgress {
    pub(crate) phase: Phase,
    /// It has not started, because of `max_concurrent_dials`.
    pub(crate) is_over_limit: bool,
    pub(crate) times: DialTimes,
    pub(crate) peer: Option<SocketAddr>,
}

/// The result of a successful dial.
pub(crate) struct Established {
    pub(crate) transport: Transport,
    pub(crate) times: DialTimes,
    pub(crate) is_http2: bool,
    pub(crate) is_for_upgrade: bool,
    /// The proxy that forwards the requests, as opposed to tunnelling them.
    pub(crate) forward_proxy: Option<Arc<Proxy>>,
    /// Plaintext that arrived before the dial was over.
    pub(crate) early_input: Vec<u8>,
}

impl Dial {
    pub(super) fn new(
        id: ConnectionId,
        route: Arc<str>,
        is_for_upgrade: bool,
        deadline: Time,
    ) -> Box<Self> {
        Box::new(Self {
            id,
            route,
            is_for_upgrade,
            deadline,
            inputs: Vec::new(),
            limit_entry: None,
            times: DialTimes::NONE,
            step: Step::Resolving,
            parsed_route: None,
            plan: None,
            fallbacks: VecDeque::new(),
            socks_addresses: VecDeque::new(),
            handshake_failure: None,
            handshake_count: 0,
            handshake_deadline: Time::NEVER,
            early_input: Vec::new(),
        })
    }

    pub(super) fn start(&mut self, now: Time) {
        self.times.dns = now;
        self.inputs.push(DialInput::Start);
    }

    pub(super) fn get_progress(&self) -> DialProgress {
        let (phase, peer) = match &self.step {
            Step::Resolving if self.plan.is_none() => (Phase::Connect, None),
            Step::Resolving | Step::ResolvingDestination(_) => (Phase::Dns, None),
            Step::Connecting(race) => {
                (Phase::Connect, race.get_address().and_then(SockAddr::as_socket))
            }
            Step::Handshaking(transport) if transport.has_origin_tls() => {
                (Phase::Tls, transport.peer())
            }
            Step::Tunneling(transport) | Step::Handshaking(transport) => {
                (Phase::Connect, transport.peer())
            }
        };
        let is_over_limit = self.limit_entry.is_some() && self.plan.is_none();
        DialProgress { phase, is_over_limit, times: self.times, peer }
    }

    pub(super) fn poll_timeout(&self) -> Time {
        match &self.step {
            Step::Connecting(race) => race.poll_timeout(),
            _ => self.handshake_deadline,
        }
        .min(self.deadline)
    }

    /// Works out the steps, which for TLS includes making a key share.
    pub(super) fn prepare(&mut self, routing: &Routing) -> Result<()> {
        let socks_address = self.socks_addresses.front().copied();
        let is_for_upgrade = self.is_for_upgrade;
        self.plan = Some(routing.plan(self.get_route(routing)?, socks_address, is_for_upgrade)?);
        Ok(())
    }

    pub(super) fn get_route(&mut self, routing: &Routing) -> Result<&Route> {
        let route =
            self.parsed_route.take().map_or_else(|| routing.parse_route(self.route.clone()), Ok)?;
        Ok(self.parsed_route.insert(route))
    }

    pub(super) fn expect_socks_addresses(&mut self, version: SocksVersion) {
        self.step = Step::ResolvingDestination(version);
    }

    pub(super) fn expects_socks_addresses(&self) -> bool {
        matches!(self.step, Step::ResolvingDestination(_))
    }

    pub(super) fn set_socks_addresses(&mut self, mut addresses: Vec<SocketAddr>) {
        let step = mem::replace(&mut self.step, Step::Resolving);
        // SOCKS4 has only IPv4. If there is no such address, its tunnel reports that.
        if matches!(step, Step::ResolvingDestination(SocksVersion::V4))
            && addresses.iter().any(SocketAddr::is_ipv4)
        {
            addresses.retain(SocketAddr::is_ipv4);
        }
        self.socks_addresses = addresses.into();
    }

    pub(super) fn has_outdated_tls(&self, configs: &TlsConfigs) -> bool {
        let started = match &self.step {
            Step::Tunneling(transport) | Step::Handshaking(transport) => transport.tls(),
            _ => None,
        };
        let planned = self.plan.iter().flat_map(|plan| [&plan.proxy_tls, &plan.tls]);
        (planned.filter_map(Option::as_deref).chain(started))
            .any(|session| configs.is_outdated(&self.route, session))
    }

    pub(super) fn start_race(
        &mut self,
        addresses: VecDeque<SockAddr>,
        options: SocketOptions,
        io: &mut DialIo<'_>,
    ) -> Result<()> {
        let is_proxy = self.is_to_proxy();
        self.times.connect = self.times.connect.min(io.now);
        self.step = Step::Connecting(AddressRace::new(self.id, addresses, options, is_proxy));
        self.handle_timeout(io)
    }

    pub(super) fn handle_attempt_permit(
        &mut self,
        has_permit: bool,
        io: &mut DialIo<'_>,
    ) -> Result<()> {
        match &mut self.step {
            Step::Connecting(race) => race.handle_attempt_permit(has_permit, io),
            _ => Ok(()),
        }
    }

    pub(super) fn restart_attempt(&mut self, io: &mut DialIo<'_>) -> Result<()> {
        match &mut self.step {
            Step::Connecting(race) => race.restart_attempt(io),
            _ => Ok(()),
        }
    }

    pub(super) fn handle_timeout(&mut self, io: &mut DialIo<'_>) -> Result<()> {
        let is_too_slow = self.handshake_deadline <= io.now && !self.is_complete();
        match &mut self.step {
            Step::Connecting(race)
                if race.get_address().is_none() || race.poll_timeout() <= io.now =>
            {
                race.handle_timeout(io)
            }
            _ if is_too_slow => Err(Error::new(ErrorKind::Timeout, "the handshake is too slow")),
            _ => Ok(()),
        }
    }

    pub(super) fn handle_socket_event(
        &mut self,
        socket: SocketId,
        event: Event,
        io: &mut DialIo<'_>,
    ) -> Result<()> {
        let transport = match &mut self.step {
            Step::Connecting(race) => {
                if let Event::Connected(result) = event
                    && let Some(mut transport) = race.handle_connected(socket, result, io)?
                {
                    self.fallbacks = race.take_untried();
                    self.handshake_count += 1;
                    if self.has_fallback() {
                        let timeout = MIN_HANDSHAKE_TIMEOUT.max((io.now - self.times.connect) * 8);
                        self.handshake_deadline = io.now + timeout.min(MIN_HANDSHAKE_TIMEOUT * 4);
                    }
                    if let Some(tls) = self.plan.as_mut().and_then(|plan| plan.proxy_tls.take()) {
                        transport.start_tls(tls);
                    }
                    self.start_next_step(transport, io.now);
                }
                return self.send_output(io.sockets);
            }
            Step::Tunneling(transport) | Step::Handshaking(transport)
                if transport.has_socket(socket) =>
            {
                transport
            }
            // The socket has lost the race.
            _ => return Ok(()),
        };
        match event {
            Event::Sent(buffer) => transport.handle_sent(io.sockets, buffer),
            Event::SendFailed { error, .. } => {
                transport.handle_send_failed(&error);
                return Err(self.explain(Error::send_failed(error)));
            }
            Event::Ended(result) => return Err(self.explain(Error::connection_ended(result))),
            _ => {}
        }
        self.send_output(io.sockets)
    }

    pub(super) fn handle_input(
        &mut self,
        socket: SocketId,
        input: &[u8],
        io: &mut DialIo<'_>,
    ) -> Result<()> {
        match (&mut self.step, &mut self.plan) {
            (Step::Handshaking(transport), Some(plan)) if transport.has_socket(socket) => {
                transport.handle_input(input, |plaintext| {
                    self.early_input.extend_from_slice(plaintext);
                    true
                })?;
                let lacks_http2 =
                    !transport.is_handshaking() && transport.has_negotiated_http2() == Some(false);
                if lacks_http2 && plan.versions == HttpVersions::Http2Only {
                    let message =
                        "the server did not choose HTTP/2 by ALPN, and HTTP/1.1 is not allowed";
                    let error = Error::new(ErrorKind::Protocol, message);
                    return Err(error.with_detail(ErrorDetail::Http2Connection));
                }
                if transport.has_close_notify() {
                    return Err(self.explain(Error::connection_ended(Ok(()))));
                }
            }
            (Step::Tunneling(transport), Some(plan)) if transport.has_socket(socket) => {
                let mut reply = Vec::new();
                transport.handle_input(input, |plaintext| {
                    reply.extend_from_slice(plaintext);
                    true
                })?;
                let Some(tunnel) = &mut plan.tunnel else { return Ok(()) };
                let early_input = tunnel.handle_input(&reply)?;
                if transport.has_close_notify() {
                    return Err(self.explain(Error::connection_ended(Ok(()))));
                }
                let Some(early_input) = early_input else { return self.send_output(io.sockets) };
                // Only an HTTP/2 server without TLS may send first.
                let may_send_first = plan.tls.is_none() && plan.versions == HttpVersions::Http2Only;
                if !early_input.is_empty() && !may_send_first {
                    return Err(Error::new(
                        ErrorKind::Proxy,
                        "the proxy sent bytes after its reply",
                    ));
                }
                (plan.tunnel, self.early_input) = (None, early_input);
                if let Step::Tunneling(transport) = mem::replace(&mut self.step, Step::Resolving) {
                    self.start_next_step(transport, io.now);
                }
            }
            _ => {}
        }
        self.send_output(io.sockets)
    }

    /// After an error past the TCP connect: closes the socket and returns the addresses to go on
    /// with, if there are any.
    pub(super) fn take_fallbacks(&mut self, io: &mut DialIo<'_>) -> Option<VecDeque<SockAddr>> {
        let (Step::Tunneling(transport) | Step::Handshaking(transport)) = &self.step else {
            return None;
        };
        let tunnel = self.plan.as_ref().and_then(|plan| plan.tunnel.as_ref());
        match transport.peer() {
            Some(proxy)
                if tunnel.is_some_and(|tunnel| tunnel.has_destination_failed())
                    && self.socks_addresses.len() > 1 =>
            {
                self.socks_addresses.pop_front();
                self.fallbacks.push_front(proxy.into());
            }
            Some(peer) => io.report(self.id, DialEvent::AttemptFailed(peer)),
            None => {}
        }
        self.has_fallback().then(|| {
            self.close(io.sockets);
            (self.handshake_deadline, self.early_input) = (Time::NEVER, Vec::new());
            mem::take(&mut self.fallbacks)
        })
    }

    pub(super) fn is_complete(&self) -> bool {
        matches!(&self.step, Step::Handshaking(transport) if !transport.is_handshaking())
    }

    /// Returns the connection of a dial that [is complete](Self::is_complete).
    pub(super) fn finish(self) -> Established {
        let (Step::Handshaking(transport), Some(plan)) = (self.step, self.plan) else {
            unreachable!("the dial is not complete");
        };
        Established {
            is_http2: transport
                .has_negotiated_http2()
                .unwrap_or(plan.versions == HttpVersions::Http2Only),
            is_for_upgrade: self.is_for_upgrade,
            forward_proxy: plan.proxy.filter(|_| plan.is_forwarded),
            transport,
            times: self.times,
            early_input: self.early_input,
        }
    }

    pub(super) fn close(&mut self, sockets: &mut Sockets) {
        match mem::replace(&mut self.step, Step::Resolving) {
            Step::Resolving | Step::ResolvingDestination(_) => {}
            Step::Connecting(mut race) => race.close_attempts(sockets),
            Step::Tunneling(transport) | Step::Handshaking(transport) => {
                transport.close(sockets, Vec::new(), false);
            }
        }
    }

    /// Adds to a DNS error that the name is the proxy's, if it is.
    pub(super) fn attribute_dns_error(&self, error: Error) -> Error {
        match error.kind() == ErrorKind::Dns && self.is_to_proxy() {
            true => error.with_detail(ErrorDetail::ProxyName),
            false => error,
        }
    }

    /// False until the dial is prepared, which follows the look-up of a SOCKS destination.
    fn is_to_proxy(&self) -> bool {
        self.plan.as_ref().is_some_and(|plan| plan.proxy.is_some())
    }

    fn has_fallback(&self) -> bool {
        !self.fallbacks.is_empty() && self.handshake_count < MAX_HANDSHAKES
    }

    fn start_next_step(&mut self, mut transport: Transport, now: Time) {
        if self.plan.as_ref().is_some_and(|plan| plan.tunnel.is_some()) {
            self.step = Step::Tunneling(transport);
            return;
        }
        if let Some(tls) = self.plan.as_mut().and_then(|plan| plan.tls.take()) {
            self.times.tls = now;
            transport.start_tls(tls);
        }
        self.step = Step::Handshaking(transport);
    }

    /// The handshake's last records are left to go out with the first request.
    fn send_output(&mut self, sockets: &mut Sockets) -> Result<()> {
        let tunnel = self.plan.as_mut().and_then(|plan| plan.tunnel.as_mut());
        let (transport, buffer) = match (&mut self.step, tunnel) {
            (Step::Tunneling(transport), Some(tunnel)) if transport.can_send() => {
                let mut buffer = sockets.take_buffer();
                tunnel.poll_transmit(&mut buffer);
                (transport, buffer)
            }
            (Step::Handshaking(transport), _)
                if transport.can_send() && transport.is_handshaking() =>
            {
                (transport, sockets.take_buffer())
            }
            _ => return Ok(()),
        };
        let sent = transport.send(sockets, buffer, Vec::new());
        sent.map_err(|cause| self.explain(Error::send_failed(cause)))
    }

    fn explain(&self, cause: Error) -> Error {
        match &self.step {
            _ if self.is_complete() => cause,
            Step::Handshaking(transport) if transport.has_origin_tls() => {
                Error::new(ErrorKind::Tls, "the TLS handshake failed").with_source(cause)
            }
            _ => Error::new(ErrorKind::Proxy, "the proxy failed").with_source(cause),
        }
    }
}
