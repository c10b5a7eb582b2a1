//! A request's head in each protocol, for the sessions and for `inspect`.

use http::Version;

use super::{BodyFraming, RequestView};
use crate::message::get_authority;
use crate::transport::Proxy;
use crate::{Error, Result};

/// Writes the head to `output`, which is empty.
#[inline]
pub(crate) fn write_http1_head(
    request: &RequestView<'_>,
    forward_proxy: Option<&Proxy>,
    output: &mut Vec<u8>,
) -> Result<()> {
    let exchange = request.exchange;
    let with_proxy_headers = forward_proxy.map(|proxy| proxy.merge_headers(request.defaults));
    let head = ringfetch_http1::RequestHead {
        method: &exchange.method,
        target: &exchange.get_request_target(forward_proxy.is_some()),
        authority: get_authority(&exchange.url),
        headers: &exchange.headers,
        defaults: with_proxy_headers.as_deref().unwrap_or(request.defaults),
        framing: request.framing,
    };
    head.encode(output).map_err(Error::invalid_request)?;
    if exchange.get_version() == Some(Version::HTTP_10) {
        let minor_index = head.method.as_str().len() + head.target.len() + "  HTTP/1.".len();
        output[minor_index] = b'0';
    }
    for case in [request.default_case, exchange.get_header_case()].into_iter().flatten() {
        case.apply(output);
    }
    Ok(())
}

/// `target` is the exchange's request target.
#[inline]
pub(crate) fn build_http2_head<'a>(
    request: &RequestView<'a>,
    target: &'a str,
) -> ringfetch_http2::RequestHead<'a> {
    let exchange = request.exchange;
    ringfetch_http2::RequestHead {
        method: &exchange.method,
        scheme: exchange.url.scheme(),
        authority: get_authority(&exchange.url),
        target,
        headers: &exchange.headers,
        defaults: request.defaults,
        content_length: match request.framing {
            BodyFraming::Length(length) => Some(length),
            // A source that declares a length of 0.
            BodyFraming::None if request.has_body => Some(0),
            BodyFraming::None | BodyFraming::Chunked => None,
        },
    }
}
