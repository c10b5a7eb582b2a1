//! The child process that runs one client.
//!
//! For each line on its input, a count of seconds, it runs for that long and prints a [`Summary`].
//! It keeps its connections between runs, and exits at the first wrong response.

pub mod brownout;
mod busy_service;
pub mod drive;
mod floor;
mod gateway;
mod grpc;
mod hyper;
mod object_store;
mod proxy_connection;
mod requests;
mod reqwest;
mod ringfetch;
mod ringfetch_settings;
mod window;

/// The same form, with the `multipart` module of either library.
macro_rules! build_form {
    ($library:ident, $requests:expr) => {{
        let file = ::$library::multipart::Part::stream($requests.upload.clone());
        (::$library::multipart::Form::new().text("title", "Quarterly report").text("year", "2026"))
            .part("file", file.file_name("report.json").mime_str("application/json")?)
    }};
}
use build_form;

use std::io;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail};

use self::requests::Requests;
pub use self::window::Summary;
use self::window::Window;
use crate::plan::client::Client;
use crate::plan::workload::Job;

pub fn run(client: Client, job: Job) -> Result<()> {
    let requests = leak(Requests::new(job)?);
    match client {
        Client::Floor => floor::run(requests),
        Client::Hyper => hyper::run(requests),
        Client::Reqwest => reqwest::run(requests),
        Client::ReqwestBlocking => reqwest::run_blocking(requests),
        Client::Tonic => grpc::run_on_channel(requests),
        _ if client == Client::Apache || client.generator().is_some() => {
            bail!("{client} is a program of its own")
        }
        way => ringfetch::run(way, requests),
    }
}

/// Calls `run` for each window that the parent asks for.
fn each_window(mut run: impl FnMut(&Arc<Window>) -> Result<()>) -> Result<()> {
    for (index, line) in io::stdin().lines().enumerate() {
        let window = Arc::new(Window::open(index, Duration::try_from_secs_f64(line?.parse()?)?)?);
        run(&window)?;
        println!("{}", serde_json::to_string(&window.summary())?);
    }
    Ok(())
}

/// Lets tasks share a value with no reference counting in the measured path.
pub fn leak<T>(value: T) -> &'static T {
    Box::leak(Box::new(value))
}

fn or_exit<T>(result: Result<T>) -> T {
    result.unwrap_or_else(|error| {
        eprintln!("a request failed: {error:#}");
        std::process::exit(1)
    })
}
