//! The settings in which two runs differ, and which make their results incomparable.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::Report;

/// These select which ids and rows are sent, and not how much load.
const IGNORED_KEYS: [&str; 2] = ["seed", "partition"];
/// Longer values, such as lists of targets, are not quoted.
const MAX_QUOTED_LENGTH: usize = 60;

/// Each difference as text, such as `connections 10 and 64`.
pub(super) fn list_setting_differences(base: &Report, other: &Report) -> Vec<String> {
    let [base, other] = [base, other].map(collect_settings);
    let keys: BTreeSet<_> = base.keys().chain(other.keys()).collect();
    let describe_difference = |key: &String| {
        let [first, second] = [&base, &other].map(|settings| match settings.get(key) {
            Some(values) => Vec::from_iter(values.iter().map(String::as_str)).join(" or "),
            None => "unset".to_owned(),
        });
        (first != second).then(|| match first.len().max(second.len()) > MAX_QUOTED_LENGTH {
            true => key.clone(),
            false => format!("{key} {first} and {second}"),
        })
    };
    keys.into_iter().filter_map(describe_difference).collect()
}

/// The values of each setting, over all generators of `report`.
fn collect_settings(report: &Report) -> BTreeMap<String, BTreeSet<String>> {
    let mut settings = BTreeMap::<_, BTreeSet<_>>::new();
    let process_count = report.average_setting(|_| 1.0).round();
    for generator in &report.generators {
        // A host's name is left out, since it changes with each CI job.
        let environment = json!({
            "driver": report.driver,
            "cpu": generator.host.cpu,
            "simultaneous_generators": process_count as u64,
        });
        for object in [json!(generator.settings), environment] {
            let fields = object.as_object().into_iter().flatten();
            for (key, value) in fields.filter(|(key, _)| !IGNORED_KEYS.contains(&key.as_str())) {
                let text = match value {
                    Value::Null => continue,
                    Value::Array(items) if items.is_empty() => continue,
                    Value::String(text) => text.clone(),
                    other => other.to_string(),
                };
                settings.entry(key.clone()).or_default().insert(text);
            }
        }
    }
    settings
}
