//! The targets of a workload, stored compactly.
//!
//! A target is a record: the index of a [`Prototype`], and a patch. A patch is a list of fields,
//! each a varint and the code of a template. The first targets each have their own prototype and an
//! empty patch, so a request without placeholders is only a clone. Later targets share prototypes
//! and keep their own text in the patch, which takes about as many bytes as in the file.

use http::HeaderName;

use super::prototype::Prototype;
use super::records::Records;
use super::template::{Placeholder, Values};
use super::varint::take_varint;

/// The part of a request that a template produces.
#[derive(Clone, Copy)]
pub(super) enum Field {
    /// The path and query. It precedes a request's other fields.
    Path,
    Body,
    /// `name_index` is into [`TargetTable::header_names`]. A name's first value replaces the
    /// prototype's values.
    Header {
        name_index: usize,
        is_first: bool,
    },
}

impl Field {
    pub(super) fn encode(self) -> usize {
        match self {
            Self::Path => 0,
            Self::Body => 1,
            Self::Header { name_index, is_first } => 2 + (name_index << 1 | usize::from(is_first)),
        }
    }

    fn decode(tag: usize) -> Self {
        match tag {
            0 => Self::Path,
            1 => Self::Body,
            _ => Self::Header { name_index: (tag - 2) >> 1, is_first: tag & 1 == 1 },
        }
    }
}

#[derive(Default)]
pub(super) struct TargetTable {
    pub(super) prototypes: Vec<Prototype>,
    pub(super) records: Records,
    pub(super) header_names: Vec<HeaderName>,
    pub(super) placeholders: Vec<Placeholder>,
}

impl TargetTable {
    /// Renders each field in which a target differs from its prototype into `buffer`, and passes
    /// it to `apply`.
    #[inline]
    pub(super) fn render_fields<E>(
        &self,
        target_index: usize,
        values: &mut Values<'_>,
        buffer: &mut Vec<u8>,
        mut apply: impl FnMut(Field, &[u8]) -> Result<(), E>,
    ) -> Result<(), E> {
        let (prototype_index, patch) = self.records.get(target_index);
        let prototype = &self.prototypes[prototype_index];
        let mut render_field = |field, code: &mut &[u8]| {
            buffer.clear();
            values.render(code, buffer);
            apply(field, buffer)
        };
        for mut patch in [patch, &prototype.patch] {
            while !patch.is_empty() {
                render_field(Field::decode(take_varint(&mut patch)), &mut patch)?;
            }
        }
        prototype
            .body_code
            .as_deref()
            .map_or(Ok(()), |mut code| render_field(Field::Body, &mut code))
    }
}
