//! What a request's head says, where that depends on more than the request's own fields.

use ringfetch::{Method, Proxy};

use crate::support::*;

#[apply(e2e)]
fn a_connect_request_names_only_its_host_and_port() {
    let proxy = Server::replying(format!("{OK}\r\n"));
    let client = client(builder().proxy(Proxy::all(proxy.url("")).unwrap()));
    for (url, target) in
        [("http://service.test/x?y", "service.test:80"), ("http://[::1]:81", "[::1]:81")]
    {
        client.send(client.request(Method::CONNECT, url)).unwrap();
        assert_eq!(proxy.requests().pop().unwrap().target, target);
    }
}

#[apply(e2e)]
fn a_default_proxy_authorization_replaces_the_proxys_own() {
    let server = Server::standard();
    let proxy = Proxy::all(server.url_as("user:password@127.0.0.1", "")).unwrap();
    let own = [(http::header::PROXY_AUTHORIZATION, "Bearer own".parse().unwrap())];
    let client = client(builder().proxy(proxy).default_headers(own.into_iter().collect()));
    client.text("http://service.test/");
    let seen = server.requests().pop().unwrap();
    let fields = seen.headers.iter().filter(|(name, _)| *name == "proxy-authorization");
    assert_eq!(fields.map(|(_, value)| value).collect::<Vec<_>>(), ["Bearer own"]);
}
