//! `load -R`. The bounds here hold however slow the machine is: a delay only adds to latency.

use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use ringfetch_tests::{Port, Server, wait_until};
use rustix::process::Signal;

use crate::support::{TempDir, load, number, origin, outcomes};

#[test]
fn a_frozen_server_shows_in_latency_and_not_in_service_time() {
    let server = Server::start(|conn| {
        for count in 0.. {
            if conn.read_request().is_none() {
                return;
            }
            if count == 20 {
                std::thread::sleep(Duration::from_secs(1));
            }
            conn.respond("");
        }
    });
    let report = load(&format!("-c1 -R 200 -n 400 {}", server.url("/")));
    assert_eq!((outcomes(&report), server.requests().len()), (vec![("ok", 400)], 400));
    assert_eq!(
        [number(&report, "/latency_us/count"), number(&report, "/service_us/count")],
        [400, 400]
    );
    // The freeze holds up 200 requests, by 1000 ms down to nothing, and only one of them was sent.
    assert!(
        number(&report, "/latency_us/p99") >= 975_000
            && number(&report, "/latency_us/p90") >= 795_000,
        "{report:#}"
    );
    assert!(
        number(&report, "/service_us/p99") < 500_000
            && number(&report, "/service_us/max") >= 999_000,
        "{report:#}"
    );
    assert!(number(&report, "/backlogged") >= 199);
    // The frozen request was due 100 ms into the run.
    assert!(
        number(&report, "/latency_us/max") as f64
            <= report["duration_s"].as_f64().unwrap() * 1e6 - 100_000.0
    );
}

#[test]
fn a_server_that_falls_behind_is_not_credited_with_the_schedules_rate() {
    let turn = Mutex::new(());
    let server = Server::start(move |conn| {
        while conn.read_request().is_some() {
            let _alone = turn.lock().unwrap();
            std::thread::sleep(Duration::from_millis(50));
            conn.respond("");
        }
    });
    let report = load(&format!("-t1 -c60 -R 200 -d 300ms {}", server.url("/")));
    assert!(report["rps"].as_f64().unwrap() < 100.0, "{report:#}");
}

#[test]
fn many_connections_and_shards_keep_one_even_schedule() {
    let arrivals = Arc::new(Mutex::new(Vec::new()));
    let record = arrivals.clone();
    let server = Server::start(move |conn| {
        while conn.read_request().is_some() {
            record.lock().unwrap().push(SystemTime::now());
            conn.respond("");
        }
    });
    let report = load(&format!("-t8 -c50 -R 5 -d 2s {}", server.url("/")));
    assert_eq!((outcomes(&report), &report["rps"]), (vec![("ok", 10)], &5.0.into()));
    wait_until(|| server.accepted(), 50);
    // Each arrival lies between its place in the schedule and the longest latency after that.
    let start = report["started_unix_s"].as_f64().unwrap();
    let slack = number(&report, "/latency_us/max") as f64 / 1e6;
    let mut arrivals = arrivals.lock().unwrap();
    arrivals.sort();
    for (place, arrival) in arrivals.iter().enumerate() {
        let late =
            arrival.duration_since(UNIX_EPOCH).unwrap().as_secs_f64() - start - place as f64 / 5.0;
        assert!(
            (-0.02..slack + 0.02).contains(&late),
            "request {place} came {late} s after its time"
        );
    }
}

#[test]
fn a_hung_server_leaves_a_backlog_that_counts_against_it_and_takes_no_memory() {
    let server = Server::standard();
    let report = load(&format!("-c2 -R 100M -d 1s --timeout 1500ms {}", server.url("/hold")));
    assert_eq!(outcomes(&report), [("timeout", 2), ("unfinished", 99_999_998)]);
    assert!((985_000..995_000).contains(&number(&report, "/unfinished_us/p99")), "{report:#}");
    assert!(number(&report, "/generators/0/peak_memory_bytes") < 100 << 20);
}

#[test]
fn a_stalled_generator_says_that_it_was_the_limit() {
    let (server, temp_dir) = (Server::standard(), TempDir::new());
    let mut running = temp_dir.start(&format!("load -t1 -c100 -R 20 -n 60 {}", server.url("/")));
    wait_until(|| server.requests().is_empty(), false);
    running.signal(Signal::STOP);
    std::thread::sleep(Duration::from_millis(1500));
    running.signal(Signal::CONT);
    let shown = running.finish().succeeds();
    assert!(
        shown.contains("60 ok")
            && shown.contains("The generator, and not the server, was the limit"),
        "{shown}"
    );
}

#[test]
fn poisson_arrivals_and_busy_polling_send_every_request() {
    let origin = origin();
    let report = load(&format!(
        "-c8 -R 500 -n 200 --arrivals poisson --busy-poll 100us {}",
        origin.url("/")
    ));
    assert_eq!(outcomes(&report), [("ok", 200)]);
    assert_eq!(number(&report, "/lag_us/count") + number(&report, "/backlogged"), 200);
    assert_eq!(report["generators"][0]["settings"]["arrivals"], "poisson");
}

#[test]
fn a_sweep_stops_below_the_servers_capacity_and_draws_its_curve() {
    let (origin, temp_dir) = (origin(), TempDir::new());
    // One connection to this handler serves 50 requests a second at most.
    let url = origin.url("/?delay=20ms");
    let sweep =
        format!("load -c1 -d 300ms --json r.json --html r.html {url} --sweep 1..100k --objective");
    let shown = temp_dir.run(&format!("{sweep} p99<10s")).succeeds();
    let report = temp_dir.json("r.json");
    let best = report["sweep"]["best_rate"].as_f64().unwrap();
    assert!(
        (1.0..60.0).contains(&best) && report["generators"][0]["settings"]["rate"] == best,
        "{shown}"
    );
    assert!(
        shown.contains("missed")
            && shown.contains("#")
            && temp_dir.text("r.html").contains("Latency by rate"),
        "{shown}"
    );

    // On a loaded machine, a run may rightly blame the generator's own lag instead.
    let blames_server = || {
        let ran = temp_dir.run(&format!("{sweep} p99<10ms")).fails(1, "");
        ran.stdout.contains("No rate met p99<10ms")
    };
    wait_until(blames_server, true);
}

#[test]
fn a_server_that_keeps_up_has_the_rate_asked_for_however_the_schedule_ends() {
    let origin = origin();
    for (length, delay) in [("-n 2", "1s"), ("-d 75ms", "0s")] {
        let url = origin.url(&format!("/?delay={delay}"));
        let report = load(&format!("-t1 -c2 -R 20 {length} {url}"));
        assert_eq!((outcomes(&report), report["rps"].as_f64()), (vec![("ok", 2)], Some(20.0)));
    }
}

#[test]
fn a_backlog_behind_a_hung_server_passes_no_threshold() {
    let server = Server::standard();
    server.gate().admit(1);
    let line = format!("load -c1 -R 5k -d 200ms --timeout 1s {}", server.url("/hold"));
    TempDir::new().run(&format!("{line} --fail-if p99>1h")).fails(1, "did not finish");
}

#[test]
fn a_backlog_that_outlasts_a_counted_schedule_lowers_the_rate() {
    let origin = origin();
    let report = load(&format!("-c1 -R 1k -n 4 {}", origin.url("/?delay=100ms")));
    assert!(report["rps"].as_f64().unwrap() <= 10.0, "{report:#}");
}

#[test]
fn dials_that_fail_slowly_end_an_open_loop_although_new_ones_keep_starting() {
    let server = Port::reserve().tls().serve(|_| std::thread::sleep(Duration::from_millis(200)));
    let line = format!("load -c 800 -R 20 -d 1h --new-connection {}", server.url("/"));
    TempDir::new().run(&line).fails(1, "cannot reach");
    assert!(server.accepted() < 400);
}
