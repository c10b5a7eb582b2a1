use std::fmt;
use std::fs::{File, Metadata};
use std::io::{self, Read};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;

use bytes::Bytes;
use futures_lite::{Stream, StreamExt};
use http_body::Frame;
use sync_wrapper::SyncWrapper;

use super::{FileRange, FrameStream, Source};

/// Keeps the kind of `error`, and adds `path` to its message.
pub(crate) fn add_path(error: io::Error, path: &Path) -> io::Error {
    io::Error::new(error.kind(), format!("cannot read {}: {error}", path.display()))
}

/// A request's body: bytes, or a source that is read as fast as the server takes it.
///
/// Bytes and regular files are sent again for a retry or a redirect. Any other source is read once:
/// when reading has begun, its request is not retried, and a redirect that needs the body fails with
/// [`ErrorKind::Redirect`](crate::ErrorKind::Redirect). A source is sent chunked unless its length
/// is known.
///
/// ```no_run
/// use ringfetch::{Body, Client};
///
/// let request = Client::new()?.put("http://localhost/backup").body(Body::file("backup.tar")?);
/// request.send_blocking()?.error_for_status()?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Default)]
pub struct Body {
    pub(crate) bytes: Bytes,
    pub(crate) source: Option<Box<Streamed>>,
}

pub(crate) struct Streamed {
    pub(crate) source: Source,
    pub(crate) length: Option<u64>,
}

impl Body {
    /// A body from a stream, which is polled by whoever awaits the request or reads its response.
    #[doc(alias = "wrap_stream")]
    pub fn stream<S, B, E>(stream: S) -> Self
    where
        S: Stream<Item = Result<B, E>> + Send + 'static,
        B: Into<Bytes>,
        E: Into<Box<dyn std::error::Error + Send + Sync>>,
    {
        let frames = stream.map(|piece| Ok(Frame::data(piece.map_err(Into::into)?.into())));
        Self::from_frames(Box::pin(frames))
    }

    /// A body from a reader, which gets a thread of its own once the request has a connection.
    pub fn reader(reader: impl Read + Send + 'static) -> Self {
        Self::from_source(Source::Reader(SyncWrapper::new(Box::new(reader))))
    }

    /// A body from a file, with the length that the file has now. A file that misstates its length,
    /// as those in `/proc` and `/sys` do, is sent without one.
    ///
    /// # Errors
    ///
    /// If the file cannot be opened. The error names `path`.
    pub fn file(path: impl AsRef<Path>) -> io::Result<Self> {
        let path = path.as_ref();
        File::open(path).map(Self::from).map_err(|error| add_path(error, path))
    }

    /// A body of `parts`, one after another, without their trailers. It has a length if each part
    /// has one, and can be sent again if each part can.
    pub fn concat(parts: impl IntoIterator<Item = Self>) -> Self {
        let parts: Vec<_> = parts.into_iter().collect();
        let length = parts.iter().try_fold(0_u64, |sum, part| sum.checked_add(part.length()?));
        length.into_iter().fold(Self::from_source(Source::Sequence(parts)), Self::with_length)
    }

    /// Declares a source's length. If the source turns out longer or shorter, the request fails
    /// before the server has received a complete body. Bytes keep the length that they have.
    #[must_use]
    pub fn with_length(mut self, length: u64) -> Self {
        self.source.iter_mut().for_each(|streamed| streamed.length = Some(length));
        self
    }

    /// The bytes, unless the body comes from a source.
    pub fn as_bytes(&self) -> Option<&[u8]> {
        self.source.is_none().then_some(&self.bytes)
    }

    pub(crate) fn length(&self) -> Option<u64> {
        self.source.as_ref().map_or(Some(self.bytes.len() as u64), |streamed| streamed.length)
    }

    /// A copy, unless the body can be read only once.
    #[inline]
    pub fn try_clone(&self) -> Option<Self> {
        match self.source.as_deref() {
            None => Some(self.bytes.clone().into()),
            Some(Streamed { source, length }) => {
                let streamed = Streamed { source: source.try_clone()?, length: *length };
                Some(Self { bytes: Bytes::new(), source: Some(Box::new(streamed)) })
            }
        }
    }

    /// Converts a stream to bytes if it yields one data frame and its end without waiting.
    #[cfg(feature = "tower")]
    pub(crate) fn buffer_if_complete(mut self) -> Self {
        use std::task::{Context, Poll, Waker};

        use futures_lite::stream;

        let Some(Streamed { source: Source::Stream(frames), length }) = self.source.as_deref_mut()
        else {
            return self;
        };
        let (frames, cx) = (frames.get_mut(), &mut Context::from_waker(Waker::noop()));
        let Poll::Ready(first) = frames.poll_next(cx) else { return self };
        let Some(first) = first else {
            *frames = Box::pin(stream::empty());
            // The upload reports a body that is shorter than its declared length.
            return if length.unwrap_or(0) == 0 { Self::default() } else { self };
        };
        let data = first.as_ref().ok().and_then(Frame::data_ref);
        let data = data.filter(|data| length.is_none_or(|length| length == data.len() as u64));
        let second = match (data, data.map(|_| frames.poll_next(cx))) {
            (Some(data), Some(Poll::Ready(None))) => return data.clone().into(),
            (_, Some(Poll::Ready(second))) => second,
            _ => None,
        };
        let rest = std::mem::replace(frames, Box::pin(stream::empty()));
        *frames = Box::pin(stream::iter([first].into_iter().chain(second)).chain(rest));
        self
    }

    /// The buffers of a [`concat`](Self::concat) of bodies in memory, which a shard can send itself.
    pub(crate) fn get_buffers(&self) -> Option<impl Iterator<Item = &Bytes>> {
        let Streamed { source: Source::Sequence(parts), length } = self.source.as_deref()? else {
            return None;
        };
        let sum =
            parts.iter().map(|part| Some(part.as_bytes()?.len() as u64)).sum::<Option<u64>>()?;
        (*length == Some(sum)).then(|| parts.iter().map(|part| &part.bytes))
    }

    pub(super) fn from_frames(frames: FrameStream) -> Self {
        Self::from_source(Source::Stream(SyncWrapper::new(frames)))
    }

    fn from_source(source: Source) -> Self {
        let streamed = Streamed { source, length: None };
        Self { bytes: Bytes::new(), source: Some(Box::new(streamed)) }
    }
}

impl From<File> for Body {
    /// Sends the file from its current position.
    fn from(mut file: File) -> Self {
        let metadata = file.metadata().ok().filter(Metadata::is_file);
        let Some((metadata, position)) = metadata.zip(io::Seek::stream_position(&mut file).ok())
        else {
            return Self::reader(file);
        };
        let length =
            has_true_size(&file, &metadata).then(|| metadata.len().saturating_sub(position));
        let body = Self::from_source(Source::File(FileRange::new(file, position)));
        length.into_iter().fold(body, Self::with_length)
    }
}

/// Whatever they hold, files in `/proc` report a size of 0 and those in `/sys` of one page. They
/// have no blocks, and neither has a sparse file, whose last byte can be read without disk I/O.
fn has_true_size(file: &File, metadata: &Metadata) -> bool {
    match metadata.len().checked_sub(1) {
        Some(last_offset) => {
            metadata.blocks() > 0 || file.read_exact_at(&mut [0], last_offset).is_ok()
        }
        // On a pseudo file system, which has no blocks, a read can block or consume data.
        None => {
            rustix::fs::fstatfs(file).is_ok_and(|file_system| file_system.f_blocks > 0)
                && file.read_at(&mut [0], 0).is_ok_and(|length| length == 0)
        }
    }
}

macro_rules! from_bytes {
    ($($type:ty),*) => {$(
        impl From<$type> for Body {
            fn from(bytes: $type) -> Self {
                Self { bytes: bytes.into(), source: None }
            }
        }
    )*};
}
from_bytes!(Bytes, Vec<u8>, String, &'static str, &'static [u8]);

impl fmt::Debug for Body {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Body").field("length", &self.length()).finish_non_exhaustive()
    }
}
