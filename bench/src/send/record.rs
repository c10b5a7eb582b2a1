//! What happened in a transfer, as the variables of `--write-out`.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use http::header::{CONTENT_TYPE, REFERER};
use http::{HeaderMap, HeaderValue, Method, StatusCode, Version};
use ringfetch::{ConnectionInfo, Phase, StreamingResponse, Timings};

use super::exit::Exit;
use super::jobs::Job;
use super::redirects::Hop;
use crate::units::ratio;

pub(super) enum Value {
    Text(Option<String>),
    Integer(u64),
    /// Three digits as text, and a number in JSON.
    Status(u16),
    Seconds(Duration),
}

/// The time from the start of a hop to the end of each phase, summed over the hops.
#[derive(Default)]
struct PhaseEnds {
    name_lookup: Duration,
    connect: Duration,
    tls: Duration,
    pre_transfer: Duration,
    first_byte: Duration,
}

/// One attempt at a URL, with its redirects.
#[derive(Default)]
pub(super) struct Record {
    url: String,
    url_index: usize,
    pub(super) output_path: Option<PathBuf>,
    retry_count: usize,
    pub(super) failure: Option<(Exit, String)>,

    started: Option<Instant>,
    redirect_time: Duration,
    total_time: Duration,
    phase_ends: PhaseEnds,
    pub(super) redirect_count: usize,
    connect_count: u64,
    head_bytes: u64,
    request_bytes: u64,

    // The rest describes the last hop.
    effective_url: Option<String>,
    method: Method,
    referer: Option<String>,
    peer: Option<SocketAddr>,
    response: Option<(StatusCode, Version)>,
    pub(super) headers: HeaderMap,
    pub(super) redirect_url: Option<String>,
    upload_bytes: u64,
    pub(super) download_bytes: u64,
}

impl Record {
    pub(super) fn new(job: &Job) -> Self {
        Self { url: job.url.clone(), url_index: job.url_index, ..Self::default() }
    }

    /// Forgets the attempt, before a retry.
    pub(super) fn restart(&mut self, job: &Job) {
        let (output_path, retry_count) = (self.output_path.take(), self.retry_count + 1);
        *self = Self { output_path, retry_count, ..Self::new(job) };
    }

    /// Returns the time that earlier hops have taken.
    pub(super) fn start_hop(&mut self, hop: &Hop) -> Duration {
        self.redirect_time = self.started.map(|started| started.elapsed()).unwrap_or_default();
        self.started.get_or_insert_with(Instant::now);
        let fragment = hop.request.url().fragment().map(|fragment| format!("#{fragment}"));
        self.effective_url = Some(hop.format_url() + &fragment.unwrap_or_default());
        self.method = hop.request.method().clone();
        self.referer = hop.request.headers().get(REFERER).map(decode_header_value);
        (self.redirect_url, self.upload_bytes) = (None, 0);
        self.redirect_time
    }

    pub(super) fn add_request(&mut self, head: &[u8], body_length: u64) {
        self.upload_bytes = body_length;
        self.request_bytes += head.len() as u64 + body_length;
    }

    pub(super) fn add_result(&mut self, result: &ringfetch::Result<StreamingResponse>) {
        match result {
            Ok(response) => {
                self.add_connection(response.connection(), response.remote_addr());
                self.add_timings(response.timings(), response.connection(), Phase::Body);
                self.response = Some((response.status(), response.version()));
                self.headers = response.headers().clone();
                self.head_bytes += response.raw_head().len() as u64;
            }
            Err(error) => {
                let peer = error.endpoint().filter(|_| error.phase() > Phase::Connect);
                self.add_connection(error.connection(), peer);
                self.add_timings(error.timings(), error.connection(), error.phase());
            }
        }
    }

    pub(super) fn finish(&mut self, failure: Option<(Exit, String)>) {
        self.total_time = self.started.map(|started| started.elapsed()).unwrap_or_default();
        self.failure = failure;
    }

    fn add_connection(&mut self, connection: Option<ConnectionInfo>, peer: Option<SocketAddr>) {
        self.connect_count += u64::from(connection.is_some_and(|info| info.request_count == 1));
        self.peer = peer;
    }

    /// As in curl, a phase that did not end, or did not occur, has the time 0.
    fn add_timings(
        &mut self,
        timings: Option<&Timings>,
        connection: Option<ConnectionInfo>,
        reached: Phase,
    ) {
        let Some(timings) = timings else { return };
        let (ends, is_new) = (&mut self.phase_ends, !timings.reused);
        let has_tls = connection.is_some_and(|info| info.tls.is_some());
        let mut elapsed = timings.queue;
        for (end, duration, phase, has_occurred) in [
            (&mut ends.name_lookup, timings.dns, Phase::Dns, true),
            (&mut ends.connect, timings.connect, Phase::Connect, is_new),
            (&mut ends.tls, timings.tls, Phase::Tls, is_new && has_tls),
            (&mut ends.pre_transfer, Duration::ZERO, Phase::Tls, true),
            (&mut ends.first_byte, timings.write + timings.first_byte, Phase::FirstByte, true),
        ] {
            elapsed += duration;
            if has_occurred && reached > phase {
                *end += elapsed;
            }
        }
    }

    /// Every variable, in alphabetical order.
    pub(super) fn list_variables(&self) -> Vec<(&'static str, Value)> {
        use Value::{Integer, Seconds, Status, Text};
        let status = self.response.map_or(0, |(status, _)| status.as_u16());
        let version = match self.response {
            None => "0",
            Some((_, Version::HTTP_2)) => "2",
            Some((_, Version::HTTP_10)) => "1",
            Some(_) => "1.1",
        };
        let (exit, message) = self.failure.clone().unzip();
        let get_speed = |bytes| Integer(ratio(bytes as f64, self.total_time.as_secs_f64()) as u64);
        let scheme = self.effective_url.as_deref().and_then(|url| url.split(':').next());
        let output_name = self.output_path.as_ref().map(|path| path.display().to_string());
        let peer_ip = self.peer.map(|peer| peer.ip().to_string()).unwrap_or_default();
        vec![
            ("content_type", Text(self.headers.get(CONTENT_TYPE).map(decode_header_value))),
            ("errormsg", Text(message)),
            ("exitcode", Integer(exit.map_or(0, |exit| exit as u64))),
            ("filename_effective", Text(output_name)),
            ("http_code", Status(status)),
            ("http_version", Text(Some(version.into()))),
            ("method", Text(Some(self.method.to_string()))),
            ("num_connects", Integer(self.connect_count)),
            ("num_headers", Integer(self.headers.len() as u64)),
            ("num_redirects", Integer(self.redirect_count as u64)),
            ("num_retries", Integer(self.retry_count as u64)),
            ("redirect_url", Text(self.redirect_url.clone())),
            ("referer", Text(self.referer.clone())),
            ("remote_ip", Text(Some(peer_ip))),
            ("remote_port", Integer(self.peer.map_or(0, |peer| peer.port().into()))),
            ("response_code", Status(status)),
            ("scheme", Text(scheme.map(str::to_uppercase))),
            ("size_download", Integer(self.download_bytes)),
            ("size_header", Integer(self.head_bytes)),
            ("size_request", Integer(self.request_bytes)),
            ("size_upload", Integer(self.upload_bytes)),
            ("speed_download", get_speed(self.download_bytes)),
            ("speed_upload", get_speed(self.upload_bytes)),
            ("time_appconnect", Seconds(self.phase_ends.tls)),
            ("time_connect", Seconds(self.phase_ends.connect)),
            ("time_namelookup", Seconds(self.phase_ends.name_lookup)),
            ("time_pretransfer", Seconds(self.phase_ends.pre_transfer)),
            ("time_redirect", Seconds(self.redirect_time)),
            ("time_starttransfer", Seconds(self.phase_ends.first_byte)),
            ("time_total", Seconds(self.total_time)),
            ("url", Text(Some(self.url.clone()))),
            ("url_effective", Text(self.effective_url.clone().or_else(|| Some(self.url.clone())))),
            ("urlnum", Integer(self.url_index as u64)),
        ]
    }
}

pub(super) fn decode_header_value(value: &HeaderValue) -> String {
    String::from_utf8_lossy(value.as_bytes()).into_owned()
}
