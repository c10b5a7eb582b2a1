//! Seeded simulations of 1 to 64 shards, with messages delayed and reordered.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::Duration;

use fastrand::Rng;
use ringfetch_pool::ConnectionState::{Dialing, Idle};
use ringfetch_pool::{
    AcquireOptions, Balancing, ConnectionState, Occupancy, Pool, PoolOptions, Time,
};

use crate::simulator::{CLAIM_TIMEOUT, IDLE_TIMEOUT, RequestOutcome, Simulator, Socket};

const ROUTES: [&str; 4] = ["a", "b", "c", "d"];

/// What the simulated servers do.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Profile {
    /// Each connection has one slot, and is never drained or retried on.
    Basic,
    /// Each connection has one slot. Some are drained, and some requests are retried or upgraded.
    SingleSlot,
    /// As `SingleSlot`, with 2 to 5 slots.
    Multiplexed,
    /// As `SingleSlot`, with 0 to 5 slots, and the number changes at any time.
    VaryingCapacity,
}

const ALL_PROFILES: [Profile; 4] =
    [Profile::Basic, Profile::SingleSlot, Profile::Multiplexed, Profile::VaryingCapacity];

struct Simulation {
    simulator: Simulator,
    rng: Rng,
    profile: Profile,
    /// Whether it uses endpoints, outcomes, parallel attempts and random options.
    uses_algorithms: bool,
    isolates_routes: bool,
}

/// Creates one simulation for each seed and profile. `RINGFETCH_SEEDS` sets the number of seeds.
fn create_simulations(profiles: &[Profile]) -> impl Iterator<Item = Simulation> {
    let seed_count = std::env::var("RINGFETCH_SEEDS")
        .map_or(50, |count| count.parse().expect("RINGFETCH_SEEDS must be an integer"));
    (0..seed_count).flat_map(|seed| profiles.iter().map(move |&p| Simulation::new(seed, p)))
}

/// Each of those simulations twice: with the default options, and with the algorithms.
fn create_all_simulations(profiles: &[Profile]) -> impl Iterator<Item = Simulation> {
    create_simulations(profiles)
        .chain(create_simulations(profiles).map(Simulation::with_algorithms))
}

fn count_permits(socket: &Socket) -> usize {
    socket.requests.len().max(1) + socket.attempt_count
}

fn choose_address(rng: &mut Rng) -> SocketAddr {
    let ip: IpAddr =
        if rng.u8(..4) == 0 { Ipv6Addr::LOCALHOST.into() } else { Ipv4Addr::LOCALHOST.into() };
    SocketAddr::new(ip, rng.u16(..4))
}

fn choose_addresses(rng: &mut Rng) -> Vec<SocketAddr> {
    (0..rng.usize(1..6)).map(|_| choose_address(rng)).collect()
}

/// From 1 ms to 16 s.
fn choose_duration(rng: &mut Rng) -> Duration {
    Duration::from_millis(1 << rng.u32(..15))
}

fn is_available(socket: &Socket) -> bool {
    socket.state == Idle && socket.capacity > 0
}

impl Simulation {
    fn new(seed: u64, profile: Profile) -> Self {
        println!("seed {seed}, {profile:?}");
        let mut rng = Rng::with_seed(seed);
        let shard_count = [1, 2, 3, 8, 1 + seed as usize / 5 % 64][seed as usize % 5];
        let mut simulator =
            Simulator::new(shard_count, rng.usize(1..12), rng.usize(1..8), rng.usize(..30));
        if profile != Profile::Basic && rng.bool() {
            simulator.pools = (0..shard_count).map(|n| simulator.create_pool(n, true)).collect();
        }
        if matches!(profile, Profile::Multiplexed | Profile::VaryingCapacity) {
            simulator.server_capacity = rng.usize(2..6);
            simulator.estimated_capacity = rng.bool().then(|| rng.usize(1..6));
        }
        Self { simulator, rng, profile, uses_algorithms: false, isolates_routes: false }
    }

    fn with_algorithms(self) -> Self {
        let Self { mut simulator, mut rng, profile, .. } = self;
        let policies = [Balancing::LeastLoaded, Balancing::RoundRobin, Balancing::FirstAddress];
        simulator = simulator.with_options(PoolOptions {
            claim_timeout: CLAIM_TIMEOUT,
            rotate_connections: rng.bool(),
            load_shedding: rng.u8(..4) > 0,
            adaptive_limit: rng.u8(..3) == 0,
            balancing: policies[rng.usize(..5) % 3],
            outlier_ejection: rng.bool(),
            seed: rng.u64(..),
        });
        simulator.addresses = choose_addresses(&mut rng);
        let isolates_routes = rng.u8(..3) == 0;
        simulator.limits.set_isolates_routes(isolates_routes);
        Self { simulator, rng, profile, uses_algorithms: true, isolates_routes }
    }

    /// Runs one of the calls that only the algorithms need.
    fn run_algorithm_event(&mut self, route: &str, shard: usize) {
        use ringfetch_pool::RequestOutcome::{Cancelled, Failure, Success, Timeout};
        let Self { simulator, rng, .. } = self;
        let (now, socket) = (simulator.now, rng.choice(&simulator.sockets));
        match (
            rng.u8(..32),
            socket.map(|(&key, socket)| (key, socket.state, socket.requests.len())),
        ) {
            (0..10, _) => {
                let options = AcquireOptions {
                    submitted_at: now - choose_duration(rng),
                    is_resend: rng.u8(..8) == 0,
                    lease_deadline: now + choose_duration(rng),
                    is_lease_deadline_soft: rng.bool(),
                    deadline: if rng.bool() { now + choose_duration(rng) } else { Time::NEVER },
                    avoid: rng.bool().then(|| choose_address(rng)),
                };
                simulator.submit_with_options(shard, route, options);
            }
            (10, _) => simulator.addresses = choose_addresses(rng),
            (11, _) => simulator.call_each_pool(|pool, now| pool.postpone_refresh(route, now)),
            (12..16, _) => simulator.advance_time(choose_duration(rng) / 16),
            (16..22, Some((key, Dialing, _))) => _ = simulator.reserve_attempt(key),
            (22..26, Some((key, Dialing, _))) => simulator.release_attempt(key),
            (_, Some((key, Dialing, _))) => simulator.fail_attempt(key, choose_address(rng)),
            (_, Some((key, _, 1..))) => {
                let outcome = [Success, Success, Failure, Timeout, Cancelled][rng.usize(..5)];
                simulator.record_outcome(key, outcome, choose_duration(rng));
                if rng.bool() {
                    simulator.advance_socket(key);
                }
            }
            _ => {}
        }
    }

    /// The permits that `route` must be able to reach: its limit, lowered by the adaptive limit.
    /// Isolation guarantees only one.
    fn get_guaranteed_permits(&self, route: &str) -> usize {
        let limits = &self.simulator.limits;
        let snapshot = limits.snapshot().into_iter().find(|other| *other.key == *route).unwrap();
        if self.isolates_routes { 1 } else { snapshot.adaptive_limit.unwrap_or(snapshot.max) }
    }

    fn choose_route(&mut self) -> &'static str {
        ROUTES[self.rng.usize(..ROUTES.len())]
    }

    fn choose_shard(&mut self) -> usize {
        self.rng.usize(..self.simulator.pools.len())
    }

    /// Runs one event that the network or a server could cause.
    fn run_network_event(&mut self) {
        let Self { simulator, rng, profile, .. } = self;
        if !simulator.messages.is_empty() && rng.bool() {
            return simulator.deliver_message(rng.usize(..simulator.messages.len()));
        }
        let Some((&key, socket)) = rng.choice(&simulator.sockets) else { return };
        match rng.u8(..if *profile == Profile::Basic { 16 } else { 29 }) {
            0 | 1 => simulator.fail_socket(key),
            2 => simulator.close_socket(key),
            16 => simulator.drain_socket(key),
            17 if !socket.requests.is_empty() => _ = simulator.retry_request(key),
            18..22 if *profile == Profile::VaryingCapacity && socket.exclusive_for.is_none() => {
                simulator.set_capacity(key, rng.usize(..6));
            }
            22 if *profile == Profile::VaryingCapacity => {
                simulator.server_capacity = rng.usize(..6)
            }
            23..27 if socket.requests.len() > 1 => simulator.release_batch(key, rng.usize(1..6)),
            27..29 if !socket.requests.is_empty() => _ = simulator.move_to_exclusive_dial(key),
            _ => simulator.advance_socket(key),
        }
    }

    fn run_event(&mut self) {
        let (route, shard) = (self.choose_route(), self.choose_shard());
        if self.uses_algorithms && self.rng.bool() {
            return self.run_algorithm_event(route, shard);
        }
        let Self { simulator, rng, profile, .. } = self;
        match rng.u8(..40) {
            0 if *profile != Profile::Basic => _ = simulator.submit_upgrade(shard, route),
            0..12 => {
                simulator.submit_with_timeout(shard, route, Duration::from_secs(rng.u64(1..100)));
            }
            12..14 => {
                if let Some(&request) = rng.choice(&simulator.queued) {
                    simulator.cancel_request(request);
                }
            }
            14 => simulator.advance_time(Duration::from_secs(rng.u64(..20))),
            15 if rng.u8(..4) == 0 => {
                simulator.call_each_pool(|pool, now| pool.warm(route, 1, now))
            }
            _ => self.run_network_event(),
        }
    }

    fn run_checked_events(&mut self, event_count: usize) {
        for _ in 0..event_count {
            self.run_event();
            self.assert_within_limits();
            self.assert_state_matches_model();
        }
    }

    /// Ends every request, after giving a slot to each connection that has none.
    fn finish_all_requests(&mut self) {
        let simulator = &mut self.simulator;
        simulator.server_capacity = simulator.server_capacity.max(1);
        simulator.run_until_quiescent();
        while let Some((&key, _)) = simulator.sockets.iter().find(|(_, s)| s.capacity == 0) {
            simulator.set_capacity(key, 1);
            simulator.run_until_quiescent();
        }
        simulator.finish_all_requests();
    }

    /// A socket's permits are at least 1 and at least its requests, so this bounds both.
    fn assert_within_limits(&self) {
        let (simulator, max) = (&self.simulator, self.simulator.limits.values());
        assert!(simulator.sum_sockets(None, count_permits) <= max.total);
        for route in ROUTES {
            assert!(simulator.sum_sockets(Some(route), count_permits) <= max.per_route);
        }
        assert!(simulator.get_occupancy().pending <= max.waiters);
    }

    fn assert_state_matches_model(&self) {
        let simulator = &self.simulator;
        let (actual, mut expected) = (simulator.get_occupancy(), Occupancy::default());
        for (&(shard, connection), socket) in &simulator.sockets {
            assert_eq!(simulator.pools[shard].get_state(connection), socket.state);
            expected.leased += socket.requests.len();
            expected.available += usize::from(is_available(socket));
            expected.connecting += usize::from(socket.state == Dialing);
            expected.open +=
                usize::from(!matches!(socket.state, Dialing | ConnectionState::Detaching));
        }
        assert_eq!(actual, Occupancy { pending: actual.pending, ..expected });
    }

    fn assert_endpoints_match_model(&self) {
        for route in self.simulator.limits.snapshot() {
            let mut sockets = Vec::from_iter(self.simulator.sockets.values());
            sockets.retain(|socket| socket.route == route.key && socket.address.is_some());
            let open_count: usize = route.endpoints.iter().map(|endpoint| endpoint.open).sum();
            assert_eq!(open_count, sockets.len());
            for endpoint in route.endpoints {
                let own = sockets.iter().filter(|socket| socket.address == Some(endpoint.address));
                let in_flight = own.clone().map(|socket| socket.requests.len()).sum();
                assert_eq!((endpoint.open, endpoint.in_flight), (own.count(), in_flight));
            }
        }
    }

    /// Once all messages have arrived, no request waits while capacity that it could use is free.
    fn assert_work_conserving(&mut self) {
        self.simulator.run_until_quiescent();
        assert_eq!(self.simulator.get_occupancy().pending, self.list_waiters().count());
        self.assert_endpoints_match_model();
        self.assert_waiters_have_no_capacity();
    }

    /// The same holds after `claim_timeout` with a blocked shard, except for that shard's capacity.
    fn assert_work_conserving_with_blocked_shard(&mut self, blocked_shard: usize) {
        self.simulator.run_until_quiescent();
        self.simulator.blocked_shard = Some(blocked_shard);
        for _ in 0..5 {
            let (shard, route) = (self.choose_shard(), self.choose_route());
            if shard != blocked_shard {
                self.simulator.submit_request(shard, route);
            }
        }
        self.simulator.run_until_quiescent();
        self.simulator.advance_time(CLAIM_TIMEOUT);
        self.simulator.run_until_quiescent();
        self.assert_waiters_have_no_capacity();
        self.simulator.blocked_shard = None;
    }

    /// Excludes requests that wait only for their own connection to get a slot.
    fn list_waiters(&self) -> impl Iterator<Item = usize> {
        self.simulator.queued.iter().copied().filter(|&id| !self.simulator.requests[id].is_reserved)
    }

    fn assert_waiters_have_no_capacity(&self) {
        let (simulator, max) = (&self.simulator, self.simulator.limits.values());
        let is_running = |shard| Some(shard) != simulator.blocked_shard;
        for id in self.list_waiters().filter(|&id| is_running(simulator.requests[id].shard)) {
            let route = &simulator.requests[id].route;
            let reachable = simulator.sockets.iter().filter(|(key, _)| is_running(key.0));
            let mut idle = reachable.map(|(_, socket)| socket).filter(|s| is_available(s));
            if simulator.sum_sockets(Some(route), count_permits)
                < self.get_guaranteed_permits(route)
            {
                let total = simulator.sum_sockets(None, count_permits);
                assert!(total >= max.total, "request {id} could get a permit");
                assert!(idle.next().is_none(), "request {id} could evict");
            } else {
                assert!(idle.all(|socket| socket.route != *route), "request {id} could reuse");
            }
        }
    }

    /// Every request ends, everything is freed, and `shard` can reach the full limits again.
    fn assert_nothing_leaked(&mut self, shard: usize) {
        self.finish_all_requests();
        let simulator = &mut self.simulator;
        assert!(simulator.queued.is_empty(), "requests {:?} were lost", simulator.queued);
        simulator.advance_time(IDLE_TIMEOUT);
        simulator.run_until_quiescent();
        assert!(simulator.pools.iter().all(Pool::is_empty));
        assert!(simulator.limits.snapshot().is_empty());

        let max = simulator.limits.values();
        simulator.addresses.clear();
        for route in 0..=max.total + max.waiters {
            simulator.submit_request(shard, &route.to_string());
        }
        let occupancy = simulator.get_occupancy();
        assert_eq!((occupancy.connecting, occupancy.pending), (max.total, max.waiters));
    }
}

#[test]
fn no_limit_is_exceeded_no_request_is_lost_and_the_pool_is_work_conserving() {
    for mut simulation in create_all_simulations(&ALL_PROFILES) {
        for _ in 0..600 {
            simulation.run_checked_events(1);
            if simulation.rng.u8(..50) == 0 {
                simulation.assert_work_conserving();
            }
        }
        simulation.assert_nothing_leaked(0);
    }
}

/// The model cannot see a blocked shard's spare permits, so connections have one slot here.
#[test]
fn a_blocked_shard_does_not_block_the_capacity_of_the_others() {
    for mut simulation in create_simulations(&[Profile::Basic, Profile::SingleSlot]) {
        for _ in 0..10 {
            (0..30).for_each(|_| simulation.run_event());
            simulation.finish_all_requests();
            let socket = simulation.rng.choice(simulation.simulator.sockets.keys());
            simulation.assert_work_conserving_with_blocked_shard(socket.map_or(0, |key| key.0));
            simulation.assert_within_limits();
        }
        simulation.assert_nothing_leaked(0);
    }
}

#[test]
fn limits_can_change_at_any_step() {
    for mut simulation in create_all_simulations(&ALL_PROFILES) {
        for _ in 0..12 {
            for _ in 0..50 {
                simulation.run_event();
                simulation.assert_state_matches_model();
            }
            let Simulation { simulator, rng, .. } = &mut simulation;
            simulator.limits.set_max_total(rng.usize(1..12));
            simulator.limits.set_max_per_route(rng.usize(1..8));
            simulator.call_each_pool(Pool::handle_limits_changed);
            if rng.bool() {
                simulation.assert_work_conserving();
            }
        }
        simulation.finish_all_requests();
        simulation.assert_within_limits();
        simulation.assert_nothing_leaked(0);
    }
}

#[test]
fn the_other_shards_reach_the_full_limits_after_a_shard_shuts_down() {
    let profiles = [Profile::SingleSlot, Profile::VaryingCapacity];
    for mut simulation in create_all_simulations(&profiles).filter(|s| s.simulator.pools.len() > 1)
    {
        let mut running = Vec::from_iter(0..simulation.simulator.pools.len());
        simulation.rng.shuffle(&mut running);
        for shard in running.split_off(1).into_iter().take(3) {
            let event_count = simulation.rng.usize(..150);
            simulation.run_checked_events(event_count);
            // The mailbox closes before the shutdown, after it, or never.
            let mailbox_case = simulation.rng.u8(..3);
            if mailbox_case == 0 {
                simulation.simulator.closed_mailboxes.insert(shard);
                simulation.run_checked_events(10);
            }
            simulation.simulator.shut_down_shard(shard);
            simulation.run_checked_events(10);
            if mailbox_case == 1 {
                simulation.simulator.closed_mailboxes.insert(shard);
            }
            assert!(simulation.simulator.pools[shard].is_empty());
            if simulation.rng.bool() {
                simulation.assert_work_conserving();
            }
        }
        simulation.assert_nothing_leaked(running[0]);
    }
}

#[test]
fn no_route_or_shard_starves_under_sustained_load() {
    for mut simulation in create_simulations(&[Profile::Basic, Profile::Multiplexed]) {
        simulation.simulator.limits.set_max_waiters(usize::MAX);
        simulation.simulator.limits.set_max_waiters_per_route(usize::MAX);
        let callers: Vec<(usize, &str)> = (0..simulation.rng.usize(2..12))
            .map(|_| (simulation.choose_shard(), simulation.choose_route()))
            .collect();
        // Each caller always has queued requests, so no connection becomes idle.
        let mut latest: Vec<Vec<usize>> = callers
            .iter()
            .map(|&(shard, route)| simulation.simulator.submit_requests(shard, route, 3))
            .collect();
        for _ in 0..3000 {
            simulation.run_network_event();
            let simulator = &mut simulation.simulator;
            for (requests, &(shard, route)) in latest.iter_mut().zip(&callers) {
                for request in requests {
                    if simulator.get_outcome(*request) != RequestOutcome::Queued {
                        *request = simulator.submit_request(shard, route);
                    }
                }
            }
            if let Some(oldest) = simulation.list_waiters().next() {
                let newer_count = simulation.simulator.requests.len() - oldest;
                assert!(newer_count < 700, "request {oldest} starves");
            }
        }
    }
}
