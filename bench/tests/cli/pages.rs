//! The HTML report, as a browser understands it.

use crate::migration::write_samples;
use crate::reports::with_sample;
use crate::support::{TempDir, origin, run, run_outside};

const MARKUP: &str =
    "</title></svg><img src=x id=injected><script>document.write('in'+'jected')</script>";

/// The document that headless Chromium builds from a page.
fn document(temp_dir: &TempDir, page: &str) -> Option<String> {
    let mut chromium = temp_dir.program("chromium");
    chromium.args(
        "--headless --disable-gpu --disable-quic --no-first-run --user-data-dir=profile --dump-dom"
            .split(' '),
    );
    chromium.args([
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-sync",
    ]);
    // Chromium does not start as root with its sandbox on.
    chromium.args(rustix::process::geteuid().is_root().then_some("--no-sandbox"));
    Some(
        run_outside(chromium.arg(format!("file://{}", temp_dir.0.path().join(page).display())))?
            .succeeds(),
    )
}

#[test]
fn the_page_draws_every_chart_and_refers_to_nothing_outside_itself() {
    let (temp_dir, _) = with_sample();
    temp_dir.run("report v1.json --html r.html").succeeds();
    let page = temp_dir.text("r.html");
    assert!(
        ["<script", "<link", "src=", "href=", "url(", "@import"]
            .iter()
            .all(|reference| !page.contains(reference))
    );
    let Some(document) = document(&temp_dir, "r.html") else { return };
    for title in [
        "Latency by percentile",
        "Latency over time",
        "Rate over time",
        "Errors over time",
        "Phases",
    ] {
        let chart = document
            .split(&format!("aria-label=\"{title}\"><svg"))
            .nth(1)
            .unwrap_or_else(|| panic!("no {title}"));
        let chart = chart.split("</svg>").next().unwrap();
        assert!(chart.contains("#0072B2"), "{title} has no data");
    }
    // Its 400 requests say nothing about p99.9.
    assert!(document.contains("p99\n</text>") && !document.contains("p99.9\n</text>"));
    assert!(document.contains("<dt>open loop</dt>"));
}

/// The y coordinates of the marked points of a chart's first line.
fn list_point_heights(page: &str, title: &str) -> Vec<u32> {
    let chart = page.split(&format!("aria-label=\"{title}\"")).nth(1).unwrap();
    let circles =
        chart.split("</svg>").next().unwrap().lines().filter(|line| line.contains("<circle"));
    let heights =
        circles.filter(|line| line.contains("#0072B2")).map(|line| line.split('"').nth(3));
    heights.map(|height| height.unwrap().parse().unwrap()).collect()
}

#[test]
fn a_partial_second_draws_no_spike() {
    let (temp_dir, mut sample) = with_sample();
    // Half of the second second's responses now follow the duration.
    sample["duration_s"] = 1.5.into();
    temp_dir.write("short.json", sample.to_string());
    temp_dir.run("report short.json --html r.html").succeeds();
    assert_eq!(list_point_heights(&temp_dir.text("r.html"), "Rate over time").len(), 1);

    // In this run a response of 3 s and a timeout end after the duration, each alone in its second.
    let temp_dir = write_samples();
    temp_dir.run("report failures --html r.html").succeeds();
    let medians = list_point_heights(&temp_dir.text("r.html"), "Latency over time");
    assert!(medians.len() == 2 && medians[0].abs_diff(medians[1]) < 10, "{medians:?}");
}

#[test]
fn markup_in_a_url_a_header_or_a_saved_report_stays_text() {
    let (origin, temp_dir) = (origin(), TempDir::new());
    let mut load = temp_dir.ringfetch("load -n 2 --timings --json r.json -H");
    run(load.args([format!("User-Agent: {MARKUP}"), origin.url(&format!("/{MARKUP}"))])).succeeds();
    let mut edited = temp_dir.json("r.json");
    for pointer in [
        "/driver",
        "/phases_us/0/phase",
        "/generators/0/host/name",
        "/generators/0/settings/targets/0/url",
    ] {
        *edited.pointer_mut(pointer).unwrap() = MARKUP.into();
    }
    temp_dir.write("<img id=injected>.json", edited.to_string());
    run(temp_dir.ringfetch("report --html r.html").args(["<img id=injected>.json", "r.json"]))
        .succeeds();
    assert!(!temp_dir.text("r.html").contains("<img"));
    let Some(document) = document(&temp_dir, "r.html") else { return };
    assert!(document.contains("user-agent: &lt;/title&gt;&lt;/svg&gt;&lt;img src=x"), "{document}");
    assert!(!document.contains("<img") && !document.contains("<script"), "{document}");
}
