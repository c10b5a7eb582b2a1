//! Flags that come from curl. Each case runs through `send` and through the installed curl, and
//! through `load` where it has the flag.

use std::io::{BufRead, BufReader, Read, Write};
use std::process::{Command, Stdio};
use std::sync::mpsc;

use flate2::Compression;
use flate2::read::{GzEncoder, ZlibEncoder};
use ringfetch_tests::{Conn, Port, Server, payload};

use crate::support::{Ran, TempDir, load, outcomes, run_outside};

pub(crate) const SEND: &str = "send";
pub(crate) const LOAD: &str = "load -n1";
pub(crate) const CURL: &str = "curl";

/// Runs `program` with the words of `line`, or returns `None` if it is curl and is not installed.
fn run_program(
    directory: &TempDir,
    program: &str,
    line: &str,
    configure: impl FnOnce(&mut Command) -> &mut Command,
) -> Option<Ran> {
    let mut command = match program {
        CURL => directory.program(CURL),
        _ => directory.ringfetch(program),
    };
    if program == CURL {
        command.args(["--disable", "--silent", "--show-error", "--http1.1"]);
    }
    run_outside(configure(command.args(line.split_whitespace())))
}

pub(crate) fn run_line(directory: &TempDir, program: &str, line: &str) -> Option<Ran> {
    run_program(directory, program, line, |command| command)
}

/// Servers on one port of 127.0.0.1, 127.0.0.2 and 127.0.0.3.
fn start_servers_on_one_port() -> [Server; 3] {
    Port::reserve_replicas().map(|port| port.serve(Conn::serve))
}

#[test]
fn resolve_picks_the_same_address() {
    for (entries, host, expected_index) in [
        ("*:PORT:127.0.0.2", "127.0.0.1", 1),
        ("*:PORT:127.0.0.2", "a.localhost", 1),
        ("a.localhost:PORT:127.0.0.3 *:PORT:127.0.0.2", "a.localhost", 2),
        ("a.localhost:PORT:127.0.0.2 A.Localhost:PORT:127.0.0.3", "a.localhost", 2),
        ("a.localhost:PORT:127.0.0.2 a.localhost:1:127.0.0.3", "a.localhost", 1),
        ("a.localhost:1:127.0.0.2 *:1:127.0.0.3", "a.localhost", 0),
        ("+a.localhost:PORT:127.0.0.2,", "a.localhost", 1),
        ("a.localhost:PORT:127.0.0.2 -a.localhost:PORT", "a.localhost", 0),
    ] {
        for program in [SEND, LOAD, CURL] {
            let servers = start_servers_on_one_port();
            let flags = entries.replace(' ', " --resolve ");
            let line = format!("--resolve {flags} http://{host}:PORT/")
                .replace("PORT", &servers[0].addr().port().to_string());
            let Some(ran) = run_line(&TempDir::new(), program, &line) else { continue };
            ran.succeeds();
            let index = servers.iter().position(|server| !server.requests().is_empty());
            assert_eq!(index, Some(expected_index), "{program} {line}");
        }
    }
}

#[test]
fn a_malformed_resolve_entry_is_a_usage_error() {
    let (server, directory) = (Server::standard(), TempDir::new());
    for entry in ["a:1", "a:1:", "a:0:127.0.0.1", ":1:127.0.0.1", "a:1:b", "a:1:[::1", "-a"] {
        directory.run(&format!("send --resolve {entry} {}", server.url("/"))).fails(2, "a port");
    }
}

#[test]
fn a_proxy_without_a_port_is_on_1080() {
    let reserve = || Port::at(([127, 1, fastrand::u8(..), fastrand::u8(1..255)], 1080).into()).ok();
    let Some(port) = std::iter::repeat_with(reserve).take(100).flatten().next() else {
        return ringfetch_tests::report_skip("port 1080, which is in use");
    };
    let (proxy, origin) = (port.serve(Conn::serve), Server::standard());
    for program in [SEND, LOAD, CURL] {
        for scheme in ["", "http://"] {
            let line = format!("-x {scheme}{} {}", proxy.addr().ip(), origin.url("/"));
            run_line(&TempDir::new(), program, &line).map(Ran::succeeds);
        }
    }
    assert_eq!(origin.accepted(), 0);
}

#[test]
fn no_proxy_applies_to_the_proxy_flag() {
    for (variable, hosts, is_direct) in
        [("no_proxy", "127.0.0.1", true), ("NO_PROXY", "*", true), ("no_proxy", "a.test", false)]
    {
        for program in [SEND, LOAD, CURL] {
            let (proxy, origin) = (Server::standard(), Server::standard());
            let line = format!("-u me:pw -x {} {}", proxy.addr(), origin.url("/"));
            let ran = run_program(&TempDir::new(), program, &line, |c| c.env(variable, hosts));
            let Some(ran) = ran else { continue };
            ran.succeeds();
            let was_used = [&origin, &proxy].map(|server| server.accepted() > 0);
            assert_eq!(was_used, [is_direct, !is_direct], "{program} with {variable}={hosts}");
        }
    }
}

/// Answers requests that have no body, and passes on the lines of each head as they were sent.
pub(crate) fn start_head_recorder() -> (Server, mpsc::Receiver<Vec<String>>) {
    let (sender, heads) = mpsc::channel();
    let server = Server::start(move |conn| {
        loop {
            let lines = BufReader::new(&mut *conn).lines().map_while(Result::ok);
            let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
            if head.is_empty() || sender.send(head).is_err() || !conn.respond("") {
                return;
            }
        }
    });
    (server, heads)
}

#[test]
fn header_names_keep_their_spelling() {
    let ((server, heads), directory) = (start_head_recorder(), TempDir::new());
    directory.write("headers", "SOAPAction: 8\n");
    for program in [SEND, LOAD, CURL] {
        let line = format!("-H @headers -H X-EMPTY; {}", server.url("/"));
        let ran = run_program(&directory, program, &line, |c| c.args(["-H", "X-SHOP-Id: 7"]));
        let Some(ran) = ran else { continue };
        ran.succeeds();
        let head = heads.try_recv().unwrap();
        for expected in ["X-SHOP-Id: 7", "SOAPAction: 8", "X-EMPTY:"] {
            assert!(head.iter().any(|line| line.trim_end() == expected), "{program}: {head:?}");
        }
    }
    let verbose = directory.run(&format!("send -v -H @headers {}", server.url("/"))).stderr;
    assert!(verbose.contains("> SOAPAction: 8"), "{verbose}");
}

#[test]
fn a_target_keeps_its_bytes_when_typed_and_in_a_location() {
    const TARGET: &str = "/public/%2e%2e/admin?name=O'Neil";
    for program in [SEND, LOAD, CURL] {
        let server = Server::standard();
        let redirect = start_redirect(302, &server.url(TARGET));
        for url in [format!("{}{TARGET}", server.addr()), redirect.url("/")] {
            let line = format!("--location {url}");
            let Some(ran) = run_line(&TempDir::new(), program, &line) else { continue };
            ran.succeeds();
            let sent = server.targets().pop().unwrap();
            // Some versions of curl resolve encoded dot segments.
            let expected = if program == CURL { "?name=O'Neil" } else { TARGET };
            assert!(sent.ends_with(expected), "{program} {url}: {sent}");
        }
    }
}

#[test]
fn a_removed_authorization_header_overrides_the_user_flag() {
    for program in [SEND, LOAD, CURL] {
        let server = Server::standard();
        let line = format!("-u me:pw -H Authorization: {}", server.url("/"));
        let Some(ran) = run_line(&TempDir::new(), program, &line) else { continue };
        ran.succeeds();
        assert_eq!(server.requests()[0].header("authorization"), None, "{program}");
    }
}

fn start_redirect(status: u16, location: &str) -> Server {
    Server::replying(format!(
        "HTTP/1.1 {status} Moved\r\nLocation: {location}\r\nContent-Length: 0\r\n\r\n"
    ))
}

#[test]
fn a_large_upload_is_sent_again_after_a_307_or_308() {
    let (server, directory, content) = (Server::standard(), TempDir::new(), payload(2 << 20));
    directory.write("large", &content);
    // `@-` is standard input even where a file has that name.
    directory.write("-", vec![0; 2 << 20]);
    for (status, source) in [(307, "large"), (308, "large"), (307, "-"), (308, "/dev/stdin")] {
        let redirect = start_redirect(status, &server.url("/echo"));
        for program in [SEND, CURL] {
            let (reader, mut writer) = std::io::pipe().unwrap();
            let input = content.clone();
            std::thread::spawn(move || writer.write_all(&input));
            let output = format!("{program}-{status}-{}", source.len());
            let line =
                format!("-fL -H Expect: --data-binary @{source} -o {output} {}", redirect.url("/"));
            let ran = run_program(&directory, program, &line, |c| c.stdin(Stdio::from(reader)));
            let Some(ran) = ran else { continue };
            ran.succeeds();
            assert!(directory.bytes(&output) == content, "{program} {line}");
        }
    }
}

/// The documented difference: curl keeps the method of `-X`, and always drops the body.
#[test]
fn a_redirect_changes_an_explicit_method_as_it_changes_any_other() {
    for (status, method, expected) in [
        (301, "POST", ("GET", "0")),
        (302, "POST", ("GET", "0")),
        (302, "PUT", ("PUT", "3")),
        (303, "PUT", ("GET", "0")),
    ] {
        for (program, expected) in [(SEND, expected), (CURL, (method, "0"))] {
            let target = Server::standard();
            let location = format!("Location: {}\r\nContent-Length: 0", target.url("/"));
            let moved = Server::replying(format!("HTTP/1.1 {status} Moved\r\n{location}\r\n\r\n"));
            let line = format!("-L -X {method} -d a=1 {}", moved.url("/"));
            let Some(ran) = run_line(&TempDir::new(), program, &line) else { continue };
            ran.succeeds();
            let request = &target.requests()[0];
            let actual = (&*request.method, request.header("content-length").unwrap_or("0"));
            assert_eq!(actual, expected, "{program}: {status}");
        }
    }
}

const TEXT: &str = "hello";
/// [`TEXT`] in an uncompressed meta-block (RFC 7932, section 9.2).
const BROTLI: &[u8] = b"\x0b\x02\x80hello\x03";
/// [`TEXT`] in a raw block (RFC 8878, section 3.1.1.2).
const ZSTD: &[u8] = b"\x28\xb5\x2f\xfd\x20\x05\x29\x00\x00hello";

fn read_all(mut reader: impl Read) -> Vec<u8> {
    let mut bytes = Vec::new();
    reader.read_to_end(&mut bytes).unwrap();
    bytes
}

fn encode_gzip() -> Vec<u8> {
    read_all(GzEncoder::new(TEXT.as_bytes(), Compression::default()))
}

fn serve_encoded(coding: &str, body: &[u8]) -> Server {
    let length = body.len();
    let head = format!(
        "HTTP/1.1 200 OK\r\nContent-Encoding: {coding}\r\nContent-Length: {length}\r\n\r\n"
    );
    Server::replying([head.as_bytes(), body].concat())
}

#[test]
fn compressed_decodes_all_four_codings() {
    let deflate = read_all(ZlibEncoder::new(TEXT.as_bytes(), Compression::default()));
    for (coding, body) in [
        ("gzip", &*encode_gzip()),
        ("deflate", &deflate),
        ("br", BROTLI),
        ("zstd", ZSTD),
        ("identity", TEXT.as_bytes()),
        ("none", TEXT.as_bytes()),
    ] {
        let server = serve_encoded(coding, body);
        // A browser's "Copy as cURL" sets the header as well.
        for header in ["", "-H Accept-Encoding:gzip,deflate,br,zstd", "-H Range:bytes=0-"] {
            let flags = format!("--compressed {header}");
            assert_eq!(outcomes(&load(&format!("-n 2 {flags} {}", server.url("/")))), [("ok", 2)]);
            for program in [SEND, CURL] {
                let line = format!("{flags} {}", server.url("/"));
                let Some(ran) = run_line(&TempDir::new(), program, &line) else { continue };
                assert_eq!(ran.succeeds(), TEXT, "{program} {flags}: {coding}");
            }
        }
    }
}

#[test]
fn compressed_fails_on_a_damaged_body_or_an_unknown_coding() {
    let garbage = b"\xffnot an encoded body";
    let two_members = [&*encode_gzip(), b"\x1f\x8b\x08\0\0\0\0\0\0\x03\xff\xff"].concat();
    for (coding, body) in [
        ("br", &garbage[..]),
        ("zstd", garbage),
        ("gzip", &two_members),
        ("compress", garbage),
        ("unheard-of", garbage),
    ] {
        let (server, directory) = (serve_encoded(coding, body), TempDir::new());
        let line = format!("--compressed {}", server.url("/"));
        let message = directory.run(&format!("send {line}")).fails(61, coding).stderr;
        assert!(!message.contains("()"), "the message names a library call: {message}");
        if coding != "unheard-of" {
            assert_eq!(outcomes(&load(&format!("-n 2 {line}"))), [("error", 2)], "{coding}");
        }
        assert!(
            run_line(&directory, CURL, &line).is_none_or(|ran| ran.code != Some(0)),
            "{coding}"
        );
        // Without the flag, the body is written as it came.
        directory.run(&format!("send -o body {}", server.url("/"))).succeeds();
        assert_eq!(directory.bytes("body"), body);
    }
}
