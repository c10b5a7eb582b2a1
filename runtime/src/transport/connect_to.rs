//! Rules that send a route's connections to another host or port, as curl's `--connect-to` does.

use url::{Host, Url};

use crate::error::BoxError;

#[derive(Clone)]
pub(crate) struct ConnectTo {
    from: HostAndPort,
    to: HostAndPort,
}

/// A missing part matches anything, or is left unchanged.
#[derive(Clone)]
struct HostAndPort {
    host: Option<String>,
    port: Option<u16>,
}

impl ConnectTo {
    pub(crate) fn parse(rule: &str) -> Result<Self, BoxError> {
        let mut is_in_brackets = false;
        let is_separator = |character| {
            is_in_brackets = character == '[' || (is_in_brackets && character != ']');
            character == ':' && !is_in_brackets
        };
        let fields: Vec<&str> = rule.split(is_separator).collect();
        let ([host, port, to_host] | [host, port, to_host, _]) = fields[..] else {
            return Err("expected HOST1:PORT1:HOST2:PORT2, with IPv6 addresses in brackets".into());
        };
        let to_port = fields.get(3).unwrap_or(&"");
        Ok(Self {
            from: HostAndPort::parse(host, port)?,
            to: HostAndPort::parse(to_host, to_port)?,
        })
    }

    /// Where `origin`'s connections go, if this rule matches it and names a host or a port.
    pub(super) fn find_destination(&self, origin: &Url) -> Option<Url> {
        let Self { from, to } = self;
        let is_match = from.host.as_deref().is_none_or(|host| origin.host_str() == Some(host))
            && from.port.is_none_or(|port| origin.port_or_known_default() == Some(port));
        if !is_match || (to.host.is_none() && to.port.is_none()) {
            return None;
        }
        let mut destination = origin.clone();
        destination.set_host(to.host.as_deref().or(origin.host_str())).ok()?;
        destination.set_port(to.port.or(origin.port())).ok()?;
        Some(destination)
    }
}

impl HostAndPort {
    fn parse(host: &str, port: &str) -> Result<Self, BoxError> {
        let parse_host = |host| Host::parse(host).map_err(|_| format!("invalid host {host:?}"));
        let parse_port = |port: &str| port.parse().map_err(|_| format!("invalid port {port:?}"));
        Ok(Self {
            host: (!host.is_empty()).then(|| parse_host(host)).transpose()?.map(|h| h.to_string()),
            port: (!port.is_empty()).then(|| parse_port(port)).transpose()?,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn empty_fields_match_anything_and_change_nothing() {
        for (rule, url, expected) in [
            ("A.test:443:b.test:8443", "https://a.test", Some("https://b.test:8443/")),
            ("a.test:443:b.test:8443", "https://a.test:444", None),
            ("a.test::b.test:", "https://www.a.test", None),
            ("::b.test:", "http://a.test:81", Some("http://b.test:81/")),
            ("::b.test", "http://a.test", Some("http://b.test/")),
            (":81::80", "http://a.test:81", Some("http://a.test/")),
            ("[0::1]:80:[::2]:81", "http://[::1]", Some("http://[::2]:81/")),
            ("a.test:::", "http://a.test", None),
        ] {
            let found = ConnectTo::parse(rule).unwrap().find_destination(&url.parse().unwrap());
            assert_eq!(found.as_ref().map(Url::as_str), expected, "{rule}");
        }
    }

    #[test]
    fn a_malformed_rule_is_refused() {
        for rule in ["", "a.test:80", "a.test:80:::1:80", "::b.test:65536", ":x::", "::[::1:80"] {
            assert!(ConnectTo::parse(rule).is_err(), "{rule}");
        }
    }
}
