//! The state of each recent request, as its caller and the origin report it.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Mutex;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use ringfetch_tests::{TEST_TIMEOUT, poll_condition};

use crate::coverage::Coverage;

/// The tracker keeps an entry for each request of the last two rounds.
const MAX_REQUESTS_PER_ROUND: u64 = 1 << 18;

// An entry is the request's id, the most arrivals that are safe, three flags and the arrivals.
const ID_SHIFT: u32 = 16;
const MAX_ARRIVALS_SHIFT: u32 = 8;
const ENDED: u64 = 1 << 7;
const REPORTED_UNSENT: u64 = 1 << 6;
const MALFORMED_RESPONSE: u64 = 1 << 5;
const ARRIVAL_COUNT_MASK: u64 = MALFORMED_RESPONSE - 1;

/// A guarantee that the client has violated.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum InvariantViolation {
    /// A response, an upload or a byte of an upgraded stream is wrong or missing.
    Misdelivered,
    EndedTwice,
    NeverEnded,
    /// `stats()` does not count each request once.
    Miscounted,
    /// The origin saw a request more often than is safe, or one whose error says it was not sent.
    UnexpectedArrival,
    /// An error that neither the caller nor the origin caused.
    UnexpectedError,
    /// A connection limit or the budget for retries and hedges was exceeded.
    OverLimit,
}

impl InvariantViolation {
    const ALL: [Self; 7] = [
        Self::Misdelivered,
        Self::EndedTwice,
        Self::NeverEnded,
        Self::Miscounted,
        Self::UnexpectedArrival,
        Self::UnexpectedError,
        Self::OverLimit,
    ];
}

pub(crate) struct RequestTracker {
    pub(crate) coverage: Coverage,
    entries: Box<[AtomicU64]>,
    next_id: AtomicU64,
    round_end_id: AtomicU64,
    response_count: AtomicU64,
    budget_share_count: AtomicU64,
    failure_counts: Mutex<BTreeMap<&'static str, u64>>,
    violations: Mutex<BTreeMap<InvariantViolation, u64>>,
}

impl RequestTracker {
    pub(crate) fn new() -> Self {
        Self {
            entries: (0..2 * MAX_REQUESTS_PER_ROUND).map(|_| AtomicU64::new(ENDED)).collect(),
            coverage: Coverage::default(),
            next_id: 0.into(),
            round_end_id: 0.into(),
            response_count: 0.into(),
            budget_share_count: 0.into(),
            failure_counts: Mutex::default(),
            violations: Mutex::default(),
        }
    }

    /// Allows `MAX_REQUESTS_PER_ROUND` more requests, and returns the first id.
    pub(crate) fn begin_round(&self) -> u64 {
        self.round_end_id.store(self.get_started_count() + MAX_REQUESTS_PER_ROUND, SeqCst);
        self.get_started_count()
    }

    pub(crate) fn has_capacity(&self) -> bool {
        self.get_started_count() < self.round_end_id.load(SeqCst)
    }

    /// The id for a new request.
    pub(crate) fn begin_request(&self) -> u64 {
        let id = self.next_id.fetch_add(1, SeqCst);
        self.get_entry(id).store(id << ID_SHIFT, SeqCst);
        id
    }

    /// Sets how often the request may reach the origin, before it is sent.
    pub(crate) fn set_max_arrivals(&self, id: u64, max_count: u8) {
        self.get_entry(id).fetch_or(u64::from(max_count) << MAX_ARRIVALS_SHIFT, SeqCst);
    }

    /// Counts a request that has a retry policy or a hedge delay.
    pub(crate) fn record_budget_share(&self) {
        self.budget_share_count.fetch_add(1, SeqCst);
    }

    pub(crate) fn get_budget_share_count(&self) -> u64 {
        self.budget_share_count.load(SeqCst)
    }

    pub(crate) fn get_arrival_count(&self, id: u64) -> u64 {
        self.get_entry(id).load(SeqCst) & ARRIVAL_COUNT_MASK
    }

    /// The caller has its response.
    pub(crate) fn record_response(&self, id: u64) {
        self.response_count.fetch_add(1, SeqCst);
        self.record_end(id, ENDED);
    }

    /// The caller has an error, or has cancelled.
    pub(crate) fn record_failure(&self, id: u64, reason: &'static str, may_have_been_sent: bool) {
        *self.failure_counts.lock().unwrap().entry(reason).or_default() += 1;
        self.record_end(id, if may_have_been_sent { ENDED } else { ENDED | REPORTED_UNSENT });
    }

    fn record_end(&self, id: u64, flags: u64) {
        let before = self.get_entry(id).fetch_or(flags, SeqCst);
        if before & ENDED != 0 || before >> ID_SHIFT != id {
            self.record_violation(InvariantViolation::EndedTwice, format!("request {id}"));
        } else if flags & REPORTED_UNSENT != 0 && before & ARRIVAL_COUNT_MASK > 0 {
            self.record_violation(
                InvariantViolation::UnexpectedArrival,
                format!("request {id} arrived, but was reported unsent"),
            );
        }
    }

    /// The origin has read the request's head.
    pub(crate) fn record_arrival(&self, id: u64) {
        let before = self.get_entry(id).fetch_add(1, SeqCst);
        let count = (before & ARRIVAL_COUNT_MASK) + 1;
        let max_count = u64::from((before >> MAX_ARRIVALS_SHIFT) as u8);
        if before >> ID_SHIFT != id || before & REPORTED_UNSENT != 0 {
            self.record_violation(
                InvariantViolation::UnexpectedArrival,
                format!("request {id} arrived after it was reported unsent or expired"),
            );
        } else if count > max_count {
            self.record_violation(
                InvariantViolation::UnexpectedArrival,
                format!("request {id} arrived {count} times, and may arrive {max_count} times"),
            );
        }
    }

    /// The origin is about to answer with something that is not HTTP.
    pub(crate) fn record_malformed_response(&self, id: u64) {
        self.get_entry(id).fetch_or(MALFORMED_RESPONSE, SeqCst);
    }

    pub(crate) fn has_malformed_response(&self, id: u64) -> bool {
        self.get_entry(id).load(SeqCst) & MALFORMED_RESPONSE != 0
    }

    /// Waits for the end of every request from `first` on, and returns whether all ended.
    pub(crate) fn wait_for_completions(&self, first: u64) -> bool {
        let is_open = |id: &u64| self.get_entry(*id).load(SeqCst) & ENDED == 0;
        let mut oldest = first;
        let all_ended = poll_condition(TEST_TIMEOUT, || {
            let started_count = self.get_started_count();
            oldest = (oldest..started_count).find(is_open).unwrap_or(started_count);
            oldest == started_count
        });
        for id in (oldest..self.get_started_count()).filter(|id| !all_ended && is_open(id)) {
            self.record_violation(InvariantViolation::NeverEnded, format!("request {id}"));
        }
        all_ended
    }

    /// Counts a violation, and prints the first few of each kind.
    pub(crate) fn record_violation(&self, violation: InvariantViolation, details: String) {
        let mut violations = self.violations.lock().unwrap();
        let count = violations.entry(violation).or_default();
        *count += 1;
        if *count <= 5 {
            eprintln!("{violation:?}: {details}");
        }
    }

    pub(crate) fn has_no_violations(&self) -> bool {
        self.violations.lock().unwrap().is_empty()
    }

    pub(crate) fn get_started_count(&self) -> u64 {
        self.next_id.load(SeqCst)
    }

    fn get_response_count(&self) -> u64 {
        self.response_count.load(SeqCst)
    }

    fn get_entry(&self, id: u64) -> &AtomicU64 {
        &self.entries[id as usize % self.entries.len()]
    }
}

impl fmt::Display for RequestTracker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "outcomes: responses {}", self.get_response_count())?;
        for (reason, count) in self.failure_counts.lock().unwrap().iter() {
            write!(f, ", {reason} {count}")?;
        }
        let violations = self.violations.lock().unwrap();
        let counts =
            InvariantViolation::ALL.map(|b| format!("{b:?} {}", violations.get(&b).unwrap_or(&0)));
        write!(f, "\nviolations: {}", counts.join(", "))
    }
}
