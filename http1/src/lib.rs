//! HTTP/1.1 request encoding and response decoding for ringfetch, without I/O.
//!
//! **This crate is internal to ringfetch.** It makes no semver promise: any release may change its
//! API. Depend on `ringfetch` instead.
//!
//! [`RequestHead`] and [`BodyEncoder`] turn a request into bytes. A [`Decoder`] turns bytes,
//! however they are split, into the [`Event`]s of one response.
//!
//! ```
//! use ringfetch_http1::{Decoder, Event};
//!
//! let mut input: &[u8] = b"HTTP/1.1 200 OK\r\ncontent-length: 2\r\n\r\nhi";
//! let mut decoder = Decoder::new(&http::Method::GET);
//! let mut body = Vec::new();
//! loop {
//!     let (used, event) = decoder.decode(input)?;
//!     match event {
//!         Event::Head(head) => assert_eq!(head.status, 200),
//!         Event::Data(data) => body.extend_from_slice(data),
//!         Event::Interim(_) => {}
//!         Event::NeedMore | Event::End(_) => break,
//!     }
//!     input = &input[used..];
//! }
//! assert_eq!(body, b"hi");
//! # Ok::<(), ringfetch_http1::DecodeError>(())
//! ```
#![forbid(unsafe_code)]

mod decode;
mod encode;
mod limits;
mod value;

pub use decode::{CloseCause, DecodeError, Decoder, End, Event, Head, Persistence, header_map};
pub use encode::{
    BodyEncoder, BodyFraming, ConnectionOptions, EncodeError, HeaderCase, RequestHead,
    expects_continue, request_framing, wants_close,
};
pub use limits::{
    MAX_CHUNK_LINE_BYTES, MAX_CHUNK_OVERHEAD_BYTES, MAX_HEAD_BYTES, MAX_HEAD_FIELDS,
    MAX_INTERIM_HEADS, MAX_TRAILER_BYTES, MAX_TRAILER_FIELDS,
};
pub use value::consists_of;
