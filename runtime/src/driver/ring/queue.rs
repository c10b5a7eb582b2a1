//! The ring's two queues, and the system call between them.

use std::io;
use std::os::fd::{AsRawFd, OwnedFd};

use io_uring::types::SubmitArgs;
use io_uring::{EnterFlags, IoUring, cqueue, squeue};

use super::buffers::Buffers;
use crate::stats::Activity;

/// Both count against `RLIMIT_MEMLOCK`. A full submission queue is flushed, and the kernel keeps
/// completions that do not fit.
const SUBMISSIONS: u32 = 256;
const COMPLETIONS: u32 = 4096;
/// One system call may run only this many items of deferred work: `IO_LOCAL_TW_DEFAULT_MAX`.
const WORK_PER_ENTRY: usize = 20;

pub(super) struct Queue {
    pub(super) ring: IoUring,
    pub(super) activity: Activity,
    defers_work: bool,
}

impl Queue {
    pub(super) fn new() -> io::Result<Self> {
        // `SINGLE_ISSUER` came in Linux 6.0 with multishot receive, and all else that the driver
        // uses is older. So a kernel that lacks anything refuses here, while epoll is still a choice.
        let mut builder = IoUring::builder();
        builder
            .setup_single_issuer()
            .setup_coop_taskrun()
            .setup_taskrun_flag()
            .setup_submit_all()
            .setup_cqsize(COMPLETIONS)
            .dontfork();
        // With `DEFER_TASKRUN`, from Linux 6.1, input does not wake a thread that is not waiting for it.
        let (ring, defers_work) = match builder.clone().setup_defer_taskrun().build(SUBMISSIONS) {
            Err(error) if error.raw_os_error() == Some(libc::EINVAL) => {
                (builder.build(SUBMISSIONS)?, false)
            }
            ring => (ring?, true),
        };
        // A seccomp profile may allow a ring to be set up, but not entered.
        ring.submit()?;
        Ok(Self { ring, activity: Activity::default(), defers_work })
    }

    pub(super) fn defers_work(&self) -> bool {
        self.defers_work
    }

    /// Names the eventfd for [`set_signalling`](Self::set_signalling).
    pub(super) fn register_signal(&mut self, eventfd: &OwnedFd) -> io::Result<()> {
        self.ring.completion().disable_eventfd();
        self.ring.submitter().register_eventfd(eventfd.as_raw_fd())
    }

    /// Sets whether each completion, and the first item of deferred work, writes to the eventfd.
    pub(super) fn set_signalling(&mut self, is_on: bool) {
        if !is_on {
            return self.ring.completion().disable_eventfd();
        }
        self.ring.completion().enable_eventfd();
        // Work that is already queued would keep later work from signalling.
        std::sync::atomic::fence(std::sync::atomic::Ordering::SeqCst);
        self.enter(EnterFlags::GETEVENTS);
    }

    /// Submits without running deferred work, and takes the completions that are there.
    pub(super) fn submit(&mut self, into: &mut Vec<cqueue::Entry>) {
        if !self.ring.submission().is_empty() {
            self.enter(EnterFlags::empty());
        }
        self.take_completions(into);
    }

    fn enter(&mut self, flags: EnterFlags) {
        let count = self.ring.submission().len() as u32;
        // SAFETY: `push` has vouched for the entries, and these flags take no argument.
        let result = unsafe { self.ring.submitter().enter::<()>(count, 0, flags.bits(), None) };
        self.check(result);
    }

    /// # Safety
    ///
    /// The descriptor and memory that `entry` names must stay valid until its last completion.
    #[inline]
    pub(super) unsafe fn push(&mut self, entry: &squeue::Entry) {
        self.activity.submissions += 1;
        // SAFETY: the caller's promise.
        while unsafe { self.ring.submission().push(entry) }.is_err() {
            self.flush();
        }
    }

    /// Whether there is anything to submit or to reap. The flag for pending task work is left out:
    /// a race in the kernel can leave it set, and a wait runs that work anyway.
    pub(super) fn is_empty(&mut self) -> bool {
        self.ring.submission().is_empty() && self.ring.completion().is_empty()
    }

    /// Submits, if there is anything to, and brings out the completions that are pending.
    pub(super) fn flush(&mut self) {
        let queue = self.ring.submission();
        if !queue.is_empty() || queue.taskrun() || queue.cq_overflow() {
            drop(queue);
            self.check(self.ring.submit());
        }
    }

    /// Submits, and waits for a completion.
    pub(super) fn wait(&mut self) {
        // Waiting for a server is not waiting for a disk, and should not show as iowait.
        let no_iowait = self.ring.params().is_feature_no_iowait();
        let flags = if no_iowait { EnterFlags::NO_IOWAIT } else { EnterFlags::empty() };
        self.check(self.ring.submitter().submit_with_args_and_flags(1, &SubmitArgs::new(), flags));
    }

    fn check(&mut self, entered: io::Result<usize>) {
        self.activity.entries += 1;
        if let Err(error) = entered {
            let passing = [libc::EINTR, libc::EBUSY, libc::EAGAIN, libc::ENOMEM];
            let code = error.raw_os_error().unwrap_or(0);
            assert!(passing.contains(&code), "io_uring_enter failed on our own ring: {error}");
        }
    }

    /// Takes every completion, since one that is left behind may be the close of an idle connection.
    pub(super) fn reap(&mut self, into: &mut Vec<cqueue::Entry>, socket_count: usize) {
        self.take_completions(into);
        // A socket has up to three operations. The bound also covers a flag that is wrongly set.
        let mut entry_count = (socket_count * 3).div_ceil(WORK_PER_ENTRY) + 1;
        loop {
            let queue = self.ring.submission();
            if !(queue.cq_overflow() || self.defers_work && queue.taskrun() && entry_count > 0) {
                return;
            }
            drop(queue);
            entry_count = entry_count.saturating_sub(1);
            self.enter(EnterFlags::GETEVENTS);
            self.take_completions(into);
        }
    }

    fn take_completions(&mut self, into: &mut Vec<cqueue::Entry>) {
        let before = into.len();
        into.extend(self.ring.completion());
        self.activity.completions += (into.len() - before) as u64;
    }
}

/// See [`crate::host::probe_io_uring`].
pub(crate) fn probe() -> io::Result<Vec<&'static str>> {
    let explained = |error: io::Error| io::Error::new(error.kind(), explain_refusal(&error));
    let queue = Queue::new().map_err(explained)?;
    // SAFETY: no receive is ever submitted.
    unsafe { Buffers::register(&queue.ring) }.map_err(explained)?;
    let params = queue.ring.params();
    let features = [
        ("fast_poll", params.is_feature_fast_poll()),
        ("nodrop", params.is_feature_nodrop()),
        ("ext_arg", params.is_feature_ext_arg()),
        ("cqe_skip", params.is_feature_skip_cqe_on_success()),
        ("recvsend_bundle", params.is_feature_recvsend_bundle()),
        ("defer_taskrun", queue.defers_work),
        ("min_timeout", params.is_feature_min_timeout()),
        ("no_iowait", params.is_feature_no_iowait()),
    ];
    Ok(features.into_iter().filter_map(|(name, has)| has.then_some(name)).collect())
}

/// The cause and the cure of a failure to set up a ring.
pub(crate) fn explain_refusal(error: &io::Error) -> String {
    let cure = match error.raw_os_error() {
        Some(libc::EPERM | libc::EACCES | libc::ENOSYS) => {
            "allow io_uring_setup, io_uring_enter and io_uring_register in the seccomp profile, \
             and set the sysctl kernel.io_uring_disabled to 0"
        }
        Some(libc::EINVAL) => "use Linux 6.0 or later",
        Some(libc::EMFILE | libc::ENFILE) => "raise the descriptor limit (ulimit -n)",
        _ => "raise the locked-memory limit (ulimit -l) to 512 KiB or more for each shard",
    };
    format!("io_uring is not available: {error}; to use it, {cure}")
}
