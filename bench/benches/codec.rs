//! Encoding a request and decoding responses.

use std::hint::black_box;

use criterion::{Criterion, Throughput};
use http::{HeaderMap, Method};
use ringfetch_http1::{BodyFraming, Decoder, Event, RequestHead, header_map};

const HEAD: &str = "HTTP/1.1 200 OK\r\nserver: origin\r\ndate: Mon, 04 Jan 2027 12:00:00 GMT\r\n\
    content-type: text/plain\r\ncache-control: no-store\r\netag: \"5f3a\"\r\nvary: accept\r\n";

fn main() {
    let mut criterion = Criterion::default().configure_from_args();
    encode(&mut criterion);
    decode(&mut criterion);
    criterion.final_summary();
}

fn encode(criterion: &mut Criterion) {
    let head = RequestHead {
        method: &Method::GET,
        target: "/items/42?fields=name",
        authority: "127.0.0.1:8080",
        headers: &HeaderMap::new(),
        defaults: &[],
        framing: BodyFraming::None,
    };
    let mut out = Vec::new();
    criterion.bench_function("encode", |bencher| {
        bencher.iter(|| {
            out.clear();
            black_box(&head).encode(&mut out).unwrap();
        });
    });
}

fn decode(criterion: &mut Criterion) {
    let sized_head = format!("{HEAD}content-length: 128\r\n\r\n");
    let sized = format!("{sized_head}{}", "x".repeat(128));
    let chunks = "8\r\nxxxxxxxx\r\n".repeat(1000);
    let chunked = format!("{HEAD}transfer-encoding: chunked\r\n\r\n{chunks}0\r\n\r\n");

    let mut group = criterion.benchmark_group("decode");
    for (name, response) in [("128 bytes", sized), ("1000 chunks", chunked)] {
        group.throughput(Throughput::Bytes(response.len() as u64));
        group.bench_function(name, |bencher| bencher.iter(|| body_length(response.as_bytes())));
    }
    group.finish();
    criterion.bench_function("header map", |bencher| {
        bencher.iter(|| header_map(black_box(sized_head.as_bytes())));
    });
}

fn body_length(response: &[u8]) -> usize {
    let (mut decoder, mut input, mut length) = (Decoder::new(&Method::GET), black_box(response), 0);
    loop {
        let (used, event) = decoder.decode(input).unwrap();
        match event {
            Event::Data(data) => length += data.len(),
            Event::End(_) => return length,
            Event::NeedMore => panic!("the response is incomplete"),
            Event::Interim(_) | Event::Head(_) => {}
        }
        input = &input[used..];
    }
}
