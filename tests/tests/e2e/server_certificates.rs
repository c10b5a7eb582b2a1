//! The server's certificate on a response, and revocation lists.

use rcgen::{
    BasicConstraints, CertificateParams, CertificateRevocationListParams, CertifiedIssuer, DnType,
    IsCa, KeyIdMethod, KeyPair, RevokedCertParams, date_time_ymd,
};
use ringfetch::{Body, PeerCertificate};
use ringfetch_tests::Identity;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

use crate::support::*;

type Issuer = CertifiedIssuer<'static, KeyPair>;

#[apply(e2e)]
fn a_response_has_the_certificate_of_its_server_only_with_tls_info(way: Way) {
    let identity = authority().server_identity();
    let expected = CertificateDer::from_pem_slice(identity.cert_pem.as_bytes()).unwrap();
    for config in
        [identity.server_config(rustls::ALL_VERSIONS), identity.build_http2_server_config()]
    {
        let server = Port::reserve().tls_with(config).serve(Conn::serve);
        assert_eq!(way.client(builder()).fetch(server.url("/")).unwrap().peer_certificate(), None);

        let client = way.client(builder().tls_info(true));
        for (is_resumed, request_count) in [(false, 1), (false, 2), (true, 1)] {
            if is_resumed {
                client.close_idle(Duration::ZERO);
                client.await_available(0);
            }
            let response = client.send(client.get(server.url("/")).context(7)).unwrap();
            let connection = response.connection().unwrap();
            assert_eq!(connection.tls.unwrap().resumed, is_resumed);
            assert_eq!(connection.request_count, request_count);
            assert_eq!(response.peer_certificate(), Some(&*expected));
            assert_eq!(response.context(), Some(&7));
            let converted = http::Response::<Body>::from(response);
            assert_eq!(*converted.extensions().get::<PeerCertificate>().unwrap().0, *expected);
        }
    }
}

#[apply(e2e)]
fn a_redirect_to_plain_http_leaves_no_certificate() {
    let (plain, client) = (Server::standard(), client(builder().tls_info(true)));
    let location = plain.url("/moved");
    let tls = Port::reserve().tls().serve(move |conn| {
        while conn.read_request().is_some() {
            conn.send(format!(
                "HTTP/1.1 302 X\r\nLocation: {location}\r\nContent-Length: 0\r\n\r\n"
            ));
        }
    });
    assert_eq!(client.fetch(tls.url("/")).unwrap().peer_certificate(), None);
    let request = client.get(tls.url("/")).redirect(ringfetch::redirect::Policy::none());
    assert!(request.stream_blocking().unwrap().peer_certificate().is_some());
}

fn create_issuer(name: &str) -> Issuer {
    let mut params = CertificateParams::default();
    params.distinguished_name.push(DnType::CommonName, name);
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap()
}

fn create_crl_pem(issuer: &Issuer, revoked_serial: u64) -> String {
    let revoked = RevokedCertParams {
        serial_number: revoked_serial.into(),
        revocation_time: date_time_ymd(2020, 1, 1),
        reason_code: None,
        invalidity_date: None,
    };
    let params = CertificateRevocationListParams {
        this_update: date_time_ymd(2020, 1, 1),
        next_update: date_time_ymd(2021, 1, 1),
        crl_number: 1.into(),
        issuing_distribution_point: None,
        revoked_certs: vec![revoked],
        key_identifier_method: KeyIdMethod::Sha256,
    };
    params.signed_by(issuer).unwrap().pem().unwrap()
}

#[apply(e2e)]
fn revocation_lists_refuse_a_revoked_certificate_and_one_that_they_do_not_cover() {
    let (issuer, key) = (create_issuer("issuer"), KeyPair::generate().unwrap());
    let mut params = CertificateParams::new([SERVER_NAME.to_owned()]).unwrap();
    params.serial_number = Some(7.into());
    let cert_pem = params.signed_by(&key, &issuer).unwrap().pem();
    let config =
        Identity { cert_pem, key_pem: key.serialize_pem() }.server_config(rustls::ALL_VERSIONS);
    let server = Port::reserve().tls_with(config).serve(Conn::serve);
    let roots = Tls::new().system_roots(false).add_root_pem(issuer.pem().as_bytes()).unwrap();
    for (host, checks_name) in [(SERVER_NAME, true), ("other.test", false)] {
        let fetch = |crl: String| {
            let tls = roots.clone().add_crl_pem(crl.as_bytes()).unwrap();
            let tls = tls.danger_accept_invalid_hostnames(!checks_name);
            client(builder().tls(tls)).fetch(server.url_as(host, "/"))
        };
        fetch(format!("\u{feff}{}", create_crl_pem(&issuer, 8).replace('\n', "\r\n"))).unwrap();
        assert_names(&failure(fetch(create_crl_pem(&issuer, 7)), ErrorKind::Tls), "is revoked");
        let unrelated = create_crl_pem(&create_issuer("other"), 8);
        assert_names(&failure(fetch(unrelated), ErrorKind::Tls), "no revocation list");
    }
    let without_list = roots.add_crl_pem(issuer.pem().as_bytes());
    assert_names(&failure(without_list, ErrorKind::Config), "no X509 CRL");
}

#[apply(e2e)]
fn a_trusted_self_signed_certificate_needs_no_revocation_list() {
    let key = KeyPair::generate().unwrap();
    let params = CertificateParams::new([SERVER_NAME.to_owned()]).unwrap();
    let identity = Identity {
        cert_pem: params.self_signed(&key).unwrap().pem(),
        key_pem: key.serialize_pem(),
    };
    let server =
        Port::reserve().tls_with(identity.server_config(rustls::ALL_VERSIONS)).serve(Conn::serve);
    let tls = Tls::new().system_roots(false).add_root_pem(identity.cert_pem.as_bytes()).unwrap();
    let tls = tls.add_crl_pem(create_crl_pem(&create_issuer("other"), 8).as_bytes()).unwrap();
    assert_eq!(client(builder().tls(tls)).text(server.url_as(SERVER_NAME, "/a")), "/a");
}
