//! curl's `-d` and its variants, whose values are joined in the order they were given.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use anyhow::Result;
use clap::Arg;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_encode};

use super::{FileMode, Payload};
use crate::input::{self, FlagGroup};

/// Every byte but RFC 3986's unreserved ones.
pub(crate) const COMPONENT: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

#[derive(Clone, Copy, PartialEq)]
pub(super) enum DataFlag {
    Text,
    Raw,
    Binary,
    UrlEncoded,
    Json,
}

impl FlagGroup for DataFlag {
    fn list_flags() -> Vec<(Self, Arg)> {
        let flag = |name, help| {
            Arg::new(name).long(name).value_name("DATA").allow_hyphen_values(true).help(help)
        };
        let text_help = "POST this text, or @FILE without its line breaks; several are joined by &";
        let encoded_help = "As --data, URL-encoded: TEXT, NAME=TEXT, @FILE or NAME@FILE";
        vec![
            (Self::Text, flag("data", text_help).alias("data-ascii")),
            (Self::Raw, flag("data-raw", "As --data, but a leading @ is text")),
            (Self::Binary, flag("data-binary", "As --data, with @FILE unchanged; @- is stdin")),
            (Self::UrlEncoded, flag("data-urlencode", encoded_help)),
            (Self::Json, flag("data-json", "POST this JSON, or @FILE, and accept JSON")),
        ]
    }
}

impl DataFlag {
    fn get_path(self, value: &OsStr) -> Option<&Path> {
        let name = value.as_bytes().strip_prefix(b"@")?;
        (!matches!(self, Self::Raw | Self::UrlEncoded)).then(|| to_path(name))
    }

    fn read_value(self, value: &OsStr) -> Result<Vec<u8>> {
        if self == Self::UrlEncoded {
            return encode_parameter(value);
        }
        let Some(path) = self.get_path(value) else { return Ok(value.as_bytes().into()) };
        let mut bytes = input::bytes(path)?;
        if self == Self::Text {
            bytes.retain(|byte| !b"\r\n\0".contains(byte));
        }
        Ok(bytes)
    }
}

/// The body that the flags make, if there are any.
pub(super) fn build_payload(
    flags: &[(DataFlag, OsString)],
    mode: FileMode,
) -> Result<Option<Payload>> {
    if let [(flag @ (DataFlag::Binary | DataFlag::Json), value)] = flags
        && let Some(path) = flag.get_path(value)
    {
        return mode.open_body(path).map(Payload::new).map(Some);
    }
    let mut joined = Vec::new();
    for (index, (flag, value)) in flags.iter().enumerate() {
        if index > 0 && *flag != DataFlag::Json {
            joined.push(b'&');
        }
        joined.extend(flag.read_value(value)?);
    }
    Ok((!flags.is_empty()).then(|| Payload::new(joined)))
}

/// Encodes a value of `--data-urlencode` or `--url-query`. Its name is taken as already encoded.
pub(super) fn encode_parameter(value: &OsStr) -> Result<Vec<u8>> {
    let value = value.as_bytes();
    let split_at = |separator| {
        let index = value.iter().position(|&byte| byte == separator)?;
        Some((&value[..index], &value[index + 1..]))
    };
    let (name, content) = match (split_at(b'='), split_at(b'@')) {
        (Some((name, text)), _) => (name, text.to_vec()),
        (None, Some((name, path))) => (name, input::bytes(to_path(path))?),
        (None, None) => (&b""[..], value.to_vec()),
    };
    let encoded = percent_encode(&content, COMPONENT).to_string().replace("%20", "+");
    let separator: &[u8] = if name.is_empty() { b"" } else { b"=" };
    Ok([name, separator, encoded.as_bytes()].concat())
}

pub(super) fn to_path(bytes: &[u8]) -> &Path {
    OsStr::from_bytes(bytes).as_ref()
}
