//! HTTP/2 against real nginx, nghttpd and HAProxy, over cleartext and TLS.

use std::collections::{HashMap, HashSet, VecDeque};
use std::io::{Cursor, Read};

use http::Version;
use ringfetch::Body;
use ringfetch_tests::{Haproxy, Nghttpd, Nginx};

use crate::support::*;

/// Empty, in one frame, past a frame, past the protocol's initial window, and past the client's.
const LENGTHS: [usize; 5] = [0, 100, 16_385, 65_536, 3 << 20];
const IN_FLIGHT_COUNT: usize = 32;

/// TLS routes keep the default, so that ALPN decides their protocol.
fn build_client(origin: &str, shard_count: usize) -> Caller {
    let builder = builder().shards(shard_count);
    client(if origin.starts_with("http:") { builder.http2_prior_knowledge() } else { builder })
}

/// An nginx that forwards every request to `backend`, once.
fn start_nginx_proxy(backend: &Server, directives: &str) -> Option<Nginx> {
    Nginx::start(&format!(
        "{directives} add_header X-Worker $pid; client_max_body_size 0;
         location / {{ proxy_pass {}; proxy_next_upstream off; }}",
        backend.url("")
    ))
}

#[track_caller]
fn assert_http2_body(response: &Response, expected: &[u8]) {
    assert_eq!((response.version(), response.status().as_u16()), (Version::HTTP_2, 200));
    assert!(
        response.body() == expected,
        "{} differs from {} bytes",
        response.url(),
        expected.len()
    );
}

/// Downloads `{download_path}{length}` and posts to `echo_path`, for all `lengths` at once.
fn check_transfers(
    client: &Caller,
    origin: &str,
    download_path: &str,
    echo_path: &str,
    lengths: &[usize],
) {
    let echo_url = format!("{origin}{echo_path}");
    let get_download_url = |length| format!("{origin}{download_path}{length}");
    let start_transfers = |&length: &usize| {
        let without_length = Body::reader(Cursor::new(payload(length)));
        [
            client.get(get_download_url(length)),
            client.post(&echo_url).body(payload(length)),
            client.post(&echo_url).body(without_length),
        ]
        .map(|request| (length, client.start(request)))
    };
    for (length, transfer) in lengths.iter().flat_map(start_transfers).collect::<Vec<_>>() {
        assert_http2_body(&transfer.wait().unwrap(), &payload(length));
    }

    // A stream that is dropped unread leaves its connection usable.
    let (length, dial_count) = (lengths[lengths.len() - 1], client.stats().counters.dials);
    let open_stream = || client.get(get_download_url(length)).stream_blocking().unwrap();
    drop(open_stream());
    let mut body = Vec::new();
    open_stream().into_body().read_to_end(&mut body).unwrap();
    assert!(body == payload(length));
    assert!(client.stats().counters.closes(ringfetch::CloseReason::Error) == 0);
    assert!(client.stats().counters.dials <= dial_count + 1, "at most one more shard dials");
}

/// Keeps GETs and POSTs in flight, each with a target of its own.
struct MixedLoad<'a> {
    client: Caller,
    origin: &'a str,
    in_flight: VecDeque<(String, Pending)>,
    started_count: usize,
    /// The targets of the requests that succeeded.
    answered: Vec<String>,
    /// The POSTs that failed, each with whether the error admits that it may have been sent.
    failed: HashMap<String, bool>,
}

impl<'a> MixedLoad<'a> {
    fn start(origin: &'a str, in_flight_count: usize) -> Self {
        let mut load = Self {
            client: build_client(origin, 2),
            origin,
            in_flight: VecDeque::new(),
            started_count: 0,
            answered: Vec::new(),
            failed: HashMap::new(),
        };
        (0..in_flight_count).for_each(|_| load.start_request());
        load
    }

    fn start_request(&mut self) {
        self.started_count += 1;
        let is_post = self.started_count.is_multiple_of(2);
        let port = self.origin.rsplit(':').next().unwrap();
        let target =
            format!("/{}/{port}/{}", if is_post { "post" } else { "get" }, self.started_count);
        let url = format!("{}{target}", self.origin);
        let request =
            if is_post { self.client.post(url).body("a=1") } else { self.client.get(url) };
        self.in_flight.push_back((target, self.client.start(request)));
    }

    /// Waits for the oldest request. Only a POST may fail.
    fn finish_request(&mut self) -> Option<Response> {
        let (target, request) = self.in_flight.pop_front().unwrap();
        match request.wait() {
            Ok(response) => {
                assert_http2_body(&response, target.as_bytes());
                self.answered.push(target);
                return Some(response);
            }
            Err(error) if target.starts_with("/post") => {
                self.failed.insert(target, error.may_have_been_sent());
            }
            Err(error) => panic!("GET {target} failed: {error}"),
        }
        None
    }

    /// Finishes the load, checks it against what `backend` received, and returns the failure count.
    fn finish(mut self, backend: &Server) -> usize {
        while !self.in_flight.is_empty() {
            self.finish_request();
        }
        let mut posts = HashSet::new();
        for request in backend.requests().into_iter().filter(|request| request.method == "POST") {
            assert_ne!(self.failed.get(&request.target), Some(&false), "{}", request.target);
            assert!(posts.insert(request.target.clone()), "{} was processed twice", request.target);
        }
        assert!(
            self.answered.iter().all(|target| target.starts_with("/get") || posts.contains(target))
        );
        self.failed.len()
    }
}

/// Calls `reload` under load, each time that all connections have moved to a new worker.
fn check_reloads(origin: &str, backend: &Server, reload: impl Fn()) {
    let (mut load, mut workers) = (MixedLoad::start(origin, IN_FLIGHT_COUNT), Vec::new());
    let max_reload_count = select_size(1, 3);
    for reload_count in 0..=max_reload_count {
        let (start, mut newest_worker_streak) = (Instant::now(), 0);
        let mut last_reload = start;
        while workers.len() <= reload_count || newest_worker_streak < 2 * IN_FLIGHT_COUNT {
            if let Some(response) = load.finish_request() {
                let worker = &response.headers()["x-worker"];
                if !workers.contains(worker) {
                    workers.push(worker.clone());
                }
                let is_newest = workers.last() == Some(worker);
                newest_worker_streak = if is_newest { newest_worker_streak + 1 } else { 0 };
            }
            load.start_request();
            // HAProxy ignores a signal that arrives while its master is still starting.
            if workers.len() <= reload_count && last_reload.elapsed() > TEST_TIMEOUT / 4 {
                last_reload = Instant::now();
                reload();
            }
            assert!(start.elapsed() < 3 * TEST_TIMEOUT, "no new worker took over");
        }
        if reload_count < max_reload_count {
            reload();
        }
    }
    // A POST may fail, since a server can close an idle connection just as it is sent.
    load.finish(backend);
}

#[apply(e2e)]
fn bodies_pass_through_nginx_in_both_directions() {
    let backend = Server::standard();
    let Some(nginx) = start_nginx_proxy(&backend, "") else { return };
    for origin in nginx.list_http2_origins() {
        check_transfers(&build_client(&origin, 2), &origin, "/bytes/", "/echo", &LENGTHS);
    }
}

#[apply(e2e)]
fn bodies_pass_through_haproxy_in_both_directions() {
    let backend = Server::standard();
    let Some(haproxy) = Haproxy::start(backend.addr()) else { return };
    for origin in haproxy.list_http2_origins() {
        check_transfers(&build_client(&origin, 2), &origin, "/bytes/", "/echo", &LENGTHS);
    }
}

#[apply(e2e)]
fn nghttpd_serves_and_echoes_bodies_with_default_and_unusual_settings() {
    // Padding, trailers, 1 KiB stream windows, and no HPACK table in either direction.
    let unusual = "-b 200 --trailer=x-sum:1 -w 10 -c 0 --encoder-header-table-size=0";
    for (options, lengths) in [("", &LENGTHS[..]), (unusual, &LENGTHS[..4])] {
        let Some(nghttpd) = Nghttpd::start(options) else { return };
        lengths.iter().for_each(|&length| nghttpd.put(&length.to_string(), &payload(length)));
        for origin in nghttpd.list_http2_origins() {
            // This also waits for the connection's SETTINGS. nghttpd may reset an upload that was
            // sent before them and exceeds its lowered window, as RFC 9113 §6.9.3 allows.
            let client = build_client(&origin, 1);
            let response = client.fetch(format!("{origin}/100")).unwrap();
            let trailer = response.trailers().map(|trailers| trailers["x-sum"].to_str().unwrap());
            assert_eq!(trailer, (options == unusual).then_some("1"));
            check_transfers(&client, &origin, "/", "/100", lengths);
        }
    }
}

#[apply(e2e)]
fn a_burst_past_nghttpds_stream_limit_costs_no_request() {
    let Some(nghttpd) = Nghttpd::start("-m 2") else { return };
    nghttpd.put("file", b"");
    for origin in nghttpd.list_http2_origins() {
        let client = build_client(&origin, 2);
        let start_post = |index: usize| {
            client.start(client.post(format!("{origin}/file")).body(index.to_string()))
        };
        for (index, post) in (0..60).map(start_post).collect::<Vec<_>>().into_iter().enumerate() {
            assert_http2_body(&post.wait().unwrap(), index.to_string().as_bytes());
        }
    }
}

#[apply(e2e)]
fn nginxs_keepalive_requests_costs_no_request_and_repeats_no_post() {
    for limit in [1, 3, 50] {
        let (backend, directive) = (Server::standard(), format!("keepalive_requests {limit};"));
        let Some(nginx) = start_nginx_proxy(&backend, &directive) else { return };
        for origin in nginx.list_http2_origins() {
            // In the burst, a request is displaced over 100 times. With TLS that would take too long.
            let is_burst = limit == 1 && origin.starts_with("http:");
            let mut load = MixedLoad::start(&origin, if is_burst { 200 } else { IN_FLIGHT_COUNT });
            let replaced_count = (4 * limit).max(50);
            for _ in 0..replaced_count {
                load.finish_request();
                load.start_request();
            }
            assert!(load.client.stats().counters.dials as usize >= replaced_count / limit);
            assert_eq!(load.finish(&backend), 0, "failed POSTs at a limit of {limit}");
        }
    }
}

#[apply(e2e)]
fn reloading_nginx_under_load_fails_no_get_and_repeats_no_post() {
    for origin_index in 0..2 {
        let backend = Server::standard();
        let Some(nginx) = start_nginx_proxy(&backend, "") else { return };
        check_reloads(&nginx.list_http2_origins()[origin_index], &backend, || nginx.reload());
    }
}

#[apply(e2e)]
fn reloading_haproxy_under_load_fails_no_get_and_repeats_no_post() {
    for origin_index in 0..2 {
        let backend = Server::standard();
        let Some(haproxy) = Haproxy::start(backend.addr()) else { return };
        check_reloads(&haproxy.list_http2_origins()[origin_index], &backend, || haproxy.reload());
    }
}
