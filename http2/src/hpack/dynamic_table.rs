//! The dynamic table (RFC 7541 §4).

use super::TABLE_SIZE;
use crate::text_buffer::BLOCK_BYTES;

const ENTRY_OVERHEAD: usize = 32;
const MAX_ENTRIES: usize = TABLE_SIZE / ENTRY_OVERHEAD;
/// Evicted lines are removed when the text would exceed this.
const TEXT_CAPACITY: usize = 2 * TABLE_SIZE;

pub(super) const SEPARATOR: &[u8; 2] = b": ";
pub(super) const LINE_END: &[u8; 2] = b"\r\n";

/// The size of a field for the table and for `SETTINGS_MAX_HEADER_LIST_SIZE`.
#[inline]
pub(crate) fn get_field_size(name: &[u8], value: &[u8]) -> usize {
    name.len() + value.len() + ENTRY_OVERHEAD
}

/// A field as a line of text, `name: value\r\n`, so that the decoder renders it with one copy.
#[derive(Clone, Copy)]
pub(super) struct Line<'a> {
    /// Starts with the line, and has at least `BLOCK_BYTES`.
    pub(super) padded_text: &'a [u8],
    pub(super) length: usize,
    pub(super) name_length: usize,
}

impl<'a> Line<'a> {
    #[inline]
    pub(super) fn name(self) -> &'a [u8] {
        &self.padded_text[..self.name_length]
    }

    #[inline]
    pub(super) fn value(self) -> &'a [u8] {
        &self.padded_text[self.name_length + SEPARATOR.len()..self.length - LINE_END.len()]
    }
}

#[derive(Clone, Copy, Default)]
struct Entry<T> {
    start: u16,
    length: u16,
    name_length: u16,
    metadata: T,
}

/// Fields with metadata of type `T`. It allocates only when it is created.
pub(super) struct DynamicTable<T> {
    /// A ring, in which an entry's position follows from its sequence number.
    entries: Box<[Entry<T>; MAX_ENTRIES]>,
    entry_count: usize,
    insert_count: u32,
    /// The oldest line first.
    text: Box<[u8; TEXT_CAPACITY + BLOCK_BYTES]>,
    text_length: usize,
    size: usize,
    max_size: usize,
}

impl<T: Copy + Default> DynamicTable<T> {
    pub(super) fn new() -> Self {
        Self {
            entries: Box::new([Entry::default(); _]),
            entry_count: 0,
            insert_count: 0,
            text: Box::new([0; _]),
            text_length: 0,
            size: 0,
            max_size: TABLE_SIZE,
        }
    }

    /// The newest entry has `index` 0.
    #[inline(always)]
    pub(super) fn get(&self, index: usize) -> Option<(Line<'_>, &T)> {
        (index < self.entry_count).then(|| {
            let entry = &self.entries[self.get_position(index)];
            // The remainder changes nothing, but removes two bounds checks.
            let padded_text = &self.text[usize::from(entry.start) % TEXT_CAPACITY..];
            let (length, name_length) = (entry.length.into(), entry.name_length.into());
            (Line { padded_text, length, name_length }, &entry.metadata)
        })
    }

    /// The sequence number of the newest entry. Unlike an index, it does not change with later ones.
    #[inline]
    pub(super) fn insert_count(&self) -> u32 {
        self.insert_count
    }

    #[inline]
    pub(super) fn max_size(&self) -> usize {
        self.max_size
    }

    /// `max_size` is at most `TABLE_SIZE`.
    pub(super) fn set_max_size(&mut self, max_size: usize) {
        self.max_size = max_size;
        self.evict_down_to(max_size);
    }

    /// A field that is larger than the table empties it (RFC 7541 §4.4).
    pub(super) fn insert(&mut self, name: &[u8], value: &[u8], metadata: T) {
        let size = get_field_size(name, value);
        self.evict_down_to(self.max_size.saturating_sub(size));
        if size > self.max_size {
            return;
        }
        if self.text_length + size > TEXT_CAPACITY {
            self.compact();
        }
        let start = self.text_length;
        for part in [name, SEPARATOR, value, LINE_END] {
            self.text[self.text_length..][..part.len()].copy_from_slice(part);
            self.text_length += part.len();
        }
        let (length, name_length) = ((self.text_length - start) as u16, name.len() as u16);
        self.insert_count = self.insert_count.wrapping_add(1);
        self.entries[self.get_position(0)] =
            Entry { start: start as u16, length, name_length, metadata };
        self.entry_count += 1;
        self.size += size;
    }

    #[inline(always)]
    fn get_position(&self, index: usize) -> usize {
        (self.insert_count as usize).wrapping_sub(index) % MAX_ENTRIES
    }

    fn evict_down_to(&mut self, size: usize) {
        while self.size > size
            && let Some((oldest, _)) = self.get(self.entry_count - 1)
        {
            self.size -= get_field_size(oldest.name(), oldest.value());
            self.entry_count -= 1;
        }
    }

    fn compact(&mut self) {
        let oldest = self.entry_count.checked_sub(1).map(|index| self.get_position(index));
        let evicted_bytes = oldest.map_or(self.text_length as u16, |at| self.entries[at].start);
        self.text.copy_within(evicted_bytes.into()..self.text_length, 0);
        self.text_length -= usize::from(evicted_bytes);
        for index in 0..self.entry_count {
            self.entries[self.get_position(index)].start -= evicted_bytes;
        }
    }
}
