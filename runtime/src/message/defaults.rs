use std::sync::Arc;

use http::header::{ACCEPT, ACCEPT_ENCODING, CONTENT_LENGTH, RANGE, TRANSFER_ENCODING, USER_AGENT};
use http::{HeaderName, HeaderValue};
use ringfetch_http1::{HeaderCase, expects_continue, wants_close};

use super::{Exchange, stays_at_origin};
use crate::config::Config;
use crate::{Error, ErrorKind, Result, decompress};

const PRODUCT: &str = concat!("ringfetch/", env!("CARGO_PKG_VERSION"));

/// The headers that a client adds to each request that lacks them.
pub(crate) struct DefaultHeaders {
    all: Vec<(HeaderName, HeaderValue)>,
    /// For a request that a redirect has taken to another origin.
    cross_origin: Vec<(HeaderName, HeaderValue)>,
    /// Both lists end in an `Accept-Encoding` that is not the user's.
    ends_in_offer: bool,
    close: bool,
    pub(crate) expect_continue: bool,
    pub(crate) header_case: Option<Arc<HeaderCase>>,
}

impl DefaultHeaders {
    pub(crate) fn new(config: &Config) -> Result<Self> {
        let (headers, removed) = (&config.default_headers, &config.removed_headers);
        if let Some(name) =
            [CONTENT_LENGTH, TRANSFER_ENCODING].iter().find(|&n| headers.contains_key(n))
        {
            let message = format!("default_headers cannot hold {name}, which depends on the body");
            return Err(Error::new(ErrorKind::Config, message));
        }
        let is_needed = |name: &HeaderName| !headers.contains_key(name) && !removed.contains(name);
        let offer = decompress::offer()
            .filter(|_| is_needed(&ACCEPT_ENCODING) && !headers.contains_key(RANGE));
        let mut all: Vec<_> = headers.iter().map(|(n, v)| (n.clone(), v.clone())).collect();
        for (name, value) in [(ACCEPT, "*/*"), (USER_AGENT, PRODUCT)] {
            all.extend(is_needed(&name).then(|| (name, HeaderValue::from_static(value))));
        }
        all.extend(offer.clone().map(|value| (ACCEPT_ENCODING, value)));
        Ok(Self {
            header_case: config.header_case.clone(),
            ends_in_offer: offer.is_some(),
            cross_origin: all.iter().filter(|(n, v)| !stays_at_origin(n, v)).cloned().collect(),
            all,
            close: wants_close(headers),
            expect_continue: expects_continue(headers),
        })
    }

    #[inline]
    pub(crate) fn for_request(&self, exchange: &Exchange) -> &[(HeaderName, HeaderValue)] {
        let list = if exchange.options.is_cross_origin { &self.cross_origin } else { &self.all };
        // A range of a compressed body cannot be decoded, so a request for one offers no coding.
        let omits_offer = self.ends_in_offer
            && (!exchange.options.decompress
                || (!exchange.headers.is_empty() && exchange.headers.contains_key(RANGE)));
        &list[..list.len() - usize::from(omits_offer)]
    }

    #[inline]
    pub(crate) fn closes_connection(&self) -> bool {
        self.close
    }
}
