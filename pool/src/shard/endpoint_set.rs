//! A route's addresses on one shard, and the address family that it uses.

use std::net::SocketAddr;
use std::ops::{Index, IndexMut};
use std::sync::Arc;

use slab::Slab;

use super::endpoint::{Endpoint, EndpointId};
use super::health::Status;
use crate::Time;
use crate::message::AddressList;
use crate::shared::SharedRoute;

pub(super) struct EndpointSet {
    entries: Slab<Endpoint>,
    ids_by_address: foldhash::HashMap<SocketAddr, EndpointId>,
    list: AddressList,
    /// The listed endpoints of one family. The other family is assumed to reach the same servers.
    candidates: Vec<EndpointId>,
    /// [`Time::NEVER`] while there is no list, or a look-up is in progress.
    resolve_at: Time,
    is_tracked: bool,
}

impl Default for EndpointSet {
    fn default() -> Self {
        // Most routes have one endpoint, and a first insertion would allocate four.
        let entries = Slab::with_capacity(1);
        let (ids_by_address, list, candidates) = Default::default();
        Self {
            entries,
            ids_by_address,
            list,
            candidates,
            resolve_at: Time::NEVER,
            is_tracked: false,
        }
    }
}

impl Index<EndpointId> for EndpointSet {
    type Output = Endpoint;

    #[inline]
    fn index(&self, id: EndpointId) -> &Endpoint {
        &self.entries[id.0]
    }
}

impl IndexMut<EndpointId> for EndpointSet {
    #[inline]
    fn index_mut(&mut self, id: EndpointId) -> &mut Endpoint {
        &mut self.entries[id.0]
    }
}

impl EndpointSet {
    /// Whether the route has ever had two endpoints. Until then, the route's own lists and gauges
    /// stand for those of its endpoint, so a request pays for only one set of them.
    #[inline]
    pub(super) fn is_tracked(&self) -> bool {
        self.is_tracked
    }

    /// Whether there are endpoints to choose between.
    #[inline]
    pub(super) fn is_balanced(&self) -> bool {
        self.candidates.len() > 1
    }

    #[inline]
    pub(super) fn candidates(&self) -> &[EndpointId] {
        &self.candidates
    }

    pub(super) fn list(&self) -> &AddressList {
        &self.list
    }

    pub(super) fn find(&self, address: SocketAddr) -> Option<EndpointId> {
        self.ids_by_address.get(&address).copied()
    }

    /// Accepts an id that has been kept while its endpoint may have been removed.
    #[inline]
    pub(super) fn get_listed(&self, id: EndpointId) -> Option<&Endpoint> {
        self.entries.get(id.0).filter(|endpoint| endpoint.is_listed)
    }

    /// Returns true once after the list has expired.
    #[inline]
    pub(super) fn poll_refresh(&mut self, now: Time) -> bool {
        let is_due = now > self.resolve_at;
        if is_due {
            self.resolve_at = Time::NEVER;
        }
        is_due
    }

    pub(super) fn schedule_refresh(&mut self, refresh_at: Time) {
        if !self.candidates.is_empty() {
            (self.list.refresh_at, self.resolve_at) = (refresh_at, refresh_at);
        }
    }

    /// Replaces the list with `addresses`, which is not empty.
    pub(super) fn set_addresses(
        &mut self,
        addresses: Arc<[SocketAddr]>,
        route: &SharedRoute,
        shard: usize,
    ) {
        let current = self.candidates.first().map(|&id| self[id].shared.address.is_ipv6());
        let is_ipv6 = current
            .filter(|&is_ipv6| addresses.iter().any(|address| address.is_ipv6() == is_ipv6))
            .unwrap_or(addresses[0].is_ipv6());
        self.entries.iter_mut().for_each(|(_, endpoint)| endpoint.is_listed = false);
        for &address in addresses.iter() {
            let id = self.get_or_insert(address, route, shard);
            self[id].is_listed = true;
        }
        self.list.addresses = addresses;
        self.select_family(is_ipv6);
    }

    /// An endpoint that this inserts is not listed.
    pub(super) fn get_or_insert(
        &mut self,
        address: SocketAddr,
        route: &SharedRoute,
        shard: usize,
    ) -> EndpointId {
        if let Some(id) = self.find(address) {
            return id;
        }
        let shared = route.get_or_insert_endpoint(address);
        if !self.is_tracked {
            match self.entries.iter().next() {
                None => route.set_sole_endpoint(shard, &shared),
                Some((_, sole)) => route.clear_sole_endpoint(shard, &sole.shared),
            }
            self.is_tracked = !self.entries.is_empty();
        }
        let id = EndpointId(self.entries.insert(Endpoint::new(shared, shard)));
        self.ids_by_address.insert(address, id);
        id
    }

    /// Removes the endpoints that are not listed and have no connection.
    pub(super) fn remove_unused(&mut self) {
        self.entries.retain(|_, endpoint| {
            let is_used = endpoint.is_listed || endpoint.connections.permit_count() > 0;
            if !is_used {
                self.ids_by_address.remove(&endpoint.shared.address);
            }
            is_used
        });
    }

    /// Changes to the family of `id`, which has won a dial, unless the current family works.
    pub(super) fn record_dial_winner(&mut self, id: EndpointId) {
        let is_working = |&candidate: &EndpointId| {
            let Endpoint { health, connections, .. } = &self[candidate];
            candidate == id || (health.status() != Status::Failed && connections.open_count() > 0)
        };
        if self[id].is_listed && !self.candidates.iter().any(is_working) {
            self.select_family(self[id].shared.address.is_ipv6());
        }
    }

    fn select_family(&mut self, is_ipv6: bool) {
        self.candidates = self.list_endpoints().collect();
        self.candidates.retain(|id| self.entries[id.0].shared.address.is_ipv6() == is_ipv6);
    }

    /// The listed endpoints in order, without duplicates.
    fn list_endpoints(&self) -> impl Iterator<Item = EndpointId> {
        let mut is_seen = vec![false; self.entries.capacity()];
        let ids = self.list.addresses.iter().map(|address| self.ids_by_address[address]);
        ids.filter(move |id| !std::mem::replace(&mut is_seen[id.0], true))
    }

    /// Returns the address of `first`, and then the others with alternating families. Those that
    /// have failed come later, and ejected ones last.
    pub(super) fn order_addresses(&self, first: EndpointId) -> Vec<SocketAddr> {
        let mut others: Vec<_> = self.list_endpoints().collect();
        // Starting after `first` spreads the fallbacks over the endpoints.
        if let Some(index) = others.iter().position(|&id| id == first) {
            others.rotate_left(index);
            others.remove(0);
        }
        let first = self[first].shared.address;
        let mut counts = [[0; 2]; 3];
        let get_sort_key = |id: EndpointId| {
            let (endpoint, address) = (&self[id], self[id].shared.address);
            let has_failed = endpoint.health.status() == Status::Failed;
            let tier = if endpoint.is_ejected() { 2 } else { usize::from(has_failed) };
            let is_same_family = address.is_ipv6() == first.is_ipv6();
            let count = &mut counts[tier][usize::from(is_same_family)];
            *count += 1;
            (tier, *count, is_same_family, address)
        };
        let mut keys: Vec<_> = others.into_iter().map(get_sort_key).collect();
        keys.sort_unstable();
        std::iter::once(first).chain(keys.into_iter().map(|(.., address)| address)).collect()
    }
}

#[cfg(all(test, not(loom)))]
mod tests;
