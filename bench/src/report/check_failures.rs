//! A bounded sample of the responses that failed a check.

use serde::{Deserialize, Serialize};

/// The most pairs of a target and a check. Failures of further pairs are only counted as outcomes.
const MAX_ENTRY_COUNT: usize = 128;
const MAX_EXAMPLE_COUNT: usize = 3;

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(transparent)]
pub(crate) struct CheckFailures(Vec<FailedCheck>);

/// The failures of one check on one target.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub(crate) struct FailedCheck {
    pub(crate) target: String,
    pub(crate) check: String,
    pub(crate) count: u64,
    pub(crate) examples: Vec<FailureExample>,
}

/// All of its text is redacted.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub(crate) struct FailureExample {
    pub(crate) url: String,
    pub(crate) status: u16,
    /// The start of the body. None if the body was discarded or empty.
    pub(crate) body: Option<String>,
}

impl CheckFailures {
    /// Adds `count` failures. `examples` is advanced only while the sample has capacity.
    pub(crate) fn record(
        &mut self,
        target: &str,
        check: &str,
        count: u64,
        examples: impl Iterator<Item = FailureExample>,
    ) {
        let index = self.0.iter().position(|known| known.target == target && known.check == check);
        if index.is_none() && self.0.len() < MAX_ENTRY_COUNT {
            let (target, check) = (target.to_owned(), check.to_owned());
            let examples = examples.take(MAX_EXAMPLE_COUNT).collect();
            self.0.push(FailedCheck { target, check, count, examples });
        } else if let Some(entry) = index.map(|index| &mut self.0[index]) {
            entry.count = entry.count.saturating_add(count);
            let capacity = MAX_EXAMPLE_COUNT.saturating_sub(entry.examples.len());
            entry.examples.extend(examples.take(capacity));
        }
    }

    pub(super) fn add(&mut self, other: &Self) {
        for FailedCheck { target, check, count, examples } in &other.0 {
            self.record(target, check, *count, examples.iter().cloned());
        }
    }

    /// The most frequent first.
    pub(super) fn list_by_count(&self) -> Vec<&FailedCheck> {
        let mut entries: Vec<_> = self.0.iter().collect();
        entries.sort_by_key(|entry| std::cmp::Reverse(entry.count));
        entries
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_sample_is_bounded_and_a_frequent_failure_does_not_displace_a_rare_one() {
        let example = FailureExample { url: "/".to_owned(), status: 200, body: None };
        let mut failures = CheckFailures::default();
        for target_index in std::iter::repeat_n(0, 1000).chain(1..1000) {
            failures.record(&target_index.to_string(), "body", 1, [example.clone()].into_iter());
        }
        failures.add(&failures.clone());
        let entries = failures.list_by_count();
        assert_eq!(entries.len(), MAX_ENTRY_COUNT);
        assert_eq!((entries[0].count, entries[0].examples.len()), (2000, MAX_EXAMPLE_COUNT));
        assert_eq!((entries[1].count, entries[1].examples.len()), (2, 2));
    }
}
