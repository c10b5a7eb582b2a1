//! `send_with`: admitting a request that has a handler, and taking its outcome there.

use std::future::{Future, poll_fn};
use std::mem;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::pin;

use futures_channel::oneshot;
use futures_lite::FutureExt;
use futures_lite::future::yield_now;

use super::{Call, Client, Outcome, RequestHandle};
use crate::channel::{handler_depth, run_handler};
use crate::observe::Trace;
use crate::shard::tasks;
use crate::{Error, ErrorKind, Phase, Request, Response, Result};

/// From this many nested handlers on, a refused request's handler is queued if there is space.
const QUEUE_FROM_DEPTH: usize = 8;
/// A handler that sends again whenever it is refused must not overflow its stack, so at this depth
/// it is queued regardless.
const MAX_DEPTH: usize = 16;

impl RequestHandle {
    pub(super) fn start(
        client: Client,
        mut request: Result<Request>,
        handler: impl FnOnce(Outcome) + Send + 'static,
    ) -> Self {
        let (shared, call) = (client.shared().clone(), Call::detached(client));
        let (mailbox, slot) = (call.mailbox().clone(), call.slot().clone());
        let mut handle = Self { mailbox, slot, task: None };

        let mut queued_refusal = None;
        if let Err(error) = check_admission(&call) {
            let has_space =
                error.kind() == ErrorKind::Overloaded && shared.handlers.has_refusal_space();
            let error = match request {
                Ok(Request(mut exchange)) => exchange.blame(error),
                Err(invalid) => invalid,
            };
            // Queueing the refusal grows the very backlog that it is to bound.
            let prefers_queue = tasks::on_a_shard() || handler_depth() >= QUEUE_FROM_DEPTH;
            if handler_depth() < MAX_DEPTH && !(prefers_queue && has_space) {
                run_handler(|| handler(Outcome::Failed(error)));
                return handle;
            }
            (queued_refusal, request) = (Some(shared.handlers.count_refusal()), Err(error));
        }

        let (handlers, caller) = (shared.handlers.clone(), Trace::of_caller());
        handle.task = Some(handlers.spawn(async move {
            let (result, trace) = finish_in_pool(send(call, request)).await;
            let _held_until_the_handler_returns = queued_refusal;
            let run = || trace.or(caller).in_scope(|| handler(result.into()));
            let _running = shared.handlers.count_running();
            let Some(executor) = &shared.config.handler_executor else {
                return shared.handlers.run_outstanding(run);
            };
            let (sender, returned) = oneshot::channel();
            let (pool, mut job) =
                (shared.handlers.clone(), Job { run: Some(run), sender: Some(sender) });
            let job = Box::new(move || job.run_with(|run| pool.run_outstanding(run)));
            let _ = catch_unwind(AssertUnwindSafe(|| executor(job)));
            if let Ok(run) = returned.await {
                shared.handlers.run_outstanding(run);
            }
        }));
        handle
    }
}

/// A handler that is with the user's executor. If that drops it, it returns to the handler threads.
struct Job<F> {
    run: Option<F>,
    sender: Option<oneshot::Sender<F>>,
}

impl<F> Job<F> {
    fn run_with(&mut self, runner: impl FnOnce(F)) {
        if let Some(run) = self.run.take() {
            runner(run);
        }
    }
}

impl<F> Drop for Job<F> {
    fn drop(&mut self) {
        if let Some((run, sender)) = self.run.take().zip(self.sender.take()) {
            let _ = sender.send(run);
        }
    }
}

#[inline]
fn check_admission(call: &Call) -> Result<()> {
    let shared = call.shared();
    shared.process.check()?;
    shared.handlers.start_workers()?;
    let max = shared.config.max_pending_handlers;
    if shared.handlers.admitted_backlog() < max {
        return Ok(());
    }
    call.shard().status.count_overload();
    let message = format!("the handlers have fallen behind (max_pending_handlers = {max})");
    Err(Error::new(ErrorKind::Overloaded, message).with_phase(Phase::Queue))
}

async fn send(mut call: Call, request: Result<Request>) -> (Result<Response>, Trace) {
    let request = match request {
        Ok(request) => request,
        Err(error) => return (Err(error), Trace::default()),
    };
    // A redirect policy or a cookie store may panic, and the handler is still owed its outcome.
    let sent = AssertUnwindSafe(call.send(request)).catch_unwind().await;
    let result = sent.unwrap_or_else(|payload| {
        Err(Error::panicked("the redirect policy or the cookie store", &*payload)
            .with_phase(Phase::FirstByte)
            .with_sent(true))
    });
    (result, mem::take(&mut call.trace))
}

/// The first poll is on the calling thread, and must not go on to the handler.
async fn finish_in_pool<T>(future: impl Future<Output = T>) -> T {
    let (mut future, mut polls) = (pin!(future), 0_usize);
    let output = poll_fn(|cx| {
        polls += 1;
        future.as_mut().poll(cx)
    })
    .await;
    if polls == 1 {
        yield_now().await;
    }
    output
}
