//! A warm request's allocations. A test of its own, since it replaces the allocator.

#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::time::Duration;

use ringfetch::{Client, ClientBuilder, Driver, Url};
use ringfetch_tests::{Server, report_skip};

const REQUESTS: usize = 500;

thread_local! {
    static ALLOCATIONS: Cell<usize> = const { Cell::new(0) };
}

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: every call goes to the system's allocator unchanged. `realloc` defaults to these two.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the caller's promise.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(pointer, layout) }
    }
}

/// What the shard's thread allocates during each of many warm requests, fewest first.
fn allocations_per_request(builder: ClientBuilder, driver: Driver) -> Vec<usize> {
    let server = Server::replying("HTTP/1.1 200 OK\r\ncontent-length: 5\r\n\r\nhello");
    let url = Url::parse(&server.url("/")).unwrap();
    let client = builder.shards(1).driver(driver).no_proxy().build().unwrap();
    let task = client.spawn_on(0, move |local| async move {
        let mut counts = Vec::with_capacity(REQUESTS);
        for _ in 0..REQUESTS {
            let before = ALLOCATIONS.get();
            let response = local.get(&url).timeout(Duration::from_secs(30)).send().await.unwrap();
            assert_eq!(response.body(), b"hello");
            counts.push(ALLOCATIONS.get() - before);
        }
        counts.sort_unstable();
        counts
    });
    task.join().unwrap()
}

fn assert_two_allocations(create_builder: fn() -> ClientBuilder) {
    // All but the first few, which dial and fill the slabs.
    assert_eq!(allocations_per_request(create_builder(), Driver::Epoll)[REQUESTS - 5], 2);
    if let Err(refusal) = ringfetch::host::probe_io_uring() {
        return report_skip(&format!("allocations on io_uring: {refusal}"));
    }
    // glommio allocates for its own turn once a millisecond, which on a loaded machine can fall
    // within most requests. The least shows what a request itself needs.
    assert_eq!(allocations_per_request(create_builder(), Driver::IoUring)[0], 2);
}

#[test]
fn a_warm_local_request_makes_two_allocations() {
    assert_two_allocations(Client::builder);
}

#[test]
fn a_warm_local_http2_request_makes_two_allocations() {
    assert_two_allocations(|| Client::builder().http2_prior_knowledge());
}
