//! Reads the flags and the files that they name into a [`Workload`].

use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use ringfetch::ClientBuilder;

use super::builder::{BuiltTable, TableBuilder};
use super::data_file::DataFile;
use super::defaults::Defaults;
use super::draft::Draft;
use super::targets_file::{ReadBody, read_targets};
use super::template::{Compiler, Placeholder};
use super::{Args, Cursor, HeaderOptions, Workload, har};
use crate::Usage;

/// Many JSON readers would round a larger seed in a report.
const MAX_EXACT_JSON_INTEGER: u64 = 1 << 53;

/// The loader's I/O, which tests and fuzz targets replace.
pub(super) struct Loader<'a> {
    pub(super) read_text: &'a dyn Fn(&Path) -> Result<String>,
    pub(super) read_body: ReadBody<'a>,
    pub(super) print_notice: &'a dyn Fn(&str),
    pub(super) own_prototype_count: usize,
}

impl Loader<'_> {
    pub(super) fn load_workload(
        &self,
        args: &Args,
        options: HeaderOptions,
    ) -> Result<(Workload, ClientBuilder)> {
        let defaults = Defaults::from_args(args, options)?;
        let read_data = |path| DataFile::parse(&(self.read_text)(path)?, path);
        let data = args.data_file.as_deref().map(read_data).transpose()?;
        let compiler = Compiler::new(args.is_template(), data.as_ref());
        let builder = TableBuilder::new(&defaults, compiler, self.own_prototype_count);
        let BuiltTable { mut table, rotation, names, origins, has_ignored_placeholder } =
            self.build_table(args, &defaults, builder)?;
        if has_ignored_placeholder {
            (self.print_notice)("placeholders such as {{seq}} are sent as text without --template");
        }

        let (data, partition) = (data.unwrap_or_default(), args.partition.unwrap_or_default());
        let own_row_count = partition.count_owned(data.row_count() as u64);
        if let Some(path) = args.data_file.as_deref().map(Path::display) {
            ensure!(
                table.prototypes.iter().any(|prototype| prototype.usage.reads_row),
                "no request uses a column of {path}; write {{{{column}}}} in a URL, header or body"
            );
            ensure!(
                own_row_count > 0,
                "{path} has {} rows, which leaves none for this --partition",
                data.row_count()
            );
        }
        let used_columns: Vec<_> =
            table.placeholders.iter().filter_map(Placeholder::get_column_index).collect();
        if let Some(notice) = data.describe_empty_values(&used_columns) {
            (self.print_notice)(&notice);
        }
        let target_count = table.records.target_count() as u64;
        let cursor = match target_count == 1 && !table.prototypes[0].usage.has_placeholder {
            true => Cursor::new_constant(),
            false => {
                Cursor::new(target_count.max(rotation.count_positions_for_rows(own_row_count)))
            }
        };
        let (builder, common_headers) = defaults.share_headers(&mut table.prototypes);
        let seed = args.seed.unwrap_or_else(|| fastrand::u64(..MAX_EXACT_JSON_INTEGER));
        let workload = Workload {
            table,
            rotation,
            names,
            origins,
            common_headers,
            data,
            partition,
            seed,
            cursor,
        };
        Ok((workload, builder))
    }

    fn build_table(
        &self,
        args: &Args,
        defaults: &Defaults,
        mut builder: TableBuilder<'_>,
    ) -> Result<BuiltTable> {
        let Some(path) = &args.targets else {
            builder.add_target(Draft { url: defaults.url.clone(), ..Draft::default() })?;
            return builder.finish().context("no URL was given");
        };
        let text = (self.read_text)(path)?;
        builder.reserve_for_text(&text);
        let add_target = |draft| builder.add_target(draft);
        let notices = if har::is_archive(&text) {
            har::read_archive(&text, path, defaults, &args.har_origin, add_target)?
        } else if args.har_origin.is_empty() {
            read_targets(&text, path, args.is_template(), self.read_body, add_target)?
        } else {
            return Err(
                anyhow!("{} is not a HAR file", path.display()).context(Usage("--har-origin"))
            );
        };
        notices.iter().for_each(|notice| (self.print_notice)(notice));
        let describe_empty =
            || format!("{} holds no target, such as 'GET http://localhost/'", path.display());
        builder.finish().with_context(describe_empty)
    }
}
