//! Ten times the input takes `load` about ten times the CPU time and memory, and not a hundred times.

use std::process::Stdio;
use std::time::Duration;

use ringfetch_tests::process::wait_for_usage;

use crate::support::*;

const MAX_GROWTH: f64 = 25.0;
/// A shorter CPU time is mostly rounding.
const MIN_CPU_TIME: Duration = Duration::from_millis(50);

/// `build_input` returns the flags and the content of the file `input`, for a size.
#[track_caller]
fn assert_linear(what: &str, usual_size: usize, build_input: impl Fn(usize) -> (String, String)) {
    let (origin, temp_dir) = (origin(), TempDir::new());
    let [small, large] = [usual_size, 10 * usual_size].map(|size| {
        let (flags, input) = build_input(size);
        temp_dir.write("input", input);
        let mut command = temp_dir.ringfetch(&format!("load -t1 -c4 {flags} {}", origin.url("/")));
        let mut running = Running(Some(command.stdout(Stdio::null()).spawn().unwrap()));
        let usage = wait_for_usage(running.child());
        running.finish().succeeds();
        usage
    });
    let cpu_growth = large.0.div_duration_f64(small.0.max(MIN_CPU_TIME));
    let page_growth = large.1 as f64 / small.1 as f64;
    eprintln!("ten times {usual_size} {what}: CPU {cpu_growth:.1}, pages {page_growth:.1}");
    assert!(cpu_growth < MAX_GROWTH && page_growth < MAX_GROWTH, "{what}: {small:?}, {large:?}");
}

fn join_items(count: usize, separator: &str, format_item: impl Fn(usize) -> String) -> String {
    (0..count).map(format_item).collect::<Vec<_>>().join(separator)
}

#[test]
fn a_targets_file_costs_in_proportion_to_its_entries() {
    let flags = || "-n1 --targets input".to_owned();
    assert_linear("targets with their own name, weight and header", 500, |count| {
        let format_target = |i| format!("/{i}\nname = n{i}\nweight = {}\nx-{i}: 1", 1 + i % 50);
        (flags(), join_items(count, "\n", format_target))
    });
    assert_linear("HAR entries", 500, |count| {
        let format_entry = |i| {
            let headers = format!(r#"[{{"name": "x-id", "value": "{i}"}}]"#);
            format!(
                r#"{{"request": {{"method": "GET", "url": "http://h/{i}", "headers": {headers}}}}}"#
            )
        };
        (
            flags(),
            format!(r#"{{"log": {{"entries": [{}]}}}}"#, join_items(count, ",", format_entry)),
        )
    });
}

#[test]
fn a_template_costs_in_proportion_to_its_placeholders_rows_and_columns() {
    assert_linear("placeholders", 5000, |count| {
        ("-n1 --template --body @input".to_owned(), "a{{seq}}{{rand 1 9}}".repeat(count / 2))
    });
    assert_linear("rows", 10_000, |count| {
        let rows = join_items(count, "\n", |i| format!("{i},\"a, b\""));
        ("-n1 --data-file input --body {{id}}{{text}}".to_owned(), format!("id,text\n{rows}"))
    });
    assert_linear("columns", 100, |count| {
        let body = join_items(count, "-", |i| format!("{{{{c{i}}}}}"));
        let [names, values] =
            ["c", "v"].map(|prefix| join_items(count, ",", |i| format!("{prefix}{i}")));
        (format!("-n1 --data-file input --body {body}"), format!("{names}\n{values}\n"))
    });
}

#[test]
fn cookies_and_form_fields_cost_in_proportion_to_their_number() {
    assert_linear("lines of a cookie file", 1000, |count| {
        let format_line = |i| format!("h{i}.test\tFALSE\t/\tFALSE\t0\ta\t1");
        ("-n1 -b input".to_owned(), join_items(count, "\n", format_line))
    });
    assert_linear("form fields", 200, |count| {
        (format!("-n1 {}", join_items(count, " ", |i| format!("-F f{i}=1"))), String::new())
    });
}

#[test]
fn reports_cost_in_proportion_to_names_stages_and_logged_requests() {
    let outputs = "--json report.json --html report.html";
    assert_linear("names", 10, |count| {
        let flags = format!("-n {} --targets input {outputs}", 3 * count);
        (flags, join_items(count, "\n", |i| format!("/page-{i}\nname = n{i}")))
    });
    assert_linear("stages", 10, |count| {
        (format!("--stages {} {outputs}", vec!["5ms:400"; count].join(",")), String::new())
    });
    assert_linear("logged requests", 200, |count| {
        (format!("-n {count} --request-log log"), String::new())
    });
}
