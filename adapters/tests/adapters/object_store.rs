use std::time::Duration;

use futures_lite::StreamExt;
use object_store::aws::{AmazonS3, AmazonS3Builder};
use object_store::client::{HttpConnector, HttpErrorKind, HttpRequestBody};
use object_store::{
    BackoffConfig, ClientConfigKey, ClientOptions, ObjectStore, ObjectStoreExt, PutMode,
    RetryConfig,
};
use ringfetch::{Client, HeaderMap};
use ringfetch_adapters::ObjectStoreConnector;
use ringfetch_tests::{Conn, Port, Seaweed, Server, TEST_TIMEOUT};

use crate::support::*;

fn allow_http() -> ClientOptions {
    ClientOptions::new().with_allow_http(true)
}

pub(crate) fn configure_store(client: &Client, endpoint: String) -> AmazonS3Builder {
    let backoff = BackoffConfig { init_backoff: Duration::from_millis(1), ..Default::default() };
    AmazonS3Builder::new()
        .with_endpoint(endpoint)
        .with_region("us-east-1")
        .with_bucket_name("bucket")
        .with_access_key_id(Seaweed::ACCESS_KEY)
        .with_secret_access_key(Seaweed::SECRET_KEY)
        .with_client_options(allow_http())
        .with_retry(RetryConfig { backoff, max_retries: 2, retry_timeout: TEST_TIMEOUT })
        .with_http_connector(ObjectStoreConnector::new(client))
}

fn create_store(server: &Server, options: ClientOptions) -> AmazonS3 {
    configure_store(&create_client(), server.url("")).with_client_options(options).build().unwrap()
}

#[tokio::test]
async fn an_encoded_object_arrives_as_stored_and_the_options_give_the_headers() {
    let server = Server::replying(ENCODED_RESPONSE);
    let headers = HeaderMap::from_iter([("x-tenant".parse().unwrap(), 3.into())]);
    let options =
        allow_http().with_default_headers(headers).with_user_agent("etl/1".parse().unwrap());
    let object = create_store(&server, options).get(&"a".into()).await.unwrap();
    assert_eq!(object.bytes().await.unwrap(), "stored");
    assert_sent_no_client_headers(&server);
    let request = &server.requests()[0];
    assert_eq!(
        [request.header("x-tenant"), request.header("user-agent")],
        [Some("3"), Some("etl/1")]
    );
}

#[tokio::test]
async fn a_download_over_4_mib_is_streamed() {
    const REST_LENGTH: usize = 4 << 20;
    let server = Server::start(|conn| {
        conn.read_request();
        conn.send(format!("HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\nfirst", 5 + REST_LENGTH));
        conn.wait_at_gate();
        conn.send(vec![0; REST_LENGTH]);
    });
    let object = create_store(&server, allow_http()).get(&"a".into()).await.unwrap();
    let mut chunks = object.into_stream();
    assert_eq!(chunks.next().await.unwrap().unwrap(), "first");
    server.gate().open();
    let rest: Vec<_> = chunks.map(Result::unwrap).collect().await;
    assert_eq!(rest.concat().len(), REST_LENGTH);
}

#[tokio::test]
async fn a_download_of_4_mib_is_one_chunk() {
    let server = Server::start(|conn| {
        conn.read_request();
        conn.respond(vec![0; 4 << 20]);
    });
    let object = create_store(&server, allow_http()).get(&"a".into()).await.unwrap();
    let lengths: Vec<_> = object.into_stream().map(|chunk| chunk.unwrap().len()).collect().await;
    assert_eq!(lengths, [4 << 20]);
}

#[tokio::test]
async fn the_timeout_covers_a_download_that_stalls() {
    let server = Server::start(respond_in_two_parts);
    let store = create_store(&server, allow_http().with_timeout(SHORT_TIMEOUT));
    let download = async { store.get(&"a".into()).await?.bytes().await };
    let error = download.await.unwrap_err();
    assert!(error.to_string().contains("timeout = 300ms"), "{error}");
}

#[tokio::test]
async fn a_redirect_is_followed_only_on_request() {
    let server = Server::start(|conn| {
        while let Some(request) = conn.read_request() {
            conn.send(if request.target == "/moved" { ENCODED_RESPONSE } else { REDIRECT });
        }
    });
    let client = create_client();
    let builder = configure_store(&client, server.url(""));
    let error = builder.clone().build().unwrap().get(&"a".into()).await.unwrap_err();
    assert!(error.to_string().contains("307"), "{error}");

    let connector = ObjectStoreConnector::new(&client).follow_redirects(true);
    builder.with_http_connector(connector).build().unwrap().get(&"a".into()).await.unwrap();
    assert_eq!(server.targets(), ["/bucket/a", "/bucket/a", "/moved"]);
}

#[tokio::test]
async fn plain_http_needs_allow_http_also_after_a_redirect() {
    let plain = Server::standard();
    let error = create_store(&plain, ClientOptions::new()).get(&"a".into()).await.unwrap_err();
    assert!(error.to_string().contains("allow_http"), "{error}");

    let redirect = REDIRECT.replace("/moved", &plain.url("/"));
    let secure = Port::reserve().tls().serve(move |conn| {
        conn.read_request();
        conn.send(&redirect);
    });
    let root = ringfetch_tests::authority().root_pem();
    let tls = ringfetch::Tls::new().add_root_pem(root.as_bytes()).unwrap();
    let client = create_builder().tls(tls).build().unwrap();
    let builder = configure_store(&client, secure.url(""))
        .with_client_options(ClientOptions::new())
        .with_http_connector(ObjectStoreConnector::new(&client).follow_redirects(true));
    let error = builder.build().unwrap().get(&"a".into()).await.unwrap_err();
    assert!(error.to_string().contains("allow_http"), "{error}");
    assert_eq!([secure.accepted(), plain.accepted()], [1, 0]);
}

#[tokio::test]
async fn a_timeout_or_a_close_is_retried_unless_the_put_is_conditional() {
    for stays_open in [true, false] {
        for (mode, is_retried) in [(PutMode::Overwrite, true), (PutMode::Create, false)] {
            let server = start_server_that_fails_once(stays_open);
            let timeout = if stays_open { SHORT_TIMEOUT } else { TEST_TIMEOUT };
            let store = create_store(&server, allow_http().with_read_timeout(timeout));
            let result = store.put_opts(&"a".into(), "data".into(), mode.into()).await;
            assert_eq!(result.is_ok(), is_retried, "{result:?}");
        }
    }
}

#[tokio::test]
async fn a_conditional_put_is_not_resent_when_a_reused_connection_closes() {
    let server = Server::start(|conn| {
        conn.serve_one();
        conn.read_request();
    });
    let store = create_store(&server, allow_http());
    store.get(&"a".into()).await.unwrap().bytes().await.unwrap();
    store.put_opts(&"b".into(), "data".into(), PutMode::Create.into()).await.unwrap_err();
    assert_eq!(server.targets(), ["/bucket/a", "/bucket/b"]);
}

#[tokio::test]
async fn each_failure_has_the_kind_that_decides_its_retry() {
    let (refusing, unreachable) = (Port::reserve(), Port::reserve().drop_packets());
    let (silent, closing) =
        (Server::start(Conn::wait_for_close), start_server_that_fails_once(false));
    let connector = ObjectStoreConnector::new(&create_client());
    for (url, options, expected) in [
        (refusing.url("/"), allow_http(), HttpErrorKind::Connect),
        (
            unreachable.url("/"),
            allow_http().with_connect_timeout(SHORT_TIMEOUT),
            HttpErrorKind::Connect,
        ),
        (silent.url("/"), allow_http().with_read_timeout(SHORT_TIMEOUT), HttpErrorKind::Timeout),
        (closing.url("/"), allow_http(), HttpErrorKind::Interrupted),
        ("/relative".to_owned(), allow_http(), HttpErrorKind::InvalidRequest),
    ] {
        let request = http::Request::get(url).body(HttpRequestBody::empty()).unwrap();
        let error = connector.connect(&options).unwrap().execute(request).await.unwrap_err();
        assert_eq!(error.kind(), expected, "{error}");
    }
}

#[test]
fn an_option_that_cannot_be_applied_is_named() {
    let connector = ObjectStoreConnector::new(&create_client());
    for (key, value) in [
        (ClientConfigKey::ProxyUrl, "http://proxy.test"),
        (ClientConfigKey::NoSystemCertificates, "Yes"),
        (ClientConfigKey::AllowHttp, "maybe"),
        (ClientConfigKey::ConnectTimeout, "soon"),
    ] {
        let error = connector.connect(&ClientOptions::new().with_config(key, value)).unwrap_err();
        assert!(error.to_string().contains(key.as_ref()), "{error}");
    }
}
