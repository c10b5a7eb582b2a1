use std::sync::{Arc, Once};

use ringfetch_pool::{LimitValues, Limits, Time};

use super::{ClientBuilder, invalid};
use crate::client::shutdown::wait_for_end;
use crate::client::{Client, Handle};
use crate::config::{MAX_PER_ROUTE, MAX_TOTAL, MAX_WAITERS, MAX_WAITERS_PER_ROUTE};
use crate::message::DefaultHeaders;
use crate::shard::{self, ClientParts, ClientShared, ShardHandle, StartError};
use crate::threads::Threads;
use crate::transport::{DnsService, Routing, list_pool_keys};
use crate::{Driver, Resolve, Result, host};

impl ClientBuilder {
    /// Starts the client's shards, and returns once they are ready.
    ///
    /// # Errors
    ///
    /// If a setting is invalid, the kernel refuses a core or the driver that was asked for, or the
    /// process is out of threads or descriptors.
    pub fn build(mut self) -> Result<Client> {
        self.error.take().map_or(Ok(()), Err)?;
        let (routing, resolver) = std::mem::take(&mut self.network).finish()?;
        let routing = Arc::new(routing);
        host::make_room_for(self.max_total.unwrap_or(MAX_TOTAL));
        let start = |driver| self.start(driver, routing.clone(), resolver.clone());
        let started = match self.driver {
            Driver::Auto => start(Driver::IoUring).or_else(|error| {
                let StartError::Driver(refusal) = error else { return Err(error) };
                static SAID: Once = Once::new();
                start(Driver::Epoll)
                    .inspect(|_| SAID.call_once(|| log::warn!("using epoll: {refusal}")))
            }),
            driver => start(driver),
        };
        started.map_err(|(StartError::Driver(error) | StartError::Other(error))| error)
    }

    /// A client whose shards and resolver the caller runs itself.
    #[cfg(test)]
    pub(crate) fn build_without_threads(mut self) -> (Client, DnsService) {
        self.error.take().map_or(Ok(()), Err).unwrap();
        let (routing, resolver) = std::mem::take(&mut self.network).finish().unwrap();
        let (shared, dns_service) =
            self.create_shared(self.driver, routing.into(), resolver).unwrap();
        (Client(Handle::new(shared, None, None).into()), dns_service)
    }

    fn start(
        &self,
        driver: Driver,
        routing: Arc<Routing>,
        resolver: Arc<dyn Resolve>,
    ) -> Result<Client, StartError> {
        let (shared, dns_service) =
            self.create_shared(driver, routing, resolver).map_err(StartError::Other)?;
        let started = (0..shared.shards.len()).try_for_each(|index| {
            shard::start(&shared, index).map(|thread| drop(shared.to_join.push(thread)))
        });
        let started = started.and_then(|()| {
            let thread = shared.threads.spawn("ringfetch-dns", move || dns_service.run());
            thread.map(|thread| drop(shared.to_join.push(thread))).map_err(StartError::Other)
        });
        if started.is_err() {
            shared.begin_shutdown(Time::ZERO);
            wait_for_end(&shared, shared.clock.now(), false);
        }
        started.map(|()| Client(Handle::new(shared, None, None).into()))
    }

    fn create_shared(
        &self,
        driver: Driver,
        routing: Arc<Routing>,
        resolver: Arc<dyn Resolve>,
    ) -> Result<(Arc<ClientShared>, DnsService)> {
        let allowed = host::allowed_cores()
            .map_err(|cause| invalid("cannot read the allowed cores".into()).with_source(cause))?;
        let placed = self.placement.resolve(&allowed, host::cpu_quota(), fastrand::usize(..))?;
        let is_movable = self.placement.is_automatic() && allowed.len() > 1;
        let shards = (placed.into_iter().enumerate())
            .map(|(index, core)| ShardHandle::new(index, core, is_movable && core.is_some()));
        let shards: Box<[ShardHandle]> = shards.collect::<Result<_>>()?;

        let waiters_per_route = self.max_waiters_per_route.or(self.max_waiters);
        let values = LimitValues {
            total: self.max_total.unwrap_or(MAX_TOTAL),
            per_route: self.max_per_route.unwrap_or(MAX_PER_ROUTE),
            waiters: self.max_waiters.unwrap_or(MAX_WAITERS),
            waiters_per_route: waiters_per_route.unwrap_or(MAX_WAITERS_PER_ROUTE),
        };
        let limits = Limits::new(shards.len(), values);
        limits.set_isolates_routes(self.max_total.is_none());
        for (route, max) in &self.max_for_routes {
            list_pool_keys(route).for_each(|key| limits.set_max_for_route(&key, *max));
        }

        Ok(ClientShared::new(ClientParts {
            config: self.config.clone(),
            driver,
            defaults: DefaultHeaders::new(&self.config)?,
            routing,
            resolver,
            limits,
            has_own_route_waiters: self.max_waiters_per_route.is_some(),
            shards,
            threads: Threads { cores: allowed },
        }))
    }
}
