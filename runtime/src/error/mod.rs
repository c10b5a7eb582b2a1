//! The one error type.

mod kind;

use std::any::Any;
use std::borrow::Cow;
use std::fmt;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use http::{Extensions, StatusCode};

use crate::{ConnectionInfo, Timings};
pub(crate) use kind::named_enum;
pub use kind::{ErrorDetail, ErrorKind, Phase, ShedReason};

/// The result of anything in this crate that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

pub(crate) type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// Why a request, or the building of a client, failed.
///
/// The message names the cause and, for a limit, the setting and its value. It never shows
/// credentials. Since the message includes the underlying error, `source()` starts below that, and
/// a printed chain shows each cause once. [`downcast_cause`](Self::downcast_cause) gives the error.
///
/// # In tests
///
/// `Error::from_kind(kind)` and the `with_*` methods build any error, with no client or server.
///
/// ```
/// use ringfetch::{Error, ErrorKind, ShedReason};
///
/// let shed = Error::from_kind(ErrorKind::Rejected).with_shed_reason(ShedReason::Deadline);
/// assert!(!shed.may_have_been_sent());
/// assert!(Error::from_kind(ErrorKind::Connect).with_message("connection refused").is_connect());
/// ```
#[derive(Clone)]
pub struct Error(pub(crate) Box<Details>);

#[derive(Clone)]
pub(crate) struct Details {
    kind: ErrorKind,
    detail: Option<ErrorDetail>,
    message: Cow<'static, str>,
    cause: Option<Arc<dyn std::error::Error + Send + Sync>>,
    pub(crate) phase: Phase,
    pub(crate) route: Option<Box<str>>,
    pub(crate) endpoint: Option<SocketAddr>,
    pub(crate) may_have_been_sent: bool,
    pub(crate) status: Option<StatusCode>,
    pub(crate) shed_reason: Option<ShedReason>,
    pub(crate) waited: Duration,
    pub(crate) connection: Option<ConnectionInfo>,
    pub(crate) context: Extensions,
    pub(crate) timings: Option<Box<Timings>>,
}

impl Error {
    /// An error as the client would typically report it: in the kind's usual [`Phase`], and possibly
    /// sent from [`Phase::Write`] on. Its message is the kind's name.
    // A `From<ErrorKind>` would break the inference of the error type in users' `async` blocks.
    pub fn from_kind(kind: ErrorKind) -> Self {
        use ErrorKind::*;
        let phase = match kind {
            Config | Request | Usage | Panic => Phase::Build,
            Rejected | Overloaded | LeaseTimeout | Cancelled | Shutdown => Phase::Queue,
            Dns => Phase::Dns,
            Connect | Proxy | Resources => Phase::Connect,
            Tls => Phase::Tls,
            Body => Phase::Write,
            Timeout | Io | Protocol | Redirect => Phase::FirstByte,
            BodyTooLarge | Decode | Status => Phase::Body,
        };
        Self::new(kind, kind.as_str()).with_phase(phase).with_sent(phase >= Phase::Write)
    }

    /// What went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// A narrower cause than the kind, for the errors that have one.
    pub fn detail(&self) -> Option<ErrorDetail> {
        self.0.detail.or_else(|| self.downcast_cause::<Self>()?.detail())
    }

    /// How far the request had come.
    pub fn phase(&self) -> Phase {
        self.0.phase
    }

    /// The request's scheme, host and port, such as `https://example.com:8443`.
    pub fn route(&self) -> Option<&str> {
        self.0.route.as_deref()
    }

    /// The address of the server, or of the proxy, that the request was sent to or failed to
    /// connect to. `None` if it had not come that far, and for a Unix socket.
    pub fn endpoint(&self) -> Option<SocketAddr> {
        self.0.endpoint
    }

    /// Whether the server may have seen the request. If not, sending it again is safe.
    pub fn may_have_been_sent(&self) -> bool {
        self.0.may_have_been_sent
    }

    /// Whether any of the timeouts passed, `lease_timeout` included.
    pub fn is_timeout(&self) -> bool {
        matches!(self.0.kind, ErrorKind::Timeout | ErrorKind::LeaseTimeout)
    }

    /// Whether a connection could not be opened: the name, TCP, a proxy's tunnel or the TLS
    /// handshake failed or timed out.
    pub fn is_connect(&self) -> bool {
        matches!(self.0.phase, Phase::Dns | Phase::Connect | Phase::Tls)
            && !matches!(self.0.kind, ErrorKind::Cancelled | ErrorKind::Shutdown)
    }

    /// Whether a name did not resolve, or its look-up timed out.
    pub fn is_dns(&self) -> bool {
        self.0.phase == Phase::Dns && self.is_connect()
    }

    /// Whether a setting or the request was invalid.
    pub fn is_builder(&self) -> bool {
        matches!(self.0.kind, ErrorKind::Config | ErrorKind::Request)
    }

    /// Whether a valid request failed between its submission and its response's head.
    pub fn is_request(&self) -> bool {
        !matches!(self.0.phase, Phase::Build | Phase::Body)
            && !self.is_builder()
            && !self.is_redirect()
    }

    /// Whether a redirect could not be followed.
    pub fn is_redirect(&self) -> bool {
        self.0.kind == ErrorKind::Redirect
    }

    /// Whether the error is from `error_for_status`.
    pub fn is_status(&self) -> bool {
        self.0.kind == ErrorKind::Status
    }

    /// Whether the request's body failed, or the response's did not arrive whole.
    pub fn is_body(&self) -> bool {
        self.0.kind == ErrorKind::Body
            || (self.0.phase == Phase::Body && !self.is_status() && !self.is_decode())
    }

    /// Whether the response's body could not be decompressed or parsed.
    pub fn is_decode(&self) -> bool {
        self.0.kind == ErrorKind::Decode
    }

    /// The status, for an error from `error_for_status` or from a proxy.
    pub fn status(&self) -> Option<StatusCode> {
        self.0.status
    }

    /// Why the request was shed, if it was. Its kind is then [`ErrorKind::Rejected`].
    pub fn shed_reason(&self) -> Option<ShedReason> {
        self.0.shed_reason
    }

    /// The value of type `T` that was attached to the request.
    pub fn context<T: Send + Sync + 'static>(&self) -> Option<&T> {
        self.0.context.get()
    }

    /// The request's timings up to its failure, if they were asked for.
    pub fn timings(&self) -> Option<&Timings> {
        self.0.timings.as_deref()
    }

    /// As [`Response::waited`](crate::Response::waited), or all of the request's time if it never
    /// had a connection.
    pub fn waited(&self) -> Duration {
        self.0.waited
    }

    /// The connection that carried the request, if it had one.
    pub fn connection(&self) -> Option<ConnectionInfo> {
        self.0.connection
    }

    /// The underlying error, if it has the type `T`: an [`std::io::Error`], say, or the error of a
    /// body's source.
    pub fn downcast_cause<T: std::error::Error + 'static>(&self) -> Option<&T> {
        let cause = self.0.cause.as_deref()?;
        cause.downcast_ref().or_else(|| cause.downcast_ref::<Self>()?.downcast_cause())
    }

    /// Sets the message.
    #[must_use]
    pub fn with_message(mut self, message: impl Into<Cow<'static, str>>) -> Self {
        self.0.message = message.into();
        self
    }

    /// Sets the [underlying error](Self::downcast_cause).
    #[must_use]
    pub fn with_source(
        mut self,
        cause: impl Into<Box<dyn std::error::Error + Send + Sync>>,
    ) -> Self {
        self.0.cause = Some(cause.into().into());
        self
    }

    /// Sets [`detail`](Self::detail).
    #[must_use]
    pub fn with_detail(mut self, detail: impl Into<Option<ErrorDetail>>) -> Self {
        self.0.detail = detail.into();
        self
    }

    /// Sets [`phase`](Self::phase).
    #[must_use]
    pub fn with_phase(mut self, phase: Phase) -> Self {
        self.0.phase = phase;
        self
    }

    /// Sets [`route`](Self::route).
    #[must_use]
    pub fn with_route(mut self, route: &str) -> Self {
        self.0.route = Some(route.into());
        self
    }

    /// Sets [`endpoint`](Self::endpoint).
    #[must_use]
    pub fn with_endpoint(mut self, endpoint: impl Into<Option<SocketAddr>>) -> Self {
        self.0.endpoint = endpoint.into();
        self
    }

    /// Sets [`may_have_been_sent`](Self::may_have_been_sent).
    #[must_use]
    pub fn with_may_have_been_sent(mut self, may_have_been_sent: bool) -> Self {
        self.0.may_have_been_sent = may_have_been_sent;
        self
    }

    /// Sets [`status`](Self::status).
    #[must_use]
    pub fn with_status(mut self, status: StatusCode) -> Self {
        self.0.status = Some(status);
        self
    }

    /// Sets [`shed_reason`](Self::shed_reason).
    #[must_use]
    pub fn with_shed_reason(mut self, reason: ShedReason) -> Self {
        self.0.shed_reason = Some(reason);
        self
    }

    /// Sets [`timings`](Self::timings).
    #[must_use]
    pub fn with_timings(mut self, timings: Timings) -> Self {
        self.0.timings = Some(timings.into());
        self
    }

    /// Sets [`waited`](Self::waited).
    #[must_use]
    pub fn with_waited(mut self, waited: Duration) -> Self {
        self.0.waited = waited;
        self
    }

    /// Sets [`connection`](Self::connection).
    #[must_use]
    pub fn with_connection(mut self, connection: ConnectionInfo) -> Self {
        self.0.connection = Some(connection);
        self
    }

    /// Adds a value to the [`context`](Self::context).
    #[must_use]
    pub fn with_context<T: Clone + Send + Sync + 'static>(mut self, value: T) -> Self {
        self.0.context.insert(value);
        self
    }

    #[cold]
    pub(crate) fn new(kind: ErrorKind, message: impl Into<Cow<'static, str>>) -> Self {
        Self(Box::new(Details {
            kind,
            detail: None,
            message: message.into(),
            cause: None,
            phase: Phase::Build,
            route: None,
            endpoint: None,
            may_have_been_sent: false,
            status: None,
            shed_reason: None,
            waited: Duration::ZERO,
            connection: None,
            context: Extensions::new(),
            timings: None,
        }))
    }

    pub(crate) fn shutdown() -> Self {
        Self::new(ErrorKind::Shutdown, "the client is shut down").with_phase(Phase::Queue)
    }

    pub(crate) fn cancelled() -> Self {
        Self::new(ErrorKind::Cancelled, "the request was cancelled").with_phase(Phase::Queue)
    }

    pub(crate) fn body_too_large(max: usize) -> Self {
        let message =
            format!("the body is too large (max_body_size = {max}); read it with stream()");
        Self::new(ErrorKind::BodyTooLarge, message).with_phase(Phase::Body)
    }

    pub(crate) fn body_failed(cause: BoxError) -> Self {
        Self::new(ErrorKind::Body, "the request's body failed").with_source(cause)
    }

    pub(crate) fn invalid_request(cause: impl Into<BoxError>) -> Self {
        Self::new(ErrorKind::Request, "invalid request").with_source(cause)
    }

    pub(crate) fn send_failed(cause: std::io::Error) -> Self {
        Self::new(ErrorKind::Io, "sending failed").with_detail(ErrorDetail::Send).with_source(cause)
    }

    /// `result` is how receiving ended.
    pub(crate) fn connection_ended(result: std::io::Result<()>) -> Self {
        match result {
            Ok(()) => Self::new(ErrorKind::Io, "the connection closed before any response"),
            Err(cause) => Self::new(ErrorKind::Io, "the connection failed").with_source(cause),
        }
    }

    /// Leaves the value out, since it may be a secret.
    pub(crate) fn invalid_header_value(kind: ErrorKind, of: impl fmt::Display) -> Self {
        let cause =
            "it has a control character, or text beyond ASCII, which must be given as bytes";
        Self::new(kind, format!("invalid value for {of}")).with_source(cause)
    }

    /// `who` is the user's code whose panic left this `payload`.
    pub(crate) fn panicked(who: &str, payload: &(dyn Any + Send)) -> Self {
        let text = payload.downcast_ref::<String>().map(String::as_str);
        let text = text.or(payload.downcast_ref::<&str>().copied()).unwrap_or("no message");
        Self::new(ErrorKind::Panic, format!("{who} panicked: {text}"))
    }

    pub(crate) fn too_many_headers() -> Self {
        Self::new(ErrorKind::Request, "the request has too many headers (the limit is 24576 names)")
    }

    /// Whether the kernel gave up on a connection whose peer had gone silent.
    pub(crate) fn is_silent_peer(&self) -> bool {
        self.downcast_cause::<std::io::Error>().is_some_and(|cause| {
            matches!(cause.raw_os_error(), Some(libc::ETIMEDOUT | libc::EHOSTUNREACH))
        })
    }

    /// Whether the underlying error is that of a connection that closed or broke.
    pub(crate) fn has_io_cause(&self) -> bool {
        self.downcast_cause::<std::io::Error>().is_some()
            || self.downcast_cause::<Self>().is_some_and(|cause| cause.kind() == ErrorKind::Io)
    }

    pub(crate) fn with_sent(mut self, may_have_been: bool) -> Self {
        self.0.may_have_been_sent |= may_have_been;
        self
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(route) = &self.0.route {
            let is_new = |address: &String| {
                !route.ends_with(address.as_str()) && !self.0.message.contains(address.as_str())
            };
            match self.0.endpoint.map(|address| address.to_string()).filter(is_new) {
                Some(address) => write!(f, "{route} ({address}): ")?,
                None => write!(f, "{route}: ")?,
            }
        }
        f.write_str(&self.0.message)?;
        self.0.cause.iter().try_for_each(|cause| write!(f, ": {cause}"))
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Error")
            .field("kind", &self.0.kind)
            .field("phase", &self.0.phase)
            .field("may_have_been_sent", &self.0.may_have_been_sent)
            .field("message", &self.to_string())
            .finish()
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.0.cause.as_deref()?.source()
    }
}

impl From<Error> for std::io::Error {
    fn from(error: Error) -> Self {
        use std::io::ErrorKind::{Other, TimedOut};
        Self::new(if error.is_timeout() { TimedOut } else { Other }, error)
    }
}
