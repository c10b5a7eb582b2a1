//! Text with `{{placeholders}}`, compiled once and rendered for each request.
//!
//! The code of a template is a list of literals. Each starts with a varint of twice its length,
//! plus 1 if a placeholder follows it, in which case the placeholder's index comes next. A literal
//! with no placeholder ends the template.

mod compiler;
mod escape;
mod scanner;
mod syntax;

pub(super) use compiler::{Compiler, Usage};
use escape::Escape;
pub(super) use scanner::{decode_placeholders, find_outside_placeholders};
pub(super) use syntax::Syntax;

use super::data_file::DataFile;
use super::varint::take_varint;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Placeholder {
    Seq,
    Uuid,
    Random {
        low: i64,
        high: i64,
    },
    /// Only a column can have characters that need escaping.
    Column {
        index: usize,
        escape: Escape,
    },
}

impl Placeholder {
    pub(super) fn get_column_index(&self) -> Option<usize> {
        if let Self::Column { index, .. } = self { Some(*index) } else { None }
    }
}

/// The values of one request.
pub(super) struct Values<'a> {
    pub(super) placeholders: &'a [Placeholder],
    pub(super) seq: u64,
    pub(super) rng: fastrand::Rng,
    pub(super) data: &'a DataFile,
    pub(super) row_index: usize,
}

impl Values<'_> {
    /// Appends the template at the start of `code` to `output`, and advances `code` past it.
    #[inline]
    pub(super) fn render(&mut self, code: &mut &[u8], output: &mut Vec<u8>) {
        loop {
            let header = take_varint(code);
            let (literal, rest) = code.split_at(header >> 1);
            output.extend_from_slice(literal);
            *code = rest;
            if header & 1 == 0 {
                return;
            }
            self.write_value(self.placeholders[take_varint(code)], output);
        }
    }

    fn write_value(&mut self, placeholder: Placeholder, output: &mut Vec<u8>) {
        let mut digits = itoa::Buffer::new();
        match placeholder {
            Placeholder::Seq => output.extend_from_slice(digits.format(self.seq).as_bytes()),
            Placeholder::Random { low, high } => {
                output.extend_from_slice(digits.format(self.rng.i64(low..=high)).as_bytes());
            }
            Placeholder::Uuid => {
                let uuid = uuid::Builder::from_random_bytes(self.rng.u128(..).to_le_bytes());
                let mut buffer = uuid::Uuid::encode_buffer();
                let text = uuid.into_uuid().hyphenated().encode_lower(&mut buffer);
                output.extend_from_slice(text.as_bytes());
            }
            Placeholder::Column { index, escape } => {
                escape.write(self.data.get_value(self.row_index, index), output);
            }
        }
    }
}
