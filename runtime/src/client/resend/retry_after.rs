//! The `Retry-After` header (RFC 9110, section 10.2.3).

use std::num::IntErrorKind;
use std::time::{Duration, SystemTime};

use http::HeaderMap;
use http::header::{DATE, RETRY_AFTER};

/// How long the response asks to wait, or `None` if the header is missing or invalid.
pub(crate) fn parse_retry_after(headers: &HeaderMap, now: SystemTime) -> Option<Duration> {
    let get_text = |name| headers.get(name)?.to_str().ok();
    let get_date = |name| httpdate::parse_http_date(get_text(name)?).ok();
    match get_text(RETRY_AFTER)?.parse() {
        Ok(seconds) => Some(Duration::from_secs(seconds)),
        Err(error) if *error.kind() == IntErrorKind::PosOverflow => Some(Duration::MAX),
        // Relative to the server's own `Date`, so that clock skew does not change the wait.
        Err(_) => Some(
            get_date(RETRY_AFTER)?
                .duration_since(get_date(DATE).unwrap_or(now))
                .unwrap_or_default(),
        ),
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;

    #[test]
    fn seconds_and_dates_give_a_wait() {
        let now = httpdate::parse_http_date("Tue, 01 Jan 2030 00:00:00 GMT").unwrap();
        let seconds = |count| Some(Duration::from_secs(count));
        for (value, date, expected) in [
            ("7", "", seconds(7)),
            ("99999999999999999999999", "", Some(Duration::MAX)),
            ("Tue, 01 Jan 2030 00:00:09 GMT", "", seconds(9)),
            ("Tuesday, 01-Jan-30 00:00:09 GMT", "", seconds(9)),
            ("Tue Jan  1 00:00:09 2030", "", seconds(9)),
            ("Tue, 01 Jan 2030 05:00:09 GMT", "Tue, 01 Jan 2030 05:00:07 GMT", seconds(2)),
            ("Mon, 31 Dec 2029 23:59:59 GMT", "", seconds(0)),
            ("-1", "", None),
            ("soon", "", None),
        ] {
            let fields = [(RETRY_AFTER, value), (DATE, date)];
            let headers = fields.into_iter().map(|(name, text)| (name, text.parse().unwrap()));
            assert_eq!(parse_retry_after(&headers.collect(), now), expected, "{value}");
        }
    }
}
