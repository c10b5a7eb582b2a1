//! The pool's keys. A key is a route, such as `https://example.com`. For requests whose version of
//! HTTP is not the route's, a suffix follows, as in `https://example.com HTTP/1.1`.

use super::HttpVersions;

const SUFFIXES: [(HttpVersions, &str); 3] = [
    (HttpVersions::Http1Only, " HTTP/1.1"),
    (HttpVersions::Http2Only, " HTTP/2"),
    (HttpVersions::Negotiated, ""),
];

pub(crate) fn build_pool_key(route: &str, versions: HttpVersions) -> String {
    let suffix = SUFFIXES.iter().find(|entry| entry.0 == versions).map_or("", |entry| entry.1);
    [route, suffix].concat()
}

/// Every key that `route` can have.
pub(crate) fn list_pool_keys(route: &str) -> impl Iterator<Item = String> {
    SUFFIXES.iter().map(move |(_, suffix)| [route, suffix].concat())
}

/// The route, and the versions of the suffix, which are `Negotiated` if there is none.
pub(super) fn split_pool_key(key: &str) -> (&str, HttpVersions) {
    let split = |&(versions, suffix)| Some((key.strip_suffix::<&str>(suffix)?, versions));
    SUFFIXES.iter().find_map(split).expect("the last suffix is empty")
}
