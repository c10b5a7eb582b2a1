//! curl's flags that build a request, which `send` and `load` share.

mod data;
mod form;
mod payload;
mod template;

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow};
use http::Method;
use http::header::{
    ACCEPT, AUTHORIZATION, CONTENT_TYPE, COOKIE, HeaderName, HeaderValue, REFERER, USER_AGENT,
};
use percent_encoding::{AsciiSet, CONTROLS, percent_encode};
use ringfetch::cookie::Jar;

pub(crate) use data::COMPONENT;
use data::DataFlag;
use form::FormFlag;
use payload::FileMode;
pub(crate) use payload::Payload;
pub(crate) use template::RequestTemplate;

use super::cookie_file::read_cookie_file;
use super::{HeaderList, OrderedFlags};
use crate::Usage;

/// The bytes that would end a query or make its URL invalid.
pub(crate) const INVALID_IN_QUERY: &AsciiSet = &CONTROLS.add(b' ').add(b'#');
const AUTO_REFERER: &str = ";auto";

/// The names here collide with none of `load`'s, so `send` adds curl's `-d`, `-T` and `--json`.
#[derive(clap::Args)]
#[group(skip)]
#[command(next_help_heading = "Requests")]
pub(crate) struct RequestFlags {
    /// The method [default: GET, or POST with a body]
    #[arg(id = "request", short = 'X', long, value_name = "METHOD")]
    method: Option<Method>,
    /// A header as 'Name: value', or @FILE with one on each line
    #[arg(short = 'H', long = "header", value_name = "HEADER")]
    headers: Vec<OsString>,
    #[command(flatten)]
    data: OrderedFlags<DataFlag>,
    #[command(flatten)]
    form: OrderedFlags<FormFlag>,
    /// PUT this file, or - for standard input; a URL that ends in / gets the file's name
    #[arg(long = "upload-file", value_name = "FILE")]
    pub(crate) upload_files: Vec<String>,
    /// Put the data in the URL's query, and send GET
    #[arg(short = 'G', long)]
    get: bool,
    /// Add to the URL's query, in the syntax of --data-urlencode; +TEXT is added unencoded
    #[arg(long, value_name = "DATA", allow_hyphen_values = true)]
    url_query: Vec<OsString>,
    /// The User-Agent; "" for none
    #[arg(short = 'A', long, value_name = "NAME", allow_hyphen_values = true)]
    user_agent: Option<String>,
    /// The Referer; with ;auto at its end, `send -L` updates it at each redirect
    #[arg(short = 'e', long, value_name = "URL")]
    referer: Option<String>,
    /// Cookies as 'name=value; other=value', or a file in the Netscape format
    #[arg(short = 'b', long = "cookie", value_name = "DATA|FILE", allow_hyphen_values = true)]
    cookies: Vec<OsString>,
    /// Ask for these bytes, as 0-499, 500- or -500
    #[arg(short, long, value_name = "RANGE", allow_hyphen_values = true)]
    range: Option<String>,
    /// Bearer authentication
    #[arg(long, value_name = "TOKEN", allow_hyphen_values = true)]
    oauth2_bearer: Option<String>,
}

impl RequestFlags {
    /// The whole request, with its body in memory. It reads the files that the flags name, and any
    /// standard input, so it is called once.
    pub(crate) fn build_template(&self) -> Result<RequestTemplate> {
        let upload_file = self.upload_files.last().map(String::as_str);
        self.build(FileMode::Buffered)?.complete(upload_file)
    }

    /// As [`build_template`](Self::build_template), but large files are streamed, and each URL
    /// needs [`RequestTemplate::complete`].
    pub(crate) fn build_partial_template(&self) -> Result<RequestTemplate> {
        self.build(FileMode::Streamed)
    }

    pub(crate) fn has_body(&self) -> bool {
        self.count_bodies() > 0
    }

    pub(crate) fn updates_referer(&self) -> bool {
        self.referer.as_ref().is_some_and(|referer| referer.contains(AUTO_REFERER))
    }

    fn count_bodies(&self) -> usize {
        let data_count = if self.get { 0 } else { self.data.0.len() };
        let counts = [data_count, self.form.0.len(), self.upload_files.len()];
        counts.into_iter().filter(|&count| count > 0).count()
    }

    fn build(&self, file_mode: FileMode) -> Result<RequestTemplate> {
        if self.count_bodies() > 1 {
            let cause = anyhow!("a request has one body, so give only one of them");
            return Err(cause.context(Usage("--data, --form and --upload-file")));
        }
        let mut headers = HeaderList::parse(&self.headers)?;
        let typed_names = headers.set.keys().cloned().collect();
        let data_mode = if self.get { FileMode::Buffered } else { file_mode };
        let mut payload = data::build_payload(&self.data.0, data_mode)?;
        let query = self.build_query(payload.take_if(|_| self.get))?;
        if self.data.0.iter().any(|(flag, _)| *flag == DataFlag::Json) {
            for name in [CONTENT_TYPE, ACCEPT] {
                headers.default_to(name, HeaderValue::from_static("application/json"));
            }
        } else if payload.is_some() {
            let form_type = HeaderValue::from_static("application/x-www-form-urlencoded");
            headers.default_to(CONTENT_TYPE, form_type);
        }
        if !self.form.0.is_empty() {
            let form = form::build_form(&self.form.0, file_mode)?;
            // Scripts often set the type themselves, and rely on curl to add the boundary.
            let own_type = headers.set.remove(CONTENT_TYPE);
            let own_type = own_type.as_ref().map(HeaderValue::as_bytes);
            let boundary = form.boundary().as_bytes();
            let value = [own_type.unwrap_or(b"multipart/form-data"), b"; boundary=", boundary];
            add_header(&mut headers, "-F", CONTENT_TYPE, &value.concat())?;
            payload = Some(Payload::new(form));
        }
        self.add_headers(&mut headers)?;
        Ok(RequestTemplate {
            method: self.method.clone(),
            headers,
            typed_names,
            payload,
            cookie_jar: self.read_cookie_files()?,
            query,
            upload_name: String::new(),
            range: self.range.clone(),
            file_mode,
        })
    }

    fn build_query(&self, data: Option<Payload>) -> Result<String> {
        let mut parameters = Vec::from_iter(data.map(|data| data.read_all()).transpose()?);
        for value in &self.url_query {
            parameters.push(match value.as_bytes().strip_prefix(b"+") {
                Some(unencoded) => unencoded.to_vec().into(),
                None => data::encode_parameter(value)?.into(),
            });
        }
        Ok(percent_encode(&parameters.join(&b'&'), INVALID_IN_QUERY).to_string())
    }

    /// The values of `-b` that are cookies, and those that are file names.
    fn partition_cookies(&self) -> (Vec<&[u8]>, Vec<&[u8]>) {
        self.cookies.iter().map(|value| value.as_bytes()).partition(|value| value.contains(&b'='))
    }

    fn read_cookie_files(&self) -> Result<Option<Arc<Jar>>> {
        let mut jar = None::<Arc<Jar>>;
        for name in self.partition_cookies().1 {
            read_cookie_file(data::to_path(name), jar.get_or_insert_default())?;
        }
        Ok(jar)
    }

    fn add_headers(&self, headers: &mut HeaderList) -> Result<()> {
        match self.user_agent.as_deref() {
            Some("") => headers.removed.push(USER_AGENT),
            Some(agent) => add_header(headers, "-A", USER_AGENT, agent.as_bytes())?,
            None => {}
        }
        let referer = self.referer.as_deref().and_then(|value| value.split(AUTO_REFERER).next());
        if let Some(referer) = referer.filter(|referer| !referer.is_empty()) {
            add_header(headers, "-e", REFERER, referer.as_bytes())?;
        }
        if let pairs @ [_, ..] = &self.partition_cookies().0[..] {
            add_header(headers, "-b", COOKIE, &pairs.join(&b"; "[..]))?;
        }
        if let Some(token) = &self.oauth2_bearer {
            let value = format!("Bearer {token}");
            add_header(headers, "--oauth2-bearer", AUTHORIZATION, value.as_bytes())?;
        }
        Ok(())
    }
}

/// Adds the header of `flag`, unless `-H` sets or removes it.
fn add_header(
    headers: &mut HeaderList,
    flag: &'static str,
    name: HeaderName,
    value: &[u8],
) -> Result<()> {
    let value = HeaderValue::from_bytes(value.trim_ascii())
        .map_err(|_| anyhow!("its value holds a line break or control character"));
    value.map(|value| headers.default_to(name, value)).context(Usage(flag))
}
