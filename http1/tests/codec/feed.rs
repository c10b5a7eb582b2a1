//! Runs a decoder over pieces of input, as a connection would.
//!
//! The comparison with hyper and the fuzz targets use this file too.

use http::{HeaderMap, Method, Version};
use ringfetch_http1::{DecodeError, Decoder, Event, Persistence, header_map};

#[derive(Debug, Default, PartialEq)]
pub(crate) struct Response {
    pub(crate) interims: Vec<u16>,
    pub(crate) status: u16,
    pub(crate) version: Version,
    pub(crate) raw: Vec<u8>,
    pub(crate) headers: HeaderMap,
    pub(crate) length: Option<u64>,
    pub(crate) encoded: bool,
    pub(crate) body: Vec<u8>,
    pub(crate) trailers: Option<Box<HeaderMap>>,
    pub(crate) persistence: Option<Persistence>,
    /// Whether the response ended only because the stream did.
    pub(crate) needed_close: bool,
    pub(crate) leftover: Vec<u8>,
}

/// Feeds the pieces in turn, and then the end of the stream.
pub(crate) fn feed<'a>(
    method: &Method,
    pieces: impl IntoIterator<Item = &'a [u8]>,
) -> Result<Response, DecodeError> {
    let mut decoder = Decoder::new(method);
    let mut response = Response::default();
    for mut input in pieces {
        while response.persistence.is_none() {
            let (used, event) = decoder.decode(input)?;
            input = &input[used..];
            match event {
                Event::NeedMore => {
                    assert!(input.is_empty(), "NeedMore left input unconsumed");
                    break;
                }
                Event::Interim(status) => response.interims.push(status.as_u16()),
                Event::Head(head) => {
                    response.status = head.status.as_u16();
                    response.version = head.version;
                    response.raw = head.raw.to_vec();
                    response.headers = header_map(head.raw);
                    response.length = head.length;
                    response.encoded = head.has_content_encoding;
                }
                Event::Data(data) => {
                    assert!(!data.is_empty());
                    response.body.extend_from_slice(data);
                }
                Event::End(end) => {
                    response.trailers = end.trailers;
                    response.persistence = Some(end.persistence);
                }
            }
        }
        response.leftover.extend_from_slice(input);
    }
    if response.persistence.is_none() {
        response.persistence = Some(decoder.finish()?.persistence);
        response.needed_close = true;
    }
    Ok(response)
}
