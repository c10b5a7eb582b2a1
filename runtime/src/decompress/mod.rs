//! Undoing a `Content-Encoding`. It runs on the caller's side, in short steps with pauses between
//! them, since the caller may be a task on a shard.

mod codecs;
mod header;

use std::task::{Context, Poll};

use bytes::{Buf, Bytes};
use http::{HeaderMap, HeaderValue};

use self::codecs::{CODINGS, Codec, Coding};
use crate::{Error, ErrorKind, Result};

/// The most that one step reads, and the most that it writes.
const MAX_STEP: usize = 64 << 10;
/// The least room that a step gets, and the least that it counts for.
const MIN_STEP: usize = 2 << 10;
/// The bytes read and written after which other tasks get a turn.
const WORK_PER_TURN: usize = 256 << 10;

/// The `Accept-Encoding` that names the codings of this build, if it has any.
pub(crate) fn offer() -> Option<HeaderValue> {
    let names: Vec<_> = CODINGS.iter().map(|coding| coding.names[0]).collect();
    HeaderValue::try_from(names.join(", ")).ok().filter(|value| !value.is_empty())
}

pub(crate) struct Decoder {
    /// Each one's output is the next one's input.
    layers: Vec<Layer>,
    /// Why the codings cannot be undone. There are then no layers, and any input is this error.
    unsupported: Option<Error>,
    pub(crate) input_length: u64,
    work: usize,
}

struct Layer {
    coding: &'static Coding,
    state: State,
    input: Bytes,
    /// The last step filled its room, so the codec may hold more.
    has_more: bool,
    written: u64,
}

enum State {
    Unstarted,
    Running(Box<dyn Codec>),
    Ended,
}

impl Decoder {
    /// A decoder, if the response's `Content-Encoding` names a known coding.
    pub(crate) fn new(headers: &HeaderMap) -> Option<Self> {
        let (layers, unsupported) = match header::parse_codings(headers)? {
            Ok(codings) => (codings.into_iter().rev().map(Layer::new).collect(), None),
            Err(error) => (Vec::new(), Some(error)),
        };
        Some(Self { layers, unsupported, input_length: 0, work: 0 })
    }

    /// Gives it input, once [`poll_step`](Self::poll_step) has run out.
    pub(crate) fn push(&mut self, input: Bytes) {
        self.input_length += input.len() as u64;
        if let Some(layer) = self.layers.first_mut() {
            layer.input = input;
        }
    }

    /// Does one step, which may append to `out`. Gives `false` if there is no input for one.
    pub(crate) fn poll_step(
        &mut self,
        cx: &mut Context<'_>,
        out: &mut Vec<u8>,
    ) -> Poll<Result<bool>> {
        if let Some(error) = self.unsupported.as_ref().filter(|_| self.input_length > 0) {
            return Poll::Ready(Err(error.clone()));
        }
        let has_work = |layer: &Layer| layer.has_more || !layer.input.is_empty();
        let Some(index) = self.layers.iter().rposition(has_work) else {
            return Poll::Ready(Ok(false));
        };
        if self.work >= WORK_PER_TURN {
            self.work = 0;
            cx.waker().wake_by_ref();
            return Poll::Pending;
        }
        let (this, later) = self.layers.split_at_mut(index + 1);
        let mut between = Vec::new();
        let work = this[index].step(if later.is_empty() { out } else { &mut between })?;
        if let Some(next) = later.first_mut() {
            next.input = between.into();
        }
        self.work += work.max(MIN_STEP);
        Poll::Ready(Ok(true))
    }

    pub(crate) fn is_supported(&self) -> bool {
        self.unsupported.is_none()
    }

    pub(crate) fn has_exceeded(&self, max_size: usize) -> bool {
        self.layers.iter().any(|layer| layer.written > max_size as u64)
    }

    /// Checks, at the end of the input, that nothing is missing.
    pub(crate) fn finish(&self) -> Result<()> {
        let unfinished = self.layers.iter().find(|layer| matches!(layer.state, State::Running(_)));
        unfinished.map_or(Ok(()), |layer| Err(layer.coding.invalid("it is cut short")))
    }
}

impl Layer {
    fn new(coding: &'static Coding) -> Self {
        Self { coding, state: State::Unstarted, input: Bytes::new(), has_more: false, written: 0 }
    }

    /// Returns the number of bytes read and written.
    fn step(&mut self, out: &mut Vec<u8>) -> Result<usize> {
        let (coding, follows_another) = (self.coding, matches!(self.state, State::Ended));
        if follows_another && !coding.allows_concatenation {
            return Err(coding.invalid("there are trailing bytes after the compressed stream"));
        }
        let codec = match &mut self.state {
            State::Running(codec) => codec,
            State::Unstarted | State::Ended => {
                let codec = (coding.open)(self.input[0]).map_err(|cause| coding.invalid(cause))?;
                self.state = State::Running(codec);
                let State::Running(codec) = &mut self.state else { unreachable!("just assigned") };
                codec
            }
        };
        let input = &self.input[..self.input.len().min(MAX_STEP)];
        let room = match (self.has_more, follows_another) {
            (true, _) => MAX_STEP,
            // Room has to be zeroed, and a body may be a million streams of a few bytes.
            (_, true) => MIN_STEP,
            _ => room_for(input.len()),
        };
        let start = out.len();
        out.resize(start + room, 0);
        let step = codec.step(input, &mut out[start..]).map_err(|cause| coding.invalid(cause))?;
        out.truncate(start + step.written);
        self.input.advance(step.read);
        self.written += step.written as u64;
        self.has_more = step.written == room && !step.ended;
        if step.ended {
            self.state = State::Ended;
        }
        Ok(step.read + step.written)
    }
}

/// Room for what `encoded` bytes usually become.
pub(crate) fn room_for(encoded: usize) -> usize {
    encoded.saturating_mul(8).clamp(MIN_STEP, MAX_STEP)
}

impl Coding {
    fn invalid(&self, cause: impl Into<crate::error::BoxError>) -> Error {
        Error::new(ErrorKind::Decode, format!("invalid {} body", self.names[0])).with_source(cause)
    }
}
