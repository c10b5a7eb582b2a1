//! Shows a run's progress: in place on a terminal, and as a line every 10 s in a log.

use std::io::{self, IsTerminal};
use std::time::{Duration, Instant};

use crate::terminal::{self, StatusLine};

/// Updates come once a second, so half a second less selects every tenth despite their jitter.
const MIN_LOG_INTERVAL: Duration = Duration::from_millis(9500);

/// One value serves all repetitions and steps, which can each be shorter than the interval.
pub(super) struct ProgressLine {
    status: StatusLine,
    /// None until the first run starts.
    last_logged: Option<Instant>,
}

impl ProgressLine {
    pub(super) fn new() -> Self {
        Self { status: StatusLine::new(true), last_logged: None }
    }

    pub(super) fn show(&mut self, text: &str) {
        self.status.show(text);
        let last_logged = self.last_logged.get_or_insert_with(Instant::now);
        if !io::stderr().is_terminal() && last_logged.elapsed() >= MIN_LOG_INTERVAL {
            *last_logged = Instant::now();
            terminal::notice(text);
        }
    }

    /// Erases the line from a terminal.
    pub(super) fn clear(&mut self) {
        self.status = StatusLine::new(true);
    }
}
