//! What the targets that load a workload share.

use std::assert_matches;

use http::{HeaderMap, Method};
use ringfetch_bench::fuzzing::{Request, build_requests};
use ringfetch_http1::{BodyFraming, RequestHead};

pub const BASE: &str = "http://base.test:81/start?query";

#[derive(Debug, PartialEq)]
pub struct Sent {
    pub name: String,
    pub method: Method,
    pub authority: String,
    pub target: String,
    pub headers: HeaderMap,
    pub body: Vec<u8>,
}

/// At least `min_count` requests of the workload. Each must encode as exactly one request.
pub fn load(
    arguments: &[&str],
    files: &[(&str, &[u8])],
    min_count: usize,
    shares_prototypes: bool,
) -> Result<Vec<Sent>, String> {
    let arguments = [&["--seed=1"], arguments].concat();
    let requests = build_requests(&arguments, files, min_count, shares_prototypes);
    let convert = |(name, request): (String, Request)| {
        assert_line_count(&request);
        Sent {
            name,
            method: request.method().clone(),
            authority: request.url().authority().to_owned(),
            target: request.target().to_owned(),
            headers: request.headers().clone(),
            body: request.body().as_bytes().unwrap().to_vec(),
        }
    };
    Ok(requests.map_err(|error| format!("{error:#}"))?.into_iter().map(convert).collect())
}

fn assert_line_count(request: &Request) {
    assert_matches!(request.url().scheme(), "http" | "https");
    let (method, target, authority) = (request.method(), request.target(), "host");
    let count_lines = |headers| {
        let framing = BodyFraming::Chunked;
        let mut wire = Vec::new();
        let head = RequestHead { method, target, authority, headers, defaults: &[], framing };
        head.encode(&mut wire).unwrap();
        wire.iter().filter(|byte| b"\r\n\0".contains(byte)).count() / 2
    };
    let written_once = ["host", "content-length", "transfer-encoding"];
    let own_headers = request.headers().iter();
    let own_count = own_headers.filter(|(name, _)| !written_once.contains(&name.as_str())).count();
    assert_eq!(
        (count_lines(&HeaderMap::new()), count_lines(request.headers())),
        (4, 4 + own_count)
    );
}
