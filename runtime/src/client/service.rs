//! The client as a tower `Service`. It is always ready: the pool queues or refuses each request.

use std::task::{Context, Poll};
use std::time::Duration;

use futures_lite::future::Boxed;
use http::HeaderMap;
use http::header::{CONTENT_TYPE, EXPECT, TRAILER};
use tower_service::Service;

use crate::{
    Body, BodyStream, Client, Error, Request, RequestBuilder, RequestOptions, Response, Result,
};

macro_rules! impl_request_service {
    ($($client:ty),*) => {$(
        /// Gives the whole response, as [`Client::execute`] does.
        impl Service<Request> for $client {
            type Response = Response;
            type Error = Error;
            type Future = Boxed<Result<Response>>;

            fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<()>> {
                Poll::Ready(Ok(()))
            }

            fn call(&mut self, request: Request) -> Self::Future {
                Box::pin(self.execute(request))
            }
        }
    )*};
}
impl_request_service!(Client, &Client);

/// Is ready at the response's head, as [`stream`](crate::RequestBuilder::stream) is. The request's
/// extensions may hold [`RequestOptions`]. The others come back in the response's, with a
/// [`RemoteAddr`](crate::RemoteAddr), any [`Timings`](crate::Timings) and any
/// [`FinalUrl`](crate::FinalUrl).
///
/// A body of known length that is ready as one frame, such as a `Full`, is sent as bytes, and so can be
/// replayed for redirects and retries.
///
/// A gRPC call has no `read_timeout` unless it or the client sets one, since its stream may be quiet for
/// any time. PINGs detect a dead connection.
impl<B> Service<http::Request<B>> for Client
where
    B: http_body::Body + Send + 'static,
    B::Error: Into<Box<dyn std::error::Error + Send + Sync>>,
{
    type Response = http::Response<BodyStream>;
    type Error = Error;
    type Future = Boxed<Result<Self::Response>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: http::Request<B>) -> Self::Future {
        let is_grpc = is_grpc(request.headers());
        let is_untimed = is_grpc
            && self.config().read_timeout.is_none()
            && request
                .extensions()
                .get::<RequestOptions>()
                .is_none_or(|o| o.read_timeout.is_none());
        let (client, request) = (self.clone(), request.map(Body::wrap));
        Box::pin(async move {
            // As bytes, a body needs no round trip to the shard, and can be resent. It is polled
            // in the future, since it may need the context of the caller's runtime.
            let may_buffer = (is_grpc || request.body().length().is_some())
                && [EXPECT, TRAILER].iter().all(|name| !request.headers().contains_key(name));
            let request = if may_buffer { request.map(Body::buffer_if_complete) } else { request };
            let request = RequestBuilder::from_parts(client, request.try_into()?);
            let request = if is_untimed { request.read_timeout(Duration::MAX) } else { request };
            request.stream().await.map(Into::into)
        })
    }
}

fn is_grpc(headers: &HeaderMap) -> bool {
    let subtype = headers
        .get(CONTENT_TYPE)
        .and_then(|value| value.as_bytes().strip_prefix(b"application/grpc"));
    // Not `application/grpc-web`, which may use HTTP/1.1 and so lack PINGs.
    matches!(subtype, Some([] | [b'+' | b';', ..]))
}
