//! Lets a streamed response take a whole receive buffer, instead of a copy of its bytes.

use http::{HeaderMap, StatusCode};
use ringfetch_pool::RequestId;

use crate::driver::Chunk;
use crate::protocol::{ResponseHead, ResponseSink};
use crate::request::RequestTable;

/// Passes responses to the table, except a body that fills `chunk` and whose request can take it.
pub(super) struct ChunkSink<'a> {
    requests: &'a mut RequestTable,
    /// The receive buffer, if it holds plaintext.
    chunk: Option<&'a Chunk>,
    recipient: Option<Recipient>,
}

impl<'a> ChunkSink<'a> {
    #[inline]
    pub(super) fn new(requests: &'a mut RequestTable, chunk: Option<&'a Chunk>) -> Self {
        Self { requests, chunk, recipient: None }
    }

    #[inline]
    pub(super) fn into_recipient(self) -> Option<Recipient> {
        self.recipient
    }
}

impl ResponseSink for ChunkSink<'_> {
    fn handle_informational(&mut self, request: RequestId, status: StatusCode) {
        self.requests.handle_informational(request, status);
    }

    #[inline]
    fn handle_head(&mut self, request: RequestId, head: &ResponseHead<'_>, input_length: usize) {
        self.requests.handle_head(request, head, input_length);
    }

    #[inline]
    fn handle_data(&mut self, request: RequestId, data: &[u8], input_length: usize) {
        match self.chunk.filter(|chunk| chunk.bytes().len() == data.len()) {
            Some(chunk) if self.requests.can_take_chunk(request, chunk) => {
                self.recipient = Some(Recipient { request, end: None });
            }
            _ => self.requests.handle_data(request, data, input_length),
        }
    }

    #[inline]
    fn handle_end(
        &mut self,
        request: RequestId,
        trailers: Option<Box<HeaderMap>>,
        is_stream_closed: bool,
    ) {
        match &mut self.recipient {
            Some(recipient) if recipient.request == request => {
                recipient.end = Some((trailers, is_stream_closed));
            }
            _ => self.requests.handle_end(request, trailers, is_stream_closed),
        }
    }

    fn handle_upload_stopped(&mut self, request: RequestId) {
        self.requests.handle_upload_stopped(request);
    }

    fn handle_upgrade(&mut self, request: RequestId) {
        self.requests.handle_upgrade(request);
    }

    fn handle_input_closed(&mut self, request: RequestId) {
        self.requests.handle_input_closed(request);
    }
}

/// The request that takes the buffer once the session no longer borrows it.
pub(super) struct Recipient {
    request: RequestId,
    /// The arguments of `handle_end`, if the buffer completes the response.
    end: Option<(Option<Box<HeaderMap>>, bool)>,
}

impl Recipient {
    pub(super) fn take_chunk(self, chunk: &mut Chunk, requests: &mut RequestTable) {
        requests.take_chunk(self.request, chunk);
        if let Some((trailers, is_stream_closed)) = self.end {
            requests.handle_end(self.request, trailers, is_stream_closed);
        }
    }
}
