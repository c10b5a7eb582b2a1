//! `set_tls` on a live client.

use std::collections::HashMap;
use std::io::Write;

use ringfetch::{CloseReason, TlsVersion};
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::server::WebPkiClientVerifier;
use rustls::{ClientConfig, ServerConfig};

use crate::support::*;

const NAMES: [&str; 2] = ["old.test", "new.test"];

fn create_identity(name: &str) -> Tls {
    let identity = authority().issue(&[name]);
    trusting().identity_pem(identity.cert_pem.as_bytes(), identity.key_pem.as_bytes()).unwrap()
}

/// Answers with the name in the client's certificate, which a resumed session keeps. It waits at
/// its gate before the response to `/hold` and, if `holds_handshakes`, before each handshake.
fn start_server(holds_handshakes: bool) -> Server {
    let (provider, roots) = (Arc::new(default_provider()), authority().build_root_store());
    let verifier = WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone());
    let mut config = ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_client_cert_verifier(verifier.build().unwrap())
        .with_cert_resolver(
            authority().server_identity().build_http2_server_config().cert_resolver,
        );
    config.alpn_protocols = vec![select_by_protocol("http/1.1", "h2").into()];
    // On HTTP/2 the script may run several times for a socket, and only the first run has its TLS.
    let names_by_peer = Mutex::new(HashMap::new());
    Port::reserve().tls_with(config).serve(move |conn| {
        let Ok(peer) = conn.socket().peer_addr() else { return };
        let is_first_run = !names_by_peer.lock().unwrap().contains_key(&peer);
        if is_first_run {
            if holds_handshakes {
                conn.wait_at_gate();
            }
            let (Ok(()), Some([leaf])) = (conn.flush(), conn.tls().peer_certificates()) else {
                return;
            };
            let name = NAMES.into_iter().find(|name| String::from_utf8_lossy(leaf).contains(name));
            names_by_peer.lock().unwrap().insert(peer, name.unwrap());
        }
        let name = names_by_peer.lock().unwrap()[&peer];
        while let Some(request) = conn.read_request() {
            if request.target == "/hold" {
                conn.wait_at_gate();
            }
            conn.respond(name);
        }
    })
}

fn use_old_identity() -> ClientBuilder {
    builder().tls(create_identity("old.test"))
}

#[apply(e2e_both_protocols)]
fn requests_in_flight_finish_and_later_ones_present_the_new_certificate(way: Way) {
    let server = start_server(false);
    let client = way.client(use_old_identity());
    let in_flight = client.start_get(server.url("/hold"));
    server.gate().wait_for_arrivals(1);
    // On HTTP/1.1 this leaves an idle connection.
    assert_eq!(client.text(server.url("/")), "old.test");

    client.set_tls(create_identity("new.test")).unwrap();
    assert_eq!(client.text(server.url("/")), "new.test");
    server.gate().open();
    assert_eq!(in_flight.text(), "old.test");
    wait_until(|| server.open(), 1);
    assert_eq!(client.text(server.url("/")), "new.test");
    assert_eq!(client.stats().counters.closes(CloseReason::Drained), select_by_protocol(2, 1));
}

#[apply(e2e_both_protocols)]
fn a_dial_in_progress_starts_again_with_the_new_certificate() {
    let server = start_server(true);
    let client = client(use_old_identity());
    let request = client.start_get(server.url("/"));
    server.gate().wait_for_arrivals(1);
    client.set_tls(create_identity("new.test")).unwrap();
    server.gate().wait_for_arrivals(2);
    server.gate().open();
    assert_eq!(request.text(), "new.test");
}

#[apply(e2e_both_protocols)]
fn a_connection_in_transit_between_shards_is_closed() {
    let server = start_server(false);
    let client = client(use_old_identity().shards(2).max_total(1).stall_threshold(TEST_TIMEOUT));
    let url = server.url("/");
    let first_url = url.clone();
    client.spawn_on(0, |local| local.get(first_url).send()).join().unwrap().unwrap();

    // Shard 1 claims the connection, and is blocked while shard 0 sends it.
    let sender = block_shard(&client, 0);
    let (report_submission, submission) = mpsc::channel();
    let request = client.spawn_on(1, |local| async move {
        let mut response = std::pin::pin!(local.get(url).send());
        assert!(poll_once(&mut response).await.is_none());
        report_submission.send(()).unwrap();
        response.await
    });
    submission.recv().unwrap();
    let recipient = block_shard(&client, 1);
    sender.open();
    wait_until(|| client.stats().shards[0].pool.open, 0);

    client.set_tls(create_identity("new.test")).unwrap();
    recipient.open();
    assert_eq!(request.join().unwrap().unwrap().text(), "new.test");
    wait_until(|| server.open(), 1);
    assert_eq!(client.stats().shards[1].counters.closes(CloseReason::Drained), 1);
}

#[apply(e2e)]
fn only_connections_with_the_replaced_settings_close() {
    let (server, plain) = (start_server(false), Server::standard());
    let [own, other] = [SERVER_NAME, "localhost"].map(|host| server.url_as(host, "/"));
    let client = client(use_old_identity());
    let fetch_all = || [&own, &other, &plain.url("/")].map(|url| client.text(url));
    assert_eq!(fetch_all(), ["old.test", "old.test", "/"]);

    client.set_route_tls(&own, create_identity("new.test")).unwrap();
    assert_eq!(
        (fetch_all(), server.accepted()),
        (["new.test", "old.test", "/"].map(String::from), 3)
    );
    client.set_tls(create_identity("new.test")).unwrap();
    assert_eq!(
        (fetch_all(), server.accepted()),
        (["new.test", "new.test", "/"].map(String::from), 4)
    );

    let contradictory = trusting().min_version(TlsVersion::Tls13).max_version(TlsVersion::Tls12);
    assert_names(&failure(client.set_tls(contradictory), ErrorKind::Config), "max_version");
    fetch_all();
    assert_eq!([server.accepted(), plain.accepted()], [4, 1]);
}

#[apply(e2e)]
fn sessions_are_forgotten_even_if_the_new_settings_share_their_store() {
    let server = Port::reserve().tls().serve(Conn::serve);
    let config = ClientConfig::builder_with_provider(default_provider().into())
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_root_certificates(authority().build_root_store())
        .with_no_client_auth();
    let tls = Tls::from_config(config);
    let client = client(builder().tls(tls.clone()));
    let is_resumed = || {
        client.close_idle(Duration::ZERO);
        client.fetch(server.url("/")).unwrap().connection().unwrap().tls.unwrap().resumed
    };
    assert_eq!([is_resumed(), is_resumed()], [false, true]);
    client.set_tls(tls).unwrap();
    assert_eq!([is_resumed(), is_resumed()], [false, true]);
}

#[apply(e2e)]
fn the_systems_roots_are_read_again() {
    let server = Port::reserve().tls().serve(Conn::serve);
    let write_roots = |pem: String| std::fs::write(std::env::var("SSL_CERT_FILE").unwrap(), pem);
    write_roots(ringfetch_tests::Authority::named("retired").root_pem()).unwrap();
    let client = client(builder().tls(Tls::new()));
    failure(client.fetch(server.url("/")), ErrorKind::Tls);
    write_roots(authority().root_pem()).unwrap();
    client.set_tls(Tls::new()).unwrap();
    assert_eq!(client.text(server.url("/")), "/");
}
