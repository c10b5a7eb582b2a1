//! The built-in origin: a server on hyper, which needs no io_uring. It speaks HTTP/1.1 and HTTP/2
//! on one port: by ALPN with TLS, and to clients with prior knowledge without.
//!
//! Each request chooses its reply in its query string, whatever its path and method:
//!
//! | Key | Meaning | Default |
//! |---|---|---|
//! | `delay` | how long to wait before the head, as `5ms` | none |
//! | `size` | the body's length, as `4096` or `32MiB` | 128 |
//! | `status` | the status code | 200 |
//! | `chunk` | send the body chunked, in pieces of this size | one `Content-Length` |
//!
//! ```
//! use ringfetch_bench::origin::{Options, Origin};
//!
//! let origin = Origin::start(Options::default())?;
//! let response = ringfetch::Client::builder().no_proxy().build()?.get(origin.url("/?size=1KiB")).send_blocking()?;
//! assert_eq!(response.body().len(), 1024);
//! # anyhow::Ok(())
//! ```

mod identity;
mod reply;
mod shop;

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::runtime::Handle;
use tokio::sync::oneshot;
use tokio_rustls::TlsAcceptor;

pub use identity::Identity;
pub(crate) use reply::Application;

/// A load run dials all its connections at once. The kernel lowers this to `net.core.somaxconn`.
const BACKLOG: u32 = 65_535;
const MAX_THREADS: usize = 1024;
/// Accepting fails while descriptors are used up, and would otherwise spin.
const ACCEPT_PAUSE: Duration = Duration::from_millis(10);

/// How an [`Origin`] listens. The default is one thread of plain HTTP on a free loopback port.
#[derive(Debug)]
pub struct Options {
    /// The address to listen on. Port 0 takes a free one.
    pub listen: SocketAddr,
    /// The certificate to serve HTTPS with, or none for plain HTTP.
    pub tls: Option<Identity>,
    /// The number of serving threads. They inherit the affinity of the thread that starts them.
    pub threads: usize,
}

impl Default for Options {
    fn default() -> Self {
        Self { listen: (Ipv4Addr::LOCALHOST, 0).into(), tls: None, threads: 1 }
    }
}

/// A running origin, which stops when it is dropped.
#[derive(Debug)]
pub struct Origin {
    address: SocketAddr,
    scheme: &'static str,
    accepted: Arc<AtomicU64>,
    runtimes: Vec<Handle>,
    /// Dropping one ends its thread.
    _threads: Vec<oneshot::Sender<()>>,
}

impl Origin {
    /// Starts to serve on threads of its own.
    pub fn start(options: Options) -> Result<Self> {
        Self::start_application(options, Application::QueryString)
    }

    pub(crate) fn start_application(options: Options, application: Application) -> Result<Self> {
        ensure!(
            (1..=MAX_THREADS).contains(&options.threads),
            "--threads is {}, and must be from 1 to {MAX_THREADS}",
            options.threads
        );
        let tls = options.tls.as_ref().map(Identity::acceptor).transpose()?;
        let threads: io::Result<_> = (0..options.threads).map(|_| start_thread()).collect();
        let (runtimes, _threads): (Vec<_>, _) =
            threads.context("cannot start the origin's threads")?;
        let listener = {
            let _inside = runtimes[0].enter();
            listen(options.listen)
                .with_context(|| format!("cannot listen on {}", options.listen))?
        };
        let address = listener.local_addr()?;
        let scheme = if tls.is_some() { "https" } else { "http" };
        let accepted = Arc::new(AtomicU64::new(0));
        runtimes[0].spawn(accept(listener, runtimes.clone(), tls, application, accepted.clone()));
        Ok(Self { address, scheme, accepted, runtimes, _threads })
    }

    /// The address that it listens on.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// The URL of a path and query, such as `/?delay=1ms`.
    pub fn url(&self, path_and_query: &str) -> String {
        format!("{}://{}{path_and_query}", self.scheme, self.address)
    }

    /// Stops all serving for `duration`, as a long garbage collection would.
    pub(crate) fn block_threads(&self, duration: Duration) {
        for runtime in &self.runtimes {
            runtime.spawn(async move { std::thread::sleep(duration) });
        }
    }

    /// How many connections it has accepted so far.
    pub fn connections(&self) -> u64 {
        self.accepted.load(Ordering::Relaxed)
    }
}

/// A runtime for each thread serves its connections in turn. tokio's shared scheduler neglects
/// those beyond 256 ready ones, which gave 1,024 connections a tail of the origin's own making.
fn start_thread() -> io::Result<(Handle, oneshot::Sender<()>)> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let (handle, (stop, stopped)) = (runtime.handle().clone(), oneshot::channel());
    std::thread::Builder::new()
        .name("origin".to_owned())
        .spawn(move || runtime.block_on(stopped))?;
    Ok((handle, stop))
}

fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4()? } else { TcpSocket::new_v6()? };
    socket.set_reuseaddr(true)?;
    // Accepted sockets inherit it.
    socket.set_nodelay(true)?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

async fn accept(
    listener: TcpListener,
    runtimes: Vec<Handle>,
    tls: Option<TlsAcceptor>,
    application: Application,
    accepted: Arc<AtomicU64>,
) {
    for runtime in runtimes.iter().cycle() {
        let Ok(stream) = listener.accept().await.and_then(|(stream, _)| stream.into_std()) else {
            tokio::time::sleep(ACCEPT_PAUSE).await;
            continue;
        };
        accepted.fetch_add(1, Ordering::Relaxed);
        runtime.spawn(adopt(stream, tls.clone(), application));
    }
}

async fn adopt(
    stream: std::net::TcpStream,
    tls: Option<TlsAcceptor>,
    application: Application,
) -> io::Result<()> {
    let stream = TcpStream::from_std(stream)?;
    match tls {
        Some(tls) => serve(tls.accept(stream).await?, application).await,
        None => serve(stream, application).await,
    }
    Ok(())
}

async fn serve(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    application: Application,
) {
    let mut builder = auto::Builder::new(TokioExecutor::new());
    // `load --streams` and its timeouts decide the number of streams and resets.
    builder.http2().max_concurrent_streams(None).max_pending_accept_reset_streams(usize::MAX);
    // A client that hangs up or talks nonsense ends only its own connection.
    let _ = builder
        .serve_connection(
            TokioIo::new(stream),
            service_fn(|request| reply::to(request, application)),
        )
        .await;
}
