//! Ctrl-C and SIGTERM. The first ends the run and lets it report; a later one ends the process.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};
use std::{io, process, thread};

use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

/// What a shell reports for a command that Ctrl-C ended.
pub(super) const INTERRUPTED: u8 = 130;
/// Signals this close together count as one: `timeout` signals its child and then its own group.
const SAME_SIGNAL: Duration = Duration::from_millis(500);

pub(super) fn watch(interrupted: Arc<AtomicBool>) -> io::Result<()> {
    let mut signals = Signals::new([SIGINT, SIGTERM])?;
    let watcher = move || {
        let mut first = None;
        for _ in signals.forever() {
            interrupted.store(true, Ordering::Relaxed);
            if first.get_or_insert_with(Instant::now).elapsed() > SAME_SIGNAL {
                process::exit(INTERRUPTED.into());
            }
        }
    };
    thread::Builder::new().name("signals".to_owned()).spawn(watcher).map(drop)
}
