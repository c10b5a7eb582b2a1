//! Whether the socket's progress belongs to an upload, on a connection that other streams share.

/// Control frames of up to this size behind an upload do not count as other traffic.
const MAX_CONTROL_BYTES: u64 = 128;

/// How far the last frame that a stream has queued is known to have come.
#[derive(Default)]
pub(super) struct Transit {
    /// The frame's end, as an offset in the connection's output.
    end_offset: u64,
    state: State,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum State {
    Unchecked,
    InQueue,
    #[default]
    Sent,
}

impl Transit {
    pub(super) fn start(end_offset: u64) -> Self {
        Self { end_offset, state: State::Unchecked }
    }

    /// Whether the kernel's last send counts for the stream. Of `output_length` bytes in all, the
    /// last `unsent_count` are still queued. Once the frame has left, this is true at most once.
    pub(super) fn check_progress(&mut self, output_length: u64, unsent_count: u64) -> bool {
        let later_count = output_length.saturating_sub(self.end_offset);
        let previous = self.state;
        let is_queued = previous != State::Sent && unsent_count > later_count;
        self.state = if is_queued { State::InQueue } else { State::Sent };
        match previous {
            State::Unchecked => is_queued || later_count <= MAX_CONTROL_BYTES,
            State::InQueue => true,
            State::Sent => false,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn other_traffic_counts_only_until_the_frame_has_left() {
        let mut transit = Transit::start(1000);
        let checks = [(5000, 4500), (6000, 5001), (7000, 5000), (8000, 5000)];
        let results = checks.map(|(length, unsent)| transit.check_progress(length, unsent));
        assert_eq!(results, [true, true, true, false]);
        assert!(!Transit::start(1000).check_progress(5000, 100));
    }

    #[test]
    fn a_frame_that_was_the_last_to_leave_counts_once() {
        let mut transit = Transit::start(1000);
        assert_eq!([1017, 1034].map(|length| transit.check_progress(length, 0)), [true, false]);
    }
}
