//! What a client's handles, shards and helper threads share.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::{Arc, Once, atomic};
use std::thread::JoinHandle;

use concurrent_queue::ConcurrentQueue;
use ringfetch_pool::{Limits, Pool, PoolOptions, Time};

use super::resend::ResendState;
use super::watchdog::Watchdog;
use super::{ReaderThreads, ShardHandle};
use crate::channel::{DrainCounter, Handlers};
use crate::clock::Clock;
use crate::config::Config;
use crate::driver::SocketIo;
use crate::engine::{Control, Engine, EngineContext, Mailboxes};
use crate::host::{HeapTrimmer, Process};
use crate::message::{BodyMemory, DefaultHeaders};
use crate::request::RequestTable;
use crate::sync::{AtomicBool, AtomicUsize};
use crate::threads::Threads;
use crate::transport::{Connector, Dns, DnsService, Routing, list_pool_keys};
use crate::{Driver, Resolve};

/// A shard with this many requests that it has not yet taken is busy, and callers look for another.
const BUSY_BACKLOG: usize = 256;
/// Space in a submission queue for a burst that the pool will refuse with its own error.
const SPARE_SUBMISSIONS: usize = 4096;

static CALLING_THREADS: atomic::AtomicUsize = atomic::AtomicUsize::new(0);

thread_local! {
    static THREAD_NUMBER: usize = CALLING_THREADS.fetch_add(1, Relaxed);
}

/// What the builder has worked out from its settings.
pub(crate) struct ClientParts {
    pub(crate) config: Config,
    pub(crate) driver: Driver,
    pub(crate) defaults: DefaultHeaders,
    pub(crate) routing: Arc<Routing>,
    pub(crate) resolver: Arc<dyn Resolve>,
    pub(crate) limits: Arc<Limits>,
    pub(crate) has_own_route_waiters: bool,
    pub(crate) shards: Box<[ShardHandle]>,
    pub(crate) threads: Threads,
}

/// The engine and its parts never see this. They get references to the fields that they need.
pub(crate) struct ClientShared {
    pub(crate) config: Arc<Config>,
    pub(crate) driver: Driver,
    pub(crate) clock: Clock,
    pub(crate) process: Process,
    pub(crate) defaults: Arc<DefaultHeaders>,
    pub(crate) routing: Arc<Routing>,
    pub(crate) memory: Arc<BodyMemory>,
    pub(crate) trimmer: HeapTrimmer,
    pub(crate) limits: Arc<Limits>,
    pub(crate) resend: ResendState,
    /// Once the user has set `max_waiters_per_route`, it no longer follows `max_waiters`.
    has_own_route_waiters: AtomicBool,
    #[cfg(feature = "metrics")]
    pub(crate) recorded_counts: crate::stats::RecordedCounts,

    pub(crate) shards: Box<[ShardHandle]>,
    pub(crate) mailboxes: Mailboxes,
    dns: Arc<Dns>,
    pub(crate) handlers: Arc<Handlers>,
    pub(crate) readers: ReaderThreads,
    pub(super) watchdog: Watchdog,
    start_watchdog: Once,

    pub(crate) threads: Threads,
    /// The shards, the resolver and the watchdog, for `shutdown` to join.
    pub(crate) to_join: ConcurrentQueue<JoinHandle<()>>,
    pub(crate) drain: Arc<DrainCounter>,
    pub(crate) running_shards: AtomicUsize,
    pub(crate) handlers_in_shutdown: AtomicUsize,
}

impl ClientShared {
    /// Starts no thread. The caller runs the shards and the resolver's service.
    pub(crate) fn new(parts: ClientParts) -> (Arc<Self>, DnsService) {
        let ClientParts { config, limits, shards, threads, .. } = parts;
        let (clock, mailboxes) =
            (Clock::start(), Mailboxes::new(shards.iter().map(|s| s.mailbox.clone())));
        let (for_dns, for_drain) = (mailboxes.clone(), mailboxes.clone());
        let on_resolved = move |shard, host, addresses| {
            for_dns.get(shard).post(Control::Resolved { host, addresses })
        };
        let dns_service =
            DnsService::new(parts.resolver, config.dns_ttl, clock, threads.clone(), on_resolved);
        let shared = Self {
            driver: parts.driver,
            clock,
            process: Process::get_current(),
            defaults: parts.defaults.into(),
            routing: parts.routing,
            memory: BodyMemory::new(config.max_body_size, config.max_buffered_bytes).into(),
            resend: ResendState::new(shards.len()),
            trimmer: HeapTrimmer::default(),
            has_own_route_waiters: parts.has_own_route_waiters.into(),
            #[cfg(feature = "metrics")]
            recorded_counts: Default::default(),
            mailboxes,
            dns: dns_service.dns.clone(),
            handlers: Handlers::new(threads.clone(), config.handler_threads),
            readers: ReaderThreads::new(threads.clone(), limits.clone()),
            watchdog: Watchdog::default(),
            start_watchdog: Once::new(),
            to_join: ConcurrentQueue::unbounded(),
            drain: DrainCounter::new(shards.len(), move || for_drain.broadcast(|| Control::Exit)),
            running_shards: 0.into(),
            handlers_in_shutdown: 0.into(),
            config: config.into(),
            limits,
            shards,
            threads,
        };
        (shared.into(), dns_service)
    }

    /// Assembles the engine of shard number `shard`.
    pub(crate) fn create_engine(&self, shard: usize, driver: Box<dyn SocketIo>) -> Engine {
        let (config, status) = (&self.config, &self.shards[shard].status);
        let options = PoolOptions {
            claim_timeout: config.stall_threshold,
            rotate_connections: config.rotate_connections,
            load_shedding: config.load_shedding,
            adaptive_limit: config.adaptive_limit,
            balancing: config.balancing.to_pool(),
            outlier_ejection: config.outlier_ejection,
            seed: fastrand::u64(..),
        };
        let pool = Pool::new(self.limits.clone(), shard, options);
        let connector =
            Connector::new(shard, self.routing.clone(), self.dns.clone(), config.socket);
        let requests = RequestTable::new(
            config.clone(),
            self.defaults.clone(),
            self.memory.clone(),
            status.clone(),
            self.drain.clone(),
        );
        let context = EngineContext {
            shard,
            clock: self.clock,
            config: config.clone(),
            status: status.clone(),
            mailboxes: self.mailboxes.clone(),
            handlers: self.handlers.clone(),
            drain: self.drain.clone(),
            memory: self.memory.clone(),
        };
        Engine::new(context, driver, requests, pool, connector)
    }

    /// Every shard drains, then all exit, and the last stops the helper threads.
    pub(crate) fn begin_shutdown(&self, deadline: Time) {
        self.drain.begin_shutdown();
        self.mailboxes.broadcast(|| Control::Shutdown { deadline });
    }

    /// Counts a shard as running until the result is dropped. The last one stops the helpers.
    pub(crate) fn shard_is_running(&self) -> impl Drop {
        struct Running<'a>(&'a ClientShared);
        impl Drop for Running<'_> {
            fn drop(&mut self) {
                if self.0.running_shards.fetch_sub(1, SeqCst) == 1 {
                    self.0.dns.stop();
                    self.0.watchdog.stop();
                    self.0.handlers.close();
                }
            }
        }
        self.running_shards.fetch_add(1, SeqCst);
        Running(self)
    }

    pub(crate) fn home_shard(&self) -> usize {
        THREAD_NUMBER.with(|&number| number % self.shards.len())
    }

    /// A thread keeps to one shard, and so to warm connections, until that is busy or stalled.
    #[inline]
    pub(crate) fn pick_shard(&self, now: Time) -> usize {
        if self.shards.len() == 1 {
            return 0;
        }
        let load = |&index: &usize| {
            let shard = &self.shards[index];
            // If all are stalled, the shortest stall is the likeliest to be a mere preemption.
            let stalled_for = shard.status.stalled_for(now, self.config.stall_threshold);
            (shard.status.has_panicked(), stalled_for, shard.mailbox.backlog() / BUSY_BACKLOG)
        };
        let home = self.home_shard();
        if load(&home) == (false, None, 0) {
            return home;
        }
        (home..self.shards.len()).chain(0..home).min_by_key(load).unwrap_or(home)
    }

    /// How many requests may be queued for one shard: any burst that the limits admit, and more.
    #[inline]
    pub(crate) fn submission_bound(&self) -> usize {
        let max = self.limits.values();
        max.total.saturating_add(max.waiters).saturating_add(SPARE_SUBMISSIONS)
    }

    pub(crate) fn set_max_waiters(&self, max: usize) {
        self.limits.set_max_waiters(max);
        if !self.has_own_route_waiters.load(SeqCst) {
            self.limits.set_max_waiters_per_route(max);
        }
    }

    pub(crate) fn set_max_waiters_per_route(&self, max: usize) {
        self.has_own_route_waiters.store(true, SeqCst);
        self.limits.set_max_waiters_per_route(max);
    }

    /// Has every shard read the addresses of `route` again.
    pub(crate) fn refresh_endpoints(&self, route: &str) {
        for key in list_pool_keys(route) {
            self.mailboxes.broadcast(|| Control::EndpointsChanged { route: key.as_str().into() });
        }
    }

    /// Starts the watchdog's thread, the first time that it is called.
    pub(crate) fn watch_shards(self: &Arc<Self>) {
        self.start_watchdog.call_once(|| {
            let own = self.clone();
            let run = move || own.watchdog.run(&own.shards, &own.config, own.clock);
            match self.threads.spawn("ringfetch-watch", run) {
                Ok(thread) => drop(self.to_join.push(thread)),
                Err(error) => log::warn!("{error}"),
            }
        });
    }
}
