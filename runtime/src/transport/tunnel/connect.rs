//! The `CONNECT` exchange that opens a tunnel through an HTTP proxy.

use http::{HeaderMap, Method};
use ringfetch_http1::{BodyFraming, Decoder, Event, RequestHead};
use url::Url;

use crate::transport::Proxy;
use crate::transport::routing::get_port;
use crate::{Error, ErrorKind, Result};

pub(in crate::transport) struct ConnectExchange {
    pub(super) output: Vec<u8>,
    decoder: Decoder,
}

impl ConnectExchange {
    pub(super) fn new(proxy: &Proxy, destination: &Url) -> Result<Self> {
        let host = destination.host_str().unwrap_or_default();
        let authority = &format!("{host}:{}", get_port(destination));
        let head = RequestHead {
            method: &Method::CONNECT,
            target: authority,
            authority,
            headers: &HeaderMap::new(),
            defaults: &proxy.merge_headers(&[]),
            framing: BodyFraming::None,
        };
        let mut output = Vec::new();
        head.encode(&mut output).map_err(|cause| {
            Error::new(ErrorKind::Request, "invalid CONNECT request").with_source(cause)
        })?;
        Ok(Self { output, decoder: Decoder::new(&Method::CONNECT) })
    }

    pub(super) fn handle_input(&mut self, mut input: &[u8]) -> Result<Option<Vec<u8>>> {
        loop {
            let decoded = self.decoder.decode(input).map_err(|cause| {
                Error::new(ErrorKind::Proxy, "invalid reply from the proxy").with_source(cause)
            })?;
            match decoded {
                (_, Event::NeedMore) => return Ok(None),
                (_, Event::Head(head)) if !head.status.is_success() => {
                    let message = format!("the proxy refused the tunnel with {}", head.status);
                    let mut error = Error::new(ErrorKind::Proxy, message);
                    error.0.status = Some(head.status);
                    return Err(error);
                }
                (used, Event::End(_)) => return Ok(Some(input[used..].to_vec())),
                (used, _) => input = &input[used..],
            }
        }
    }
}
