//! Any text as a saved report, and all that `ringfetch report` does with one that it accepts.
//!
//! Mutations do not survive a histogram's base64 and checksum. So an input is JSON, a NUL and a
//! tail, and in the JSON:
//!
//! - `%3` and `%2` stand for the fields of a sound distribution of that precision, with samples
//!   from the tail;
//! - `%h` stands for the tail itself as a histogram's encoding, compressed.
#![no_main]

use std::io::Write;

use base64::prelude::*;
use flate2::write::ZlibEncoder;
use hdrhistogram::Histogram;
use hdrhistogram::serialization::interval_log::{IntervalLogIterator, LogEntry};
use hdrhistogram::serialization::{Deserializer, Serializer, V2Serializer};
use ringfetch_bench::fuzzing::Runs;
use serde_json::Value;

/// Another run, to compare and merge with.
const OTHER: &[u8] = include_bytes!("../seeds/report/run");
const ELEMENTS: &str = "!DOCTYPE html head meta title style body article section div h1 h2 p b span details summary \
    table tr th td dl dt dd svg rect line polyline circle text";

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some(json) = expanded(input) else { return };
    let Ok(run) = Runs::parse(&[&json]) else { return };
    let saved = check_one(&run, json.len());

    let other = expanded(OTHER).unwrap();
    let both = Runs::parse(&[&json, &other]).unwrap();
    check_shown(&both, json.len());
    let with_itself = Runs::parse(&[&json, &json]).unwrap();
    check_shown(&with_itself, 2 * json.len());
    for condition in ["*:p99>+0%", "stage 1:rps<-0%", "check_failed>+0%", "chunk_gap.max>+0%"] {
        both.evaluate_condition(condition).unwrap();
        assert!(!with_itself.evaluate_condition(condition).unwrap().starts_with("[Holds"));
    }
    if let Some(whole) = merged(both) {
        check_one(&whole, json.len());
    }
    if let Some(twice) = merged(with_itself) {
        let twice = figures(&twice);
        for count in ["/requests/scheduled", "/requests/ok", "/latency_us/count"] {
            assert_eq!(number(&twice, count), 2 * number(&saved, count), "{count}");
        }
        assert_eq!(twice["latency_us"]["max_ns"], saved["latency_us"]["max_ns"]);
    }
});

fn merged(runs: Runs) -> Option<Runs> {
    let refusal = match runs.merge() {
        Ok(whole) => return Some(whole),
        Err(error) => format!("{error:#}"),
    };
    let causes = ["sweeps", "stages", "over the limit", "duration_s", "not a rate"];
    assert!(causes.iter().any(|cause| refusal.contains(cause)), "{refusal}");
    None
}

/// Checks each form of a run, and returns the saved one.
fn check_one(run: &Runs, length: usize) -> Value {
    check_shown(run, length);
    let saved = figures(run);
    let again = figures(&Runs::parse(&[&saved.to_string()]).expect("what is saved can be read"));
    for key in [
        "requests",
        "latency_us",
        "service_us",
        "ok_us",
        "failed_us",
        "phases_us",
        "statuses",
        "series",
        "label",
        "by_target",
        "by_stage",
        "check_failures",
        "first_chunk_us",
        "intervals",
    ] {
        assert_eq!(saved[key], again[key], "{key}");
    }
    let times = ["p50", "p90", "p99", "p999", "max"];
    assert!(times.map(|time| saved["latency_us"][time].as_u64().unwrap()).is_sorted());

    assert!(
        times
            .iter()
            .all(|&time| saved["latency_us"][time].as_u64() >= saved["ok_us"][time].as_u64())
    );

    let log = run.hdr().unwrap();
    let untagged = IntervalLogIterator::new(&log).filter_map(|entry| match entry.unwrap() {
        LogEntry::Interval(line) if line.tag().is_none() => {
            let encoded = BASE64_STANDARD.decode(line.encoded_histogram()).unwrap();
            Some(Deserializer::new().deserialize::<u64, _>(&mut &encoded[..]).unwrap().len())
        }
        _ => None,
    });
    assert_eq!(untagged.collect::<Vec<_>>(), [number(&saved, "/latency_us/count")]);
    saved
}

/// The report's text steers neither the terminal nor the browser, and does not swell.
fn check_shown(runs: &Runs, length: usize) {
    let (text, page) = (runs.text(), runs.html().unwrap());
    assert!(!text.contains(|letter: char| letter.is_control() && letter != '\n'));
    for tag in page.split('<').skip(1) {
        let name = tag.trim_start_matches('/').split([' ', '>']).next().unwrap();
        assert!(ELEMENTS.split(' ').any(|known| known == name), "<{name}>");
    }
    assert!(text.len() + page.len() < 200_000 + 100 * length);
}

fn figures(run: &Runs) -> Value {
    serde_json::from_str(&run.json().unwrap()).unwrap()
}

fn number(report: &Value, pointer: &str) -> u64 {
    report.pointer(pointer).unwrap().as_u64().unwrap()
}

fn expanded(input: &[u8]) -> Option<String> {
    let mut parts = input.splitn(2, |&byte| byte == 0);
    let (json, tail) = (str::from_utf8(parts.next()?).ok()?, parts.next().unwrap_or_default());
    let json = json.replace("%3", &distribution(3, tail)).replace("%2", &distribution(2, tail));
    Some(if json.contains("%h") { json.replace("%h", &compressed(tail)) } else { json })
}

/// Each two bytes give the magnitudes of a time and of its count.
fn distribution(digits: u8, samples: &[u8]) -> String {
    let (mut histogram, mut max) = (Histogram::<u64>::new(digits).unwrap(), 0);
    for &[time, count] in samples.as_chunks().0.iter().take(8) {
        let time = (1 << (time % 64)) - 1;
        histogram.record_n(time, 1 << (count % 56)).unwrap();
        max = time.max(max);
    }
    let mut encoded = Vec::new();
    V2Serializer::new().serialize(&histogram, &mut encoded).unwrap();
    let (count, encoded) = (histogram.len(), compressed(&encoded));
    let summary = format!(r#""mean":0,"p50":0,"p90":0,"p99":{max},"p999":0,"max":0"#);
    format!(r#""count":{count},{summary},"max_ns":{max},"histogram_ns":"{encoded}""#)
}

fn compressed(encoded: &[u8]) -> String {
    let mut deflater = ZlibEncoder::new(Vec::new(), flate2::Compression::none());
    deflater.write_all(encoded).unwrap();
    let deflated = deflater.finish().unwrap();
    let header = [0x1c84_9314, deflated.len() as u32].map(u32::to_be_bytes).concat();
    BASE64_STANDARD.encode([header, deflated].concat())
}
