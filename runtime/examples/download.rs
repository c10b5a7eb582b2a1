//! A download to a file, far larger than the client would buffer. It arrives only as fast as the
//! file takes it.
//!
//! `cargo run --example download`

mod support;

use std::error::Error;
use std::io;

use ringfetch::Client;

const SIZE: u64 = 64 << 20;

fn main() -> Result<(), Box<dyn Error>> {
    let server = support::start_server()?;
    let client = Client::builder().max_body_size(1 << 20).no_proxy().build()?;

    // In async code: `.stream().await?`, and then `while let Some(piece) = response.chunk().await?`.
    let response = client.get(format!("{server}/{SIZE}")).stream_blocking()?.error_for_status()?;
    println!("{}, {:?} bytes to come", response.status(), response.content_length());

    let mut file = tempfile::tempfile()?;
    // A body that stops short is an error here, never an early end.
    io::copy(&mut response.into_body(), &mut file)?;

    let saved = file.metadata()?.len();
    println!("saved {saved} bytes");
    assert_eq!(saved, SIZE);
    Ok(())
}
