//! The default settings under overload, bursts and dead neighbours.

use std::io::{self, BufReader};
use std::net::Ipv4Addr;

use futures_lite::future::poll_once;
use ringfetch::ShedReason;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::support::bodies::{MIB, Meter};
use crate::support::*;

fn raise_descriptor_limit() {
    let limit = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit }).unwrap();
}

fn start_slow_server(delay: Duration) -> Server {
    Server::start(move |conn| {
        while conn.read_request().is_some() {
            thread::sleep(delay);
            conn.respond("done");
        }
    })
}

#[apply(e2e_both_protocols)]
fn a_finite_burst_is_served_whole() {
    raise_descriptor_limit();
    for (count, delay) in [(10_000, 0), (1_000, 300)] {
        let server = start_slow_server(Duration::from_millis(delay));
        let client = client(defaults().shards(1));
        // A shard's own task submits all of them in one iteration, however slow the machine is.
        let url = server.url("/");
        let burst = client.spawn_on(0, move |local| async move {
            let mut requests: Vec<_> =
                (0..count).map(|_| Box::pin(local.get(&url).send())).collect();
            for request in &mut requests {
                assert!(poll_once(request).await.is_none());
            }
            for request in requests {
                assert_eq!(request.await.unwrap().text(), "done");
            }
        });
        burst.join().unwrap();
    }
}

#[apply(e2e_both_protocols)]
fn a_waiter_that_cannot_meet_its_deadline_is_shed_and_says_why() {
    let server = start_slow_server(Duration::from_millis(200));
    for sheds in [true, false] {
        let client = client(builder().max_per_route(1).load_shedding(sheds));
        Pending::all_succeed(client.start_many(4, server.url("/")));
        let start = |_| client.start(client.get(server.url("/")).timeout(Duration::from_secs(1)));
        let requests: Vec<_> = (0..20).map(start).collect();
        let errors: Vec<_> =
            requests.into_iter().filter_map(|request| request.wait().err()).collect();
        let shed: Vec<_> = errors.iter().filter(|error| error.shed_reason().is_some()).collect();
        assert_eq!(!shed.is_empty(), sheds, "{errors:?}");
        for error in &shed {
            assert!(error.kind() == ErrorKind::Rejected && !error.may_have_been_sent());
            assert_names(error, "shed");
        }
        let counters = client.stats().counters;
        let counts = ShedReason::ALL.iter().map(|&reason| counters.shed(reason));
        assert_eq!(counts.sum::<u64>(), shed.len() as u64);
    }
}

#[apply(e2e_both_protocols)]
fn hung_routes_leave_capacity_for_a_healthy_one() {
    raise_descriptor_limit();
    let hung = Port::reserve().drop_packets();
    let (healthy, client) = (start_slow_server(Duration::from_millis(20)), client(builder()));
    let start_route = |route| client.start_many(200, hung.url_as(&format!("r{route}.test"), "/"));
    let stuck: Vec<_> = (0..16).flat_map(start_route).collect();
    // On HTTP/2, one dial stands for up to 100 requests.
    let count_stuck = || client.stats().total.connecting + client.stats().total.pending;
    client.spawn_on(0, |local| local.yield_now()).join().unwrap();
    wait_until(|| is_http2_preferred() || count_stuck() == stuck.len(), true);
    Pending::all_succeed(client.start_many(100, healthy.url("/")));
    assert_eq!(client.stats().counters.failed, 0);
    client.shutdown_now();
}

#[apply(e2e_both_protocols)]
fn a_route_that_fills_the_queue_gives_way_to_a_healthy_one() {
    let (hung, healthy) = (Server::standard(), Server::standard());
    let client = client(builder().max_per_route(1).max_waiters(10));
    let mut requests = vec![client.occupy(&hung), client.occupy(&healthy)];
    requests.extend((0..9).map(|_| client.enqueue(hung.url("/"))));
    let newest = client.enqueue(hung.url("/"));
    requests.push(client.start_get(healthy.url("/")));
    assert_eq!(
        failure(newest.wait(), ErrorKind::Rejected).shed_reason(),
        Some(ShedReason::Displaced)
    );
    hung.gate().open();
    healthy.gate().open();
    Pending::all_succeed(requests);
}

#[apply(e2e)]
fn stuck_look_ups_do_not_hold_up_a_later_name() {
    let (server, gate) = (Server::standard(), Gate::default());
    let held = gate.clone();
    let client = client(builder().resolver(move |name: &str| {
        if name != SERVER_NAME {
            held.wait_for_admission();
        }
        Ok(vec![Ipv4Addr::LOCALHOST.into()])
    }));
    let start = |name| client.start_get(server.url_as(&format!("n{name}.test"), "/"));
    let _stuck: Vec<_> = (0..400).map(start).collect();
    wait_until(|| gate.arrival_count() >= 256, true);
    wait_until(|| client.stats().counters.dials, 400);
    // The reserve opens again after 100 ms, and later would do as well.
    thread::sleep(Duration::from_millis(500));
    assert_eq!(client.text(server.url_as(SERVER_NAME, "/")), "/");
    client.shutdown_now();
    gate.open();
}

#[apply(e2e)]
fn a_request_that_times_out_leaves_no_socket_in_time_wait() {
    let server = Server::start(|conn| {
        conn.read_request();
        conn.wait_for_close();
    });
    let client = client(builder());
    // An earlier test may have left sockets whose peer had this port.
    let peer = format!("0100007F:{:04X} 06 ", server.addr().port());
    let count_sockets = || std::fs::read_to_string("/proc/net/tcp").unwrap().matches(&peer).count();
    let before = count_sockets();
    for _ in 0..20 {
        timeout_in(Phase::FirstByte, |timeout| {
            client.send(client.get(server.url("/")).timeout(timeout))
        });
    }
    wait_until(|| server.open(), 0);
    assert!(count_sockets() <= before);
}

#[apply(e2e_both_protocols)]
fn large_bodies_take_turns_within_the_memory_budget() {
    // Each paused HTTP/2 stream may still receive its window, so there are fewer.
    let (count, length) = select_by_protocol((150, 2 * MIB), (75, 4 * MIB));
    let body = ringfetch::Bytes::from(payload(length));
    for head in [format!("{OK}Content-Length: {length}\r\n\r\n"), format!("{OK}\r\n")] {
        let (meter, body) = (Meter::default(), body.clone());
        let sent = meter.clone();
        let server = Server::start(move |conn| {
            conn.read_request();
            conn.send(&head);
            // All of the bodies are in progress before any can end.
            conn.send(&body[..MIB / 4]);
            conn.wait_at_gate();
            let mut rest = BufReader::with_capacity(64 << 10, meter.watch(&body[MIB / 4..]));
            // A failure shows in the client's result.
            let _ = io::copy(&mut rest, conn);
        });
        let builder = builder().timeout(Duration::MAX).read_timeout(Duration::MAX);
        let client = client(builder.max_body_size(length).max_buffered_bytes(160 * MIB));
        let requests = client.start_many(count, server.url("/"));
        server.gate().wait_for_arrivals(count);
        server.gate().open();
        for request in requests {
            assert_eq!(request.wait_with_progress(|| sent.taken()).unwrap().body().len(), length);
        }
    }
}

#[apply(e2e)]
fn the_memory_of_dropped_streams_returns_to_the_kernel() {
    let server = Server::start(|conn| {
        conn.read_request();
        conn.send(format!("{OK}\r\n"));
        let block = [0; 64 << 10];
        while conn.send(block) {}
    });
    let client = client(builder().shards(1));
    let get_resident_mib = || process::read_status_value("RssAnon") >> 10;
    let before = get_resident_mib();
    let mut streams: Vec<_> =
        (0..150).map(|_| client.get(server.url("/")).stream_blocking().unwrap()).collect();
    wait_until(|| get_resident_mib() > before + 140, true);
    // The memory must not depend on how soon the shard learns of the drops.
    let blocked = block_shard(&client, 0);
    // What outlives the others keeps the allocator from just shrinking its heap.
    streams.retain(|stream| stream.connection().unwrap().id % 50 == 49);
    wait_until(|| get_resident_mib() < before + 90, true);
    blocked.open();
}
