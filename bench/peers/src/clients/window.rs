//! One timed run: when it ends, and the latency of each request in it.

use std::sync::Mutex;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use anyhow::Result;
use hdrhistogram::Histogram;
use serde::{Deserialize, Serialize};

use crate::plan::workload::TIMEOUT;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Summary {
    pub requests: u64,
    /// They are not among `requests` or in the latencies.
    #[serde(default)]
    pub bulk_downloads: u64,
    pub p50_us: f64,
    pub p99_us: f64,
    /// A just-in-time compiler was still at work.
    #[serde(default)]
    pub is_compiling: bool,
}

pub struct Window {
    /// How many windows came before this one.
    pub index: usize,
    pub start: Instant,
    pub end: Instant,
    nanoseconds: Mutex<Histogram<u32>>,
    bulk_downloads: AtomicU64,
}

impl Window {
    pub fn open(index: usize, length: Duration) -> Result<Window> {
        let histogram = Histogram::new_with_bounds(64, TIMEOUT.as_nanos() as u64, 3)?;
        let start = Instant::now();
        Ok(Window {
            index,
            start,
            end: start + length,
            nanoseconds: Mutex::new(histogram),
            bulk_downloads: 0.into(),
        })
    }

    /// Records a request that has just ended. Returns the time, if another may start.
    pub fn record(&self, started: Instant) -> Option<Instant> {
        let now = Instant::now();
        self.nanoseconds.lock().unwrap().saturating_record((now - started).as_nanos() as u64);
        (now < self.end).then_some(now)
    }

    pub fn count_bulk_download(&self) {
        self.bulk_downloads.fetch_add(1, Relaxed);
    }

    pub fn summary(&self) -> Summary {
        let histogram = self.nanoseconds.lock().unwrap();
        let [p50_us, p99_us] = [0.5, 0.99].map(|q| histogram.value_at_quantile(q) as f64 / 1e3);
        let bulk_downloads = self.bulk_downloads.load(Relaxed);
        Summary { requests: histogram.len(), bulk_downloads, p50_us, p99_us, is_compiling: false }
    }
}
