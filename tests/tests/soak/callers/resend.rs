//! A request's options for retries and hedging, and how often they let it reach the origin.

use std::time::Duration;

use fastrand::Rng;
use ringfetch::{HedgeDelay, RequestBuilder, RetryPolicy};

use crate::coverage::Mechanism;

#[derive(Clone, Copy)]
pub(super) struct ResendOptions {
    has_stale_retry: bool,
    max_attempts: u8,
    hedge_delay: Option<HedgeDelay>,
}

impl ResendOptions {
    /// Three requests in four have the client's defaults.
    pub(super) fn choose(rng: &mut Rng) -> Self {
        if rng.u8(..4) > 0 {
            return Self { has_stale_retry: true, max_attempts: 1, hedge_delay: None };
        }
        let hedge_delay = match rng.u8(..4) {
            0 => Some(Duration::from_micros(rng.u64(100..10_000)).into()),
            1 => Some(HedgeDelay::Percentile(90.0)),
            _ => None,
        };
        Self { has_stale_retry: rng.u8(..4) == 0, max_attempts: rng.u8(1..=3), hedge_delay }
    }

    pub(super) fn apply(&self, mut request: RequestBuilder) -> RequestBuilder {
        if !self.has_stale_retry {
            request = request.retry(false);
        }
        if self.max_attempts > 1 {
            let policy = RetryPolicy::new().initial_backoff(Duration::from_millis(1));
            request = request.retry_policy(policy.max_attempts(self.max_attempts.into()));
        }
        match self.hedge_delay {
            Some(delay) => request.hedge_after(delay),
            None => request,
        }
    }

    /// Whether the request adds to its route's budget for retries and hedges.
    pub(super) fn has_budget_share(&self) -> bool {
        self.max_attempts > 1 || self.hedge_delay.is_some()
    }

    /// The most arrivals of an idempotent request: each attempt may have a hedge, and each of
    /// those copies a retry after a stale connection.
    pub(super) fn get_max_arrivals(&self) -> u8 {
        self.max_attempts << (u8::from(self.hedge_delay.is_some()) + u8::from(self.has_stale_retry))
    }

    /// The mechanism that can resend the request, if exactly one can.
    pub(super) fn get_only_mechanism(&self) -> Option<Mechanism> {
        match (self.has_stale_retry, self.max_attempts > 1, self.hedge_delay.is_some()) {
            (true, false, false) => Some(Mechanism::StaleRetry),
            (false, true, false) => Some(Mechanism::PolicyRetry),
            (false, false, true) => Some(Mechanism::Hedge),
            _ => None,
        }
    }
}
