//! Every row: its workload, who runs it and what is expected.

use std::time::Duration;

use super::client::Client::{self, *};
use super::row::{Row, row};
use super::target::Bound::*;
use super::target::Metric::*;
use super::workload::{Contention, Feature, OriginKind, Pace, Workload};

/// Without this prefix, an nginx row's name is that of the same work on the spinning origin.
pub const NGINX_PREFIX: &str = "nginx-";

const KIB: usize = 1024;
const MIB: usize = KIB * KIB;
const MILLISECOND: Duration = Duration::from_millis(1);
const PLAIN: Workload = Workload::PLAIN;
const PEERS: &[Client] = &[Reqwest, Hyper, Apache];
const RUST_PEERS: &[Client] = &[Reqwest, Hyper];

pub fn rows() -> Vec<Row> {
    [
        main_rows(),
        latency_rows(),
        transfer_rows(),
        scale_rows(),
        shape_rows(),
        feature_rows(),
        list_service_rows(),
        list_http2_rows(),
        list_nginx_rows(),
        list_template_rows(),
        list_contention_rows(),
    ]
    .into_iter()
    .flatten()
    .collect()
}

fn main_rows() -> Vec<Row> {
    let every_way = |name, title, in_flight| {
        row(name, title, Workload { in_flight, ..PLAIN })
            .target(Load, Cpu, AtMost(1.04), &[Local])
            .target(Load, Cpu, AtMost(0.85), &[Wrk])
            .target(Load, PeakMemory, Below(1.0), &[Wrk])
            .with(&[Oha])
    };
    vec![
        every_way("get-64", "64 in flight", 64)
            .target(Load, Cpu, AtMost(0.55), &[Reqwest])
            .target(Load, Syscalls, Below(0.2), &[])
            .target(Local, Cpu, Times(2.3), &[Reqwest])
            .target(Local, Cpu, Times(1.75), &[Hyper])
            .target(Local, Cpu, Times(1.75), &[Apache])
            .target(Local, Cpu, AtMost(1.2), &[Floor])
            .target(Tokio, Cpu, Times(1.5), &[Reqwest])
            .target(Callback, Cpu, Times(1.2), &[Apache])
            .target(Epoll, Cpu, Times(1.7), &[Reqwest]),
        row("get-256", "256 in flight", Workload { in_flight: 256, ..PLAIN })
            .with(&[Local, Epoll, Tokio, Load, Reqwest, Hyper, Wrk, Floor]),
        every_way("get-1024", "1,024 in flight", 1024)
            .target(Local, Sockets, AtLeast(1024.0), &[])
            .target(Load, Sockets, AtLeast(1024.0), &[])
            .target(Local, Cpu, Times(2.8), &[Reqwest])
            .target(Local, Cpu, Times(2.1), &[Hyper])
            .target(Local, Cpu, Times(1.7), &[Apache])
            .target(Local, Cpu, AtMost(1.3), &[Floor])
            .target(Tokio, Cpu, Times(2.0), &[Reqwest])
            .target(Callback, Cpu, Times(1.4), &[Apache]),
        row("blocking", "16 threads that block", Workload { in_flight: 16, ..PLAIN }).target(
            Blocking,
            Cpu,
            Times(1.5),
            &[ReqwestBlocking],
        ),
        row("https", "HTTPS, 64 in flight", Workload { tls: true, ..PLAIN })
            .target(Local, Cpu, Times(1.8), &[Reqwest])
            .with(&[Tokio, Hyper, Apache]),
    ]
}

fn latency_rows() -> Vec<Row> {
    let one = Workload { in_flight: 1, ..PLAIN };
    let slow = Workload { delay: MILLISECOND, ..one };
    let steady = Workload { pace: Pace::Steady(20_000), in_flight: 1024, ..slow };
    vec![
        row("one", "One in flight", one)
            .target(Local, P50, Below(1.0), &[Hyper])
            .target(BusyPoll, P50, AtMost(0.45), &[Hyper])
            .target(Tokio, P50, AtMost(1.0), &[Reqwest])
            .with(&[Floor]),
        [Local, Tokio, Callback, Blocking].into_iter().fold(
            row("slow-origin", "One in flight, an origin that waits 1 ms; then idle", slow),
            |row, way| {
                // A ten-thousandth of a core stands for none.
                row.target(way, Rate, AtLeast(0.9), &[Wrk]).target(way, IdleCpu, Below(100.0), &[])
            },
        ),
        row("steady", "20,000 requests/s at a steady pace, an origin that waits 1 ms", steady)
            .target(Local, P99, AtMost(1.0), &[Hyper])
            .target(Local, Cpu, Below(1.0), &[Reqwest])
            .target(Tokio, Cpu, Below(1.0), &[Hyper]),
    ]
}

fn transfer_rows() -> Vec<Row> {
    let large = Workload { in_flight: 16, ..PLAIN };
    let transfers = [
        ("down-16k", "16 KiB down, 64 in flight", Workload { body: 16 * KIB, ..PLAIN }),
        ("down-1m", "1 MiB down, 16 in flight", Workload { body: MIB, ..large }),
        ("up-16k", "16 KiB up, 64 in flight", Workload { upload: 16 * KIB, ..PLAIN }),
        ("up-1m", "1 MiB up, 16 in flight", Workload { upload: MIB, ..large }),
        ("connect", "A new connection each time, 64 in flight", Workload { close: true, ..PLAIN }),
    ];
    let plain_and_tls = |(name, title, workload): (&str, &str, Workload)| {
        let secure = Workload { tls: true, ..workload };
        [row(name, title, workload), row(&format!("{name}-tls"), &format!("{title}, TLS"), secure)]
    };
    let ahead = |row: Row| {
        let Workload { body, upload, tls, .. } = row.workload;
        if body.max(upload) == MIB && !tls {
            return add_large_body_targets(row, PEERS);
        }
        row.target(Local, Cpu, Below(1.0), PEERS).with(&[Tokio])
    };
    transfers.into_iter().flat_map(plain_and_tls).map(ahead).collect()
}

fn add_large_body_targets(row: Row, peers: &'static [Client]) -> Row {
    row.target(Local, Cpu, Below(1.0), peers).target(Tokio, Cpu, Below(1.0), peers).target(
        Local,
        Cpu,
        AtMost(1.0),
        &[Epoll],
    )
}

fn scale_rows() -> Vec<Row> {
    let waiters = Workload { in_flight: 64 + 4096, connections: Some(64), ..PLAIN };
    let idle =
        Workload { pace: Pace::Fill, in_flight: 100, routes: 101, delay: 2 * MILLISECOND, ..PLAIN };
    let near_plain = |row: Row| row.target(Local, Cpu, AtMost(1.15), &[Baseline]).with(&[Tokio]);
    let build_endpoints_row =
        |name, title, in_flight: usize| {
            // 200 is the default `max_per_route`, and allows a connection to every endpoint.
            let connections = Some(in_flight.max(200));
            let baseline = Workload { endpoints: Some(1), in_flight, connections, ..PLAIN };
            Row { baseline, ..row(name, title, Workload { endpoints: Some(100), ..baseline }) }
                .target(Local, Cpu, AtMost(1.1), &[Baseline])
        };
    vec![
        build_endpoints_row("endpoints-64", "100 endpoints behind one name, 64 in flight", 64),
        build_endpoints_row(
            "endpoints-1024",
            "100 endpoints behind one name, 1,024 in flight",
            1024,
        )
        .target(Local, Endpoints, AtLeast(100.0), &[]),
        near_plain(row("waiters", "64 connections with 4,096 waiters", waiters)),
        near_plain(row("routes", "1,000 routes, 64 in flight", Workload { routes: 1000, ..PLAIN })),
        near_plain(row("shards", "Two shards, 64 in flight", Workload { shards: 2, ..PLAIN })),
        row("idle-connections", "10,000 idle connections", idle)
            .target(Local, ConnectionMemory, AtMost(2048.0), &[])
            .target(Local, ConnectionMemory, Below(0.5), &[Hyper])
            .with(&[Tokio]),
    ]
}

/// Each shape is a function of its size, so that `baseline` can run a tenth of it.
fn shape_rows() -> Vec<Row> {
    let shape = |name, title, size: usize, workload: fn(usize) -> Workload| {
        Row { baseline: workload(size / 10), ..row(name, title, workload(size)) }
            .target(Local, Cpu, Below(1.0), RUST_PEERS)
            .with(&[Baseline, Tokio])
    };
    let linear = |row: Row| row.target(Local, Cpu, AtMost(10.0), &[Baseline]);
    let headers = |count| Workload { request_headers: count, response_headers: count, ..PLAIN };
    let cookie = |cookie| Workload { cookie, ..PLAIN };
    let query = |query| Workload { query, ..PLAIN };
    let chunks = |chunks| Workload { chunks, body: 8 * chunks, ..PLAIN };
    let split = |packets| Workload { packets, in_flight: 16, delay: MILLISECOND / 2, ..PLAIN };
    let mixed = |body| Workload { body, mixed: true, ..PLAIN };
    let crowd = |in_flight| Workload { in_flight, ..PLAIN };
    vec![
        linear(shape("headers", "60 headers each way", 60, headers)),
        linear(shape("cookie", "A 4 KiB cookie", 4 * KIB, cookie)),
        linear(shape("long-url", "A 2 KiB URL given as text", 2 * KIB, query)),
        linear(shape("chunks", "4,000 chunks of 8 bytes", 4000, chunks)),
        linear(shape("split-head", "A head in 10 packets, 16 in flight", 10, split)),
        linear(shape("mixed", "Bodies from 16 bytes to 256 KiB", 256 * KIB, mixed)),
        shape("get-10000", "10,000 in flight", 10_000, crowd).target(
            Local,
            Sockets,
            AtLeast(10_000.0),
            &[],
        ),
    ]
}

fn feature_rows() -> Vec<Row> {
    let features: [(&str, &str, Feature, &[Client]); 6] = [
        ("stream", "A streamed download", Feature::Stream, &[Local, Tokio]),
        ("json", "JSON each way", Feature::Json, &[Local, Tokio]),
        ("gzip", "gzip", Feature::Gzip, &[Local, Tokio]),
        ("proxy", "Through a proxy", Feature::Proxy, &[Local, Tokio]),
        ("tower", "As a tower service", Feature::Tower, &[Tokio]),
        ("epoll", "The epoll driver", Feature::None, &[Epoll]),
    ];
    let sizes = [("small", "128 bytes", 128, 64), ("large", "1 MiB", MIB, 16)];
    let mut rows = Vec::new();
    for (name, title, feature, ways) in features {
        for (suffix, size, body, in_flight) in sizes {
            let workload = Workload { feature, body, in_flight, ..PLAIN };
            let title = format!("{title}, {size}, {in_flight} in flight");
            let is_transfer = body == MIB && matches!(name, "stream" | "proxy" | "tower");
            let (bound, peers) =
                if is_transfer { (Below(1.0), RUST_PEERS) } else { (AtMost(1.0), &[Reqwest][..]) };
            let row = row(&format!("{name}-{suffix}"), &title, workload);
            rows.push(ways.iter().fold(row, |row, &way| row.target(way, Cpu, bound, peers)));
        }
    }
    let uploads: [(&str, &str, Feature, &[Client]); 3] = [
        ("stream-up", "Streamed", Feature::StreamUpload, &[Local, Tokio]),
        ("proxy-up", "Through a proxy", Feature::Proxy, &[Local, Tokio]),
        ("tower-up", "As a tower service", Feature::Tower, &[Tokio]),
    ];
    for (name, title, feature, clients) in uploads {
        let workload = Workload { feature, upload: MIB, in_flight: 16, ..PLAIN };
        let row = row(name, &format!("{title}, 1 MiB up, 16 in flight"), workload);
        let add_target = |row: Row, &client| row.target(client, Cpu, Below(1.0), RUST_PEERS);
        rows.push(clients.iter().fold(row, add_target));
    }
    rows
}

fn list_service_rows() -> Vec<Row> {
    let large = Workload { in_flight: 16, ..PLAIN };
    let cookies = |stored_cookies| Workload { feature: Feature::Cookies, stored_cookies, ..PLAIN };
    let form = |upload, base| Workload { feature: Feature::Multipart, upload, ..base };
    let store = |body, base| Workload { feature: Feature::ObjectStore, body, ..base };
    let gateway = |body, base| Workload { feature: Feature::Gateway, body, ..base };
    let rows = [
        ("cookies-small", "A store with 1 cookie", cookies(1), 1.0),
        ("cookies-large", "A store with 50 cookies", cookies(50), 1.0),
        ("multipart-small", "A form with a file of 128 bytes", form(128, PLAIN), 1.0),
        ("multipart-large", "A form with a file of 1 MiB", form(MIB, large), 1.0),
        ("store-small", "object_store's get of 128 bytes", store(128, PLAIN), 1.0),
        ("store-large", "object_store's get of 1 MiB", store(MIB, large), 1.0),
        ("gateway-small", "The axum gateway, 128 bytes", gateway(128, PLAIN), 0.5),
        ("gateway-large", "The axum gateway, 1 MiB", gateway(MIB, large), 0.5),
    ];
    let build_row = |(name, title, workload, max_ratio): (&str, &str, Workload, f64)| {
        let title = format!("{title}, {} in flight", workload.in_flight);
        row(name, &title, workload).target(Tokio, Cpu, AtMost(max_ratio), &[Reqwest])
    };
    rows.map(build_row).into()
}

fn list_http2_rows() -> Vec<Row> {
    let plain = Workload { http2: true, ..PLAIN };
    let large = Workload { in_flight: 16, ..plain };
    let build_row = |(suffix, title, workload): (&str, &str, Workload)| {
        row(&format!("h2-{suffix}"), &format!("HTTP/2, {title}"), workload).with(&[Tokio])
    };
    let variants = [
        ("tls", "TLS, 64 in flight", Workload { tls: true, ..plain }),
        ("get-1024", "1,024 in flight", Workload { in_flight: 1024, ..plain }),
        ("huffman", "Huffman literals, 64 in flight", Workload { literal_headers: true, ..plain }),
    ];
    let transfers = [
        ("down-16k", "16 KiB down, 64 in flight", Workload { body: 16 * KIB, ..plain }),
        ("down-1m", "1 MiB down, 16 in flight", Workload { body: MIB, ..large }),
        ("up-16k", "16 KiB up, 64 in flight", Workload { upload: 16 * KIB, ..plain }),
        ("up-1m", "1 MiB up, 16 in flight", Workload { upload: MIB, ..large }),
        ("one", "one in flight", Workload { in_flight: 1, ..plain }),
    ];
    let grpc = Workload { feature: Feature::Grpc, upload: plain.body, ..plain };

    let mut rows = vec![
        build_row(("get-64", "64 in flight", plain))
            .target(Local, Cpu, Times(5.0), &[Hyper])
            .target(Local, Cpu, Times(7.0), &[Reqwest])
            .target(Tokio, Cpu, Times(4.0), &[Reqwest])
            .target(Callback, Cpu, Times(4.0), &[Reqwest])
            .target(Load, Cpu, Times(1.5), &[H2load])
            .with(&[Floor]),
    ];
    rows.extend(variants.map(|variant| {
        build_row(variant).target(Local, Cpu, Times(4.0), &[Reqwest]).with(&[Hyper])
    }));
    rows.extend(
        transfers.map(|transfer| build_row(transfer).target(Local, Cpu, Below(1.0), RUST_PEERS)),
    );
    let grpc_row = build_row(("grpc", "tonic's unary call, 64 in flight", grpc));
    rows.push(grpc_row.target(Tokio, Cpu, Below(1.0), &[Tonic]));
    rows
}

fn list_nginx_rows() -> Vec<Row> {
    let build_http1_row = |in_flight: usize| {
        let workload = Workload { in_flight, ..PLAIN };
        row(&format!("get-{in_flight}"), &format!("{in_flight} in flight"), workload)
            .target(Local, Cpu, Times(1.7), &[Hyper])
            .target(Local, Cpu, Times(2.3), &[Reqwest])
            .target(Load, Cpu, Times(1.3), &[Wrk])
            .with(&[Epoll, Tokio, Floor])
    };
    let large = Workload { body: MIB, in_flight: 16, ..PLAIN };
    let rows = [
        build_http1_row(64),
        build_http1_row(256),
        row("h2-get-64", "HTTP/2, 64 in flight", Workload { http2: true, ..PLAIN })
            .target(Local, Cpu, Times(2.5), &[Reqwest])
            .target(Load, Cpu, Below(1.0), &[H2load])
            .with(&[Tokio, Hyper]),
        add_large_body_targets(row("down-1m", "1 MiB down, 16 in flight", large), RUST_PEERS),
    ];
    rows.map(move_to_nginx).into()
}

fn list_template_rows() -> Vec<Row> {
    let workload = Workload { feature: Feature::Templates, ..PLAIN };
    let row = row("templates", "Five templated targets and a check, 64 in flight", workload)
        .target(LoadTemplates, Cpu, AtMost(1.1), &[Load])
        .target(LoadTemplates, Cpu, AtMost(0.5), &[WrkLua]);
    vec![row.clone(), move_to_nginx(row)]
}

/// The rows with CPU contention need an origin that sleeps, since it shares the client's two cores.
fn list_contention_rows() -> Vec<Row> {
    let steady = Workload { pace: Pace::Steady(1000), ..PLAIN };
    let bulk = Workload { contention: Contention::BulkDownloads(16), ..steady };
    let bulk_row = row("beside-bulk", "1,000 small requests/s, beside 16 downloads", bulk)
        .target(Local, P50, AtMost(1.0), &[Reqwest])
        .target(Tokio, P50, AtMost(1.0), &[Reqwest])
        .with(&[Epoll, Hyper]);
    let spinning = Workload { contention: Contention::SpinningThreads(3), ..steady };
    let spinning_row =
        row("busy-core", "1,000 requests/s, three spinning threads on the shard's core", spinning)
            .target(Local, P99, AtMost(2.0), &[Unpinned])
            .with(&[NamedCore]);
    let busy = Workload { contention: Contention::BusyTasks(2), ..steady };
    let service_row =
        row("busy-service", "1,000 requests/s from a tokio service with every core busy", busy)
            .target(Tokio, P99, AtMost(1.25), &[Reqwest])
            .with(&[Unpinned, OneShard]);
    let nice = Workload { worker_nice: 19, ..busy };
    let nice_row = row("busy-service-nice", "The same service, with its workers at nice 19", nice)
        .target(Tokio, P99, AtMost(1.25), &[Reqwest]);
    [bulk_row, spinning_row, service_row, nice_row].map(move_to_nginx).into()
}

fn move_to_nginx(row: Row) -> Row {
    Row {
        name: format!("{NGINX_PREFIX}{}", row.name),
        title: format!("nginx: {}", row.title),
        workload: Workload { origin: OriginKind::Nginx, ..row.workload },
        ..row
    }
}
