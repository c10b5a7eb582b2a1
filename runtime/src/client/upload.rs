//! Moving a body's source into its pipe, no faster than the shard takes it out.

use std::future::poll_fn;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use futures_channel::mpsc;
use futures_lite::{StreamExt, stream};
use http::HeaderMap;
use http_body::Frame;
use sync_wrapper::SyncWrapper;

use super::block_on;
use crate::Error;
use crate::channel::{BodyFrame, CompletionSlot, Mailbox, Pipe};
use crate::engine::Command;
use crate::error::BoxError;
use crate::message::{FrameStream, Source};
use crate::shard::{ClientShared, ReaderThreads};

/// A source that is always ready must not keep its executor from other work.
const PIECES_PER_POLL: usize = 256;

pub(super) struct Upload {
    /// `None` once the source has ended.
    frames: Option<SyncWrapper<FrameStream>>,
    /// Polling `frames` blocks, so the upload needs a thread.
    blocks: bool,
    /// Where a retry starts over.
    replay: Option<Source>,
    trailers: Option<Box<HeaderMap>>,
    outlet: Outlet,
}

#[derive(Clone)]
struct Outlet {
    pipe: Arc<Pipe>,
    mailbox: Arc<Mailbox<Command>>,
    slot: Arc<CompletionSlot>,
}

impl Upload {
    pub(super) fn new(
        source: Source,
        declared_length: Option<u64>,
        mailbox: &Arc<Mailbox<Command>>,
        slot: &Arc<CompletionSlot>,
        shared: &Arc<ClientShared>,
    ) -> Box<Self> {
        let replay = source.try_clone();
        let blocks = source.has_reader() && !source.has_stream();
        let frames = source.into_frames(&|frames| match blocks {
            true => frames,
            false => poll_on_thread(frames, shared.clone()),
        });
        let pipe = Pipe::new(replay.is_some(), declared_length).into();
        let outlet = Outlet { pipe, mailbox: mailbox.clone(), slot: slot.clone() };
        Box::new(Self { frames: Some(frames.into()), blocks, replay, trailers: None, outlet })
    }

    pub(super) fn pipe(&self) -> Arc<Pipe> {
        self.outlet.pipe.clone()
    }

    /// Does what can be done now, and returns the upload if it must be driven again.
    pub(super) fn drive(
        mut self: Box<Self>,
        readers: &ReaderThreads,
        cx: &mut Context<'_>,
    ) -> Option<Box<Self>> {
        self.outlet.pipe.register_caller(cx);
        if !self.outlet.pipe.is_started() {
            return Some(self);
        }
        if !self.blocks {
            return self.poll(cx).is_pending().then_some(self);
        }
        let outlet = self.outlet.clone();
        let pump = move || drop(block_on("an upload", poll_fn(|cx| self.poll(cx))));
        if let Err(error) = readers.spawn(pump) {
            outlet.pipe.take_rewind_request();
            outlet.push(BodyFrame::Failed(error));
        }
        None
    }

    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        self.outlet.pipe.register_caller(cx);
        for _ in 0..PIECES_PER_POLL {
            if self.outlet.pipe.is_closed() {
                return Poll::Ready(());
            }
            if let Some(replay) = &self.replay
                && self.outlet.pipe.take_rewind_request()
            {
                self.frames =
                    replay.try_clone().map(|own| own.into_frames(&|frames| frames).into());
            }
            let frames = match &mut self.frames {
                Some(frames) if !self.outlet.pipe.is_full() => frames.get_mut(),
                None if self.replay.is_none() => return Poll::Ready(()),
                _ => return Poll::Pending,
            };
            let last = match ready!(poll_source(frames, cx)) {
                Some(Ok(frame)) => {
                    self.handle_frame(frame);
                    continue;
                }
                Some(Err(cause)) => BodyFrame::Failed(Error::body_failed(cause)),
                None => BodyFrame::End(self.trailers.take()),
            };
            self.frames = None;
            self.outlet.push(last);
        }
        cx.waker().wake_by_ref();
        Poll::Pending
    }

    fn handle_frame(&mut self, frame: Frame<Bytes>) {
        match frame.into_data().map_err(Frame::into_trailers) {
            Ok(data) => {
                self.outlet.push(BodyFrame::Data(data));
            }
            Err(trailers) => {
                self.trailers.get_or_insert_default().extend(trailers.unwrap_or_default())
            }
        }
    }
}

impl Outlet {
    fn push(&self, piece: BodyFrame) {
        if self.pipe.push(piece) && self.pipe.take_waiting_shard() {
            self.mailbox.post(Command::Resume(self.slot.clone()));
        }
    }
}

/// Reports a panic of the user's source as its error.
fn poll_source(
    frames: &mut FrameStream,
    context: &mut Context<'_>,
) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
    let next = catch_unwind(AssertUnwindSafe(|| frames.poll_next(context)));
    next.unwrap_or_else(|_| Poll::Ready(Some(Err("it panicked".into()))))
}

/// For a blocking part of a body that the caller polls. The thread starts when the part is reached.
fn poll_on_thread(mut frames: FrameStream, shared: Arc<ClientShared>) -> FrameStream {
    let start_thread = move || -> FrameStream {
        let (mut sender, receiver) = mpsc::channel(1);
        let forward = async move {
            while poll_fn(|context| sender.poll_ready(context)).await.is_ok()
                && let Some(frame) = poll_fn(|context| poll_source(&mut frames, context)).await
            {
                let has_failed = frame.is_err();
                if sender.start_send(frame).is_err() || has_failed {
                    break;
                }
            }
        };
        match shared.readers.spawn(move || drop(block_on("an upload", forward))) {
            Ok(()) => Box::pin(receiver),
            Err(error) => Box::pin(stream::once(Err(error.into()))),
        }
    };
    Box::pin(stream::once(start_thread).flat_map(|start_thread| start_thread()))
}
