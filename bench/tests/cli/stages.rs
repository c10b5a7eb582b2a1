//! `--stages`.

use ringfetch_tests::Server;
use serde_json::Value;

use crate::support::{TempDir, find_row, get_float, load, number, origin, run};

fn list_numbers(report: &Value, list: &str, pointer: &str) -> Vec<f64> {
    report[list].as_array().unwrap().iter().map(|item| get_float(item, pointer)).collect()
}

#[test]
fn stages_hold_pause_and_ramp_on_the_same_connections() {
    let (server, temp_dir) = (Server::standard(), TempDir::new());
    let flags = "-c4 --stages 1s:10,1s:0,2s:0..40 --json r.json --html r.html";
    let shown = temp_dir.run(&format!("load {flags} {}", server.url("/"))).succeeds();
    let report = temp_dir.json("r.json");
    assert_eq!(list_numbers(&report, "by_stage", "/requests/scheduled"), [10.0, 0.0, 40.0]);
    assert_eq!(list_numbers(&report, "series", "/offered")[..4], [10.0, 0.0, 10.0, 30.0]);
    assert_eq!((server.accepted(), get_float(&report, "/duration_s")), (4, 4.0));
    assert_eq!(find_row(&shown, "3")[..3], ["2s", "0..40", "40"], "{shown}");
    assert!(temp_dir.text("r.html").contains(">offered/s</span>"));
    run(temp_dir.ringfetch("report r.json --fail-if").arg("stage 3:ok>20")).fails(1, "for stage 3");
}

#[test]
fn an_overloaded_stage_shows_the_rate_that_it_achieved() {
    let origin = origin();
    let report = load(&format!("-c1 --stages 1s:40,500ms:2 {}", origin.url("/?delay=100ms")));
    assert_eq!(list_numbers(&report, "by_stage", "/requests/scheduled"), [40.0, 1.0]);
    assert!(get_float(&report, "/by_stage/0/rps") <= 10.0, "{report:#}");
    assert_eq!(number(&report, "/by_stage/1/requests/unfinished"), 1);
}

#[test]
fn stages_merge_by_index_if_their_durations_agree() {
    let (origin, temp_dir) = (origin(), TempDir::new());
    for (name, stages) in [("a", "200ms:10,200ms:20"), ("b", "200ms:30,200ms:20"), ("c", "100ms:9")]
    {
        let line = format!("load --stages {stages} --json {name} {}", origin.url("/"));
        temp_dir.run(&line).succeeds();
    }
    let merged = temp_dir.run("report --merge a b --json -").report();
    assert_eq!(list_numbers(&merged, "by_stage", "/requests/scheduled"), [8.0, 8.0]);
    assert_eq!(list_numbers(&merged, "by_stage", "/start_rate"), [20.0, 20.0]);
    temp_dir.run("report --merge a c").fails(1, "stages have different durations");
}

#[test]
fn stages_exclude_the_other_flags_that_set_a_rate_or_an_end() {
    let server = Server::standard();
    for flags in ["-R 1", "-d 1", "-n 1", "--sweep 1..2 --objective p99<1s"] {
        let line = format!("load --stages 1s:1 {flags} {}", server.url("/"));
        TempDir::new().run(&line).fails(2, "cannot be used with");
    }
}
