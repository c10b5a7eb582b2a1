//! The streams of an HTTP/2 session, and the events that they produce.

use std::collections::VecDeque;

use ringfetch_http2::{StreamError, StreamKey as WireKey};
use ringfetch_pool::{RequestId, Time};
use slab::Slab;

use super::transit::Transit;
use super::window::ReceiveWindow;
use crate::protocol::{BodyChunk, SessionEvent, StreamKey, StreamProgress};
use crate::{Error, ErrorDetail, ErrorKind};

/// A stream that has moved this many bytes is a bulk transfer.
const BULK_BYTES: u64 = 2 << 20;
/// With this many bulk transfers, TCP's window or head-of-line blocking would limit more streams.
pub(super) const MAX_BULK_STREAMS: usize = 4;

#[derive(Default)]
pub(super) struct StreamTable {
    /// A stream's index is its token in the codec.
    pub(super) streams: Slab<Stream>,
    /// Streams with a head or body to write, in round-robin order. Entries may be stale.
    ready: VecDeque<usize>,
    pub(super) events: VecDeque<SessionEvent>,
    pub(super) bulk_count: usize,
}

pub(super) struct Stream {
    pub(super) request: RequestId,
    /// `None` until its head has been written.
    pub(super) key: Option<WireKey>,
    pub(super) opened_at: Time,
    pub(super) has_response: bool,
    /// It is the connection's first stream.
    pub(super) is_first: bool,
    /// The end of a gRPC response ends the call, and its caller may wait for that with an open upload.
    pub(super) is_grpc: bool,
    /// The part of the body that is waiting for flow-control credit.
    pub(super) pending_chunk: Option<Box<BodyChunk>>,
    pub(super) is_uploading: bool,
    pub(super) transit: Transit,
    pub(super) window: ReceiveWindow,
    byte_count: u64,
    is_ready: bool,
}

impl StreamTable {
    #[inline]
    pub(super) fn insert(&mut self, request: RequestId) -> StreamKey {
        let index = self.streams.insert(Stream {
            request,
            key: None,
            opened_at: Time::NEVER,
            has_response: false,
            is_first: false,
            is_grpc: false,
            pending_chunk: None,
            is_uploading: false,
            transit: Transit::default(),
            window: ReceiveWindow::default(),
            byte_count: 0,
            is_ready: true,
        });
        self.ready.push_back(index);
        StreamKey { request, index }
    }

    pub(super) fn find(&mut self, key: StreamKey) -> Option<&mut Stream> {
        self.streams.get_mut(key.index).filter(|stream| stream.request == key.request)
    }

    /// Removes a stream and frees its slot.
    #[inline]
    pub(super) fn remove(&mut self, index: usize) {
        if self.streams.remove(index).byte_count >= BULK_BYTES {
            self.set_bulk_count(self.bulk_count - 1);
        }
        self.events.push_back(SessionEvent::SlotFreed { keep_alive: None });
    }

    pub(super) fn fail(&mut self, index: usize, error: Error, progress: StreamProgress) {
        let request = self.streams[index].request;
        self.events.push_back(SessionEvent::StreamFailed { request, error, progress });
        self.remove(index);
    }

    /// `is_displaced` applies if the server refused the stream.
    pub(super) fn handle_stream_error(
        &mut self,
        index: usize,
        cause: StreamError,
        is_displaced: bool,
    ) {
        let stream = &self.streams[index];
        let progress = match cause.is_unprocessed() {
            // Such a request is resent whatever its method, as curl does.
            _ if cause.requires_http1() => {
                self.events.extend([SessionEvent::Http1Required, SessionEvent::Draining]);
                StreamProgress::Refused { is_displaced: false }
            }
            true => StreamProgress::Refused { is_displaced },
            false if cause.is_remote() && !stream.has_response => StreamProgress::Reset,
            false => StreamProgress::ResponseStarted,
        };
        let error = match cause.is_remote() {
            true => Error::new(ErrorKind::Io, "the HTTP/2 stream failed"),
            false => Error::new(ErrorKind::Protocol, "invalid response"),
        };
        self.fail(index, error.with_detail(ErrorDetail::Http2Stream).with_source(cause), progress);
    }

    pub(super) fn mark_ready(&mut self, index: usize) {
        if !std::mem::replace(&mut self.streams[index].is_ready, true) {
            self.ready.push_back(index);
        }
    }

    pub(super) fn mark_unopened_ready(&mut self) {
        for (index, stream) in self.streams.iter_mut().filter(|(_, stream)| stream.key.is_none()) {
            if !std::mem::replace(&mut stream.is_ready, true) {
                self.ready.push_back(index);
            }
        }
    }

    #[inline]
    pub(super) fn has_ready(&self) -> bool {
        !self.ready.is_empty()
    }

    #[inline]
    pub(super) fn pop_ready(&mut self) -> Option<usize> {
        loop {
            let index = self.ready.pop_front()?;
            if self
                .streams
                .get_mut(index)
                .is_some_and(|stream| std::mem::take(&mut stream.is_ready))
            {
                return Some(index);
            }
        }
    }

    #[inline]
    pub(super) fn count_bytes(&mut self, index: usize, byte_count: usize) {
        let total = &mut self.streams[index].byte_count;
        let was_bulk = *total >= BULK_BYTES;
        *total += byte_count as u64;
        if !was_bulk && *total >= BULK_BYTES {
            self.set_bulk_count(self.bulk_count + 1);
        }
    }

    fn set_bulk_count(&mut self, count: usize) {
        if (count >= MAX_BULK_STREAMS) != (self.bulk_count >= MAX_BULK_STREAMS) {
            self.events.push_back(SessionEvent::CapacityChanged);
        }
        self.bulk_count = count;
    }
}

impl Stream {
    pub(super) fn get_progress(&self) -> StreamProgress {
        match (self.key, self.has_response) {
            (None, _) => StreamProgress::Refused { is_displaced: true },
            (Some(_), false) => StreamProgress::MaybeProcessed,
            (Some(_), true) => StreamProgress::ResponseStarted,
        }
    }
}
