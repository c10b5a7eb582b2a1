use std::borrow::Cow;
use std::hash::{BuildHasher, RandomState};
use std::path::Path;
use std::{fmt, io, mem};

use http::HeaderValue;

use super::Part;
use super::part::MAX_COPIED_LENGTH;
use crate::Body;

/// About what a part's delimiter and headers take, beyond its name.
const PART_OVERHEAD: usize = 160;

/// A form, whose parts are streamed in order.
///
/// It has a `Content-Length` if every part has a length. It is sent again for a redirect or a retry
/// if every part is text, bytes or a regular file.
///
/// Names and file names are written as browsers write them: in UTF-8, with quotes and line breaks
/// percent-encoded. So are other control characters and a final backslash.
#[must_use = "a form does nothing until it is given to a request"]
pub struct Form {
    boundary: String,
    parts: Vec<(Cow<'static, str>, Part)>,
}

impl Form {
    /// An empty form with a random boundary.
    pub fn new() -> Self {
        // Whoever supplies a part's content must not be able to guess the boundary. Unlike
        // `fastrand`, these keys come from the operating system.
        let keys = RandomState::new();
        let boundary = format!("{:016x}{:016x}", keys.hash_one(0_u8), keys.hash_one(1_u8));
        Self { boundary, parts: Vec::new() }
    }

    /// The text that separates the parts.
    pub fn boundary(&self) -> &str {
        &self.boundary
    }

    /// The `Content-Type` of a request that has this form as its [`Body`].
    pub fn content_type(&self) -> HeaderValue {
        let text = ["multipart/form-data; boundary=", &self.boundary].concat();
        text.try_into().expect("hexadecimal digits are valid in a header")
    }

    /// Adds a text field.
    pub fn text(
        self,
        name: impl Into<Cow<'static, str>>,
        value: impl Into<Cow<'static, str>>,
    ) -> Self {
        self.part(name, Part::text(value))
    }

    /// Adds a [file](Part::file).
    ///
    /// # Errors
    ///
    /// If the file cannot be opened.
    pub fn file(
        self,
        name: impl Into<Cow<'static, str>>,
        path: impl AsRef<Path>,
    ) -> io::Result<Self> {
        Ok(self.part(name, Part::file(path)?))
    }

    /// Adds a part. Several may have the same name.
    pub fn part(mut self, name: impl Into<Cow<'static, str>>, part: Part) -> Self {
        self.parts.push((name.into(), part));
        self
    }
}

impl Default for Form {
    fn default() -> Self {
        Self::new()
    }
}

/// The request also needs the form's [`content_type`](Form::content_type).
impl From<Form> for Body {
    fn from(Form { boundary, parts }: Form) -> Self {
        fn get_copied_bytes(part: &Part) -> Option<&[u8]> {
            part.body.as_bytes().filter(|bytes| bytes.len() <= MAX_COPIED_LENGTH)
        }
        let lengths = parts.iter().map(|(name, part)| {
            PART_OVERHEAD + name.len() + get_copied_bytes(part).map_or(0, <[u8]>::len)
        });
        // A form of small parts becomes one buffer, which is sent with the request's head.
        let (mut buffer, mut segments) = (Vec::with_capacity(lengths.sum()), Vec::<Self>::new());
        let write_delimiter = |buffer: &mut Vec<u8>, end: &str| {
            ["--", &boundary, end]
                .iter()
                .for_each(|text| buffer.extend_from_slice(text.as_bytes()));
        };
        for (name, part) in parts {
            write_delimiter(&mut buffer, "\r\n");
            part.write_head(&name, &mut buffer);
            match get_copied_bytes(&part) {
                Some(bytes) => buffer.extend_from_slice(bytes),
                None => segments.extend([mem::take(&mut buffer).into(), part.body]),
            }
            buffer.extend_from_slice(b"\r\n");
        }
        write_delimiter(&mut buffer, "--\r\n");
        if segments.is_empty() {
            return buffer.into();
        }
        segments.push(buffer.into());
        Self::concat(segments)
    }
}

/// Shows no content, since it may be a secret.
impl fmt::Debug for Form {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Form").field("parts", &self.parts).finish_non_exhaustive()
    }
}
