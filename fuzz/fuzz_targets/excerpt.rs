//! Any bytes as the body of a response that failed a check.
#![no_main]

use ringfetch_bench::fuzzing::create_excerpt;

/// It has characters that mutations of the input are unlikely to combine.
const SECRET: &str = "ʬʭʮʯ";

libfuzzer_sys::fuzz_target!(|body: &[u8]| {
    let excerpt = create_excerpt(body).unwrap_or_default();
    assert!(excerpt.chars().count() <= 201 && !excerpt.contains(char::is_control), "{excerpt}");
    if !String::from_utf8_lossy(body).contains(SECRET) {
        let with_secret = [body, format!(" \"password\":\"{SECRET}\"").as_bytes()].concat();
        assert!(!create_excerpt(&with_secret).unwrap().contains(SECRET));
    }
});
