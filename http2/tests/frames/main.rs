//! A connection against scripted frames.

mod allocations;
mod compression;
mod flow_control;
mod framing;
mod harness;
mod keepalive;
mod lifecycle;
mod requests;
mod responses;
