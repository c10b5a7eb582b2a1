//! What only HTTP/2 has. The origin panics if the client violates the protocol, a window or a limit.

mod flow_control;
mod liveness;
mod messages;
mod negotiation;
mod pooling;
mod request_version;
mod resends;

use ringfetch::{CloseReason, Version};
use ringfetch_tests::Http2Conn;
use ringfetch_tests::origin::Response as Reply;
use ringfetch_tests::origin::http2::Event;
use ringfetch_tests::origin::http2::frame::*;

use crate::support::bodies::*;
use crate::support::*;

fn http2_builder() -> ClientBuilder {
    builder().http2_prior_knowledge()
}

/// A server whose first connection runs `script` and then closes. Later ones answer as usual.
fn script_first_connection(
    settings: &'static [(u16, u32)],
    script: impl Fn(&mut Http2Conn<'_>) + Send + Sync + 'static,
) -> Server {
    Server::start(move |conn| match conn.index() {
        0 => script(&mut Http2Conn::accept(conn, settings)),
        _ => Http2Conn::accept(conn, &[]).serve(),
    })
}

/// Starts requests in order, each after the server has read the head of the one before.
fn start_in_order(
    client: &Caller,
    server: &Server,
    requests: impl IntoIterator<Item = ringfetch::RequestBuilder>,
) -> Vec<Pending> {
    let start = |request| {
        let count = server.requests().len();
        let pending = client.start(request);
        wait_until(|| server.requests().len() > count, true);
        pending
    };
    requests.into_iter().map(start).collect()
}

/// How many requests each connection has carried, in the order of their dials.
fn count_requests_by_connection(server: &Server) -> Vec<usize> {
    let mut counts = vec![0; server.accepted()];
    server.requests().iter().for_each(|request| counts[request.connection] += 1);
    counts
}

/// Returns the stream id and the code of the client's next RST_STREAM.
fn read_reset(conn: &mut Http2Conn<'_>) -> Option<(u32, u32)> {
    conn.read_until(|event| match event {
        Event::Reset { stream_id, code } => Some((stream_id, code)),
        _ => None,
    })
}

/// Waits until the client has handled every frame so far, and returns the events until then.
fn exchange_ping(conn: &mut Http2Conn<'_>) -> Vec<Event> {
    conn.send_frame(&Frame::ping());
    let events = std::iter::repeat_with(|| conn.read_event().expect("a PING acknowledgement"));
    events.take_while(|event| !matches!(event, Event::PingAck)).collect()
}
