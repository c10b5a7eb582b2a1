//! The `traceparent` header, checked against the spans that the OpenTelemetry SDK exports.

use std::collections::HashMap;

use opentelemetry::propagation::TextMapPropagator;
use opentelemetry::trace::{SpanKind, Status, TraceContextExt, TracerProvider};
use opentelemetry_sdk::propagation::TraceContextPropagator;
use opentelemetry_sdk::trace::{InMemorySpanExporter, SdkTracerProvider};
use ringfetch::{Body, RequestOptions};
use tower::ServiceExt;
use tracing::{Span, info_span};
use tracing_opentelemetry::OpenTelemetrySpanExt;
use tracing_subscriber::filter::filter_fn;
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::registry::Registry;

use crate::redirects::redirecting;
use crate::support::*;

const TRACE_ID: &str = "0123456789abcdef0123456789abcdef";

/// Exports the spans whose target is not `disabled_target`.
fn install_sdk(disabled_target: &'static str) -> InMemorySpanExporter {
    let exporter = InMemorySpanExporter::default();
    let provider = SdkTracerProvider::builder().with_simple_exporter(exporter.clone()).build();
    let subscriber = Registry::default()
        .with(tracing_opentelemetry::layer().with_tracer(provider.tracer("test")))
        .with(filter_fn(move |metadata| metadata.target() != disabled_target));
    tracing::subscriber::set_global_default(subscriber).unwrap();
    exporter
}

/// A server's span under a remote parent with these trace flags.
fn create_server_span(flags: &str) -> Span {
    let carrier = HashMap::from([
        ("traceparent".to_owned(), format!("00-{TRACE_ID}-00000000000000aa-{flags}")),
        ("tracestate".to_owned(), "vendor=1".to_owned()),
    ]);
    let span = info_span!("handle");
    span.set_parent(TraceContextPropagator::new().extract(&carrier)).unwrap();
    span
}

#[apply(e2e_both_protocols)]
fn every_hop_names_the_exported_client_span_as_its_parent_in_every_api() {
    let exporter = install_sdk("");
    for way in Way::ALL {
        let server = Server::start(redirecting);
        let client = way.client(builder().propagate_trace_context(true));
        let request = client.get(server.url("/302?/end"));
        client.send(request.header("traceparent", "old").header("tracestate", "old=1")).unwrap();
        wait_until(|| exporter.get_finished_spans().unwrap().len(), 1);
        let span = exporter.get_finished_spans().unwrap().remove(0);
        exporter.reset();

        assert_eq!((&*span.name, span.span_kind), ("GET", SpanKind::Client));
        assert_eq!(server.requests().len(), 2);
        for head in server.requests() {
            assert_eq!(head.header("tracestate"), None);
            let carrier: HashMap<_, _> = head.headers.into_iter().collect();
            let remote =
                TraceContextPropagator::new().extract(&carrier).span().span_context().clone();
            assert_eq!(remote.trace_id(), span.span_context.trace_id(), "{way:?}");
            assert_eq!(
                (remote.span_id(), remote.is_sampled()),
                (span.span_context.span_id(), true)
            );
        }
    }
}

#[apply(e2e_both_protocols)]
fn a_tower_request_continues_its_callers_trace_and_still_records_its_outcome() {
    let exporter = install_sdk("");
    let server = Server::replying("HTTP/1.1 503 Busy\r\nContent-Length: 0\r\n\r\n");
    let client = client(builder());
    let request = http::Request::get(server.url("/"));
    let request = request.extension(RequestOptions::new().propagate_trace_context(true));
    let call = Client::clone(&client).oneshot(request.body(Body::default()).unwrap());
    drop(create_server_span("01").in_scope(|| block_on(call)).unwrap());

    let [own, caller] = &exporter.get_finished_spans().unwrap()[..] else { panic!("not 2 spans") };
    assert_eq!(own.parent_span_id, caller.span_context.span_id());
    assert!(matches!(own.status, Status::Error { .. }), "{own:?}");
    let head = server.requests().remove(0);
    let expected = format!("00-{TRACE_ID}-{}-01", own.span_context.span_id());
    assert_eq!(head.header("traceparent"), Some(&*expected));
    assert_eq!(head.header("tracestate"), Some("vendor=1"));
}

#[apply(e2e)]
fn the_callers_span_and_its_sampling_decision_are_sent_if_the_clients_span_is_disabled() {
    install_sdk("ringfetch");
    let (server, first) = (Server::standard(), client(builder()));
    let client = first.derive().propagate_trace_context(true).build().unwrap();
    let span = create_server_span("00");
    span.in_scope(|| client.get(server.url("/")).send_blocking()).unwrap();
    let expected = format!("00-{TRACE_ID}-{}-00", span.context().span().span_context().span_id());
    assert_eq!(server.requests()[0].header("traceparent"), Some(&*expected));
}

#[apply(e2e)]
fn headers_are_left_alone_without_the_setting_or_without_opentelemetry() {
    let server = Server::standard();
    let [enabled, default] = [builder().propagate_trace_context(true), builder()].map(client);
    enabled.send(enabled.get(server.url("/")).header("traceparent", "own")).unwrap();
    install_sdk("");
    default.text(server.url("/"));
    enabled.send(enabled.get(server.url("/")).propagate_trace_context(false)).unwrap();
    let requests = server.requests();
    let sent: Vec<_> = requests.iter().map(|head| head.header("traceparent")).collect();
    assert_eq!(sent, [Some("own"), None, None]);
}
