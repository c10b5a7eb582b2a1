//! From another crate's request to ringfetch's.

use http_body::Body as HttpBody;
use http_body_util::BodyExt;
use ringfetch::{Body, Bytes, Client, Request, RequestBuilder};

/// Only a request with a safe method is resent after a reused connection dies. The calling crate
/// knows whether a `PUT` or a `DELETE` is conditional, so those retries are left to it.
pub(crate) fn prepare_request(
    client: &Client,
    request: http::Request<Body>,
) -> ringfetch::Result<RequestBuilder> {
    let is_safe = request.method().is_safe();
    Ok(client.prepared(Request::try_from(request)?).idempotent(is_safe))
}

/// Takes the buffers of a body that is in memory, without copying them. Unlike a stream, the
/// result can be sent again.
pub(crate) async fn take_buffers<B>(mut body: B) -> Result<Body, B::Error>
where
    B: HttpBody<Data = Bytes> + Unpin,
{
    let mut parts = Vec::new();
    while let Some(frame) = body.frame().await {
        parts.extend(frame?.into_data().map(Body::from));
    }
    Ok(if parts.len() > 1 { Body::concat(parts) } else { parts.pop().unwrap_or_default() })
}
