//! Downloads through `object_store`'s HTTP store, on any client.

use anyhow::Result;
use http::StatusCode;
use object_store::client::{HttpClient, HttpConnector};
use object_store::http::HttpBuilder;
use object_store::path::Path;
use object_store::{ClientOptions, ObjectStoreExt};

use super::requests::{Requests, Resource};
use super::{drive, leak};
use crate::plan::workload::TIMEOUT;

pub fn run(connector: impl HttpConnector, requests: &'static Requests) -> Result<()> {
    let url = &requests.next().url;
    let store = HttpBuilder::new()
        .with_url(url.origin().ascii_serialization())
        .with_client_options(ClientOptions::new().with_allow_http(true).with_timeout(TIMEOUT))
        .with_http_connector(connector);
    let (store, path) = (leak(store.build()?), leak(Path::from(url.path())));
    drive::on_tokio(requests, async move |resource: &Resource| {
        resource.verify(StatusCode::OK, store.get(path).await?.bytes().await?.len())
    })
}

/// Uses `object_store`'s own code for reqwest, with the client of the other rows.
pub fn run_on_reqwest(client: reqwest::Client, requests: &'static Requests) -> Result<()> {
    run(ReqwestConnector(client), requests)
}

#[derive(Debug)]
struct ReqwestConnector(reqwest::Client);

impl HttpConnector for ReqwestConnector {
    fn connect(&self, _: &ClientOptions) -> object_store::Result<HttpClient> {
        Ok(HttpClient::new(self.0.clone()))
    }
}
