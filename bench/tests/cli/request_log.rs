//! `--request-log`.

use serde_json::Value;

use crate::support::{TempDir, number, origin};

fn parse_lines(text: &str) -> Vec<Value> {
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[test]
fn each_measured_request_has_one_redacted_line() {
    let (origin, temp_dir) = (origin(), TempDir::new());
    temp_dir.write("targets", "/a?token=hunter2\n/b?status=503\n");
    let flags = "-n 1500 --repeat 2 --warmup 50ms --targets targets --request-log log --json -";
    let report = temp_dir.run(&format!("load {flags} {}", origin.url("/"))).report();
    let lines = parse_lines(&temp_dir.text("log"));
    assert_eq!((lines.len(), number(&report, "/request_log/written_lines")), (3000, 3000));
    assert_eq!(number(&report, "/request_log/missing_lines"), 0);
    assert_eq!(lines.iter().filter(|line| line["run"] == 2).count(), 1500);
    let successes: Vec<_> = lines.iter().filter(|line| line["outcome"] == "ok").collect();
    assert_eq!(successes.len() as u64, number(&report, "/requests/ok"));
    assert!(successes.iter().all(|line| line["path"] == "/a?token=(hidden)"
        && line["target"] == "GET /a"
        && line["status"] == 200));
    let slowest = lines.iter().map(|line| number(line, "/latency_us")).max();
    assert_eq!(slowest, Some(number(&report, "/latency_us/max_ns") / 1000));
}

#[test]
fn a_log_on_standard_output_is_all_that_goes_there() {
    let origin = origin();
    let line = format!("load -n 1 -T 500ms --request-log - {}", origin.url("/?delay=1m"));
    let lines = parse_lines(&TempDir::new().run(&line).succeeds());
    assert!(lines.len() == 1 && lines[0]["outcome"] == "timeout", "{lines:?}");
    TempDir::new().run(&format!("{line} --json -")).fails(2, "two reports would go to");
}

#[test]
fn a_full_disk_keeps_the_report_and_counts_the_missing_lines() {
    let (origin, temp_dir) = (origin(), TempDir::new());
    let line = format!("load -n 30 --request-log /dev/full --json r.json {}", origin.url("/"));
    let shown = temp_dir.run(&line).fails(1, "cannot write the request log").stdout;
    assert!(shown.contains("missing 30 of 30 lines"), "{shown}");
    assert_eq!(number(&temp_dir.json("r.json"), "/requests/ok"), 30);
}
