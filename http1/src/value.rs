//! The grammar of field values that requests and responses share.

/// The members of a comma-separated list, trimmed, without empty ones (RFC 9110 §5.6.1).
pub(crate) fn members(value: &[u8]) -> impl Iterator<Item = &[u8]> {
    value.split(|&byte| byte == b',').map(<[u8]>::trim_ascii).filter(|member| !member.is_empty())
}

/// Digits alone: unlike `str::parse`, this takes no sign.
pub(crate) fn decimal(digits: &[u8]) -> Option<u64> {
    if digits.is_empty() {
        return None;
    }
    digits.iter().try_fold(0u64, |number, &byte| {
        number.checked_mul(10)?.checked_add(char::from(byte).to_digit(10)?.into())
    })
}

/// What the `Content-Length` fields of one message say together.
#[derive(Clone, Copy, Default)]
pub(crate) enum ContentLength {
    #[default]
    Absent,
    Known(u64),
    Malformed,
    Conflicting,
}

impl ContentLength {
    /// Takes one more field into account. Repeats must be equal (RFC 9110 §8.6).
    pub(crate) fn and(self, value: &[u8]) -> Self {
        if let (Self::Absent, Some(length)) = (self, decimal(value)) {
            return Self::Known(length);
        }
        value.split(|&byte| byte == b',').fold(self, |so_far, member| {
            match (so_far, decimal(member.trim_ascii())) {
                (_, None) => Self::Malformed,
                (Self::Absent, Some(length)) => Self::Known(length),
                (Self::Known(first), Some(length)) if first != length => Self::Conflicting,
                _ => so_far,
            }
        })
    }
}

/// Whether `text` is not empty and has only allowed bytes. It tests 8 bytes at a time, since the
/// compiler vectorises a plain loop only for inputs that are longer than most of these.
#[inline]
pub fn consists_of(text: &[u8], is_allowed: impl Fn(u8) -> bool) -> bool {
    let is_valid = |bytes: &[u8]| bytes.iter().fold(true, |valid, &byte| valid & is_allowed(byte));
    match text.last_chunk::<8>() {
        Some(last) => is_valid(last) && text.as_chunks::<8>().0.iter().all(|chunk| is_valid(chunk)),
        None => !text.is_empty() && is_valid(text),
    }
}
