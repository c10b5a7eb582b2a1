//! Converts a version 1 report to the current format.
//!
//! Version 1 put timeouts and unfinished requests in one histogram with the successes, where they
//! stay. It did not record the service times of failures, or which connections were used.

use anyhow::{Context, Result};
use serde_json::Value;

use super::{
    Counts, DIAL_PHASES, Distribution, Generator, Report, VERSION, mark_partial_seconds, read,
};
use crate::units::ratio;

pub(super) fn migrate_version_1(json: &str) -> Result<Report> {
    let mut report: Report = serde_json::from_value(convert_keys(serde_json::from_str(json)?)?)?;
    read::check_size(std::slice::from_ref(&report))?;
    report.version = VERSION;
    convert_rates(&mut report);
    remove_reused_connections_from_dial_phases(&mut report);
    mark_partial_seconds(&mut report.series, report.duration_s);
    if let [generator] = &mut report.generators[..] {
        generator.started_unix_s = Some(report.started_unix_s);
        generator.duration_s = report.duration_s;
    } else {
        for generator in &mut report.generators {
            generator.duration_s = estimate_duration_s(generator).min(report.duration_s).max(0.0);
        }
    }
    Ok(report)
}

/// Renames keys, and adds the new ones with empty values.
fn convert_keys(mut report: Value) -> Result<Value> {
    let fields = report.as_object_mut().context("it is not a JSON object")?;
    for (old_key, new_key) in
        [("latency_us", "ok_us"), ("service_us", "ok_service_us"), ("rps", "response_rps")]
    {
        let value = fields.remove(old_key).with_context(|| format!("missing field `{old_key}`"))?;
        fields.insert(new_key.to_owned(), value);
    }
    let empty_distribution = serde_json::to_value(Distribution::default())?;
    fields.insert("unfinished_us".to_owned(), empty_distribution.clone());
    fields.insert("failed_service_us".to_owned(), empty_distribution);
    fields.insert("rps".to_owned(), 0.into());
    for (pointer, key, value) in [
        ("/series", "partial", Value::from(false)),
        ("/generators", "duration_s", 0.into()),
        ("/generators", "fell_behind", false.into()),
        ("/sweep/steps", "fell_behind", false.into()),
    ] {
        let items = report.pointer_mut(pointer).and_then(Value::as_array_mut).into_iter().flatten();
        for item in items.filter_map(Value::as_object_mut) {
            item.insert(key.to_owned(), value.clone());
        }
    }
    Ok(report)
}

/// Version 1 counted responses of any status, over a duration that ran on to the last of them.
fn convert_rates(report: &mut Report) {
    let get_ok_share = |counts: &Counts| ratio(counts.ok as f64, counts.responses() as f64);
    report.rps = report.response_rps * get_ok_share(&report.counters.requests);
    for step in report.sweep.iter_mut().flat_map(|sweep| &mut sweep.steps) {
        step.rps *= get_ok_share(&step.requests);
    }
    // The series tells which responses came within `-d`, if that is a whole number of seconds.
    let [generator] = &mut report.generators[..] else { return };
    let is_exceeded = |limit_s: &f64| (1.0..report.duration_s).contains(limit_s);
    let Some(limit_s) = generator.settings.duration_s.filter(is_exceeded) else { return };
    // An even schedule was rounded up to a whole interval, which is not falling behind.
    let interval_s = generator.settings.rate.map_or(0.0, f64::recip);
    if limit_s.fract() != 0.0 || report.duration_s <= limit_s + interval_s {
        return;
    }
    let mut within = Counts::default();
    for second in report.series.iter().filter(|second| f64::from(second.second) < limit_s) {
        within.add(&second.requests);
    }
    let response_rps = within.responses() as f64 / limit_s;
    generator.fell_behind = generator.settings.rate.is_some();
    report.bytes_per_s *= ratio(response_rps, report.response_rps);
    report.response_rps = response_rps;
    report.rps = within.ok as f64 / limit_s;
    report.duration_s = limit_s;
}

/// Version 1 recorded a zero in each dial phase for a request on a reused connection.
fn remove_reused_connections_from_dial_phases(report: &mut Report) {
    let phases = &mut report.counters.phases_us;
    let connect = phases.iter().find(|phase| phase.phase == "connect");
    let reused_count = connect.map_or(0, |phase| phase.times.histogram().count_at(0));
    for phase in phases.iter_mut().filter(|phase| DIAL_PHASES.contains(&phase.phase.as_str())) {
        phase.times = phase.times.remove_zeros(reused_count);
    }
}

/// A merged report did not keep its parts' durations. A shard's busy and idle time add up to one.
fn estimate_duration_s(generator: &Generator) -> f64 {
    let shard_times = generator.shards.iter().map(|shard| shard.busy_s + shard.idle_s);
    shard_times.fold(0.0, f64::max).min(generator.settings.duration_s.unwrap_or(f64::MAX))
}
