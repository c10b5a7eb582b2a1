//! `Error::detail`.

use ringfetch::{ErrorDetail, Proxy};

use crate::support::*;

#[apply(e2e)]
fn an_invalid_response_has_the_detail_of_its_invalid_part() {
    for (reply, expected) in [
        ("SSH-2.0-OpenSSH\r\n\r\n".to_owned(), Some(ErrorDetail::StatusLine)),
        (format!("{CHUNKED}xyz\r\n"), Some(ErrorDetail::TransferCoding)),
        (format!("{OK}Content-Length: chunk\r\n\r\n"), None),
    ] {
        let server = Server::replying(reply);
        let error = failure(client(builder()).fetch(server.url("/")), ErrorKind::Protocol);
        assert_eq!(error.detail(), expected, "{error}");
    }
}

#[apply(e2e)]
fn a_dns_error_says_whether_the_name_is_the_proxys() {
    for (proxy, expected) in [
        ("http://proxy.test", Some(ErrorDetail::ProxyName)),
        ("socks5h://proxy.test", Some(ErrorDetail::ProxyName)),
        ("socks5://127.0.0.1:1", None),
    ] {
        let settings = builder().resolver(|_: &str| Ok(Vec::new()));
        let client = client(settings.proxy(Proxy::all(proxy).unwrap()));
        let error = failure(client.fetch("http://origin.test/"), ErrorKind::Dns);
        assert_eq!(error.detail(), expected, "{error}");
    }
}

#[apply(e2e)]
fn a_refused_certificate_has_its_detail() {
    let server = Port::reserve().tls().serve(Conn::serve);
    let error = failure(client(builder()).fetch(server.url_as("other.test", "/")), ErrorKind::Tls);
    assert_eq!(error.detail(), Some(ErrorDetail::ServerCertificate));
}
