//! The page's charts, drawn as SVG by plotters, which escapes the text that it is given.

use anyhow::Result;
use plotters::prelude::*;

use super::axis::Axis;
use super::{Condition, Counts, Named, Outcome, Phase, Report, Second, Sweep};
use crate::units::ratio;

const SIZE: (u32, u32) = (560, 270);
/// Okabe and Ito's palette, which stays distinct for colour-blind readers.
const COLOURS: [RGBColor; 6] = [
    RGBColor(0, 114, 178),
    RGBColor(230, 159, 0),
    RGBColor(213, 94, 0),
    RGBColor(0, 158, 115),
    RGBColor(204, 121, 167),
    RGBColor(86, 180, 233),
];
/// The percentile axis counts nines: 1 is p90, and 5 is p99.999.
const MAX_NINES: f64 = 5.0;
const MOST_MARKED_POINTS: usize = 40;

/// The legend is drawn by the page, where it cannot cover the data.
pub(super) struct Chart {
    pub(super) svg: String,
    /// The name and the CSS colour of each line.
    pub(super) legend: Vec<(String, String)>,
}

type Line = (String, Vec<(f64, f64)>);
type Format<'a> = &'a dyn Fn(&f64) -> String;

/// Latency by percentile: beside service time for one run, and run by run for several.
pub(super) fn percentiles(runs: &[Named]) -> Result<Chart> {
    let trace_curve = |label: String, run: &Report, name: &str| -> Option<Line> {
        let times = run.get_distribution(name)?;
        // Beyond this, every percentile is the maximum.
        let max_nines = (times.count() as f64).log10().clamp(1.0, MAX_NINES);
        let nines = (0..=250).map(|step| f64::from(step) / 250.0 * max_nines);
        Some((label, nines.map(|nines| (nines, times.percentile(percent(nines)) as f64)).collect()))
    };
    let lines: Vec<_> = match runs {
        [(_, run)] => (["latency", "service", "failed", "first_chunk", "chunk_gap"].into_iter())
            .filter_map(|name| trace_curve(name.to_owned(), run, name))
            .collect(),
        _ => (runs.iter())
            .filter_map(|(name, run)| trace_curve(name.clone(), run, "latency"))
            .collect(),
    };
    let label = |nines: &f64| format!("p{}", (percent(*nines) * 1e3).round() / 1e3);
    time_chart("percentile", &label, &lines)
}

fn percent(nines: f64) -> f64 {
    100.0 - 100.0 / 10_f64.powf(nines)
}

/// A partial second is left out, since the responses that follow the duration are in it too.
pub(super) fn rate_over_time(report: &Report) -> Result<Chart> {
    let trace_rate = |name: &str, mean_rate: f64, get_count: fn(&Counts) -> u64| {
        let (name, mut points) = over_time(&report.series, name, |second| {
            (!second.partial).then(|| get_count(&second.requests) as f64)
        });
        if points.is_empty() {
            points.push((report.duration_s, mean_rate));
        }
        (name, points)
    };
    let mut lines = vec![trace_rate("ok/s", report.rps, |counts| counts.ok)];
    let offered =
        over_time(&report.series, "offered/s", |second| second.offered.filter(|_| !second.partial));
    if !offered.1.is_empty() {
        lines.push(offered);
    }
    if report.counters.requests.responses() > report.counters.requests.ok {
        lines.push(trace_rate("responses/s", report.response_rps, Counts::responses));
    }
    count_chart(&lines)
}

pub(super) fn errors_over_time(report: &Report) -> Result<Chart> {
    let seen = Outcome::ALL.into_iter().filter(|&outcome| {
        !matches!(outcome, Outcome::Ok | Outcome::Unfinished)
            && report.counters.requests.get(outcome) > 0
    });
    let lines = seen.map(|outcome| {
        let mut last_whole_count = 0;
        over_time(&report.series, outcome.name(), |second| {
            let count = second.requests.get(outcome);
            if !second.partial {
                last_whole_count = count;
            }
            // A lower count in a partial second would read as a recovery.
            (!second.partial || count > last_whole_count).then_some(count as f64)
        })
    });
    count_chart(&lines.collect::<Vec<_>>())
}

/// Partial seconds join the second before them. Alone, they hold only the slowest of its requests.
pub(super) fn latency_over_time(report: &Report) -> Result<Chart> {
    let merge_group = |group: &[Second]| match group {
        [second] => Ok(second.clone()),
        _ => Second::merge(group[0].second, group),
    };
    let groups = report.series.chunk_by(|_, next| next.partial);
    let series: Vec<_> = groups.map(merge_group).collect::<Result<_>>()?;
    let trace_time = |name: &str, get_micros: fn(&Second) -> Option<u64>| {
        over_time(&series, name, |second| Some(get_micros(second)? as f64 * 1e3))
    };
    let mut lines = vec![
        trace_time("p50", |second| {
            (second.requests.ok > 0).then_some(second.latencies.latency_us.p50)
        }),
        trace_time("p99", |second| {
            (second.requests.ok > 0).then_some(second.latencies.latency_us.p99)
        }),
        trace_time("failed p99", |second| second.latencies.get_failed_p99()),
    ];
    lines.retain(|(_, points)| !points.is_empty());
    time_chart("seconds", &plain, &lines)
}

pub(super) fn sweep(sweep: &Sweep) -> Result<Chart> {
    let steps = || sweep.steps.iter().filter(|step| step.get_latency().is_some());
    let mut lines = Vec::from([50.0, 99.0, 99.9].map(|percent| {
        (
            format!("p{percent}"),
            steps().map(|step| (step.rate, step.latency_us.percentile(percent) as f64)).collect(),
        )
    }));
    let bound = Condition::parse_objective(&sweep.objective)?.bound();
    let ends = [sweep.steps.first(), sweep.steps.last()].into_iter().flatten();
    lines.push((sweep.objective.clone(), ends.map(|step| (step.rate, bound)).collect()));
    time_chart("requests/s", &plain, &lines)
}

/// The mean time that a request spends in each phase, laid end to end. A dial's time is spread over
/// all requests, so that the bars add up to the mean latency.
pub(super) fn phases(report: &Report) -> Result<Chart> {
    let phases = &report.counters.phases_us;
    let request_count = phases.iter().map(|phase| phase.times.count()).max().unwrap_or(0);
    let get_mean_time = |phase: &Phase| {
        phase.times.mean() as f64 * ratio(phase.times.count() as f64, request_count as f64)
    };
    let total: f64 = phases.iter().map(get_mean_time).sum();
    let last = phases.len() as i32 - 1;
    let name = |row: &SegmentValue<i32>| match row {
        SegmentValue::CenterOf(row) => {
            phases.get((last - row) as usize).map(|phase| phase.phase.clone())
        }
        _ => None,
    };
    let svg = draw(|mut builder| {
        let mut chart =
            builder.build_cartesian_2d(0.0..total.max(1.0), (0..last).into_segmented())?;
        let mut mesh = chart.configure_mesh();
        mesh.disable_mesh().label_style(font()).x_labels(6).x_desc("mean time for each request");
        mesh.x_label_formatter(&time)
            .y_label_formatter(&|row| name(row).unwrap_or_default())
            .draw()?;
        let mut end = 0.0;
        chart.draw_series(phases.iter().zip((0..=last).rev()).map(|(phase, row)| {
            let start = end;
            end += get_mean_time(phase);
            let corners = [(start, SegmentValue::Exact(row)), (end, SegmentValue::Exact(row + 1))];
            let mut bar = Rectangle::new(corners, COLOURS[0].filled());
            bar.set_margin(5, 5, 0, 0);
            bar
        }))?;
        Ok(())
    })?;
    Ok(Chart { svg, legend: Vec::new() })
}

fn over_time(series: &[Second], name: &str, mut value: impl FnMut(&Second) -> Option<f64>) -> Line {
    let points =
        series.iter().filter_map(|second| Some((f64::from(second.second) + 1.0, value(second)?)));
    (name.to_owned(), points.collect())
}

fn count_chart(lines: &[Line]) -> Result<Chart> {
    let highest = points(lines).map(|(_, count)| count).fold(1.0, f64::max);
    line_chart(("seconds", &plain), (Axis::new_linear(0.0, highest * 1.1, 1.0), &plain), lines)
}

fn time_chart(x_name: &str, x_format: Format, lines: &[Line]) -> Result<Chart> {
    let y_axis = Axis::fit_times(points(lines).map(|(_, time)| time));
    line_chart((x_name, x_format), (y_axis, &time), lines)
}

fn line_chart(x: (&str, Format), y: (Axis, Format), lines: &[Line]) -> Result<Chart> {
    let ((x_name, x_format), (y_axis, y_format)) = (x, y);
    let x_axis = Axis::new_linear(0.0, points(lines).map(|(x, _)| x).fold(0.0, f64::max), 1.0);
    let coloured = || lines.iter().zip(COLOURS.into_iter().cycle());
    let svg = draw(|mut builder| {
        let mut chart = builder.build_cartesian_2d(x_axis, y_axis)?;
        let mut mesh = chart.configure_mesh();
        mesh.bold_line_style(BLACK.mix(0.1)).axis_style(BLACK.mix(0.4)).label_style(font());
        mesh.x_desc(x_name).x_label_formatter(x_format).y_label_formatter(y_format).draw()?;
        // The first line is the main one, so it is drawn on top.
        for ((_, points), colour) in coloured().collect::<Vec<_>>().into_iter().rev() {
            let marker = if points.len() <= MOST_MARKED_POINTS { 2 } else { 0 };
            let series = LineSeries::new(points.iter().copied(), colour.stroke_width(2));
            chart.draw_series(series.point_size(marker))?;
        }
        Ok(())
    })?;
    let legend = coloured().map(|((name, _), RGBColor(red, green, blue))| {
        (name.clone(), format!("rgb({red} {green} {blue})"))
    });
    Ok(Chart { svg, legend: legend.collect() })
}

fn draw(chart: impl FnOnce(ChartBuilder<SVGBackend>) -> Result<()>) -> Result<String> {
    let mut svg = String::new();
    {
        let area = SVGBackend::with_string(&mut svg, SIZE).into_drawing_area();
        let mut builder = ChartBuilder::on(&area);
        builder.margin(10).margin_right(30).x_label_area_size(42).y_label_area_size(70);
        chart(builder)?;
        area.present()?;
    }
    Ok(svg)
}

fn points(lines: &[Line]) -> impl Iterator<Item = (f64, f64)> + Clone {
    lines.iter().flat_map(|(_, points)| points).copied()
}

fn font() -> (&'static str, u32) {
    ("sans-serif", 15)
}

fn plain(number: &f64) -> String {
    ((number * 100.0).round() / 100.0).to_string()
}

fn time(nanoseconds: &f64) -> String {
    format!("{:?}", std::time::Duration::from_nanos(nanoseconds.round() as u64))
}
