//! `load` in a closed loop: what it sends, what it counts, and how it ends.

use std::time::{Duration, Instant};

use ringfetch_tests::{Port, Server, TEST_TIMEOUT, wait_until};
use rustix::process::Signal;
use serde_json::json;

use crate::support::{TempDir, load, number, origin, outcomes, run};

#[test]
fn the_drill_serves_six_and_refuses_forty_four_over_one_connection() {
    for shards in [1, 2, 8] {
        let origin = origin();
        let report = load(&format!(
            "-t{shards} -c1 --concurrency 50 -n 50 --max-waiters 5 {}",
            origin.url("/?delay=400ms")
        ));
        assert_eq!(outcomes(&report), [("ok", 6), ("rejected", 44)], "{shards} shards");
        assert_eq!(origin.connections(), 1);
        assert_eq!([number(&report, "/ok_us/count"), number(&report, "/failed_us/count")], [6, 44]);
        // The last one waited for five others, which is latency and not service.
        assert!(
            number(&report, "/latency_us/max") > number(&report, "/service_us/max") + 1_000_000,
            "{report:#}"
        );
    }
}

#[test]
fn fifteen_connections_on_eight_shards_are_fifteen() {
    let server = Server::standard();
    let running = TempDir::new();
    let running = running.start(&format!("load -t8 -c15 -n 600 --json - {}", server.url("/hold")));
    server.gate().wait_for_arrivals(15);
    server.gate().open();
    let report = running.finish().report();
    assert_eq!(
        (outcomes(&report), server.requests().len(), server.accepted()),
        (vec![("ok", 600)], 600, 15)
    );
    assert_eq!(report["generators"][0]["shards"].as_array().unwrap().len(), 8);
}

#[test]
fn every_request_of_a_mixed_run_is_counted_once_and_no_failure_flatters_latency() {
    let server = Server::start(|conn| {
        while let Some(request) = conn.read_request() {
            match request.target.as_str() {
                "/ok" => conn.respond("fine"),
                "/busy" => conn.send("HTTP/1.1 503 Busy\r\nContent-Length: 0\r\n\r\n"),
                "/reset" => return conn.reset_on_close(),
                _ => return conn.wait_for_close(),
            };
        }
    });
    let temp_dir = TempDir::new();
    temp_dir.write("targets", "/ok\n/busy\n/busy\n/reset\n/silent\n");
    for pace in ["", "-R 200"] {
        let line = format!(
            "load -c40 -n 40 {pace} --timeout 2s --targets targets --json - {}",
            server.url("/")
        );
        let report = temp_dir.run(&line).report();
        assert_eq!(
            outcomes(&report),
            [("ok", 8), ("bad_status", 16), ("timeout", 8), ("error", 8)],
            "{report:#}"
        );
        assert_eq!(report["statuses"], json!({ "200": 8, "503": 16 }));
        assert_eq!(
            [number(&report, "/errors/timeout/count"), number(&report, "/errors/io/count")],
            [8, 8]
        );
        assert_eq!([number(&report, "/ok_us/count"), number(&report, "/failed_us/count")], [8, 32]);
        assert!(number(&report, "/latency_us/p90") >= 1_990_000, "{report:#}");
    }
    assert_eq!(server.requests().len(), 80, "nothing is retried");
}

#[test]
fn at_its_duration_a_run_waits_for_what_is_in_flight() {
    let origin = origin();
    let report = load(&format!("-c3 -d 700ms {}", origin.url("/?delay=1s")));
    assert_eq!(outcomes(&report), [("ok", 3)]);
    assert_eq!([&report["duration_s"], &report["rps"]], [0.7, 0.0]);
}

#[test]
fn ctrl_c_ends_the_run_and_still_writes_its_reports() {
    let (server, temp_dir) = (Server::standard(), TempDir::new());
    let mut running = temp_dir.start(&format!(
        "load -c4 -d 1h --timeout 1h --json r.json --html r.html {}",
        server.url("/hold")
    ));
    server.gate().admit(10);
    server.gate().wait_for_arrivals(14);
    running.signal(Signal::INT);
    let ran = running.finish().fails(130, "");
    assert!(
        ran.stdout.contains("interrupted") && temp_dir.text("r.html").contains("interrupted"),
        "{ran:#?}"
    );
    assert_eq!(outcomes(&temp_dir.json("r.json")), [("ok", 10), ("unfinished", 4)]);
    assert_eq!(number(&temp_dir.json("r.json"), "/latency_us/count"), 14);
}

#[test]
fn a_second_signal_ends_the_process_but_not_within_half_a_second_of_the_first() {
    let (server, temp_dir) = (Server::standard(), TempDir::new());
    // Nobody reads it, so saving the report never ends.
    run(temp_dir.program("mkfifo").arg("pipe")).succeeds();
    let line = format!("load -c1 -d 1h --json pipe {}", server.url("/hold"));
    let mut running = temp_dir.start(&line);
    server.gate().wait_for_arrivals(1);
    let started = Instant::now();
    running.signal(Signal::TERM);
    let has_ended = || {
        running.signal(Signal::TERM);
        running.child().try_wait().unwrap().map(|status| status.code())
    };
    wait_until(has_ended, Some(Some(130)));
    assert!(started.elapsed() > Duration::from_millis(500));
}

#[test]
fn ctrl_c_in_the_warm_up_leaves_the_old_report() {
    let (server, temp_dir) = (Server::standard(), TempDir::new());
    temp_dir.write("r.json", "old");
    let mut running =
        temp_dir.start(&format!("load -c1 --warmup 1h --json r.json {}", server.url("/hold")));
    server.gate().wait_for_arrivals(1);
    running.signal(Signal::INT);
    running.finish().fails(130, "before anything was measured");
    assert_eq!(temp_dir.text("r.json"), "old");
}

#[test]
fn a_request_that_cannot_be_sent_ends_the_run() {
    let server = Server::standard();
    let line = format!("load -d 1h -H Transfer-Encoding:gzip {}", server.url("/"));
    TempDir::new().run(&line).fails(1, "cannot send the request");
}

#[test]
fn compression_redirects_and_retries_happen_only_when_asked() {
    let offered = |flags: &str| {
        let server = Server::standard();
        load(&format!("-n 1 {flags} {}", server.url("/")));
        server.requests()[0].header("accept-encoding").map(str::to_owned)
    };
    assert!(offered("").is_none() && offered("--compressed").unwrap().contains("gzip"));
    assert_eq!([offered("--expect-body /"), offered("--chunk-timings")], [None, None]);
    assert_eq!(offered("--expect-body / -H Accept-Encoding:br").unwrap(), "br");

    let target = Server::standard();
    let location = format!("Location: {}\r\nContent-Length: 0", target.url("/"));
    let moved = Server::replying(format!("HTTP/1.1 302 Found\r\n{location}\r\n\r\n"));
    let report = load(&format!("-n 1 --location {}", moved.url("/")));
    assert_eq!(report["statuses"], json!({ "200": 1 }));

    let dies_at_reuse = Server::start(|conn| {
        conn.serve_one();
        conn.read_request();
    });
    let second = |flags| outcomes(&load(&format!("-c1 -n 2 {flags} {}", dies_at_reuse.url("/"))));
    assert_eq!([second(""), second("--retry")], [vec![("ok", 1), ("error", 1)], vec![("ok", 2)]]);
}

#[test]
fn an_unreachable_target_fails_at_once() {
    let (closed, untrusted) =
        (Port::reserve(), Port::reserve().tls().serve(|conn| conn.wait_for_close()));
    for (arguments, cause) in [
        (closed.url("/"), "refused"),
        (format!("-R 10 {}", closed.url("/")), "refused"),
        (format!("-c1 {}", untrusted.url("/")), "certificate"),
    ] {
        let started = Instant::now();
        let ran = TempDir::new().run(&format!("load -d 1h {arguments}")).fails(1, "cannot reach");
        assert!(ran.stderr.contains(cause) && started.elapsed() < TEST_TIMEOUT, "{ran:#?}");
    }
    assert_eq!(untrusted.accepted(), 1, "the first dial is the only one");
}

#[test]
fn one_failed_first_dial_beside_a_slower_one_that_succeeds_is_only_an_error() {
    let server = Port::reserve().tls().serve(|conn| {
        conn.wait_at_gate();
        if conn.index() == 1 {
            std::thread::sleep(Duration::from_millis(100));
            conn.serve();
        }
    });
    let temp_dir = TempDir::new();
    let running = temp_dir.start(&format!("load -k -c2 -n 2 --json - {}", server.url("/")));
    server.gate().wait_for_arrivals(2);
    server.gate().open();
    assert_eq!(outcomes(&running.finish().report()), [("ok", 1), ("error", 1)]);
}

#[test]
fn a_server_that_dies_in_mid_run_is_reported_and_not_called_unreachable() {
    let (server, temp_dir) = (Server::standard(), TempDir::new());
    let running = temp_dir.start(&format!("load -c1 -n 20 --json - {}", server.url("/hold")));
    server.gate().admit(5);
    server.gate().wait_for_arrivals(6);
    drop(server);
    assert_eq!(outcomes(&running.finish().report()), [("ok", 5), ("error", 15)]);
}

#[test]
fn warm_up_is_sent_and_not_counted() {
    let server = Server::standard();
    let report = load(&format!("-c2 -n 10 --warmup 700ms {}", server.url("/")));
    assert_eq!((outcomes(&report), server.accepted()), (vec![("ok", 10)], 2));
    assert!(server.requests().len() > 10);
}

#[test]
fn each_phase_continues_through_the_targets_where_the_last_one_stopped() {
    for phases in [
        "-R 100 --warmup 200ms -d 200ms",
        "--warmup 200ms -n 30",
        "--sweep 50..100 --objective p99<1m -d 100ms",
    ] {
        let server = Server::start(|conn| {
            // At most 200 requests a second on each connection, so the file is long enough.
            while conn.serve_one() {
                std::thread::sleep(Duration::from_millis(5));
            }
        });
        let temp_dir = TempDir::new();
        temp_dir.write("ids", (0..400).map(|id| format!("/{id:03}\n")).collect::<String>());
        temp_dir.run(&format!("load -t2 -c3 {phases} --targets ids {}", server.url("/")));
        let mut sent = server.targets();
        sent.sort();
        let expected: Vec<_> = (0..sent.len()).map(|id| format!("/{id:03}")).collect();
        assert!(sent.len() > 4 && sent == expected, "{phases}: {sent:?}");
    }
}

#[test]
fn a_flag_that_only_starts_like_help_or_version_is_a_usage_error() {
    let (server, temp_dir) = (Server::standard(), TempDir::new());
    for line in [
        "load -host x URL",
        "load -h2 URL",
        "load URL -h2",
        "load -h Host:x URL",
        "send -http2 URL",
    ] {
        temp_dir.run(&line.replace("URL", &server.url("/"))).fails(2, "a header is -H");
    }
    for line in ["load -Version URL", "load -V URL", "load URL -V"] {
        temp_dir.run(&line.replace("URL", &server.url("/"))).fails(2, "no other arguments");
    }
    assert_eq!(server.accepted(), 0);
    for line in ["-h", "load -h", "load -c1 -h", "load --help -c1", "help load"] {
        assert!(temp_dir.run(line).succeeds().contains("Usage:"), "{line}");
    }
    assert!(temp_dir.run("--version").succeeds().contains(env!("CARGO_PKG_VERSION")));
}

#[test]
fn a_new_connection_for_every_request_shows_in_the_phases() {
    let server = Server::standard();
    let report = load(&format!("-c2 -n 30 --new-connection --timings {}", server.url("/")));
    assert_eq!(outcomes(&report), [("ok", 30)]);
    wait_until(|| server.accepted(), 30);
    let connect = &report["phases_us"][2];
    assert!(
        connect["phase"] == "connect" && connect["count"] == 30 && number(connect, "/max_ns") > 0,
        "{connect}"
    );
}

#[test]
fn a_body_past_the_buffering_limit_is_counted_and_discarded() {
    let origin = origin();
    let report = load(&format!("-c1 -n 1 --timeout 2m {}", origin.url("/?size=200MiB")));
    assert_eq!(outcomes(&report), [("ok", 1)]);
    assert!((200 << 20..(200 << 20) + 1000).contains(&number(&report, "/bytes_received")));
    assert!(number(&report, "/generators/0/peak_memory_bytes") < 100 << 20);
}

#[test]
fn the_flags_of_wrk_and_wrk2_are_accepted() {
    let (server, temp_dir) = (Server::standard(), TempDir::new());
    for flags in [
        "-t2 -c4 -d1s --latency --timeout 2s",
        "--threads 2 --connections 4 --duration 1 -T2 -L",
        "-t2 -c4 -d1s -R0.1k --latency -U",
        "--threads=1 --connections=4 --duration=1s --rate=100 --latency --u_latency -B",
    ] {
        let shown = run(temp_dir
            .ringfetch(&format!("load {flags} {}", server.url("/")))
            .args(["-H", "Host: wrk.test"]))
        .succeeds();
        assert!(shown.contains("Requests/sec:") && shown.contains("99.999%"), "{shown}");
    }
    assert!(server.requests().iter().all(|request| request.header("host") == Some("wrk.test")));
    assert!(temp_dir.run("load -V").succeeds().contains(env!("CARGO_PKG_VERSION")));
    temp_dir.run(&format!("load -s post.lua {}", server.url("/"))).fails(2, "--targets");
}

#[test]
fn bad_flags_are_named_before_anything_is_sent() {
    let (server, temp_dir) = (Server::standard(), TempDir::new());
    for (flags, code, cause) in [
        ("-c0", 2, "--connections"),
        ("-c 5M", 2, "at most"),
        ("-d soon", 2, "--duration"),
        ("-R 0", 2, "--rate"),
        ("--arrivals poisson", 2, "--rate"),
        ("--sweep 5..1 --objective p99<1s", 2, "lower"),
        ("--fail-if p99", 2, "quotes"),
        ("--json same --html same", 2, "two reports"),
        ("--cores 8000", 1, "8000"),
        ("--start-at 1000", 1, "passed"),
        ("--body @absent", 1, "cannot read absent"),
        ("--json absent/r.json", 1, "cannot write absent/r.json"),
        ("--html .", 1, "directory"),
    ] {
        temp_dir.run(&format!("load {flags} {}", server.url("/"))).fails(code, cause);
    }
    assert_eq!((server.accepted(), temp_dir.0.path().read_dir().unwrap().count()), (0, 0));
}

#[test]
fn thresholds_set_the_exit_status() {
    let (origin, temp_dir) = (origin(), TempDir::new());
    let judge = |conditions: &str, query: &str| {
        temp_dir.run(&format!("load -n 4 {conditions} {}", origin.url(query)))
    };
    judge("--fail-if p99>1h --fail-if errors>0 --fail-if rps<0.001", "/").succeeds();
    judge("--fail-if p99>5ms --json r.json", "/?delay=20ms").fails(1, "p99>5ms");
    assert_eq!(outcomes(&temp_dir.json("r.json")), [("ok", 4)]);
    judge("--fail-if errors>=100%", "/?status=500").fails(1, "4 (100.00%)");
    judge("--fail-if p99>1h", "/?status=500").fails(1, "no request succeeded");
    judge("--fail-if lag.p99>1h", "/").fails(1, "no such sample");
    temp_dir.write("targets", "/\n/?delay=1h\n");
    judge("--fail-if p99>1m --timeout 2s --targets targets", "/").fails(1, "as 2 timed out");
}
