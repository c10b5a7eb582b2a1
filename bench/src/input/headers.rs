//! Header lines, from flags and from files.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use anyhow::{Context, Result, ensure};
use http::header::{HeaderMap, HeaderName, HeaderValue};
use ringfetch::{Client, ClientBuilder, Request};

use super::{read_lines, text};
use crate::Usage;

/// The most headers from the flags, and the most of one target.
const MOST_HEADERS: usize = 1000;

/// Parses `Name: value`, and also returns the name as it is spelled. The value is bytes, since
/// RFC 9110 §5.5 allows more than ASCII and browsers copy it as Latin-1.
fn parse_header(line: &[u8]) -> Result<(&str, HeaderName, HeaderValue)> {
    let colon = line.iter().position(|&byte| byte == b':');
    let (name, value) = line.split_at(colon.context("a header is written 'Name: value'")?);
    let spelling = str::from_utf8(name).unwrap_or_default().trim();
    let name: HeaderName =
        spelling.parse().context("a header's name has only letters, digits and marks such as -")?;
    let value = HeaderValue::from_bytes(&value[1..])
        .and_then(|value| HeaderValue::from_bytes(value.as_bytes().trim_ascii()))
        .ok()
        .with_context(|| format!("the header {name} holds a line break or control character"))?;
    Ok((spelling, name, value))
}

/// Adds a header, within a limit under which several such maps can be joined without a panic.
fn append_header(map: &mut HeaderMap, name: HeaderName, value: HeaderValue) -> Result<()> {
    ensure!(map.len() < MOST_HEADERS, too_many_headers());
    map.append(name, value);
    Ok(())
}

fn too_many_headers() -> String {
    format!("the headers are over the limit of {MOST_HEADERS}")
}

/// Headers in the syntax of curl's `-H`, from flags, a header file or a target.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct HeaderList {
    pub(crate) set: HeaderMap,
    /// Written `Name:`, which asks for a header to be left out.
    pub(crate) removed: Vec<HeaderName>,
    /// The names that were not written in lower case.
    pub(crate) spellings: Vec<String>,
}

impl HeaderList {
    pub(crate) fn parse(flags: &[impl AsRef<OsStr>]) -> Result<Self> {
        let mut headers = Self::default();
        // Scripts pass `-H "$OPTIONAL"`, which curl ignores if it is empty.
        for flag in flags.iter().map(|flag| flag.as_ref().as_bytes()).filter(|f| !f.is_empty()) {
            let Some(path) = flag.strip_prefix(b"@") else {
                headers.add(flag).context(Usage("-H"))?;
                continue;
            };
            let path = OsStr::from_bytes(path).as_ref();
            read_lines(&text(path)?, path, |_, line| headers.add(line))?;
        }
        Ok(headers)
    }

    pub(crate) fn add(&mut self, line: impl AsRef<[u8]>) -> Result<()> {
        // `Name;` sends a header with no value.
        let empty = line.as_ref().strip_suffix(b";").filter(|name| !name.contains(&b':'));
        let line = empty.map_or_else(|| line.as_ref().to_vec(), |name| [name, b":"].concat());
        let (spelling, name, value) = parse_header(&line)?;
        if value.is_empty() && empty.is_none() {
            ensure!(self.removed.len() < MOST_HEADERS, too_many_headers());
            self.removed.push(name);
        } else {
            self.spellings.extend((spelling != name.as_str()).then(|| spelling.to_owned()));
            append_header(&mut self.set, name, value)?;
        }
        Ok(())
    }

    /// The start of a client that keeps the names' spellings and leaves out the removed headers,
    /// even those of its own.
    pub(crate) fn client_builder(&self) -> ClientBuilder {
        let builder = Client::builder().preserve_header_case(&self.spellings);
        self.removed.iter().cloned().fold(builder, ClientBuilder::remove_default_header)
    }

    /// These headers, with each name that `overrides` sets or removes replaced.
    pub(crate) fn merge(&self, overrides: Self) -> Self {
        let mut set = self.set.clone();
        for name in &overrides.removed {
            set.remove(name);
        }
        set.extend(overrides.set);
        // The client has the spellings of `self`.
        Self { set, removed: [&self.removed[..], &overrides.removed].concat(), ..overrides }
    }

    /// Takes the removed headers out of `request`, which may have one from `-u` or from its URL.
    pub(crate) fn apply_removals(&self, mut request: Request) -> Request {
        for name in self.removed.iter().filter(|&name| !self.set.contains_key(name)) {
            request.headers_mut().remove(name);
        }
        request
    }

    /// Adds a header that the user has neither set nor removed.
    pub(crate) fn default_to(&mut self, name: HeaderName, value: HeaderValue) {
        if !self.removed.contains(&name) {
            self.set.entry(name).or_insert(value);
        }
    }
}
