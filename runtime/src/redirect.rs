//! Whether and how redirects are followed.
//!
//! A 303, and a 301 or 302 after a POST, turn the request into a GET without a body. Once a
//! redirect changes the scheme, host or port, no later hop gets the caller's `Host`, a value marked
//! as sensitive, or a header that is named like a credential, such as `Authorization`, `Cookie`,
//! `X-Api-Key` or `X-Auth-Token`.

use std::fmt;
use std::sync::Arc;

use http::{HeaderMap, StatusCode};
use url::Url;

use crate::{Error, ErrorKind, Phase, Result};

const DEFAULT_LIMIT: usize = 10;
/// A custom policy that allows a loop must not keep a request going, and its URLs piling up.
const CUSTOM_LIMIT: usize = 100;

/// Decides which redirects to follow. The default follows up to 10.
#[derive(Clone)]
pub struct Policy(Rule);

#[derive(Clone)]
enum Rule {
    None,
    Limited(usize),
    Custom(Arc<dyn Fn(&Attempt<'_>) -> Action + Send + Sync>),
}

/// A redirect that a [`Policy::custom`] is asked about.
#[non_exhaustive]
pub struct Attempt<'a> {
    /// The redirect's status.
    pub status: StatusCode,
    /// The redirect's headers.
    pub headers: &'a HeaderMap,
    /// Where it leads.
    pub url: &'a Url,
    /// The path and query as they would be sent. `url` shows them normalized.
    pub target: &'a str,
    /// The URLs requested so far, first to last.
    pub previous: &'a [Url],
}

impl Attempt<'_> {
    /// The redirect's status.
    pub fn status(&self) -> StatusCode {
        self.status
    }

    /// The redirect's headers.
    pub fn headers(&self) -> &HeaderMap {
        self.headers
    }

    /// Where it leads.
    pub fn url(&self) -> &Url {
        self.url
    }

    /// The URLs requested so far, first to last.
    pub fn previous(&self) -> &[Url] {
        self.previous
    }

    /// [`Action::Follow`].
    pub fn follow(&self) -> Action {
        Action::Follow
    }

    /// [`Action::Stop`].
    pub fn stop(&self) -> Action {
        Action::Stop
    }

    /// [`Action::Error`], with this cause.
    pub fn error(&self, cause: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Action {
        Action::Error(cause.into())
    }
}

/// What a [`Policy::custom`] decides.
#[derive(Debug)]
pub enum Action {
    /// Follow the redirect.
    Follow,
    /// Give the redirect itself to the caller.
    Stop,
    /// Fail the request, with this cause.
    Error(Box<dyn std::error::Error + Send + Sync>),
}

impl Policy {
    /// Follows none: the caller gets the redirect.
    pub fn none() -> Self {
        Self(Rule::None)
    }

    /// Follows up to `max`, and fails the request at the next.
    pub fn limited(max: usize) -> Self {
        Self(Rule::Limited(max))
    }

    /// Asks `decide`, on the caller's side. Whatever it says, no more than 100 are followed.
    pub fn custom(decide: impl Fn(&Attempt<'_>) -> Action + Send + Sync + 'static) -> Self {
        Self(Rule::Custom(Arc::new(decide)))
    }

    /// What this policy decides, for a custom policy that delegates to it.
    pub fn redirect(&self, attempt: &Attempt<'_>) -> Action {
        match &self.0 {
            Rule::None => Action::Stop,
            Rule::Limited(max) if attempt.previous.len() > *max => {
                attempt.error(describe_limit(*max))
            }
            Rule::Limited(_) => Action::Follow,
            Rule::Custom(decide) => decide(attempt),
        }
    }

    #[inline]
    pub(crate) fn is_enabled(&self) -> bool {
        !matches!(self.0, Rule::None)
    }

    /// Whether to follow the redirect that `current` has answered with. `attempt.previous` is unused.
    pub(crate) fn allows(
        &self,
        current: &Url,
        attempt: Attempt<'_>,
        history: &mut History,
    ) -> Result<bool> {
        let limit = match &self.0 {
            Rule::None => return Ok(false),
            Rule::Limited(max) => *max,
            Rule::Custom(decide) => {
                history.urls.push(current.clone());
                match decide(&Attempt { previous: &history.urls, ..attempt }) {
                    Action::Follow => CUSTOM_LIMIT,
                    Action::Stop => return Ok(false),
                    Action::Error(cause) => {
                        return Err(
                            build_error("the policy refused a redirect".into()).with_source(cause)
                        );
                    }
                }
            }
        };
        if history.followed_count >= limit {
            return Err(build_error(describe_limit(limit)));
        }
        history.followed_count += 1;
        Ok(true)
    }
}

fn describe_limit(limit: usize) -> String {
    format!("too many redirects (the limit is {limit})")
}

/// The redirects that one request has met.
#[derive(Default)]
pub(crate) struct History {
    pub(crate) followed_count: usize,
    /// Kept only for a custom policy.
    urls: Vec<Url>,
}

impl Default for Policy {
    fn default() -> Self {
        Self::limited(DEFAULT_LIMIT)
    }
}

impl fmt::Debug for Policy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            Rule::None => f.write_str("Policy::none()"),
            Rule::Limited(max) => write!(f, "Policy::limited({max})"),
            Rule::Custom(_) => f.write_str("Policy::custom(..)"),
        }
    }
}

pub(crate) fn build_error(message: String) -> Error {
    Error::new(ErrorKind::Redirect, message).with_phase(Phase::FirstByte)
}
