//! What `cookies.rs` comes to without the feature `cookies`.

use crate::config::Config;
use crate::message::Exchange;

pub(super) enum RequestCookies {}

impl RequestCookies {
    pub(super) fn create(_: &Config) -> Option<Self> {
        None
    }

    pub(super) fn set_header(&mut self, _: &mut Exchange) {}

    pub(super) fn store_response(&self, _: &Exchange) {}
}
