//! Waiting for a future on a plain thread.

use std::future::Future;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};
use std::time::Instant;

use crate::shard::tasks;
use crate::{Error, ErrorKind, Result};

struct Parker {
    thread: Thread,
    /// Kept apart from the thread's own token, which a body's source may use up while it is polled.
    woken: AtomicBool,
}

impl Wake for Parker {
    fn wake(self: Arc<Self>) {
        if !self.woken.swap(true, Release) {
            self.thread.unpark();
        }
    }
}

/// Fails on a shard, where waiting would stop the I/O that is being waited for.
pub(crate) fn block_on<T>(what: &str, future: impl Future<Output = T>) -> Result<T> {
    Ok(block_until(what, None, future)?.expect("a wait without a deadline does not time out"))
}

pub(super) fn check_not_on_a_shard(what: &str) -> Result<()> {
    match tasks::on_a_shard() {
        true => {
            Err(Error::new(ErrorKind::Usage, format!("{what} would block a shard; use .await")))
        }
        false => Ok(()),
    }
}

/// Returns `None` at the deadline.
pub(super) fn block_until<T>(
    what: &str,
    deadline: Option<Instant>,
    future: impl Future<Output = T>,
) -> Result<Option<T>> {
    check_not_on_a_shard(what)?;
    let parker = Arc::new(Parker { thread: thread::current(), woken: false.into() });
    let (waker, mut future) = (Waker::from(parker.clone()), pin!(future));
    loop {
        if let Poll::Ready(value) = future.as_mut().poll(&mut Context::from_waker(&waker)) {
            return Ok(Some(value));
        }
        while !parker.woken.swap(false, Acquire) {
            match deadline.map(|deadline| deadline.checked_duration_since(Instant::now())) {
                None => thread::park(),
                Some(Some(left)) => thread::park_timeout(left),
                Some(None) => return Ok(None),
            }
        }
    }
}
