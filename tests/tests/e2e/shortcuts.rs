//! The conveniences that reqwest's users expect.

use ringfetch::{Method, Request};
use tower::ServiceExt;

use crate::compression::gzip;
use crate::support::*;

#[apply(e2e)]
fn get_needs_no_client_and_leaves_no_thread() {
    let server = Server::standard();
    // Keeps the request direct on a machine whose environment names a proxy.
    if ["http_proxy", "all_proxy", "ALL_PROXY"].iter().any(|name| std::env::var_os(name).is_some())
    {
        return report_skip("ringfetch::get, as the environment names a proxy");
    }
    assert_eq!(block_on(ringfetch::get(server.url("/a"))).unwrap().text(), "/a");
}

#[apply(e2e_both_protocols)]
fn a_stream_is_buffered_up_to_a_limit_on_its_decoded_size() {
    let encoded = gzip(&[b'a'; 200_000]);
    let head = format!("{OK}Content-Encoding: gzip\r\nContent-Length: {}\r\n\r\n", encoded.len());
    let server = Server::replying([head.as_bytes(), &encoded].concat());
    let client = client(builder());
    let buffer = |max| block_on(client.get(server.url("/")).stream_blocking()?.buffer(max));
    let response = buffer(200_000).unwrap();
    assert!(response.text() == "a".repeat(200_000) && response.raw_head().starts_with(b"HTTP/"));
    assert_names(&failure(buffer(199_999), ErrorKind::BodyTooLarge), "max_size = 199999");
}

#[apply(e2e_both_protocols)]
fn a_response_is_the_body_of_another_request_and_a_reference_is_a_service() {
    let (server, client) = (Server::standard(), client(builder()));
    let request = Request::new(Method::GET, server.url("/whole")).unwrap();
    let whole = block_on(ServiceExt::oneshot(&*client, request)).unwrap();
    let streamed = client.get(server.url("/streamed")).stream_blocking().unwrap();
    let post = || client.post(server.url("/echo"));
    assert_eq!(client.send(post().body(whole)).unwrap().text(), "/whole");
    assert_eq!(client.send(post().body(streamed)).unwrap().text(), "/streamed");
}
