//! The soak test's front end to the scripted origin: one non-blocking connection.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, Read, Write};
use std::mem;
use std::net::TcpStream;
use std::time::{Duration, Instant};

use bytes::Buf;
use ringfetch_tests::origin::{RequestEvent, Session};
use rustls::{AlertDescription, ServerConnection};
use socket2::SockRef;

use super::http2::Http2Streams;
use super::responder::{RequestInfo, Responder, Step};

pub(super) struct Connection {
    pub(super) route: usize,
    endpoint: usize,
    socket: TcpStream,
    session: Session,
    /// `Some` from the client's preface on.
    http2: Option<Box<Http2Streams>>,
    /// The request whose body is arriving.
    request: Option<RequestInfo>,
    request_body: Vec<u8>,
    steps: VecDeque<Step>,
    paused_until: Option<Instant>,
}

/// What the event loop must do next for a connection.
pub(super) enum NextAction {
    AwaitEvent,
    WakeAt(Instant),
    Close,
}

impl Connection {
    pub(super) fn new(
        route: usize,
        endpoint: usize,
        socket: TcpStream,
        tls: Option<ServerConnection>,
    ) -> Self {
        socket.set_nonblocking(true).unwrap();
        socket.set_nodelay(true).unwrap();
        let mut session = Session::default();
        if let Some(tls) = tls {
            session.start_tls(tls);
        }
        let (http2, request, request_body, steps, paused_until) = Default::default();
        Self { route, endpoint, socket, session, http2, request, request_body, steps, paused_until }
    }

    /// Reads what has arrived. It stops after a short read, unless `may_have_closed` is set.
    pub(super) fn read_input(
        &mut self,
        buffer: &mut [u8],
        may_have_closed: bool,
    ) -> io::Result<()> {
        loop {
            let Some(length) = ignore_would_block(self.socket.read(buffer))? else { return Ok(()) };
            if length == 0 {
                return Err(ErrorKind::UnexpectedEof.into());
            }
            match self.session.handle_input(&buffer[..length]) {
                // The client has closed during the handshake.
                Err(rustls::Error::AlertReceived(AlertDescription::CloseNotify)) => {
                    return Err(ErrorKind::UnexpectedEof.into());
                }
                result => result.expect("the client sends valid TLS"),
            }
            if length < buffer.len() && !may_have_closed {
                return Ok(());
            }
        }
    }

    /// Runs the steps of a response, and parses the next request when there are none.
    pub(super) fn run_steps(&mut self, responder: &mut Responder) -> io::Result<NextAction> {
        let may_start_http2 = self.http2.is_none() && self.request.is_none();
        if may_start_http2 && self.session.has_http2_preface() == Some(true) {
            self.http2 = Some(Http2Streams::new(self.endpoint, responder).into());
        }
        let wake_time = self.serve_http2(responder);
        while self.flush_output()? && self.paused_until.is_none_or(|time| time <= Instant::now()) {
            self.paused_until = None;
            match self.steps.pop_front() {
                Some(Step::Send(action)) => self.session.handle_action(action),
                Some(Step::Pause(duration)) => {
                    let time = self.paused_until.insert(Instant::now() + duration);
                    return Ok(NextAction::WakeAt(*time));
                }
                Some(Step::Close) => return Ok(NextAction::Close),
                Some(Step::Reset) => {
                    SockRef::from(&self.socket).set_linger(Some(Duration::ZERO))?;
                    return Ok(NextAction::Close);
                }
                None if self.http2.is_some() => break,
                None => match self.session.poll_request() {
                    Some(event) => self.handle_request_event(event, responder),
                    None => break,
                },
            }
        }
        Ok(wake_time.map_or(NextAction::AwaitEvent, NextAction::WakeAt))
    }

    /// Handles the frames that have arrived, and returns when a delayed response is due.
    fn serve_http2(&mut self, responder: &mut Responder) -> Option<Instant> {
        let http2 = self.http2.as_mut()?;
        while let Some(event) = self.session.poll_http2(&mut http2.connection) {
            self.steps.extend(http2.handle_event(event, responder));
        }
        let wake_time = http2.handle_timeout(Instant::now());
        self.session.flush_http2(&mut http2.connection);
        wake_time
    }

    fn handle_request_event(&mut self, event: RequestEvent, responder: &mut Responder) {
        match event {
            RequestEvent::Head(head) => {
                let request = self.request.insert(RequestInfo::from_head(&head, self.endpoint));
                self.steps.extend(responder.handle_head(request));
            }
            RequestEvent::Data(data) => self.request_body.extend_from_slice(&data),
            RequestEvent::End => {
                let request = self.request.take().expect("a head precedes its end");
                let body = mem::take(&mut self.request_body);
                self.steps.extend(responder.handle_body(&request, &body));
            }
        }
    }

    /// Returns whether the socket took all of the output.
    fn flush_output(&mut self) -> io::Result<bool> {
        self.session.flush_tls();
        while !self.session.output().is_empty() {
            let written = self.socket.write(self.session.output());
            let Some(length) = ignore_would_block(written)? else { return Ok(false) };
            self.session.output_mut().advance(length);
        }
        Ok(true)
    }
}

fn ignore_would_block<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(None),
        _ => result.map(Some),
    }
}
