//! hyper-util's pooled client.

use std::convert::Infallible;

use anyhow::Result;
use bytes::Bytes;
use futures_util::TryStreamExt;
use http::Request;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::{Body, Frame};
use hyper_rustls::HttpsConnector;
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::{Connect, HttpConnector};
use hyper_util::rt::TokioExecutor;
use tower::ServiceExt;

use super::proxy_connection::ProxyConnection;
use super::requests::{Requests, Resource};
use super::{drive, leak};
use crate::plan::workload::{Feature, TIMEOUT};

pub fn run(requests: &'static Requests) -> Result<()> {
    let mut tcp = HttpConnector::new();
    tcp.set_nodelay(true);
    tcp.enforce_http(false);
    let build_full_body = || Full::new(requests.upload.clone());
    match requests.job.workload.feature {
        _ if requests.job.workload.tls => {
            run_on(requests, HttpsConnector::from((tcp, requests.tls_config()?)), build_full_body)
        }
        // The proxy has the origin's address, so the connector needs no other.
        Feature::Proxy => run_on(requests, tcp.map_response(ProxyConnection), build_full_body),
        Feature::StreamUpload => {
            run_on(requests, tcp, || StreamBody::new(requests.stream_upload().map_ok(Frame::data)))
        }
        _ => run_on(requests, tcp, build_full_body),
    }
}

fn run_on<B: Body<Data = Bytes, Error = Infallible> + Send + Unpin + 'static>(
    requests: &'static Requests,
    connector: impl Connect + Clone + Send + Sync + 'static,
    build_body: impl Fn() -> B + Copy + 'static,
) -> Result<()> {
    let mut builder = Client::builder(TokioExecutor::new());
    let client = leak(builder.http2_only(requests.job.workload.http2).build(connector));
    drive::on_tokio(requests, async move |resource: &Resource| {
        let mut request = Request::new(build_body());
        *request.method_mut() = requests.method.clone();
        *request.headers_mut() = requests.headers.clone();
        *request.uri_mut() = if requests.is_url_text() {
            resource.url.as_str().parse()?
        } else {
            resource.uri.clone()
        };
        let exchange = async {
            let mut response = client.request(request).await?;
            let (status, mut length) = (response.status(), 0);
            if requests.job.workload.feature == Feature::Stream {
                while let Some(frame) = response.frame().await {
                    length += frame?.data_ref().map_or(0, Bytes::len);
                }
            } else {
                length = response.collect().await?.to_bytes().len();
            }
            resource.verify(status, length)
        };
        tokio::time::timeout(TIMEOUT, exchange).await?
    })
}
