//! `--cacert`, `--cert` and `--key` with files that the installed `openssl` writes.

use ringfetch_tests::{Port, authority};

use crate::like_curl::{CURL, LOAD, SEND, run_line};
use crate::serve::serve;
use crate::support::{TempDir, run_outside};

/// A directory with `cert.pem` and `key.pem` for `localhost`, and the same in other formats.
fn create_certificate_files() -> Option<TempDir> {
    let directory = TempDir::new();
    for line in [
        "req -x509 -nodes -newkey rsa:2048 -subj /CN=localhost -keyout key.pem -out cert.pem",
        "x509 -in cert.pem -outform DER -out cert.der",
        "x509 -in cert.pem -text -out text.pem",
        "pkcs12 -export -in cert.pem -inkey key.pem -passout pass:pw -out both.p12",
        "pkey -in key.pem -aes256 -passout pass:pw -out encrypted.pem",
        "genpkey -algorithm ed25519 -out other.pem",
    ] {
        run_outside(directory.program("openssl").args(line.split(' ')))?.succeeds();
    }
    let certificate = directory.text("cert.pem");
    directory.write("latin1.pem", [b"# Z\xfcrich\n", certificate.as_bytes()].concat());
    directory.write("windows.pem", format!("\u{feff}{}", certificate.replace('\n', "\r\n")));
    directory
        .write("both.pem", [directory.bytes("latin1.pem"), directory.bytes("key.pem")].concat());
    Some(directory)
}

#[test]
fn a_self_signed_certificate_is_trusted_as_by_curl_however_its_file_was_saved() {
    let Some(directory) = create_certificate_files() else { return };
    let (_server, by_address) = serve(&directory, "--cert latin1.pem --key key.pem");
    let by_name = by_address.replace("127.0.0.1", "localhost");
    for program in [SEND, LOAD, CURL] {
        for file in ["cert.pem", "text.pem", "latin1.pem", "windows.pem"] {
            let line = format!("--cacert {file} --cert both.pem {by_name}");
            let Some(ran) = run_line(&directory, program, &line) else { continue };
            ran.succeeds();
        }
        let wrong_name = run_line(&directory, program, &format!("--cacert cert.pem {by_address}"));
        assert!(wrong_name.is_none_or(|ran| ran.code != Some(0)), "{program}");
    }
}

#[test]
fn an_unusable_file_is_named_with_its_format_and_the_conversion() {
    let Some(directory) = create_certificate_files() else { return };
    let closed = Port::reserve();
    let send = format!("send https://{}/", closed.addr());
    for (flags, file, cause) in [
        ("--cert cert.der --key key.pem", "--cert cert.der", "openssl x509"),
        ("--cert both.p12 --key both.p12", "--cert both.p12", "openssl pkcs12"),
        ("--cert cert.pem --key encrypted.pem", "--key encrypted.pem", "openssl pkey"),
        ("--cert cert.pem --key other.pem", "--key other.pem", "certificate"),
    ] {
        for (command, code) in [(&*send, 58), ("serve --listen 127.0.0.1:0", 1)] {
            directory.run(&format!("{command} {flags}")).fails(code, file).fails(code, cause);
        }
    }
    directory.run(&format!("{send} --cacert cert.der")).fails(77, "cert.der").fails(77, "DER");
}

#[test]
fn tls_resumption_can_be_turned_off() {
    let directory = TempDir::new();
    directory.write("ca.pem", authority().root_pem());
    let server = Port::reserve().tls().serve(|conn| {
        conn.read_request();
        let handshake = format!("{:?} ", conn.tls().handshake_kind().unwrap());
        let head = format!("Connection: close\r\nContent-Length: {}", handshake.len());
        conn.send(format!("HTTP/1.1 200 OK\r\n{head}\r\n\r\n{handshake}"));
    });
    for (flag, expected) in [("", "Full Resumed "), ("--no-tls-resumption", "Full Full ")] {
        let line = format!("send --cacert ca.pem {flag} {0} {0}", server.url("/"));
        assert_eq!(directory.run(&line).succeeds(), expected);
    }
}
