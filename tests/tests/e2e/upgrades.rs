//! Upgraded connections: WebSocket with tungstenite on both ends, and raw bytes.

use std::io::{self, Read, Write};
use std::net::Shutdown;

use futures_util::{SinkExt, StreamExt};
use ringfetch::{CloseReason, Proxy, RequestBuilder, Upgraded, Version};
use ringfetch_tests::{Microsocks, Tinyproxy, poll_condition};
use tokio_tungstenite::WebSocketStream;
use tokio_util::compat::FuturesAsyncReadCompatExt;
use tower::ServiceExt;
use tungstenite::handshake::client::generate_key;
use tungstenite::handshake::derive_accept_key;
use tungstenite::protocol::Role;
use tungstenite::{Message, WebSocket};

use crate::support::*;

const SWITCHING: &str =
    "HTTP/1.1 101 Switching Protocols\r\nConnection: upgrade\r\nUpgrade: raw\r\n\r\n";
/// More than both pipes and the kernel's buffers hold.
const LARGE: usize = 32 << 20;

/// Echoes WebSocket messages after an upgrade, and answers other requests by their target.
fn serve_websocket(conn: &mut Conn) {
    while let Some(request) = conn.read_request() {
        let Some(key) = request.header("sec-websocket-key").filter(|_| request.target == "/")
        else {
            conn.respond_by_target(&request);
            continue;
        };
        let accept = derive_accept_key(key.as_bytes());
        conn.send(
            SWITCHING.replace("raw", &format!("websocket\r\nSec-WebSocket-Accept: {accept}")),
        );
        let mut socket = WebSocket::from_raw_socket(&mut *conn, Role::Server, None);
        while let Ok(message) = socket.read() {
            if (message.is_text() || message.is_binary()) && socket.send(message).is_err() {
                break;
            }
        }
        return;
    }
}

fn accept_upgrade(conn: &mut Conn) {
    conn.read_request().unwrap();
    conn.send(SWITCHING);
}

fn build_upgrade(client: &Client, url: &str) -> RequestBuilder {
    (client.get(url).header("connection", "keep-alive, Upgrade").header("upgrade", "websocket"))
        .header("sec-websocket-version", "13")
        .header("sec-websocket-key", generate_key())
}

#[track_caller]
fn open_stream(client: &Caller, server: &Server) -> Upgraded {
    client.send(build_upgrade(client, &server.url("/"))).unwrap().upgrade().unwrap()
}

fn wrap_websocket(stream: Upgraded) -> WebSocket<Upgraded> {
    WebSocket::from_raw_socket(stream, Role::Client, None)
}

#[track_caller]
fn assert_echo(socket: &mut WebSocket<Upgraded>, length: usize) {
    let message = Message::binary(payload(length));
    socket.send(message.clone()).unwrap();
    assert!(socket.read().unwrap() == message, "the echo of {length} bytes differs");
}

/// The part of a half-close that the server's protocol has.
fn close_output(conn: &mut Conn, has_tls: bool) {
    if has_tls {
        conn.close_notify();
    }
    conn.socket().shutdown(Shutdown::Write).unwrap();
}

fn start_plain_and_tls(script: fn(&mut Conn, bool)) -> [Server; 2] {
    [
        Port::reserve().serve(move |conn| script(conn, false)),
        Port::reserve().tls().serve(move |conn| script(conn, true)),
    ]
}

fn get_error_kind(error: io::Error) -> ErrorKind {
    error.downcast::<Error>().unwrap().kind()
}

/// Waits until `count` has stopped rising, and returns it.
fn wait_for_stall(count: &AtomicUsize) -> usize {
    let has_stalled = || {
        let before = count.load(SeqCst);
        thread::sleep(BRIEF);
        before > 0 && before == count.load(SeqCst)
    };
    assert!(poll_condition(TEST_TIMEOUT, has_stalled));
    count.load(SeqCst)
}

#[apply(e2e)]
fn websocket_messages_of_any_size_are_echoed(way: Way) {
    let client = way.client(builder());
    for server in plain_and_tls(serve_websocket) {
        let mut socket = wrap_websocket(open_stream(&client, &server));
        for length in [0, 1, 40_000, 3 << 20] {
            assert_echo(&mut socket, length);
        }
        socket.close(None).unwrap();
        assert_eq!(socket.read().unwrap(), Message::Close(None));
    }
    client.await_rest();
    assert_eq!(client.stats().total.available, 0);
}

#[apply(e2e)]
fn streamed_responses_and_the_tower_service_upgrade_on_any_executor() {
    async fn exchange_message(stream: Upgraded) {
        let mut socket =
            WebSocketStream::from_raw_socket(stream.compat(), Role::Client, None).await;
        let message = Message::binary(payload(2 << 20));
        socket.send(message.clone()).await.unwrap();
        assert!(socket.next().await.unwrap().unwrap() == message);
    }
    let (server, client) = (Server::start(serve_websocket), client(builder()));
    let url = server.url("/");
    let request = http::Request::try_from(build_upgrade(&client, &url).build().unwrap()).unwrap();
    tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(async {
        let mut response = Client::clone(&client).oneshot(request).await.unwrap();
        exchange_message(Upgraded::take_from(&mut response).unwrap()).await;
        failure(Upgraded::take_from(&mut response), ErrorKind::Usage);
    });
    let on_shard = client.spawn_on(0, move |local| async move {
        exchange_message(build_upgrade(&local, &url).stream().await.unwrap().upgrade().unwrap())
            .await;
    });
    on_shard.join().unwrap();
}

#[apply(e2e)]
fn an_upgrade_gets_http1_while_other_requests_keep_http2() {
    let server = Port::reserve().tls_with_http2().serve(serve_websocket);
    let client = client(builder());
    let mut first = wrap_websocket(open_stream(&client, &server));
    assert_eq!(server.accepted(), 1);
    let held = client.start_many(8, server.url("/hold"));
    server.gate().wait_for_arrivals(8);
    assert_eq!(server.accepted(), 2, "the cold requests share one dial");

    let mut second = wrap_websocket(open_stream(&client, &server));
    let refused = client.send(build_upgrade(&client, &server.url("/refused"))).unwrap();
    assert_eq!((refused.version(), refused.text()), (Version::HTTP_11, "/refused".into()));
    assert_echo(&mut first, 10);
    assert_echo(&mut second, 10);
    server.gate().open();
    for request in held.into_iter().chain([client.start_get(server.url("/later"))]) {
        assert_eq!(request.wait().unwrap().version(), Version::HTTP_2);
    }
    assert_eq!(server.accepted(), 4);
    wait_until(|| server.open(), 3);
}

#[apply(e2e)]
fn upgrades_and_http2_requests_share_the_limit_of_their_route() {
    let server = Port::reserve().tls_with_http2().serve(serve_websocket);
    let client = client(builder().max_per_route(2));
    let (first, second) = (client.occupy(&server), client.occupy(&server));
    let upgrades = [1, 2].map(|waiter_count| {
        let upgrade = client.start(build_upgrade(&client, &server.url("/")));
        client.await_pending(waiter_count);
        upgrade
    });
    // The first takes the permit of a stream, and the second that of the HTTP/2 connection.
    let mut sockets = Vec::new();
    for (request, upgrade) in [first, second].into_iter().zip(upgrades) {
        server.gate().admit(1);
        assert_eq!(request.wait().unwrap().version(), Version::HTTP_2);
        sockets.push(wrap_websocket(upgrade.wait().unwrap().upgrade().unwrap()));
    }
    sockets.iter_mut().for_each(|socket| assert_echo(socket, 10));
    let waiter = client.enqueue(server.url("/"));
    assert_eq!((client.stats().total.leased, server.peak()), (2, 2));
    sockets.pop();
    assert_eq!(waiter.wait().unwrap().version(), Version::HTTP_2);
}

#[apply(e2e)]
fn an_upgraded_connection_holds_its_lease_until_it_is_dropped() {
    let server = Server::start(serve_websocket);
    let client = client(builder().shards(2).max_total(1).idle_timeout(BRIEF).max_lifetime(BRIEF));
    let mut socket = wrap_websocket(open_stream(&client, &server));
    let on_shard = |shard| {
        let request = client.get(server.url("/next")).build().unwrap();
        client.spawn_on(shard, |local| async move { local.execute(request).await })
    };
    let waiters = [0, 1].map(on_shard);
    client.await_pending(2);
    client.close_idle(Duration::ZERO);
    thread::sleep(2 * BRIEF);
    assert_echo(&mut socket, 10);
    let pool = client.stats().total;
    assert_eq!((pool.leased, pool.available, pool.pending), (1, 0, 2));

    drop(socket);
    for waiter in waiters {
        assert_eq!(waiter.join().unwrap().unwrap().text(), "/next");
    }
    assert!(server.requests()[1..].iter().all(|request| request.connection > 0));
    assert_eq!(client.stats().counters.failed, 0);
}

#[apply(e2e)]
fn dropping_the_response_closes_the_connection(way: Way) {
    let (server, client) = (Server::start(serve_websocket), way.client(builder()));
    let response = client.send(build_upgrade(&client, &server.url("/"))).unwrap();
    assert_eq!((response.status().as_u16(), response.body()), (101, &[][..]));
    assert_eq!((client.stats().total.leased, server.open()), (1, 1));
    drop(response);
    wait_until(|| server.open(), 0);
    wait_until(|| client.stats().counters.closes(CloseReason::NoKeepAlive), 1);
}

#[apply(e2e)]
fn a_refused_upgrade_is_an_ordinary_response(way: Way) {
    let server = Server::replying("HTTP/1.1 403 Forbidden\r\nContent-Length: 2\r\n\r\nno");
    let client = way.client(builder());
    for _ in 0..2 {
        let response = client.send(build_upgrade(&client, &server.url("/"))).unwrap();
        assert_eq!(response.body(), b"no");
        assert_eq!(failure(response.upgrade(), ErrorKind::Status).status().unwrap(), 403);
    }
    assert_eq!(server.accepted(), 1);
}

#[apply(e2e)]
fn a_101_needs_both_headers_in_the_request() {
    let (server, client) = (Server::replying(SWITCHING), client(builder()));
    for (name, value) in [("upgrade", "raw"), ("connection", "upgrade")] {
        let result = client.send(client.get(server.url("/")).header(name, value));
        assert_names(&failure(result, ErrorKind::Protocol), "101");
    }
}

#[apply(e2e)]
fn bytes_that_arrive_with_the_head_are_read_first() {
    let client = client(builder());
    for server in start_plain_and_tls(|conn, has_tls| {
        conn.read_request().unwrap();
        conn.send([SWITCHING.as_bytes(), b"\r\n", &payload(100_000)].concat());
        close_output(conn, has_tls);
    }) {
        let mut received = Vec::new();
        open_stream(&client, &server).read_to_end(&mut received).unwrap();
        assert!(received == [b"\r\n", &payload(100_000)[..]].concat());
    }
}

#[apply(e2e)]
fn a_request_body_precedes_the_new_protocol_after_an_early_101() {
    let server = Port::reserve().small_buffers().serve(|conn| {
        let head = conn.read_head().unwrap();
        conn.send(SWITCHING);
        conn.wait_at_gate();
        assert!(conn.read_body(&head).unwrap() == payload(LARGE / 4));
        let rest = io::read_to_string(&mut *conn).unwrap();
        conn.send(rest);
    });
    let client = client(builder());
    let request = build_upgrade(&client, &server.url("/")).body(payload(LARGE / 4));
    let mut stream = client.send(request).unwrap().upgrade().unwrap();
    stream.write_all(b"after").unwrap();
    server.gate().open();
    stream.shutdown_write().unwrap();
    assert_eq!(io::read_to_string(stream).unwrap(), "after");
}

#[apply(e2e)]
fn the_server_can_answer_after_the_client_has_half_closed() {
    let client = client(builder());
    for server in start_plain_and_tls(|conn, has_tls| {
        accept_upgrade(conn);
        let length = io::copy(conn, &mut io::sink()).unwrap();
        conn.send(length.to_string());
        close_output(conn, has_tls);
    }) {
        let mut stream = open_stream(&client, &server);
        stream.write_all(&payload(3_000_000)).unwrap();
        stream.shutdown_write().unwrap();
        assert_eq!(stream.write(b"x").unwrap_err().kind(), io::ErrorKind::BrokenPipe);
        assert_eq!(io::read_to_string(stream).unwrap(), "3000000");
    }
}

#[apply(e2e)]
fn the_client_can_write_after_the_server_has_half_closed() {
    let client = client(builder());
    for server in start_plain_and_tls(|conn, has_tls| {
        accept_upgrade(conn);
        close_output(conn, has_tls);
        assert_eq!(io::read_to_string(&mut *conn).unwrap(), "still open");
        conn.wait_at_gate();
    }) {
        let mut stream = open_stream(&client, &server);
        assert_eq!(stream.read(&mut [0]).unwrap(), 0);
        client.await_sleep();
        stream.write_all(b"still open").unwrap();
        stream.shutdown_write().unwrap();
        server.gate().wait_for_arrivals(1);
        assert_eq!(client.stats().total.leased, 1);
        drop(stream);
        client.await_rest();
    }
}

#[apply(e2e)]
fn a_slow_reader_stops_the_echo_and_then_the_writer() {
    let client = client(builder());
    for server in plain_and_tls(|conn| {
        accept_upgrade(conn);
        let mut buffer = vec![0; 64 << 10];
        while let Ok(length @ 1..) = conn.read(&mut buffer) {
            conn.send(&buffer[..length]);
        }
    }) {
        let stream = open_stream(&client, &server);
        let (sent, sent_count) = (payload(4 * LARGE), AtomicUsize::new(0));
        thread::scope(|scope| {
            scope.spawn(|| {
                for piece in sent.chunks(100_000) {
                    (&stream).write_all(piece).unwrap();
                    sent_count.fetch_add(piece.len(), SeqCst);
                }
            });
            let stalled_count = wait_for_stall(&sent_count);
            let mut received = vec![0; sent.len()];
            (&stream).read_exact(&mut received).unwrap();
            assert!(stalled_count < sent.len(), "the writer met no backpressure");
            assert!(received == sent);
        });
    }
}

#[apply(e2e)]
fn bytes_that_were_not_flushed_are_sent_after_a_drop() {
    let server = Port::reserve().small_buffers().serve(|conn| {
        accept_upgrade(conn);
        let mut received = Vec::new();
        conn.read_to_end(&mut received).unwrap();
        assert!(received == payload(LARGE / 4));
        conn.wait_at_gate();
    });
    let client = client(builder());
    open_stream(&client, &server).write_all(&payload(LARGE / 4)).unwrap();
    server.gate().wait_for_arrivals(1);
}

#[apply(e2e)]
fn a_dropped_stream_is_reset_if_the_server_never_reads() {
    let server = Port::reserve().small_buffers().serve(|conn| {
        accept_upgrade(conn);
        conn.wait_at_gate();
    });
    let client = client(builder());
    let mut stream = open_stream(&client, &server);
    let mut is_full = || {
        thread::sleep(BRIEF);
        let (piece, mut writer) = (payload(LARGE), &mut stream);
        let write = futures_lite::AsyncWriteExt::write_all(&mut writer, &piece);
        block_on(poll_once(write)).is_none()
    };
    // Each call adds at least a pipe's worth, until the kernel's buffer is full too.
    assert!((0..16).all(|_| is_full()));
    drop(stream);
    wait_until(|| server.open(), 0);
    wait_until(|| client.stats().counters.closes(CloseReason::Timeout), 1);
}

#[apply(e2e)]
fn a_reset_fails_both_directions_and_frees_the_lease() {
    let server = Server::start(|conn| {
        accept_upgrade(conn);
        conn.wait_at_gate();
        conn.reset_on_close();
    });
    let client = client(builder());
    let mut stream = open_stream(&client, &server);
    server.gate().open();
    assert_eq!(stream.read(&mut [0]).unwrap_err().kind(), io::ErrorKind::ConnectionReset);
    assert_eq!(get_error_kind(stream.write(b"x").unwrap_err()), ErrorKind::Io);
    client.await_rest();
}

#[apply(e2e)]
fn a_writer_fails_after_the_server_has_closed() {
    let (server, client) = (Server::start(accept_upgrade), client(builder()));
    let mut stream = open_stream(&client, &server);
    assert_eq!(stream.read(&mut [0]).unwrap(), 0);
    assert_eq!(get_error_kind(stream.write_all(&payload(LARGE)).unwrap_err()), ErrorKind::Io);
}

#[apply(e2e)]
fn tls_that_ends_without_close_notify_is_an_error() {
    let (server, client) = (Port::reserve().tls().serve(accept_upgrade), client(builder()));
    let error = open_stream(&client, &server).read(&mut [0]).unwrap_err();
    assert_eq!(error.kind(), io::ErrorKind::UnexpectedEof);
}

#[apply(e2e)]
fn timeout_ends_with_the_handshake_and_a_set_read_timeout_does_not() {
    let (server, client) = (Server::start(serve_websocket), client(builder()));
    let (url, timeout) = (server.url("/"), Duration::from_secs(2));
    let open = |request| client.send(request).unwrap().upgrade().unwrap();
    let mut quiet = wrap_websocket(open(build_upgrade(&client, &url).timeout(timeout)));
    let mut timed = open(build_upgrade(&client, &url).read_timeout(timeout));
    assert_eq!(timed.read(&mut [0]).unwrap_err().kind(), io::ErrorKind::TimedOut);
    assert_echo(&mut quiet, 10);
}

#[apply(e2e)]
fn a_shutdown_ends_the_stream_at_its_deadline() {
    let (server, client) = (Server::start(serve_websocket), client(builder()));
    let stream = open_stream(&client, &server);
    thread::scope(|scope| {
        let reader = scope.spawn(|| (&stream).read(&mut [0]).unwrap_err());
        assert_eq!(client.shutdown(BRIEF).cut_off, 1);
        assert_eq!(get_error_kind(reader.join().unwrap()), ErrorKind::Shutdown);
    });
    assert_eq!(get_error_kind((&stream).write(b"x").unwrap_err()), ErrorKind::Shutdown);
    wait_until(|| server.open(), 0);
}

#[apply(e2e)]
fn an_upgrade_is_tunnelled_through_a_proxy() {
    let (http, socks) = (Tinyproxy::start(""), Microsocks::start(&[]));
    let socks_url = socks.as_ref().map(|socks| format!("socks5://{}", socks.addr()));
    for proxy_url in http.iter().map(Tinyproxy::url).chain(socks_url) {
        let client = client(builder().proxy(Proxy::all(&proxy_url).unwrap()));
        for server in plain_and_tls(serve_websocket) {
            assert_eq!(client.text(server.url("/plain")), "/plain");
            assert_echo(&mut wrap_websocket(open_stream(&client, &server)), 100_000);
        }
    }
}
