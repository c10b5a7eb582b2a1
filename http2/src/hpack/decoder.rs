//! Decodes field blocks to text. A field is validated once, when it arrives as a literal.

use std::sync::LazyLock;

use super::dynamic_table::{DynamicTable, LINE_END, Line, SEPARATOR};
use super::static_table::{self, FIRST_DYNAMIC_INDEX};
use super::{
    INDEXED, LITERAL_WITH_INDEXING, LITERAL_WITHOUT_INDEXING, PLAIN_STRING, TABLE_SIZE,
    TABLE_SIZE_UPDATE, huffman,
};
use crate::error::HpackFault;
use crate::response::{FieldKind, FieldSection, NameKind};
use crate::text_buffer::{BLOCK_BYTES, TextBuffer};

#[derive(Clone, Copy, Default)]
struct Metadata {
    name_kind: NameKind,
    field_kind: FieldKind,
}

struct StaticEntry {
    padded_text: Box<[u8]>,
    length: usize,
    name_length: usize,
    metadata: Metadata,
}

static STATIC_ENTRIES: LazyLock<[StaticEntry; static_table::ENTRIES.len()]> = LazyLock::new(|| {
    static_table::ENTRIES.map(|(name, value)| {
        let (name, value) = (name.as_bytes(), value.as_bytes());
        let name_kind = NameKind::classify(name);
        let field_kind = FieldKind::classify(name_kind, value, true);
        let padded_text: Box<[u8]> =
            [name, SEPARATOR, value, LINE_END, &[0; BLOCK_BYTES]].concat().into();
        let length = padded_text.len() - BLOCK_BYTES;
        StaticEntry {
            padded_text,
            length,
            name_length: name.len(),
            metadata: Metadata { name_kind, field_kind },
        }
    })
});

pub(crate) struct Decoder {
    tables: Tables,
    section: FieldSection,
    /// The last block if it has only indexed fields, and otherwise empty. Such a block leaves the
    /// table unchanged, so a repetition of it would decode to the same `section`.
    repeatable_block: Vec<u8>,
}

impl Decoder {
    pub(crate) fn new() -> Self {
        Self {
            tables: Tables { static_entries: &STATIC_ENTRIES, dynamic: DynamicTable::new() },
            section: FieldSection::default(),
            repeatable_block: Vec::new(),
        }
    }

    /// The fields of the last block.
    #[inline]
    pub(crate) fn section(&mut self) -> &mut FieldSection {
        &mut self.section
    }

    /// A malformed or oversized section is still decoded to its end, which keeps the table
    /// synchronised.
    #[inline]
    pub(crate) fn decode(&mut self, block: &[u8]) -> Result<&FieldSection, HpackFault> {
        if block.is_empty() || block != self.repeatable_block {
            self.repeatable_block.clear();
            if self.tables.decode_block(block, &mut self.section)? {
                self.repeatable_block.extend_from_slice(block);
            }
        }
        Ok(&self.section)
    }
}

struct Tables {
    static_entries: &'static [StaticEntry; static_table::ENTRIES.len()],
    dynamic: DynamicTable<Metadata>,
}

impl Tables {
    /// Replaces `section`, and returns whether `block` has only indexed fields.
    fn decode_block(
        &mut self,
        mut block: &[u8],
        section: &mut FieldSection,
    ) -> Result<bool, HpackFault> {
        section.clear();
        let mut is_all_indexed = true;
        while let [first_byte, ref rest @ ..] = *block
            && TABLE_SIZE_UPDATE.matches(first_byte)
        {
            (block, is_all_indexed) = (rest, false);
            match TABLE_SIZE_UPDATE.decode(first_byte, &mut block)? {
                size @ ..=TABLE_SIZE => self.dynamic.set_max_size(size),
                _ => return Err(HpackFault::TableSizeTooLarge),
            }
        }
        while let Some(&first_byte) = block.split_off_first() {
            if INDEXED.matches(first_byte) {
                let (line, metadata) = self.get_entry(INDEXED.decode(first_byte, &mut block)?)?;
                section.text.append_prefix(line.padded_text, line.length);
                section.record_field(&metadata.field_kind);
            } else {
                block = self.decode_literal(first_byte, block, section)?;
                is_all_indexed = false;
            }
        }
        Ok(is_all_indexed)
    }

    /// Returns the rest of `block`.
    #[inline(never)]
    fn decode_literal<'a>(
        &mut self,
        first_byte: u8,
        mut block: &'a [u8],
        section: &mut FieldSection,
    ) -> Result<&'a [u8], HpackFault> {
        if TABLE_SIZE_UPDATE.matches(first_byte) {
            return Err(HpackFault::LateTableSizeUpdate);
        }
        let is_indexing = LITERAL_WITH_INDEXING.matches(first_byte);
        let prefix = if is_indexing { LITERAL_WITH_INDEXING } else { LITERAL_WITHOUT_INDEXING };
        let text = &mut section.text;
        let start = text.len();
        let name_kind = match prefix.decode(first_byte, &mut block)? {
            0 => {
                decode_string(&mut block, text)?;
                let name_kind = NameKind::classify(&text[start..]);
                text.append_block(SEPARATOR, SEPARATOR.len());
                name_kind
            }
            index => {
                let (line, metadata) = self.get_entry(index)?;
                text.append_prefix(line.padded_text, line.name_length + SEPARATOR.len());
                metadata.name_kind
            }
        };
        let value_start = text.len();
        let is_printable = decode_string(&mut block, text)?;
        let value = &text[value_start..];
        let field_kind = FieldKind::classify(name_kind, value, is_printable);
        if is_indexing {
            let name = &text[start..value_start - SEPARATOR.len()];
            self.dynamic.insert(name, value, Metadata { name_kind, field_kind });
        }
        text.append_block(LINE_END, LINE_END.len());
        section.record_field(&field_kind);
        Ok(block)
    }

    #[inline(always)]
    fn get_entry(&self, index: usize) -> Result<(Line<'_>, &Metadata), HpackFault> {
        let entry = match index.checked_sub(FIRST_DYNAMIC_INDEX) {
            Some(dynamic_index) => self.dynamic.get(dynamic_index),
            None => self.static_entries.get(index.wrapping_sub(1)).map(|entry| {
                let StaticEntry { ref padded_text, length, name_length, ref metadata } = *entry;
                (Line { padded_text, length, name_length }, metadata)
            }),
        };
        entry.ok_or(HpackFault::InvalidIndex)
    }
}

/// Appends a string literal to `text`, and returns whether it is known to be printable ASCII.
#[inline(always)]
fn decode_string(block: &mut &[u8], text: &mut TextBuffer) -> Result<bool, HpackFault> {
    let &first_byte = block.split_off_first().ok_or(HpackFault::Truncated)?;
    let length = PLAIN_STRING.decode(first_byte, block)?;
    let padded = *block;
    let string = block.split_off(..length).ok_or(HpackFault::Truncated)?;
    if PLAIN_STRING.matches(first_byte) {
        text.append_prefix(padded, length);
        Ok(false)
    } else {
        huffman::decode(string, text)
    }
}
