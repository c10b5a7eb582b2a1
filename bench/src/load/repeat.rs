//! `--repeat`: the same run several times on the same connections, as one report.

use std::time::SystemTime;

use anyhow::{Context, Result};

use super::connections::ConnectionCounter;
use super::generator::Generator;
use super::schedule::Plan;
use crate::report::{self, Report, ShardUse, merge};
use crate::units::ratio;

pub(super) fn run(
    generator: &mut Generator,
    plan: &Plan,
    repeat_count: usize,
    mut start_at: Option<SystemTime>,
) -> Result<Report> {
    // Shared, so that a connection that serves every repetition counts once.
    let mut connections = ConnectionCounter::new(0);
    let mut runs = Vec::new();
    while runs.is_empty() || (runs.len() < repeat_count && !generator.is_interrupted()) {
        let label = format!("repetition {}/{repeat_count}", runs.len() + 1);
        let run = generator.run_counting(&label, plan, start_at.take(), &mut connections);
        runs.push(run.context(label)?);
    }
    let parts = runs.iter_mut().flat_map(|run| std::mem::take(&mut run.generators));
    let generators = parts.reduce(append_generator).into_iter().collect();
    let interrupted = generator.is_interrupted();
    Ok(Report { generators, interrupted, ..merge::merge_repeats(runs)? })
}

/// The counts of connections and dials, and the peak memory, are cumulative in `next`.
fn append_generator(total: report::Generator, next: report::Generator) -> report::Generator {
    report::Generator {
        started_unix_s: total.started_unix_s,
        duration_s: total.duration_s + next.duration_s,
        fell_behind: total.fell_behind || next.fell_behind,
        cpu_s: total.cpu_s + next.cpu_s,
        shards: total.shards.iter().zip(next.shards).map(append_shard).collect(),
        limit: total.limit.or(next.limit),
        longest_stall_s: total
            .longest_stall_s
            .into_iter()
            .chain(next.longest_stall_s)
            .reduce(f64::max),
        ..next
    }
}

fn append_shard((total, next): (&ShardUse, ShardUse)) -> ShardUse {
    let requests = total.requests + next.requests;
    let next_weight = ratio(next.requests as f64, requests as f64);
    let average = |get_ratio: fn(&ShardUse) -> f64| {
        get_ratio(total) * (1.0 - next_weight) + get_ratio(&next) * next_weight
    };
    ShardUse {
        requests,
        busy_s: total.busy_s + next.busy_s,
        idle_s: total.idle_s + next.idle_s,
        busy_per_turn_s: average(|shard| shard.busy_per_turn_s),
        ring_entries_per_request: average(|shard| shard.ring_entries_per_request),
        submissions_per_entry: average(|shard| shard.submissions_per_entry),
        completions_per_turn: average(|shard| shard.completions_per_turn),
        ..next
    }
}
