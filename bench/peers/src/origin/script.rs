//! The origin's answers, rendered once.

use std::io::Write;
use std::ops::RangeInclusive;

use anyhow::Result;
use bytes::Bytes;
use flate2::Compression;
use flate2::write::GzEncoder;

use super::http2;
use crate::plan::payload;
use crate::plan::workload::{Feature, Workload};

pub const USUAL_HEADERS: [(&str, &str); 5] = [
    ("date", "Thu, 01 Jan 2026 00:00:00 GMT"),
    ("server", "origin"),
    ("content-type", "application/json"),
    ("cache-control", "no-store"),
    ("x-request-id", "5f0c1b7e9a3d4c28"),
];

/// The bytes of a multipart form besides its file, which depend on the client's boundary.
const FORM_OVERHEAD: RangeInclusive<usize> = 200..=1000;

pub struct Script {
    pub workload: Workload,
    /// For each body size, the packets of the response.
    pub responses: Vec<Vec<Bytes>>,
    /// The lengths that a request's body may have.
    pub upload_lengths: RangeInclusive<usize>,
    cookie_length: usize,
    pub http2_response: http2::Response,
}

impl Script {
    pub fn new(workload: Workload) -> Result<Script> {
        let responses = workload.sizes().into_iter().map(|size| response(&workload, size));
        let responses = responses.collect::<Result<_>>()?;
        let (upload, http2_response) =
            (payload::upload(&workload).len(), http2::Response::new(&workload)?);
        let overhead = if workload.feature == Feature::Multipart { FORM_OVERHEAD } else { 0..=0 };
        let upload_lengths = upload + overhead.start()..=upload + overhead.end();
        let cookie_length = workload.cookie + payload::list_cookies(&workload).join("; ").len();
        Ok(Script { workload, responses, upload_lengths, cookie_length, http2_response })
    }

    /// The index of the response to `request` and the length of the request's body, unless the request
    /// differs from the workload.
    pub fn choose(&self, request: &httparse::Request<'_, '_>) -> Option<(usize, usize)> {
        let header = |name: &str| {
            let found = request.headers.iter().find(|field| field.name.eq_ignore_ascii_case(name));
            found.map(|field| field.value)
        };
        let target = request.path?;
        let path = match self.workload.feature {
            Feature::Proxy => target.strip_prefix("http://")?.split_once('/')?.1,
            _ => target.strip_prefix('/')?,
        };
        let length = match header("content-length") {
            Some(digits) => str::from_utf8(digits).ok()?.parse().ok()?,
            None => 0,
        };
        if self.workload.feature == Feature::Templates {
            return Some((0, length));
        }
        let index = path.get(..1)?.parse().ok()?;
        let is_whole = self.upload_lengths.contains(&length)
            && path.len() > self.workload.query / 8 * 8
            && request.headers.len() > self.workload.request_headers
            && header("cookie").map_or(0, <[u8]>::len) == self.cookie_length;
        (is_whole && index < self.responses.len()).then_some((index, length))
    }
}

fn response(workload: &Workload, size: usize) -> Result<Vec<Bytes>> {
    let mut body = payload::body(workload, size);
    let connection = if workload.close { "close" } else { "keep-alive" };
    let mut headers = vec![format!("connection: {connection}")];
    if workload.feature == Feature::Gzip {
        let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
        encoder.write_all(&body)?;
        body = encoder.finish()?;
        headers.push("content-encoding: gzip".to_owned());
    }
    if let Some(chunk_size) = body.len().checked_div(workload.chunks) {
        body = chunked(&body, chunk_size)?;
        headers.push("transfer-encoding: chunked".to_owned());
    } else {
        headers.push(format!("content-length: {}", body.len()));
    }
    let fillers = (0..).map(payload::filler_header).map(|(name, value)| format!("{name}: {value}"));
    let others =
        USUAL_HEADERS.map(|(name, value)| format!("{name}: {value}")).into_iter().chain(fillers);
    headers.extend(others.take(workload.response_headers - headers.len()));

    let cookies = payload::list_cookies(workload).into_iter().step_by(5);
    headers.extend(
        cookies.map(|cookie| format!("set-cookie: {}", payload::build_set_cookie(&cookie))),
    );

    let head = format!("HTTP/1.1 200 OK\r\n{}\r\n\r\n", headers.join("\r\n"));
    let mut rest = Bytes::from([head.as_bytes(), &body].concat());
    let piece = head.len() / workload.packets;
    let mut packets: Vec<Bytes> = (1..workload.packets).map(|_| rest.split_to(piece)).collect();
    packets.push(rest);
    Ok(packets)
}

fn chunked(body: &[u8], chunk_size: usize) -> Result<Vec<u8>> {
    let mut framed = Vec::new();
    for chunk in body.chunks(chunk_size).chain([&[][..]]) {
        write!(framed, "{:x}\r\n", chunk.len())?;
        framed.extend_from_slice(chunk);
        framed.extend_from_slice(b"\r\n");
    }
    Ok(framed)
}
