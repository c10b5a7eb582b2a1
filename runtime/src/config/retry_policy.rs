//! Which failed requests are sent again, and after how long.

use std::borrow::Cow;
use std::sync::Arc;
use std::time::Duration;

use http::StatusCode;

use crate::retry::{Action, Classifier, ReqRep};
use crate::{Error, ErrorKind, Phase, Result};

const DEFAULT_STATUSES: &[u16] = &[429, 502, 503, 504];

/// When a request that has failed is sent again, for
/// [`ClientBuilder::retry_policy`](crate::ClientBuilder::retry_policy) or
/// [`RequestBuilder::retry_policy`](crate::RequestBuilder::retry_policy).
///
/// A policy retries its [`statuses`](Self::statuses), a failed look-up or dial, a broken connection,
/// and a timeout other than the total one, unless [`classify_fn`](Self::classify_fn) decides. It does
/// not retry:
///
/// - a request that may have been processed, unless it is
///   [idempotent](crate::RequestBuilder::idempotent);
/// - a stream or a reader that has been read from;
/// - the client's own refusals: `Rejected`, `Overloaded` and `LeaseTimeout`.
///
/// All attempts share the request's [`timeout`](crate::ClientBuilder::timeout). Each route has a
/// budget for retries and hedges, of 20% of its requests plus 10 a second. When no retry is
/// possible, the caller gets the last response or error.
///
/// ```
/// use std::time::Duration;
///
/// use ringfetch::{Client, RetryPolicy};
///
/// let policy = RetryPolicy::new().max_attempts(4).statuses([503]).max_backoff(Duration::from_secs(1));
/// let client = Client::builder().retry_policy(policy).build()?;
/// # Ok::<(), ringfetch::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use = "a policy does nothing until it is given to a client or a request"]
pub struct RetryPolicy {
    max_attempts: u32,
    statuses: Cow<'static, [u16]>,
    classifier: Option<Classifier>,
    initial_backoff: Duration,
    max_backoff: Duration,
    max_retry_after: Duration,
}

impl RetryPolicy {
    /// The default policy, with up to 3 attempts.
    pub fn new() -> Self {
        Self {
            max_attempts: 3,
            statuses: Cow::Borrowed(DEFAULT_STATUSES),
            classifier: None,
            initial_backoff: Duration::from_millis(50),
            max_backoff: Duration::from_secs(2),
            max_retry_after: Duration::from_secs(30),
        }
    }

    /// A policy of one attempt, which exempts a request from its client's policy.
    pub fn none() -> Self {
        Self::new().max_attempts(1)
    }

    /// The most attempts, the first included. Redirects and hedges do not count. The default is 3.
    pub fn max_attempts(self, max_attempts: u32) -> Self {
        Self { max_attempts, ..self }
    }

    /// The statuses to retry, from 400 to 599. The default is 429, 502, 503 and 504.
    pub fn statuses(self, statuses: impl IntoIterator<Item = u16>) -> Self {
        Self { statuses: statuses.into_iter().collect(), ..self }
    }

    /// Has `classify` decide which responses and errors are retried, in place of
    /// [`statuses`](Self::statuses) and the rules for errors. It also replaces the rule for idempotency,
    /// so it must return `retryable()` only for a request that is safe to send twice. Only a request with
    /// [`idempotent(false)`](crate::RequestBuilder::idempotent) is still never sent twice.
    ///
    /// It runs on the caller's side, once for each attempt that another could follow. It does not see
    /// the client's own refusals, an invalid or cancelled request, a shutdown or an upgrade. The
    /// attempts, the backoff, the timeout and the budget are as without it.
    ///
    /// ```
    /// use ringfetch::RetryPolicy;
    ///
    /// let policy = RetryPolicy::new().classify_fn(|attempt| {
    ///     let is_unsent = attempt.error().is_some_and(|error| !error.may_have_been_sent());
    ///     let is_invited = attempt.headers().is_some_and(|map| map.contains_key("x-should-retry"));
    ///     if is_unsent || is_invited { attempt.retryable() } else { attempt.success() }
    /// });
    /// ```
    pub fn classify_fn(
        self,
        classify: impl Fn(ReqRep<'_>) -> Action + Send + Sync + 'static,
    ) -> Self {
        Self { classifier: Some(Classifier(Arc::new(classify))), ..self }
    }

    /// The backoff before the first retry, which doubles for each later one. The actual wait is a
    /// random time from half of the backoff to all of it. The default is 50 ms.
    pub fn initial_backoff(self, initial_backoff: Duration) -> Self {
        Self { initial_backoff, ..self }
    }

    /// The longest backoff. The default is 2 s.
    pub fn max_backoff(self, max_backoff: Duration) -> Self {
        Self { max_backoff, ..self }
    }

    /// The longest `Retry-After` that is waited for, in addition to the backoff. A response that
    /// asks for more goes to the caller. The default is 30 s.
    pub fn max_retry_after(self, max_retry_after: Duration) -> Self {
        Self { max_retry_after, ..self }
    }

    /// Returns the policy, or an error of `kind` that names its invalid value.
    pub(crate) fn validate(self, kind: ErrorKind) -> Result<Self> {
        let message = match self.statuses.iter().find(|status| !(400..=599).contains(*status)) {
            Some(status) => format!("retry_policy: statuses must be from 400 to 599, not {status}"),
            None if self.max_attempts > 0 => return Ok(self),
            None => "retry_policy: max_attempts must be at least 1, not 0".into(),
        };
        Err(Error::new(kind, message))
    }

    /// Whether another retry may follow `retry_count` earlier ones.
    pub(crate) fn allows_retry(&self, retry_count: u32) -> bool {
        retry_count + 1 < self.max_attempts
    }

    pub(crate) fn get_classifier(&self) -> Option<&Classifier> {
        self.classifier.as_ref()
    }

    pub(crate) fn retries_status(&self, status: StatusCode) -> bool {
        self.statuses.contains(&status.as_u16())
    }

    /// Whether another attempt could end differently, without adding to the client's own overload.
    pub(crate) fn retries_error(&self, error: &Error) -> bool {
        match error.kind() {
            ErrorKind::Dns | ErrorKind::Connect | ErrorKind::Io => true,
            ErrorKind::Timeout => error.phase() != Phase::Queue,
            // The connection broke in the handshake. A refused certificate would be refused again.
            ErrorKind::Tls => error.has_io_cause(),
            ErrorKind::Proxy => match error.status() {
                Some(status) => self.retries_status(status),
                None => error.has_io_cause(),
            },
            _ => false,
        }
    }

    /// The wait after `retry_count` earlier retries, or `None` if `retry_after` is too long.
    pub(crate) fn choose_wait(&self, retry_count: u32, retry_after: Duration) -> Option<Duration> {
        let factor = 2_u32.saturating_pow(retry_count);
        let half = self.initial_backoff.saturating_mul(factor).min(self.max_backoff) / 2;
        // Added to `retry_after`, so that the clients of one server do not all return together.
        let backoff = half.saturating_add(half.mul_f64(fastrand::f64()));
        (retry_after <= self.max_retry_after).then(|| retry_after.saturating_add(backoff))
    }
}

impl Default for RetryPolicy {
    fn default() -> Self {
        Self::new()
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;

    #[test]
    fn backoff_doubles_up_to_its_maximum_and_is_jittered_over_its_upper_half() {
        fastrand::seed(1);
        for (retry_count, backoff) in [(0, 50), (1, 100), (5, 1600), (6, 2000), (u32::MAX, 2000)] {
            let choose = |_| RetryPolicy::new().choose_wait(retry_count, Duration::ZERO).unwrap();
            let mut waits: Vec<_> = (0..200).map(choose).collect();
            waits.sort();
            let backoff = Duration::from_millis(backoff);
            assert!((backoff / 2..backoff * 6 / 10).contains(&waits[0]), "{waits:?}");
            assert!((backoff * 9 / 10..=backoff).contains(&waits[199]), "{waits:?}");
        }
    }

    #[test]
    fn the_largest_durations_do_not_overflow() {
        let max = Duration::MAX;
        let policy = RetryPolicy::new().initial_backoff(max).max_backoff(max).max_retry_after(max);
        assert_eq!(policy.choose_wait(40, max), Some(max));
    }

    #[test]
    fn no_local_refusal_is_retried() {
        let is_retried = |&kind: &ErrorKind| {
            RetryPolicy::new().retries_error(&Error::new(kind, "").with_phase(Phase::Connect))
        };
        let retried: Vec<_> = ErrorKind::ALL.iter().copied().filter(is_retried).collect();
        assert_eq!(
            retried,
            [ErrorKind::Timeout, ErrorKind::Dns, ErrorKind::Connect, ErrorKind::Io]
        );
    }
}
