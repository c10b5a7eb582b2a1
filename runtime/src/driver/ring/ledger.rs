//! A second record of what the kernel holds, kept by debug builds to check the driver's own.
//!
//! A sanitizer cannot see the kernel's reads and writes, so without this a buffer or slot that was
//! reused too early would show only as wrong bytes, and rarely.

use std::collections::BTreeMap;
use std::ops::{Range, RangeBounds};

/// The addresses of some bytes.
pub(super) type Memory = Range<usize>;
pub(super) const NO_MEMORY: Memory = 0..0;

pub(super) fn memory_of(bytes: &[u8]) -> Memory {
    let Range { start, end } = bytes.as_ptr_range();
    start.addr()..end.addr()
}

pub(super) struct Ledger {
    /// What the keys stand for, for messages.
    what: &'static str,
    held: BTreeMap<u64, Memory>,
}

impl Ledger {
    pub(super) fn new(what: &'static str) -> Self {
        Self { what, held: BTreeMap::new() }
    }

    #[inline]
    pub(super) fn lend(&mut self, key: u64, memory: Memory) {
        debug_assert!(
            self.held.insert(key, memory).is_none(),
            "{} {key} was reused while the kernel held it",
            self.what
        );
    }

    /// Records the kernel's last word on `key`. `memory` is what the driver has kept for it.
    #[inline]
    pub(super) fn take_back(&mut self, key: u64, memory: Memory) {
        debug_assert_eq!(
            self.held.remove(&key),
            Some(memory),
            "the memory of {} {key} was freed or moved while the kernel held it",
            self.what
        );
    }

    /// To be called before freeing what these keys refer to.
    #[inline]
    pub(super) fn assert_returned(&self, keys: impl RangeBounds<u64>) {
        debug_assert_eq!(
            self.held.range(keys).next(),
            None,
            "a slot was freed while the kernel held its {}",
            self.what
        );
    }
}
