//! A decoded head or trailer section.

use http::{HeaderMap, StatusCode};

use super::FieldKind;
use crate::error::Malformed;
use crate::limits::{MAX_HEAD_BYTES, MAX_HEAD_FIELDS};
use crate::text_buffer::TextBuffer;

/// A head's text starts with `:status: 200\r\n`, which is one byte longer than this line.
const STATUS_LINE: [u8; 13] = *b"HTTP/2 200 \r\n";
const STATUS_LINE_OFFSET: usize = 1;
const BLANK_LINE: &[u8; 2] = b"\r\n";

#[derive(Default)]
pub(crate) struct FieldSection {
    /// One line for each field. Append a line, and then call `record_field`.
    pub(crate) text: TextBuffer,
    summary: Summary,
}

#[derive(Default)]
struct Summary {
    /// Includes `:status`.
    field_count: usize,
    status: Option<StatusCode>,
    content_length: Option<u64>,
    has_invalid_content_length: bool,
    has_content_encoding: bool,
    malformed: Option<Malformed>,
    is_rendered: bool,
}

impl FieldSection {
    #[inline]
    pub(crate) fn clear(&mut self) {
        self.text.clear();
        self.summary = Summary::default();
    }

    #[inline(always)]
    pub(crate) fn record_field(&mut self, kind: &FieldKind) {
        let summary = &mut self.summary;
        match *kind {
            FieldKind::Regular => {}
            FieldKind::Status(status) if summary.field_count == 0 => summary.status = Some(status),
            FieldKind::Status(_) => _ = summary.malformed.insert(Malformed::UnexpectedPseudoHeader),
            FieldKind::ContentLength(length) => {
                let previous = summary.content_length.replace(length);
                summary.has_invalid_content_length |= previous.is_some_and(|other| other != length);
            }
            FieldKind::InvalidContentLength => summary.has_invalid_content_length = true,
            FieldKind::ContentEncoding => summary.has_content_encoding = true,
            FieldKind::Malformed(malformed) => _ = summary.malformed.get_or_insert(malformed),
        }
        summary.field_count += 1;
        if self.text.len() + BLANK_LINE.len() > STATUS_LINE_OFFSET + MAX_HEAD_BYTES {
            // Discarding the text bounds the memory that a compression bomb takes.
            std::hint::cold_path();
            summary.malformed.get_or_insert(Malformed::TooManyBytes);
            self.text.clear();
        }
    }

    /// Validates the section as a head.
    #[inline]
    pub(crate) fn get_status(&self) -> Result<StatusCode, Malformed> {
        self.validate()?;
        self.summary.status.ok_or(Malformed::MissingStatus)
    }

    #[inline]
    pub(crate) fn get_content_length(&self) -> Result<Option<u64>, Malformed> {
        if self.summary.has_invalid_content_length {
            return Err(Malformed::InvalidContentLength);
        }
        Ok(self.summary.content_length)
    }

    #[inline]
    pub(crate) fn has_content_encoding(&self) -> bool {
        self.summary.has_content_encoding
    }

    /// Completes the text of a section for which `get_status` succeeded.
    #[inline]
    pub(crate) fn render_head(&mut self) -> &[u8] {
        if !std::mem::replace(&mut self.summary.is_rendered, true) {
            let mut line = STATUS_LINE;
            line["HTTP/2 ".len()..][..3].copy_from_slice(&self.text[":status: ".len()..][..3]);
            self.text[STATUS_LINE_OFFSET..][..line.len()].copy_from_slice(&line);
            self.text.append_block(BLANK_LINE, 2);
        }
        &self.text[STATUS_LINE_OFFSET..]
    }

    /// Validates the section as trailers. An empty one gives `None`.
    pub(crate) fn parse_trailers(&self) -> Result<Option<Box<HeaderMap>>, Malformed> {
        self.validate()?;
        if self.summary.status.is_some() {
            return Err(Malformed::UnexpectedPseudoHeader);
        }
        Ok((!self.text.is_empty()).then(|| {
            let head = [&STATUS_LINE[..], &self.text, BLANK_LINE].concat();
            Box::new(ringfetch_http1::header_map(&head))
        }))
    }

    #[inline]
    fn validate(&self) -> Result<(), Malformed> {
        let Summary { field_count, status, malformed, .. } = self.summary;
        match malformed {
            Some(malformed) => Err(malformed),
            None if field_count > MAX_HEAD_FIELDS + usize::from(status.is_some()) => {
                Err(Malformed::TooManyFields)
            }
            None => Ok(()),
        }
    }
}
