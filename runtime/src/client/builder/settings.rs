//! The builder's settings as data, for a configuration file.

use std::collections::BTreeMap;
use std::fmt;
use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Deserializer, de};

use super::{ClientBuilder, invalid};
use crate::message::route_of;
use crate::{Balancing, Driver, Error, HedgeDelay, Proxy, Result, RetryPolicy, redirect};

/// Declares [`Settings`]. Each `same` key has the name and the meaning of a builder's method.
macro_rules! settings {
    ($(#[$meta:meta])* same { $($same:ident: $type:ty,)* } durations { $($duration:ident,)* }
     own { $($own:ident: $own_type:ty,)* }) => {
        $(#[$meta])*
        ///
        /// These keys are the [`ClientBuilder`]'s methods of the same names:
        $(#[doc = concat!("[`", stringify!($same), "`](ClientBuilder::", stringify!($same), "),")])*
        /// and `driver`.
        ///
        /// So are these, which take a duration with a unit, such as `500ms` or `1m 30s`, or `never`:
        $(#[doc = concat!("[`", stringify!($duration), "`](ClientBuilder::", stringify!($duration), "),")])*
        /// `tcp_keepalive` and `tcp_user_timeout`.
        #[derive(Clone, Debug, Default, Deserialize)]
        #[serde(default, deny_unknown_fields)]
        pub struct Settings {
            $($same: Option<$type>,)*
            $($duration: Option<Span>,)*
            $($own: $own_type,)*
        }

        impl Settings {
            fn apply_plain(&self, mut builder: ClientBuilder) -> ClientBuilder {
                $(builder = self.$same.iter().cloned().fold(builder, ClientBuilder::$same);)*
                $(builder = self.$duration.iter().fold(builder, |b, span| b.$duration(span.0));)*
                builder
            }
        }
    };
}

settings! {
    /// A client's settings, read through serde from any format. Every key is optional, and an
    /// unknown one is an error that names it.
    ///
    /// ```
    /// use ringfetch::{Client, Settings};
    ///
    /// let settings: Settings = serde_json::from_str(r#"{
    ///     "max_waiters": 1000,
    ///     "lease_timeout": "500ms",
    ///     "max_for_route": { "https://billing.internal": 20 }
    /// }"#)?;
    /// let client = Client::builder().settings(&settings).build()?;
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// | Key | Value |
    /// |---|---|
    /// | `balancing` | `least_loaded`, `round_robin` or `first_address` |
    /// | `max_for_route` | A map from URLs to limits |
    /// | `max_redirects` | How many are followed. With 0, the caller gets the redirect |
    /// | `http1_only`, `http2_prior_knowledge` | `true` calls the method of that name |
    /// | `proxy` | The URL for [`Proxy::all`], or `""` for no proxy, whatever the environment says |
    /// | `proxy_except` | The list for [`Proxy::except`] |
    /// | `retry_policy` | A map with any of [`RetryPolicy`]'s methods as keys. `{}` is the default policy |
    /// | `hedge_after` | A duration, `never`, or a percentile such as `p95` |
    same {
        cores: Vec<usize>,
        shards: usize,
        pin: bool,
        max_total: usize,
        max_per_route: usize,
        max_waiters: usize,
        max_waiters_per_route: usize,
        max_concurrent_dials: usize,
        http2_max_streams: usize,
        max_body_size: usize,
        max_buffered_bytes: usize,
        load_shedding: bool,
        adaptive_limit: bool,
        outlier_ejection: bool,
        retry: bool,
        rotate_connections: bool,
        batch_responses: bool,
        timings: bool,
        decompress: bool,
        referer: bool,
        https_only: bool,
        tls_info: bool,
        user_agent: String,
        handler_threads: usize,
        max_pending_handlers: usize,
        local_address: IpAddr,
        unix_socket: PathBuf,
    }
    durations {
        busy_poll,
        lease_timeout,
        connect_timeout,
        read_timeout,
        timeout,
        idle_timeout,
        max_lifetime,
        max_lease,
        validate_after_inactivity,
        dns_ttl,
        stall_threshold,
    }
    own {
        driver: Option<DriverName>,
        balancing: Option<BalancingName>,
        tcp_keepalive: Option<Span>,
        tcp_user_timeout: Option<Span>,
        max_for_route: BTreeMap<Route, usize>,
        max_redirects: Option<usize>,
        http1_only: bool,
        http2_prior_knowledge: bool,
        proxy: Option<Secret>,
        proxy_except: Option<String>,
        retry_policy: Option<RetrySettings>,
        hedge_after: Option<HedgeSetting>,
    }
}

impl ClientBuilder {
    /// Applies the settings that `settings` has. Later calls override them, and
    /// [`build`](Self::build) reports an invalid value.
    pub fn settings(self, settings: &Settings) -> Self {
        let mut this = settings.apply_plain(self);
        this = settings.balancing.iter().fold(this, |this, name| this.balancing(name.0));
        this = settings.driver.iter().fold(this, |this, name| this.driver(name.0));
        this = settings.tcp_keepalive.iter().fold(this, |this, s| this.tcp_keepalive(s.finite()));
        this = settings
            .tcp_user_timeout
            .iter()
            .fold(this, |this, s| this.tcp_user_timeout(s.finite()));
        for (route, &max) in &settings.max_for_route {
            this = this.max_for_route(&route.0, max);
        }
        this = match (settings.http1_only, settings.http2_prior_knowledge) {
            (false, false) => this,
            (true, false) => this.http1_only(),
            (false, true) => this.http2_prior_knowledge(),
            (true, true) => {
                let error = invalid("http1_only and http2_prior_knowledge are both set".into());
                this.checked(Err(error), |_, ()| {})
            }
        };
        this = match settings.max_redirects {
            None => this,
            Some(0) => this.redirect(redirect::Policy::none()),
            Some(max) => this.redirect(redirect::Policy::limited(max)),
        };
        this =
            settings.retry_policy.iter().fold(this, |this, s| this.retry_policy(s.build_policy()));
        this = settings.hedge_after.iter().fold(this, |this, delay| this.hedge_after(delay.0));
        match settings.proxy() {
            Ok(Some(proxy)) => this.no_proxy().proxy(proxy),
            Ok(None) if settings.proxy.is_some() => this.no_proxy(),
            none_or_invalid => this.checked(none_or_invalid, |_, _| {}),
        }
    }
}

impl Settings {
    fn proxy(&self) -> Result<Option<Proxy>> {
        match (&self.proxy, self.proxy_except.as_deref()) {
            (None, Some(_)) => Err(invalid("proxy_except is set, but proxy is not".into())),
            (Some(Secret(url)), except) if !url.is_empty() => {
                Ok(Some(Proxy::all(url)?.except(except.unwrap_or_default())))
            }
            _ => Ok(None),
        }
    }
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct RetrySettings {
    max_attempts: Option<u32>,
    statuses: Option<Vec<u16>>,
    initial_backoff: Option<Span>,
    max_backoff: Option<Span>,
    max_retry_after: Option<Span>,
}

impl RetrySettings {
    fn build_policy(&self) -> RetryPolicy {
        let mut policy =
            self.max_attempts.into_iter().fold(RetryPolicy::new(), RetryPolicy::max_attempts);
        policy = self.statuses.iter().cloned().fold(policy, RetryPolicy::statuses);
        policy = self.initial_backoff.iter().fold(policy, |p, span| p.initial_backoff(span.0));
        policy = self.max_backoff.iter().fold(policy, |p, span| p.max_backoff(span.0));
        self.max_retry_after.iter().fold(policy, |p, span| p.max_retry_after(span.0))
    }
}

#[derive(Clone, Copy, Debug)]
struct HedgeSetting(HedgeDelay);

impl<'de> Deserialize<'de> for HedgeSetting {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = String::deserialize(deserializer)?;
        let delay = match text.strip_prefix('p') {
            Some(number) => number.parse().map(HedgeDelay::Percentile).map_err(|cause| {
                de::Error::custom(format!("invalid percentile {text:?}: {cause}"))
            }),
            None => de::Visitor::visit_str(SpanVisitor, &text).map(|span| span.0.into()),
        };
        delay.map(Self)
    }
}

#[derive(Clone, Copy, Debug)]
struct Span(Duration);

impl Span {
    fn finite(self) -> Option<Duration> {
        (self.0 != Duration::MAX).then_some(self.0)
    }
}

impl<'de> Deserialize<'de> for Span {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_str(SpanVisitor)
    }
}

struct SpanVisitor;

impl de::Visitor<'_> for SpanVisitor {
    type Value = Span;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(r#"a duration such as "500ms", or "never""#)
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Span, E> {
        if text.eq_ignore_ascii_case("never") {
            return Ok(Span(Duration::MAX));
        }
        let parsed = humantime::parse_duration(text);
        parsed.map(Span).map_err(|cause| E::custom(format!("invalid duration {text:?}: {cause}")))
    }
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(try_from = "String")]
struct DriverName(Driver);

impl TryFrom<String> for DriverName {
    type Error = Error;

    fn try_from(name: String) -> Result<Self> {
        name.parse().map(Self)
    }
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(try_from = "String")]
struct BalancingName(Balancing);

impl TryFrom<String> for BalancingName {
    type Error = Error;

    fn try_from(name: String) -> Result<Self> {
        let found =
            Balancing::ALL.iter().find(|balancing| balancing.as_str().eq_ignore_ascii_case(&name));
        found.copied().map(Self).ok_or_else(|| {
            invalid(format!(
                "unknown balancing {name:?}: use least_loaded, round_robin or first_address"
            ))
        })
    }
}

#[derive(Clone, Debug, Deserialize, PartialEq, Eq, PartialOrd, Ord)]
#[serde(try_from = "String")]
struct Route(String);

impl TryFrom<String> for Route {
    type Error = Error;

    fn try_from(url: String) -> Result<Self> {
        route_of(url).map(Self)
    }
}

#[derive(Clone, Deserialize)]
#[serde(transparent)]
struct Secret(String);

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("..")
    }
}
