//! The limits are the client's, and exact, as counted at the server.

use crate::support::*;

/// One connection, five waiters, 50 requests at once: 6 are served and 44 refused. The full
/// test does that 200 times.
fn drill(shards: usize) {
    Way::each(&Way::ALL, |way| {
        for _ in 0..select_size(20, 200) / 2 / Way::ALL.len() {
            let server = Server::standard();
            let client = way.client(builder().shards(shards).max_total(1).max_waiters(5));
            for (pool, refusals) in [("cold", 44), ("warm", 88)] {
                let burst = client.start_many(50, server.url("/hold"));
                wait_until(|| client.stats().counters.refused, refusals);
                server.gate().admit(6);
                let (served, refused): (Vec<_>, Vec<_>) =
                    burst.into_iter().map(Pending::wait).partition(Result::is_ok);
                assert_eq!((served.len(), refused.len(), server.accepted()), (6, 44, 1), "{pool}");
                for refusal in refused {
                    failure(refusal, ErrorKind::Rejected);
                }
            }
        }
    });
}

#[apply(e2e)]
fn the_drill_serves_6_and_refuses_44_on_one_shard() {
    drill(1);
}

#[apply(e2e_both_protocols)]
fn the_drill_serves_6_and_refuses_44_on_two_shards() {
    drill(2);
}

#[apply(e2e)]
fn the_drill_serves_6_and_refuses_44_on_eight_shards() {
    drill(8);
}

#[apply(e2e_both_protocols)]
fn a_refusal_names_the_limit_and_sends_nothing(way: Way) {
    for waiters in [0, 3] {
        let server = Server::standard();
        let client = way.client(builder().max_total(1).max_waiters(waiters));
        let mut admitted = vec![client.occupy(&server)];
        admitted.extend((0..waiters).map(|_| client.enqueue(server.url("/"))));
        let error = failure(client.fetch(server.url("/")), ErrorKind::Rejected);
        assert_names(&error, "max_waiters");
        assert_names(&error, &format!(" {waiters}"));
        assert_eq!(error.phase(), Phase::Queue);
        assert!(!error.may_have_been_sent() && !error.is_timeout());
        server.gate().open();
        Pending::all_succeed(admitted);
        assert_eq!(server.requests().len(), waiters + 1);
    }
}

/// Checks that exactly `limit` of a burst get a connection at once, and the rest after them.
#[track_caller]
fn assert_concurrency(client: &Caller, server: &Server, limit: usize) {
    let (earlier, burst) = (server.gate().arrival_count(), limit + 10);
    let requests = client.start_many(burst, server.url("/hold"));
    server.gate().wait_for_arrivals(earlier + limit);
    client.await_pending(burst - limit);
    assert_eq!(server.count_open_slots(), limit);
    server.gate().admit(burst);
    Pending::all_succeed(requests);
}

#[apply(e2e_both_protocols)]
fn a_limit_is_reached_and_not_passed_whatever_the_number_of_shards(way: Way) {
    for (shards, limit) in [(1, 4), (8, 3), (3, 20)] {
        for settings in [builder().max_per_route(limit), builder().max_total(limit)] {
            let server = Server::standard();
            assert_concurrency(&way.client(settings.shards(shards)), &server, limit);
            assert!(is_http2_preferred() || server.accepted() == limit);
            assert!(server.peak() <= limit);
        }
    }
}

#[apply(e2e_both_protocols)]
fn one_route_can_have_a_limit_of_its_own(way: Way) {
    let (wide, narrow, other) = (Server::standard(), Server::standard(), Server::standard());
    let settings = builder().max_for_route(wide.url("/"), 5).max_for_route(narrow.url("/x"), 1);
    let client = way.client(settings.max_per_route(2).shards(2));
    for (server, limit) in [(&wide, 5), (&narrow, 1), (&other, 2)] {
        assert_concurrency(&client, server, limit);
    }
}

#[apply(e2e_both_protocols)]
fn limits_hold_while_connections_churn_between_shards_and_routes(way: Way) {
    let server = Server::standard();
    let client = way.client(builder().shards(5).max_total(4).max_per_route(2));
    thread::scope(|scope| {
        for seed in 0..8 {
            let (client, server, mut rng) = (&client, &server, fastrand::Rng::with_seed(seed));
            scope.spawn(move || {
                for turn in 0..select_size(8, 25) {
                    let path = format!("/{seed}/{turn}");
                    let url = server.url_as(&format!("host{}.test", rng.u8(..4)), &path);
                    let option = if rng.u8(..4) == 0 { "close" } else { "keep-alive" };
                    let response = client.send(client.get(url).header("connection", option));
                    assert_eq!(response.unwrap().text(), path);
                }
            });
        }
    });
    assert!(server.peak() <= 4, "{} connections at once", server.peak());
    wait_until(|| client.stats().total.available == server.open(), true);
}

#[apply(e2e_both_protocols)]
fn a_dead_route_cannot_fill_the_queue_for_a_healthy_one(way: Way) {
    let (dead, healthy) = (Server::standard(), Server::standard());
    let settings = builder().shards(2).max_per_route(1).max_waiters(4).max_waiters_per_route(2);
    let client = way.client(settings);
    let mut admitted = vec![client.occupy(&dead)];
    admitted.extend([client.enqueue(dead.url("/")), client.enqueue(dead.url("/"))]);
    let error = failure(client.fetch(dead.url("/")), ErrorKind::Rejected);
    assert_names(&error, "max_waiters_per_route");

    let served = [client.occupy(&healthy), client.enqueue(healthy.url("/"))];
    healthy.gate().open();
    Pending::all_succeed(served);
    dead.gate().open();
    Pending::all_succeed(admitted);
}

#[apply(e2e_both_protocols)]
fn raising_a_limit_serves_waiters_and_lowering_it_breaks_nothing(way: Way) {
    let setters = [Client::set_max_total, Client::set_max_per_route];
    for (settings, set) in
        [builder().max_total(1), builder().max_per_route(1)].into_iter().zip(setters)
    {
        let server = Server::standard();
        let client = way.client(settings.shards(2));
        let requests = client.start_many(4, server.url("/hold"));
        client.await_pending(3);
        set(&client, 4).unwrap();
        server.gate().wait_for_arrivals(4);

        set(&client, 2).unwrap();
        server.gate().admit(4);
        Pending::all_succeed(requests);
        wait_until(|| server.open() <= 2, true);
        assert_concurrency(&client, &server, 2);
        failure(set(&client, 0), ErrorKind::Config);
    }
}

#[apply(e2e_both_protocols)]
fn the_waiter_limit_can_be_changed_without_evicting_a_waiter(way: Way) {
    let server = Server::standard();
    let client = way.client(builder().shards(2).max_total(1).max_waiters(0));
    let held = client.occupy(&server);
    failure(client.fetch(server.url("/")), ErrorKind::Rejected);
    client.set_max_waiters(2);
    let admitted = [held, client.enqueue(server.url("/")), client.enqueue(server.url("/"))];
    client.set_max_waiters(1);
    failure(client.fetch(server.url("/")), ErrorKind::Rejected);
    server.gate().open();
    Pending::all_succeed(admitted);
}

#[apply(e2e_both_protocols)]
fn one_routes_limits_can_be_changed_while_it_is_in_use(way: Way) {
    let server = Server::standard();
    let client = way.client(builder().shards(2).max_per_route(1));
    let admitted = [client.occupy(&server), client.enqueue(server.url("/hold"))];
    client.set_max_waiters_per_route(1);
    let error = failure(client.fetch(server.url("/")), ErrorKind::Rejected);
    assert_names(&error, "max_waiters_per_route");
    client.set_max_for_route(server.url("/"), 2).unwrap();
    server.gate().wait_for_arrivals(2);
    server.gate().open();
    Pending::all_succeed(admitted);
}

#[apply(e2e)]
fn the_queue_before_a_blocked_shard_is_bounded_but_wider_than_the_limits() {
    let server = Server::standard();
    let client = client(builder().max_total(1).max_waiters(5));
    let shard = block_shard(&client, 0);
    let mut queued = Vec::new();
    let refusal = loop {
        let mut request = Box::pin(client.get(server.url("/")).send());
        match block_on(poll_once(&mut request)) {
            Some(result) => break result,
            None => queued.push(request),
        }
        assert!(queued.len() < 100_000, "the queue has no bound");
    };
    assert!(!failure(refusal, ErrorKind::Overloaded).may_have_been_sent());
    shard.open();
    let results: Vec<_> = queued.into_iter().map(block_on).collect();
    assert!(results[..6].iter().all(Result::is_ok));
    for refused in results.into_iter().filter(Result::is_err) {
        failure(refused, ErrorKind::Rejected);
    }
}

#[apply(e2e_both_protocols)]
fn a_body_past_its_limit_is_refused_however_it_is_framed(way: Way) {
    let client = way.client(builder().max_body_size(1000));
    let server = Server::standard();
    assert_eq!(client.fetch(server.url("/bytes/1000")).unwrap().body_len(), 1000);
    let body = "x".repeat(1001);
    for reply in [
        format!("{OK}Content-Length: 1001\r\n\r\n"),
        format!("{OK}Content-Length: 18446744073709551615\r\n\r\n"),
        format!("{CHUNKED}3e9\r\n{body}"),
        format!("{OK}\r\n{body}"),
    ] {
        let server = Server::replying(reply);
        let error = failure(client.fetch(server.url("/")), ErrorKind::BodyTooLarge);
        assert_names(&error, "max_body_size");
        assert_names(&error, "1000");
        wait_until(|| server.count_open_slots(), 0);
    }
}

#[apply(e2e_both_protocols)]
fn bodies_being_buffered_share_a_budget_that_is_given_back(way: Way) {
    const PART: usize = 600_000;
    let server = Server::start(|conn| {
        while conn.read_request().is_some() {
            conn.send([format!("{CHUNKED}{PART:x}\r\n").as_bytes(), &payload(PART)].concat());
            conn.wait_at_gate();
            conn.send("\r\n0\r\n\r\n");
        }
    });
    let client = way.client(builder().max_buffered_bytes(1_100_000));
    let both = client.start_many(2, server.url("/"));
    wait_until(|| client.stats().counters.failed, 1);
    server.gate().open();
    let (served, mut refused): (Vec<_>, Vec<_>) =
        both.into_iter().map(Pending::wait).partition(Result::is_ok);
    assert_eq!(served.len(), 1);
    let error = refused.remove(0).unwrap_err();
    assert_names(&error, "max_buffered_bytes");
    assert_names(&error, "stream()");
    for _ in 0..3 {
        assert!(client.fetch(server.url("/")).unwrap().body() == payload(PART));
    }
}
