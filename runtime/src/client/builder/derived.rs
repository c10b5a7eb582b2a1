//! The builder of a client that shares another's shards.

use std::fmt;
use std::time::Duration;

use http::{HeaderMap, HeaderName, HeaderValue};

use super::ClientBuilder;
use crate::client::derived::DerivedSettings;
use crate::{Client, HedgeDelay, Result, RetryPolicy, redirect};

/// The settings of a client that [shares another's shards](Client::derive). Each starts as the other
/// client has it. The first invalid one is reported by [`build`](Self::build).
#[must_use = "a builder does nothing until it is built"]
pub struct DerivedClientBuilder {
    parent: Client,
    builder: ClientBuilder,
}

macro_rules! forward_methods {
    ($($(#[$meta:meta])* fn $name:ident($($argument:ident: $type:ty)?);)*) => {$(
        #[doc = concat!("As [`ClientBuilder::", stringify!($name), "`].")]
        $(#[$meta])*
        pub fn $name(self, $($argument: $type)?) -> Self {
            Self { builder: self.builder.$name($($argument)?), ..self }
        }
    )*};
}

impl DerivedClientBuilder {
    pub(in crate::client) fn new(parent: Client) -> Self {
        let builder = ClientBuilder { config: parent.config().clone(), ..Default::default() };
        Self { parent, builder }
    }

    forward_methods! {
        fn default_headers(headers: HeaderMap);
        fn remove_default_header(name: HeaderName);
        fn user_agent(value: impl TryInto<HeaderValue>);
        fn preserve_header_case(spellings: impl IntoIterator<Item: AsRef<[u8]>>);
        #[cfg(feature = "cookies")]
        fn cookie_store(enabled: bool);
        #[cfg(feature = "cookies")]
        fn cookie_provider(store: std::sync::Arc<impl crate::cookie::CookieStore + 'static>);
        fn redirect(policy: redirect::Policy);
        fn referer(enabled: bool);
        fn decompress(decompress: bool);
        fn transparent();
        fn timeout(timeout: Duration);
        fn lease_timeout(timeout: Duration);
        fn connect_timeout(timeout: Duration);
        fn read_timeout(timeout: Duration);
        fn retry(retry: bool);
        fn retry_policy(policy: RetryPolicy);
        fn hedge_after(delay: impl Into<HedgeDelay>);
        fn timings(enabled: bool);
        #[cfg(feature = "opentelemetry")]
        fn propagate_trace_context(enabled: bool);
    }

    /// The client. It starts no thread and opens no connection.
    ///
    /// # Errors
    ///
    /// If a setting is invalid.
    pub fn build(self) -> Result<Client> {
        self.builder.error.map_or(Ok(()), Err)?;
        Ok(self.parent.create_derived(DerivedSettings::new(self.builder.config)?))
    }
}

impl fmt::Debug for DerivedClientBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("DerivedClientBuilder").finish_non_exhaustive()
    }
}
