//! curl's `-F` and `--form-string`.

use std::ffi::OsString;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use clap::Arg;
use ringfetch::multipart::{Form, Part};

use super::payload::FileMode;
use crate::input::{FlagGroup, HeaderList};
use crate::{Usage, terminal};

/// The only extensions for which curl guesses a media type.
const MEDIA_TYPES: [(&str, &str); 10] = [
    (".gif", "image/gif"),
    (".htm", "text/html"),
    (".html", "text/html"),
    (".jpeg", "image/jpeg"),
    (".jpg", "image/jpeg"),
    (".pdf", "application/pdf"),
    (".png", "image/png"),
    (".svg", "image/svg+xml"),
    (".txt", "text/plain"),
    (".xml", "application/xml"),
];

#[derive(Clone, Copy)]
pub(super) enum FormFlag {
    Field,
    Literal,
}

impl FlagGroup for FormFlag {
    fn list_flags() -> Vec<(Self, Arg)> {
        let flag = |name, help| Arg::new(name).long(name).value_name("NAME=CONTENT").help(help);
        let help =
            "A multipart field: TEXT, @FILE or <FILE, then any ;type=, ;filename= or ;headers=";
        vec![
            (Self::Field, flag("form", help).short('F')),
            (Self::Literal, flag("form-string", "A multipart field whose content is always text")),
        ]
    }
}

pub(super) fn build_form(flags: &[(FormFlag, OsString)], mode: FileMode) -> Result<Form> {
    let mut form = Form::new();
    for (flag, value) in flags {
        let (name, specs) = parse_field(*flag, value).context(Usage("-F"))?;
        for spec in specs {
            form = form.part(name.to_owned(), spec.open_part(mode)?);
        }
    }
    Ok(form)
}

#[derive(Clone, Copy, Default, PartialEq)]
enum PartKind {
    #[default]
    Text,
    /// `@FILE`, which is sent with its name.
    Attachment,
    /// `<FILE`, which is sent as a text field.
    FileContent,
}

#[derive(Default)]
struct PartSpec {
    kind: PartKind,
    /// The text, or the path of the file.
    value: String,
    media_type: Option<String>,
    file_name: Option<String>,
    /// In the syntax of `-H`.
    headers: Vec<String>,
}

/// The field's name and its parts. There are several for `name=@one,two`.
fn parse_field(flag: FormFlag, field: &OsString) -> Result<(&str, Vec<PartSpec>)> {
    let field = field.to_str().context("it is not UTF-8; give the content as <FILE")?;
    let (name, content) = field.split_once('=').context("expected NAME=CONTENT")?;
    let (kind, mut rest) = match (flag, content.split_at_checked(1)) {
        (FormFlag::Literal, _) => {
            return Ok((name, vec![PartSpec { value: content.into(), ..PartSpec::default() }]));
        }
        (_, Some(("@", rest))) => (PartKind::Attachment, rest),
        (_, Some(("<", rest))) => (PartKind::FileContent, rest),
        _ => (PartKind::Text, content),
    };
    let mut specs = vec![PartSpec::parse(kind, &mut rest)?];
    while let Some(after_comma) = rest.strip_prefix(',') {
        rest = after_comma;
        specs.push(PartSpec::parse(kind, &mut rest)?);
    }
    Ok((name, specs))
}

impl PartSpec {
    /// Consumes a value and its parameters from `rest`.
    fn parse(kind: PartKind, rest: &mut &str) -> Result<Self> {
        let delimiters: &[char] = if kind == PartKind::Attachment { &[';', ','] } else { &[';'] };
        let mut spec = Self { kind, value: take_word(rest, delimiters), ..Self::default() };
        let mut is_in_media_type = false;
        while let Some(parameter) = rest.strip_prefix(';') {
            *rest = parameter.trim_ascii_start();
            let key = ["type=", "filename=", "headers=", "encoder="].into_iter().find(|key| {
                rest.get(..key.len()).is_some_and(|start| start.eq_ignore_ascii_case(key))
            });
            *rest = &rest[key.map_or(0, str::len)..];
            let word = take_word(rest, delimiters);
            match (key, &mut spec.media_type) {
                (Some("type="), media_type) => *media_type = Some(word),
                (Some("filename="), _) => spec.file_name = Some(word),
                (Some("headers="), _) => {
                    spec.headers.push(word.replacen('<', "@", word.starts_with('<').into()))
                }
                (Some(_), _) => bail!(";encoder= is not supported"),
                (None, _) if word.is_empty() => {}
                (None, Some(media_type)) if is_in_media_type => media_type.extend(["; ", &word]),
                (None, _) => {
                    ensure!(
                        kind != PartKind::Text,
                        "text that holds a semicolon needs double quotes, or --form-string"
                    );
                    terminal::notice(
                        "-F ignores a parameter other than type, filename and headers",
                    );
                }
            }
            is_in_media_type = key.map_or(is_in_media_type, |key| key == "type=");
        }
        Ok(spec)
    }

    fn open_part(self, mode: FileMode) -> Result<Part> {
        let path = (self.kind != PartKind::Text).then_some(self.value.as_str());
        let mut part = match path {
            Some(path) => Part::stream(mode.open_body(Path::new(path))?),
            None => Part::text(self.value.clone()),
        };
        let file_name = match self.kind {
            PartKind::Text => self.file_name.as_deref(),
            PartKind::Attachment => self.file_name.as_deref().or(self.value.rsplit('/').next()),
            PartKind::FileContent => None,
        };
        let guessed = [file_name, path].into_iter().flatten().find_map(guess_media_type);
        let default_type = match file_name {
            None => guessed.filter(|&media_type| media_type != "text/plain"),
            Some(_) if path.is_none_or(|path| path == "-") => guessed,
            Some(_) => guessed.or(Some("application/octet-stream")),
        };
        if let Some(media_type) = self.media_type.as_deref().or(default_type) {
            part = part.mime_str(media_type).context(Usage("-F"))?;
        }
        if let Some(file_name) = file_name {
            part = part.file_name(file_name.to_owned());
        }
        Ok(part.headers(HeaderList::parse(&self.headers).context("-F ;headers=")?.set))
    }
}

fn guess_media_type(name: &str) -> Option<&'static str> {
    let name = name.to_ascii_lowercase();
    MEDIA_TYPES.iter().find(|(extension, _)| name.ends_with(extension)).map(|entry| entry.1)
}

/// Consumes `rest` up to a delimiter, and returns the quoted string or trimmed text before that.
fn take_word(rest: &mut &str, delimiters: &[char]) -> String {
    let text = rest.trim_ascii_start();
    let (quoted, text) =
        parse_quoted(text).map_or((None, text), |(word, after)| (Some(word), after));
    let (word, after) = text.split_at(text.find(delimiters).unwrap_or(text.len()));
    *rest = after;
    quoted.unwrap_or_else(|| word.trim_ascii_end().into())
}

/// A backslash escapes only a quotation mark or another backslash.
fn parse_quoted(text: &str) -> Option<(String, &str)> {
    let (mut word, mut characters) = (String::new(), text.strip_prefix('"')?.chars());
    loop {
        match characters.next()? {
            '"' => return Some((word, characters.as_str())),
            '\\' if characters.as_str().starts_with(['"', '\\']) => word.extend(characters.next()),
            character => word.push(character),
        }
    }
}
