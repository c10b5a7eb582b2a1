//! Certificates and keys in the formats that the installed `openssl` writes.

use std::process::Command;

use rustls::crypto::aws_lc_rs::default_provider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::version::{TLS12, TLS13};
use rustls::{ServerConfig, SupportedProtocolVersion};
use tempfile::TempDir;

use crate::support::*;

const EC_KEY: &str = "-newkey ec -pkeyopt ec_paramgen_curve:P-256";
const SELF_SIGNED: &str = "req -x509 -key key.pem -subj /CN=service.test";

/// A directory with `key.pem`, and `cert.pem` as `openssl req -x509` writes it for `service.test`.
struct Openssl(TempDir);

impl Openssl {
    /// `None` if `openssl` is not installed, outside CI.
    fn new(key_options: &str) -> Option<Self> {
        if Command::new("openssl").arg("version").output().is_err() {
            assert!(std::env::var_os("CI").is_none(), "openssl must be installed in CI");
            report_skip("a test against openssl, which is not installed");
            return None;
        }
        let openssl = Self(TempDir::new().unwrap());
        openssl.run(&format!(
            "req -x509 -nodes {key_options} -subj /CN=service.test -keyout key.pem -out cert.pem"
        ));
        Some(openssl)
    }

    /// Returns the standard output.
    fn run(&self, arguments: &str) -> Vec<u8> {
        let mut command = Command::new("openssl");
        let output =
            command.args(arguments.split_whitespace()).current_dir(&self.0).output().unwrap();
        assert!(output.status.success(), "{arguments}: {}", output.stderr.escape_ascii());
        output.stdout
    }

    fn read_file(&self, name: &str) -> Vec<u8> {
        std::fs::read(self.0.path().join(name)).unwrap()
    }

    fn start_server(&self, certificate: &[u8]) -> Server {
        start_server(certificate, &self.read_file("key.pem"), &TLS13)
    }
}

/// The key need not match the certificate.
fn start_server(
    certificate: &[u8],
    key: &[u8],
    version: &'static SupportedProtocolVersion,
) -> Server {
    let provider = Arc::new(default_provider());
    let key = provider.key_provider.load_private_key(PrivateKeyDer::from_pem_slice(key).unwrap());
    let chain = vec![CertificateDer::from_pem_slice(certificate).unwrap()];
    let identity = SingleCertAndKey::from(CertifiedKey::new(chain, key.unwrap()));
    let builder = ServerConfig::builder_with_provider(provider).with_protocol_versions(&[version]);
    let config = builder.unwrap().with_no_client_auth().with_cert_resolver(Arc::new(identity));
    Port::reserve().tls_with(config).serve(Conn::serve)
}

fn fetch_trusting(roots: &[u8], server: &Server, host: &str) -> Result<Response> {
    let tls = Tls::new().system_roots(false).add_root_pem(roots)?;
    client(builder().tls(tls)).fetch(server.url_as(host, "/"))
}

/// Checks the message, and that neither it nor its sources hold `Debug` output.
#[track_caller]
fn assert_explained<T>(result: Result<T>, kind: ErrorKind, expected: &str) {
    let error = failure(result, kind);
    let sources = std::iter::successors(Some(&error as &dyn std::error::Error), |e| e.source());
    let text = sources.map(ToString::to_string).collect::<Vec<_>>().join(": ");
    assert!(text.contains(expected), "`{text}` lacks `{expected}`");
    let is_debug = |pair: &[u8]| pair[0].is_ascii_alphabetic() && pair[1] == b'(';
    assert!(!text.contains(['{', '[']) && !text.as_bytes().windows(2).any(is_debug), "{text}");
}

#[apply(e2e)]
fn a_self_signed_certificate_is_accepted_when_it_is_a_root_and_the_server_has_its_key() {
    let Some(openssl) = Openssl::new("") else { return };
    let (certificate, key) = (openssl.read_file("cert.pem"), openssl.read_file("key.pem"));
    let (other_key, reissued) = (openssl.run("genrsa"), openssl.run(SELF_SIGNED));
    for version in [&TLS12, &TLS13] {
        let server = start_server(&certificate, &key, version);
        fetch_trusting(&certificate, &server, SERVER_NAME).unwrap();
        let result = fetch_trusting(&reissued, &server, SERVER_NAME);
        assert_explained(result, ErrorKind::Tls, "add that exact certificate as a root");
        let server = start_server(&certificate, &other_key, version);
        let result = fetch_trusting(&certificate, &server, SERVER_NAME);
        assert_explained(result, ErrorKind::Tls, "the server has another key");
    }
}

#[apply(e2e)]
fn a_root_that_the_server_presents_is_checked_for_name_and_purpose() {
    let Some(openssl) = Openssl::new(EC_KEY) else { return };
    let alt_names = "-addext subjectAltName=DNS:alt.test,IP:127.0.0.1";
    for (options, host, expected_error) in [
        ("", "other.test", Some("not valid for other.test: it has no subjectAltName")),
        ("-subj /CN=127.0.0.1", "127.0.0.1", None),
        ("-subj /CN=*.service.test", "a.service.test", None),
        ("-subj /CN=*.service.test", "a.b.service.test", Some("not valid for")),
        ("-subj /CN=*.0.0.1", "127.0.0.1", Some("not valid for")),
        (alt_names, "alt.test", None),
        (alt_names, "127.0.0.1", None),
        (alt_names, SERVER_NAME, Some("its subjectAltName has alt.test, 127.0.0.1")),
        ("-addext extendedKeyUsage=serverAuth", SERVER_NAME, None),
        ("-addext extendedKeyUsage=clientAuth", SERVER_NAME, Some("without serverAuth")),
    ] {
        let certificate = openssl.run(&format!("{SELF_SIGNED} {options}"));
        let result = fetch_trusting(&certificate, &openssl.start_server(&certificate), host);
        match expected_error {
            Some(expected) => assert_explained(result, ErrorKind::Tls, expected),
            None => assert!(result.is_ok(), "{options}: {result:?}"),
        }
    }
}

#[apply(e2e)]
fn a_root_that_the_server_presents_is_checked_for_its_dates() {
    for (year, expected) in [(2001, "expired at 2002-01-01"), (2999, "not valid before 2999-01-01")]
    {
        let key = rcgen::KeyPair::generate().unwrap();
        let mut params = rcgen::CertificateParams::new([SERVER_NAME.to_owned()]).unwrap();
        params.is_ca = rcgen::IsCa::Ca(rcgen::BasicConstraints::Unconstrained);
        params.not_before = rcgen::date_time_ymd(year, 1, 1);
        params.not_after = rcgen::date_time_ymd(year + 1, 1, 1);
        let certificate = params.self_signed(&key).unwrap().pem().into_bytes();
        let server = start_server(&certificate, key.serialize_pem().as_bytes(), &TLS13);
        assert_explained(
            fetch_trusting(&certificate, &server, SERVER_NAME),
            ErrorKind::Tls,
            expected,
        );
    }
}

#[apply(e2e)]
fn an_issued_certificate_needs_a_subject_alt_name() {
    let Some(openssl) = Openssl::new(EC_KEY) else { return };
    openssl.run(&format!("req -x509 -nodes {EC_KEY} -subj /CN=ca -keyout ca.key -out ca.pem"));
    openssl.run("req -new -key key.pem -subj /CN=service.test -out request.pem");
    let issuer = "-CA ca.pem -CAkey ca.key";
    for command in [
        format!("x509 -req -in request.pem {issuer}"),
        format!("{SELF_SIGNED} {issuer} -addext basicConstraints=CA:FALSE"),
    ] {
        let server = openssl.start_server(&openssl.run(&command));
        let result = fetch_trusting(&openssl.read_file("ca.pem"), &server, SERVER_NAME);
        assert_explained(result, ErrorKind::Tls, "-addext subjectAltName=DNS:");
    }
}

#[apply(e2e)]
fn no_root_in_a_bundle_is_dropped() {
    let Some(openssl) = Openssl::new(EC_KEY) else { return };
    let certificate = openssl.read_file("cert.pem");
    let (server, other_root) = (openssl.start_server(&certificate), authority().root_pem());
    let text = String::from_utf8(certificate.clone()).unwrap();
    let commented_out: String = other_root.lines().map(|line| format!("# {line}\n")).collect();
    let encrypted_key = openssl.run("ec -in key.pem -aes256 -passout pass:secret");
    for root in [
        openssl.run("x509 -in cert.pem -text"),
        openssl.run("x509 -in cert.pem -trustout"),
        openssl.run("x509 -in cert.pem -addtrust serverAuth -addreject clientAuth -setalias name"),
        [&b"# Soci\xe9t\xe9\n"[..], &certificate].concat(),
        [encrypted_key, certificate.clone()].concat(),
        format!("\u{feff}{}", text.replace('\n', "\r\n")).into(),
        format!("  {}", text.replace('\n', "\n  ")).into(),
        text.replace(" CERTIFICATE", " X509 CERTIFICATE").into(),
        format!("{}{text}", other_root.trim_end()).into(),
        format!("{commented_out}{text}").into(),
    ] {
        let result = fetch_trusting(&[other_root.as_bytes(), &root].concat(), &server, SERVER_NAME);
        assert!(result.is_ok(), "{}: {result:?}", root.escape_ascii());
    }
    for (root, expected) in [
        (text.replace("-----END CERTIFICATE-----", "").into(), "no END line"),
        (format!("root: {text}").into(), "BEGIN line is malformed"),
        (openssl.run("crl2pkcs7 -nocrl -certfile cert.pem"), "openssl pkcs7 -print_certs"),
    ] {
        let result = Tls::new().add_root_pem(&[&root, other_root.as_bytes()].concat());
        assert_explained(result, ErrorKind::Config, expected);
    }
}

#[apply(e2e)]
fn trust_settings_that_exclude_servers_are_obeyed() {
    let Some(openssl) = Openssl::new(EC_KEY) else { return };
    let server = openssl.start_server(&openssl.read_file("cert.pem"));
    for options in ["-addreject serverAuth", "-addtrust emailProtection"] {
        let root = openssl.run(&format!("x509 -in cert.pem {options}"));
        assert_explained(Tls::new().add_root_pem(&root), ErrorKind::Config, "exclude serverAuth");
        let bundle = [root, authority().root_pem().into()].concat();
        failure(fetch_trusting(&bundle, &server, SERVER_NAME), ErrorKind::Tls);
    }
}

#[apply(e2e)]
fn ssl_cert_file_is_read_like_added_roots() {
    let Some(openssl) = Openssl::new(EC_KEY) else { return };
    let root = ["\u{feff}".into(), openssl.run("x509 -in cert.pem -trustout")].concat();
    std::fs::write(std::env::var("SSL_CERT_FILE").unwrap(), root).unwrap();
    let server = openssl.start_server(&openssl.read_file("cert.pem"));
    assert_eq!(client(builder().tls(Tls::new())).text(server.url_as(SERVER_NAME, "/")), "/");
}

#[apply(e2e)]
#[allow(unsafe_code)]
fn files_in_ssl_cert_dir_may_have_a_byte_order_mark() {
    let directory = tempfile::tempdir().unwrap();
    let root = format!("\u{feff}{}", authority().root_pem().replace('\n', "\r\n"));
    std::fs::write(directory.path().join("root.pem"), root).unwrap();
    std::fs::write(directory.path().join("README"), "not a certificate").unwrap();
    // SAFETY: the test has its own process, in which no other thread reads the environment yet.
    unsafe { std::env::set_var("SSL_CERT_DIR", directory.path()) };
    let server = Port::reserve().tls().serve(Conn::serve);
    assert_eq!(client(builder().tls(Tls::new())).text(server.url("/")), "/");
}

#[test]
fn an_identity_loads_from_each_unencrypted_pem_format() {
    for key_options in ["", EC_KEY, "-newkey ed25519"] {
        let Some(openssl) = Openssl::new(key_options) else { return };
        let mut keys = vec![openssl.read_file("key.pem"), openssl.run("pkey -in key.pem -text")];
        if !key_options.contains("ed25519") {
            let traditional = openssl.run("pkey -in key.pem -traditional");
            keys.push([openssl.run("ecparam -name prime256v1"), traditional].concat());
        }
        let certificate = openssl.run("x509 -in cert.pem -text -addtrust clientAuth");
        for key in keys {
            Tls::new().identity_pem(&certificate, &key).unwrap();
            for combined in [[&key[..], &certificate].concat(), [&certificate[..], &key].concat()] {
                Tls::new().identity_pem(&combined, &combined).unwrap();
            }
        }
        openssl.run("pkcs12 -export -in cert.pem -inkey key.pem -passout pass: -out both.p12");
        let converted = openssl.run("pkcs12 -nodes -in both.p12 -passin pass:");
        Tls::new().identity_pem(&converted, &converted).unwrap();
    }
}

#[test]
fn an_unusable_file_is_named_with_its_format_and_the_conversion() {
    let Some(openssl) = Openssl::new(EC_KEY) else { return };
    let (certificate, key) = (openssl.read_file("cert.pem"), openssl.read_file("key.pem"));
    let pkcs12 = openssl.run("pkcs12 -export -in cert.pem -inkey key.pem -passout pass:secret");
    let utf16 = [0xff, 0xfe].into_iter().chain(certificate.iter().flat_map(|&byte| [byte, 0]));
    for (input, expected) in [
        (openssl.run("x509 -in cert.pem -outform DER"), "it is DER, not PEM"),
        (pkcs12.clone(), "it is PKCS#12"),
        (openssl.run("crl2pkcs7 -nocrl -certfile cert.pem"), "it holds a PKCS#7"),
        (openssl.run("crl2pkcs7 -nocrl -certfile cert.pem -outform DER"), "it is a DER PKCS#7"),
        (openssl.run("req -new -key key.pem -subj /CN=a"), "it holds a certificate signing"),
        (utf16.collect(), "it is UTF-16"),
        (key.clone(), "no PEM certificate found, only a private key"),
        (relabel_as_certificate(&key), "a CERTIFICATE section is not a valid X.509"),
        (Vec::new(), "no PEM certificate found"),
    ] {
        let result = Tls::new().add_root_pem(&input);
        assert_explained(result, ErrorKind::Config, &format!("root certificate: {expected}"));
        let result = Tls::new().identity_pem(&input, &key);
        assert_explained(result, ErrorKind::Config, &format!("client certificate: {expected}"));
    }
    let encrypt = "-in key.pem -passout pass:secret";
    for (input, expected) in [
        (openssl.run(&format!("pkcs8 -topk8 {encrypt}")), "it is encrypted"),
        (openssl.run(&format!("ec -aes256 {encrypt}")), "it is encrypted"),
        (openssl.run(&format!("pkcs8 -topk8 -outform DER {encrypt}")), "it is an encrypted DER"),
        (openssl.run("pkey -in key.pem -outform DER"), "it is a DER private key"),
        (pkcs12, "it is PKCS#12"),
        (openssl.run("pkey -in key.pem -pubout"), "no PEM private key found, only a public key"),
        (certificate.clone(), "no PEM private key found, only a certificate"),
        (openssl.run("genrsa 1024"), "it is damaged or of an unsupported type"),
        (openssl.run("ecparam -name prime256v1 -genkey"), "it does not match"),
    ] {
        let result = Tls::new().identity_pem(&certificate, &input);
        assert_explained(result, ErrorKind::Config, &format!("client key: {expected}"));
    }
}

fn relabel_as_certificate(key: &[u8]) -> Vec<u8> {
    String::from_utf8_lossy(key).replace("PRIVATE KEY", "CERTIFICATE").into()
}
