//! The clients and scripted servers that the tests share.

use std::time::Duration;

use ringfetch::{Client, ClientBuilder, HeaderMap};
use ringfetch_tests::{Conn, Server};

/// A timeout that a test means to reach.
pub(crate) const SHORT_TIMEOUT: Duration = Duration::from_millis(300);

/// A body that is not the gzip that its header declares, so that decoding it would fail.
pub(crate) const ENCODED_RESPONSE: &str =
    "HTTP/1.1 200 OK\r\nContent-Encoding: gzip\r\nContent-Length: 6\r\n\r\nstored";
pub(crate) const REDIRECT: &str =
    "HTTP/1.1 307 Moved\r\nLocation: /moved\r\nContent-Length: 0\r\n\r\n";

/// Its default header must not reach an adapter's servers.
pub(crate) fn create_builder() -> ClientBuilder {
    let headers = HeaderMap::from_iter([("x-api-key".parse().unwrap(), 7.into())]);
    Client::builder().shards(1).pin(false).no_proxy().default_headers(headers)
}

pub(crate) fn create_client() -> Client {
    create_builder().build().unwrap()
}

/// Its first connection gets no response, and then either stays open or closes.
pub(crate) fn start_server_that_fails_once(stays_open: bool) -> Server {
    Server::start(move |conn| match conn.index() {
        0 if stays_open => conn.wait_for_close(),
        0 => drop(conn.read_request()),
        _ => {
            while conn.read_request().is_some() {
                conn.send("HTTP/1.1 200 OK\r\nETag: \"1\"\r\nContent-Length: 0\r\n\r\n");
            }
        }
    })
}

/// Sends `first`, and `second` only once the server's gate opens.
pub(crate) fn respond_in_two_parts(conn: &mut Conn) {
    conn.read_request();
    conn.send("HTTP/1.1 200 OK\r\nContent-Length: 11\r\n\r\nfirst");
    conn.wait_at_gate();
    conn.send("second");
}

#[track_caller]
pub(crate) fn assert_sent_no_client_headers(server: &Server) {
    let request = &server.requests()[0];
    assert_eq!([request.header("x-api-key"), request.header("accept-encoding")], [None; 2]);
}
