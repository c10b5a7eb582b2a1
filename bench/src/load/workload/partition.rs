//! One host's share of the ids and data rows.

use std::fmt;

use anyhow::{Context, Result, ensure};

/// Keeps `{{seq}}` within 64 bits for any run that can finish.
const MAX_PARTITION_COUNT: u64 = 10_000;

/// Owns the numbers that are congruent to `index` modulo `count`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Partition {
    index: u64,
    count: u64,
}

impl Default for Partition {
    fn default() -> Self {
        Self { index: 0, count: 1 }
    }
}

impl fmt::Display for Partition {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}/{}", self.index + 1, self.count)
    }
}

impl Partition {
    /// Parses `I/N`, where `I` counts from 1.
    pub(super) fn parse(text: &str) -> Result<Self> {
        let parse = |text: &str| text.trim().parse::<u64>().ok();
        let numbers = text.split_once('/').and_then(|(left, right)| parse(left).zip(parse(right)));
        let (number, count) = numbers.context("expected I/N, as in 2/4")?;
        ensure!(count <= MAX_PARTITION_COUNT, "N must be {MAX_PARTITION_COUNT} at most");
        ensure!((1..=count).contains(&number), "I must be from 1 to N, as in 1/4 to 4/4");
        Ok(Self { index: number - 1, count })
    }

    /// The partition's own number at `local_index`, counted from 0 over all partitions.
    #[inline]
    pub(super) fn get_global_index(self, local_index: u64) -> u64 {
        local_index.wrapping_mul(self.count).wrapping_add(self.index)
    }

    /// How many of the numbers below `total_count` the partition owns.
    pub(super) fn count_owned(self, total_count: u64) -> u64 {
        total_count.saturating_sub(self.index).div_ceil(self.count)
    }
}
