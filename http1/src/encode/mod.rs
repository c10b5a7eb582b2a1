//! Requests to bytes.

mod body;
mod error;
mod head;
mod header_case;

pub use body::{BodyEncoder, BodyFraming, request_framing};
pub use error::EncodeError;
pub use head::{ConnectionOptions, RequestHead, expects_continue, wants_close};
pub use header_case::HeaderCase;
