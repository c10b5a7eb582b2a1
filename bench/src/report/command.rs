//! `ringfetch report`: saved runs shown, compared or merged.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, anyhow, bail, ensure};

use super::{Generator, Named, Outputs, Report, Target, merge};
use crate::{Usage, input, terminal};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// JSON reports saved by `load`. One is shown; several are compared with the first
    #[arg(value_name = "FILE", required = true)]
    files: Vec<PathBuf>,
    /// Add the runs up into one, by their histograms. --json and --hdr imply it for runs of the same targets and protocol
    #[arg(long)]
    merge: bool,
    #[command(flatten)]
    outputs: Outputs,
}

pub(crate) fn run(args: &Args) -> Result<ExitCode> {
    let outputs = args.outputs.check(None)?;
    let mut runs: Vec<Named> = args.files.iter().map(|path| read(path)).collect::<Result<_>>()?;
    refuse_to_lose_a_run(&args.outputs, &runs)?;
    if runs.len() > 1 && (args.merge || args.outputs.need_one_run()) {
        if !args.merge && args.outputs.has_conditions() {
            let advice = "--json and --hdr merge the runs; add --merge to gate them as one";
            return Err(anyhow!(advice)).context(Usage("--fail-if"));
        }
        if !args.merge {
            refuse_different_runs(&runs).context(Usage("--json or --hdr"))?;
        }
        refuse_doubles(&runs)?;
        merge::describe_shared_partitions(&runs).iter().for_each(terminal::notice);
        runs = vec![merge::merge(runs)?];
    }
    outputs.deliver(runs)
}

/// With its file name forgotten, `--json run-*.json` would replace the first run with the others.
fn refuse_to_lose_a_run(outputs: &Outputs, runs: &[Named]) -> Result<()> {
    for (path, is_json) in outputs.paths().filter(|(path, _)| path.is_file()) {
        let Ok((name, saved)) = read(path) else { continue };
        let is_read = runs.iter().any(|(_, run)| identities(run).eq(identities(&saved)));
        // An earlier merge can be made again from its parts.
        let is_kept = is_json && (is_read || saved.generators.len() > 1);
        ensure!(
            is_kept,
            "cannot write {name}: it holds a saved run, which would be lost; remove it first"
        );
    }
    Ok(())
}

/// `--json` and `--hdr` alone must not add up runs that were meant to be compared.
fn refuse_different_runs(runs: &[Named]) -> Result<()> {
    fn list_targets(run: &Report) -> impl Iterator<Item = (usize, &[Target])> {
        let settings = run.generators.iter().map(|generator| &generator.settings);
        settings.map(|settings| (settings.target_count, &settings.targets[..]))
    }
    for ((first_name, first), (name, run)) in runs.iter().zip(&runs[1..]) {
        let is_subset = |part, whole| {
            list_targets(part).all(|targets| list_targets(whole).any(|known| known == targets))
        };
        ensure!(
            is_subset(first, run) || is_subset(run, first),
            "{first_name} and {name} have different targets; add --merge to add them up"
        );
        ensure!(
            !first.list_protocols().is_disjoint(&run.list_protocols()),
            "{first_name} and {name} have different protocols; add --merge to add them up"
        );
    }
    Ok(())
}

/// A run that is merged with itself would show twice its rate.
fn refuse_doubles(runs: &[Named]) -> Result<()> {
    let mut seen = HashMap::new();
    for (name, run) in runs {
        for identity in identities(run) {
            if let Some(first) = seen.insert(identity, name) {
                bail!("cannot merge {first} and {name}: they hold the same run");
            }
        }
    }
    Ok(())
}

/// Tells apart the processes that made a run, also those that began at the same moment.
fn identities(run: &Report) -> impl Iterator<Item = String> {
    run.generators.iter().map(|Generator { host, settings, cpu_s, dials, shards, .. }| {
        format!("{:?}", (host, settings, cpu_s, dials, shards))
    })
}

pub(super) fn read(path: &Path) -> Result<Named> {
    let name = path.display().to_string();
    let report = Report::from_json(&input::text(path)?).with_context(|| name.clone())?;
    Ok((name, report))
}
