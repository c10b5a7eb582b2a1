//! What became of a set of requests. The counters of shards, repetitions and hosts add up alike.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{CheckFailures, Distribution, Latencies};

/// The consecutive phases of a request, in the order of [`Counters::phases_us`].
pub(crate) const PHASES: [&str; 7] =
    ["queue", "dns", "connect", "tls", "write", "first_byte", "body"];
/// The phases that only a request which waits for a dial goes through.
pub(crate) const DIAL_PHASES: [&str; 3] = ["dns", "connect", "tls"];

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub(crate) struct Counters {
    pub(crate) requests: Counts,
    /// Heads and bodies of complete responses.
    pub(crate) bytes_received: u64,
    /// Requests of an open loop that came due while every caller was busy.
    pub(crate) backlogged: u64,
    #[serde(flatten)]
    pub(crate) latencies: Latencies,
    /// From the first byte written, for the successes.
    pub(crate) ok_service_us: Distribution,
    /// From the first byte written, for the failures that were sent.
    pub(crate) failed_service_us: Distribution,
    /// How late the generator started requests for which a caller was free.
    pub(crate) lag_us: Distribution,
    pub(crate) statuses: BTreeMap<Status, u64>,
    /// By the kind of error.
    pub(crate) errors: BTreeMap<String, Errors>,
    /// Empty unless timings were asked for.
    pub(crate) phases_us: Vec<Phase>,
    /// From the scheduled start to the first byte of the body, with `--chunk-timings`.
    #[serde(default)]
    pub(crate) first_chunk_us: Distribution,
    /// Between consecutive chunks of a body, with `--chunk-timings`.
    #[serde(default)]
    pub(crate) chunk_gap_us: Distribution,
    #[serde(default)]
    pub(crate) check_failures: CheckFailures,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Outcome {
    Ok,
    BadStatus,
    CheckFailed,
    Rejected,
    Timeout,
    Error,
    Unfinished,
}

/// Each scheduled request is counted under exactly one of the other fields.
#[derive(Clone, Copy, Debug, Default, Deserialize, PartialEq, Serialize)]
pub(crate) struct Counts {
    pub(crate) scheduled: u64,
    pub(crate) ok: u64,
    pub(crate) bad_status: u64,
    #[serde(default)]
    pub(crate) check_failed: u64,
    pub(crate) rejected: u64,
    pub(crate) timeout: u64,
    pub(crate) error: u64,
    pub(crate) unfinished: u64,
}

/// A status code. It is saved as text, since it is the key of a JSON object.
#[derive(Clone, Copy, Debug, Deserialize, Eq, Ord, PartialEq, PartialOrd, Serialize)]
#[serde(into = "String", try_from = "String")]
pub(crate) struct Status(pub(crate) u16);

#[derive(Clone, Debug, Deserialize, Serialize)]
pub(crate) struct Errors {
    pub(crate) count: u64,
    pub(crate) example: String,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
pub(crate) struct Phase {
    pub(crate) phase: String,
    #[serde(flatten)]
    pub(crate) times: Distribution,
}

impl Counters {
    pub(crate) fn add(&mut self, other: &Self) {
        self.requests.add(&other.requests);
        grow(&mut self.bytes_received, other.bytes_received);
        grow(&mut self.backlogged, other.backlogged);
        self.latencies.add(&other.latencies);
        self.ok_service_us.add(&other.ok_service_us);
        self.failed_service_us.add(&other.failed_service_us);
        self.lag_us.add(&other.lag_us);
        self.first_chunk_us.add(&other.first_chunk_us);
        self.chunk_gap_us.add(&other.chunk_gap_us);
        self.check_failures.add(&other.check_failures);
        add_statuses(&mut self.statuses, &other.statuses);
        for (kind, errors) in &other.errors {
            let known = self.errors.entry(kind.clone());
            known
                .and_modify(|known| grow(&mut known.count, errors.count))
                .or_insert_with(|| errors.clone());
        }
        for phase in &other.phases_us {
            match self.phases_us.iter_mut().find(|known| known.phase == phase.phase) {
                Some(known) => known.times.add(&phase.times),
                None => self.phases_us.push(phase.clone()),
            }
        }
    }
}

impl Outcome {
    pub(super) const ALL: [Self; 7] = [
        Self::Ok,
        Self::BadStatus,
        Self::CheckFailed,
        Self::Rejected,
        Self::Timeout,
        Self::Error,
        Self::Unfinished,
    ];

    /// Its key in JSON and in conditions.
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Ok => "ok",
            Self::BadStatus => "bad_status",
            Self::CheckFailed => "check_failed",
            Self::Rejected => "rejected",
            Self::Timeout => "timeout",
            Self::Error => "error",
            Self::Unfinished => "unfinished",
        }
    }

    pub(super) fn from_name(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|outcome| outcome.name() == name)
    }
}

impl Counts {
    #[inline]
    pub(crate) fn record(&mut self, outcome: Outcome, count: u64) {
        grow(&mut self.scheduled, count);
        grow(self.get_mut(outcome), count);
    }

    pub(crate) fn add(&mut self, other: &Self) {
        Outcome::ALL.into_iter().for_each(|outcome| self.record(outcome, other.get(outcome)));
    }

    pub(super) fn get(mut self, outcome: Outcome) -> u64 {
        *self.get_mut(outcome)
    }

    #[inline]
    fn get_mut(&mut self, outcome: Outcome) -> &mut u64 {
        match outcome {
            Outcome::Ok => &mut self.ok,
            Outcome::BadStatus => &mut self.bad_status,
            Outcome::CheckFailed => &mut self.check_failed,
            Outcome::Rejected => &mut self.rejected,
            Outcome::Timeout => &mut self.timeout,
            Outcome::Error => &mut self.error,
            Outcome::Unfinished => &mut self.unfinished,
        }
    }

    pub(crate) fn add_up(&self) -> bool {
        Outcome::ALL.into_iter().map(|outcome| u128::from(self.get(outcome))).sum::<u128>()
            == u128::from(self.scheduled)
    }

    /// Complete responses, whatever their status and content.
    pub(crate) fn responses(&self) -> u64 {
        self.ok.saturating_add(self.bad_status).saturating_add(self.check_failed)
    }

    /// Requests that ran to a success or a failure.
    pub(crate) fn count_finished(&self) -> u64 {
        self.scheduled - self.unfinished
    }

    /// The requests that finished and were not ok. An unfinished request has not failed.
    pub(crate) fn count_errors(&self) -> u64 {
        self.count_finished() - self.ok
    }
}

pub(super) fn add_statuses(total: &mut BTreeMap<Status, u64>, other: &BTreeMap<Status, u64>) {
    for (status, count) in other {
        grow(total.entry(*status).or_default(), *count);
    }
}

/// Counts read from files may be anything.
#[inline]
fn grow(count: &mut u64, by: u64) {
    *count = count.saturating_add(by);
}

impl From<Status> for String {
    fn from(status: Status) -> Self {
        status.0.to_string()
    }
}

impl TryFrom<String> for Status {
    type Error = http::status::InvalidStatusCode;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        Ok(Self(text.parse::<http::StatusCode>()?.as_u16()))
    }
}
