//! The requests of an HTTP Archive (HAR 1.2), as browsers and proxies export it.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use http::header::{CONTENT_TYPE, COOKIE};
use http::{HeaderName, HeaderValue, Method};
use serde::Deserialize;
use url::Url;

use super::defaults::Defaults;
use super::draft::Draft;
use super::url_text::{parse_origin, split_url};
use crate::input::{HeaderList, format_location};

/// These describe the recorded connection or framing, and not the request.
const CONNECTION_HEADERS: [&str; 11] = [
    "connection",
    "content-length",
    "expect",
    "host",
    "http2-settings",
    "keep-alive",
    "proxy-authorization",
    "proxy-connection",
    "te",
    "transfer-encoding",
    "upgrade",
];
const MAX_LISTED_ORIGIN_COUNT: usize = 10;

#[derive(Deserialize)]
struct Archive<'a> {
    #[serde(borrow)]
    log: Log<'a>,
}

#[derive(Deserialize)]
struct Log<'a> {
    #[serde(borrow)]
    entries: Vec<Entry<'a>>,
}

#[derive(Deserialize)]
struct Entry<'a> {
    #[serde(borrow)]
    request: RecordedRequest<'a>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct RecordedRequest<'a> {
    #[serde(borrow)]
    method: Cow<'a, str>,
    #[serde(borrow)]
    url: Cow<'a, str>,
    #[serde(borrow)]
    headers: Option<Vec<Pair<'a>>>,
    #[serde(borrow)]
    cookies: Option<Vec<Pair<'a>>>,
    #[serde(borrow)]
    post_data: Option<PostData<'a>>,
    body_size: Option<f64>,
}

#[derive(Deserialize)]
struct Pair<'a> {
    #[serde(borrow)]
    name: Cow<'a, str>,
    #[serde(borrow, default)]
    value: Cow<'a, str>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct PostData<'a> {
    mime_type: Option<String>,
    text: Option<String>,
    #[serde(alias = "_encoding")]
    encoding: Option<String>,
    #[serde(borrow)]
    params: Option<Vec<Pair<'a>>>,
}

/// Whether `text` is JSON, which a targets file cannot be.
pub(super) fn is_archive(text: &str) -> bool {
    text.trim_start().starts_with('{')
}

/// Passes each request to `add_target`, and returns notices about those that it skipped.
/// `selected_origins` are those of `--har-origin`.
pub(super) fn read_archive(
    text: &str,
    path: &Path,
    defaults: &Defaults,
    selected_origins: &[Url],
    mut add_target: impl FnMut(Draft) -> Result<()>,
) -> Result<Vec<String>> {
    let archive: Archive<'_> =
        serde_json::from_str(text).map_err(|error| describe_json_error(&error, path))?;
    let selected_origins: Vec<_> = selected_origins.iter().map(format_origin).collect();
    let mut counts_by_origin = BTreeMap::<String, usize>::new();
    let mut counts_by_skip_reason = BTreeMap::<&str, usize>::new();
    let mut read_request = |request: &RecordedRequest<'_>| -> Result<Option<&str>> {
        let (origin_text, request_path) = split_url(&request.url);
        let scheme = origin_text.split_once("://").unwrap_or_default().0.to_lowercase();
        if !matches!(&*scheme, "http" | "https") {
            return Ok(Some("not HTTP"));
        }
        let origin = format_origin(&parse_origin(origin_text)?.parsed);
        if !selected_origins.is_empty() && !selected_origins.contains(&origin) {
            return Ok(Some("not selected by --har-origin"));
        }
        let method = request.method.to_uppercase().parse().context("the method is invalid")?;
        let is_websocket = request
            .find_header("upgrade")
            .is_some_and(|value| value.eq_ignore_ascii_case("websocket"));
        if method == Method::CONNECT || is_websocket {
            return Ok(Some("a tunnel or WebSocket"));
        }
        let body = request.decode_body()?;
        if body.is_none() && request.declares_body() {
            return Ok(Some("the body was not recorded"));
        }
        *counts_by_origin.entry(origin).or_default() += 1;
        let origin_text =
            if defaults.url.is_empty() { origin_text } else { split_url(&defaults.url).0 };
        add_target(Draft {
            method: Some(method),
            url: [origin_text, request_path].concat(),
            headers: request.convert_headers(&defaults.headers)?,
            body: body.map(Into::into),
            ..Draft::default()
        })?;
        Ok(None)
    };
    for (number, entry) in (1..).zip(&archive.log.entries) {
        let skip_reason = read_request(&entry.request)
            .with_context(|| format!("{}, entry {number}", path.display()))?;
        if let Some(reason) = skip_reason {
            *counts_by_skip_reason.entry(reason).or_default() += 1;
        }
    }

    let path = path.display();
    let skipped = format_counts(counts_by_skip_reason);
    if let Some(origin) =
        selected_origins.iter().find(|&origin| !counts_by_origin.contains_key(origin))
    {
        bail!("{path} has no request to replay for --har-origin {origin}");
    }
    let skip_notice =
        (!skipped.is_empty()).then(|| format!("skipped entries of {path}: {skipped}"));
    if counts_by_origin.is_empty() {
        bail!(
            "{path} has no request to replay{}",
            skip_notice.map_or(String::new(), |text| format!("; {text}"))
        );
    }
    let mut notices = Vec::from_iter(skip_notice);
    if counts_by_origin.len() > 1 && selected_origins.is_empty() {
        let origins = format_counts(counts_by_origin);
        // A page also loads from third parties, which have not agreed to a load test.
        ensure!(
            !defaults.url.is_empty(),
            "{path} has requests to several origins; select yours with --har-origin: {origins}"
        );
        notices.push(format!(
            "the requests to all these origins go to the URL on the command line; \
             --har-origin selects among them: {origins}"
        ));
    }
    Ok(notices)
}

impl RecordedRequest<'_> {
    fn find_header(&self, name: &str) -> Option<&str> {
        let mut headers = self.headers.iter().flatten();
        headers
            .find(|header| header.name.eq_ignore_ascii_case(name))
            .map(|header| header.value.trim())
    }

    /// Chrome gives a body that it did not record a `bodySize` of 0.
    fn declares_body(&self) -> bool {
        self.body_size.is_some_and(|size| size > 0.0)
            || self.find_header("content-length").is_some_and(|length| length != "0")
            || self.post_data.iter().any(|data| data.params.iter().any(|params| !params.is_empty()))
    }

    fn decode_body(&self) -> Result<Option<Vec<u8>>> {
        let Some(data) = &self.post_data else { return Ok(None) };
        if let Some(text) = data.text.as_deref().filter(|text| !text.is_empty()) {
            return Ok(Some(match data.encoding.as_deref() {
                Some("base64") => {
                    BASE64_STANDARD.decode(text).ok().context("postData.text is not base64")?
                }
                _ => text.into(),
            }));
        }
        let mime_type = data.mime_type.as_deref().unwrap_or_default().to_lowercase();
        let params = data.params.as_deref().unwrap_or_default();
        let is_form =
            mime_type.starts_with("application/x-www-form-urlencoded") && !params.is_empty();
        Ok(is_form.then(|| {
            let mut form = url::form_urlencoded::Serializer::new(String::new());
            form.extend_pairs(params.iter().map(|pair| (&pair.name, &pair.value))).finish().into()
        }))
    }

    /// Leaves out the names that `flags` sets or removes, so that `-H` can replace an expired token.
    fn convert_headers(&self, flags: &HeaderList) -> Result<HeaderList> {
        let is_overridden =
            |name: &HeaderName| flags.set.contains_key(name) || flags.removed.contains(name);
        let (mut headers, mut cookies) = (HeaderList::default(), Vec::new());
        // The pseudo-headers of HTTP/2 and HTTP/3 repeat the method and the URL.
        for header in self.headers.iter().flatten().filter(|header| !header.name.starts_with(':')) {
            let name: HeaderName =
                header.name.parse().ok().context("a header's name is invalid")?;
            if CONNECTION_HEADERS.contains(&name.as_str()) || is_overridden(&name) {
                continue;
            }
            // Browsers join the values of a repeated header with line breaks.
            for value in header.value.split('\n').map(str::trim) {
                match value {
                    // HTTP/2 splits this header, and HTTP/1.1 allows only one.
                    _ if name == COOKIE => cookies.push(value.to_owned()),
                    "" => headers.add(format!("{};", header.name))?,
                    _ => headers.add(format!("{}: {value}", header.name))?,
                }
            }
        }
        if cookies.is_empty() && !is_overridden(&COOKIE) {
            cookies.extend(
                self.cookies.iter().flatten().map(|pair| format!("{}={}", pair.name, pair.value)),
            );
        }
        cookies.retain(|cookie| !cookie.is_empty());
        if !cookies.is_empty() {
            headers.add(format!("cookie: {}", cookies.join("; ")))?;
        }
        let mime_type = self.post_data.as_ref().and_then(|data| data.mime_type.as_deref());
        if let Some(mime_type) =
            mime_type.filter(|text| !text.is_empty() && !is_overridden(&CONTENT_TYPE))
        {
            let value = HeaderValue::from_str(mime_type).context("postData.mimeType is invalid")?;
            headers.default_to(CONTENT_TYPE, value);
        }
        Ok(headers)
    }
}

fn format_origin(url: &Url) -> String {
    url.origin().ascii_serialization()
}

/// Lists the keys with the highest counts first.
fn format_counts(counts: BTreeMap<impl std::fmt::Display, usize>) -> String {
    let mut counts = Vec::from_iter(counts);
    counts.sort_by_key(|&(_, count)| std::cmp::Reverse(count));
    let listed = counts.iter().take(MAX_LISTED_ORIGIN_COUNT);
    let mut parts: Vec<_> = listed.map(|(key, count)| format!("{key} ({count})")).collect();
    if counts.len() > parts.len() {
        parts.push(format!("and {} more", counts.len() - parts.len()));
    }
    parts.join(", ")
}

/// A message about a value of the wrong type quotes it, and it may be a credential.
fn describe_json_error(error: &serde_json::Error, path: &Path) -> anyhow::Error {
    let message = error.to_string();
    let cause = match message.rsplit_once(" at line ").map_or(&*message, |(cause, _)| cause) {
        cause if !error.is_data() || cause.starts_with("missing field") => cause,
        _ => "a value has the wrong type",
    };
    anyhow!(
        "{}, column {}: not a HAR file: {cause}",
        format_location(path, error.line()),
        error.column()
    )
}
