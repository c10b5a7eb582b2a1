//! What middleware needs: options on one request, extensions, and changing a request.

use http_body_util::BodyExt;
use ringfetch::redirect::Policy;
use ringfetch::{
    Body, BodyStream, FinalUrl, Method, RemoteAddr, Request, RequestBuilder, RequestOptions,
    RetryPolicy, Timings,
};
use tower::ServiceExt;

use crate::compression::gzip;
use crate::redirects::redirecting;
use crate::support::*;

/// The same request after a conversion to `http::Request` and back.
fn convert_twice(request: RequestBuilder) -> RequestBuilder {
    let (client, request) = request.build_split();
    let converted = http::Request::try_from(request.unwrap()).unwrap();
    RequestBuilder::from_parts(client, converted.try_into().unwrap())
}

fn call_service(
    client: &Client,
    request: http::request::Builder,
) -> Result<http::Response<BodyStream>> {
    block_on(client.clone().oneshot(request.body(Body::default()).unwrap()))
}

#[apply(e2e_both_protocols)]
fn a_redirect_policy_of_a_request_replaces_that_of_its_client(way: Way) {
    let server = Server::start(redirecting);
    let url = server.url("/302?/302?/end");
    for client_policy in [Policy::none(), Policy::default()] {
        let client = way.client(builder().redirect(client_policy));
        let send = |policy| client.send(convert_twice(client.get(&url).redirect(policy)));
        assert_eq!(send(Policy::none()).unwrap().text(), "moved");
        assert_eq!(send(Policy::limited(2)).unwrap().text(), "/end");
        failure(send(Policy::limited(1)), ErrorKind::Redirect);
    }
}

#[apply(e2e_both_protocols)]
fn a_redirect_policy_sees_the_headers_and_can_delegate() {
    let (server, client) = (Server::start(redirecting), client(builder()));
    let policy = Policy::custom(|attempt| match attempt.headers()["location"] == "/stop" {
        true => attempt.stop(),
        false => Policy::limited(2).redirect(attempt),
    });
    let send = |target| client.send(client.get(server.url(target)).redirect(policy.clone()));
    assert_eq!(send("/302?/301?/stop").unwrap().status(), 301);
    assert_eq!(send("/302?/301?/end").unwrap().text(), "/end");
    assert_names(&failure(send("/302?/302?/302?/end"), ErrorKind::Redirect), "the limit is 2");
}

#[apply(e2e_both_protocols)]
fn a_referer_shows_other_origins_only_the_origin_and_never_leaves_https() {
    let [plain, secure] = plain_and_tls(redirecting);
    let client = client(builder().referer(true));
    let last_hop = secure.url(&format!("/302?{}", plain.url("/end")));
    client.text(plain.url(&format!("/301?/302?{last_hop}#fragment")));
    let list_referers = |server: &Server| -> Vec<_> {
        server.requests().iter().map(|head| head.header("referer").map(String::from)).collect()
    };
    let first = plain.url(&format!("/301?/302?{last_hop}"));
    assert_eq!(list_referers(&plain), [None, Some(first), None]);
    assert_eq!(list_referers(&secure), [Some(plain.url("/"))]);
}

#[apply(e2e_both_protocols)]
fn decompression_is_set_for_one_request(way: Way) {
    let encoded = gzip(b"plain");
    let head = format!("{OK}Content-Encoding: gzip\r\nContent-Length: {}\r\n\r\n", encoded.len());
    let server = Server::replying([head.as_bytes(), &encoded].concat());
    for is_enabled in [true, false] {
        let client = way.client(builder().decompress(!is_enabled));
        let response =
            client.send(convert_twice(client.get(server.url("/")).decompress(is_enabled)));
        assert_eq!(response.unwrap().body(), if is_enabled { b"plain" } else { &encoded[..] });
        assert_eq!(
            server.requests().pop().unwrap().header("accept-encoding").is_some(),
            is_enabled
        );
    }
}

#[apply(e2e_both_protocols)]
fn retry_options_and_idempotency_come_from_extensions_and_survive_conversion() {
    let server = Server::replying("HTTP/1.1 503 Busy\r\nContent-Length: 0\r\n\r\n");
    let client = client(builder());
    let policy = RetryPolicy::new().max_attempts(2).initial_backoff(Duration::from_millis(1));
    let options = RequestOptions::new().retry_policy(policy.clone());
    let post = |options| http::Request::post(server.url("/")).extension(options);
    call_service(&client, post(options.clone())).unwrap();
    assert_eq!(server.requests().len(), 1);
    call_service(&client, post(options.idempotent(true))).unwrap();
    assert_eq!(server.requests().len(), 3);
    let request = client.post(server.url("/")).retry_policy(policy).idempotent(true);
    client.send(convert_twice(request)).unwrap();
    assert_eq!(server.requests().len(), 5);

    let invalid = RequestOptions::new().retry_policy(RetryPolicy::new().max_attempts(0));
    assert_names(
        &failure(call_service(&client, post(invalid)), ErrorKind::Request),
        "max_attempts",
    );
}

#[apply(e2e)]
fn the_resend_after_a_stale_connection_is_set_for_one_request() {
    let server = Server::start(|conn| {
        conn.serve_one();
        conn.read_request();
    });
    for is_enabled in [true, false] {
        let client = client(builder().retry(!is_enabled));
        client.text(server.url("/"));
        let result = client.send(client.get(server.url("/")).retry(is_enabled));
        assert_eq!(result.is_ok(), is_enabled);
    }
}

#[apply(e2e_both_protocols)]
fn the_timeout_that_was_set_last_applies() {
    let (server, client) = (Server::standard(), client(builder()));
    let (url, long) = (server.url("/hold"), 2 * TEST_TIMEOUT);
    let expect_timeout = |request: RequestBuilder, setting: &str| {
        assert_names(&failure(client.send(request), ErrorKind::Timeout), setting);
    };
    expect_timeout(convert_twice(client.get(&url).timeout(BRIEF)), "(timeout = 50ms)");
    expect_timeout(convert_twice(client.get(&url).read_timeout(BRIEF)), "read_timeout = 50ms");
    expect_timeout(convert_twice(client.get(&url).timeout(long)).timeout(BRIEF), "= 50ms");
    let mut request = client.get(&url).timeout(long).build().unwrap();
    assert_eq!(request.timeout_mut().replace(BRIEF), Some(long));
    assert_eq!(request.timeout(), Some(&BRIEF));
    expect_timeout(client.prepared(request), "= 50ms");

    let request = http::Request::get(&url).header("content-type", "application/grpc");
    let request = request.extension(RequestOptions::new().read_timeout(BRIEF));
    failure(call_service(&client, request), ErrorKind::Timeout);
    server.gate().open();
}

#[apply(e2e_both_protocols)]
fn timings_and_the_remote_address_come_back_in_the_extensions() {
    let (server, client) = (Server::standard(), client(builder()));
    let get = || http::Request::get(server.url("/a")).extension(7_u8);
    let response = call_service(&client, get()).unwrap();
    assert_eq!(response.extensions().get(), Some(&RemoteAddr(server.addr())));
    assert_eq!(response.extensions().get::<Timings>(), None);
    let response = call_service(&client, get().extension(RequestOptions::new().timings(true)));
    let (head, body) = response.unwrap().into_parts();
    assert_eq!(head.extensions.get::<Timings>().unwrap().peer, Some(server.addr()));
    assert_eq!(head.extensions.get(), Some(&7_u8));
    assert_eq!(block_on(body.collect()).unwrap().to_bytes(), "/a");

    let request = convert_twice(client.get(server.url("/a")).timings(true).discard_body());
    let converted = http::Response::from(client.send(request).unwrap());
    let response = Response::from(converted.map(|body| body.as_bytes().unwrap().to_vec()));
    assert_eq!(response.remote_addr(), Some(server.addr()));
    assert!(response.timings().is_some() && response.body().is_empty());
}

#[apply(e2e_both_protocols)]
fn the_final_url_is_an_extension_only_after_a_redirect() {
    let (server, client) = (Server::start(redirecting), client(builder()));
    let get_final_url = |target| {
        let response = call_service(&client, http::Request::get(server.url(target))).unwrap();
        response.extensions().get::<FinalUrl>().cloned()
    };
    assert_eq!(get_final_url("/a"), None);
    let final_url = get_final_url("/302?/307?/a?page=2").unwrap();
    assert_eq!(final_url.0.as_str(), server.url("/a?page=2"));
    assert_eq!(format!("{final_url:?}"), format!("FinalUrl({:?})", server.url("/a")));

    let converted = http::Response::from(client.send(client.get(server.url("/302?/a"))).unwrap());
    assert_eq!(Response::from(converted.map(|_| "")).url().as_str(), server.url("/a"));
}

#[apply(e2e_both_protocols)]
fn a_changed_url_keeps_the_bytes_of_its_unchanged_parts() {
    let (server, client) = (Server::standard(), client(builder()));
    let mut request = Request::new(Method::GET, "http://old.test/a/%2e%2e/b?q='x'").unwrap();
    request.url_mut().set_ip_host(server.addr().ip()).unwrap();
    request.url_mut().set_port(Some(server.addr().port())).unwrap();
    assert_eq!(request.target(), "/a/%2e%2e/b?q='x'");
    request.url_mut().set_query(Some("page=2"));
    request.url_mut().set_username("me").unwrap();
    assert_eq!(request.url().username(), "");
    assert_eq!(client.send(client.prepared(request)).unwrap().text(), "/a/%2e%2e/b?page=2");
    assert_eq!(server.requests()[0].header("authorization"), Some("Basic bWU6"));
}

#[apply(e2e)]
fn a_url_that_is_changed_to_another_scheme_is_never_sent() {
    let (server, client) = (Server::standard(), client(builder()));
    let mut request = Request::new(Method::GET, server.url("/a")).unwrap();
    for invalid in ["ftp://localhost/", "data:text/plain,a"] {
        *request.url_mut() = invalid.parse().unwrap();
        request.url_mut().set_query(Some("q"));
        let copy = || request.try_clone().unwrap();
        assert_names(&failure(client.send(client.prepared(copy())), ErrorKind::Request), "scheme");
        failure(http::Request::try_from(copy()), ErrorKind::Request);
    }
    request.set_url(server.url("/b")).unwrap();
    assert_eq!(client.send(client.prepared(request)).unwrap().text(), "/b");
    assert_eq!(server.targets(), ["/b"]);
}
