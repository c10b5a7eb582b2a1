//! Moving cookies between a client's store and the attempts of one request.

use std::sync::Arc;

use http::header::{COOKIE, SET_COOKIE};

use crate::config::Config;
use crate::cookie::CookieStore;
use crate::message::Exchange;

pub(super) struct RequestCookies {
    store: Arc<dyn CookieStore>,
    has_default_header: bool,
    /// The exchange's `Cookie` header is the store's, and not the caller's.
    has_added_header: bool,
}

impl RequestCookies {
    /// Returns `None` if the client has no store.
    pub(super) fn create(config: &Config) -> Option<Self> {
        Some(Self {
            store: config.cookie_store.clone()?,
            has_default_header: config.default_headers.contains_key(COOKIE),
            has_added_header: false,
        })
    }

    /// Gives the next attempt the cookies that the store has now.
    pub(super) fn set_header(&mut self, exchange: &mut Exchange) {
        if std::mem::take(&mut self.has_added_header) {
            exchange.headers.remove(COOKIE);
        }
        let has_own_header = exchange.headers.contains_key(COOKIE)
            || (self.has_default_header && !exchange.options.is_cross_origin);
        if !has_own_header && let Some(mut value) = self.store.cookies(&exchange.url) {
            value.set_sensitive(true);
            self.has_added_header = exchange.set_header(COOKIE, value).is_ok();
        }
    }

    /// Stores the cookies of the response's head, if one has arrived.
    pub(super) fn store_response(&self, exchange: &Exchange) {
        let head = exchange.response.bytes.get(..exchange.response.head_len).unwrap_or_default();
        // Most responses set no cookie, and this costs far less than their header map.
        let name = b"set-cookie";
        let sets_cookie =
            |line: &[u8]| line.get(..name.len()).is_some_and(|s| s.eq_ignore_ascii_case(name));
        if head.split(|&byte| byte == b'\n').any(sets_cookie) {
            let headers = ringfetch_http1::header_map(head);
            self.store.set_cookies(&mut headers.get_all(SET_COOKIE).iter(), &exchange.url);
        }
    }
}
