//! A connection that has left HTTP, from the 101 to each way of reading and writing it.

use std::fmt;
use std::future::poll_fn;
use std::io::{self, Read, Write};
use std::pin::Pin;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes};
use futures_lite::{AsyncRead, AsyncWrite};
use http::{Extensions, StatusCode};

use super::{Call, block_on};
use crate::channel::BodyFrame;
use crate::engine::Command;
use crate::message::Exchange;
use crate::request::UpgradeOutput;
use crate::shard::tasks;
use crate::{Error, ErrorKind, Response, Result, StreamingResponse};

/// The most that one write takes, which bounds how far it can overfill the pipe.
const MAX_WRITE_SIZE: usize = 256 << 10;

/// The byte stream of a connection after `101 Switching Protocols`, such as a WebSocket.
///
/// A request asks for one with the headers `Connection: upgrade` and `Upgrade`, and
/// [`Response::upgrade`] takes it. It implements the [`AsyncRead`] and [`AsyncWrite`] of the `futures`
/// crates and, for plain threads, [`Read`] and [`Write`]. One thread may read through `&Upgraded`
/// while another writes. For tokio's traits, call `compat()` of `tokio_util::compat`.
///
/// ```no_run
/// use std::io::{Read, Write};
///
/// let client = ringfetch::Client::new()?;
/// let request = client.get("http://localhost/echo").header("connection", "upgrade");
/// let mut stream = request.header("upgrade", "echo").send_blocking()?.upgrade()?;
/// stream.write_all(b"hello")?;
/// stream.shutdown_write()?;
/// let mut reply = String::new();
/// stream.read_to_string(&mut reply)?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
///
/// Each direction buffers about 1 MiB, and then applies backpressure. A flush waits until the kernel
/// has the bytes. `poll_close` and [`shutdown_write`](Self::shutdown_write) close only the sending
/// direction, and writing continues to work after the peer has closed its own.
///
/// It counts as one request against the client's limits until it is dropped or fails. The request's
/// `timeout` covers only the handshake. A `read_timeout` or `max_lease` applies if it is set.
///
/// # Cancel safety
///
/// A poll that returns `Pending` reads or writes nothing. Dropping the stream closes the connection.
/// Bytes that were not flushed get 5 seconds to be sent, and then the connection is reset.
pub struct Upgraded(Box<Mutex<Halves>>);

/// The lock is held only for one poll, and no shard's engine takes it.
struct Halves {
    call: Call,
    unread: Bytes,
    /// How the input has ended, once it has.
    read_result: Option<Result<()>>,
    output: Arc<UpgradeOutput>,
    written_frame_count: u64,
    is_write_closed: bool,
}

/// The extension in which a response carries its connection.
#[derive(Clone)]
struct PendingUpgrade(Arc<Mutex<Option<Upgraded>>>);

impl Upgraded {
    /// Takes the connection from a response that has been converted, as by the tower `Service`.
    ///
    /// # Errors
    ///
    /// As for [`Response::upgrade`].
    pub fn take_from<B>(response: &mut http::Response<B>) -> Result<Self> {
        Self::take_from_parts(response.status(), response.extensions_mut())
    }

    /// Sends what has been written, and closes the sending direction. This blocks, and is the
    /// counterpart of `poll_close`.
    ///
    /// # Errors
    ///
    /// If the connection has failed; or on a shard, which must not block.
    pub fn shutdown_write(&self) -> io::Result<()> {
        self.wait_for(|halves, context| halves.poll_close(context))
    }

    /// If `exchange` has been upgraded, moves the shard's request from `call` into `context`.
    #[inline(never)]
    pub(super) fn attach(call: &mut Call, exchange: &mut Exchange, context: &mut Extensions) {
        let Some(output) = exchange.context.remove() else { return };
        let mut owner = call.create_sibling();
        call.swap_attempt(&mut owner);
        let halves = Halves {
            call: owner,
            unread: Bytes::new(),
            read_result: None,
            output,
            written_frame_count: 0,
            is_write_closed: false,
        };
        context.insert(PendingUpgrade(Mutex::new(Some(Self(Mutex::new(halves).into()))).into()));
    }

    fn take_from_parts(status: StatusCode, extensions: &mut Extensions) -> Result<Self> {
        if status != StatusCode::SWITCHING_PROTOCOLS {
            let message =
                format!("the server did not upgrade the connection: it answered {status}");
            let mut error = Error::new(ErrorKind::Status, message).with_sent(true);
            error.0.status = Some(status);
            return Err(error);
        }
        let upgraded = extensions.remove().and_then(|PendingUpgrade(own)| lock(&own).take());
        upgraded.ok_or_else(|| {
            Error::new(ErrorKind::Usage, "the response's extensions hold no upgraded connection")
        })
    }

    fn wait_for<T>(
        &self,
        mut poll: impl FnMut(&mut Halves, &mut Context<'_>) -> Poll<io::Result<T>>,
    ) -> io::Result<T> {
        block_on("I/O on an upgraded connection", poll_fn(|cx| poll(&mut lock(&self.0), cx)))?
    }
}

impl Response {
    /// The connection of a `101 Switching Protocols`. Dropping the response instead closes it.
    ///
    /// # Errors
    ///
    /// Of kind [`ErrorKind::Status`] for any other status.
    pub fn upgrade(mut self) -> Result<Upgraded> {
        Upgraded::take_from_parts(self.status(), self.extensions_mut()).map_err(|e| self.blame(e))
    }
}

impl StreamingResponse {
    /// As [`Response::upgrade`].
    ///
    /// # Errors
    ///
    /// Of kind [`ErrorKind::Status`] for a status other than 101.
    pub fn upgrade(self) -> Result<Upgraded> {
        self.into_body().head.upgrade()
    }
}

impl Halves {
    fn poll_read(&mut self, context: &mut Context<'_>, into: &mut [u8]) -> Poll<io::Result<usize>> {
        while self.unread.is_empty() && !into.is_empty() {
            if let Some(result) = &self.read_result {
                result.clone().map_err(convert_error)?;
                break;
            }
            match ready!(self.call.poll_download(context)) {
                BodyFrame::Data(data) => self.unread = data,
                BodyFrame::End(_) => self.read_result = Some(Ok(())),
                BodyFrame::Failed(error) => self.read_result = Some(Err(error)),
            }
        }
        let length = self.unread.len().min(into.len());
        self.unread.copy_to_slice(&mut into[..length]);
        Poll::Ready(Ok(length))
    }

    fn poll_write(&mut self, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        if self.is_write_closed {
            let message = "the sending direction of the upgraded connection has been closed";
            return Poll::Ready(Err(io::Error::new(io::ErrorKind::BrokenPipe, message)));
        }
        ready!(self.poll_output(context, |output| {
            output.get_error().is_none() && !output.pipe.is_full()
        }))?;
        let bytes = &bytes[..bytes.len().min(MAX_WRITE_SIZE)];
        if !bytes.is_empty() {
            self.push_frame(BodyFrame::Data(Bytes::copy_from_slice(bytes)));
        }
        Poll::Ready(Ok(bytes.len()))
    }

    fn poll_flush(&mut self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        let count = self.written_frame_count;
        self.poll_output(context, |output| output.get_sent_count() == count)
    }

    fn poll_close(&mut self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        if !std::mem::replace(&mut self.is_write_closed, true) {
            self.push_frame(BodyFrame::End(None));
        }
        self.poll_flush(context)
    }

    /// Waits until `is_ready` holds, or else the output has failed.
    fn poll_output(
        &mut self,
        context: &mut Context<'_>,
        is_ready: impl Fn(&UpgradeOutput) -> bool,
    ) -> Poll<io::Result<()>> {
        if is_ready(&self.output) {
            return Poll::Ready(Ok(()));
        }
        // A streamed body that the server did not wait for is sent first.
        self.call.poll_upload(context);
        self.call.shared().process.check()?;
        self.output.pipe.register_caller(context);
        match self.output.get_error() {
            _ if is_ready(&self.output) => Poll::Ready(Ok(())),
            Some(error) => Poll::Ready(Err(convert_error(error.clone()))),
            None => Poll::Pending,
        }
    }

    fn push_frame(&mut self, frame: BodyFrame) {
        self.written_frame_count += 1;
        if self.output.pipe.push(frame) && self.output.pipe.take_waiting_shard() {
            tasks::send_command(self.call.mailbox(), Command::Resume(self.call.slot().clone()));
        }
    }
}

/// The call would not cancel the request after the end of the input.
impl Drop for Halves {
    fn drop(&mut self) {
        if self.call.slot().cancel() {
            tasks::send_command(self.call.mailbox(), Command::Cancel(self.call.slot().clone()));
        }
    }
}

/// Keeps the kind of a socket's error, by which a WebSocket library tells a reset from a fault.
fn convert_error(error: Error) -> io::Error {
    match error.downcast_cause().map(io::Error::kind) {
        Some(kind) => io::Error::new(kind, error),
        None => error.into(),
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl AsyncRead for Upgraded {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        into: &mut [u8],
    ) -> Poll<io::Result<usize>> {
        lock(&self.0).poll_read(context, into)
    }
}

impl AsyncWrite for Upgraded {
    fn poll_write(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        lock(&self.0).poll_write(context, bytes)
    }

    fn poll_flush(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        lock(&self.0).poll_flush(context)
    }

    fn poll_close(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        lock(&self.0).poll_close(context)
    }
}

macro_rules! impl_blocking_io {
    ($($type:ty),*) => {$(
        impl Read for $type {
            fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
                self.wait_for(|halves, context| halves.poll_read(context, into))
            }
        }

        impl Write for $type {
            fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
                self.wait_for(|halves, context| halves.poll_write(context, bytes))
            }

            fn flush(&mut self) -> io::Result<()> {
                self.wait_for(Halves::poll_flush)
            }
        }
    )*};
}
impl_blocking_io!(Upgraded, &Upgraded);

impl fmt::Debug for Upgraded {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Upgraded").finish_non_exhaustive()
    }
}
