//! The library end to end, through its public API, against servers on loopback.
//!
//! `#[apply(e2e)]` makes a function a test on each driver. If it takes a `Way`, it also runs for
//! each way in. `#[apply(e2e_both_protocols)]` also runs it over HTTP/2, with the same script.
//! See `support` for what is checked after every test.

#[macro_use]
mod support;

mod addresses;
mod basics;
mod bulk;
mod cancellation;
mod compression;
mod content;
mod cookies;
mod derived_clients;
mod destinations;
mod dial_limit;
mod downloads;
mod ecosystem;
mod endpoints;
mod error_details;
mod everyday;
mod expiry;
mod framing;
mod handlers;
mod hedging;
mod http2;
mod http2_interop;
mod input;
mod interop;
mod keep_alive;
mod limits;
mod local_ports;
mod memory;
mod mocks;
mod multipart;
mod nginx;
mod overload;
mod packet_loss;
mod past_limits;
mod pressure;
mod process_faults;
mod proxies;
mod proxy_choice;
mod queue;
mod redirects;
mod remote_address;
mod replicas;
mod request_heads;
mod request_options;
mod retry_policy;
mod scaling;
mod secrets;
mod server_certificates;
mod shard_affinity;
mod shards;
mod shortcuts;
mod shutdown;
mod socks;
mod spans;
mod stats;
mod timeouts;
mod tls;
mod tls_files;
mod tls_proxies;
mod tls_rotation;
mod tls_settings;
mod trace_context;
mod transparent;
mod upgrades;
mod uploads;
mod wire_bytes;
