use std::fmt::{self, Display};
use std::future::Future;
use std::sync::Arc;
use std::time::Duration;

use http::header::AUTHORIZATION;
use http::{HeaderMap, HeaderName, HeaderValue, Version};
use ringfetch_http1::HeaderCase;

use super::blocking::check_not_on_a_shard;
use super::{Call, Client, Outcome, RequestHandle, block_on};
use crate::message::{Delivery, Exchange, basic_credentials, merge_headers};
use crate::{
    Body, Error, ErrorKind, HedgeDelay, Request, RequestOptions, Response, Result, RetryPolicy,
    StreamingResponse, redirect,
};

/// The most of an invalid header name that an error quotes.
const SHOWN_OF_NAME: usize = 64;

/// A request being put together. The first invalid part is reported when it is sent.
#[must_use = "a request does nothing until it is sent"]
pub struct RequestBuilder {
    client: Client,
    request: Result<Request>,
}

impl RequestBuilder {
    #[inline]
    pub(super) fn new(client: Client, request: Result<Request>) -> Self {
        Self { client, request }
    }

    /// Starts from a request that was built earlier, as [`Client::prepared`] does.
    #[inline]
    pub fn from_parts(client: Client, request: Request) -> Self {
        Self::new(client, request.check_url())
    }

    /// Adds a header. It replaces a default header of that name, but not one that was added before.
    pub fn header<K, V>(self, name: K, value: V) -> Self
    where
        K: TryInto<HeaderName> + AsRef<[u8]>,
        V: TryInto<HeaderValue>,
    {
        self.try_change(|exchange| {
            let mut start = [0; SHOWN_OF_NAME];
            let len = name.as_ref().len().min(SHOWN_OF_NAME);
            start[..len].copy_from_slice(&name.as_ref()[..len]);
            let name: HeaderName = name.try_into().map_err(|_| invalid_name(&start[..len]))?;
            let value = value.try_into().map_err(|_| {
                Error::invalid_header_value(ErrorKind::Request, format_args!("the header {name}"))
            })?;
            let added = exchange.headers.try_append(name, value);
            added.map(drop).map_err(|_| Error::too_many_headers())
        })
    }

    /// Sets headers, replacing any that have the same names.
    pub fn headers(self, headers: HeaderMap) -> Self {
        self.try_change(|exchange| merge_headers(&mut exchange.headers, headers))
    }

    /// As [`ClientBuilder::preserve_header_case`](crate::ClientBuilder::preserve_header_case), for
    /// this request. These spellings take precedence over the client's.
    pub fn preserve_header_case(self, spellings: impl IntoIterator<Item: AsRef<[u8]>>) -> Self {
        self.change(|exchange| {
            exchange.get_overrides_mut().header_case = HeaderCase::new(spellings).map(Arc::new);
        })
    }

    /// Sets `Authorization` to a user name and a password.
    pub fn basic_auth(self, user: impl Display, password: Option<impl Display>) -> Self {
        let password = password.map(|password| password.to_string()).unwrap_or_default();
        let value = basic_credentials(user.to_string().as_bytes(), password.as_bytes());
        self.try_change(|exchange| exchange.set_header(AUTHORIZATION, value))
    }

    /// Sets `Authorization` to a bearer token.
    pub fn bearer_auth(self, token: impl Display) -> Self {
        self.try_change(|exchange| {
            let mut value = HeaderValue::try_from(format!("Bearer {token}")).map_err(|_| {
                Error::new(ErrorKind::Request, "invalid bearer token: it must be printable ASCII")
            })?;
            value.set_sensitive(true);
            exchange.set_header(AUTHORIZATION, value)
        })
    }

    /// Sets the body.
    pub fn body(self, body: impl Into<Body>) -> Self {
        self.change(|exchange| exchange.body = body.into())
    }

    /// Sets the body to `form`, and replaces any `Content-Type` by that of the form.
    #[cfg(feature = "multipart")]
    pub fn multipart(self, form: crate::multipart::Form) -> Self {
        self.try_change(|exchange| {
            exchange.set_header(http::header::CONTENT_TYPE, form.content_type())?;
            exchange.body = form.into();
            Ok(())
        })
    }

    /// Overrides [`ClientBuilder::timeout`](crate::ClientBuilder::timeout).
    pub fn timeout(self, timeout: Duration) -> Self {
        self.change(|exchange| {
            exchange.options.timeout = Some(timeout);
            exchange.options.timeout_from_lease = false;
        })
    }

    /// As [`timeout`](Self::timeout), but counted from when the request has a connection or a dial.
    pub fn timeout_from_lease(self, timeout: Duration) -> Self {
        self.timeout(timeout).change(|exchange| exchange.options.timeout_from_lease = true)
    }

    /// Overrides [`ClientBuilder::lease_timeout`](crate::ClientBuilder::lease_timeout).
    pub fn lease_timeout(self, timeout: Duration) -> Self {
        self.change(|exchange| exchange.options.lease_timeout = Some(timeout))
    }

    /// Overrides [`ClientBuilder::connect_timeout`](crate::ClientBuilder::connect_timeout).
    pub fn connect_timeout(self, timeout: Duration) -> Self {
        self.change(|exchange| exchange.options.connect_timeout = Some(timeout))
    }

    /// Overrides [`ClientBuilder::read_timeout`](crate::ClientBuilder::read_timeout).
    pub fn read_timeout(self, timeout: Duration) -> Self {
        self.change(|exchange| exchange.options.read_timeout = Some(timeout))
    }

    /// Whether the request is safe to send twice, and so to
    /// [retry](crate::RetryPolicy) or hedge. By default its method decides.
    pub fn idempotent(self, idempotent: bool) -> Self {
        self.change(|exchange| exchange.options.idempotent = Some(idempotent))
    }

    /// Sends the request and its redirects with this version of HTTP, whatever the client's settings.
    ///
    /// | `version` | Effect |
    /// |---|---|
    /// | `HTTP_2` | As [`http2_prior_knowledge`](crate::ClientBuilder::http2_prior_knowledge). An upgrade still uses HTTP/1.1 |
    /// | `HTTP_11` | As [`http1_only`](crate::ClientBuilder::http1_only) |
    /// | `HTTP_10` | The same, with `HTTP/1.0` in the request line and `Connection: close`. A body needs a known length |
    /// | Any other | The request fails |
    ///
    /// Unless the route already uses only that protocol, such requests have their own connections.
    /// They then count as a separate route, with the same limit.
    pub fn version(self, version: Version) -> Self {
        self.change_options(|options| options.version = Some(version))
    }

    /// Overrides [`ClientBuilder::redirect`](crate::ClientBuilder::redirect).
    pub fn redirect(self, policy: redirect::Policy) -> Self {
        self.change_options(|options| options.redirect = Some(policy))
    }

    /// Overrides [`ClientBuilder::decompress`](crate::ClientBuilder::decompress).
    pub fn decompress(self, decompress: bool) -> Self {
        self.change_options(|options| options.decompress = Some(decompress))
    }

    /// Overrides [`ClientBuilder::retry`](crate::ClientBuilder::retry).
    pub fn retry(self, retry: bool) -> Self {
        self.change_options(|options| options.retry = Some(retry))
    }

    /// Overrides [`ClientBuilder::retry_policy`](crate::ClientBuilder::retry_policy).
    pub fn retry_policy(self, policy: RetryPolicy) -> Self {
        self.try_change(|exchange| {
            let policy = Some(policy.validate(ErrorKind::Request)?);
            exchange.context.get_or_insert_default::<RequestOptions>().retry_policy = policy;
            Ok(())
        })
    }

    /// Overrides [`ClientBuilder::hedge_after`](crate::ClientBuilder::hedge_after).
    pub fn hedge_after(self, delay: impl Into<HedgeDelay>) -> Self {
        self.try_change(|exchange| {
            let delay = Some(delay.into().validate(ErrorKind::Request)?);
            exchange.context.get_or_insert_default::<RequestOptions>().hedge_after = delay;
            Ok(())
        })
    }

    /// Overrides [`ClientBuilder::timings`](crate::ClientBuilder::timings).
    pub fn timings(self, wanted: bool) -> Self {
        self.change(|exchange| exchange.options.timings = Some(wanted))
    }

    /// Overrides [`ClientBuilder::propagate_trace_context`](crate::ClientBuilder::propagate_trace_context).
    #[cfg(feature = "opentelemetry")]
    pub fn propagate_trace_context(self, enabled: bool) -> Self {
        self.change_options(|options| options.propagate_trace_context = Some(enabled))
    }

    /// Reads and counts the response's body, whatever its size, and keeps none of it.
    pub fn discard_body(self) -> Self {
        self.change(|exchange| exchange.options.delivery = Delivery::Discard)
    }

    /// Attaches a value, one of each type, that comes back with the response or the error.
    pub fn context<T: Clone + Send + Sync + 'static>(mut self, value: T) -> Self {
        match &mut self.request {
            Ok(request) => request.0.context.insert(value),
            Err(error) => error.0.context.insert(value),
        };
        self
    }

    /// A copy, or `None` if the body can be read only once.
    pub fn try_clone(&self) -> Option<Self> {
        let request = match &self.request {
            Ok(request) => Ok(request.try_clone()?),
            Err(error) => Err(error.clone()),
        };
        Some(Self::new(self.client.clone(), request))
    }

    /// The request, to send later.
    ///
    /// # Errors
    ///
    /// If any part of it is invalid.
    pub fn build(self) -> Result<Request> {
        self.request
    }

    /// As [`build`](Self::build), with the client.
    pub fn build_split(self) -> (Client, Result<Request>) {
        (self.client, self.request)
    }

    /// Sends the request when it is first polled, on any executor, and gives the whole response.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future cancels the request and frees its place in the queue or on its
    /// connection. Once the future has been polled, the server may still process the request. To keep
    /// a request across the iterations of a `select!` loop, pin the future outside the loop.
    ///
    /// # Errors
    ///
    /// If no whole response arrives. A 4xx or 5xx status is no error.
    #[inline]
    pub async fn send(self) -> Result<Response> {
        Call::new(self.client).send(self.request?).await
    }

    /// As [`send`](Self::send), blocking the calling thread.
    ///
    /// # Errors
    ///
    /// As for `send`; and on a shard, which must not block.
    pub fn send_blocking(self) -> Result<Response> {
        self.block("send_blocking", Self::send)
    }

    /// Makes [`stream`](Self::stream) wait for the whole of a body whose `Content-Length` is at most
    /// `length`, and then give it as one chunk. A caller that collects the chunks then copies nothing.
    ///
    /// Such a body counts against [`max_buffered_bytes`](crate::ClientBuilder::max_buffered_bytes),
    /// and its errors come from `stream`. Any other body is streamed as usual, as is one over
    /// [`max_body_size`](crate::ClientBuilder::max_body_size).
    pub fn buffer_up_to(self, length: usize) -> Self {
        self.change_options(|options| options.buffer_up_to = Some(length))
    }

    /// Sends the request now, and calls `handler` exactly once with its outcome.
    ///
    /// The handler runs on the client's handler threads, where it may block or panic. If
    /// [`max_pending_handlers`](crate::ClientBuilder::max_pending_handlers) refuses the request, it
    /// runs on the calling thread before this returns. A shard, or a thread that is 8 handlers deep,
    /// queues it instead, unless 16,384 such handlers are waiting already.
    pub fn send_with(self, handler: impl FnOnce(Outcome) + Send + 'static) -> RequestHandle {
        RequestHandle::start(self.client, self.request, handler)
    }

    /// As [`send`](Self::send), but ready at the response's head. The body follows as it is read,
    /// and may have any size.
    ///
    /// ```no_run
    /// # async fn run(client: ringfetch::Client) -> ringfetch::Result<()> {
    /// let mut response = client.get("http://localhost/large").stream().await?;
    /// while let Some(piece) = response.chunk().await? {
    ///     println!("{} bytes", piece.len());
    /// }
    /// # Ok(())
    /// # }
    /// ```
    ///
    /// # Cancel safety
    ///
    /// As for [`send`](Self::send). Dropping the response cancels the rest of its body.
    ///
    /// # Errors
    ///
    /// If no head arrives.
    pub async fn stream(self) -> Result<StreamingResponse> {
        Call::new(self.client).stream(self.request?).await
    }

    /// As [`stream`](Self::stream), blocking the calling thread until the head has arrived.
    ///
    /// # Errors
    ///
    /// As for `stream`; and on a shard, which must not block.
    pub fn stream_blocking(self) -> Result<StreamingResponse> {
        self.block("stream_blocking", Self::stream)
    }

    fn block<T, F: Future<Output = Result<T>>>(self, what: &str, send: fn(Self) -> F) -> Result<T> {
        let checked = self.try_change(|_| check_not_on_a_shard(what));
        let request = Ok(checked.request?);
        block_on(what, send(Self::new(checked.client, request)))?
    }

    /// For the options that an exchange has no field for, so that other requests carry nothing.
    fn change_options(self, change: impl FnOnce(&mut RequestOptions)) -> Self {
        self.change(|exchange| change(exchange.context.get_or_insert_default()))
    }

    #[inline]
    fn change(self, change: impl FnOnce(&mut Exchange)) -> Self {
        self.try_change(|exchange| {
            change(exchange);
            Ok(())
        })
    }

    #[inline]
    pub(crate) fn try_change(mut self, change: impl FnOnce(&mut Exchange) -> Result<()>) -> Self {
        if let Ok(Request(exchange)) = &mut self.request
            && let Err(error) = change(exchange)
        {
            self.request = Err(exchange.blame(error));
        }
        self
    }
}

/// Quotes the name up to any colon: a whole header line may have been given, with its secret.
fn invalid_name(name: &[u8]) -> Error {
    let shown =
        name.split_inclusive(|&byte| byte == b':').next().unwrap_or_default().escape_ascii();
    let message = format!(
        "invalid header name \"{shown}\": only letters, digits and !#$%&'*+-.^_`|~ are allowed"
    );
    Error::new(ErrorKind::Request, message)
}

impl fmt::Debug for RequestBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("RequestBuilder").field(&self.request).finish()
    }
}
