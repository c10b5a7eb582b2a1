//! The names under which a report groups its figures.

use foldhash::fast::RandomState;
use http::Method;
use indexmap::IndexSet;
use ringfetch::redact::{HIDDEN, redact_url};
use uuid::Uuid;
use uuid::fmt::Hyphenated;

/// The most names with figures of their own. Further names share [`OVERFLOW_NAME`].
pub(crate) const MAX_NAME_COUNT: usize = 100;
pub(crate) const OVERFLOW_NAME: &str = "(other)";
/// In characters.
pub(super) const MAX_NAME_LENGTH: usize = 200;

/// Collects up to [`MAX_NAME_COUNT`] explicit names and as many default ones, so that default names
/// early in a file do not displace explicit names later in it.
#[derive(Default)]
pub(super) struct NameTable {
    names: IndexSet<String, RandomState>,
    is_explicit: Vec<bool>,
    explicit_count: usize,
    /// Whether redaction or truncation has changed a default name.
    has_rewritten_name: bool,
    has_overflowed: bool,
    buffer: String,
}

impl NameTable {
    /// Returns the name's id, or `None` if the table is full.
    pub(super) fn insert_explicit(&mut self, name: &str) -> Option<usize> {
        let has_capacity = self.explicit_count < MAX_NAME_COUNT;
        let id = self.insert(name, has_capacity)?;
        self.explicit_count += usize::from(!std::mem::replace(&mut self.is_explicit[id], true));
        Some(id)
    }

    /// As [`insert_explicit`](Self::insert_explicit), for the redacted method and path.
    pub(super) fn insert_default(&mut self, method: &Method, path: &str) -> Option<usize> {
        let mut name = std::mem::take(&mut self.buffer);
        name.clear();
        name.extend([method.as_str(), " "]);
        push_without_uuids(&mut name, path);
        // Redaction is slow, so it is skipped if it cannot change the id.
        let id = self.names.get_index_of(&name).or_else(|| {
            let has_capacity = self.names.len() - self.explicit_count < MAX_NAME_COUNT;
            if !has_capacity && !self.has_rewritten_name {
                self.has_overflowed = true;
                return None;
            }
            let redacted = format!("{method} {}", redact_url(&name[method.as_str().len() + 1..]));
            let redacted = truncate_name(&redacted);
            self.has_rewritten_name |= redacted != name;
            self.insert(redacted, has_capacity)
        });
        self.buffer = name;
        id
    }

    fn insert(&mut self, name: &str, has_capacity: bool) -> Option<usize> {
        let mut id = self.names.get_index_of(name);
        if id.is_none() && has_capacity {
            id = Some(self.names.insert_full(name.to_owned()).0);
            self.is_explicit.push(false);
        }
        self.has_overflowed |= id.is_none();
        id
    }

    /// Returns the final names, and a function from an id to an index into them.
    pub(super) fn finish(self) -> (Vec<String>, impl Fn(Option<usize>) -> usize) {
        let mut ids: Vec<_> = (0..self.names.len()).collect();
        ids.sort_by_key(|&id| !self.is_explicit[id]);
        ids.truncate(MAX_NAME_COUNT);
        ids.sort_unstable();
        let mut names: Vec<_> = ids.iter().map(|&id| self.names[id].clone()).collect();
        let mut overflow_index = 0;
        if self.has_overflowed || self.names.len() > MAX_NAME_COUNT {
            overflow_index = names.len();
            names.push(OVERFLOW_NAME.to_owned());
        }
        let get_index = move |id: Option<usize>| {
            id.and_then(|id| ids.binary_search(&id).ok()).unwrap_or(overflow_index)
        };
        (names, get_index)
    }
}

/// Hides the segments that are UUIDs, as redaction would, in a fraction of its time.
fn push_without_uuids(name: &mut String, path: &str) {
    if path.len() < Hyphenated::LENGTH {
        return name.push_str(path);
    }
    for segment in path.split('/').skip(1) {
        let is_uuid = segment.len() == Hyphenated::LENGTH && Uuid::try_parse(segment).is_ok();
        name.extend(["/", if is_uuid { HIDDEN } else { segment }]);
    }
}

fn truncate_name(name: &str) -> &str {
    name.char_indices().nth(MAX_NAME_LENGTH).map_or(name, |(end, _)| &name[..end])
}
