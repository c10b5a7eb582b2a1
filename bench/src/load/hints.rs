//! Advice for a command line that was written for hey, oha, ab or h2load.

use anyhow::{Result, ensure};
use clap::error::{ContextKind, ErrorKind};
use http::Method;

/// Flags of other tools, and what to use instead. Those that `load` has too get their hint only
/// when their value is invalid.
const HINTS: [(&[&str], &str); 35] = [
    (&["-z"], "for the duration of hey and oha, use -d TIME"),
    (
        &["-q", "--rps"],
        "use -R N, the rate of the whole run; hey's -q and h2load's --rps are for each connection, so multiply them by -c",
    ),
    (&["-d"], "-d is the duration; for a body, use --body TEXT or --body @FILE"),
    (
        &["-D"],
        "for the body file of hey and oha, use --body @FILE; for h2load's duration, use -d TIME",
    ),
    (&["-T"], "-T is the timeout; for a content type, use -H 'Content-Type: TYPE'"),
    (&["-t"], "-t is the number of shards; for the timeout of hey and oha, use --timeout TIME"),
    (
        &["-p"],
        "for ab's body file, use --body @FILE; for oha's parallel requests, use --http2 --streams N; for h2load's h2c, use --http2",
    ),
    (&["-a"], "for basic authentication, use -u USER:PASSWORD"),
    (&["-C"], "for a cookie, use -H 'Cookie: NAME=VALUE'"),
    (&["-X"], "for ab's proxy, use -x URL; for a method, use -m METHOD"),
    (&["-P"], "give a proxy's credentials in its URL: -x http://USER:PASSWORD@HOST:PORT"),
    (
        &["-i", "--input-file", "--urls-from-file"],
        "for a file of URLs, use --targets FILE; for ab's -i, use -m HEAD",
    ),
    (
        &["-r", "--redirect"],
        "for oha's redirects, use --location; ab's -r is the default here; for a rate of requests, use -R N",
    ),
    (
        &["-o", "--output", "--output-format", "-j"],
        "use --json FILE or --html FILE, or --request-log FILE for a line per request",
    ),
    (&["-g", "--log-file", "--db-url"], "for a line per request, use --request-log FILE"),
    (
        &["-w", "--wait-ongoing-requests-after-deadline"],
        "requests in flight at the end are always awaited; for ab's HTML, use --html FILE",
    ),
    (&["-l"], "the length of a body is never checked, so leave out ab's -l"),
    (&["-Z"], "for oha's body per line, use --data-file FILE and a template"),
    (&["-h2", "--http-version"], "use --http2 for HTTP/2; the default is HTTP/1.1"),
    (&["--h1"], "HTTP/1.1 is the default"),
    (&["-host", "--host"], "use -H 'Host: NAME'"),
    (&["-cpus", "--worker-threads"], "use -t N"),
    (&["-disable-keepalive", "--disable-keepalive"], "use --new-connection"),
    (
        &["-disable-compression", "--disable-compression"],
        "compression is off unless you give --compressed",
    ),
    (&["-disable-redirects"], "redirects are followed only with --location"),
    (&["--latency-correction"], "with -R, latency is always corrected for coordinated omission"),
    (&["--no-tui", "--no-color"], "the output is always plain text"),
    (
        &["--rand-regex-url"],
        "use --template, with {{seq}}, {{uuid}} or {{rand LOW HIGH}} in the URL",
    ),
    (
        &["--burst-delay", "--burst-rate", "--timing-script-file"],
        "to vary the rate, use --stages, as in '1s:1k,9s:0'",
    ),
    (
        &["--connect-timeout", "-N", "--connection-inactivity-timeout"],
        "use --timeout TIME, which covers the dial and the response",
    ),
    (&["--clients"], "use -c N"),
    (&["--max-concurrent-streams"], STREAMS_HINT),
    (&["--warm-up-time"], "use --warmup TIME"),
    (&["--base-uri"], "give the base as the URL, with --targets FILE"),
    (&["--stats-success-breakdown"], "successes and failures always have their own rows"),
];
const STREAMS_HINT: &str = "for h2load's concurrent streams, use --http2 --streams N";
/// The long names, in clap's errors, of the short flags that mean something else in other tools.
const SHARED_FLAGS: [(&str, &str); 5] = [
    ("--range", "-r"),
    ("--request", "-X"),
    ("--duration", "-d"),
    ("--timeout", "-T"),
    ("--threads", "-t"),
];

/// Advice on the flag that caused `error`. `words` are the arguments, starting with the command.
pub(crate) fn find_hint(words: &[impl AsRef<str>], error: &clap::Error) -> Option<&'static str> {
    let mut words = words.iter().map(AsRef::as_ref);
    if words.next() != Some("load") {
        return None;
    }
    let look_up = |flag: &str| HINTS.iter().find(|(flags, _)| flags.contains(&flag));
    // clap splits hey's `-cpus` into `-c` and a value, so its error does not name the flag.
    let is_long_with_one_dash = |word: &&str| word.len() > 2 && !word.starts_with("--");
    let by_word = words
        .filter_map(|word| word.split('=').next())
        .filter(is_long_with_one_dash)
        .find_map(look_up);
    let by_error = || {
        let argument = error.get(ContextKind::InvalidArg)?.to_string();
        let flag = argument.split([' ', '=']).next()?;
        match error.kind() {
            ErrorKind::UnknownArgument => look_up(flag),
            ErrorKind::ValueValidation => {
                // A wrong number is a mistake in our own flag, unless that takes no number.
                let value = error.get(ContextKind::InvalidValue)?.to_string();
                if value.parse::<f64>().is_ok() && flag != "--range" {
                    return None;
                }
                look_up(SHARED_FLAGS.iter().find(|(long, _)| *long == flag)?.1)
            }
            _ => None,
        }
    };
    by_word.or_else(by_error).map(|(_, hint)| *hint)
}

/// A number is a valid method, so h2load's `-m 10` would otherwise be sent as one.
pub(super) fn parse_method(text: &str) -> Result<Method> {
    ensure!(text.parse::<u64>().is_err(), "-m is the method; {STREAMS_HINT}");
    Ok(text.to_uppercase().parse()?)
}
