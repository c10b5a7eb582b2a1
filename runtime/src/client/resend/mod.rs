//! Retry policies and hedging, on the caller's side. Each hop of a redirect is resent on its own.

mod hedge;
pub(super) mod retry_after;

use std::future::poll_fn;
use std::task::Poll;
use std::time::{Duration, SystemTime};

use futures_lite::FutureExt;
use ringfetch_pool::Time;

use super::Call;
use super::cookies::RequestCookies;
use super::policies::SendResult;
use crate::channel::{Completion, Continuation, DrainGuard};
use crate::config::TIMEOUT;
use crate::message::{Exchange, ResponseParts, route_key};
use crate::retry::{Action, Classifier, ReqRep};
use crate::shard::Timer;
use crate::{Error, ErrorKind, HedgeDelay, Result, RetryPolicy};
use hedge::HedgedAttempt;
use retry_after::parse_retry_after;

/// Sends one request that has a retry policy or a hedge delay.
pub(super) struct Resender {
    policy: RetryPolicy,
    hedge_delay: Option<HedgeDelay>,
    retry_count: u32,
    attempts: Attempts,
}

/// What all attempts of a request share.
struct Attempts {
    started: Time,
    /// `Time::NEVER` until a `timeout_from_lease` has started.
    deadline: Time,
    hedge_count: usize,
    may_have_been_sent: bool,
}

impl Attempts {
    fn build_continuation(&self, drain_guard: Option<DrainGuard>) -> Box<Continuation> {
        let Self { started, deadline, .. } = *self;
        Box::new(Continuation { started, deadline, drain_guard, ..Continuation::default() })
    }
}

impl Resender {
    /// Returns `None` for a request that can be neither retried nor hedged.
    pub(super) fn create(
        call: &Call,
        exchange: &Exchange,
        own_policy: Option<RetryPolicy>,
        own_delay: Option<HedgeDelay>,
    ) -> Option<Box<Self>> {
        let (config, options) = (call.config(), &exchange.options);
        let policy = own_policy.or_else(|| config.retry_policy.clone());
        let policy = policy.unwrap_or_else(RetryPolicy::none);
        let can_hedge = |delay: &HedgeDelay| {
            *delay != HedgeDelay::NEVER
                && exchange.is_idempotent()
                && exchange.body.try_clone().is_some()
        };
        let hedge_delay = own_delay.or(config.hedge_delay).filter(can_hedge);
        (policy.allows_retry(0) || hedge_delay.is_some()).then(|| {
            let started = call.get_start_time();
            let deadline = match options.timeout_from_lease {
                true => Time::NEVER,
                false => started + options.timeout(config),
            };
            let attempts =
                Attempts { started, deadline, hedge_count: 0, may_have_been_sent: false };
            Box::new(Self { policy, hedge_delay, retry_count: 0, attempts })
        })
    }

    pub(super) fn may_hedge(&self) -> bool {
        self.hedge_delay.is_some()
    }

    /// Adds the earlier attempts to the result of the last.
    pub(super) fn include_attempts(
        &self,
        (exchange, result, redirect_count): SendResult,
    ) -> SendResult {
        let result = result.map_err(|error| error.with_sent(self.attempts.may_have_been_sent));
        (exchange, result, redirect_count + self.retry_count as usize + self.attempts.hedge_count)
    }

    /// Sends one hop until it succeeds or may not be retried.
    pub(super) async fn send_hop(
        &mut self,
        call: &mut Call,
        mut exchange: Box<Exchange>,
        mut continuation: Option<Box<Continuation>>,
        cookies: &mut Option<RequestCookies>,
    ) -> Completion {
        continuation.iter().for_each(|previous| self.attempts.deadline = previous.deadline);
        let redirect_bytes = exchange.response.redirect_bytes;
        let mut is_first_attempt = true;
        loop {
            cookies.iter_mut().for_each(|cookies| cookies.set_header(&mut exchange));
            let mut completion = match self.hedge_delay {
                Some(delay) => {
                    let (policy, attempts) = (&self.policy, &mut self.attempts);
                    HedgedAttempt { call, policy, attempts }
                        .send(exchange, continuation, delay)
                        .await
                }
                None => call.exchange(exchange, continuation).await,
            };
            cookies.iter().for_each(|cookies| cookies.store_response(&completion.exchange));
            completion.exchange.avoided_endpoint = None;
            completion.exchange.response.redirect_bytes = redirect_bytes;
            let (shared, error) = (call.shared(), get_error(&completion));
            // Requests that the client has shed are no load on the server, so they fund nothing.
            if std::mem::take(&mut is_first_attempt) && !error.is_some_and(is_local_refusal) {
                let route = route_key(&completion.exchange.url);
                shared.resend.deposit(route, call.get_shard_index(), shared.clock.now());
            }
            let Some((retry_at, drain_guard)) = self.plan_retry(call, &completion) else {
                return completion;
            };
            self.attempts.may_have_been_sent |= error.is_none_or(Error::may_have_been_sent);
            let endpoint = error.and_then(Error::endpoint).or(completion.exchange.response.peer);

            call.skip_body();
            exchange = completion.exchange;
            exchange.response = ResponseParts { redirect_bytes, ..ResponseParts::default() };
            if let Err(error) = wait_for_backoff(call, retry_at).await {
                return Completion::failed(exchange, error);
            }
            exchange.avoided_endpoint = endpoint.map(Box::new);
            continuation = Some(self.attempts.build_continuation(Some(drain_guard)));
            self.retry_count += 1;
            call.shard().status.resends.policy_retries.increment();
        }
    }

    /// Decides on a retry and pays for it. Returns its time, and what keeps a shutdown waiting.
    fn plan_retry(&mut self, call: &Call, completion: &Completion) -> Option<(Time, DrainGuard)> {
        if !self.is_retryable(call, completion) {
            return None;
        }
        let (shared, response) = (call.shared(), &completion.exchange.response);
        let retry_after =
            response.bytes.get(..response.head_len).filter(|head| !head.is_empty()).and_then(
                |head| parse_retry_after(&ringfetch_http1::header_map(head), SystemTime::now()),
            );
        let wait =
            self.policy.choose_wait(self.retry_count, retry_after.unwrap_or(Duration::ZERO))?;
        let now = shared.clock.now();
        self.update_deadline(call, completion, now);
        // Taken before the check, so that no shutdown can begin and end between the two.
        let drain_guard = shared.drain.create_guard();
        let has_time = now + wait < self.attempts.deadline && !shared.drain.is_shutting_down();
        (has_time && try_withdraw(call, &completion.exchange)).then_some((now + wait, drain_guard))
    }

    fn is_retryable(&self, call: &Call, completion: &Completion) -> bool {
        let (exchange, error) = (&completion.exchange, get_error(completion));
        // A redirect is followed even if its body fails.
        if !self.policy.allows_retry(self.retry_count)
            || !call.can_retry_upload(exchange)
            || (error.is_some() && exchange.is_redirect(&call.shared().config))
        {
            return false;
        }
        match (self.policy.get_classifier(), error) {
            (Some(classifier), _) => {
                let is_forbidden = exchange.options.idempotent == Some(false)
                    && error.is_none_or(Error::may_have_been_sent);
                !is_forbidden && classify_attempt(classifier, exchange, error)
            }
            (None, Some(error)) => {
                self.policy.retries_error(error)
                    && (exchange.is_idempotent() || !error.may_have_been_sent())
            }
            (None, None) => {
                self.policy.retries_status(exchange.response.status) && exchange.is_idempotent()
            }
        }
    }

    /// Follows the two deadlines that are not known at the start. An error carries the shard's own.
    fn update_deadline(&mut self, call: &Call, completion: &Completion, now: Time) {
        let (config, exchange) = (&call.shared().config, &completion.exchange);
        let is_default = exchange.options.explicit_timeout(config).is_none();
        let Attempts { started, deadline, .. } = &mut self.attempts;
        let is_unknown = *deadline == Time::NEVER || (is_default && call.has_started_upload());
        *deadline = match &completion.continuation {
            _ if !is_unknown => return,
            Some(rest) if rest.error.is_some() => rest.deadline,
            // The default timeout starts again whenever a streamed upload makes progress.
            _ if is_default => now + TIMEOUT,
            _ => *started + exchange.response.waited + exchange.options.timeout(config),
        };
    }
}

/// Whether `classifier` asks for a retry. It is not called for an outcome that allows none.
fn classify_attempt(classifier: &Classifier, exchange: &Exchange, error: Option<&Error>) -> bool {
    use ErrorKind::{Cancelled, Panic, Request, Shutdown, Usage};
    let response = &exchange.response;
    let headers;
    let outcome = match error {
        Some(error) if is_local_refusal(error) => return false,
        Some(error) if matches!(error.kind(), Cancelled | Panic | Request | Shutdown | Usage) => {
            return false;
        }
        Some(error) => Err(error),
        None if response.status.is_informational() => return false,
        None => {
            headers = ringfetch_http1::header_map(&response.bytes[..response.head_len]);
            Ok((response.status, &headers))
        }
    };
    let attempt = ReqRep { method: &exchange.method, url: &exchange.url, outcome };
    (classifier.0)(attempt) == Action::Retryable
}

async fn wait_for_backoff(call: &Call, retry_at: Time) -> Result<()> {
    let mut timer = Timer::start(call.mailbox(), retry_at, true);
    poll_fn(|context| match call.slot().poll_cancelled(context) {
        Poll::Ready(()) => Poll::Ready(Err(Error::cancelled())),
        Poll::Pending => timer.poll(context).map(|has_expired| match has_expired {
            true => Ok(()),
            false => Err(call.shard().status.build_ended_error()),
        }),
    })
    .await
}

/// Takes one retry or hedge from the budget of the exchange's route, or counts the refusal.
fn try_withdraw(call: &Call, exchange: &Exchange) -> bool {
    let shared = call.shared();
    let is_granted = shared.resend.try_withdraw(route_key(&exchange.url), shared.clock.now());
    if !is_granted {
        call.shard().status.resends.budget_refusals.increment();
    }
    is_granted
}

fn get_error(completion: &Completion) -> Option<&Error> {
    completion.continuation.as_ref()?.error.as_ref()
}

fn is_local_refusal(error: &Error) -> bool {
    matches!(error.kind(), ErrorKind::Rejected | ErrorKind::Overloaded | ErrorKind::LeaseTimeout)
}
