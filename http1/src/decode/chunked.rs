//! The chunked transfer coding (RFC 9112 §7.1), up to the trailers. It needs no buffer.

use super::error::Fault;
use crate::limits::{MAX_CHUNK_LINE_BYTES, MAX_CHUNK_OVERHEAD_BYTES};

/// The framing that a chunk may need without extensions: two CRLFs and 16 digits.
const PLAIN_FRAMING_BYTES: u64 = 20;

const BAD_SIZE: Fault = Fault::Chunk("a chunk size is not a hexadecimal number");

#[derive(Clone, Copy, Default)]
pub(super) struct Chunked {
    position: Position,
    /// The size as read so far, then the data still to come.
    size: u64,
    /// Bytes of framing since the last data.
    line_bytes: u32,
    /// How far extensions have run ahead of data.
    overhead: u32,
    /// Whether the last size line ended in CRLF, and not in LF alone.
    uses_crlf: bool,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Position {
    #[default]
    FirstDigit,
    Digits,
    AfterDigits,
    Extension,
    AfterCr,
    Data,
    /// The data's last byte may have been meant to start its CRLF.
    AfterDoubtfulCr,
    AfterData,
}

pub(super) enum Step<'a> {
    NeedMore,
    Data(&'a [u8]),
    LastChunk,
}

impl Chunked {
    /// Reads past framing to the next data. Returns how much of `input` was used.
    #[inline]
    pub(super) fn step<'a>(&mut self, input: &'a [u8]) -> Result<(usize, Step<'a>), Fault> {
        for (used, &byte) in input.iter().enumerate() {
            if self.position == Position::Data {
                let data = super::take(&input[used..], &mut self.size);
                if self.size == 0 {
                    let in_doubt = self.uses_crlf && data.ends_with(b"\r");
                    self.position =
                        if in_doubt { Position::AfterDoubtfulCr } else { Position::AfterData };
                }
                return Ok((used + data.len(), Step::Data(data)));
            }
            let before = self.position;
            self.position = self.after(byte)?;
            if self.position == Position::Data {
                self.uses_crlf = before == Position::AfterCr;
                self.settle_overhead()?;
                if self.size == 0 {
                    return Ok((used + 1, Step::LastChunk));
                }
            }
        }
        Ok((input.len(), Step::NeedMore))
    }

    /// Where one more byte of framing leads.
    #[inline]
    fn after(&mut self, byte: u8) -> Result<Position, Fault> {
        use Position::{
            AfterCr, AfterData, AfterDigits, AfterDoubtfulCr, Data, Digits, Extension, FirstDigit,
        };

        if self.line_bytes as usize == MAX_CHUNK_LINE_BYTES {
            return Err(Fault::ChunkLineTooLong);
        }
        self.line_bytes += 1;
        if let (FirstDigit | Digits, Some(digit)) = (self.position, char::from(byte).to_digit(16)) {
            let shifted = self.size.checked_mul(16);
            self.size = shifted.ok_or(Fault::Chunk("a chunk size overflows 64 bits"))?;
            self.size += u64::from(digit);
            return Ok(Digits);
        }
        match (self.position, byte) {
            (AfterData | AfterDoubtfulCr, b'\r') => Ok(AfterData),
            (AfterData, b'\n') => Ok(FirstDigit),
            (AfterDoubtfulCr, b'\n') => Err(Fault::Chunk("a chunk is shorter than its chunk size")),
            (AfterData | AfterDoubtfulCr, _) => {
                Err(Fault::Chunk("a chunk is longer than its chunk size"))
            }
            (FirstDigit, _) => Err(BAD_SIZE),
            (_, b'\n') => Ok(Data),
            (_, b'\r') => Ok(AfterCr),
            (AfterCr, _) => Err(Fault::Chunk("a chunk size line holds a bare CR")),
            (Extension, _) | (_, b';') => Ok(Extension),
            (_, b' ' | b'\t') => Ok(AfterDigits),
            _ => Err(BAD_SIZE),
        }
    }

    fn settle_overhead(&mut self) -> Result<(), Fault> {
        let owed = u64::from(self.overhead + std::mem::take(&mut self.line_bytes));
        let left = owed.saturating_sub(self.size.saturating_add(PLAIN_FRAMING_BYTES));
        if left > MAX_CHUNK_OVERHEAD_BYTES as u64 {
            return Err(Fault::ChunkOverhead);
        }
        self.overhead = left as u32;
        Ok(())
    }
}
