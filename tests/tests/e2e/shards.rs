//! Shard threads, the tasks that users run on them, and the watchdog.

use ringfetch::host::allowed_cores;

use crate::support::*;

#[apply(e2e)]
fn a_shard_is_pinned_to_its_core_and_helper_threads_are_not() {
    let (server, cores) = (Server::standard(), allowed_cores().unwrap());
    let mask_of = |client: &Client, shard| {
        client.spawn_on(shard, |_| async { process::affinity() }).join().unwrap()
    };
    let everywhere = client(defaults().all_cores().pin(true));
    assert_eq!(everywhere.shards(), cores.len());
    for (shard, stats) in everywhere.stats().shards.iter().enumerate() {
        assert_eq!(mask_of(&everywhere, shard), [stats.core.unwrap()]);
    }
    assert_eq!(mask_of(&client(defaults().pin(false)), 0), cores);
    assert!((1..=cores.len().min(4)).contains(&client(defaults()).shards()));

    let last = *cores.last().unwrap();
    let (report, masks) = mpsc::channel();
    let from_resolver = report.clone();
    let pinned = client(defaults().cores([last]).resolver(move |_: &str| {
        from_resolver.send(process::affinity()).unwrap();
        Ok(vec![std::net::Ipv4Addr::LOCALHOST.into()])
    }));
    assert_eq!((pinned.shards(), mask_of(&pinned, 0)), (1, vec![last]));
    let request = pinned.get(server.url_as(SERVER_NAME, "/"));
    request.send_with(move |_| report.send(process::affinity()).unwrap());
    for _ in ["resolver", "handler"] {
        let mask = masks.recv_timeout(TEST_TIMEOUT).unwrap();
        assert!(cores.len() == 1 || mask != [last], "a helper is confined to the shard's core");
    }
    assert_eq!(process::affinity(), cores);
}

#[apply(e2e)]
fn local_tasks_spawn_sleep_and_yield() {
    let client = client(builder().shards(2));
    let task = client.spawn_on(1, |local| async move {
        let (start, order) =
            (Instant::now(), std::rc::Rc::new(std::cell::RefCell::new(Vec::new())));
        let sleepers = [3, 1, 2].map(|n| {
            let (inner, order) = (local.clone(), order.clone());
            local.spawn(async move {
                inner.sleep_until(start + BRIEF / 5 * n).await;
                assert!(start.elapsed() >= BRIEF / 5 * n);
                order.borrow_mut().push(n);
            })
        });
        // A task that only yields must not keep timers and other tasks from running.
        while order.borrow().len() < 3 {
            local.yield_now().await;
        }
        for sleeper in sleepers {
            sleeper.await.unwrap();
        }
        (local.shard(), order.borrow().len())
    });
    assert_eq!(block_on(task).unwrap(), (1, 3));
}

#[apply(e2e)]
fn a_local_task_can_await_another_thread_and_the_shared_client() {
    let server = Server::standard();
    let client = client(builder().shards(2));
    let (wake, woken) = tokio::sync::oneshot::channel::<String>();
    let shared = Client::clone(&client);
    let task = client.spawn_on(0, |_| async move { shared.get(woken.await.unwrap()).send().await });
    thread::sleep(BRIEF / 5);
    wake.send(server.url("/")).unwrap();
    assert_eq!(task.join().unwrap().unwrap().text(), "/");
}

#[apply(e2e)]
fn blocking_on_a_shard_is_an_error_not_a_deadlock() {
    let server = Server::standard();
    let client = client(builder());
    let request = client.get(server.url("/"));
    let result = client.spawn_on(0, |_| async move { request.send_blocking() }).join().unwrap();
    assert_names(&failure(result, ErrorKind::Usage), "send_blocking");
    assert_eq!(server.accepted(), 0);
}

#[apply(e2e)]
fn a_panic_reaches_the_join_handle_and_leaves_the_shard_running() {
    let server = Server::standard();
    let client = client(builder());
    let bystander = client.occupy(&server);
    let url = server.url("/hold");
    let with_a_request = client.spawn_on(0, |local| async move {
        poll_once(local.get(url).send()).await;
        let child = local.spawn(async { panic!("in a child") });
        assert_names(&failure::<()>(child.await, ErrorKind::Panic), "in a child");
        panic!("in a task");
    });
    assert_names(&failure::<()>(with_a_request.join(), ErrorKind::Panic), "in a task");
    let at_once = client.spawn_on(0, |_| -> std::future::Ready<()> { panic!("in the closure") });
    failure(at_once.join(), ErrorKind::Panic);
    server.gate().open();
    assert_eq!(bystander.text(), "/hold");
}

#[apply(e2e)]
fn a_blocked_shard_is_reported_and_new_requests_avoid_it() {
    Way::each(&[Way::Tokio, Way::Lite, Way::Blocking, Way::Handler], |way| {
        let server = Server::standard();
        let (report, stalls) = mpsc::channel();
        let settings = builder().shards(2).stall_threshold(BRIEF).on_stall(move |stall| {
            let _ = report.send((stall.name.clone(), stall.duration));
        });
        let client = way.client(settings);
        for shard in 0..2 {
            client.text(server.url("/"));
            let blocked = block_shard(&client, shard);
            let name = client.stats().shards[shard].name.clone();
            let mut reports = std::iter::repeat_with(|| stalls.recv_timeout(TEST_TIMEOUT).unwrap());
            assert!(reports.find(|stall| stall.0 == name).unwrap().1 >= BRIEF);
            wait_until(|| client.stats().shards[shard].stalled_for >= Some(BRIEF), true);
            Pending::all_succeed(client.start_many(8, server.url("/")));
            blocked.open();
            wait_until(|| client.stats().shards[shard].stalled_for, None);
        }
    });
}

#[apply(e2e)]
fn new_requests_go_to_the_shortest_stall_when_every_shard_is_stalled() {
    let (server, client) = (Server::standard(), client(builder().shards(2).stall_threshold(BRIEF)));
    for shards in [[0, 1], [1, 0]] {
        let [first, last] = shards.map(|shard| {
            let blocked = block_shard(&client, shard);
            wait_until(|| client.stats().shards[shard].stalled_for.is_some(), true);
            blocked
        });
        let requests = client.start_many(8, server.url("/"));
        last.open();
        Pending::all_succeed(requests);
        first.open();
        wait_until(|| client.stats().shards[shards[0]].stalled_for, None);
    }
}

#[apply(e2e)]
fn a_blocked_shards_idle_connection_holds_up_no_request_that_can_evict_another() {
    let (server, other) = (Server::standard(), Server::standard());
    let client = client(builder().shards(2).max_total(2).stall_threshold(BRIEF));
    let fetch_on = |shard, url: String| client.spawn_on(shard, |local| local.get(url).send());
    fetch_on(0, server.url("/")).join().unwrap().unwrap();
    fetch_on(1, other.url("/")).join().unwrap().unwrap();
    let blocked = block_shard(&client, 0);
    let request = fetch_on(1, server.url("/passed"));
    wait_until(|| server.requests().len(), 2);
    assert_eq!(request.join().unwrap().unwrap().text(), "/passed");
    blocked.open();
}

#[apply(e2e)]
fn a_shard_that_a_waker_has_killed_does_not_keep_the_others_from_ending() {
    struct Panics;
    impl std::task::Wake for Panics {
        fn wake(self: Arc<Self>) {
            panic!("in a waker");
        }
    }
    let (server, client) = (Server::standard(), builder().shards(2).build().unwrap());
    let waker = Arc::new(Panics).into();
    let mut request = Box::pin(client.get(server.url("/hold")).send());
    assert!(request.as_mut().poll(&mut std::task::Context::from_waker(&waker)).is_pending());
    server.gate().open();
    wait_until(|| client.stats().counters.completed, 1);
    let started = Instant::now();
    client.shutdown(2 * TEST_TIMEOUT);
    assert!(started.elapsed() < TEST_TIMEOUT);
}

#[apply(e2e)]
fn an_idle_client_uses_no_cpu() {
    let server = Server::standard();
    let clients = Way::ALL.map(|way| way.client(builder().shards(2)));
    for client in &clients {
        client.text(server.url_as(SERVER_NAME, "/"));
    }
    // A client may take a moment to settle; one that polls or ticks never has a quiet spell.
    let quiet_spell = || {
        let before = process::count_other_context_switches();
        let start = process::cpu_time();
        thread::sleep(6 * BRIEF);
        let busy = process::cpu_time() - start;
        (process::count_other_context_switches() - before, busy < BRIEF / 5)
    };
    wait_until(quiet_spell, (0, true));
}

#[apply(e2e)]
fn a_busy_polling_shard_serves_and_then_goes_to_sleep(way: Way) {
    let server = Server::standard();
    let client = way.client(builder().busy_poll(Duration::from_millis(1)));
    Pending::all_succeed(client.start_many(5, server.url("/")));
    let turns_in_a_while = || {
        let before = client.stats().shards[0].turns;
        thread::sleep(BRIEF);
        client.stats().shards[0].turns - before
    };
    wait_until(turns_in_a_while, 0);
}
