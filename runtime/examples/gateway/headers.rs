//! The headers that belong to one connection, and so are not forwarded (RFC 9110, section 7.6.1).

use http::header::{
    CONNECTION, HOST, PROXY_AUTHENTICATE, PROXY_AUTHORIZATION, TE, TRANSFER_ENCODING, UPGRADE,
};
use http::{HeaderMap, HeaderName, HeaderValue, Request, Response, StatusCode};

static HOP_BY_HOP: [HeaderName; 8] = [
    CONNECTION,
    HeaderName::from_static("keep-alive"),
    HeaderName::from_static("proxy-connection"),
    PROXY_AUTHENTICATE,
    PROXY_AUTHORIZATION,
    TE,
    TRANSFER_ENCODING,
    UPGRADE,
];

/// Gives `request` its headers for the next hop, and returns whether it opens a WebSocket. No other
/// upgrade is forwarded: after `h2c`, the caller could send requests that the proxy never sees.
pub(crate) fn forward_request_headers<B>(request: &mut Request<B>) -> bool {
    // HTTP/2 has the host in the URI.
    let host = request.uri().authority().and_then(|host| host.as_str().try_into().ok());
    let headers = request.headers_mut();
    let accepts_trailers = has_token(headers, &TE, "trailers");
    let is_websocket =
        has_token(headers, &UPGRADE, "websocket") && has_token(headers, &CONNECTION, "upgrade");
    remove_hop_by_hop(headers);
    if let Some(host) = host {
        headers.insert(HOST, host);
    }
    if accepts_trailers {
        headers.append(CONNECTION, HeaderValue::from_static("te"));
        headers.insert(TE, HeaderValue::from_static("trailers"));
    }
    if is_websocket {
        add_upgrade(headers);
    }
    is_websocket
}

pub(crate) fn forward_response_headers<B>(response: &mut Response<B>) {
    remove_hop_by_hop(response.headers_mut());
    if response.status() == StatusCode::SWITCHING_PROTOCOLS {
        add_upgrade(response.headers_mut());
    }
}

fn remove_hop_by_hop(headers: &mut HeaderMap) {
    let listed = list_tokens(headers, &CONNECTION).filter_map(|token| token.try_into().ok());
    let fixed = headers.keys().filter(|name| HOP_BY_HOP.contains(name)).cloned();
    for name in listed.chain(fixed).collect::<Vec<HeaderName>>() {
        headers.remove(name);
    }
}

fn add_upgrade(headers: &mut HeaderMap) {
    headers.append(CONNECTION, HeaderValue::from_static("upgrade"));
    headers.insert(UPGRADE, HeaderValue::from_static("websocket"));
}

fn has_token(headers: &HeaderMap, name: &HeaderName, token: &str) -> bool {
    list_tokens(headers, name).any(|listed| listed.eq_ignore_ascii_case(token.as_bytes()))
}

fn list_tokens<'a>(headers: &'a HeaderMap, name: &HeaderName) -> impl Iterator<Item = &'a [u8]> {
    let lists = headers.get_all(name).into_iter();
    lists.flat_map(|list| list.as_bytes().split(|&byte| byte == b',')).map(<[u8]>::trim_ascii)
}
