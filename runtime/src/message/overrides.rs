//! The settings that few requests have, behind one pointer of the exchange.

use std::sync::Arc;

use http::Version;
use ringfetch_http1::HeaderCase;
use url::Url;

use super::DefaultHeaders;
use crate::Error;

/// What a shard uses in place of its own configuration. It holds none of the user's code.
#[derive(Clone, Default)]
pub(crate) struct Overrides {
    /// Those of a derived client.
    pub(crate) default_headers: Option<Arc<DefaultHeaders>>,
    /// The request's own spellings.
    pub(crate) header_case: Option<Arc<HeaderCase>>,
    pub(crate) follows_redirects: Option<bool>,
    pub(crate) retry: Option<bool>,
    pub(crate) version: Option<Version>,
    /// The pool's key for the current hop, if `version` needs other connections than the route's.
    pub(crate) pool_key: Option<Box<str>>,
    /// A streamed body that declares at most this length is buffered.
    pub(crate) buffer_up_to: Option<usize>,
    /// A URL from `Request::url_mut` that cannot be sent, and why. No shard sees such a request.
    pub(crate) invalid_url: Option<Box<(Url, Error)>>,
}
