//! The client side of HTTP/2 (RFC 9113) and HPACK (RFC 7541), without I/O or a clock.
//!
//! This crate is internal to ringfetch, and its API may change in any release. It supports
//! neither server push nor priorities.
//!
//! A [`Connection`] turns requests into output bytes, and input bytes, however they are split,
//! into [`Event`]s.
//!
//! ```
//! use std::time::Duration;
//!
//! use ringfetch_http2::{Config, Connection, Event, RequestHead};
//!
//! let now = Duration::ZERO;
//! let mut connection = Connection::new(Config::default());
//! let head = RequestHead {
//!     method: &http::Method::GET,
//!     scheme: "https",
//!     authority: "example.com",
//!     target: "/",
//!     headers: &http::HeaderMap::new(),
//!     defaults: &[],
//!     content_length: None,
//! };
//! let key = connection.open_stream(7, &head, true, now)?;
//! let mut output = Vec::new();
//! connection.take_output(&mut output);
//!
//! // SETTINGS, HEADERS with `:status: 200`, and DATA with END_STREAM.
//! let mut input: &[u8] = b"\0\0\0\x04\0\0\0\0\0\
//!     \0\0\x01\x01\x04\0\0\0\x01\x88\
//!     \0\0\x02\0\x01\0\0\0\x01hi";
//! let mut body = Vec::new();
//! while let (consumed, Some(event)) = connection.handle_input(input, now)? {
//!     match event {
//!         Event::Head { raw, .. } => assert_eq!(raw, b"HTTP/2 200 \r\n\r\n"),
//!         Event::Data { data, .. } => {
//!             let byte_count = data.len();
//!             body.extend_from_slice(data);
//!             connection.release_capacity(key, byte_count);
//!         }
//!         _ => {}
//!     }
//!     input = &input[consumed..];
//! }
//! assert_eq!(body, b"hi");
//! assert_eq!(connection.get_stream_count(), 0);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
#![forbid(unsafe_code)]

mod config;
mod connection;
mod error;
mod event;
mod frame;
mod hpack;
mod keepalive;
mod limits;
mod render;
mod request;
mod response;
mod stream;
mod text_buffer;

pub use config::Config;
pub use connection::Connection;
pub use error::{ConnectionError, OpenError, RequestError, StreamError};
pub use event::Event;
pub use frame::ErrorCode;
pub use limits::{
    INITIAL_CAPACITY, MAX_CONTINUATION_FRAMES, MAX_EMPTY_FRAMES, MAX_FIELD_BLOCK_BYTES,
    MAX_FRAME_BYTES, MAX_HEAD_BYTES, MAX_HEAD_FIELDS, MAX_INTERIM_HEADS, MAX_UNSENT_ACKS,
    MAX_WINDOW_SIZE, PING_BURST, PING_RATION_INTERVAL,
};
pub use render::render_request_head;
pub use request::RequestHead;
pub use stream::{StreamKey, Windows};
