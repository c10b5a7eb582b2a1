//! A request's body, in a form that can be sent to one URL after another.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use anyhow::{Context, Result};
use bytes::Bytes;
use futures_lite::future::block_on;
use http_body_util::BodyExt;
use hyper::body::Body as _;
use ringfetch::Body;

use crate::input;

/// A larger file is streamed. Anything else is read into memory, since a pipe can be read only once
/// and a file under `/proc` or `/sys` misstates its length.
const MAX_BUFFERED_FILE_BYTES: u64 = 1 << 20;

/// How a large file becomes a body.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum FileMode {
    Buffered,
    Streamed,
}

impl FileMode {
    /// A replayable body with the content of a file, or of standard input for `-`.
    pub(super) fn open_body(self, path: &Path) -> Result<Body> {
        let is_large = path.metadata().is_ok_and(|file| file.len() > MAX_BUFFERED_FILE_BYTES);
        match self == Self::Streamed && is_large && path != "-" && path.is_file() {
            true => open_file(path).map(Body::from),
            false => input::bytes(path).map(Body::from),
        }
    }
}

fn open_file(path: &Path) -> Result<File> {
    File::open(path).with_context(|| format!("cannot read {}", path.display()))
}

#[derive(Clone)]
pub(crate) struct Payload(Source);

#[derive(Clone)]
enum Source {
    Replayable(Arc<Body>),
    Pipe(PipeReader),
}

impl Payload {
    /// `body` must consist of bytes and regular files.
    pub(super) fn new(body: impl Into<Body>) -> Self {
        Self(Source::Replayable(Arc::new(body.into())))
    }

    /// As [`FileMode::open_body`], but standard input or a pipe can be streamed, once.
    pub(super) fn open_upload(path: &Path, mode: FileMode) -> Result<Self> {
        let file = match mode {
            FileMode::Streamed if path == "-" => None,
            FileMode::Streamed if !path.is_file() && !path.is_dir() => Some(open_file(path)?),
            _ => return mode.open_body(path).map(Self::new),
        };
        let state = PipeState { file, is_started: false.into(), byte_count: 0.into() };
        Ok(Self(Source::Pipe(PipeReader(Arc::new(state)))))
    }

    pub(super) fn get_length(&self) -> Option<u64> {
        match &self.0 {
            Source::Replayable(body) => body.size_hint().exact(),
            Source::Pipe(_) => None,
        }
    }

    /// The length, or for a pipe the bytes that have been read.
    pub(crate) fn count_sent_bytes(&self) -> u64 {
        match &self.0 {
            Source::Replayable(_) => self.get_length().unwrap_or_default(),
            Source::Pipe(reader) => reader.0.byte_count.load(Relaxed),
        }
    }

    /// Whether [`create_body`](Self::create_body) would still give the whole body.
    pub(crate) fn can_replay(&self) -> bool {
        !matches!(&self.0, Source::Pipe(reader) if reader.0.is_started.load(Relaxed))
    }

    pub(crate) fn create_body(&self) -> Body {
        match &self.0 {
            Source::Replayable(body) => body.try_clone().expect("bytes and files can be cloned"),
            Source::Pipe(reader) => Body::reader(reader.clone()),
        }
    }

    /// The whole body in memory. It fails if a file is streamed.
    pub(crate) fn read_all(&self) -> Result<Bytes> {
        Ok(block_on(self.create_body().collect())?.to_bytes())
    }
}

#[derive(Clone)]
struct PipeReader(Arc<PipeState>);

struct PipeState {
    /// `None` for standard input.
    file: Option<File>,
    is_started: AtomicBool,
    byte_count: AtomicU64,
}

impl Read for PipeReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.is_started.store(true, Relaxed);
        let length = match self.0.file.as_ref() {
            Some(mut file) => file.read(buffer)?,
            None => io::stdin().read(buffer)?,
        };
        self.0.byte_count.fetch_add(length as u64, Relaxed);
        Ok(length)
    }
}
