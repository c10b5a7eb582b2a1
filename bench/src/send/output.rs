//! Where a response is written.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::{self, IsTerminal, Seek, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use anyhow::Context;
use clap::Arg;
use rustix::fs::OFlags;

use super::exit::{Exit, Failure, OrExit, Outcome};
use crate::input::{FlagGroup, InputUrl, OrderedFlags};

#[derive(Clone, Copy)]
pub(super) enum OutputFlag {
    File,
    RemoteName,
}

impl FlagGroup for OutputFlag {
    fn list_flags() -> Vec<(Self, Arg)> {
        let file =
            Arg::new("output").short('o').long("output").value_name("FILE").help(
                "Write to this file; give -o or -O for each URL, in order; #1 is a glob's value",
            );
        let remote_name = Arg::new("remote-name")
            .short('O')
            .long("remote-name")
            .num_args(0)
            .default_missing_value("")
            .help("Write to a file that is named like the last segment of the URL's path");
        vec![(Self::File, file), (Self::RemoteName, remote_name)]
    }
}

#[derive(clap::Args)]
#[group(skip)]
pub(super) struct OutputArgs {
    #[command(flatten)]
    flags: OrderedFlags<OutputFlag>,
    /// Use -O for every URL that has no -o
    #[arg(long)]
    remote_name_all: bool,
    /// The directory for the files of -o and -O
    #[arg(long = "output-dir", value_name = "DIRECTORY")]
    output_directory: Option<OsString>,
    /// Create the missing directories of an output file
    #[arg(long = "create-dirs")]
    creates_directories: bool,
}

pub(super) enum Destination {
    StandardOutput,
    File(OsString),
    RemoteName,
}

impl OutputArgs {
    pub(super) fn get_flag(&self, url_index: usize) -> Option<(OutputFlag, &OsStr)> {
        let own = self.flags.0.get(url_index).map(|(flag, name)| (*flag, name.as_os_str()));
        own.or(self.remote_name_all.then(|| (OutputFlag::RemoteName, OsStr::new(""))))
    }

    pub(super) fn create_output(
        &self,
        destination: &Destination,
        url: &InputUrl,
    ) -> Outcome<Output> {
        let name = match destination {
            Destination::StandardOutput => return Ok(Output::default()),
            Destination::File(name) => name.as_os_str(),
            Destination::RemoteName => get_remote_name(url)?.as_ref(),
        };
        // Unlike `Path::join`, this keeps an absolute name under the directory, as curl does.
        let directory = self.output_directory.as_deref().filter(|directory| !directory.is_empty());
        let parts = Vec::from_iter(directory.into_iter().chain([name]));
        Ok(Output {
            path: Some(parts.join(OsStr::new("/")).into()),
            creates_directories: self.creates_directories,
            refuses_symlink: matches!(destination, Destination::RemoteName),
            ..Output::default()
        })
    }
}

/// The name is never percent-decoded, so it cannot hold a separator.
fn get_remote_name(url: &InputUrl) -> Outcome<&str> {
    match url.split_text()[1].rsplit(['/', '\\']).next() {
        None | Some("" | "." | "..") => {
            Err(Failure::new(Exit::Write, "-O needs a URL whose path ends in a file name; use -o"))
        }
        Some(name) => Ok(name),
    }
}

/// A file or standard output. It is opened by the first write, so a request that fails before
/// then leaves an existing file as it was.
#[derive(Default)]
pub(super) struct Output {
    /// `None` for standard output.
    path: Option<PathBuf>,
    creates_directories: bool,
    /// A symbolic link could lead out of the output directory.
    refuses_symlink: bool,
    file: Option<File>,
    has_body: bool,
}

impl Output {
    /// The file at `path`, or standard output for `-`. It is created at once.
    pub(super) fn create(path: &Path) -> Outcome<Self> {
        let mut output = Self { path: (path != "-").then(|| path.into()), ..Self::default() };
        output.write(b"").map(|()| output)
    }

    pub(super) fn get_path(&self) -> Option<&Path> {
        self.path.as_deref()
    }

    pub(super) fn is_terminal(&self) -> bool {
        self.path.is_none() && io::stdout().is_terminal()
    }

    pub(super) fn write(&mut self, bytes: &[u8]) -> Outcome {
        let written = self.open_file().and_then(|file| file.write_all(bytes));
        self.check_result(written)
    }

    pub(super) fn write_body(&mut self, bytes: &[u8]) -> Outcome {
        self.has_body = true;
        self.write(bytes)
    }

    /// Whether another attempt can be written without repeating a part of the body.
    pub(super) fn can_rewind(&self) -> bool {
        !self.has_body || self.is_regular_file() || self.get_path() == Some("/dev/null".as_ref())
    }

    pub(super) fn rewind(&mut self) -> Outcome {
        self.has_body = false;
        let Some(mut file) = self.file.as_ref().filter(|_| self.is_regular_file()) else {
            return Ok(());
        };
        self.check_result(file.set_len(0).and_then(|()| file.rewind()))
    }

    fn is_regular_file(&self) -> bool {
        let is_regular = |file: &File| file.metadata().is_ok_and(|metadata| metadata.is_file());
        self.path.is_some() && self.file.as_ref().is_some_and(is_regular)
    }

    fn open_file(&mut self) -> io::Result<&mut File> {
        let file = match (self.file.take(), &self.path) {
            (Some(file), _) => file,
            // The usual handle would search each chunk for line breaks, and buffer the rest.
            (None, None) => io::stdout().as_fd().try_clone_to_owned()?.into(),
            (None, Some(path)) => {
                if let Some(directory) = path.parent().filter(|_| self.creates_directories) {
                    fs::create_dir_all(directory)?;
                }
                let flags = if self.refuses_symlink { OFlags::NOFOLLOW } else { OFlags::empty() };
                let mut options = File::options();
                options.write(true).create(true).truncate(true).custom_flags(flags.bits() as i32);
                options.open(path).map_err(|error| {
                    match self.refuses_symlink && path.is_symlink() {
                        true => io::Error::other("it is a symbolic link, which -O does not follow"),
                        false => error,
                    }
                })?
            }
        };
        Ok(self.file.insert(file))
    }

    fn check_result(&self, result: io::Result<()>) -> Outcome {
        let name = self.get_path().unwrap_or("standard output".as_ref());
        result.with_context(|| format!("cannot write {}", name.display())).or_exit(Exit::Write)
    }
}
