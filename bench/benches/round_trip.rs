//! One request at a time to the built-in origin, through each way in.

use std::time::Instant;

use criterion::Criterion;
use futures_lite::future::block_on;
use ringfetch::{Client, Url};
use ringfetch_bench::origin::{Options, Origin};

fn main() -> anyhow::Result<()> {
    let origin = Origin::start(Options::default())?;
    let url = Url::parse(&origin.url("/"))?;
    let client = Client::builder().shards(1).no_proxy().build()?;

    let mut criterion = Criterion::default().configure_from_args();
    let mut group = criterion.benchmark_group("round trip");
    group.bench_function("send", |b| b.iter(|| block_on(client.get(&url).send()).unwrap()));
    group.bench_function("send_blocking", |b| b.iter(|| client.get(&url).send_blocking().unwrap()));
    group.bench_function("send_with", |b| {
        b.iter(|| {
            let (sender, outcome) = std::sync::mpsc::channel();
            client.get(&url).send_with(move |outcome| sender.send(outcome).unwrap());
            outcome.recv().unwrap().into_result().unwrap()
        });
    });
    group.bench_function("Local", |b| {
        b.iter_custom(|count| {
            let url = url.clone();
            let task = client.spawn_on(0, move |local| async move {
                let started = Instant::now();
                for _ in 0..count {
                    local.get(&url).send().await.unwrap();
                }
                started.elapsed()
            });
            task.join().unwrap()
        });
    });
    group.finish();
    criterion.final_summary();
    Ok(())
}
