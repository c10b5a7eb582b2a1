//! The primitives with which threads hand work to each other. `.ci/loom` swaps them for
//! `modelled`, to run `shard/models`.

#[cfg(loom)]
pub(crate) mod modelled;
#[cfg(not(loom))]
mod real;

#[cfg(loom)]
pub(crate) use modelled::*;
#[cfg(not(loom))]
pub(crate) use real::*;
