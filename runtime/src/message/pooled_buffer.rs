use std::cell::RefCell;
use std::mem;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use bytes::Bytes;

use super::BufferPool;

const MAX_CACHED_BUFFERS: usize = 32;
const MAX_CACHED_CAPACITY: usize = 2 << 10;

thread_local! {
    /// The buffers of small responses that this thread has dropped. Its next requests take them to
    /// their shard, since malloc is slow both for a batch of responses and across threads.
    static CACHE: RefCell<Vec<Vec<u8>>> = const { RefCell::new(Vec::new()) };
}

/// A buffer that is reused when it is dropped: by its pool if it has one, or else by the thread.
#[derive(Default)]
pub(crate) struct PooledBuffer {
    buffer: Vec<u8>,
    pool: Option<Arc<BufferPool>>,
}

impl PooledBuffer {
    pub(crate) fn take_from(pool: &Arc<BufferPool>, capacity: usize) -> Self {
        Self { buffer: pool.take(capacity), pool: Some(pool.clone()) }
    }

    /// Replaces the buffer with a small one that this thread has dropped, if there is one.
    #[inline]
    pub(crate) fn take_cached(&mut self) {
        let _ = CACHE.try_with(|cache| cache.borrow_mut().pop().map(|buffer| self.buffer = buffer));
    }

    /// Empties the buffer and gives it a capacity from `capacity` to twice that.
    #[inline]
    pub(crate) fn reset(&mut self, capacity: usize) {
        self.buffer.clear();
        if !(capacity..=capacity.saturating_mul(2)).contains(&self.buffer.capacity()) {
            (self.buffer, self.pool) = (Vec::with_capacity(capacity), None);
        }
    }

    /// Moves the contents out without a copy. The buffer returns to its pool with the last clone.
    pub(crate) fn take_bytes(&mut self) -> Bytes {
        match self.pool {
            Some(_) => Bytes::from_owner(mem::take(self)),
            None => mem::take(&mut self.buffer).into(),
        }
    }
}

impl From<Vec<u8>> for PooledBuffer {
    #[inline]
    fn from(buffer: Vec<u8>) -> Self {
        Self { buffer, pool: None }
    }
}

impl Deref for PooledBuffer {
    type Target = Vec<u8>;

    #[inline]
    fn deref(&self) -> &Vec<u8> {
        &self.buffer
    }
}

impl DerefMut for PooledBuffer {
    #[inline]
    fn deref_mut(&mut self) -> &mut Vec<u8> {
        &mut self.buffer
    }
}

impl AsRef<[u8]> for PooledBuffer {
    fn as_ref(&self) -> &[u8] {
        &self.buffer
    }
}

impl Drop for PooledBuffer {
    #[inline]
    fn drop(&mut self) {
        if let Some(pool) = &self.pool {
            pool.give_back(mem::take(&mut self.buffer));
        } else if (1..=MAX_CACHED_CAPACITY).contains(&self.buffer.capacity()) {
            let _ = CACHE.try_with(|cache| {
                let mut cache = cache.borrow_mut();
                if cache.len() < MAX_CACHED_BUFFERS {
                    self.buffer.clear();
                    cache.push(mem::take(&mut self.buffer));
                }
            });
        }
    }
}
