//! For each target, the index of its prototype and its patch.

use anyhow::{Context, Result};

use super::varint::{push_varint, take_varint};

/// One record in this many has its offset stored. The others are found by their lengths.
const BLOCK_LENGTH: usize = 8;
/// The bytes by which a record can be expected to exceed its line.
const RECORD_OVERHEAD_BYTES: usize = 4;

/// A record is the length of its patch, the index of its prototype among the shared ones, and the
/// patch.
#[derive(Default)]
pub(super) struct Records {
    /// How many of the first targets have the prototype of their own index, and no record.
    own_count: usize,
    record_count: usize,
    bytes: Vec<u8>,
    block_offsets: Vec<u32>,
}

impl Records {
    pub(super) fn target_count(&self) -> usize {
        self.own_count + self.record_count
    }

    /// Reserves capacity for the targets in `text`. Pages that stay unused take no memory, whereas
    /// growing would leave copies in the heap.
    pub(super) fn reserve_for_text(&mut self, text: &str) {
        let line_count = memchr::memchr_iter(b'\n', text.as_bytes()).count() + 1;
        self.bytes.reserve(text.len() + line_count * RECORD_OVERHEAD_BYTES);
        self.block_offsets.reserve(line_count.div_ceil(BLOCK_LENGTH));
    }

    /// Adds a target. Those with a prototype of their own and no patch must come first.
    pub(super) fn push(&mut self, prototype_index: usize, patch: &[u8]) -> Result<()> {
        if patch.is_empty() && self.record_count == 0 && prototype_index == self.own_count {
            self.own_count += 1;
            return Ok(());
        }
        if self.record_count.is_multiple_of(BLOCK_LENGTH) {
            let offset = self.bytes.len().try_into().ok();
            self.block_offsets.push(offset.context("the targets are over the limit of 4 GiB")?);
        }
        push_varint(&mut self.bytes, patch.len());
        push_varint(&mut self.bytes, prototype_index - self.own_count);
        self.bytes.extend_from_slice(patch);
        self.record_count += 1;
        Ok(())
    }

    /// The index of a target's prototype, and its patch.
    #[inline]
    pub(super) fn get(&self, target_index: usize) -> (usize, &[u8]) {
        let Some(index) = target_index.checked_sub(self.own_count) else {
            return (target_index, &[]);
        };
        let mut rest = &self.bytes[self.block_offsets[index / BLOCK_LENGTH] as usize..];
        let mut take_record = || {
            let (patch_length, shared_index) = (take_varint(&mut rest), take_varint(&mut rest));
            let patch;
            (patch, rest) = rest.split_at(patch_length);
            (self.own_count + shared_index, patch)
        };
        for _ in 0..index % BLOCK_LENGTH {
            take_record();
        }
        take_record()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_target_keeps_its_prototype_and_patch() {
        let create_target = |index: usize| match index {
            ..5 => (index, Vec::new()),
            _ => (5 + index % 200, vec![index as u8; 1 + index % 300]),
        };
        let mut records = Records::default();
        for (prototype_index, patch) in (0..1000).map(create_target) {
            records.push(prototype_index, &patch).unwrap();
        }
        assert_eq!(records.target_count(), 1000);
        for index in 0..1000 {
            let (prototype_index, patch) = records.get(index);
            assert_eq!((prototype_index, patch.to_vec()), create_target(index));
        }
    }

    #[test]
    fn a_short_target_takes_under_three_bytes_more_than_its_patch() {
        let mut records = Records::default();
        (0..1000).for_each(|index| records.push(index, b"").unwrap());
        (0..1000).for_each(|_| records.push(1000, b"patch").unwrap());
        assert!(records.bytes.len() + size_of_val(&records.block_offsets[..]) < 1000 * (5 + 3));
    }
}
