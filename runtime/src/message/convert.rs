//! To and from the `http` crate's requests and responses. Their extensions are the context.

use std::{fmt, mem};

use bytes::Bytes;
use http::header::AUTHORIZATION;
use url::{Position, Url};

use super::{Body, Exchange, Request, RequestOptions, Response, route_key};
use crate::redact::redact_url;
use crate::{Error, ErrorKind, Method, RemoteAddr, Result, Timings};

/// The URL of the last hop, as an extension of an [`http::Response`]. It is present only if a
/// redirect was followed.
#[derive(Clone, PartialEq, Eq)]
pub struct FinalUrl(pub Url);

impl fmt::Debug for FinalUrl {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let url = redact_url(&self.0[..Position::AfterPath]);
        formatter.debug_tuple("FinalUrl").field(&url).finish()
    }
}

/// The URI must be absolute. For any other kind of body, map the request with [`Body::wrap`].
///
/// The request's `version()` is ignored, since it is a default or, in a gateway, describes the
/// incoming connection. [`RequestOptions::version`] selects one.
impl<B: Into<Body>> TryFrom<http::Request<B>> for Request {
    type Error = Error;

    fn try_from(request: http::Request<B>) -> Result<Self> {
        let (parts, body) = request.into_parts();
        let Self(mut exchange) = Self::new(parts.method, parts.uri)?;
        let of_url = mem::replace(&mut exchange.headers, parts.headers).remove(AUTHORIZATION);
        if let Some(credentials) = of_url.filter(|_| !exchange.headers.contains_key(AUTHORIZATION))
        {
            exchange.set_header(AUTHORIZATION, credentials)?;
        }
        (exchange.body, exchange.context) = (body.into(), parts.extensions);
        Ok(Self(exchange))
    }
}

/// The request's own timeouts and other options become the extension [`RequestOptions`].
impl TryFrom<Request> for http::Request<Body> {
    type Error = Error;

    fn try_from(request: Request) -> Result<Self> {
        let version = request.version().unwrap_or_default();
        let Request(mut exchange) = request.check_url()?;
        RequestOptions::move_to_extension(&mut exchange);
        let uri = [route_key(&exchange.url), exchange.get_target()].concat();
        let mut request = Self::new(exchange.body);
        *request.uri_mut() = uri.parse().map_err(|cause| {
            Error::new(ErrorKind::Request, "the URL is not a valid http::Uri").with_source(cause)
        })?;
        *request.version_mut() = version;
        *request.method_mut() = exchange.method;
        *request.headers_mut() = exchange.headers;
        *request.extensions_mut() = exchange.context;
        Ok(request)
    }
}

/// Passes a response's body on as a request's.
impl From<Response> for Body {
    fn from(response: Response) -> Self {
        response.bytes().into()
    }
}

/// The extensions are the request's, with a [`RemoteAddr`], any [`Timings`] and any [`FinalUrl`].
impl From<Response> for http::Response<Body> {
    fn from(mut response: Response) -> Self {
        take_head(&mut response).map(|()| response.bytes().into())
    }
}

/// Makes a response without a server, as for a test. The extensions [`Url`], [`RemoteAddr`] and
/// [`Timings`] give it those values. A [`FinalUrl`] takes precedence over a `Url`, and with neither
/// the URL is `http://response.invalid/`. Its [`raw_head`](Response::raw_head) is empty.
///
/// ```
/// let response = ringfetch::Response::from(http::Response::new("hello"));
/// assert_eq!(response.text(), "hello");
/// ```
impl<B: Into<Bytes>> From<http::Response<B>> for Response {
    fn from(response: http::Response<B>) -> Self {
        let (parts, body) = response.into_parts();
        let final_url = parts.extensions.get().map(|FinalUrl(url)| url);
        let url = final_url
            .or(parts.extensions.get())
            .cloned()
            .unwrap_or_else(|| Url::parse("http://response.invalid/").expect("the URL is valid"));
        let mut exchange = Exchange::new(Method::GET, url);
        exchange.context = parts.extensions;
        let own = &mut exchange.response;
        (own.status, own.version) = (parts.status, parts.version);
        own.peer = exchange.context.get::<RemoteAddr>().map(|address| address.0);
        own.timings = exchange.context.get::<Timings>().copied().map(Box::new);
        own.bytes = Vec::from(body.into()).into();
        own.body_len = own.bytes.len() as u64;
        let mut response = Self::new(exchange);
        *response.headers_mut() = parts.headers;
        response
    }
}

pub(crate) fn take_head(response: &mut Response) -> http::Response<()> {
    let mut head = http::Response::new(());
    *head.status_mut() = response.status();
    *head.version_mut() = response.version();
    *head.headers_mut() = response.take_headers();
    // An error in a streamed body still has to carry the context.
    *head.extensions_mut() = response.exchange.context.clone();
    if let Some(address) = response.remote_addr() {
        head.extensions_mut().insert(RemoteAddr(address));
    }
    if response.exchange.response.redirect_bytes > 0 {
        head.extensions_mut().insert(FinalUrl(response.url().clone()));
    }
    if let Some(&timings) = response.timings() {
        head.extensions_mut().insert(timings);
    }
    head
}
