//! curl's exit codes, and which one each error gets.

use std::process::ExitCode;
use std::{fmt, io};

use ringfetch::{ErrorDetail, ErrorKind, Phase, Url, Version};

use super::Args;
use crate::connect::TlsFile;
use crate::input::UnsupportedScheme;
use crate::{Usage, describe};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Exit {
    UnsupportedProtocol = 1,
    Usage = 2,
    MalformedUrl = 3,
    UnresolvedProxy = 5,
    UnresolvedHost = 6,
    Connect = 7,
    InvalidResponse = 8,
    Http2 = 16,
    PartialBody = 18,
    HttpStatus = 22,
    Write = 23,
    Read = 26,
    Timeout = 28,
    TlsHandshake = 35,
    Interface = 45,
    TooManyRedirects = 47,
    EmptyResponse = 52,
    Send = 55,
    Receive = 56,
    ClientCertificate = 58,
    ServerCertificate = 60,
    ContentEncoding = 61,
    Rewind = 65,
    CaFile = 77,
    Http2Stream = 92,
    ProxyHandshake = 97,
}

impl From<Exit> for ExitCode {
    fn from(exit: Exit) -> Self {
        Self::from(exit as u8)
    }
}

/// An error with its exit code.
#[derive(Debug)]
pub(super) struct Failure {
    pub(super) exit: Exit,
    error: anyhow::Error,
    advice: Option<&'static str>,
}

impl fmt::Display for Failure {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&describe(&self.error))?;
        self.advice.iter().try_for_each(|advice| write!(formatter, "; {advice}"))
    }
}

pub(super) type Outcome<T = ()> = Result<T, Failure>;

impl Failure {
    pub(super) fn new(exit: Exit, message: impl Into<String>) -> Self {
        Self { exit, error: anyhow::Error::msg(message.into()), advice: None }
    }

    /// The kind of the system's error, if one made a request fail.
    pub(super) fn get_io_kind(&self) -> Option<io::ErrorKind> {
        self.error.downcast_ref::<ringfetch::Error>()?.downcast_cause().map(io::Error::kind)
    }
}

pub(super) trait OrExit<T> {
    /// Gives an error the code `exit`, unless its context names a more specific cause.
    fn or_exit(self, exit: Exit) -> Outcome<T>;
}

impl<T, E: Into<anyhow::Error>> OrExit<T> for Result<T, E> {
    fn or_exit(self, exit: Exit) -> Outcome<T> {
        self.map_err(Into::into).map_err(|error: anyhow::Error| {
            let exit = match error.downcast_ref() {
                Some(TlsFile::Roots) => Exit::CaFile,
                Some(TlsFile::Identity) => Exit::ClientCertificate,
                None if error.is::<Usage>() => Exit::Usage,
                None if error.is::<UnsupportedScheme>() => Exit::UnsupportedProtocol,
                None => exit,
            };
            Failure { exit, error, advice: None }
        })
    }
}

impl From<ringfetch::Error> for Failure {
    fn from(error: ringfetch::Error) -> Self {
        Self { exit: classify_error(&error), error: error.into(), advice: None }
    }
}

fn classify_error(error: &ringfetch::Error) -> Exit {
    match (error.kind(), error.detail()) {
        _ if error.is_timeout() => Exit::Timeout,
        (_, Some(ErrorDetail::ProxySetting | ErrorDetail::ProxyName)) => Exit::UnresolvedProxy,
        (_, Some(ErrorDetail::SocksHandshake)) => Exit::ProxyHandshake,
        (_, Some(ErrorDetail::ServerCertificate)) => Exit::ServerCertificate,
        (_, Some(ErrorDetail::Http2Stream)) => Exit::Http2Stream,
        (_, Some(ErrorDetail::Http2Connection)) => Exit::Http2,
        (_, Some(ErrorDetail::StatusLine)) => Exit::UnsupportedProtocol,
        (_, Some(ErrorDetail::TransferCoding)) => Exit::Receive,
        (ErrorKind::Io, Some(ErrorDetail::Send)) => Exit::Send,
        _ => classify_by_kind(error),
    }
}

fn classify_by_kind(error: &ringfetch::Error) -> Exit {
    match error.kind() {
        ErrorKind::Dns => Exit::UnresolvedHost,
        ErrorKind::Connect | ErrorKind::Resources => Exit::Connect,
        ErrorKind::Tls if error.is_connect() => Exit::TlsHandshake,
        ErrorKind::Protocol => Exit::InvalidResponse,
        ErrorKind::Io if error.downcast_cause::<io::Error>().is_some() => Exit::Receive,
        ErrorKind::Io if error.phase() == Phase::Body => Exit::PartialBody,
        ErrorKind::Io => Exit::EmptyResponse,
        ErrorKind::Body => Exit::Read,
        ErrorKind::Decode => Exit::ContentEncoding,
        ErrorKind::Redirect => Exit::MalformedUrl,
        ErrorKind::Config | ErrorKind::Request | ErrorKind::Usage => Exit::Usage,
        _ => Exit::Receive,
    }
}

/// The failure of a request for `url` that got no response.
pub(super) fn diagnose_error(args: &Args, url: &Url, error: ringfetch::Error) -> Failure {
    let detail = error.detail();
    let mut failure = Failure::from(error);
    if args.connect.interface.is_some()
        && failure.get_io_kind() == Some(io::ErrorKind::AddrNotAvailable)
    {
        failure.exit = Exit::Interface;
    }
    // A server that speaks only HTTP/2 answers HTTP/1.1 with frames, or closes the connection.
    let suggests_http2 = match failure.exit {
        Exit::UnsupportedProtocol | Exit::EmptyResponse | Exit::Send | Exit::Receive => true,
        Exit::InvalidResponse => detail == Some(ErrorDetail::UnexpectedBytes),
        _ => false,
    };
    if suggests_http2 && url.scheme() == "http" && args.get_version("http") != Some(Version::HTTP_2)
    {
        failure.advice = Some("if this port speaks only HTTP/2, give --http2-prior-knowledge");
    }
    failure
}
