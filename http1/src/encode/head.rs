//! The request line and header fields.

use http::header::{CONNECTION, CONTENT_LENGTH, EXPECT, HOST, TRANSFER_ENCODING, UPGRADE};
use http::{HeaderMap, HeaderName, HeaderValue, Method};

use super::BodyFraming;
use super::error::{EncodeError, Fault};
use crate::value::{consists_of, members};

const CONTINUE: &[u8] = b"100-continue";

/// Everything that goes before a request's body.
#[derive(Clone, Copy)]
pub struct RequestHead<'a> {
    /// The method.
    pub method: &'a Method,
    /// The request target as it goes on the wire, such as `/path?query`.
    pub target: &'a str,
    /// The value of `Host`, unless `headers` or `defaults` have one.
    pub authority: &'a str,
    /// The request's fields. `Content-Length` and `Transfer-Encoding` are left to `framing`,
    /// and `Expect: 100-continue` is left out if the body is empty.
    pub headers: &'a HeaderMap,
    /// Fields that are sent unless `headers` has their name.
    pub defaults: &'a [(HeaderName, HeaderValue)],
    /// How the body is delimited; see [`request_framing`](crate::request_framing).
    pub framing: BodyFraming,
}

impl RequestHead<'_> {
    /// Appends the head to `out`, which an error leaves untouched.
    pub fn encode(&self, out: &mut Vec<u8>) -> Result<(), EncodeError> {
        // An `http::Uri` may hold raw UTF-8, which a gateway has to pass on unchanged.
        require_bytes(self.target, "target", |byte| byte > b' ' && byte != 0x7f)?;
        require_bytes(self.authority, "authority", |byte| byte.is_ascii_graphic())?;

        out.extend_from_slice(self.method.as_str().as_bytes());
        out.push(b' ');
        out.extend_from_slice(self.target.as_bytes());
        out.extend_from_slice(b" HTTP/1.1\r\nhost: ");
        out.extend_from_slice(self.host());
        out.extend_from_slice(b"\r\n");
        for (name, value) in self.defaults {
            if self.headers.is_empty() || !self.headers.contains_key(name) {
                self.write_field(name, value, out);
            }
        }
        for (name, value) in self.headers {
            self.write_field(name, value, out);
        }
        self.write_framing(out);
        out.extend_from_slice(b"\r\n");
        Ok(())
    }

    fn host(&self) -> &[u8] {
        let default = || self.defaults.iter().find(|(name, _)| name == HOST).map(|field| &field.1);
        let given = self.headers.get(HOST).or_else(default);
        given.map_or(self.authority.as_bytes(), HeaderValue::as_bytes)
    }

    #[inline(always)]
    fn write_field(&self, name: &HeaderName, value: &HeaderValue, out: &mut Vec<u8>) {
        // The head writes these three by itself, exactly once.
        if name == HOST || name == CONTENT_LENGTH || name == TRANSFER_ENCODING {
            return;
        }
        // Only a request with content may ask for consent to send it (RFC 9110 §10.1.1).
        let is_empty = matches!(self.framing, BodyFraming::None | BodyFraming::Length(0));
        if name == EXPECT && is_empty && value.as_bytes().eq_ignore_ascii_case(CONTINUE) {
            return;
        }
        write_field_line(name, value, out);
    }

    fn write_framing(&self, out: &mut Vec<u8>) {
        let length = match (self.framing, self.method) {
            (BodyFraming::Chunked, _) => {
                return out.extend_from_slice(b"transfer-encoding: chunked\r\n");
            }
            (BodyFraming::Length(length), _) => length,
            // Servers answer 411 when these methods give no length (RFC 9110 §8.6).
            (BodyFraming::None, &Method::POST | &Method::PUT | &Method::PATCH) => 0,
            (BodyFraming::None, _) => return,
        };
        out.extend_from_slice(b"content-length: ");
        out.extend_from_slice(itoa::Buffer::new().format(length).as_bytes());
        out.extend_from_slice(b"\r\n");
    }
}

#[inline]
pub(super) fn write_field_line(name: &HeaderName, value: &HeaderValue, out: &mut Vec<u8>) {
    out.extend_from_slice(name.as_str().as_bytes());
    out.extend_from_slice(b": ");
    out.extend_from_slice(value.as_bytes());
    out.extend_from_slice(b"\r\n");
}

/// Whether a request's fields say `Connection: close`.
#[inline]
pub fn wants_close(headers: &HeaderMap) -> bool {
    lists(headers, CONNECTION, b"close")
}

/// What a request's `Connection` field asks for, in one byte.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ConnectionOptions(u8);

impl ConnectionOptions {
    const CLOSE: u8 = 1;
    const UPGRADE: u8 = 2;

    /// Reads the options from a request's fields.
    #[inline]
    pub fn parse(headers: &HeaderMap) -> Self {
        match !headers.is_empty() && headers.contains_key(CONNECTION) {
            true => Self::parse_present(headers),
            false => Self(0),
        }
    }

    #[inline(never)]
    fn parse_present(headers: &HeaderMap) -> Self {
        let upgrades = lists(headers, CONNECTION, b"upgrade") && headers.contains_key(UPGRADE);
        Self((u8::from(wants_close(headers)) * Self::CLOSE) | (u8::from(upgrades) * Self::UPGRADE))
    }

    /// Whether the request says `Connection: close`.
    #[inline]
    pub fn has_close(self) -> bool {
        self.0 & Self::CLOSE != 0
    }

    /// Whether the request has both `Connection: upgrade` and `Upgrade` (RFC 9110 §7.8).
    #[inline]
    pub fn has_upgrade(self) -> bool {
        self.0 & Self::UPGRADE != 0
    }
}

/// Whether a request's fields say `Expect: 100-continue`.
pub fn expects_continue(headers: &HeaderMap) -> bool {
    lists(headers, EXPECT, CONTINUE)
}

#[inline]
fn lists(headers: &HeaderMap, name: HeaderName, token: &[u8]) -> bool {
    !headers.is_empty()
        && (headers.get_all(name).iter())
            .flat_map(|value| members(value.as_bytes()))
            .any(|member| member.eq_ignore_ascii_case(token))
}

fn require_bytes(
    text: &str,
    part: &'static str,
    is_allowed: impl Fn(u8) -> bool,
) -> Result<(), Fault> {
    if consists_of(text.as_bytes(), is_allowed) { Ok(()) } else { Err(Fault::Unprintable(part)) }
}
