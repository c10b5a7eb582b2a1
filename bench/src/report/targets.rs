//! A run's requests by the name of their target.

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::{Group, GroupCounters, Report};
use crate::load::workload::{MAX_NAME_COUNT, OVERFLOW_NAME};

#[derive(Clone, Debug, Deserialize, Serialize)]
pub(crate) struct TargetMetrics {
    pub(crate) name: String,
    #[serde(flatten)]
    pub(crate) group: Group,
}

/// Adds up the targets of `runs` by name. Names past the limit, and the requests of a run that has
/// no names, go to [`OVERFLOW_NAME`].
pub(super) fn merge_targets(runs: &[Report]) -> Result<Vec<TargetMetrics>> {
    if runs.iter().all(|run| run.by_target.is_empty()) {
        return Ok(Vec::new());
    }
    let mut named: Vec<(&str, GroupCounters)> = Vec::new();
    let mut overflow: Option<GroupCounters> = None;
    for run in runs {
        if run.by_target.is_empty() {
            overflow.get_or_insert_default().add(&GroupCounters::from(&run.counters));
        }
        for TargetMetrics { name, group } in &run.by_target {
            let counters = group.unpack()?;
            match named.iter().position(|(known, _)| known == name) {
                Some(index) => named[index].1.add(&counters),
                None if named.len() < MAX_NAME_COUNT && name != OVERFLOW_NAME => {
                    named.push((name, counters));
                }
                None => overflow.get_or_insert_default().add(&counters),
            }
        }
    }
    let all = named.into_iter().chain(overflow.map(|counters| (OVERFLOW_NAME, counters)));
    Ok(all.map(|(name, all)| TargetMetrics { name: name.to_owned(), group: all.pack() }).collect())
}
