//! Which responses a run's rates count, and over what time. Times are nanoseconds.

use super::backlog::Backlog;
use super::schedule::{Arrivals, Plan};
use crate::report::Counters;
use crate::units::ratio;

/// The share of its schedule that an open loop may miss before it has fallen behind.
const TOLERATED_SHORTFALL: f64 = 0.01;

/// What one shard, or all of them, observed about the end of the run.
pub(super) struct Progress {
    /// When the run stopped: at `-d`, at the end of the last request of `-n`, or at Ctrl-C.
    pub(super) stopped: u64,
    /// When the schedule ended, which with `-n` is the last scheduled start.
    pub(super) schedule_end: u64,
    /// Responses that ended after `-d`.
    pub(super) late: ResponseCounts,
    /// Requests that were due and still waited for a caller when the schedule ended.
    pub(super) unsent_count: u64,
    pub(super) backlog: Backlog,
}

#[derive(Clone, Copy, Default)]
pub(super) struct ResponseCounts {
    pub(super) ok: u64,
    pub(super) all: u64,
    pub(super) bytes: u64,
}

pub(super) struct Rates {
    pub(super) duration_s: f64,
    pub(super) ok_per_s: f64,
    pub(super) responses_per_s: f64,
    pub(super) bytes_per_s: f64,
    pub(super) fell_behind: bool,
}

impl Progress {
    pub(super) fn new(plan: &Plan) -> Self {
        Self {
            stopped: 0,
            schedule_end: 0,
            late: ResponseCounts::default(),
            unsent_count: 0,
            backlog: Backlog::new(plan.get_expected_end()),
        }
    }

    pub(super) fn add(&mut self, other: &Self) {
        self.stopped = self.stopped.max(other.stopped);
        self.schedule_end = self.schedule_end.max(other.schedule_end);
        self.late.ok += other.late.ok;
        self.late.all += other.late.all;
        self.late.bytes += other.late.bytes;
        self.unsent_count += other.unsent_count;
        self.backlog.add(&other.backlog);
    }

    /// The responses within the duration, over the duration. An open loop that kept up also counts
    /// those in flight at the end, or a slow server would seem to miss a rate that it sustains.
    pub(super) fn compute_rates(
        self,
        plan: &Plan,
        counters: &Counters,
        is_interrupted: bool,
    ) -> Rates {
        let requests = &counters.requests;
        let total = ResponseCounts {
            ok: requests.ok,
            all: requests.responses(),
            bytes: counters.bytes_received,
        };
        let within = ResponseCounts {
            ok: total.ok - self.late.ok,
            all: total.all - self.late.all,
            bytes: total.bytes - self.late.bytes,
        };
        let achieved = within.divide_by(self.stopped as f64 / 1e9);
        let Some(rate) = plan.rate else { return achieved };

        let scheduled_count = requests.scheduled as f64;
        let schedule_s = match plan.arrivals {
            // The last request has a whole interval too, like each one before it.
            Arrivals::Even if plan.stages.is_none() => {
                (self.schedule_end as f64 / 1e9).max(scheduled_count / rate)
            }
            _ => self.schedule_end as f64 / 1e9,
        };
        let is_slower = achieved.responses_per_s
            < ratio(scheduled_count, schedule_s) * (1.0 - TOLERATED_SHORTFALL);
        let observed_until = if is_interrupted { self.stopped } else { u64::MAX };
        let rate_growth = plan.stages.as_ref().map_or(1.0, |stages| {
            let last_time = self.schedule_end.saturating_sub(1);
            let [middle, last] = [last_time / 2, last_time].map(|time| stages.get_rate(time));
            if last > middle { last / middle } else { 1.0 }
        });
        let has_backlog = self.unsent_count as f64 > scheduled_count * TOLERATED_SHORTFALL
            || self.backlog.detect_growth(
                self.schedule_end,
                observed_until,
                requests.scheduled,
                rate_growth,
            );
        if is_slower && has_backlog {
            Rates { fell_behind: true, ..achieved }
        } else {
            total.divide_by(schedule_s)
        }
    }
}

impl ResponseCounts {
    fn divide_by(self, duration_s: f64) -> Rates {
        let [ok_per_s, responses_per_s, bytes_per_s] =
            [self.ok, self.all, self.bytes].map(|count| ratio(count as f64, duration_s));
        Rates { duration_s, ok_per_s, responses_per_s, bytes_per_s, fell_behind: false }
    }
}
