//! A request that asks for a version of HTTP.

use http::header::{CONNECTION, UPGRADE};
use http::{HeaderValue, Version};

use crate::message::{Exchange, route_key};
use crate::protocol::BodyFraming;
use crate::transport::{HttpVersions, Routing, build_pool_key};
use crate::{Error, Result};

/// Checks that the current hop can be sent with `version`, and selects its connections.
#[cold]
pub(super) fn apply_version(
    exchange: &mut Exchange,
    version: Version,
    framing: BodyFraming,
    routing: &Routing,
) -> Result<()> {
    let versions = match version {
        Version::HTTP_2 => HttpVersions::Http2Only,
        Version::HTTP_11 => HttpVersions::Http1Only,
        Version::HTTP_10 if framing == BodyFraming::Chunked => {
            let cause =
                "HTTP/1.0 has no chunked bodies, so the body needs a length and no trailers";
            return Err(Error::invalid_request(cause));
        }
        Version::HTTP_10 if exchange.headers.contains_key(UPGRADE) => {
            return Err(Error::invalid_request("the header Upgrade needs HTTP/1.1, not HTTP/1.0"));
        }
        Version::HTTP_10 => {
            // A server may close an HTTP/1.0 connection without saying so in its response.
            exchange.set_header(CONNECTION, HeaderValue::from_static("close"))?;
            HttpVersions::Http1Only
        }
        other => {
            let cause = format!("version must be HTTP/1.0, HTTP/1.1 or HTTP/2, not {other:?}");
            return Err(Error::invalid_request(cause));
        }
    };
    let route = route_key(&exchange.url);
    let pool_key =
        (routing.get_versions(route) != versions).then(|| build_pool_key(route, versions).into());
    exchange.get_overrides_mut().pool_key = pool_key;
    Ok(())
}
