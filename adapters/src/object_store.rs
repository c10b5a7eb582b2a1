//! The HTTP traits of `object_store`.

use std::time::Duration;

use async_trait::async_trait;
use http::uri::Scheme;
use http_body_util::BodyExt;
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpResponse,
    HttpResponseBody, HttpService,
};
use object_store::{ClientConfigKey, ClientOptions};
use ringfetch::redirect::Policy;
use ringfetch::{Client, Error, ErrorKind};

use crate::exchange::{prepare_request, take_buffers};

type BoxError = Box<dyn std::error::Error + Send + Sync>;

const USER_AGENT: &str = concat!("object_store ringfetch-adapters/", env!("CARGO_PKG_VERSION"));

/// An object or a range up to this size arrives as one chunk, which `object_store` need not copy.
const MAX_BUFFERED_LENGTH: usize = 4 << 20;

/// Options of the connections, which the store shares with the client's other users, each with the
/// setting that replaces it. Ignoring one could send a request somewhere that it must not go.
const CONNECTION_OPTIONS: [(ClientConfigKey, &str); 5] = [
    (ClientConfigKey::ProxyUrl, "ClientBuilder::proxy"),
    (ClientConfigKey::ProxyCaCertificate, "ClientBuilder::proxy_tls"),
    (ClientConfigKey::AllowInvalidCertificates, "Tls::danger_accept_invalid_certs"),
    (ClientConfigKey::NoSystemCertificates, "Tls::system_roots"),
    (ClientConfigKey::Http2Only, "ClientBuilder::http2_prior_knowledge"),
];

/// Sends an object store's requests through a [`Client`].
///
/// The store's [`ClientOptions`] give the timeouts, the user agent, the default headers and
/// `allow_http`. Proxies, TLS, DNS, the HTTP version and the pool's limits are the client's. Building
/// a store fails if its options name a proxy or a resolver, change how certificates are checked, or
/// require HTTP/2.
///
/// ```no_run
/// use object_store::aws::AmazonS3Builder;
/// use ringfetch_adapters::ObjectStoreConnector;
///
/// let client = ringfetch::Client::new()?;
/// let store = AmazonS3Builder::from_env()
///     .with_bucket_name("reports")
///     .with_http_connector(ObjectStoreConnector::new(&client))
///     .build()?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
pub struct ObjectStoreConnector {
    client: Client,
    follows_redirects: bool,
}

impl ObjectStoreConnector {
    /// A connector that shares the shards, connections and limits of `client`.
    pub fn new(client: &Client) -> Self {
        Self { client: client.clone(), follows_redirects: false }
    }

    /// Whether redirects are followed, for a gateway that sends downloads to a CDN. Off by default,
    /// and a redirect is then the store's error. One to `http://` also needs `allow_http`.
    #[must_use]
    pub fn follow_redirects(self, follows_redirects: bool) -> Self {
        Self { follows_redirects, ..self }
    }

    fn create_service(&self, options: &ClientOptions) -> Result<Service, BoxError> {
        let refuse = |option: &str, setting: &str| {
            Err(format!("the option {option} is not supported: use ringfetch's {setting}").into())
        };
        for (key, setting) in CONNECTION_OPTIONS {
            if options.get_config_value(&key).is_some_and(|value| parse_flag(&value) != Some(false))
            {
                return refuse(key.as_ref(), setting);
            }
        }
        if options.dns_resolver().is_some() {
            return refuse("dns_resolver", "ClientBuilder::resolver");
        }

        let allow_http = options.get_config_value(&ClientConfigKey::AllowHttp).unwrap_or_default();
        let allows_http = parse_flag(&allow_http)
            .ok_or_else(|| format!("allow_http must be true or false, not {allow_http:?}"))?;
        let user_agent = options.get_config_value(&ClientConfigKey::UserAgent);
        let mut builder = (self.client.derive().transparent())
            .user_agent(user_agent.as_deref().unwrap_or(USER_AGENT))
            .default_headers(options.get_default_headers().cloned().unwrap_or_default())
            .timeout(get_timeout(options, ClientConfigKey::Timeout)?)
            .connect_timeout(get_timeout(options, ClientConfigKey::ConnectTimeout)?)
            .read_timeout(get_timeout(options, ClientConfigKey::ReadTimeout)?);
        if self.follows_redirects {
            builder = builder.redirect(Policy::custom(move |attempt| {
                match allows_http || attempt.url().scheme() == "https" {
                    true => Policy::default().redirect(attempt),
                    false => attempt.error("it leads to http://, and allow_http is false"),
                }
            }));
        }
        Ok(Service { client: builder.build()?, allows_http })
    }
}

impl HttpConnector for ObjectStoreConnector {
    fn connect(&self, options: &ClientOptions) -> object_store::Result<HttpClient> {
        (self.create_service(options).map(HttpClient::new))
            .map_err(|source| object_store::Error::Generic { store: "HTTP client", source })
    }
}

#[derive(Debug)]
struct Service {
    client: Client,
    allows_http: bool,
}

#[async_trait]
impl HttpService for Service {
    async fn call(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        if !self.allows_http && request.uri().scheme() != Some(&Scheme::HTTPS) {
            let message = "the URL's scheme is not https, and allow_http is false";
            return Err(HttpError::new_boxed(HttpErrorKind::InvalidRequest, message.into()));
        }
        let (head, body) = request.into_parts();
        let request = http::Request::from_parts(head, take_buffers(body).await?);
        let request = prepare_request(&self.client, request).map_err(convert_error)?;
        let request = request.buffer_up_to(MAX_BUFFERED_LENGTH);
        let response = http::Response::from(request.stream().await.map_err(convert_error)?);
        Ok(response.map(|body| HttpResponseBody::new(body.map_err(convert_error))))
    }
}

/// `object_store` always retries `Connect`, and retries `Timeout` and `Interrupted` if the request
/// is idempotent.
fn convert_error(error: Error) -> HttpError {
    let kind = match error.kind() {
        ErrorKind::Request | ErrorKind::Config => HttpErrorKind::InvalidRequest,
        ErrorKind::Shutdown | ErrorKind::Cancelled | ErrorKind::Redirect => HttpErrorKind::Unknown,
        _ if !error.may_have_been_sent() => HttpErrorKind::Connect,
        _ if error.is_timeout() => HttpErrorKind::Timeout,
        _ => HttpErrorKind::Interrupted,
    };
    HttpError::new(kind, error)
}

/// A timeout that is not set is disabled.
fn get_timeout(options: &ClientOptions, key: ClientConfigKey) -> Result<Duration, BoxError> {
    let Some(value) = options.get_config_value(&key) else { return Ok(Duration::MAX) };
    humantime::parse_duration(&value)
        .map_err(|cause| format!("invalid {} {value:?}: {cause}", key.as_ref()).into())
}

/// `object_store` gives an option as it was written, and keeps its own parser private.
fn parse_flag(value: &str) -> Option<bool> {
    match value.to_ascii_lowercase().as_str() {
        "1" | "true" | "on" | "yes" | "y" => Some(true),
        "0" | "false" | "off" | "no" | "n" => Some(false),
        _ => None,
    }
}
