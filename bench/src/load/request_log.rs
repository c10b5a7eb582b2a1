//! `--request-log`: one JSON line for each request that was started.
//!
//! Shards pass batches to a writer thread through a bounded queue. When it is full they drop the
//! batch, since waiting for the file would change the measurement.

use std::fs::File;
use std::io::{self, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::time::{Duration, SystemTime};

use ringfetch::redact::redact_url;
use serde::Serialize;

use super::workload::RequestInfo;
use crate::report::{Outcome, RequestLogCounts};

const BATCH_SIZE: usize = 512;
const MAX_QUEUED_BATCHES: usize = 256;
/// `PIPE_BUF`. A write of this size to a pipe is atomic, so its lines are all written or all missing.
const MAX_WRITE_SIZE: usize = 4096;
/// How long the report waits for queued lines after the run.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(5);

/// Times are nanoseconds, and `due` is from the start of the run.
pub(super) struct LogEntry {
    pub(super) info: RequestInfo,
    pub(super) path: String,
    pub(super) outcome: Outcome,
    pub(super) due: u64,
    pub(super) latency: u64,
    pub(super) details: LogDetails,
}

/// What an unfinished request lacks.
#[derive(Default, Serialize)]
pub(super) struct LogDetails {
    pub(super) service_us: Option<u64>,
    pub(super) status: Option<u16>,
    pub(super) bytes: Option<u64>,
    pub(super) connection: Option<u64>,
    /// The kind of error, or the check that failed.
    pub(super) error: Option<String>,
}

#[derive(Serialize)]
struct Line<'a> {
    start_unix_us: u64,
    run: usize,
    target: &'a str,
    path: &'a str,
    seq: Option<u64>,
    outcome: &'static str,
    latency_us: u64,
    #[serde(flatten)]
    details: &'a LogDetails,
}

struct Batch {
    run: LoggedRun,
    entries: Vec<LogEntry>,
}

#[derive(Clone, Copy)]
struct LoggedRun {
    /// The repetition or the step of a sweep, from 1.
    number: usize,
    started_unix_us: u64,
}

#[derive(Default)]
struct LineCounters {
    submitted: AtomicU64,
    written: AtomicU64,
}

pub(super) struct RequestLog {
    sender: SyncSender<Batch>,
    counters: Arc<LineCounters>,
    writer_result: Receiver<io::Result<()>>,
    run_count: usize,
}

/// One shard's end of the log, for one run.
pub(super) struct LogSink {
    sender: SyncSender<Batch>,
    counters: Arc<LineCounters>,
    batch: Batch,
}

impl RequestLog {
    pub(super) fn start(file: File, names: Vec<String>) -> io::Result<Self> {
        let (sender, batches) = mpsc::sync_channel(MAX_QUEUED_BATCHES);
        let (result_sender, writer_result) = mpsc::channel();
        let counters = Arc::<LineCounters>::default();
        let mut writer =
            Writer { file, names, counters: counters.clone(), buffer: Vec::new(), line_count: 0 };
        std::thread::Builder::new().name("request-log".to_owned()).spawn(move || {
            result_sender.send(batches.iter().try_for_each(|batch| writer.write_batch(&batch)))
        })?;
        Ok(Self { sender, counters, writer_result, run_count: 0 })
    }

    /// Returns a sink for each shard of the next run.
    pub(super) fn create_sinks(&mut self, started: SystemTime, shard_count: usize) -> Vec<LogSink> {
        self.run_count += 1;
        let since_epoch = started.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
        let run =
            LoggedRun { number: self.run_count, started_unix_us: since_epoch.as_micros() as u64 };
        let create_sink = |_| LogSink {
            sender: self.sender.clone(),
            counters: self.counters.clone(),
            batch: Batch { run, entries: Vec::new() },
        };
        (0..shard_count).map(create_sink).collect()
    }

    /// Also returns the error that stopped the writer. A reader that has left is no error.
    pub(super) fn finish(self) -> (RequestLogCounts, Option<io::Error>) {
        drop(self.sender);
        let error = self.writer_result.recv_timeout(DRAIN_TIMEOUT).ok().and_then(Result::err);
        let written_lines = self.counters.written.load(Ordering::Relaxed);
        let missing_lines = self.counters.submitted.load(Ordering::Relaxed) - written_lines;
        let counts = RequestLogCounts { written_lines, missing_lines };
        (counts, error.filter(|error| error.kind() != io::ErrorKind::BrokenPipe))
    }
}

impl LogSink {
    pub(super) fn push(&mut self, entry: LogEntry) {
        self.batch.entries.push(entry);
        if self.batch.entries.len() == BATCH_SIZE {
            self.flush();
        }
    }

    pub(super) fn flush(&mut self) {
        let count = self.batch.entries.len();
        if count > 0 {
            self.counters.submitted.fetch_add(count as u64, Ordering::Relaxed);
            let entries = std::mem::replace(&mut self.batch.entries, Vec::with_capacity(count));
            // A batch that is refused is never counted as written, which makes it missing.
            let _ = self.sender.try_send(Batch { run: self.batch.run, entries });
        }
    }
}

struct Writer {
    file: File,
    names: Vec<String>,
    counters: Arc<LineCounters>,
    buffer: Vec<u8>,
    /// The complete lines in `buffer`.
    line_count: u64,
}

impl Writer {
    fn write_batch(&mut self, Batch { run, entries }: &Batch) -> io::Result<()> {
        for LogEntry { info, path, outcome, due, latency, details } in entries {
            let line = Line {
                start_unix_us: run.started_unix_us + due / 1000,
                run: run.number,
                target: &self.names[info.name_index],
                path: &redact_url(path),
                seq: info.seq,
                outcome: outcome.name(),
                latency_us: latency / 1000,
                details,
            };
            let previous_length = self.buffer.len();
            serde_json::to_writer(&mut self.buffer, &line)?;
            self.buffer.push(b'\n');
            if self.buffer.len() > MAX_WRITE_SIZE {
                self.write_lines(previous_length)?;
            }
            self.line_count += 1;
        }
        self.write_lines(self.buffer.len())
    }

    /// Writes the `line_count` lines in the first `length` bytes of the buffer.
    fn write_lines(&mut self, length: usize) -> io::Result<()> {
        self.file.write_all(&self.buffer[..length])?;
        self.buffer.drain(..length);
        self.counters.written.fetch_add(std::mem::take(&mut self.line_count), Ordering::Relaxed);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::io::Read;
    use std::os::fd::OwnedFd;

    use super::*;

    #[test]
    fn a_blocked_file_never_blocks_a_shard_and_each_dropped_line_is_counted() {
        let (mut reader, writer) = io::pipe().unwrap();
        let mut log =
            RequestLog::start(OwnedFd::from(writer).into(), vec!["a".to_owned()]).unwrap();
        let mut sink = log.create_sinks(SystemTime::now(), 1).remove(0);
        let entry_count = 4 * MAX_QUEUED_BATCHES as u64;
        for due in 0..entry_count {
            let info = RequestInfo::default();
            let (path, details) = ("/a".repeat(200), LogDetails::default());
            sink.push(LogEntry { info, path, outcome: Outcome::Ok, due, latency: 1, details });
            sink.flush();
        }
        drop(sink);
        let reading = std::thread::spawn(move || {
            let mut text = String::new();
            reader.read_to_string(&mut text).map(|_| text.lines().count() as u64)
        });
        let (counts, error) = log.finish();
        assert!(counts.missing_lines > 0 && error.is_none());
        assert_eq!(counts.written_lines, reading.join().unwrap().unwrap());
        assert_eq!(counts.written_lines + counts.missing_lines, entry_count);
    }
}
