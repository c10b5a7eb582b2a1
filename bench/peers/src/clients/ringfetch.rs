//! ringfetch, through each of its ways in.

use std::future::poll_fn;
use std::sync::{Arc, mpsc};
use std::time::Instant;

use anyhow::Result;
use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use ringfetch::{Body, Client, ErrorKind, Local, Outcome, RequestBuilder, Response};
use tower::Service;

use super::drive::{self, Executor};
use super::requests::{Requests, Resource};
use super::ringfetch_settings::build_client;
use super::window::Window;
use super::{build_form, busy_service, each_window, gateway, grpc, leak, object_store, or_exit};
use crate::plan::client::Client as Way;
use crate::plan::payload::Record;
use crate::plan::workload::{Contention, Feature};

/// `Client` and `Local` have the same request methods, but no trait in common.
macro_rules! request {
    ($client:expr, $requests:expr, $resource:expr) => {{
        let method = $requests.method.clone();
        let request = if $requests.is_url_text() {
            $client.request(method, $resource.url.as_str())
        } else {
            $client.request(method, &$resource.url)
        };
        fill(request, $requests)
    }};
}

pub fn run(way: Way, requests: &'static Requests) -> Result<()> {
    let client = leak(build_client(way, requests)?);
    match way {
        _ if matches!(requests.job.workload.contention, Contention::BusyTasks(_)) => {
            busy_service::run(requests, move |resource| {
                fetch(request!(client, requests, resource), requests, resource)
            })
        }
        Way::Tokio if requests.job.workload.feature == Feature::Tower => {
            drive::on_tokio(requests, async move |resource| {
                call(client.clone(), requests, resource).await
            })
        }
        Way::Tokio if requests.job.workload.feature == Feature::Grpc => {
            grpc::run_calls(requests, || client.clone())
        }
        Way::Tokio if requests.job.workload.feature == Feature::Gateway => {
            gateway::serve_on_ringfetch(client.clone(), requests)
        }
        Way::Tokio if requests.job.workload.feature == Feature::ObjectStore => {
            object_store::run(ringfetch_adapters::ObjectStoreConnector::new(client), requests)
        }
        Way::Tokio | Way::FixedQueue => {
            drive::on_tokio(requests, async move |resource: &Resource| {
                fetch(request!(client, requests, resource), requests, resource).await
            })
        }
        Way::Blocking => drive::on_threads(requests, |resource| {
            verify(resource, &request!(client, requests, resource).send_blocking()?)
        }),
        Way::Callback => each_window(|window| {
            let (running, ended) = mpsc::channel();
            for _ in 0..requests.job.workload.in_flight {
                let (window, _running) = (window.clone(), running.clone());
                Caller { client, requests, window, _running }.send(Instant::now());
            }
            drop(running);
            ended.iter().for_each(drop);
            Ok(())
        }),
        _ => each_window(|window| on_shards(client, requests, window)),
    }
}

pub fn is_refusal(error: &anyhow::Error) -> bool {
    error.downcast_ref().is_some_and(|error: &ringfetch::Error| error.kind() == ErrorKind::Rejected)
}

fn on_shards(client: &Client, requests: &'static Requests, window: &Arc<Window>) -> Result<()> {
    let callers = requests.job.workload.in_flight / client.shards();
    let start = |shard| {
        let window = window.clone();
        client.spawn_on(shard, move |local: Local| async move {
            let local = leak(local);
            let fetch = async move |resource: &Resource| {
                fetch(request!(local, requests, resource), requests, resource).await
            };
            drive::drive(local, requests, callers, &window, fetch).await
        })
    };
    let tasks: Vec<_> = (0..client.shards()).map(start).collect();
    tasks.into_iter().try_for_each(|task| task.join()?)
}

impl Executor for Local {
    fn spawn(&self, task: impl Future<Output = ()> + 'static) {
        drop(Local::spawn(self, task));
    }

    async fn sleep_until(&self, deadline: Instant) {
        Local::sleep_until(self, deadline).await;
    }
}

/// Sends its next request from the last one's handler.
struct Caller {
    client: &'static Client,
    requests: &'static Requests,
    window: Arc<Window>,
    _running: mpsc::Sender<()>,
}

impl Caller {
    fn send(self, started: Instant) {
        let resource = self.requests.next();
        request!(self.client, self.requests, resource).send_with(move |outcome| {
            or_exit(match outcome {
                Outcome::Completed(response) => verify(resource, &response),
                Outcome::Failed(error) | Outcome::Cancelled(error) => Err(error.into()),
            });
            if let Some(now) = self.window.record(started) {
                self.send(now);
            }
        });
    }
}

fn fill(mut request: RequestBuilder, requests: &'static Requests) -> RequestBuilder {
    if !requests.headers.is_empty() {
        request = request.headers(requests.headers.clone());
    }
    if requests.job.workload.feature == Feature::Json {
        request = request.json(&requests.document);
    } else if requests.job.workload.feature == Feature::StreamUpload {
        let length = requests.upload.len() as u64;
        request = request.body(Body::stream(requests.stream_upload()).with_length(length));
    } else if !requests.upload.is_empty() {
        request = request.body(requests.upload.clone());
    }
    request
}

async fn fetch(request: RequestBuilder, requests: &Requests, resource: &Resource) -> Result<()> {
    match requests.job.workload.feature {
        Feature::Stream => {
            let mut response = request.stream().await?;
            let mut length = 0;
            while let Some(chunk) = response.chunk().await? {
                length += chunk.len();
            }
            resource.verify(response.status(), length)
        }
        Feature::Json => {
            let response = request.send().await?;
            resource.verify(response.status(), response.json::<Vec<Record>>()?.len())
        }
        Feature::Multipart => {
            verify(resource, &request.multipart(build_form!(ringfetch, requests)).send().await?)
        }
        _ => verify(resource, &request.send().await?),
    }
}

async fn call(mut service: Client, requests: &Requests, resource: &Resource) -> Result<()> {
    let request = http::Request::builder().method(&requests.method).uri(resource.uri.clone());
    let request = request.body(Full::new(requests.upload.clone()))?;
    poll_fn(|context| Service::<http::Request<Full<Bytes>>>::poll_ready(&mut service, context))
        .await?;
    let response = service.call(request).await?;
    let status = response.status();
    resource.verify(status, response.collect().await?.to_bytes().len())
}

fn verify(resource: &Resource, response: &Response) -> Result<()> {
    resource.verify(response.status(), response.body().len())
}
