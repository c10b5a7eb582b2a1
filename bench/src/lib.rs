//! The `ringfetch` command line, built on the library's public API alone, and the [`origin`] that
//! its demo, tests and benchmarks talk to.

#![forbid(unsafe_code)]

mod connect;
mod demo;
mod doctor;
#[cfg(feature = "fuzzing")]
#[doc(hidden)]
pub mod fuzzing;
mod host;
mod input;
mod load;
pub mod origin;
mod redact;
mod report;
mod send;
mod serve;
mod terminal;
mod units;

use std::ffi::OsString;
use std::fmt;
use std::process::ExitCode;

use clap::Parser;
use clap::error::{ContextKind, ErrorKind};

/// An HTTP client and load generator for Linux, with one io_uring and one pool per core.
#[derive(Parser)]
#[command(name = "ringfetch", version, args_override_self = true)]
enum Command {
    /// Show throughput, latency and overload against a built-in origin, with no network
    Demo,
    /// Send requests in turn on one client, with curl's flags; bodies go to standard output
    Send(Box<send::Args>),
    /// Generate load and measure latency, with wrk's and wrk2's flags
    Load(Box<load::Args>),
    /// Run the built-in origin
    Serve(serve::Args),
    /// Show, compare, merge and draw saved runs
    Report(report::command::Args),
    /// Tell what this host offers, and what to change for steady measurements
    Doctor(doctor::Args),
}

/// Runs the command that the process's arguments name, and returns its exit status.
pub fn run() -> ExitCode {
    if log::set_logger(&terminal::Warnings).is_ok() {
        log::set_max_level(log::LevelFilter::Warn);
    }
    let outcome = match parse_command() {
        Command::Demo => demo::run(),
        Command::Send(args) => Ok(send::run(&args)),
        Command::Load(args) => load::run(&args),
        Command::Serve(args) => serve::run(args),
        Command::Report(args) => report::command::run(&args),
        Command::Doctor(args) => doctor::run(&args),
    };
    outcome.unwrap_or_else(|error| {
        terminal::notice(describe(&error));
        if error.is::<Usage>() { ExitCode::from(2) } else { ExitCode::FAILURE }
    })
}

/// clap answers any `-h` or `-V` with text and status 0, even in `-host x` or `-h 'Name: value'`.
/// A script would take that for a run that passed, so it is a usage error here.
fn parse_command() -> Command {
    let arguments: Vec<OsString> = std::env::args_os().collect();
    Command::try_parse_from(&arguments).unwrap_or_else(|error| {
        let words: Vec<_> = arguments.iter().skip(1).map(|word| word.to_string_lossy()).collect();
        let ends_with = |flags: &[&str]| words.last().is_some_and(|word| flags.contains(&&**word));
        let asks_for_help =
            ends_with(&["-h"]) || words.iter().any(|word| word == "--help" || word == "help");
        let asks_for_version = words.len() <= 2 && ends_with(&["-V", "--version"]);
        let hint = load::hints::find_hint(&words, &error);
        let message = match error.kind() {
            ErrorKind::DisplayHelp if !asks_for_help => {
                "-h prints help, and must be the last argument; a header is -H, and a long flag has two dashes\n"
            }
            ErrorKind::DisplayVersion if !asks_for_version => {
                "-V and --version print the version, and take no other arguments\n"
            }
            ErrorKind::UnknownArgument
                if words.first().is_some_and(|word| word == "send")
                    && let Some(flag) = error.get(ContextKind::InvalidArg) =>
            {
                let similar = error.get(ContextKind::SuggestedArg);
                let similar = similar.filter(|name| is_typo(&flag.to_string(), &name.to_string()));
                let similar = similar.map(|name| format!(" (a similar one is {name})"));
                &format!(
                    "send does not support the flag {flag}{}; `ringfetch send --help` lists the \
                     flags of curl that it has\n",
                    similar.unwrap_or_default()
                )
            }
            _ => exit_with_hint(error, hint),
        };
        exit_with_hint(clap::Error::raw(ErrorKind::UnknownArgument, message), hint)
    })
}

/// Whether `typed` abbreviates or misspells `flag`. clap's own threshold also matches unrelated flags
/// of curl, such as `--next` with `--get`.
fn is_typo(typed: &str, flag: &str) -> bool {
    let max_distance = if flag.len() < 10 { 1 } else { 2 };
    flag.starts_with(typed) || strsim::osa_distance(typed, flag) <= max_distance
}

fn exit_with_hint(mut error: clap::Error, hint: Option<&str>) -> ! {
    if hint.is_some() {
        // clap's tip to pass the flag as a value, after `--`, contradicts the hint.
        error.remove(ContextKind::Suggested);
    }
    let _ = error.print();
    hint.into_iter().for_each(|hint| terminal::notice(format!("hint: {hint}")));
    std::process::exit(error.exit_code())
}

/// An error and its causes on one line. The library's errors already quote their own causes.
fn describe(error: &anyhow::Error) -> String {
    let mut causes = error.chain().map(ToString::to_string);
    let first = causes.next().unwrap_or_default();
    causes.fold(
        first,
        |line, cause| if line.contains(&cause) { line } else { format!("{line}: {cause}") },
    )
}

/// The context of an error in the command line itself, which exits with status 2 as clap's do.
#[derive(Debug)]
struct Usage(&'static str);

impl fmt::Display for Usage {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "wrong use of {}", self.0)
    }
}
