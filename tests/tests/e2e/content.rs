//! JSON, forms, queries, text and headers as values.

use std::collections::BTreeMap;

use ringfetch::{HeaderMap, header::HeaderName};
use serde_json::{Value, json};

use crate::support::*;

fn typed(content_type: &str, body: &'static [u8]) -> Response {
    http::Response::builder().header("content-type", content_type).body(body).unwrap().into()
}

#[apply(e2e)]
fn json_goes_out_and_comes_back(way: Way) {
    let (server, client) = (Server::standard(), way.client(builder()));
    let value = json!({ "name": "Zoë", "sizes": [1, 2] });
    let post = || client.post(server.url("/echo"));
    for request in [post(), post().header("content-type", "application/ld+json")] {
        assert_eq!(client.send(request.json(&value)).unwrap().json::<Value>().unwrap(), value);
    }
    let seen = server.requests();
    let types: Vec<_> = seen.iter().filter_map(|seen| seen.header("content-type")).collect();
    assert_eq!(types, ["application/json", "application/ld+json"]);
}

#[test]
fn json_may_have_a_byte_order_mark_and_other_text_is_a_decode_error() {
    assert_eq!(typed("application/json", b"\xef\xbb\xbf\"a\"").json::<&str>().unwrap(), "a");
    assert_names(&failure(typed("text/html", b"<p>").json::<u8>(), ErrorKind::Decode), "column 1");
}

#[apply(e2e)]
fn forms_and_queries_are_escaped() {
    let (server, client) = (Server::standard(), client(builder()));
    let fields = [("a b", "c&d=é\r\n")];
    let escaped = "a+b=c%26d%3D%C3%A9%0D%0A";
    assert_eq!(client.start(client.post(server.url("/echo")).form(&fields)).text(), escaped);
    let form_type = Some("application/x-www-form-urlencoded");
    assert_eq!(server.requests()[0].header("content-type"), form_type);
    let request = client.get(server.url("/?x=1#f")).query(&fields).query(&[("n", 2)]);
    assert_eq!(client.start(request).text(), format!("/?x=1&{escaped}&n=2"));
    assert_eq!(client.start(client.get(server.url("/")).query(&[("", ""); 0])).text(), "/");
}

#[apply(e2e)]
fn a_value_that_does_not_fit_its_format_is_an_error() {
    let client = client(builder());
    let post = || client.post("http://unused.test/");
    let nested = BTreeMap::from([((1, 2), [3])]);
    for (request, format) in [
        (post().json(&nested), "JSON"),
        (post().form(&nested), "form"),
        (post().query(&5), "query"),
    ] {
        assert_names(&failure(request.build(), ErrorKind::Request), format);
    }
}

#[test]
fn text_follows_the_declared_charset() {
    for (content_type, body, expected) in [
        ("text/plain; charset=ISO-8859-1", &b"caf\xe9"[..], "café"),
        ("text/plain;format=flowed; Charset=\"Shift_JIS\"", b"\x93\xfa", "日"),
        ("text/plain; charset=latin1", b"\xff\xfe\xe9\x00", "é"),
        ("text/plain; charset=unheard-of", b"caf\xc3\xa9", "café"),
        ("nonsense", b"caf\xe9", "caf\u{fffd}"),
    ] {
        assert_eq!(typed(content_type, body).text(), expected, "{content_type}");
    }
    assert_eq!(typed("text/plain", b"caf\xe9").text_with_charset("latin1"), "café");
}

#[apply(e2e)]
fn an_invalid_header_name_is_named() {
    let request = client(builder()).get("http://unused.test/").header("x bad\n", "1");
    assert_names(&failure(request.build(), ErrorKind::Request), r#""x bad\n""#);
}

#[apply(e2e)]
fn a_header_map_replaces_only_its_own_names() {
    let client = client(builder());
    let request = client.get("http://unused.test/").header("a", 1).header("a", 2).header("b", 3);
    let newer = HeaderMap::from_iter([4, 5].map(|n| (HeaderName::from_static("b"), n.into())));
    let request = request.headers(newer).build().unwrap();
    let values = |name| request.headers().get_all(name).iter().collect::<Vec<_>>();
    assert_eq!([values("a"), values("b")], [["1", "2"], ["4", "5"]]);
}

#[apply(e2e)]
fn too_many_headers_are_an_error() {
    let many = |prefix: &str| -> HeaderMap {
        (0..20_000)
            .map(|n| (format!("{prefix}{n}").parse::<HeaderName>().unwrap(), n.into()))
            .collect()
    };
    let request =
        client(builder()).get("http://unused.test/").headers(many("a")).headers(many("b"));
    assert_names(&failure(request.build(), ErrorKind::Request), "too many headers");
    let built = builder().default_headers(many("a")).default_headers(many("b")).build();
    assert_names(&failure(built, ErrorKind::Config), "too many default_headers");
}
