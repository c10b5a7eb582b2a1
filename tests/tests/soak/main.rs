//! Mixed traffic on both drivers and protocols, under changing limits, against an origin that
//! injects faults. Each route has several endpoints, and requests are retried, hedged, shed and upgraded.
//!
//! One client for each driver lives through the whole run, and they alternate in rounds of
//! traffic. After each round the client must become idle with all of its capacity, and the process
//! is measured. `RINGFETCH_SOAK_SECONDS` sets the length of the run, and `RINGFETCH_SOAK_SEED` its
//! choices, though not the order in which threads run.

mod callers;
mod capacity;
mod coverage;
mod message;
mod origin;
mod resource_usage;
mod round;
mod tracker;

use std::sync::Arc;
use std::time::{Duration, Instant};

use fastrand::Rng;
use ringfetch::{Client, CloseReason, Driver, ShedReason, Tls};
use ringfetch_tests::{authority, process, report_skip, wait_until};

use callers::CallerThread;
use origin::Origin;
use resource_usage::ResourceUsage;
use round::Round;
use tracker::{InvariantViolation, RequestTracker};

const SHARDS: usize = 3;

/// A run is extended up to this many rounds, until every mechanism has acted.
const MAX_ROUNDS_FOR_COVERAGE: usize = 60;

#[test]
fn each_request_ends_once_with_its_own_response_within_the_limits_and_nothing_leaks() {
    let get_setting =
        |name, default| std::env::var(name).map_or(default, |text| text.parse().unwrap());
    let length = Duration::from_secs(get_setting("RINGFETCH_SOAK_SECONDS", 3));
    let mut rng = Rng::with_seed(get_setting("RINGFETCH_SOAK_SEED", 1));
    println!("\nsoaking for {length:?}, with seed {}", rng.get_seed());

    let initial_resources = (process::descriptors(), process::threads());
    let tracker = Arc::new(RequestTracker::new());
    let origin = Origin::start(Arc::clone(&tracker), rng.fork());
    let clients: Vec<_> =
        get_drivers().into_iter().map(|driver| build_client(driver, &origin)).collect();
    let threads = [(); _].map(|()| CallerThread::spawn());
    let mut resource_usage = ResourceUsage::from_now(length);

    let (start, mut rounds) = (Instant::now(), 0);
    // However slow the machine, each client has a round of each kind.
    let needs_round = |rounds| {
        rounds < Round::KIND_COUNT
            || (rounds < MAX_ROUNDS_FOR_COVERAGE && !tracker.coverage.is_complete())
    };
    while tracker.has_no_violations() && (start.elapsed() < length || needs_round(rounds)) {
        for client in &clients {
            Round::choose(rounds, length, &mut rng)
                .run(&threads, client, &origin, &tracker, &mut rng);
            resource_usage.measure(tracker.get_started_count());
        }
        rounds += 1;
        check_resend_budget(&clients, &origin, &tracker, start.elapsed());
    }

    print_report(&clients, &tracker, start.elapsed());
    println!("{origin}\n{}{tracker}", tracker.coverage);
    assert!(tracker.has_no_violations());
    assert!(tracker.coverage.is_complete(), "a mechanism never acted in {rounds} rounds");
    resource_usage.assert_no_growth();
    drop((threads, clients, origin));
    wait_until(|| (process::descriptors(), process::threads()), initial_resources);
}

/// Each route of a client may resend 20% of its requests that have a policy or a hedge delay, plus
/// 10 a second. The hop after a redirect counts as a request.
fn check_resend_budget(
    clients: &[Client],
    origin: &Origin,
    tracker: &RequestTracker,
    elapsed: Duration,
) {
    let counters = clients.iter().map(|client| client.stats().counters);
    let resend_count: u64 =
        counters.map(|counters| counters.policy_retries + counters.hedges).sum();
    let reserve = 10 * (elapsed.as_secs() + 2) * (clients.len() * origin.urls().len()) as u64;
    let budget = (tracker.get_budget_share_count() + origin.get_redirect_count()) / 5 + reserve;
    if resend_count > budget {
        let details = format!("{resend_count} retries and hedges, with a budget of {budget}");
        tracker.record_violation(InvariantViolation::OverLimit, details);
    }
}

fn get_drivers() -> Vec<Driver> {
    let Err(refusal) = ringfetch::host::probe_io_uring() else {
        return vec![Driver::IoUring, Driver::Epoll];
    };
    report_skip(&format!("the soak on io_uring, which this host refuses: {refusal}"));
    vec![Driver::Epoll]
}

/// A client whose long-lived threads have all started. Two plain routes use HTTP/2.
fn build_client(driver: Driver, origin: &Origin) -> Client {
    let tls = Tls::new().system_roots(false).add_root_pem(authority().root_pem().as_bytes());
    let client = Client::builder()
        .driver(driver)
        .shards(SHARDS)
        .pin(false)
        .no_proxy()
        .route_http2_prior_knowledge(&origin.urls()[0])
        .route_http2_prior_knowledge(&origin.urls()[1])
        .tls(tls.unwrap())
        .resolver(origin.create_resolver())
        .dns_ttl(Duration::from_millis(200))
        .validate_after_inactivity(Duration::from_millis(5))
        .idle_timeout(Duration::from_millis(200))
        .max_lifetime(Duration::from_secs(1))
        // A timeout must not hide a request that the client has lost.
        .lease_timeout(Duration::MAX)
        .connect_timeout(Duration::MAX)
        .read_timeout(Duration::MAX)
        .timeout(Duration::MAX)
        .build()
        .unwrap();
    round::wait_until_idle(&client);
    capacity::assert_exact_capacity(&client, 1, 1);
    client
}

fn print_report(clients: &[Client], tracker: &RequestTracker, elapsed: Duration) {
    let (requests, cpu) = (tracker.get_started_count(), process::cpu_time());
    let rate = requests as f64 / cpu.as_secs_f64();
    println!("{requests} requests in {elapsed:.0?} and {cpu:.0?} of CPU: {rate:.0} a CPU-second");
    for stats in clients.iter().map(Client::stats) {
        let counts = &stats.counters;
        println!(
            "{}: {} completed, {} failed, {} dials, {} retries",
            stats.driver, counts.completed, counts.failed, counts.dials, counts.retries
        );
        println!(
            "  {} policy retries, {} hedges, {} hedges won, {} refused by the budget",
            counts.policy_retries, counts.hedges, counts.hedges_won, counts.budget_refusals
        );
        let shed =
            ShedReason::ALL.iter().map(|&reason| format!("{reason:?} {}", counts.shed(reason)));
        println!("  shed: {}", shed.collect::<Vec<_>>().join(", "));
        let closes =
            CloseReason::ALL.iter().map(|&reason| format!("{reason} {}", counts.closes(reason)));
        println!("  closes: {}", closes.collect::<Vec<_>>().join(", "));
    }
}
