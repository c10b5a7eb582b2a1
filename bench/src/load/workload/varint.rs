//! LEB128 integers, which keep the code of templates and targets small.

pub(super) fn push_varint(code: &mut Vec<u8>, mut value: usize) {
    while value >= 0x80 {
        code.push(value as u8 | 0x80);
        value >>= 7;
    }
    code.push(value as u8);
}

/// Reads the integer at the start of `code`, and advances `code` past it.
#[inline]
pub(super) fn take_varint(code: &mut &[u8]) -> usize {
    let (mut value, mut shift) = (0, 0);
    loop {
        let byte = code[0];
        *code = &code[1..];
        value |= usize::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return value;
        }
        shift += 7;
    }
}
