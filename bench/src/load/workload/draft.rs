//! A target as a file states it, before the flags fill in the rest.

use std::path::PathBuf;

use bytes::Bytes;
use http::Method;

use super::Checks;
use crate::input::HeaderList;

#[derive(Default)]
pub(super) struct Draft {
    pub(super) method: Option<Method>,
    /// An absolute URL or a path. It has not been validated.
    pub(super) url: String,
    pub(super) headers: HeaderList,
    pub(super) body: Option<Bytes>,
    /// The file that `body` was read from, which other targets may share.
    pub(super) body_path: Option<PathBuf>,
    pub(super) name: Option<String>,
    pub(super) weight: Option<u32>,
    pub(super) checks: Checks,
}
