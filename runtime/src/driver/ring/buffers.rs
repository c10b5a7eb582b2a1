//! The provided-buffer ring from which the kernel takes a buffer for each receive.

use std::alloc::{self, Layout};
use std::io;
use std::mem;
use std::ptr::NonNull;

use io_uring::IoUring;
use io_uring::types::BufRingEntry;

use super::ledger::{Ledger, Memory};
use crate::driver::Chunk;

pub(super) const GROUP: u16 = 0;
/// Buffers have this size until a receive fills one, so that small responses share pages.
const FIRST_SIZE: usize = 1 << 10;
/// One full TLS record with its overhead. Being no multiple of a page, it also spreads the first
/// bytes of the buffers over the cache's sets.
pub(super) const FULL_SIZE: usize = (16 << 10) + 320;
const INITIAL_BUFFERS: usize = 32;
const MAX_BUFFERS: u16 = 1024;

/// The kernel wants the ring aligned to a page, and no page is larger than this.
const LAYOUT: Layout = match Layout::from_size_align(MAX_BUFFERS as usize * 16, 64 << 10) {
    Ok(layout) => layout,
    Err(_) => unreachable!(),
};

pub(super) struct Buffers {
    entries: NonNull<BufRingEntry>,
    tail: u16,
    /// By buffer id. The kernel may write to those that are here; one on loan leaves an empty one.
    buffers: Vec<Vec<u8>>,
    size: usize,
    ledger: Ledger,
}

impl Buffers {
    /// # Safety
    ///
    /// The result must outlive every receive that is submitted to `ring`.
    pub(super) unsafe fn register(ring: &IoUring) -> io::Result<Self> {
        // SAFETY: the layout's size is not zero.
        let entries = NonNull::new(unsafe { alloc::alloc_zeroed(LAYOUT) }.cast())
            .ok_or(io::ErrorKind::OutOfMemory)?;
        let ledger = Ledger::new("receive buffer");
        let mut this = Self { entries, tail: 0, buffers: Vec::new(), size: FIRST_SIZE, ledger };
        let address = entries.as_ptr() as u64;
        // SAFETY: the allocation holds `MAX_BUFFERS` entries, and the kernel reads it only for a
        // receive, which the caller does not let outlive it.
        unsafe { ring.submitter().register_buf_ring_with_flags(address, MAX_BUFFERS, GROUP, 0)? };
        (0..INITIAL_BUFFERS).for_each(|_| this.grow(0));
        Ok(this)
    }

    /// Adds a buffer, as far as this many receiving sockets can need one each.
    pub(super) fn grow(&mut self, sockets: usize) {
        let id = self.buffers.len();
        if id < (INITIAL_BUFFERS + sockets).min(MAX_BUFFERS.into()) {
            self.buffers.push(Vec::new());
            self.provide(id as u16, Vec::with_capacity(self.size));
        }
    }

    /// Lends out a buffer that the kernel has filled.
    ///
    /// # Safety
    ///
    /// `id` and `len` must come from a completion, which is taken only once.
    pub(super) unsafe fn take(&mut self, id: u16, len: usize) -> Chunk {
        let mut buffer = mem::take(&mut self.buffers[usize::from(id)]);
        self.ledger.take_back(id.into(), whole(&buffer));
        assert!(len <= buffer.capacity(), "the kernel filled a buffer that it did not hold");
        // SAFETY: the kernel has written `len` bytes, and is done with the buffer.
        unsafe { buffer.set_len(len) };
        Chunk { buffer, id: Some(id) }
    }

    pub(super) fn give_back(&mut self, id: u16, mut buffer: Vec<u8>) {
        if buffer.len() >= FIRST_SIZE {
            self.size = FULL_SIZE;
        }
        if buffer.capacity() < self.size {
            buffer = Vec::with_capacity(self.size);
        }
        self.provide(id, buffer);
    }

    /// How many buffers the kernel holds.
    #[cfg(test)]
    pub(super) fn provided(&self) -> usize {
        self.buffers.iter().filter(|buffer| buffer.capacity() > 0).count()
    }

    fn provide(&mut self, id: u16, buffer: Vec<u8>) {
        self.ledger.lend(id.into(), whole(&buffer));
        let slot = &mut self.buffers[usize::from(id)];
        *slot = buffer;
        let position = usize::from(self.tail % MAX_BUFFERS);
        self.tail = self.tail.wrapping_add(1);
        // SAFETY: there are no more buffers than entries and this buffer was out, so the kernel is
        // not reading the entry at the tail. It sees the entry only once the tail is published.
        unsafe {
            let entry = self.entries.add(position).as_mut();
            entry.set_addr(slot.as_mut_ptr() as u64);
            entry.set_len(slot.capacity() as u32);
            entry.set_bid(id);
            BufRingEntry::publish_tail(self.entries.as_ptr(), self.tail);
        }
    }
}

fn whole(buffer: &Vec<u8>) -> Memory {
    let start = buffer.as_ptr().addr();
    start..start + buffer.capacity()
}

impl Drop for Buffers {
    fn drop(&mut self) {
        // SAFETY: allocated in `register` with this layout, and no receive is left to read it.
        unsafe { alloc::dealloc(self.entries.as_ptr().cast(), LAYOUT) };
    }
}
