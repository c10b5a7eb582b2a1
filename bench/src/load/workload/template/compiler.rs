//! Turns text into the code of a template.

use std::ops::BitOrAssign;

use anyhow::{Context, Result, bail, ensure};
use foldhash::fast::RandomState;
use indexmap::IndexSet;

use super::scanner::find_placeholder;
use super::{Placeholder, Syntax};
use crate::load::workload::data_file::DataFile;
use crate::load::workload::varint::push_varint;

/// The most characters of a placeholder that an error quotes.
const MAX_QUOTED_LENGTH: usize = 40;
/// Stands for two literal opening braces.
const LITERAL_BRACES: &str = "\"{{\"";

/// What a template needs from a request's values.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub(crate) struct Usage {
    /// Whether the rendered text can differ from the source.
    pub(crate) has_placeholder: bool,
    pub(crate) reads_seq: bool,
    pub(crate) reads_row: bool,
}

impl BitOrAssign for Usage {
    fn bitor_assign(&mut self, other: Self) {
        self.has_placeholder |= other.has_placeholder;
        self.reads_seq |= other.reads_seq;
        self.reads_row |= other.reads_row;
    }
}

/// Compiles all templates of a workload, which share one table of placeholders.
pub(crate) struct Compiler<'a> {
    /// If false, all text is literal.
    is_enabled: bool,
    data: Option<&'a DataFile>,
    placeholders: IndexSet<Placeholder, RandomState>,
    has_ignored_placeholder: bool,
}

impl<'a> Compiler<'a> {
    pub(crate) fn new(is_enabled: bool, data: Option<&'a DataFile>) -> Self {
        Self { is_enabled, data, placeholders: IndexSet::default(), has_ignored_placeholder: false }
    }

    pub(crate) fn is_enabled(&self) -> bool {
        self.is_enabled
    }

    /// Whether a built-in placeholder was left as text because templates are disabled.
    pub(crate) fn has_ignored_placeholder(&self) -> bool {
        self.has_ignored_placeholder
    }

    pub(crate) fn into_placeholders(self) -> Vec<Placeholder> {
        self.placeholders.into_iter().collect()
    }

    /// Appends the code of `text` to `code`.
    pub(crate) fn compile(
        &mut self,
        text: &[u8],
        mut syntax: Syntax,
        code: &mut Vec<u8>,
    ) -> Result<Usage> {
        let (mut usage, mut literal, mut rest) = (Usage::default(), Vec::new(), text);
        let mut is_binary = None;
        while let Some(range) = find_placeholder(rest) {
            let (before, source) = (&rest[..range.start], &rest[range.clone()]);
            if !self.is_enabled {
                self.has_ignored_placeholder |=
                    matches!(source, b"{{seq}}" | b"{{uuid}}") || source.starts_with(b"{{rand ");
                break;
            }
            literal.extend_from_slice(before);
            syntax = syntax.advance(before);
            rest = &rest[range.end..];
            match self.parse_placeholder(source, syntax) {
                Ok(Some(placeholder)) => {
                    usage |= Usage {
                        has_placeholder: true,
                        reads_seq: placeholder == Placeholder::Seq,
                        reads_row: matches!(placeholder, Placeholder::Column { .. }),
                    };
                    push_varint(code, literal.len() << 1 | 1);
                    code.append(&mut literal);
                    push_varint(code, self.insert_placeholder(placeholder)?);
                }
                Ok(None) => {
                    usage.has_placeholder = true;
                    literal.extend_from_slice(b"{{");
                }
                // Binary data, such as a file in a multipart body, has braces by chance.
                Err(_) if *is_binary.get_or_insert_with(|| str::from_utf8(text).is_err()) => {
                    let inner_start =
                        memchr::memmem::rfind(source, b"{{").filter(|&index| index > 0);
                    let length = inner_start.unwrap_or(source.len());
                    literal.extend_from_slice(&source[..length]);
                    rest = &text[text.len() - rest.len() - (source.len() - length)..];
                }
                Err(error) => return Err(error),
            }
        }
        push_varint(code, (literal.len() + rest.len()) << 1);
        code.extend_from_slice(&literal);
        code.extend_from_slice(rest);
        Ok(usage)
    }

    /// Returns `None` for [`LITERAL_BRACES`].
    fn parse_placeholder(&self, source: &[u8], syntax: Syntax) -> Result<Option<Placeholder>> {
        let content = source[2..].strip_suffix(b"}}").with_context(|| {
            format!("a {{{{ has no closing }}}}; write {{{{{LITERAL_BRACES}}}}} for literal braces")
        })?;
        let content = str::from_utf8(content)?.trim();
        if content == LITERAL_BRACES {
            return Ok(None);
        }
        ensure!(syntax != Syntax::JsonEscape, "a placeholder follows a backslash in a JSON string");
        let find_column = |name: &str, is_raw| -> Result<_> {
            let index = self.data.map_or(Ok(None), |data| data.find_column(name.trim()))?;
            Ok(index.map(|index| Placeholder::Column { index, escape: syntax.get_escape(is_raw) }))
        };
        if let Some(column) = find_column(content, false)? {
            return Ok(Some(column));
        }
        if let Some(name) = content.strip_prefix("raw ")
            && let Some(column) = find_column(name, true)?
        {
            return Ok(Some(column));
        }
        let mut words = content.split_whitespace();
        match std::array::from_fn(|_| words.next()) {
            [Some("seq"), None, None, None] => Ok(Some(Placeholder::Seq)),
            [Some("uuid"), None, None, None] => {
                ensure!(syntax != Syntax::Json, "{{{{uuid}}}} needs quotes around it in JSON");
                Ok(Some(Placeholder::Uuid))
            }
            [Some("rand"), low, high, extra] => {
                let parse = |word: Option<&str>| word?.parse::<i64>().ok();
                let range = parse(low)
                    .zip(parse(high))
                    .filter(|(low, high)| low <= high && extra.is_none());
                let (low, high) = range.context(
                    "expected {{rand LOW HIGH}} with two integers, and LOW at most HIGH",
                )?;
                Ok(Some(Placeholder::Random { low, high }))
            }
            _ => bail!(
                "unknown placeholder {}: expected seq, uuid, rand LOW HIGH or a column of {}",
                quote_placeholder(content),
                self.data.map_or("--data-file".to_owned(), DataFile::format_header_location)
            ),
        }
    }

    fn insert_placeholder(&mut self, placeholder: Placeholder) -> Result<usize> {
        let (index, is_new) = self.placeholders.insert_full(placeholder);
        if is_new
            && let (Placeholder::Column { index, escape }, Some(data)) = (placeholder, self.data)
        {
            data.validate_column(index, |value| escape.validate(value))?;
        }
        Ok(index)
    }
}

/// Braces that are no placeholder may enclose any part of a body, so only a name is quoted.
fn quote_placeholder(content: &str) -> String {
    let is_name = content.chars().all(|c| c.is_alphanumeric() || " _-.$".contains(c));
    let is_short = content.chars().count() <= MAX_QUOTED_LENGTH;
    format!("{{{{{}}}}}", if is_name && is_short { content } else { "..." })
}
