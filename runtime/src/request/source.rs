//! A request's body as the shard reads it: from memory or a pipe, after `100 Continue` if that is
//! expected, and held to its declared length.

use std::mem;
use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use bytes::Bytes;
use ringfetch_pool::Time;

use crate::channel::{BodyFrame, Pipe};
use crate::protocol::{BodyChunk, BodyFraming};
use crate::{Body, Error, ErrorKind, Result};

/// How long `Expect: 100-continue` holds the body back, as in curl.
const CONTINUE_TIMEOUT: Duration = Duration::from_secs(1);
/// A body that a server's kernel takes whether or not the server reads it.
const MAX_SMALL_BODY: u64 = 16 << 10;

pub(super) struct BodySource {
    framing: BodyFraming,
    content: Content,
    state: SourceState,
}

enum Content {
    Empty,
    Memory(Bytes),
    Sequence(Box<BufferSequence>),
    Streamed(Box<StreamedBody>),
}

struct BufferSequence {
    buffers: Vec<Bytes>,
    next_index: usize,
}

struct StreamedBody {
    pipe: Arc<Pipe>,
    declared_length: Option<u64>,
    length: u64,
    /// The data that completes the declared length waits here until the source has ended. A source
    /// that is too long then never leaves the server with a complete request.
    last_data: Bytes,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum SourceState {
    Ready,
    AwaitingContinue {
        deadline: Time,
    },
    /// A redirect has answered `Expect: 100-continue`, so the body is kept for the next hop.
    Withheld,
    /// Everything so far has been sent, and the caller's source has nothing more yet.
    AwaitingData,
}

impl BodySource {
    #[inline]
    pub(super) fn new(framing: BodyFraming, body: &Body, pipe: Option<Arc<Pipe>>) -> Self {
        let content = match (pipe, framing) {
            (None, BodyFraming::None) => Content::Empty,
            (None, _) => match body.get_buffers() {
                None => Content::Memory(body.bytes.clone()),
                Some(buffers) => {
                    let buffers = buffers.filter(|buffer| !buffer.is_empty()).cloned().collect();
                    Content::Sequence(Box::new(BufferSequence { buffers, next_index: 0 }))
                }
            },
            (Some(pipe), _) => {
                let declared_length = match framing {
                    BodyFraming::None => Some(0),
                    BodyFraming::Length(length) => Some(length),
                    BodyFraming::Chunked => pipe.declared_length(),
                };
                let body =
                    StreamedBody { pipe, declared_length, length: 0, last_data: Bytes::new() };
                Content::Streamed(Box::new(body))
            }
        };
        Self { framing, content, state: SourceState::Ready }
    }

    #[inline]
    pub(super) fn framing(&self) -> BodyFraming {
        self.framing
    }

    #[inline]
    pub(super) fn state(&self) -> SourceState {
        self.state
    }

    #[inline]
    pub(super) fn has_body(&self) -> bool {
        !matches!(self.content, Content::Empty)
    }

    /// Whether the body can fill the server's receive window.
    #[inline]
    pub(super) fn is_large(&self) -> bool {
        match self.framing {
            BodyFraming::None => false,
            BodyFraming::Length(length) => length > MAX_SMALL_BODY,
            BodyFraming::Chunked => true,
        }
    }

    #[inline]
    pub(super) fn get_pipe(&self) -> Option<&Pipe> {
        match &self.content {
            Content::Streamed(body) => Some(&body.pipe),
            _ => None,
        }
    }

    pub(super) fn await_continue(&mut self, now: Time) {
        if !matches!(self.framing, BodyFraming::None | BodyFraming::Length(0)) {
            self.state = SourceState::AwaitingContinue { deadline: now + CONTINUE_TIMEOUT };
        }
    }

    /// Ends a wait for `100 Continue` in `state`, and returns whether there was one.
    pub(super) fn end_continue_wait(&mut self, state: SourceState) -> bool {
        let is_waiting = matches!(self.state, SourceState::AwaitingContinue { .. });
        if is_waiting {
            self.state = state;
        }
        is_waiting
    }

    pub(super) fn is_held_back(&self) -> bool {
        matches!(self.state, SourceState::AwaitingContinue { .. } | SourceState::Withheld)
    }

    pub(super) fn poll_chunk(&mut self, has_unsent: bool) -> Result<Option<BodyChunk>> {
        if self.is_held_back() {
            return Ok(None);
        }
        let chunk = match &mut self.content {
            Content::Empty => None,
            Content::Memory(bytes) => {
                Some(BodyChunk { data: bytes.clone(), is_last: true, trailers: None })
            }
            Content::Sequence(sequence) => Some(sequence.take_chunk()),
            Content::Streamed(body) => body.poll_chunk()?,
        };
        let is_idle = chunk.is_none() && !has_unsent;
        self.state = if is_idle { SourceState::AwaitingData } else { SourceState::Ready };
        Ok(chunk)
    }

    pub(super) fn can_replay(&self) -> bool {
        self.get_pipe().is_none_or(Pipe::can_replay)
    }

    /// Starts over, and returns the waker of a writer that has to do so too.
    pub(super) fn rewind(&mut self) -> Option<Waker> {
        self.state = SourceState::Ready;
        if let Content::Sequence(sequence) = &mut self.content {
            sequence.next_index = 0;
        }
        let Content::Streamed(body) = &mut self.content else { return None };
        (body.length, body.last_data) = (0, Bytes::new());
        body.pipe.request_rewind();
        body.pipe.take_caller_waker()
    }

    /// Stops the writer, and returns its waker. An unread source stays usable for the next hop.
    #[inline]
    pub(super) fn close(&self) -> Option<Waker> {
        let pipe = self.get_pipe().filter(|pipe| pipe.is_started())?;
        pipe.close();
        pipe.take_caller_waker()
    }
}

impl BufferSequence {
    fn take_chunk(&mut self) -> BodyChunk {
        let data = self.buffers.get(self.next_index).cloned().unwrap_or_default();
        self.next_index += 1;
        BodyChunk { data, is_last: self.next_index >= self.buffers.len(), trailers: None }
    }
}

impl StreamedBody {
    fn poll_chunk(&mut self) -> Result<Option<BodyChunk>> {
        self.pipe.start();
        loop {
            let data = match pop_or_wait(&self.pipe) {
                None => return Ok(None),
                Some(BodyFrame::Failed(error)) => return Err(error),
                Some(BodyFrame::End(trailers)) => {
                    if let Some(declared) = self.declared_length.filter(|&d| self.length < d) {
                        let length = self.length;
                        return Err(build_length_error(format!(
                            "it ended after {length} bytes, short of its declared length of {declared}"
                        )));
                    }
                    let data = mem::take(&mut self.last_data);
                    return Ok(Some(BodyChunk { data, is_last: true, trailers }));
                }
                Some(BodyFrame::Data(data)) if data.is_empty() => continue,
                Some(BodyFrame::Data(data)) => data,
            };
            self.length += data.len() as u64;
            match self.declared_length {
                Some(declared) if self.length > declared => {
                    let cause =
                        format!("it is longer than its declared length of {declared} bytes");
                    return Err(build_length_error(cause));
                }
                Some(declared) if self.length == declared => self.last_data = data,
                _ => return Ok(Some(BodyChunk { data, is_last: false, trailers: None })),
            }
        }
    }
}

/// The next frame. If there is none, the writer sends a `Resume` command with its next one.
pub(super) fn pop_or_wait(pipe: &Pipe) -> Option<BodyFrame> {
    pipe.pop().or_else(|| {
        pipe.register_shard();
        pipe.pop()
    })
}

fn build_length_error(cause: String) -> Error {
    Error::new(ErrorKind::Body, "the request's body has the wrong length").with_source(cause)
}
