//! Whole files, read into memory within a limit.

use std::collections::BTreeSet;
use std::fs::{File, Metadata};
use std::io::{Read, stdin};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Mutex;

use anyhow::{Context, Result, bail, ensure};

use crate::units::show_bytes;

/// The most that is read into memory from one file.
const MOST_BYTES: u64 = 1 << 30;

/// The device and inode of each file that was read. Recording them here covers every flag that
/// names a file, and every path to it.
static READ_FILES: Mutex<BTreeSet<(u64, u64)>> = Mutex::new(BTreeSet::new());

fn record_read(metadata: &Metadata) {
    READ_FILES.lock().expect("no holder panics").insert((metadata.dev(), metadata.ino()));
}

/// Whether `path` is a regular file that this process has read as an input.
pub(crate) fn was_read(path: &Path) -> bool {
    let read_files = READ_FILES.lock().expect("no holder panics");
    path.metadata()
        .is_ok_and(|file| file.is_file() && read_files.contains(&(file.dev(), file.ino())))
}

/// Reads a whole file, or standard input for `-`.
pub(crate) fn bytes(path: &Path) -> Result<Vec<u8>> {
    match path.to_str() {
        Some("-") => {
            if let Ok(metadata) = std::fs::metadata("/dev/stdin") {
                record_read(&metadata);
            }
            read_up_to(MOST_BYTES, stdin(), 0).context("cannot read standard input")
        }
        _ => file(path),
    }
}

/// Reads a whole file, whatever its name.
pub(crate) fn file(path: &Path) -> Result<Vec<u8>> {
    let read = || {
        let file = File::open(path)?;
        let metadata = file.metadata()?;
        record_read(&metadata);
        read_up_to(MOST_BYTES, &file, metadata.len())
    };
    read().with_context(|| format!("cannot read {}", path.display()))
}

/// A pipe or a device announces no length, and may never end.
fn read_up_to(limit: u64, source: impl Read, announced: u64) -> Result<Vec<u8>> {
    let too_long = || format!("it is over the limit of {}", show_bytes(limit));
    ensure!(announced <= limit, too_long());
    let mut bytes = Vec::new();
    bytes.try_reserve_exact(announced as usize)?;
    let mut source = source.take(limit);
    source.read_to_end(&mut bytes)?;
    ensure!(source.limit() > 0 || source.into_inner().read(&mut [0])? == 0, too_long());
    Ok(bytes)
}

/// Reads a text file.
pub(crate) fn text(path: &Path) -> Result<String> {
    decode(&bytes(path)?, path)
}

/// The text of the file at `path`: UTF-8, or what its byte order mark says.
pub(crate) fn decode(bytes: &[u8], path: &Path) -> Result<String> {
    let (text, _, malformed) = encoding_rs::UTF_8.decode(bytes);
    if malformed {
        let line =
            text.lines().take_while(|line| !line.contains(char::REPLACEMENT_CHARACTER)).count() + 1;
        bail!(
            "{}, line {line}: not UTF-8 text; save it as UTF-8 (in a spreadsheet, as \"CSV UTF-8\")",
            path.display()
        );
    }
    Ok(text.into_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_source_of_unknown_length_is_read_up_to_the_limit_and_refused_past_it() {
        assert_eq!(read_up_to(4, &b"four"[..], 0).unwrap(), b"four");
        let error = read_up_to(4, std::io::repeat(0), 0).unwrap_err();
        assert_eq!(error.to_string(), "it is over the limit of 4 B");
    }
}
