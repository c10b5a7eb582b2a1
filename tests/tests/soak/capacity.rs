//! Checks through the public API that a client's connection and waiter counts have not drifted.

use std::sync::mpsc;

use ringfetch::{Client, ErrorKind};
use ringfetch_tests::{Server, TEST_TIMEOUT, wait_until};

/// Sets these limits on an idle client, which must then admit exactly that many requests and reject
/// the next. It is left with no connection.
pub(crate) fn assert_exact_capacity(client: &Client, connections: usize, waiters: usize) {
    client.set_max_total(connections).unwrap();
    client.set_max_per_route(2 * connections).unwrap();
    client.set_max_waiters(waiters);
    let server = Server::standard();
    let (report, reports) = mpsc::channel();
    let send = || {
        let report = report.clone();
        client.get(server.url_as("one-address.test", "/hold")).send_with(move |outcome| {
            let _ = report.send(outcome.into_result().map(drop).map_err(|error| error.kind()));
        });
    };
    // One at a time, since each may be a waiter until an idle connection has been closed for it.
    for held in 1..=connections {
        send();
        server.gate().wait_for_arrivals(held);
    }
    (0..=waiters).for_each(|_| send());
    assert_eq!(reports.recv_timeout(TEST_TIMEOUT), Ok(Err(ErrorKind::Rejected)));
    server.gate().open();
    for _ in 0..connections + waiters {
        assert_eq!(reports.recv_timeout(TEST_TIMEOUT), Ok(Ok(())));
    }
    assert_eq!(server.peak(), connections);
    drop(server);
    wait_until(|| client.stats().routes.len(), 0);
}
