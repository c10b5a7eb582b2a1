//! The `ringfetch` binary, run as a user runs it, against servers on loopback.

mod by_target;
mod certificates;
mod closed_loop;
mod comparisons;
mod connections;
mod curl_parity;
mod damaged_reports;
mod failures;
mod hosts;
mod http2;
mod like_curl;
mod merges;
mod migration;
mod open_loop;
mod pages;
mod past_limits;
mod rates;
mod reports;
mod request_log;
mod send;
mod serve;
mod stages;
mod streams;
mod summary;
mod support;
mod targets;
