//! The parsers of files, opened to the targets in `fuzz/`. Nothing here touches a file.

use anyhow::Result;
pub use ringfetch::Request;

use crate::load::workload::preview;
use crate::report::{Named, Report, hdr, html, merge, text};

/// The names and requests of `load` with `arguments`: one for each target, or `min_count` if that is
/// more. `files` has the name and content of each targets file and data file, and a body file
/// contains its own path. With `shares_prototypes`, targets are stored as those of a large file are.
pub fn build_requests(
    arguments: &[&str],
    files: &[(&str, &[u8])],
    min_count: usize,
    shares_prototypes: bool,
) -> Result<Vec<(String, Request)>> {
    let own_prototype_count = if shares_prototypes { 0 } else { usize::MAX };
    let workload = preview::load_workload(arguments, files, own_prototype_count)?;
    preview::build_requests(&workload, workload.target_count().max(min_count))
}

/// Saved runs, and what `ringfetch report` makes of them.
pub struct Runs(Vec<Named>);

impl Runs {
    /// Reads each text as a report.
    pub fn parse(files: &[&str]) -> Result<Self> {
        let runs = files.iter().map(|json| Ok(("run".to_owned(), Report::from_json(json)?)));
        runs.collect::<Result<_>>().map(Self)
    }

    /// The runs added up into one.
    pub fn merge(self) -> Result<Self> {
        merge::merge(self.0).map(|whole| Self(vec![whole]))
    }

    /// One run's summary, or the comparison of several.
    pub fn text(&self) -> String {
        text::show(&self.0, text::TextOptions { with_spectrum: true, is_verbose: true })
    }

    /// Parses `condition`, and evaluates it on the last run with the first as its baseline.
    pub fn evaluate_condition(&self, condition: &str) -> Result<String> {
        let (baseline, run) = (&self.0[0].1, &self.0[self.0.len() - 1].1);
        Ok(format!(
            "{:?}",
            condition.parse::<crate::report::Condition>()?.evaluate(run, Some(baseline))
        ))
    }

    /// The page.
    pub fn html(&self) -> Result<String> {
        html::page(&self.0)
    }

    /// The first run as it is saved.
    pub fn json(&self) -> Result<String> {
        Ok(serde_json::to_string(&self.0[0].1)?)
    }

    /// The first run's HdrHistogram log.
    pub fn hdr(&self) -> Result<Vec<u8>> {
        hdr::log(&self.0[0].1)
    }
}

/// For a value of `--stages`: its duration, and when each of `counts` requests has been offered, in
/// nanoseconds.
pub fn schedule_stages(text: &str, counts: &[f64]) -> Result<(u64, Vec<f64>)> {
    let stages = crate::load::stages::Stages::parse(text)?;
    Ok((stages.get_end(), counts.iter().map(|&count| stages.get_due(count)).collect()))
}

/// Parses a value of `--fail-if`.
pub fn parse_condition(text: &str) -> Result<()> {
    text.parse::<crate::report::Condition>().map(drop)
}

/// The excerpt of `body` that a failed check saves.
pub fn create_excerpt(body: &[u8]) -> Option<String> {
    crate::load::excerpt::create_excerpt(body, [&http::HeaderMap::new(); 2])
}
