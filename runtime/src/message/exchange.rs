use std::borrow::Cow;
use std::mem;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use http::{Extensions, HeaderMap, HeaderName, HeaderValue, Method, StatusCode, Version};
use ringfetch_http1::HeaderCase;
use url::{Position, Url};

use super::{Body, DefaultHeaders, Overrides, RawTarget, ResponseParts, get_target, route_key};
use crate::config::{Config, READ_TIMEOUT, TIMEOUT};
use crate::{Error, Result};

/// A request and its response in one allocation, which goes to a shard and comes back.
///
/// The caller keeps the context and a body's source meanwhile, so that no shard runs users' code.
pub(crate) struct Exchange {
    pub(crate) method: Method,
    pub(crate) url: Url,
    pub(crate) raw_target: RawTarget,
    pub(crate) headers: HeaderMap,
    pub(crate) overrides: Option<Arc<Overrides>>,
    pub(crate) body: Body,
    pub(crate) context: Extensions,
    pub(crate) options: Options,
    /// Boxed, since only a retry or a hedge has one.
    pub(crate) avoided_endpoint: Option<Box<SocketAddr>>,

    pub(crate) response: ResponseParts,
}

/// A request's own settings. `None` means the client's.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) struct Options {
    pub(crate) timeout: Option<Duration>,
    pub(crate) lease_timeout: Option<Duration>,
    pub(crate) connect_timeout: Option<Duration>,
    pub(crate) read_timeout: Option<Duration>,
    /// `timeout` starts once the request has a connection or a dial.
    pub(crate) timeout_from_lease: bool,
    pub(crate) idempotent: Option<bool>,
    pub(crate) timings: Option<bool>,
    pub(crate) delivery: Delivery,
    /// Compression is offered and undone. Set when the request is sent.
    pub(crate) decompress: bool,
    /// A redirect has taken the request to another origin.
    pub(crate) is_cross_origin: bool,
    /// The shard writes the endpoint's address to the completion slot, for a hedge to avoid.
    pub(crate) publishes_endpoint: bool,
}

impl Options {
    /// The total timeout, if the request or the client sets one. The default has rules of its own.
    #[inline]
    pub(crate) fn explicit_timeout(&self, config: &Config) -> Option<Duration> {
        self.timeout.or(config.timeout)
    }

    #[inline]
    pub(crate) fn timeout(&self, config: &Config) -> Duration {
        self.explicit_timeout(config).unwrap_or(TIMEOUT)
    }

    #[inline]
    pub(crate) fn explicit_lease_timeout(&self, config: &Config) -> Option<Duration> {
        self.lease_timeout.or(config.lease_timeout)
    }

    #[inline]
    pub(crate) fn connect_timeout(&self, config: &Config) -> Duration {
        self.connect_timeout.unwrap_or(config.connect_timeout)
    }

    #[inline]
    pub(crate) fn read_timeout(&self, config: &Config) -> Duration {
        let default = || READ_TIMEOUT.max(self.explicit_timeout(config).unwrap_or_default());
        self.read_timeout.or(config.read_timeout).unwrap_or_else(default)
    }

    /// `TCP_USER_TIMEOUT` for this request. The default never undercuts a timeout that is set, and
    /// leaves it to `read_timeout` to end an upload that a live server has stopped reading.
    #[inline]
    pub(crate) fn get_user_timeout(&self, config: &Config, is_upload: bool) -> Option<Duration> {
        let default = config.socket.user_timeout?;
        if config.socket.user_timeout_is_set {
            return Some(default);
        }
        if is_upload {
            // An endless value would also disable the kernel's limits on probes and retransmissions.
            return default.checked_add(self.read_timeout(config));
        }
        // With no finite timeout, only the kernel can notice that the peer is gone.
        let is_finite = |timeout: &Duration| *timeout != Duration::MAX;
        let read_timeout = self.read_timeout.or(config.read_timeout).filter(is_finite);
        let explicit = read_timeout.or(self.explicit_timeout(config).filter(is_finite));
        Some(explicit.unwrap_or_default().max(default))
    }

    #[inline]
    pub(crate) fn wants_timings(&self, config: &Config) -> bool {
        self.timings.unwrap_or(config.timings)
    }
}

/// What becomes of a response's body.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) enum Delivery {
    #[default]
    Buffer,
    Discard,
    Stream,
}

impl Exchange {
    #[inline]
    pub(crate) fn new(method: Method, url: Url) -> Box<Self> {
        // Unlike `Box::new`, this builds the value in its allocation and not on the stack.
        let mut exchange = Box::write(
            Box::new_uninit(),
            Self {
                method,
                url,
                raw_target: None,
                headers: HeaderMap::new(),
                overrides: None,
                body: Body::default(),
                context: Extensions::new(),
                options: Options::default(),
                avoided_endpoint: None,
                response: ResponseParts::default(),
            },
        );
        exchange.response.bytes.take_cached();
        exchange
    }

    /// The request target, in the form that RFC 9112 §3.2 gives each kind of request.
    #[inline]
    pub(crate) fn get_request_target(&self, is_forwarded: bool) -> Cow<'_, str> {
        if self.method == Method::CONNECT {
            let host = &self.url[Position::BeforeHost..Position::AfterHost];
            format!("{host}:{}", self.url.port_or_known_default().unwrap_or_default()).into()
        } else if is_forwarded {
            [&self.url[..Position::BeforePath], self.get_target()].concat().into()
        } else {
            self.get_target().into()
        }
    }

    /// The path and query as they go on the wire.
    #[inline]
    pub(crate) fn get_target(&self) -> &str {
        get_target(&self.url, &self.raw_target)
    }

    #[inline]
    pub(crate) fn wants_decoding(&self) -> bool {
        self.response.has_content_encoding && self.options.decompress
    }

    /// Whether the response is a redirect that may be followed. `config` is the shard's.
    #[inline]
    pub(crate) fn is_redirect(&self, config: &Config) -> bool {
        self.may_follow(self.response.status, config)
    }

    /// As [`is_redirect`](Self::is_redirect), for a response with `status`.
    #[inline]
    pub(crate) fn may_follow(&self, status: StatusCode, config: &Config) -> bool {
        matches!(status.as_u16(), 301..=303 | 307 | 308) && {
            let own = self.overrides.as_ref().and_then(|overrides| overrides.follows_redirects);
            own.unwrap_or(config.redirect.is_enabled())
        }
    }

    /// What becomes of a body that declares `length`, where a buffer may hold `max_body_size`.
    #[inline]
    pub(crate) fn get_delivery(&self, length: Option<u64>, max_body_size: usize) -> Delivery {
        match self.options.delivery {
            Delivery::Stream
                if let Some(limit) = self.overrides.as_ref().and_then(|own| own.buffer_up_to)
                    && length.is_some_and(|length| length <= limit.min(max_body_size) as u64) =>
            {
                Delivery::Buffer
            }
            delivery => delivery,
        }
    }

    /// Whether the request may be sent again after a reused connection has died.
    pub(crate) fn allows_stale_retry(&self, config: &Config) -> bool {
        self.overrides.as_ref().and_then(|overrides| overrides.retry).unwrap_or(config.retry)
    }

    /// Those of the client that sends the request, given those of the shard's first client.
    #[inline]
    pub(crate) fn get_default_headers<'a>(
        &'a self,
        first: &'a DefaultHeaders,
    ) -> &'a DefaultHeaders {
        self.overrides.as_ref().and_then(|own| own.default_headers.as_deref()).unwrap_or(first)
    }

    #[inline]
    pub(crate) fn get_header_case(&self) -> Option<&HeaderCase> {
        self.overrides.as_ref()?.header_case.as_deref()
    }

    /// The version of HTTP that the request itself asks for.
    #[inline]
    pub(crate) fn get_version(&self) -> Option<Version> {
        self.overrides.as_ref()?.version
    }

    /// The key of the request's route in the pool.
    #[inline]
    pub(crate) fn get_pool_key(&self) -> &str {
        let own = self.overrides.as_ref().and_then(|overrides| overrides.pool_key.as_deref());
        own.unwrap_or_else(|| route_key(&self.url))
    }

    pub(crate) fn get_overrides_mut(&mut self) -> &mut Overrides {
        Arc::make_mut(self.overrides.get_or_insert_default())
    }

    /// The endpoint of the previous attempt, which this one should not use if there is another.
    #[inline]
    pub(crate) fn get_avoided_endpoint(&self) -> Option<SocketAddr> {
        self.avoided_endpoint.as_deref().copied()
    }

    pub(crate) fn is_idempotent(&self) -> bool {
        self.options.idempotent.unwrap_or(self.method.is_idempotent())
    }

    pub(crate) fn set_header(&mut self, name: HeaderName, value: HeaderValue) -> Result<()> {
        self.headers.try_insert(name, value).map(drop).map_err(|_| Error::too_many_headers())
    }

    /// Completes the error of a request that fails before it is submitted.
    pub(crate) fn blame(&mut self, mut error: Error) -> Error {
        error.0.route = Some(route_key(&self.url).into());
        error.0.context = mem::take(&mut self.context);
        error
    }
}
