//! Turning one request into the bytes of successive sends.

use std::mem;

use bytes::Bytes;
use http::HeaderMap;
use ringfetch_http1::{BodyEncoder, BodyFraming, EncodeError};
use ringfetch_pool::RequestId;

use crate::protocol::{RequestSource, RequestView, Transmit, write_http1_head};
use crate::transport::Proxy;
use crate::{Error, ErrorKind, Result};

/// Chunks are copied into one buffer up to this size. Past it, a vectored write is cheaper.
const COPY_LIMIT: usize = 32 << 10;

pub(super) struct RequestWriter {
    stage: Stage,
    encoder: BodyEncoder,
    /// What is left of the chunk whose framing has been written.
    data: Bytes,
    is_upgraded: bool,
}

enum Stage {
    Head,
    Body,
    /// The last chunk has been taken. The closing framing follows `data`.
    Closing(Option<Box<HeaderMap>>),
    Done,
    /// The request is complete, and unframed bytes follow it.
    Upgraded,
}

impl RequestWriter {
    #[inline]
    pub(super) fn new() -> Self {
        Self {
            stage: Stage::Head,
            encoder: BodyEncoder::new(BodyFraming::None),
            data: Bytes::new(),
            is_upgraded: false,
        }
    }

    #[inline]
    pub(super) fn is_at_start(&self) -> bool {
        matches!(self.stage, Stage::Head)
    }

    #[inline]
    pub(super) fn is_done(&self) -> bool {
        matches!(self.stage, Stage::Done) && self.data.is_empty()
    }

    pub(super) fn is_upgraded(&self) -> bool {
        self.is_upgraded
    }

    /// The rest of the request still precedes the new protocol (RFC 9110, section 7.8).
    pub(super) fn upgrade(&mut self) {
        self.is_upgraded = true;
        if let Stage::Done = self.stage {
            self.stage = Stage::Upgraded;
        }
    }

    #[inline]
    pub(super) fn write_head(
        &mut self,
        request: &RequestView<'_>,
        forward_proxy: Option<&Proxy>,
        output: &mut Vec<u8>,
    ) -> Result<()> {
        write_http1_head(request, forward_proxy, output)?;
        self.encoder = BodyEncoder::new(request.framing);
        self.stage = if request.has_body { Stage::Body } else { Stage::Done };
        Ok(())
    }

    /// Appends as much of the body as `source` has, up to the size of one send.
    pub(super) fn write_body(
        &mut self,
        request: RequestId,
        source: &mut impl RequestSource,
        output: &mut Transmit,
    ) -> Result<(), EncodeError> {
        // Takes the framing and the small chunks that follow a piece of `output.body`.
        let mut tail = Vec::new();
        let take_tail = |tail: &mut Vec<u8>| (!tail.is_empty()).then(|| mem::take(tail).into());
        let mut capacity = output.body_limit;
        loop {
            let has_body = !output.body.is_empty();
            let buffer = if has_body { &mut tail } else { &mut output.buffer };
            if buffer.len() + self.data.len() > COPY_LIMIT && !self.data.is_empty() {
                let piece = self.data.split_to(capacity.min(self.data.len()));
                capacity = capacity.saturating_sub(tail.len() + piece.len());
                output.body.extend(take_tail(&mut tail).into_iter().chain([piece]));
                if capacity == 0 {
                    break;
                }
                continue;
            }
            buffer.extend_from_slice(&mem::take(&mut self.data));
            match &self.stage {
                Stage::Body => {
                    // Many servers hold a chunk back until its line has ended.
                    self.encoder.end_piece(buffer);
                    let Some(chunk) = source.poll_body(request, has_body || !buffer.is_empty())
                    else {
                        break;
                    };
                    self.encoder.piece(chunk.data.len(), buffer)?;
                    self.data = chunk.data;
                    if chunk.is_last {
                        self.stage = Stage::Closing(chunk.trailers);
                        // A declared length has no closing framing, and its errors must come
                        // before the server has the last byte.
                        if self.encoder.is_full() {
                            self.write_end(buffer)?;
                        }
                    }
                }
                Stage::Closing(_) => self.write_end(buffer)?,
                Stage::Upgraded => {
                    match source.poll_upgraded(request, has_body || !buffer.is_empty()) {
                        Some(data) => self.data = data,
                        None => break,
                    }
                }
                Stage::Head | Stage::Done => break,
            }
        }
        output.body.extend(take_tail(&mut tail));
        Ok(())
    }

    fn write_end(&mut self, output: &mut Vec<u8>) -> Result<(), EncodeError> {
        let next = if self.is_upgraded { Stage::Upgraded } else { Stage::Done };
        match mem::replace(&mut self.stage, next) {
            Stage::Closing(Some(trailers)) => self.encoder.finish_with_trailers(&trailers, output),
            _ => self.encoder.finish(output),
        }
    }
}

pub(super) fn build_body_error(cause: EncodeError) -> Error {
    Error::new(ErrorKind::Body, "cannot send the request's body").with_source(cause)
}
