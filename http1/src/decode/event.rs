//! What the decoder reports.

use std::fmt;
use std::time::Duration;

use http::{HeaderMap, StatusCode, Version};

/// One step of a response: any interim heads, then the head, any data, and the end.
#[derive(Debug)]
pub enum Event<'a> {
    /// All input was consumed, and the response is not complete.
    NeedMore,
    /// A 1xx head other than 101. The final head is still to come.
    Interim(StatusCode),
    /// The final head.
    Head(Head<'a>),
    /// Some of the body, without framing. Never empty.
    Data(&'a [u8]),
    /// The response is complete. Input that is left over does not belong to it.
    End(End),
}

/// A final response head.
#[derive(Clone, Copy)]
pub struct Head<'a> {
    /// The status code.
    pub status: StatusCode,
    /// HTTP/1.0 or HTTP/1.1.
    pub version: Version,
    /// The head as it arrived, from status line to blank line; see [`header_map`](crate::header_map).
    pub raw: &'a [u8],
    /// How many bytes of body follow, if that is known. Zero for a response that has no body,
    /// whatever its `Content-Length`.
    pub length: Option<u64>,
    /// Whether there is a `Content-Encoding` field.
    pub has_content_encoding: bool,
}

// `raw` is left out because it may hold cookies.
impl fmt::Debug for Head<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Head")
            .field("status", &self.status)
            .field("version", &self.version)
            .field("length", &self.length)
            .finish_non_exhaustive()
    }
}

/// The end of a response.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct End {
    /// The fields after a chunked body, if there were any.
    pub trailers: Option<Box<HeaderMap>>,
    /// Whether the connection may carry another request.
    pub persistence: Persistence,
}

/// What the response allows for its connection (RFC 9112 §9.3).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Persistence {
    /// It may be reused.
    KeepAlive {
        /// How long the server says that it keeps an idle connection, from `Keep-Alive`.
        timeout: Option<Duration>,
    },
    /// It must be closed.
    Close(CloseCause),
}

/// Why a connection cannot be reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CloseCause {
    /// The response said `Connection: close`.
    ConnectionClose,
    /// The response was HTTP/1.0, and either did not offer keep-alive or had `Transfer-Encoding`.
    Http10,
    /// Only the close ends the body.
    UntilClose,
    /// The response was chunked and also had a `Content-Length`, which was ignored.
    LengthAndChunked,
    /// The response granted a `CONNECT`, so what follows it is not this server's HTTP.
    Tunnel,
}
