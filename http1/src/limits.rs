//! What a server may send before the decoder refuses it.

/// The most bytes in one response head, and in the blank lines before the heads.
pub const MAX_HEAD_BYTES: usize = 64 * 1024;

/// The most fields in one response head.
pub const MAX_HEAD_FIELDS: usize = 256;

/// The most interim (1xx) heads before the final one.
pub const MAX_INTERIM_HEADS: usize = 100;

/// The most bytes in the trailer section.
pub const MAX_TRAILER_BYTES: usize = 64 * 1024;

/// The most fields in the trailer section.
pub const MAX_TRAILER_FIELDS: usize = 256;

/// The most bytes of framing between two chunks' data: the size line with its extensions.
pub const MAX_CHUNK_LINE_BYTES: usize = 16 * 1024;

/// How far chunk extensions, added up, may run ahead of the data that they accompany.
///
/// A long stream that signs every chunk passes; one that is nearly all extensions does not.
pub const MAX_CHUNK_OVERHEAD_BYTES: usize = 64 * 1024;
