//! Where a report goes. A file appears whole or not at all.

use std::fs::{File, Permissions};
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use tempfile::NamedTempFile;

#[derive(Clone, PartialEq)]
pub(crate) enum Destination {
    StandardOutput,
    /// A pipe or a device, which a rename would replace instead of writing to.
    Stream(PathBuf),
    File(PathBuf),
}

impl Destination {
    /// Checks that `path` can be written, and changes nothing there.
    pub(super) fn check(path: &Path) -> Result<Self> {
        Self::find(path).with_context(|| format!("cannot write {}", path.display()))
    }

    fn find(path: &Path) -> Result<Self> {
        if ["-", "/dev/stdout", "/dev/fd/1"].map(Path::new).contains(&path) {
            return Ok(Self::StandardOutput);
        }
        ensure!(!path.is_dir() && !path.to_string_lossy().ends_with('/'), "it is a directory");
        let path = match path.metadata() {
            Ok(found) if !found.is_file() => return Ok(Self::Stream(path.to_owned())),
            Ok(_) => File::options().append(true).open(path).and_then(|_| path.canonicalize())?,
            Err(error) if error.kind() == io::ErrorKind::NotFound => std::path::absolute(path)?,
            Err(error) => return Err(error.into()),
        };
        ensure!(path.parent().is_some_and(Path::is_dir), "its directory does not exist");
        draft_beside(&path)?;
        Ok(Self::File(path))
    }

    pub(super) fn write(&self, content: &[u8]) -> Result<()> {
        let (path, written) = match self {
            Self::StandardOutput => (Path::new("standard output"), io::stdout().write_all(content)),
            Self::Stream(path) => (path.as_path(), std::fs::write(path, content)),
            Self::File(path) => (path.as_path(), replace(path, content)),
        };
        written.with_context(|| format!("cannot write {}", path.display()))
    }

    /// Opens it for unbuffered, incremental writes. A file is truncated, and not replaced atomically.
    pub(crate) fn open(&self) -> Result<File> {
        match self {
            Self::StandardOutput => Ok(io::stdout().as_fd().try_clone_to_owned()?.into()),
            Self::Stream(path) | Self::File(path) => {
                File::create(path).with_context(|| format!("cannot write {}", path.display()))
            }
        }
    }
}

fn replace(path: &Path, content: &[u8]) -> io::Result<()> {
    let mut draft = draft_beside(path)?;
    draft.write_all(content)?;
    draft.as_file().sync_all()?;
    draft.persist(path)?;
    Ok(())
}

fn draft_beside(path: &Path) -> io::Result<NamedTempFile> {
    // The umask narrows a new file's mode, as it does for any other.
    let mode =
        path.metadata().map_or(Permissions::from_mode(0o666), |existing| existing.permissions());
    let draft =
        tempfile::Builder::new().permissions(mode).tempfile_in(path.parent().unwrap_or(path));
    // tempfile's own message names the draft, which the user never asked for.
    draft.map_err(|error| error.kind().into())
}
