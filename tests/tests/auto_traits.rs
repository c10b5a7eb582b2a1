//! The `Send` and `Sync` guarantees of the public types and futures, checked at compile time.

use ringfetch::*;
use static_assertions::{assert_impl_all, assert_not_impl_any};

macro_rules! assert_send_and_sync {
    ($($type:ty),* $(,)?) => { $(assert_impl_all!($type: Send, Sync);)* };
}

assert_send_and_sync!(Client, ClientBuilder, Settings, Driver, Proxy, Tls, TlsVersion);
assert_send_and_sync!(Request, RequestBuilder, Body, RequestHandle, JoinHandle<()>);
assert_send_and_sync!(Response, StreamingResponse, BodyStream, Upgraded, Outcome, Timings);
assert_send_and_sync!(Error, ErrorKind, Phase, ShutdownReport, Stall);
assert_send_and_sync!(Stats, PoolStats, RouteStats, ShardStats, Counters, CloseReason, PoolMetrics);
assert_send_and_sync!(Balancing, RetryPolicy, HedgeDelay, ShedReason, EndpointStats);
assert_send_and_sync!(ConnectionInfo, TlsInfo, RemoteAddr, PeerCertificate);
assert_send_and_sync!(DerivedClientBuilder, RequestOptions, UrlMut<'static>);
assert_send_and_sync!(cookie::Jar, cookie::Cookie<'static>, multipart::Form, multipart::Part);
assert_send_and_sync!(redirect::Policy, redirect::Action, redirect::Attempt<'static>);

// It calls its shard's engine without synchronization, so it must stay on that thread.
assert_not_impl_any!(Local: Send, Sync);

fn assert_spawnable(_: impl Future<Output: Send> + Send + 'static) {}

/// The compiler checks the body, so it need not run.
#[expect(dead_code)]
fn futures_can_be_spawned_on_a_multi_threaded_executor(
    mut client: Client,
    mut response: StreamingResponse,
    requests: (Request, http::Request<Body>),
) {
    let url = "http://127.0.0.1/";
    assert_spawnable(client.get(url).send());
    assert_spawnable(client.get(url).stream());
    assert_spawnable(async move { response.chunk().await });
    assert_spawnable(client.spawn_on(0, |local| async move { local.yield_now().await }));
    assert_spawnable(tower::Service::call(&mut client, requests.0));
    assert_spawnable(tower::Service::call(&mut client, requests.1));
    assert_spawnable(client.shutdown_async(std::time::Duration::ZERO));
    assert_spawnable(client.shutdown_now_async());
}

/// A service holds one of these for each request in flight, so rare options must stay out of it.
#[test]
fn the_future_of_send_stays_small() {
    fn get_output_size<F>(_: impl Fn(RequestBuilder) -> F) -> usize {
        size_of::<F>()
    }
    let size = get_output_size(RequestBuilder::send);
    assert!(size <= 208, "{size} bytes");
}
