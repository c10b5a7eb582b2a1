//! Checks each request and chooses its HTTP/1.1 response, which is sometimes faulty or unusual.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use fastrand::Rng;
use ringfetch_tests::origin::{Action, Framing, Request, Response};

use super::OriginState;
use crate::message::{self, ID_HEADER, REDIRECTED, UPGRADED, build_greeting, build_response};
use crate::tracker::{InvariantViolation, RequestTracker};

/// A response with a body of up to this many bytes fits one TCP segment.
const MAX_SINGLE_SEGMENT_BODY: usize = 200;

pub(super) enum Step {
    Send(Action),
    Pause(Duration),
    Close,
    Reset,
}

/// What the head of a request for `/ID/LENGTH` says.
pub(super) struct RequestInfo {
    pub(super) id: u64,
    pub(super) length: usize,
    is_get: bool,
    endpoint: usize,
    /// It follows a redirect or an upgrade.
    is_continuation: bool,
    asks_for_upgrade: bool,
    is_upgraded: bool,
    pub(super) expects_continue: bool,
}

impl RequestInfo {
    pub(super) fn from_head(head: &Request, endpoint: usize) -> Self {
        let mut segments = head.target[1..].split(['/', '?']);
        Self {
            id: segments.next().unwrap().parse().unwrap(),
            length: segments.next().unwrap().parse().unwrap(),
            is_continuation: segments.next().is_some(),
            asks_for_upgrade: head.header("upgrade").is_some(),
            is_upgraded: head.target.ends_with(UPGRADED),
            is_get: head.method == "GET",
            endpoint,
            expects_continue: head.header("expect").is_some(),
        }
    }
}

pub(super) struct Responder {
    pub(super) state: Arc<OriginState>,
    pub(super) tracker: Arc<RequestTracker>,
    pub(super) rng: Rng,
}

impl Responder {
    pub(super) fn record_arrival(&self, request: &RequestInfo) {
        if !request.is_continuation {
            self.tracker.record_arrival(request.id);
        }
    }

    pub(super) fn check_body(&self, request: &RequestInfo, body: &[u8]) {
        if !request.is_get && !message::is_expected_body(body, request.id, request.length) {
            let details = format!("the body of request {}", request.id);
            self.tracker.record_violation(InvariantViolation::Misdelivered, details);
        }
    }

    /// Counts the redirect. Returns `None` unless `request` is the first hop of a GET.
    pub(super) fn build_redirect(&self, request: &RequestInfo) -> Option<Response> {
        (request.is_get && !request.is_continuation).then(|| {
            self.state.redirect_count.fetch_add(1, SeqCst);
            Response::new(307).header("location", format_args!("?{REDIRECTED}")).body("no")
        })
    }

    pub(super) fn handle_head(&mut self, request: &RequestInfo) -> Option<Step> {
        self.record_arrival(request);
        if !request.is_get && self.should_inject_fault() {
            return Some(self.pick_disconnect());
        }
        request.expects_continue.then(|| respond(Response::head_only(100).reason("Continue")))
    }

    pub(super) fn handle_body(&mut self, request: &RequestInfo, body: &[u8]) -> Vec<Step> {
        self.check_body(request, body);
        let status = self.get_status(request);
        let response = build_response(status, request.id, request.length);
        match self.should_inject_fault() {
            true if request.is_upgraded => {
                vec![
                    Step::Send(Action::BeginResponse(response, self.rng.f64())),
                    self.pick_disconnect(),
                ]
            }
            // For an upgrade request, these are refusals.
            true => self.pick_faulty_response(request, response),
            false if request.asks_for_upgrade && !request.is_continuation && status == 200 => {
                let head = Response::head_only(101).header(ID_HEADER, request.id);
                vec![Step::Send(Action::RespondInOneWrite(vec![head, build_greeting(request.id)]))]
            }
            false => {
                let pause = self.get_response_delay().map(Step::Pause);
                pause.into_iter().chain([respond(response)]).collect()
            }
        }
    }

    /// A 503 has the same body as a 200, so that its delivery is checked too.
    pub(super) fn get_status(&self, request: &RequestInfo) -> u16 {
        let is_failing = request.endpoint == self.state.failing_endpoint.load(SeqCst);
        if is_failing && !request.is_upgraded { 503 } else { 200 }
    }

    pub(super) fn get_response_delay(&self) -> Option<Duration> {
        let micros = self.state.response_delay_micros.load(SeqCst);
        (micros > 0).then(|| Duration::from_micros(micros))
    }

    fn pick_faulty_response(&mut self, request: &RequestInfo, response: Response) -> Vec<Step> {
        use Action::{BeginResponse, FinishResponse, RespondInOneWrite, SendCloseNotify};
        use Step::{Close, Pause, Send};

        let fraction = self.rng.f64();
        let pause = Pause(Duration::from_micros(self.rng.u64(..10_000)));
        let is_small = request.length <= MAX_SINGLE_SEGMENT_BODY;
        match self.rng.u8(..14) {
            0 => vec![self.pick_disconnect()],
            1 => vec![Send(BeginResponse(response, fraction)), self.pick_disconnect()],
            2 => vec![Send(BeginResponse(response, fraction)), pause, self.pick_disconnect()],
            3 => vec![respond(response), self.pick_disconnect()],
            4 => vec![respond(response), pause, Send(SendCloseNotify), self.pick_disconnect()],
            5 => vec![respond(response.announce_close(true)), pause, Close],
            6 => {
                self.tracker.record_malformed_response(request.id);
                vec![Send(Action::SendGarbage)]
            }
            // A client can tell stray bytes from the next response only if they share a segment.
            7 if is_small => {
                let unsolicited = build_response(200, !request.id, request.length);
                vec![Send(RespondInOneWrite(vec![response, unsolicited]))]
            }
            // These stray bytes may race the next request, so they are not a complete response.
            8 => {
                let unsolicited = Response::new(408).reason("Request Timeout");
                vec![respond(response), pause, Send(BeginResponse(unsolicited, 0.6)), Close]
            }
            // A restart could truncate a longer close-delimited body, which no client can detect.
            9 if is_small => {
                vec![respond(response.framing(Framing::Undeclared)), Send(SendCloseNotify), Close]
            }
            10 if let Some(redirect) = self.build_redirect(request) => vec![respond(redirect)],
            11 => {
                let (chunk_lengths, trailers) = (vec![request.length], vec![("checked", "yes")]);
                let chunked = response.framing(Framing::Chunked { chunk_lengths, trailers });
                vec![
                    respond(Response::head_only(103)),
                    Send(BeginResponse(chunked, fraction)),
                    pause,
                    Send(FinishResponse),
                ]
            }
            12 => vec![pause, respond(response)],
            _ => vec![Send(BeginResponse(response, fraction)), pause, Send(FinishResponse)],
        }
    }

    pub(super) fn should_inject_fault(&mut self) -> bool {
        let is_faulty = self.rng.u32(..self.state.fault_odds.load(SeqCst)) == 0;
        if is_faulty {
            self.state.fault_count.fetch_add(1, SeqCst);
        }
        is_faulty
    }

    pub(super) fn pick_disconnect(&mut self) -> Step {
        if self.rng.bool() { Step::Close } else { Step::Reset }
    }
}

fn respond(response: Response) -> Step {
    Step::Send(Action::Respond(response))
}
