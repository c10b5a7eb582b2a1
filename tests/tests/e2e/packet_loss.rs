//! Packet loss and partitions, between two network namespaces of the test's own.

use ringfetch_tests::Link;

use crate::support::*;

/// About 30 segments.
const BODY_LENGTH: usize = 40_000;
const REQUEST_COUNT: usize = 8;

/// Runs `test` at the client's end of a link, for a plain and a TLS server in parallel.
fn run_over_link(script: fn(&mut Conn), test: fn(&Link, &Server, ClientBuilder)) {
    let run = |has_tls| {
        let Some(link) = Link::create() else { return };
        let server = link.start_server(has_tls, script);
        link.run_client(|| test(&link, &server, builder().resolve(SERVER_NAME, &[server.addr()])));
    };
    thread::scope(|scope| _ = [false, true].map(|has_tls| scope.spawn(move || run(has_tls))));
}

/// Echoes each body. For a target that starts with `/hold`, it waits at the gate halfway through.
fn echo_in_halves(conn: &mut Conn) {
    while let Some(request) = conn.read_request() {
        let (first_half, second_half) = request.body.split_at(request.body.len() / 2);
        conn.send(format!("{OK}Content-Length: {}\r\n\r\n", request.body.len()));
        conn.send(first_half);
        if request.target.starts_with("/hold") {
            conn.wait_at_gate();
        }
        conn.send(second_half);
    }
}

/// A POST whose body no other target has.
struct Echo {
    body: Vec<u8>,
    pending: Pending,
}

impl Echo {
    fn start(client: &Caller, server: &Server, target: &str) -> Self {
        let body = [target.as_bytes(), &payload(BODY_LENGTH), target.as_bytes()].concat();
        let request = client.post(server.url_as(SERVER_NAME, target)).body(body.clone());
        Self { body, pending: client.start(request) }
    }

    /// Starts `REQUEST_COUNT` requests, for `PREFIX/0` and so on.
    fn start_batch(client: &Caller, server: &Server, prefix: &str) -> Vec<Self> {
        let start = |index| Self::start(client, server, &format!("{prefix}/{index}"));
        (0..REQUEST_COUNT).map(start).collect()
    }

    /// Waits for the outcome. A response must have the request's own whole body.
    #[track_caller]
    fn wait(self) -> Result<()> {
        let response = self.pending.wait()?;
        assert!(response.body()[..] == self.body, "wrong body for {}", response.url());
        Ok(())
    }

    #[track_caller]
    fn assert_all_succeed(requests: impl IntoIterator<Item = Self>) {
        for request in requests {
            request.wait().unwrap();
        }
    }
}

#[track_caller]
fn assert_no_request_was_repeated(server: &Server) {
    let mut targets = server.targets();
    targets.sort();
    assert!(targets.is_sorted_by(|left, right| left < right), "{targets:?}");
}

#[apply(e2e_both_protocols)]
fn every_request_gets_its_own_whole_response_under_packet_loss() {
    run_over_link(echo_in_halves, |link, server, builder| {
        let client = client(builder);
        link.set_loss_percent(3);
        let has_enough_loss = || link.get_drop_counts().iter().all(|&count| count >= 30);
        for batch in (0..).take_while(|_| !has_enough_loss()) {
            assert!(batch < 100, "the link drops too few packets: {:?}", link.get_drop_counts());
            Echo::assert_all_succeed(Echo::start_batch(&client, server, &format!("/{batch}")));
        }
        assert_no_request_was_repeated(server);
    });
}

#[apply(e2e_both_protocols)]
fn requests_survive_a_partition_that_heals_before_their_timeouts() {
    run_over_link(echo_in_halves, |link, server, builder| {
        let client = client(builder);
        let mut requests = Echo::start_batch(&client, server, "/hold");
        server.gate().wait_for_arrivals(REQUEST_COUNT);
        link.set_loss_percent(100);
        server.gate().open();
        requests.extend(Echo::start_batch(&client, server, "/during"));
        wait_until(|| link.get_drop_counts().iter().all(|&count| count > 0), true);
        link.set_loss_percent(0);
        Echo::assert_all_succeed(requests);
        assert_no_request_was_repeated(server);
    });
}

#[apply(e2e_both_protocols)]
fn a_long_partition_fails_each_request_and_service_resumes_when_it_heals() {
    run_over_link(echo_in_halves, |link, server, builder| {
        // Only TCP's timeouts can end a request that has a connection before the test's own does.
        let timeout = Duration::from_secs(1);
        let client = client(builder.tcp_keepalive(timeout).tcp_user_timeout(timeout));
        let interrupted = Echo::start_batch(&client, server, "/hold");
        server.gate().wait_for_arrivals(REQUEST_COUNT);
        link.set_loss_percent(100);
        server.gate().open();
        let start_request = |_| {
            let request = client.post(server.url_as(SERVER_NAME, "/during")).body("a=1");
            client.start(request.connect_timeout(timeout))
        };
        let undelivered: Vec<_> = (0..REQUEST_COUNT).map(start_request).collect();
        for request in interrupted {
            assert!(failure(request.wait(), ErrorKind::Timeout).may_have_been_sent());
        }
        for request in undelivered {
            // On HTTP/2 it has a stream of the broken connection, and on HTTP/1.1 a dial.
            let error = failure(request.wait(), ErrorKind::Timeout);
            assert!(is_http2_preferred() || !error.may_have_been_sent(), "{error}");
        }
        wait_until(|| client.stats().total.open, 0);

        link.set_loss_percent(0);
        Echo::assert_all_succeed(Echo::start_batch(&client, server, "/after"));
        assert!(!server.targets().iter().any(|target| target.starts_with("/during")));
        assert_no_request_was_repeated(server);
    });
}
