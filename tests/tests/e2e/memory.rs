//! What long transfers and idle connections cost. The figures include the servers' share, since
//! those run in the test's process.

use std::io::{self, Read};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::support::bodies::*;
use crate::support::*;

/// A route's endpoints, latencies and overload detector. Each connection here has its own route.
const ROUTE_SIZE: usize = 5 << 9;

/// The length of each long transfer, which `RINGFETCH_TEST_STREAM_MIB` sets.
fn transfer_length() -> usize {
    let setting = std::env::var("RINGFETCH_TEST_STREAM_MIB");
    MIB * setting.map_or(select_size(32, 64), |mib| mib.parse().unwrap())
}

/// Reads `length` bytes, more slowly than loopback brings them.
fn read_slowly(mut source: impl Read, length: usize) {
    let mut piece = vec![0; MIB];
    for _ in 0..length / MIB {
        source.read_exact(&mut piece).unwrap();
        thread::sleep(Duration::from_millis(1));
    }
}

/// Runs `transfer` beside small requests on the same shard, and prints their median, 99th
/// percentile and longest time.
fn beside_neighbours(client: &Client, name: &str, transfer: impl FnOnce() + Send) {
    let neighbour = Server::replying(format!("{OK}Content-Length: 0\r\n\r\n"));
    let (start, mut times) = (Instant::now(), Vec::new());
    thread::scope(|scope| {
        let transfer = scope.spawn(transfer);
        while times.is_empty() || !transfer.is_finished() {
            let start = Instant::now();
            client.get(neighbour.url("/")).send_blocking().unwrap();
            times.push(start.elapsed());
            thread::sleep(Duration::from_millis(10));
        }
    });
    times.sort();
    let [p50, p99, max] = [50, 99, 100].map(|rank| times[(times.len() - 1) * rank / 100]);
    let (took, peak) = (start.elapsed(), process::read_status_value("VmHWM"));
    eprintln!("{name}: {took:.1?}, peak {peak} KiB; neighbours {p50:.1?} / {p99:.1?} / {max:.1?}");
}

#[apply(e2e_both_protocols)]
fn long_transfers_either_way_pass_in_under_12_mib_and_a_streams_window() {
    let length = transfer_length();
    let client = client(builder());
    for server in plain_and_tls(|conn| {
        while let Some(head) = conn.read_head() {
            match head.header("content-length") {
                None => respond_from(conn, transfer_length(), io::repeat(0)),
                Some(length) => {
                    read_slowly(&mut *conn, length.parse().unwrap());
                    conn.respond(length)
                }
            };
        }
    }) {
        let url = server.url("/");
        beside_neighbours(&client, &format!("download from {url}"), || {
            let mut body = client.get(&url).stream_blocking().unwrap().into_body();
            read_slowly(&mut body, length);
            assert_eq!(body.read(&mut [0]).unwrap(), 0);
        });
        let source = if url.starts_with("https") { Source::Reader } else { Source::Stream };
        beside_neighbours(&client, &format!("upload to {url}"), || {
            let body = source.of(io::repeat(0).take(length as u64)).with_length(length as u64);
            let response = client.post(&url).body(body).send_blocking().unwrap();
            assert_eq!(response.text(), length.to_string());
        });
    }
    // Without the pages of the test program, which are over 20 MiB and grow with its dependencies.
    let peak = (process::read_status_value("VmHWM") - process::read_status_value("RssFile")) << 10;
    let window_size = select_by_protocol(0, 16 * MIB);
    assert!(peak < 12 * MIB + window_size, "the peak was {peak} bytes");
}

/// The heap that stays in use for each of `count` connections that fetch `length` bytes and go
/// idle, while the caller keeps one header of each response.
fn cost_of_idle_connections(port: Port, count: usize, length: usize) -> usize {
    // The server keeps nothing but the sockets.
    let (sockets, body) = (Mutex::new(Vec::new()), payload(length));
    let server = port.serve(move |conn| {
        conn.read_request();
        sockets.lock().unwrap().push(conn.socket().try_clone().unwrap());
        conn.respond(&body);
    });
    let any_name = Tls::new().danger_accept_invalid_certs(true);
    let client = client(builder().tls(any_name).idle_timeout(Duration::MAX).max_total(count));
    let header_from = |host: usize| {
        let response = client.fetch(server.url_as(&format!("host{host}.test"), "/")).unwrap();
        assert_eq!(response.body().len(), length);
        response.headers()["content-length"].clone()
    };
    // The first fetch allocates the shard's own buffers.
    header_from(0);
    let before = process::heap_bytes();
    let kept: Vec<_> = (1..count).map(header_from).collect();
    wait_until(|| server.open(), 0);
    client.await_available(count);
    let each = (process::heap_bytes() - before) / kept.len();
    eprintln!("{each} bytes for each idle connection");
    each
}

#[apply(e2e)]
fn an_idle_connection_and_a_kept_header_pin_no_buffer() {
    let limit = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit }).unwrap();
    if limit.maximum.is_some_and(|descriptors| descriptors < 2_100) {
        return report_skip("it needs 2,100 descriptors");
    }
    let each = cost_of_idle_connections(Port::reserve(), 1_000, select_size(300_000, MIB));
    assert!(each < (4 << 10) + ROUTE_SIZE);
}

#[apply(e2e)]
fn an_idle_tls_connection_keeps_less_than_one_record() {
    let each = cost_of_idle_connections(Port::reserve().tls(), 200, 100_000);
    assert!(each < (16 << 10) + ROUTE_SIZE);
}
