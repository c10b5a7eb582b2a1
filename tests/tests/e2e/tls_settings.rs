//! Client certificates, the least version, and a user's own rustls configuration.

use std::io::Write;

use ringfetch::TlsVersion;
use ringfetch_tests::Authority;
use rustls::crypto::CipherSuiteCommon;
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::version::{TLS12, TLS13};
use rustls::{
    ClientConfig, RootCertStore, ServerConfig, SupportedCipherSuite, SupportedProtocolVersion,
};

use crate::support::*;

fn roots() -> RootCertStore {
    let mut roots = RootCertStore::empty();
    roots.add(CertificateDer::from_pem_slice(authority().root_pem().as_bytes()).unwrap()).unwrap();
    roots
}

fn certified_by(authority: &Authority) -> Tls {
    let identity = authority.issue(&["client.test"]);
    trusting().identity_pem(identity.cert_pem.as_bytes(), identity.key_pem.as_bytes()).unwrap()
}

fn demanding_a_certificate(version: &'static SupportedProtocolVersion) -> Server {
    let provider = Arc::new(default_provider());
    let verifier = WebPkiClientVerifier::builder_with_provider(roots().into(), provider.clone());
    let config = ServerConfig::builder_with_provider(provider)
        .with_protocol_versions(&[version])
        .unwrap()
        .with_client_cert_verifier(verifier.build().unwrap())
        .with_cert_resolver(authority().server_identity().server_config(&[version]).cert_resolver);
    Port::reserve().tls_with(config).serve(Conn::serve)
}

/// Answers with the version that was agreed.
fn speaking(versions: &[&'static SupportedProtocolVersion]) -> Server {
    Port::reserve().tls_with(authority().server_identity().server_config(versions)).serve(|conn| {
        if conn.read_request().is_some() {
            let version = conn.tls().protocol_version().unwrap();
            conn.respond(format!("{version:?}"));
        }
    })
}

#[apply(e2e)]
fn a_client_certificate_goes_to_its_own_route_alone(way: Way) {
    for version in [&TLS12, &TLS13] {
        let server = demanding_a_certificate(version);
        let [known, strange, anonymous] =
            [SERVER_NAME, "localhost", "127.0.0.1"].map(|host| server.url_as(host, "/"));
        let settings = builder()
            .route_tls(&known, certified_by(authority()))
            .route_tls(&strange, certified_by(&Authority::named("stranger")));
        let client = way.client(settings);
        assert_eq!(client.text(known), "/");
        assert_names(
            &failure(client.fetch(anonymous), ErrorKind::Tls),
            "requires a client certificate",
        );
        assert_names(&failure(client.fetch(strange), ErrorKind::Tls), "alert 48 (unknown ca)");
        assert_eq!(server.requests().len(), 1);
    }
}

#[apply(e2e)]
fn an_identity_is_read_as_people_save_it_or_else_its_fault_is_named() {
    let (own, other) = (authority().issue(&["a.test"]), authority().issue(&["b.test"]));
    let both = format!("\u{feff}{}\n{}", own.key_pem, own.cert_pem).replace('\n', "\r\n");
    let tls = trusting().identity_pem(both.as_bytes(), both.as_bytes()).unwrap();
    let server = demanding_a_certificate(&TLS13);
    assert_eq!(client(builder().tls(tls)).text(server.url("/")), "/");

    for (chain, key, cause) in [
        (&own.key_pem, &own.key_pem, "no PEM certificate"),
        (&own.cert_pem, &own.cert_pem, "private key"),
        (&own.cert_pem, &other.key_pem, "does not match"),
    ] {
        let result = Tls::new().identity_pem(chain.as_bytes(), key.as_bytes());
        assert_names(&failure(result, ErrorKind::Config), cause);
    }
}

#[apply(e2e)]
fn the_least_version_refuses_an_older_server() {
    let (old, new) = (speaking(&[&TLS12]), speaking(&[&TLS12, &TLS13]));
    assert_eq!(client(builder()).text(old.url("/")), "TLSv1_2");
    let strict = client(builder().tls(trusting().min_version(TlsVersion::Tls13)));
    assert_eq!(strict.text(new.url("/")), "TLSv1_3");
    assert_eq!(failure(strict.fetch(old.url("/")), ErrorKind::Tls).phase(), Phase::Tls);
}

#[apply(e2e)]
fn a_users_own_configuration_applies_but_cannot_offer_http_2() {
    let mut config = ClientConfig::builder_with_provider(default_provider().into())
        .with_protocol_versions(&[&TLS12])
        .unwrap()
        .with_root_certificates(roots())
        .with_no_client_auth();
    config.alpn_protocols = vec![b"h2".to_vec()];
    let client = client(builder().tls(Tls::from_config(config)));
    let both = speaking(&[&TLS12, &TLS13]);
    assert_eq!(client.text(both.url("/")), "TLSv1_2");

    let server = Port::reserve().tls().serve(|conn| {
        conn.read_request();
        let protocol = conn.tls().alpn_protocol().unwrap().to_vec();
        conn.respond(protocol);
    });
    assert_eq!(client.text(server.url("/")), "http/1.1");
}

fn own_config() -> ClientConfig {
    let builder = ClientConfig::builder_with_provider(default_provider().into());
    let builder = builder.with_safe_default_protocol_versions().unwrap();
    builder.with_root_certificates(roots()).with_no_client_auth()
}

#[apply(e2e)]
fn a_setting_on_top_of_a_users_own_configuration_is_refused_and_not_ignored() {
    let own = || Tls::from_config(own_config());
    for (tls, setting) in [
        (own().min_version(TlsVersion::Tls13), "min_version"),
        (own().resumption(false), "resumption"),
        (own().system_roots(false), "system_roots"),
        (own().add_root_pem(authority().root_pem().as_bytes()).unwrap(), "add_root_pem"),
    ] {
        assert_names(&failure(builder().tls(tls).build(), ErrorKind::Config), setting);
    }
}

#[apply(e2e)]
fn a_panic_in_a_users_own_configuration_fails_one_request_and_spares_the_shard() {
    #[derive(Debug)]
    struct PanicsOnce(AtomicBool);
    impl ringfetch::rustls::KeyLog for PanicsOnce {
        fn log(&self, _: &str, _: &[u8], _: &[u8]) {
            assert!(self.0.swap(true, SeqCst), "in a callback");
        }
    }
    let mut config = own_config();
    config.key_log = Arc::new(PanicsOnce(false.into()));
    let server = Port::reserve().tls().serve(Conn::serve);
    let client = client(builder().tls(Tls::from_config(config)));
    assert_names(&failure(client.fetch(server.url("/")), ErrorKind::Tls), "in a callback");
    assert_eq!(client.text(server.url("/")), "/");
}

#[apply(e2e)]
fn a_session_made_under_one_verifier_is_not_resumed_under_another() {
    for version in [&TLS12, &TLS13] {
        let config = authority().server_identity().server_config(&[version]);
        let server = crate::tls::telling_whether_resumed(config);
        let (first, mut second) = (own_config(), own_config());
        second.resumption = first.resumption.clone();
        let resumes = |tls| client(builder().tls(tls)).text(server.url("/")) == "true";
        let shared = [first.clone(), first, second].map(Tls::from_config);
        assert_eq!(shared.map(resumes), [false, true, false]);
        let tls = trusting();
        assert_eq!([tls.clone(), tls].map(resumes), [false, false]);
    }
}

/// Made by `openssl x509 -req`, with no extensions, for the Ed25519 key that is all zeros.
const VERSION_1: &str = "\
-----BEGIN CERTIFICATE-----
MIHiMIGVAhQk7DJ+NzYzsjCwJx33/IxivVoI7jAFBgMrZXAwEzERMA8GA1UEAwwI
b2xkLnRlc3QwIBcNMjcwMTA0MjMzODU3WhgPMjEyNjEyMTEyMzM4NTdaMBMxETAP
BgNVBAMMCG9sZC50ZXN0MCowBQYDK2VwAyEAO2onvM62pC1io6jQKm8Nc2UyFXcd
4kOmOsBIoYtZ2ikwBQYDK2VwA0EAqKAUKwHoXle1Qsk8sSEwtuxFm3v8kLAdkY+J
0JkLILJZvJsUzI5Lnr9JY4FErDdicEl4ODf/yzVSJAFP7Qn4BA==
-----END CERTIFICATE-----
";

#[apply(e2e)]
fn a_version_1_certificate_serves_as_an_identity_and_where_any_is_accepted() {
    let (label, zeros) = ("PRIVATE KEY-----", "A".repeat(43));
    let pem =
        format!("{VERSION_1}-----BEGIN {label}\nMC4CAQAwBQYDK2VwBCIEI{zeros}\n-----END {label}\n");
    let pem = pem.as_bytes();
    Tls::new().identity_pem(pem, pem).unwrap();
    let other_key = authority().issue(&["a.test"]).key_pem;
    let mismatched = Tls::new().identity_pem(pem, other_key.as_bytes());
    assert_names(&failure(mismatched, ErrorKind::Config), "does not match");

    let key = default_provider()
        .key_provider
        .load_private_key(PrivateKeyDer::from_pem_slice(pem).unwrap());
    let certified =
        CertifiedKey::new(vec![CertificateDer::from_pem_slice(pem).unwrap()], key.unwrap());
    let careless = client(builder().tls(Tls::new().danger_accept_invalid_certs(true)));
    for version in [&TLS12, &TLS13] {
        let mut config = authority().server_identity().server_config(&[version]);
        config.cert_resolver = Arc::new(SingleCertAndKey::from(certified.clone()));
        let server = Port::reserve().tls_with(config).serve(Conn::serve);
        assert_eq!(careless.text(server.url("/")), "/");
        failure(client(builder()).fetch(server.url("/")), ErrorKind::Tls);
    }
}

/// A configuration whose keys last for 8 records, where they normally last for millions.
fn with_short_lived_keys(version: &'static SupportedProtocolVersion) -> ClientConfig {
    let shorten =
        |common: &CipherSuiteCommon| CipherSuiteCommon { confidentiality_limit: 8, ..*common };
    let mut provider = default_provider();
    for suite in &mut provider.cipher_suites {
        // rustls wants them for ever. A static keeps them in sight of a leak checker.
        static KEPT: Mutex<Vec<SupportedCipherSuite>> = Mutex::new(Vec::new());
        *suite = match *suite {
            SupportedCipherSuite::Tls12(own) => {
                SupportedCipherSuite::Tls12(Box::leak(Box::new(rustls::Tls12CipherSuite {
                    common: shorten(&own.common),
                    ..*own
                })))
            }
            SupportedCipherSuite::Tls13(own) => {
                SupportedCipherSuite::Tls13(Box::leak(Box::new(rustls::Tls13CipherSuite {
                    common: shorten(&own.common),
                    ..*own
                })))
            }
        };
        KEPT.lock().unwrap().push(*suite);
    }
    let builder = ClientConfig::builder_with_provider(provider.into());
    let builder = builder.with_protocol_versions(&[version]).unwrap();
    builder.with_root_certificates(roots()).with_no_client_auth()
}

#[apply(e2e)]
fn keys_that_are_used_up_are_renewed_or_else_their_connection_is() {
    for version in [&TLS12, &TLS13] {
        let server = Port::reserve().tls().serve(Conn::serve);
        let client = client(builder().tls(Tls::from_config(with_short_lived_keys(version))));
        for _ in 0..20 {
            assert_eq!(client.start(client.post(server.url("/echo")).body("abc")).text(), "abc");
        }
        assert_eq!((server.requests().len(), server.accepted() > 1), (20, version == &TLS12));
    }
}

#[apply(e2e)]
fn a_bad_record_during_an_upload_is_a_tls_error() {
    let server = Port::reserve().tls().serve(|conn| {
        conn.read_head();
        // Consent to the body, and behind it in the same packet a record that cannot be decrypted.
        conn.tls().writer().write_all(b"HTTP/1.1 100 Continue\r\n\r\n").unwrap();
        let mut records = Vec::new();
        conn.tls().write_tls(&mut records).unwrap();
        records.extend([&[0x17, 3, 3, 0, 32][..], &[0; 32]].concat());
        conn.socket().write_all(&records).unwrap();
        conn.wait_for_close();
    });
    let client = client(builder());
    let request = client.post(server.url("/")).header("expect", "100-continue").body("abc");
    assert_names(&failure(client.send(request), ErrorKind::Tls), "decrypt");
}

#[apply(e2e)]
fn max_version_and_sni_change_the_handshake() {
    let server = Port::reserve().tls().serve(|conn| {
        conn.read_request();
        let (version, name) = (conn.tls().protocol_version().unwrap(), conn.tls().server_name());
        let answer = format!("{version:?} {name:?}");
        conn.respond(answer);
    });
    for (tls, expected) in [
        (trusting().max_version(TlsVersion::Tls12), "TLSv1_2 Some(\"service.test\")"),
        (trusting().sni(false), "TLSv1_3 None"),
    ] {
        assert_eq!(client(builder().tls(tls)).text(server.url_as(SERVER_NAME, "/")), expected);
    }
}

#[apply(e2e)]
fn accepting_any_name_still_needs_a_trusted_root_which_may_be_der() {
    let server = speaking(&[&TLS13]);
    let any_name = Tls::new().system_roots(false).danger_accept_invalid_hostnames(true);
    let fetch = |tls| client(builder().tls(tls)).fetch(server.url_as("misnamed.test", "/"));
    failure(fetch(any_name.clone()), ErrorKind::Tls);
    let root = CertificateDer::from_pem_slice(authority().root_pem().as_bytes()).unwrap();
    assert_eq!(fetch(any_name.add_root_der(&root).unwrap()).unwrap().status(), 200);
    assert_names(&failure(Tls::new().add_root_der(&root[1..]), ErrorKind::Config), "DER");
}

#[apply(e2e)]
#[allow(unsafe_code)]
fn secrets_reach_sslkeylogfile_only_with_key_log() {
    let file = tempfile::NamedTempFile::new().unwrap();
    // SAFETY: the test has its own process, in which no other thread reads the environment yet.
    unsafe { std::env::set_var("SSLKEYLOGFILE", file.path()) };
    let server = speaking(&[&TLS13]);
    for (tls, expected) in [(trusting(), false), (trusting().key_log(true), true)] {
        client(builder().tls(tls)).text(server.url("/"));
        let log = std::fs::read_to_string(&file).unwrap();
        assert_eq!(log.contains("CLIENT_TRAFFIC_SECRET_0"), expected);
    }
}
