//! The servers that clients fetch from. Each client has its own.

mod http2;
mod identity;
mod nginx;
mod script;
mod server;
mod session;
mod spinning;

use std::time::Duration;

use anyhow::Result;

pub use self::identity::Identity;
pub use self::nginx::Nginx;
pub use self::spinning::SpinningOrigin;
use crate::plan::workload::{Job, OriginKind, Workload};

pub enum Origin {
    Spinning(SpinningOrigin),
    Nginx(Nginx),
}

impl Origin {
    pub fn start(workload: Workload, identity: &Identity, core: usize) -> Result<Origin> {
        match workload.origin {
            OriginKind::Spinning => {
                SpinningOrigin::start(workload, identity, core).map(Origin::Spinning)
            }
            OriginKind::Nginx => Nginx::start(workload, identity, core).map(Origin::Nginx),
        }
    }

    pub fn job(&self) -> &Job {
        match self {
            Origin::Spinning(origin) => &origin.job,
            Origin::Nginx(nginx) => &nginx.job,
        }
    }

    /// Serves requests for at least as long as `work` runs.
    pub fn serve_during<T>(&self, work: impl FnOnce() -> T) -> T {
        match self {
            Origin::Spinning(origin) => origin.serve_during(work),
            Origin::Nginx(_) => work(),
        }
    }

    /// Delays the first HTTP/1.1 responses of `work` by at least `delay`.
    pub fn delay_during<T>(&self, delay: Duration, work: impl FnOnce() -> Result<T>) -> Result<T> {
        match self {
            Origin::Spinning(origin) => origin.delay_during(delay, work),
            Origin::Nginx(nginx) => nginx.pause_during(delay, work),
        }
    }

    pub fn count_responses(&self) -> Result<u64> {
        match self {
            Origin::Spinning(origin) => Ok(origin.responses()),
            Origin::Nginx(nginx) => nginx.count_requests(),
        }
    }
}
