//! A workload's requests without a client or a file system, for tests and fuzz targets.

use std::path::Path;

use anyhow::{Context, Result};
use clap::{Args as _, FromArgMatches};
use ringfetch::Request;

use super::loader::Loader;
use super::patcher::Patcher;
use super::{Args, HeaderOptions, Workload};
use crate::input;

/// Loads the workload of `arguments`. `files` has the name and content of each targets file and
/// data file, and a body file contains its own path.
pub(crate) fn load_workload(
    arguments: &[&str],
    files: &[(&str, &[u8])],
    own_prototype_count: usize,
) -> Result<Workload> {
    let command = clap::Command::new("load").no_binary_name(true).arg(clap::arg!(--script));
    let args =
        Args::from_arg_matches(&Args::augment_args(command).try_get_matches_from(arguments)?)?;
    let read_text = |path: &Path| {
        let (_, content) = files.iter().find(|(name, _)| path == *name).context("no such file")?;
        input::decode(content, path)
    };
    let loader = Loader {
        read_text: &read_text,
        read_body: &|path| Ok(path.as_os_str().as_encoded_bytes().to_vec()),
        print_notice: &|_| {},
        own_prototype_count,
    };
    Ok(loader.load_workload(&args, HeaderOptions::default())?.0)
}

/// The first `count` requests, each with its name. They include the headers of the flags.
pub(crate) fn build_requests(workload: &Workload, count: usize) -> Result<Vec<(String, Request)>> {
    let mut patcher = Patcher::new(&workload.table)?;
    let build_request = |position| {
        let info = workload.get_info(position);
        let prototype = &workload.table.prototypes[info.prototype_index];
        let mut request = Request::new(prototype.method.clone(), prototype.format_initial_url())?;
        request.headers_mut().extend(prototype.headers.set.clone());
        *request.body_mut() = prototype.body.clone().unwrap_or_default().into();
        patcher.patch_request(workload, &info, &mut request)?;
        Ok((workload.names[info.name_index].clone(), request))
    };
    (0..count as u64).map(build_request).collect()
}
