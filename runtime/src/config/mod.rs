//! A client's settings and their defaults.

mod balancing;
mod driver;
mod hedge_delay;
mod retry_policy;
mod stall;

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use http::{HeaderMap, HeaderName};
use ringfetch_http1::HeaderCase;

use crate::redirect;
pub use balancing::Balancing;
pub use driver::Driver;
pub use hedge_delay::HedgeDelay;
pub use retry_policy::RetryPolicy;
pub use stall::Stall;

pub(crate) const MAX_TOTAL: usize = 800;
pub(crate) const MAX_PER_ROUTE: usize = 200;
pub(crate) const MAX_WAITERS: usize = 65_536;
pub(crate) const MAX_WAITERS_PER_ROUTE: usize = 32_768;
/// Applies where neither the client nor the request sets `lease_timeout`.
pub(crate) const LEASE_TIMEOUT: Duration = Duration::from_secs(1);
/// Applies where neither the client nor the request sets `timeout`.
pub(crate) const TIMEOUT: Duration = Duration::from_secs(60);
/// Applies where neither the client nor the request sets `read_timeout` or a longer `timeout`.
pub(crate) const READ_TIMEOUT: Duration = Duration::from_secs(30);

/// How long a response that nobody needs may take to end, and how much more of it is read, so that
/// its connection can be reused.
pub(crate) const DRAIN_TIMEOUT: Duration = Duration::from_millis(10);
pub(crate) const MAX_DRAIN_BYTES: u64 = 64 << 10;

pub(crate) type Executor = Arc<dyn Fn(Box<dyn FnOnce() + Send>) + Send + Sync>;
pub(crate) type StallHook = Arc<dyn Fn(&Stall) + Send + Sync>;

/// The settings that are fixed once the client is built. `ClientBuilder` documents them.
#[derive(Clone)]
pub(crate) struct Config {
    pub(crate) busy_poll: Duration,
    pub(crate) batch_responses: bool,

    pub(crate) lease_timeout: Option<Duration>,
    pub(crate) connect_timeout: Duration,
    pub(crate) read_timeout: Option<Duration>,
    pub(crate) timeout: Option<Duration>,
    pub(crate) idle_timeout: Duration,
    pub(crate) max_lifetime: Duration,
    pub(crate) max_lease: Duration,
    pub(crate) validate_after_inactivity: Duration,

    pub(crate) max_body_size: usize,
    pub(crate) max_buffered_bytes: usize,
    pub(crate) decompress: bool,
    pub(crate) load_shedding: bool,
    pub(crate) adaptive_limit: bool,
    pub(crate) balancing: Balancing,
    pub(crate) outlier_ejection: bool,
    pub(crate) retry: bool,
    pub(crate) http2_max_streams: Option<usize>,
    pub(crate) retry_policy: Option<RetryPolicy>,
    pub(crate) hedge_delay: Option<HedgeDelay>,
    pub(crate) rotate_connections: bool,
    pub(crate) header_case: Option<Arc<HeaderCase>>,
    pub(crate) timings: bool,
    pub(crate) tls_info: bool,
    pub(crate) redirect: redirect::Policy,
    pub(crate) referer: bool,
    pub(crate) default_headers: HeaderMap,
    pub(crate) removed_headers: Vec<HeaderName>,
    #[cfg(feature = "cookies")]
    pub(crate) cookie_store: Option<Arc<dyn crate::cookie::CookieStore>>,
    #[cfg(feature = "opentelemetry")]
    pub(crate) propagate_trace_context: bool,

    pub(crate) dns_ttl: Duration,
    pub(crate) socket: SocketOptions,

    pub(crate) handler_threads: usize,
    pub(crate) handler_executor: Option<Executor>,
    pub(crate) max_pending_handlers: usize,
    pub(crate) stall_threshold: Duration,
    pub(crate) on_stall: Option<StallHook>,
}

impl Config {
    /// Whether every request needs more from its caller than a plain exchange.
    pub(crate) fn has_policies(&self) -> bool {
        #[cfg(feature = "cookies")]
        if self.cookie_store.is_some() {
            return true;
        }
        #[cfg(feature = "opentelemetry")]
        if self.propagate_trace_context {
            return true;
        }
        self.retry_policy.is_some() || self.hedge_delay.is_some()
    }
}

#[derive(Clone, Copy)]
pub(crate) struct SocketOptions {
    pub(crate) local_address: Option<IpAddr>,
    /// The name of a network interface, padded with NUL.
    pub(crate) interface: Option<[u8; libc::IFNAMSIZ]>,
    pub(crate) keepalive: Option<Duration>,
    pub(crate) user_timeout: Option<Duration>,
    /// The user has chosen `user_timeout`, so no request lengthens it.
    pub(crate) user_timeout_is_set: bool,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            busy_poll: Duration::ZERO,
            batch_responses: true,
            lease_timeout: None,
            connect_timeout: Duration::from_secs(10),
            read_timeout: None,
            timeout: None,
            idle_timeout: Duration::from_secs(30),
            max_lifetime: Duration::from_secs(300),
            max_lease: Duration::MAX,
            validate_after_inactivity: Duration::from_secs(2),
            max_body_size: 64 << 20,
            max_buffered_bytes: 1 << 30,
            decompress: true,
            load_shedding: true,
            adaptive_limit: false,
            balancing: Balancing::default(),
            outlier_ejection: true,
            retry: true,
            http2_max_streams: None,
            retry_policy: None,
            hedge_delay: None,
            rotate_connections: false,
            header_case: None,
            timings: false,
            tls_info: false,
            redirect: redirect::Policy::default(),
            referer: false,
            default_headers: HeaderMap::new(),
            removed_headers: Vec::new(),
            #[cfg(feature = "cookies")]
            cookie_store: None,
            #[cfg(feature = "opentelemetry")]
            propagate_trace_context: false,
            dns_ttl: Duration::from_secs(30),
            socket: SocketOptions {
                local_address: None,
                interface: None,
                keepalive: Some(Duration::from_secs(10)),
                user_timeout: Some(Duration::from_secs(20)),
                user_timeout_is_set: false,
            },
            handler_threads: 4,
            handler_executor: None,
            max_pending_handlers: 8192,
            stall_threshold: Duration::from_millis(100),
            on_stall: None,
        }
    }
}
