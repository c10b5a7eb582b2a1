//! Tracks a shard's oldest open stream, for its statistics.
//!
//! The pool knows only the latest lease of a multiplexed connection. So when the oldest stream ends,
//! the requests are searched for the next, at most once in `SEARCH_INTERVAL`.

use std::time::Duration;

use ringfetch_pool::{RequestId, Time};
use slab::Slab;

use super::in_flight::InFlightRequest;

const SEARCH_INTERVAL: Duration = Duration::from_millis(100);

#[derive(Default)]
pub(super) struct OldestLease {
    /// Its time and its request's index. `None` only while no stream is open.
    lease: Option<(Time, usize)>,
    /// The stream of `lease` has ended, and the search for the next one is not due yet.
    is_stale: bool,
    next_search: Time,
}

impl OldestLease {
    #[inline]
    pub(super) fn handle_lease(&mut self, id: RequestId, now: Time) {
        self.lease.get_or_insert((now, id.0));
    }

    pub(super) fn poll_timeout(&self) -> Time {
        if self.is_stale { self.next_search } else { Time::NEVER }
    }

    /// When the oldest open stream was leased, if that is known.
    pub(super) fn find_time(
        &mut self,
        requests: &Slab<InFlightRequest>,
        now: Time,
    ) -> Option<Time> {
        let get_lease = |(index, request): (usize, &InFlightRequest)| {
            Some((request.get_stream()?.leased_at, index))
        };
        let lease = self.lease?;
        let current = requests.get(lease.1).and_then(|request| get_lease((lease.1, request)));
        self.is_stale = current != Some(lease);
        if self.is_stale && requests.is_empty() {
            (self.lease, self.is_stale) = (None, false);
        } else if self.is_stale && self.next_search <= now {
            self.next_search = now + SEARCH_INTERVAL;
            (self.lease, self.is_stale) = (requests.iter().filter_map(get_lease).min(), false);
        }
        Some(self.lease.filter(|_| !self.is_stale)?.0)
    }
}
