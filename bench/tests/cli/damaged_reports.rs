//! Saved reports that were cut short, edited or forged.

use std::io::Write;

use base64::prelude::*;
use bytes::BufMut;
use flate2::write::ZlibEncoder;
use serde_json::{Value, json};

use crate::reports::VERSION_1;
use crate::support::{TempDir, load, origin};

/// The sample report with a sweep added, and then each value put in its place.
fn edited(edits: &[(&str, Value)]) -> String {
    let mut report: Value = serde_json::from_str(VERSION_1).unwrap();
    let step = json!({
        "rate": 200, "rps": 200, "met": true, "generator_limited": false,
        "requests": report["requests"], "latency_us": report["latency_us"],
    });
    report["sweep"] = json!({ "objective": "p99<1s", "best_rate": 200, "steps": [step] });
    for (pointer, value) in edits {
        *report.pointer_mut(pointer).unwrap() = value.clone();
    }
    report.to_string()
}

fn with(pointer: &str, value: impl Into<Value>) -> String {
    edited(&[(pointer, value.into())])
}

/// A list of `count` copies of what is at `pointer`.
fn copies(pointer: &str, count: usize) -> Value {
    let report: Value = serde_json::from_str(&edited(&[])).unwrap();
    vec![report.pointer(pointer).unwrap().clone(); count].into()
}

/// A histogram in the compressed V2 encoding, whatever sense its header makes.
fn histogram(length: u32, digits: u32, range: [u64; 2], counts: &[u8]) -> String {
    let mut encoded = Vec::new();
    [0x1c84_9313, length, 0, digits].into_iter().for_each(|word| encoded.put_u32(word));
    range.into_iter().for_each(|bound| encoded.put_u64(bound));
    encoded.put_f64(1.0);
    encoded.put_slice(counts);
    let mut deflater = ZlibEncoder::new(Vec::new(), flate2::Compression::fast());
    deflater.write_all(&encoded).unwrap();
    let deflated = deflater.finish().unwrap();
    let header = [0x1c84_9314, deflated.len() as u32].map(u32::to_be_bytes).concat();
    BASE64_STANDARD.encode([header, deflated].concat())
}

#[track_caller]
fn assert_refused<const N: usize>(cases: [(String, &str); N]) {
    let temp_dir = TempDir::new();
    for (content, cause) in cases {
        temp_dir.write("bad.json", content);
        let ran = temp_dir.run("report bad.json --html r.html").fails(1, cause);
        assert!(ran.stderr.contains("bad.json"), "{ran:?}");
    }
}

#[test]
fn a_damaged_or_newer_report_is_refused_with_its_cause() {
    assert_refused([
        (String::new(), "not a ringfetch report"),
        (VERSION_1[..VERSION_1.len() / 2].to_owned(), "EOF"),
        ("{\"version\": 1}".to_owned(), "missing field"),
        (with("/version", 3), "version 3, newer"),
        (with("/version", 2), "missing field"),
        (with("/requests/ok", u64::MAX), "of the run do not add up"),
        (with("/series/1/requests/ok", 0), "of second 1 do not add up"),
        (with("/sweep/steps/0/requests/ok", 401), "of a step do not add up"),
        (with("/sweep/objective", "soon"), "objective"),
        (with("/series/0/latency_us/count", 1), "samples"),
    ]);
}

#[test]
fn a_figure_that_no_axis_could_hold_is_refused() {
    assert_refused([
        (with("/duration_s", -1), "duration_s"),
        (with("/duration_s", 1e-320), "duration_s"),
        (with("/rps", 1e300), "not a rate"),
        (with("/started_unix_s", 1e300), "started_unix_s"),
        (with("/sweep/steps/0/rate", f64::MAX), "not a rate"),
    ]);
}

#[test]
fn a_histogram_is_refused_before_its_header_is_believed() {
    let forged = |encoded| with("/latency_us/histogram_ns", encoded);
    assert_refused([
        (forged("AAAA".to_owned()), "cannot be decoded"),
        (forged(histogram(u32::MAX, 3, [1, 2], &[0])), "as long as its header says"),
        (forged(histogram(1 << 20, 3, [1, 2], &[0; 1 << 20])), "as long as its header says"),
        (forged(histogram(1, 5, [1, 1 << 61], &[0])), "precision"),
        (forged(histogram(1, 2, [1, 2], &[0])), "precision"),
        (forged(histogram(1, 3, [1 << 40, 1 << 41], &[0])), "range"),
        (forged(histogram(1, 3, [1, u64::MAX], &[0])), "range"),
        (forged(histogram(9, 3, [1, 2], &[0xff; 9])), "impossible count"),
    ]);
}

#[test]
fn lists_and_names_are_drawn_at_their_limits_and_refused_past_them() {
    let sized = |past: usize| {
        [
            ("/phases_us", copies("/phases_us/1", 64 + past)),
            ("/sweep/steps", copies("/sweep/steps/0", 64 + past)),
            ("/sweep/objective", format!("{:1$}", "p99<1s", 200 + past).into()),
            ("/generators/0/shards/0/name", "é".repeat(200 + past).into()),
            ("/phases_us/0/phase", "é".repeat(200 + past).into()),
        ]
    };
    let temp_dir = TempDir::new();
    temp_dir.write("full.json", edited(&sized(0)));
    temp_dir.run("report full.json --html r.html").succeeds();
    assert_refused(sized(1).map(|edit| (edited(&[edit]), "over the limit of")));
}

#[test]
fn runs_are_not_merged_into_more_than_can_be_counted() {
    let with_more = |more: u64| {
        edited(&[
            ("/sweep", Value::Null),
            ("/requests/scheduled", (400 + more).into()),
            ("/requests/error", more.into()),
            ("/generators/0/dials", more.into()),
        ])
    };
    assert_refused([(with_more(1 << 53), "over the limit of")]);
    let temp_dir = TempDir::new();
    temp_dir.write("half.json", with_more(1 << 52));
    temp_dir.run("report half.json").succeeds();
    temp_dir.write("rest.json", with_more((1 << 52) + 1));
    temp_dir.run("report --merge half.json rest.json").fails(1, "cannot merge the runs");
    temp_dir.run("report --merge half.json ./half.json").fails(1, "they hold the same run");
}

#[test]
fn damaged_targets_stages_and_repeats_are_refused() {
    let origin = origin();
    let report = load(&format!("--stages 100ms:10 --repeat 2 {}", origin.url("/")));
    let replace = |pointer: &str, value: Value| {
        let mut report = report.clone();
        *report.pointer_mut(pointer).unwrap() = value;
        report.to_string()
    };
    let copy_first = |list: &str, count| {
        replace(list, vec![report.pointer(list).unwrap()[0].clone(); count].into())
    };
    assert_refused([
        (replace("/by_target/0/requests/ok", 9.into()), "of a target do not add up"),
        (replace("/by_stage/0/latency_us/count", 9.into()), "samples"),
        (replace("/by_stage/0/duration_s", (-1).into()), "not a duration"),
        (replace("/series/0/offered", 1e300.into()), "not a rate"),
        (replace("/repeats/1/rps", (-1).into()), "a repeat: rps"),
        (replace("/repeats/0", report.clone()), "a repeat has a sweep or repeats"),
        (copy_first("/by_target", 2), "the same name"),
        (copy_first("/by_target", 102), "over the limit of 101"),
        (copy_first("/by_stage", 101), "over the limit of 100"),
        (copy_first("/repeats", 51), "over the limit of 50"),
    ]);
}

#[test]
fn a_file_too_large_to_hold_is_refused_unread() {
    let temp_dir = TempDir::new();
    let sparse = std::fs::File::create(temp_dir.0.path().join("large.json")).unwrap();
    sparse.set_len((1 << 30) + 1).unwrap();
    temp_dir.run("report large.json").fails(1, "large.json: it is over the limit of 1.0 GiB");
}
