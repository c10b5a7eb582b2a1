//! `send`, flag by flag.

use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::net::UnixListener;

use ringfetch_tests::{Nginx, Port, SERVER_NAME, Server, authority, payload};
use rustix::process::{Pid, PidfdFlags, PidfdGetfdFlags, pidfd_getfd, pidfd_open};

use crate::support::{BINARY, TempDir, origin, run, run_outside};

#[test]
fn nginx_bodies_arrive_whole_over_one_connection_plain_and_tls() {
    let Some(nginx) = Nginx::start("") else { return };
    let files = [("empty", Vec::new()), ("small", payload(1000)), ("large", payload(32 << 20))];
    files.iter().for_each(|(name, content)| nginx.put(name, content));
    let fetches = [("/empty", 0), ("/small", 1), ("/chunked/small", 1), ("/large", 2)];
    for url in [Nginx::http, Nginx::https] {
        let temp_dir = TempDir::new();
        let mut send = temp_dir.ringfetch("send -v --cacert");
        send.arg(nginx.ca_file());
        for (index, (path, _)) in fetches.iter().enumerate() {
            send.args(["-o", &index.to_string(), &url(&nginx, path)]);
        }
        let ran = run(&mut send);
        let connections: Vec<_> =
            ran.stderr.lines().filter(|line| line.starts_with("< X-Connection")).collect();
        assert_eq!(connections, [connections[0]; 4], "{ran:#?}");
        assert!(ran.stderr.contains("< Transfer-Encoding: chunked"), "{ran:#?}");
        ran.succeeds();
        for (index, &(path, file)) in fetches.iter().enumerate() {
            assert!(temp_dir.bytes(&index.to_string()) == files[file].1, "{path} differs");
        }
    }
}

#[test]
fn nginx_takes_a_client_certificate_at_a_resolved_name_and_compresses_on_request() {
    let directives = "ssl_client_certificate ca.pem; ssl_verify_client on; gzip on; gzip_types *;";
    let Some(nginx) = Nginx::start(directives) else { return };
    let text = "compressible ".repeat(500);
    nginx.put("text", text.as_bytes());
    let (temp_dir, identity) = (TempDir::new(), authority().issue(&["client"]));
    temp_dir.write("ca.pem", authority().root_pem());
    temp_dir.write("cert.pem", identity.cert_pem);
    temp_dir.write("key.pem", identity.key_pem);
    let url = nginx.https("/text").replace("127.0.0.1", SERVER_NAME);
    let port = url::Url::parse(&url).unwrap().port().unwrap();
    let send = format!(
        "send -f --compressed --cacert ca.pem --resolve {SERVER_NAME}:{port}:127.0.0.1 {url}"
    );
    temp_dir.run(&send).fails(22, "400");
    let reply = temp_dir.run(&format!("{send} -i --cert cert.pem --key key.pem")).succeeds();
    assert!(reply.contains("Content-Encoding: gzip") && reply.ends_with(&text), "{reply}");
}

#[test]
fn a_header_with_no_value_drops_the_clients_own() {
    for command in ["send", "load -n1"] {
        let server = Server::standard();
        TempDir::new().run(&format!("{command} -H User-Agent: {}", server.url("/"))).succeeds();
        let request = &server.requests()[0];
        assert_eq!((request.header("user-agent"), request.header("accept")), (None, Some("*/*")));
    }
}

#[test]
fn data_is_posted_as_curl_posts_it() {
    let (server, temp_dir) = (Server::standard(), TempDir::new());
    temp_dir.write("lines", "b=2\r\nc\n");
    let url = server.url("/echo");
    let sent =
        temp_dir.run(&format!("send -d a=1 --data-binary @lines -d @lines {url}")).succeeds();
    assert_eq!(sent, "a=1&b=2\r\nc\n&b=2c");
    temp_dir.write("large", payload(3 << 20));
    temp_dir
        .run(&format!(
            "send -X PUT -H Content-Type:image/png -H X-Empty; --data-binary @large -o back {url}"
        ))
        .succeeds();
    assert!(temp_dir.bytes("back") == payload(3 << 20));

    let [form, upload] = &server.requests()[..] else { panic!("two requests") };
    assert_eq!(
        (form.method.as_str(), form.header("content-type")),
        ("POST", Some("application/x-www-form-urlencoded"))
    );
    assert_eq!((upload.method.as_str(), upload.header("content-type")), ("PUT", Some("image/png")));
    assert_eq!(
        ["x-empty", "content-length"].map(|name| upload.header(name)),
        [Some(""), Some("3145728")]
    );
}

#[test]
fn head_prints_the_head_as_it_came() {
    let head = "HTTP/1.1 200 Fine\r\nContent-Length: 5\r\nX-MiXed: Case\r\n\r\n";
    let server = Server::replying(head);
    assert_eq!(TempDir::new().run(&format!("send -I {}", server.addr())).succeeds(), head);
    assert_eq!(server.requests()[0].method, "HEAD");
}

#[test]
fn a_failed_url_costs_one_line_and_the_rest_are_still_fetched() {
    let (origin, closed, temp_dir) = (origin(), Port::reserve(), TempDir::new());
    let urls = [
        closed.url("/"),
        "ftp://localhost/".to_owned(),
        origin.url("/?status=404"),
        origin.url("/?size=5"),
    ];
    // A named driver adds no notice of its own on a host without io_uring.
    let ran = temp_dir.run(&format!("send --driver epoll -f {}", urls.join(" "))).fails(22, "404");
    assert_eq!((ran.stdout.as_str(), ran.stderr.lines().count()), ("abcde", 3), "{ran:#?}");
    assert_eq!(
        temp_dir.run(&format!("send {}", urls[2])).succeeds().len(),
        128,
        "without -f a 404 is a response"
    );
}

#[test]
fn wrong_usage_exits_with_two_and_repeats_no_secret() {
    let temp_dir = TempDir::new();
    temp_dir.run("send").fails(2, "<URL>");
    let closed = Port::reserve();
    let ran = run(temp_dir
        .ringfetch("send -H")
        .args(["Authorization: hunter2\r\nX: y", &closed.url("/")]));
    assert!(!ran.fails(2, "authorization").stderr.contains("hunter2"));
}

#[test]
fn credentials_reach_the_server_and_not_the_terminal() {
    let server = Server::standard();
    let ran = TempDir::new().run(&format!(
        "send -v -o body -u me:hunter2 -H Cookie:hunter2 {}",
        server.url("/?token=hunter2")
    ));
    assert_eq!(server.requests()[0].header("authorization"), Some("Basic bWU6aHVudGVyMg=="));
    assert!(
        ran.stderr.contains("> GET /?token=") && ran.stderr.contains("< HTTP/1.1 200 OK"),
        "{ran:#?}"
    );
    assert!(!ran.stderr.contains("hunter2") && !ran.stderr.contains("bWU6"), "{ran:#?}");
}

#[test]
fn errors_and_reports_hide_tokens_and_show_ordinary_parameters() {
    let (server, closed, temp_dir) = (Server::standard(), Port::reserve(), TempDir::new());
    let target = "/hooks/x8Kq2mVt7Lp0Zr4w?k=hunter2&keyword=shoes&max_tokens=9";
    let redirect = Server::replying(format!(
        "HTTP/1.1 302 Found\r\nLocation: {}\r\nContent-Length: 0\r\n\r\n",
        server.url(target)
    ));
    for output in [
        temp_dir.run(&format!("send {}", closed.url(target))).stderr,
        temp_dir.run(&format!("send -v {}", server.url(target))).stderr,
        temp_dir.run(&format!("send -v {}", redirect.url("/"))).stderr,
        temp_dir.run(&format!("send -vL {}", redirect.url("/"))).stderr,
        temp_dir.run(&format!("load -n1 --json - {}", server.url(target))).stdout,
    ] {
        let expected = "/hooks/(hidden)?k=(hidden)&keyword=shoes&max_tokens=9";
        assert!(output.contains(expected), "{output}");
        assert!(!output.contains("x8Kq2") && !output.contains("hunter2"), "{output}");
    }
}

#[test]
fn an_error_states_each_cause_once() {
    let (closed, temp_dir) = (Port::reserve(), TempDir::new());
    for (flags, codes, cause) in
        [("", [7, 1], "Connection refused"), ("-x a:b:c", [2, 2], "invalid port")]
    {
        for (command, code) in ["send", "load -n1"].into_iter().zip(codes) {
            let ran =
                temp_dir.run(&format!("{command} {flags} {}", closed.url("/"))).fails(code, cause);
            assert_eq!(ran.stderr.matches(cause).count(), 1, "{ran:#?}");
        }
    }
    let stderr = temp_dir.run(&format!("send {}", closed.url("/"))).stderr;
    assert_eq!(stderr.matches(&closed.url("")).count(), 1, "{stderr}");
}

#[test]
fn verbose_output_hides_the_credentials_in_a_location() {
    for start in ["http://me:hunter2@other.test", "//me:hunter2@other.test", ""] {
        let location = format!("{start}/x?token=hunter2");
        let head = format!("HTTP/1.1 302 Found\r\nLocation: {location}\r\nContent-Length: 0");
        let server = Server::replying(head + "\r\n\r\n");
        let shown = TempDir::new().run(&format!("send -v {}", server.url("/"))).stderr;
        assert!(shown.contains("/x?token=(hidden)") && !shown.contains("hunter2"), "{shown}");
    }
}

#[test]
fn redirects_are_followed_only_when_asked() {
    let target = Server::standard();
    let server = Server::replying(format!(
        "HTTP/1.1 302 Found\r\nLocation: {}\r\nContent-Length: 5\r\n\r\nmoved",
        target.url("/here")
    ));
    assert_eq!(TempDir::new().run(&format!("send {}", server.url("/"))).succeeds(), "moved");
    assert_eq!(TempDir::new().run(&format!("send -L {}", server.url("/"))).succeeds(), "/here");
    assert_eq!(crate::support::load(&format!("-n 1 {}", server.url("/")))["statuses"]["302"], 1);
}

#[test]
fn send_takes_its_proxy_from_the_environment_and_load_only_from_its_flag() {
    let (proxy, server, temp_dir) = (Server::standard(), Server::standard(), TempDir::new());
    let (via, url) = (proxy.url(""), server.url("/x"));
    assert_eq!(temp_dir.run(&format!("send -x {via} {url}")).succeeds(), url);
    assert_eq!(
        run(temp_dir.ringfetch(&format!("send {url}")).env("http_proxy", &via)).succeeds(),
        url
    );
    temp_dir.run(&format!("load -n 1 -x {via} {url}")).succeeds();
    run(temp_dir.ringfetch(&format!("load -n 1 {url}")).env("http_proxy", &via)).succeeds();
    assert_eq!((proxy.requests().len(), server.requests().len()), (3, 1));
}

#[test]
fn a_unix_socket_stands_in_for_the_host() {
    let temp_dir = TempDir::new();
    let listener = UnixListener::bind(temp_dir.0.path().join("socket")).unwrap();
    std::thread::spawn(move || {
        let (mut stream, _) = listener.accept().unwrap();
        BufReader::new(&stream).lines().find(|line| line.as_ref().unwrap().is_empty());
        stream.write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 4\r\n\r\nunix").unwrap();
    });
    assert_eq!(
        temp_dir.run(&format!("send --unix-socket socket {}", Port::reserve().url("/"))).succeeds(),
        "unix"
    );
}

/// Sends the first half of a body, and the second once the gate opens.
fn pausing_server() -> Server {
    Server::start(|conn| {
        conn.read_request();
        conn.send("HTTP/1.1 200 OK\r\nContent-Length: 10\r\n\r\nfirst");
        conn.wait_at_gate();
        conn.send("later");
    })
}

#[test]
fn a_body_is_written_as_it_arrives() {
    let (server, temp_dir) = (pausing_server(), TempDir::new());
    let mut send = temp_dir.start(&format!("send {}", server.url("/")));
    let mut first = [0; 5];
    send.child().stdout.as_mut().unwrap().read_exact(&mut first).unwrap();
    server.gate().open();
    assert_eq!((&first, send.finish().succeeds().as_str()), (b"first", "later"));
}

#[test]
fn max_time_covers_the_body() {
    let server = pausing_server();
    TempDir::new().run(&format!("send --max-time 0.3 {}", server.url("/"))).fails(28, "time");
}

#[test]
fn a_long_timeout_lifts_the_limit_on_unacknowledged_bytes() {
    for command in ["send -m 100", "send -m 0", "load -n1 --timeout 100"] {
        let (server, temp_dir) = (Server::standard(), TempDir::new());
        let mut running = temp_dir.start(&format!("{command} {}", server.url("/hold")));
        server.gate().wait_for_arrivals(1);
        // Reading the child's socket option takes no time, whereas an outage would take over 20 s.
        let process = pidfd_open(Pid::from_child(running.child()), PidfdFlags::empty());
        let copy = |fd| pidfd_getfd(process.as_ref().ok()?, fd, PidfdGetfdFlags::empty()).ok();
        if copy(0).is_none() {
            return ringfetch_tests::report_skip("pidfd_getfd, which this host refuses");
        }
        let mut sockets = (0..256).filter_map(copy).map(socket2::Socket::from);
        let socket = sockets.find(|s| s.peer_addr().is_ok_and(|peer| peer == server.addr().into()));
        let timeout = socket.unwrap().tcp_user_timeout().unwrap();
        assert!(timeout.is_none_or(|timeout| timeout.as_secs() >= 99), "{command}: {timeout:?}");
        server.gate().open();
        running.finish().succeeds();
    }
}

#[test]
fn a_body_cut_short_is_a_failure() {
    let server = Server::start(|conn| {
        conn.read_request();
        conn.send("HTTP/1.1 200 OK\r\nContent-Length: 10\r\n\r\nhalf");
    });
    TempDir::new().run(&format!("send {}", server.url("/"))).fails(18, &server.url("/"));
}

#[test]
fn progress_is_drawn_on_a_terminal_and_never_in_a_pipe() {
    let slow = Server::start(|conn| {
        while conn.read_request().is_some()
            && conn.send("HTTP/1.1 200 OK\r\nContent-Length: 12\r\n\r\n")
        {
            for _ in 0..12 {
                std::thread::sleep(std::time::Duration::from_millis(100));
                conn.send("x");
            }
        }
    });
    let temp_dir = TempDir::new();
    for (flags, live) in [("send -o body", "of 12 B"), ("load -c1 -n1", "ok/s  p50")] {
        let line = format!("{flags} {}", slow.url("/"));
        let piped = temp_dir.run(&line);
        assert!(
            !piped.stderr.contains(live)
                && !(piped.stderr + &piped.stdout).contains(['\r', '\x1b'])
        );
        // script(1) runs a command on a pseudo-terminal.
        let mut script = temp_dir.program("script");
        script.env("RINGFETCH", BINARY).args([
            "-qec",
            &format!("\"$RINGFETCH\" {line}"),
            "/dev/null",
        ]);
        let Some(terminal) = run_outside(&mut script) else { return };
        let shown = terminal.succeeds();
        assert!(shown.contains(live), "{shown:?}");
    }
}
