//! Bad requests and settings get an error that names them, and nothing is sent.

use crate::support::*;

#[apply(e2e)]
fn a_bad_url_is_refused(way: Way) {
    let client = way.client(builder());
    for (url, cause) in [
        ("", "URL"),
        ("/relative", "URL"),
        ("http://", "host"),
        ("http://localhost:99999/", "port"),
        ("ftp://localhost/", "ftp"),
    ] {
        let error = failure(client.fetch(url), ErrorKind::Request);
        assert_names(&error, cause);
        assert_eq!((error.phase(), error.may_have_been_sent()), (Phase::Build, false));
    }
}

#[apply(e2e)]
fn line_breaks_and_nul_are_refused_before_sending(way: Way) {
    let server = Server::standard();
    let client = way.client(builder());
    let refusal = |request| failure(client.send(request), ErrorKind::Request);
    for text in ["a\r\nx-injected: s3cret", "a\nb", "a\rb", "a\0b"] {
        assert_names(&refusal(client.get(server.url(&format!("/{text}")))), "URL");
        assert_names(&refusal(client.get(server.url("/")).header(text, "v")), "header");
        let error = refusal(client.get(server.url("/")).header("x-token", text));
        assert_names(&error, "x-token");
        assert!(!format!("{error} {error:?}").contains("s3cret"));
        refusal(client.get(server.url("/")).bearer_auth(text));
    }
    assert_eq!(server.accepted(), 0);
}

#[apply(e2e)]
fn text_beyond_ascii_is_refused_as_such_and_sent_as_bytes() {
    let (server, client) = (Server::standard(), client(builder()));
    let get = || client.get(server.url("/"));
    assert_names(&failure(get().header("x", "Zoë").build(), ErrorKind::Request), "ASCII");
    assert_names(&failure(get().bearer_auth("Zoë").build(), ErrorKind::Request), "ASCII");
    assert_names(&failure(builder().user_agent("Zoë").build(), ErrorKind::Config), "ASCII");
    client.send(get().header("x", "Zoë".as_bytes())).unwrap();
    assert_eq!(server.requests()[0].header("x"), Some("Zoë"));
}

#[apply(e2e)]
fn a_declared_length_that_is_not_the_bodys_is_refused_before_sending(way: Way) {
    let server = Server::standard();
    let client = way.client(builder());
    for length in ["2", "4", "+3"] {
        let request = client.post(server.url("/")).header("content-length", length).body("abc");
        assert_names(&failure(client.send(request), ErrorKind::Request), "Content-Length");
    }
    assert_eq!(server.accepted(), 0);
}

#[apply(e2e)]
fn a_buffered_body_is_chunked_when_the_caller_says_so(way: Way) {
    let server = Server::standard();
    let client = way.client(builder());
    for body in ["abc", "", "def"] {
        let request = client.post(server.url("/echo")).header("transfer-encoding", "chunked");
        assert_eq!(client.send(request.body(body)).unwrap().text(), body);
    }
    assert_eq!(server.requests()[0].header("content-length"), None);
    assert_eq!(server.accepted(), 1);
}

#[apply(e2e)]
fn a_bad_setting_is_named() {
    for (settings, name) in [
        (builder().max_total(0), "max_total"),
        (builder().max_per_route(0), "max_per_route"),
        (builder().max_for_route("http://localhost", 0), "max_for_route"),
        (builder().shards(0), "shards"),
        (builder().handler_threads(0), "handler_threads"),
        (builder().user_agent("a\nb"), "user"),
        (defaults().cores([]), "cores"),
        (defaults().cores([1023]), "1023"),
        (defaults().cores([0, 1_000_000]), "1000000"),
    ] {
        assert_names(&failure(settings.build(), ErrorKind::Config), name);
    }
    assert_names(&builder().max_for_route("no url", 1).build().unwrap_err(), "no url");
    assert_names(&failure(Tls::new().add_root_pem(b"not PEM"), ErrorKind::Config), "certificate");
}

#[apply(e2e)]
fn the_largest_settings_mean_never(way: Way) {
    let (never, any) = (Duration::MAX, usize::MAX);
    let server = Server::standard();
    let timeouts = builder().timeout(never).read_timeout(never).connect_timeout(never);
    let ages = timeouts.lease_timeout(never).idle_timeout(never).max_lifetime(never).dns_ttl(never);
    let client = way.client(ages.max_total(any).max_per_route(any).max_waiters(any));
    for _ in 0..2 {
        assert_eq!(client.text(server.url_as(SERVER_NAME, "/")), "/");
    }
    assert_eq!(server.accepted(), 1);
    client.shutdown(never);
}

#[apply(e2e)]
fn spawning_on_a_shard_that_does_not_exist_is_an_error() {
    let client = client(builder());
    assert_names(&failure(client.spawn_on(7, |_| async {}).join(), ErrorKind::Usage), "7");
}

#[apply(e2e)]
fn the_largest_and_smallest_settings_work(way: Way) {
    let (never, most) = (Duration::MAX, usize::MAX);
    let largest = (builder().max_total(most).max_per_route(most).max_waiters(most))
        .max_body_size(most)
        .max_buffered_bytes(most)
        .max_pending_handlers(most)
        .lease_timeout(never)
        .connect_timeout(never)
        .read_timeout(never)
        .timeout(never)
        .max_lease(never)
        .tcp_user_timeout(never)
        .stall_threshold(never);
    let smallest = builder().max_total(1).handler_threads(1);
    for (settings, age) in [(largest, never), (smallest, Duration::ZERO)] {
        let settings = settings.shards(2).timings(true).dns_ttl(age).idle_timeout(age);
        let client = way.client(settings.max_lifetime(age).validate_after_inactivity(age));
        for server in plain_and_tls(Conn::serve) {
            Pending::all_succeed(client.start_many(4, server.url_as(SERVER_NAME, "/")));
            client.close_idle(age);
        }
        assert_eq!(client.stats().counters.failed, 0);
        assert_eq!(client.shutdown(never).cut_off, 0);
    }
}
