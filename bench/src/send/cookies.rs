//! The cookie jar of `-b FILE` and `-c FILE`.

use std::fs;
use std::io::{self, Write};
use std::path::Path;

use anyhow::Context;
use http::header::{COOKIE, HeaderValue};
use ringfetch::Request;
use ringfetch::cookie::{CookieStore, Jar};
use tempfile::NamedTempFile;

use super::exit::{Exit, OrExit, Outcome};
use super::output::Output;
use crate::input;

/// Puts the jar's cookies before any that the flags give, in one header (RFC 6265 §5.4).
pub(super) fn add_cookies(jar: &Jar, request: &mut Request) {
    let Some(stored) = jar.cookies(request.url()) else { return };
    let values = [&stored].into_iter().chain(request.headers().get_all(COOKIE));
    let joined = Vec::from_iter(values.map(HeaderValue::as_bytes)).join(&b"; "[..]);
    let value = HeaderValue::try_from(joined).expect("valid values stay valid when joined");
    request.headers_mut().insert(COOKIE, value);
}

pub(super) fn save_jar(jar: &Jar, path: &Path) -> Outcome {
    let content = input::format_cookie_file(jar);
    let is_stream = path.starts_with("/dev") && path.is_symlink();
    if path == "-" || is_stream || (path.exists() && !path.is_file()) {
        return Output::create(path)?.write(&content);
    }
    let written = replace_file(path, &content);
    written.with_context(|| format!("cannot write {}", path.display())).or_exit(Exit::Write)
}

/// Another run may be reading the file, so it changes at once. A new one is for its owner alone.
fn replace_file(path: &Path, content: &[u8]) -> io::Result<()> {
    let path = fs::canonicalize(path).or_else(|_| std::path::absolute(path))?;
    let directory = fs::canonicalize(path.parent().unwrap_or(&path))?;
    // Its error would name the temporary file.
    let mut temporary =
        NamedTempFile::new_in(directory).map_err(|error| io::Error::from(error.kind()))?;
    if let Ok(existing) = path.metadata() {
        temporary.as_file().set_permissions(existing.permissions())?;
    }
    temporary.write_all(content)?;
    temporary.persist(&path)?;
    Ok(())
}
