//! Running part of a test in a forked child.

use std::panic::{AssertUnwindSafe, catch_unwind};

/// Runs `check` in a forked child, and returns whether it returned true within 20 s.
#[allow(unsafe_code)]
pub fn run_in_fork(check: impl FnOnce() -> bool) -> bool {
    // SAFETY: glibc keeps its allocator usable in the child, which exits without unwinding.
    unsafe {
        let child = libc::fork();
        if child == 0 {
            libc::alarm(20);
            libc::_exit(i32::from(!catch_unwind(AssertUnwindSafe(check)).unwrap_or(false)));
        }
        let mut status = -1;
        child > 0 && libc::waitpid(child, &mut status, 0) == child && status == 0
    }
}
