//! curl's `-L`. `send` follows redirects itself, because it shows and times every hop.

use anyhow::{Context, Result};
use http::header::{AUTHORIZATION, HOST, REFERER};
use http::{HeaderMap, Method, StatusCode};
use ringfetch::cookie::Jar;
use ringfetch::{Request, inspect};

use super::cookies::add_cookies;
use super::exit::{Exit, Failure, OrExit, Outcome};
use crate::input::{self, Payload};
use crate::units::parse_count;

#[derive(clap::Args)]
#[group(skip)]
#[command(next_help_heading = "Redirects")]
pub(super) struct RedirectArgs {
    /// Follow redirects
    #[arg(short = 'L', long)]
    location: bool,
    /// As -L, and send credentials to every origin on the way
    #[arg(long)]
    location_trusted: bool,
    /// The most redirects to follow; -1 for no limit
    #[arg(long, value_name = "N", default_value = "50", value_parser = parse_limit)]
    max_redirs: usize,
    /// Keep a POST and its body after a 301
    #[arg(long)]
    post301: bool,
    /// The same after a 302
    #[arg(long)]
    post302: bool,
    /// The same after a 303
    #[arg(long)]
    post303: bool,
}

fn parse_limit(text: &str) -> Result<usize> {
    if text == "-1" { Ok(usize::MAX) } else { parse_count(text) }
}

impl RedirectArgs {
    pub(super) fn is_enabled(&self) -> bool {
        self.location || self.location_trusted
    }

    pub(super) fn check_count(&self, followed_count: usize) -> Outcome {
        let message = || format!("too many redirects (--max-redirs is {})", self.max_redirs);
        match followed_count < self.max_redirs {
            true => Ok(()),
            false => Err(Failure::new(Exit::TooManyRedirects, message())),
        }
    }

    fn changes_to_get(&self, status: StatusCode, method: &Method) -> bool {
        match (status.as_u16(), method) {
            (301, &Method::POST) => !self.post301,
            (302, &Method::POST) => !self.post302,
            (303, &Method::POST) => !self.post303,
            (303, _) => method != Method::HEAD,
            _ => false,
        }
    }
}

/// One request of a redirect chain.
pub(super) struct Hop {
    /// It has no body, and no cookies from the jar.
    pub(super) request: Request,
    pub(super) payload: Option<Payload>,
}

impl Hop {
    /// The URL as it is sent, without credentials or a fragment.
    pub(super) fn format_url(&self) -> String {
        self.request.url().origin().ascii_serialization() + self.request.target()
    }

    pub(super) fn build_request(&self, jar: Option<&Jar>) -> Request {
        let mut request = self.request.try_clone().expect("a hop's request has no body");
        if let Some(payload) = &self.payload {
            *request.body_mut() = payload.create_body();
        }
        if let Some(jar) = jar {
            add_cookies(jar, &mut request);
        }
        request
    }

    /// The hop that follows a redirect to the absolute URL `location`.
    pub(super) fn follow(
        &self,
        args: &RedirectArgs,
        status: StatusCode,
        location: &str,
        updates_referer: bool,
    ) -> Outcome<Self> {
        let url = input::url(location).context("cannot follow a redirect");
        let url = url.or_exit(Exit::MalformedUrl)?;
        let becomes_get = args.changes_to_get(status, self.request.method());
        let payload = self.payload.clone().filter(|_| !becomes_get);
        if payload.as_ref().is_some_and(|payload| !payload.can_replay()) {
            let message = format!(
                "cannot follow a {} redirect: the body is a pipe, which can be sent only once",
                status.as_u16()
            );
            return Err(Failure::new(Exit::Rewind, message));
        }
        let method = if becomes_get { Method::GET } else { self.request.method().clone() };
        let mut request = Request::new(method, &url.text).or_exit(Exit::MalformedUrl)?;
        let is_cross_origin = url.parsed.origin() != self.request.url().origin();
        let has_own_credentials = request.headers().contains_key(AUTHORIZATION);
        let kept = self.request.headers().iter().filter(|&(name, value)| {
            let is_trusted = args.location_trusted && name != HOST;
            let is_dropped =
                (is_cross_origin && !is_trusted && inspect::is_origin_bound(name, value))
                    || (becomes_get && inspect::is_body_header(name))
                    || (has_own_credentials && name == AUTHORIZATION);
            !is_dropped
        });
        let kept: HeaderMap = kept.map(|(name, value)| (name.clone(), value.clone())).collect();
        request.headers_mut().extend(kept);
        if updates_referer {
            let previous = self.format_url().try_into().or_exit(Exit::MalformedUrl)?;
            request.headers_mut().insert(REFERER, previous);
        }
        Ok(Self { request, payload })
    }
}
