//! One name with several addresses: balancing, ejection, and addresses that change.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use ringfetch::{Balancing, RetryPolicy};

use crate::support::*;

type Script = fn(&mut Conn);

fn start_replicas<const N: usize>(scripts: [Script; N]) -> [Server; N] {
    let mut scripts = scripts.into_iter();
    Port::reserve_replicas().map(|port| port.serve(scripts.next().unwrap()))
}

/// Settings under which every name has the first `count` loopback addresses.
fn resolve_to(count: u8) -> ClientBuilder {
    let addresses = (1..=count).map(|host| IpAddr::from(Ipv4Addr::new(127, 0, 0, host)));
    builder().resolver(move |_: &str| Ok(addresses.clone().collect()))
}

fn respond_503(conn: &mut Conn) {
    while conn.read_request().is_some() {
        conn.send("HTTP/1.1 503 Unavailable\r\nContent-Length: 0\r\n\r\n");
    }
}

fn never_respond(conn: &mut Conn) {
    conn.read_request();
    conn.wait_for_close();
}

/// Sends 2,000 requests from 8 threads, and returns how many got no 200.
fn count_failures(client: &Client, url: &str) -> usize {
    let send = |_: &_| {
        let result = client.get(url).timeout(Duration::from_secs(2)).send_blocking();
        !result.is_ok_and(|response| response.status() == 200)
    };
    thread::scope(|scope| {
        let threads = [(); 8].map(|()| scope.spawn(|| (0..250).filter(send).count()));
        threads.into_iter().map(|thread| thread.join().unwrap()).sum()
    })
}

#[apply(e2e_both_protocols)]
fn one_bad_replica_of_three_fails_at_most_one_request_in_100() {
    for script in [respond_503, never_respond, |_: &mut Conn| {}] {
        let [bad, good @ ..] = start_replicas([script, Conn::serve, Conn::serve]);
        let client = client(resolve_to(3));
        let failure_count = count_failures(&client, &bad.url_as(SERVER_NAME, "/"));
        assert!(failure_count <= 20, "{failure_count} requests failed");
        let counts = good.each_ref().map(|server| server.requests().len());
        assert!(counts.iter().all(|&count| count > 0), "{counts:?}");
    }
}

#[apply(e2e_both_protocols)]
fn a_failed_dial_or_handshake_tries_another_address() {
    let [refusing, resetting, silent, good] = Port::reserve_replicas();
    let _faulty = [resetting.serve(|_| {}), silent.serve(|conn| conn.wait_at_gate())];
    let server = good.tls().serve(Conn::serve);
    assert_eq!(refusing.addr().port(), server.addr().port());
    let client = client(resolve_to(4).balancing(Balancing::FirstAddress));
    let response = client.fetch(server.url_as(SERVER_NAME, "/")).unwrap();
    assert_eq!(response.remote_addr(), Some(server.addr()));
}

#[apply(e2e_both_protocols)]
fn round_robin_spreads_evenly_and_first_address_does_not_spread() {
    for (balancing, least, most) in
        [(Balancing::RoundRobin, 80, 120), (Balancing::FirstAddress, 0, 300)]
    {
        let servers = start_replicas([Conn::serve as Script; 3]);
        let client = client(resolve_to(3).balancing(balancing).outlier_ejection(false));
        (0..300).for_each(|_| drop(client.text(servers[0].url_as(SERVER_NAME, "/"))));
        let counts = servers.each_ref().map(|server| server.requests().len());
        assert!(counts.iter().all(|count| (least..=most).contains(count)), "{counts:?}");
        assert_eq!(counts[0] == 300, balancing == Balancing::FirstAddress);
    }
}

#[apply(e2e_both_protocols)]
fn stats_show_each_endpoint_and_its_ejection() {
    let servers = start_replicas([respond_503, Conn::serve, Conn::serve]);
    let client = client(resolve_to(3).balancing(Balancing::RoundRobin));
    let endpoints = || client.stats().routes.remove(0).endpoints;
    let send_and_list_ejected = || {
        client.fetch(servers[0].url_as(SERVER_NAME, "/")).unwrap();
        let ejected = endpoints().into_iter().filter(|endpoint| endpoint.is_ejected);
        ejected.map(|endpoint| endpoint.address).collect::<Vec<_>>()
    };
    wait_until(send_and_list_ejected, vec![servers[0].addr()]);
    for (endpoint, server) in endpoints().iter().zip(&servers) {
        assert_eq!(endpoint.address, server.addr());
        assert_eq!(endpoint.requests, server.requests().len() as u64);
    }
}

#[apply(e2e_both_protocols)]
fn traffic_follows_dns_without_a_failure_and_outlasts_a_failing_resolver() {
    let servers = start_replicas([Conn::serve as Script; 2]);
    let (host, failure_count) = (Arc::new(AtomicUsize::new(1)), Arc::new(AtomicUsize::new(0)));
    let (current, failures) = (host.clone(), failure_count.clone());
    let resolver = move |_: &str| match current.load(SeqCst) {
        0 => Err(std::io::Error::other(format!("failure {}", failures.fetch_add(1, SeqCst)))),
        host => Ok(vec![Ipv4Addr::new(127, 0, 0, host as u8).into()]),
    };
    let client = client(builder().dns_ttl(BRIEF).resolver(resolver));
    let get_peer = || client.fetch(servers[0].url_as(SERVER_NAME, "/")).unwrap().remote_addr();
    assert_eq!(get_peer(), Some(servers[0].addr()));
    host.store(2, SeqCst);
    wait_until(get_peer, Some(servers[1].addr()));
    wait_until(|| servers[0].open(), 0);
    host.store(0, SeqCst);
    wait_until(|| (get_peer(), failure_count.load(SeqCst) > 1), (Some(servers[1].addr()), true));
}

#[apply(e2e_both_protocols)]
fn set_endpoints_replaces_dns_and_tls_still_checks_the_name() {
    let servers = [(); 2].map(|()| Port::reserve().tls().serve(Conn::serve));
    let client = client(builder().resolver(|_: &str| Ok(Vec::new())));
    let url = format!("https://{SERVER_NAME}/");
    for server in &servers {
        client.set_endpoints(&url, [server.addr()]).unwrap();
        assert_eq!(client.fetch(&url).unwrap().remote_addr(), Some(server.addr()));
    }
    wait_until(|| servers[0].open(), 0);
    failure(client.set_endpoints(&url, [] as [SocketAddr; 0]), ErrorKind::Config);

    let other_url = "https://other.test/";
    client.set_endpoints(other_url, [servers[0].addr()]).unwrap();
    failure(client.fetch(other_url), ErrorKind::Tls);
    client.clear_endpoints(other_url).unwrap();
    failure(client.fetch(other_url), ErrorKind::Dns);
}

#[apply(e2e_both_protocols)]
fn a_retry_and_a_hedge_go_to_another_endpoint() {
    for script in [respond_503, never_respond] {
        let [bad, good] = start_replicas([script, Conn::serve]);
        let settings = resolve_to(2).balancing(Balancing::FirstAddress);
        let client = client(settings.retry_policy(RetryPolicy::default()));
        let request = client.get(bad.url_as(SERVER_NAME, "/")).hedge_after(Duration::from_secs(1));
        assert_eq!(client.send(request).unwrap().remote_addr(), Some(good.addr()));
        assert_eq!(bad.requests().len(), 1);
    }
}

#[apply(e2e)]
fn every_connection_attempt_counts_against_the_limits() {
    let ports = Port::reserve_replicas::<4>().map(Port::drop_packets);
    let before = process::descriptors().len();
    let client = client(resolve_to(4).max_total(10).connect_timeout(Duration::from_millis(1500)));
    let own_count = process::descriptors().len() - before;
    let requests = client.start_many(6, ports[0].url_as(SERVER_NAME, "/"));
    let mut most_sockets = 0;
    let has_ended = || {
        most_sockets = most_sockets.max(process::descriptors().len() - before - own_count);
        client.stats().counters.failed
    };
    wait_until(has_ended, 6);
    // io_uring may keep one closed descriptor for each restart until its operations have ended.
    assert!((6..=12).contains(&most_sockets), "{most_sockets} sockets");
    requests.into_iter().for_each(|request| drop(failure(request.wait(), ErrorKind::Timeout)));
}
