//! Growing the process's table of descriptors ahead of the shards.

use std::os::fd::{AsRawFd, RawFd};

use rustix::event::{EventfdFlags, eventfd};
use rustix::io::fcntl_dupfd_cloexec;
use rustix::process::{Resource, getrlimit};

/// Beside the connections: the shards' own descriptors, and dials that race.
const SPARE: u64 = 64;
/// Half a MiB of the kernel's memory.
const LARGEST_TABLE: u64 = 1 << 16;

/// In a process with threads, the call that doubles the table waits out an RCU grace period, 10 ms
/// or more. Unless it happens here, that call is a shard's `socket`, just as its pool is under strain.
pub(crate) fn make_room_for(connections: usize) {
    // A failure only leaves the table to grow later.
    let Ok(first_free) = eventfd(0, EventfdFlags::CLOEXEC) else { return };
    let wanted = (first_free.as_raw_fd() as u64 + SPARE).saturating_add(connections as u64);
    let allowed = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    let last = wanted.min(allowed).min(LARGEST_TABLE).saturating_sub(1);
    // The table never shrinks, so the copy can close at once.
    let _ = fcntl_dupfd_cloexec(&first_free, last as RawFd);
}
