use std::fmt;
use std::time::Duration;

use http::header::AUTHORIZATION;
use http::{Extensions, HeaderMap, Method, Version};
use url::Url;

use super::{Body, Exchange, IntoUrl, RequestOptions, UrlMut, route_key, take_credentials};
use crate::{Error, ErrorKind, Result};

/// A request that is ready to send, with [`Client::execute`](crate::Client::execute) or
/// [`Client::prepared`](crate::Client::prepared).
pub struct Request(pub(crate) Box<Exchange>);

impl Request {
    /// A request without a body. Credentials in the URL become an `Authorization` header.
    ///
    /// # Errors
    ///
    /// If the URL is invalid.
    #[inline]
    pub fn new(method: Method, url: impl IntoUrl) -> Result<Self> {
        let (url, raw_target) = url.into_url()?;
        let mut exchange = Exchange::new(method, url);
        exchange.raw_target = raw_target;
        if let Some(credentials) = take_credentials(&mut exchange.url) {
            exchange.headers.insert(AUTHORIZATION, credentials);
        }
        Ok(Self(exchange))
    }

    /// The method.
    pub fn method(&self) -> &Method {
        &self.0.method
    }

    /// The method, to change.
    pub fn method_mut(&mut self) -> &mut Method {
        &mut self.0.method
    }

    /// The URL, without credentials.
    pub fn url(&self) -> &Url {
        &self.0.url
    }

    /// The URL, to change.
    ///
    /// ```
    /// use ringfetch::{Method, Request};
    ///
    /// let mut request = Request::new(Method::GET, "http://localhost/search")?;
    /// request.url_mut().query_pairs_mut().append_pair("page", "2");
    /// assert_eq!(request.target(), "/search?page=2");
    /// # Ok::<(), ringfetch::Error>(())
    /// ```
    pub fn url_mut(&mut self) -> UrlMut<'_> {
        UrlMut::new(self)
    }

    /// Replaces the URL. Credentials in it become an `Authorization` header. The other headers
    /// stay, also if the origin changes.
    ///
    /// # Errors
    ///
    /// If the URL is invalid. The request then keeps its URL.
    pub fn set_url(&mut self, url: impl IntoUrl) -> Result<()> {
        let (mut url, raw_target) = url.into_url()?;
        if let Some(credentials) = take_credentials(&mut url) {
            self.0.set_header(AUTHORIZATION, credentials)?;
        }
        (self.0.url, self.0.raw_target) = (url, raw_target);
        if self.get_invalid_url().is_some() {
            self.0.get_overrides_mut().invalid_url = None;
        }
        Ok(())
    }

    /// The path and query as they will be sent. [`url`](Self::url) can differ; see [`IntoUrl`].
    pub fn target(&self) -> &str {
        self.0.get_target()
    }

    /// The request's own headers, without the client's defaults.
    pub fn headers(&self) -> &HeaderMap {
        &self.0.headers
    }

    /// The request's own headers, to change.
    pub fn headers_mut(&mut self) -> &mut HeaderMap {
        &mut self.0.headers
    }

    /// The body.
    pub fn body(&self) -> &Body {
        &self.0.body
    }

    /// The body, to replace.
    pub fn body_mut(&mut self) -> &mut Body {
        &mut self.0.body
    }

    /// The request's own total timeout.
    pub fn timeout(&self) -> Option<&Duration> {
        let of_extension = || self.0.context.get::<RequestOptions>()?.timeout.as_ref();
        self.0.options.timeout.as_ref().or_else(of_extension)
    }

    /// The request's own total timeout, to change.
    pub fn timeout_mut(&mut self) -> &mut Option<Duration> {
        &mut self.options_mut().timeout
    }

    /// The request's own [version of HTTP](crate::RequestBuilder::version).
    pub fn version(&self) -> Option<Version> {
        self.0.context.get::<RequestOptions>()?.version
    }

    /// The request's own version of HTTP, to change.
    pub fn version_mut(&mut self) -> &mut Option<Version> {
        &mut self.options_mut().version
    }

    /// The request's own settings, to read or change.
    pub fn options_mut(&mut self) -> &mut RequestOptions {
        self.extensions_mut().get_or_insert_default()
    }

    /// The request's [context](crate::RequestBuilder::context).
    pub fn extensions(&self) -> &Extensions {
        &self.0.context
    }

    /// The request's context, to change. It includes any [`RequestOptions`].
    pub fn extensions_mut(&mut self) -> &mut Extensions {
        RequestOptions::move_to_extension(&mut self.0);
        &mut self.0.context
    }

    #[inline]
    pub(super) fn get_invalid_url(&self) -> Option<&(Url, Error)> {
        self.0.overrides.as_ref()?.invalid_url.as_deref()
    }

    /// The request, unless [`url_mut`](Self::url_mut) was given a URL that cannot be sent.
    #[inline]
    pub(crate) fn check_url(mut self) -> Result<Self> {
        match self.get_invalid_url().map(|(_, error)| error.clone()) {
            Some(error) => Err(self.0.blame(error)),
            None => Ok(self),
        }
    }

    /// A copy that shares the body's bytes, or its file, or `None` if the body can be read only once.
    #[inline]
    pub fn try_clone(&self) -> Option<Self> {
        let body = self.0.body.try_clone()?;
        let mut copy = Exchange::new(self.0.method.clone(), self.0.url.clone());
        if !self.0.headers.is_empty() {
            copy.headers = self.0.headers.clone();
        }
        copy.body = body;
        copy.raw_target = self.0.raw_target.clone();
        copy.overrides = self.0.overrides.clone();
        copy.context = self.0.context.clone();
        copy.options = self.0.options;
        Some(Self(copy))
    }
}

/// As `HeaderMap::extend`, which panics when the map is full.
pub(crate) fn merge_headers(headers: &mut HeaderMap, newer: HeaderMap) -> Result<()> {
    if headers.is_empty() {
        *headers = newer;
        return Ok(());
    }
    for name in newer.keys() {
        headers.remove(name);
    }
    for (name, value) in &newer {
        headers.try_append(name, value.clone()).map_err(|_| Error::too_many_headers())?;
    }
    Ok(())
}

/// Shows no query and no header's value, since any of them may be a secret.
impl fmt::Debug for Request {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Request")
            .field("method", self.method())
            .field("route", &route_key(self.url()))
            .field("path", &crate::redact::redact_url(self.url().path()))
            .field("headers", &self.headers().keys().collect::<Vec<_>>())
            .finish_non_exhaustive()
    }
}

/// The route key of `url`, for a setting.
pub(crate) fn route_of(url: impl IntoUrl) -> Result<String> {
    let invalid = |cause| Error::new(ErrorKind::Config, "invalid route").with_source(cause);
    Ok(route_key(Request::new(Method::GET, url).map_err(invalid)?.url()).to_owned())
}
