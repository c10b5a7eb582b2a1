//! Changing a request's URL in place.

use std::fmt;
use std::ops::{Deref, DerefMut};

use url::{Position, Url};

use super::Request;
use super::target::keep_if_different;

/// A request's URL, to change. The request takes it when this is dropped.
///
/// A path or a query that is left unchanged is still sent [byte for byte](crate::IntoUrl).
/// Credentials become an `Authorization` header. A scheme other than `http` or `https` fails the
/// request when it is sent.
pub struct UrlMut<'a> {
    request: &'a mut Request,
    url: Url,
}

impl<'a> UrlMut<'a> {
    pub(super) fn new(request: &'a mut Request) -> Self {
        let url = request.get_invalid_url().map_or(request.url(), |(url, _)| url).clone();
        Self { request, url }
    }

    /// The new path and query, with the bytes that were sent before for each that has not changed.
    fn build_target(&self) -> String {
        let (old, target) = (self.request.url(), self.request.target());
        let (old_path, old_query) = target.split_at(target.find('?').unwrap_or(target.len()));
        let path = if self.url.path() == old.path() { old_path } else { self.url.path() };
        let query = match self.url.query() == old.query() {
            true => old_query,
            false => &self.url[Position::AfterPath..Position::AfterQuery],
        };
        [path, query].concat()
    }
}

impl Deref for UrlMut<'_> {
    type Target = Url;

    fn deref(&self) -> &Url {
        &self.url
    }
}

impl DerefMut for UrlMut<'_> {
    fn deref_mut(&mut self) -> &mut Url {
        &mut self.url
    }
}

impl Drop for UrlMut<'_> {
    fn drop(&mut self) {
        let raw_target = keep_if_different(&self.url, self.build_target());
        match self.request.set_url(&self.url) {
            Ok(()) => self.request.0.raw_target = raw_target,
            Err(error) => {
                self.request.0.get_overrides_mut().invalid_url =
                    Some((self.url.clone(), error).into())
            }
        }
    }
}

/// Shows nothing of the URL, which may hold secrets.
impl fmt::Debug for UrlMut<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("UrlMut").finish_non_exhaustive()
    }
}
