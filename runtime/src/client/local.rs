//! Tasks on a shard.

use std::fmt;
use std::future::Future;
use std::marker::PhantomData;
use std::ops::Deref;
use std::panic::AssertUnwindSafe;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use futures_channel::oneshot;
use futures_lite::FutureExt;

use super::{Client, Handle, block_on};
use crate::engine::Command;
use crate::shard::{Sleep, tasks};
use crate::{Error, ErrorKind, Result};

/// A shard, as its own tasks see it.
///
/// It has all the methods of [`Client`]. Its requests go straight to this shard's engine, and wake
/// their task without crossing a thread. A task must not block: it would stop the shard's I/O.
#[derive(Clone, Debug)]
pub struct Local {
    client: Client,
    this_shard_only: PhantomData<*const ()>,
}

/// Awaits or [joins](Self::join) a shard-local task. Dropping it lets the task run on.
///
/// The output is an error if the task panicked, or if the client shut down before it ended.
///
/// # Cancel safety
///
/// Awaiting `&mut JoinHandle` is cancel safe: the output is kept until a poll returns it.
pub struct JoinHandle<T> {
    result: oneshot::Receiver<Result<T>>,
    /// Whoever waits for a task keeps its client alive.
    _client: Client,
}

impl Client {
    /// Runs a task on shard number `shard`. `task` is called there, so its future need not be `Send`.
    ///
    /// Under io_uring it runs on glommio's executor. To use glommio's types, depend on `glommio-ng` 0.12, but
    /// avoid its files, which can lose written data. The first of its timers that a shard's
    /// tasks wait for can be 20 ms late, and later ones 1 ms; [`Local::sleep`] is exact.
    pub fn spawn_on<F, Fut>(&self, shard: usize, task: F) -> JoinHandle<Fut::Output>
    where
        F: FnOnce(Local) -> Fut + Send + 'static,
        Fut: Future + 'static,
        Fut::Output: Send + 'static,
    {
        let (shared, (sender, result)) = (self.shared(), oneshot::channel());
        if let Err(error) = shared.process.check() {
            let _ = sender.send(Err(error));
        } else if shard >= self.shards() {
            let message = format!("there is no shard {shard}: the client has {}", self.shards());
            let _ = sender.send(Err(Error::new(ErrorKind::Usage, message)));
        } else if !shared.drain.is_shutting_down() {
            shared.watch_shards();
            let derived = self.0.derived.clone();
            shared.shards[shard].mailbox.post(Command::Run(Box::new(move || {
                let Some(client) = tasks::get_or_create_handle(Client::for_shard) else { return };
                let client = match derived {
                    Some(_) => {
                        Client(Handle::new(client.shared().clone(), Some(shard), derived).into())
                    }
                    None => client,
                };
                let local = Local { client, this_shard_only: PhantomData };
                spawn(async move { task(local).await }, sender);
            })));
        }
        JoinHandle { result, _client: self.clone() }
    }
}

impl Local {
    /// This shard's number.
    pub fn shard(&self) -> usize {
        self.client.0.shard.unwrap_or_default()
    }

    /// Runs another task on this shard.
    pub fn spawn<Fut: Future + 'static>(&self, future: Fut) -> JoinHandle<Fut::Output> {
        let (sender, result) = oneshot::channel();
        spawn(future, sender);
        JoinHandle { result, _client: self.client.clone() }
    }

    /// Waits until `deadline`. It yields once even if that has passed.
    pub fn sleep_until(&self, deadline: Instant) -> impl Future<Output = ()> + Unpin + use<> {
        Sleep::until(self.shared().clock.time_of(deadline))
    }

    /// Waits for `duration`.
    pub fn sleep(&self, duration: Duration) -> impl Future<Output = ()> + Unpin + use<> {
        Sleep::until(self.shared().clock.now() + duration)
    }

    /// Lets the shard's I/O and its other tasks have a turn.
    pub fn yield_now(&self) -> impl Future<Output = ()> + Unpin + use<> {
        Sleep::until(ringfetch_pool::Time::ZERO)
    }
}

impl Deref for Local {
    type Target = Client;

    fn deref(&self) -> &Client {
        &self.client
    }
}

fn spawn<Fut: Future + 'static>(future: Fut, sender: oneshot::Sender<Result<Fut::Output>>) {
    let task = async move {
        let result = AssertUnwindSafe(future).catch_unwind().await;
        let result = result.map_err(|payload| Error::panicked("the task", &*payload));
        let _ = sender.send(result);
    };
    // An output that nobody waits for is dropped in the task, and may panic too.
    tasks::spawn(async move { drop(AssertUnwindSafe(task).catch_unwind().await) });
}

impl<T> JoinHandle<T> {
    /// Blocks until the task has ended.
    ///
    /// # Errors
    ///
    /// If the task panicked or the client shut down first; or on a shard, which must not block.
    pub fn join(self) -> Result<T> {
        block_on("join", self)?
    }
}

impl<T> Future for JoinHandle<T> {
    type Output = Result<T>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<T>> {
        self.result.poll(cx).map(|sent| sent.unwrap_or_else(|_| Err(Error::shutdown())))
    }
}

impl<T> fmt::Debug for JoinHandle<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("JoinHandle").finish_non_exhaustive()
    }
}
