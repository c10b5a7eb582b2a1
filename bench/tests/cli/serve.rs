//! `serve` and `demo`.

use std::io::{BufRead, BufReader};
use std::time::{Duration, Instant};

use crate::support::{Running, TempDir, origin};

pub(crate) fn serve(temp_dir: &TempDir, flags: &str) -> (Running, String) {
    let mut server = temp_dir.start(&format!("serve --listen 127.0.0.1:0 {flags}"));
    let mut line = String::new();
    BufReader::new(server.child().stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
    (server, line.trim().strip_prefix("listening on ").expect("the address comes first").to_owned())
}

#[test]
fn each_request_chooses_its_status_size_chunking_and_delay() {
    let temp_dir = TempDir::new();
    let (_server, url) = serve(&temp_dir, "");
    let whole = temp_dir.run(&format!("send {url}?size=100KiB")).succeeds();
    assert_eq!(whole.len(), 102_400);

    let asked = Instant::now();
    let reply = temp_dir
        .run(&format!("send -i {url}?size=100KiB&chunk=1001&status=503&delay=300ms"))
        .succeeds();
    assert!(asked.elapsed() >= Duration::from_millis(300));
    let (head, body) = reply.split_once("\r\n\r\n").unwrap();
    assert!(
        head.starts_with("HTTP/1.1 503") && head.contains("transfer-encoding: chunked"),
        "{head}"
    );
    assert!(body == whole);
}

#[test]
fn a_bad_query_gets_a_400_that_names_its_key() {
    let origin = origin();
    for (key, value) in [("delay", "soon"), ("size", "-1"), ("status", "101"), ("chunk", "0")] {
        let reply = TempDir::new()
            .run(&format!("send -i {}", origin.url(&format!("/?{key}={value}"))))
            .succeeds();
        assert!(
            reply.starts_with("HTTP/1.1 400") && reply.contains(&format!("bad {key}")),
            "{reply}"
        );
    }
}

#[test]
fn its_own_certificate_is_trusted_only_by_those_who_are_given_it() {
    let temp_dir = TempDir::new();
    let (_server, url) = serve(&temp_dir, "-t3 --tls --write-cert root.pem");
    temp_dir.run(&format!("send {url}")).fails(60, "certificate");
    for trust in ["--cacert root.pem", "-k"] {
        assert_eq!(temp_dir.run(&format!("send {trust} {url}")).succeeds().len(), 128);
        assert_eq!(
            temp_dir.run(&format!("load -n 20 --json - {trust} {url}")).report()["requests"]["ok"],
            20
        );
    }
}

#[test]
fn an_address_in_use_is_named() {
    let origin = origin();
    let address = origin.address();
    TempDir::new()
        .run(&format!("serve --listen {address}"))
        .fails(1, &format!("cannot listen on {address}"));
}

#[test]
fn the_demo_serves_six_and_refuses_forty_four_whatever_proxy_is_set() {
    let closed = ringfetch_tests::Port::reserve();
    let shown =
        crate::support::run(TempDir::new().ringfetch("demo").env("http_proxy", closed.url("/")))
            .succeeds();
    for expected in
        ["requests/s on", "p99", "6 served over 1 connection", "44 refused", "replica 3 hangs"]
    {
        assert!(shown.contains(expected), "{expected}: {shown}");
    }
}
