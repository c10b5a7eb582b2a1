//! What a session reports.

use std::time::Duration;

use http::{HeaderMap, StatusCode};
use ringfetch_pool::RequestId;

use crate::{CloseReason, Error};

/// A final response head. `raw` is its text, in the form of HTTP/1.1.
pub(crate) type ResponseHead<'a> = ringfetch_http1::Head<'a>;

/// Receives the parts of responses, which borrow the receive buffer. `input_length` is the size of
/// the input behind the part.
pub(crate) trait ResponseSink {
    fn handle_informational(&mut self, request: RequestId, status: StatusCode);

    fn handle_head(&mut self, request: RequestId, head: &ResponseHead<'_>, input_length: usize);

    fn handle_data(&mut self, request: RequestId, data: &[u8], input_length: usize);

    /// The response is complete. Unless `is_stream_closed`, the request is still being written.
    fn handle_end(
        &mut self,
        request: RequestId,
        trailers: Option<Box<HeaderMap>>,
        is_stream_closed: bool,
    );

    /// After the end of its response, the server has declined the rest of the request.
    fn handle_upload_stopped(&mut self, request: RequestId);

    /// The last head was a 101. Data follows without an end, and the stream stays open until it is
    /// cancelled or fails.
    fn handle_upgrade(&mut self, request: RequestId);

    /// The peer of an upgraded stream sends no more. This may be repeated.
    fn handle_input_closed(&mut self, request: RequestId);
}

/// A change in a stream or in the session. It follows the parts that the same input held.
pub(crate) enum SessionEvent {
    /// Bytes have arrived for the request that yield nothing for the [`ResponseSink`] yet.
    ReceiveProgress {
        request: RequestId,
        has_response_started: bool,
    },
    StreamFailed {
        request: RequestId,
        error: Error,
        progress: StreamProgress,
    },
    /// The connection can take another request. This is separate from the end of a response, because a cancelled
    /// stream holds its slot while it drains. The server may say how long it keeps an idle connection.
    SlotFreed {
        keep_alive: Option<Duration>,
    },
    CapacityChanged,
    /// The connection must get no more requests, and close after its last one.
    Draining,
    /// The server serves this route only over HTTP/1.1.
    Http1Required,
    /// The socket must stop or resume receiving.
    PauseInput(bool),
    /// The connection must close, and later events do not count. With `resets`, the rest of a request must not reach the server.
    Close {
        reason: CloseReason,
        resets: bool,
        error: Option<Error>,
    },
}

/// What the server may have done with the request of a failed stream.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum StreamProgress {
    /// None of the request was written.
    Unprocessed,
    /// The connection declined the stream. With `is_displaced`, that was because it was full or
    /// draining, and it has served other requests.
    Refused {
        is_displaced: bool,
    },
    MaybeProcessed,
    /// The server reset the stream before any response, on a connection that is still open.
    Reset,
    ResponseStarted,
}
