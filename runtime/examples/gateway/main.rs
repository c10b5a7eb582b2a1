//! An axum reverse proxy. It streams in both directions, passes trailers and WebSockets, and answers
//! 503 when the client refuses a request and 504 when the upstream times out.
//!
//! `cargo run --example gateway --features tower -- 127.0.0.1:8000 http://127.0.0.1:8080`
//!
//! Without arguments, it checks itself against an upstream on loopback.

mod check;
mod headers;
mod proxy;

use std::error::Error;

use axum::serve::ListenerExt;
use http::Uri;
use ringfetch::{Client, ClientBuilder};
use tokio::net::TcpListener;

type Result<T, E = Box<dyn Error + Send + Sync>> = std::result::Result<T, E>;

async fn serve(listener: TcpListener, builder: ClientBuilder, upstream: Uri) -> Result<()> {
    let router = proxy::build_router(builder.transparent().no_proxy().build()?, upstream);
    let listener = listener.tap_io(|socket| drop(socket.set_nodelay(true)));
    Ok(axum::serve(listener, router).await?)
}

#[tokio::main]
async fn main() -> Result<()> {
    match &std::env::args().skip(1).collect::<Vec<_>>()[..] {
        [] => tokio::task::spawn_blocking(check::run_checks).await?,
        [address, upstream] => {
            let upstream: Uri = upstream.parse()?;
            if upstream.scheme().is_none() || upstream.path() != "/" {
                return Err(format!("the upstream {upstream} must be SCHEME://HOST[:PORT]").into());
            }
            serve(TcpListener::bind(address).await?, Client::builder(), upstream).await
        }
        _ => Err("usage: gateway [LISTEN_ADDRESS UPSTREAM_URL]".into()),
    }
}
