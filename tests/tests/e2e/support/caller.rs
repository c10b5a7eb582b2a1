//! One interface over the ways in, so that a test is written once for all of them.

use std::ops::Deref;

use ringfetch::{RequestBuilder, RequestHandle};
use tokio::sync::oneshot;

use super::*;

/// A way to hand a request to the client.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Way {
    /// `send().await` in a tokio task.
    Tokio,
    /// `send().await` under `futures_lite::future::block_on`.
    Lite,
    /// `send_blocking()`.
    Blocking,
    /// `send_with()`.
    Handler,
    /// `spawn_on` and `Local`, on each shard in turn.
    Local,
}

impl Way {
    pub(crate) const ALL: [Self; 5] =
        [Self::Tokio, Self::Lite, Self::Blocking, Self::Handler, Self::Local];

    /// Those in which a caller can abandon a request.
    pub(crate) const CANCELLABLE: [Self; 4] = [Self::Tokio, Self::Lite, Self::Handler, Self::Local];

    /// Runs `test` for these ways side by side, each on a thread that is named for it.
    pub(crate) fn each(ways: &[Self], test: impl Fn(Self) + Sync) {
        thread::scope(|scope| {
            for &way in ways {
                let (named, test) = (thread::Builder::new().name(format!("{way:?}")), &test);
                named.spawn_scoped(scope, move || test(way)).unwrap();
            }
        });
    }

    /// Builds a client that is called in this way.
    #[track_caller]
    pub(crate) fn client(self, builder: ClientBuilder) -> Caller {
        self.wrap_client(builder.build().unwrap())
    }

    /// Calls `client` in this way.
    pub(crate) fn wrap_client(self, client: Client) -> Caller {
        let tokio = (self == Self::Tokio).then(|| {
            tokio::runtime::Builder::new_multi_thread().worker_threads(1).build().unwrap()
        });
        Caller { client, way: self, tokio, turn: AtomicUsize::new(0) }
    }
}

/// A client and a way to call it. When dropped, it checks that the client has come to rest.
pub(crate) struct Caller {
    client: Client,
    way: Way,
    tokio: Option<tokio::runtime::Runtime>,
    turn: AtomicUsize,
}

impl Caller {
    /// Sets a request going. It may reach the client a moment after this returns.
    pub(crate) fn start(&self, request: RequestBuilder) -> Pending {
        let (report, result) = mpsc::channel();
        let report = move |result: Result<Response>| drop(report.send(result));
        let (stop, stopped) = oneshot::channel();
        let mut handle = None;
        match self.way {
            Way::Tokio => {
                self.tokio.as_ref().unwrap().spawn(until(stopped, request.send(), report));
            }
            Way::Lite => drop(thread::spawn(|| block_on(until(stopped, request.send(), report)))),
            Way::Blocking => drop(thread::spawn(move || report(request.send_blocking()))),
            Way::Handler => {
                handle = Some(request.send_with(move |outcome| match outcome {
                    Outcome::Completed(response) => report(Ok(response)),
                    Outcome::Failed(error) => report(Err(error)),
                    Outcome::Cancelled(_) => {}
                }));
            }
            Way::Local => {
                let shard = self.turn.fetch_add(1, SeqCst) % self.shards();
                let request = request.build();
                drop(self.spawn_on(shard, move |local| {
                    until(stopped, async move { local.execute(request?).await }, report)
                }));
            }
        }
        Pending { result, stop, handle }
    }

    /// Sets a GET going.
    pub(crate) fn start_get(&self, url: impl AsRef<str>) -> Pending {
        self.start(self.get(url.as_ref()))
    }

    /// Sets `count` GETs going.
    pub(crate) fn start_many(&self, count: usize, url: impl AsRef<str>) -> Vec<Pending> {
        (0..count).map(|_| self.start_get(&url)).collect()
    }

    /// Sets a GET going, and waits until it is the newest waiter.
    #[track_caller]
    pub(crate) fn enqueue(&self, url: impl AsRef<str>) -> Pending {
        let ahead = self.stats().total.pending;
        let pending = self.start_get(url);
        self.await_pending(ahead + 1);
        pending
    }

    /// Sets a GET going, and waits until the server holds it at its gate.
    #[track_caller]
    pub(crate) fn occupy(&self, server: &Server) -> Pending {
        let ahead = server.gate().arrival_count();
        let pending = self.start_get(server.url("/hold"));
        server.gate().wait_for_arrivals(ahead + 1);
        pending
    }

    /// Makes a request and waits for its result.
    #[track_caller]
    pub(crate) fn send(&self, request: RequestBuilder) -> Result<Response> {
        self.start(request).wait()
    }

    /// Makes a GET and waits for its result.
    #[track_caller]
    pub(crate) fn fetch(&self, url: impl AsRef<str>) -> Result<Response> {
        self.start_get(url).wait()
    }

    /// The body of a GET that must succeed.
    #[track_caller]
    pub(crate) fn text(&self, url: impl AsRef<str>) -> String {
        self.start_get(url).text()
    }

    /// Leaves `count` idle connections to a server with the standard script.
    #[track_caller]
    pub(crate) fn fill_pool(&self, server: &Server, count: usize) {
        let held: Vec<_> = (0..count).map(|_| self.occupy(server)).collect();
        server.gate().admit(count);
        Pending::all_succeed(held);
    }

    /// Waits until this many connections are idle.
    #[track_caller]
    pub(crate) fn await_available(&self, count: usize) {
        wait_until(|| self.stats().total.available, count);
    }

    /// Waits until this many requests are waiters.
    #[track_caller]
    pub(crate) fn await_pending(&self, count: usize) {
        wait_until(|| self.stats().total.pending, count);
    }

    /// Waits until the shards have slept for a while, which one that spins never does.
    #[track_caller]
    pub(crate) fn await_sleep(&self) {
        let turns = || self.stats().shards.iter().map(|shard| shard.turns).sum::<u64>();
        let turns_in_a_while = || {
            let before = turns();
            thread::sleep(BRIEF);
            turns() - before
        };
        wait_until(turns_in_a_while, 0);
    }

    /// Waits until nothing is leased, dialling or waiting.
    #[track_caller]
    pub(crate) fn await_rest(&self) {
        let busy = || {
            let pool = self.stats().total;
            [("leased", pool.leased), ("connecting", pool.connecting), ("pending", pool.pending)]
        };
        wait_until(busy, [("leased", 0), ("connecting", 0), ("pending", 0)]);
    }
}

impl Deref for Caller {
    type Target = Client;

    fn deref(&self) -> &Client {
        &self.client
    }
}

impl Drop for Caller {
    fn drop(&mut self) {
        if thread::panicking() {
            eprintln!("{:?}", self.stats());
        } else {
            self.await_rest();
        }
    }
}

/// A request under way. Dropping this leaves it running.
pub(crate) struct Pending {
    result: mpsc::Receiver<Result<Response>>,
    stop: oneshot::Sender<()>,
    handle: Option<RequestHandle>,
}

impl Pending {
    #[track_caller]
    pub(crate) fn wait(self) -> Result<Response> {
        self.result.recv_timeout(TEST_TIMEOUT).expect("the request ends")
    }

    /// Waits for as long as `get_progress` keeps changing.
    #[track_caller]
    pub(crate) fn wait_with_progress(self, get_progress: impl Fn() -> usize) -> Result<Response> {
        wait_with_progress(get_progress, || self.result.recv_timeout(TEST_TIMEOUT).ok())
    }

    /// The body; the request must succeed.
    #[track_caller]
    pub(crate) fn text(self) -> String {
        self.wait().unwrap().text()
    }

    #[track_caller]
    pub(crate) fn all_succeed(requests: impl IntoIterator<Item = Self>) {
        for request in requests {
            assert_eq!(request.wait().unwrap().status(), 200);
        }
    }

    /// Drops the future or cancels the handle. The request must not have ended yet.
    #[track_caller]
    pub(crate) fn cancel(self) {
        match self.handle {
            Some(handle) => handle.cancel(),
            None => self.stop.send(()).expect("a future to drop"),
        }
        let ending = self.result.recv_timeout(TEST_TIMEOUT);
        assert!(matches!(ending, Err(mpsc::RecvTimeoutError::Disconnected)), "{ending:?}");
    }
}

/// Reports the request's result, or drops it unfinished when told to stop.
async fn until(
    stopped: oneshot::Receiver<()>,
    request: impl Future<Output = Result<Response>>,
    report: impl FnOnce(Result<Response>),
) {
    let stop = async {
        if stopped.await.is_err() {
            std::future::pending::<()>().await;
        }
        None
    };
    if let Some(result) = futures_lite::future::or(stop, async { Some(request.await) }).await {
        report(result);
    }
}
