//! Following redirects, on the caller's side.

use std::future::poll_fn;
use std::mem;

use http::header::{AUTHORIZATION, EXPECT, LOCATION, REFERER, TRAILER, TRANSFER_ENCODING};
use http::{HeaderMap, HeaderName, HeaderValue, Method};
use url::{Position, Url};

use super::Call;
use super::policies::{Policies, SendResult};
use crate::channel::{BodyFrame, Completion};
use crate::message::{
    BudgetShare, Delivery, Exchange, RawTarget, check_url, get_target, join_url, route_key,
    stays_at_origin, take_credentials,
};
use crate::redirect::{Attempt, History, Policy, build_error};
use crate::{Body, Error, ErrorKind, PeerCertificate, Phase, Result};

/// As [`follow_redirects`], for a request that has no policies of its own.
pub(super) async fn follow_plain_redirects(call: &mut Call, completion: Completion) -> SendResult {
    follow_redirects(call, completion, &mut Policies::default()).await
}

/// Follows the redirect in `completion` and any after it.
pub(super) async fn follow_redirects(
    call: &mut Call,
    mut completion: Completion,
    policies: &mut Policies,
) -> SendResult {
    let mut history = History::default();
    loop {
        let mut result = completion.take_result();
        let Completion { mut exchange, continuation } = completion;
        if exchange.is_redirect(&call.shared().config) {
            let own_policy = policies.redirect.as_ref();
            result = match prepare_next_hop(call, own_policy, &mut exchange, result, &mut history) {
                Ok(true) => {
                    completion = policies.send_hop(call, exchange, continuation).await;
                    continue;
                }
                Ok(false) => keep_redirect(call, &mut exchange).await,
                Err(error) => Err(error),
            };
        }
        // The first hop has been answered, whatever has become of the last.
        let result = result.map_err(|error| match error.phase() {
            Phase::Build => error.with_phase(Phase::FirstByte).with_sent(true),
            _ => error.with_sent(true),
        });
        return (exchange, result, history.followed_count);
    }
}

/// Makes a redirected exchange the next hop's, or returns false if the caller gets it as it is.
/// An error in the redirect's own body matters only in the second case.
fn prepare_next_hop(
    call: &mut Call,
    own_policy: Option<&Policy>,
    exchange: &mut Exchange,
    body_result: Result<()>,
    history: &mut History,
) -> Result<bool> {
    let is_fatal = |error: &Error| {
        matches!(error.kind(), ErrorKind::Cancelled | ErrorKind::Shutdown | ErrorKind::Body)
    };
    let hop = match body_result.as_ref().is_err_and(is_fatal) {
        true => None,
        false => Hop::parse(exchange)?,
    };
    let (policy, status) =
        (own_policy.unwrap_or(&call.config().redirect), exchange.response.status);
    let hop = match hop {
        Some(hop) if policy.allows(&exchange.url, hop.to_attempt(status), history)? => hop,
        _ => return body_result.map(|()| false),
    };
    check_url(&hop.url)
        .map_err(|cause| build_error("cannot follow a redirect".into()).with_source(cause))?;
    call.skip_body();
    if hop.becomes_get {
        call.drop_upload();
        drop_body(exchange);
    } else if !call.can_replay_upload() {
        return Err(build_error(format!(
            "cannot follow a {} redirect: the body is a stream or a reader, which can be sent \
             only once (send bytes or a regular file, or set Expect: 100-continue)",
            status.as_u16()
        )));
    }
    if call.config().referer {
        set_referer(exchange, &hop.url)?;
    }
    hop.apply(exchange).map(|()| true)
}

/// The shard streams every redirect. This gives one that is not followed the delivery that the
/// caller asked for.
async fn keep_redirect(call: &mut Call, exchange: &mut Exchange) -> Result<()> {
    let (delivery, response) = (exchange.options.delivery, &mut exchange.response);
    if delivery == Delivery::Stream {
        call.keep_download();
        return Ok(());
    }
    let memory = call.shared().memory.clone();
    let mut share = BudgetShare::of(&memory.buffered);
    loop {
        if delivery == Delivery::Discard {
            response.bytes.truncate(response.head_len);
        } else if response.body_len.max(response.declared_len.unwrap_or(0))
            > memory.max_body_size as u64
        {
            return Err(Error::body_too_large(memory.max_body_size));
        }
        share.grow_to(response.bytes.len() - response.head_len)?;
        if !call.is_downloading() {
            return Ok(());
        }
        match poll_fn(|context| call.poll_download(context)).await {
            BodyFrame::Data(data) => {
                response.body_len += data.len() as u64;
                response.bytes.extend_from_slice(&data);
            }
            BodyFrame::End(trailers) => response.trailers = trailers,
            BodyFrame::Failed(error) => return Err(error),
        }
    }
}

/// Where a redirect leads.
struct Hop {
    headers: HeaderMap,
    url: Url,
    raw_target: RawTarget,
    credentials: Option<HeaderValue>,
    becomes_get: bool,
}

impl Hop {
    /// Returns `None` if the response's `Location` is missing or empty.
    fn parse(exchange: &Exchange) -> Result<Option<Self>> {
        let response = &exchange.response;
        let headers = ringfetch_http1::header_map(&response.bytes[..response.head_len]);
        let Some(location) = parse_location(&headers, &exchange.url, exchange.get_target()) else {
            return Ok(None);
        };
        let (mut url, raw_target) = location?;
        // RFC 9110, section 10.2.2.
        if url.fragment().is_none() {
            url.set_fragment(exchange.url.fragment());
        }
        let becomes_get = match response.status.as_u16() {
            303 => exchange.method != Method::HEAD,
            301 | 302 => exchange.method == Method::POST,
            _ => false,
        };
        Ok(Some(Self {
            credentials: take_credentials(&mut url),
            headers,
            url,
            raw_target,
            becomes_get,
        }))
    }

    fn to_attempt(&self, status: http::StatusCode) -> Attempt<'_> {
        let target = get_target(&self.url, &self.raw_target);
        Attempt { status, headers: &self.headers, url: &self.url, target, previous: &[] }
    }

    fn apply(self, exchange: &mut Exchange) -> Result<()> {
        if route_key(&self.url) != route_key(&exchange.url) {
            exchange.options.is_cross_origin = true;
            for (name, value) in &mem::take(&mut exchange.headers) {
                if !stays_at_origin(name, value) {
                    let kept = exchange.headers.try_append(name, value.clone());
                    kept.map_err(|_| Error::too_many_headers())?;
                }
            }
        }
        if let Some(credentials) = self.credentials {
            exchange.set_header(AUTHORIZATION, credentials)?;
        }
        (exchange.url, exchange.raw_target) = (self.url, self.raw_target);
        // The next hop may have no TLS.
        exchange.context.remove::<PeerCertificate>();
        let previous = mem::take(&mut exchange.response);
        exchange.response.redirect_bytes =
            previous.redirect_bytes + previous.head_len as u64 + previous.body_len;
        Ok(())
    }
}

/// Resolves `Location` against a request's `url` and `target`, unless it is missing or empty.
pub(super) fn parse_location(
    headers: &HeaderMap,
    url: &Url,
    target: &str,
) -> Option<Result<(Url, RawTarget)>> {
    let location = headers.get(LOCATION).filter(|value| !value.is_empty())?;
    let text = percent_encoding::percent_encode(location.as_bytes(), percent_encoding::CONTROLS);
    let joined = join_url(route_key(url), target, &text.to_string());
    Some(joined.map_err(|cause| build_error("invalid Location".into()).with_source(cause)))
}

/// As browsers do by default: another origin learns only the origin, and nothing leaves `https`.
fn set_referer(exchange: &mut Exchange, next: &Url) -> Result<()> {
    let (url, origin) = (&exchange.url, route_key(&exchange.url));
    exchange.headers.remove(REFERER);
    if (url.scheme(), next.scheme()) == ("https", "http") {
        return Ok(());
    }
    let target = match origin == route_key(next) {
        true => &url[Position::BeforePath..Position::AfterQuery],
        false => "/",
    };
    let value = HeaderValue::try_from([origin, target].concat()).map_err(Error::invalid_request)?;
    exchange.set_header(REFERER, value)
}

fn drop_body(exchange: &mut Exchange) {
    exchange.method = Method::GET;
    exchange.body = Body::default();
    let names: Vec<_> =
        exchange.headers.keys().filter(|name| is_body_header(name)).cloned().collect();
    for name in names {
        exchange.headers.remove(name);
    }
}

/// Whether a header describes the body, and so is dropped when a redirect changes the method to GET.
pub fn is_body_header(name: &HeaderName) -> bool {
    name.as_str().starts_with("content-") || [EXPECT, TRAILER, TRANSFER_ENCODING].contains(name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_change_to_get_drops_every_header_that_describes_the_body() {
        let mut exchange = Exchange::new(Method::POST, Url::parse("http://localhost/").unwrap());
        for name in ["content-type", "content-digest", "accept", "expect", "transfer-encoding"] {
            exchange.headers.insert(name, HeaderValue::from_static("x"));
        }
        drop_body(&mut exchange);
        assert_eq!(Vec::from_iter(exchange.headers.keys().map(HeaderName::as_str)), ["accept"]);
    }
}
