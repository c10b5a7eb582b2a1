//! Reports in older formats. An earlier binary wrote each sample, so none is ever written anew.

use serde_json::Value;

use crate::reports::VERSION_1;
use crate::support::{TempDir, find_row, get_float, number, origin};

/// A closed loop with `-d2s --timings`: 33 slow 504s, a timeout, and a response of 3 s.
const FAILURES: &str = include_str!("version-1-failures.json");
const SWEEP: &str = include_str!("version-1-sweep.json");
/// Three runs of `-t1 -c4 -d1s -R20`, in sequence.
const MERGED: &str = include_str!("version-1-merged.json");

pub(crate) fn write_samples() -> TempDir {
    let temp_dir = TempDir::new();
    for (name, json) in
        [("plain", VERSION_1), ("failures", FAILURES), ("sweep", SWEEP), ("merged", MERGED)]
    {
        temp_dir.write(name, json);
    }
    temp_dir
}

fn migrate(temp_dir: &TempDir, name: &str) -> Value {
    temp_dir.run(&format!("report {name} --json -")).report()
}

/// Asserts that each value in `old` is in `new`, except under `changed_keys`.
fn assert_contains(new: &Value, old: &Value, changed_keys: &[&str], path: &str) {
    match old {
        Value::Object(fields) => {
            for (key, value) in
                fields.iter().filter(|(key, _)| !changed_keys.contains(&key.as_str()))
            {
                assert_contains(&new[key], value, changed_keys, &format!("{path}/{key}"));
            }
        }
        Value::Array(items) => {
            assert_eq!(new.as_array().unwrap().len(), items.len(), "{path}");
            for (index, item) in items.iter().enumerate() {
                assert_contains(&new[index], item, changed_keys, &format!("{path}/{index}"));
            }
        }
        _ => assert_eq!(new, old, "{path}"),
    }
}

#[test]
fn every_sample_opens_whole_and_is_saved_as_version_2() {
    let temp_dir = write_samples();
    for (name, changed_keys) in [
        ("plain", &["rps", "phases_us"][..]),
        ("failures", &["rps", "phases_us", "duration_s", "bytes_per_s"]),
        ("sweep", &[]),
        ("merged", &[]),
    ] {
        let (mut old, new) = (temp_dir.json(name), migrate(&temp_dir, name));
        let fields = old.as_object_mut().unwrap();
        fields.insert("version".to_owned(), 2.into());
        for (old_key, new_key) in [("latency_us", "ok_us"), ("service_us", "ok_service_us")] {
            let value = fields.remove(old_key).unwrap();
            fields.insert(new_key.to_owned(), value);
        }
        // A histogram's encoding includes its capacity, and its summary is compared anyway.
        assert_contains(&new, &old, &[changed_keys, &["histogram_ns"]].concat(), name);

        temp_dir.write("saved", new.to_string());
        assert_contains(&migrate(&temp_dir, "saved"), &new, &["histogram_ns"], name);
        let [from_old, from_new] = [name, "saved"].map(|file| {
            temp_dir.run(&format!("report {file} -L --html r.html --hdr r.hlog")).succeeds()
        });
        assert_eq!(from_old, from_new);
    }
}

#[test]
fn a_version_2_report_without_targets_stages_or_checks_opens_whole() {
    let temp_dir = TempDir::new();
    temp_dir.write("old", include_str!("version-2-without-targets.json"));
    let new = migrate(&temp_dir, "old");
    assert_contains(&new, &temp_dir.json("old"), &["histogram_ns"], "old");
    temp_dir.write("new", new.to_string());
    let shown =
        temp_dir.run("report new --baseline old --fail-if p99>+0% --html r.html").succeeds();
    assert_eq!(find_row(&shown, "error rate")[2..], ["(+0.0%,", "within", "noise)"], "{shown}");
    assert!(!shown.contains("settings"), "{shown}");
}

#[test]
fn figures_take_their_current_meaning() {
    let temp_dir = write_samples();
    let plain = migrate(&temp_dir, "plain");
    assert_eq!([get_float(&plain, "/rps"), get_float(&plain, "/response_rps")], [150.0, 200.0]);

    let (old, new) = (temp_dir.json("failures"), migrate(&temp_dir, "failures"));
    assert!(number(&old, "/latency_us/p90") < 25_000 && number(&new, "/latency_us/p90") > 200_000);
    let within_count =
        number(&old, "/series/0/requests/ok") + number(&old, "/series/1/requests/ok");
    assert_eq!(
        [get_float(&new, "/duration_s"), get_float(&new, "/rps")],
        [2.0, within_count as f64 / 2.0]
    );
    let connect = &new["phases_us"][2];
    assert!(number(connect, "/count") <= 6 && number(connect, "/p50") > 0, "{connect}");
    for condition in ["p90>100ms", "failed.p50>100ms", "max>1h", "service.max>1h"] {
        temp_dir.run(&format!("report failures --fail-if {condition}")).fails(1, condition);
    }

    let shown = temp_dir.run("report merged").succeeds();
    assert!(
        shown.contains("in sequence, on average: open loop at 20.00 requests/s, 4 connections"),
        "{shown}"
    );
    assert!(temp_dir.run("report sweep").succeeds().contains("met p99<200ms is 39.82"));
}

#[test]
fn both_versions_merge_and_compare_with_each_other() {
    let (temp_dir, origin) = (write_samples(), origin());
    temp_dir.run(&format!("load -n 4 --json new {}", origin.url("/"))).succeeds();
    let all = temp_dir.run("report --merge plain failures merged new --json -").report();
    for pointer in ["/requests/scheduled", "/latency_us/count"] {
        assert_eq!(number(&all, pointer), 400 + 136 + 60 + 4, "{pointer}");
    }
    assert_eq!(
        number(&all, "/latency_us/max_ns"),
        number(&temp_dir.json("failures"), "/latency_us/max_ns")
    );

    let shown = temp_dir.run("report plain failures sweep merged new --html r.html").succeeds();
    assert_eq!(find_row(&shown, "ok")[..3], ["300", "102", "(-66.0%)"], "{shown}");
    assert_eq!(find_row(&shown, "connections used")[..4], ["-"; 4], "{shown}");

    temp_dir.write("saved", migrate(&temp_dir, "plain").to_string());
    temp_dir.run("report --merge plain saved").fails(1, "they hold the same run");
}
