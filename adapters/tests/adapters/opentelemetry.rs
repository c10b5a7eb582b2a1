//! No test here has an async runtime.

use std::sync::mpsc;
use std::time::Duration;

use opentelemetry::trace::{Tracer, TracerProvider};
use opentelemetry_otlp::{RetryPolicy, SpanExporter, WithExportConfig, WithHttpConfig};
use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use opentelemetry_sdk::error::OTelSdkResult;
use opentelemetry_sdk::trace::SdkTracerProvider;
use prost::Message;
use ringfetch_adapters::OpenTelemetryClient;
use ringfetch_tests::{Server, payload};

use crate::support::*;

fn export_span(server: &Server, adapter: OpenTelemetryClient) -> OTelSdkResult {
    let delay = Duration::from_millis(1);
    let exporter = SpanExporter::builder()
        .with_http()
        .with_endpoint(server.url("/v1/traces"))
        .with_retry_policy(
            RetryPolicy::recommended().with_initial_delay(delay).with_max_jitter(delay),
        )
        .with_http_client(adapter);
    let provider =
        SdkTracerProvider::builder().with_batch_exporter(exporter.build().unwrap()).build();
    provider.tracer("test").in_span("checkout", |_| {});
    provider.force_flush()
}

fn create_adapter() -> OpenTelemetryClient {
    OpenTelemetryClient::new(&create_client())
}

#[test]
fn the_batch_processor_exports_a_span() {
    let (sender, bodies) = mpsc::channel();
    let server = Server::start(move |conn| {
        sender.send(conn.read_request().unwrap().body).unwrap();
        conn.respond("");
    });
    export_span(&server, create_adapter()).unwrap();
    let export = ExportTraceServiceRequest::decode(&*bodies.recv().unwrap()).unwrap();
    assert_eq!(export.resource_spans[0].scope_spans[0].spans[0].name, "checkout");
    assert_eq!(server.requests()[0].header("content-type"), Some("application/x-protobuf"));
    assert_sent_no_client_headers(&server);
}

#[test]
fn the_exporter_retries_a_timeout_and_a_close() {
    for stays_open in [true, false] {
        let server = start_server_that_fails_once(stays_open);
        export_span(&server, create_adapter().timeout(SHORT_TIMEOUT)).unwrap();
        assert!(server.accepted() >= 2);
    }
}

#[test]
fn the_exporter_sees_each_status_and_retries_only_what_it_should() {
    let too_large = format!("HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n", 5 << 20);
    for (reply, is_retried) in [
        (b"HTTP/1.1 503 Unavailable\r\nContent-Length: 0\r\n\r\n".to_vec(), true),
        (b"HTTP/1.1 400 Bad Request\r\nContent-Length: 0\r\n\r\n".to_vec(), false),
        (REDIRECT.into(), false),
        ([too_large.into(), payload(5 << 20)].concat(), false),
    ] {
        let server = Server::replying(reply);
        export_span(&server, create_adapter()).unwrap_err();
        assert_eq!(server.requests().len() > 1, is_retried);
        assert!(server.targets().iter().all(|target| target == "/v1/traces"));
    }
}
