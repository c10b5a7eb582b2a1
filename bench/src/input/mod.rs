//! What users hand to several commands alike: files, URLs and header lines.
//!
//! No error here repeats its input, which may hold a credential.

mod cookie_file;
mod files;
mod headers;
mod identity;
mod lines;
mod ordered;
mod request;
mod resolve;
mod urls;

pub(crate) use cookie_file::format_cookie_file;
#[cfg(any(test, feature = "fuzzing"))]
pub(crate) use files::decode;
pub(crate) use files::{bytes, file, text, was_read};
pub(crate) use headers::HeaderList;
pub(crate) use identity::IdentityFiles;
pub(crate) use lines::{format_location, read_lines, read_lines_with_blanks};
pub(crate) use ordered::{FlagGroup, OrderedFlags};
pub(crate) use request::{COMPONENT, INVALID_IN_QUERY, Payload, RequestFlags, RequestTemplate};
pub(crate) use resolve::ResolveEntry;
pub(crate) use urls::{InputUrl, UnsupportedScheme, url};
