//! What a [retry classifier](crate::RetryPolicy::classify_fn) sees and decides.

use std::fmt;
use std::sync::Arc;

use http::{HeaderMap, Method, StatusCode};
use url::Url;

use crate::Error;

/// A request and the outcome of its latest attempt.
pub struct ReqRep<'a> {
    pub(crate) method: &'a Method,
    pub(crate) url: &'a Url,
    pub(crate) outcome: Result<(StatusCode, &'a HeaderMap), &'a Error>,
}

impl<'a> ReqRep<'a> {
    /// The request's method.
    pub fn method(&self) -> &'a Method {
        self.method
    }

    /// The attempt's URL, after any redirects.
    pub fn url(&self) -> &'a Url {
        self.url
    }

    /// The response's status, unless the attempt failed.
    pub fn status(&self) -> Option<StatusCode> {
        Some(self.outcome.ok()?.0)
    }

    /// The response's headers, unless the attempt failed.
    pub fn headers(&self) -> Option<&'a HeaderMap> {
        Some(self.outcome.ok()?.1)
    }

    /// The error, if the attempt failed.
    pub fn error(&self) -> Option<&'a Error> {
        self.outcome.err()
    }

    /// [`Action::Retryable`].
    pub fn retryable(self) -> Action {
        Action::Retryable
    }

    /// [`Action::Success`].
    pub fn success(self) -> Action {
        Action::Success
    }
}

/// Shows no URL and no header, since any of them may be a secret.
impl fmt::Debug for ReqRep<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ReqRep")
            .field("method", self.method)
            .field("outcome", &self.outcome.map(|(status, _)| status))
            .finish_non_exhaustive()
    }
}

/// What a classifier decides.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub enum Action {
    /// Give the response or the error to the caller.
    Success,
    /// Send the request again, if the policy's limits allow.
    Retryable,
}

/// Two are equal only if one is a clone of the other.
#[derive(Clone)]
pub(crate) struct Classifier(pub(crate) Arc<dyn Fn(ReqRep<'_>) -> Action + Send + Sync>);

impl PartialEq for Classifier {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Classifier {}

impl fmt::Debug for Classifier {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("..")
    }
}
