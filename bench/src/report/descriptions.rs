//! What a run was and how it went, in words, for the terminal and the page alike.

use std::collections::HashSet;

use super::check_failures::FailedCheck;
use super::metric::unpack_distribution;
use super::noise::is_repeated;
use super::tables::{format_percentile, format_statuses, shorten_name};
use super::{
    Connections, Counts, FailureExample, Generator, Outcome, Protocol, Report, Settings, Sweep,
};
use crate::units::{ratio, show_bytes, show_rate, show_time};

/// The most subjects of merged runs that a title lists.
const MAX_LISTED_SUBJECTS: usize = 3;

/// The result in one line.
pub(super) fn describe_result(report: &Report) -> String {
    let [p50, p99] =
        [50.0, 99.0].map(|percent| format_percentile(report.get_distribution("latency"), percent));
    let errors = describe_errors(&report.counters.requests);
    format!("{} ok requests/s, p50 {p50}, p99 {p99}, {errors}", show_rate(report.rps))
}

fn describe_errors(requests: &Counts) -> String {
    let percent = ratio(100.0 * requests.count_errors() as f64, requests.count_finished() as f64);
    match requests.count_errors() {
        0 => "no errors".to_owned(),
        count => format!("{} ({percent:.2}%)", counted(count.into(), "error")),
    }
}

/// Labelled lines on the targets that stand out, if there are several.
pub(super) fn describe_worst_targets(report: &Report) -> Vec<(&'static str, String)> {
    let targets = || report.by_target.iter().filter(|_| report.by_target.len() > 1);
    // By the mean, since a single pause can decide the p99 of a target with few requests.
    let slowest = targets()
        .filter_map(|target| Some((&target.name, unpack_distribution(&target.group, "latency")?)))
        .max_by_key(|(_, latency)| latency.mean())
        .map(|(name, latency)| {
            let [mean, p99] = [latency.mean(), latency.percentile(99.0)].map(show_time);
            ("Slowest", format!("{}, mean {mean}, p99 {p99}", shorten_name(name)))
        });
    let most_errors = targets()
        .max_by_key(|target| target.group.requests.count_errors())
        .filter(|target| target.group.requests.count_errors() > 0)
        .map(|target| {
            let errors = describe_errors(&target.group.requests);
            ("Most errors", format!("{}, {errors}", shorten_name(&target.name)))
        });
    slowest.into_iter().chain(most_errors).collect()
}

pub(super) fn describe_failed_check(failed: &FailedCheck) -> String {
    format!("{} × {}: {}", failed.count, shorten_name(&failed.target), failed.check)
}

pub(super) fn describe_example(FailureExample { url, status, body }: &FailureExample) -> String {
    format!("{url} returned {status}")
        + &body.as_ref().map_or(String::new(), |body| format!(" {body}"))
}

/// The label, and what was fetched.
pub(super) fn describe_title(report: &Report) -> String {
    report.label.as_ref().map_or(String::new(), |label| format!("{label}: "))
        + &describe_subject(report)
}

/// What was fetched.
pub(super) fn describe_subject(report: &Report) -> String {
    let mut seen = HashSet::new();
    let mut subjects: Vec<_> = (report.generators.iter())
        .filter_map(|generator| describe_targets(&generator.settings))
        .filter(|subject| seen.insert(subject.clone()))
        .collect();
    if subjects.len() > MAX_LISTED_SUBJECTS {
        let other_count = subjects.split_off(MAX_LISTED_SUBJECTS).len();
        subjects.push(format!("{other_count} more"));
    }
    if subjects.is_empty() { "no target".to_owned() } else { subjects.join(" and ") }
}

fn describe_targets(settings: &Settings) -> Option<String> {
    let first = settings.targets.first()?;
    Some(match settings.target_count {
        1 => format!("{} {}", first.method, first.url),
        count => format!("{count} targets, from {} {}", first.method, first.url),
    })
}

/// How it was fetched.
pub(super) fn describe_method(report: &Report) -> String {
    let run_count = report.generators.len();
    let open_count = report.generators.iter().filter_map(|run| run.settings.rate).count();
    let pace = if open_count == 0 {
        "closed loop".to_owned()
    } else if open_count < run_count {
        "open and closed loops".to_owned()
    } else {
        let rate = report.average_setting(|settings| settings.rate.unwrap_or(0.0));
        match report.by_stage.len() {
            0 => format!("open loop at {} requests/s", show_rate(rate)),
            count => format!("open loop in {}", counted(count as u128, "stage")),
        }
    };
    let average_count = |get_count: fn(&Settings) -> usize| {
        report.average_setting(|settings| get_count(settings) as f64).round() as u128
    };
    let protocols = report.list_protocols();
    let mut connections = counted(average_count(|settings| settings.connections), "connection");
    if protocols.contains(&Protocol::Http2) {
        let total = report.average_setting(|run| run.connections as f64 * run.streams as f64);
        let each = ratio(total, report.average_setting(|settings| settings.connections as f64));
        connections += &format!(" of {}", counted(each.round() as u128, "stream"));
    }
    let protocols: Vec<_> = protocols.into_iter().map(Protocol::name).collect();
    let shards = counted(average_count(|settings| settings.threads), "shard");
    let merged = match report.average_setting(|_| 1.0) {
        _ if run_count <= 1 => String::new(),
        ..1.01 => format!("{run_count} runs in sequence, on average: "),
        overlap => format!("{run_count} runs merged, {overlap:.1} at a time, on average: "),
    };
    let repeats = match is_repeated(report) {
        true => format!(" in {} repetitions", report.repeats.len()),
        false => String::new(),
    };
    format!(
        "{merged}{pace}, {connections}, {shards} on {}, {}, {:.2} s{repeats}",
        report.driver,
        protocols.join(" and "),
        report.duration_s
    )
}

/// Labelled lines on what became of the requests.
pub(super) fn describe_totals(report: &Report) -> Vec<(&'static str, String)> {
    let counters = &report.counters;
    let outcomes: Vec<_> = (Outcome::ALL.into_iter())
        .map(|outcome| (outcome, counters.requests.get(outcome)))
        .filter(|&(outcome, count)| count > 0 || outcome == Outcome::Ok)
        .map(|(outcome, count)| format!("{count} {}", outcome.name().replace('_', " ")))
        .collect();
    let mut lines = vec![(
        "Requests",
        format!("{} scheduled: {}", counters.requests.scheduled, outcomes.join(", ")),
    )];
    if !counters.statuses.is_empty() {
        lines.push(("Statuses", format_statuses(counters.statuses.iter())));
    }
    let errors = counters.errors.iter();
    lines.extend(errors.map(|(kind, errors)| {
        ("Errors", format!("{} × {kind}: {}", errors.count, errors.example))
    }));
    lines.extend(report.sum_connections().iter().flat_map(describe_connections));
    let mut rate = format!("{:.2}", report.rps);
    if counters.requests.responses() > counters.requests.ok {
        rate += &format!(" ok, of {:.2} responses", report.response_rps);
    }
    lines.push(("Requests/sec", rate));
    lines.push(("Transfer/sec", show_bytes(report.bytes_per_s as u64)));
    lines
}

fn describe_connections(connections: &Connections) -> Vec<(&'static str, String)> {
    let tls_lines = connections.tls.iter().map(|tls| {
        let count = counted(tls.connections.into(), "connection");
        let percent = ratio(100.0 * tls.resumed as f64, tls.connections as f64);
        ("TLS", format!("{}, {}: {count}, {percent:.1}% resumed", tls.version, tls.cipher_suite))
    });
    let used_line = ("Connections", format!("{} carried requests", connections.used));
    [used_line].into_iter().chain(tls_lines).collect()
}

pub(super) fn describe_sweep(sweep: &Sweep) -> String {
    let next_step = sweep.steps.iter().find(|step| Some(step.rate) > sweep.best_rate);
    let Some(step) = next_step.filter(|step| step.generator_limited) else {
        return describe_best_rate(sweep);
    };
    let reached = sweep.best_rate.map_or(String::new(), |rate| {
        format!("{} was met at {} requests/s. ", sweep.objective, show_rate(rate))
    });
    let cause = step.limit.as_ref().map_or(String::new(), |cause| format!(": {cause}"));
    format!(
        "The server's capacity was not found. {reached}At {} requests/s the generator was the limit{cause}.",
        show_rate(step.rate)
    )
}

fn describe_best_rate(sweep: &Sweep) -> String {
    let objective = &sweep.objective;
    match (sweep.best_rate, sweep.steps.iter().all(|step| step.met)) {
        _ if sweep.steps.is_empty() => format!("No rate was judged against {objective}."),
        (None, _) => format!("No rate met {objective}."),
        (Some(rate), true) => {
            format!("Every rate met {objective}, up to {} requests/s.", show_rate(rate))
        }
        (Some(rate), false) => {
            format!("The highest rate that met {objective} is {} requests/s.", show_rate(rate))
        }
    }
}

/// What the run cost one process.
pub(super) fn describe_cost(generator: &Generator) -> String {
    let requests: f64 = generator.shards.iter().map(|shard| shard.requests as f64).sum();
    let each = show_time(ratio(generator.cpu_s * 1e9, requests) as u64);
    let memory = generator
        .peak_memory_bytes
        .map_or(String::new(), |bytes| format!(", {} of memory", show_bytes(bytes)));
    let dials = counted(generator.dials.into(), "dial");
    format!("{:.2} s of CPU ({each} a request){memory}, {dials}", generator.cpu_s)
}

fn counted(count: u128, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
