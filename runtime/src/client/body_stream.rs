//! A streamed body, from its pipe through any decoder to each way of reading it.

use std::future::poll_fn;
use std::io::{self, Read};
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::{fmt, mem};

use bytes::{Buf, Bytes};
use futures_lite::{AsyncRead, Stream};
use http::HeaderMap;
use http_body::{Frame, SizeHint};

use super::{Call, block_on};
use crate::channel::BodyFrame;
use crate::decompress::Decoder;
use crate::message::take_decoder;
use crate::{Body, Error, Response, Result};

/// A response's body, which arrives only as fast as it is read.
///
/// It is a [`Stream`] of pieces, an [`AsyncRead`], an [`http_body::Body`] and, for plain threads, a
/// [`Read`]. A body that stops short ends in an error, through each of them.
///
/// # Cancel safety
///
/// A poll that returns `Pending` consumes nothing, so `next()`, `read()` and `frame()` are cancel safe.
/// Dropping the stream cancels the rest of the body.
pub struct BodyStream {
    pub(super) head: Response,
    /// Taken from the pipe, or delivered with the head, and not yet read.
    unread: Bytes,
    remaining: Option<u64>,
    pub(super) decoder: Option<Box<Decoder>>,
    state: State,
}

enum State {
    Arriving(Call),
    /// The user has built the response, with this body.
    Provided(Body),
    Complete,
    Failed(Error),
}

impl BodyStream {
    pub(super) fn new(mut head: Response, call: Call) -> Self {
        let mut decoder = take_decoder(&mut head);
        let parts = &mut head.exchange.response;
        let mut unread = parts.bytes.take_bytes();
        parts.bytes = unread.split_to(parts.head_len).to_vec().into();
        if let Some(decoder) = &mut decoder {
            decoder.push(mem::take(&mut unread));
        }
        let state = if call.is_downloading() { State::Arriving(call) } else { State::Complete };
        Self { remaining: parts.declared_len, head, unread, decoder, state }
    }

    pub(super) fn from_body(mut head: Response, body: Body) -> Self {
        let remaining = body.length();
        head.exchange.response.declared_len = remaining;
        Self { head, unread: Bytes::new(), remaining, decoder: None, state: State::Provided(body) }
    }

    /// The fields that followed a chunked body, once it has been read to its end.
    pub fn trailers(&self) -> Option<&HeaderMap> {
        self.head.trailers()
    }

    /// Fills `unread`, which stays empty only at the end of the body.
    fn poll_fill(&mut self, cx: &mut Context<'_>) -> Poll<Result<()>> {
        while self.unread.is_empty() {
            match ready!(self.poll_decode(cx)) {
                Ok(true) => continue,
                Ok(false) => {}
                Err(error) => self.fail(error),
            }
            let frame = match &mut self.state {
                State::Arriving(call) => ready!(call.poll_download(cx)),
                State::Provided(body) => ready!(poll_provided(body, cx)),
                State::Failed(error) => return Poll::Ready(Err(error.clone())),
                State::Complete => break,
            };
            match frame {
                BodyFrame::Data(data) => match &mut self.decoder {
                    Some(decoder) => decoder.push(data),
                    None => self.unread = data,
                },
                BodyFrame::End(trailers) => {
                    self.head.exchange.response.trailers = trailers;
                    self.state = State::Complete;
                }
                BodyFrame::Failed(error) => self.fail(error),
            }
        }
        Poll::Ready(Ok(()))
    }

    /// Decodes some of what has arrived into `unread`, and says whether there was any.
    fn poll_decode(&mut self, cx: &mut Context<'_>) -> Poll<Result<bool>> {
        let Some(decoder) = &mut self.decoder else { return Poll::Ready(Ok(false)) };
        let mut decoded = Vec::new();
        let stepped = ready!(decoder.poll_step(cx, &mut decoded))?;
        if !stepped && matches!(self.state, State::Complete) {
            decoder.finish()?;
        }
        decoded.shrink_to(decoded.len() * 2);
        self.unread = decoded.into();
        Poll::Ready(Ok(stepped))
    }

    fn fail(&mut self, error: Error) {
        if let State::Arriving(call) = &self.state {
            call.trace.record_error(&error);
        }
        (self.state, self.decoder) = (State::Failed(self.head.blame(error)), None);
    }

    pub(super) fn poll_piece(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<Bytes>>> {
        ready!(self.poll_fill(cx))?;
        self.count(self.unread.len());
        Poll::Ready(Ok(Some(mem::take(&mut self.unread)).filter(|piece| !piece.is_empty())))
    }

    fn count(&mut self, read: usize) {
        self.remaining = self.remaining.map(|remaining| remaining.saturating_sub(read as u64));
    }
}

#[cold]
fn poll_provided(body: &mut Body, context: &mut Context<'_>) -> Poll<BodyFrame> {
    Poll::Ready(match ready!(http_body::Body::poll_frame(Pin::new(body), context)) {
        None => BodyFrame::End(None),
        Some(Ok(frame)) => match frame.into_data() {
            Ok(data) => BodyFrame::Data(data),
            Err(frame) => BodyFrame::End(frame.into_trailers().ok().map(Box::new)),
        },
        Some(Err(error)) => BodyFrame::Failed(error.downcast_cause().cloned().unwrap_or(error)),
    })
}

/// Makes a response's body without a server, as for a mock `Service`. See
/// [`StreamingResponse`](crate::StreamingResponse#in-tests).
impl From<Body> for BodyStream {
    fn from(body: Body) -> Self {
        Self::from_body(http::Response::new(Bytes::new()).into(), body)
    }
}

impl Stream for BodyStream {
    type Item = Result<Bytes>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        // A stream gives its error once and then ends. A reader gives it for every read.
        if matches!(self.state, State::Failed(_)) {
            return Poll::Ready(None);
        }
        self.poll_piece(cx).map(Result::transpose)
    }
}

impl AsyncRead for BodyStream {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        into: &mut [u8],
    ) -> Poll<io::Result<usize>> {
        ready!(self.poll_fill(cx))?;
        let len = into.len().min(self.unread.len());
        self.unread.copy_to_slice(&mut into[..len]);
        self.count(len);
        Poll::Ready(Ok(len))
    }
}

impl Read for BodyStream {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        block_on("reading a body", poll_fn(|cx| Pin::new(&mut *self).poll_read(cx, into)))?
    }
}

impl http_body::Body for BodyStream {
    type Data = Bytes;
    type Error = Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>>>> {
        Poll::Ready(match ready!(self.as_mut().poll_next(cx)) {
            Some(piece) => Some(piece.map(Frame::data)),
            None => {
                self.head.exchange.response.trailers.take().map(|map| Ok(Frame::trailers(*map)))
            }
        })
    }

    fn is_end_stream(&self) -> bool {
        matches!(self.state, State::Complete)
            && self.unread.is_empty()
            && self.decoder.is_none()
            && self.trailers().is_none()
    }

    fn size_hint(&self) -> SizeHint {
        self.remaining.map(SizeHint::with_exact).unwrap_or_default()
    }
}

impl fmt::Debug for BodyStream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("BodyStream").field("head", &self.head).finish_non_exhaustive()
    }
}

/// Passes a download on as an upload.
impl From<BodyStream> for Body {
    fn from(body: BodyStream) -> Self {
        Self::wrap(body)
    }
}
