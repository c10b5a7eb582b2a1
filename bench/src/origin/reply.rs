//! The reply that a request asks for in its query string.

use std::convert::Infallible;
use std::pin::Pin;
use std::task::{self, Poll};
use std::time::{Duration, Instant};

use anyhow::{Context, Error, Result, ensure};
use bytes::Bytes;
use bytesize::ByteSize;
use http::header::{CONTENT_LENGTH, CONTENT_TYPE, HeaderValue};
use http::{Method, Request, Response, StatusCode, Version};
use http_body_util::{BodyExt, Either, Full};
use hyper::body::{Body, Frame, Incoming, SizeHint};
use rustix::time::{Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

use crate::units::parse_duration;

const LINE: &[u8; 32] = b"abcdefghijklmnopqrstuvwxyz01234\n";
const MAX_PIECE: usize = 64 * 1024;
/// Long enough that a piece can start anywhere within a line.
static LINES: [[u8; LINE.len()]; MAX_PIECE / LINE.len() + 1] = [*LINE; _];

type Reply = Response<Either<Filler, Full<Bytes>>>;

/// What decides the replies.
#[derive(Clone, Copy)]
pub(crate) enum Application {
    QueryString,
    Shop,
}

pub(super) async fn to(
    request: Request<Incoming>,
    application: Application,
) -> Result<Reply, hyper::Error> {
    let (head, mut upload) = request.into_parts();
    while upload.frame().await.transpose()?.is_some() {}
    let mut reply = match application {
        Application::QueryString => build_reply(head.uri.query().unwrap_or_default()).await,
        Application::Shop => build_shop_reply(&head.method, head.uri.path()).await,
    };
    if head.version == Version::HTTP_2 {
        remove_forbidden_body(&mut reply, &head.method);
    }
    Ok(reply)
}

async fn build_reply(query: &str) -> Reply {
    let order = match Order::parse(query) {
        Ok(order) => order,
        Err(error) => return refusal(StatusCode::BAD_REQUEST, &error),
    };
    if let Err(error) = wait(order.delay).await {
        return refusal(StatusCode::INTERNAL_SERVER_ERROR, &error.context("cannot set a timer"));
    }
    plain_text(order.status, Either::Left(order.body))
}

async fn build_shop_reply(method: &Method, path: &str) -> Reply {
    let (delay, status, body) = super::shop::route_request(method, path);
    tokio::time::sleep(delay).await;
    let mut reply = plain_text(status, Either::Right(body.to_string().into()));
    reply.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    reply
}

/// hyper omits the body of a 204, a 304 or a response to HEAD only on HTTP/1.1.
fn remove_forbidden_body(reply: &mut Reply, method: &Method) {
    let has_content = !matches!(reply.status(), StatusCode::NO_CONTENT | StatusCode::NOT_MODIFIED);
    if has_content && method != Method::HEAD {
        return;
    }
    let body = std::mem::replace(reply.body_mut(), Either::Right(Full::default()));
    if let Some(length) = body.size_hint().exact().filter(|_| has_content) {
        reply.headers_mut().insert(CONTENT_LENGTH, length.into());
    }
}

struct Order {
    delay: Duration,
    status: StatusCode,
    body: Filler,
}

impl Order {
    fn parse(query: &str) -> Result<Self> {
        let body = Filler { size: 128, sent: 0, chunk: None };
        let mut order = Self { delay: Duration::ZERO, status: StatusCode::OK, body };
        for (key, value) in url::form_urlencoded::parse(query.as_bytes()) {
            order.set(&key, &value).with_context(|| format!("bad {key}"))?;
        }
        Ok(order)
    }

    fn set(&mut self, key: &str, value: &str) -> Result<()> {
        let bytes = || value.parse::<ByteSize>().map(|size| size.0).map_err(Error::msg);
        match key {
            "delay" => self.delay = parse_duration(value)?,
            "size" => self.body.size = bytes()?,
            "status" => {
                self.status = value.parse()?;
                ensure!(!self.status.is_informational(), "a final status is 200 or above");
            }
            "chunk" => {
                let chunk = bytes()?;
                ensure!(
                    (1..=MAX_PIECE as u64).contains(&chunk),
                    "a chunk has 1 to {MAX_PIECE} bytes"
                );
                self.body.chunk = Some(chunk);
            }
            _ => {}
        }
        Ok(())
    }
}

/// Waits on a timerfd, since tokio's own timer would add up to a millisecond to a known delay.
async fn wait(delay: Duration) -> Result<()> {
    if delay.is_zero() {
        return Ok(());
    }
    let end = Instant::now() + delay;
    let timer = rustix::time::timerfd_create(TimerfdClockId::Monotonic, TimerfdFlags::CLOEXEC)?;
    #[allow(deprecated, reason = "sound for an `OwnedFd`, and its successor is `unsafe`")]
    let timer = AsyncFd::with_interest(timer, Interest::READABLE)?;
    let left = end.saturating_duration_since(Instant::now());
    // Zero would disarm the timer.
    if !left.is_zero() {
        let once = Itimerspec { it_interval: Timespec::default(), it_value: left.try_into()? };
        rustix::time::timerfd_settime(timer.get_ref(), TimerfdTimerFlags::empty(), &once)?;
        timer.readable().await?.retain_ready();
    }
    Ok(())
}

fn refusal(status: StatusCode, error: &Error) -> Reply {
    plain_text(status, Either::Right(format!("{error:#}\n").into()))
}

fn plain_text(status: StatusCode, body: Either<Filler, Full<Bytes>>) -> Reply {
    let mut reply = Response::new(body);
    *reply.status_mut() = status;
    reply.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("text/plain"));
    reply
}

/// A body of any size in no memory: one line of text, over and over.
pub(super) struct Filler {
    size: u64,
    sent: u64,
    chunk: Option<u64>,
}

impl Body for Filler {
    type Data = Bytes;
    type Error = Infallible;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        _: &mut task::Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Infallible>>> {
        let length = (self.size - self.sent).min(self.chunk.unwrap_or(MAX_PIECE as u64));
        let piece =
            &LINES.as_flattened()[(self.sent % LINE.len() as u64) as usize..][..length as usize];
        self.sent += length;
        Poll::Ready((length > 0).then(|| Ok(Frame::data(Bytes::from_static(piece)))))
    }

    fn is_end_stream(&self) -> bool {
        self.chunk.is_none() && self.sent == self.size
    }

    fn size_hint(&self) -> SizeHint {
        match self.chunk {
            Some(_) => SizeHint::default(),
            None => SizeHint::with_exact(self.size - self.sent),
        }
    }
}
