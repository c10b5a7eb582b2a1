//! The built-in origin: a thread that spins on its own core, on loopback ports.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use anyhow::Result;

use super::Identity;
use super::script::Script;
use super::server::Server;
use crate::host;
use crate::loopback::{self, ReservedPort};
use crate::plan::workload::{Job, Workload};

/// Each client has its own origin, which sleeps while another is measured.
pub struct SpinningOrigin {
    pub job: Job,
    controls: Arc<Controls>,
    thread: Option<JoinHandle<()>>,
}

#[derive(Default)]
pub(super) struct Controls {
    pub is_awake: AtomicBool,
    pub is_stopped: AtomicBool,
    pub first_route_delay_us: AtomicU64,
    pub extra_delay_us: AtomicU64,
    pub responses: AtomicU64,
    pub used_listener_count: AtomicU64,
}

impl SpinningOrigin {
    pub fn start(workload: Workload, identity: &Identity, core: usize) -> Result<SpinningOrigin> {
        let (mut listeners, mut ports) = (Vec::new(), Vec::new());
        for _ in 0..workload.routes {
            let port = ReservedPort::new()?;
            for address in loopback::list_addresses(workload.endpoints.unwrap_or(1)) {
                listeners.push(port.listen(address, i32::MAX)?);
            }
            ports.push(port.number());
        }
        let script = Script::new(workload)?;
        let tls = workload.tls.then(|| identity.configure_server(workload.alpn_protocols()));
        let controls = Arc::new(Controls::default());
        let shared = controls.clone();
        let thread = thread::Builder::new().name("origin".to_owned()).spawn(move || {
            let serve = |()| Server::new(listeners, script, tls, shared)?.run();
            // Its sockets close with it, which fails the client.
            if let Err(error) = host::pin_thread(core).and_then(serve) {
                eprintln!("the origin stopped: {error:#}");
            }
        })?;
        let job = Job { workload, ports, root: identity.root.clone() };
        let origin = SpinningOrigin { job, controls, thread: Some(thread) };
        origin.set_first_route_delay(workload.delay);
        Ok(origin)
    }

    /// Serves requests for as long as `work` runs.
    pub fn serve_during<T>(&self, work: impl FnOnce() -> T) -> T {
        self.controls.is_awake.store(true, Relaxed);
        self.thread.iter().for_each(|thread| thread.thread().unpark());
        let output = work();
        self.controls.is_awake.store(false, Relaxed);
        output
    }

    /// Adds `delay` to every HTTP/1.1 response while `work` runs.
    pub fn delay_during<T>(&self, delay: Duration, work: impl FnOnce() -> T) -> T {
        self.controls.extra_delay_us.store(delay.as_micros() as u64, Relaxed);
        let output = work();
        self.controls.extra_delay_us.store(0, Relaxed);
        output
    }

    pub fn responses(&self) -> u64 {
        self.controls.responses.load(Relaxed)
    }

    /// How many of its listeners have accepted a connection.
    pub fn used_listener_count(&self) -> u64 {
        self.controls.used_listener_count.load(Relaxed)
    }

    pub fn set_first_route_delay(&self, delay: Duration) {
        self.controls.first_route_delay_us.store(delay.as_micros() as u64, Relaxed);
    }
}

impl Drop for SpinningOrigin {
    fn drop(&mut self) {
        self.controls.is_stopped.store(true, Relaxed);
        if let Some(thread) = self.thread.take() {
            thread.thread().unpark();
            let _ = thread.join();
        }
    }
}
