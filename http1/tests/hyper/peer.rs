//! hyper's client on bytes in memory, polled by hand.

use std::cell::Cell;
use std::error::Error;
use std::io;
use std::pin::{Pin, pin};
use std::task::{Context, Poll, Waker};

use http::{HeaderMap, Request};
use hyper::body::Body;
use hyper::client::conn::http1::{SendRequest, handshake};
use hyper::rt::{Read, ReadBufCursor, Write};

use crate::generate::Message;
use crate::{Outcome, Seen};

/// More turns than any generated response needs: hyper passes on one chunk in each.
const TURNS: usize = 40;

/// Answers once it has been asked, and closes only if the response has not ended by then.
pub(crate) fn decode(message: &Message) -> Outcome {
    let context = &mut Context::from_waker(Waker::noop());
    let closed = Cell::new(false);
    let server = Server { unread: &message.wire, asked: false, closed: &closed };
    let Poll::Ready(Ok((mut sender, connection))) = pin!(handshake(server)).poll(context) else {
        panic!("HTTP/1 has no handshake to wait for");
    };
    let mut connection = Some(Box::pin(connection));
    let mut turn = |context: &mut Context| {
        connection.take_if(|connection| connection.as_mut().poll(context).is_ready());
    };
    let outcome = {
        let mut exchange = pin!(exchange(&mut sender, message));
        let outcome = (0..2 * TURNS).find_map(|number| {
            closed.set(number >= TURNS);
            turn(context);
            match exchange.as_mut().poll(context) {
                Poll::Ready(outcome) => Some(outcome),
                Poll::Pending => None,
            }
        });
        outcome.expect("hyper ends a response at the close")
    };
    turn(context);
    let seen = outcome.map_err(|error| match error.source() {
        Some(cause) => format!("{error}: {cause}"),
        None => error.to_string(),
    })?;
    Ok(Seen { reusable: sender.is_ready(), ..seen })
}

async fn exchange(sender: &mut SendRequest<String>, message: &Message) -> hyper::Result<Seen> {
    let request = Request::builder().method(&message.method).body(String::new()).unwrap();
    let (head, mut frames) = sender.send_request(request).await?.into_parts();
    let (mut body, mut trailers) = (Vec::new(), HeaderMap::new());
    while let Some(frame) = std::future::poll_fn(|cx| Pin::new(&mut frames).poll_frame(cx)).await {
        match frame?.into_data() {
            Ok(data) => body.extend(data),
            Err(frame) => trailers = frame.into_trailers().unwrap(),
        }
    }
    let (status, version, headers) = (head.status.as_u16(), head.version, head.headers);
    Ok(Seen { status, version, headers, body, trailers, reusable: false })
}

struct Server<'a> {
    unread: &'a [u8],
    asked: bool,
    closed: &'a Cell<bool>,
}

impl Read for Server<'_> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        _: &mut Context<'_>,
        mut buffer: ReadBufCursor<'_>,
    ) -> Poll<io::Result<()>> {
        if !self.asked || self.unread.is_empty() && !self.closed.get() {
            return Poll::Pending;
        }
        let length = self.unread.len().min(buffer.remaining());
        buffer.put_slice(self.unread.split_off(..length).unwrap());
        Poll::Ready(Ok(()))
    }
}

impl Write for Server<'_> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        _: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.asked = true;
        Poll::Ready(Ok(bytes.len()))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}
