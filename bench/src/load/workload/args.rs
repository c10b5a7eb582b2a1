//! The flags that say what `load` sends and how it checks a response.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use http::Method;
use url::Url;

use super::partition::Partition;
use super::url_text::{parse_origin, split_url};
use crate::input::RequestFlags;

#[derive(clap::Args)]
#[group(skip)]
#[command(next_help_heading = "Requests")]
#[command(mut_arg("user_agent", |flag| flag.value_parser(parse_user_agent)))]
#[command(mut_arg("referer", |flag| flag.value_parser(parse_referer)))]
#[command(mut_arg("range", |flag| flag.value_parser(parse_range)))]
pub(crate) struct Args {
    /// What to fetch; with --targets, only its scheme, host and port are used, for bare paths and HAR entries
    #[arg(required_unless_present_any = ["targets", "script"], help_heading = None)]
    pub(super) url: Option<String>,
    #[command(flatten)]
    pub(super) request: RequestFlags,
    /// As -X, in any letter case
    #[arg(short, long, conflicts_with = "request", value_parser = crate::load::hints::parse_method)]
    pub(super) method: Option<Method>,
    /// The body, or @FILE, with no Content-Type implied
    #[arg(long, value_name = "TEXT")]
    pub(super) body: Option<String>,
    /// Take turns through the requests in this targets file or HAR file
    #[arg(long, value_name = "FILE")]
    pub(super) targets: Option<PathBuf>,
    /// Replay only a HAR file's requests to this origin; can be repeated
    #[arg(long, value_name = "URL", requires = "targets")]
    #[arg(value_parser = |text: &str| parse_origin(split_url(text).0).map(|url| url.parsed))]
    pub(super) har_origin: Vec<Url>,

    /// Expand {{seq}}, {{uuid}} and {{rand LOW HIGH}} in the URL, headers and body
    #[arg(long, help_heading = "Templates")]
    pub(super) template: bool,
    /// Give each request the next row of this CSV file, as {{column}}; implies --template
    #[arg(long, value_name = "FILE", help_heading = "Templates")]
    pub(super) data_file: Option<PathBuf>,
    /// Repeat the values of {{uuid}} and {{rand}} from run to run [default: random]
    #[arg(long, value_name = "N", help_heading = "Templates")]
    pub(super) seed: Option<u64>,
    /// As host I of N, use ids and data rows that no other host uses
    #[arg(long, value_name = "I/N", value_parser = Partition::parse, help_heading = "Templates")]
    pub(super) partition: Option<Partition>,

    /// Expect one of these statuses, as 200,204 or 2xx [default: any under 400]
    #[arg(long, value_name = "LIST", help_heading = "Checks")]
    pub(super) expect_status: Vec<String>,
    /// Expect a header, as 'Name', or one whose value contains some text, as 'Name: text'
    #[arg(long, value_name = "HEADER", help_heading = "Checks")]
    pub(super) expect_header: Vec<String>,
    /// Expect the body to contain this text
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true, help_heading = "Checks")]
    pub(super) expect_body: Vec<String>,
}

impl Args {
    pub(crate) fn is_template(&self) -> bool {
        self.template || self.data_file.is_some()
    }

    pub(crate) fn format_partition(&self) -> Option<String> {
        self.partition.map(|partition| partition.to_string())
    }
}

// Other load generators give these three letters other meanings. Their values are refused, since
// the run would otherwise go ahead with a wrong header, such as a password as the User-Agent.

fn parse_user_agent(text: &str) -> Result<String> {
    let is_credential = text.split_once(':').is_some_and(|(user, _)| !user.contains([' ', '/']));
    let is_media_type =
        ["application/", "image/", "text/", "*/"].iter().any(|start| text.starts_with(start));
    ensure!(!is_credential && !is_media_type, "-A is the User-Agent; to send this value, use -H");
    Ok(text.to_owned())
}

fn parse_referer(text: &str) -> Result<String> {
    ensure!(
        text.contains("://") || !text.ends_with(".csv"),
        "-e is the Referer, and not an output file"
    );
    Ok(text.to_owned())
}

fn parse_range(text: &str) -> Result<String> {
    ensure!(
        text.contains('-')
            && text.bytes().all(|byte| byte.is_ascii_digit() || b"-, ".contains(&byte)),
        "-r is a byte range, as in 0-499; the rate is -R, and --location follows redirects"
    );
    Ok(text.to_owned())
}
