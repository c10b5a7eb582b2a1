//! Lists of hosts that are reached directly, as curl reads them.

use std::net::IpAddr;

use ipnet::IpNet;
use url::{Host, Url};

use super::environment::first_set;

/// Hosts that are reached without a proxy. See [`Proxy::no_proxy`](crate::Proxy::no_proxy).
#[derive(Clone, Debug, Default)]
pub struct NoProxy {
    everything: bool,
    /// In lower case, with no dot at either end.
    domains: Vec<String>,
    networks: Vec<IpNet>,
}

impl NoProxy {
    /// The hosts in the variable `no_proxy` or else `NO_PROXY`, or `None` if neither has a value.
    pub fn from_env() -> Option<Self> {
        Self::from_string(&first_set(&["no_proxy", "NO_PROXY"])?.1)
    }

    /// The hosts in `list`, which is as for [`Proxy::except`](crate::Proxy::except), or `None` if it
    /// is empty.
    pub fn from_string(list: &str) -> Option<Self> {
        let mut hosts = Self::default();
        hosts.add(list);
        (!list.is_empty()).then_some(hosts)
    }

    pub(super) fn add(&mut self, list: &str) {
        self.everything |= list.trim() == "*";
        for entry in list.split(',').flat_map(str::split_whitespace) {
            match entry.parse().or_else(|_| entry.parse::<IpAddr>().map(IpNet::from)) {
                Ok(network) => self.networks.push(network),
                Err(_) => self.domains.push(entry.trim_matches('.').to_ascii_lowercase()),
            }
        }
    }

    pub(super) fn covers(&self, url: &Url) -> bool {
        let has_address = |ip: IpAddr| self.networks.iter().any(|network| network.contains(&ip));
        self.everything
            || url.host().is_some_and(|host| match host {
                Host::Ipv4(ip) => has_address(ip.into()),
                Host::Ipv6(ip) => has_address(ip.into()),
                Host::Domain(name) => self.domains.iter().any(|domain| {
                    let rest = name.trim_end_matches('.').strip_suffix(domain.as_str());
                    rest.is_some_and(|rest| rest.is_empty() || rest.ends_with('.'))
                }),
            })
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn ipv6_addresses_match_by_value_and_by_range() {
        let mut list = super::NoProxy::default();
        list.add("0:0::1, fd00::/8");
        let covers = |host| list.covers(&format!("http://[{host}]/").parse().unwrap());
        assert_eq!(["::1", "fd12::3", "fe80::1"].map(covers), [true, true, false]);
    }
}
