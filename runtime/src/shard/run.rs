//! A shard's loop: wait, take events and commands, wake callers, let local tasks run.

use std::num::NonZero;
use std::sync::Arc;
use std::time::Duration;

use futures_lite::future::yield_now;
use ringfetch_pool::Time;

use super::affinity::AffinityMonitor;
use super::executor::Reactor;
use super::{ShardHandle, tasks};
use crate::engine::Engine;
use crate::shard::ClientShared;

/// So that a flood of submissions cannot keep a shard from its sockets.
const COMMANDS_PER_TURN: usize = 1024;
/// The longest that glommio's own timers and I/O wait for a shard that is busy, or has just been.
const REACTOR_INTERVAL: Duration = Duration::from_millis(1);
/// The same, until a task is seen to use them. A timer that is due before the kernel's next tick
/// slows every wake from idle.
const UNUSED_REACTOR_INTERVAL: Duration = Duration::from_millis(20);
/// A shorter sleep would cost more CPU than it saves.
const MIN_SLEEP: Duration = Duration::from_micros(10);
/// Turns that tasks get, once the engine has ended, to act on their last responses.
const LAST_TURNS: usize = 16;

struct Loop<'a> {
    shared: &'a ClientShared,
    shard: &'a ShardHandle,
    engine: Engine,
    reactor: Option<Reactor>,
    last_work: Time,
    last_reactor_turn: Time,
}

pub(super) async fn run(
    shared: Arc<ClientShared>,
    index: usize,
    engine: Engine,
    reactor: Option<Reactor>,
) {
    let _installed = tasks::install(&shared, index);
    // The default timer slack of 50 µs would lengthen each batch.
    let batches_responses = shared.config.batch_responses
        && shared.config.busy_poll.is_zero()
        && rustix::thread::set_current_timer_slack(Some(NonZero::<u64>::MIN)).is_ok();
    let (shard, never) = (&shared.shards[index], Time::ZERO);
    let mut this = Loop {
        shared: &shared,
        shard,
        engine,
        reactor,
        last_work: never,
        last_reactor_turn: never,
    };
    let (mut commands, mut ready_tasks, mut last_turns) = (Vec::new(), Vec::new(), LAST_TURNS);
    let mut affinity = AffinityMonitor::new(&shared, index);

    while last_turns > 0 {
        let deferred_at = this.defer_poll();
        let was_idle = deferred_at.is_none() && this.poll_or_wait().await;
        let now = deferred_at.unwrap_or_else(|| shared.clock.now());
        if batches_responses && deferred_at.is_none() {
            this.engine.handle_poll(now);
        }
        shard.status.set_busy(now);

        let had_events = this.engine.handle_events(now);
        tasks::take_commands(&mut commands, now);
        shard.mailbox.take(COMMANDS_PER_TURN, &mut commands);
        if had_events || !commands.is_empty() || !was_idle || tasks::have_work() {
            this.last_work = now;
            shard.status.iterations.add(1);
        }
        commands.drain(..).for_each(|command| this.engine.handle_command(command));
        this.engine.end_iteration();

        let hosts_tasks = tasks::exist();
        shard.status.set_hosts_tasks(hosts_tasks);
        if hosts_tasks {
            shared.watchdog.tasks_are_running();
            tasks::poll_ready(&mut ready_tasks);
            this.yield_to_executor(now).await;
        }
        affinity.check_if_due(this.last_work);
        if this.engine.has_ended() {
            last_turns = if tasks::have_work() { last_turns - 1 } else { 0 };
        }
    }

    tasks::drop_all();
    // Requests that tasks made at the last moment get their error.
    tasks::take_commands(&mut commands, shared.clock.now());
    commands.drain(..).for_each(|command| this.engine.handle_command(command));
    shard.status.set_idle(shared.clock.now());
}

impl Loop<'_> {
    /// While a batch of responses gathers in the kernel, sleeps until there is other work, and
    /// starts the sends. Returns the time, or `None` once the driver must be polled.
    fn defer_poll(&mut self) -> Option<Time> {
        let deadline = self.engine.get_batch_deadline()?;
        let (io, mailbox) = (self.engine.driver(), &self.shard.mailbox);
        let now = self.shared.clock.now();
        if deadline <= now {
            return None;
        }
        if !tasks::have_work() && io.is_settled() && mailbox.is_empty() {
            let timeout = deadline.min(tasks::next_wake()) - now;
            if timeout < MIN_SLEEP {
                return None;
            }
            self.shard.status.set_idle(now);
            mailbox.park(timeout);
        }
        io.submit();
        Some(self.shared.clock.now()).filter(|&now| now < deadline)
    }

    /// Has the driver gather events, sleeping if there is nothing else to do. Says which it was.
    async fn poll_or_wait(&mut self) -> bool {
        let (io, mailbox) = (self.engine.driver(), &self.shard.mailbox);
        if tasks::have_work() || !io.is_settled() || !mailbox.is_empty() {
            io.poll(Duration::ZERO);
            return false;
        }
        let mut now = self.shared.clock.now();
        self.shard.status.set_idle(now);
        let deadline = self.engine.poll_timeout().min(tasks::next_wake());
        let spin_until = self.last_work + self.shared.config.busy_poll;
        if now < spin_until {
            let until = spin_until.min(deadline).min(now + reactor_interval());
            while now < until && self.engine.driver().is_settled() && mailbox.is_empty() {
                self.engine.driver().poll(Duration::ZERO);
                now = self.shared.clock.now();
            }
            return true;
        }
        let (quiet_for, mut timeout) = (now - self.last_work, deadline - now);

        if let Some(reactor) =
            self.reactor.as_ref().filter(|_| tasks::exist() && !timeout.is_zero())
        {
            // Parking in glommio costs several times a wait on the ring. But tasks may be waiting
            // on glommio's timers or I/O, so a wait that goes on has to move there.
            let ring_wait = reactor_interval();
            if quiet_for >= ring_wait {
                let descriptor = self.engine.driver().wait_elsewhere(timeout);
                if mailbox.try_sleep() {
                    tasks::set_parked(true);
                    reactor.park_until_readable(descriptor).await;
                    tasks::set_parked(false);
                    self.last_reactor_turn = self.shared.clock.now();
                }
            }
            timeout = timeout.min(ring_wait.saturating_sub(quiet_for));
        }
        if !timeout.is_zero() && !mailbox.try_sleep() {
            timeout = Duration::ZERO;
        }
        self.engine.driver().poll(timeout);
        mailbox.woke();
        true
    }

    /// Lets glommio run the tasks that were spawned on it directly and, when that is due, its reactor.
    async fn yield_to_executor(&mut self, now: Time) {
        match &self.reactor {
            Some(reactor) if now - self.last_reactor_turn >= reactor_interval() => {
                self.last_reactor_turn = now;
                reactor.turn().await;
            }
            Some(_) => yield_now().await,
            None => {}
        }
    }
}

fn reactor_interval() -> Duration {
    if tasks::use_reactor() { REACTOR_INTERVAL } else { UNUSED_REACTOR_INTERVAL }
}
