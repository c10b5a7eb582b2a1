//! Name resolution off the shards: a shared cache, and one look-up at a time for each name.

use std::collections::{HashMap, VecDeque};
use std::io;
use std::net::{IpAddr, ToSocketAddrs};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::time::Duration;

use ringfetch_pool::Time;

use crate::clock::Clock;
use crate::threads::Threads;
use crate::{Error, ErrorKind, Result};

/// Each look-up has a thread, so that a stuck one holds up no other. Past this many, they queue.
const MAX_LOOKUPS: usize = 256;
/// Threads beyond those, for names that arrive while all are busy. They start at most once in
/// `RESERVE_INTERVAL` unless the last has ended, so that a burst of slow names cannot take them all.
const RESERVED_LOOKUPS: usize = 64;
const RESERVE_INTERVAL: Duration = Duration::from_millis(100);
/// A queued name outlives its dial, so a stuck resolver would otherwise collect them for ever.
const MAX_QUEUED_NAMES: usize = 4096;
/// Past this many, the oldest answer is removed.
const MAX_CACHED_NAMES: usize = 4096;
/// How long past `dns_ttl` an answer stands in for look-ups that fail (RFC 8767).
const MAX_STALE_AGE: Duration = Duration::from_secs(300);
/// Past this many expired answers, the oldest is removed. A name in use is soon looked up again,
/// which renews its answer even if that fails.
const MAX_EXPIRED_NAMES: usize = 128;
/// How long an expired answer is used after a failed look-up, unless `dns_ttl` is shorter.
const STALE_TTL: Duration = Duration::from_secs(1);
/// More than a dial that tries four a second gets through in the default `connect_timeout`.
const MAX_ADDRESSES: usize = 64;

/// Turns a host name into addresses. Closures implement it.
///
/// It runs on a helper thread, and may block.
pub trait Resolve: Send + Sync + 'static {
    /// The addresses of `host`, most preferred first. Up to 64 are used.
    ///
    /// # Errors
    ///
    /// If there are none. The name's last addresses then stay in use for up to 5 minutes past
    /// `dns_ttl`, unless the error's kind is `NotFound` or the list is empty. Without such
    /// addresses, the requests that need them fail with [`ErrorKind::Dns`].
    fn resolve(&self, host: &str) -> io::Result<Vec<IpAddr>>;
}

impl<F: Fn(&str) -> io::Result<Vec<IpAddr>> + Send + Sync + 'static> Resolve for F {
    fn resolve(&self, host: &str) -> io::Result<Vec<IpAddr>> {
        self(host)
    }
}

/// `getaddrinfo`.
pub(crate) struct SystemResolver;

impl Resolve for SystemResolver {
    fn resolve(&self, host: &str) -> io::Result<Vec<IpAddr>> {
        Ok((host, 0).to_socket_addrs()?.map(|address| address.ip()).collect())
    }
}

type Addresses = Arc<[IpAddr]>;
/// Gives a shard the result for a name.
type OnResolved = Box<dyn Fn(usize, Arc<str>, Result<Addresses>) + Send>;

/// The shards' side of the resolver thread.
pub(crate) struct Dns {
    cache: papaya::HashMap<Arc<str>, CacheEntry>,
    jobs: Sender<Job>,
}

#[derive(Clone)]
struct CacheEntry {
    addresses: Addresses,
    expires: Time,
    /// When it no longer stands in for a failed look-up.
    stale_until: Time,
}

enum Job {
    Ask { host: Arc<str>, shard: usize },
    Answer { host: Arc<str>, addresses: Result<Addresses> },
    Stop,
}

/// The resolver thread, which alone writes the cache.
pub(crate) struct DnsService {
    pub(crate) dns: Arc<Dns>,
    resolver: Arc<dyn Resolve>,
    ttl: Duration,
    clock: Clock,
    threads: Threads,
    on_resolved: OnResolved,
    jobs: Receiver<Job>,
    /// The shards that wait for each name.
    waiting_shards: HashMap<Arc<str>, Vec<usize>>,
    queued: VecDeque<Arc<str>>,
    /// The name that last got a reserved thread, and when.
    last_reserved: Option<(Arc<str>, Time)>,
    expiries: VecDeque<(Time, Arc<str>)>,
    /// Entries of `expiries` whose time has passed.
    expired: VecDeque<(Time, Arc<str>)>,
}

impl Dns {
    pub(crate) fn get_cached(&self, host: &str, now: Time) -> Option<(Addresses, Time)> {
        let cache = self.cache.pin();
        let entry = cache.get(host).filter(|entry| now < entry.expires)?;
        Some((entry.addresses.clone(), entry.expires))
    }

    /// The answer reaches `shard` as a `Resolved` command.
    pub(crate) fn request_lookup(&self, host: Arc<str>, shard: usize) {
        let _ = self.jobs.send(Job::Ask { host, shard });
    }

    pub(crate) fn stop(&self) {
        let _ = self.jobs.send(Job::Stop);
    }
}

impl DnsService {
    pub(crate) fn new(
        resolver: Arc<dyn Resolve>,
        ttl: Duration,
        clock: Clock,
        threads: Threads,
        on_resolved: impl Fn(usize, Arc<str>, Result<Addresses>) + Send + 'static,
    ) -> Self {
        let (sender, jobs) = channel();
        let dns = Arc::new(Dns { cache: papaya::HashMap::new(), jobs: sender });
        let (waiting_shards, queued, expiries) = Default::default();
        let on_resolved = Box::new(on_resolved);
        Self {
            dns,
            resolver,
            ttl,
            clock,
            threads,
            on_resolved,
            jobs,
            waiting_shards,
            queued,
            last_reserved: None,
            expiries,
            expired: VecDeque::new(),
        }
    }

    pub(crate) fn run(mut self) {
        loop {
            let next_expiry = self.expiries.front().map_or(Time::NEVER, |&(at, _)| at);
            let next_removal =
                self.expired.front().map_or(Time::NEVER, |(at, _)| *at + MAX_STALE_AGE);
            match self.jobs.recv_timeout(next_expiry.min(next_removal) - self.clock.now()) {
                Ok(Job::Ask { host, shard }) => self.ask(host, shard),
                Ok(Job::Answer { host, addresses }) => self.answer(host, &addresses),
                Err(RecvTimeoutError::Timeout) => {}
                Ok(Job::Stop) | Err(RecvTimeoutError::Disconnected) => return,
            }
            self.forget_old_answers();
            // Newest first: in a backlog, the old names are those that nobody waits for any more.
            while self.count_running() < MAX_LOOKUPS
                && let Some(host) = self.queued.pop_back()
            {
                self.look_up(host);
            }
        }
    }

    /// Does what `run` does, and leaves the look-ups to the caller.
    #[cfg(test)]
    pub(crate) fn next_look_up(&mut self) -> Option<Arc<str>> {
        while let Ok(Job::Ask { host, shard }) = self.jobs.try_recv() {
            self.ask(host, shard);
        }
        self.queued.pop_front()
    }

    fn forget_old_answers(&mut self) {
        let now = self.clock.now();
        while let Some(entry) = self.expiries.pop_front_if(|(at, _)| *at <= now) {
            self.expired.push_back(entry);
        }
        let cache = self.dns.cache.pin();
        let remove = |(at, host): (Time, Arc<str>)| {
            let _ = cache.remove_if(&host, |_, entry| entry.expires <= at);
        };
        let surplus_count = self.expiries.len().saturating_sub(MAX_CACHED_NAMES);
        self.expiries.drain(..surplus_count).for_each(remove);
        let old_count =
            self.expired.iter().take_while(|(at, _)| *at + MAX_STALE_AGE <= now).count();
        let surplus_count = self.expired.len().saturating_sub(MAX_EXPIRED_NAMES);
        self.expired.drain(..old_count.max(surplus_count)).for_each(remove);
    }

    fn ask(&mut self, host: Arc<str>, shard: usize) {
        let reply = |host, addresses| (self.on_resolved)(shard, host, addresses);
        if let Some((found, _)) = self.dns.get_cached(&host, self.clock.now()) {
            return reply(host, Ok(found));
        }
        if !self.waiting_shards.contains_key(&host) && self.can_use_reserve() {
            self.last_reserved = Some((host.clone(), self.clock.now()));
            self.waiting_shards.insert(host.clone(), vec![shard]);
            return self.look_up(host);
        }
        if self.queued.len() >= MAX_QUEUED_NAMES && !self.waiting_shards.contains_key(&host) {
            let message =
                format!("cannot resolve {host}: {MAX_QUEUED_NAMES} names wait for the resolver");
            return reply(host, Err(Error::new(ErrorKind::Dns, message)));
        }
        let waiting_shards = self.waiting_shards.entry(host.clone()).or_default();
        if waiting_shards.is_empty() {
            self.queued.push_back(host);
        }
        waiting_shards.push(shard);
    }

    fn count_running(&self) -> usize {
        self.waiting_shards.len() - self.queued.len()
    }

    fn can_use_reserve(&self) -> bool {
        let is_recent = |(host, started): &(Arc<str>, Time)| {
            self.waiting_shards.contains_key(host) && self.clock.now() < *started + RESERVE_INTERVAL
        };
        (MAX_LOOKUPS..MAX_LOOKUPS + RESERVED_LOOKUPS).contains(&self.count_running())
            && !self.last_reserved.as_ref().is_some_and(is_recent)
    }

    fn look_up(&mut self, host: Arc<str>) {
        let (resolver, jobs, name) = (self.resolver.clone(), self.dns.jobs.clone(), host.clone());
        let started = self.threads.spawn("ringfetch-name", move || {
            let addresses = catch_unwind(AssertUnwindSafe(|| resolver.resolve(&name)))
                .unwrap_or_else(|_| Err(io::Error::other("the resolver panicked")))
                .map(alternate_families)
                .map_err(|cause| {
                    Error::new(ErrorKind::Dns, format!("cannot resolve {name}")).with_source(cause)
                });
            let _ = jobs.send(Job::Answer { host: name, addresses });
        });
        if let Err(error) = started {
            self.answer(host, &Err(error));
        }
    }

    pub(crate) fn answer(&mut self, host: Arc<str>, addresses: &Result<Addresses>) {
        let result = match addresses {
            Ok(found) => {
                let expires = self.clock.now() + self.ttl;
                let stale_until = expires + MAX_STALE_AGE;
                let entry = CacheEntry { addresses: found.clone(), expires, stale_until };
                self.dns.cache.pin().insert(host.clone(), entry);
                self.expiries.push_back((expires, host.clone()));
                Ok(found.clone())
            }
            Err(error) => self.reuse_stale_answer(&host, error).ok_or_else(|| error.clone()),
        };
        for shard in self.waiting_shards.remove(&host).unwrap_or_default() {
            (self.on_resolved)(shard, host.clone(), result.clone());
        }
    }

    /// The last addresses of `host`, unless they are too old or `error` says that it has none.
    fn reuse_stale_answer(&mut self, host: &Arc<str>, error: &Error) -> Option<Addresses> {
        let (cache, now) = (self.dns.cache.pin(), self.clock.now());
        let entry = cache.get(host).filter(|entry| now < entry.stale_until)?;
        if error.downcast_cause().map(io::Error::kind) == Some(io::ErrorKind::NotFound) {
            cache.remove(host);
            return None;
        }
        log::warn!("{error}; using its last addresses");
        let expires = now + self.ttl.min(STALE_TTL);
        cache.insert(host.clone(), CacheEntry { expires, ..entry.clone() });
        self.expiries.push_back((expires, host.clone()));
        Some(entry.addresses.clone())
    }
}

/// Interleaves IPv4 and IPv6, so that a broken family costs one attempt (RFC 8305, section 4).
fn alternate_families(addresses: Vec<IpAddr>) -> Addresses {
    let (preferred, mut seen) = (addresses.first().is_some_and(IpAddr::is_ipv4), [0, 0]);
    let rank = |address: IpAddr| {
        let family = usize::from(address.is_ipv4() != preferred);
        seen[family] += 1;
        (seen[family], family, address)
    };
    let mut ranked: Vec<_> = addresses.into_iter().map(rank).collect();
    ranked.sort_unstable();
    ranked.into_iter().take(MAX_ADDRESSES).map(|(_, _, address)| address).collect()
}

#[test]
fn families_alternate_and_keep_their_order() {
    let parse = |list: &str| list.split(' ').map(|ip| ip.parse().unwrap()).collect::<Vec<IpAddr>>();
    let sorted = alternate_families(parse("::2 ::1 ::3 127.0.0.2 127.0.0.1"));
    assert_eq!(*sorted, parse("::2 127.0.0.2 ::1 127.0.0.1 ::3"));
}

#[test]
fn a_stale_answer_stands_in_for_failures_only_for_a_limited_time() {
    let (resolver, threads) = (Arc::new(SystemResolver), Threads { cores: Vec::new() });
    let mut service =
        DnsService::new(resolver, Duration::ZERO, Clock::start(), threads, |_, _, _| {});
    let (host, error) = (Arc::from("a.test"), Error::new(ErrorKind::Dns, "no reply"));
    for (stale_until, is_reused) in [(Time::NEVER, true), (Time::ZERO, false)] {
        let entry = CacheEntry { addresses: [].into(), expires: Time::ZERO, stale_until };
        service.dns.cache.pin().insert(Arc::clone(&host), entry);
        assert_eq!(service.reuse_stale_answer(&host, &error).is_some(), is_reused);
    }
}

#[test]
fn the_cache_forgets_its_oldest_name_past_its_limit() {
    let (resolver, threads) = (Arc::new(SystemResolver), Threads { cores: Vec::new() });
    let mut service =
        DnsService::new(resolver, Duration::MAX, Clock::start(), threads, |_, _, _| {});
    let found = Ok(Addresses::from([IpAddr::from([127, 0, 0, 1])]));
    for name in 0..=MAX_CACHED_NAMES {
        service.answer(name.to_string().into(), &found);
        service.forget_old_answers();
    }
    assert_eq!(
        ["0", "1"].map(|name| service.dns.get_cached(name, Time::ZERO).is_some()),
        [false, true]
    );
    assert_eq!(service.dns.cache.len(), MAX_CACHED_NAMES);
}
