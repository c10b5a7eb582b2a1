//! The flags of `ringfetch send`, which are curl's.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use clap::Arg;
use http::{StatusCode, Version};
use ringfetch::{Client, redirect};

use super::exit::{Exit, Failure, Outcome};
use super::jobs::UrlFlag;
use super::output::OutputArgs;
use super::redirects::RedirectArgs;
use super::retry::RetryArgs;
use crate::input::{OrderedFlags, RequestFlags, RequestTemplate};
use crate::units::parse_duration;
use crate::{Usage, connect};

/// The last of these applies.
const VERSION_FLAGS: [&str; 3] = ["http1", "http2", "http2_prior_knowledge"];
/// How curl spells the headers that it adds.
const CURL_SPELLINGS: [&str; 13] = [
    "Accept",
    "Accept-Encoding",
    "Authorization",
    "Content-Length",
    "Content-Range",
    "Content-Type",
    "Cookie",
    "Host",
    "Proxy-Authorization",
    "Range",
    "Referer",
    "Transfer-Encoding",
    "User-Agent",
];

#[derive(clap::Args)]
#[command(mut_args(apply_curl_syntax))]
pub(crate) struct Args {
    #[command(flatten)]
    pub(super) urls: OrderedFlags<UrlFlag>,
    /// Take {} and [] in URLs literally
    #[arg(short, long)]
    pub(super) globoff: bool,
    /// Send . and .. in a URL's path unchanged
    #[arg(long)]
    pub(super) path_as_is: bool,
    /// The schemes to allow, also after a redirect, as =https
    #[arg(long, value_name = "LIST")]
    proto: Option<String>,
    /// Send HEAD, and write the response's head
    #[arg(short = 'I', long)]
    pub(super) head: bool,
    /// Ask for a compressed body, and decode gzip, deflate, br or zstd
    #[arg(long)]
    pub(super) compressed: bool,
    /// The seconds allowed for each URL, to its last byte; 0 for no limit
    #[arg(short, long, value_name = "SECONDS", value_parser = parse_limit)]
    max_time: Option<Duration>,
    /// The seconds allowed for DNS, TCP and TLS [default: 10]
    #[arg(long, value_name = "SECONDS", value_parser = parse_limit)]
    connect_timeout: Option<Duration>,
    /// For event streams: no limit on silence; output is never buffered
    #[arg(short = 'N', long)]
    no_buffer: bool,
    /// Use only HTTP/1.1
    #[arg(long = "http1.1", overrides_with_all = VERSION_FLAGS)]
    http1: bool,
    /// Use HTTP/2 if an https server offers it, and otherwise HTTP/1.1 [default]
    #[arg(long, overrides_with_all = VERSION_FLAGS)]
    http2: bool,
    /// Use only HTTP/2, also on http
    #[arg(long, overrides_with_all = VERSION_FLAGS)]
    http2_prior_knowledge: bool,
    /// curl's switch to ignore .curlrc, which is never read
    #[arg(short = 'q', long = "disable", hide = true)]
    _disable: bool,
    /// curl's switch for its default authentication scheme, which is the only one here
    #[arg(long = "basic", hide = true)]
    _basic: bool,

    #[command(flatten, next_help_heading = "Output")]
    pub(super) output: OutputArgs,
    /// Write each response's head before the body
    #[arg(short, long, alias = "show-headers")]
    pub(super) include: bool,
    /// Write each response's head to this file, or - for standard output
    #[arg(short = 'D', long, value_name = "FILE")]
    pub(super) dump_header: Option<PathBuf>,
    /// Write all cookies to this file at the end, or - for standard output
    #[arg(short, long, value_name = "FILE")]
    pub(super) cookie_jar: Option<PathBuf>,
    /// Write this after each URL, as '%{http_code} %{time_total}\n', or @FILE
    #[arg(short, long, value_name = "FORMAT")]
    pub(super) write_out: Option<String>,
    /// Exit with 22 on a status of 400 or above, and write no body
    #[arg(short, long)]
    pub(super) fail: bool,
    /// As -f, but write the body
    #[arg(long, conflicts_with = "fail")]
    fail_with_body: bool,
    /// Stop at the first URL that fails
    #[arg(long)]
    pub(super) fail_early: bool,
    /// Show the address, the TLS version and both heads on standard error
    #[arg(short, long)]
    pub(super) verbose: bool,
    /// Show no progress and no errors
    #[arg(short, long)]
    pub(super) silent: bool,
    /// Show errors in spite of -s
    #[arg(short = 'S', long)]
    pub(super) show_error: bool,
    /// Show no progress
    #[arg(long)]
    no_progress_meter: bool,
    /// curl's other style of progress; there is only one here
    #[arg(short = '#', long = "progress-bar", hide = true)]
    _progress_bar: bool,

    #[command(flatten)]
    pub(super) request: RequestFlags,
    #[command(flatten)]
    pub(super) redirects: RedirectArgs,
    #[command(flatten)]
    pub(super) retry: RetryArgs,
    #[command(flatten)]
    pub(super) connect: connect::Args,
}

/// Adds the names that `load` cannot have, and lets any value begin with a hyphen, as in curl.
fn apply_curl_syntax(flag: Arg) -> Arg {
    let flag = match flag.get_id().as_str() {
        "data" => flag.short('d'),
        "data-json" => flag.long("json").alias("data-json"),
        "proxy_user" => flag.short('U'),
        "upload_files" => flag.short('T'),
        _ => flag,
    };
    let has_value = !flag.is_positional()
        && flag.get_action().takes_values()
        && flag.get_num_args().is_none_or(|count| count.takes_values());
    flag.allow_hyphen_values(has_value)
}

impl Args {
    pub(super) fn build_template(&self) -> Result<RequestTemplate> {
        if self.head && self.request.has_body() {
            let cause = anyhow!("a HEAD request has no body; -G puts data in the query");
            return Err(cause.context(Usage("-I")));
        }
        let mut template = self.request.build_partial_template()?;
        if self.cookie_jar.is_some() {
            template.cookie_jar.get_or_insert_default();
        }
        Ok(template)
    }

    pub(super) fn build_client(&self, template: &RequestTemplate) -> Result<Client> {
        let headers = &template.headers;
        // Of two spellings of a name, the first counts.
        let typed = headers.spellings.iter().map(String::as_str);
        let typed = typed.chain(template.typed_names.iter().map(|name| name.as_str()));
        let mut builder = headers
            .client_builder()
            .preserve_header_case(typed.chain(CURL_SPELLINGS))
            .shards(1)
            .pin(false)
            .redirect(redirect::Policy::none())
            .decompress(self.compressed)
            .timings(self.write_out.is_some());
        if self.http1 {
            builder = builder.http1_only();
        } else if self.http2_prior_knowledge {
            builder = builder.http2_prior_knowledge();
        }
        if self.max_time == Some(Duration::MAX) {
            // Only a finite timeout lifts this limit by itself.
            builder = builder.tcp_user_timeout(None);
        }
        if let Some(limit) = self.connect_timeout {
            builder = builder.connect_timeout(limit);
        }
        self.connect
            .configure(builder, self.may_use_tls())?
            .build()
            .context("cannot start a client")
    }

    /// The version for a URL with this `scheme`, unless the server chooses it.
    pub(super) fn get_version(&self, scheme: &str) -> Option<Version> {
        match self.http2_prior_knowledge {
            true => Some(Version::HTTP_2),
            false => (self.http1 || scheme == "http").then_some(Version::HTTP_11),
        }
    }

    fn may_use_tls(&self) -> bool {
        let is_plain = |url: &str| url.starts_with("http://") || !url.contains("://");
        self.redirects.is_enabled()
            || !self.urls.0.iter().all(|(_, url)| is_plain(&url.to_string_lossy()))
    }

    /// The timeout of a request that starts `elapsed` after the first of its redirect chain.
    pub(super) fn get_timeout(&self, elapsed: Duration) -> Option<Duration> {
        match self.max_time.or(self.no_buffer.then_some(Duration::MAX))? {
            Duration::MAX => Some(Duration::MAX),
            limit => Some(limit.saturating_sub(elapsed).max(Duration::from_nanos(1))),
        }
    }

    /// Applies `--proto`, whose entries allow (`+` or no prefix), deny (`-`) or allow only (`=`).
    pub(super) fn check_scheme(&self, scheme: &str) -> Outcome {
        let entries = self.proto.iter().flat_map(|list| list.split(','));
        let is_allowed = entries.fold(true, |is_allowed, entry| {
            let name = entry.trim_start_matches(['+', '-', '=']);
            match name.eq_ignore_ascii_case(scheme) || name.eq_ignore_ascii_case("all") {
                true => !entry.starts_with('-'),
                false => is_allowed && !entry.starts_with('='),
            }
        });
        let refuse = || Failure::new(Exit::UnsupportedProtocol, format!("--proto denies {scheme}"));
        is_allowed.then_some(()).ok_or_else(refuse)
    }

    pub(super) fn fails_on(&self, status: StatusCode) -> bool {
        (self.fail || self.fail_with_body) && status.as_u16() >= 400
    }

    pub(super) fn shows_progress(&self) -> bool {
        !self.silent && !self.no_progress_meter
    }
}

fn parse_limit(text: &str) -> Result<Duration> {
    parse_duration(text).map(|limit| if limit.is_zero() { Duration::MAX } else { limit })
}

#[test]
fn max_time_is_shared_by_redirects_and_no_buffer_lifts_the_default_timeouts() {
    use clap::{Args as _, FromArgMatches};

    let seconds = Duration::from_secs;
    for (flags, expected) in [
        ("", None),
        ("-m 10", Some(seconds(7))),
        ("-m 2", Some(Duration::from_nanos(1))),
        ("-m 0", Some(Duration::MAX)),
        ("-N", Some(Duration::MAX)),
        ("-N -m 10", Some(seconds(7))),
    ] {
        let command = Args::augment_args(clap::Command::new("send"));
        let matches = command.get_matches_from(format!("send {flags} URL").split_whitespace());
        let args = Args::from_arg_matches(&matches).unwrap();
        assert_eq!(args.get_timeout(seconds(3)), expected, "{flags}");
    }
}
