use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use concurrent_queue::ConcurrentQueue;

/// Buffers of 8 KiB up to 8 MiB are kept, in a queue for each power of two.
const SMALLEST: u32 = 13;
const CLASSES: usize = 10;
const MAX_BYTES: usize = 16 << 20;
const RECENT_COUNT: usize = 4;

/// The buffers of large bodies, and of the frames of streams, that callers have dropped.
///
/// glibc gives such memory back to the kernel, and faulting its pages in again for the next body
/// costs as much as receiving it.
pub(crate) struct BufferPool {
    classes: [SizeClass; CLASSES],
    bytes: AtomicUsize,
}

struct SizeClass {
    /// The buffers that came back last. They are reused first, since they may still be in a CPU's cache.
    recent: ConcurrentQueue<Vec<u8>>,
    older: ConcurrentQueue<Vec<u8>>,
}

impl SizeClass {
    fn new() -> Self {
        Self { recent: ConcurrentQueue::bounded(RECENT_COUNT), older: ConcurrentQueue::unbounded() }
    }

    fn push(&self, buffer: Vec<u8>) {
        if let Ok(Some(displaced)) = self.recent.force_push(buffer) {
            let _ = self.older.push(displaced);
        }
    }

    fn pop(&self) -> Option<Vec<u8>> {
        self.recent.pop().or_else(|_| self.older.pop()).ok()
    }
}

impl BufferPool {
    pub(crate) fn new() -> Self {
        Self { classes: [(); CLASSES].map(|()| SizeClass::new()), bytes: 0.into() }
    }

    pub(crate) fn clear(&self) {
        self.classes.iter().for_each(|class| while self.pop(class).is_some() {});
    }

    fn class(&self, capacity: usize) -> Option<&SizeClass> {
        self.classes.get(capacity.checked_ilog2()?.checked_sub(SMALLEST)? as usize)
    }

    /// An empty buffer with a capacity of at least `capacity`, and less than twice that.
    pub(super) fn take(&self, capacity: usize) -> Vec<u8> {
        let mut freed = match self.class(capacity).and_then(|class| self.pop(class)) {
            Some(buffer) if buffer.capacity() >= capacity => return buffer,
            too_small => too_small.map_or(0, |buffer| buffer.capacity()),
        };
        // Other sizes are freed, so that the pool never adds to the most that was in use at once.
        while freed < capacity
            && let Some(other) = self.classes.iter().find_map(|class| self.pop(class))
        {
            freed += other.capacity();
        }
        Vec::with_capacity(capacity)
    }

    pub(super) fn give_back(&self, mut buffer: Vec<u8>) {
        let size = buffer.capacity();
        let add = |bytes| Some(bytes + size).filter(|&bytes| bytes <= MAX_BYTES);
        if let Some(class) = self.class(size)
            && self.bytes.try_update(Relaxed, Relaxed, add).is_ok()
        {
            buffer.clear();
            class.push(buffer);
        }
    }

    fn pop(&self, class: &SizeClass) -> Option<Vec<u8>> {
        let buffer = class.pop()?;
        self.bytes.fetch_sub(buffer.capacity(), Relaxed);
        Some(buffer)
    }
}

#[test]
fn buffers_are_reused_only_where_they_fit_and_stay_within_their_bound() {
    let (pool, size) = (BufferPool::new(), 3 << 19);
    (0..20).for_each(|_| pool.give_back(vec![1; size]));
    assert_eq!(pool.bytes.load(Relaxed), MAX_BYTES / size * size);
    let reused = pool.take(size - 1);
    assert_eq!((reused.len(), reused.capacity()), (0, size));
    assert_eq!(pool.take(size + 1).capacity(), size + 1);
    let before = pool.bytes.load(Relaxed);
    assert_eq!(pool.take(size / 4).capacity(), size / 4);
    assert_eq!(pool.bytes.load(Relaxed), before - size);
    pool.clear();
    assert_eq!(pool.bytes.load(Relaxed), 0);
}
