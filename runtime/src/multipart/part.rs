use std::borrow::Cow;
use std::fmt;
use std::fs::File;
use std::io::{self, Read, Seek};
use std::path::Path;

use http::header::{CONTENT_DISPOSITION, CONTENT_TYPE};
use http::{HeaderMap, HeaderValue};

use crate::error::BoxError;
use crate::message::add_path;
use crate::{Body, Error, ErrorKind, Result};

/// Up to this length, copying a part costs less than streaming it.
pub(super) const MAX_COPIED_LENGTH: usize = 64 << 10;

/// One field of a [`Form`](super::Form).
#[must_use = "a part does nothing until it is added to a form"]
pub struct Part {
    pub(super) body: Body,
    file_name: Option<Cow<'static, str>>,
    media_type: Option<HeaderValue>,
    headers: HeaderMap,
}

impl Part {
    /// A part with this text.
    pub fn text(value: impl Into<Cow<'static, str>>) -> Self {
        match value.into() {
            Cow::Borrowed(text) => Self::stream(text),
            Cow::Owned(text) => Self::stream(text),
        }
    }

    /// A part with these bytes. For [`Bytes`](crate::Bytes), use [`stream`](Self::stream).
    pub fn bytes(value: impl Into<Cow<'static, [u8]>>) -> Self {
        match value.into() {
            Cow::Borrowed(bytes) => Self::stream(bytes),
            Cow::Owned(bytes) => Self::stream(bytes),
        }
    }

    /// A part with any [`Body`], which keeps its length and whether it can be sent again.
    pub fn stream(body: impl Into<Body>) -> Self {
        Self { body: body.into(), file_name: None, media_type: None, headers: HeaderMap::new() }
    }

    /// As [`stream`](Self::stream), with a [declared length](Body::with_length).
    pub fn stream_with_length(body: impl Into<Body>, length: u64) -> Self {
        Self::stream(body.into().with_length(length))
    }

    /// A part from a [blocking reader](Body::reader).
    pub fn reader(reader: impl Read + Send + 'static) -> Self {
        Self::stream(Body::reader(reader))
    }

    /// As [`reader`](Self::reader), with a [declared length](Body::with_length).
    pub fn reader_with_length(reader: impl Read + Send + 'static, length: u64) -> Self {
        Self::stream_with_length(Body::reader(reader), length)
    }

    /// A part from a file, with the file's name and the media type of its extension. A regular file
    /// of up to 64 KiB is read now, and any other as the request is sent.
    ///
    /// # Errors
    ///
    /// If the file cannot be opened, or is a directory. The error names `path`.
    pub fn file(path: impl AsRef<Path>) -> io::Result<Self> {
        let path = path.as_ref();
        let body = open_file(path).map_err(|error| add_path(error, path))?;
        let media_type =
            mime_guess::from_path(path).first_raw().unwrap_or("application/octet-stream");
        Ok(Self {
            file_name: path.file_name().map(|name| name.to_string_lossy().into_owned().into()),
            media_type: Some(HeaderValue::from_static(media_type)),
            ..Self::stream(body)
        })
    }

    /// Sets the part's `Content-Type`.
    ///
    /// # Errors
    ///
    /// If `media_type` is not of the form `type/subtype`, with optional parameters.
    pub fn mime_str(self, media_type: &str) -> Result<Self> {
        let parse = || -> Result<_, BoxError> {
            media_type.parse::<mime::Mime>()?;
            Ok(HeaderValue::try_from(media_type)?)
        };
        let value = parse().map_err(|cause| {
            Error::new(ErrorKind::Request, format!("invalid media type {media_type:?}"))
                .with_source(cause)
        })?;
        Ok(Self { media_type: Some(value), ..self })
    }

    /// Sets the file name, by which most servers tell an upload from a text field.
    pub fn file_name(self, file_name: impl Into<Cow<'static, str>>) -> Self {
        Self { file_name: Some(file_name.into()), ..self }
    }

    /// Sets further headers. A `Content-Type` or `Content-Disposition` replaces the part's own.
    pub fn headers(self, headers: HeaderMap) -> Self {
        Self { headers, ..self }
    }

    /// Appends the headers of a part called `name`, and the empty line that ends them.
    pub(super) fn write_head(&self, name: &str, output: &mut Vec<u8>) {
        if !self.headers.contains_key(CONTENT_DISPOSITION) {
            output.extend_from_slice(b"Content-Disposition: form-data; name=");
            write_quoted(name, output);
            if let Some(file_name) = &self.file_name {
                output.extend_from_slice(b"; filename=");
                write_quoted(file_name, output);
            }
            output.extend_from_slice(b"\r\n");
        }
        let media_type =
            self.media_type.iter().filter(|_| !self.headers.contains_key(CONTENT_TYPE));
        let others = self.headers.iter().map(|(name, value)| (name.as_str(), value));
        for (name, value) in media_type.map(|value| ("Content-Type", value)).chain(others) {
            for piece in [name.as_bytes(), b": ", value.as_bytes(), b"\r\n"] {
                output.extend_from_slice(piece);
            }
        }
        output.extend_from_slice(b"\r\n");
    }
}

/// Shows no content, since it may be a secret.
impl fmt::Debug for Part {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Part")
            .field("body", &self.body)
            .field("file_name", &self.file_name)
            .field("media_type", &self.media_type)
            .finish_non_exhaustive()
    }
}

fn open_file(path: &Path) -> io::Result<Body> {
    let mut file = File::open(path)?;
    let (metadata, max_length) = (file.metadata()?, MAX_COPIED_LENGTH as u64);
    if metadata.is_dir() {
        return Err(io::ErrorKind::IsADirectory.into());
    }
    if metadata.is_file() && metadata.len() <= max_length {
        let mut bytes = Vec::with_capacity(metadata.len() as usize + 1);
        // Files in `/proc` report a length of 0, whatever they hold.
        if (&file).take(max_length + 1).read_to_end(&mut bytes)? <= MAX_COPIED_LENGTH {
            return Ok(bytes.into());
        }
        file.rewind()?;
    }
    Ok(file.into())
}

fn write_quoted(text: &str, output: &mut Vec<u8>) {
    output.push(b'"');
    for (index, byte) in text.bytes().enumerate() {
        // Some parsers would read a final backslash as an escape of the closing quote.
        let is_final_backslash = byte == b'\\' && index + 1 == text.len();
        match byte == b'"' || (byte.is_ascii_control() && byte != b'\t') || is_final_backslash {
            true => {
                output.extend_from_slice(percent_encoding::percent_encode_byte(byte).as_bytes())
            }
            false => output.push(byte),
        }
    }
    output.push(b'"');
}
