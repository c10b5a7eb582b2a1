//! A handler gets exactly one outcome, off the shards, and cannot hurt anything else.

use std::assert_matches;

use crate::support::*;

/// A handler that passes its outcome on.
fn forward(outcomes: &mpsc::Sender<Outcome>) -> impl FnOnce(Outcome) + Send + 'static {
    let outcomes = outcomes.clone();
    move |outcome| outcomes.send(outcome).unwrap()
}

fn thread_name() -> String {
    thread::current().name().unwrap_or_default().to_owned()
}

#[apply(e2e_both_protocols)]
fn every_handler_runs_once_and_never_on_a_shard_even_when_cancels_race_responses() {
    let (server, closed) = (Server::standard(), Port::reserve());
    let client = client(builder().shards(2).max_per_route(4).max_waiters(50));
    let (report, reports) = mpsc::channel();
    for n in 0..600 {
        let url = match n % 10 {
            0 => closed.url("/"),
            1 => "no url".to_owned(),
            _ => server.url("/"),
        };
        let report = report.clone();
        let handle = client.get(url).send_with(move |_| report.send((n, thread_name())).unwrap());
        if n % 3 == 0 {
            thread::sleep(Duration::from_micros(n));
            handle.cancel();
            handle.cancel();
        }
    }
    drop(report);
    let (mut numbers, threads): (Vec<_>, Vec<_>) = reports.iter().unzip();
    numbers.sort_unstable();
    assert!(numbers.into_iter().eq(0..600));
    for shard in 0..2 {
        assert!(
            !threads.contains(&client.spawn_on(shard, |_| async { thread_name() }).join().unwrap())
        );
    }
}

#[apply(e2e_both_protocols)]
fn a_cancel_or_a_wait_that_times_out_gives_cancelled_with_the_context() {
    let server = Server::standard();
    let client = client(builder());
    let (report, outcomes) = mpsc::channel();
    for (index, by_waiting) in [false, true].into_iter().enumerate() {
        let handle = client.get(server.url("/hold")).context(7u8).send_with(forward(&report));
        server.gate().wait_for_arrivals(index + 1);
        if by_waiting {
            failure(handle.wait_timeout(BRIEF), ErrorKind::Timeout);
        } else {
            handle.cancel();
        }
        let Outcome::Cancelled(error) = outcomes.recv_timeout(TEST_TIMEOUT).unwrap() else {
            panic!("not cancelled");
        };
        assert_eq!((error.kind(), error.context()), (ErrorKind::Cancelled, Some(&7u8)));
    }
}

#[apply(e2e_both_protocols)]
fn waiting_on_a_handle_returns_after_the_handler_and_a_late_cancel_does_nothing() {
    let server = Server::standard();
    let client = client(builder());
    let (report, outcomes) = mpsc::channel();
    client.get(server.url("/")).send_with(forward(&report)).wait().unwrap();
    assert_matches!(outcomes.try_recv(), Ok(Outcome::Completed(_)));
    let handle = client.get(server.url("/")).send_with(forward(&report));
    assert_matches!(outcomes.recv_timeout(TEST_TIMEOUT), Ok(Outcome::Completed(_)));
    let later = client.occupy(&server);
    handle.cancel();
    server.gate().open();
    assert_eq!(later.text(), "/hold");
}

#[apply(e2e_both_protocols)]
fn a_stuck_handler_holds_up_neither_io_nor_other_handlers() {
    let server = Server::standard();
    let client = client(builder().handler_threads(2));
    let gate = Gate::default();
    let held = gate.clone();
    client.get(server.url("/")).send_with(move |_| held.wait_for_admission());
    let others = client.start_many(20, server.url("/"));
    gate.wait_for_arrivals(1);
    assert_eq!(client.get(server.url("/")).send_blocking().unwrap().text(), "/");
    Pending::all_succeed(others);
    gate.open();
}

#[apply(e2e_both_protocols)]
fn a_handler_may_make_a_blocking_request() {
    let server = Server::standard();
    let client = client(builder().handler_threads(1).max_total(1));
    let (report, inner) = mpsc::channel();
    let request = client.get(server.url("/inner"));
    client.get(server.url("/")).send_with(move |_| report.send(request.send_blocking()).unwrap());
    assert_eq!(inner.recv_timeout(TEST_TIMEOUT).unwrap().unwrap().text(), "/inner");
}

#[apply(e2e_both_protocols)]
fn a_panicking_handler_loses_no_other_completion() {
    let server = Server::standard();
    let client = client(builder().handler_threads(1));
    let mut others = Vec::new();
    for _ in 0..10 {
        client.get(server.url("/")).send_with(|_| panic!("a handler's own fault"));
        others.push(client.start_get(server.url("/")));
    }
    Pending::all_succeed(others);
    client.get(server.url("/")).send_with(|_| panic!("again")).wait_timeout(TEST_TIMEOUT).unwrap();
}

#[apply(e2e_both_protocols)]
fn handlers_run_on_the_users_executor_if_there_is_one() {
    let server = Server::standard();
    let (submit, jobs) = mpsc::channel();
    let client = client(builder().handler_executor(move |job| submit.send(job).unwrap()));
    let (report, threads) = mpsc::channel();
    client.get(server.url("/")).send_with(move |_| report.send(thread::current().id()).unwrap());
    jobs.recv_timeout(TEST_TIMEOUT).unwrap()();
    assert_eq!(threads.try_recv(), Ok(thread::current().id()));
}

#[apply(e2e_both_protocols)]
fn when_handlers_fall_behind_new_requests_are_refused_and_no_outcome_is_lost() {
    let server = Server::standard();
    let client = client(builder().handler_threads(1).max_pending_handlers(8));
    let (gate, (report, outcomes)) = (Gate::default(), mpsc::channel());
    let held = gate.clone();
    client.get(server.url("/")).send_with(move |_| held.wait_for_admission());
    gate.wait_for_arrivals(1);
    for sent in 1..=8 {
        client.get(server.url("/")).send_with(forward(&report));
        let (counters, refused) = (|| client.stats().counters, || client.stats().counters.refused);
        wait_until(|| counters().completed + refused(), sent + 1);
    }
    for _ in 0..100 {
        client.get(server.url("/")).send_with(forward(&report));
    }
    gate.open();
    drop(report);
    let outcomes: Vec<_> = outcomes.iter().collect();
    assert_eq!(outcomes.len(), 108);
    assert!(server.requests().len() <= 9, "{} were sent", server.requests().len());
    for outcome in outcomes {
        if let Outcome::Failed(error) = outcome {
            assert_eq!(error.kind(), ErrorKind::Overloaded);
            assert_names(&error, "max_pending_handlers");
        }
    }
    assert_eq!(client.text(server.url("/")), "/");
}

/// A client whose only handler thread waits at the gate, with no room for another handler.
fn with_handlers_behind(server: &Server) -> (Caller, Gate) {
    let (client, gate) =
        (client(builder().handler_threads(1).max_pending_handlers(1)), Gate::default());
    let held = gate.clone();
    client.get(server.url("/")).send_with(move |_| held.wait_for_admission());
    gate.wait_for_arrivals(1);
    (client, gate)
}

#[apply(e2e_both_protocols)]
fn a_shard_queues_only_so_many_refusals_and_runs_the_other_handlers_itself() {
    const QUEUED: usize = 16_384;
    let server = Server::standard();
    let (client, gate) = with_handlers_behind(&server);
    let (report, threads) = mpsc::channel();
    let url = server.url("/");
    let flood = client.spawn_on(0, |local| async move {
        for _ in 0..QUEUED + 10 {
            let report = report.clone();
            local.get(&url).send_with(move |outcome| {
                assert_names(&failure(outcome.into_result(), ErrorKind::Overloaded), "max_pending");
                report.send(thread_name()).unwrap();
            });
        }
    });
    flood.join().unwrap();
    assert_eq!(client.stats().pending_handlers, QUEUED + 1);
    assert_eq!(threads.try_iter().collect::<Vec<_>>(), ["ringfetch-0"; 10]);
    gate.open();
    assert_eq!(threads.iter().filter(|name| name == "ringfetch-done").count(), QUEUED);
}

#[apply(e2e_both_protocols)]
fn a_handler_whose_job_the_executor_drops_still_runs() {
    let (server, client) = (Server::standard(), client(builder().handler_executor(drop)));
    let (report, outcomes) = mpsc::channel();
    client.get(server.url("/a")).send_with(move |outcome| report.send(outcome).unwrap());
    assert_eq!(outcomes.recv_timeout(TEST_TIMEOUT).unwrap().into_result().unwrap().text(), "/a");
}

#[apply(e2e_both_protocols)]
fn an_expired_wait_does_not_claim_that_the_request_was_never_submitted() {
    let (server, client) = (Server::standard(), client(builder()));
    let handle = client.get(server.url("/hold")).send_with(drop);
    server.gate().wait_for_arrivals(1);
    let error = failure(handle.wait_timeout(BRIEF), ErrorKind::Timeout);
    assert_eq!((error.phase(), error.may_have_been_sent()), (Phase::FirstByte, true));
}

#[apply(e2e)]
fn a_task_that_never_yields_cannot_queue_requests_without_bound() {
    let server = Server::standard();
    let client = client(builder().max_total(1).max_waiters(0).max_pending_handlers(1));
    let (url, own) = (server.url("/"), Client::clone(&client));
    let flood = client.spawn_on(0, |local| async move {
        let (start, send) = (own.stats().counters.refused, || local.get(&*url).send_with(drop));
        std::iter::repeat_with(send).take(5_000).for_each(drop);
        own.stats().counters.refused - start
    });
    assert!(flood.join().unwrap() > 0);
}

#[apply(e2e_both_protocols)]
fn refusals_of_what_a_handler_sends_are_not_queued() {
    let server = Server::standard();
    let client = client(builder().handler_threads(1).max_pending_handlers(1));
    let (own, url, (report, pending)) = (Client::clone(&client), server.url("/"), mpsc::channel());
    client.get(server.url("/")).send_with(move |_| {
        let (report_refusal, refusals) = mpsc::channel();
        (0..100).for_each(|_| drop(own.get(&*url).send_with(forward(&report_refusal))));
        report.send((own.stats().pending_handlers, refusals.try_iter().count())).unwrap();
    });
    assert_eq!(pending.recv_timeout(TEST_TIMEOUT), Ok((1, 100)));
}

#[apply(e2e_both_protocols)]
fn a_handler_that_retries_every_refusal_does_not_overflow_its_stack() {
    fn retry(client: Client, left: usize, done: mpsc::Sender<()>) {
        client.get("no url").send_with(move |_| match left {
            0 => done.send(()).unwrap(),
            _ => retry(client, left - 1, done),
        });
    }
    let server = Server::standard();
    let ((client, gate), (done, end)) = (with_handlers_behind(&server), mpsc::channel());
    retry(Client::clone(&client), 10_000, done);
    gate.open();
    end.recv_timeout(TEST_TIMEOUT).unwrap();
}

#[apply(e2e)]
fn slow_handlers_get_no_more_threads_after_a_shutdown_than_before() {
    let (client, gate) = (client(builder().handler_threads(2)), Gate::default());
    client.get("no url").send_with(drop);
    client.shutdown(TEST_TIMEOUT);
    let handles = [(); 50].map(|()| {
        let held = gate.clone();
        client.get("no url").send_with(move |_| held.wait_for_admission())
    });
    gate.wait_for_arrivals(2);
    wait_until(
        || process::threads().into_values().filter(|name| name == "ringfetch-done\n").count(),
        2,
    );
    gate.open();
    handles.into_iter().for_each(|handle| handle.wait_timeout(TEST_TIMEOUT).unwrap());
}

#[apply(e2e_both_protocols)]
fn handlers_that_retry_every_refusal_are_served_once_the_slow_one_has_returned() {
    fn retry(client: Client, url: String, done: mpsc::Sender<Outcome>) {
        client.get(&*url).send_with(move |outcome| match &outcome {
            Outcome::Failed(_) => retry(client, url, done),
            _ => done.send(outcome).unwrap(),
        });
    }
    let server = Server::standard();
    let ((client, gate), (done, end)) = (with_handlers_behind(&server), mpsc::channel());
    (0..3).for_each(|_| retry(Client::clone(&client), server.url("/"), done.clone()));
    gate.open();
    (0..3).for_each(|_| drop(end.recv_timeout(TEST_TIMEOUT).unwrap()));
}

#[apply(e2e)]
fn a_slow_executor_is_given_only_so_many_refusals() {
    const QUEUED: usize = 16_384;
    let (submit, jobs) = mpsc::channel();
    let settings = builder().max_pending_handlers(1);
    let client = client(settings.handler_executor(move |job| submit.send(job).unwrap()));
    let send_on_the_shard = |count: usize| {
        let task = client.spawn_on(0, move |local| async move {
            let has_run = Arc::new(AtomicUsize::new(0));
            for has_run in std::iter::repeat_n(has_run.clone(), count) {
                local.get("no url").send_with(move |_| _ = has_run.fetch_add(1, SeqCst));
            }
            count - has_run.load(SeqCst)
        });
        task.join().unwrap()
    };
    let mut held = Vec::new();
    while let accepted @ 1.. = send_on_the_shard(1000) {
        held.extend(jobs.iter().take(accepted));
        assert!(held.len() < QUEUED + 1000);
    }
    assert!(held.len() > QUEUED);
    held.into_iter().for_each(|job| job());
}

#[apply(e2e_both_protocols)]
fn a_shutdown_from_a_refusal_still_counts_the_handler_that_is_running() {
    let server = Server::standard();
    let ((client, gate), (report, left)) = (with_handlers_behind(&server), mpsc::channel());
    let own = Client::clone(&client);
    client.get(server.url("/")).send_with(move |_| report.send(own.shutdown_now()).unwrap());
    assert_eq!(left.try_recv().unwrap().handlers_left, 1);
    gate.open();
}
