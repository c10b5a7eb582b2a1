//! Restricting connections to IPv4 or to IPv6.

use std::io;
use std::net::IpAddr;
use std::sync::Arc;

use super::Resolve;

/// The IP versions that a client connects over.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum AddressFamily {
    /// Both, with Happy Eyeballs.
    #[default]
    Any,
    /// IPv4 only.
    Ipv4,
    /// IPv6 only.
    Ipv6,
}

impl AddressFamily {
    pub(super) fn includes(self, address: IpAddr) -> bool {
        self == Self::Any || (self == Self::Ipv4) == address.is_ipv4()
    }

    /// Why a host with no address of this family cannot be reached.
    pub(super) fn describe_absence(self) -> &'static str {
        match self {
            Self::Any => "it has no address",
            Self::Ipv4 => "it has no IPv4 address, and IPv6 is not allowed",
            Self::Ipv6 => "it has no IPv6 address, and IPv4 is not allowed",
        }
    }

    /// A resolver that gives only this family's addresses, and never an empty list.
    pub(crate) fn restrict_resolver(self, resolver: Arc<dyn Resolve>) -> Arc<dyn Resolve> {
        Arc::new(move |host: &str| {
            let mut addresses = resolver.resolve(host)?;
            addresses.retain(|&address| self.includes(address));
            match addresses.is_empty() {
                true => Err(io::Error::new(io::ErrorKind::NotFound, self.describe_absence())),
                false => Ok(addresses),
            }
        })
    }
}
