//! The host runs short of descriptors, buffers or CPU, or sends signals.

use std::net::TcpListener;
use std::process::Command;

use ringfetch::CloseReason;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use rustix::thread::{CpuSet, sched_setaffinity};

use crate::support::*;

fn limit_descriptors(current: Option<u64>) {
    setrlimit(Resource::Nofile, Rlimit { current, ..getrlimit(Resource::Nofile) }).unwrap();
}

#[apply(e2e_both_protocols)]
fn running_out_of_descriptors_is_a_distinct_error_and_passes() {
    let (warm, cold) = (Server::standard(), Server::standard());
    let clients = Way::ALL.map(|way| way.client(builder().max_per_route(2)));
    for client in &clients {
        client.text(warm.url("/"));
    }
    let usual = getrlimit(Resource::Nofile).current;
    limit_descriptors(Some(3));
    for client in &clients {
        for request in client.start_many(6, cold.url("/")) {
            assert_names(&failure(request.wait(), ErrorKind::Resources), "open files");
        }
        assert_eq!(client.text(warm.url("/")), "/");
        client.await_rest();
        client.await_sleep();
    }
    failure(builder().build(), ErrorKind::Resources);
    limit_descriptors(usual);
    for client in &clients {
        assert_eq!(client.text(cold.url("/")), "/");
    }
}

#[apply(e2e)]
fn the_descriptor_table_has_room_for_the_pool_before_a_shard_dials() {
    let table_size = || process::read_status_value("FDSize");
    let usual = getrlimit(Resource::Nofile).current;
    assert!(table_size() < 400);

    limit_descriptors(Some(400));
    let _past_the_limit = client(builder().max_total(1_000_000));
    assert!(table_size() >= 400);

    limit_descriptors(usual);
    let _within_it = client(builder().max_total(900));
    assert!(table_size() >= 900);
}

#[apply(e2e_both_protocols)]
fn more_data_at_once_than_the_shard_has_buffers_for_is_not_lost() {
    const CONNECTIONS: usize = 400;
    const LENGTH: usize = 100_000;
    let server = Server::start(|conn| {
        conn.read_request();
        conn.wait_at_gate();
        let body = payload(LENGTH + conn.index());
        conn.send(
            [format!("{OK}Content-Length: {}\r\n\r\n", body.len()).as_bytes(), &body[..40_000]]
                .concat(),
        );
        conn.wait_at_gate();
        conn.send(&body[40_000..]);
    });
    let client = client(builder().max_per_route(CONNECTIONS));
    let requests = client.start_many(CONNECTIONS, server.url("/"));
    server.gate().wait_for_arrivals(CONNECTIONS);
    let shard = block_shard(&client, 0);
    server.gate().admit(CONNECTIONS);
    server.gate().wait_for_arrivals(2 * CONNECTIONS);
    shard.open();
    client.await_sleep();
    server.gate().open();
    let longest = payload(LENGTH + CONNECTIONS);
    for request in requests {
        let response = request.wait().unwrap();
        assert!(response.body().len() >= LENGTH && longest.starts_with(response.body()));
    }
}

#[apply(e2e)]
fn more_completions_at_once_than_the_queue_holds_are_not_lost() {
    // Each close is a completion, and the ring's queue holds 4,096.
    const CONNECTIONS: usize = 4_500;
    let most = getrlimit(Resource::Nofile).maximum;
    if most.is_some_and(|most| most < 2 * CONNECTIONS as u64 + 100) {
        return report_skip("this host allows too few descriptors");
    }
    limit_descriptors(most);
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/", listener.local_addr().unwrap());
    // On a loaded machine, the first connection would expire before the last one opens.
    let builder = builder().idle_timeout(Duration::MAX).max_lifetime(Duration::MAX);
    let client = client(builder.max_total(CONNECTIONS).max_per_route(CONNECTIONS));
    let mut accepted = Vec::new();
    // In steps that fit the listener's backlog.
    while accepted.len() < CONNECTIONS {
        client.warm(&url, accepted.len() + 100).unwrap();
        accepted.extend(listener.incoming().take(100).map(std::result::Result::unwrap));
    }
    wait_for_count(|| client.stats().total.available, CONNECTIONS);
    // The kernel goes on posting completions for a thread that sleeps.
    let shard = block_shard(&client, 0);
    drop(accepted);
    shard.open();
    wait_for_count(
        || client.stats().counters.closes(CloseReason::PeerClosed) as usize,
        CONNECTIONS,
    );
    client.await_sleep();
}

#[apply(e2e_both_protocols)]
fn a_peer_that_goes_away_during_a_write_raises_no_sigpipe() {
    let raised = Arc::new(AtomicBool::new(false));
    signal_hook::flag::register(signal_hook::consts::SIGPIPE, Arc::clone(&raised)).unwrap();
    let upload = ringfetch::Bytes::from(vec![0; 16 << 20]);
    Way::each(&Way::ALL, |way| {
        let client = way.client(builder());
        // The server only reads, so that a signal can only be the client's.
        for server in plain_and_tls(|conn| {
            conn.read_head();
            if conn.index() == 0 {
                // A reset after a FIN is what gives EPIPE.
                conn.socket().shutdown(std::net::Shutdown::Write).unwrap();
            }
            conn.reset_on_close();
        }) {
            for _ in 0..2 {
                let result = client.send(client.post(server.url("/")).body(upload.clone()));
                assert!(result.unwrap_err().may_have_been_sent());
            }
        }
    });
    assert!(!raised.load(SeqCst));
}

/// A dozen clients make requests in turn, with pauses in which their shards go to sleep, while
/// `go_on` says so and for a minimum of rounds. Those that use `Local` host shard-local tasks.
fn a_dozen_clients(go_on: impl Fn() -> bool + Sync) {
    let server = Server::start(|conn| {
        while let Some(request) = conn.read_request() {
            thread::sleep(Duration::from_micros(request.target.len() as u64 % 2 * 500));
            conn.respond_by_target(&request);
        }
    });
    let ways: Vec<_> = Way::ALL.into_iter().cycle().take(10).chain([Way::Local; 2]).collect();
    Way::each(&ways, |way| {
        let client = way.client(builder().max_total(2));
        for round in (0..).take_while(|&round| round < select_size(10, 30) || go_on()) {
            let path = "/".repeat(1 + round % 2);
            for request in client.start_many(3, server.url(&path)) {
                assert_eq!(request.text(), path);
            }
        }
    });
}

#[apply(e2e_both_protocols)]
fn shards_that_share_one_core_lose_no_wake_up() {
    let mut one_core = CpuSet::new();
    one_core.set(process::affinity()[0]);
    sched_setaffinity(None, &one_core).unwrap();
    a_dozen_clients(|| false);
}

#[apply(e2e_both_protocols)]
fn shards_that_are_stopped_and_continued_lose_no_wake_up() {
    // The script's only argument is this test's own process.
    let script =
        "for i in $(seq 20); do sleep 0.02; kill -STOP $0; sleep 0.01; kill -CONT $0; done";
    let own_id = std::process::id().to_string();
    let stopper = Mutex::new(Command::new("sh").args(["-c", script, &own_id]).spawn().unwrap());
    a_dozen_clients(|| stopper.lock().unwrap().try_wait().unwrap().is_none());
    assert!(stopper.into_inner().unwrap().wait().unwrap().success());
}
