//! Errors that end one stream (RFC 9113 §5.4.2).

use std::fmt;

use crate::frame::ErrorCode;
use crate::limits::{MAX_HEAD_BYTES, MAX_HEAD_FIELDS, MAX_INTERIM_HEADS, MAX_WINDOW_SIZE};

/// A stream was closed before its response was complete. Other streams are unaffected.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StreamError {
    pub(crate) fault: StreamFault,
    pub(crate) has_response_started: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum StreamFault {
    Reset(ErrorCode),
    GoAway(ErrorCode),
    Malformed(Malformed),
    BodyTooLong { declared: u64 },
    BodyTooShort { declared: u64, received: u64 },
    FrameAfterEnd,
    InvalidPriorityLength,
    WindowExceeded,
    WindowOverflow,
    ZeroWindowIncrement,
}

/// Why a response is malformed (RFC 9113 §8.1.1) or over a limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Malformed {
    InvalidName,
    InvalidValue,
    ConnectionSpecificField,
    UnexpectedPseudoHeader,
    MissingStatus,
    InvalidStatus,
    SwitchingProtocols,
    InvalidContentLength,
    EndAfterInformational,
    DataBeforeHead,
    TrailersWithoutEnd,
    TooManyBytes,
    TooManyFields,
    TooManyInformationalHeads,
}

impl StreamError {
    /// Whether the server guarantees that it did not process the request, which can therefore be
    /// sent again whatever its method (RFC 9113 §8.7). Never true once a head has arrived.
    pub fn is_unprocessed(&self) -> bool {
        use StreamFault::{GoAway, Reset};
        !self.has_response_started
            && matches!(self.fault, Reset(ErrorCode::REFUSED_STREAM) | GoAway(_))
    }

    /// Whether the server declined the request with `HTTP_1_1_REQUIRED`, before any head.
    pub fn requires_http1(&self) -> bool {
        !self.has_response_started && self.code() == ErrorCode::HTTP_1_1_REQUIRED
    }

    /// Whether the server ended the stream, with RST_STREAM or GOAWAY. Otherwise the client
    /// rejected the response.
    pub fn is_remote(&self) -> bool {
        self.fault.is_remote()
    }

    /// The server's error code if [`is_remote`](Self::is_remote), and otherwise the client's.
    pub fn code(&self) -> ErrorCode {
        self.fault.code()
    }
}

impl StreamFault {
    pub(crate) fn is_remote(self) -> bool {
        matches!(self, Self::Reset(_) | Self::GoAway(_))
    }

    pub(crate) fn code(self) -> ErrorCode {
        match self {
            Self::Reset(code) | Self::GoAway(code) => code,
            Self::Malformed(_)
            | Self::BodyTooLong { .. }
            | Self::BodyTooShort { .. }
            | Self::ZeroWindowIncrement => ErrorCode::PROTOCOL_ERROR,
            Self::FrameAfterEnd => ErrorCode::STREAM_CLOSED,
            Self::InvalidPriorityLength => ErrorCode::FRAME_SIZE_ERROR,
            Self::WindowExceeded | Self::WindowOverflow => ErrorCode::FLOW_CONTROL_ERROR,
        }
    }
}

impl From<Malformed> for StreamFault {
    fn from(malformed: Malformed) -> Self {
        Self::Malformed(malformed)
    }
}

impl fmt::Display for StreamError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        use StreamFault::*;
        match self.fault {
            Reset(code) => write!(f, "the server reset the HTTP/2 stream with {code}"),
            GoAway(code) => write!(f, "the server excluded the stream by GOAWAY with {code}"),
            Malformed(malformed) => write!(f, "the response has {malformed}"),
            BodyTooLong { declared } => {
                write!(f, "the response body exceeds its length of {declared} bytes")
            }
            BodyTooShort { declared, received } => write!(
                f,
                "the response body ended after {received} bytes, but content-length is {declared}"
            ),
            FrameAfterEnd => f.write_str("the server sent HEADERS or DATA after END_STREAM"),
            InvalidPriorityLength => {
                f.write_str("the server sent a PRIORITY frame whose length is not 5")
            }
            WindowExceeded => f.write_str("the server exceeded the stream's flow-control window"),
            WindowOverflow => write!(
                f,
                "the server raised the stream's window over the limit of {MAX_WINDOW_SIZE} bytes"
            ),
            ZeroWindowIncrement => f.write_str("the server raised the stream's window by 0 bytes"),
        }
    }
}

impl std::error::Error for StreamError {}

impl fmt::Display for Malformed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::InvalidName => f.write_str("a field name that is not a lowercase token"),
            Self::InvalidValue => f.write_str("a control character in a field value"),
            Self::ConnectionSpecificField => {
                f.write_str("a connection-specific field, which HTTP/2 forbids")
            }
            Self::UnexpectedPseudoHeader => {
                f.write_str("an unknown, repeated or misplaced pseudo-header field")
            }
            Self::MissingStatus => f.write_str("no :status field"),
            Self::InvalidStatus => f.write_str("a :status that is not a number from 100 to 999"),
            Self::SwitchingProtocols => f.write_str("status 101, which HTTP/2 forbids"),
            Self::InvalidContentLength => f.write_str("an invalid or conflicting content-length"),
            Self::EndAfterInformational => f.write_str("END_STREAM on a 1xx head"),
            Self::DataBeforeHead => f.write_str("DATA before its final head"),
            Self::TrailersWithoutEnd => f.write_str("trailers without END_STREAM"),
            Self::TooManyBytes => {
                write!(f, "a head or trailers over the limit of {MAX_HEAD_BYTES} bytes")
            }
            Self::TooManyFields => {
                write!(f, "a head or trailers over the limit of {MAX_HEAD_FIELDS} fields")
            }
            Self::TooManyInformationalHeads => {
                write!(f, "1xx heads over the limit of {MAX_INTERIM_HEADS}")
            }
        }
    }
}
