//! Where a response's bytes go, within the limits on bodies.

use std::sync::Arc;

use ringfetch_pool::Time;

use super::charge::BufferCharge;
use crate::Result;
use crate::channel::{BodyFrame, Pipe};
use crate::config::MAX_DRAIN_BYTES;
use crate::driver::Chunk;
use crate::message::{BodyMemory, Delivery, PooledBuffer, ResponseParts};
use crate::protocol::ResponseHead;

/// From this size on, a buffer is worth taking from the pool that all shards share.
const MIN_POOLED_SIZE: usize = 8 << 10;

/// The most that a stream gathers from several pieces of input into one frame.
const MAX_FRAME_SIZE: usize = 64 << 10;
const UNKNOWN_LENGTH_CAPACITY: usize = 512;

pub(super) enum BodySink {
    AwaitingHead,
    Buffer(BufferCharge),
    Discard,
    /// A streamed response whose head has not been delivered. A redirect's head is held until
    /// `hold_until`, so that a short body can end first and the connection is reused.
    StreamStart {
        hold_until: Time,
    },
    Stream(Box<StreamSink>),
}

pub(super) struct StreamSink {
    pub(super) pipe: Arc<Pipe>,
    /// What has arrived since the last flush.
    pending: PooledBuffer,
}

impl BodySink {
    /// Stores the head, in one allocation with space for the body. `input_length` is how much input
    /// follows it.
    #[inline]
    pub(super) fn handle_head(
        &mut self,
        head: &ResponseHead<'_>,
        delivery: Delivery,
        input_length: usize,
        response: &mut ResponseParts,
        memory: &BodyMemory,
    ) -> Result<()> {
        let mut charge = BufferCharge::default();
        let body_capacity = match (delivery, head.length) {
            (Delivery::Buffer, Some(length)) => charge.reserve(length, memory)?,
            (Delivery::Discard, _) => 0,
            // On a multiplexed connection, most of the input may belong to other streams.
            (_, None) => input_length.min(UNKNOWN_LENGTH_CAPACITY),
            (_, Some(length)) => length.min(input_length as u64) as usize,
        };
        *self = match delivery {
            Delivery::Buffer => Self::Buffer(charge),
            Delivery::Discard => Self::Discard,
            Delivery::Stream => Self::StreamStart { hold_until: Time::NEVER },
        };
        response.status = head.status;
        response.version = head.version;
        response.declared_len = head.length;
        response.has_content_encoding = head.has_content_encoding;
        response.head_len = head.raw.len();
        let capacity = head.raw.len() + body_capacity;
        match delivery == Delivery::Buffer && capacity >= MIN_POOLED_SIZE {
            true => response.bytes = PooledBuffer::take_from(&memory.buffers, capacity),
            false => response.bytes.reset(capacity),
        }
        response.bytes.extend_from_slice(head.raw);
        Ok(())
    }

    /// Stores body bytes that arrive before the head is delivered.
    #[inline]
    pub(super) fn handle_data(
        &mut self,
        data: &[u8],
        response: &mut ResponseParts,
        memory: &BodyMemory,
    ) -> Result<()> {
        response.body_len += data.len() as u64;
        match self {
            Self::Discard => return Ok(()),
            Self::Buffer(charge) => charge.grow_to(response.body_len as usize, memory)?,
            Self::StreamStart { hold_until } if response.body_len > MAX_DRAIN_BYTES => {
                *hold_until = Time::NEVER;
            }
            _ => {}
        }
        response.bytes.extend_from_slice(data);
        Ok(())
    }

    #[inline]
    pub(super) fn is_streamed(&self) -> bool {
        matches!(self, Self::StreamStart { .. } | Self::Stream(_))
    }

    /// Makes the rest of the body go through a pipe, which it returns.
    pub(super) fn start_stream(&mut self) -> Arc<Pipe> {
        let pipe = Arc::new(Pipe::new(false, None));
        *self = Self::Stream(Box::new(StreamSink {
            pipe: pipe.clone(),
            pending: PooledBuffer::default(),
        }));
        pipe
    }
}

impl StreamSink {
    /// `input_length` is the size of `data` and the input behind it.
    pub(super) fn handle_data(&mut self, data: &[u8], input_length: usize, memory: &BodyMemory) {
        let fits = data.len() <= self.pending.capacity() - self.pending.len();
        // Growing a large buffer would copy it, and give the pool sizes that are not asked for again.
        if !fits && self.pending.len() + data.len() >= MIN_POOLED_SIZE / 2 {
            self.flush();
            let capacity = input_length.min(MAX_FRAME_SIZE).max(data.len()).next_power_of_two();
            self.pending = PooledBuffer::take_from(&memory.buffers, capacity);
        }
        self.pending.extend_from_slice(data);
    }

    /// Whether a receive buffer that holds only body is worth passing on instead of copying.
    pub(super) fn can_take(&self, chunk: &Chunk) -> bool {
        self.pending.is_empty() && chunk.bytes().len() >= MIN_POOLED_SIZE.max(chunk.capacity() / 2)
    }

    /// Takes the driver's buffer, and leaves it another.
    pub(super) fn take_chunk(&mut self, chunk: &mut Chunk, memory: &BodyMemory) {
        self.pending = PooledBuffer::take_from(&memory.buffers, chunk.capacity());
        chunk.exchange(&mut self.pending);
    }

    pub(super) fn flush(&mut self) {
        if !self.pending.is_empty() {
            // The pipe counts lengths, so spare capacity would escape its bound.
            let max_capacity = self.pending.len() * 2;
            self.pending.shrink_to(max_capacity);
            self.pipe.push(BodyFrame::Data(self.pending.take_bytes()));
        }
    }
}
