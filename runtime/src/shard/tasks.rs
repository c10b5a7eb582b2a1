//! The tasks on this thread's shard, and their way to its engine.
//!
//! The loop polls its tasks itself, inside its own glommio task. It thus knows whether any is ready,
//! and a wake from another thread uses the mailbox and not glommio, which takes a global lock.

use std::any::Any;
use std::cell::RefCell;
use std::future::Future;
use std::mem;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Wake, Waker};

use ringfetch_pool::Time;
use slab::Slab;

use super::sleep::Sleepers;
use super::timer::TimerQueue;
use crate::channel::Mailbox;
use crate::engine::Command;
use crate::shard::ClientShared;
use crate::stats::ShardStatus;
use crate::sync::thread_local;

thread_local! {
    static HERE: RefCell<Option<Here>> = const { RefCell::new(None) };
}

pub(super) struct Here {
    shared: Arc<ClientShared>,
    /// The client as this shard's tasks use it, once one has run.
    handle: Option<Box<dyn Any>>,
    mailbox: Arc<Mailbox<Command>>,
    index: usize,
    commands: Vec<Command>,
    tasks: Slab<Task>,
    /// The tasks to poll, in the order of their wakes.
    ready: Vec<usize>,
    pub(super) sleepers: Sleepers,
    pub(super) timers: TimerQueue,
    /// The loop is waiting in the executor, so tasks can run without its knowing.
    parked: bool,
    is_awaiting_reactor: bool,
    /// The reactor has woken a task, which must therefore use its timers or its I/O.
    reactor_is_used: bool,
}

struct Task {
    /// `None` while the task is being polled.
    body: Option<Box<TaskBody>>,
    is_ready: bool,
}

struct TaskBody {
    waker: Waker,
    future: Pin<Box<dyn Future<Output = ()>>>,
}

/// Does nothing on a thread that is no shard.
#[inline(always)]
pub(super) fn with_here<T>(call: impl FnOnce(&mut Here) -> T) -> Option<T> {
    HERE.try_with(|here| here.borrow_mut().as_mut().map(call)).ok()?
}

/// Marks this thread as a shard until the result is dropped.
pub(super) fn install(shared: &Arc<ClientShared>, index: usize) -> impl Drop + use<> {
    struct Installed;
    impl Drop for Installed {
        fn drop(&mut self) {
            drop_all();
            drop(HERE.with(RefCell::take));
        }
    }
    let here = Here {
        shared: shared.clone(),
        handle: None,
        mailbox: shared.shards[index].mailbox.clone(),
        index,
        commands: Vec::new(),
        tasks: Slab::new(),
        ready: Vec::new(),
        sleepers: Sleepers::default(),
        timers: TimerQueue::default(),
        parked: false,
        is_awaiting_reactor: false,
        reactor_is_used: false,
    };
    HERE.with(|slot| slot.replace(Some(here)));
    Installed
}

/// Whether this thread is a shard, of any client.
pub(crate) fn on_a_shard() -> bool {
    with_here(|_| ()).is_some()
}

/// The client as this shard's tasks use it.
pub(crate) fn get_or_create_handle<T: Clone + 'static>(
    create: fn(Arc<ClientShared>, usize) -> T,
) -> Option<T> {
    with_here(|here| {
        let create = || Box::new(create(here.shared.clone(), here.index)) as Box<dyn Any>;
        here.handle.get_or_insert_with(create).downcast_ref().cloned()
    })?
}

/// Queues a command directly if this thread is the shard that owns `mailbox`, or else gives it back.
#[inline(always)]
pub(crate) fn send_if_here(mailbox: &Arc<Mailbox<Command>>, command: Command) -> Option<Command> {
    if with_here(|here| Arc::ptr_eq(&here.mailbox, mailbox)) != Some(true) {
        return Some(command);
    }
    with_here(|here| {
        here.commands.push(command);
        here.unpark();
    });
    None
}

/// Queues a command that is never refused for the shard that owns `mailbox`, from any thread.
pub(crate) fn send_command(mailbox: &Arc<Mailbox<Command>>, command: Command) {
    if let Some(command) = send_if_here(mailbox, command) {
        mailbox.post(command);
    }
}

/// Starts a task on this thread's shard. `future` must not panic.
pub(crate) fn spawn(future: impl Future<Output = ()> + 'static) {
    let future = Box::pin(future);
    with_here(|here| {
        let id = here.tasks.vacant_key();
        let waker = Waker::from(Arc::new(TaskWaker { mailbox: here.mailbox.clone(), id }));
        here.tasks
            .insert(Task { body: Some(Box::new(TaskBody { waker, future })), is_ready: true });
        here.ready.push(id);
        here.unpark();
    });
}

/// Polls each ready task once. One that is woken meanwhile waits for the next iteration, so that
/// tasks cannot keep the loop from its sockets. `batch` is empty, and is only there to be reused.
pub(super) fn poll_ready(batch: &mut Vec<usize>) {
    with_here(|here| mem::swap(&mut here.ready, batch));
    for id in batch.drain(..) {
        let Some(Some(mut body)) = with_here(|here| here.begin_poll(id)) else { continue };
        if body.future.as_mut().poll(&mut Context::from_waker(&body.waker)).is_pending() {
            with_here(|here| here.tasks[id].body = Some(body));
        } else {
            with_here(|here| here.tasks.remove(id));
            drop_body(body);
        }
    }
}

/// Drops every task, including those that the destructors spawn.
pub(super) fn drop_all() {
    while let Some(tasks) = with_here(|here| mem::take(&mut here.tasks)).filter(|t| !t.is_empty()) {
        tasks.into_iter().filter_map(|(_, task)| task.body).for_each(drop_body);
    }
}

/// A destructor is users' code too, and its panic must not end the shard.
fn drop_body(body: Box<TaskBody>) {
    let _ = catch_unwind(AssertUnwindSafe(|| drop(body)));
}

impl Here {
    pub(super) fn get_status(&self) -> &ShardStatus {
        &self.shared.shards[self.index].status
    }

    #[inline]
    fn begin_poll(&mut self, id: usize) -> Option<Box<TaskBody>> {
        let task = self.tasks.get_mut(id)?;
        mem::take(&mut task.is_ready).then(|| task.body.take())?
    }

    /// A stale `id` at worst wakes another task for nothing.
    #[inline]
    fn wake(&mut self, id: usize) {
        if let Some(task) = self.tasks.get_mut(id).filter(|task| !task.is_ready) {
            task.is_ready = true;
            self.ready.push(id);
            self.reactor_is_used |= self.is_awaiting_reactor;
            self.unpark();
        }
    }

    /// Whatever a task does while the loop is parked, the loop has to look afterwards.
    #[inline]
    pub(super) fn unpark(&mut self) {
        if mem::take(&mut self.parked) {
            let shared = &self.shared;
            shared.shards[self.index].status.set_busy(shared.clock.now());
            shared.watchdog.tasks_are_running();
            self.mailbox.ring_if_asleep();
        }
    }
}

struct TaskWaker {
    mailbox: Arc<Mailbox<Command>>,
    id: usize,
}

impl Wake for TaskWaker {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        let id = self.id;
        let woken =
            with_here(|here| Arc::ptr_eq(&here.mailbox, &self.mailbox).then(|| here.wake(id)));
        if woken.flatten().is_none() {
            let wake = move || with_here(|here| here.wake(id)).unwrap_or(());
            self.mailbox.post(Command::Run(Box::new(wake)));
        }
    }
}

/// A task that woke itself in its last poll counts until its entry in `ready` has been taken.
pub(super) fn exist() -> bool {
    with_here(|here| !(here.tasks.is_empty() && here.ready.is_empty())) == Some(true)
}

pub(super) fn have_work() -> bool {
    with_here(|here| !here.ready.is_empty() || !here.commands.is_empty()) == Some(true)
}

/// Swaps the tasks' commands for an empty list, and wakes the sleepers and timers that are due.
pub(super) fn take_commands(empty: &mut Vec<Command>, now: Time) {
    with_here(|here| mem::swap(&mut here.commands, empty));
    while let Some(Some(waker)) = with_here(|here| here.sleepers.pop_due(now)) {
        waker.wake();
    }
    while let Some(Some(timer)) = with_here(|here| here.timers.pop_due(now)) {
        timer.expire();
    }
}

pub(super) fn next_wake() -> Time {
    with_here(|here| here.sleepers.next().min(here.timers.get_next_time())).unwrap_or(Time::NEVER)
}

/// Awaits glommio's reactor, and records whether it wakes a task.
pub(super) async fn await_reactor(reactor_wait: impl Future<Output = ()>) {
    with_here(|here| here.is_awaiting_reactor = true);
    reactor_wait.await;
    with_here(|here| here.is_awaiting_reactor = false);
}

pub(super) fn use_reactor() -> bool {
    with_here(|here| here.reactor_is_used) == Some(true)
}

pub(super) fn set_parked(parked: bool) {
    with_here(|here| here.parked = parked);
}

#[cfg(all(test, not(loom)))]
mod tests {
    use std::future::poll_fn;
    use std::sync::mpsc;
    use std::task::Poll;
    use std::time::{Duration, Instant};

    use super::*;
    use crate::{Client, Driver};

    #[test]
    fn a_task_that_wakes_itself_as_it_ends_leaves_no_work() {
        let client = Client::builder().shards(1).no_proxy().build().unwrap();
        let wake_and_end = |context: &mut Context<'_>| {
            context.waker().wake_by_ref();
            Poll::Ready(())
        };
        client.spawn_on(0, move |_| poll_fn(wake_and_end)).join().unwrap();
        // Each command runs in a later iteration than the one before.
        let (sender, results) = mpsc::channel();
        let has_work = [(); 2].map(|()| {
            let sender = sender.clone();
            let report = move || sender.send(have_work()).unwrap();
            client.shared().shards[0].mailbox.post(Command::Run(Box::new(report)));
            results.recv().unwrap()
        });
        assert!(!has_work[1]);
    }

    #[test]
    fn a_task_can_use_glommio_timers_and_tasks() {
        if let Err(error) = crate::host::probe_io_uring() {
            return eprintln!("skipped: {error}");
        }
        let client =
            Client::builder().shards(1).driver(Driver::IoUring).no_proxy().build().unwrap();
        let (delay, started) = (Duration::from_millis(30), Instant::now());
        let task = client.spawn_on(0, move |local| async move {
            glommio::timer::sleep(delay).await;
            // A glommio task that starts one of ours, while the loop is parked.
            let inner = glommio::spawn_local(async move {
                glommio::timer::sleep(delay).await;
                local.spawn(async { 7 }).await
            });
            (inner.await.unwrap(), use_reactor())
        });
        assert_eq!(task.join().unwrap(), (7, true));
        assert!(started.elapsed() >= 2 * delay);
    }
}
