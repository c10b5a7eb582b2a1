//! The HTTP trait of `opentelemetry-http`.

use std::time::Duration;

use async_trait::async_trait;
use http_body_util::{BodyExt, LengthLimitError, Limited};
use opentelemetry_http::{HttpClient, HttpError, ResponseBodyTooLarge};
use ringfetch::{Bytes, Client, Request};

/// The default of `OTEL_EXPORTER_OTLP_TIMEOUT`.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);
/// The limit of the clients in `opentelemetry-http`, which [`ResponseBodyTooLarge`] names.
const MAX_RESPONSE_SIZE: usize = 4 << 20;

/// Sends OpenTelemetry's exports through a [`Client`]. It needs no async runtime, so it works on
/// the threads of the SDK's batch processors.
///
/// ```no_run
/// use opentelemetry_otlp::{SpanExporter, WithHttpConfig};
/// use ringfetch_adapters::OpenTelemetryClient;
///
/// let client = ringfetch::Client::new()?;
/// let exporter = SpanExporter::builder()
///     .with_http()
///     .with_http_client(OpenTelemetryClient::new(&client))
///     .build()?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
pub struct OpenTelemetryClient {
    client: Client,
    timeout: Duration,
}

impl OpenTelemetryClient {
    /// An HTTP client that shares the shards, connections and limits of `client`.
    pub fn new(client: &Client) -> Self {
        let client = client.derive().transparent().build().expect("these settings are valid");
        Self { client, timeout: DEFAULT_TIMEOUT }
    }

    /// How long one attempt may take. The default is 10 s. An exporter does not pass its own
    /// timeout to the HTTP client that it is given.
    #[must_use]
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }
}

#[async_trait]
impl HttpClient for OpenTelemetryClient {
    async fn send_bytes(
        &self,
        request: http::Request<Bytes>,
    ) -> Result<http::Response<Bytes>, HttpError> {
        let request = self.client.prepared(Request::try_from(request)?).timeout(self.timeout);
        let (head, body) = http::Response::from(request.stream().await?).into_parts();
        match Limited::new(body, MAX_RESPONSE_SIZE).collect().await {
            Ok(body) => Ok(http::Response::from_parts(head, body.to_bytes())),
            // The exporter retries every other error.
            Err(error) if error.is::<LengthLimitError>() => Err(ResponseBodyTooLarge::new().into()),
            Err(error) => Err(error),
        }
    }
}
