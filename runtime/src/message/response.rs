use std::fmt;
use std::net::SocketAddr;
use std::sync::OnceLock;
use std::time::Duration;

use bytes::{Buf, Bytes};
use http::{Extensions, HeaderMap, StatusCode, Version};
use url::Url;

use super::{Exchange, route_key};
use crate::{ConnectionInfo, Error, ErrorKind, PeerCertificate, Phase, Result, Timings};

/// A response whose body is complete. It holds no connection.
pub struct Response {
    pub(crate) exchange: Box<Exchange>,
    /// Built on first use: it costs more than all the rest of the parsing.
    headers: OnceLock<Box<HeaderMap>>,
}

impl Response {
    #[inline]
    pub(crate) fn new(exchange: Box<Exchange>) -> Self {
        Self { exchange, headers: OnceLock::new() }
    }

    /// The status.
    #[inline]
    pub fn status(&self) -> StatusCode {
        self.exchange.response.status
    }

    /// The server's version of HTTP.
    pub fn version(&self) -> Version {
        self.exchange.response.version
    }

    /// The headers.
    pub fn headers(&self) -> &HeaderMap {
        self.headers.get_or_init(|| Box::new(ringfetch_http1::header_map(self.raw_head())))
    }

    /// The headers, to change.
    pub fn headers_mut(&mut self) -> &mut HeaderMap {
        self.headers();
        self.headers.get_mut().expect("the headers were just built")
    }

    /// The cookies that the response sets. Those of earlier redirects are only in the client's store.
    #[cfg(feature = "cookies")]
    pub fn cookies(&self) -> impl Iterator<Item = crate::cookie::Cookie<'_>> {
        crate::cookie::parse_cookies(self.headers())
    }

    /// The headers, without the allocation that keeping them would need.
    pub(super) fn take_headers(&mut self) -> HeaderMap {
        self.headers.take().map_or_else(|| ringfetch_http1::header_map(self.raw_head()), |map| *map)
    }

    /// The status line and the headers as they arrived, with the empty line that ends them.
    pub fn raw_head(&self) -> &[u8] {
        &self.exchange.response.bytes[..self.exchange.response.head_len]
    }

    /// The fields that followed a chunked body, if any did.
    pub fn trailers(&self) -> Option<&HeaderMap> {
        self.exchange.response.trailers.as_deref()
    }

    /// The URL that gave this response, after any redirects.
    pub fn url(&self) -> &Url {
        &self.exchange.url
    }

    /// The path and query as they were sent. [`url`](Self::url) shows them normalized.
    pub fn target(&self) -> &str {
        self.exchange.get_target()
    }

    /// The body.
    #[inline]
    pub fn body(&self) -> &[u8] {
        &self.exchange.response.bytes[self.exchange.response.head_len..]
    }

    /// The length of [`body`](Self::body), which is always known.
    pub fn content_length(&self) -> Option<u64> {
        Some(self.body().len() as u64)
    }

    /// The length of the body as it was sent, before decompression, and even if it was discarded.
    #[inline]
    pub fn body_len(&self) -> u64 {
        self.exchange.response.body_len
    }

    /// The length of the head and the body, and of any redirects before them, without chunk
    /// framing or TLS.
    #[inline]
    pub fn received_bytes(&self) -> u64 {
        self.exchange.response.redirect_bytes
            + self.exchange.response.head_len as u64
            + self.body_len()
    }

    /// The body, without a copy.
    pub fn bytes(mut self) -> Bytes {
        let mut bytes = self.exchange.response.bytes.take_bytes();
        bytes.advance(self.exchange.response.head_len);
        bytes
    }

    /// Turns a status of 400 or above into an error.
    ///
    /// # Errors
    ///
    /// Of kind [`ErrorKind::Status`], with the request's context.
    pub fn error_for_status(self) -> Result<Self> {
        self.check_status().map(|()| self)
    }

    /// As [`error_for_status`](Self::error_for_status), but the response can still be read.
    ///
    /// # Errors
    ///
    /// For a status of 400 or above.
    pub fn error_for_status_ref(&self) -> Result<&Self> {
        self.check_status().map(|()| self)
    }

    /// The value of type `T` that was attached to the request.
    pub fn context<T: Send + Sync + 'static>(&self) -> Option<&T> {
        self.exchange.context.get()
    }

    /// All values that were attached to the request.
    pub fn extensions(&self) -> &Extensions {
        &self.exchange.context
    }

    /// The same values, to change.
    pub fn extensions_mut(&mut self) -> &mut Extensions {
        &mut self.exchange.context
    }

    /// The request's timings, if they were asked for.
    #[inline]
    pub fn timings(&self) -> Option<&Timings> {
        self.exchange.response.timings.as_deref()
    }

    /// How long the request waited until it had an open connection: in the queue, for a dial, and
    /// on earlier hops or attempts. It is always known, and costs nothing.
    #[inline]
    pub fn waited(&self) -> Duration {
        self.exchange.response.waited
    }

    /// The connection that carried the request, or `None` for a response that no server sent.
    #[inline]
    pub fn connection(&self) -> Option<ConnectionInfo> {
        self.exchange.response.connection
    }

    /// The server's own certificate, in DER. It is `None` without TLS to the server, or unless
    /// [`tls_info`](crate::ClientBuilder::tls_info) is on.
    pub fn peer_certificate(&self) -> Option<&[u8]> {
        Some(&self.context::<PeerCertificate>()?.0)
    }

    /// The address of the server that answered, or of the proxy. `None` for a Unix socket.
    #[inline]
    pub fn remote_addr(&self) -> Option<SocketAddr> {
        self.exchange.response.peer
    }

    pub(crate) fn check_status(&self) -> Result<()> {
        let status = self.status();
        // A status past 599 counts as a 5xx (RFC 9110, section 15).
        if status.as_u16() < 400 {
            return Ok(());
        }
        let mut error = Error::new(ErrorKind::Status, format!("the server answered {status}"));
        error.0.status = Some(status);
        Err(self.blame(error))
    }

    /// Completes an error that arose after the response had arrived.
    pub(crate) fn blame(&self, mut error: Error) -> Error {
        error.0.route = Some(route_key(self.url()).into());
        error.0.may_have_been_sent = true;
        error.0.waited = self.waited();
        error.0.connection = self.connection();
        error.0.endpoint = self.remote_addr();
        error.0.context = self.exchange.context.clone();
        error.0.timings = self.exchange.response.timings.clone();
        error.with_phase(Phase::Body)
    }
}

/// Shows no query and no header, since any of them may be a secret.
impl fmt::Debug for Response {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Response")
            .field("status", &self.status())
            .field("route", &route_key(self.url()))
            .field("path", &crate::redact::redact_url(self.url().path()))
            .field("body_len", &self.body_len())
            .finish_non_exhaustive()
    }
}
