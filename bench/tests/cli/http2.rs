//! HTTP/2 in `load`, `report`, `send` and `serve`.

use std::convert::Infallible;
use std::sync::{Arc, Mutex};

use hyper::server::conn::http2;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use ringfetch_tests::Port;
use tokio::sync::{oneshot, watch};

use crate::serve::serve;
use crate::support::{TempDir, load, number, origin, outcomes, run_outside};

/// A cleartext HTTP/2 server that answers no request until `held_count` have arrived.
struct HoldingServer {
    url: String,
    /// For each connection, how many of the held requests it carried.
    held_by_connection: Arc<Mutex<Vec<usize>>>,
    _stop: oneshot::Sender<()>,
}

impl HoldingServer {
    fn start(held_count: usize, stream_limit: u32) -> Self {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        let url = format!("http://{}/", listener.local_addr().unwrap());
        let held_by_connection = Arc::new(Mutex::new(Vec::new()));
        let (counts, (_stop, stopped)) = (held_by_connection.clone(), oneshot::channel());
        let accept = async move {
            let listener = tokio::net::TcpListener::from_std(listener).unwrap();
            let arrived_count = watch::Sender::new(0);
            for index in 0..=usize::MAX {
                let (socket, _) = listener.accept().await.unwrap();
                socket.set_nodelay(true).unwrap();
                counts.lock().unwrap().push(0);
                let (counts, arrived_count) = (counts.clone(), arrived_count.clone());
                let service = service_fn(move |_| {
                    arrived_count.send_modify(|count| {
                        counts.lock().unwrap()[index] += usize::from(*count < held_count);
                        *count += 1;
                    });
                    let mut arrivals = arrived_count.subscribe();
                    async move {
                        arrivals.wait_for(|&count| count >= held_count).await.unwrap();
                        Ok::<_, Infallible>(http::Response::new(String::new()))
                    }
                });
                let mut builder = http2::Builder::new(TokioExecutor::new());
                builder.max_concurrent_streams(stream_limit);
                tokio::spawn(builder.serve_connection(TokioIo::new(socket), service));
            }
        };
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        runtime.spawn(accept);
        std::thread::spawn(move || runtime.block_on(stopped));
        Self { url, held_by_connection, _stop }
    }
}

#[test]
fn load_has_exactly_the_given_connections_and_streams() {
    // 250 is above the limit that is assumed before the server's SETTINGS arrive.
    for (shard_count, connection_count, stream_count) in [(1, 1, 1), (2, 3, 10), (4, 2, 250)] {
        for pace in ["", "-R 2k", "-R 2k --arrivals poisson"] {
            let in_flight_count = connection_count * stream_count;
            let server = HoldingServer::start(in_flight_count, 1000);
            let flags = format!(
                "--http2 -t{shard_count} -c{connection_count} --streams {stream_count} {pace}"
            );
            let report = load(&format!("{flags} -n {} {}", 2 * in_flight_count, server.url));
            assert_eq!(outcomes(&report), [("ok", 2 * in_flight_count as u64)], "{flags}");
            let counts = server.held_by_connection.lock().unwrap();
            assert_eq!(*counts, vec![stream_count; connection_count], "{flags}");
        }
    }
}

#[test]
fn a_light_load_and_a_sweep_use_every_connection() {
    for flags in ["-n 5", "-R 100 -n 20", "--sweep 50..100 --objective p99<9s -d 200ms"] {
        let (origin, temp_dir) = (origin(), TempDir::new());
        let line = format!("load --http2 -t2 -c5 --streams 8 {flags} --json r.json");
        temp_dir.run(&format!("{line} {}", origin.url("/")));
        let used_count = number(&temp_dir.json("r.json"), "/generators/0/connections/used");
        assert_eq!((origin.connections(), used_count), (5, 5), "{flags}");
    }
}

#[test]
fn a_server_that_allows_fewer_streams_fails_the_run() {
    for (limit, flags) in [(4, "--streams 5 -n 5"), (100, "--streams 200 -R 10 -d 100s")] {
        let server = HoldingServer::start(0, limit);
        TempDir::new()
            .run(&format!("load --http2 -c1 {flags} {}", server.url))
            .fails(1, &format!("the server allows {limit} streams"));
    }
}

#[test]
fn required_http2_does_not_fall_back_to_http1() {
    for (port, send_code) in [(Port::reserve(), 16), (Port::reserve().tls(), 35)] {
        let server = port.serve(|conn| {
            conn.send("HTTP/1.1 400 Bad Request\r\nContent-Length: 0\r\n\r\n");
            conn.wait_at_gate();
        });
        for (command, code) in
            [("load --http2 -n 5", 1), ("send --http2-prior-knowledge", send_code)]
        {
            TempDir::new().run(&format!("{command} -k {}", server.url("/"))).fails(code, "HTTP/2");
        }
    }
}

#[test]
fn flags_that_contradict_streams_are_refused() {
    for flags in [
        "--streams 2",
        "--http2 --streams 0",
        "--http2 --streams 2 --new-connection",
        "--http2 -c 1m --streams 1m",
        "--http2 --concurrency 2",
    ] {
        TempDir::new().run(&format!("load {flags} {}", Port::reserve().url("/"))).fails(2, "--");
    }
}

#[test]
fn new_connection_gives_each_http2_request_a_connection() {
    let origin = origin();
    let report = load(&format!("--http2 --new-connection -c2 -n 20 {}", origin.url("/")));
    assert_eq!((outcomes(&report), origin.connections()), (vec![("ok", 20)], 20));
}

#[test]
fn reports_name_the_protocol() {
    let temp_dir = TempDir::new();
    let (_server, url) = serve(&temp_dir, "--tls");
    for (name, flags, protocol, stream_count) in
        [("one", "", "HTTP/1.1", 1), ("two", "--http2 --streams 3", "HTTP/2", 3)]
    {
        let line = format!("load -k -c2 -n 12 {flags} --json {name}.json --html page.html {url}");
        let shown = temp_dir.run(&line).succeeds();
        assert!(shown.contains("12 ok") && shown.contains(protocol), "{shown}");
        assert!(temp_dir.text("page.html").contains(protocol));
        let settings = &temp_dir.json(&format!("{name}.json"))["generators"][0]["settings"];
        assert_eq!(settings["protocol"], protocol);
        assert_eq!(settings["streams"], stream_count);
    }
    let compared = temp_dir.run("report one.json two.json").succeeds();
    let lines: Vec<_> = compared.lines().filter(|line| line.contains(": GET ")).collect();
    assert!(lines[0].contains("HTTP/1.1") && lines[1].contains("HTTP/2"), "{compared}");
    assert!(lines[1].contains("2 connections of 3 streams"), "{compared}");
    temp_dir.run("report one.json two.json --json all.json").fails(2, "different protocols");
    let merged = temp_dir.run("report --merge one.json two.json").succeeds();
    assert!(merged.contains("HTTP/1.1 and HTTP/2"), "{merged}");

    temp_dir.write("old.json", include_str!("version-1.json"));
    assert!(temp_dir.run("report old.json").succeeds().contains("HTTP/1.1"));
}

#[test]
fn send_chooses_the_version_that_curl_does() {
    let temp_dir = TempDir::new();
    let (plain, tls) = (serve(&temp_dir, ""), serve(&temp_dir, "--tls"));
    let http1_server = Port::reserve().tls().serve(|conn| conn.serve());
    let urls = [plain.1.clone(), tls.1.clone(), http1_server.url("/")];
    for (flags, versions) in [
        ("", &["HTTP/1.1", "HTTP/2", "HTTP/1.1"][..]),
        ("--http1.1", &["HTTP/1.1", "HTTP/1.1", "HTTP/1.1"]),
        ("--http2", &["HTTP/1.1", "HTTP/2", "HTTP/1.1"]),
        ("--http2-prior-knowledge", &["HTTP/2", "HTTP/2"]),
        ("--http2-prior-knowledge --http1.1", &["HTTP/1.1", "HTTP/1.1"]),
        ("--http1.1 --http2", &["HTTP/1.1", "HTTP/2"]),
    ] {
        for (url, version) in urls.iter().zip(versions) {
            let (arguments, expected) = (format!("-ksiv {flags} {url}"), format!("{version} 200"));
            let own = Some(temp_dir.run(&format!("send {arguments}")));
            let curl = run_outside(temp_dir.program("curl").args(arguments.split_whitespace()));
            for ran in [own, curl].into_iter().flatten() {
                assert!(ran.stderr.contains(&format!("< {expected}")), "{arguments}: {ran:#?}");
                assert!(ran.succeeds().starts_with(&expected), "{arguments}");
            }
        }
    }
}

#[test]
fn serve_sends_no_body_where_http2_allows_none() {
    let (origin, temp_dir) = (origin(), TempDir::new());
    for (flag, query, expected) in [
        ("-I", "size=300", "content-length: 300"),
        ("-i", "status=204", "HTTP/2 204"),
        ("-i", "status=304", "HTTP/2 304"),
    ] {
        let line = format!("send --http2-prior-knowledge {flag} {}?{query}", origin.url("/"));
        let shown = temp_dir.run(&line).succeeds();
        assert!(shown.contains(expected) && shown.ends_with("\r\n\r\n"), "{shown}");
    }
}
