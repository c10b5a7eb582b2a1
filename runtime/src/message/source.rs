//! Where a streamed body comes from, and reading it as frames.

use std::io::{self, Read};
use std::pin::Pin;
use std::task::{Poll, ready};

use bytes::Bytes;
use futures_lite::{Stream, StreamExt, stream};
use http_body::Frame;
use sync_wrapper::SyncWrapper;

use super::{Body, FileRange};
use crate::error::BoxError;

const READ_SIZE: usize = 128 << 10;

pub(crate) type FrameStream = Pin<Box<dyn Stream<Item = Result<Frame<Bytes>, BoxError>> + Send>>;

pub(crate) enum Source {
    Stream(SyncWrapper<FrameStream>),
    Reader(SyncWrapper<Box<dyn Read + Send>>),
    File(FileRange),
    Sequence(Vec<Body>),
}

impl Source {
    /// A copy, unless the source can be read only once.
    pub(crate) fn try_clone(&self) -> Option<Self> {
        match self {
            Self::Stream(_) | Self::Reader(_) => None,
            Self::File(file) => Some(Self::File(file.clone())),
            Self::Sequence(parts) => {
                parts.iter().map(Body::try_clone).collect::<Option<_>>().map(Self::Sequence)
            }
        }
    }

    /// Whether reading any part of it blocks.
    pub(crate) fn has_reader(&self) -> bool {
        self.has_part(|source| matches!(source, Self::Reader(_) | Self::File(_)))
    }

    /// Whether any part of it must be polled by the caller, whose runtime it may depend on.
    pub(crate) fn has_stream(&self) -> bool {
        self.has_part(|source| matches!(source, Self::Stream(_)))
    }

    /// `adapt_blocking` is given the frames of each part that blocks when it is polled.
    pub(crate) fn into_frames(
        self,
        adapt_blocking: &dyn Fn(FrameStream) -> FrameStream,
    ) -> FrameStream {
        match self {
            Self::Stream(frames) => frames.into_inner(),
            Self::Reader(reader) => adapt_blocking(read_frames(reader.into_inner())),
            Self::File(file) => adapt_blocking(read_frames(file)),
            Self::Sequence(parts) => {
                let open_part = |part: Body| match part.source {
                    Some(own) => check_part(own.source.into_frames(adapt_blocking), own.length),
                    None => Box::pin(stream::once(Ok(Frame::data(part.bytes)))),
                };
                let parts: Vec<FrameStream> = parts.into_iter().map(open_part).collect();
                Box::pin(stream::iter(parts).flatten())
            }
        }
    }

    fn has_part(&self, predicate: fn(&Self) -> bool) -> bool {
        let Self::Sequence(parts) = self else { return predicate(self) };
        parts.iter().flat_map(|part| &part.source).any(|part| part.source.has_part(predicate))
    }
}

/// Holds a part of a sequence to its own declared length, and drops its trailers.
fn check_part(mut frames: FrameStream, declared_length: Option<u64>) -> FrameStream {
    let mut length = 0;
    Box::pin(stream::poll_fn(move |context| {
        let frame = ready!(frames.poll_next(context)).transpose()?;
        let data = frame.map(|frame| frame.into_data().unwrap_or_default());
        length += data.as_ref().map_or(0, Bytes::len) as u64;
        Poll::Ready(match declared_length {
            Some(declared) if length > declared || (data.is_none() && length < declared) => {
                let cause = format!("a part declares {declared} bytes, but gave {length}");
                Some(Err(cause.into()))
            }
            _ => data.map(|data| Ok(Frame::data(data))),
        })
    }))
}

fn read_frames(mut reader: impl Read + Send + 'static) -> FrameStream {
    let mut buffer = Vec::new();
    let pieces = std::iter::from_fn(move || {
        buffer.resize(READ_SIZE, 0);
        match reader.read(&mut buffer) {
            Ok(0) => None,
            Ok(READ_SIZE) => Some(Ok(std::mem::take(&mut buffer).into())),
            Ok(len) => Some(Ok(Bytes::copy_from_slice(&buffer[..len]))),
            Err(error) if error.kind() == io::ErrorKind::Interrupted => Some(Ok(Bytes::new())),
            Err(error) => Some(Err(error.into())),
        }
    });
    Box::pin(stream::iter(pieces.map(|piece| piece.map(Frame::data))))
}
