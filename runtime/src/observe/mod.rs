//! What the client tells `tracing` and `metrics`. None of it runs in the engine.

#[cfg(feature = "metrics")]
mod metrics;
#[cfg_attr(not(feature = "tracing"), path = "untraced.rs")]
mod trace;
#[cfg(feature = "opentelemetry")]
mod trace_context;

#[cfg(feature = "metrics")]
pub use self::metrics::PoolMetrics;
pub(crate) use trace::Trace;
