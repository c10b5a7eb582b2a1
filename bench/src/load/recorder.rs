//! A shard's own counters of the run, and the summary of each second that it hands to the main thread.

use std::fmt::Write;
use std::sync::mpsc::Sender;

use ringfetch::{Error, Timings};

use super::breakdown::{Breakdown, Sample};
use super::completion::{Completion, Moments};
use super::request_log::{LogDetails, LogEntry, LogSink};
use super::workload::{CheckFailure, RequestInfo};
use crate::report::{
    Counters, Counts, DIAL_PHASES, Distribution, Errors, FailureExample, Latencies, Outcome,
    PHASES, Phase, Status,
};
use crate::units::nanoseconds;

pub(super) const SECOND: u64 = 1_000_000_000;

pub(super) enum Message {
    /// One of a shard's seconds. The last comes with the totals of the shard's whole run.
    Second { shard: usize, second: u32, summary: Box<Summary>, totals: Option<Box<Totals>> },
    /// Why the run cannot go on.
    GiveUp(String),
}

pub(super) struct Totals {
    pub(super) counters: Counters,
    pub(super) breakdown: Breakdown,
}

/// What ended within one second. Its histograms are coarse, since a fine one takes over 100 KiB.
pub(super) struct Summary {
    pub(super) requests: Counts,
    pub(super) latencies: Latencies,
}

impl Default for Summary {
    fn default() -> Self {
        Self { requests: Counts::default(), latencies: Latencies::new_coarse() }
    }
}

pub(super) struct Recorder {
    shard: usize,
    second: u32,
    summary: Summary,
    /// Its `requests` take in the summary's at the end of each second.
    totals: Box<Totals>,
    log: Option<LogSink>,
    /// Reused, so that a failed check does not allocate.
    check_text: String,
    collector: Sender<Message>,
}

impl Recorder {
    pub(super) fn new(
        shard: usize,
        breakdown: Breakdown,
        log: Option<LogSink>,
        collector: Sender<Message>,
    ) -> Self {
        let totals = Box::new(Totals { counters: Counters::default(), breakdown });
        let (summary, check_text) = Default::default();
        Self { shard, second: 0, summary, totals, log, check_text, collector }
    }

    pub(super) fn has_log(&self) -> bool {
        self.log.is_some()
    }

    /// Hands over every second that is past.
    #[inline]
    pub(super) fn roll(&mut self, now: u64) {
        while now >= (u64::from(self.second) + 1) * SECOND {
            let summary = self.take_summary();
            self.send(Message::Second {
                shard: self.shard,
                second: self.second,
                summary,
                totals: None,
            });
            self.second += 1;
        }
    }

    /// `path` is the request's path and query if there is a log.
    #[inline]
    pub(super) fn record_completion(&mut self, completion: &Completion<'_>, path: Option<String>) {
        let Completion { info, moments, result } = completion;
        self.roll(moments.ended);
        let outcome = completion.get_outcome();
        let status = result.as_ref().ok().map(|received| Status(received.status.as_u16()));
        let (due, latency) = (moments.due, moments.latency());
        self.record(Sample {
            outcome,
            status,
            name_index: Some(info.name_index),
            due,
            latency,
            count: 1,
        });
        let counters = &mut self.totals.counters;
        match completion.get_service_time() {
            Some(time) if outcome == Outcome::Ok => counters.ok_service_us.record(time, 1),
            Some(time) => counters.failed_service_us.record(time, 1),
            None => {}
        }
        match result {
            Ok(received) => {
                *counters.statuses.entry(Status(received.status.as_u16())).or_default() += 1;
                counters.bytes_received += received.byte_count;
                if let Some(timings) = received.timings {
                    record_phases(&mut counters.phases_us, timings, outcome == Outcome::Ok);
                }
            }
            Err(error) => record_error(counters, error, *moments),
        }
        if let Some((log, path)) = self.log.as_mut().zip(path) {
            let details = create_log_details(completion);
            log.push(LogEntry { info: *info, path, outcome, due, latency, details });
        }
    }

    /// `create_example` is called only while the sample of failures has capacity.
    pub(super) fn record_check_failure(
        &mut self,
        target_name: &str,
        failure: CheckFailure<'_>,
        create_example: impl FnOnce() -> Option<FailureExample>,
    ) {
        self.check_text.clear();
        write!(self.check_text, "{failure}").expect("a String accepts any text");
        let examples = std::iter::once_with(create_example).flatten();
        self.totals.counters.check_failures.record(target_name, &self.check_text, 1, examples);
    }

    /// Requests that were never started count at the time that they had waited.
    pub(super) fn record_unsent(&mut self, due: u64, waited: u64, count: u64) {
        let outcome = Outcome::Unfinished;
        self.record(Sample {
            outcome,
            status: None,
            name_index: None,
            due,
            latency: waited,
            count,
        });
        self.backlogged(count);
    }

    /// A request that was in flight at the end counts at the time that it had taken so far.
    pub(super) fn record_cut_off(
        &mut self,
        info: RequestInfo,
        path: Option<String>,
        due: u64,
        now: u64,
    ) {
        let (outcome, latency) = (Outcome::Unfinished, now - due);
        self.record(Sample {
            outcome,
            status: None,
            name_index: Some(info.name_index),
            due,
            latency,
            count: 1,
        });
        if let Some(log) = &mut self.log {
            let (path, details) = (path.unwrap_or_default(), LogDetails::default());
            log.push(LogEntry { info, path, outcome, due, latency, details });
        }
    }

    pub(super) fn record_first_chunk(&mut self, time: u64) {
        self.totals.counters.first_chunk_us.record(time, 1);
    }

    pub(super) fn record_chunk_gap(&mut self, gap: u64) {
        self.totals.counters.chunk_gap_us.record(gap, 1);
    }

    pub(super) fn lag(&mut self, lag: u64) {
        self.totals.counters.lag_us.record(lag, 1);
    }

    pub(super) fn backlogged(&mut self, count: u64) {
        self.totals.counters.backlogged += count;
    }

    pub(super) fn give_up(&self, why: String) {
        self.send(Message::GiveUp(why));
    }

    pub(super) fn finish(mut self) {
        let summary = self.take_summary();
        let Self { shard, second, totals, collector, .. } = self;
        let _ = collector.send(Message::Second { shard, second, summary, totals: Some(totals) });
    }

    #[inline]
    fn record(&mut self, sample: Sample) {
        let Sample { outcome, latency, count, .. } = sample;
        self.summary.requests.record(outcome, count);
        self.summary.latencies.record(outcome, latency, count);
        self.totals.counters.latencies.record(outcome, latency, count);
        self.totals.breakdown.record(sample);
    }

    /// Ends the current second.
    #[cold]
    fn take_summary(&mut self) -> Box<Summary> {
        self.totals.counters.requests.add(&self.summary.requests);
        self.log.iter_mut().for_each(LogSink::flush);
        Box::new(std::mem::take(&mut self.summary))
    }

    fn send(&self, message: Message) {
        // The collector leaves early only when it has given up on the run.
        let _ = self.collector.send(message);
    }
}

fn create_log_details(completion: &Completion<'_>) -> LogDetails {
    let received = completion.result.as_ref().ok();
    LogDetails {
        service_us: completion.get_service_time().map(|time| time / 1000),
        status: received.map(|received| received.status.as_u16()),
        bytes: received.map(|received| received.byte_count),
        connection: completion.get_connection().map(|connection| connection.id),
        error: match &completion.result {
            Ok(received) => received.check_failure.map(|failure| failure.to_string()),
            Err(error) => Some(error.kind().as_str().to_owned()),
        },
    }
}

#[cold]
fn record_error(counters: &mut Counters, error: &Error, moments: Moments) {
    let kind = error.kind().as_str();
    if let Some(errors) = counters.errors.get_mut(kind) {
        errors.count += 1;
    } else {
        counters.errors.insert(kind.to_owned(), Errors { count: 1, example: error.to_string() });
    }
    // Without this sample, a phase that never ends would pass a condition on it.
    if let Some(timings) = error.timings().filter(|_| error.is_timeout())
        && let Some(index) = PHASES.iter().position(|&name| name == error.phase().as_str())
    {
        let earlier: u64 = list_phase_times(timings)[..index].iter().sum();
        let elapsed = (moments.ended - moments.submitted).saturating_sub(earlier);
        initialize_phases(&mut counters.phases_us)[index].times.record(elapsed, 1);
    }
}

/// Records the dial phases for each dial that was waited for, and the others for each success.
fn record_phases(phases: &mut Vec<Phase>, timings: &Timings, is_ok: bool) {
    for (phase, time) in initialize_phases(phases).iter_mut().zip(list_phase_times(timings)) {
        let is_dial_phase = DIAL_PHASES.contains(&phase.phase.as_str());
        let is_sample = if is_dial_phase { !timings.reused } else { is_ok };
        if is_sample {
            phase.times.record(time, 1);
        }
    }
}

fn initialize_phases(phases: &mut Vec<Phase>) -> &mut [Phase] {
    if phases.is_empty() {
        phases.extend(
            PHASES.map(|name| Phase { phase: name.to_owned(), times: Distribution::default() }),
        );
    }
    phases
}

/// In nanoseconds, in the order of [`PHASES`].
fn list_phase_times(timings: &Timings) -> [u64; 7] {
    let Timings { queue, dns, connect, tls, write, first_byte, body, .. } = *timings;
    [queue, dns, connect, tls, write, first_byte, body].map(nanoseconds)
}
