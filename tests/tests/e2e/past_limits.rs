//! Each limit of `docs/limits.md`, at its default where that is affordable, in a process whose
//! memory is capped. The servers fall silent just past a limit, so a refusal that waited for more
//! would never come.

use std::net::Ipv4Addr;

use ringfetch::cookie::Jar;
use ringfetch::header::HeaderName;
use ringfetch::{Body, HeaderMap};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::{CertifiedKey, SingleCertAndKey};

use crate::support::bodies::*;
use crate::support::*;

const KIB: usize = 1024;
/// What a thread's stack counts for against the cap.
const STACK: usize = 3 * MIB;

type ReplyOfSize<'a> = &'a dyn Fn(usize) -> String;

/// From now on, taking more than `bytes` of memory aborts the test's process.
fn cap_memory(bytes: usize) {
    let in_use = (process::read_status_value("VmData") * KIB) as u64;
    if in_use > 1 << 40 {
        return report_skip("the cap on memory, as a sanitizer has mapped terabytes");
    }
    let current = Some(in_use + bytes as u64);
    setrlimit(Resource::Data, Rlimit { current, ..getrlimit(Resource::Data) }).unwrap();
}

/// Submits a GET, and keeps it going without a thread or a handler.
pub(crate) fn submit(
    client: &Client,
    url: String,
) -> impl Future<Output = Result<Response>> + use<> {
    let mut request = Box::pin(client.get(url).send());
    let early = block_on(poll_once(&mut request));
    async move {
        match early {
            Some(result) => result,
            None => request.await,
        }
    }
}

#[apply(e2e)]
fn a_responses_framing_is_refused_just_past_each_limit() {
    cap_memory(64 * MIB);
    let client = client(builder());
    let head = format!("{OK}Content-Length: 0\r\n");
    let line = |length: usize| format!("x:{}\r\n\r\n", "v".repeat(length - 6));
    let fields = |count: usize| format!("{}\r\n", "a: b\r\n".repeat(count));
    let limits: [(usize, &str, ReplyOfSize); 6] = [
        (64 * KIB, "bytes", &|n| format!("{head}{}", line(n - head.len()))),
        (256, "fields", &|n| format!("{head}{}", fields(n - 1))),
        (100, "interim", &|n| format!("{}{head}\r\n", "HTTP/1.1 102 Wait\r\n\r\n".repeat(n))),
        (64 * KIB, "bytes", &|n| format!("{CHUNKED}0\r\n{}", line(n))),
        (256, "fields", &|n| format!("{CHUNKED}0\r\n{}", fields(n))),
        (16 * KIB, "bytes", &|n| format!("{CHUNKED}0;{}\r\n\r\n", "x".repeat(n - 4))),
    ];
    let fetch = |reply: String| client.fetch(Server::replying(reply).url("/"));
    for (limit, unit, reply) in limits {
        fetch(reply(limit)).unwrap();
        let error = failure(fetch(reply(limit + 1)), ErrorKind::Protocol);
        assert_names(&error, &format!("limit of {limit} {unit}"));
    }
    let extended = format!("1;{}\r\nx\r\n", "x".repeat(KIB)).repeat(66);
    let error = failure(fetch(format!("{CHUNKED}{extended}")), ErrorKind::Protocol);
    assert_names(&error, "limit of 65536 bytes");
}

#[apply(e2e)]
fn a_body_is_refused_one_byte_past_64_mib_whether_declared_sent_or_decoded() {
    const PAST: usize = 64 * MIB + 1;
    cap_memory(192 * MIB);
    let client = client(builder());
    let frames = [
        zstd::encode_all(&[0; MIB][..], 1).unwrap().repeat(64),
        zstd::encode_all(&[0][..], 1).unwrap(),
    ]
    .concat();
    let head = format!("{OK}Content-Encoding: zstd\r\nContent-Length: {}\r\n\r\n", frames.len());
    let unframed = Server::start(|conn| {
        conn.read_request();
        conn.send(format!("{OK}\r\nx"));
        (0..64).all(|_| conn.send(vec![0; MIB]));
        conn.wait_for_close();
    });
    for server in [
        Server::replying(format!("{OK}Content-Length: {PAST}\r\n\r\n")),
        Server::replying([head.into(), frames].concat()),
        unframed,
    ] {
        let error = failure(client.fetch(server.url("/")), ErrorKind::BodyTooLarge);
        assert_names(&error, "max_body_size = 67108864");
    }
}

#[apply(e2e)]
fn a_body_that_was_delivered_compressed_is_decoded_to_at_most_64_mib() {
    cap_memory(192 * MIB);
    let frames = zstd::encode_all(&[0; MIB][..], 1).unwrap().repeat(1024);
    let head = format!("{OK}Content-Encoding: zstd\r\nContent-Length: {}\r\n\r\n", frames.len());
    let server = Server::replying([head.into(), frames].concat());
    let response = client(builder().decompress(false)).fetch(server.url("/")).unwrap();
    let error = failure(response.json::<serde_json::Value>(), ErrorKind::Decode);
    assert_names(&error, "more than 67108864 bytes");
}

#[apply(e2e)]
fn a_cookie_is_ignored_one_byte_past_each_limit() {
    let url = "http://h/".parse().unwrap();
    let limits: [(usize, ReplyOfSize); 2] = [
        (4 * KIB, &|length| format!("a={}", "x".repeat(length - 1))),
        (KIB, &|length| format!("a=1; Path=/{}", "x".repeat(length - 1))),
    ];
    for (limit, format_cookie) in limits {
        let stored_counts = [limit, limit + 1].map(|length| {
            let jar = Jar::default();
            jar.add_cookie_str(&format_cookie(length), &url);
            jar.list_cookies().len()
        });
        assert_eq!(stored_counts, [1, 0], "limit {limit}");
    }
}

#[apply(e2e)]
fn an_http2_head_is_refused_past_64_kib() {
    cap_memory(64 * MIB);
    let client = client(builder().http2_prior_knowledge());
    let fetch = |length: usize| {
        let reply = format!("{OK}x: {}\r\nContent-Length: 0\r\n\r\n", "v".repeat(length));
        client.fetch(Server::replying(reply).url("/"))
    };
    fetch(63 * KIB).unwrap();
    assert_names(&failure(fetch(64 * KIB), ErrorKind::Protocol), "65536 bytes");
}

#[apply(e2e)]
fn lengths_that_are_only_declared_set_aside_no_more_than_the_budget() {
    let server = Server::start(|conn| {
        conn.read_request();
        conn.send(format!("{OK}Content-Length: {}\r\n\r\n", 16 * MIB));
        conn.wait_at_gate();
    });
    let client = client(builder().max_buffered_bytes(32 * MIB));
    let before = process::heap_bytes();
    let requests = client.start_many(20, server.url("/"));
    server.gate().wait_for_arrivals(20);
    wait_until(|| process::heap_bytes() > before + 32 * MIB, true);
    client.await_sleep();
    assert!(process::heap_bytes() < before + 48 * MIB);
    server.gate().open();
    requests.into_iter().for_each(|request| drop(failure(request.wait(), ErrorKind::Io)));
}

#[apply(e2e)]
fn bodies_being_decoded_share_the_budget_of_those_being_received() {
    cap_memory(64 * MIB);
    let server = Server::start(|conn| {
        while let Some(request) = conn.read_request() {
            let Ok(size) = request.target[1..].parse::<usize>() else {
                conn.respond_by_target(&request);
                continue;
            };
            let body = zstd::encode_all(&*vec![0; size], 1).unwrap();
            let fields = format!("Content-Encoding: zstd\r\nContent-Length: {}", body.len());
            conn.send([format!("{OK}{fields}\r\n\r\n").into(), body].concat());
        }
    });
    // The budget is the client's, and not split between these.
    let client = client(builder().shards(4).max_buffered_bytes(3 * MIB));
    let (encoded, plain) =
        (|size: usize| server.url(&format!("/{size}")), server.url("/bytes/2000000"));
    let assert_refused = |url: &str| {
        let error = failure(client.fetch(url), ErrorKind::BodyTooLarge);
        assert_names(&error, "max_buffered_bytes = 3145728");
    };
    assert_refused(&encoded(3 * MIB));

    // Each poll decodes a quarter of a MiB, so this one is left holding most of its body.
    let mut decoding = Box::pin(client.get(encoded(5 * MIB / 2)).send());
    assert!(block_on(poll_once(&mut decoding)).is_none());
    wait_until(|| client.stats().counters.completed, 2);
    while client.fetch(&plain).is_ok() {
        assert!(block_on(poll_once(&mut decoding)).is_none(), "it never held the budget");
    }
    assert_refused(&plain);
    assert_refused(&encoded(2 * MIB));
    drop(decoding);
    for url in [plain, encoded(2 * MIB), encoded(2 * MIB)] {
        client.fetch(url).unwrap();
    }
}

#[apply(e2e)]
fn a_decoders_window_is_refused_past_its_rfcs_limit() {
    cap_memory(64 * MIB);
    let client = client(builder());
    let fetch = |coding: &str, body: &[u8]| {
        let head =
            format!("{OK}Content-Encoding: {coding}\r\nContent-Length: {}\r\n\r\n", body.len());
        client.fetch(Server::replying([head.as_bytes(), body].concat()).url("/"))
    };
    // A frame with no stated size, a window of 2^bits bytes, and one raw byte.
    let zstd = |bits: u8| [0x28, 0xb5, 0x2f, 0xfd, 0, (bits - 10) << 3, 0x09, 0, 0, b'x'];
    assert_eq!(fetch("zstd", &zstd(23)).unwrap().text(), "x");
    assert_names(&failure(fetch("zstd", &zstd(24)), ErrorKind::Decode), "too much memory");
    // Empty streams, with windows of 2^24 and 2^25 bytes.
    assert_eq!(fetch("br", &[0x3f]).unwrap().text(), "");
    assert_names(&failure(fetch("br", &[0x11, 0xd9]), ErrorKind::Decode), "window");
}

#[apply(e2e)]
fn three_codings_are_undone_and_four_are_refused() {
    cap_memory(64 * MIB);
    let (client, mut body) = (client(builder()), b"plain".to_vec());
    for count in 1..=4 {
        body = zstd::encode_all(&*body, 1).unwrap();
        let codings = vec!["zstd"; count].join(", ");
        let head = format!("{OK}Content-Encoding: {codings}\r\nContent-Length: {}", body.len());
        let server = Server::replying([head.as_bytes(), b"\r\n\r\n", &body].concat());
        match client.fetch(server.url("/")) {
            result if count <= 3 => assert_eq!(result.unwrap().body(), b"plain"),
            result => assert_names(&failure(result, ErrorKind::Decode), "limit of 3"),
        }
    }
}

#[apply(e2e)]
fn no_connection_is_dialled_past_200_of_a_route_or_800_in_all() {
    cap_memory(64 * MIB);
    let (silent, client) =
        (Port::reserve().drop_packets(), client(builder().max_total(800).max_waiters(0)));
    let url = |route: usize| format!("http://r{route}.test:{}/", silent.addr().port());
    let mut dialling = Vec::new();
    for route in 0..4 {
        dialling.extend((0..200).map(|_| submit(&client, url(route))));
        failure(client.fetch(url(route)), ErrorKind::Rejected);
    }
    failure(client.fetch(url(4)), ErrorKind::Rejected);
    assert_eq!(client.stats().total.connecting, 800);
    client.shutdown(Duration::ZERO);
}

#[apply(e2e)]
fn the_waiter_after_the_32768th_of_a_route_or_the_65536th_of_all_is_refused() {
    cap_memory(256 * MIB);
    let (server, client) = (
        Server::standard(),
        client(
            builder()
                .max_total(1)
                .load_shedding(false)
                .lease_timeout(Duration::MAX)
                .timeout(Duration::MAX)
                .read_timeout(Duration::MAX),
        ),
    );
    let held = client.occupy(&server);
    let url = |route: usize| server.url_as(&format!("r{route}.test"), "/");
    let mut waiters = Vec::new();
    for route in 0..2 {
        waiters.extend((0..32_768).map(|_| submit(&client, url(route))));
        if route == 0 {
            let error = failure(client.fetch(url(0)), ErrorKind::Rejected);
            assert_names(&error, "max_waiters_per_route = 32768");
        }
    }
    assert_names(&failure(client.fetch(url(4)), ErrorKind::Rejected), "max_waiters = 65536");
    client.await_pending(65_536);
    drop(waiters);
    client.await_pending(0);
    held.cancel();
}

#[apply(e2e)]
fn a_blocked_shard_or_handler_has_a_bounded_backlog() {
    cap_memory(256 * MIB);
    let (port, client) = (Port::reserve(), client(builder().handler_threads(1)));
    let shard = block_shard(&client, 0);
    let queued: Vec<_> = (0..800 + 65_536 + 4096).map(|_| submit(&client, port.url("/"))).collect();
    let refusal = block_on(submit(&client, port.url("/")));
    assert_names(&failure(refusal, ErrorKind::Overloaded), "70432 requests");
    drop(queued);
    shard.open();

    let handlers = Gate::default();
    for _ in 0..8192 {
        let gate = handlers.clone();
        client.get("").send_with(move |_| gate.wait_for_admission());
    }
    wait_until(|| client.stats().pending_handlers, 8192);
    let error = failure(client.fetch(port.url("/")), ErrorKind::Overloaded);
    assert_names(&error, "max_pending_handlers = 8192");
    handlers.open();
}

#[apply(e2e)]
fn each_timeout_names_its_setting_and_value() {
    cap_memory(64 * MIB);
    let (server, silent) = (Server::standard(), Port::reserve().drop_packets());
    for (name, settings, url) in [
        ("connect_timeout", builder().connect_timeout(BRIEF), silent.url("/")),
        ("read_timeout", builder().read_timeout(BRIEF), server.url("/hold")),
        ("timeout", builder().timeout(BRIEF), server.url("/hold")),
        ("max_lease", builder().max_lease(BRIEF), server.url("/hold")),
    ] {
        let error = failure(settings.build().unwrap().get(url).send_blocking(), ErrorKind::Timeout);
        assert_names(&error, &format!("({name} = 50ms)"));
    }
    let (server, client) = (Server::standard(), client(builder().max_total(1)));
    let held = client.occupy(&server);
    let refusal = client.send(client.get(server.url("/")).lease_timeout(BRIEF));
    assert_names(&failure(refusal, ErrorKind::LeaseTimeout), "(lease_timeout = 50ms)");
    held.cancel();
}

#[apply(e2e)]
fn a_setting_past_its_range_is_refused_with_the_range() {
    cap_memory(64 * MIB);
    for (settings, range) in [
        (builder().shards(1025), "1024"),
        (builder().handler_threads(1025), "1024"),
        (builder().tcp_keepalive(Duration::from_secs(32_768)), "32767"),
    ] {
        assert_names(&failure(settings.build(), ErrorKind::Config), range);
    }
}

#[apply(e2e)]
fn a_full_header_map_takes_no_more_and_causes_no_panic() {
    cap_memory(64 * MIB);
    let full: HeaderMap =
        (0..24_576).map(|n| (HeaderName::try_from(format!("h{n}")).unwrap(), n.into())).collect();
    let client = client(builder().default_headers(full.clone()));
    let request = client.get("http://unused.test/").headers(full.clone()).header("more", "1");
    assert_names(&failure(request.build(), ErrorKind::Request), "limit is 24576");
    let settings = builder().default_headers(full).user_agent("more");
    assert_names(&failure(settings.build(), ErrorKind::Config), "too many default_headers");
}

#[apply(e2e)]
fn a_stuck_resolver_holds_320_threads_and_4096_names() {
    cap_memory(64 * MIB + 320 * STACK);
    let (port, gate) = (Port::reserve(), Gate::default());
    let held = gate.clone();
    let settings = builder().max_total(5000).resolver(move |_: &str| {
        held.wait_for_admission();
        Err(std::io::Error::other("no such name"))
    });
    let (client, number) = (client(settings), port.addr().port());
    let url = |name: usize| format!("http://n{name}.test:{number}/");
    let stuck: Vec<_> = (0..320 + 4096).map(|name| submit(&client, url(name))).collect();
    let error = failure(client.fetch(url(9999)), ErrorKind::Dns);
    assert_names(&error, "4096 names wait for the resolver");
    wait_until(|| (256..=320).contains(&gate.arrival_count()), true);
    client.shutdown(Duration::ZERO);
    gate.open();
    drop(stuck);
}

#[apply(e2e)]
fn readers_that_outlive_their_requests_hold_256_threads_past_max_total() {
    struct Stuck(Gate);

    impl std::io::Read for Stuck {
        fn read(&mut self, _: &mut [u8]) -> std::io::Result<usize> {
            self.0.wait_for_admission();
            Ok(0)
        }
    }

    cap_memory(64 * MIB + 300 * STACK);
    let (server, gate, client) =
        (Server::standard(), Gate::default(), client(builder().max_total(16)));
    let upload =
        || client.start(client.post(server.url("/")).body(Body::reader(Stuck(gate.clone()))));
    for round in 1..=17 {
        let uploads = [(); 16].map(|()| upload());
        gate.wait_for_arrivals(16 * round);
        uploads.into_iter().for_each(Pending::cancel);
    }
    assert_names(&failure(upload().wait(), ErrorKind::Resources), "272 uploads are blocked");
    gate.open();
    wait_until(|| upload().wait().is_ok(), true);
}

#[apply(e2e)]
fn only_the_first_64_addresses_of_a_name_are_tried() {
    cap_memory(64 * MIB);
    let server = Server::standard();
    let refusing = Port::at((Ipv4Addr::new(127, 0, 0, 2), server.addr().port()).into()).unwrap();
    let (bad, good) = (refusing.addr().ip(), server.addr().ip());
    let after = |count: usize| {
        let resolver = move |_: &str| Ok([vec![bad; count], vec![good]].concat());
        client(builder().resolver(resolver)).fetch(server.url_as(SERVER_NAME, "/"))
    };
    after(63).unwrap();
    assert_names(&failure(after(64), ErrorKind::Connect), "127.0.0.2");
}

#[apply(e2e)]
fn a_tls_handshake_message_past_64_kib_is_refused() {
    cap_memory(64 * MIB);
    let identity = authority().server_identity();
    let chain = CertificateDer::from_pem_slice(identity.cert_pem.as_bytes()).unwrap();
    let chain = vec![chain.clone(); 64 * KIB / (chain.len() + 5) + 1];
    let key = PrivateKeyDer::from_pem_slice(identity.key_pem.as_bytes()).unwrap();
    let mut config = identity.server_config(&[&rustls::version::TLS13]);
    let certified = CertifiedKey::from_der(chain, key, config.crypto_provider()).unwrap();
    config.cert_resolver = Arc::new(SingleCertAndKey::from(certified));
    let server = Port::reserve().tls_with(config).serve(Conn::serve);
    let error = failure(client(builder()).fetch(server.url("/")), ErrorKind::Tls);
    assert_names(&error, "limit of 64 KiB");
}

#[apply(e2e)]
fn tls_sessions_are_kept_for_256_hosts() {
    cap_memory(64 * MIB + 32 * STACK);
    let mut config = authority().server_identity().server_config(&[&rustls::version::TLS13]);
    config.session_storage = rustls::server::ServerSessionMemoryCache::new(4096);
    let server = crate::tls::telling_whether_resumed(config);
    let client = client(builder().tls(Tls::new().danger_accept_invalid_certs(true)));
    let resumes = |host: usize| client.text(server.url_as(&format!("h{host}.test"), "/")) == "true";
    assert!(!(0..256).any(resumes));
    assert_eq!([0, 256, 1, 0].map(resumes), [true, false, true, false]);
}
