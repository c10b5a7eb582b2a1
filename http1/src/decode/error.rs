//! Why a response is refused.

use std::fmt;

use super::section::Part;
use crate::limits::{MAX_CHUNK_LINE_BYTES, MAX_CHUNK_OVERHEAD_BYTES, MAX_INTERIM_HEADS};

/// A response that is malformed, past a limit or cut short. Its connection must be closed.
///
/// The message names the line, field or limit, and never quotes a field's value.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DecodeError(Box<Fault>);

impl DecodeError {
    /// Whether the stream ended before the response did.
    pub fn is_truncated(&self) -> bool {
        matches!(*self.0, Fault::NoResponse | Fault::ClosedIn(_) | Fault::ShortBody { .. })
    }

    /// Whether the response does not start with a status line.
    pub fn is_in_status_line(&self) -> bool {
        *self.0 == Fault::StatusLine
    }

    /// Whether the response's `Transfer-Encoding` or its chunked framing is invalid.
    pub fn is_in_transfer_coding(&self) -> bool {
        use Fault::*;
        matches!(
            *self.0,
            LengthAndCoding | UnsupportedCoding | Chunk(_) | ChunkLineTooLong | ChunkOverhead
        )
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Fault {
    StatusLine,
    UnrequestedUpgrade,
    Line { part: Part, number: usize, flaw: &'static str },
    MalformedLength,
    ConflictingLengths,
    LengthAndCoding,
    UnsupportedCoding,
    Chunk(&'static str),
    TooLarge(Part),
    TooManyFields(Part),
    TooManyInterims,
    ChunkLineTooLong,
    ChunkOverhead,
    NoResponse,
    ClosedIn(&'static str),
    ShortBody { missing: u64 },
}

impl From<Fault> for DecodeError {
    #[cold]
    fn from(fault: Fault) -> Self {
        Self(Box::new(fault))
    }
}

impl fmt::Display for DecodeError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self.0 {
            Fault::StatusLine => {
                f.write_str("the response does not start with an HTTP/1.x status line")
            }
            Fault::UnrequestedUpgrade => {
                f.write_str("the server answered 101 Switching Protocols, but the request lacked Upgrade or Connection: upgrade")
            }
            Fault::Line { part, number, flaw } => {
                write!(f, "line {number} of the {} {flaw}", part.name())
            }
            Fault::MalformedLength => {
                f.write_str("the response's Content-Length is not an unsigned 64-bit number")
            }
            Fault::ConflictingLengths => {
                f.write_str("the response has differing Content-Length values")
            }
            Fault::LengthAndCoding => f.write_str(
                "the response has both Content-Length and a Transfer-Encoding without `chunked`",
            ),
            Fault::UnsupportedCoding => {
                f.write_str("the response's Transfer-Encoding has a coding other than `chunked`")
            }
            Fault::Chunk(flaw) => write!(f, "malformed chunked body: {flaw}"),
            Fault::TooLarge(part) => {
                write!(f, "the {} is over the limit of {} bytes", part.name(), part.max_bytes())
            }
            Fault::TooManyFields(part) => {
                write!(f, "the {} is over the limit of {} fields", part.name(), part.max_fields())
            }
            Fault::TooManyInterims => {
                write!(f, "the response is over the limit of {MAX_INTERIM_HEADS} interim heads")
            }
            Fault::ChunkLineTooLong => write!(
                f,
                "a chunk size line with its extensions is over the limit of {MAX_CHUNK_LINE_BYTES} bytes"
            ),
            Fault::ChunkOverhead => write!(
                f,
                "chunk extensions outweigh their data, over the limit of {MAX_CHUNK_OVERHEAD_BYTES} bytes"
            ),
            Fault::NoResponse => f.write_str("the connection closed before a response arrived"),
            Fault::ClosedIn(place) => {
                write!(f, "the connection closed in the middle of the {place}")
            }
            Fault::ShortBody { missing } => write!(
                f,
                "the connection closed {missing} bytes short of the response's Content-Length"
            ),
        }
    }
}

impl std::error::Error for DecodeError {}
