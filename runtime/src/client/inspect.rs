//! Parts of the client's own logic, for a tool that shows each request or follows redirects and
//! retries by itself, as `ringfetch send` does.

use std::time::{Duration, SystemTime};

use http::{HeaderMap, HeaderName, HeaderValue, Version};
use url::Position;

pub use super::redirects::is_body_header;
use super::redirects::parse_location;
use super::version::apply_version;
use super::{BodyStream, Client, StreamingResponse};
use crate::message::{Exchange, get_target, route_key, stays_at_origin};
use crate::protocol::{
    BodyFraming, RequestView, build_http2_head, request_framing, write_http1_head,
};
use crate::{Error, Request, Result};

/// The head that `client` sends for `request` on `version`, with the default headers and the body's
/// framing. It has no cookies from the client's store, and its credentials are not hidden.
///
/// An HTTP/2 head is rendered as HTTP/1.1 text, with `:authority` as `host`.
///
/// ```
/// use ringfetch::{Client, Version, inspect};
///
/// let client = Client::builder().no_proxy().build()?;
/// let request = client.post("http://localhost/orders").body("{}").build()?;
/// let head = inspect::render_request_head(&client, &request, Version::HTTP_11)?;
/// assert!(head.starts_with(b"POST /orders HTTP/1.1\r\nhost: localhost\r\n"));
/// assert!(head.ends_with(b"content-length: 2\r\n\r\n"));
/// # Ok::<(), ringfetch::Error>(())
/// ```
///
/// # Errors
///
/// If the request is invalid.
pub fn render_request_head(
    client: &Client,
    request: &Request,
    version: Version,
) -> Result<Vec<u8>> {
    let own = &request.0;
    let framing =
        request_framing(&own.headers, own.body.length()).map_err(Error::invalid_request)?;
    let mut exchange = Exchange::new(own.method.clone(), own.url.clone());
    (exchange.raw_target, exchange.headers) = (own.raw_target.clone(), own.headers.clone());
    exchange.overrides = own.overrides.clone();
    client.0.derived.iter().for_each(|derived| derived.apply(&mut exchange));
    let decompress = own.context.get::<crate::RequestOptions>().and_then(|own| own.decompress);
    exchange.options.decompress = decompress.unwrap_or(client.config().decompress);
    if let Some(own_version) = request.version() {
        exchange.get_overrides_mut().version = Some(own_version);
        apply_version(&mut exchange, own_version, framing, &client.shared().routing)?;
    }
    let defaults = exchange.get_default_headers(&client.shared().defaults);
    let view = RequestView {
        exchange: &exchange,
        defaults: defaults.for_request(&exchange),
        default_case: defaults.header_case.as_deref(),
        framing,
        has_body: own.body.source.is_some()
            || !matches!(framing, BodyFraming::None | BodyFraming::Length(0)),
        closes_connection: false,
        is_upgrade: false,
    };
    if version == Version::HTTP_2 {
        let target = exchange.get_request_target(false);
        let head = build_http2_head(&view, &target);
        return ringfetch_http2::render_request_head(&head, !view.has_body)
            .map_err(Error::invalid_request);
    }
    let proxy = client.shared().routing.find_forward_proxy(route_key(&exchange.url));
    let mut text = Vec::new();
    write_http1_head(&view, proxy.as_deref(), &mut text).map(|()| text)
}

/// The absolute URL that a 3xx response's `Location` names, with its path and query as the client
/// would send them. It is `None` for another status, or if the header is missing or empty.
///
/// # Errors
///
/// If the `Location` is not a valid URL.
pub fn resolve_location(response: &StreamingResponse) -> Option<Result<String>> {
    let location = parse_location(response.headers(), response.url(), response.target())?;
    response.status().is_redirection().then(|| {
        let (url, raw_target) = location?;
        let target = get_target(&url, &raw_target);
        Ok([&url[..Position::BeforePath], target, &url[Position::AfterQuery..]].concat())
    })
}

/// Whether a header is dropped when a [redirect](crate::redirect) leads to another origin.
pub fn is_origin_bound(name: &HeaderName, value: &HeaderValue) -> bool {
    stays_at_origin(name, value)
}

/// How long a response's `Retry-After` asks to wait, or `None` if that is missing or invalid.
pub fn parse_retry_after(headers: &HeaderMap) -> Option<Duration> {
    super::resend::retry_after::parse_retry_after(headers, SystemTime::now())
}

/// How many bytes of a compressed body have been given to its decoder, or `None` if the body is not
/// being decoded.
pub fn get_encoded_length(body: &BodyStream) -> Option<u64> {
    body.decoder.as_ref().map(|decoder| decoder.input_length)
}
