//! The codec through its public API. Every response is decoded whole, byte by byte and split at
//! every offset, and must give the same result each way.

mod damage;
mod feed;
mod framing;
mod limits;
mod properties;
mod requests;
mod sloppy;
mod support;
