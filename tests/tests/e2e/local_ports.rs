//! A host with few local ports, in a network namespace of the test's own.

use std::net::Ipv4Addr;

use ringfetch_tests::NetworkNamespace;

use crate::support::*;

const PORT_COUNT: usize = 4;

#[apply(e2e)]
fn local_ports_run_out_for_one_destination_at_a_time() {
    let Some(namespace) = NetworkNamespace::create() else { return };
    namespace.run(|| {
        let servers = [Server::standard(), Server::standard()];
        let range = format!("20000 {}", 20_000 + PORT_COUNT - 1);
        std::fs::write("/proc/sys/net/ipv4/ip_local_port_range", range).unwrap();
        let client = client(builder().local_address(Ipv4Addr::LOCALHOST.into()));
        let mut held = Vec::new();
        for server in &servers {
            held.extend(client.start_many(PORT_COUNT, server.url("/hold")));
            server.gate().wait_for_arrivals(PORT_COUNT);
            let error = failure(client.fetch(server.url("/")), ErrorKind::Resources);
            assert_names(&error, "ip_local_port_range");
        }
        servers.iter().for_each(|server| server.gate().open());
        Pending::all_succeed(held);
    });
}
