//! The origin's HTTP/1.1 codec. It shares no code with the client's, and panics on a malformed
//! request.

use bytes::{Buf, Bytes, BytesMut};
use httparse::Status::Complete;

use super::http2::Fields;
use super::{Framing, Request, RequestEvent, Response};

pub(crate) const MAX_HEADER_COUNT: usize = 128;

/// Names the part of a message that is malformed.
#[derive(Debug)]
pub(crate) struct InvalidMessage(pub(crate) &'static str);

/// An incremental request parser. Each variant names the input that it expects next.
#[derive(Clone, Copy, Default)]
pub(crate) enum RequestParser {
    #[default]
    Head,
    Body(BodyParser),
}

impl RequestParser {
    /// A parser for the body that follows `head`.
    pub(crate) fn for_body(head: &Request) -> Self {
        let parser = BodyParser::for_fields(&head.headers, BodyParser::Sized { remaining: 0 });
        Self::Body(parser.expect("content-length is a number"))
    }

    /// Removes the next event from the front of `input`, or returns `None` if it needs more bytes.
    pub(crate) fn parse_event(&mut self, input: &mut BytesMut) -> Option<RequestEvent> {
        let Self::Body(body) = self else {
            let head = parse_head(input)?;
            *self = Self::for_body(&head);
            return Some(RequestEvent::Head(head));
        };
        match body.parse_event(input) {
            Ok(Some(BodyEvent::Data(data))) => Some(RequestEvent::Data(data)),
            Ok(Some(BodyEvent::End(_))) => {
                *self = Self::Head;
                Some(RequestEvent::End)
            }
            Ok(None) => None,
            Err(InvalidMessage(part)) => panic!("the request has an invalid {part}"),
        }
    }
}

/// An incremental body parser. Each variant names the input that it expects next.
#[derive(Clone, Copy)]
pub(crate) enum BodyParser {
    Sized { remaining: usize },
    UntilClose,
    ChunkSize,
    ChunkData { remaining: usize },
    Trailers,
}

pub(crate) enum BodyEvent {
    Data(Bytes),
    /// Holds the trailers.
    End(Fields),
}

impl BodyParser {
    /// A parser for the framing that `fields` declare, or else `default`.
    pub(crate) fn for_fields(fields: &Fields, default: Self) -> Result<Self, InvalidMessage> {
        let find = |name| fields.iter().find(|field| field.0 == name);
        match (find("transfer-encoding"), find("content-length")) {
            (Some(_), _) => Ok(Self::ChunkSize),
            (None, Some((_, length))) => {
                let remaining = length.parse().map_err(|_| InvalidMessage("content-length"))?;
                Ok(Self::Sized { remaining })
            }
            (None, None) => Ok(default),
        }
    }

    /// Whether the declared length has been read.
    pub(crate) fn is_complete(self) -> bool {
        matches!(self, Self::Sized { remaining: 0 })
    }

    /// Removes the next event from the front of `input`, or returns `None` if it needs more bytes.
    pub(crate) fn parse_event(
        &mut self,
        input: &mut BytesMut,
    ) -> Result<Option<BodyEvent>, InvalidMessage> {
        let data = loop {
            match self {
                Self::Sized { remaining: 0 } => return Ok(Some(BodyEvent::End(Fields::new()))),
                Self::UntilClose => break input.split(),
                Self::ChunkSize => {
                    let parsed = httparse::parse_chunk_size(input);
                    let parsed = parsed.map_err(|_| InvalidMessage("chunk size"))?;
                    let Complete((line_length, size)) = parsed else { return Ok(None) };
                    input.advance(line_length);
                    let remaining = size as usize;
                    *self = if size == 0 { Self::Trailers } else { Self::ChunkData { remaining } };
                }
                Self::ChunkData { remaining: 0 } if input.len() < 2 => return Ok(None),
                Self::ChunkData { remaining: 0 } => match &input.split_to(2)[..] {
                    b"\r\n" => *self = Self::ChunkSize,
                    _ => return Err(InvalidMessage("chunk end")),
                },
                Self::Sized { remaining } | Self::ChunkData { remaining } => {
                    let length = input.len().min(*remaining);
                    *remaining -= length;
                    break input.split_to(length);
                }
                Self::Trailers => {
                    let mut fields = [httparse::EMPTY_HEADER; MAX_HEADER_COUNT];
                    let parsed = httparse::parse_headers(input, &mut fields);
                    let parsed = parsed.map_err(|_| InvalidMessage("trailer"))?;
                    let Complete((length, fields)) = parsed else { return Ok(None) };
                    let trailers = list_fields(fields);
                    input.advance(length);
                    return Ok(Some(BodyEvent::End(trailers)));
                }
            }
        };
        Ok((!data.is_empty()).then(|| BodyEvent::Data(data.freeze())))
    }
}

/// The fields, with names in lower case.
pub(crate) fn list_fields(headers: &[httparse::Header<'_>]) -> Fields {
    let convert = |field: &httparse::Header<'_>| {
        (field.name.to_ascii_lowercase(), String::from_utf8_lossy(field.value).into())
    };
    headers.iter().map(convert).collect()
}

/// Whether `input` holds the empty line that ends a head.
pub(crate) fn contains_head_end(input: &[u8]) -> bool {
    input.array_windows().any(|window| window == b"\r\n\r\n")
}

fn parse_head(input: &mut BytesMut) -> Option<Request> {
    let mut fields = [httparse::EMPTY_HEADER; MAX_HEADER_COUNT];
    let mut parsed = httparse::Request::new(&mut fields);
    let Complete(length) = parsed.parse(input).expect("a valid request head") else { return None };
    let head = Request {
        connection: 0,
        method: parsed.method?.to_owned(),
        target: parsed.path?.to_owned(),
        headers: list_fields(parsed.headers),
        body: Vec::new(),
    };
    input.advance(length);
    Some(head)
}

/// The bytes of `response` on HTTP/1.1.
pub fn encode_response(response: &Response) -> Vec<u8> {
    let Response { status, reason, headers, body, framing, .. } = response;
    let mut output = Vec::with_capacity(body.len() + 256);
    push_line(&mut output, format!("HTTP/1.1 {status} {reason}"));
    headers.iter().for_each(|(name, value)| push_line(&mut output, format!("{name}: {value}")));
    if response.announces_close {
        push_line(&mut output, "Connection: close");
    }
    match framing {
        Framing::Length => push_line(&mut output, format!("Content-Length: {}", body.len())),
        Framing::Chunked { .. } => push_line(&mut output, "Transfer-Encoding: chunked"),
        Framing::Undeclared => {}
    }
    push_line(&mut output, "");
    match framing {
        _ if response.omits_body => {}
        Framing::Length | Framing::Undeclared => output.extend_from_slice(body),
        Framing::Chunked { chunk_lengths, trailers } => {
            let mut rest = &body[..];
            for &length in chunk_lengths {
                push_line(&mut output, format!("{length:x}"));
                push_line(&mut output, rest.split_off(..length).expect("a chunk within the body"));
            }
            assert!(rest.is_empty(), "chunk_lengths leaves out {} bytes", rest.len());
            push_line(&mut output, "0");
            for (name, value) in trailers {
                push_line(&mut output, format!("{name}: {value}"));
            }
            push_line(&mut output, "");
        }
    }
    output
}

fn push_line(output: &mut Vec<u8>, line: impl AsRef<[u8]>) {
    output.extend_from_slice(line.as_ref());
    output.extend_from_slice(b"\r\n");
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Parses `input` in pieces of `piece_length`, and renders the events as text.
    fn parse_in_pieces(input: &str, piece_length: usize) -> String {
        let (mut parser, mut buffer) = (RequestParser::default(), BytesMut::new());
        let mut rendered = String::new();
        for piece in input.as_bytes().chunks(piece_length) {
            buffer.extend_from_slice(piece);
            while let Some(event) = parser.parse_event(&mut buffer) {
                match event {
                    RequestEvent::Head(head) => rendered += &format!("[{} ", head.target),
                    RequestEvent::Data(data) => rendered += str::from_utf8(&data).unwrap(),
                    RequestEvent::End => rendered += "]",
                }
            }
        }
        rendered
    }

    #[test]
    fn requests_parse_the_same_however_they_are_split() {
        let input = "GET /a HTTP/1.1\r\n\r\nPUT /b HTTP/1.1\r\nContent-Length: 3\r\n\r\nabc\
            POST /c HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nde\r\n1\r\nf\r\n0\r\n\r\n\
            POST /d HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n1\r\ng\r\n0\r\n";
        for piece_length in 1..=input.len() {
            assert_eq!(parse_in_pieces(input, piece_length), "[/a ][/b abc][/c def][/d g");
        }
    }

    #[test]
    #[should_panic = "invalid chunk end"]
    fn a_chunk_that_exceeds_its_size_panics() {
        parse_in_pieces("PUT / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n1\r\nab\r\n", 1);
    }
}
