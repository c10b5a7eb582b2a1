//! The SOCKS handshake: version 5 (RFC 1928) with user and password (RFC 1929), and version 4.

use std::io;

use url::{Host, Url};

use crate::transport::proxy::{Credentials, SocksVersion};
use crate::transport::routing::get_port;
use crate::{Error, ErrorDetail, ErrorKind, Result};

const CONNECT: u8 = 1;

const METHOD_NONE: u8 = 0;
const METHOD_PASSWORD: u8 = 2;
const PASSWORD_VERSION: u8 = 1;
const ADDRESS_IPV4: u8 = 1;
const ADDRESS_NAME: u8 = 3;
const ADDRESS_IPV6: u8 = 4;

const SOCKS4_GRANTED: u8 = 90;
const SOCKS4_FAILED: u8 = 91;
const SOCKS4_REPLY_LENGTH: usize = 8;
/// An invalid address, which tells a SOCKS4a proxy that a name follows.
const SOCKS4_NAME_MARKER: [u8; 4] = [0, 0, 0, 1];

pub(in crate::transport) struct SocksExchange {
    state: State,
    pub(super) output: Vec<u8>,
    /// The part of a reply that has arrived.
    input: Vec<u8>,
    /// The SOCKS5 messages that wait for a reply. The first is empty without credentials.
    authentication: Vec<u8>,
    request: Vec<u8>,
}

/// The reply that is expected next.
#[derive(Clone, Copy, PartialEq)]
enum State {
    Method,
    Authentication,
    Socks5Connect,
    Socks4Connect,
    DestinationFailed,
}

impl SocksExchange {
    pub(super) fn new(
        version: SocksVersion,
        credentials: Option<&Credentials>,
        destination: &Url,
    ) -> Result<Self> {
        let (host, port) = (destination.host().unwrap_or(Host::Domain("")), get_port(destination));
        let (input, mut authentication, mut request) = Default::default();
        let (state, output) = match (version, credentials) {
            (SocksVersion::V4, _) => {
                (State::Socks4Connect, encode_socks4_request(&host, port, credentials)?)
            }
            (SocksVersion::V5, None) => (State::Method, vec![5, 1, METHOD_NONE]),
            (SocksVersion::V5, Some(Credentials { user, password })) => {
                let (user, password) =
                    (add_length("user", user)?, add_length("password", password)?);
                authentication = [vec![PASSWORD_VERSION], user, password].concat();
                (State::Method, vec![5, 2, METHOD_NONE, METHOD_PASSWORD])
            }
        };
        if version == SocksVersion::V5 {
            request = encode_socks5_request(&host, port)?;
        }
        Ok(Self { state, output, input, authentication, request })
    }

    pub(super) fn has_destination_failed(&self) -> bool {
        self.state == State::DestinationFailed
    }

    pub(super) fn handle_input(&mut self, input: &[u8]) -> Result<Option<Vec<u8>>> {
        self.input.extend_from_slice(input);
        // Every reply begins with a version and a code.
        while let [version, code, ref rest @ ..] = self.input[..] {
            let (next_state, message) = match (self.state, version, code) {
                (State::Method, 5, METHOD_NONE) | (State::Authentication, _, 0) => {
                    (State::Socks5Connect, &mut self.request)
                }
                (State::Method, 5, METHOD_PASSWORD) if !self.authentication.is_empty() => {
                    (State::Authentication, &mut self.authentication)
                }
                (State::Method, 5, _) if self.authentication.is_empty() => {
                    return Err(build_error("requires authentication, but no user is set"));
                }
                (State::Method, 5, _) => {
                    return Err(build_error("does not accept a user and password"));
                }
                (State::Authentication, ..) => {
                    return Err(build_error("refused the user and password"));
                }
                (State::Socks5Connect, 5, 0) => {
                    let address_length = match *rest {
                        [_, ADDRESS_IPV4, ..] => 4,
                        [_, ADDRESS_IPV6, ..] => 16,
                        [_, ADDRESS_NAME, length, ..] => 1 + usize::from(length),
                        [] | [_] | [_, ADDRESS_NAME] => break,
                        [_, kind, ..] => {
                            return Err(build_error(&format!("sent the address type {kind}")));
                        }
                    };
                    // A reserved byte and the type precede the address, and a port follows it.
                    return Ok(rest.get(2 + address_length + 2..).map(<[u8]>::to_vec));
                }
                (State::Socks4Connect, 0, SOCKS4_GRANTED) => {
                    return Ok(self.input.get(SOCKS4_REPLY_LENGTH..).map(<[u8]>::to_vec));
                }
                (State::Socks5Connect, 5, _) | (State::Socks4Connect, 0, _) => {
                    return Err(self.handle_refusal(code));
                }
                _ => {
                    let cause =
                        format!("sent a reply with version {version}; check its URL's scheme");
                    return Err(build_error(&cause));
                }
            };
            self.output.append(message);
            self.state = next_state;
            self.input.drain(..2);
        }
        Ok(None)
    }

    /// A failure to connect gets an I/O error as its cause, so that a retry policy covers it.
    fn handle_refusal(&mut self, code: u8) -> Error {
        let error = build_error(&format!("refused the tunnel with code {code}"));
        let cause = match code {
            1 | SOCKS4_FAILED => io::Error::other("general failure"),
            3 => io::ErrorKind::NetworkUnreachable.into(),
            4 => io::ErrorKind::HostUnreachable.into(),
            5 => io::ErrorKind::ConnectionRefused.into(),
            6 => io::ErrorKind::TimedOut.into(),
            8 => io::Error::other("address type not supported"),
            2 => return error.with_source("its rules do not allow the connection"),
            7 => return error.with_source("command not supported"),
            92 | 93 => return error.with_source("it could not confirm the user"),
            _ => return error,
        };
        self.state = State::DestinationFailed;
        error.with_source(cause)
    }
}

fn encode_socks5_request(host: &Host<&str>, port: u16) -> Result<Vec<u8>> {
    let (kind, address) = match host {
        Host::Ipv4(ip) => (ADDRESS_IPV4, ip.octets().into()),
        Host::Ipv6(ip) => (ADDRESS_IPV6, ip.octets().into()),
        Host::Domain(name) => (ADDRESS_NAME, add_length("host name", name.as_bytes())?),
    };
    Ok([&[5, CONNECT, 0, kind][..], &address, &port.to_be_bytes()].concat())
}

fn encode_socks4_request(
    host: &Host<&str>,
    port: u16,
    credentials: Option<&Credentials>,
) -> Result<Vec<u8>> {
    let user = credentials.map_or(&[][..], |credentials| &credentials.user);
    let (address, name) = match host {
        _ if user.contains(&0) => return Err(build_error("takes no NUL byte in the user")),
        Host::Ipv4(ip) => (ip.octets(), String::new()),
        Host::Ipv6(_) => return Err(build_error("has version 4, which cannot reach IPv6")),
        Host::Domain(name) => (SOCKS4_NAME_MARKER, format!("{name}\0")),
    };
    Ok([&[4, CONNECT][..], &port.to_be_bytes(), &address, user, &[0], name.as_bytes()].concat())
}

fn add_length(field: &str, value: &[u8]) -> Result<Vec<u8>> {
    let length = u8::try_from(value.len()).map_err(|_| {
        build_error(&format!("takes a {field} of at most 255 bytes, not {}", value.len()))
    })?;
    Ok([&[length], value].concat())
}

fn build_error(predicate: &str) -> Error {
    Error::new(ErrorKind::Proxy, format!("the SOCKS proxy {predicate}"))
        .with_detail(ErrorDetail::SocksHandshake)
}
