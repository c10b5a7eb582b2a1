//! The pool on a virtual clock: single cases, then seeded simulations of many shards.

mod cases;
mod dials;
mod displacement;
mod dormant_routes;
mod endpoints;
mod queueing;
mod rebalancing;
mod retry;
mod route_limits;
mod shedding;
mod shutdown;
mod simulation;
mod simulator;
mod slots;
mod stalls;
mod transfers;
mod upgrades;
