//! The cookie store: on the wire, and the jar's rules.

use std::time::SystemTime;

use ringfetch::cookie::{CookieStore, Jar};
use ringfetch::header::{COOKIE, HeaderValue};
use ringfetch::{Body, HeaderMap, RetryPolicy, Url};
use tower::ServiceExt;

use crate::support::*;

/// Answers `/STATUS/COOKIE?LOCATION` with that status, cookie and location, and a body that is the
/// request's `Cookie` header. A 503 becomes a 200 once the request has a cookie.
pub(crate) fn set_and_echo_cookies(conn: &mut Conn) {
    while let Some(request) = conn.read_request() {
        let (path, location) = request.target.split_once('?').unwrap_or((&request.target, ""));
        let (status, cookie) = path[1..].split_once('/').unwrap_or(("200", ""));
        let body = request.header("cookie").unwrap_or_default();
        let status = if status == "503" && !body.is_empty() { "200" } else { status };
        let set_cookie = match cookie {
            "" => String::new(),
            _ => format!("Set-Cookie: {cookie}; Path=/\r\n"),
        };
        let fields = format!("{set_cookie}Location: {location}\r\nContent-Length: {}", body.len());
        conn.send(format!("HTTP/1.1 {status} X\r\n{fields}\r\n\r\n{body}"));
    }
}

#[apply(e2e_both_protocols)]
fn cookies_are_kept_only_with_a_store(way: Way) {
    let server = Server::start(set_and_echo_cookies);
    for (is_enabled, expected) in [(true, "a=3; b=2"), (false, "")] {
        let client = way.client(builder().cookie_store(is_enabled));
        for cookie in ["a=1", "b=2", "a=3", "c=4", "c=;Max-Age=0"] {
            client.text(server.url(&format!("/200/{cookie}")));
        }
        assert_eq!(client.text(server.url("/")), expected);
    }
}

#[apply(e2e_both_protocols)]
fn each_hop_of_a_redirect_stores_cookies_and_gets_only_its_own(way: Way) {
    let server = Server::start(set_and_echo_cookies);
    let client = way.client(builder().cookie_store(true));
    let back = server.url_as("shop.test", "/302/c=3?/");
    let away = server.url_as("login.test", &format!("/302/b=2?{back}"));
    assert_eq!(client.text(server.url_as("shop.test", &format!("/302/a=1?{away}"))), "a=1; c=3");
    let requests = server.requests();
    let sent: Vec<_> = requests.iter().map(|request| request.header("cookie")).collect();
    assert_eq!(sent, [None, None, Some("a=1"), Some("a=1; c=3")]);
    assert_eq!(client.text(server.url_as("login.test", "/")), "b=2");
}

#[apply(e2e_both_protocols)]
fn a_retry_sends_the_cookie_that_the_failed_attempt_set(way: Way) {
    let server = Server::start(set_and_echo_cookies);
    let policy = RetryPolicy::new().initial_backoff(Duration::from_millis(1));
    let builder = builder().retry_policy(policy).hedge_after(TEST_TIMEOUT).cookie_store(true);
    assert_eq!(way.client(builder).text(server.url("/503/challenge=7")), "challenge=7");
}

#[apply(e2e_both_protocols)]
fn a_cookie_header_of_the_caller_replaces_the_store_at_its_own_origin_only() {
    let server = Server::start(set_and_echo_cookies);
    let jar = Arc::new(Jar::default());
    let [home, away] = ["home.test", "away.test"].map(|host| server.url_as(host, "/"));
    jar.add_cookie_str("stored=home", &home.parse().unwrap());
    jar.add_cookie_str("stored=away", &away.parse().unwrap());
    let own = HeaderMap::from_iter([(COOKIE, HeaderValue::from_static("own=1"))]);
    for (of_client, of_request) in [(own.clone(), HeaderMap::new()), (HeaderMap::new(), own)] {
        let client = client(builder().cookie_provider(jar.clone()).default_headers(of_client));
        let fetch = |url| client.send(client.get(url).headers(of_request.clone())).unwrap().text();
        assert_eq!(fetch(format!("{home}302/?/")), "own=1");
        assert_eq!(fetch(format!("{home}302/?{away}")), "stored=away");
    }
}

#[apply(e2e_both_protocols)]
fn streamed_and_tower_responses_store_and_show_their_cookies() {
    let server = Server::start(set_and_echo_cookies);
    let client = client(builder().cookie_store(true));
    let streamed = client.get(server.url("/200/a=1;HttpOnly")).stream_blocking().unwrap();
    let shown: Vec<_> = streamed.cookies().map(|c| (c.name().to_owned(), c.http_only())).collect();
    assert_eq!(shown, [("a".to_owned(), true)]);
    let request = http::Request::get(server.url("/200/b=2")).body(Body::default()).unwrap();
    drop(block_on(Client::clone(&client).oneshot(request)).unwrap());

    let response = client.fetch(server.url("/200/c=secret;Max-Age=60;SameSite=Lax")).unwrap();
    assert_eq!(response.text(), "a=1; b=2");
    let cookie = response.cookies().next().unwrap();
    assert_eq!((cookie.value(), cookie.path()), ("secret", Some("/")));
    assert_eq!((cookie.max_age(), cookie.same_site_lax()), (Some(Duration::from_secs(60)), true));
    assert!(!format!("{cookie:?}").contains("secret"));
}

#[apply(e2e)]
fn a_store_that_panics_still_gives_a_handler_its_outcome() {
    struct PanickingStore;
    impl CookieStore for PanickingStore {
        fn set_cookies(&self, _: &mut dyn Iterator<Item = &HeaderValue>, _: &Url) {}
        fn cookies(&self, _: &Url) -> Option<HeaderValue> {
            panic!("no cookies")
        }
    }
    let server = Server::standard();
    let client = client(builder().cookie_provider(Arc::new(PanickingStore)));
    assert_names(&failure(client.fetch(server.url("/")), ErrorKind::Panic), "cookie store");
}

fn get_header(jar: &Jar, url: &str) -> String {
    let header = jar.cookies(&url.parse().unwrap());
    header.map(|value| value.as_bytes().escape_ascii().to_string()).unwrap_or_default()
}

fn add_cookie(jar: &Jar, cookie: &str, url: &str) {
    jar.add_cookie_str(cookie, &url.parse().unwrap());
}

#[test]
fn a_cookie_reaches_only_the_urls_that_its_attributes_allow() {
    for (attributes, origin, url, is_sent) in [
        ("", "http://example.com/", "http://example.com:8080/x", true),
        ("", "http://example.com/", "http://www.example.com/", false),
        ("Domain=.EXAMPLE.com", "http://a.example.com/", "http://b.c.example.com/", true),
        ("Domain=example.com", "http://example.com/", "http://badexample.com/", false),
        ("Domain=example.com", "http://other.com/", "http://example.com/", false),
        ("Domain=a.example.com", "http://example.com/", "http://a.example.com/", false),
        ("Domain=com", "http://example.com/", "http://example.com/", false),
        ("Domain=co.uk", "http://a.co.uk/", "http://b.co.uk/", false),
        ("Domain=co.uk.", "http://a.co.uk./", "http://b.co.uk./", false),
        ("Domain=a.co.uk", "http://www.a.co.uk/", "http://a.co.uk/", true),
        ("Domain=github.io", "http://a.github.io/", "http://b.github.io/", false),
        ("Domain=github.io", "http://github.io/", "http://github.io/", true),
        ("Domain=github.io", "http://github.io/", "http://b.github.io/", false),
        ("Domain=xn--55qx5d.cn", "http://a.公司.cn/", "http://b.公司.cn/", false),
        ("Domain=internal", "http://a.internal/", "http://b.internal/", false),
        ("Domain=corp.internal", "http://a.corp.internal/", "http://b.corp.internal/", true),
        ("Domain=localhost", "http://localhost/", "http://localhost/", true),
        ("Domain=127.0.0.1", "http://127.0.0.1/", "http://127.0.0.1/", true),
        ("Domain=0.0.1", "http://127.0.0.1/", "http://127.0.0.1/", false),
        ("", "http://[::1]/", "http://[::1]/", true),
        ("", "http://h/a/b", "http://h/a/c", true),
        ("", "http://h/a/b", "http://h/", false),
        ("Path=relative", "http://h/a/b", "http://h/a", true),
        ("Path=/a", "http://h/", "http://h/ab", false),
        ("Path=/a/", "http://h/", "http://h/a/b", true),
        ("Secure", "https://h/", "https://h/", true),
        ("Secure", "https://h/", "http://h/", false),
        ("Secure", "http://h/", "https://h/", false),
        ("Secure", "http://localhost/", "http://localhost/", true),
        ("Max-Age=-1", "http://h/", "http://h/", false),
        ("Max-Age=99999999999999999999", "http://h/", "http://h/", true),
        ("Expires=Thu, 01-Jan-1970 00:00:01 GMT", "http://h/", "http://h/", false),
        ("Expires=Thu, 01 Jan 1970 00:00:01 GMT; Max-Age=60", "http://h/", "http://h/", true),
        ("Expires=soon", "http://h/", "http://h/", true),
    ] {
        let jar = Jar::default();
        add_cookie(&jar, &format!("a=1; {attributes}"), origin);
        assert_eq!(get_header(&jar, url) == "a=1", is_sent, "{attributes} of {origin} for {url}");
    }
}

#[test]
fn invalid_cookies_and_false_prefixes_are_ignored() {
    let (jar, too_long) = (Jar::default(), format!("a={}", "x".repeat(4096)));
    for cookie in [
        "",
        "no value",
        "=1",
        "a=1\r\nX-Injected: 1",
        &too_long,
        "__Secure-a=1",
        "__Host-a=1; Secure; Path=/; Domain=example.com",
        "__Host-b=1; Secure; Path=/",
    ] {
        add_cookie(&jar, cookie, "https://example.com/");
    }
    assert_eq!(get_header(&jar, "https://example.com/"), "__Host-b=1");
}

#[test]
fn plain_http_cannot_replace_a_secure_cookie() {
    let jar = Jar::default();
    add_cookie(&jar, "id=real; Secure", "https://example.com/");
    add_cookie(&jar, "id=forged", "http://example.com/");
    add_cookie(&jar, "id=forged; Path=/a", "http://example.com/");
    assert_eq!(get_header(&jar, "https://example.com/a"), "id=real");
}

#[test]
fn values_keep_their_bytes_and_longer_paths_come_first() {
    let (jar, url) = (Jar::default(), "http://h/a/b");
    let values = [&b"z=\"x y%20\"; Path=/"[..], b"y = caf\xe9 ; Path=/a; Max-Age=60"];
    let values = values.map(|value| HeaderValue::from_bytes(value).unwrap());
    jar.set_cookies(&mut values.iter(), &url.parse().unwrap());
    assert_eq!(get_header(&jar, url), r#"y=caf\xe9; z=\"x y%20\""#);

    let listed = jar.list_cookies();
    assert_eq!((&*listed[0].name, listed[0].expires), (&b"z"[..], None));
    assert!(listed[1].expires.unwrap() > SystemTime::now());
    jar.clear();
    assert_eq!(get_header(&jar, url), "");
}

#[test]
fn a_full_jar_drops_the_cookies_that_were_set_longest_ago() {
    let jar = Jar::default();
    for index in 0..200 {
        add_cookie(&jar, "session=1", "http://h/");
        add_cookie(&jar, &format!("c{index}=1"), "http://h/");
    }
    assert_eq!(jar.list_cookies().len(), 180);
    assert!(get_header(&jar, "http://h/").starts_with("session=1; c21=1; "));

    (0..33_000).for_each(|index| add_cookie(&jar, "a=1", &format!("http://h{index}/")));
    assert_eq!(jar.list_cookies().len(), 33_000 + 180 - 4096);
    assert_eq!(get_header(&jar, "http://h0/"), "");
    assert_eq!(get_header(&jar, "http://h32999/"), "a=1");
}
