//! The scripted origin's core, without I/O or a clock.
//!
//! A test receives [`RequestEvent`]s and describes its output as [`Response`]s and [`Action`]s. None
//! of those names a protocol: only the `http1` and [`http2`] modules know a wire format.
//!
//! | Front end | Uses | Transport |
//! |---|---|---|
//! | [`Conn`](crate::Conn), in end-to-end tests | The HTTP/1.1 codec, behind a gateway for HTTP/2 | A blocking socket, with or without TLS |
//! | [`Http2Conn`](crate::Http2Conn), in end-to-end tests | [`http2::Connection`] | That of a `Conn` |
//! | The soak test | [`Session`] | Non-blocking sockets on epoll |
//! | The simulation and the loom models | [`Session`] | A simulated network |
//!
//! Pauses, closes and resets are I/O, so each front end performs those itself.

pub(crate) mod http1;
pub mod http2;
mod request;
mod response;
mod session;

pub use http1::encode_response;
pub use request::{Request, RequestEvent};
pub use response::{Framing, Response};
pub use session::{Action, Session};
