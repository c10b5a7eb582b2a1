//! A sample JSON API with five endpoints, for `docs/walkthrough.md`. One endpoint is slow, and one
//! returns errors with status 200.

use std::time::Duration;

use http::{Method, StatusCode};
use serde_json::{Value, json};

/// The lookup of every order whose id is a multiple of this fails.
const FAILING_ORDER_DIVISOR: u64 = 7;

/// Returns the delay, the status and the body of the response.
pub(super) fn route_request(method: &Method, path: &str) -> (Duration, StatusCode, Value) {
    let segments: Vec<_> = path.split('/').skip(1).collect();
    let id = segments.get(1).and_then(|id| id.parse::<u64>().ok());
    let create_success = |data: Value| json!({ "status": "ok", "data": data });
    let create_error = |message: &str| json!({ "status": "error", "message": message });
    let (delay_ms, status, body) = match (method.as_str(), &segments[..], id) {
        ("GET", ["products"], _) => (2, StatusCode::OK, create_success(json!([1, 2, 3]))),
        ("GET", ["products", _], Some(id)) => {
            (1, StatusCode::OK, create_success(json!({ "id": id })))
        }
        ("GET", ["search"], _) => (40, StatusCode::OK, create_success(json!([2, 3]))),
        ("POST", ["cart"], _) => (4, StatusCode::CREATED, create_success(json!({ "items": 1 }))),
        ("GET", ["orders", _], Some(id)) if id.is_multiple_of(FAILING_ORDER_DIVISOR) => {
            (1, StatusCode::OK, create_error("inventory lookup failed"))
        }
        ("GET", ["orders", _], Some(id)) => {
            (3, StatusCode::OK, create_success(json!({ "id": id })))
        }
        _ => (0, StatusCode::NOT_FOUND, create_error("no such endpoint")),
    };
    (Duration::from_millis(delay_ms).mul_f64(1.0 + fastrand::f64().powi(4)), status, body)
}
