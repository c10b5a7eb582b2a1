//! A [`Body`] from an `AsyncRead` or an `http_body::Body`, and as the latter.

use std::any::Any;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::{io, mem};

use bytes::{Buf, Bytes};
use futures_lite::{AsyncRead, stream};
use http_body::{Frame, SizeHint};

use super::{Body, Source};
use crate::{Error, ErrorKind, Result};

const READ_SIZE: usize = 64 << 10;

impl Body {
    /// A body from the `AsyncRead` of the `futures` crates, which is polled as a
    /// [`stream`](Self::stream) is.
    pub fn async_reader(reader: impl AsyncRead + Send + 'static) -> Self {
        let (mut reader, mut buffer) = (Box::pin(reader), vec![0; READ_SIZE]);
        Self::stream(stream::poll_fn(move |cx| {
            Poll::Ready(match ready!(reader.as_mut().poll_read(cx, &mut buffer)) {
                Ok(0) => None,
                Ok(len) => Some(Ok(Bytes::copy_from_slice(&buffer[..len]))),
                Err(error) if error.kind() == io::ErrorKind::Interrupted => Some(Ok(Bytes::new())),
                Err(error) => Some(Err(error)),
            })
        }))
    }

    /// A body from an [`http_body::Body`], such as one that axum or hyper is receiving. It keeps its
    /// length if that is known. Its trailers are sent; if the length is known, they must be declared
    /// in a `Trailer` header, or the request fails.
    pub fn wrap<B>(mut body: B) -> Self
    where
        B: http_body::Body + Send + 'static,
        B::Error: Into<Box<dyn std::error::Error + Send + Sync>>,
    {
        // Bytes that stay bytes can be sent again, after a redirect or on a new connection.
        if let Some(own) = (&mut body as &mut dyn Any).downcast_mut::<Self>() {
            return mem::take(own);
        }
        if body.is_end_stream() {
            return Self::default();
        }
        let (length, mut body) = (body.size_hint().exact(), Box::pin(body));
        let convert =
            |frame: Frame<B::Data>| frame.map_data(|mut data| data.copy_to_bytes(data.remaining()));
        let frames = stream::poll_fn(move |cx| {
            body.as_mut().poll_frame(cx).map_ok(convert).map_err(Into::into)
        });
        length.into_iter().fold(Self::from_frames(Box::pin(frames)), Self::with_length)
    }
}

/// A body from a [`reader`](Body::reader) or a file would block, and gives an error instead.
impl http_body::Body for Body {
    type Data = Bytes;
    type Error = Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>>>> {
        let Some(streamed) = &mut self.source else {
            let bytes = mem::take(&mut self.bytes);
            return Poll::Ready((!bytes.is_empty()).then(|| Ok(Frame::data(bytes))));
        };
        if matches!(streamed.source, Source::Sequence(_)) && !streamed.source.has_reader() {
            let sequence = mem::replace(&mut streamed.source, Source::Sequence(Vec::new()));
            streamed.source = Source::Stream(sequence.into_frames(&|frames| frames).into());
        }
        let Source::Stream(frames) = &mut streamed.source else {
            let message = "a body from a blocking reader can be sent, but not polled";
            return Poll::Ready(Some(Err(Error::new(ErrorKind::Usage, message))));
        };
        let frame = ready!(frames.get_mut().as_mut().poll_next(cx)).map(|frame| {
            let frame = frame.map_err(Error::body_failed)?;
            let length = frame.data_ref().map_or(0, Bytes::len) as u64;
            streamed.length = streamed.length.map(|left| left.saturating_sub(length));
            Ok(frame)
        });
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.as_bytes().is_some_and(<[u8]>::is_empty)
    }

    fn size_hint(&self) -> SizeHint {
        self.length().map(SizeHint::with_exact).unwrap_or_default()
    }
}
