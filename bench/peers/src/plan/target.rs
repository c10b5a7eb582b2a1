//! Figures, and the targets that they are held to.

use std::fmt;

use serde::Serialize;

use super::client::Client;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Metric {
    Cpu,
    User,
    Kernel,
    Utilization,
    Rate,
    BulkRate,
    P50,
    P99,
    PeakMemory,
    PrivateMemory,
    Sockets,
    Endpoints,
    Syscalls,
    IdleCpu,
    ConnectionMemory,
}

impl Metric {
    pub fn label(self) -> &'static str {
        match self {
            Metric::Cpu => "CPU µs/request",
            Metric::User => "user µs",
            Metric::Kernel => "kernel µs",
            Metric::Utilization => "CPU %",
            Metric::Rate => "requests/s",
            Metric::BulkRate => "downloads/s",
            Metric::P50 => "p50 µs",
            Metric::P99 => "p99 µs",
            Metric::PeakMemory => "peak MiB",
            Metric::PrivateMemory => "anonymous MiB",
            Metric::Sockets => "sockets",
            Metric::Endpoints => "endpoints used",
            Metric::Syscalls => "system calls/request",
            Metric::IdleCpu => "idle CPU µs/s",
            Metric::ConnectionMemory => "bytes/connection",
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Bound {
    /// The other's figure is at least this many times ours.
    Times(f64),
    AtLeast(f64),
    AtMost(f64),
    Below(f64),
}

impl Bound {
    /// The figure that this bound is about, from ours as a share of the other's.
    pub fn figure(self, share: f64) -> f64 {
        if matches!(self, Bound::Times(_)) { 1.0 / share } else { share }
    }

    pub fn is_met(self, figure: f64) -> bool {
        match self {
            Bound::Times(limit) | Bound::AtLeast(limit) => figure >= limit,
            Bound::AtMost(limit) => figure <= limit,
            Bound::Below(limit) => figure < limit,
        }
    }
}

impl fmt::Display for Bound {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Bound::Times(limit) => write!(f, "{limit}x better than"),
            Bound::AtLeast(limit) => write!(f, "at least {limit}"),
            Bound::AtMost(limit) => write!(f, "at most {limit}"),
            Bound::Below(limit) => write!(f, "under {limit}"),
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Target {
    pub client: Client,
    pub metric: Metric,
    pub bound: Bound,
    /// The bound is relative to the lowest figure among these; with none it is absolute.
    pub against: &'static [Client],
}

impl Target {
    pub fn describe(&self) -> String {
        let of = if matches!(self.bound, Bound::Times(_)) { "" } else { " of" };
        let against = match self.against {
            [] => String::new(),
            [peer] => format!("{of} {peer}"),
            _ => format!("{of} the best peer"),
        };
        format!("{}, {}: {}{against}", self.client, self.metric.label(), self.bound)
    }

    /// The figure to hold to the bound, if ours and at least one of the others were measured.
    pub fn figure(&self, median: impl Fn(Client, Metric) -> Option<f64>) -> Option<f64> {
        let ours = median(self.client, self.metric)?;
        if self.against.is_empty() {
            return Some(ours);
        }
        let others = self.against.iter().filter_map(|&peer| median(peer, self.metric));
        Some(self.bound.figure(ours / others.reduce(f64::min)?))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn figure(bound: Bound, against: &'static [Client]) -> Option<f64> {
        let target = Target { client: Client::Local, metric: Metric::Cpu, bound, against };
        target.figure(|client, _| match client {
            Client::Local => Some(5.0),
            Client::Hyper => Some(10.0),
            Client::Reqwest => Some(20.0),
            _ => None,
        })
    }

    #[test]
    fn the_best_measured_peer_sets_the_bar() {
        let peers = &[Client::Reqwest, Client::Hyper, Client::Apache];
        assert_eq!(figure(Bound::Times(2.0), peers), Some(2.0));
        assert_eq!(figure(Bound::Below(1.0), peers), Some(0.5));
    }

    #[test]
    fn a_missing_peer_gives_no_verdict() {
        assert_eq!(figure(Bound::Times(2.0), &[Client::Apache]), None);
    }

    #[test]
    fn a_tie_is_not_ahead() {
        assert!(!Bound::Below(1.0).is_met(1.0));
        assert!(Bound::AtMost(1.0).is_met(1.0));
    }
}
