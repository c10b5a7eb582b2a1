//! What the commands write for people: results, notices and a live status line.

use std::fmt::Display;
use std::io::{self, IsTerminal, Write};

const ERASE_LINE: &str = "\r\x1b[K";

/// Writes a result to standard output. A reader that has left, such as `head`, is no failure.
pub(crate) fn print(text: &str) -> io::Result<()> {
    match io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        result => result,
    }
}

/// Writes to standard error, whose own failure has nowhere to be reported.
pub(crate) fn print_aside(text: &str) {
    let _ = io::stderr().write_all(text.as_bytes());
}

/// Writes one line to standard error, in the program's name.
pub(crate) fn notice(message: impl Display) {
    print_aside(&format!("ringfetch: {}\n", printable(&message.to_string())));
}

/// Replaces control characters, so that text from a file or a server cannot steer the terminal.
pub(crate) fn printable(text: &str) -> String {
    text.replace(char::is_control, " ")
}

/// Aligns rows in columns: the first to the left, the others to the right.
pub(crate) fn table(rows: &[Vec<String>]) -> String {
    let width = |column: usize| {
        rows.iter().filter_map(|row| row.get(column)).map(|cell| cell.chars().count()).max()
    };
    let widths: Vec<usize> = (0..).map_while(width).collect();
    let mut text = String::new();
    for row in rows {
        for (column, (cell, &width)) in row.iter().zip(&widths).enumerate() {
            let cell = printable(cell);
            text += &if column == 0 {
                format!("  {cell:<width$}")
            } else {
                format!("  {cell:>width$}")
            };
        }
        text.truncate(text.trim_end_matches(' ').len());
        text.push('\n');
    }
    text
}

/// A line on standard error that is redrawn in place, and never drawn into a pipe or a file.
pub(crate) struct StatusLine {
    enabled: bool,
    drawn: bool,
}

impl StatusLine {
    pub(crate) fn new(wanted: bool) -> Self {
        Self { enabled: wanted && io::stderr().is_terminal(), drawn: false }
    }

    pub(crate) fn show(&mut self, text: &str) {
        if self.enabled {
            print_aside(&format!("{ERASE_LINE}{text}"));
            self.drawn = true;
        }
    }
}

impl Drop for StatusLine {
    fn drop(&mut self) {
        if self.drawn {
            print_aside(ERASE_LINE);
        }
    }
}

/// Shows the library's warnings, such as its fallback to epoll.
pub(crate) struct Warnings;

impl log::Log for Warnings {
    fn enabled(&self, metadata: &log::Metadata) -> bool {
        metadata.target().starts_with("ringfetch")
    }

    fn log(&self, record: &log::Record) {
        if self.enabled(record.metadata()) {
            notice(record.args());
        }
    }

    fn flush(&self) {}
}
