//! Metrics for each target, and failed checks.

use ringfetch_tests::Server;
use serde_json::{Value, json};

use crate::migration::write_samples;
use crate::support::{TempDir, find_row, number, origin, outcomes, run};

const TARGETS: &str = "/fast\n/slow?delay=200ms\n/broken?status=503\n/fast\n";

fn list_targets(report: &Value) -> Vec<(&str, u64)> {
    let targets = report["by_target"].as_array().unwrap().iter();
    targets
        .map(|target| (target["name"].as_str().unwrap(), number(target, "/requests/scheduled")))
        .collect()
}

#[test]
fn each_target_has_its_own_metrics_which_merge_and_compare() {
    let (origin, temp_dir) = (origin(), TempDir::new());
    temp_dir.write("a", TARGETS);
    temp_dir.write("b", "/new\n/fast\n");
    let load = |name| format!("load -n 8 --targets {name} --json {name}.json {}", origin.url("/"));
    let shown = temp_dir.run(&load("a")).succeeds();
    let report = temp_dir.json("a.json");
    assert_eq!(list_targets(&report), [("GET /fast", 4), ("GET /slow", 2), ("GET /broken", 2)]);
    assert!(number(&report, "/by_target/1/latency_us/p50") >= 200_000);
    assert_eq!(report["by_target"][2]["statuses"], json!({ "503": 2 }));
    assert_eq!(find_row(&shown, "GET /broken")[..4], ["2", "0.00", "2", "-"], "{shown}");
    assert!(shown.contains("Most errors:  GET /broken, 2 errors"), "{shown}");

    temp_dir.run(&load("b")).succeeds();
    let merged = temp_dir.run("report --merge a.json b.json --json -").report();
    let expected = [("GET /fast", 8), ("GET /slow", 2), ("GET /broken", 2), ("GET /new", 4)];
    assert_eq!(list_targets(&merged), expected);
    assert_eq!(number(&merged, "/by_target/0/latency_us/count"), 8);
    let shown = temp_dir.run("report a.json b.json").succeeds();
    assert_eq!(find_row(&shown, "GET /slow: latency p99")[1], "-", "{shown}");
}

#[test]
fn a_condition_selects_one_target_or_all() {
    let (origin, temp_dir) = (origin(), TempDir::new());
    temp_dir.write("targets", TARGETS);
    temp_dir
        .run(&format!("load -n 8 --targets targets --json r.json {}", origin.url("/")))
        .succeeds();
    let gate = |condition| run(temp_dir.ringfetch("report r.json --fail-if").arg(condition));
    gate("GET /slow:p50>199ms").fails(1, "for GET /slow");
    gate("GET /fast:errors>0").succeeds();
    gate("GET /broken:p99>1h").fails(1, "no request succeeded for GET /broken");
    assert_eq!(gate("*:errors>1%").fails(1, "for GET /broken").stderr.lines().count(), 1);
    gate("GET /typo:p99>1h").fails(1, "only: GET /fast, GET /slow, GET /broken");
}

#[test]
fn a_condition_that_cannot_be_measured_is_refused_before_the_run() {
    let (server, temp_dir) = (Server::standard(), TempDir::new());
    for (condition, cause) in [
        ("cart:p99>1s", "no target or stage 'cart', only: GET /"),
        ("first_byte.p99>1s", "needs --timings"),
        ("chunk_gap.max>1s", "needs --chunk-timings"),
        ("p99>+10%", "add --baseline"),
    ] {
        temp_dir.run(&format!("load --fail-if {condition} {}", server.url("/"))).fails(2, cause);
    }
    assert_eq!(server.accepted(), 0);
}

#[test]
fn names_past_the_limit_share_one_entry_also_in_a_merge() {
    let (origin, temp_dir) = (origin(), write_samples());
    for name in ["a", "b"] {
        temp_dir.write(name, String::from_iter((0..150).map(|index| format!("/{name}-{index}\n"))));
        let flags = format!("-n 150 --targets {name} --json {name}.json");
        temp_dir.run(&format!("load {flags} {}", origin.url("/"))).succeeds();
    }
    // The version 1 sample has 400 requests and no names.
    for (files, overflow_count) in [("a.json", 50), ("a.json b.json", 200), ("a.json plain", 450)] {
        let report = temp_dir.run(&format!("report --merge {files} --json -")).report();
        assert_eq!(list_targets(&report)[100..], [("(other)", overflow_count)], "{files}");
    }
}

#[test]
fn a_failed_check_is_its_own_outcome_with_a_redacted_sample() {
    let body = r#"{"error":"out of stock","token":"hunter2","tenant":"acme-corp"}"#;
    let server = Server::replying(format!(
        "HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n{body}",
        body.len()
    ));
    let temp_dir = TempDir::new();
    for mode in ["", "--chunk-timings"] {
        let flags = "-n 20 --expect-body items -H X-Tenant:acme-corp --json r.json --html r.html";
        let url = server.url("/cart?api_key=hunter2");
        let ran = temp_dir.run(&format!("load {mode} {flags} --fail-if check_failed>0 {url}"));
        let shown = ran.fails(1, "it was 20 (100.00%)").stdout;
        let report = temp_dir.json("r.json");
        assert_eq!(outcomes(&report), [("check_failed", 20)]);
        assert_eq!((number(&report, "/failed_us/count"), &report["rps"]), (20, &json!(0.0)));
        assert_eq!(number(&report, "/first_chunk_us/count"), 0);
        assert_eq!(number(&report, "/check_failures/0/count"), 20);
        assert_eq!(report["check_failures"][0]["examples"].as_array().unwrap().len(), 3);
        for text in [shown, temp_dir.text("r.json"), temp_dir.text("r.html")] {
            assert!(text.contains("out of stock") && text.contains("does not contain"), "{text}");
            assert!(!text.contains("hunter2") && !text.contains("acme-corp"), "{text}");
        }
    }
}

#[test]
fn a_target_with_no_requests_fails_a_time_condition_and_has_no_errors() {
    let (origin, temp_dir) = (origin(), TempDir::new());
    temp_dir.write("targets", "/a\n/b\nname = b\n");
    let line = format!("load -t1 -n 1 --targets targets {}", origin.url("/"));
    let gate = |condition| temp_dir.run(&format!("{line} --fail-if {condition}"));
    gate("*:p99>1h").fails(1, "no request was scheduled for b");
    gate("b:p99>1h").fails(1, "no request was scheduled for b");
    gate("b:errors>0").succeeds();
    gate("b:ok<1").fails(1, "it was 0 (0.00%) for b");
}
