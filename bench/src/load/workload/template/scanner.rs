//! Finding placeholders in text.

use std::ops::Range;

use memchr::memmem;
use percent_encoding::percent_decode;

/// The range of the first `{{...}}` in `text`. One that is not closed extends to the end. In
/// `{{{seq}}}`, the outer braces are text.
pub(super) fn find_placeholder(text: &[u8]) -> Option<Range<usize>> {
    let first =
        memchr::memchr_iter(b'{', text).find(|&index| text.get(index + 1) == Some(&b'{'))?;
    let start = first + text[first + 2..].iter().take_while(|&&byte| byte == b'{').count();
    let end = memmem::find(&text[start..], b"}}").map_or(text.len(), |length| start + length + 2);
    Some(start..end)
}

/// The index of the first ASCII byte that matches and is not inside a closed `{{...}}`.
pub(crate) fn find_outside_placeholders(
    text: &str,
    is_match: impl Fn(u8) -> bool,
) -> Option<usize> {
    let (bytes, mut index, mut may_close) = (text.as_bytes(), 0, true);
    while let Some(offset) = bytes[index..].iter().position(|&byte| is_match(byte) || byte == b'{')
    {
        index += offset;
        let byte = bytes[index];
        if is_match(byte) {
            return Some(index);
        }
        if may_close && bytes.get(index + 1) == Some(&b'{') {
            let length = memmem::find(&bytes[index..], b"}}");
            may_close = length.is_some();
            index += length.unwrap_or(0);
        }
        index += 1;
    }
    None
}

/// Undoes the URL encoding of the placeholders in `text`, and of nothing else.
pub(crate) fn decode_placeholders(text: &[u8]) -> Vec<u8> {
    decode_between(&decode_between(text, b"{{", b"}}"), b"%7B%7B", b"%7D%7D")
}

fn decode_between(mut text: &[u8], opening: &[u8], closing: &[u8]) -> Vec<u8> {
    let mut output = Vec::new();
    while let Some(start) = memmem::find(text, opening)
        && let Some(length) = memmem::find(&text[start..], closing)
    {
        // As in `find_placeholder`, further opening braces before it are text.
        let end = start + length + closing.len();
        let start = start + memmem::rfind(&text[start..end], opening).unwrap_or(0);
        let encoded = text[start..end].iter().map(|&byte| if byte == b'+' { b' ' } else { byte });
        output.extend_from_slice(&text[..start]);
        output.extend(percent_decode(&encoded.collect::<Vec<_>>()));
        text = &text[end..];
    }
    output.extend_from_slice(text);
    output
}
