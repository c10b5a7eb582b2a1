//! The settings of each ringfetch client.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use ringfetch::cookie::Jar;
use ringfetch::{ClientBuilder, Driver, Proxy, Tls};

use super::requests::Requests;
use crate::host;
use crate::loopback::{self, HOST_NAME};
use crate::plan::client::Client;
use crate::plan::workload::{Contention, Feature, Pace, TIMEOUT};

const BUSY_POLL: Duration = Duration::from_micros(200);

pub fn build_client(client: Client, requests: &Requests) -> Result<ringfetch::Client> {
    let builder = ringfetch::Client::builder().timeout(TIMEOUT).no_proxy();
    let builder = match requests.job.workload.contention {
        Contention::BusyTasks(_) => builder,
        Contention::SpinningThreads(_) => builder.shards(1),
        _ => apply_workload(builder, requests)?,
    };
    Ok(apply_variant(builder, client)?.build()?)
}

/// The settings by which the clients of one row differ.
fn apply_variant(builder: ClientBuilder, client: Client) -> Result<ClientBuilder> {
    Ok(match client {
        Client::Epoll => builder.driver(Driver::Epoll),
        Client::BusyPoll => builder.busy_poll(BUSY_POLL),
        Client::Unpinned => builder.pin(false),
        Client::NamedCore => builder.cores(host::allowed_cores()?.pop()),
        Client::OneShard => builder.shards(1),
        Client::FixedQueue => builder
            .load_shedding(false)
            .max_waiters_per_route(1024)
            .lease_timeout(Duration::from_secs(1)),
        _ => builder,
    })
}

/// Limits are sized to the row, except in the brown-out, which shows the defaults.
fn apply_workload(builder: ClientBuilder, requests: &Requests) -> Result<ClientBuilder> {
    let workload = requests.job.workload;
    let mut builder = builder
        .shards(workload.shards)
        .driver(Driver::IoUring)
        .tls(Tls::from_config(requests.tls_config()?))
        .decompress(workload.feature == Feature::Gzip);
    if !workload.http2 {
        builder = builder.http1_only();
    } else if !workload.tls {
        builder = builder.http2_prior_knowledge();
    }
    if workload.pace != Pace::Brownout {
        let connections = workload.connections.unwrap_or(workload.in_flight);
        builder = builder
            .max_per_route(connections)
            .max_total(connections * workload.routes)
            .max_waiters(workload.in_flight.max(4096));
    }
    if let Some(endpoint_count) = workload.endpoints {
        let addresses = loopback::list_addresses(endpoint_count).into_iter();
        let addresses: Vec<_> = addresses.map(|ip| (ip, requests.job.ports[0]).into()).collect();
        builder = builder.resolve(HOST_NAME, &addresses);
    }
    if workload.feature == Feature::Proxy {
        builder = builder.proxy(Proxy::http(requests.job.url(0, 0).as_str())?);
    }
    if workload.feature == Feature::Cookies {
        let jar = Jar::default();
        requests.fill_cookie_store(|cookie, url| jar.add_cookie_str(cookie, url));
        builder = builder.cookie_provider(Arc::new(jar));
    }
    if workload.feature == Feature::Gateway {
        builder = builder.transparent();
    }
    Ok(builder)
}
