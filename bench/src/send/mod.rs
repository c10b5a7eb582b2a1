//! `ringfetch send`: requests in turn on one client, with curl's flags and exit codes.

mod args;
mod cookies;
mod exit;
mod glob;
mod jobs;
mod output;
mod progress;
mod record;
mod redirects;
mod request_heads;
mod retry;
mod transfer;
mod verbose;
mod write_out;

use std::process::ExitCode;

use ringfetch::redact::redact_url;

pub(crate) use args::Args;
use exit::{Exit, Failure, OrExit, Outcome};
use jobs::{Job, JobGroup};
use output::Output;
use record::Record;
use transfer::{Session, Transfer};
use write_out::WriteOut;

use crate::input::{self, InputUrl};
use crate::terminal;

pub(crate) fn run(args: &Args) -> ExitCode {
    if args.silent {
        log::set_max_level(log::LevelFilter::Off);
    }
    let exit = run_jobs(args).unwrap_or_else(|failure| {
        terminal::notice(&failure);
        Some(failure.exit)
    });
    exit.map_or(ExitCode::SUCCESS, ExitCode::from)
}

/// Returns the exit code of the last URL that failed. An error concerns the whole run.
fn run_jobs(args: &Args) -> Outcome<Option<Exit>> {
    let groups = JobGroup::parse_all(args)?;
    let template = args.build_template().or_exit(Exit::Read)?;
    let write_out =
        args.write_out.as_deref().map(WriteOut::read).transpose().or_exit(Exit::Read)?;
    let client = args.build_client(&template).or_exit(Exit::Usage)?;
    let head_output = args.dump_header.as_deref().map(Output::create).transpose()?;
    let mut session = Session { args, client, template, head_output };
    let outcome = run_groups(&mut session, &groups, write_out.as_ref());
    if let Some((jar, path)) = session.template.cookie_jar.as_ref().zip(args.cookie_jar.as_ref()) {
        cookies::save_jar(jar, path)?;
    }
    outcome
}

fn run_groups(
    session: &mut Session,
    groups: &[JobGroup],
    write_out: Option<&WriteOut>,
) -> Outcome<Option<Exit>> {
    let mut last_exit = None;
    for job in groups.iter().flat_map(JobGroup::expand) {
        let record = run_job(session, &job);
        if let Some(format) = write_out {
            format.write(&record)?;
        }
        last_exit = record.failure.map(|(exit, _)| exit).or(last_exit);
        if last_exit.is_some() && session.args.fail_early {
            break;
        }
    }
    Ok(last_exit)
}

/// Fetches one URL, and reports any failure.
fn run_job(session: &mut Session, job: &Job) -> Record {
    let mut record = Record::new(job);
    let failure = match input::url(&job.url).or_exit(Exit::MalformedUrl) {
        Err(failure) => Some((failure.exit, format!("URL {}: {failure}", job.url_index + 1))),
        Ok(url) => Transfer::run(session, job, &url, &mut record)
            .err()
            .map(|failure| (failure.exit, describe_failure(&url, &failure))),
    };
    record.finish(failure);
    if let Some((_, message)) = &record.failure
        && (!session.args.silent || session.args.show_error)
    {
        terminal::notice(message);
    }
    record
}

/// The client's errors begin with their origin, which is repeated only if a redirect changed it.
fn describe_failure(url: &InputUrl, failure: &Failure) -> String {
    let (message, origin) = (failure.to_string(), url.parsed.origin().ascii_serialization());
    // The origin may be followed by the server's address, in parentheses.
    let suffix = message.strip_prefix(&origin);
    match suffix.filter(|suffix| suffix.starts_with(": ") || suffix.starts_with(" (")) {
        Some(suffix) => format!("{}{suffix}", redact_url(&url.text)),
        None => format!("{}: {message}", redact_url(&url.text)),
    }
}
