//! `max_concurrent_dials`.

use crate::support::*;

#[apply(e2e)]
fn dials_past_the_limit_wait_for_those_of_any_shard() {
    let (server, client) =
        (gated_handshakes(), client(builder().shards(2).max_concurrent_dials(2)));
    let start_request = |shard| {
        let url = server.url("/");
        client.spawn_on(shard, |local| local.get(url).version(http::Version::HTTP_11).send())
    };
    let mut requests = Vec::from([0, 0].map(start_request));
    server.gate().wait_for_arrivals(2);
    requests.extend([1, 1, 1].map(start_request));
    wait_until(|| client.stats().counters.dials, 5);

    // This dial waits behind the others until its timeout.
    let other = Server::standard();
    let error =
        failure(client.send(client.get(other.url("/")).connect_timeout(BRIEF)), ErrorKind::Timeout);
    assert_names(&error, "connect_timeout");
    assert_names(&error, "max_concurrent_dials");
    assert_eq!((server.accepted(), other.accepted()), (2, 0));

    server.gate().admit(1);
    server.gate().wait_for_arrivals(3);
    server.gate().open();
    requests.into_iter().for_each(|request| drop(request.join().unwrap().unwrap()));
    assert_eq!(client.text(other.url("/later")), "/later");
}

#[apply(e2e)]
fn a_dial_that_fails_admits_the_next() {
    let (closed, server) = (Port::reserve(), Server::standard());
    let client = client(builder().max_concurrent_dials(1));
    for request in client.start_many(3, closed.url("/")) {
        failure(request.wait(), ErrorKind::Connect);
    }
    Pending::all_succeed(client.start_many(3, server.url("/")));
    let error = failure(builder().max_concurrent_dials(0).build(), ErrorKind::Config);
    assert_names(&error, "max_concurrent_dials");
}
