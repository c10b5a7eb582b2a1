//! Writes the variable fields of a request into a clone of its prototype.

use bytes::Bytes;
use http::header::InvalidHeaderName;
use http::{HeaderName, HeaderValue};
use ringfetch::Request;

use super::table::{Field, TargetTable};
use super::{RequestInfo, Workload};

pub(super) struct Patcher {
    /// A copy for each shard, since cloning a name writes its reference count.
    header_names: Vec<HeaderName>,
    buffer: Vec<u8>,
}

impl Patcher {
    pub(super) fn new(table: &TargetTable) -> Result<Self, InvalidHeaderName> {
        let names = table.header_names.iter().map(|name| HeaderName::from_bytes(name.as_ref()));
        Ok(Self { header_names: names.collect::<Result<_, _>>()?, buffer: Vec::new() })
    }

    pub(super) fn patch_request(
        &mut self,
        workload: &Workload,
        info: &RequestInfo,
        request: &mut Request,
    ) -> ringfetch::Result<()> {
        let mut values = workload.create_values(info);
        workload.table.render_fields(
            info.target_index,
            &mut values,
            &mut self.buffer,
            |field, text| {
                match field {
                    Field::Path => {
                        set_path(request, str::from_utf8(text).expect("its parts are UTF-8"))?
                    }
                    Field::Body => *request.body_mut() = Bytes::copy_from_slice(text).into(),
                    Field::Header { name_index, is_first } => {
                        let name = self.header_names[name_index].clone();
                        let value = HeaderValue::from_bytes(text.trim_ascii())
                            .expect("its parts were validated when it was compiled");
                        if is_first {
                            request.headers_mut().insert(name, value);
                        } else {
                            request.headers_mut().append(name, value);
                        }
                    }
                }
                Ok(())
            },
        )
    }
}

/// Gives `request`, whose URL is only an origin, a path and query. The origin is not parsed again,
/// unless `text` has bytes that a `Url` would rewrite and that the client keeps only from text.
fn set_path(request: &mut Request, text: &str) -> ringfetch::Result<()> {
    let bytes = text.as_bytes();
    let is_rewritten = |index: usize| {
        matches!(bytes[index..], [b'%', b'2', b'e' | b'E', ..] | [b'\'' | b'\\', ..])
    };
    if memchr::memchr3_iter(b'%', b'\'', b'\\', bytes).any(is_rewritten) {
        return request.set_url([request.url().as_str(), &text[1..]].concat());
    }
    let mut url = request.url().clone();
    match text.split_once('?') {
        Some((path, query)) => {
            url.set_path(path);
            url.set_query(Some(query));
        }
        None => url.set_path(text),
    }
    request.set_url(url)
}
