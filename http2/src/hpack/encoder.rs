//! Encodes fields, without Huffman coding.
//!
//! A field enters the dynamic table when it is seen for the second time, so unique values such as
//! request identifiers never evict the fields that repeat.

use std::hash::{BuildHasher, Hasher};

use foldhash::fast::FixedState;

use super::dynamic_table::{DynamicTable, get_field_size};
use super::static_table::{FIRST_DYNAMIC_INDEX, find_name};
use super::{
    INDEXED, LITERAL_NEVER_INDEXED, LITERAL_WITH_INDEXING, LITERAL_WITHOUT_INDEXING, PLAIN_STRING,
    Prefix, TABLE_SIZE, TABLE_SIZE_UPDATE,
};

const BUCKET_COUNT: usize = 256;
const PREDICTION_COUNT: usize = 32;

/// A field, and how it may be compressed.
#[derive(Clone, Copy)]
pub(crate) enum Field<'a> {
    /// The entry of the static table at this index.
    Static(usize),
    /// A value that usually varies, under the name at an index of the static table.
    Varying {
        name_index: usize,
        value: &'a [u8],
    },
    Indexable {
        name: &'a [u8],
        value: &'a [u8],
    },
    /// No hop may index it (RFC 7541 §7.1.3).
    Sensitive {
        name: &'a [u8],
        value: &'a [u8],
    },
}

impl<'a> Field<'a> {
    /// The size that counts toward `SETTINGS_MAX_HEADER_LIST_SIZE`.
    pub(crate) fn get_size(self) -> usize {
        let (name, value) = self.get_name_and_value();
        get_field_size(name, value)
    }

    pub(crate) fn get_name_and_value(self) -> (&'a [u8], &'a [u8]) {
        let get_entry = |index: usize| super::static_table::ENTRIES[index - 1];
        match self {
            Self::Static(index) => (get_entry(index).0.as_bytes(), get_entry(index).1.as_bytes()),
            Self::Varying { name_index, value } => (get_entry(name_index).0.as_bytes(), value),
            Self::Indexable { name, value } | Self::Sensitive { name, value } => (name, value),
        }
    }
}

/// A collision costs only compression: the later field stays a literal.
#[derive(Clone, Copy, Default)]
struct Bucket {
    /// That of its entry in the table.
    sequence_number: u32,
    /// The hash of the last field that was not found here.
    candidate_hash: u32,
}

pub(crate) struct Encoder {
    table: DynamicTable<()>,
    buckets: Box<[Bucket; BUCKET_COUNT]>,
    /// The sequence number of the entry that each field of the last block matched. The next block
    /// usually has the same fields in the same order, and then needs no hash.
    predictions: [u32; PREDICTION_COUNT],
    field_position: usize,
    /// The smallest table size since the last block, if the next block must signal a change.
    unsignalled_min_size: Option<usize>,
    has_changed_table: bool,
}

impl Encoder {
    pub(crate) fn new() -> Self {
        Self {
            table: DynamicTable::new(),
            buckets: Box::new([Bucket::default(); BUCKET_COUNT]),
            predictions: [0; _],
            field_position: 0,
            unsignalled_min_size: None,
            has_changed_table: false,
        }
    }

    /// Applies the server's `SETTINGS_HEADER_TABLE_SIZE`.
    pub(crate) fn set_max_table_size(&mut self, size: usize) {
        let size = size.min(TABLE_SIZE);
        if size != self.table.max_size() {
            self.table.set_max_size(size);
            self.unsignalled_min_size = Some(self.unsignalled_min_size.unwrap_or(size).min(size));
        }
    }

    /// Must precede the fields of each block.
    #[inline(always)]
    pub(crate) fn start_block(&mut self, output: &mut Vec<u8>) {
        self.field_position = 0;
        self.has_changed_table = self.unsignalled_min_size.is_some();
        if let Some(min_size) = self.unsignalled_min_size.take() {
            if min_size < self.table.max_size() {
                TABLE_SIZE_UPDATE.encode(min_size, output);
            }
            TABLE_SIZE_UPDATE.encode(self.table.max_size(), output);
        }
    }

    /// Whether the last block changes the server's table, so that later blocks depend on it.
    #[inline]
    pub(crate) fn has_changed_table(&self) -> bool {
        self.has_changed_table
    }

    #[inline(always)]
    pub(crate) fn encode(&mut self, field: Field<'_>, output: &mut Vec<u8>) {
        match field {
            Field::Static(index) => INDEXED.encode(index, output),
            Field::Varying { name_index, value } => {
                LITERAL_WITHOUT_INDEXING.encode(name_index, output);
                encode_string(value, output);
            }
            Field::Indexable { name, value } => self.encode_indexable(name, value, output),
            Field::Sensitive { name, value } => {
                encode_literal(LITERAL_NEVER_INDEXED, name, value, output);
            }
        }
    }

    #[inline(always)]
    fn encode_indexable(&mut self, name: &[u8], value: &[u8], output: &mut Vec<u8>) {
        self.field_position = (self.field_position + 1) % PREDICTION_COUNT;
        let index = self.get_index(self.predictions[self.field_position]);
        match self.table.get(index) {
            Some((line, ())) if is_equal(line.value(), value) && is_equal(line.name(), name) => {
                INDEXED.encode(FIRST_DYNAMIC_INDEX + index, output);
            }
            _ => self.encode_unpredicted(name, value, output),
        }
    }

    #[inline(always)]
    fn get_index(&self, sequence_number: u32) -> usize {
        self.table.insert_count().wrapping_sub(sequence_number) as usize
    }

    #[inline(never)]
    fn encode_unpredicted(&mut self, name: &[u8], value: &[u8], output: &mut Vec<u8>) {
        let mut prefix = LITERAL_WITHOUT_INDEXING;
        // A larger field would evict most of the table.
        if get_field_size(name, value) <= self.table.max_size() / 2 {
            let mut hasher = FixedState::default().build_hasher();
            hasher.write(name);
            hasher.write(value);
            let hash = hasher.finish();
            let bucket_index = (hash >> 32) as usize % BUCKET_COUNT;
            let index = self.get_index(self.buckets[bucket_index].sequence_number);
            let bucket = &mut self.buckets[bucket_index];
            match self.table.get(index) {
                Some((line, ())) if line.value() == value && line.name() == name => {
                    self.predictions[self.field_position] = bucket.sequence_number;
                    return INDEXED.encode(FIRST_DYNAMIC_INDEX + index, output);
                }
                None if bucket.candidate_hash == hash as u32 => {
                    self.table.insert(name, value, ());
                    self.has_changed_table = true;
                    bucket.sequence_number = self.table.insert_count();
                    prefix = LITERAL_WITH_INDEXING;
                }
                _ => bucket.candidate_hash = hash as u32,
            }
        }
        encode_literal(prefix, name, value, output);
    }
}

/// As `==`, which for strings this short spends most of its time in calling `memcmp`.
#[inline(always)]
fn is_equal(left: &[u8], right: &[u8]) -> bool {
    fn compare_ends<const N: usize>(left: &[u8], right: &[u8]) -> bool {
        left.first_chunk::<N>() == right.first_chunk()
            && left.last_chunk::<N>() == right.last_chunk()
    }
    match left.len() {
        length if length != right.len() => false,
        0..2 => compare_ends::<1>(left, right),
        2..4 => compare_ends::<2>(left, right),
        4..8 => compare_ends::<4>(left, right),
        8..16 => compare_ends::<8>(left, right),
        16..32 => compare_ends::<16>(left, right),
        _ => left == right,
    }
}

fn encode_literal(prefix: Prefix, name: &[u8], value: &[u8], output: &mut Vec<u8>) {
    let name_index = find_name(name);
    prefix.encode(name_index, output);
    if name_index == 0 {
        encode_string(name, output);
    }
    encode_string(value, output);
}

#[inline(always)]
fn encode_string(string: &[u8], output: &mut Vec<u8>) {
    PLAIN_STRING.encode(string.len(), output);
    output.extend_from_slice(string);
}

#[cfg(test)]
mod tests {
    use super::is_equal;

    #[test]
    fn strings_are_equal_only_if_their_lengths_and_all_their_bytes_are() {
        for length in 0..40 {
            let left = vec![b'a'; length];
            assert!(is_equal(&left, &left.clone()), "{length} bytes");
            assert!(!is_equal(&left, &vec![b'a'; length + 1]), "{length} bytes");
            for index in 0..length {
                let mut right = left.clone();
                right[index] = b'b';
                assert!(!is_equal(&left, &right), "index {index} of {length}");
            }
        }
    }
}
