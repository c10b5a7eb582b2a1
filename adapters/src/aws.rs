//! The HTTP traits of `aws-smithy-runtime-api`.

use std::time::Duration;

use aws_smithy_runtime_api::client::connector_metadata::ConnectorMetadata;
use aws_smithy_runtime_api::client::http::{
    HttpClient, HttpConnector, HttpConnectorFuture, HttpConnectorSettings, SharedHttpConnector,
};
use aws_smithy_runtime_api::client::orchestrator::{HttpRequest, HttpResponse};
use aws_smithy_runtime_api::client::result::ConnectorError;
use aws_smithy_runtime_api::client::runtime_components::RuntimeComponents;
use aws_smithy_types::body::SdkBody;
use aws_smithy_types::retry::ErrorKind as RetryKind;
use ringfetch::{Body, Client, Error, ErrorKind};

use crate::exchange::{prepare_request, take_buffers};

/// Sends the requests of the AWS SDK, or of any other Smithy client, through a [`Client`].
///
/// The timeouts are those of the SDK's `TimeoutConfig`. Its `read_timeout` limits each silence of the
/// server. Without a `connect_timeout`, the client's applies.
///
/// ```no_run
/// use aws_sdk_s3::config::{BehaviorVersion, Config};
/// use ringfetch_adapters::AwsHttpClient;
///
/// let client = ringfetch::Client::new()?;
/// // aws-config's loader has the same method.
/// let config = Config::builder().http_client(AwsHttpClient::new(&client));
/// let s3 = aws_sdk_s3::Client::from_conf(config.behavior_version(BehaviorVersion::latest()).build());
/// # Ok::<(), ringfetch::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct AwsHttpClient {
    client: Client,
}

impl AwsHttpClient {
    /// An HTTP client that shares the shards, connections and limits of `client`.
    pub fn new(client: &Client) -> Self {
        // A Lambda invocation or a long poll may outlast the default `timeout`.
        let builder = client.derive().transparent().timeout(Duration::MAX);
        Self { client: builder.build().expect("these settings are valid") }
    }
}

impl HttpClient for AwsHttpClient {
    fn http_connector(
        &self,
        settings: &HttpConnectorSettings,
        _: &RuntimeComponents,
    ) -> SharedHttpConnector {
        SharedHttpConnector::new(Connector {
            client: self.client.clone(),
            settings: settings.clone(),
        })
    }

    fn connector_metadata(&self) -> Option<ConnectorMetadata> {
        Some(ConnectorMetadata::new("ringfetch", Some(env!("CARGO_PKG_VERSION").into())))
    }
}

#[derive(Clone, Debug)]
struct Connector {
    client: Client,
    settings: HttpConnectorSettings,
}

impl Connector {
    async fn send(self, request: HttpRequest) -> Result<HttpResponse, ConnectorError> {
        let request =
            request.try_into_http1x().map_err(|cause| ConnectorError::user(cause.into()))?;
        let (head, body) = request.into_parts();
        let body = match body.bytes() {
            Some(_) => take_buffers(body).await.map_err(ConnectorError::user)?,
            None => Body::wrap(body),
        };
        let request = http::Request::from_parts(head, body);
        let mut request = prepare_request(&self.client, request).map_err(convert_error)?;
        if let Some(timeout) = self.settings.connect_timeout() {
            request = request.connect_timeout(timeout);
        }
        if let Some(timeout) = self.settings.read_timeout() {
            request = request.read_timeout(timeout);
        }
        let response = http::Response::from(request.stream().await.map_err(convert_error)?);
        HttpResponse::try_from(response.map(SdkBody::from_body_1_x))
            .map_err(|cause| ConnectorError::other(cause.into(), None))
    }
}

impl HttpConnector for Connector {
    fn call(&self, request: HttpRequest) -> HttpConnectorFuture {
        HttpConnectorFuture::new(self.clone().send(request))
    }
}

/// The SDK retries `timeout`, `io`, and `other` with a retry kind.
fn convert_error(error: Error) -> ConnectorError {
    let is_connect = error.is_connect();
    let converted = match error.kind() {
        _ if error.is_timeout() => ConnectorError::timeout(error.into()),
        ErrorKind::Request | ErrorKind::Config | ErrorKind::Body => {
            ConnectorError::user(error.into())
        }
        ErrorKind::Shutdown | ErrorKind::Cancelled => ConnectorError::other(error.into(), None),
        // The client's own queue is full, which calls for the longer backoff.
        ErrorKind::Rejected | ErrorKind::Overloaded => {
            ConnectorError::other(error.into(), Some(RetryKind::ThrottlingError))
        }
        _ => ConnectorError::io(error.into()),
    };
    if is_connect { converted.never_connected() } else { converted }
}
