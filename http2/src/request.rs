//! Maps a request's head and trailers to HTTP/2 fields (RFC 9113 §8.2 and §8.3.1).

use http::header::{CONNECTION, CONTENT_LENGTH, HOST, TRANSFER_ENCODING};
use http::{HeaderMap, HeaderName, HeaderValue, Method};
use ringfetch_http1::consists_of;

use crate::error::RequestFault;
use crate::hpack::{Encoder, Field, get_field_size};
use crate::response::is_connection_specific;

// Indices in the static table.
const METHOD_GET: usize = 2;
const METHOD_POST: usize = 3;
const PATH_ROOT: usize = 4;
const SCHEME_HTTP: usize = 6;
const SCHEME_HTTPS: usize = 7;
const CONTENT_LENGTH_NAME: usize = 28;

/// An upper bound on the size of the pseudo-header fields and `content-length`, without the
/// method, scheme, authority and target.
const GENERATED_FIELDS_SIZE: usize = 256;

/// Everything that goes before a request's body.
#[derive(Clone, Copy)]
pub struct RequestHead<'a> {
    /// The method.
    pub method: &'a Method,
    /// The value of `:scheme`. `CONNECT` omits it.
    pub scheme: &'a str,
    /// The value of `:authority`, unless `headers` or `defaults` have a `Host`.
    pub authority: &'a str,
    /// The value of `:path`: `/path?query` or `*`. `CONNECT` omits `:path`, and sends a target of
    /// the form `host:port` as `:authority`.
    pub target: &'a str,
    /// The request's fields, whose values are trimmed. These are left out: `Content-Length`,
    /// connection-specific fields and those that `Connection` names, any `TE` but `trailers`, and
    /// `Expect: 100-continue` if the body is empty.
    ///
    /// `Authorization`, `Proxy-Authorization`, `Cookie` and sensitive values are never indexed.
    pub headers: &'a HeaderMap,
    /// Fields that are sent unless `headers` has their name.
    pub defaults: &'a [(HeaderName, HeaderValue)],
    /// The value of `content-length`. With `None`, a `POST`, `PUT` or `PATCH` that has no body
    /// sends 0. The caller must send a body of this length.
    pub content_length: Option<u64>,
}

/// Receives the fields of a section in order.
pub(crate) trait FieldSink {
    fn push(&mut self, field: Field<'_>);
}

pub(crate) struct BlockSink<'a> {
    pub(crate) encoder: &'a mut Encoder,
    pub(crate) output: &'a mut Vec<u8>,
}

impl FieldSink for BlockSink<'_> {
    #[inline(always)]
    fn push(&mut self, field: Field<'_>) {
        self.encoder.encode(field, self.output);
    }
}

struct SizeSink(usize);

impl FieldSink for SizeSink {
    fn push(&mut self, field: Field<'_>) {
        self.0 += field.get_size();
    }
}

/// A validated head or trailer section. Encoding changes the HPACK table, so it cannot fail.
pub(crate) trait Section {
    fn write_fields(&self, sink: &mut impl FieldSink);

    #[cold]
    fn check_size(&self, limit: usize) -> Result<(), RequestFault> {
        let mut sink = SizeSink(0);
        self.write_fields(&mut sink);
        if sink.0 > limit { Err(RequestFault::TooLarge { size: sink.0, limit }) } else { Ok(()) }
    }
}

pub(crate) struct ValidHead<'a> {
    head: &'a RequestHead<'a>,
    authority: &'a [u8],
    content_length: Option<u64>,
    is_body_empty: bool,
    has_connection_field: bool,
}

impl<'a> ValidHead<'a> {
    #[inline]
    pub(crate) fn new(
        head: &'a RequestHead<'a>,
        end_stream: bool,
        size_limit: usize,
    ) -> Result<Self, RequestFault> {
        let (mut host, mut has_connection_field, mut max_size) = (None, false, 0);
        let mut inspect = |name: &HeaderName, value: &'a HeaderValue| {
            if size_limit < usize::MAX {
                max_size += get_field_size(name.as_ref(), value.as_bytes());
            }
            has_connection_field |= name == CONNECTION;
            if name == HOST {
                host.get_or_insert(value.as_bytes().trim_ascii());
            }
        };
        if !head.headers.is_empty() {
            head.headers.iter().for_each(|(name, value)| inspect(name, value));
        }
        head.defaults.iter().for_each(|(name, value)| inspect(name, value));

        let mut authority = host.unwrap_or(head.authority.as_bytes());
        let target = head.target.as_bytes();
        let is_path = matches!(target, [b'/', ..] | b"*");
        if head.method == Method::CONNECT {
            if !is_path && !target.is_empty() {
                authority = target;
            }
        } else if !is_path || !consists_of(target, |byte| byte > b' ' && byte != 0x7f) {
            return Err(RequestFault::InvalidTarget);
        } else if !matches!(head.scheme, "https" | "http")
            && !consists_of(head.scheme.as_bytes(), |byte| byte.is_ascii_graphic())
        {
            return Err(RequestFault::InvalidScheme);
        }
        if !consists_of(authority, |byte| byte.is_ascii_graphic() && byte != b'@') {
            return Err(RequestFault::InvalidAuthority);
        }
        let content_length = match (head.content_length, head.method) {
            (Some(declared @ 1..), _) if end_stream => {
                return Err(RequestFault::MissingBody { declared });
            }
            // Servers answer 411 when these methods give no length (RFC 9110 §8.6).
            (None, &Method::POST | &Method::PUT | &Method::PATCH) if end_stream => Some(0),
            (length, _) => length,
        };
        let is_body_empty = end_stream || content_length == Some(0);
        let valid = Self { head, authority, content_length, is_body_empty, has_connection_field };
        max_size += head.method.as_str().len() + head.scheme.len() + authority.len() + target.len();
        if max_size + GENERATED_FIELDS_SIZE > size_limit {
            valid.check_size(size_limit)?;
        }
        Ok(valid)
    }

    #[inline]
    fn write_pseudo_headers(&self, sink: &mut impl FieldSink) {
        let RequestHead { method, scheme, target, .. } = *self.head;
        match *method {
            Method::GET => sink.push(Field::Static(METHOD_GET)),
            Method::POST => sink.push(Field::Static(METHOD_POST)),
            _ => sink.push(Field::Indexable { name: b":method", value: method.as_str().as_ref() }),
        }
        sink.push(Field::Indexable { name: b":authority", value: self.authority });
        if method == Method::CONNECT {
            return;
        }
        match scheme {
            "https" => sink.push(Field::Static(SCHEME_HTTPS)),
            "http" => sink.push(Field::Static(SCHEME_HTTP)),
            _ => sink.push(Field::Indexable { name: b":scheme", value: scheme.as_bytes() }),
        }
        match target {
            "/" => sink.push(Field::Static(PATH_ROOT)),
            _ => sink.push(Field::Varying { name_index: PATH_ROOT, value: target.as_bytes() }),
        }
    }

    #[inline(always)]
    fn write_header(&self, name: &HeaderName, value: &HeaderValue, sink: &mut impl FieldSink) {
        let name = name.as_str();
        let is_omitted = match name {
            "host" | "content-length" => true,
            // HTTP/1.1 requires `Connection: te` beside it, which must not remove it.
            "te" if lists_member(value, "trailers") => {
                return sink.push(Field::Indexable { name: b"te", value: b"trailers" });
            }
            // Only a request with content may ask for consent to send it (RFC 9110 §10.1.1).
            "expect" if self.is_body_empty && lists_member(value, "100-continue") => true,
            _ => self.has_connection_field && self.is_connection_option(name),
        };
        if !is_omitted {
            write_field(name, value, sink);
        }
    }

    #[cold]
    fn is_connection_option(&self, name: &str) -> bool {
        let RequestHead { headers, defaults, .. } = *self.head;
        if headers.contains_key(CONNECTION) {
            headers.get_all(CONNECTION).iter().any(|value| lists_member(value, name))
        } else {
            defaults.iter().any(|field| field.0 == CONNECTION && lists_member(&field.1, name))
        }
    }
}

impl Section for ValidHead<'_> {
    #[inline]
    fn write_fields(&self, sink: &mut impl FieldSink) {
        let RequestHead { headers, defaults, .. } = *self.head;
        self.write_pseudo_headers(sink);
        for (name, value) in defaults {
            if headers.is_empty() || !headers.contains_key(name) {
                self.write_header(name, value, sink);
            }
        }
        if !headers.is_empty() {
            headers.iter().for_each(|(name, value)| self.write_header(name, value, sink));
        }
        if let Some(length) = self.content_length {
            let mut digits = itoa::Buffer::new();
            let value = digits.format(length).as_bytes();
            sink.push(Field::Varying { name_index: CONTENT_LENGTH_NAME, value });
        }
    }
}

pub(crate) struct ValidTrailers<'a>(&'a HeaderMap);

impl<'a> ValidTrailers<'a> {
    pub(crate) fn new(trailers: &'a HeaderMap, size_limit: usize) -> Result<Self, RequestFault> {
        if [CONTENT_LENGTH, HOST, TRANSFER_ENCODING].iter().any(|name| trailers.contains_key(name))
        {
            return Err(RequestFault::ForbiddenTrailer);
        }
        let valid = Self(trailers);
        valid.check_size(size_limit)?;
        Ok(valid)
    }

    /// Whether no field would be sent.
    pub(crate) fn is_empty(&self) -> bool {
        self.check_size(0).is_ok()
    }
}

impl Section for ValidTrailers<'_> {
    fn write_fields(&self, sink: &mut impl FieldSink) {
        self.0.iter().for_each(|(name, value)| write_field(name.as_str(), value, sink));
    }
}

/// Writes a field, unless it is connection-specific.
#[inline(always)]
fn write_field(name: &str, value: &HeaderValue, sink: &mut impl FieldSink) {
    let is_sensitive = value.is_sensitive();
    // Whitespace around a value, which HTTP/1.1 ignores, is malformed in HTTP/2.
    let (name, value) = (name.as_bytes(), value.as_bytes().trim_ascii());
    if name == b"te" || is_connection_specific(name) {
        return;
    }
    if is_sensitive || matches!(name, b"authorization" | b"proxy-authorization" | b"cookie") {
        sink.push(Field::Sensitive { name, value });
    } else {
        sink.push(Field::Indexable { name, value });
    }
}

fn lists_member(list: &HeaderValue, expected: &str) -> bool {
    (list.as_bytes().split(|&byte| byte == b','))
        .any(|member| member.trim_ascii().eq_ignore_ascii_case(expected.as_bytes()))
}
