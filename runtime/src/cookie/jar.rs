//! The default cookie store.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::fmt;
use std::sync::{Arc, PoisonError, RwLock};
use std::time::SystemTime;

use bytes::Bytes;
use http::HeaderValue;
use url::Url;

use super::stored::{is_secure_origin, list_domains};
use super::{CookieStore, StoredCookie};

const MAX_DOMAIN_COOKIES: usize = 180;
const MAX_COOKIES: usize = 32_768;
/// A full jar drops this many at once, so that the search for them is rare.
const EVICTION_COUNT: usize = MAX_COOKIES / 8;

/// An in-memory [`CookieStore`] that follows RFC 6265 and the public suffix list.
///
/// It holds up to 180 cookies for a domain and 32,768 in all. Past either limit it drops expired
/// cookies, and then those that were set longest ago. It ignores a cookie whose name and value
/// exceed 4,096 bytes, or whose path exceeds 1,024.
#[derive(Default)]
pub struct Jar(RwLock<CookieTable>);

impl Jar {
    /// Stores `cookie`, the value of a `Set-Cookie` header, as if `url` had sent it. One that is
    /// invalid, or that `url` may not set, is ignored.
    pub fn add_cookie_str(&self, cookie: &str, url: &Url) {
        self.add_cookie(cookie.as_bytes(), url);
    }

    /// The cookies that have not expired, oldest first.
    pub fn list_cookies(&self) -> Vec<StoredCookie> {
        let table = self.0.read().unwrap_or_else(PoisonError::into_inner);
        let domains: Vec<_> = table.domains.values().cloned().collect();
        drop(table);
        let now = SystemTime::now();
        let mut entries: Vec<_> = domains.iter().flat_map(|entries| entries.iter()).collect();
        entries.sort_unstable_by_key(|entry| entry.created);
        let cookies = entries.into_iter().map(|entry| &entry.cookie);
        cookies.filter(|cookie| !cookie.is_expired(now)).cloned().collect()
    }

    /// Removes every cookie.
    pub fn clear(&self) {
        let mut table = self.0.write().unwrap_or_else(PoisonError::into_inner);
        let removed = std::mem::take(&mut *table);
        // The lock is released first, since freeing a full jar takes milliseconds.
        drop((table, removed));
    }

    fn add_cookie(&self, set_cookie: &[u8], url: &Url) {
        let now = SystemTime::now();
        let Some(cookie) = StoredCookie::parse(set_cookie, url) else { return };
        let mut table = self.0.write().unwrap_or_else(PoisonError::into_inner);
        if is_secure_origin(url) || !table.has_secure_cookie(&cookie, url, now) {
            table.insert(cookie, now);
        }
    }
}

impl CookieStore for Jar {
    fn set_cookies(&self, cookie_headers: &mut dyn Iterator<Item = &HeaderValue>, url: &Url) {
        cookie_headers.for_each(|value| self.add_cookie(value.as_bytes(), url));
    }

    fn cookies(&self, url: &Url) -> Option<HeaderValue> {
        let table = self.0.read().unwrap_or_else(PoisonError::into_inner);
        let is_secure = is_secure_origin(url);
        let mut entries: Vec<_> = table
            .find_for_host(url, SystemTime::now())
            .filter(|Entry { cookie, .. }| {
                (is_secure || !cookie.is_secure) && cookie.matches_path(url)
            })
            .collect();
        entries.sort_unstable_by_key(|entry| (Reverse(entry.cookie.path.len()), entry.created));
        let length = entries.iter().map(|e| e.cookie.name.len() + e.cookie.value.len() + 3);
        let mut header = Vec::with_capacity(length.sum::<usize>().checked_sub(2)?);
        for Entry { cookie, .. } in entries {
            if !header.is_empty() {
                header.extend_from_slice(b"; ");
            }
            header.extend_from_slice(&cookie.name);
            header.push(b'=');
            header.extend_from_slice(&cookie.value);
        }
        HeaderValue::from_maybe_shared(Bytes::from(header)).ok()
    }
}

impl fmt::Debug for Jar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Jar").finish_non_exhaustive()
    }
}

/// Indexed by domain, so that a request costs the same however many sites the jar has seen. The table
/// of `cookie_store` scans every domain for each request, and has no limit.
#[derive(Default)]
struct CookieTable {
    /// Copy-on-write, so that `list_cookies` sorts and copies without the lock, which a shard-local
    /// task may need.
    domains: HashMap<String, Arc<Vec<Entry>>>,
    cookie_count: usize,
    insertion_count: u64,
}

/// `created` and `updated` are values of `insertion_count`.
#[derive(Clone)]
struct Entry {
    cookie: StoredCookie,
    created: u64,
    updated: u64,
}

impl CookieTable {
    /// The unexpired cookies whose domain matches the host of `url`.
    fn find_for_host(&self, url: &Url, now: SystemTime) -> impl Iterator<Item = &Entry> {
        list_domains(url).enumerate().flat_map(move |(depth, domain)| {
            self.domains.get(domain).into_iter().flat_map(|entries| entries.iter()).filter(
                move |Entry { cookie, .. }| {
                    (depth == 0 || cookie.includes_subdomains) && !cookie.is_expired(now)
                },
            )
        })
    }

    /// Whether `new` would replace or shadow a `Secure` cookie of the host of `url`.
    fn has_secure_cookie(&self, new: &StoredCookie, url: &Url, now: SystemTime) -> bool {
        let mut scope = url.clone();
        scope.set_path(&new.path);
        self.find_for_host(url, now).any(|Entry { cookie, .. }| {
            cookie.is_secure && cookie.name == new.name && cookie.matches_path(&scope)
        })
    }

    /// An expired `cookie` only removes the one that it replaces.
    fn insert(&mut self, cookie: StoredCookie, now: SystemTime) {
        self.insertion_count += 1;
        let updated = self.insertion_count;
        let (domain, mut shared_entries) = self
            .domains
            .remove_entry(&cookie.domain)
            .unwrap_or_else(|| (cookie.domain.clone(), Arc::default()));
        let entries = Arc::make_mut(&mut shared_entries);
        self.cookie_count -= entries.len();
        entries.retain(|entry| !entry.cookie.is_expired(now));
        let old = entries.extract_if(.., |entry| entry.cookie.has_same_key(&cookie)).next();
        if !cookie.is_expired(now) {
            entries.push(Entry {
                cookie,
                created: old.map_or(updated, |old| old.created),
                updated,
            });
        }
        // The entries are in the order of `updated`.
        entries.drain(..entries.len().saturating_sub(MAX_DOMAIN_COOKIES));
        self.cookie_count += entries.len();
        if !entries.is_empty() {
            self.domains.insert(domain, shared_entries);
        }
        if self.cookie_count > MAX_COOKIES {
            self.evict_cookies(now);
        }
    }

    fn evict_cookies(&mut self, now: SystemTime) {
        let get_rank = |entry: &Entry| (!entry.cookie.is_expired(now), entry.updated);
        let entries = self.domains.values().flat_map(|entries| entries.iter());
        let mut ranks: Vec<_> = entries.map(get_rank).collect();
        let lowest_kept = *ranks.select_nth_unstable(EVICTION_COUNT).1;
        self.domains.retain(|_, entries| {
            Arc::make_mut(entries).retain(|entry| get_rank(entry) >= lowest_kept);
            !entries.is_empty()
        });
        self.cookie_count -= EVICTION_COUNT;
    }
}
