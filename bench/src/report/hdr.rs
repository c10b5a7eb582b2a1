//! A run as an HdrHistogram interval log, which that library's tools read in any language.

use std::time::Duration;

use anyhow::Result;
use hdrhistogram::serialization::V2DeflateSerializer;
use hdrhistogram::serialization::interval_log::{IntervalLogWriterBuilder, Tag};

use super::Report;

/// The log's summary column is in milliseconds, as its readers expect.
const NANOSECONDS_PER_MILLISECOND: f64 = 1e6;

/// Only the whole run's latency has no tag, because readers add up the untagged lines by default.
pub(crate) fn log(report: &Report) -> Result<Vec<u8>> {
    let mut log = Vec::new();
    let mut serializer = V2DeflateSerializer::new();
    let mut writer = IntervalLogWriterBuilder::new()
        .add_comment("[Histogram log format version 1.3]")
        .add_comment(
            "Nanoseconds. Untagged: the latency of the whole run. Tag=second: that of each second.",
        )
        .with_start_time(report.started())
        .with_base_time(report.started())
        .with_max_value_divisor(NANOSECONDS_PER_MILLISECOND)
        .begin_log_with(&mut log, &mut serializer)?;
    let length = Duration::from_secs_f64(report.duration_s);
    writer.write_histogram(report.latency_us.histogram(), Duration::ZERO, length, None)?;
    for (name, distribution) in report.list_distributions().filter(|(name, _)| *name != "latency") {
        writer.write_histogram(distribution.histogram(), Duration::ZERO, length, Tag::new(name))?;
    }
    for second in &report.series {
        let latency = second.latencies.unpack_combined()?;
        let start = Duration::from_secs(second.second.into());
        writer.write_histogram(
            latency.histogram(),
            start,
            Duration::from_secs(1),
            Tag::new("second"),
        )?;
    }
    Ok(log)
}
