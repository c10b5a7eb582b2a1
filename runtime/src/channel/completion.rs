//! How a request's outcome returns from its shard.

use std::cell::RefCell;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::task::{Context, Poll, Waker};

use ringfetch_pool::{RequestId, Time};

use super::{DrainGuard, Pipe};
use crate::message::Exchange;
use crate::sync::{AtomicBool, AtomicCell, AtomicUsize, AtomicWaker, thread_local};
use crate::{Error, Result};

const MAX_CACHED_SLOTS: usize = 1024;

/// What a shard gives back for a request.
pub(crate) struct Completion {
    pub(crate) exchange: Box<Exchange>,
    /// `None` for a complete response that is no redirect.
    pub(crate) continuation: Option<Box<Continuation>>,
}

/// What the caller needs when a completion is not simply the whole response.
#[derive(Default)]
pub(crate) struct Continuation {
    pub(crate) error: Option<Error>,
    /// Carries the rest of the body.
    pub(crate) download: Option<Arc<Pipe>>,
    /// The start and the total deadline, which the next hop of a redirect inherits.
    pub(crate) started: Time,
    pub(crate) deadline: Time,
    pub(crate) drain_guard: Option<DrainGuard>,
}

impl Completion {
    /// For a request that was never admitted.
    pub(crate) fn failed(exchange: Box<Exchange>, error: Error) -> Self {
        let continuation = Continuation { error: Some(error), ..Continuation::default() };
        Self { exchange, continuation: Some(Box::new(continuation)) }
    }

    #[inline]
    pub(crate) fn take_result(&mut self) -> Result<()> {
        self.continuation.as_mut().and_then(|rest| rest.error.take()).map_or(Ok(()), Err)
    }
}

thread_local! {
    static CACHE: RefCell<SlotCache> = const { RefCell::new(SlotCache { slots: Vec::new(), lent_count: 0 }) };
}

struct SlotCache {
    slots: Vec<Arc<CompletionSlot>>,
    /// How many this thread has taken and not returned. A handler's thread ends requests that others
    /// began, and would otherwise keep slots that it never uses.
    lent_count: usize,
}

impl SlotCache {
    #[inline]
    fn take(&mut self) -> Option<Arc<CompletionSlot>> {
        self.lent_count = MAX_CACHED_SLOTS.min(self.lent_count + 1);
        self.slots.pop()
    }

    #[inline]
    fn insert(&mut self, slot: Arc<CompletionSlot>) {
        if self.lent_count > 0 {
            self.lent_count -= 1;
            self.slots.push(slot);
        }
    }
}

#[cfg(not(loom))]
const _: () = assert!(AtomicCell::<Option<Box<Exchange>>>::is_lock_free());

/// What a caller and a shard share about one request: where its completion arrives, and the name by
/// which the caller can refer to it.
#[derive(Default)]
pub(crate) struct CompletionSlot {
    /// Two cells, since only a pointer fits an atomic.
    exchange: AtomicCell<Option<Box<Exchange>>>,
    continuation: AtomicCell<Option<Box<Continuation>>>,
    /// How many cells are filled. Reading a cell is a swap, which costs far more than this load.
    filled_count: AtomicUsize,
    waker: AtomicWaker,
    is_cancelled: AtomicBool,
    /// A hop of this request is in the shutdown's report. Only the shard uses it.
    is_counted: AtomicBool,
    /// The shard checks that the request with this id still has this slot.
    request: AtomicUsize,
    /// Written only for a request that may be hedged.
    endpoint: AtomicCell<Option<Box<SocketAddr>>>,
}

impl CompletionSlot {
    #[inline]
    pub(crate) fn new() -> Arc<Self> {
        CACHE.try_with(|cache| cache.borrow_mut().take()).ok().flatten().unwrap_or_default()
    }

    /// Keeps a slot that nothing else refers to for this thread's next request.
    #[inline]
    pub(crate) fn recycle(mut slot: Arc<Self>) {
        if let Some(unique) = Arc::get_mut(&mut slot) {
            *unique = Self::default();
            let _ = CACHE.try_with(|cache| cache.borrow_mut().insert(slot));
        }
    }

    /// Returns the caller's waker, since the shard wakes a whole batch together.
    #[inline]
    pub(crate) fn deliver(&self, completion: Completion) -> Option<Waker> {
        let filled_count = 1 + usize::from(completion.continuation.is_some());
        if completion.continuation.is_some() {
            self.continuation.store(completion.continuation);
        }
        self.exchange.store(Some(completion.exchange));
        self.filled_count.store(filled_count, Release);
        self.waker.take()
    }

    #[inline]
    pub(crate) fn poll(&self, context: &Context<'_>) -> Poll<Completion> {
        if self.filled_count.load(Acquire) == 0 {
            self.waker.register(context.waker());
        }
        let filled_count @ 1.. = self.filled_count.load(Acquire) else { return Poll::Pending };
        self.filled_count.store(0, Relaxed);
        let exchange = self.exchange.take().expect("a filled slot has its exchange");
        let continuation = if filled_count > 1 { self.continuation.take() } else { None };
        Poll::Ready(Completion { exchange, continuation })
    }

    /// Returns whether this is the first cancellation.
    pub(crate) fn cancel(&self) -> bool {
        !self.is_cancelled.swap(true, SeqCst)
    }

    /// For a caller that waits while no shard has its request. See [`Self::wake_caller`].
    pub(crate) fn poll_cancelled(&self, context: &Context<'_>) -> Poll<()> {
        self.waker.register(context.waker());
        if self.is_cancelled() { Poll::Ready(()) } else { Poll::Pending }
    }

    pub(crate) fn wake_caller(&self) {
        self.waker.wake();
    }

    #[inline]
    pub(crate) fn is_cancelled(&self) -> bool {
        self.is_cancelled.load(SeqCst)
    }

    /// Returns whether it was marked already.
    pub(crate) fn mark_counted(&self) -> bool {
        self.is_counted.swap(true, Relaxed)
    }

    #[cold]
    pub(crate) fn set_endpoint(&self, endpoint: Option<SocketAddr>) {
        self.endpoint.store(endpoint.map(Box::new));
    }

    pub(crate) fn take_endpoint(&self) -> Option<Box<SocketAddr>> {
        self.endpoint.take()
    }

    pub(crate) fn get_request(&self) -> RequestId {
        RequestId(self.request.load(Relaxed))
    }

    #[inline]
    pub(crate) fn set_request(&self, request: RequestId) {
        self.request.store(request.0, Relaxed);
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;

    #[test]
    fn a_thread_keeps_only_as_many_slots_as_it_has_taken() {
        let slots = [(); 3].map(|()| CompletionSlot::new());
        let cached_count = std::thread::spawn(|| {
            let own = CompletionSlot::new();
            slots.into_iter().chain([own]).for_each(CompletionSlot::recycle);
            CACHE.with_borrow(|cache| cache.slots.len())
        });
        assert_eq!(cached_count.join().unwrap(), 1);
    }
}
