//! The flags that save and gate a result, which `load` and `report` share.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, anyhow, ensure};

use super::condition::Evaluation;
use super::destination::Destination;
use super::read::LONGEST_NAME;
use super::text::TextOptions;
use super::{Condition, Named, PlannedMetrics, command, hdr, html, text};
use crate::{Usage, describe, input, terminal};

#[derive(clap::Args)]
#[command(next_help_heading = "Results")]
pub(crate) struct Outputs {
    /// Print the latency distribution out to p99.999
    #[arg(short = 'L', long)]
    latency: bool,
    /// Also print what the run cost the generator, and each shard's counters
    #[arg(short, long)]
    verbose: bool,
    /// Name the run in reports and comparisons
    #[arg(long, value_name = "TEXT", value_parser = parse_label)]
    label: Option<String>,
    /// Save the whole result as JSON; - is standard output
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
    /// Save a page of charts that works offline
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    /// Save the histograms as an HdrHistogram log
    #[arg(long, value_name = "FILE")]
    hdr: Option<PathBuf>,
    /// Compare with this saved JSON report
    #[arg(long, value_name = "FILE")]
    baseline: Option<PathBuf>,
    /// Exit with status 1 if this holds: 'p99>5ms', 'errors>0.1%', 'TARGET:p99>5ms', or 'p99>+10%' from --baseline
    #[arg(long, value_name = "CONDITION")]
    fail_if: Vec<Condition>,
}

/// Renders the baseline, if any, and then the runs. A format for one run takes the last.
type Render = fn(&[Named]) -> Result<Vec<u8>>;

/// The outputs, once every path is known to be writable.
pub(crate) struct Checked<'a> {
    outputs: &'a Outputs,
    files: Vec<(Destination, Render)>,
    baseline: Option<Named>,
    pub(crate) request_log: Option<Destination>,
}

impl Outputs {
    /// `request_log` is one more path that the command writes. No output may replace a file that
    /// has been read before this call.
    pub(crate) fn check(&self, request_log: Option<&Path>) -> Result<Checked<'_>> {
        if let Some(condition) = self.fail_if.iter().find(|condition| condition.is_relative())
            && self.baseline.is_none()
        {
            let cause = anyhow!("'{condition}' is a change from a baseline; add --baseline FILE");
            return Err(cause.context(Usage("--fail-if")));
        }
        let baseline_file = self.baseline.as_ref().and_then(|path| path.canonicalize().ok());
        let baseline_file = baseline_file.map(Destination::File);
        let mut taken: Vec<Destination> = Vec::new();
        let mut claim_path = |path: &Path| {
            let destination = Destination::check(path)?;
            let is_json = Some(path) == self.json.as_deref();
            let conflict = if taken.contains(&destination) {
                "two reports would go to"
            } else if !is_json && baseline_file.as_ref() == Some(&destination) {
                "a report would replace the baseline"
            } else if matches!(&destination, Destination::File(file) if input::was_read(file)) {
                "a report would replace the input file"
            } else {
                taken.push(destination.clone());
                return Ok(destination);
            };
            Err(anyhow!("{conflict} {}", path.display()))
                .context(Usage("--json, --html, --hdr or --request-log"))
        };
        let formats: [(_, Render); 3] = [
            (&self.json, |runs| {
                Ok([serde_json::to_vec_pretty(&runs[runs.len() - 1].1)?, b"\n".to_vec()].concat())
            }),
            (&self.hdr, |runs| hdr::log(&runs[runs.len() - 1].1)),
            (&self.html, |runs| Ok(html::page(runs)?.into_bytes())),
        ];
        let mut files: Vec<(Destination, Render)> = Vec::new();
        for (path, render) in formats {
            let Some(path) = path else { continue };
            files.push((claim_path(path)?, render));
        }
        let request_log = request_log.map(claim_path).transpose()?;
        // Read last, since `--json` may replace it.
        let baseline = self.baseline.as_deref().map(command::read).transpose()?;
        Ok(Checked { outputs: self, files, baseline, request_log })
    }

    /// Fails if the run would not measure the metric of a condition.
    pub(crate) fn check_conditions(&self, planned: &PlannedMetrics<'_>) -> Result<()> {
        let mut conditions = self.fail_if.iter();
        conditions
            .try_for_each(|condition| condition.check_measurable(planned))
            .context(Usage("--fail-if"))
    }

    pub(crate) fn needs_series(&self) -> bool {
        self.paths().next().is_some() || self.baseline.is_some()
    }

    pub(super) fn has_conditions(&self) -> bool {
        !self.fail_if.is_empty()
    }

    /// Each path, and whether it is to get a report that can be read back.
    pub(super) fn paths(&self) -> impl Iterator<Item = (&PathBuf, bool)> {
        let paths = [(&self.json, true), (&self.hdr, false), (&self.html, false)];
        paths.into_iter().filter_map(|(path, is_json)| Some((path.as_ref()?, is_json)))
    }

    /// Whether a format was asked for that holds a single run.
    pub(super) fn need_one_run(&self) -> bool {
        self.json.is_some() || self.hdr.is_some()
    }
}

impl Checked<'_> {
    /// Saves, prints and gates one run, or several side by side. One failure stops nothing else.
    pub(crate) fn deliver(mut self, mut runs: Vec<Named>) -> Result<ExitCode> {
        if let Some(label) = &self.outputs.label {
            let [(_, report)] = &mut runs[..] else {
                return Err(anyhow!("it names one run; add --merge").context(Usage("--label")));
            };
            report.label = Some(label.clone());
        }
        let baseline_count = usize::from(self.baseline.is_some());
        runs.splice(..0, self.baseline.take());
        apply_labels(&mut runs);
        let saved =
            self.files.iter().map(|(destination, render)| destination.write(&render(&runs)?));
        let mut failures: Vec<String> =
            saved.filter_map(Result::err).map(|error| describe(&error)).collect();
        self.print_summary(&runs, baseline_count)?;

        let (baseline, runs) = runs.split_at(baseline_count);
        let baseline = baseline.first().map(|(_, report)| report);
        for (name, report) in runs {
            let prefix = if runs.len() > 1 { format!("{name}: ") } else { String::new() };
            for condition in &self.outputs.fail_if {
                for evaluation in condition.evaluate(report, baseline) {
                    let cause = match evaluation {
                        Evaluation::DoesNotHold => continue,
                        Evaluation::WithinNoise(measured) => {
                            terminal::notice(format!(
                                "{prefix}passed '{condition}' only because it is within noise: it was {measured}; raise --repeat or -d"
                            ));
                            continue;
                        }
                        Evaluation::Holds(measured) => format!("it was {measured}"),
                        Evaluation::Unmeasurable(cause) => cause,
                    };
                    failures.push(format!("{prefix}failed on '{condition}': {cause}"));
                }
            }
        }
        failures.iter().for_each(terminal::notice);
        Ok(if failures.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    }

    fn print_summary(&self, runs: &[Named], baseline_count: usize) -> Result<()> {
        let options =
            TextOptions { with_spectrum: self.outputs.latency, is_verbose: self.outputs.verbose };
        let mut summary = text::show(runs, options);
        if baseline_count == 1 && runs.len() == 2 {
            summary = text::show(&runs[1..], options) + "\n" + &summary;
        }
        let mut destinations = self.files.iter().map(|(file, _)| file).chain(&self.request_log);
        if destinations.any(|destination| *destination == Destination::StandardOutput) {
            terminal::print_aside(&summary);
        } else {
            terminal::print(&summary)?;
        }
        Ok(())
    }
}

/// Names each run by its label, unless another run has the same label.
fn apply_labels(runs: &mut [Named]) {
    let labels: Vec<_> = runs.iter().filter_map(|(_, report)| report.label.clone()).collect();
    let is_unique = |label: &&String| labels.iter().filter(|other| other == label).count() == 1;
    for (name, report) in runs {
        if let Some(label) = report.label.as_ref().filter(is_unique) {
            name.clone_from(label);
        }
    }
}

fn parse_label(text: &str) -> Result<String> {
    ensure!(
        (1..=LONGEST_NAME).contains(&text.chars().count()),
        "a label has 1 to {LONGEST_NAME} characters"
    );
    Ok(text.to_owned())
}
