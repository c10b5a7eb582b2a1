//! reqwest's clients, with what a row does not need turned off.

use std::future::poll_fn;
use std::sync::Arc;

use anyhow::Result;
use reqwest::cookie::Jar;
use reqwest::{Body, Client, ClientBuilder, Proxy, redirect, retry};
use tower::Service;

use super::requests::{Requests, Resource};
use super::{build_form, busy_service, drive, gateway, leak, object_store};
use crate::plan::payload::Record;
use crate::plan::workload::{Contention, Feature, TIMEOUT};

pub fn run(requests: &'static Requests) -> Result<()> {
    let client = leak(builder(requests)?.timeout(TIMEOUT).build()?);
    match requests.job.workload.feature {
        Feature::Gateway => gateway::serve_on_reqwest(client.clone(), requests),
        Feature::ObjectStore => object_store::run_on_reqwest(client.clone(), requests),
        _ if matches!(requests.job.workload.contention, Contention::BusyTasks(_)) => {
            busy_service::run(requests, move |resource| fetch(client, requests, resource))
        }
        _ => {
            drive::on_tokio(requests, async move |resource| fetch(client, requests, resource).await)
        }
    }
}

pub fn run_blocking(requests: &'static Requests) -> Result<()> {
    let builder = reqwest::blocking::ClientBuilder::from(builder(requests)?);
    let client = builder.timeout(TIMEOUT).build()?;
    drive::on_threads(requests, |resource| {
        let response = client.get(resource.url.clone()).send()?;
        resource.verify(response.status(), response.bytes()?.len())
    })
}

fn builder(requests: &Requests) -> Result<ClientBuilder> {
    let feature = requests.job.workload.feature;
    let builder = Client::builder()
        .tls_backend_preconfigured(requests.tls_config()?)
        .tcp_nodelay(true)
        .tcp_keepalive(None)
        .tcp_keepalive_interval(None)
        .tcp_keepalive_retries(None)
        .tcp_user_timeout(None)
        .redirect(redirect::Policy::none())
        .retry(retry::never())
        .gzip(feature == Feature::Gzip)
        .no_proxy();
    let builder = if requests.job.workload.http2 {
        builder.http2_prior_knowledge()
    } else {
        builder.http1_only()
    };
    Ok(match feature {
        Feature::Proxy => builder.proxy(Proxy::http(requests.job.url(0, 0))?),
        Feature::Cookies => {
            let jar = Jar::default();
            requests.fill_cookie_store(|cookie, url| jar.add_cookie_str(cookie, url));
            builder.cookie_provider(Arc::new(jar))
        }
        _ => builder,
    })
}

async fn fetch(
    mut client: &Client,
    requests: &'static Requests,
    resource: &Resource,
) -> Result<()> {
    let (method, feature) = (requests.method.clone(), requests.job.workload.feature);
    let mut request = if requests.is_url_text() {
        client.request(method, resource.url.as_str())
    } else {
        client.request(method, resource.url.clone())
    };
    if !requests.headers.is_empty() {
        request = request.headers(requests.headers.clone());
    }
    if feature == Feature::Json {
        request = request.json(&requests.document);
    } else if feature == Feature::Multipart {
        request = request.multipart(build_form!(reqwest, requests));
    } else if feature == Feature::StreamUpload {
        request = request.body(Body::wrap_stream(requests.stream_upload()));
    } else if !requests.upload.is_empty() {
        request = request.body(requests.upload.clone());
    }
    let mut response = if feature == Feature::Tower {
        poll_fn(|context| client.poll_ready(context)).await?;
        client.call(request.build()?).await?
    } else {
        request.send().await?
    };
    let status = response.status();
    let length = match feature {
        Feature::Json => response.json::<Vec<Record>>().await?.len(),
        Feature::Stream => {
            let mut length = 0;
            while let Some(chunk) = response.chunk().await? {
                length += chunk.len();
            }
            length
        }
        _ => response.bytes().await?.len(),
    };
    resource.verify(status, length)
}
