//! The response's half of an exchange, as the shard fills it in.

use std::net::SocketAddr;
use std::time::Duration;

use http::{HeaderMap, StatusCode, Version};

use super::PooledBuffer;
use crate::{ConnectionInfo, Timings};

#[derive(Default)]
pub(crate) struct ResponseParts {
    pub(crate) status: StatusCode,
    pub(crate) version: Version,
    /// The head as text, and then the body.
    pub(crate) bytes: PooledBuffer,
    pub(crate) head_len: usize,
    pub(crate) body_len: u64,
    /// The heads and bodies of the redirects that came before this response.
    pub(crate) redirect_bytes: u64,
    pub(crate) declared_len: Option<u64>,
    pub(crate) has_content_encoding: bool,
    pub(crate) trailers: Option<Box<HeaderMap>>,
    pub(crate) connection: Option<ConnectionInfo>,
    /// The address of the connection or the dial, also if the request has failed.
    pub(crate) peer: Option<SocketAddr>,
    pub(crate) waited: Duration,
    pub(crate) timings: Option<Box<Timings>>,
}
