//! What is measured: workloads, clients, targets and the table that joins them.

pub mod client;
pub mod payload;
pub mod row;
pub mod table;
pub mod target;
pub mod workload;
