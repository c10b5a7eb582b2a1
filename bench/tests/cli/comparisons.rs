//! Repetitions, labels, baselines and what a comparison concludes.

use ringfetch_tests::Server;

use crate::migration::write_samples;
use crate::support::{TempDir, find_row, get_float, number, origin, outcomes};

#[test]
fn repetitions_add_up_to_one_run_with_intervals() {
    let (server, temp_dir) = (Server::standard(), TempDir::new());
    let line = format!("load -c1 -n 4 --repeat 3 --json r.json {}", server.url("/"));
    let shown = temp_dir.run(&line).succeeds();
    assert_eq!(shown, temp_dir.run("report r.json").succeeds());
    assert_eq!(find_row(&shown, "latency p50").len(), 5, "{shown}");
    let report = temp_dir.json("r.json");
    assert_eq!(outcomes(&report), [("ok", 12)]);
    assert_eq!(number(&report, "/generators/0/shards/0/requests"), 12);
    assert_eq!((number(&report, "/generators/0/connections/used"), server.accepted()), (1, 1));
    let rates = report["repeats"].as_array().unwrap().iter().map(|run| get_float(run, "/rps"));
    let [low, mean, high] =
        ["low", "mean", "high"].map(|key| get_float(&report, &format!("/intervals/0/{key}")));
    assert_eq!(
        (&report["intervals"][0]["metric"], rates.sum::<f64>() / 3.0),
        (&"rps".into(), mean)
    );
    assert!(low < mean && mean < high);
}

#[test]
fn a_slower_server_fails_a_relative_condition() {
    let (origin, temp_dir) = (origin(), TempDir::new());
    let load = |flags: &str, delay: &str| {
        let url = origin.url(&format!("/?delay={delay}"));
        temp_dir.run(&format!("load -c3 -n 3 --repeat 4 {flags} {url}"))
    };
    load("--label main --json base.json", "20ms").succeeds();
    let flags =
        "--label patch --baseline base.json --json new.json --html r.html --fail-if p50>+10%";
    let shown = load(flags, "600ms").fails(1, "from the baseline's").stdout;
    assert!(shown.contains("patch against main: "), "{shown}");
    assert!(temp_dir.text("r.html").contains("patch against main: "));
    assert_eq!(temp_dir.json("new.json")["label"], "patch");
    temp_dir
        .run("report base.json --baseline new.json --fail-if p50>+10% --fail-if rps<-10%")
        .succeeds();
    let shown = temp_dir.run("report new.json ./new.json").succeeds();
    assert!(shown.starts_with("./new.json against new.json: within noise"), "{shown}");
}

#[test]
fn single_runs_claim_no_difference_and_different_settings_get_a_warning() {
    let (origin, temp_dir) = (origin(), TempDir::new());
    for (name, connections) in [("a", 1), ("b", 1), ("c", 2)] {
        let line = format!("load -t1 -c{connections} -n 2 --json {name} {}", origin.url("/"));
        temp_dir.run(&line).succeeds();
    }
    let shown = temp_dir.run("report a b").succeeds();
    assert!(
        shown.starts_with("b against a: noise unknown") && !shown.contains("differ"),
        "{shown}"
    );
    let shown = temp_dir.run("report a c").succeeds();
    assert!(shown.contains("differ: concurrency 1 and 2; connections 1 and 2."), "{shown}");
    for (files, repeat_count) in [("a b", 2), ("a c", 0)] {
        let merged = temp_dir.run(&format!("report --merge {files} --json -")).report();
        assert_eq!(merged["repeats"].as_array().unwrap().len(), repeat_count, "{files}");
    }
}

#[test]
fn a_baseline_is_read_before_the_run_and_no_other_format_replaces_it() {
    let (server, temp_dir) = (Server::standard(), write_samples());
    let load = |flags| temp_dir.run(&format!("load -n 1 {flags} {}", server.url("/")));
    load("--baseline absent.json").fails(1, "absent.json");
    load("--baseline plain --html ./plain").fails(2, "replace the baseline");
    load("--baseline plain --request-log plain").fails(2, "replace the baseline");
    assert_eq!(server.accepted(), 0);
    load("--baseline plain --fail-if *:p50>+10%").fails(1, "in the baseline, the run has no such");
    assert!(load("--baseline plain --fail-if errors>+0%").succeeds().contains("against plain"));
}
