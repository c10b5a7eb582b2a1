//! Templates, data files, weights, checks and HAR files, as a server sees them.

use std::collections::HashSet;
use std::io::Write;
use std::sync::mpsc;

use ringfetch_tests::{Request, Server};
use serde_json::{Value, json};

use crate::support::{TempDir, number, run, run_outside};

fn get_sorted_targets(server: &Server) -> Vec<String> {
    let mut targets = server.targets();
    targets.sort();
    targets
}

fn start_empty_server() -> Server {
    Server::replying("HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n")
}

/// Unlike `Server::requests`, the receiver has the bodies too.
fn start_request_recorder() -> (Server, mpsc::Receiver<Request>) {
    let (sender, requests) = mpsc::channel();
    let server = Server::start(move |conn| {
        while conn.read_request().is_some_and(|request| sender.send(request).is_ok()) {
            conn.respond("");
        }
    });
    (server, requests)
}

#[test]
fn ids_are_unique_over_shards_phases_and_partitions() {
    let (server, temp_dir) = (start_empty_server(), TempDir::new());
    let url = server.url("/{{seq}}");
    let phases = [
        "--warmup 100ms --repeat 2 -n 100",
        "--repeat 2 --stages 100ms:200,100ms:200..400",
        "--warmup 100ms -d 100ms --sweep 100..200 --objective p50<9s",
    ];
    for (number, flags) in (1..).zip(phases) {
        let line =
            format!("load -t2 -c4 --template --partition {number}/3 {flags} --json report {url}");
        temp_dir.run(&line);
        let settings = &temp_dir.json("report")["generators"][0]["settings"];
        assert_eq!(settings["partition"], format!("{number}/3"));
    }
    let ids: Vec<u64> =
        server.targets().iter().map(|target| target[1..].parse().unwrap()).collect();
    assert_eq!(ids.iter().collect::<HashSet<_>>().len(), ids.len());
    assert!(ids.iter().filter(|&id| id % 3 == 1).count() >= 200);
}

#[test]
fn a_seed_gives_the_same_requests_on_any_number_of_shards() {
    let temp_dir = TempDir::new();
    temp_dir.write("targets", "/a/{{seq}}/{{uuid}}\nweight = 2\n/b/{{rand 1 1000000}}/{{id}}\n");
    temp_dir.write("ids.csv", "id\n1\n2\n3\n");
    let run_load = |flags: &str| {
        let server = start_empty_server();
        let files = "--targets targets --data-file ids.csv --json -";
        let report =
            temp_dir.run(&format!("load -c4 -n 300 {flags} {files} {}", server.url("/"))).report();
        (get_sorted_targets(&server), number(&report, "/generators/0/settings/seed"))
    };
    let (first, seed) = run_load("-t1");
    assert_eq!(first.len(), 300);
    assert_eq!(run_load(&format!("-t2 --seed {seed}")).0, first);
    assert_ne!(run_load("-t2").0, first);
}

#[test]
fn a_row_reaches_the_server_unchanged_in_every_position() {
    let ((server, requests), temp_dir) = (start_request_recorder(), TempDir::new());
    temp_dir.write("users.csv", "\u{feff}Name;Age\r\n;\r\n\"Zoë \"\"Z\"\" a/b&c\";31\r\n..;7\r\n");
    temp_dir.write("user.json", r#"{"name": "{{name}}", "age": {{age}}}"#);
    temp_dir.write("targets", "PUT /users/{{name}}?q={{name}}\nX-Name: {{name}}\n@user.json");
    let flags =
        "-c1 -n2 -u me:pw -H X-Age:{{age}} --targets targets --data-file users.csv --json -";
    let report = temp_dir.run(&format!("load {flags} {}", server.url("/"))).report();
    let expected = [("Zoë \"Z\" a/b&c", "Zo%C3%AB%20%22Z%22%20a%2Fb%26c", 31), ("..", "%2E%2E", 7)];
    assert_eq!(server.requests().len(), 2);
    for (request, (name, encoded, age)) in requests.try_iter().zip(expected) {
        assert_eq!(request.target, format!("/users/{encoded}?q={encoded}"));
        let headers =
            ["x-name", "x-age", "authorization"].map(|name| request.header(name).unwrap());
        assert_eq!(headers, [name, &age.to_string(), "Basic bWU6cHc="]);
        assert_eq!(request.headers.iter().filter(|(name, _)| name == "x-age").count(), 1);
        let body: Value = serde_json::from_slice(&request.body).unwrap();
        assert_eq!(body, json!({"name": name, "age": age}));
    }
    let reported_url = &report["generators"][0]["settings"]["targets"][0]["url"];
    assert_eq!(*reported_url, server.url("/users/{{name}}?q={{name}}"));
    assert!(!report.to_string().contains("Zo%C3"));
}

#[test]
fn a_mistake_in_a_template_or_its_flags_sends_nothing() {
    let (server, temp_dir) = (start_empty_server(), TempDir::new());
    temp_dir.write("users.csv", "id\n1\n");
    for (flags, code, cause) in [
        ("--data-file users.csv", 1, "unknown placeholder {{user}}"),
        ("--template --partition 0/2", 2, "I must be from 1 to N"),
        ("--expect-status 2000", 2, "--expect-status"),
        ("-A me:password", 2, "-A is the User-Agent"),
        ("-A text/html", 2, "-A is the User-Agent"),
        ("-e out.csv", 2, "-e is the Referer"),
        ("-r 100", 2, "the rate is -R"),
        ("--body a --data b", 2, "another flag gives a body"),
    ] {
        temp_dir.run(&format!("load {flags} {}", server.url("/{{user}}"))).fails(code, cause);
    }
    assert_eq!(server.accepted(), 0);
    temp_dir.run(&format!("load -n1 {}", server.url("/{{seq}}"))).fails(0, "without --template");
    temp_dir.write("users.csv", "id,count\na,1\n,1\n");
    let line = format!("load -n1 --data-file users.csv {}", server.url("/{{id}}"));
    temp_dir.run(&line).fails(0, "users.csv, line 3: the column id is empty");
}

#[test]
fn every_target_of_a_large_file_is_sent_with_its_own_text() {
    let ((server, requests), temp_dir) = (start_request_recorder(), TempDir::new());
    let format_target = |index| format!("/items/{index:04}\nX-Id: {index}\n> item {index}\n");
    temp_dir.write("targets", (0..1200).map(format_target).collect::<String>());
    temp_dir.run(&format!("load -t2 -c4 -n 1200 --targets targets {}", server.url("/"))).succeeds();
    let mut requests: Vec<_> = requests.try_iter().collect();
    requests.sort_by(|left, right| left.target.cmp(&right.target));
    let received = requests.iter().map(|request| {
        let body = String::from_utf8_lossy(&request.body);
        format!("{}\nX-Id: {}\n> {body}\n", request.target, request.header("x-id").unwrap())
    });
    assert!(received.eq((0..1200).map(format_target)));
}

#[test]
fn a_response_is_ok_only_if_it_passes_its_checks() {
    let server = Server::start(|conn| {
        while let Some(request) = conn.read_request() {
            let mut body = br#"{"state": "ready"}"#.to_vec();
            let mut head =
                format!("HTTP/1.1 {} X\r\nX-Cache : miss,\r\n hit\r\n", &request.target[1..]);
            if request.header("accept-encoding").is_some() {
                let mut encoder = flate2::write::GzEncoder::new(Vec::new(), Default::default());
                encoder.write_all(&body.repeat(20)).unwrap();
                body = encoder.finish().unwrap();
                head += "Content-Encoding: gzip\r\n";
            }
            head += &format!("Content-Length: {}\r\n\r\n", body.len());
            conn.send([head.as_bytes(), &body].concat());
        }
    });
    let temp_dir = TempDir::new();
    for (flags, target, is_ok) in [
        ("--expect-body ready --expect-body state", "/200", true),
        ("--expect-body ready --expect-body done", "/200", false),
        ("--expect-body ready -H Accept-Encoding:gzip", "/200", true),
        ("--expect-body ready", "/500", false),
        ("--expect-body done", "/200\nexpect-body = \"state\": \"ready\"", true),
        ("--expect-body done", "/200\nexpect-status = 200", false),
        ("--expect-status 2xx,404", "/404", true),
        ("--expect-status 201-204", "/200", false),
        ("--expect-status 200", "/404\nexpect-status = 404", true),
        ("--expect-header x-cache --expect-header X-CACHE:hit", "/200", true),
        ("--expect-header x-cache:Length", "/200", false),
        ("", "/200\nexpect-header = X-Cach", false),
    ] {
        temp_dir.write("targets", target);
        let line = format!("load -n1 --targets targets --json report {flags} {}", server.url("/"));
        temp_dir.run(&line);
        let ok_count = number(&temp_dir.json("report"), "/requests/ok");
        assert_eq!(ok_count, u64::from(is_ok), "{flags} with {target:?}");
    }
}

#[test]
fn an_archive_is_replayed_on_the_url_of_the_command_line() {
    let ((server, requests), temp_dir) = (start_request_recorder(), TempDir::new());
    let headers =
        [(":path", "/cart"), ("host", "shop.invalid"), ("content-length", "1"), ("x-a", "b")];
    let entries = json!([
        {"request": {"method": "GET", "url": "data:,"}},
        {"request": {
            "method": "POST",
            "url": "https://shop.invalid/cart?id=7",
            "headers": headers.map(|(name, value)| json!({"name": name, "value": value})),
            "postData": {"mimeType": "application/json", "text": "{}"},
        }},
    ]);
    temp_dir.write("shop.har", json!({"log": {"entries": entries}}).to_string());
    let line = format!("load -n1 --targets shop.har {}", server.url("/"));
    temp_dir.run(&line).fails(0, "skipped entries of shop.har: not HTTP (1)");
    let request = requests.try_recv().unwrap();
    assert_eq!(
        (&*request.method, &*request.target, &*request.body),
        ("POST", "/cart?id=7", &b"{}"[..])
    );
    let headers = ["host", "content-type", "x-a"].map(|name| request.header(name).unwrap());
    assert_eq!(headers, [&server.addr().to_string(), "application/json", "b"]);
}

#[test]
fn the_request_flags_of_curl_build_the_same_request() {
    let ((server, requests), temp_dir) = (start_request_recorder(), TempDir::new());
    temp_dir.write("lines", "a=1\r\nb=2\n");
    temp_dir.write("cookies", "127.0.0.1\tFALSE\t/\tFALSE\t0\tsession\t7\n");
    for flags in [
        "-X PATCH --data @lines --data-raw @c --data-urlencode d=é&",
        "-G --data-urlencode q=a/b --data page=2",
        "--url-query q=a/b --data-binary @lines",
        "--data-json {\"a\":1}",
        "-e http://referer.invalid/ -b a=1 -r 0-9 --oauth2-bearer token",
        "--upload-file lines",
        "-b cookies",
        "-u me:pw -H Authorization:own",
    ] {
        let line = format!("-A agent {flags} {}", server.url("/path/?x"));
        let curl_line = format!("-sS -H Expect: {}", line.replace("--data-json", "--json"));
        let Some(ran) = run_outside(temp_dir.program("curl").args(curl_line.split(' '))) else {
            return;
        };
        ran.succeeds();
        run(&mut temp_dir.ringfetch(&format!("load -n1 {line}"))).succeeds();
        let [expected, actual] = [(); 2].map(|()| {
            let mut request = requests.try_recv().unwrap();
            request.headers.sort();
            (request.method, request.target.to_lowercase(), request.headers, request.body)
        });
        assert_eq!(actual, expected, "{flags}");
    }
}

#[test]
fn a_multipart_form_expands_its_text_and_keeps_a_binary_file() {
    let ((server, requests), temp_dir) = (start_request_recorder(), TempDir::new());
    let image = b"\xff{{unknown}}\0{{";
    temp_dir.write("image", image);
    let line =
        format!("load -c1 -n2 --template -F file=@image -F id=n{{{{seq}}}} {}", server.url("/"));
    temp_dir.run(&line).succeeds();
    for field in ["\r\n\r\nn1\r\n", "\r\n\r\nn2\r\n"] {
        let request = requests.try_recv().unwrap();
        let (_, boundary) =
            request.header("content-type").unwrap().split_once("boundary=").unwrap();
        for part in [image, format!("{field}--{boundary}--").as_bytes()] {
            assert!(request.body.windows(part.len()).any(|window| window == part), "{request:?}");
        }
    }
}

#[test]
fn a_header_that_is_named_like_a_setting_is_sent_with_one_notice() {
    let ((server, requests), temp_dir) = (start_request_recorder(), TempDir::new());
    temp_dir.write("targets", "/a\nweight: 3\nName: x\n/b\nweight: 3\n");
    let line = format!("load -n 1 --targets targets {}", server.url("/"));
    let ran = temp_dir.run(&line).fails(0, "line 2: 'weight:' is read as a header");
    assert_eq!(ran.stderr.matches("is read as a header").count(), 2, "{ran:#?}");
    ran.fails(0, "line 3: 'name:' is read as a header; for the setting, write 'name = VALUE'");
    assert_eq!(requests.recv().unwrap().header("weight"), Some("3"));
}

#[test]
fn an_output_cannot_replace_an_input_file() {
    let (server, temp_dir) = (start_empty_server(), TempDir::new());
    let files =
        [("targets", "/{{id}}\n@body"), ("rows", "id\n1"), ("body", "x"), ("headers", "A: b")];
    files.iter().for_each(|(name, content)| temp_dir.write(name, content));
    let line = format!("load -n 1 --targets targets -H @headers {}", server.url("/"));
    for ((name, content), flag) in
        files.into_iter().zip(["--request-log", "--json", "--html", "--hdr"])
    {
        let ran = temp_dir.run(&format!("{line} --data-file rows {flag} ./{name}"));
        ran.fails(2, &format!("would replace the input file ./{name}"));
        assert_eq!(temp_dir.text(name), content);
    }
    let rows = std::fs::File::open(temp_dir.0.path().join("rows")).unwrap();
    run(temp_dir.ringfetch(&format!("{line} --data-file - --json rows")).stdin(rows))
        .fails(2, "would replace the input file rows");
    assert_eq!(server.accepted(), 0);
}

#[test]
fn a_placeholder_in_the_credentials_is_refused_only_in_a_template() {
    let (server, temp_dir) = (start_empty_server(), TempDir::new());
    temp_dir.write("rows", "id\n1");
    let run_load =
        |flag| temp_dir.run(&format!("load -n 1 -u {{{{id}}}}:x {flag} {}", server.url("/")));
    for flag in ["--template", "--data-file rows"] {
        run_load(flag).fails(2, "-u: it contains {{");
    }
    assert_eq!(server.accepted(), 0);
    run_load("").succeeds();
}

#[test]
fn a_data_file_is_utf_8_or_utf_16_and_another_encoding_gets_advice() {
    let (server, temp_dir) = (start_empty_server(), TempDir::new());
    let line = format!("load -n 1 --data-file rows {}", server.url("/{{name}}"));
    temp_dir.write("rows", b"name\nZo\xeb\n");
    temp_dir.run(&line).fails(1, "rows, line 2: not UTF-8 text").fails(1, "\"CSV UTF-8\"");
    let utf_16 = "\u{feff}name\nZoë\n".encode_utf16().flat_map(u16::to_le_bytes);
    temp_dir.write("rows", Vec::from_iter(utf_16));
    temp_dir.run(&line).succeeds();
    assert_eq!(server.targets(), ["/Zo%C3%AB"]);
}

#[test]
fn a_placeholder_in_the_proxys_credentials_is_refused() {
    let (proxy, temp_dir) = (Server::standard(), TempDir::new());
    let url = proxy.url("");
    for (flags, expected_flag) in [
        (format!("-x {url} --proxy-user user-{{{{seq}}}}:secret"), "--proxy-user"),
        (format!("-x {}", url.replace("://", "://user-{{seq}}:secret@")), "-x"),
    ] {
        let ran = temp_dir.run(&format!("load -n 1 --template {flags} {url}"));
        assert!(ran.stderr.contains(expected_flag) && !ran.stderr.contains("secret"), "{ran:#?}");
        ran.fails(2, "placeholders are expanded only");
    }
}
