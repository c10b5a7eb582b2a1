//! The sending half of an upgraded connection. The receiving half is a streamed response.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, OnceLock};
use std::task::Waker;

use bytes::Bytes;

use super::source::pop_or_wait;
use crate::Error;
use crate::channel::{BodyFrame, Pipe};

/// What the writer of an upgraded connection shares with its shard.
pub(crate) struct UpgradeOutput {
    pub(crate) pipe: Pipe,
    /// How many of the pipe's frames the kernel has taken. `End` counts once the half-close is sent.
    sent_count: AtomicU64,
    error: OnceLock<Error>,
}

impl UpgradeOutput {
    pub(crate) fn get_sent_count(&self) -> u64 {
        self.sent_count.load(SeqCst)
    }

    /// Why nothing more can be written.
    pub(crate) fn get_error(&self) -> Option<&Error> {
        self.error.get()
    }
}

/// The shard's end of an [`UpgradeOutput`].
pub(super) struct UpgradedStream {
    output: Arc<UpgradeOutput>,
    taken_count: u64,
    state: OutputState,
    pub(super) is_input_closed: bool,
    is_dropped: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum OutputState {
    Open,
    /// The writer has ended, and the half-close waits for the bytes before it.
    Ending,
    /// The half-close is being sent.
    Closed,
    Failed,
}

pub(super) enum OutputStep {
    Send(Bytes),
    HalfClose,
    Wait,
}

impl UpgradedStream {
    pub(super) fn new() -> Self {
        let output = UpgradeOutput {
            pipe: Pipe::new(false, None),
            sent_count: 0.into(),
            error: OnceLock::new(),
        };
        Self {
            output: output.into(),
            taken_count: 0,
            state: OutputState::Open,
            is_input_closed: false,
            is_dropped: false,
        }
    }

    pub(super) fn output(&self) -> &Arc<UpgradeOutput> {
        &self.output
    }

    /// Without `has_unsent`, the kernel has taken the result of every earlier step.
    pub(super) fn poll_output(&mut self, has_unsent: bool) -> OutputStep {
        if !has_unsent && self.state != OutputState::Ending {
            self.output.sent_count.store(self.taken_count, SeqCst);
        }
        if self.state == OutputState::Open
            && let Some(frame) = pop_or_wait(&self.output.pipe)
        {
            self.taken_count += 1;
            match frame {
                BodyFrame::Data(data) => return OutputStep::Send(data),
                _ => self.state = OutputState::Ending,
            }
        }
        if self.state == OutputState::Ending && !has_unsent {
            self.state = OutputState::Closed;
            return OutputStep::HalfClose;
        }
        OutputStep::Wait
    }

    /// The waker of a writer that may be able to continue.
    pub(super) fn take_writer(&self) -> Option<Waker> {
        self.output.pipe.has_drained().then(|| self.output.pipe.take_caller_waker())?
    }

    /// Nothing more can be sent. Returns the writer's waker.
    pub(super) fn fail_output(&mut self, error: Error) -> Option<Waker> {
        self.state = OutputState::Failed;
        self.stop_writer(error)
    }

    /// The caller has given the stream up. What it has written is still sent.
    pub(super) fn handle_dropped(&mut self) -> Option<Waker> {
        self.is_dropped = true;
        self.stop_writer(Error::cancelled())
    }

    /// Whether the stream has been dropped, and has nothing left that it can send.
    pub(super) fn is_finished(&self) -> bool {
        let is_flushed = || {
            self.output.pipe.get_unread_size() == 0
                && self.output.get_sent_count() == self.taken_count
        };
        self.is_dropped && (self.state == OutputState::Failed || is_flushed())
    }

    fn stop_writer(&self, error: Error) -> Option<Waker> {
        self.output.error.get_or_init(|| error);
        self.output.pipe.take_caller_waker()
    }
}
