//! How often each of the client's mechanisms has acted, on each protocol.

use std::fmt;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use crate::origin::HTTP2_ROUTES;

const PROTOCOLS: [&str; 2] = ["HTTP/1.1", "HTTP/2"];

#[derive(Clone, Copy, Debug)]
pub(crate) enum Mechanism {
    /// A response came from an endpoint other than the route's first.
    Balancing,
    /// An endpoint was seen to be ejected.
    Ejection,
    /// A waiter was shed for its deadline, or from an overloaded queue.
    Shedding,
    /// A waiter was shed for a route with a shorter queue.
    Displacement,
    // For the next three, a request arrived again that no other mechanism could have resent.
    StaleRetry,
    PolicyRetry,
    Hedge,
    /// Bytes went both ways on an upgraded connection.
    Upgrade,
}

impl Mechanism {
    const ALL: [Self; 8] = [
        Self::Balancing,
        Self::Ejection,
        Self::Shedding,
        Self::Displacement,
        Self::StaleRetry,
        Self::PolicyRetry,
        Self::Hedge,
        Self::Upgrade,
    ];
}

#[derive(Default)]
pub(crate) struct Coverage {
    counts: [[AtomicU64; Mechanism::ALL.len()]; PROTOCOLS.len()],
}

impl Coverage {
    pub(crate) fn record(&self, mechanism: Mechanism, route: usize) {
        let protocol = usize::from(HTTP2_ROUTES.contains(&route));
        self.counts[protocol][mechanism as usize].fetch_add(1, SeqCst);
    }

    pub(crate) fn is_complete(&self) -> bool {
        self.counts.as_flattened().iter().all(|count| count.load(SeqCst) > 0)
    }
}

impl fmt::Display for Coverage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (protocol, counts) in PROTOCOLS.iter().zip(&self.counts) {
            let counts = Mechanism::ALL.map(|m| format!("{m:?} {:?}", counts[m as usize]));
            writeln!(f, "{protocol} routes: {}", counts.join(", "))?;
        }
        Ok(())
    }
}
