//! The caller's side: the client, its builder, and the four APIs.

mod blocking;
mod body_stream;
mod builder;
mod call;
#[cfg_attr(not(feature = "cookies"), path = "no_cookies.rs")]
mod cookies;
mod derived;
mod handle;
pub mod inspect;
mod local;
mod policies;
mod read_stats;
mod redirects;
mod request_builder;
mod resend;
mod send_with;
#[cfg(any(feature = "json", feature = "form", feature = "query"))]
mod serialized;
#[cfg(feature = "tower")]
mod service;
mod shutdown;
mod streaming;
mod upgraded;
mod upload;
mod version;

use std::borrow::Borrow;
use std::fmt;
use std::future::Future;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use http::Method;
use ringfetch_pool::Time;

use crate::config::Config;
use crate::engine::Control;
use crate::message::route_of;
use crate::shard::ClientShared;
use crate::transport::list_pool_keys;
use crate::{CloseReason, Error, ErrorKind, IntoUrl, Request, Response, Result, Stats, Tls};
use blocking::block_on;
pub use body_stream::BodyStream;
#[cfg(feature = "serde")]
pub use builder::Settings;
pub use builder::{ClientBuilder, DerivedClientBuilder};
use call::Call;
use derived::DerivedSettings;
pub use handle::{Outcome, RequestHandle};
pub use local::{JoinHandle, Local};
pub use request_builder::RequestBuilder;
pub use shutdown::ShutdownReport;
pub use streaming::StreamingResponse;
pub use upgraded::Upgraded;

/// An HTTP client, with its shards and their connection pools.
///
/// Build one and clone it: clones share everything. Dropping the last lets the requests in flight
/// finish and then ends the threads, without blocking. For other headers, cookies or policies on the
/// same threads, [`derive`](Self::derive) a client.
///
/// # Examples
///
/// ```no_run
/// use std::time::Duration;
///
/// use ringfetch::Client;
///
/// # async fn run() -> ringfetch::Result<()> {
/// let client = Client::new()?;
///
/// let page = client.get("https://example.com/").send().await?.error_for_status()?.text();
///
/// let response = client
///     .post("https://example.com/notes")
///     .bearer_auth("token")
///     .body("a note")
///     .timeout(Duration::from_secs(2))
///     .send()
///     .await?;
/// println!("{}, with {} connections idle", response.status(), client.stats().total.available);
///
/// client.shutdown_async(Duration::from_secs(5)).await;
/// # Ok(())
/// # }
/// ```
#[derive(Clone)]
pub struct Client(Arc<Handle>);

struct Handle {
    shared: Arc<ClientShared>,
    /// Set in the handle that a shard's own tasks use. That one does not keep the client alive,
    /// and no other shard writes its reference count.
    shard: Option<usize>,
    derived: Option<Arc<DerivedSettings>>,
    /// A derived client keeps the first client, and so the shards, alive.
    first_client: Option<Client>,
    /// Its requests need more than a plain exchange.
    has_policies: bool,
}

impl Handle {
    fn new(
        shared: Arc<ClientShared>,
        shard: Option<usize>,
        derived: Option<Arc<DerivedSettings>>,
    ) -> Self {
        let has_policies = derived.is_some() || shared.config.has_policies();
        Self { shared, shard, derived, first_client: None, has_policies }
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        if self.shard.is_none() && self.derived.is_none() {
            self.shared.begin_shutdown(Time::NEVER);
        }
    }
}

macro_rules! methods {
    ($($name:ident $method:ident),*) => {$(
        #[doc = concat!("Starts a `", stringify!($method), "` request.")]
        #[inline]
        pub fn $name(&self, url: impl IntoUrl) -> RequestBuilder {
            self.request(Method::$method, url)
        }
    )*};
}

impl Client {
    /// A client with the default settings.
    ///
    /// # Errors
    ///
    /// As for [`ClientBuilder::build`].
    pub fn new() -> Result<Self> {
        Self::builder().build()
    }

    /// Starts from the default settings.
    pub fn builder() -> ClientBuilder {
        ClientBuilder::default()
    }

    /// Starts a client with its own headers, cookies, timeouts and policies, on this one's shards.
    ///
    /// The two share their threads, connections, limits, retry budgets and [`stats`](Self::stats),
    /// and the settings for TLS, proxies and DNS. The threads end when the last of the clients is
    /// dropped, in any order. [`shutdown`](Self::shutdown) on one of them ends all.
    ///
    /// The new client starts with this one's settings, including its default headers and its cookie
    /// store. `cookie_store(true)` gives it an empty store of its own.
    ///
    /// ```
    /// use std::time::Duration;
    ///
    /// use ringfetch::{Client, RetryPolicy};
    ///
    /// let base = Client::builder().max_total(500).build()?;
    /// let search = base.derive().timeout(Duration::from_millis(300)).build()?;
    /// let billing = base.derive().user_agent("billing/2").retry_policy(RetryPolicy::new()).build()?;
    /// # Ok::<(), ringfetch::Error>(())
    /// ```
    pub fn derive(&self) -> DerivedClientBuilder {
        DerivedClientBuilder::new(self.clone())
    }

    methods!(get GET, head HEAD, post POST, put PUT, patch PATCH, delete DELETE);

    /// Starts a request with any method. An invalid URL fails the request when it is sent.
    #[inline]
    pub fn request(&self, method: Method, url: impl IntoUrl) -> RequestBuilder {
        RequestBuilder::new(self.clone(), Request::new(method, url))
    }

    /// Starts from a request that was built earlier.
    #[inline]
    pub fn prepared(&self, request: Request) -> RequestBuilder {
        RequestBuilder::from_parts(self.clone(), request)
    }

    /// Sends a request that was built earlier, as [`RequestBuilder::send`] does.
    ///
    /// # Cancel safety
    ///
    /// As for [`RequestBuilder::send`]: dropping the future cancels the request.
    #[inline]
    pub fn execute(
        &self,
        request: Request,
    ) -> impl Future<Output = Result<Response>> + Send + use<> {
        self.prepared(request).send()
    }

    /// The number of shards.
    pub fn shards(&self) -> usize {
        self.shared().shards.len()
    }

    /// What the client holds and has done. It needs nothing from the shards, so it neither slows
    /// them nor waits for one that is stuck.
    pub fn stats(&self) -> Stats {
        read_stats::read_stats(self.shared())
    }

    /// Changes [`max_total`](ClientBuilder::max_total). Past a lower limit, idle connections close
    /// now and leased ones when their requests end.
    ///
    /// # Errors
    ///
    /// If `max` is 0.
    pub fn set_max_total(&self, max: usize) -> Result<()> {
        self.shared().limits.set_max_total(at_least_one("max_total", max)?);
        self.shared().limits.set_isolates_routes(false);
        self.shared().mailboxes.broadcast(|| Control::LimitsChanged);
        Ok(())
    }

    /// Changes [`max_per_route`](ClientBuilder::max_per_route), with the same effect.
    ///
    /// # Errors
    ///
    /// If `max` is 0.
    pub fn set_max_per_route(&self, max: usize) -> Result<()> {
        self.shared().limits.set_max_per_route(at_least_one("max_per_route", max)?);
        self.shared().mailboxes.broadcast(|| Control::LimitsChanged);
        Ok(())
    }

    /// Changes [`max_for_route`](ClientBuilder::max_for_route), with the same effect.
    ///
    /// # Errors
    ///
    /// If `max` is 0 or the URL is invalid.
    pub fn set_max_for_route(&self, url: impl IntoUrl, max: usize) -> Result<()> {
        let (route, max) = (route_of(url)?, at_least_one("max_for_route", max)?);
        list_pool_keys(&route).for_each(|key| self.shared().limits.set_max_for_route(&key, max));
        self.shared().mailboxes.broadcast(|| Control::LimitsChanged);
        Ok(())
    }

    /// Changes [`max_waiters`](ClientBuilder::max_waiters). Requests that wait keep their places.
    pub fn set_max_waiters(&self, max: usize) {
        self.shared().set_max_waiters(max);
    }

    /// Changes [`max_waiters_per_route`](ClientBuilder::max_waiters_per_route).
    pub fn set_max_waiters_per_route(&self, max: usize) {
        self.shared().set_max_waiters_per_route(max);
    }

    /// Sets the addresses of the route of `url`, in place of DNS, for your own service discovery.
    /// Connections to other addresses finish their requests and close. TLS still checks the URL's
    /// host name.
    ///
    /// # Errors
    ///
    /// If the URL is invalid, `addresses` is empty or has port 0, or the route is reached through a
    /// proxy or a Unix socket. The route then keeps its addresses.
    pub fn set_endpoints(
        &self,
        url: impl IntoUrl,
        addresses: impl IntoIterator<Item: Borrow<SocketAddr>>,
    ) -> Result<()> {
        let addresses: Vec<SocketAddr> =
            addresses.into_iter().map(|address| *address.borrow()).collect();
        let (route, routing) = (route_of(url)?, &self.shared().routing);
        let refuse = |cause| {
            Err(Error::new(
                ErrorKind::Config,
                format!("cannot set the endpoints of {route}: {cause}"),
            ))
        };
        if addresses.is_empty() || addresses.iter().any(|address| address.port() == 0) {
            return refuse("it needs at least one address, each with a port");
        } else if !routing.is_direct(&route) {
            return refuse("it is reached through a proxy or a Unix socket");
        }
        routing.endpoints.pin().insert(route.clone(), addresses);
        self.shared().refresh_endpoints(&route);
        Ok(())
    }

    /// Undoes [`set_endpoints`](Self::set_endpoints), so that the route's name is resolved again.
    ///
    /// # Errors
    ///
    /// If the URL is invalid.
    pub fn clear_endpoints(&self, url: impl IntoUrl) -> Result<()> {
        let route = route_of(url)?;
        if self.shared().routing.endpoints.pin().remove(&route).is_some() {
            self.shared().refresh_endpoints(&route);
        }
        Ok(())
    }

    /// Replaces the settings of [`tls`](ClientBuilder::tls), for example with a renewed certificate.
    ///
    /// Connections with the old settings finish their requests and close, and their sessions are not
    /// resumed. Routes with [settings of their own](Self::set_route_tls) are not affected. This
    /// blocks for some milliseconds if `tls` trusts the system's roots, which are read again.
    ///
    /// Every later request uses the new settings, except that one from a shard's own task may use
    /// an old connection until that shard's next loop iteration.
    ///
    /// # Errors
    ///
    /// If the settings contradict each other. The client then keeps the old ones.
    pub fn set_tls(&self, tls: Tls) -> Result<()> {
        self.replace_tls(None, tls)
    }

    /// As [`set_tls`](Self::set_tls), for the route of `url` alone.
    ///
    /// # Errors
    ///
    /// As for `set_tls`, or if the URL is invalid.
    pub fn set_route_tls(&self, url: impl IntoUrl, tls: Tls) -> Result<()> {
        self.replace_tls(Some(route_of(url)?), tls)
    }

    fn replace_tls(&self, route: Option<String>, tls: Tls) -> Result<()> {
        self.shared().routing.tls.replace(route, tls)?;
        self.shared().mailboxes.broadcast(|| Control::TlsChanged);
        Ok(())
    }

    /// Has every shard close the connections that have been idle for `older_than` or longer.
    pub fn close_idle(&self, older_than: Duration) {
        let reason = CloseReason::Requested;
        self.shared().mailboxes.broadcast(|| Control::CloseIdle {
            route: None,
            older_than,
            reason,
        });
    }

    /// Has every shard close its expired connections now. They also do so by themselves.
    pub fn close_expired(&self) {
        // Every loop iteration of a shard begins with that, so it is enough to cause one.
        self.close_idle(Duration::MAX);
    }

    /// Dials in the background until each shard has its share of `count` connections to the URL's
    /// route, as far as the limits allow. Through a [`Local`], they are all that shard's.
    ///
    /// # Errors
    ///
    /// If the URL is invalid, or [`https_only`](ClientBuilder::https_only) refuses it.
    pub fn warm(&self, url: impl IntoUrl, count: usize) -> Result<()> {
        let route = route_of(url)?;
        self.shared().process.check()?;
        self.shared().routing.check_scheme(&crate::message::parse_url(&route)?)?;
        let shards = &self.shared().shards;
        let spread = if self.0.shard.is_some() { 1 } else { shards.len() };
        let first = self.0.shard.unwrap_or_else(|| self.shared().home_shard());
        for nth in 0..spread.min(count) {
            let warm =
                Control::Warm { route: route.clone(), count: (count - nth).div_ceil(spread) };
            shards[(first + nth) % shards.len()].mailbox.post(warm);
        }
        Ok(())
    }

    pub(crate) fn for_shard(shared: Arc<ClientShared>, shard: usize) -> Self {
        Self(Handle::new(shared, Some(shard), None).into())
    }

    fn create_derived(self, settings: DerivedSettings) -> Self {
        let mut handle = Handle::new(self.shared().clone(), self.0.shard, Some(settings.into()));
        handle.first_client = Some(self.0.first_client.clone().unwrap_or(self));
        Self(handle.into())
    }

    /// This client's own settings. Those in `shared()` are the first client's.
    fn config(&self) -> &Config {
        self.0.derived.as_ref().map_or(&self.shared().config, |derived| &derived.config)
    }

    #[inline]
    pub(crate) fn shared(&self) -> &Arc<ClientShared> {
        &self.0.shared
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Client")
            .field("driver", &self.shared().driver)
            .field("shards", &self.shards())
            .field("limits", &self.shared().limits.values())
            .finish_non_exhaustive()
    }
}

/// Sends one `GET` with a client of its own, as for a script. That starts threads and shares no
/// connection, so keep a [`Client`] for any further request.
///
/// # Cancel safety
///
/// As for [`RequestBuilder::send`].
///
/// # Errors
///
/// As for [`ClientBuilder::build`] and [`RequestBuilder::send`].
pub async fn get(url: impl IntoUrl) -> Result<Response> {
    let request = Request::new(Method::GET, url)?;
    Client::builder().shards(1).pin(false).build()?.execute(request).await
}

fn at_least_one(setting: &str, value: usize) -> Result<usize> {
    match value {
        0 => Err(Error::new(ErrorKind::Config, format!("{setting} must be at least 1, not 0"))),
        _ => Ok(value),
    }
}
