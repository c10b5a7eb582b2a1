use std::sync::atomic::Ordering::SeqCst;
use std::task::{Context, Waker};

use bytes::Bytes;
use http::HeaderMap;

use crate::Error;
use crate::sync::{AtomicBool, AtomicUsize, AtomicWaker, ConcurrentQueue, fence};

/// The writer stops at this many bytes, and goes on once half of them have been read.
const HIGH_WATER: usize = if cfg!(loom) { 2 * FRAME_OVERHEAD } else { 1 << 20 };
/// What a frame costs besides its bytes, so that tiny frames are bounded too.
const FRAME_OVERHEAD: usize = 128;

pub(crate) enum BodyFrame {
    Data(Bytes),
    End(Option<Box<HeaderMap>>),
    Failed(Error),
}

impl BodyFrame {
    fn weight(&self) -> usize {
        FRAME_OVERHEAD + if let Self::Data(data) = self { data.len() } else { 0 }
    }
}

/// A streamed body on its way between a caller and a shard, in either direction.
pub(crate) struct Pipe {
    /// `None` marks where the writer has started over after [`Self::request_rewind`].
    frames: ConcurrentQueue<Option<BodyFrame>>,
    weight: AtomicUsize,
    caller: AtomicWaker,
    is_shard_waiting: AtomicBool,
    /// An upload's source is left alone until the shard first wants a frame. A redirect's
    /// download starts when the caller keeps it.
    started: AtomicBool,
    declared_length: Option<u64>,
    /// The writer can start over.
    is_rewindable: bool,
    rewind_requested: AtomicBool,
    /// How many rewind marks the reader has yet to reach. It discards the frames before them.
    pending_rewinds: AtomicUsize,
}

impl Pipe {
    pub(crate) fn new(is_rewindable: bool, declared_length: Option<u64>) -> Self {
        Self {
            declared_length,
            is_rewindable,
            rewind_requested: false.into(),
            pending_rewinds: 0.into(),
            frames: ConcurrentQueue::unbounded(),
            weight: 0.into(),
            caller: AtomicWaker::new(),
            is_shard_waiting: false.into(),
            started: false.into(),
        }
    }

    /// Returns whether the other side still wants frames.
    pub(crate) fn push(&self, frame: BodyFrame) -> bool {
        self.weight.fetch_add(frame.weight(), SeqCst);
        self.frames.push(Some(frame)).is_ok()
    }

    pub(crate) fn pop(&self) -> Option<BodyFrame> {
        loop {
            let Some(frame) = self.frames.pop().ok()? else {
                self.pending_rewinds.fetch_sub(1, SeqCst);
                continue;
            };
            self.weight.fetch_sub(frame.weight(), SeqCst);
            if !self.is_rewindable || self.pending_rewinds.load(SeqCst) == 0 {
                return Some(frame);
            }
        }
    }

    pub(crate) fn declared_length(&self) -> Option<u64> {
        self.declared_length
    }

    /// Whether the body can still be sent from its start.
    pub(crate) fn can_replay(&self) -> bool {
        self.is_rewindable || !self.is_started()
    }

    /// Asks the writer to start over. The reader must then wake it.
    pub(crate) fn request_rewind(&self) {
        if self.is_rewindable && !self.rewind_requested.swap(true, SeqCst) {
            self.pending_rewinds.fetch_add(1, SeqCst);
        }
    }

    /// Whether the writer has to start over now.
    pub(crate) fn take_rewind_request(&self) -> bool {
        let is_requested = self.rewind_requested.swap(false, SeqCst);
        if is_requested {
            let _ = self.frames.push(None);
        }
        is_requested
    }

    pub(crate) fn get_unread_size(&self) -> usize {
        self.weight.load(SeqCst)
    }

    /// Frees the frames that are queued now, and returns their weight.
    pub(crate) fn discard_frames(&self) -> usize {
        let frames = std::iter::from_fn(|| self.pop()).take(self.frames.len());
        frames.map(|frame| frame.weight()).sum()
    }

    pub(crate) fn is_full(&self) -> bool {
        self.weight.load(SeqCst) >= HIGH_WATER
    }

    pub(crate) fn has_drained(&self) -> bool {
        self.weight.load(SeqCst) <= HIGH_WATER / 2
    }

    pub(crate) fn start(&self) {
        self.started.store(true, SeqCst);
    }

    pub(crate) fn is_started(&self) -> bool {
        self.started.load(SeqCst)
    }

    /// Tells the writer to stop.
    pub(crate) fn close(&self) {
        self.frames.close();
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.frames.is_closed()
    }

    /// The caller is about to wait. It must then check the pipe again.
    pub(crate) fn register_caller(&self, cx: &Context<'_>) {
        self.caller.register(cx.waker());
    }

    pub(crate) fn take_caller_waker(&self) -> Option<Waker> {
        self.caller.take()
    }

    /// The shard is about to wait for a `Resume` command. It must then check the pipe again.
    pub(crate) fn register_shard(&self) {
        self.is_shard_waiting.store(true, SeqCst);
        fence(SeqCst);
    }

    /// Whether the caller, having moved the pipe on, owes the shard a `Resume` command.
    pub(crate) fn take_waiting_shard(&self) -> bool {
        fence(SeqCst);
        self.is_shard_waiting.load(SeqCst) && self.is_shard_waiting.swap(false, SeqCst)
    }
}
