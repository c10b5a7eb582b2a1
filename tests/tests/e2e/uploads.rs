//! Request bodies that come from a source, and servers that answer before they have read them.

use std::io::{self, Cursor, Read, Seek, Write};

use futures_lite::stream;
use ringfetch::{Body, CloseReason};

use crate::support::bodies::*;
use crate::support::*;

const REFUSAL: &str = "HTTP/1.1 413 Content Too Large\r\nContent-Length: 2\r\n\r\nno";

fn post(client: &Caller, server: &Server, body: Body) -> Result<Response> {
    client.send(client.post(server.url("/echo")).body(body))
}

/// Reads a head, and no more until the gate opens.
fn stops_reading(conn: &mut Conn) {
    conn.read_head();
    conn.wait_at_gate();
    conn.wait_for_close();
}

#[apply(e2e_both_protocols)]
fn a_source_is_sent_with_its_length_or_else_chunked(way: Way) {
    for server in plain_and_tls(Conn::serve) {
        let client = way.client(builder());
        for (source, length) in Source::ALL.into_iter().flat_map(|s| [(s, 0), (s, 9), (s, 2 * MIB)])
        {
            let content = payload(length);
            let body = || source.of(Cursor::new(content.clone()));
            for (body, field, value) in [
                (body(), "transfer-encoding", "chunked".into()),
                (body().with_length(length as u64), "content-length", length.to_string()),
            ] {
                assert!(post(&client, &server, body).unwrap().body() == content, "{source:?}");
                assert_eq!(server.requests().last().unwrap().header(field), Some(&*value));
            }
        }
        assert_eq!(server.accepted(), 1);
    }
}

#[apply(e2e_both_protocols)]
fn a_file_is_sent_from_its_position_with_its_length() {
    let (server, client, content) = (Server::standard(), client(builder()), payload(300_000));
    let mut file = tempfile::NamedTempFile::new().unwrap();
    file.write_all(&content).unwrap();
    file.seek(io::SeekFrom::Start(1_000)).unwrap();

    assert!(post(&client, &server, Body::file(&file).unwrap()).unwrap().body() == content);
    assert!(post(&client, &server, file.into_file().into()).unwrap().body() == &content[1_000..]);
    let sparse = tempfile::NamedTempFile::new().unwrap();
    sparse.as_file().set_len(4096).unwrap();
    for path in [sparse.path(), "/proc/version".as_ref(), "/sys/class/net/lo/mtu".as_ref()] {
        let response = post(&client, &server, Body::file(path).unwrap()).unwrap();
        assert_eq!(response.body(), std::fs::read(path).unwrap());
    }
    let requests = server.requests();
    let lengths: Vec<_> = requests.iter().map(|request| request.header("content-length")).collect();
    assert_eq!(lengths, [Some("300000"), Some("299000"), Some("4096"), None, None]);
}

#[apply(e2e_both_protocols)]
fn empty_pieces_are_skipped(way: Way) {
    let (server, client) = (Server::standard(), way.client(builder()));
    let body = || Body::stream(stream::iter(["", "ab", "", "", "c", ""].map(io::Result::Ok)));
    for body in [body(), body().with_length(3)] {
        assert_eq!(post(&client, &server, body).unwrap().text(), "abc");
    }
    assert_eq!(server.accepted(), 1);
}

#[apply(e2e_both_protocols)]
fn a_source_that_fails_or_has_another_length_never_completes_its_request(way: Way) {
    struct Failing(fn() -> io::Error);
    impl Read for Failing {
        fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
            Err(self.0())
        }
    }
    let server = Server::start(|conn| assert!(conn.read_request().is_none()));
    let client = way.client(builder());
    for source in Source::ALL {
        let start = || io::repeat(0).take(100_000);
        for (body, cause) in [
            (source.of(start()).with_length(100_001), "length"),
            (source.of(start()).with_length(99_999), "length"),
            (source.of(start().chain(&b"more"[..])).with_length(100_000), "length"),
            (source.of(start().chain(Failing(|| io::Error::other("bad disk")))), "bad disk"),
            (source.of(start().chain(Failing(|| panic!("on purpose")))), "panicked"),
        ] {
            assert_names(&failure(post(&client, &server, body), ErrorKind::Body), cause);
        }
    }
    assert_eq!(client.stats().counters.closes(CloseReason::Error), select_by_protocol(10, 0));
    wait_until(|| (server.accepted(), server.count_open_slots()), (select_by_protocol(10, 1), 0));
}

#[apply(e2e_both_protocols)]
fn a_slow_server_holds_back_the_source_and_cancelling_drops_it() {
    Way::each(&Way::CANCELLABLE, |way| {
        let (neighbour, client) = (Server::standard(), way.client(builder()));
        for (source, server) in Source::ALL.into_iter().zip(plain_and_tls(stops_reading)) {
            let (body, meter) = source.endless();
            let upload = client.start(client.post(server.url("/")).body(body));
            meter.await_backpressure();
            assert_eq!(client.text(neighbour.url("/beside")), "/beside");
            upload.cancel();
            meter.await_drop();
            wait_until(|| server.count_open_slots(), 0);
        }
    });
}

#[apply(e2e_both_protocols)]
fn a_source_is_dropped_unread_if_its_request_gets_no_connection() {
    Way::each(&Way::CANCELLABLE, |way| {
        let (server, closed) = (Server::standard(), Port::reserve());
        let client = way.client(builder().max_per_route(1));
        let held = client.occupy(&server);
        for source in Source::ALL {
            let ((queued, first), (refused, second)) = (source.endless(), source.endless());
            let waiter = client.start(client.post(server.url("/")).body(queued));
            client.await_pending(1);
            waiter.cancel();
            client.await_pending(0);
            failure(client.send(client.post(closed.url("/")).body(refused)), ErrorKind::Connect);
            for meter in [first, second] {
                meter.await_drop();
                assert_eq!(meter.taken(), 0);
            }
        }
        held.cancel();
    });
}

#[apply(e2e_both_protocols)]
fn the_read_timeout_spares_a_slow_source_and_ends_a_server_that_stops_reading() {
    let (server, deaf) = (Server::standard(), Server::start(stops_reading));
    let client = client(builder().read_timeout(10 * BRIEF));
    let (feed, body) = fed_body();
    let slow = client.start(client.post(server.url("/echo")).body(body));
    wait_until(|| server.requests().len(), 1);

    let error = failure(post(&client, &deaf, Source::Stream.endless().0), ErrorKind::Timeout);
    assert_eq!(error.phase(), Phase::Write);
    feed.send("late").unwrap();
    drop(feed);
    assert_eq!(slow.text(), "late");
}

#[apply(e2e_both_protocols)]
fn an_early_refusal_reaches_the_caller_whatever_the_server_does_next(way: Way) {
    let sequels: [fn(&mut Conn); 3] =
        [|conn| conn.wait_at_gate(), |conn| conn.reset_on_close(), |_| {}];
    let large = ringfetch::Bytes::from(vec![0; PAST_ALL_BUFFERS]);
    for sequel in sequels {
        for port in [Port::reserve(), Port::reserve().tls()] {
            let server = port.serve(move |conn| {
                conn.read_head();
                conn.send(REFUSAL);
                sequel(conn);
            });
            let [(stream, streamed), (reader, read)] = Source::ALL.map(Source::endless);
            // On a shared HTTP/2 connection, the reset after one response would race the next request.
            let clients = [large.clone().into(), stream, reader].map(|body| {
                let client = way.client(builder());
                let response = post(&client, &server, body).unwrap();
                assert_eq!((response.status().as_u16(), response.body()), (413, &b"no"[..]));
                client
            });
            [streamed, read].iter().for_each(Meter::await_drop);
            for client in clients {
                assert!(is_http2_preferred() || client.stats().total.available == 0);
            }
        }
    }
}

#[apply(e2e_both_protocols)]
fn a_server_that_accepts_early_still_gets_the_whole_body(way: Way) {
    let server = Server::start(|conn| {
        let head = conn.read_head().unwrap();
        conn.respond("thanks");
        assert_eq!(conn.read_body(&head).unwrap().len(), 8 * MIB);
        conn.serve();
    });
    let client = way.client(builder());
    let body = Source::Reader.of(io::repeat(0).take(8 * MIB as u64));
    assert_eq!(post(&client, &server, body).unwrap().text(), "thanks");
    assert_eq!(client.text(server.url("/next")), "/next");
}

#[apply(e2e_both_protocols)]
fn an_upload_that_is_echoed_as_it_is_read_completes() {
    const LENGTH: usize = 24 * MIB;
    let servers = plain_and_tls(|conn| {
        let mut piece = vec![0; 64 << 10];
        while conn.read_head().is_some() {
            conn.send(format!("{OK}Content-Length: {LENGTH}\r\n\r\n"));
            for _ in 0..LENGTH / piece.len() {
                conn.read_exact(&mut piece).unwrap();
                conn.send(&piece);
            }
        }
    });
    let (client, content) = (client(builder()), ringfetch::Bytes::from(payload(LENGTH)));
    for server in servers {
        assert!(post(&client, &server, content.clone().into()).unwrap().body() == content);
        for source in Source::ALL {
            let body = source.of(Cursor::new(content.clone())).with_length(LENGTH as u64);
            let response = client.post(server.url("/")).body(body).stream_blocking().unwrap();
            let mut echo = Vec::new();
            response.into_body().read_to_end(&mut echo).unwrap();
            assert!(echo == content, "{source:?}");
        }
        assert_eq!(server.accepted(), 1);
    }
}

#[apply(e2e_both_protocols)]
fn a_source_can_wait_for_the_answer_to_its_last_piece() {
    let server = Server::start(|conn| {
        let head = conn.read_head().unwrap();
        conn.send(CHUNKED);
        // Like many servers, this one takes a chunk only together with its line end.
        for answer in ["4\r\npong\r\n", "4\r\ndone\r\n0\r\n\r\n"] {
            let mut chunk = [0; 9];
            conn.read_exact(&mut chunk).unwrap();
            assert_eq!(&chunk, b"4\r\nping\r\n");
            conn.send(answer);
        }
        assert_eq!(conn.read_body(&head).unwrap(), b"");
        conn.serve();
    });
    let client = client(builder().timeout(TEST_TIMEOUT));
    let (feed, body) = fed_body();
    let mut response = client.post(server.url("/")).body(body).stream_blocking().unwrap();
    let start = Instant::now();
    for answer in ["pong", "done"] {
        feed.send("ping").unwrap();
        assert_eq!(block_on(response.chunk()).unwrap().unwrap(), answer);
    }
    assert!(start.elapsed() < TEST_TIMEOUT / 2, "only the timeout brought the answer");
    drop(feed);
    assert_eq!(block_on(response.chunk()).unwrap(), None);
    assert_eq!(client.text(server.url("/next")), "/next");
}

#[apply(e2e_both_protocols)]
fn a_server_that_keeps_up_with_an_upload_does_not_tie_up_the_shard() {
    static RECEIVED_MIB: AtomicUsize = AtomicUsize::new(0);
    let large = ringfetch::Bytes::from(vec![0; PAST_ALL_BUFFERS]);
    for server in plain_and_tls(|conn| {
        conn.read_head();
        let mut piece = vec![0; MIB];
        for _ in 0..PAST_ALL_BUFFERS / MIB {
            conn.read_exact(&mut piece).unwrap();
            RECEIVED_MIB.fetch_add(1, SeqCst);
        }
        conn.respond("");
    }) {
        let client = client(builder());
        let upload = client.start(client.post(server.url("/")).body(large.clone()));
        upload.wait_with_progress(|| RECEIVED_MIB.load(SeqCst)).unwrap();
        // Other requests are served once in each turn.
        let turns = client.stats().shards[0].turns as usize;
        assert!(turns >= PAST_ALL_BUFFERS / MIB, "only {turns} turns");
    }
}

#[apply(e2e_both_protocols)]
fn a_source_that_has_been_read_is_not_retried(way: Way) {
    let server = Server::start(|conn| {
        conn.serve_one();
        conn.read_request();
    });
    let client = way.client(builder());
    for source in Source::ALL {
        client.text(server.url("/warm"));
        let result = client.send(client.put(server.url("/put")).body(source.of(&b"abc"[..])));
        assert!(failure(result, ErrorKind::Io).may_have_been_sent());
    }
    assert_eq!(server.targets(), ["/warm", "/put", "/warm", "/put"]);
}

fn expecting(client: &Caller, server: &Server, body: Body) -> Response {
    let request = client.post(server.url("/echo")).header("expect", "100-continue");
    client.send(request.body(body)).unwrap()
}

#[apply(e2e_both_protocols)]
fn an_expected_continue_releases_the_body(way: Way) {
    let client = way.client(builder());
    for server in plain_and_tls(|conn| {
        while let Some(head) = conn.read_head() {
            conn.send("HTTP/1.1 100 Continue\r\n\r\n");
            let body = conn.read_body(&head).unwrap();
            conn.respond(body);
        }
    }) {
        for body in ["abc".into(), Source::Stream.of(&b"abc"[..]), Source::Reader.of(&b"abc"[..])] {
            assert_eq!(expecting(&client, &server, body).text(), "abc");
        }
        assert_eq!(server.accepted(), 1);
    }
}

#[apply(e2e_both_protocols)]
fn a_refused_expectation_sends_no_body_and_closes(way: Way) {
    let server = Server::start(|conn| {
        conn.read_head();
        conn.send(REFUSAL);
        conn.wait_for_close();
    });
    let (client, (body, meter)) = (way.client(builder()), Source::Stream.endless());
    assert_eq!(expecting(&client, &server, body).status(), 413);
    meter.await_drop();
    assert_eq!(meter.taken(), 0);
    wait_until(|| server.count_open_slots(), 0);
}

#[apply(e2e_both_protocols)]
fn an_ignored_expectation_sends_the_body_after_a_wait(way: Way) {
    let (server, client, start) = (Server::standard(), way.client(builder()), Instant::now());
    assert_eq!(expecting(&client, &server, Source::Reader.of(&b"abc"[..])).text(), "abc");
    assert!(start.elapsed() >= Duration::from_secs(1));
    client.await_available(1);
}

#[apply(e2e_both_protocols)]
fn an_upload_that_is_abandoned_as_it_ends_does_not_keep_its_connection() {
    let server = Server::standard();
    let client = client(builder().read_timeout(2 * TEST_TIMEOUT));
    let (feed, body) = fed_body();
    let mut request = Box::pin(client.post(server.url("/hold")).body(body).send());
    let mut drive = || assert!(block_on(poll_once(&mut request)).is_none());
    drive();
    wait_until(|| server.requests().len(), 1);
    // The shard learns of the body's end and of the cancellation in one turn.
    let shard = block_shard(&client, 0);
    drop(feed);
    drive();
    drop(request);
    shard.open();
    wait_until(|| server.count_open_slots(), 0);
}

#[apply(e2e_both_protocols)]
fn an_upload_that_is_given_up_while_the_kernel_holds_it_ends_its_connection_at_once() {
    let endings: [fn(&Caller, Pending); 3] = [
        |_, upload| upload.cancel(),
        |client, _| assert_eq!(client.shutdown_now().cut_off, 1),
        |_, upload| drop(failure(upload.wait(), ErrorKind::Timeout)),
    ];
    for (end, timeout) in endings.into_iter().zip([TEST_TIMEOUT, TEST_TIMEOUT, 10 * BRIEF]) {
        let server = Port::reserve().small_buffers().serve(stops_reading);
        let client = client(builder().read_timeout(timeout));
        // This fits the client's socket buffer but not the server's, so a FIN would wait behind it.
        let upload = client.start(client.post(server.url("/")).body(payload(30_000)));
        server.gate().wait_for_arrivals(1);
        end(&client, upload);
        wait_until(|| server.count_open_slots(), 0);
    }
}

#[apply(e2e)]
fn a_large_upload_is_left_to_the_read_timeout_unless_a_user_timeout_was_set() {
    let [usual, longer, set] = [20, 50, 7].map(|seconds| Some(Duration::from_secs(seconds)));
    for (builder, when_small, when_large) in [
        (builder(), usual, longer),
        (builder().tcp_user_timeout(set), set, set),
        (builder().transparent(), usual, None),
    ] {
        let server = Server::start(|conn| {
            while let Some(request) = conn.read_request() {
                conn.wait_at_gate();
                conn.respond_by_target(&request);
            }
        });
        let client = client(builder);
        let bodies = [
            (Body::from(payload(MIB)), when_large),
            (Body::from(payload(100)), when_small),
            (Source::Stream.of(Cursor::new(payload(100))), when_large),
        ];
        for (sent, (body, expected)) in (1..).zip(bodies) {
            let upload = client.start(client.post(server.url("/echo")).body(body));
            server.gate().wait_for_arrivals(sent);
            let sockets = process::sockets_to(server.addr());
            let timeout = || sockets.as_ref().map(|all| all[0].tcp_user_timeout().unwrap());
            assert!(timeout().is_none_or(|during| during == expected), "{:?}", timeout());
            server.gate().admit(1);
            upload.wait().unwrap();
            assert!(timeout().is_none_or(|idle| idle == when_small), "{:?}", timeout());
        }
        assert_eq!(server.accepted(), 1);
    }
}

#[apply(e2e_both_protocols)]
fn the_kernel_holds_little_of_an_upload_so_that_a_slow_server_shows_as_progress() {
    let (server, client) = (Server::standard(), client(builder()));
    post(&client, &server, Body::from(payload(MIB))).unwrap();
    let Some(sockets) = process::sockets_to(server.addr()) else { return };
    assert_eq!(sockets[0].tcp_notsent_lowat().unwrap(), 512 << 10);
}

#[apply(e2e)]
fn a_send_queue_that_drains_is_progress() {
    const LENGTH: usize = 200_000;
    let server = Port::reserve().small_buffers().serve(|conn| {
        conn.read_head();
        // The kernel has taken the whole body long before this has read it.
        for _ in 0..LENGTH / 2000 {
            conn.read_exact(&mut [0; 2000]).unwrap();
            thread::sleep(Duration::from_millis(30));
        }
        conn.respond("done");
    });
    let client = client(builder().read_timeout(Duration::from_millis(1500)));
    assert_eq!(post(&client, &server, Body::from(payload(LENGTH))).unwrap().text(), "done");
}

#[apply(e2e)]
fn keepalive_detects_a_dead_peer_during_an_upload_without_a_read_timeout() {
    let server = Server::start(|conn| {
        conn.read_request();
        // The peer dies with every byte acknowledged.
        socket2::SockRef::from(conn.socket()).set_tcp_quickack(true).unwrap();
        conn.drop_packets();
        conn.wait_at_gate();
    });
    let client = client(builder().transparent().tcp_keepalive(Duration::from_secs(1)));
    let upload = client.start(client.post(server.url("/")).body(payload(20 << 10)));
    server.gate().wait_for_arrivals(1);
    let Some(sockets) = process::sockets_to(server.addr()) else { return upload.cancel() };
    sockets[0].set_tcp_keepalive(&socket2::TcpKeepalive::new().with_retries(1)).unwrap();
    assert_names(&failure(upload.wait(), ErrorKind::Timeout), "stopped answering");
}

#[apply(e2e_both_protocols)]
fn an_empty_file_is_sent_with_a_length_of_zero() {
    let (server, client) = (Server::standard(), client(builder()));
    let file = tempfile::NamedTempFile::new().unwrap();
    assert_eq!(post(&client, &server, Body::file(file.path()).unwrap()).unwrap().body(), b"");
    let request = server.requests().remove(0);
    assert_eq!(request.header("content-length"), Some("0"));
    assert_eq!(request.header("transfer-encoding"), None);
}
