//! A client whose threads are loom's, and ways to wait that loom can see.

use std::cell::RefCell;
use std::pin::pin;
use std::rc::Rc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Wake, Waker};

use ringfetch_pool::Time;
use url::Url;

use super::origin::ModelOrigin;
use crate::driver::SimulatedDriver;
use crate::shard::ClientShared;
use crate::shard::run::run;
use crate::simulation::{FaultProfile, Network};
use crate::sync::{EventFdWaker, join_and_free_all, spawn};
use crate::{Client, Tls};

/// Runs `caller` against a client with this many shards, and then shuts that down gracefully. In
/// each run, loom preempts a runnable thread at most `preemptions` times.
pub(super) fn check_model(shards: usize, preemptions: usize, caller: fn(&Client)) {
    let mut model = loom::model::Builder::new();
    model.preemption_bound.get_or_insert(preemptions);
    model.max_branches = 100_000;
    // loom needs every run to go the same way, so the clock stands still.
    crate::simulation::time::reset();
    let once = move || {
        let client = build_client(shards);
        let threads: Vec<_> =
            (0..shards).map(|index| spawn_shard(client.shared().clone(), index)).collect();
        caller(&client);
        loom::stop_exploring();
        client.shared().begin_shutdown(Time::NEVER);
        threads.into_iter().for_each(|thread| thread.join().unwrap());
        assert!(client.shared().limits.snapshot().is_empty());
        drop(client);
        join_and_free_all();
    };
    let runs = Arc::new(AtomicUsize::new(0));
    let counter = runs.clone();
    model.check(move || {
        counter.fetch_add(1, Relaxed);
        // The first thread's stack is too small, and cannot be set.
        spawn(once).join().unwrap();
    });
    println!("{runs:?} interleavings");
}

fn build_client(shards: usize) -> Client {
    let tls = Tls::new().system_roots(false).danger_accept_invalid_certs(true);
    let builder = Client::builder().shards(shards).handler_threads(1).no_proxy().tls(tls);
    builder.build_without_threads().0
}

fn spawn_shard(shared: Arc<ClientShared>, index: usize) -> loom::thread::JoinHandle<()> {
    spawn(move || {
        let _running = shared.shard_is_running();
        let network = Network::new(FaultProfile::Ideal, |_| Box::new(ModelOrigin::default()));
        let mut io = SimulatedDriver::new(Rc::new(RefCell::new(network)), index);
        let mailbox = shared.shards[index].mailbox.clone();
        io.wait_for_wake = Box::new(move || mailbox.waker.wait());
        let engine = shared.create_engine(index, Box::new(io));
        block_on(run(shared.clone(), index, engine, None));
    })
}

pub(super) fn build_url(path: &str) -> Url {
    Url::parse("http://127.0.0.1").unwrap().join(path).unwrap()
}

impl Wake for EventFdWaker {
    fn wake(self: Arc<Self>) {
        self.ring();
    }
}

pub(super) fn block_on<T>(future: impl Future<Output = T>) -> T {
    let event = Arc::new(EventFdWaker::default());
    let (waker, mut future) = (Waker::from(event.clone()), pin!(future));
    let mut polls = 0;
    loop {
        match future.as_mut().poll(&mut Context::from_waker(&waker)) {
            Poll::Ready(value) => return value,
            Poll::Pending => event.wait(),
        }
        // An `AtomicWaker` that is being taken wakes whoever registers, until the taker goes on.
        polls += 1;
        if polls % 4 == 0 {
            loom::thread::yield_now();
        }
    }
}

/// A value that another thread will send.
pub(super) struct OneShot<T>(Arc<(Mutex<Option<T>>, EventFdWaker)>);

impl<T> Default for OneShot<T> {
    fn default() -> Self {
        Self(Arc::default())
    }
}

impl<T> OneShot<T> {
    pub(super) fn create_sender(&self) -> impl FnOnce(T) + use<T> {
        let shared = self.0.clone();
        move |value| {
            *shared.0.lock().unwrap() = Some(value);
            shared.1.ring();
        }
    }

    pub(super) fn take(self) -> T {
        self.0.1.wait();
        self.0.0.lock().unwrap().take().unwrap()
    }
}
