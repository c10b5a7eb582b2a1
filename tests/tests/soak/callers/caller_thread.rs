//! A caller's thread, which lasts for the whole run as those of a service do.
//!
//! glibc assigns new threads to its arenas in turn, and each arena keeps the memory of its own peak.
//! With new threads for each round, the callers' bodies would therefore fill every arena, and
//! resident memory would measure the test instead of the client.

use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;

pub(crate) struct CallerThread {
    jobs: Sender<Box<dyn FnOnce() + Send>>,
    completions: Receiver<()>,
}

impl CallerThread {
    /// The thread ends when the result is dropped.
    pub(crate) fn spawn() -> Self {
        let (jobs, job_receiver) = mpsc::channel::<Box<dyn FnOnce() + Send>>();
        let (completion_sender, completions) = mpsc::channel();
        thread::spawn(move || {
            for job in job_receiver {
                job();
                _ = completion_sender.send(());
            }
        });
        Self { jobs, completions }
    }

    pub(super) fn start_job(&self, job: impl FnOnce() + Send + 'static) {
        self.jobs.send(Box::new(job)).unwrap();
    }

    pub(super) fn wait_for_job(&self) {
        self.completions.recv().expect("a caller panicked");
    }
}
