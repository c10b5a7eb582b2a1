//! Which requests go through a proxy: `Proxy::except`, and the environment.

use std::env;
use std::net::Ipv4Addr;

use ringfetch::{NoProxy, Proxy};

use crate::support::*;

/// A list, a host, and whether the list covers it.
const EXCEPTIONS: &[(&str, &str, bool)] = &[
    ("*", "a.test", true),
    ("*", "127.0.0.1", true),
    ("b.test,*", "a.test", false),
    ("*.a.test", "www.a.test", false),
    (" b.test , A.Test ", "a.test", true),
    ("b.test a.test", "a.test", true),
    ("a.test", "www.a.test", true),
    (".a.test", "a.test", true),
    ("a.test.", "a.test", true),
    ("a.test", "a.test.", true),
    ("a.test", "nota.test", false),
    ("www.a.test", "a.test", false),
    (",,.", "a.test", false),
    ("127.0.0.1", "127.0.0.1", true),
    ("::1, 127.9.9.9/8", "127.0.0.1", true),
    ("127.0.0.2/31", "127.0.0.1", false),
    ("0.0.1", "127.0.0.1", false),
    ("127.0.0.0/8", "localhost", false),
    ("a.test:80", "a.test", false),
    ("http://a.test", "a.test", false),
    ("127.0.0.*", "127.0.0.1", false),
    ("127.0.0.1/33", "127.0.0.1", false),
    ("localhost", "127.0.0.1", false),
    ("b.test;a.test", "a.test", false),
    ("127.0.0.1.", "127.0.0.1", false),
    ("127.0.0.0/08", "127.0.0.1", true),
];

/// Settings that read the environment, in which these are now the only proxy variables.
#[allow(unsafe_code)]
fn under(variables: &[(&str, &str)]) -> ClientBuilder {
    let is_about_proxies = |name: &String| name.to_lowercase().ends_with("_proxy");
    let names = env::vars_os().filter_map(|(name, _)| name.into_string().ok());
    // SAFETY: the test has its own process, whose other threads read the environment only through
    // std, which locks it. In particular, the system's resolver is not used.
    unsafe {
        names.filter(is_about_proxies).for_each(|name| env::remove_var(name));
        variables.iter().for_each(|(name, value)| env::set_var(name, value));
    }
    let builder = Client::builder().driver(isolation::driver()).shards(1).pin(false);
    builder.tls(trusting()).resolver(|_: &str| Ok(vec![Ipv4Addr::LOCALHOST.into()]))
}

/// It answers every request itself, with a status that no origin here gives.
fn proxy() -> Server {
    Server::replying("HTTP/1.1 418 Proxy\r\nContent-Length: 0\r\n\r\n")
}

fn is_proxied(client: &Caller, url: String) -> bool {
    match client.fetch(url) {
        Ok(response) => response.status() == 418,
        Err(error) => failure::<()>(Err(error), ErrorKind::Proxy).status().unwrap() == 418,
    }
}

/// Whether the installed curl, in the environment that [`under`] has set, asks the proxy for `url`.
/// Without curl this says so and returns `None`, or panics if `CI` is set.
fn curl_is_proxied(url: &str) -> Option<bool> {
    let port = ringfetch::Url::parse(url).unwrap().port().unwrap();
    let mut curl = std::process::Command::new("curl");
    curl.args(["--disable", "--silent", "--insecure", "--http1.1", "--max-time", "20"]);
    curl.args(["--resolve", &format!("*:{port}:127.0.0.1"), "--output", "/dev/null"]);
    let Ok(output) = curl.args(["--write-out", "%{http_code} %{http_connect}", url]).output()
    else {
        assert!(env::var_os("CI").is_none(), "curl must be installed in CI");
        report_skip("the comparison with curl, which is not installed");
        return None;
    };
    let statuses = String::from_utf8(output.stdout).unwrap();
    assert!(statuses.contains("418") || statuses == "200 000", "curl got {statuses} from {url}");
    Some(statuses.contains("418"))
}

#[apply(e2e)]
fn the_installed_curl_chooses_alike() {
    let (proxy, [plain, tls]) = (proxy(), plain_and_tls(Conn::serve));
    let (url, bare) = (&*proxy.url("/"), &*proxy.addr().to_string());
    let mut cases = Vec::new();
    for variables in [
        vec![("http_proxy", url), ("HTTPS_PROXY", bare)],
        vec![("HTTP_PROXY", url), ("Http_Proxy", url), ("https_proxy", url)],
        vec![("ALL_PROXY", url), ("http_proxy", ""), ("https_proxy", ""), ("all_proxy", "")],
        vec![("all_proxy", url), ("no_proxy", ""), ("NO_PROXY", "*")],
        vec![("all_proxy", url), ("no_proxy", "b.test"), ("NO_PROXY", "*")],
    ] {
        cases.extend([&plain, &tls].map(|origin| (variables.clone(), origin.url("/"))));
    }
    for &(list, host, _) in EXCEPTIONS {
        cases.push((vec![("http_proxy", url), ("no_proxy", list)], plain.url_as(host, "/")));
    }
    for (variables, url) in cases {
        let client = client(under(&variables));
        let Some(expected) = curl_is_proxied(&url) else { return };
        assert_eq!(is_proxied(&client, url.clone()), expected, "{url} under {variables:?}");
    }
}

#[apply(e2e)]
fn each_variable_serves_the_schemes_that_it_does_for_curl() {
    let (proxy, origins) = (proxy(), plain_and_tls(Conn::serve));
    for (name, expected) in [
        ("http_proxy", [true, false]),
        ("HTTP_PROXY", [false, false]),
        ("https_proxy", [false, true]),
        ("HTTPS_PROXY", [false, true]),
        ("all_proxy", [true, true]),
        ("ALL_PROXY", [true, true]),
    ] {
        for value in [proxy.url("/"), proxy.addr().to_string()] {
            let client = client(under(&[(name, &value)]));
            let seen = origins.each_ref().map(|origin| is_proxied(&client, origin.url("/")));
            assert_eq!(seen, expected, "{name}={value}");
        }
    }
}

#[apply(e2e)]
fn the_more_specific_variable_wins_unless_it_is_empty() {
    let (proxy, origin) = (proxy(), Port::reserve().tls().serve(Conn::serve));
    let (good, bad) = (&*proxy.url(""), "ftp://unused.test");
    for variables in [
        [("https_proxy", good), ("HTTPS_PROXY", bad), ("all_proxy", bad)],
        [("https_proxy", ""), ("HTTPS_PROXY", good), ("all_proxy", bad)],
        [("https_proxy", ""), ("all_proxy", good), ("ALL_PROXY", bad)],
    ] {
        assert!(is_proxied(&client(under(&variables)), origin.url("/")));
    }
}

#[apply(e2e)]
fn a_variables_credentials_reach_the_proxy() {
    let (proxy, origin) = (proxy(), Server::standard());
    let client = client(under(&[("http_proxy", &format!("me:p%40ss@{}", proxy.addr()))]));
    assert!(is_proxied(&client, origin.url("/")));
    assert_eq!(proxy.requests()[0].header("proxy-authorization"), Some("Basic bWU6cEBzcw=="));
}

#[apply(e2e)]
fn exceptions_match_as_they_do_for_curl() {
    let (proxy, origin) = (proxy(), Server::standard());
    for &(list, host, is_excepted) in EXCEPTIONS {
        let explicit = builder().proxy(Proxy::all(proxy.url("")).unwrap().except(list));
        let by_name = |name| client(under(&[("http_proxy", &proxy.url("")), (name, list)]));
        for client in [client(explicit), by_name("no_proxy"), by_name("NO_PROXY")] {
            let is_direct = !is_proxied(&client, origin.url_as(host, "/"));
            assert_eq!(is_direct, is_excepted, "{host} under {list:?}");
        }
    }
}

#[apply(e2e)]
fn an_unusable_variable_fails_only_the_requests_that_would_use_it() {
    for value in ["ftp://me:hunter2@proxy.test:1080", "me:hunter2@proxy.test:port", " "] {
        let [plain, tls] = plain_and_tls(Conn::serve);
        let client = client(under(&[("HTTPS_PROXY", value), ("no_proxy", SERVER_NAME)]));
        let error = failure(client.fetch(tls.url("/")), ErrorKind::Proxy);
        assert_names(&error, "HTTPS_PROXY");
        assert!(!format!("{error:?}").contains("hunter2"), "{error:?}");
        assert_eq!(tls.accepted(), 0);
        assert_eq!(client.text(plain.url("/a")), "/a");
        assert_eq!(client.text(tls.url_as(SERVER_NAME, "/b")), "/b");
    }
}

#[apply(e2e)]
fn a_variable_may_name_an_https_or_socks_proxy() {
    let proxy = Port::reserve().tls().serve(Conn::serve);
    let forwarding = client(under(&[("http_proxy", &proxy.url(""))]));
    assert_eq!(forwarding.text("http://service.test/"), "http://service.test/");

    let Some(proxy) = ringfetch_tests::Microsocks::start(&["-u", "me", "-P", "pw"]) else { return };
    let (url, origin) = (format!("socks5h://me:pw@{}", proxy.addr()), Server::standard());
    let response = client(under(&[("ALL_PROXY", &url)])).fetch(origin.url("/")).unwrap();
    assert_eq!((response.remote_addr(), origin.accepted()), (Some(proxy.addr()), 1));
}

#[apply(e2e)]
fn proxy_except_and_no_proxy_replace_the_variables_list() {
    let (proxy, origin) = (proxy(), Server::standard());
    let builder = || under(&[("http_proxy", &proxy.url("")), ("no_proxy", "a.test")]);
    let curl_proxy = || Proxy::from_curl_option(proxy.url("")).unwrap();
    let plain_proxy = || Proxy::all(proxy.url("")).unwrap();
    for (builder, expected) in [
        (builder().proxy_except("b.test"), [true, false]),
        (builder().proxy_except(""), [true, true]),
        (builder().proxy_except("*").proxy(curl_proxy()), [false, false]),
        (builder().proxy(curl_proxy().no_proxy(NoProxy::from_string("b.test"))), [true, false]),
        (builder().proxy(plain_proxy().no_proxy(NoProxy::from_env())), [false, true]),
    ] {
        let client = client(builder);
        let seen = ["a.test", "b.test"].map(|host| is_proxied(&client, origin.url_as(host, "/")));
        assert_eq!(seen, expected);
    }
}

#[apply(e2e)]
fn a_custom_proxy_is_chosen_by_route_and_its_failure_never_goes_direct() {
    let (proxy, origin) = (proxy(), Server::standard());
    let address = proxy.addr();
    let custom = Proxy::custom(move |route| match route.host_str()? {
        "inherited.test" => Some(address.to_string()),
        "own.test" => Some(format!("me:p%40ss@{address}")),
        "invalid.test" => Some("ftp://proxy.test".to_owned()),
        "panics.test" => panic!("the function's own fault"),
        _ => None,
    });
    let client = client(builder().proxy(custom.basic_auth("user", "p@ss")));
    for (host, expected) in [("inherited.test", "dXNlcjpwQHNz"), ("own.test", "bWU6cEBzcw==")] {
        assert!(is_proxied(&client, origin.url_as(host, "/")));
        let seen = proxy.requests().pop().unwrap();
        assert_eq!(seen.header("proxy-authorization"), Some(&*format!("Basic {expected}")));
    }
    for (host, cause) in [("invalid.test", "scheme"), ("panics.test", "own fault")] {
        assert_names(&failure(client.fetch(origin.url_as(host, "/")), ErrorKind::Proxy), cause);
    }
    assert_eq!(origin.accepted(), 0);
    assert!(!is_proxied(&client, origin.url_as("other.test", "/")));
}

#[apply(e2e)]
fn each_proxy_gets_only_its_own_credentials_when_a_custom_proxy_alternates() {
    let reply = format!("{OK}Connection: close\r\nContent-Length: 0\r\n\r\n");
    let proxies = [Server::replying(reply.clone()), Server::replying(reply)];
    let urls = [proxies[0].url_as("a:@127.0.0.1", ""), proxies[1].url_as("b:@127.0.0.1", "")];
    let call_count = AtomicUsize::new(0);
    let custom = Proxy::custom(move |_| Some(urls[call_count.fetch_add(1, SeqCst) % 2].clone()));
    let client = client(builder().proxy(custom));
    for _ in 0..6 {
        client.text("http://service.test/");
    }
    for (proxy, expected) in proxies.iter().zip(["Basic YTo=", "Basic Yjo="]) {
        let requests = proxy.requests();
        assert!(!requests.is_empty());
        assert!(requests.iter().all(|seen| seen.header("proxy-authorization") == Some(expected)));
    }
}

#[apply(e2e)]
fn the_builders_own_choice_overrides_the_environment() {
    let (proxy, origin) = (proxy(), Server::standard());
    let builder = || under(&[("all_proxy", &proxy.url(""))]);
    for builder in [
        builder().no_proxy(),
        builder().route_proxy(origin.url(""), None),
        builder().proxy(Proxy::https(proxy.url("")).unwrap()),
    ] {
        assert!(!is_proxied(&client(builder), origin.url("/")));
    }
}
