//! The bodies and headers that the origin and the clients agree on.

use serde::{Deserialize, Serialize};

use super::workload::{Feature, Workload};

/// One element of a JSON document.
#[derive(Serialize, Deserialize)]
pub struct Record {
    id: u64,
    name: String,
    score: u32,
    active: bool,
}

/// A document that serializes to about `bytes` bytes.
pub fn records(bytes: usize) -> Vec<Record> {
    let record = |id: u64| {
        let scrambled = id.wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let name = format!("item-{:08x}", scrambled >> 32);
        Record { id, name, score: (scrambled % 100_000) as u32, active: id.is_multiple_of(3) }
    };
    (0..bytes.div_ceil(64) as u64).map(record).collect()
}

/// A body of `bytes` bytes that compresses as an API's answers do; for JSON, a whole document.
pub fn body(workload: &Workload, bytes: usize) -> Vec<u8> {
    let text = serde_json::to_vec(&records(bytes)).expect("records have only plain fields");
    match workload.feature {
        Feature::Json => text,
        _ => text.into_iter().cycle().take(bytes).collect(),
    }
}

pub fn upload(workload: &Workload) -> Vec<u8> {
    body(workload, if workload.feature == Feature::Json { workload.body } else { workload.upload })
}

pub fn filler_header(index: usize) -> (String, String) {
    (format!("x-field-{index}"), format!("value-{index:016}"))
}

/// The name and value of each cookie in the client's store.
pub fn list_cookies(workload: &Workload) -> Vec<String> {
    (0..workload.stored_cookies).map(|index| format!("cookie{index}={index:032}")).collect()
}

/// The value of a `Set-Cookie` header for one of [`list_cookies`].
pub fn build_set_cookie(cookie: &str) -> String {
    format!("{cookie}; Path=/; Max-Age=3600; HttpOnly; SameSite=Lax")
}
