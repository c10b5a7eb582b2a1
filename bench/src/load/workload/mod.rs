//! What `load` sends, and how it checks a response.
//!
//! A [`Workload`] is an endless sequence of requests, each a pure function of its position. A
//! [`Cursor`] gives each shard positions, and the shard's [`RequestSource`] turns a position into a
//! request, its name and its [`Checks`].

mod args;
mod builder;
mod checks;
mod cursor;
mod data_file;
mod defaults;
mod draft;
mod har;
mod loader;
mod names;
mod partition;
mod patcher;
#[cfg(any(test, feature = "fuzzing"))]
pub(crate) mod preview;
mod prototype;
mod records;
mod rotation;
mod source;
mod table;
mod targets_file;
mod template;
#[cfg(test)]
mod tests;
mod url_text;
mod varint;

use anyhow::Result;
use http::HeaderMap;
use ringfetch::ClientBuilder;
use url::Url;

pub(crate) use args::Args;
pub(crate) use checks::{CheckFailure, Checks};
pub(crate) use cursor::Cursor;
use data_file::DataFile;
use loader::Loader;
pub(crate) use names::{MAX_NAME_COUNT, OVERFLOW_NAME};
use partition::Partition;
use prototype::Prototype;
use rotation::Rotation;
pub(crate) use source::{RequestOptions, RequestSource};
use table::TargetTable;
use template::Values;

use crate::{input, report, terminal};

/// 2⁶⁴ divided by the golden ratio. Its multiples spread consecutive numbers over all 64 bits.
const SEED_STEP: u64 = 0x9e37_79b9_7f4a_7c15;

/// The flags of the run that add a header to every request.
#[derive(Clone, Copy, Default)]
pub(crate) struct HeaderOptions {
    pub(crate) new_connection: bool,
    pub(crate) compressed: bool,
}

/// A scheme, host and port that the workload sends to.
pub(crate) struct Origin {
    pub(crate) url: Url,
    /// The sum of its targets' weights.
    pub(crate) weight: u64,
}

/// Identifies the request at one position of the workload.
#[derive(Clone, Copy, Debug)]
#[cfg_attr(test, derive(Default))]
pub(crate) struct RequestInfo {
    target_index: usize,
    /// An index into [`Workload::names`].
    pub(crate) name_index: usize,
    /// An index into [`Workload::origins`].
    pub(crate) origin_index: usize,
    /// The value of `{{seq}}`, if the target uses it.
    pub(crate) seq: Option<u64>,
    position: u64,
    /// Counts the requests that read a data row, if this one does.
    row_ordinal: Option<u64>,
    prototype_index: usize,
    needs_patch: bool,
}

/// One value must serve all phases of a run, or they would repeat each other's ids.
pub(crate) struct Workload {
    table: TargetTable,
    rotation: Rotation,
    names: Vec<String>,
    origins: Vec<Origin>,
    /// The `-H` headers. The client adds them, which spares each request a copy.
    common_headers: HeaderMap,
    data: DataFile,
    partition: Partition,
    seed: u64,
    cursor: Cursor,
}

impl Workload {
    /// Reads the flags and files. The builder has the headers that all targets share.
    pub(crate) fn load(args: &Args, options: HeaderOptions) -> Result<(Self, ClientBuilder)> {
        let loader = Loader {
            read_text: &input::text,
            read_body: &input::file,
            print_notice: &|notice| terminal::notice(notice),
            own_prototype_count: builder::OWN_PROTOTYPE_COUNT,
        };
        loader.load_workload(args, options)
    }

    /// The distinct, redacted names of the targets: up to [`MAX_NAME_COUNT`], and then
    /// [`OVERFLOW_NAME`] if there are more. Several targets can have one name.
    pub(crate) fn names(&self) -> &[String] {
        &self.names
    }

    pub(crate) fn common_headers(&self) -> &HeaderMap {
        &self.common_headers
    }

    pub(crate) fn origins(&self) -> &[Origin] {
        &self.origins
    }

    pub(crate) fn target_count(&self) -> usize {
        self.table.records.target_count()
    }

    /// The seed of the random values, if any request has a placeholder.
    pub(crate) fn get_seed(&self) -> Option<u64> {
        (!self.table.placeholders.is_empty()).then_some(self.seed)
    }

    /// The first `max_count` targets, redacted for a report.
    pub(crate) fn describe_targets(&self, max_count: usize) -> Vec<report::Target> {
        let count = max_count.min(builder::OWN_PROTOTYPE_COUNT);
        self.table.prototypes.iter().take(count).map(Prototype::describe).collect()
    }

    /// A cursor that continues after the positions that earlier ones have claimed.
    pub(crate) fn create_cursor(&self) -> Cursor {
        self.cursor.clone()
    }

    #[inline]
    fn get_info(&self, position: u64) -> RequestInfo {
        let (target_index, row_ordinal) = self.rotation.select_target(position);
        let (prototype_index, patch) = self.table.records.get(target_index);
        let Prototype { name_index, origin_index, usage, .. } =
            self.table.prototypes[prototype_index];
        RequestInfo {
            target_index,
            name_index,
            origin_index,
            seq: usage.reads_seq.then(|| self.partition.get_global_index(position) + 1),
            position,
            row_ordinal: usage.reads_row.then_some(row_ordinal),
            prototype_index,
            needs_patch: usage.has_placeholder || !patch.is_empty(),
        }
    }

    #[inline]
    fn create_values(&self, info: &RequestInfo) -> Values<'_> {
        let offset = self.partition.get_global_index(info.position).wrapping_mul(SEED_STEP);
        let select_row = |ordinal| {
            let own_row_count = self.partition.count_owned(self.data.row_count() as u64);
            self.partition.get_global_index(ordinal % own_row_count) as usize
        };
        Values {
            placeholders: &self.table.placeholders,
            seq: info.seq.unwrap_or_default(),
            // Forking hashes the seed, so that no two requests draw overlapping sequences.
            rng: fastrand::Rng::with_seed(self.seed.wrapping_add(offset)).fork(),
            data: &self.data,
            row_index: info.row_ordinal.map_or(0, select_row),
        }
    }
}
