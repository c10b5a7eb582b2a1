//! Where `send` deliberately differs from curl, and what cannot be compared with it.

use std::io::Read;

use ringfetch_tests::{Nghttpd, Server};
use serde_json::Value;

use super::harness::{Effects, Harness, Program};

/// Returns the effects and standard error of a line that must exit with `code`.
#[track_caller]
fn run_send(code: i32, line: &str) -> (Effects, String) {
    let (effects, stderr) = Harness::start().run_line(Program::Send, line);
    assert_eq!(effects.code, Some(code), "{line}: {effects:?} {stderr}");
    (effects, stderr)
}

#[test]
fn input_that_would_be_dropped_is_an_error_and_nothing_is_sent() {
    for (code, line, cause) in [
        (26, "send -d @missing $URL", "cannot read missing"),
        (26, "send -H @missing $URL", "cannot read missing"),
        (26, "send -w @missing $URL", "cannot read missing"),
        (26, "send -T / $URL/a", "cannot read /"),
        (26, "echo 'a.test FALSE / FALSE 0 a 1' > jar; send -b jar $URL", "jar, line 1: expected"),
        (2, "send -F 'a=one;two' $URL", "--form-string"),
        (2, "send -F 'a=1;encoder=base64' $URL", "encoder"),
        (2, "send -F $'a=1;type=a/b\\r\\nX: y' $URL", "media type"),
        (2, "send -A $'a\\r\\nX: y' $URL", "line break"),
        (2, "send --ntlm $URL", "send does not support the flag --ntlm"),
        (2, "send -sJ $URL", "send does not support the flag -J"),
        (2, "send -H NoColon $URL", "'Name: value'"),
        (2, "send --connect-to a:b $URL", "a:b"),
        (23, "send -D missing/heads $URL", "cannot write missing/heads"),
    ] {
        let (effects, stderr) = run_send(code, line);
        assert!(stderr.contains(cause) && effects.requests.is_empty(), "{line}: {stderr}");
    }
}

#[test]
fn a_flag_is_suggested_only_for_a_typo_or_an_abbreviation() {
    for (typed, expected) in [("--haeder", "--header"), ("--compress", "--compressed")] {
        let stderr = run_send(2, &format!("send {typed} $URL")).1;
        assert!(stderr.contains(&format!("a similar one is {expected})")), "{stderr}");
    }
    for flag in ["--next", "--remove-on-error", "--netrc-optional", "--no-silent", "--version"] {
        let stderr = run_send(2, &format!("send {flag} $URL")).1;
        assert!(stderr.contains(&format!("does not support the flag {flag};")), "{stderr}");
    }
}

#[test]
fn an_error_that_names_the_address_does_not_repeat_the_origin() {
    let stderr = run_send(60, "send -4 https://localhost:$TLS_PORT/a").1;
    assert_eq!(stderr.matches("https://localhost").count(), 1, "{stderr}");
    assert!(stderr.contains("/a (127.0.0.1:"), "{stderr}");
}

#[test]
fn a_remote_name_stays_in_the_output_directory() {
    for path in ["", "/", "/a/..", "/a/.", "/a\\\\..", "/?name"] {
        let (effects, stderr) = run_send(23, &format!("send --path-as-is -O \"$URL{path}\""));
        assert!(effects.files.is_empty() && stderr.contains("file name"), "{path}: {stderr}");
    }
    let line =
        r#"mkdir out; send --output-dir out --remote-name-all "$URL/"{..%2Fa,'..\b',%2e%2e,-}"#;
    let names = Vec::from_iter(run_send(0, line).0.files.into_keys());
    assert_eq!(names, ["out/%2e%2e", "out/-", "out/..%2Fa", "out/b"]);

    let line = "mkdir out; ln -s ../text.txt out/link; send --output-dir out -O $URL/link";
    let (effects, stderr) = run_send(23, line);
    assert!(
        !effects.files.contains_key("text.txt") && stderr.contains("symbolic link"),
        "{stderr}"
    );
}

#[test]
fn a_later_success_does_not_hide_a_failure() {
    assert_eq!(run_send(22, "send -f $CLOSED $URL/status/404 $URL").0.stdout, "body");
}

#[test]
fn a_cookie_jar_is_private_and_a_failure_to_write_it_is_an_error() {
    assert_eq!(run_send(0, "send -c jar $URL/login; stat -c %a jar").0.stdout, "body600\n");
    assert!(run_send(23, "send -c missing/jar $URL").1.contains("missing/jar: No such file"));
}

#[test]
fn a_retry_never_repeats_output_or_sends_part_of_a_pipe() {
    let retry = "send --retry 3 --retry-delay 1ms --retry-all-errors";
    for (code, line, stdout, request_count) in [
        (0, format!("{retry} -w %{{num_retries}} $URL/flaky/503"), "body1", 2),
        (22, format!("{retry} --fail-with-body $URL/status/404"), "body", 4),
        (18, format!("{retry} $URL/fault/short"), "the first part", 1),
        (0, format!("echo a | {retry} -T - -w %{{size_upload}} $URL/flaky/503"), "body2", 1),
    ] {
        let (effects, _) = run_send(code, &line);
        assert_eq!((&*effects.stdout, effects.requests.len()), (stdout, request_count), "{line}");
    }
}

#[test]
fn timeouts_unresolved_names_and_on_request_refusals_are_retried() {
    let retry = "send --retry 1 --retry-delay 1ms -w %{num_retries}";
    // `-6` leaves the name without an address, so no resolver is asked.
    let unresolved = "-6 --resolve a.test:80:127.0.0.1";
    for (code, flags, stdout) in [
        (0, "-m 4 $URL/fault/hang", "body1"),
        (7, "--retry-connrefused $CLOSED", "1"),
        (6, &format!("{unresolved} http://a.test/"), "1"),
        (6, &format!("{unresolved} --connect-to ::a.test:80 $URL"), "1"),
        (5, &format!("{unresolved} -x a.test:80 $URL"), "1"),
    ] {
        assert_eq!(run_send(code, &format!("{retry} {flags}")).0.stdout, stdout, "{flags}");
    }
}

#[test]
fn brackets_json_and_query_data_that_curl_refuses_or_cuts_are_sent_whole() {
    for (arguments, expected) in [
        ("\"$URL/?a[b]=1\"", "GET /?a[b]=1 "),
        ("$URL/'?q={\"a\":1,\"b\":2}'", "GET /?q={%22a%22:1,%22b%22:2} "),
        ("-G -d 'a=b c#d' --url-query e@empty $URL", "GET /?a=b%20c%23d&e= "),
    ] {
        let requests = run_send(0, &format!("send {arguments}")).0.requests;
        assert!(requests.len() == 1 && requests[0].starts_with(expected), "{requests:?}");
    }
}

#[test]
fn several_files_of_one_field_are_separate_parts() {
    let request = run_send(0, "send -F a=@empty,page.html $URL").0.requests.remove(0);
    assert_eq!(request.matches("form-data; name=").count(), 2, "{request}");
}

#[test]
fn no_credential_follows_a_redirect_to_another_origin_or_back() {
    let line = "send -L -b a=1 -H 'X-Api-Key: 2' \
                $URL/redirect/302/http://localhost:$PORT/redirect/302/$URL/";
    let requests = run_send(0, line).0.requests;
    let counts = requests.iter().map(|r| r.matches("cookie").chain(r.matches("api-key")).count());
    assert_eq!(Vec::from_iter(counts), [2, 0, 0]);
}

#[test]
fn timings_are_cumulative_and_json_has_typed_values() {
    let line = "send -k -o out -w %{json} -d abc -L $URL/redirect/307/$TLS_URL/";
    let json: Value = serde_json::from_str(&run_send(0, line).0.stdout).unwrap();
    let phases = ["namelookup", "connect", "appconnect", "pretransfer", "starttransfer", "total"];
    let times = phases.map(|phase| json[format!("time_{phase}")].as_f64().unwrap());
    assert!(times[0] > 0.0 && times[2] > 0.0 && times[0] <= times[1], "{json}");
    assert!(times[2..].is_sorted() && json["time_redirect"].as_f64() > Some(0.0), "{json}");
    let names = ["http_code", "num_connects", "size_upload"];
    assert_eq!(names.map(|name| json[name].as_u64().unwrap()), [200, 2, 3]);
    assert!(json["errormsg"].is_null() && json["scheme"] == "HTTPS", "{json}");
}

fn find_shown_head(stderr: &str) -> Vec<&str> {
    let last_connection = stderr.rsplit("* Connected to").next().unwrap();
    last_connection.lines().filter_map(|line| line.strip_prefix("> ")).collect()
}

#[test]
fn verbose_output_has_the_head_byte_for_byte() {
    let (server, heads) = crate::like_curl::start_head_recorder();
    let url = server.url("/a?b");
    for flags in [
        format!("--compressed -H x-lower:1 -H accept:a -X POST {url}"),
        format!("-x {url} $CLOSED"),
    ] {
        let (effects, stderr) = run_send(0, &format!("send -v -w %{{size_request}} {flags}"));
        let sent = heads.try_recv().unwrap();
        assert_eq!(find_shown_head(&stderr), sent);
        assert_eq!(effects.stdout, (sent.join("\r\n").len() + 4).to_string());
        assert!(
            sent[1].starts_with("Host: ")
                && flags.contains("-x ") != sent.contains(&"accept: a".into())
        );
        assert!(stderr.contains(&format!("(127.0.0.1) port {}", server.addr().port())), "{stderr}");
    }
}

#[test]
fn verbose_output_has_the_tls_version_and_the_fields_of_http2() {
    let line = "send -vk -H 'Connection: keep-alive' -H 'X-Mixed: 1' -u me:pw -d a $TLS_URL";
    let stderr = run_send(0, line).1;
    assert!(stderr.contains("* TLS connection using TLSv1.3 / TLS13_"), "{stderr}");
    let head = find_shown_head(&stderr);
    for expected in ["POST / HTTP/2", "x-mixed: 1", "authorization: (hidden)", "content-length: 1"]
    {
        assert!(head.contains(&expected), "{expected}: {stderr}");
    }
    assert!(!head.concat().contains("keep-alive") && stderr.contains("< HTTP/2 200"), "{stderr}");
}

#[test]
fn verbose_output_shows_a_request_that_is_still_waiting() {
    let (server, directory) = (Server::standard(), crate::support::TempDir::new());
    let mut send = directory.start(&format!("send -v {}", server.url("/hold")));
    let lines =
        std::io::BufRead::lines(std::io::BufReader::new(send.child().stderr.as_mut().unwrap()));
    assert!(lines.map_while(Result::ok).any(|line| line == "> GET /hold HTTP/1.1"));
    server.gate().open();
    assert_eq!(send.finish().succeeds(), "/hold");
}

#[test]
fn a_port_that_speaks_only_http2_gets_advice() {
    let empty_settings = Server::start(|conn| {
        conn.send(b"\0\0\0\x04\0\0\0\0\0");
        conn.wait_for_close();
    });
    let closing = Server::start(|conn| drop(conn.read(&mut [0; 4096])));
    let nghttpd = Nghttpd::start("");
    let real_url = nghttpd.as_ref().map(|server| server.list_http2_origins()[0].clone());
    for url in [empty_settings.url("/"), closing.url("/")].into_iter().chain(real_url) {
        let (effects, stderr) = Harness::start().run_line(Program::Send, &format!("send {url}"));
        assert!(effects.code != Some(0) && stderr.contains("--http2-prior-knowledge"), "{stderr}");
    }
}
