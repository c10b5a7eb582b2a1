//! A request's own settings, as an extension.

use std::sync::Arc;
use std::time::Duration;

use http::Version;
use ringfetch_http1::HeaderCase;

use super::{Delivery, Exchange};
use crate::{ErrorKind, HedgeDelay, Result, RetryPolicy, redirect};

/// Declares [`RequestOptions`], with a public field and a setter for each option.
macro_rules! request_options {
    ($(#[$meta:meta])* options { $($(#[$condition:meta])? $name:ident: $type:ty,)* }) => {
        $(#[$meta])*
        #[derive(Clone, Debug, Default)]
        pub struct RequestOptions {
            $(
                #[doc = concat!("As [`RequestBuilder::", stringify!($name), "`](crate::RequestBuilder::", stringify!($name), ").")]
                $(#[$condition])?
                pub $name: Option<$type>,
            )*
            // These have no field, and are here only to survive a conversion.
            is_timeout_from_lease: bool,
            discards_body: bool,
            header_case: Option<Arc<HeaderCase>>,
        }

        impl RequestOptions {
            $(
                #[doc = concat!("Sets [`", stringify!($name), "`](field@Self::", stringify!($name), ").")]
                $(#[$condition])?
                #[must_use]
                pub fn $name(self, value: impl Into<$type>) -> Self {
                    Self { $name: Some(value.into()), ..self }
                }
            )*
        }
    };
}

request_options! {
    /// The settings of one request. A field that is `None` takes the client's value.
    ///
    /// As an extension of an [`http::Request`], it carries them through middleware and through
    /// conversion in both directions. [`Request::options_mut`](crate::Request::options_mut) gives
    /// those of a [`Request`](crate::Request). An invalid value fails the request when it is sent.
    ///
    /// ```
    /// use std::time::Duration;
    ///
    /// use ringfetch::{RequestOptions, redirect};
    ///
    /// let mut request = http::Request::post("http://localhost/orders")
    ///     .extension(RequestOptions::new().idempotent(true).redirect(redirect::Policy::none()))
    ///     .body("{}")?;
    ///
    /// // In a middleware, which keeps the options that are there already:
    /// let options = request.extensions_mut().get_or_insert_default::<RequestOptions>();
    /// options.timeout = Some(Duration::from_secs(2));
    /// # Ok::<(), http::Error>(())
    /// ```
    options {
        timeout: Duration,
        lease_timeout: Duration,
        connect_timeout: Duration,
        read_timeout: Duration,
        idempotent: bool,
        version: Version,
        redirect: redirect::Policy,
        decompress: bool,
        retry: bool,
        retry_policy: RetryPolicy,
        hedge_after: HedgeDelay,
        timings: bool,
        buffer_up_to: usize,
        #[cfg(feature = "opentelemetry")]
        propagate_trace_context: bool,
    }
}

impl RequestOptions {
    /// Options that override nothing.
    pub fn new() -> Self {
        Self::default()
    }

    /// Moves the options that `exchange` holds in its own fields to the extension, so that it shows
    /// them all. A field that is set afterwards is thus the newer value.
    pub(super) fn move_to_extension(exchange: &mut Exchange) {
        let fields = std::mem::take(&mut exchange.options);
        let header_case =
            exchange.overrides.as_mut().and_then(|o| Arc::make_mut(o).header_case.take());
        if fields == Default::default() && header_case.is_none() {
            return;
        }
        let own = exchange.context.get_or_insert_default::<Self>();
        if fields.timeout.is_some() {
            (own.timeout, own.is_timeout_from_lease) = (fields.timeout, fields.timeout_from_lease);
        }
        own.lease_timeout = fields.lease_timeout.or(own.lease_timeout);
        own.connect_timeout = fields.connect_timeout.or(own.connect_timeout);
        own.read_timeout = fields.read_timeout.or(own.read_timeout);
        own.idempotent = fields.idempotent.or(own.idempotent);
        own.timings = fields.timings.or(own.timings);
        own.discards_body |= fields.delivery == Delivery::Discard;
        own.header_case = header_case.or(own.header_case.take());
    }

    pub(crate) fn validate(mut self) -> Result<Self> {
        self.retry_policy =
            self.retry_policy.map(|p| p.validate(ErrorKind::Request)).transpose()?;
        self.hedge_after = self.hedge_after.map(|d| d.validate(ErrorKind::Request)).transpose()?;
        Ok(self)
    }

    /// Writes the options that a shard needs to the fields of `exchange` that are not set.
    pub(crate) fn apply(&self, exchange: &mut Exchange) {
        let fields = &mut exchange.options;
        if fields.timeout.is_none() && self.timeout.is_some() {
            (fields.timeout, fields.timeout_from_lease) =
                (self.timeout, self.is_timeout_from_lease);
        }
        fields.lease_timeout = fields.lease_timeout.or(self.lease_timeout);
        fields.connect_timeout = fields.connect_timeout.or(self.connect_timeout);
        fields.read_timeout = fields.read_timeout.or(self.read_timeout);
        fields.idempotent = fields.idempotent.or(self.idempotent);
        fields.timings = fields.timings.or(self.timings);
        if self.discards_body && fields.delivery == Delivery::Buffer {
            fields.delivery = Delivery::Discard;
        }
        if self.version.is_some() {
            exchange.get_overrides_mut().version = self.version;
        }
        if self.buffer_up_to.is_some() {
            exchange.get_overrides_mut().buffer_up_to = self.buffer_up_to;
        }
        if self.redirect.is_some() || self.retry.is_some() || self.header_case.is_some() {
            let overrides = exchange.get_overrides_mut();
            overrides.follows_redirects = self.redirect.as_ref().map(redirect::Policy::is_enabled);
            overrides.retry = self.retry;
            overrides.header_case = overrides.header_case.take().or(self.header_case.clone());
        }
    }
}
