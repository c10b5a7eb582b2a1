//! The io_uring plumbing that the origin and the floor share.

use std::io;
use std::os::fd::RawFd;
use std::sync::atomic::{AtomicU16, Ordering};

use io_uring::types::{BufRingEntry, Fd};
use io_uring::{IoUring, cqueue, opcode, squeue};

const BUFFER_GROUP: u16 = 0;
const MAX_BUFFERS: usize = 4096;

/// A single-threaded ring with provided buffers for multishot receives.
///
/// Work is deferred: the kernel writes to the buffers only inside this thread's calls.
pub struct Ring {
    // Declared first, so that it is closed before the memory below is freed.
    uring: IoUring,
    entries: Box<Entries>,
    buffers: Vec<u8>,
    buffer_size: usize,
    buffer_count: u16,
    tail: u16,
}

#[repr(C, align(4096))]
struct Entries([BufRingEntry; MAX_BUFFERS]);

impl Ring {
    /// Makes a ring with about `buffers` receive buffers of `buffer_size` bytes.
    pub fn new(buffers: usize, buffer_size: usize) -> io::Result<Ring> {
        let uring = IoUring::builder()
            .setup_single_issuer()
            .setup_defer_taskrun()
            .setup_taskrun_flag()
            .setup_cqsize(16384)
            .build(2048)?;
        let buffer_count = buffers.next_power_of_two().min(MAX_BUFFERS) as u16;
        // SAFETY: an entry is four integers, for which zero is valid.
        let entries = unsafe { Box::<Entries>::new_zeroed().assume_init() };
        let buffers = vec![0; usize::from(buffer_count) * buffer_size];
        let mut ring = Ring { uring, entries, buffers, buffer_size, buffer_count, tail: 0 };
        let address = ring.entries.0.as_mut_ptr() as u64;
        // SAFETY: the entries are page-aligned, at least `buffer_count` long and outlive the ring.
        unsafe {
            let submitter = ring.uring.submitter();
            submitter.register_buf_ring_with_flags(address, buffer_count, BUFFER_GROUP, 0)?;
        }
        (0..buffer_count).for_each(|id| ring.provide(id));
        Ok(ring)
    }

    /// Queues a multishot accept.
    pub fn accept(&mut self, fd: RawFd, token: u64) -> io::Result<()> {
        let entry = opcode::AcceptMulti::new(Fd(fd)).flags(libc::SOCK_CLOEXEC).build();
        // SAFETY: the operation points to no memory.
        unsafe { self.push(entry.user_data(token)) }
    }

    /// Queues a multishot receive.
    pub fn receive(&mut self, fd: RawFd, token: u64) -> io::Result<()> {
        let entry = opcode::RecvMulti::new(Fd(fd), BUFFER_GROUP).build();
        // SAFETY: the operation writes only to the provided buffers, which outlive the ring.
        unsafe { self.push(entry.user_data(token)) }
    }

    /// Queues a send of all of `bytes`.
    ///
    /// # Safety
    /// `bytes` must stay in place until the send completes or the ring is dropped.
    pub unsafe fn send(
        &mut self,
        fd: RawFd,
        bytes: &[u8],
        token: u64,
        flags: squeue::Flags,
    ) -> io::Result<()> {
        let send = opcode::Send::new(Fd(fd), bytes.as_ptr(), bytes.len() as u32);
        let entry = send.flags(libc::MSG_WAITALL | libc::MSG_NOSIGNAL).build();
        // SAFETY: the caller keeps `bytes` in place.
        unsafe { self.push(entry.flags(flags).user_data(token)) }
    }

    /// Submits what is queued and collects completions, sleeping until there is one.
    pub fn wait(&mut self, completions: &mut Vec<cqueue::Entry>) -> io::Result<()> {
        self.enter(1)?;
        // One call may bring only some. The flag that says so can also stay set with none left.
        while !self.uring.completion().is_empty() {
            completions.extend(self.uring.completion());
            if self.uring.submission().taskrun() {
                self.enter(0)?;
            }
        }
        Ok(())
    }

    /// Submits what is queued and collects completions, entering the kernel only if it has work.
    pub fn poll(&mut self, completions: &mut Vec<cqueue::Entry>) -> io::Result<()> {
        let queue = self.uring.submission();
        let has_work = queue.taskrun() || queue.cq_overflow() || !queue.is_empty();
        drop(queue);
        if has_work {
            self.enter(0)?;
        }
        completions.extend(self.uring.completion());
        Ok(())
    }

    /// Shows `read` the bytes of a receive, if it brought any, and returns their buffer.
    pub fn consume<T>(
        &mut self,
        completion: &cqueue::Entry,
        read: impl FnOnce(&[u8]) -> T,
    ) -> Option<T> {
        let id = cqueue::buffer_select(completion.flags())?;
        let start = usize::from(id) * self.buffer_size;
        let output = read(&self.buffers[start..][..completion.result().max(0) as usize]);
        self.provide(id);
        Some(output)
    }

    fn provide(&mut self, id: u16) {
        let entry = &mut self.entries.0[usize::from(self.tail & (self.buffer_count - 1))];
        entry.set_addr(self.buffers.as_mut_ptr() as u64 + u64::from(id) * self.buffer_size as u64);
        entry.set_len(self.buffer_size as u32);
        entry.set_bid(id);
        self.tail = self.tail.wrapping_add(1);
        // SAFETY: the tail is an aligned u16 in the first entry, which only this thread writes.
        let tail = unsafe {
            AtomicU16::from_ptr(BufRingEntry::tail(self.entries.0.as_mut_ptr()).cast_mut())
        };
        tail.store(self.tail, Ordering::Release);
    }

    /// # Safety
    /// Memory that `entry` points to must stay valid until it completes.
    unsafe fn push(&mut self, entry: squeue::Entry) -> io::Result<()> {
        // SAFETY: the caller's promise.
        while unsafe { self.uring.submission().push(&entry) }.is_err() {
            self.enter(0)?;
        }
        Ok(())
    }

    fn enter(&mut self, wanted: u32) -> io::Result<()> {
        let queued = self.uring.submission().len() as u32;
        let flags = io_uring::EnterFlags::GETEVENTS.bits();
        // SAFETY: no argument is passed, and every queued entry was vouched for in `push`.
        match unsafe { self.uring.submitter().enter::<()>(queued, wanted, flags, None) } {
            Err(error) if error.kind() != io::ErrorKind::Interrupted => Err(error),
            _ => Ok(()),
        }
    }
}
