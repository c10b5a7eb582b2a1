//! A shard's requests, from admission to completion. Nothing here depends on the protocol.

mod charge;
mod completions;
mod in_flight;
mod oldest_lease;
mod refusal;
mod retry;
mod sink;
mod source;
mod table;
mod timeouts;
mod upgrade;

use std::sync::Arc;

use ringfetch_pool::Time;

use crate::channel::{CompletionSlot, Continuation, Pipe};
use crate::message::Exchange;
use crate::protocol::BodyFraming;
pub(crate) use completions::CompletionQueue;
pub(crate) use in_flight::Assignment;
pub(crate) use table::{RequestAction, RequestTable};
pub(crate) use upgrade::UpgradeOutput;

/// A request on its way to a shard.
pub(crate) struct Submission {
    pub(crate) exchange: Box<Exchange>,
    pub(crate) slot: Arc<CompletionSlot>,
    pub(crate) framing: BodyFraming,
    /// Carries a body that is not in memory.
    pub(crate) upload: Option<Arc<Pipe>>,
    /// When its timeouts began, or `Time::NEVER` for the time of admission.
    pub(crate) started: Time,
    /// What the previous hop of a redirect returned.
    pub(crate) continuation: Option<Box<Continuation>>,
    /// The caller is on another thread than the shard.
    pub(crate) is_cross_thread: bool,
}

impl Submission {
    /// Whether a shutdown waits for it, and so must admit it.
    pub(crate) fn is_continuation(&self) -> bool {
        self.continuation.is_some()
    }
}
