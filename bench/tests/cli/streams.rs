//! `--chunk-timings`, and conditions on phases.

use std::time::Duration;

use ringfetch_tests::Server;

use crate::support::{TempDir, load, number, origin, outcomes};

const HEAD: &str = "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n";

#[test]
fn the_first_chunk_is_timed_apart_from_the_head_and_the_gaps() {
    let server = Server::start(|conn| {
        conn.read_request();
        conn.send(HEAD);
        for (delay_ms, chunk) in [(300, "2\r\ndo\r\n"), (1500, "2\r\nne\r\n0\r\n\r\n")] {
            std::thread::sleep(Duration::from_millis(delay_ms));
            conn.send(chunk);
        }
    });
    let temp_dir = TempDir::new();
    let flags =
        "-n 1 --chunk-timings --expect-body done --json r.json --fail-if first_chunk.p50>299ms";
    temp_dir.run(&format!("load {flags} {}", server.url("/"))).fails(1, "first_chunk.p50");
    let report = temp_dir.json("r.json");
    assert_eq!(outcomes(&report), [("ok", 1)]);
    assert_eq!(number(&report, "/bytes_received"), HEAD.len() as u64 + 4);
    assert_eq!(number(&report, "/chunk_gap_us/count"), 1);
    let [first, gap, total] = ["first_chunk_us", "chunk_gap_us", "latency_us"]
        .map(|key| number(&report, &format!("/{key}/max")));
    assert!((1_800_000..=total + 1).contains(&(first + gap)), "{first} + {gap} of {total}");
    temp_dir.run("report r.json --fail-if body.max>300ms").fails(1, "body.max");
}

#[test]
fn a_timeout_counts_in_the_time_that_it_cut_short() {
    for (sent, flag, metric) in [
        (String::new(), "--timings", "first_byte"),
        (HEAD.to_owned(), "--timings", "body"),
        (HEAD.to_owned(), "--chunk-timings", "first_chunk"),
        (format!("{HEAD}1\r\na\r\n"), "--chunk-timings", "chunk_gap"),
    ] {
        let server = Server::start(move |conn| {
            conn.read_request();
            conn.send(&sent);
            conn.wait_for_close();
        });
        let line =
            format!("load -n 1 -T 1s {flag} --fail-if {metric}.max>50ms {}", server.url("/"));
        TempDir::new().run(&line).fails(1, "': it was ");
    }
}

#[test]
fn streams_are_counted_as_whole_responses_are_on_both_protocols() {
    let origin = origin();
    for protocol in ["", "--http2"] {
        let url = origin.url("/?size=1MiB&chunk=4KiB");
        let [whole, streamed] =
            ["", "--chunk-timings"].map(|flag| load(&format!("-c1 -n 3 {protocol} {flag} {url}")));
        assert_eq!(whole["bytes_received"], streamed["bytes_received"]);
        assert_eq!([&whole, &streamed].map(|run| number(run, "/first_chunk_us/count")), [0, 3]);
        assert!(number(&streamed, "/chunk_gap_us/count") >= 3);
    }
}
