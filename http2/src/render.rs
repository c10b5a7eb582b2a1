//! A request's head as text, for diagnostics.

use crate::error::RequestError;
use crate::hpack::Field;
use crate::request::{FieldSink, RequestHead, Section, ValidHead};

/// The fields that are sent for `head`, in the syntax of HTTP/1.1 and with `:authority` as `host`.
pub fn render_request_head(
    head: &RequestHead<'_>,
    end_stream: bool,
) -> Result<Vec<u8>, RequestError> {
    let mut sink = TextSink(format!("{} {} HTTP/2\r\n", head.method, head.target).into());
    ValidHead::new(head, end_stream, usize::MAX).map_err(RequestError)?.write_fields(&mut sink);
    sink.0.extend_from_slice(b"\r\n");
    Ok(sink.0)
}

struct TextSink(Vec<u8>);

impl FieldSink for TextSink {
    fn push(&mut self, field: Field<'_>) {
        let (name, value) = field.get_name_and_value();
        let name = if name == b":authority" { b"host" } else { name };
        if !name.starts_with(b":") {
            self.0.extend([name, b": ", value, b"\r\n"].concat());
        }
    }
}
