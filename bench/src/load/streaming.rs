//! Reads a response chunk by chunk for `--chunk-timings`, in memory that does not grow with it.

use std::time::Duration;

use http::StatusCode;
use ringfetch::{ConnectionInfo, Error, RequestBuilder, Timings};

use super::completion::Received;
use super::excerpt::MAX_EXCERPT_INPUT;
use super::workload::{CheckFailure, Checks};

/// Takes the times of one response. They are nanoseconds from the start of the run.
pub(super) trait ChunkObserver {
    fn read_clock(&self) -> u64;
    fn record_first_chunk(&self, arrival: u64);
    fn record_gap(&self, gap: u64);
}

pub(super) struct StreamedResponse<'a> {
    status: StatusCode,
    is_bad_status: bool,
    check_failure: Option<CheckFailure<'a>>,
    byte_count: u64,
    waited: Duration,
    timings: Timings,
    connection: Option<ConnectionInfo>,
    body_start: Vec<u8>,
}

#[derive(Default)]
struct ChunkTimes {
    first: Option<u64>,
    last: Option<u64>,
    longest_gap: u64,
}

/// A quick error page must not lower the times, so it gives no sample. A timeout must not hide a
/// slow chunk, so it gives the time that was waited for that chunk.
pub(super) async fn read_streamed<'a>(
    request: RequestBuilder,
    checks: &'a Checks,
    observer: &impl ChunkObserver,
) -> Result<StreamedResponse<'a>, Error> {
    let mut times = ChunkTimes::default();
    let result = read_chunks(request, checks, observer, &mut times).await;
    if result.as_ref().is_err_and(Error::is_timeout) {
        let now = observer.read_clock();
        times.first.get_or_insert(now);
        let open_gap = times.last.map(|last| now - last).filter(|&gap| gap > times.longest_gap);
        open_gap.into_iter().for_each(|gap| observer.record_gap(gap));
    }
    let has_failed_check = result.as_ref().is_ok_and(|response| response.check_failure.is_some());
    if let Some(arrival) = times.first.filter(|_| !has_failed_check) {
        observer.record_first_chunk(arrival);
    }
    result
}

async fn read_chunks<'a>(
    request: RequestBuilder,
    checks: &'a Checks,
    observer: &impl ChunkObserver,
    times: &mut ChunkTimes,
) -> Result<StreamedResponse<'a>, Error> {
    let submitted = observer.read_clock();
    let mut response = request.timings(true).stream().await?;
    let head_arrival = observer.read_clock();
    let (status, mut timings) =
        (response.status(), response.timings().cloned().unwrap_or_default());
    let is_bad_status = checks.is_bad_status(status);
    let head_failure = checks.check_head(status, response.raw_head()).err();
    let (mut matcher, mut body_start) = (checks.create_body_matcher(), Vec::new());
    let mut byte_count = response.raw_head().len() as u64;
    while let Some(chunk) = response.chunk().await? {
        if !is_bad_status && head_failure.is_none() {
            times.record(observer);
        }
        byte_count += chunk.len() as u64;
        matcher.handle_chunk(&chunk);
        body_start
            .extend_from_slice(&chunk[..chunk.len().min(MAX_EXCERPT_INPUT - body_start.len())]);
    }
    let until_head = timings.write + timings.first_byte + timings.body;
    timings.body += Duration::from_nanos(observer.read_clock() - head_arrival);
    Ok(StreamedResponse {
        status,
        is_bad_status,
        check_failure: head_failure.or(matcher.finish().err()).filter(|_| !is_bad_status),
        byte_count,
        waited: Duration::from_nanos(head_arrival - submitted).saturating_sub(until_head),
        timings,
        connection: response.connection(),
        body_start,
    })
}

impl ChunkTimes {
    fn record(&mut self, observer: &impl ChunkObserver) {
        let now = observer.read_clock();
        self.first.get_or_insert(now);
        if let Some(previous) = self.last.replace(now) {
            self.longest_gap = self.longest_gap.max(now - previous);
            observer.record_gap(now - previous);
        }
    }
}

impl StreamedResponse<'_> {
    pub(super) fn as_received(&self) -> Received<'_> {
        Received {
            status: self.status,
            is_bad_status: self.is_bad_status,
            check_failure: self.check_failure,
            byte_count: self.byte_count,
            waited: self.waited,
            timings: Some(&self.timings),
            connection: self.connection,
            body: &self.body_start,
        }
    }
}
