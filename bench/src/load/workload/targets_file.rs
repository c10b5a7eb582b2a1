//! The lines of a targets file.
//!
//! ```text
//! # A comment
//! GET http://localhost:8080/health
//!
//! POST /orders
//! name = checkout
//! Content-Type: application/json
//! @order.json
//!
//! PUT /flag
//! > {"on": true}
//! ```

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use bytes::Bytes;
use http::Method;

use super::draft::Draft;
use super::names::{MAX_NAME_LENGTH, OVERFLOW_NAME};
use super::template::find_outside_placeholders;
use crate::input;
use crate::units::parse_positive_count;

pub(super) type ReadBody<'a> = &'a dyn Fn(&Path) -> Result<Vec<u8>>;

const SETTING_KEYS: [&str; 5] = ["name", "weight", "expect-status", "expect-header", "expect-body"];

/// Passes each target to `add_target`, and returns notices. An error is given its line's number.
pub(super) fn read_targets(
    text: &str,
    path: &Path,
    is_template: bool,
    read_body: ReadBody<'_>,
    mut add_target: impl FnMut(Draft) -> Result<()>,
) -> Result<Vec<String>> {
    let directory = path.parent().unwrap_or(path);
    let mut reader = Reader {
        directory,
        is_template,
        read_body,
        draft: None,
        bodies: HashMap::new(),
        follows_blank_line: false,
        detached_setting_line: None,
        ambiguous_header_lines: BTreeMap::new(),
    };
    let (mut first_line_number, mut result) = (0, Ok(()));
    // An error in a whole target belongs to its first line, and not to the line being read.
    let mut finish_target = |draft: Option<Draft>, next_line_number| {
        if let Some(draft) = draft.filter(|_| result.is_ok()) {
            result =
                add_target(draft).with_context(|| input::format_location(path, first_line_number));
        }
        first_line_number = next_line_number;
        ensure!(result.is_ok(), "a target is invalid");
        Ok(())
    };
    let read_result = input::read_lines_with_blanks(text, path, |line_number, line| {
        match reader.read_line(line_number, line)? {
            Some(draft) => finish_target(reader.draft.replace(draft), line_number),
            None => Ok(()),
        }
    });
    let read_result = read_result.and_then(|()| finish_target(reader.draft, 0));
    result.and(read_result)?;
    let format_notice = |(key, line_number)| {
        let location = input::format_location(path, line_number);
        format!("{location}: '{key}:' is read as a header; for the setting, write '{key} = VALUE'")
    };
    Ok(reader.ambiguous_header_lines.into_iter().map(format_notice).collect())
}

struct Reader<'a> {
    directory: &'a Path,
    is_template: bool,
    read_body: ReadBody<'a>,
    draft: Option<Draft>,
    /// A file that many targets send is held once.
    bodies: HashMap<PathBuf, Bytes>,
    /// Whether a blank line came after the latest request line or body.
    follows_blank_line: bool,
    /// The first setting since that blank line, which may be meant for the next target.
    detached_setting_line: Option<usize>,
    /// For each setting's key, the first line that has it as a header's name.
    ambiguous_header_lines: BTreeMap<&'static str, usize>,
}

impl Reader<'_> {
    /// Returns a new target if `line` starts one.
    fn read_line(&mut self, line_number: usize, line: &str) -> Result<Option<Draft>> {
        if line.is_empty() {
            (self.follows_blank_line, self.detached_setting_line) = (true, None);
        } else if let Some(name) = line.strip_prefix('@') {
            self.read_body_file(name.trim())?;
        } else if let Some(text) = line.strip_prefix('>') {
            self.set_body(Bytes::copy_from_slice(text.trim_start().as_bytes()), None)?;
        } else if let Some((method, url)) = split_request_line(line) {
            ensure!(
                self.is_template || !url.contains(' '),
                "the URL has a placeholder; give --template to expand it"
            );
            if let Some(setting_line) = self.detached_setting_line {
                bail!(
                    "the setting on line {setting_line} comes before this request line; settings \
                     follow their request line, so move it below that of its target"
                );
            }
            self.follows_blank_line = false;
            let method = method.map(parse_method).transpose()?;
            return Ok(Some(Draft { method, url: url.to_owned(), ..Draft::default() }));
        } else if let Some((key, value)) = split_setting(line) {
            apply_setting(self.get_draft()?, key, value)?;
            if self.follows_blank_line {
                self.detached_setting_line.get_or_insert(line_number);
            }
        } else if !line.contains(char::is_whitespace) && lacks_only_a_scheme(line) {
            bail!("write http:// before a URL, or a space after a header's colon");
        } else if is_header(line) {
            self.read_header(line_number, line)?;
        } else {
            bail!(
                "expected 'METHOD http://host/path', 'Name: value', 'setting = value', \
                 '@body-file' or '> body'"
            );
        }
        Ok(None)
    }

    fn read_header(&mut self, line_number: usize, line: &str) -> Result<()> {
        if let Some(key) = line.split_once(':').and_then(|(name, _)| find_setting_key(name)) {
            ensure!(
                !key.starts_with("expect-"),
                "a check is written '{key} = VALUE'; with a colon it would be sent as a header"
            );
            self.ambiguous_header_lines.entry(key).or_insert(line_number);
        }
        self.get_draft()?.headers.add(line)
    }

    fn read_body_file(&mut self, name: &str) -> Result<()> {
        ensure!(!name.is_empty(), "expected the name of a file after the @");
        let path = self.directory.join(name);
        if !self.bodies.contains_key(&path) {
            self.bodies.insert(path.clone(), (self.read_body)(&path)?.into());
        }
        self.set_body(self.bodies[&path].clone(), Some(path))
    }

    fn set_body(&mut self, body: Bytes, path: Option<PathBuf>) -> Result<()> {
        let draft = self.get_draft()?;
        ensure!(draft.body.replace(body).is_none(), "this target has a body already");
        draft.body_path = path;
        self.follows_blank_line = false;
        Ok(())
    }

    fn get_draft(&mut self) -> Result<&mut Draft> {
        self.draft.as_mut().context("expected a target first, as 'METHOD http://host/path'")
    }
}

/// Splits `METHOD URL HTTP/1.1`, of which only the URL is required.
fn split_request_line(line: &str) -> Option<(Option<&str>, &str)> {
    let (first, rest) = split_word(line);
    if rest.is_empty() {
        return is_url(first).then_some((None, first));
    }
    let (url, version) = is_method(first).then(|| split_word(rest))?;
    let is_valid = is_url(url) && (version.is_empty() || version.eq_ignore_ascii_case("HTTP/1.1"));
    is_valid.then_some((Some(first), url))
}

/// The first word, in which a placeholder may have spaces, and the remaining text.
fn split_word(text: &str) -> (&str, &str) {
    let end =
        find_outside_placeholders(text, |byte| byte.is_ascii_whitespace()).unwrap_or(text.len());
    // Text from a web page may have a no-break space instead.
    let is_wide_space = |c: char| !c.is_ascii() && c.is_whitespace();
    let end =
        if text[..end].is_ascii() { end } else { text[..end].find(is_wide_space).unwrap_or(end) };
    (&text[..end], text[end..].trim_start())
}

fn parse_method(word: &str) -> Result<Method> {
    let is_upper_case = !word.bytes().any(|byte| byte.is_ascii_lowercase());
    Ok(if is_upper_case { word.parse()? } else { word.to_uppercase().parse()? })
}

/// Splits `key = value`. A header's name cannot contain `=`.
fn split_setting(line: &str) -> Option<(&str, &str)> {
    let (key, value) = line.split_once('=')?;
    let key = key.trim_end();
    let is_key = key.bytes().all(|byte| byte.is_ascii_alphabetic() || matches!(byte, b'-' | b'_'));
    is_key.then_some((key, value.trim_start()))
}

/// Ignores letter case, and accepts `_` for `-`.
fn find_setting_key(text: &str) -> Option<&'static str> {
    let normalize = |byte: u8| if byte == b'_' { b'-' } else { byte.to_ascii_lowercase() };
    SETTING_KEYS.into_iter().find(|key| text.trim_end().bytes().map(normalize).eq(key.bytes()))
}

fn apply_setting(draft: &mut Draft, key: &str, value: &str) -> Result<()> {
    match find_setting_key(key).unwrap_or_default() {
        "name" => {
            ensure!(
                (1..=MAX_NAME_LENGTH).contains(&value.chars().count())
                    && !value.contains(char::is_control),
                "a name has 1 to {MAX_NAME_LENGTH} characters, and no control character"
            );
            ensure!(value != OVERFLOW_NAME, "the name {OVERFLOW_NAME} is reserved");
            ensure!(
                draft.name.replace(value.to_owned()).is_none(),
                "this target has a name already"
            );
        }
        "weight" => {
            let weight = parse_positive_count(value).ok().and_then(|weight| weight.try_into().ok());
            let weight =
                weight.with_context(|| format!("a weight is an integer from 1 to {}", u32::MAX))?;
            ensure!(draft.weight.replace(weight).is_none(), "this target has a weight already");
        }
        "expect-status" => draft.checks.add_statuses(value)?,
        "expect-header" => draft.checks.add_header(value)?,
        "expect-body" => draft.checks.add_body_text(value)?,
        _ => bail!(
            "unknown setting: expected name, weight, expect-status, expect-header or expect-body \
             before the =; a body is written '> body'"
        ),
    }
    Ok(())
}

fn is_url(word: &str) -> bool {
    word.starts_with('/') || word.split_once(':').is_some_and(|(_, rest)| rest.starts_with("//"))
}

/// As `localhost:8080/path`, which would pass for a header.
fn lacks_only_a_scheme(word: &str) -> bool {
    let Some((host, rest)) = word.split_once(':') else { return false };
    let port = rest.split(['/', '?']).next().unwrap_or_default();
    port.parse::<u16>().is_ok() && (port != rest || host == "localhost" || host.contains('.'))
}

fn is_header(line: &str) -> bool {
    let name = line.split_once(':').map(|(name, _)| name.trim_end()).or(line.strip_suffix(';'));
    name.is_some_and(|name| !name.contains(char::is_whitespace))
        && !is_url(line)
        && !line.starts_with(['{', '[', '"'])
}

fn is_method(word: &str) -> bool {
    word.chars().all(|letter| letter.is_ascii_alphabetic() || letter == '-')
}
