//! One connection's bytes: requests in and responses out, through TLS if it has any.

use std::collections::VecDeque;
use std::io::{BufRead, Write};
use std::mem::MaybeUninit;

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use rustls::ServerConnection;

use super::http2;
use super::script::Script;

/// Small enough to stay in the cache between encrypting and sending.
const ENCRYPT_AT_ONCE: usize = 112 * 1024;

pub struct Session {
    tls: Option<Box<ServerConnection>>,
    protocol: Protocol,
    output: VecDeque<Bytes>,
}

impl Session {
    pub fn new(mut tls: Option<Box<ServerConnection>>, is_http2: bool) -> Session {
        if let Some(tls) = &mut tls {
            tls.set_buffer_limit(None);
        }
        let protocol = if is_http2 {
            Protocol::Http2(Box::new(http2::Connection::new()))
        } else {
            Protocol::Http1(RequestReader::default())
        };
        Session { tls, protocol, output: VecDeque::new() }
    }

    /// Takes bytes from the socket. Once an HTTP/1.1 request is whole, returns its response's index.
    pub fn receive(&mut self, mut bytes: &[u8], script: &Script) -> Result<Option<usize>> {
        let Some(tls) = &mut self.tls else { return self.protocol.read(bytes, script) };
        let mut response = None;
        while !bytes.is_empty() && tls.read_tls(&mut bytes)? > 0 {
            let mut available = tls.process_new_packets()?.plaintext_bytes_to_read();
            while available > 0 {
                let mut plaintext = tls.reader();
                let text = plaintext.fill_buf()?;
                response = response.or(self.protocol.read(text, script)?);
                let length = text.len();
                plaintext.consume(length);
                available -= length;
            }
        }
        Ok(response)
    }

    pub fn write(&mut self, packet: Bytes) {
        self.output.push_back(packet);
    }

    /// Queues HTTP/2's next frames once the last are sent. Returns how many responses they end.
    pub fn queue_http2_frames(&mut self, script: &Script) -> u64 {
        let Protocol::Http2(connection) = &mut self.protocol else { return 0 };
        if self.output.is_empty() {
            self.output.extend(connection.poll_output(&script.http2_response));
        }
        connection.take_completed_count()
    }

    /// The next bytes for the socket. If `is_closing`, TLS says so after the last of them.
    pub fn take_output(&mut self, is_closing: bool) -> Result<Option<Bytes>> {
        let Some(tls) = &mut self.tls else { return Ok(self.output.pop_front()) };
        let mut records = Vec::new();
        if let Some(mut text) = self.output.pop_front() {
            if text.len() > ENCRYPT_AT_ONCE {
                self.output.push_front(text.split_off(ENCRYPT_AT_ONCE));
            }
            records.reserve(text.len() + 1024);
            tls.writer().write_all(&text)?;
            if is_closing && self.output.is_empty() {
                tls.send_close_notify();
            }
        }
        while tls.wants_write() {
            tls.write_tls(&mut records)?;
        }
        Ok((!records.is_empty()).then(|| records.into()))
    }
}

enum Protocol {
    Http1(RequestReader),
    Http2(Box<http2::Connection>),
}

impl Protocol {
    fn read(&mut self, bytes: &[u8], script: &Script) -> Result<Option<usize>> {
        match self {
            Protocol::Http1(reader) => reader.read(bytes, script),
            Protocol::Http2(connection) => {
                connection.handle_input(bytes, &script.http2_response).map(|()| None)
            }
        }
    }
}

#[derive(Default)]
struct RequestReader {
    partial_head: Vec<u8>,
    /// After the head: the response chosen, and the bytes of body still to come.
    body: Option<(usize, usize)>,
}

impl RequestReader {
    fn read(&mut self, bytes: &[u8], script: &Script) -> Result<Option<usize>> {
        let (response, awaited, arrived) = match self.body.take() {
            Some((response, awaited)) => (response, awaited, bytes.len()),
            None => match self.read_head(bytes, script)? {
                Some(head) => head,
                None => return Ok(None),
            },
        };
        ensure!(arrived <= awaited, "bytes after the end of a request");
        if arrived < awaited {
            self.body = Some((response, awaited - arrived));
        }
        Ok((arrived == awaited).then_some(response))
    }

    /// Once the head is whole, returns its response, its body's length and the count of bytes after it.
    fn read_head(
        &mut self,
        bytes: &[u8],
        script: &Script,
    ) -> Result<Option<(usize, usize, usize)>> {
        let mut joined = std::mem::take(&mut self.partial_head);
        let text = if joined.is_empty() {
            bytes
        } else {
            joined.extend_from_slice(bytes);
            &joined
        };
        let mut headers = [MaybeUninit::uninit(); 80];
        let mut request = httparse::Request::new(&mut []);
        let httparse::Status::Complete(length) =
            request.parse_with_uninit_headers(text, &mut headers)?
        else {
            self.partial_head = text.to_vec();
            return Ok(None);
        };
        let (response, body_length) =
            script.choose(&request).context("a request that is not the workload's")?;
        Ok(Some((response, body_length, text.len() - length)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::workload::Workload;

    fn script() -> Script {
        Script::new(Workload { upload: 4, ..Workload::PLAIN }).unwrap()
    }

    #[test]
    fn a_request_is_answered_at_its_last_byte_wherever_it_is_split() {
        let request = b"POST /0 HTTP/1.1\r\nContent-Length: 4\r\n\r\nbody";
        let (script, mut session) = (script(), Session::new(None, false));
        for split in 1..request.len() {
            assert_eq!(session.receive(&request[..split], &script).unwrap(), None);
            assert_eq!(session.receive(&request[split..], &script).unwrap(), Some(0));
        }
    }

    #[test]
    fn a_request_with_less_than_the_workload_is_refused() {
        let request = b"POST /0 HTTP/1.1\r\nContent-Length: 2\r\n\r\nbo";
        assert!(Session::new(None, false).receive(request, &script()).is_err());
    }
}
