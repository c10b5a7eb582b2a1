//! curl's `--retry`. Unlike the library's policies, it has no budget and repeats any method.

use std::io;
use std::time::{Duration, Instant};

use http::StatusCode;

use super::exit::{Exit, Failure};
use crate::units::{parse_count, parse_duration};

const FIRST_DELAY: Duration = Duration::from_secs(1);
const MAX_DELAY: Duration = Duration::from_secs(600);

#[derive(clap::Args)]
#[group(skip)]
#[command(next_help_heading = "Retries")]
pub(super) struct RetryArgs {
    /// Retry a timeout, a DNS failure, or a 408, 429, 500, 502, 503 or 504 up to N times
    #[arg(long, value_name = "N", default_value = "0", value_parser = parse_count)]
    retry: usize,
    /// The wait before each retry [default: 1, doubling up to 600]
    #[arg(long, value_name = "SECONDS", value_parser = parse_duration)]
    retry_delay: Option<Duration>,
    /// Start no retry after this long; 0 for no limit
    #[arg(long, value_name = "SECONDS", value_parser = parse_duration)]
    retry_max_time: Option<Duration>,
    /// Also retry a refused connection
    #[arg(long)]
    retry_connrefused: bool,
    /// Also retry any other failure
    #[arg(long)]
    retry_all_errors: bool,
}

impl RetryArgs {
    /// `is_failure` says whether `-f` or `--fail-with-body` makes `status` an error.
    pub(super) fn covers_status(&self, status: StatusCode, is_failure: bool) -> bool {
        matches!(status.as_u16(), 408 | 429 | 500 | 502..=504)
            || (is_failure && self.retry_all_errors)
    }

    pub(super) fn covers_failure(&self, failure: &Failure) -> bool {
        let is_refused = failure.get_io_kind() == Some(io::ErrorKind::ConnectionRefused);
        match failure.exit {
            // It was considered when its head arrived.
            Exit::HttpStatus => false,
            Exit::Timeout | Exit::UnresolvedHost | Exit::UnresolvedProxy => true,
            _ => self.retry_all_errors || (self.retry_connrefused && is_refused),
        }
    }
}

/// The retries that one URL has left.
pub(super) struct Backoff<'a> {
    args: &'a RetryArgs,
    started: Instant,
    retry_count: usize,
}

impl<'a> Backoff<'a> {
    pub(super) fn new(args: &'a RetryArgs) -> Self {
        Self { args, started: Instant::now(), retry_count: 0 }
    }

    pub(super) fn count_remaining(&self) -> usize {
        self.args.retry - self.retry_count
    }

    /// Uses up a retry, and returns the wait before it.
    pub(super) fn take_delay(&mut self, retry_after: Option<Duration>) -> Option<Duration> {
        let non_zero = |duration: Option<Duration>| duration.filter(|value| !value.is_zero());
        let retry_after = retry_after.unwrap_or_default();
        let earliest_start = self.started.elapsed().saturating_add(retry_after);
        if self.count_remaining() == 0
            || non_zero(self.args.retry_max_time).is_some_and(|limit| earliest_start >= limit)
        {
            return None;
        }
        let doubled = (FIRST_DELAY * (1 << self.retry_count.min(16))).min(MAX_DELAY);
        self.retry_count += 1;
        Some(non_zero(self.args.retry_delay).unwrap_or(doubled).max(retry_after))
    }
}

#[test]
fn the_delay_doubles_to_ten_minutes_and_retry_after_only_lengthens_it() {
    let args = RetryArgs {
        retry: 12,
        retry_delay: None,
        retry_max_time: None,
        retry_connrefused: false,
        retry_all_errors: false,
    };
    let mut backoff = Backoff::new(&args);
    let delays = std::iter::from_fn(|| backoff.take_delay(Some(Duration::from_secs(3))));
    let seconds: Vec<_> = delays.map(|delay| delay.as_secs()).collect();
    assert_eq!(seconds, [3, 3, 4, 8, 16, 32, 64, 128, 256, 512, 600, 600]);
}
