//! The origin: one thread that serves several routes, restarts on demand, and counts the
//! client's connections.

mod connection;
mod event_loop;
mod http2;
mod responder;

use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, AtomicUsize};
use std::thread::{self, JoinHandle};
use std::time::Duration;
use std::{fmt, io};

use fastrand::Rng;
use ringfetch_tests::{Port, SERVER_NAME, authority};

use crate::tracker::RequestTracker;

pub(crate) const PLAIN_ROUTE_COUNT: usize = 4;
pub(crate) const HTTP2_ROUTES: [usize; 3] = [0, 1, 5];
/// Each route has this many, at 127.0.0.1, 127.0.0.2 and so on.
pub(crate) const ENDPOINT_COUNT: usize = 3;

pub(crate) struct Origin {
    urls: Vec<String>,
    state: Arc<OriginState>,
    thread: Option<JoinHandle<()>>,
}

/// The origin's settings and counters, shared with its thread.
#[derive(Default)]
struct OriginState {
    max_total: AtomicUsize,
    max_per_route: AtomicUsize,
    fault_odds: AtomicU32,
    response_delay_micros: AtomicU64,
    // Indexes of endpoints. One that is out of range means none.
    failing_endpoint: AtomicUsize,
    unlisted_endpoint: AtomicUsize,
    should_restart: AtomicBool,
    should_stop: AtomicBool,

    open_count: AtomicUsize,
    accepted_count: AtomicU64,
    /// Connections whose arrival reached a limit.
    at_limit_count: AtomicU64,
    fault_count: AtomicU64,
    redirect_count: AtomicU64,
    restart_count: AtomicU64,
}

impl Origin {
    pub(crate) fn start(tracker: Arc<RequestTracker>, rng: Rng) -> Self {
        let reserve = Port::reserve_replicas::<ENDPOINT_COUNT>;
        // A route's endpoints share one session cache, which then fills early in the run.
        let identity = authority().server_identity();
        let configs =
            [identity.server_config(rustls::ALL_VERSIONS), identity.build_http2_server_config()];
        let tls_routes = configs.map(|config| reserve().map(|port| port.tls_with(config.clone())));
        let routes: Vec<_> = (0..PLAIN_ROUTE_COUNT).map(|_| reserve()).chain(tls_routes).collect();
        let urls = routes.iter().map(|ports| ports[0].url_as(SERVER_NAME, "/")).collect();
        let ports = routes.into_flattened();
        let state = Arc::<OriginState>::default();
        let event_loop = event_loop::EventLoop::new(ports, Arc::clone(&state), tracker, rng);
        Self { urls, state, thread: Some(thread::spawn(|| event_loop.run())) }
    }

    /// The root of each route. Those after the plain ones have TLS, without and with HTTP/2.
    pub(crate) fn urls(&self) -> &[String] {
        &self.urls
    }

    /// Sets the connection counts above which the origin records a violation, and its fault rate.
    pub(crate) fn configure(&self, max_total: usize, max_per_route: usize, fault_odds: u32) {
        self.state.max_total.store(max_total, SeqCst);
        self.state.max_per_route.store(max_per_route, SeqCst);
        self.state.fault_odds.store(fault_odds, SeqCst);
    }

    /// Delays each response that has no fault.
    pub(crate) fn set_response_delay(&self, delay: Duration) {
        self.state.response_delay_micros.store(delay.as_micros() as u64, SeqCst);
    }

    /// Chooses an endpoint that answers 503 and one that the resolver omits, or none of either.
    pub(crate) fn choose_bad_endpoints(&self, rng: &mut Rng) {
        self.state.failing_endpoint.store(rng.usize(..=ENDPOINT_COUNT), SeqCst);
        self.state.unlisted_endpoint.store(rng.usize(..3 * ENDPOINT_COUNT), SeqCst);
    }

    /// Resolves the origin's name to its listed endpoints, and any other name to 127.0.0.1.
    pub(crate) fn create_resolver(&self) -> impl Fn(&str) -> io::Result<Vec<IpAddr>> + use<> {
        let state = Arc::clone(&self.state);
        move |name| {
            if name != SERVER_NAME {
                return Ok(vec![Ipv4Addr::LOCALHOST.into()]);
            }
            let unlisted = state.unlisted_endpoint.load(SeqCst);
            let listed = (0..ENDPOINT_COUNT).filter(|&endpoint| endpoint != unlisted);
            Ok(listed.map(|endpoint| [127, 0, 0, 1 + endpoint as u8].into()).collect())
        }
    }

    /// Ends every connection, and refuses new ones for up to 5 ms.
    pub(crate) fn restart(&self) {
        self.state.should_restart.store(true, SeqCst);
    }

    pub(crate) fn get_open_count(&self) -> usize {
        self.state.open_count.load(SeqCst)
    }

    pub(crate) fn get_redirect_count(&self) -> u64 {
        self.state.redirect_count.load(SeqCst)
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let OriginState { accepted_count, at_limit_count, fault_count, restart_count, .. } =
            &*self.state;
        write!(
            f,
            "origin: {accepted_count:?} connections, {at_limit_count:?} of them at a limit, \
             {fault_count:?} faults, {restart_count:?} restarts"
        )
    }
}

impl Drop for Origin {
    fn drop(&mut self) {
        self.state.should_stop.store(true, SeqCst);
        let outcome = self.thread.take().expect("dropped once").join();
        assert!(outcome.is_ok() || thread::panicking(), "the origin panicked");
    }
}
