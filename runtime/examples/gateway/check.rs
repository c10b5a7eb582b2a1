//! The example's test. It acts as both the caller and the upstream, and compares the bytes that each
//! receives with those that the other sent.

use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::thread;
use std::time::Duration;

use ringfetch::{Client, ClientBuilder};
use tokio::runtime::Handle;
use tungstenite::Message;

use super::{Result, serve};

const TEST_TIMEOUT: Duration = Duration::from_secs(20);
const DATE: &str = "date: Thu, 01 Jan 2026 00:00:00 GMT";

pub(crate) fn run_checks() -> Result<()> {
    check_heads()?;
    check_streams_and_trailers()?;
    check_websocket()?;
    check_errors()?;
    println!("the gateway passed heads, bodies, trailers and a WebSocket, and mapped its errors");
    Ok(())
}

/// A redirect is not followed, a coding is not undone, and only hop-by-hop headers are removed.
fn check_heads() -> Result<()> {
    let fixture = Fixture::start(Client::builder())?;
    let request = [
        "PATCH /a/../%2e%2e//b?name=O'Neil&x=%zz HTTP/1.1",
        "host: shop.test",
        "cookie: a=1",
        "x-repeated: 2",
        "x-repeated: 1",
        "content-length: 4",
    ];
    let hop_by_hop =
        ["connection: x-hop, upgrade", "x-hop: 1", "keep-alive: timeout=9", "upgrade: h2c"];
    let mut caller = fixture.connect()?;
    caller.send_head(&[&request[..], &hop_by_hop].concat())?;
    caller.send("body")?;
    let mut upstream = fixture.accept()?;
    upstream.expect_head(&request)?;
    upstream.expect("body")?;

    let response = [
        "HTTP/1.1 302 Found",
        DATE,
        "location: /elsewhere",
        "set-cookie: b=2",
        "set-cookie: a=1",
        "content-encoding: gzip",
        "content-length: 6",
    ];
    upstream.send_head(&[&response[..], &hop_by_hop].concat())?;
    upstream.send("opaque")?;
    caller.expect_head(&response)?;
    caller.expect("opaque")?;

    let request = ["HEAD / HTTP/1.1", "host: shop.test"];
    let response = ["HTTP/1.1 200 OK", DATE, "content-length: 1000"];
    caller.send_head(&request)?;
    upstream.expect_head(&request)?;
    upstream.send_head(&response)?;
    caller.expect_head(&response)?;

    let request = ["GET / HTTP/1.1", "host: shop.test", "if-none-match: *"];
    let response = ["HTTP/1.1 304 Not Modified", DATE];
    caller.send_head(&request)?;
    upstream.expect_head(&request)?;
    upstream.send_head(&[&response[..], &["content-length: 1000"]].concat())?;
    caller.expect_head(&response)
}

/// Each chunk must arrive before the next is sent, so neither body can have been buffered.
fn check_streams_and_trailers() -> Result<()> {
    let fixture = Fixture::start(Client::builder())?;
    let framing = ["transfer-encoding: chunked", "trailer: x-checksum"];
    let request = ["POST / HTTP/1.1", "host: shop.test", "connection: te", "te: trailers"];
    let (request, response) =
        ([&request[..], &framing].concat(), [&["HTTP/1.1 200 OK", DATE][..], &framing].concat());
    let mut caller = fixture.connect()?;
    caller.send_head(&request)?;
    let mut upstream = fixture.accept()?;
    upstream.expect_head(&request)?;
    upstream.send_head(&response)?;
    caller.expect_head(&response)?;
    for chunk in ["3\r\none\r\n", "3\r\ntwo\r\n", "0\r\nx-checksum: 7\r\n\r\n"] {
        caller.send(chunk)?;
        upstream.expect(chunk)?;
        upstream.send(chunk)?;
        caller.expect(chunk)?;
    }
    Ok(())
}

fn check_websocket() -> Result<()> {
    let fixture = Fixture::start(Client::builder())?;
    let socket = fixture.connect()?.0;
    let echo = thread::spawn(move || -> Result<()> {
        let mut upstream = tungstenite::accept(fixture.accept()?.0)?;
        let message = upstream.read()?;
        upstream.send(message)?;
        assert_eq!(upstream.read()?, Message::Close(None));
        assert!(matches!(upstream.read(), Err(tungstenite::Error::ConnectionClosed)));
        Ok(())
    });
    let (mut caller, _) = tungstenite::client("ws://shop.test/chat", socket)?;
    let message =
        Message::binary((0..3_000_000_u32).flat_map(u32::to_le_bytes).collect::<Vec<_>>());
    caller.send(message.clone())?;
    assert!(caller.read()? == message, "the echo differs");
    caller.close(None)?;
    assert_eq!(caller.read()?, Message::Close(None));
    assert!(matches!(caller.read(), Err(tungstenite::Error::ConnectionClosed)));
    echo.join().expect("the upstream does not panic")
}

fn check_errors() -> Result<()> {
    let fixture = Fixture::start(Client::builder().max_per_route(1).max_waiters(0))?;
    let (mut held, upstream) = (fixture.send_get()?, fixture.accept()?);
    fixture.send_get()?.expect("HTTP/1.1 503 ")?;
    drop(upstream);
    held.expect("HTTP/1.1 502 ")?;

    let fixture = Fixture::start(Client::builder().timeout(Duration::from_millis(100)))?;
    fixture.send_get()?.expect("HTTP/1.1 504 ")
}

/// A running gateway, and the listener of its upstream.
struct Fixture {
    address: SocketAddr,
    upstream: TcpListener,
}

impl Fixture {
    fn start(builder: ClientBuilder) -> Result<Self> {
        let upstream = TcpListener::bind("127.0.0.1:0")?;
        let listener = Handle::current().block_on(tokio::net::TcpListener::bind("127.0.0.1:0"))?;
        let (address, uri) = (listener.local_addr()?, format!("http://{}", upstream.local_addr()?));
        tokio::spawn(serve(listener, builder.shards(1), uri.parse()?));
        Ok(Self { address, upstream })
    }

    fn connect(&self) -> io::Result<Peer> {
        Peer::new(TcpStream::connect(self.address)?)
    }

    fn accept(&self) -> io::Result<Peer> {
        Peer::new(self.upstream.accept()?.0)
    }

    fn send_get(&self) -> io::Result<Peer> {
        let mut caller = self.connect()?;
        caller.send_head(&["GET / HTTP/1.1", "host: shop.test"]).map(|()| caller)
    }
}

struct Peer(TcpStream);

impl Peer {
    fn new(socket: TcpStream) -> io::Result<Self> {
        socket.set_read_timeout(Some(TEST_TIMEOUT)).map(|()| Self(socket))
    }

    fn send(&mut self, text: &str) -> io::Result<()> {
        self.0.write_all(text.as_bytes())
    }

    fn send_head(&mut self, lines: &[&str]) -> io::Result<()> {
        self.send(&(lines.join("\r\n") + "\r\n\r\n"))
    }

    fn expect(&mut self, expected: &str) -> Result<()> {
        assert_eq!(io::read_to_string((&self.0).take(expected.len() as u64))?, expected);
        Ok(())
    }

    /// The order of the fields matters only among those with the same name.
    fn expect_head(&mut self, expected: &[&str]) -> Result<()> {
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") && (&self.0).take(1).read_to_string(&mut head)? > 0 {}
        let mut heads = [head.trim_end().lines().collect(), expected.to_vec()];
        for lines in &mut heads {
            lines.sort_by_key(|line| line.split(':').next());
        }
        assert_eq!(heads[0], heads[1]);
        Ok(())
    }
}
