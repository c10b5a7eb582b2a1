//! The library's gateway example, and the same gateway on reqwest.
//!
//! Such a process prints its port, and then serves until its input ends.

#[path = "../../../../runtime/examples/gateway/headers.rs"]
mod headers;
#[path = "../../../../runtime/examples/gateway/proxy.rs"]
mod proxy;

use std::sync::Arc;
use std::{io, process, thread};

use anyhow::Result;
use axum::Router;
use axum::body::{Body, HttpBody};
use axum::extract::{Request, State};
use axum::response::Response;
use axum::serve::ListenerExt;
use http::StatusCode;
use tokio::net::TcpListener;

use super::drive::Tokio;
use super::requests::Requests;

pub fn serve_on_ringfetch(client: ringfetch::Client, requests: &Requests) -> Result<()> {
    serve(proxy::build_router(client, requests.next().uri.clone()))
}

pub fn serve_on_reqwest(client: reqwest::Client, requests: &Requests) -> Result<()> {
    let upstream = requests.next().url.origin().ascii_serialization();
    serve(Router::new().fallback(forward).with_state(Arc::new((client, upstream))))
}

/// It leaves out WebSocket and the mapping of errors, which cost a plain request nothing.
async fn forward(
    State(gateway): State<Arc<(reqwest::Client, String)>>,
    mut request: Request,
) -> Result<Response, StatusCode> {
    headers::forward_request_headers(&mut request);
    let ((client, upstream), (head, body)) = (&*gateway, request.into_parts());
    let target = head.uri.path_and_query().ok_or(StatusCode::BAD_REQUEST)?;
    let url = [upstream, target.as_str()].concat().parse().map_err(|_| StatusCode::BAD_REQUEST)?;
    let mut request = reqwest::Request::new(head.method, url);
    *request.headers_mut() = head.headers;
    if !body.is_end_stream() {
        *request.body_mut() = Some(reqwest::Body::wrap_stream(body.into_data_stream()));
    }
    let response = client.execute(request).await.map_err(|_| StatusCode::BAD_GATEWAY)?;
    let mut response = http::Response::from(response);
    headers::forward_response_headers(&mut response);
    Ok(response.map(Body::new))
}

fn serve(router: Router) -> Result<()> {
    thread::spawn(|| process::exit(io::copy(&mut io::stdin(), &mut io::sink()).is_err().into()));
    Tokio::new()?.block_on(async {
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        println!("{}", listener.local_addr()?.port());
        let listener = listener.tap_io(|socket| drop(socket.set_nodelay(true)));
        Ok(axum::serve(listener, router).await?)
    })
}
