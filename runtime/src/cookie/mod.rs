//! Cookies: the store that a client keeps them in, and those that a response sets.
//!
//! A client with a store asks it for a `Cookie` header before each hop and each retry, and gives it
//! the `Set-Cookie` headers of every response. A request with its own `Cookie` header keeps that.
//!
//! ```
//! use std::sync::Arc;
//!
//! use ringfetch::cookie::Jar;
//! use ringfetch::{Client, Url};
//!
//! let jar = Arc::new(Jar::default());
//! jar.add_cookie_str("session=abc; Path=/", &Url::parse("https://shop.example/")?);
//! let client = Client::builder().cookie_provider(jar.clone()).build()?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod jar;
mod parsed;
mod stored;

use http::HeaderValue;
use url::Url;

pub use jar::Jar;
pub use parsed::Cookie;
pub(crate) use parsed::parse_cookies;
pub use stored::StoredCookie;

/// Keeps a client's cookies. [`Jar`] is the default implementation.
///
/// Its methods run in the task or thread that drives the request, so they must not block.
pub trait CookieStore: Send + Sync {
    /// Stores the `Set-Cookie` values of a response from `url`.
    fn set_cookies(&self, cookie_headers: &mut dyn Iterator<Item = &HeaderValue>, url: &Url);

    /// The value of the `Cookie` header for a request to `url`, if any cookie applies.
    fn cookies(&self, url: &Url) -> Option<HeaderValue>;
}
