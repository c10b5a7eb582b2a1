//! One request: how it is chosen, and how its outcome is checked.

use std::io::{self, Cursor};
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use fastrand::Rng;
use futures_lite::{AsyncReadExt, AsyncWriteExt, stream};
use ringfetch::{
    Body, Bytes, Client, Error, ErrorKind, HeaderMap, Phase, RequestBuilder, Response, Result,
    ShedReason, Url,
};
use ringfetch_tests::origin::encode_response;

use super::Traffic;
use super::resend::ResendOptions;
use crate::coverage::Mechanism;
use crate::message::{self, ID_HEADER, MAX_BODY_LENGTH, MIN_BODY_LENGTH, REDIRECTED, UPGRADED};
use crate::origin::PLAIN_ROUTE_COUNT;
use crate::tracker::InvariantViolation;

#[derive(Clone, Copy)]
pub(super) struct Call {
    id: u64,
    route: usize,
    /// Of the response's body, and of the request's if it has one.
    length: usize,
    has_timeout: bool,
    resend_options: ResendOptions,
    pub(super) is_upgrade: bool,
    pub(super) cancel_after: Option<Duration>,
}

pub(super) struct CheckedResponse {
    is_correct: bool,
    was_redirected: bool,
    was_upgraded: bool,
    endpoint: Option<SocketAddr>,
}

impl Call {
    pub(super) fn choose(
        traffic: &Traffic,
        client: &Client,
        may_upgrade: bool,
        rng: &mut Rng,
    ) -> (Self, RequestBuilder) {
        let [is_long, is_unusual_upload, has_timeout, is_cancelled] =
            [(); 4].map(|()| rng.u32(..traffic.fault_odds) == 0);
        let length = match is_long {
            true if rng.u8(..40) == 0 => MAX_BODY_LENGTH,
            true => rng.usize(MIN_BODY_LENGTH..100_000),
            false => rng.usize(MIN_BODY_LENGTH..200),
        };
        let short_timeout = Duration::from_micros(rng.u64(..4000));
        let cancel_after = is_cancelled.then(|| short_timeout * rng.u32(..3));
        let is_upgrade = may_upgrade && rng.u32(..traffic.fault_odds.min(100)) == 0;
        // The routes with TLS get the fewest.
        let route_count = if rng.u8(..3) == 0 { traffic.urls.len() } else { PLAIN_ROUTE_COUNT };
        let call = Self {
            id: traffic.tracker.begin_request(),
            route: rng.usize(..route_count),
            length,
            has_timeout: has_timeout || traffic.timeout.is_some(),
            resend_options: ResendOptions::choose(rng),
            is_upgrade,
            cancel_after,
        };

        let url = format!("{}{}/{length}", traffic.urls[call.route], call.id);
        let build_body = || message::build_body(call.id, length);
        let (mut request, is_idempotent) = match rng.u8(..16) {
            _ if is_upgrade => {
                (client.get(url).header("connection", "upgrade").header("upgrade", "soak"), true)
            }
            0..4 if is_unusual_upload => {
                (client.put(url).body(build_body()).header("expect", "100-continue"), true)
            }
            _ if is_unusual_upload => (client.post(url).body(call.build_streamed_body(rng)), false),
            0 | 1 => (client.post(url).body(build_body()), false),
            2 => (client.post(url).body(build_body()).idempotent(true), true),
            _ => (client.get(url), true),
        };
        let max_arrivals = if is_idempotent { call.resend_options.get_max_arrivals() } else { 1 };
        traffic.tracker.set_max_arrivals(call.id, max_arrivals);
        if call.resend_options.has_budget_share() {
            traffic.tracker.record_budget_share();
        }
        request = call.resend_options.apply(request);
        if let Some(timeout) = traffic.timeout {
            request = request.timeout(timeout);
        }
        let request = match has_timeout.then(|| rng.u8(..5)) {
            None => request,
            Some(0) => request.timeout(short_timeout).timings(true),
            Some(1) => request.timeout_from_lease(short_timeout),
            Some(2) => request.lease_timeout(short_timeout),
            Some(3) => request.connect_timeout(short_timeout),
            Some(_) => request.read_timeout(short_timeout),
        };
        (call, request)
    }

    fn build_streamed_body(&self, rng: &mut Rng) -> Body {
        let bytes = Bytes::from(message::build_body(self.id, self.length));
        let mut body = match rng.u8(..3) {
            0 => Body::reader(Cursor::new(bytes)),
            _ => {
                let pieces = bytes.chunks(rng.usize(self.length / 8..=self.length));
                let pieces: Vec<io::Result<_>> = pieces.map(|p| Ok(bytes.slice_ref(p))).collect();
                Body::stream(stream::iter(pieces))
            }
        };
        if rng.bool() {
            body = body.with_length(self.length as u64);
        }
        body
    }

    /// Exchanges the bodies on an upgraded connection, in the form of an HTTP request and response.
    /// Returns `None` if the origin closes it early, and every byte until then was correct.
    pub(super) async fn check_upgrade(
        &self,
        response: Response,
    ) -> Result<Option<CheckedResponse>> {
        if response.status() != 101 {
            return Ok(Some(self.check_buffered_response(&response)));
        }
        let (has_own_id, endpoint) = (self.has_own_id(response.headers()), response.remote_addr());
        let (mut stream, Self { id, length, .. }) = (response.upgrade()?, *self);
        let head =
            format!("PUT /{id}/{length}?{UPGRADED} HTTP/1.1\r\ncontent-length: {length}\r\n\r\n");
        let request = [head.into_bytes(), message::build_body(id, length)].concat();
        let replies = [message::build_greeting(id), message::build_response(200, id, length)];
        let (expected, mut actual) = (replies.each_ref().map(encode_response).concat(), Vec::new());
        let exchange = async {
            stream.write_all(&request).await?;
            stream.take(expected.len() as u64).read_to_end(&mut actual).await
        };
        let result = exchange.await;
        let is_correct = has_own_id && expected.starts_with(&actual);
        if is_correct && actual.len() < expected.len() {
            return result.err().and_then(|error| error.downcast().ok()).map_or(Ok(None), Err);
        }
        Ok(Some(CheckedResponse {
            is_correct,
            was_redirected: false,
            was_upgraded: true,
            endpoint,
        }))
    }

    pub(super) fn check_buffered_response(&self, response: &Response) -> CheckedResponse {
        let checked = self.check_response(response.url(), response.headers(), response.body());
        CheckedResponse { endpoint: response.remote_addr(), ..checked }
    }

    pub(super) fn check_response(
        &self,
        url: &Url,
        headers: &HeaderMap,
        body: &[u8],
    ) -> CheckedResponse {
        CheckedResponse {
            is_correct: self.has_own_id(headers)
                && message::is_expected_body(body, self.id, self.length),
            was_redirected: url.query() == Some(REDIRECTED),
            was_upgraded: false,
            endpoint: None,
        }
    }

    fn has_own_id(&self, headers: &HeaderMap) -> bool {
        headers.get(ID_HEADER).and_then(|id| id.to_str().ok()?.parse().ok()) == Some(self.id)
    }

    /// Records the result, or `None` if the caller cancelled. Returns whether there was a response.
    pub(super) fn record_outcome(
        &self,
        traffic: &Traffic,
        result: Option<Result<CheckedResponse>>,
    ) -> bool {
        let (tracker, id) = (&traffic.tracker, self.id);
        self.record_coverage(traffic, result.as_ref());
        match &result {
            None => tracker.record_failure(id, "dropped", true),
            Some(Ok(response)) => {
                if !response.is_correct {
                    tracker.record_violation(
                        InvariantViolation::Misdelivered,
                        format!("the response to request {id}"),
                    );
                }
                if response.was_redirected {
                    traffic.redirects.fetch_add(1, SeqCst);
                }
                tracker.record_response(id);
            }
            Some(Err(error)) => {
                if !self.is_expected_error(error, traffic) {
                    tracker.record_violation(
                        InvariantViolation::UnexpectedError,
                        format!("request {id}: {error:?}"),
                    );
                }
                tracker.record_failure(id, error.kind().as_str(), error.may_have_been_sent());
            }
        }
        matches!(result, Some(Ok(_)))
    }

    fn record_coverage(&self, traffic: &Traffic, result: Option<&Result<CheckedResponse>>) {
        let was_resent = traffic.tracker.get_arrival_count(self.id) > 1;
        let resend = self.resend_options.get_only_mechanism().filter(|_| was_resent);
        let other = result.and_then(|result| match result {
            Ok(response) if response.was_upgraded => Some(Mechanism::Upgrade),
            Ok(response) => {
                (response.endpoint?.ip() != Ipv4Addr::LOCALHOST).then_some(Mechanism::Balancing)
            }
            Err(error) => Some(match error.shed_reason()? {
                ShedReason::Displaced => Mechanism::Displacement,
                _ => Mechanism::Shedding,
            }),
        });
        for mechanism in resend.into_iter().chain(other) {
            traffic.tracker.coverage.record(mechanism, self.route);
        }
    }

    fn is_expected_error(&self, error: &Error, traffic: &Traffic) -> bool {
        match error.kind() {
            _ if error.shed_reason() == Some(ShedReason::Deadline) => self.has_timeout,
            // The waiter limit and the origin's closes can affect any request.
            ErrorKind::Rejected | ErrorKind::Connect | ErrorKind::Io => true,
            ErrorKind::Tls => error.phase() == Phase::Tls,
            ErrorKind::Timeout | ErrorKind::LeaseTimeout => self.has_timeout,
            ErrorKind::Cancelled => self.cancel_after.is_some(),
            ErrorKind::Protocol => traffic.tracker.has_malformed_response(self.id),
            _ => false,
        }
    }
}
