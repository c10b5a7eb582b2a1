//! The settings of a client that runs on another's shards.

use std::sync::Arc;

use crate::Result;
use crate::config::Config;
use crate::message::{DefaultHeaders, Exchange, Overrides};

/// A shard has only the first client's settings, so each request carries these.
pub(super) struct DerivedSettings {
    pub(super) config: Config,
    overrides: Arc<Overrides>,
}

impl DerivedSettings {
    pub(super) fn new(config: Config) -> Result<Self> {
        let overrides = Overrides {
            default_headers: Some(DefaultHeaders::new(&config)?.into()),
            follows_redirects: Some(config.redirect.is_enabled()),
            retry: Some(config.retry),
            ..Overrides::default()
        };
        Ok(Self { config, overrides: overrides.into() })
    }

    /// Fills in what the request does not set itself.
    pub(super) fn apply(&self, exchange: &mut Exchange) {
        let (options, config) = (&mut exchange.options, &self.config);
        options.timeout = options.explicit_timeout(config);
        options.lease_timeout = options.explicit_lease_timeout(config);
        options.connect_timeout = Some(options.connect_timeout(config));
        options.read_timeout = options.read_timeout.or(config.read_timeout);
        options.timings = Some(options.wants_timings(config));
        if exchange.overrides.is_none() {
            exchange.overrides = Some(self.overrides.clone());
            return;
        }
        let own = exchange.get_overrides_mut();
        own.default_headers.clone_from(&self.overrides.default_headers);
        own.follows_redirects = own.follows_redirects.or(self.overrides.follows_redirects);
        own.retry = own.retry.or(self.overrides.retry);
    }
}
