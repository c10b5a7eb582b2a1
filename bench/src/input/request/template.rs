//! What the request flags ask for, whatever the URL.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};
use http::Method;
use http::header::{CONTENT_RANGE, HeaderName, RANGE};
use percent_encoding::utf8_percent_encode;
use ringfetch::cookie::Jar;

use super::data::COMPONENT;
use super::{FileMode, Payload, add_header};
use crate::input::{self, HeaderList, InputUrl};

#[derive(Clone)]
pub(crate) struct RequestTemplate {
    /// `None` means POST with a payload, and otherwise GET.
    pub(crate) method: Option<Method>,
    /// Those of `-H`, and those that the other flags imply.
    pub(crate) headers: HeaderList,
    /// The names that `-H` sets.
    pub(crate) typed_names: Vec<HeaderName>,
    pub(crate) payload: Option<Payload>,
    /// The cookies of the files of `-b`, if any was given. A client needs it as its store.
    pub(crate) cookie_jar: Option<Arc<Jar>>,
    /// The encoded parameters of `-G` and `--url-query`, or empty.
    pub(crate) query: String,
    /// The encoded name of the uploaded file, for a path that ends in `/`, or empty.
    pub(crate) upload_name: String,
    pub(super) range: Option<String>,
    pub(super) file_mode: FileMode,
}

impl RequestTemplate {
    /// Adds what can differ between URLs: the file of `--upload-file`, and the header of `-r`,
    /// which depends on the body.
    pub(crate) fn complete(&self, upload_file: Option<&str>) -> Result<Self> {
        let mut template = self.clone();
        if let Some(file) = upload_file {
            let path = Path::new(if file == "." { "-" } else { file });
            template.payload = Some(Payload::open_upload(path, self.file_mode)?);
            template.method.get_or_insert(Method::PUT);
            let name = file.rsplit(['/', '\\']).next().filter(|_| path != "-").unwrap_or_default();
            template.upload_name = utf8_percent_encode(name, COMPONENT).to_string();
        }
        if let Some(range) = template.range.take() {
            let range = if range.contains('-') { range } else { range + "-" };
            let (name, value) = match template.payload.as_ref().map(Payload::get_length) {
                None => (RANGE, format!("bytes={range}")),
                Some(None) => (CONTENT_RANGE, format!("bytes {range}/*")),
                Some(Some(length)) => (CONTENT_RANGE, format!("bytes {range}/{length}")),
            };
            add_header(&mut template.headers, "-r", name, value.as_bytes())?;
        }
        Ok(template)
    }

    /// `url` with the uploaded file's name if its path has none, and with the flags' parameters at
    /// the end of its query.
    pub(crate) fn complete_url(&self, url: &InputUrl) -> Result<InputUrl> {
        let [origin, path, query, fragment] = url.split_text();
        let (slash, file_name) = match path {
            _ if self.upload_name.is_empty() => ("", ""),
            "" => ("/", self.upload_name.as_str()),
            _ => ("", if path.ends_with('/') { self.upload_name.as_str() } else { "" }),
        };
        let separator = match query {
            _ if self.query.is_empty() || query == "?" || query.ends_with('&') => "",
            "" => "?",
            _ => "&",
        };
        let parts = [origin, path, slash, file_name, query, separator, &self.query, fragment];
        input::url(&parts.concat()).context("cannot complete the URL")
    }
}
