//! The bytes of one send, which may take several writes.

use std::collections::VecDeque;
use std::io;

use bytes::{Buf, Bytes};

use super::Event;

/// The most bytes in one write.
pub(crate) const MAX_WRITE_SIZE: usize = 1 << 20;

/// A buffer, and then pieces of a body that are too large to be worth copying into it.
pub(crate) struct Outgoing {
    pub(super) buffer: Vec<u8>,
    body: VecDeque<Bytes>,
    written: usize,
    length: usize,
}

impl Outgoing {
    /// No piece of `body` may be empty.
    #[inline]
    pub(crate) fn new(buffer: Vec<u8>, body: Vec<Bytes>) -> Self {
        let length = buffer.len() + body.iter().map(Bytes::len).sum::<usize>();
        Self { buffer, body: body.into(), written: 0, length }
    }

    /// The length of the next write.
    #[inline]
    pub(super) fn get_write_size(&self) -> usize {
        (self.length - self.written).min(MAX_WRITE_SIZE)
    }

    /// The start of the next write, which may be all of it.
    #[inline]
    pub(super) fn get_first_slice(&self) -> &[u8] {
        let slice = match self.body.front() {
            Some(piece) if self.written >= self.buffer.len() => piece,
            _ => &self.buffer[self.written..],
        };
        &slice[..slice.len().min(MAX_WRITE_SIZE)]
    }

    /// The next write, of at most `limit` bytes, unless it needs a vectored send.
    #[inline]
    pub(super) fn get_contiguous_write(&self, limit: usize) -> Option<&[u8]> {
        self.get_first_slice().get(..self.get_write_size().min(limit))
    }

    /// The next `limit` bytes, or all that are left.
    pub(super) fn list_slices(&self, mut limit: usize) -> impl Iterator<Item = &[u8]> {
        let buffer = self.buffer.get(self.written..).filter(|rest| !rest.is_empty());
        buffer.into_iter().chain(self.body.iter().map(|piece| &piece[..])).map_while(move |slice| {
            let length = slice.len().min(limit);
            limit -= length;
            (length > 0).then(|| &slice[..length])
        })
    }

    /// Records a write, and says whether it was the last.
    #[inline]
    pub(super) fn advance(&mut self, length: usize) -> bool {
        let mut body_length = length.saturating_sub(self.buffer.len().saturating_sub(self.written));
        while let Some(piece) = self.body.pop_front_if(|piece| piece.len() <= body_length) {
            body_length -= piece.len();
        }
        self.body.front_mut().into_iter().for_each(|piece| piece.advance(body_length));
        self.written += length;
        self.written == self.length
    }

    pub(super) fn into_failure(self, error: io::Error) -> Event {
        Event::SendFailed { error, wrote_any: self.written > 0 }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn writes_of_any_size_send_each_byte_once_and_in_order() {
        for buffer in ["", "head"] {
            for limit in 1..=14 {
                let pieces = ["a", "bcde", "fgh"].map(Bytes::from);
                let (mut data, mut sent) =
                    (Outgoing::new(buffer.into(), pieces.into()), Vec::<u8>::new());
                loop {
                    let bytes = data.list_slices(limit).collect::<Vec<_>>().concat();
                    assert_eq!(bytes.len(), data.get_write_size().min(limit));
                    assert_eq!(bytes[0], data.get_first_slice()[0]);
                    sent.extend(&bytes);
                    if data.advance(bytes.len()) {
                        break;
                    }
                }
                assert_eq!(sent, format!("{buffer}abcdefgh").as_bytes());
            }
        }
    }
}
