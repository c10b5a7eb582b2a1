//! How long a thread has waited for a CPU.

use std::fs::File;
use std::io::Read;
use std::time::Duration;

/// Totals since the thread started.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct RunDelay {
    /// The time that it was runnable but not running.
    pub(super) total: Duration,
    pub(super) timeslice_count: u64,
}

impl RunDelay {
    /// Those of the calling thread. `None` without `/proc` or `CONFIG_SCHED_INFO`.
    pub(super) fn read_current() -> Option<Self> {
        // Three 64-bit numbers with their separators.
        let mut buffer = [0; 64];
        let length = File::open("/proc/thread-self/schedstat").ok()?.read(&mut buffer).ok()?;
        Self::parse(str::from_utf8(&buffer[..length]).ok()?)
    }

    /// The fields are the CPU time, the run-queue delay in nanoseconds, and the number of timeslices.
    /// All are 0 if the kernel does not collect them.
    fn parse(text: &str) -> Option<Self> {
        let mut fields = text.split_whitespace().skip(1).map(|field| field.parse::<u64>().ok());
        let (total, timeslice_count) = (Duration::from_nanos(fields.next()??), fields.next()??);
        (timeslice_count > 0).then_some(Self { total, timeslice_count })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_collected_statistics_are_a_reading() {
        let expected = RunDelay { total: Duration::from_nanos(129_753), timeslice_count: 4 };
        assert_eq!(RunDelay::parse("9000 129753 4\n"), Some(expected));
        assert_eq!(["0 0 0\n", "1 2", ""].map(RunDelay::parse), [None; 3]);
    }
}
