//! The origin's streams on an HTTP/2 connection, and the faults that only that protocol has.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use ringfetch_tests::origin::http2::frame::*;
use ringfetch_tests::origin::http2::{Connection, Event};
use ringfetch_tests::origin::{Framing, Request, Response};

use super::responder::{RequestInfo, Responder, Step};
use crate::message::build_response;

pub(super) struct Http2Streams {
    pub(super) connection: Connection,
    endpoint: usize,
    /// The requests whose bodies are arriving.
    requests: HashMap<u32, (RequestInfo, Vec<u8>)>,
    /// The highest stream whose request counts as processed.
    last_processed_id: u32,
    delayed_responses: Vec<(Instant, u32, Response)>,
}

impl Http2Streams {
    pub(super) fn new(endpoint: usize, responder: &mut Responder) -> Self {
        let settings = responder.should_inject_fault().then(|| pick_settings(responder));
        let connection = Connection::new(settings.as_ref().map_or(&[], |settings| settings));
        let (requests, last_processed_id, delayed_responses) = Default::default();
        Self { connection, endpoint, requests, last_processed_id, delayed_responses }
    }

    /// Returns a step if the connection is to end.
    pub(super) fn handle_event(&mut self, event: Event, responder: &mut Responder) -> Option<Step> {
        match event {
            Event::Head { stream_id, request, .. } => {
                self.handle_head(stream_id, &request, responder)
            }
            Event::Data { stream_id, data } => {
                self.requests.get_mut(&stream_id)?.1.extend_from_slice(&data)
            }
            Event::End { stream_id, .. } => {
                let (request, body) = self.requests.remove(&stream_id)?;
                responder.check_body(&request, &body);
                if responder.should_inject_fault() {
                    return self.send_faulty_response(stream_id, &request, responder);
                }
                let response =
                    build_response(responder.get_status(&request), request.id, request.length);
                match responder.get_response_delay() {
                    Some(delay) => {
                        self.delayed_responses.push((Instant::now() + delay, stream_id, response))
                    }
                    None => self.connection.queue_response(stream_id, &response),
                }
            }
            Event::Reset { stream_id, .. } => drop(self.requests.remove(&stream_id)),
            _ => {}
        }
        None
    }

    /// Queues the delayed responses that are due, and returns when the next one is.
    pub(super) fn handle_timeout(&mut self, now: Instant) -> Option<Instant> {
        for (_, stream_id, response) in self.delayed_responses.extract_if(.., |d| d.0 <= now) {
            self.connection.queue_response(stream_id, &response);
        }
        self.delayed_responses.iter().map(|delayed| delayed.0).min()
    }

    fn handle_head(&mut self, stream_id: u32, head: &Request, responder: &mut Responder) {
        let is_faulty = responder.should_inject_fault();
        if is_faulty && responder.rng.u8(..4) == 0 {
            return self.connection.send_frame(&Frame::go_away(self.last_processed_id, NO_ERROR));
        } else if is_faulty || self.connection.is_over_stream_limit() {
            return self.connection.send_frame(&Frame::reset(stream_id, REFUSED_STREAM));
        }
        let request = RequestInfo::from_head(head, self.endpoint);
        responder.record_arrival(&request);
        if request.expects_continue {
            self.connection.queue_response(stream_id, &Response::head_only(100));
        }
        self.last_processed_id = stream_id;
        self.requests.insert(stream_id, (request, Vec::new()));
    }

    fn send_faulty_response(
        &mut self,
        stream_id: u32,
        request: &RequestInfo,
        responder: &mut Responder,
    ) -> Option<Step> {
        let (connection, mut response) = (
            &mut self.connection,
            build_response(responder.get_status(request), request.id, request.length),
        );
        match responder.rng.u8(..12) {
            fault @ 0..=2 => {
                connection.queue_response(stream_id, &response);
                connection.truncate_queue(stream_id, responder.rng.f64());
                let Some(&code) = [NO_ERROR, INTERNAL_ERROR].get(usize::from(fault)) else {
                    return Some(responder.pick_disconnect());
                };
                connection.queue_reset(stream_id, code);
                return None;
            }
            3 => {
                responder.tracker.record_malformed_response(request.id);
                connection.queue_fields(stream_id, [("x-status", "missing")], true);
                return None;
            }
            4 | 5 => {
                let delay = Duration::from_micros(responder.rng.u64(..10_000));
                self.delayed_responses.push((Instant::now() + delay, stream_id, response));
                return None;
            }
            6 => connection.send_frame(&Frame::go_away(self.last_processed_id, NO_ERROR)),
            7 | 8 => connection.send_frame(&Frame::settings(&pick_settings(responder))),
            9 => response = responder.build_redirect(request).unwrap_or(response),
            10 => connection.padding_length = Some(responder.rng.u8(..)),
            _ => {
                let (chunk_lengths, trailers) = (vec![request.length], vec![("checked", "yes")]);
                response = response.framing(Framing::Chunked { chunk_lengths, trailers });
                connection.queue_response(stream_id, &Response::head_only(103));
            }
        }
        connection.queue_response(stream_id, &response);
        // Its acknowledgement checks the connection's credit.
        connection.send_frame(&Frame::ping());
        None
    }
}

fn pick_settings(responder: &mut Responder) -> [(u16, u32); 2] {
    [
        (MAX_CONCURRENT_STREAMS, responder.rng.choice([1, 3, 100]).unwrap()),
        (INITIAL_WINDOW_SIZE, responder.rng.choice([4000, 65_535, 1 << 20]).unwrap()),
    ]
}
