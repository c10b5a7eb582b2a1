//! A thread-per-core HTTP/1.1 and HTTP/2 client runtime for Linux.
//!
//! A [`Client`] runs a few *shards*: pinned threads, each with its own io_uring and connection
//! pool. With no tuning, it [sheds](ClientBuilder::load_shedding) the load that a route cannot serve,
//! isolates routes from each other and [balances](ClientBuilder::balancing) over healthy replicas, so
//! a slow downstream cannot take your service with it.
//!
//! It needs no tokio, and works on any executor.
//!
//! # Sending a request
//!
//! Build one client and clone it. [`send`](RequestBuilder::send) gives the whole response, so reading
//! its body needs no further `.await`. A 4xx or 5xx status is no error until you ask for one.
//!
//! ```no_run
//! use std::time::Duration;
//!
//! # async fn run() -> ringfetch::Result<()> {
//! let client = ringfetch::Client::builder().timeout(Duration::from_secs(5)).build()?;
//!
//! let response = client.post("https://example.com/notes").body("a note").send().await?;
//! println!("{}", response.error_for_status()?.text());
//! # Ok(())
//! # }
//! ```
//!
//! There are four APIs, over one engine. With the feature `tower`, a client is also a `Service`.
//!
//! ```no_run
//! # async fn run(client: ringfetch::Client, url: &'static str) -> ringfetch::Result<()> {
//! // From any executor.
//! let response = client.get(url).send().await?;
//! // From a plain thread.
//! let response = client.get(url).send_blocking()?;
//! // With a handler, which runs off the shards.
//! let handle = client.get(url).send_with(|outcome| println!("{:?}", outcome.into_result()));
//! // On a shard itself, with no channel in between.
//! let task = client.spawn_on(0, move |local| async move { local.get(url).send().await });
//! # Ok(())
//! # }
//! ```
//!
//! # Streaming
//!
//! [`stream`](RequestBuilder::stream) is ready at the response's head, and a [`Body`] can be a file,
//! a stream or a reader. Both directions have backpressure, so a body may have any size.
//!
//! ```no_run
//! # async fn run(client: ringfetch::Client) -> ringfetch::Result<()> {
//! let download = client.get("https://example.com/backup.tar").stream().await?.error_for_status()?;
//! client.put("https://mirror.example/backup.tar").body(download).send().await?;
//! # Ok(())
//! # }
//! ```
//!
//! After a `101 Switching Protocols`, as for a WebSocket, [`Response::upgrade`] gives a duplex stream.
//!
//! # Overload and errors
//!
//! Requests past a route's [limit](ClientBuilder::max_per_route) wait, and those that cannot be served
//! in time are refused early. An [`Error`] tells its [kind](ErrorKind), how far the request had come,
//! and whether it is safe to send again. [`Client::stats`] shows the queues and connections.
//!
//! ```
//! use ringfetch::{Error, ErrorKind, StatusCode};
//!
//! fn choose_status(error: &Error) -> StatusCode {
//!     match error.kind() {
//!         ErrorKind::Rejected | ErrorKind::Overloaded => StatusCode::SERVICE_UNAVAILABLE,
//!         _ if error.is_timeout() => StatusCode::GATEWAY_TIMEOUT,
//!         _ => StatusCode::BAD_GATEWAY,
//!     }
//! }
//!
//! // A test can build any error or response, with no server.
//! assert_eq!(choose_status(&Error::from_kind(ErrorKind::Rejected)), 503);
//! ```
//!
//! # Settings
//!
//! | For | Use |
//! |---|---|
//! | Shards, limits, [TLS](Tls), [proxies](Proxy) and defaults for all requests | [`ClientBuilder`] |
//! | Another client's headers, cookies and policies, on the same shards | [`Client::derive`] |
//! | One request | [`RequestBuilder`], or [`RequestOptions`] in middleware |
//! | Retries, hedging and redirects | [`RetryPolicy`], [`HedgeDelay`], [`redirect::Policy`] |
//! | A reverse proxy | [`ClientBuilder::transparent`] |
//!
//! # Cancellation and shutdown
//!
//! Dropping a request's future or a streamed response cancels the request. The *Cancel safety* section
//! of each asynchronous method has the details.
//!
//! Dropping the last client lets the requests in flight finish, and then ends the threads.
//! [`Client::shutdown`] does that within a deadline, and waits for it.
//!
//! # Cargo features
//!
//! | Feature | What it adds |
//! |---|---|
//! | `gzip` (default), `brotli`, `zstd` | [Decompression](ClientBuilder::decompress). `gzip` includes deflate |
//! | `charset` (default) | [`Response::text`] by the declared charset, and not only as UTF-8 |
//! | `json`, `form`, `query` | The [`RequestBuilder`]'s methods of those names, and `Response::json` |
//! | `cookies` | The module `cookie`: a cookie store, with the public suffix list |
//! | `multipart` | The module `multipart`: streamed forms |
//! | `serde` | `Settings`, for a configuration file |
//! | `tower` | `Service` for [`Client`] |
//! | `tracing` | A span for each request, with OpenTelemetry's HTTP names |
//! | `opentelemetry` | `ClientBuilder::propagate_trace_context`, which sends that span's `traceparent` |
//! | `metrics` | `PoolMetrics`, which gives [`Stats`] to a `metrics` recorder |

// docs.rs sets `docsrs` and builds on nightly, where this labels each item with its cargo feature.
#![cfg_attr(docsrs, feature(doc_cfg))]

#[cfg(not(target_os = "linux"))]
compile_error!("ringfetch runs on Linux only");

// A module imports only those that `.ci/imports` lists before it.
mod channel;
mod client;
mod clock;
mod config;
mod connection_info;
#[cfg(feature = "cookies")]
pub mod cookie;
mod decompress;
mod driver;
mod engine;
mod error;
pub mod host;
mod id_map;
mod message;
#[cfg(feature = "multipart")]
pub mod multipart;
mod observe;
mod protocol;
pub mod redact;
pub mod redirect;
mod request;
pub mod retry;
mod shard;
#[cfg(test)]
mod simulation;
mod stats;
mod sync;
mod threads;
mod timings;
mod transport;

pub use bytes::Bytes;
pub use http::{HeaderMap, Method, StatusCode, Version, header};
pub use rustls;
pub use url::Url;

#[cfg(feature = "serde")]
pub use client::Settings;
pub use client::inspect;
pub use client::{
    BodyStream, Client, ClientBuilder, DerivedClientBuilder, JoinHandle, Local, Outcome,
    RequestBuilder, RequestHandle, ShutdownReport, StreamingResponse, Upgraded, get,
};
pub use config::{Balancing, Driver, HedgeDelay, RetryPolicy, Stall};
pub use connection_info::{ConnectionInfo, PeerCertificate, RemoteAddr, TlsInfo};
pub use error::{Error, ErrorDetail, ErrorKind, Phase, Result, ShedReason};
pub use message::{Body, FinalUrl, IntoUrl, Request, RequestOptions, Response, UrlMut};
#[cfg(feature = "metrics")]
pub use observe::PoolMetrics;
pub use stats::{CloseReason, Counters, EndpointStats, PoolStats, RouteStats, ShardStats, Stats};
pub use timings::Timings;
pub use transport::{AddressFamily, NoProxy, Proxy, Resolve, Tls, TlsVersion};
