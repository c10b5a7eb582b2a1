//! Where a URL's connections go: `connect_to`, `address_family`, and look-ups that fail.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ringfetch::{AddressFamily, Proxy};
use ringfetch_tests::start_tunnel_proxy;

use crate::support::*;

#[apply(e2e_both_protocols)]
fn connect_to_changes_the_socket_and_keeps_the_name_for_host_and_tls() {
    let server = Port::reserve().tls().serve(Conn::serve);
    let settings = builder()
        .resolver(|name: &str| match name {
            "node.test" => Ok(vec![Ipv4Addr::LOCALHOST.into()]),
            _ => Ok(Vec::new()),
        })
        .connect_to("service.test:444:first-match.test:")
        .connect_to(&format!("::node.test:{}", server.addr().port()));
    let client = client(settings);
    assert_eq!(client.fetch("https://service.test/").unwrap().remote_addr(), Some(server.addr()));
    assert_eq!(server.requests()[0].header("host"), Some("service.test"));
    failure(client.fetch("https://misnamed.test/"), ErrorKind::Tls);
    let error = failure(client.fetch("https://service.test:444/"), ErrorKind::Dns);
    assert_names(&error, "first-match.test");
}

#[apply(e2e)]
fn connect_to_asks_a_proxy_for_a_tunnel_even_for_plain_http() {
    let origin = Server::standard();
    let proxy = start_tunnel_proxy(origin.addr());
    let settings = builder().proxy(Proxy::all(proxy.url("")).unwrap().basic_auth("me", "secret"));
    assert_eq!(client(settings.connect_to("::node.test:81")).text("http://service.test/a"), "/a");
    assert_eq!(proxy.targets(), ["node.test:81"]);
    let seen = &origin.requests()[0];
    assert_eq!(
        (seen.header("host"), seen.header("proxy-authorization")),
        (Some("service.test"), None)
    );
}

#[apply(e2e)]
fn a_malformed_connect_to_rule_is_named() {
    assert_names(
        &failure(builder().connect_to("a.test:80").build(), ErrorKind::Config),
        "a.test:80",
    );
}

#[apply(e2e)]
fn only_the_chosen_address_family_is_used() {
    let Ok(port) = Port::at((Ipv6Addr::LOCALHOST, 0).into()) else {
        return report_skip("address_family, as this host has no IPv6 loopback");
    };
    let [ipv4, ipv6] = [Server::standard(), port.serve(Conn::serve)];
    let addresses = [ipv4.addr(), ipv6.addr()];
    for (family, expected, other) in
        [(AddressFamily::Ipv4, &ipv4, &ipv6), (AddressFamily::Ipv6, &ipv6, &ipv4)]
    {
        let other_ip = other.addr().ip();
        let settings = builder().address_family(family).resolve("both.test", &addresses);
        let client = client(settings.resolver(move |_: &str| Ok(vec![other_ip])));
        assert_eq!(client.fetch("http://both.test/").unwrap().remote_addr(), Some(expected.addr()));
        let error = failure(client.fetch(other.url_as("other.test", "/")), ErrorKind::Dns);
        assert_names(&error, &format!("no {family:?} address"));
        failure(client.fetch(other.url("/")), ErrorKind::Connect);
    }
    assert_eq!([ipv4.accepted(), ipv6.accepted()], [1, 1]);
}

#[apply(e2e)]
fn a_dial_uses_the_last_addresses_while_look_ups_fail_but_not_once_the_name_has_none() {
    let server = Server::replying(format!("{OK}Connection: close\r\nContent-Length: 0\r\n\r\n"));
    let answer: Arc<Mutex<Option<Vec<IpAddr>>>> = Arc::default();
    let current_answer = answer.clone();
    let client = client(builder().dns_ttl(Duration::ZERO).resolver(move |_: &str| {
        current_answer.lock().unwrap().clone().ok_or(io::Error::other("the zone is down"))
    }));
    let fetch_with = |addresses| {
        *answer.lock().unwrap() = addresses;
        client.fetch(server.url_as(SERVER_NAME, "/"))
    };
    failure(fetch_with(None), ErrorKind::Dns);
    wait_until(|| fetch_with(Some(vec![Ipv4Addr::LOCALHOST.into()])).is_ok(), true);
    for _ in 0..3 {
        assert_eq!(fetch_with(None).unwrap().connection().unwrap().request_count, 1);
    }
    // A look-up that began before the change may still answer.
    wait_until(|| fetch_with(Some(Vec::new())).is_err(), true);
    failure(fetch_with(None), ErrorKind::Dns);
}

#[apply(e2e)]
fn connections_are_bound_to_the_named_interface() {
    let server = Server::standard();
    assert_eq!(client(builder().interface("lo")).text(server.url("/a")), "/a");
    let result = client(builder().interface("absent0")).fetch(server.url("/"));
    assert_names(&failure(result, ErrorKind::Connect), "interface = absent0");
    let error = builder().interface("a-name-of-16-byte").build().unwrap_err();
    assert_names(&error, "1 to 15 bytes");
}
