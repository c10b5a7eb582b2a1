//! A shard whose core other threads compete for.

use ringfetch::host::allowed_cores;
use rustix::thread::{CpuSet, sched_setaffinity};

use crate::support::*;

const SPINNER_COUNT: usize = 3;

/// Gives the first shard work, and returns its affinity mask and the core in its stats.
fn read_placement(client: &Client) -> (Vec<usize>, Option<usize>) {
    let own = client.clone();
    let read = move |_| async move { (process::affinity(), own.stats().shards[0].core) };
    client.spawn_on(0, read).join().unwrap()
}

/// Keeps the first shard runnable for `BRIEF`, so that it must share its core with the spinners.
fn keep_shard_busy(client: &Client) {
    let task = client.spawn_on(0, |local| async move {
        let start = Instant::now();
        while start.elapsed() < BRIEF {
            local.yield_now().await;
        }
    });
    task.join().unwrap();
}

fn spawn_spinner(core: usize, is_running: Arc<AtomicBool>) -> thread::JoinHandle<()> {
    thread::spawn(move || {
        let mut mask = CpuSet::new();
        mask.set(core);
        sched_setaffinity(None, &mask).unwrap();
        while is_running.load(SeqCst) {
            std::hint::spin_loop();
        }
    })
}

#[apply(e2e)]
fn only_a_shard_that_chose_its_core_is_unpinned_under_contention() {
    let allowed = allowed_cores().unwrap();
    if allowed.len() < 2 || ringfetch::host::cpu_quota().is_some() {
        return report_skip("moving a shard, which needs two cores and no CPU quota");
    }
    for (settings, is_movable) in [
        (defaults(), true),
        (defaults().pin(true), false),
        (defaults().cores([allowed[0]]), false),
        (defaults().all_cores(), false),
    ] {
        let client = client(settings.shards(1));
        let core = client.stats().shards[0].core.unwrap();
        let is_running = Arc::new(AtomicBool::new(true));
        let spinners = [(); SPINNER_COUNT].map(|()| spawn_spinner(core, is_running.clone()));
        let expected = if is_movable { (allowed.clone(), None) } else { (vec![core], Some(core)) };
        let observe = || {
            keep_shard_busy(&client);
            read_placement(&client)
        };
        wait_until(observe, expected);
        is_running.store(false, SeqCst);
        spinners.into_iter().for_each(|spinner| spinner.join().unwrap());
    }
}
