//! A connection with a virtual clock, whose events are compared as text.

use std::sync::LazyLock;
use std::time::Duration;

use http::{HeaderMap, Method};
use ringfetch_http2::{
    Config, Connection, ConnectionError, ErrorCode, Event, RequestHead, StreamError, StreamKey,
};
use ringfetch_tests::origin::http2::frame::{Frame, encode_frames, parse_frames};

pub(crate) const NO_EVENTS: [&str; 0] = [];

pub(crate) fn create_head(method: &Method) -> RequestHead<'_> {
    static NO_HEADERS: LazyLock<HeaderMap> = LazyLock::new(HeaderMap::new);
    RequestHead {
        method,
        scheme: "https",
        authority: "example.com",
        target: "/",
        headers: &NO_HEADERS,
        defaults: &[],
        content_length: None,
    }
}

pub(crate) fn create_map(fields: &[(&str, &str)]) -> HeaderMap {
    fields
        .iter()
        .map(|(name, value)| (name.parse().unwrap(), value.as_bytes().try_into().unwrap()))
        .collect()
}

/// Tokens count from 1 in steps of 2, so they equal the stream identifiers unless one is skipped.
pub(crate) struct Client {
    pub(crate) connection: Connection,
    pub(crate) now: Duration,
    pub(crate) last_head: Vec<u8>,
    pub(crate) last_trailers: Option<Box<HeaderMap>>,
    pub(crate) last_error: Option<StreamError>,
    pub(crate) body: Vec<u8>,
    next_token: usize,
}

impl Client {
    /// The server has sent nothing yet.
    pub(crate) fn start(config: Config) -> Self {
        let mut connection = Connection::new(config);
        connection.take_output(&mut Vec::new());
        Self {
            connection,
            now: Duration::from_secs(1000),
            last_head: Vec::new(),
            last_trailers: None,
            last_error: None,
            body: Vec::new(),
            next_token: 1,
        }
    }

    pub(crate) fn connect_with(config: Config, settings: &[(u16, u32)]) -> Self {
        let mut client = Self::start(config);
        client.receive(&[Frame::settings(settings), Frame::settings_ack()]);
        assert_eq!(client.take_frames(), [Frame::settings_ack()]);
        client
    }

    pub(crate) fn connect() -> Self {
        Self::connect_with(Config::default(), &[])
    }

    /// Leaves the request in the output buffer.
    pub(crate) fn queue(&mut self, head: &RequestHead<'_>, end_stream: bool) -> StreamKey {
        self.next_token += 2;
        self.connection.open_stream(self.next_token - 2, head, end_stream, self.now).unwrap()
    }

    /// Discards all output.
    pub(crate) fn open(&mut self, method: &Method, end_stream: bool) -> StreamKey {
        let key = self.queue(&create_head(method), end_stream);
        self.take_frames();
        key
    }

    pub(crate) fn open_get(&mut self) -> StreamKey {
        self.open(&Method::GET, true)
    }

    pub(crate) fn open_upload(&mut self) -> StreamKey {
        self.open(&Method::POST, false)
    }

    pub(crate) fn cancel(&mut self, key: StreamKey) -> bool {
        self.connection.reset_stream(key, self.now)
    }

    pub(crate) fn take_frames(&mut self) -> Vec<Frame> {
        let mut output = Vec::new();
        self.connection.take_output(&mut output);
        parse_frames(&output)
    }

    pub(crate) fn receive_bytes(
        &mut self,
        mut input: &[u8],
    ) -> Result<Vec<String>, ConnectionError> {
        let mut events = Vec::new();
        loop {
            let (consumed, event) = self.connection.handle_input(input, self.now)?;
            let Some(event) = event else {
                assert_eq!(consumed, input.len());
                self.connection.assert_consistent();
                return Ok(events);
            };
            events.push(match &event {
                Event::StreamFailed { token, error } if error.is_unprocessed() => {
                    format!("Unprocessed({token})")
                }
                Event::StreamFailed { token, error } => {
                    format!("Failed({token}, {})", error.code())
                }
                _ => format!("{event:?}"),
            });
            match event {
                Event::Head { raw, .. } => self.last_head = raw.into(),
                Event::Data { data, .. } => {
                    assert!(input.as_ptr_range().contains(&data.as_ptr()), "DATA was copied");
                    self.body.extend(data);
                }
                Event::End { trailers, .. } => self.last_trailers = trailers,
                Event::StreamFailed { error, .. } => self.last_error = Some(error),
                _ => {}
            }
            input = &input[consumed..];
        }
    }

    #[track_caller]
    pub(crate) fn receive(&mut self, frames: &[Frame]) -> Vec<String> {
        self.receive_bytes(&encode_frames(frames)).unwrap()
    }

    /// `frames` must fail stream 1 with `code`, and leave the connection usable.
    #[track_caller]
    pub(crate) fn assert_stream_error(&mut self, frames: &[Frame], code: ErrorCode, message: &str) {
        assert_eq!(self.receive(frames).last(), Some(&format!("Failed(1, {code})")), "{message}");
        let error = self.last_error.take().unwrap();
        assert!(error.to_string().contains(message) && !error.is_remote(), "{error}");
        assert_eq!(self.connection.get_stream_count(), 0);
        assert!(!self.connection.is_draining());
    }

    #[track_caller]
    pub(crate) fn assert_connection_error(
        &mut self,
        frames: &[Frame],
        code: ErrorCode,
        message: &str,
    ) {
        let error = self.receive_bytes(&encode_frames(frames)).expect_err(message);
        assert!(error.to_string().contains(message), "{error}");
        assert!(!error.is_ping_timeout() && !error.is_invalid_preface(), "{error}");
        assert_eq!(self.take_frames().last(), Some(&Frame::go_away(0, code)), "{error}");
        assert_eq!(self.receive_bytes(&[]), Err(error));
        assert!(self.connection.is_draining() && !self.connection.has_output());
    }
}
