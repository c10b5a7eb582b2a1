//! A byte buffer for appending many short strings.

use std::ops::{Deref, DerefMut};

/// A string up to this size is copied as a block of this size, which takes a few instructions
/// where a call to `memcpy` takes dozens.
pub(crate) const BLOCK_BYTES: usize = 48;

/// Its spare capacity is initialised, so safe code can write past the end of the contents.
#[derive(Default)]
pub(crate) struct TextBuffer {
    bytes: Vec<u8>,
    /// Narrower than `usize`, so that the end of a range needs no check for overflow.
    length: u32,
}

impl TextBuffer {
    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.length as usize
    }

    #[inline]
    pub(crate) fn clear(&mut self) {
        self.length = 0;
    }

    /// The `count` bytes after the contents. [`advance`](Self::advance) makes them part of those.
    #[inline(always)]
    pub(crate) fn get_spare(&mut self, count: usize) -> &mut [u8] {
        let range = self.len()..self.len() + count;
        if range.end <= self.bytes.len() { &mut self.bytes[range] } else { self.grow(count) }
    }

    #[inline(always)]
    pub(crate) fn advance(&mut self, count: usize) {
        self.length += count as u32;
    }

    #[inline(never)]
    pub(crate) fn append(&mut self, text: &[u8]) {
        self.get_spare(text.len()).copy_from_slice(text);
        self.advance(text.len());
    }

    /// Appends the first `length` bytes of `block`.
    #[inline(always)]
    pub(crate) fn append_block<const N: usize>(&mut self, block: &[u8; N], length: usize) {
        let start = self.len();
        match self.bytes.get_mut(start..start + N) {
            Some(spare) => {
                spare.copy_from_slice(block);
                self.advance(length);
            }
            None => self.append(&block[..length]),
        }
    }

    /// Appends the first `length` bytes of `padded`. It is fastest if that has `BLOCK_BYTES` or more.
    #[inline(always)]
    pub(crate) fn append_prefix(&mut self, padded: &[u8], length: usize) {
        match padded.first_chunk::<BLOCK_BYTES>() {
            Some(block) if length <= BLOCK_BYTES => self.append_block(block, length),
            _ => self.append(&padded[..length]),
        }
    }

    #[cold]
    fn grow(&mut self, count: usize) -> &mut [u8] {
        let start = self.len();
        self.bytes.resize((start + count + BLOCK_BYTES).next_multiple_of(512), 0);
        &mut self.bytes[start..start + count]
    }
}

impl Deref for TextBuffer {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        &self.bytes[..self.len()]
    }
}

impl DerefMut for TextBuffer {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.bytes[..self.length as usize]
    }
}
