//! Waiting for events.

use std::sync::{Arc, Condvar, Mutex};
use std::time::{Duration, Instant};

/// How long a test waits for something that must happen. Only a failing test waits this long.
pub const TEST_TIMEOUT: Duration = Duration::from_secs(20);

/// Waits until `observe` returns `expected`. Panics with the last value after [`TEST_TIMEOUT`].
#[track_caller]
pub fn wait_until<T: PartialEq + std::fmt::Debug>(mut observe: impl FnMut() -> T, expected: T) {
    let mut actual = observe();
    let is_equal = actual == expected
        || poll_condition(TEST_TIMEOUT, || {
            actual = observe();
            actual == expected
        });
    assert!(is_equal, "timed out: expected {expected:?}, last observed {actual:?}");
}

/// Waits until `observe` returns `expected`, for as long as its value changes within every
/// [`TEST_TIMEOUT`]. It is for a count that rises too slowly for [`wait_until`] on a loaded machine.
#[track_caller]
pub fn wait_for_count(observe: impl Fn() -> usize, expected: usize) {
    wait_with_progress(&observe, || {
        poll_condition(TEST_TIMEOUT, || observe() == expected).then_some(())
    });
}

/// Repeats `try_wait`, which returns `None` at its timeout. Panics if `get_progress` did not change
/// during such a wait.
#[track_caller]
pub fn wait_with_progress<T>(
    get_progress: impl Fn() -> usize,
    try_wait: impl Fn() -> Option<T>,
) -> T {
    loop {
        let progress = get_progress();
        if let Some(value) = try_wait() {
            return value;
        }
        assert!(get_progress() != progress, "timed out: the progress stays at {progress}");
    }
}

/// Polls `condition` for up to `timeout`, and returns whether it became true.
pub fn poll_condition(timeout: Duration, mut condition: impl FnMut() -> bool) -> bool {
    let start = Instant::now();
    while !condition() {
        if start.elapsed() > timeout {
            return false;
        }
        std::thread::sleep((start.elapsed() / 8).max(Duration::from_micros(200)));
    }
    true
}

/// Blocks threads until a test admits them.
#[derive(Clone, Default)]
pub struct Gate(Arc<(Mutex<GateState>, Condvar)>);

#[derive(Default)]
struct GateState {
    arrived: usize,
    admitted: usize,
}

impl Gate {
    /// Blocks until this thread is admitted. Threads are admitted in order of arrival.
    pub fn wait_for_admission(&self) {
        let mut state = self.0.0.lock().unwrap();
        let position = state.arrived;
        state.arrived += 1;
        drop(self.0.1.wait_while(state, |state| state.admitted <= position).unwrap());
    }

    /// Admits `count` more threads, now or when they arrive.
    pub fn admit(&self, count: usize) {
        let mut state = self.0.0.lock().unwrap();
        state.admitted = state.admitted.saturating_add(count);
        self.0.1.notify_all();
    }

    /// Admits every thread from now on.
    pub fn open(&self) {
        self.admit(usize::MAX);
    }

    /// How many threads have arrived so far, whether or not they have passed.
    pub fn arrival_count(&self) -> usize {
        self.0.0.lock().unwrap().arrived
    }

    /// Waits until exactly `count` threads have arrived.
    #[track_caller]
    pub fn wait_for_arrivals(&self, count: usize) {
        wait_for_count(|| self.arrival_count(), count);
    }
}
