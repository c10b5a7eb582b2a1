//! One run of a load generator: its command line, and the check of its report.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use nix::unistd::Pid;
use serde::Deserialize;
use tempfile::TempDir;

use super::child::{Child, REPLY_TIMEOUT};
use crate::plan::client::{Client, Generator};
use crate::plan::workload::Job;

/// h2load prints no report when interrupted, so it runs this much longer than the window.
const H2LOAD_MARGIN: Duration = Duration::from_millis(700);
/// Its first occurrence is near the end of the default body.
const EXPECTED_TEXT: &str = "false";
const REPORT_FILE: &str = "load.json";

/// From the report of `load`. Every other request failed.
#[derive(Deserialize)]
struct RequestCounts {
    scheduled: u64,
    ok: u64,
    unfinished: u64,
}

pub struct LoadGenerator {
    generator: Generator,
    process: Child,
    directory: TempDir,
}

impl LoadGenerator {
    /// Starts `program`, to be finished within `length`.
    pub fn start(program: &Path, client: Client, job: &Job, length: Duration) -> Result<Self> {
        let generator = client.generator().context("not a load generator")?;
        let directory = TempDir::new()?;
        let limit = format!("{}s", (length + 2 * REPLY_TIMEOUT).as_secs());
        let mut command = Command::new(program);
        match generator {
            Generator::Load => command
                .args(["load", "-t1", "-d", &limit, "--json"])
                .arg(directory.path().join(REPORT_FILE)),
            Generator::Wrk => command.args(["-t1", "-d", &limit, "--latency"]),
            Generator::H2load => {
                command.args(["-t1", "-D", &format!("{}ms", (length + H2LOAD_MARGIN).as_millis())])
            }
            Generator::Oha => command.args(["--no-tui", "-t", "30s", "-z", &limit]),
        };
        let in_flight = job.workload.in_flight.to_string();
        match generator {
            Generator::Load if job.workload.http2 => {
                command.args(["--http2", "-c1", "--streams", &in_flight])
            }
            Generator::H2load => command.args(["-c1", "-m", &in_flight]),
            _ => command.args(["-c", &in_flight]),
        };
        command.arg(job.url(0, 0));

        let input_file = directory.path().join("templates");
        if client == Client::LoadTemplates {
            fs::write(&input_file, include_str!("templates.txt"))?;
            command
                .args(["--template", "--expect-body", EXPECTED_TEXT, "--targets"])
                .arg(input_file);
        } else if client == Client::WrkLua {
            fs::write(&input_file, include_str!("templates.lua"))?;
            command.arg("-s").arg(input_file).args(["--", EXPECTED_TEXT]);
        }
        Ok(LoadGenerator { generator, process: Child::spawn(&mut command)?, directory })
    }

    pub fn pid(&self) -> Pid {
        self.process.pid()
    }

    /// Ends the run, and fails if its report shows any failed request. Returns the median latency
    /// of the whole run in µs, for `load` and wrk.
    pub fn finish(self) -> Result<Option<f64>> {
        let output = match self.generator {
            Generator::H2load => self.process.collect_output()?,
            _ => self.process.interrupt()?,
        };
        let (is_clean, p50_us) = match self.generator {
            Generator::Load => {
                let report = fs::read(self.directory.path().join(REPORT_FILE))?;
                let report: serde_json::Value = serde_json::from_slice(&report)?;
                let counts: RequestCounts = serde_json::from_value(report["requests"].clone())?;
                let is_clean = counts.ok + counts.unfinished == counts.scheduled;
                (is_clean, report["latency_us"]["p50"].as_f64())
            }
            Generator::Wrk => {
                let failures = ["Socket errors", "Non-2xx", "Failed checks"];
                (!failures.iter().any(|text| output.contains(text)), parse_wrk_median(&output))
            }
            Generator::H2load => (output.contains(" 0 failed, 0 errored, 0 timeout"), None),
            Generator::Oha => (output.contains("100.00%"), None),
        };
        ensure!(is_clean, "it reported failed requests:\n{output}");
        Ok(p50_us)
    }
}

/// Reads a line such as `50%  1.25ms`, and returns microseconds.
fn parse_wrk_median(output: &str) -> Option<f64> {
    let value = output.lines().find_map(|line| line.trim().strip_prefix("50%"))?.trim();
    let mut units = [("us", 1.0), ("ms", 1e3), ("s", 1e6)].into_iter();
    units.find_map(|(unit, scale)| Some(value.strip_suffix(unit)?.parse::<f64>().ok()? * scale))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn wrk_median_is_converted_to_microseconds() {
        for (value, expected) in [("612.00us", 612.0), ("1.25ms", 1250.0), ("2.00s ", 2e6)] {
            let output = format!("Latency 1.00ms 2.00ms 9.00ms 87.50%\n     50%  {value}\n");
            assert_eq!(parse_wrk_median(&output), Some(expected));
        }
    }
}
