//! `ringfetch load`: closed and open loops as shard-local tasks, and an honest account of them.

mod args;
mod backlog;
mod breakdown;
mod collector;
mod completion;
mod connections;
pub(crate) mod excerpt;
mod generator;
pub(crate) mod hints;
mod progress_line;
mod rates;
mod recorder;
mod repeat;
mod request_log;
mod schedule;
mod shard;
mod shard_state;
mod signals;
pub(crate) mod stages;
mod streaming;
mod sweep;
pub(crate) mod workload;

use std::process::ExitCode;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, anyhow, ensure};

pub(crate) use args::Args;
use generator::{CONNECT_AHEAD, Generator};
use request_log::RequestLog;
use signals::INTERRUPTED;

use crate::Usage;
use crate::report::{PlannedMetrics, Report};
use crate::terminal::{self, StatusLine};
use crate::units::LONGEST;

pub(crate) fn run(args: &Args) -> Result<ExitCode> {
    if args.script.is_some() {
        let advice = "Lua scripts are not supported; put methods, headers and bodies in a targets file (--targets FILE). For ab's timeout, use --timeout";
        return Err(anyhow!(advice)).context(Usage("-s"));
    }
    args.check_credentials()?;
    let mut generator = Generator::new(args, args.outputs.needs_series())?;
    // The generator has read the input files, which the outputs must not replace.
    let outputs = args.outputs.check(args.request_log.as_deref())?;
    check_conditions(args, generator.get_target_names())?;
    let log_file =
        outputs.request_log.as_ref().map(|destination| destination.open()).transpose()?;
    signals::watch(generator.interrupted.clone())?;
    let start_at = lead_in(&mut generator, args)?;
    // Only now, so that the warm-up is not logged.
    let start_log = |file| RequestLog::start(file, generator.get_target_names().to_vec());
    generator.request_log = log_file.map(start_log).transpose()?;
    let recorded = (!generator.is_interrupted()).then(|| record(&mut generator, args, start_at));
    let (log_counts, log_error) = generator.request_log.take().map(RequestLog::finish).unzip();
    let is_worth_saving = |run: &Report| !run.interrupted || run.counters.requests.scheduled > 0;
    let Some(mut report) = recorded.transpose()?.filter(is_worth_saving) else {
        terminal::notice("interrupted before anything was measured");
        return Ok(ExitCode::from(INTERRUPTED));
    };
    report.request_log = log_counts;
    let log_error = log_error.flatten();
    let status = match &report.sweep {
        _ if report.interrupted => Some(ExitCode::from(INTERRUPTED)),
        Some(sweep) if sweep.best_rate.is_none() => Some(ExitCode::FAILURE),
        _ => None,
    };
    let gated = outputs.deliver(vec![("this run".to_owned(), report)])?;
    match log_error {
        Some(error) => Err(error).context("cannot write the request log"),
        None => Ok(status.unwrap_or(gated)),
    }
}

/// A misspelt name in a condition must not cost a whole run.
fn check_conditions(args: &Args, target_names: &[String]) -> Result<()> {
    let planned = PlannedMetrics {
        target_names,
        stage_count: args.plan().stages.map_or(0, |stages| stages.list().len()),
        has_phases: args.has_timings(),
        has_chunk_timings: args.chunk_timings,
    };
    if let Some(objective) = &args.objective {
        objective.check_measurable(&planned).context(Usage("--objective"))?;
    }
    args.outputs.check_conditions(&planned)
}

/// Makes the run that `args` describe, and saves and prints nothing.
pub(crate) fn measure(args: &Args) -> Result<Report> {
    let mut generator = Generator::new(args, false)?;
    let start_at = lead_in(&mut generator, args)?;
    record(&mut generator, args, start_at)
}

/// Waits for the start, connects and warms up. Returns the moment that is still to be waited for.
fn lead_in(generator: &mut Generator, args: &Args) -> Result<Option<SystemTime>> {
    let plan = args.plan();
    let mut start_at = args.start_at;
    if let Some(moment) = start_at {
        approach(moment, generator)?;
    }
    if generator.is_interrupted() {
        return Ok(None);
    }
    generator.connect_ahead(&plan)?;
    if let Some(warmup) = args.warmup.filter(|warmup| !warmup.is_zero()) {
        generator.run("warming up", &plan.create_warmup(warmup), start_at.take())?;
    }
    Ok(start_at)
}

fn record(generator: &mut Generator, args: &Args, start_at: Option<SystemTime>) -> Result<Report> {
    let plan = args.plan();
    match args.sweep.zip(args.objective.as_ref()) {
        Some((rates, objective)) => {
            let first = generator.run(&sweep::label(rates.0), &plan, start_at)?;
            sweep::run(generator, rates, objective, first, &plan)
        }
        None if args.repeat > 1 => repeat::run(generator, &plan, args.repeat, start_at),
        None => generator.run("running", &plan, start_at),
    }
}

/// Waits until there is just time to connect before `moment`.
fn approach(moment: SystemTime, generator: &Generator) -> Result<()> {
    let left = || moment.duration_since(SystemTime::now());
    let wait = left().map_err(|late| {
        anyhow!("--start-at passed {:.1?} ago, by this host's clock", late.duration())
    })?;
    ensure!(
        wait <= LONGEST,
        "--start-at is more than a year away; it is in seconds, not milliseconds"
    );
    let mut status = StatusLine::new(true);
    while let Ok(left) = left()
        && left > CONNECT_AHEAD
        && !generator.is_interrupted()
    {
        status.show(&format!("starting in {}s", left.as_secs()));
        std::thread::sleep((left - CONNECT_AHEAD).min(Duration::from_millis(100)));
    }
    Ok(())
}
