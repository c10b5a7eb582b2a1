//! The reverse proxy.

use std::sync::Arc;

use axum::Router;
use axum::body::Body;
use axum::extract::{Request, State};
use axum::response::{IntoResponse, Response};
use http::uri::Parts;
use http::{StatusCode, Uri, Version};
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use ringfetch::{Client, Error, ErrorKind, Upgraded};
use tokio_util::compat::FuturesAsyncReadCompatExt;
use tower::ServiceExt;

use super::headers::{forward_request_headers, forward_response_headers};

struct Gateway {
    client: Client,
    upstream: Uri,
}

/// Forwards every request to the scheme and authority of `upstream`. `client` must be transparent.
pub(crate) fn build_router(client: Client, upstream: Uri) -> Router {
    Router::new().fallback(forward).with_state(Arc::new(Gateway { client, upstream }))
}

async fn forward(State(gateway): State<Arc<Gateway>>, mut request: Request) -> Response {
    let Some(uri) = build_upstream_uri(&gateway.upstream, request.uri()) else {
        return (StatusCode::BAD_REQUEST, "the target must be a path\n").into_response();
    };
    let is_websocket = forward_request_headers(&mut request);
    let downstream = is_websocket.then(|| hyper::upgrade::on(&mut request));
    *request.uri_mut() = uri;
    request.extensions_mut().clear();

    // The client is ready at the response's head, and both bodies stream with backpressure.
    let mut response = match gateway.client.clone().oneshot(request).await {
        Ok(response) => response,
        Err(error) => return build_error_response(&error),
    };
    if let Some(downstream) = downstream
        && let Ok(upstream) = Upgraded::take_from(&mut response)
    {
        tokio::spawn(relay(downstream, upstream));
    }
    forward_response_headers(&mut response);
    *response.version_mut() = Version::default();
    response.map(Body::new)
}

/// An `http::Uri` is sent byte for byte, so the upstream gets the target unchanged.
fn build_upstream_uri(upstream: &Uri, target: &Uri) -> Option<Uri> {
    let path = target.path_and_query().filter(|path| path.path().starts_with('/'))?;
    let mut parts = Parts::from(upstream.clone());
    parts.path_and_query = Some(path.clone());
    Uri::from_parts(parts).ok()
}

/// Copies in both directions, with half-close, until both have ended or either side fails.
async fn relay(downstream: OnUpgrade, upstream: Upgraded) {
    let Ok(downstream) = downstream.await else { return };
    let (mut downstream, mut upstream) = (TokioIo::new(downstream), upstream.compat());
    if let Err(error) = tokio::io::copy_bidirectional(&mut downstream, &mut upstream).await {
        eprintln!("a WebSocket failed: {error}");
    }
}

/// The error names the upstream, so the caller gets only its kind.
fn build_error_response(error: &Error) -> Response {
    let status = match error.kind() {
        ErrorKind::Rejected
        | ErrorKind::Overloaded
        | ErrorKind::LeaseTimeout
        | ErrorKind::Shutdown => StatusCode::SERVICE_UNAVAILABLE,
        ErrorKind::Timeout => StatusCode::GATEWAY_TIMEOUT,
        ErrorKind::Request | ErrorKind::Body => StatusCode::BAD_REQUEST,
        _ => StatusCode::BAD_GATEWAY,
    };
    (status, format!("{}\n", error.kind().as_str())).into_response()
}
