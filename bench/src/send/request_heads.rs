//! A request's head as it is sent, for `-v` and `-w`.

use http::Version;
use ringfetch::{Client, Request, inspect};

use super::exit::Outcome;

/// The head in both versions, since ALPN chooses one only after the request is submitted.
#[derive(Default)]
pub(super) struct RequestHeads {
    http1: Vec<u8>,
    http2: Vec<u8>,
}

impl RequestHeads {
    pub(super) fn render(client: &Client, request: &Request) -> Outcome<Self> {
        let render = |version| inspect::render_request_head(client, request, version);
        Ok(Self { http1: render(Version::HTTP_11)?, http2: render(Version::HTTP_2)? })
    }

    /// While `version` is unknown, the request line has none.
    pub(super) fn get_head(&self, version: Option<Version>) -> Vec<u8> {
        match version {
            Some(Version::HTTP_2) => self.http2.clone(),
            Some(_) => self.http1.clone(),
            None => String::from_utf8_lossy(&self.http1).replacen(" HTTP/1.1", "", 1).into(),
        }
    }
}
