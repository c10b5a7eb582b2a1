//! Pairs each URL with its upload and its output, and expands their globs.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};

use anyhow::{Context, Result};
use clap::Arg;

use super::Args;
use super::exit::{Exit, OrExit, Outcome};
use super::glob::{Expansion, Glob};
use super::output::{Destination, OutputFlag};
use crate::input::FlagGroup;

#[derive(Clone, Copy)]
pub(super) struct UrlFlag;

impl FlagGroup for UrlFlag {
    fn list_flags() -> Vec<(Self, Arg)> {
        let positional = Arg::new("urls")
            .value_name("URL")
            .required_unless_present("url")
            .help("What to fetch, in turn; one with no scheme is HTTP; {a,b} and [1-9] are globs");
        let flag = Arg::new("url").long("url").value_name("URL").help("Another way to give a URL");
        vec![(Self, positional), (Self, flag)]
    }
}

/// One URL to fetch.
pub(super) struct Job {
    /// The index of the argument that it was expanded from.
    pub(super) url_index: usize,
    pub(super) url: String,
    pub(super) upload: Option<String>,
    pub(super) destination: Destination,
}

/// The jobs of one URL argument.
pub(super) struct JobGroup<'a> {
    url_index: usize,
    urls: Glob,
    /// An empty name means no upload.
    uploads: Glob,
    output: Option<(OutputFlag, &'a OsStr)>,
}

impl<'a> JobGroup<'a> {
    /// The groups of all URLs. A bad glob stops the run before anything is sent.
    pub(super) fn parse_all(args: &'a Args) -> Outcome<Vec<Self>> {
        let indices = 0..args.urls.0.len();
        indices.map(|index| Self::parse(args, index).or_exit(Exit::MalformedUrl)).collect()
    }

    fn parse(args: &'a Args, url_index: usize) -> Result<Self> {
        let parse_glob =
            |text| if args.globoff { Ok(Glob::from_literal(text)) } else { Glob::parse(text) };
        let number = url_index + 1;
        let url = args.urls.0[url_index].1.to_str().context("it is not UTF-8");
        let urls = url.and_then(parse_glob).with_context(|| format!("URL {number}: bad URL"))?;
        let upload = args.request.upload_files.get(url_index).map_or("", String::as_str);
        let uploads = parse_glob(upload).with_context(|| format!("-T of URL {number}"))?;
        Ok(Self { url_index, urls, uploads, output: args.output.get_flag(url_index) })
    }

    pub(super) fn expand(&self) -> impl Iterator<Item = Job> {
        self.uploads.expand().flat_map(move |upload| {
            self.urls.expand().map(move |url| Job {
                url_index: self.url_index,
                upload: Some(upload.text.clone()).filter(|name| !name.is_empty()),
                destination: self.get_destination(&url),
                url: url.text,
            })
        })
    }

    fn get_destination(&self, url: &Expansion) -> Destination {
        match self.output {
            Some((OutputFlag::RemoteName, _)) => Destination::RemoteName,
            Some((OutputFlag::File, name)) if name != "-" => {
                Destination::File(OsString::from_vec(url.substitute_values(name.as_bytes())))
            }
            _ => Destination::StandardOutput,
        }
    }
}
