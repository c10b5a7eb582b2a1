//! Giving freed memory back to the kernel after many unread bodies have been dropped.
//!
//! Their buffers lie scattered in a shard's arena, of which glibc by itself releases only the top.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use crate::threads::Threads;

const TRIM_THRESHOLD: usize = 32 << 20;
/// Merges a wave of drops into one trim.
const TRIM_DELAY: Duration = Duration::from_millis(250);

#[derive(Default)]
pub(crate) struct HeapTrimmer {
    dropped_bytes: Arc<AtomicUsize>,
}

impl HeapTrimmer {
    /// The trim takes milliseconds, so it runs on a thread of its own.
    pub(crate) fn record_dropped(&self, byte_count: usize, threads: &Threads) {
        let previous = self.dropped_bytes.fetch_add(byte_count, Relaxed);
        if previous >= TRIM_THRESHOLD || previous + byte_count < TRIM_THRESHOLD {
            return;
        }
        let dropped_bytes = self.dropped_bytes.clone();
        let started = threads.spawn("ringfetch-trim", move || {
            std::thread::sleep(TRIM_DELAY);
            dropped_bytes.store(0, Relaxed);
            trim_heap();
        });
        if started.is_err() {
            self.dropped_bytes.store(0, Relaxed);
        }
    }
}

#[allow(unsafe_code)]
fn trim_heap() {
    // SAFETY: it takes no pointer, and is thread-safe.
    #[cfg(target_env = "gnu")]
    unsafe {
        libc::malloc_trim(0);
    }
}
