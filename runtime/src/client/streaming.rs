//! A response that is handed over at its head.

use std::future::poll_fn;
use std::net::SocketAddr;

use bytes::Bytes;
use http::{Extensions, HeaderMap, StatusCode, Version};
use url::Url;

use super::{BodyStream, Call};
use crate::message::take_head;
use crate::{Body, ConnectionInfo, Error, ErrorKind, Response, Result, Timings};

/// A response whose head has arrived and whose body follows.
///
/// It holds its connection until the body has been read or dropped.
///
/// # In tests
///
/// `From<http::Response>` builds one with no client or server, as it builds a [`Response`]. The body
/// is bytes or a [stream](Body::stream), and is not decompressed. An [`Error`] that the stream yields
/// keeps its kind, and any other error has the kind [`Body`](ErrorKind::Body).
///
/// ```
/// use ringfetch::{Body, Error, ErrorKind, StreamingResponse};
///
/// # futures_lite::future::block_on(async {
/// let pieces = futures_lite::stream::iter([Ok("data: 1\n\n"), Err(Error::from_kind(ErrorKind::Timeout))]);
/// let mut response = StreamingResponse::from(http::Response::new(Body::stream(pieces)));
/// assert_eq!(response.chunk().await.unwrap().unwrap(), "data: 1\n\n");
/// assert!(response.chunk().await.unwrap_err().is_timeout());
/// # });
/// ```
#[derive(Debug)]
pub struct StreamingResponse(BodyStream);

impl StreamingResponse {
    pub(crate) fn new(head: Response, call: Call) -> Self {
        Self(BodyStream::new(head, call))
    }

    /// The status.
    pub fn status(&self) -> StatusCode {
        self.0.head.status()
    }

    /// The server's version of HTTP.
    pub fn version(&self) -> Version {
        self.0.head.version()
    }

    /// The headers.
    pub fn headers(&self) -> &HeaderMap {
        self.0.head.headers()
    }

    /// The headers, to change.
    pub fn headers_mut(&mut self) -> &mut HeaderMap {
        self.0.head.headers_mut()
    }

    /// As [`Response::cookies`].
    #[cfg(feature = "cookies")]
    pub fn cookies(&self) -> impl Iterator<Item = crate::cookie::Cookie<'_>> {
        self.0.head.cookies()
    }

    /// The status line and the headers as they arrived, with the empty line that ends them.
    pub fn raw_head(&self) -> &[u8] {
        self.0.head.raw_head()
    }

    /// The URL that gave this response, after any redirects.
    pub fn url(&self) -> &Url {
        self.0.head.url()
    }

    /// The path and query as they were sent. [`url`](Self::url) shows them normalized.
    pub fn target(&self) -> &str {
        self.0.head.target()
    }

    /// The length that the body will have, if it is known.
    pub fn content_length(&self) -> Option<u64> {
        self.0.head.exchange.response.declared_len
    }

    /// The value of type `T` that was attached to the request.
    pub fn context<T: Send + Sync + 'static>(&self) -> Option<&T> {
        self.0.head.context()
    }

    /// All values that were attached to the request.
    pub fn extensions(&self) -> &Extensions {
        self.0.head.extensions()
    }

    /// The same values, to change.
    pub fn extensions_mut(&mut self) -> &mut Extensions {
        self.0.head.extensions_mut()
    }

    /// The request's timings up to the head, if they were asked for.
    pub fn timings(&self) -> Option<&Timings> {
        self.0.head.timings()
    }

    /// The connection that carries the request.
    pub fn connection(&self) -> Option<ConnectionInfo> {
        self.0.head.connection()
    }

    /// As [`Response::peer_certificate`].
    pub fn peer_certificate(&self) -> Option<&[u8]> {
        self.0.head.peer_certificate()
    }

    /// As [`Response::remote_addr`].
    pub fn remote_addr(&self) -> Option<SocketAddr> {
        self.0.head.remote_addr()
    }

    /// Turns a status of 400 or above into an error.
    ///
    /// # Errors
    ///
    /// Of kind [`ErrorKind::Status`], with the request's context.
    pub fn error_for_status(self) -> Result<Self> {
        self.0.head.check_status().map(|()| self)
    }

    /// As [`error_for_status`](Self::error_for_status), but the response can still be read.
    ///
    /// # Errors
    ///
    /// For a status of 400 or above.
    pub fn error_for_status_ref(&self) -> Result<&Self> {
        self.0.head.check_status().map(|()| self)
    }

    /// Reads the rest of the body into a [`Response`], for its `text` or `json`. That response's
    /// [`body_len`](Response::body_len) counts these bytes, after decompression.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future cancels the request, and loses what has been read.
    ///
    /// # Errors
    ///
    /// If the body stops short, times out, or has more than `max_size` bytes.
    pub async fn buffer(mut self, max_size: usize) -> Result<Response> {
        let mut bytes = self.raw_head().to_vec();
        let head_length = bytes.len();
        while let Some(piece) = self.chunk().await? {
            if bytes.len() - head_length + piece.len() > max_size {
                let message = format!("the body is too large (max_size = {max_size})");
                return Err(self.0.head.blame(Error::new(ErrorKind::BodyTooLarge, message)));
            }
            bytes.extend_from_slice(&piece);
        }
        let parts = &mut self.0.head.exchange.response;
        (parts.body_len, parts.bytes) = ((bytes.len() - head_length) as u64, bytes.into());
        Ok(self.0.head)
    }

    /// The next piece of the body, or `None` at its end.
    ///
    /// # Cancel safety
    ///
    /// This method is cancel safe. If its future is dropped, the next call returns the piece.
    ///
    /// # Errors
    ///
    /// If the body stops short or times out.
    pub async fn chunk(&mut self) -> Result<Option<Bytes>> {
        poll_fn(|cx| self.0.poll_piece(cx)).await
    }

    /// The body as a stream of pieces: the same as [`into_body`](Self::into_body).
    pub fn bytes_stream(self) -> BodyStream {
        self.0
    }

    /// The body.
    pub fn into_body(self) -> BodyStream {
        self.0
    }
}

/// The extensions are the request's, with a [`RemoteAddr`](crate::RemoteAddr), any [`Timings`] and
/// any [`FinalUrl`](crate::FinalUrl).
impl From<StreamingResponse> for http::Response<BodyStream> {
    fn from(response: StreamingResponse) -> Self {
        let mut body = response.into_body();
        take_head(&mut body.head).map(|()| body)
    }
}

/// Makes a response without a server, as for a [test](StreamingResponse#in-tests).
impl<B: Into<Body>> From<http::Response<B>> for StreamingResponse {
    fn from(response: http::Response<B>) -> Self {
        let (parts, body) = response.into_parts();
        let head = http::Response::from_parts(parts, Bytes::new()).into();
        Self(BodyStream::from_body(head, body.into()))
    }
}

/// Passes a download on as an upload.
impl From<StreamingResponse> for Body {
    fn from(response: StreamingResponse) -> Self {
        response.into_body().into()
    }
}
