//! Validates one received field, and extracts what the connection needs from it.

use http::StatusCode;

use crate::error::Malformed;

/// Whether each byte is a lowercase token character (RFC 9110 §5.6.2).
static IS_NAME_BYTE: [bool; 256] = {
    let name_bytes = b"!#$%&'*+-.^_`|~0123456789abcdefghijklmnopqrstuvwxyz";
    let mut table = [false; 256];
    let mut index = 0;
    while index < name_bytes.len() {
        table[name_bytes[index] as usize] = true;
        index += 1;
    }
    table
};

/// Whether HTTP/2 forbids fields called `name` (RFC 9113 §8.2.2).
#[inline(always)]
pub(crate) fn is_connection_specific(name: &[u8]) -> bool {
    matches!(
        name,
        b"connection" | b"keep-alive" | b"proxy-connection" | b"transfer-encoding" | b"upgrade"
    )
}

#[derive(Clone, Copy, Default)]
pub(crate) enum NameKind {
    #[default]
    Regular,
    Status,
    ContentLength,
    ContentEncoding,
    Malformed(Malformed),
}

impl NameKind {
    pub(crate) fn classify(name: &[u8]) -> Self {
        match name {
            b":status" => Self::Status,
            b"content-length" => Self::ContentLength,
            b"content-encoding" => Self::ContentEncoding,
            [b':', ..] => Self::Malformed(Malformed::UnexpectedPseudoHeader),
            _ if is_connection_specific(name) => {
                Self::Malformed(Malformed::ConnectionSpecificField)
            }
            [_, ..] if name.iter().all(|&byte| IS_NAME_BYTE[usize::from(byte)]) => Self::Regular,
            _ => Self::Malformed(Malformed::InvalidName),
        }
    }
}

#[derive(Clone, Copy, Default)]
pub(crate) enum FieldKind {
    #[default]
    Regular,
    Status(StatusCode),
    ContentLength(u64),
    /// An error only if the response may have a body.
    InvalidContentLength,
    ContentEncoding,
    Malformed(Malformed),
}

impl FieldKind {
    /// `is_printable` skips the search for control characters.
    ///
    /// RFC 9113 §8.2.1 also forbids whitespace around a value. Servers send it and curl accepts
    /// it, and parsing the text trims it, so it is accepted.
    #[inline]
    pub(crate) fn classify(name_kind: NameKind, value: &[u8], is_printable: bool) -> Self {
        let is_control = |byte: u8| byte.is_ascii_control() && byte != b'\t';
        // A fold has no early exit, so it is vectorised.
        if !is_printable && value.iter().fold(false, |found, &byte| found | is_control(byte)) {
            return Self::Malformed(Malformed::InvalidValue);
        }
        match name_kind {
            NameKind::Regular => Self::Regular,
            NameKind::Status => StatusCode::from_bytes(value)
                .map_or(Self::Malformed(Malformed::InvalidStatus), Self::Status),
            NameKind::ContentLength => (parse_decimal(value).or_else(|| parse_length_list(value)))
                .map_or(Self::InvalidContentLength, Self::ContentLength),
            NameKind::ContentEncoding => Self::ContentEncoding,
            NameKind::Malformed(malformed) => Self::Malformed(malformed),
        }
    }
}

#[inline]
fn parse_decimal(digits: &[u8]) -> Option<u64> {
    digits.first()?;
    digits.iter().try_fold(0u64, |number, &digit| {
        number.checked_mul(10)?.checked_add(char::from(digit).to_digit(10)?.into())
    })
}

/// A list of equal numbers is a valid length too (RFC 9110 §8.6).
#[cold]
fn parse_length_list(value: &[u8]) -> Option<u64> {
    let mut lengths = value.split(|&byte| byte == b',').map(|m| parse_decimal(m.trim_ascii()));
    let first = lengths.next()??;
    lengths.all(|length| length == Some(first)).then_some(first)
}
