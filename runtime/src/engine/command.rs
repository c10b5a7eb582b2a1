//! What other threads, and a shard's own tasks, ask of its engine.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use ringfetch_pool::{Message, Time};

use super::connection::MovedConnection;
use crate::channel::{CompletionSlot, Mailbox};
use crate::request::Submission;
use crate::{CloseReason, Result};

pub(crate) enum Command {
    Submit(Submission),
    Cancel(Arc<CompletionSlot>),
    /// The caller has read from or written to a pipe on which the shard was waiting.
    Resume(Arc<CompletionSlot>),
    /// The caller follows a redirect whose body is still arriving.
    SkipBody(Arc<CompletionSlot>),
    /// Something rare, boxed so that the queue's entries stay small.
    Control(Box<Control>),
    /// Starts or wakes a shard-local task.
    Run(Box<dyn FnOnce() + Send>),
}

pub(crate) enum Control {
    Pool(Message<MovedConnection>),
    Resolved {
        host: Arc<str>,
        addresses: Result<Arc<[IpAddr]>>,
    },
    LimitsChanged,
    TlsChanged,
    EndpointsChanged {
        route: Arc<str>,
    },
    Warm {
        route: String,
        count: usize,
    },
    CloseIdle {
        route: Option<Arc<str>>,
        older_than: Duration,
        reason: CloseReason,
    },
    Shutdown {
        deadline: Time,
    },
    /// Every shard has drained, so none needs another's connections any more.
    Exit,
}

impl From<Control> for Command {
    fn from(control: Control) -> Self {
        Self::Control(Box::new(control))
    }
}

/// The mailboxes of all of a client's shards.
#[derive(Clone)]
pub(crate) struct Mailboxes(Arc<[Arc<Mailbox<Command>>]>);

impl Mailboxes {
    pub(crate) fn new(mailboxes: impl Iterator<Item = Arc<Mailbox<Command>>>) -> Self {
        Self(mailboxes.collect())
    }

    pub(crate) fn get(&self, shard: usize) -> &Mailbox<Command> {
        &self.0[shard]
    }

    pub(super) fn count(&self) -> usize {
        self.0.len()
    }

    pub(crate) fn broadcast(&self, create_control: impl Fn() -> Control) {
        self.0.iter().for_each(|mailbox| mailbox.post(create_control()));
    }
}

impl crate::channel::Bounded for Command {
    #[inline]
    fn is_bounded(&self) -> bool {
        matches!(self, Self::Submit(_))
    }
}
