//! The work that a row gives to each client, and the origin's side of it.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use rustls::crypto::{CryptoProvider, aws_lc_rs};
use serde::{Deserialize, Serialize};

use crate::loopback::HOST_NAME;

/// Every client's limit for one request.
pub const TIMEOUT: Duration = Duration::from_secs(30);

/// Bytes in the response to a bulk download.
pub const BULK_SIZE: usize = 1 << 20;

/// The provider that ringfetch uses, for the origin and every Rust client.
pub fn tls_provider() -> Arc<CryptoProvider> {
    Arc::new(aws_lc_rs::default_provider())
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Workload {
    pub origin: OriginKind,
    pub pace: Pace,
    pub contention: Contention,
    /// Requests in flight; at a fixed rate, the most connections that may be needed.
    pub in_flight: usize,
    /// A connection limit below `in_flight`, so that the rest wait.
    pub connections: Option<usize>,
    /// Ports that requests take in turn.
    pub routes: usize,
    /// Addresses behind the origin's name; with `None`, URLs have an IP address.
    pub endpoints: Option<usize>,
    pub shards: usize,
    pub tls: bool,
    /// HTTP/2 instead of HTTP/1.1: by ALPN with `tls`, and otherwise by prior knowledge.
    pub http2: bool,
    /// On HTTP/2, every response header is a Huffman-coded literal.
    pub literal_headers: bool,
    pub feature: Feature,
    /// Bytes in a request's body; with none the request is a GET.
    pub upload: usize,
    pub request_headers: usize,
    /// Bytes in a `Cookie` header.
    pub cookie: usize,
    /// Cookies in the client's store, which are all sent with each request.
    pub stored_cookies: usize,
    /// Bytes of query; with any, the URL is given as text for every request.
    pub query: usize,
    /// Bytes in a response's body, after decoding.
    pub body: usize,
    /// Requests take eight sizes in turn: `body`, and each a quarter of the last.
    pub mixed: bool,
    pub response_headers: usize,
    /// Chunks in a response's body; with none it has a length.
    pub chunks: usize,
    /// Packets that a response's head is split into.
    pub packets: usize,
    /// The origin's wait before each packet.
    pub delay: Duration,
    /// The origin closes the connection after each response.
    pub close: bool,
    /// The nice value of a busy service's tokio workers.
    pub worker_nice: i32,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum OriginKind {
    Spinning,
    /// It serves only plain-text requests on one route, with no delay.
    Nginx,
}

/// What competes with the requests whose latency is measured.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Contention {
    None,
    /// This many of the requests in flight download [`BULK_SIZE`] bytes, in a closed loop.
    BulkDownloads(usize),
    /// This many threads spin on the core where the client's shard started.
    SpinningThreads(usize),
    /// The caller is a multi-threaded tokio runtime with this many CPU-bound tasks for each worker.
    BusyTasks(usize),
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Pace {
    /// Each caller sends its next request when the last is answered.
    Closed,
    /// Evenly spaced requests per second, whatever the answers do.
    Steady(u32),
    /// One burst on each route in turn, which leaves its connections idle.
    Fill,
    /// The phases of the brown-out.
    Brownout,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Feature {
    None,
    Stream,
    /// The request's body is a stream of chunks, with a declared length.
    StreamUpload,
    /// Requests may have any path and body, as a load generator's templates produce.
    Templates,
    /// A document of about `body` bytes is serialized, sent, received and parsed.
    Json,
    Gzip,
    Proxy,
    Tower,
    /// tonic's unary call, with messages of `upload` and `body` bytes.
    Grpc,
    /// A cookie store holds `stored_cookies`, and each response sets a fifth of them again.
    Cookies,
    /// A form with two text fields and a file of `upload` bytes.
    Multipart,
    /// A `get` of `object_store`'s HTTP store.
    ObjectStore,
    /// The measured process is an axum reverse proxy, which another process calls.
    Gateway,
}

impl Workload {
    pub const PLAIN: Workload = Workload {
        origin: OriginKind::Spinning,
        pace: Pace::Closed,
        contention: Contention::None,
        in_flight: 64,
        connections: None,
        routes: 1,
        endpoints: None,
        shards: 1,
        tls: false,
        http2: false,
        literal_headers: false,
        feature: Feature::None,
        upload: 0,
        request_headers: 0,
        cookie: 0,
        stored_cookies: 0,
        query: 0,
        body: 128,
        mixed: false,
        response_headers: 7,
        chunks: 0,
        packets: 1,
        delay: Duration::ZERO,
        close: false,
        worker_nice: 0,
    };

    /// What the origin and the clients offer by ALPN.
    pub fn alpn_protocols(&self) -> Vec<Vec<u8>> {
        if self.http2 { vec![b"h2".to_vec()] } else { Vec::new() }
    }

    /// The body sizes on offer. A request's path is an index into them.
    pub fn sizes(&self) -> Vec<usize> {
        let sizes = (0..if self.mixed { 8 } else { 1 }).map(|index| self.body >> (2 * index));
        sizes.chain((self.bulk_download_count() > 0).then_some(BULK_SIZE)).collect()
    }

    pub fn bulk_download_count(&self) -> usize {
        if let Contention::BulkDownloads(count) = self.contention { count } else { 0 }
    }

    /// If so, the client may also run on the origin's core, and ringfetch has its default settings.
    pub fn has_cpu_contention(&self) -> bool {
        matches!(self.contention, Contention::SpinningThreads(_) | Contention::BusyTasks(_))
    }
}

/// A workload, and the running origin that serves it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Job {
    pub workload: Workload,
    pub ports: Vec<u16>,
    /// The PEM file of the root that signed the origin's certificate.
    pub root: PathBuf,
}

impl Job {
    pub fn url(&self, route: usize, size_index: usize) -> String {
        let scheme = if self.workload.tls { "https" } else { "http" };
        let host = if self.workload.endpoints.is_some() { HOST_NAME } else { "127.0.0.1" };
        let url = format!("{scheme}://{host}:{}/{size_index}", self.ports[route]);
        match self.workload.query {
            0 => url,
            bytes => format!("{url}?{}", "key=val&".repeat(bytes / 8)),
        }
    }
}
