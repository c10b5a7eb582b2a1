//! Runs as one page that needs no network and runs no script. maud escapes all text put into it.

use anyhow::Result;
use maud::{DOCTYPE, Html, html};
use serde_json::Value;

use super::charts::{self, Chart};
use super::comparison::Comparison;
use super::metric::unpack_distribution;
use super::tables::{self, Rows};
use super::{Generator, Named, Report, descriptions, diagnostics, glossary};
use crate::units::{ratio, show_bytes, show_rate};

pub(crate) fn page(runs: &[Named]) -> Result<String> {
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'";
                title { "ringfetch: " (descriptions::describe_title(&runs[0].1)) }
                style { (Html::from_already_escaped_const(include_str!("page.css"))) }
            }
            body {
                @if runs.len() > 1 { (render_comparison(runs)?) }
                @for run in runs { (article(run, runs.len() > 1)?) }
                section.glossary {
                    h2 { "Terms" }
                    (facts(glossary::TERMS.map(|(term, meaning)| (term, meaning.to_owned()))))
                }
            }
        }
    };
    Ok(page.into_string())
}

fn render_comparison(runs: &[Named]) -> Result<Html> {
    let Comparison { conclusions, warnings, rows } = Comparison::new(runs);
    Ok(html! {
        article {
            h1 { (runs.len()) " runs compared" }
            @for conclusion in conclusions { p.finding { (conclusion) } }
            @for warning in warnings { p.warning { (warning) } }
            .panels {
                section.wide[runs.len() > 2] { (table(&rows)) }
                (chart("Latency by percentile", glossary::PERCENTILE_CHART, charts::percentiles(runs)?))
            }
        }
    })
}

fn article(run: &Named, with_name: bool) -> Result<Html> {
    let (name, report) = run;
    let title = match with_name {
        true => format!("{name}: {}", descriptions::describe_subject(report)),
        false => descriptions::describe_title(report),
    };
    Ok(html! {
        article {
            h1 { (title) }
            p { (descriptions::describe_method(report)) ", from " (humantime::format_rfc3339_seconds(report.started())) }
            @for warning in diagnostics::list_warnings(report) { p.warning { (warning) } }
            .figures { @for (label, figure) in headlines(report) { div { b { (figure) } (label) } } }
            .panels {
                @if let Some(sweep) = &report.sweep {
                    section.wide { h2 { (descriptions::describe_sweep(sweep)) } (table(&tables::sweep(sweep))) }
                    (chart("Latency by rate", glossary::SWEEP_CHART, charts::sweep(sweep)?))
                }
                @if report.by_target.len() > 1 { (render_targets(report)) }
                (render_failed_checks(report))
                @if !report.by_stage.is_empty() {
                    section.wide { h2 { "Stages" } p.caption { (glossary::STAGE_TABLE) } (table(&tables::stages(report))) }
                }
                (chart("Latency by percentile", glossary::PERCENTILE_CHART, charts::percentiles(std::slice::from_ref(run))?))
                (chart("Latency over time", glossary::LATENCY_CHART, charts::latency_over_time(report)?))
                (chart("Rate over time", glossary::RATE_CHART, charts::rate_over_time(report)?))
                @if report.counters.requests.count_errors() > 0 {
                    (chart("Errors over time", glossary::ERROR_CHART, charts::errors_over_time(report)?))
                }
                @if !report.counters.phases_us.is_empty() {
                    (chart("Phases", glossary::PHASE_CHART, charts::phases(report)?))
                    section { h2 { "Phases by percentile" } (table(&tables::phases(report))) }
                }
                section.wide { h2 { "Totals" } (table(&tables::times(report))) (facts(descriptions::describe_totals(report))) }
                @if !report.intervals.is_empty() {
                    section.wide { h2 { "Variation between repetitions" } (table(&tables::intervals(report))) }
                }
                section.wide {
                    h2 { "Generator" }
                    (facts(report.generators.iter().map(|generator| (generator.host.name.as_str(), descriptions::describe_cost(generator)))))
                    (table(&tables::shards(report)))
                    @for generator in &report.generators { (settings(generator)?) }
                }
            }
        }
    })
}

fn render_targets(report: &Report) -> Html {
    let rows = tables::targets(report);
    let p99s: Vec<f64> = (report.by_target.iter())
        .map(|target| unpack_distribution(&target.group, "latency"))
        .map(|latency| latency.map_or(0.0, |times| times.percentile(99.0) as f64))
        .collect();
    let highest = p99s.iter().copied().fold(0.0, f64::max);
    html! {
        section.wide {
            h2 { "Targets" }
            (facts(descriptions::describe_worst_targets(report)))
            table {
                tr { @for cell in &rows[0] { th { (cell) } } th.bar { "p99, to scale" } }
                @for ((row, target), p99) in rows[1..].iter().zip(&report.by_target).zip(&p99s) {
                    tr.failing[target.group.requests.count_errors() > 0] {
                        td title=(target.name) { (row[0]) }
                        @for cell in &row[1..] { td { (cell) } }
                        td.bar { div style=(format!("width: {:.1}%", ratio(100.0 * p99, highest))) {} }
                    }
                }
            }
        }
    }
}

fn render_failed_checks(report: &Report) -> Html {
    let entries = report.counters.check_failures.list_by_count();
    html! {
        @if !entries.is_empty() {
            section.wide {
                h2 { "Failed checks" }
                @for failed in entries {
                    p.finding { (descriptions::describe_failed_check(failed)) }
                    @for example in &failed.examples { p.example { (descriptions::describe_example(example)) } }
                }
            }
        }
    }
}

fn headlines(report: &Report) -> [(&'static str, String); 6] {
    let latency = report.get_distribution("latency");
    let at = |percent| tables::format_percentile(latency, percent);
    [
        ("ok requests/s", show_rate(report.rps)),
        ("p50", at(50.0)),
        ("p99", at(99.0)),
        ("p99.9", at(99.9)),
        ("errors", report.counters.requests.count_errors().to_string()),
        ("received/s", show_bytes(report.bytes_per_s as u64)),
    ]
}

fn settings(generator: &Generator) -> Result<Html> {
    let targets = generator.settings.targets.iter().flat_map(|target| {
        let headers = target.headers.iter().map(|header| ("", header.clone()));
        [(target.method.as_str(), target.url.clone())].into_iter().chain(headers)
    });
    Ok(html! {
        details {
            summary { "Settings of ringfetch " (generator.ringfetch) " on " (generator.host.name) }
            (facts(targets))
            (fields(&serde_json::to_value(&generator.settings)?))
            (fields(&serde_json::to_value(&generator.host)?))
        }
    })
}

/// The simple fields of a JSON object that have a value.
fn fields(object: &Value) -> Html {
    facts(object.as_object().into_iter().flatten().filter_map(|(key, value)| match value {
        Value::Null => None,
        Value::Array(items) if items.iter().all(Value::is_object) => None,
        Value::String(text) => Some((key.as_str(), text.clone())),
        other => Some((key.as_str(), other.to_string())),
    }))
}

fn facts<'a>(facts: impl IntoIterator<Item = (&'a str, String)>) -> Html {
    html! { dl { @for (label, value) in facts { dt { (label) } dd { (value) } } } }
}

fn chart(title: &str, caption: &str, Chart { svg, legend }: Chart) -> Html {
    html! {
        section {
            h2 { (title) }
            p.caption { (caption) }
            .legend { @for (name, colour) in legend { span style={ "border-color: " (colour) } { (name) } } }
            div role="img" aria-label=(title) { (Html::from_already_escaped(svg)) }
        }
    }
}

/// A zero-width space lets a heading break after its slash.
fn table(rows: &Rows) -> Html {
    html! {
        table {
            @for (index, row) in rows.iter().enumerate() {
                tr { @for cell in row { @if index == 0 { th { (cell.replace('/', "/\u{200b}")) } } @else { td { (cell) } } } }
            }
        }
    }
}
