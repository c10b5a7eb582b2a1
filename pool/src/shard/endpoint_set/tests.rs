use super::*;
use crate::list::Links;
use crate::shard::connection_lists::Group;
use crate::{ConnectionId, LimitValues, Limits};

fn create_route() -> Arc<SharedRoute> {
    let values = LimitValues { total: 9, per_route: 9, waiters: 0, waiters_per_route: 0 };
    Limits::new(1, values).get_or_insert_route("a")
}

fn parse_addresses(addresses: &[&str]) -> Arc<[SocketAddr]> {
    addresses.iter().map(|address| address.parse().unwrap()).collect()
}

fn list_candidate_ports(set: &EndpointSet) -> Vec<u16> {
    set.candidates().iter().map(|&id| set[id].shared.address.port()).collect()
}

#[test]
fn the_first_address_selects_the_family_which_is_kept_while_it_is_listed() {
    let (route, mut set) = (create_route(), EndpointSet::default());
    let steps: [(&[&str], &[u16]); _] = [
        (&["[::1]:1", "127.0.0.1:2", "[::1]:3", "[::1]:1"], &[1, 3]),
        (&["127.0.0.1:2", "[::1]:3"], &[3]),
        (&["127.0.0.1:2", "127.0.0.1:4"], &[2, 4]),
    ];
    for (addresses, expected_ports) in steps {
        set.set_addresses(parse_addresses(addresses), &route, 0);
        assert_eq!(set.list().addresses, parse_addresses(addresses));
        assert_eq!(list_candidate_ports(&set), expected_ports);
        assert_eq!(set.is_balanced(), expected_ports.len() == 2);
    }
}

#[test]
fn a_listed_dial_winner_changes_the_family_unless_the_current_one_works() {
    for (winner, status, is_connected, expected_port) in [
        ("127.0.0.1:2", Status::Healthy, true, 1),
        ("127.0.0.1:2", Status::Slow, true, 1),
        ("127.0.0.1:2", Status::Failed, true, 2),
        ("127.0.0.1:2", Status::Healthy, false, 2),
        ("127.0.0.1:3", Status::Failed, false, 1),
    ] {
        let (route, mut set) = (create_route(), EndpointSet::default());
        set.set_addresses(parse_addresses(&["[::1]:1", "127.0.0.1:2"]), &route, 0);
        let current = set.candidates()[0];
        if status != Status::Healthy {
            set[current].health.penalize(status, Time::ZERO);
        }
        if is_connected {
            set[current].connections.link(&mut Links::default(), ConnectionId(0), Group::Idle);
        }
        let winner = set.get_or_insert(winner.parse().unwrap(), &route, 0);
        set.record_dial_winner(winner);
        assert_eq!(list_candidate_ports(&set), [expected_port]);
    }
}

#[test]
fn a_refresh_is_due_once_after_its_time_has_passed() {
    let mut set = EndpointSet::default();
    set.set_addresses(parse_addresses(&["127.0.0.1:1"]), &create_route(), 0);
    set.schedule_refresh(Time(10));
    assert_eq!([10, 11, 12].map(|now| set.poll_refresh(Time(now))), [false, true, false]);
}
