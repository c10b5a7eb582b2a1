//! Each adapter through its real crate, against servers on loopback. Endpoints and credentials are
//! always explicit, so nothing looks for a metadata service.

mod aws;
mod object_store;
mod opentelemetry;
mod real_s3;
mod support;
