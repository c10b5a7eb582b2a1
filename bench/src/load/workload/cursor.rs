//! The position in the workload, which all shards and all phases of a run share.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

/// After the first pass, a shard claims this many positions at a time, so that it seldom writes
/// shared memory.
const BATCH_SIZE: u64 = 64;

/// Yields each position once. A clone shares the counter.
#[derive(Clone)]
pub(crate) struct Cursor {
    /// `None` if all requests are identical.
    next_position: Option<Arc<AtomicU64>>,
    claimed: Range<u64>,
    first_pass_length: u64,
}

impl Cursor {
    /// The positions below `first_pass_length` are all taken before any other.
    pub(crate) fn new(first_pass_length: u64) -> Self {
        Self { next_position: Some(Arc::default()), claimed: 0..0, first_pass_length }
    }

    /// A cursor that stays at position 0.
    pub(super) fn new_constant() -> Self {
        Self { next_position: None, claimed: 0..0, first_pass_length: 0 }
    }

    /// The next position, for a shard that sends at most `remaining_count` more requests, this one
    /// included.
    #[inline]
    pub(crate) fn take_position(&mut self, remaining_count: u64) -> u64 {
        let Some(next_position) = &self.next_position else { return 0 };
        self.claimed.next().unwrap_or_else(|| {
            let is_first_pass = self.claimed.end < self.first_pass_length;
            let count = if is_first_pass { 1 } else { BATCH_SIZE.min(remaining_count) };
            let first = next_position.fetch_add(count, Ordering::Relaxed);
            self.claimed = first + 1..first + count;
            first
        })
    }
}
