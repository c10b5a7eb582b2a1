//! A loopback server, so that the examples need no network.

use std::io::{self, BufRead, BufReader, Read};
use std::net::{TcpListener, TcpStream};
use std::thread;

/// Starts a server that answers `GET /N` with N bytes of `x`, and returns its URL without a path.
pub(crate) fn start_server() -> io::Result<String> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let url = format!("http://{}", listener.local_addr()?);
    thread::spawn(move || {
        for socket in listener.incoming().flatten() {
            thread::spawn(move || serve(&socket));
        }
    });
    Ok(url)
}

fn serve(mut socket: &TcpStream) -> io::Result<()> {
    socket.set_nodelay(true)?;
    let mut length = 0;
    for line in BufReader::new(socket).lines() {
        let line = line?;
        if let Some((path, _)) = line.strip_prefix("GET /").and_then(|rest| rest.split_once(' ')) {
            length = path.parse().map_err(io::Error::other)?;
        } else if line.is_empty() {
            let head = format!("HTTP/1.1 200 OK\r\ncontent-length: {length}\r\n\r\n");
            io::copy(&mut head.as_bytes().chain(io::repeat(b'x').take(length)), &mut socket)?;
        }
    }
    Ok(())
}
