//! Gathers a head or a trailer section that arrives in pieces.

use super::error::Fault;
use crate::limits::{MAX_HEAD_BYTES, MAX_HEAD_FIELDS, MAX_TRAILER_BYTES, MAX_TRAILER_FIELDS};

/// The two parts of a response that are made of field lines.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Part {
    Head,
    Trailers,
}

impl Part {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Head => "response head",
            Self::Trailers => "trailer section",
        }
    }

    pub(super) fn max_bytes(self) -> usize {
        match self {
            Self::Head => MAX_HEAD_BYTES,
            Self::Trailers => MAX_TRAILER_BYTES,
        }
    }

    pub(super) fn max_fields(self) -> usize {
        match self {
            Self::Head => MAX_HEAD_FIELDS,
            Self::Trailers => MAX_TRAILER_FIELDS,
        }
    }
}

/// Lines up to and including the first blank one. Each byte is looked at once.
#[derive(Default)]
pub(super) struct Section(Vec<u8>);

impl Section {
    pub(super) fn bytes(&self) -> &[u8] {
        &self.0
    }

    /// Copies from `input`. Returns how much of it was used, if that completed the section.
    pub(super) fn gather(&mut self, input: &[u8], part: Part) -> Result<Option<usize>, Fault> {
        let allowed = &input[..input.len().min(part.max_bytes() - self.0.len())];
        let mut used = 0;
        for newline in memchr::memchr_iter(b'\n', allowed) {
            self.0.extend_from_slice(&allowed[used..=newline]);
            used = newline + 1;
            if let b"\n" | b"\r\n" | [.., b'\n', b'\n'] | [.., b'\n', b'\r', b'\n'] = &self.0[..] {
                return Ok(Some(used));
            }
        }
        self.0.extend_from_slice(&allowed[used..]);
        if self.0.len() == part.max_bytes() { Err(Fault::TooLarge(part)) } else { Ok(None) }
    }
}
