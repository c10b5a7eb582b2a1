//! A client's settings, in the order: shards, limits, time, requests, handlers. `network` has those
//! that say how routes are reached, and `start` turns them all into a running client.

mod derived;
mod network;
#[cfg(feature = "serde")]
mod settings;
mod start;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use http::header::{ACCEPT, USER_AGENT};
use http::{HeaderMap, HeaderName, HeaderValue};
use ringfetch_http1::HeaderCase;

use super::{at_least_one, route_of};
use crate::config::Config;
use crate::message::merge_headers;
use crate::shard::Placement;
use crate::{
    Balancing, Driver, Error, ErrorKind, HedgeDelay, IntoUrl, Result, RetryPolicy, Stall, redirect,
};
pub use derived::DerivedClientBuilder;
#[cfg(feature = "serde")]
pub use settings::Settings;

const MAX_HANDLER_THREADS: usize = 1024;

/// The settings of a [`Client`](crate::Client). The first invalid one is reported by
/// [`build`](Self::build).
///
/// For any timeout, `Duration::MAX` means never.
///
/// # Examples
///
/// A client for one service, with a deadline for each request and a bound on its concurrency:
///
/// ```
/// use std::time::Duration;
///
/// use ringfetch::{Client, RetryPolicy};
///
/// let client = Client::builder()
///     .user_agent("checkout/1.4")
///     .timeout(Duration::from_secs(2))
///     .max_for_route("https://billing.internal", 20)
///     .retry_policy(RetryPolicy::new().max_attempts(2))
///     .build()?;
/// # Ok::<(), ringfetch::Error>(())
/// ```
///
/// An invalid setting is an error that names it:
///
/// ```
/// let error = ringfetch::Client::builder().max_total(0).build().unwrap_err();
/// assert_eq!(error.to_string(), "max_total must be at least 1, not 0");
/// ```
#[derive(Default)]
#[must_use = "a builder does nothing until it is built"]
pub struct ClientBuilder {
    config: Config,
    placement: Placement,
    driver: Driver,
    max_total: Option<usize>,
    max_per_route: Option<usize>,
    max_for_routes: Vec<(String, usize)>,
    max_waiters: Option<usize>,
    max_waiters_per_route: Option<usize>,
    network: network::Network,
    error: Option<Error>,
}

impl ClientBuilder {
    /// Runs one shard on each of these cores, even on one outside the process's affinity mask, as
    /// isolated cores are. A shard never leaves its core.
    ///
    /// By default there are shards on up to 4 of the allowed cores, within the cgroup's CPU quota.
    pub fn cores(self, cores: impl IntoIterator<Item = usize>) -> Self {
        self.set(|this| this.placement.cores = Some(cores.into_iter().collect()))
    }

    /// Runs one shard on every allowed core. A pinned shard never leaves its core.
    pub fn all_cores(self) -> Self {
        self.set(|this| (this.placement.cores, this.placement.all_cores) = (None, true))
    }

    /// The number of shards, from 1 to 1,024. More shards than cores share the cores in turn.
    pub fn shards(self, count: usize) -> Self {
        self.set(|this| this.placement.shards = Some(count))
    }

    /// With `true`, each shard is pinned to its core for life. With `false`, none is pinned.
    ///
    /// By default a shard is pinned, unless no cores were named and a CPU quota shows that other
    /// programs share them. Without [`cores`](Self::cores) or [`all_cores`](Self::all_cores), it is
    /// also unpinned while other threads keep it waiting for its CPU, so that the kernel can move it.
    /// It is pinned again, where it then runs, once that has stopped.
    pub fn pin(self, pin: bool) -> Self {
        self.set(|this| this.placement.pin = Some(pin))
    }

    /// How shards do their I/O. The default is [`Driver::Auto`].
    pub fn driver(self, driver: Driver) -> Self {
        self.set(|this| this.driver = driver)
    }

    /// How long a shard spins before it sleeps, which shortens round trips on a core of its own.
    /// The default is not to spin.
    pub fn busy_poll(self, duration: Duration) -> Self {
        self.set(|this| this.config.busy_poll = duration)
    }

    /// Whether a busy shard may let responses gather in the kernel for up to 200 µs, which saves CPU.
    /// On by default, except with [`busy_poll`](Self::busy_poll).
    ///
    /// A shard does so only with 16 or more requests, and only while that adds at most 3% to their
    /// median latency, which it measures. It never delays a request's send or its timeout.
    pub fn batch_responses(self, is_enabled: bool) -> Self {
        self.set(|this| this.config.batch_responses = is_enabled)
    }

    /// The most connections, dials included, and the most requests in flight, over all routes and
    /// shards. The default is 800, of which a part is kept from routes that do not answer.
    pub fn max_total(self, max: usize) -> Self {
        self.checked(at_least_one("max_total", max), |this, max| this.max_total = Some(max))
    }

    /// The most connections and the most requests in flight for one route: a scheme, a host and a
    /// port. The default is 200.
    pub fn max_per_route(self, max: usize) -> Self {
        self.checked(at_least_one("max_per_route", max), |this, max| this.max_per_route = Some(max))
    }

    /// Replaces [`max_per_route`](Self::max_per_route) for the route of `url`.
    pub fn max_for_route(self, url: impl IntoUrl, max: usize) -> Self {
        let entry =
            route_of(url).and_then(|route| Ok((route, at_least_one("max_for_route", max)?)));
        self.checked(entry, |this, entry| this.max_for_routes.push(entry))
    }

    /// The most requests that wait for a connection. The next is refused at once, as
    /// [`ErrorKind::Rejected`]. With 0, none waits. The default, 65,536, only bounds memory:
    /// [load shedding](Self::load_shedding) keeps the queue short.
    pub fn max_waiters(self, max: usize) -> Self {
        self.set(|this| this.max_waiters = Some(max))
    }

    /// The most requests that wait for one route, so that a dead downstream cannot fill the queue.
    /// The default is 32,768, or [`max_waiters`](Self::max_waiters) once that is set.
    pub fn max_waiters_per_route(self, max: usize) -> Self {
        self.set(|this| this.max_waiters_per_route = Some(max))
    }

    /// The largest body, after decoding, that is buffered. The default is 64 MiB.
    pub fn max_body_size(self, bytes: usize) -> Self {
        self.set(|this| this.config.max_body_size = bytes)
    }

    /// The most bytes of all the bodies that are being buffered or decoded, each counted in whole
    /// blocks of 16 KiB. A response that has been delivered no longer counts. The default is 1 GiB.
    pub fn max_buffered_bytes(self, bytes: usize) -> Self {
        self.set(|this| this.config.max_buffered_bytes = bytes)
    }

    /// How long a request waits with neither a connection nor a dial.
    ///
    /// The default is 1 s. Unlike a value that is set, it is extended while the request is part of a
    /// burst that its route is working through.
    pub fn lease_timeout(self, timeout: Duration) -> Self {
        self.set(|this| this.config.lease_timeout = Some(timeout))
    }

    /// Whether a request that has to wait is refused early, as [`ErrorKind::Rejected`], when it
    /// cannot finish before its deadline or its route is overloaded. On by default.
    ///
    /// A request that finds a free connection is never shed.
    pub fn load_shedding(self, enabled: bool) -> Self {
        self.set(|this| this.config.load_shedding = enabled)
    }

    /// Whether a route's limit is lowered when its latency or its timeouts rise, for a server whose
    /// capacity is far below [`max_per_route`](Self::max_per_route). Off by default, since long
    /// polls look like overload.
    pub fn adaptive_limit(self, enabled: bool) -> Self {
        self.set(|this| this.config.adaptive_limit = enabled)
    }

    /// How requests are spread over a route's addresses. The default is [`Balancing::LeastLoaded`].
    pub fn balancing(self, balancing: Balancing) -> Self {
        self.set(|this| this.config.balancing = balancing)
    }

    /// Whether an address that keeps failing, or is far slower than the route's others, gets no
    /// requests for a while. On by default.
    pub fn outlier_ejection(self, enabled: bool) -> Self {
        self.set(|this| this.config.outlier_ejection = enabled)
    }

    /// How long a request waits for a dial: DNS, TCP, a tunnel and TLS. The default is 10 s.
    pub fn connect_timeout(self, timeout: Duration) -> Self {
        self.positive("connect_timeout", timeout, |config| &mut config.connect_timeout)
    }

    /// How long a request may go with no bytes moving either way, unless the caller is the slow
    /// one. The default is 30 s, or a longer [`timeout`](Self::timeout) if that is set.
    pub fn read_timeout(self, timeout: Duration) -> Self {
        self.positive("read_timeout", timeout, |config| config.read_timeout.insert(timeout))
    }

    /// How long a request may take from submission to its last byte, with retries and redirects.
    ///
    /// The default is 60 s. Unlike a value that is set, it ends at the head of a streamed response,
    /// and starts again whenever a streamed upload makes progress.
    pub fn timeout(self, timeout: Duration) -> Self {
        self.positive("timeout", timeout, |config| config.timeout.insert(timeout))
    }

    /// How long a connection stays idle, or less if the server's `Keep-Alive` says so. The default
    /// is 30 s. With zero, none is reused.
    pub fn idle_timeout(self, timeout: Duration) -> Self {
        self.set(|this| this.config.idle_timeout = timeout)
    }

    /// The age, less up to a tenth at random, past which a connection is not reused.
    /// The default is 5 minutes.
    pub fn max_lifetime(self, lifetime: Duration) -> Self {
        self.set(|this| this.config.max_lifetime = lifetime)
    }

    /// How long one request may hold a connection, which reclaims a stream that is never read.
    /// By default there is no limit.
    pub fn max_lease(self, limit: Duration) -> Self {
        self.positive("max_lease", limit, |config| &mut config.max_lease)
    }

    /// A connection that has been idle for longer is checked with a system call, for a close or
    /// stray bytes, before it is used. The default is 2 s.
    pub fn validate_after_inactivity(self, idle: Duration) -> Self {
        self.set(|this| this.config.validate_after_inactivity = idle)
    }

    /// Whether a request is sent once more, on a new connection, if a reused one dies before any
    /// byte of the response, and the request is idempotent or none of it was sent. On by default.
    pub fn retry(self, retry: bool) -> Self {
        self.set(|this| this.config.retry = retry)
    }

    /// Retries failed requests with backoff, within their timeout and their route's budget. By
    /// default there is no policy. It is independent of [`retry`](Self::retry).
    pub fn retry_policy(self, policy: RetryPolicy) -> Self {
        let policy = policy.validate(ErrorKind::Config);
        self.checked(policy, |this, policy| this.config.retry_policy = Some(policy))
    }

    /// Sends a second copy of an idempotent request that has no response after `delay`, a
    /// [`Duration`] or a [percentile](HedgeDelay::Percentile). The first success is the result, and
    /// the other copy is cancelled. Hedges share the budget of a [`RetryPolicy`]. Off by default.
    pub fn hedge_after(self, delay: impl Into<HedgeDelay>) -> Self {
        let delay = delay.into().validate(ErrorKind::Config);
        self.checked(delay, |this, delay| this.config.hedge_delay = Some(delay))
    }

    /// Whether a route's idle connections are used in turn, which spreads requests over the
    /// backends of a TCP load balancer. Off by default: the most recently used connection is taken,
    /// so that surplus connections reach [`idle_timeout`](Self::idle_timeout).
    pub fn rotate_connections(self, rotate: bool) -> Self {
        self.set(|this| this.config.rotate_connections = rotate)
    }

    /// Writes each header whose name matches one of `spellings`, ignoring case, with that spelling.
    /// Other names are written in lower case. A later call replaces the list.
    pub fn preserve_header_case(self, spellings: impl IntoIterator<Item: AsRef<[u8]>>) -> Self {
        self.set(|this| this.config.header_case = HeaderCase::new(spellings).map(Arc::new))
    }

    /// Whether responses and errors carry [`Timings`](crate::Timings). Off by default.
    pub fn timings(self, wanted: bool) -> Self {
        self.set(|this| this.config.timings = wanted)
    }

    /// Whether each request carries the W3C `traceparent` and `tracestate` of its own span, in place
    /// of any that it has. Off by default. It needs a `tracing_opentelemetry` layer, of version 0.34.
    #[cfg(feature = "opentelemetry")]
    pub fn propagate_trace_context(self, enabled: bool) -> Self {
        self.set(|this| this.config.propagate_trace_context = enabled)
    }

    /// Which redirects are followed. The default follows up to 10.
    pub fn redirect(self, policy: redirect::Policy) -> Self {
        self.set(|this| this.config.redirect = policy)
    }

    /// Whether a redirect's next hop gets a `Referer`. Another origin gets only the origin, and an
    /// `http` URL gets none from `https`. Off by default.
    pub fn referer(self, enabled: bool) -> Self {
        self.set(|this| this.config.referer = enabled)
    }

    /// Whether the client keeps cookies, in a new [`Jar`](crate::cookie::Jar). Off by default.
    #[cfg(feature = "cookies")]
    pub fn cookie_store(self, enabled: bool) -> Self {
        match enabled {
            true => self.cookie_provider(Arc::new(crate::cookie::Jar::default())),
            false => self.set(|this| this.config.cookie_store = None),
        }
    }

    /// Keeps cookies in `store`, which you can fill, read or give to other clients.
    #[cfg(feature = "cookies")]
    pub fn cookie_provider(self, store: Arc<impl crate::cookie::CookieStore + 'static>) -> Self {
        self.set(|this| this.config.cookie_store = Some(store))
    }

    /// Makes the client pass requests and responses on unchanged, as a reverse proxy needs: with no
    /// redirects, decompression, default headers or cookie store, and no
    /// [`read_timeout`](Self::read_timeout), so that a streamed response may be quiet for any time.
    ///
    /// It replaces those settings, and later calls change them again. The response's head must still
    /// arrive within the default [`timeout`](Self::timeout), and a `timeout` that is set still covers
    /// the body. Hop-by-hop headers are yours to remove.
    pub fn transparent(mut self) -> Self {
        #[cfg(feature = "cookies")]
        self.config.cookie_store.take();
        self.config.default_headers.clear();
        self.config.removed_headers.extend([ACCEPT, USER_AGENT]);
        self.redirect(redirect::Policy::none()).decompress(false).read_timeout(Duration::MAX)
    }

    /// Whether compression is offered and undone, for the codings of the features `gzip`, `brotli`
    /// and `zstd`. On by default. A request whose body is discarded does neither. One with a `Range`
    /// offers no coding, and a 206 is not decoded.
    ///
    /// A decoded response has no `Content-Encoding` and no `Content-Length`.
    pub fn decompress(self, decompress: bool) -> Self {
        self.set(|this| this.config.decompress = decompress)
    }

    /// Headers for every request that does not set them. `Accept: */*` and a `User-Agent` are added
    /// unless they are among them, or are [removed](Self::remove_default_header).
    pub fn default_headers(mut self, headers: HeaderMap) -> Self {
        let merged = merge_headers(&mut self.config.default_headers, headers);
        self.checked(merged.map_err(|_| invalid("too many default_headers".into())), |_, ()| {})
    }

    /// Leaves out a default header: one that was set earlier, or the client's own `Accept`,
    /// `Accept-Encoding` or `User-Agent`. A request can still set it.
    pub fn remove_default_header(mut self, name: HeaderName) -> Self {
        self.config.default_headers.remove(&name);
        self.config.removed_headers.push(name);
        self
    }

    /// The `User-Agent` header. The default is `ringfetch/` and the version.
    pub fn user_agent(self, value: impl TryInto<HeaderValue>) -> Self {
        let value = value
            .try_into()
            .map_err(|_| Error::invalid_header_value(ErrorKind::Config, "user_agent"));
        match value {
            Ok(value) => self.default_headers(HeaderMap::from_iter([(USER_AGENT, value)])),
            Err(error) => self.checked(Err(error), |_, ()| {}),
        }
    }

    /// The number of threads for the handlers of [`send_with`](crate::RequestBuilder::send_with),
    /// up to 1,024. They start with the first such request. The default is 4.
    pub fn handler_threads(self, count: usize) -> Self {
        let count = match count {
            1..=MAX_HANDLER_THREADS => Ok(count),
            _ => Err(invalid(format!(
                "handler_threads must be from 1 to {MAX_HANDLER_THREADS}, not {count}"
            ))),
        };
        self.checked(count, |this, count| this.config.handler_threads = count)
    }

    /// Runs handlers on your own executor. `execute` is called on a handler thread, and a job that
    /// it drops runs on a handler thread instead.
    pub fn handler_executor(
        self,
        execute: impl Fn(Box<dyn FnOnce() + Send>) + Send + Sync + 'static,
    ) -> Self {
        self.set(|this| this.config.handler_executor = Some(Arc::new(execute)))
    }

    /// While this many handlers are due or running, `send_with` refuses new requests, as
    /// [`ErrorKind::Overloaded`]. The default is 8,192.
    pub fn max_pending_handlers(self, max: usize) -> Self {
        let max = at_least_one("max_pending_handlers", max);
        self.checked(max, |this, max| this.config.max_pending_handlers = max)
    }

    /// How long a shard may be away from its sockets before it counts as stalled, and new requests
    /// go to others. The default is 100 ms.
    ///
    /// Requests that the shard has already, or that are queued for it, stay there. Their timeouts
    /// and cancellations take effect only once it is back.
    pub fn stall_threshold(self, threshold: Duration) -> Self {
        self.positive("stall_threshold", threshold, |config| &mut config.stall_threshold)
    }

    /// Gets the reports of shards that a task has stalled, on a helper thread. By default they are
    /// logged as warnings, through the `log` crate.
    pub fn on_stall(self, report: impl Fn(&Stall) + Send + Sync + 'static) -> Self {
        self.set(|this| this.config.on_stall = Some(Arc::new(report)))
    }

    fn set(mut self, change: impl FnOnce(&mut Self)) -> Self {
        change(&mut self);
        self
    }

    fn checked<T>(mut self, value: Result<T>, change: impl FnOnce(&mut Self, T)) -> Self {
        match value {
            Ok(value) => change(&mut self, value),
            Err(error) => self.error = self.error.or(Some(error)),
        }
        self
    }

    fn positive(
        self,
        setting: &str,
        value: Duration,
        field: impl FnOnce(&mut Config) -> &mut Duration,
    ) -> Self {
        let value = match value {
            Duration::ZERO => Err(invalid(format!("{setting} must be more than 0"))),
            _ => Ok(value),
        };
        self.checked(value, |this, value| *field(&mut this.config) = value)
    }
}

impl fmt::Debug for ClientBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ClientBuilder").finish_non_exhaustive()
    }
}

fn invalid(message: String) -> Error {
    Error::new(ErrorKind::Config, message)
}
