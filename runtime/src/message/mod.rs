//! Requests and responses as users see them, and the exchange that carries both.

mod body;
mod body_interop;
mod budget;
mod buffer_pool;
mod content;
mod convert;
mod credentials;
mod decoding;
mod defaults;
mod exchange;
mod file_range;
mod overrides;
mod pooled_buffer;
mod request;
mod request_options;
mod response;
mod response_parts;
mod source;
mod target;
mod url;
mod url_mut;

pub use body::Body;
#[cfg(feature = "multipart")]
pub(crate) use body::add_path;
pub(crate) use budget::{BodyMemory, BudgetShare};
pub(crate) use buffer_pool::BufferPool;
pub use convert::FinalUrl;
pub(crate) use convert::take_head;
pub(crate) use credentials::{basic_credentials, stays_at_origin, take_credentials};
pub(crate) use decoding::{decompress_body, take_decoder};
pub(crate) use defaults::DefaultHeaders;
pub(crate) use exchange::{Delivery, Exchange, Options};
use file_range::FileRange;
pub(crate) use overrides::Overrides;
pub(crate) use pooled_buffer::PooledBuffer;
pub use request::Request;
pub(crate) use request::{merge_headers, route_of};
pub use request_options::RequestOptions;
pub use response::Response;
pub(crate) use response_parts::ResponseParts;
pub(crate) use source::{FrameStream, Source};
pub(crate) use target::{RawTarget, get_target, join_url};
pub use url::IntoUrl;
pub(crate) use url::{check_url, get_authority, parse_url, route_key};
pub use url_mut::UrlMut;
