//! `max_concurrent_dials`: a queue of all shards' dials, of which only the first few run.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

pub(crate) struct DialLimit {
    max_count: usize,
    /// The sequence number of each dial that runs or waits.
    entries: Mutex<BTreeSet<u64>>,
}

/// A dial's entry in the queue. Dropping it admits the next dial.
pub(super) struct DialEntry {
    limit: Arc<DialLimit>,
    pub(super) sequence_number: u64,
}

impl DialLimit {
    pub(crate) fn new(max_count: usize) -> Arc<Self> {
        Arc::new(Self { max_count, entries: Mutex::default() })
    }

    pub(super) fn enqueue(self: &Arc<Self>) -> DialEntry {
        let mut entries = self.lock();
        let sequence_number = entries.last().map_or(0, |last| last + 1);
        entries.insert(sequence_number);
        DialEntry { limit: self.clone(), sequence_number }
    }

    /// The dials whose sequence numbers are below the result may run.
    pub(super) fn find_first_waiting(&self) -> u64 {
        self.lock().iter().nth(self.max_count).copied().unwrap_or(u64::MAX)
    }

    fn lock(&self) -> MutexGuard<'_, BTreeSet<u64>> {
        self.entries.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drop for DialEntry {
    fn drop(&mut self) {
        self.limit.lock().remove(&self.sequence_number);
    }
}
