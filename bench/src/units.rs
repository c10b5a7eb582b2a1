//! Durations, counts and sizes, as flags take them and as reports show them.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use bytesize::ByteSize;

/// Keeps every sum of durations far from overflowing an `Instant` or 64 bits of nanoseconds.
pub(crate) const LONGEST: Duration = Duration::from_secs(365 * 24 * 3600);

/// Parses `500ms`, `10s`, `2m` or bare seconds.
pub(crate) fn parse_duration(text: &str) -> Result<Duration> {
    let duration = match text.parse::<f64>() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        // wrk reads `2M` as minutes, where humantime would read months.
        Err(_) => humantime::parse_duration(&text.to_lowercase()).ok(),
    };
    let duration = duration.context("expected a duration such as 500ms, 10s or 2m")?;
    ensure!(duration <= LONGEST, "a duration may be a year at most");
    Ok(duration)
}

pub(crate) fn parse_positive_duration(text: &str) -> Result<Duration> {
    let duration = parse_duration(text)?;
    ensure!(!duration.is_zero(), "must be longer than zero");
    Ok(duration)
}

/// Parses a number that may end in wrk's `k`, `M` or `G`.
pub(crate) fn parse_number(text: &str) -> Result<f64> {
    let text = text.to_lowercase().replace('k', "e3").replace('m', "e6").replace('g', "e9");
    match text.parse::<f64>() {
        Ok(number) if (0.0..=1e15).contains(&number) => Ok(number),
        _ => bail!("expected a number such as 200 or 10k"),
    }
}

pub(crate) fn parse_count(text: &str) -> Result<usize> {
    let number = parse_number(text)?;
    ensure!(number.fract() == 0.0, "expected a whole number");
    Ok(number as usize)
}

pub(crate) fn parse_positive_count(text: &str) -> Result<usize> {
    let count = parse_count(text)?;
    ensure!(count > 0, "must be at least 1");
    Ok(count)
}

/// Parses requests per second.
pub(crate) fn parse_rate(text: &str) -> Result<f64> {
    let rate = parse_number(text)?;
    ensure!(
        (1e-3..=1e9).contains(&rate),
        "a rate must be between 0.001 and 1G requests per second"
    );
    Ok(rate)
}

pub(crate) fn nanoseconds(duration: Duration) -> u64 {
    duration.as_nanos() as u64
}

/// Shows nanoseconds in the unit that suits them.
pub(crate) fn show_time(nanoseconds: u64) -> String {
    format!("{:.2?}", Duration::from_nanos(nanoseconds))
}

pub(crate) fn show_bytes(bytes: u64) -> String {
    ByteSize(bytes).to_string()
}

pub(crate) fn show_rate(per_second: f64) -> String {
    let decimals = if per_second < 100.0 { 2 } else { 0 };
    format!("{per_second:.decimals$}")
}

/// `part / whole`, or zero where there is no whole.
pub(crate) fn ratio(part: f64, whole: f64) -> f64 {
    if whole > 0.0 { part / whole } else { 0.0 }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_are_read_as_wrk_reads_them() {
        for (text, millis) in
            [("500ms", 500), ("10", 10_000), ("0.5", 500), ("1.5s", 1500), ("2M", 120_000)]
        {
            assert_eq!(parse_duration(text).unwrap(), Duration::from_millis(millis), "{text}");
        }
        for text in ["", "-1", "nan", "1e30", "soon", "1000y"] {
            assert!(parse_duration(text).is_err(), "{text}");
        }
    }

    #[test]
    fn counts_take_si_suffixes_and_must_be_whole() {
        for (text, count) in [("7", 7), ("10k", 10_000), ("1.1K", 1100), ("2M", 2_000_000)] {
            assert_eq!(parse_count(text).unwrap(), count, "{text}");
        }
        for text in ["", "k", "1.5", "-1", "1kk", "inf"] {
            assert!(parse_count(text).is_err(), "{text}");
        }
    }
}
