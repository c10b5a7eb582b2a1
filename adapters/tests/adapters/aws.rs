use std::time::Duration;

use aws_sdk_s3::config::retry::RetryConfig;
use aws_sdk_s3::config::timeout::TimeoutConfig;
use aws_sdk_s3::config::{BehaviorVersion, Builder, Config, Credentials, Region};
use aws_sdk_s3::error::{ConnectorError, SdkError};
use aws_sdk_s3::operation::get_object::GetObjectError;
use aws_sdk_s3::operation::get_object::GetObjectOutput;
use aws_sdk_s3::primitives::{ByteStream, SdkBody};
use futures_lite::{StreamExt, stream};
use http_body::Frame;
use http_body_util::StreamBody;
use ringfetch::{Bytes, Client};
use ringfetch_adapters::AwsHttpClient;
use ringfetch_tests::{Conn, Port, Seaweed, Server};

use crate::support::*;

pub(crate) fn configure_sdk(client: &Client, endpoint: String) -> Builder {
    let retries = RetryConfig::standard().with_initial_backoff(Duration::from_millis(1));
    Config::builder()
        .behavior_version(BehaviorVersion::latest())
        .endpoint_url(endpoint)
        .force_path_style(true)
        .region(Region::new("us-east-1"))
        .credentials_provider(Credentials::new(
            Seaweed::ACCESS_KEY,
            Seaweed::SECRET_KEY,
            None,
            None,
            "test",
        ))
        .retry_config(retries.with_max_attempts(3))
        .http_client(AwsHttpClient::new(client))
}

async fn get_object(config: Builder) -> Result<GetObjectOutput, Box<SdkError<GetObjectError>>> {
    let s3 = aws_sdk_s3::Client::from_conf(config.build());
    Ok(s3.get_object().bucket("bucket").key("a/../b c").send().await?)
}

fn configure_for(server: &Server) -> Builder {
    configure_sdk(&create_client(), server.url(""))
}

#[tokio::test]
async fn an_encoded_object_arrives_as_stored_and_its_key_is_not_normalized() {
    let server = Server::replying(ENCODED_RESPONSE);
    let object = get_object(configure_for(&server)).await.unwrap();
    assert_eq!(object.content_encoding(), Some("gzip"));
    assert_eq!(object.body.collect().await.unwrap().into_bytes(), "stored");
    assert!(server.targets()[0].starts_with("/bucket/a/../b%20c?"), "{:?}", server.targets());
    assert_sent_no_client_headers(&server);
}

#[tokio::test]
async fn a_redirect_reaches_the_sdk() {
    let server = Server::replying(REDIRECT);
    let error = get_object(configure_for(&server)).await.unwrap_err();
    assert_eq!(error.raw_response().unwrap().status().as_u16(), 307);
    assert_eq!(server.requests().len(), 1);
}

#[tokio::test]
async fn a_download_is_streamed() {
    let server = Server::start(respond_in_two_parts);
    let mut body = get_object(configure_for(&server)).await.unwrap().body;
    assert_eq!(body.next().await.unwrap().unwrap(), "first");
    server.gate().open();
    assert_eq!(body.collect().await.unwrap().into_bytes(), "second");
}

#[tokio::test]
async fn an_upload_is_streamed() {
    // The body's second part exists only once the server has received the first.
    let (sender, receiver) = tokio::sync::oneshot::channel();
    let sender = std::sync::Mutex::new(Some(sender));
    let server = Server::start(move |conn| {
        let (head, mut body) = (conn.read_head().unwrap(), [0; 11]);
        assert_eq!(head.header("content-length"), Some("11"));
        std::io::Read::read_exact(conn, &mut body[..5]).unwrap();
        sender.lock().unwrap().take().unwrap().send("second").unwrap();
        std::io::Read::read_exact(conn, &mut body[5..]).unwrap();
        assert_eq!(&body, b"firstsecond");
        conn.respond("");
    });
    let parts = stream::once(Ok("first")).chain(stream::once_future(receiver));
    let frames = parts.map(|part| part.map(|text| Frame::data(Bytes::from(text))));
    let body = ByteStream::new(SdkBody::from_body_1_x(StreamBody::new(frames)));
    let checksums = aws_sdk_s3::config::RequestChecksumCalculation::WhenRequired;
    let config = configure_for(&server).request_checksum_calculation(checksums);
    let request = aws_sdk_s3::Client::from_conf(config.build()).put_object().bucket("bucket");
    request.key("a").content_length(11).body(body).send().await.unwrap();
    assert_eq!(server.requests().len(), 1);
}

#[tokio::test]
async fn the_sdk_retries_a_timeout_and_a_close() {
    for stays_open in [true, false] {
        let server = start_server_that_fails_once(stays_open);
        let timeouts = TimeoutConfig::builder().read_timeout(SHORT_TIMEOUT).build();
        get_object(configure_for(&server).timeout_config(timeouts)).await.unwrap();
        let request = server.requests().pop().unwrap();
        assert!(!request.header("amz-sdk-request").unwrap().contains("attempt=1"));
    }
}

#[tokio::test]
async fn each_failure_has_its_kind_and_is_attempted_as_configured() {
    let (refusing, unreachable) = (Port::reserve(), Port::reserve().drop_packets());
    let silent = Server::start(Conn::wait_for_close);
    let is_io: fn(&ConnectorError) -> bool = ConnectorError::is_io;
    let cases = [
        (refusing.url(""), TimeoutConfig::builder(), is_io),
        (
            unreachable.url(""),
            TimeoutConfig::builder().connect_timeout(SHORT_TIMEOUT),
            ConnectorError::is_timeout,
        ),
        (
            silent.url(""),
            TimeoutConfig::builder().read_timeout(SHORT_TIMEOUT),
            ConnectorError::is_timeout,
        ),
    ];
    for (endpoint, timeouts, is_expected) in cases {
        let client = create_client();
        let config = configure_sdk(&client, endpoint).timeout_config(timeouts.build());
        let error = get_object(config).await.unwrap_err();
        let SdkError::DispatchFailure(failure) = &*error else { panic!("{error:?}") };
        assert!(is_expected(failure.as_connector_error().unwrap()), "{error:?}");
        assert_eq!(client.stats().counters.failed, 3);
    }
}
