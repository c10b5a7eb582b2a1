//! Both S3 clients against SeaweedFS, which checks each request's signature.

use aws_sdk_s3::error::ProvideErrorMetadata;
use aws_sdk_s3::primitives::ByteStream;
use futures_lite::StreamExt;
use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt, PutPayload, WriteMultipart};
use ringfetch::Bytes;
use ringfetch_tests::{Seaweed, payload};

use crate::aws::configure_sdk;
use crate::object_store::configure_store;
use crate::support::create_client;

/// S3's least size of a part.
const PART_SIZE: usize = 5 << 20;

#[tokio::test]
async fn each_client_reads_what_the_other_has_written() {
    let Some(server) = Seaweed::start() else { return };
    let client = create_client();
    let s3 = aws_sdk_s3::Client::from_conf(configure_sdk(&client, server.url()).build());
    let store = configure_store(&client, server.url()).build().unwrap();
    s3.create_bucket().bucket("bucket").send().await.unwrap();
    let content = Bytes::from(payload(PART_SIZE + 1000));

    let buffers = PutPayload::from_iter([content.slice(..10), content.slice(10..2000)]);
    store.put(&Path::parse("two buffers+é").unwrap(), buffers).await.unwrap();
    store.put(&"empty".into(), PutPayload::new()).await.unwrap();
    let upload = store.put_multipart(&"parts".into()).await.unwrap();
    let mut writer = WriteMultipart::new_with_chunk_size(upload, PART_SIZE);
    writer.put(content.clone());
    writer.finish().await.unwrap();
    for (key, length) in [("two buffers+é", 2000), ("empty", 0), ("parts", content.len())] {
        let object = s3.get_object().bucket("bucket").key(key).send().await.unwrap();
        assert!(object.body.collect().await.unwrap().into_bytes() == content[..length], "{key}");
    }

    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, &content).unwrap();
    let from_file = ByteStream::from_path(&file).await.unwrap();
    for (key, body) in [("file", from_file), ("memory", content.clone().into())] {
        s3.put_object().bucket("bucket").key(key).body(body).send().await.unwrap();
        let path = key.into();
        assert!(store.get(&path).await.unwrap().bytes().await.unwrap() == content, "{key}");
        assert_eq!(store.get_range(&path, 100..200).await.unwrap(), content[100..200]);
        assert_eq!(store.head(&path).await.unwrap().size, content.len() as u64);
    }

    store.delete(&"parts".into()).await.unwrap();
    let keys = store.list(None).map(|object| object.unwrap().location.to_string());
    assert_eq!(keys.collect::<Vec<_>>().await, ["empty", "file", "memory", "two buffers+é"]);
    let missing = s3.get_object().bucket("bucket").key("parts").send().await.unwrap_err();
    assert_eq!(missing.code(), Some("NoSuchKey"));

    let wrong_secret = configure_store(&client, server.url()).with_secret_access_key("other");
    let error = wrong_secret.build().unwrap().get(&"file".into()).await.unwrap_err();
    assert!(matches!(error, object_store::Error::PermissionDenied { .. }), "{error}");
}
