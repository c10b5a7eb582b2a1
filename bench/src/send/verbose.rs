//! What `-v` shows on standard error, with credentials hidden.

use std::net::SocketAddr;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use http::{HeaderName, HeaderValue};
use ringfetch::redact::{redact_header_value, redact_url};
use ringfetch::{ConnectionInfo, TlsInfo};
use url::Url;

use crate::terminal;

const PREVIEW_DELAY: Duration = Duration::from_secs(1);

/// Runs `wait`, and shows `head` if that is slow. The connection is known only afterwards.
pub(super) fn wait_with_preview<T>(head: &[u8], wait: impl FnOnce() -> T) -> T {
    thread::scope(|scope| {
        let (_sender, receiver) = mpsc::channel::<()>();
        scope.spawn(move || {
            if receiver.recv_timeout(PREVIEW_DELAY) == Err(RecvTimeoutError::Timeout) {
                show_note("Still waiting for a response to this request:");
                show_request(head);
            }
        });
        wait()
    })
}

pub(super) fn show_note(text: &str) {
    show_line('*', text);
}

pub(super) fn show_connection(url: &Url, peer: Option<SocketAddr>, connection: ConnectionInfo) {
    let host = url.host_str().unwrap_or_default();
    let address = peer
        .map_or("(a Unix socket)".into(), |peer| format!("({}) port {}", peer.ip(), peer.port()));
    if connection.request_count > 1 {
        return show_note(&format!("Reusing the connection to {host} {address}"));
    }
    show_note(&format!("Connected to {host} {address}"));
    if let Some(TlsInfo { version, cipher_suite, resumed, .. }) = connection.tls {
        let version = format!("{version:?}").replace('_', ".");
        let resumption = if resumed { ", resumed" } else { "" };
        show_note(&format!("TLS connection using {version} / {cipher_suite:?}{resumption}"));
    }
}

pub(super) fn show_request(head: &[u8]) {
    show_head('>', head, |line| {
        let redact_word =
            |(index, word): (_, &str)| if index == 1 { redact_target(word) } else { word.into() };
        Vec::from_iter(line.split(' ').enumerate().map(redact_word)).join(" ")
    });
}

pub(super) fn show_response(head: &[u8]) {
    show_head('<', head, |line| line.into());
}

fn show_head(mark: char, head: &[u8], format_start_line: fn(&str) -> String) {
    let mut lines = head.trim_ascii_end().split(|&byte| byte == b'\n').map(<[u8]>::trim_ascii_end);
    show_line(mark, &format_start_line(&String::from_utf8_lossy(lines.next().unwrap_or_default())));
    for line in lines {
        // A folded line continues a value that may be a credential.
        show_line(mark, &format_header(line).unwrap_or(ringfetch::redact::HIDDEN.into()));
    }
    terminal::print_aside(&format!("{mark}\n"));
}

fn format_header(line: &[u8]) -> Option<String> {
    let (name, value) = line.split_at(line.iter().position(|&byte| byte == b':')?);
    let parsed_value = HeaderValue::from_bytes(value[1..].trim_ascii()).ok()?;
    let shown_value = redact_header_value(&HeaderName::from_bytes(name).ok()?, &parsed_value);
    Some(format!("{}: {shown_value}", String::from_utf8_lossy(name)))
}

/// With an origin before it, a target such as `//a/b` is not read as a host and a path.
fn redact_target(target: &str) -> String {
    let origin = if target.starts_with('/') { "http://host" } else { "" };
    redact_url(&format!("{origin}{target}")).split_off(origin.len())
}

fn show_line(mark: char, line: &str) {
    terminal::print_aside(&format!("{mark} {}\n", terminal::printable(line)));
}
