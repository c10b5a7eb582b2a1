//! Request loops that run on the shards themselves, so that no request crosses a thread.
//!
//! `cargo run --example shard_local`

mod support;

use std::cell::Cell;
use std::error::Error;
use std::rc::Rc;

use ringfetch::{Client, Local, Url};

const LOOPS_PER_SHARD: usize = 8;
const REQUESTS_PER_LOOP: usize = 100;
const BODY_SIZE: usize = 64;

/// A shard's tasks share its thread, so they can share an `Rc`. They must not block.
async fn run_loops(local: Local, url: Url) -> ringfetch::Result<usize> {
    let received = Rc::new(Cell::new(0));
    let start_loop = |_| {
        let (client, url, received) = (local.clone(), url.clone(), received.clone());
        local.spawn(async move {
            for _ in 0..REQUESTS_PER_LOOP {
                let response = client.get(&url).send().await?.error_for_status()?;
                received.set(received.get() + response.body().len());
            }
            ringfetch::Result::Ok(())
        })
    };
    for task in (0..LOOPS_PER_SHARD).map(start_loop).collect::<Vec<_>>() {
        task.await??;
    }
    Ok(received.get())
}

fn main() -> Result<(), Box<dyn Error>> {
    let url = Url::parse(&format!("{}/{BODY_SIZE}", support::start_server()?))?;
    let client = Client::builder().shards(2).no_proxy().build()?;

    let start_shard = |shard| {
        let url = url.clone();
        client.spawn_on(shard, move |local| run_loops(local, url))
    };
    for task in (0..client.shards()).map(start_shard).collect::<Vec<_>>() {
        assert_eq!(task.join()??, LOOPS_PER_SHARD * REQUESTS_PER_LOOP * BODY_SIZE);
    }
    for shard in client.stats().shards {
        let counts = shard.counters;
        println!("{}: {} requests, {} dials", shard.name, counts.completed, counts.dials);
    }
    Ok(())
}
