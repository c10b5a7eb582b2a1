//! Against a real nginx.

use std::collections::HashSet;

use ringfetch_tests::Nginx;

use crate::support::*;

/// More than the socket buffers hold.
const LARGE: usize = 8 << 20;

#[apply(e2e)]
fn files_from_nginx_arrive_intact_over_one_connection() {
    let Some(nginx) = Nginx::start("") else { return };
    let files = [("empty", payload(0)), ("small", payload(1_000)), ("large", payload(LARGE))];
    for (name, content) in &files {
        nginx.put(name, content);
    }
    Way::each(&Way::ALL, |way| {
        let client = way.client(builder());
        for origin in [nginx.http(""), nginx.https("")] {
            let mut connections = HashSet::new();
            for (name, content) in &files {
                for (folder, field) in [("", "content-length"), ("/chunked", "transfer-encoding")] {
                    let url = format!("{origin}{folder}/{name}");
                    let response = client.fetch(&url).unwrap();
                    assert_eq!(response.status(), 200, "{url}");
                    // nginx knows the length of an empty file even behind a filter.
                    assert!(content.is_empty() || response.headers().contains_key(field), "{url}");
                    assert!(response.body() == content, "{url} differs");
                    connections.insert(response.headers()["x-connection"].clone());
                }
            }
            let head = client.send(client.head(format!("{origin}/large"))).unwrap();
            assert_eq!((head.body_len(), &head.headers()["content-length"]), (0, &LARGE.into()));
            let missing = client.fetch(format!("{origin}/missing")).unwrap();
            assert_eq!(missing.status(), 404);
            connections.insert(missing.headers()["x-connection"].clone());
            assert_eq!(connections.len(), 1);
        }
    });
}
