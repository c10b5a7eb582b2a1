//! The status line of a download.

use std::time::{Duration, Instant};

use crate::terminal::StatusLine;
use crate::units::{ratio, show_bytes};

/// A transfer shorter than this shows no progress, and a longer one shows it this often.
const PROGRESS_INTERVAL: Duration = Duration::from_millis(500);

pub(super) struct Progress {
    status: StatusLine,
    total: Option<u64>,
    received: u64,
    started: Instant,
    shown: Instant,
}

impl Progress {
    pub(super) fn new(is_enabled: bool, total: Option<u64>) -> Self {
        let now = Instant::now();
        Self { status: StatusLine::new(is_enabled), total, received: 0, started: now, shown: now }
    }

    pub(super) fn advance(&mut self, bytes: usize) {
        self.received += bytes as u64;
        if self.shown.elapsed() < PROGRESS_INTERVAL {
            return;
        }
        self.shown = Instant::now();
        let share = |total| {
            format!(
                " of {} ({:.0}%)",
                show_bytes(total),
                ratio(self.received as f64 * 100.0, total as f64)
            )
        };
        let speed = ratio(self.received as f64, self.started.elapsed().as_secs_f64()) as u64;
        let (received, share) =
            (show_bytes(self.received), self.total.map(share).unwrap_or_default());
        self.status.show(&format!("{received}{share} at {}/s", show_bytes(speed)));
    }
}
