//! Counts the connections that carried requests, in bounded memory.

use foldhash::HashMap;
use ringfetch::{ConnectionInfo, TlsInfo};

use crate::report::{Connections, TlsUse};

/// How many ids a shard remembers beyond the most connections that can be open at once.
const SPARE_ID_COUNT: usize = 1024;

/// Connections outlive a phase of the run and move between shards, so they are told apart by id.
/// Those of earlier phases have been seen by the time `by_id` is full, and from then on a
/// connection is counted at its first request.
pub(super) struct ConnectionCounter {
    by_id: HashMap<u64, Option<TlsInfo>>,
    max_id_count: usize,
    overflow: Connections,
}

impl ConnectionCounter {
    pub(super) fn new(max_open_count: usize) -> Self {
        let max_id_count = max_open_count + SPARE_ID_COUNT;
        Self { by_id: HashMap::default(), max_id_count, overflow: Connections::default() }
    }

    #[inline]
    pub(super) fn record(&mut self, connection: Option<ConnectionInfo>) {
        let Some(ConnectionInfo { id, request_count, tls, .. }) = connection else { return };
        if self.by_id.len() < self.max_id_count {
            self.by_id.entry(id).or_insert(tls);
        } else if request_count == 1 {
            count_connection(&mut self.overflow, tls);
        }
    }

    pub(super) fn add(&mut self, other: Self) {
        self.by_id.extend(other.by_id);
        self.overflow.add(&other.overflow);
    }

    pub(super) fn summarize(&self) -> Connections {
        let mut connections = self.overflow.clone();
        self.by_id.values().for_each(|&tls| count_connection(&mut connections, tls));
        connections.tls.sort_by_key(|tls| std::cmp::Reverse(tls.connections));
        connections
    }
}

#[cold]
fn count_connection(connections: &mut Connections, tls: Option<TlsInfo>) {
    connections.used += 1;
    if let Some(tls) = tls {
        connections.add_tls(&TlsUse {
            version: format!("{:?}", tls.version).replace('_', "."),
            cipher_suite: format!("{:?}", tls.cipher_suite),
            connections: 1,
            resumed: tls.resumed.into(),
        });
    }
}
