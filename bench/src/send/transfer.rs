//! One URL, with its redirects and retries.

use std::thread;

use futures_lite::StreamExt;
use futures_lite::future::block_on;
use http::header::{CONTENT_ENCODING, SET_COOKIE};
use http::{HeaderMap, Method, StatusCode};
use ringfetch::cookie::CookieStore;
use ringfetch::redact::redact_url;
use ringfetch::{Client, StreamingResponse, inspect};

use super::exit::{Exit, Failure, OrExit, Outcome, diagnose_error};
use super::jobs::Job;
use super::output::Output;
use super::progress::Progress;
use super::record::Record;
use super::redirects::Hop;
use super::request_heads::RequestHeads;
use super::retry::Backoff;
use super::{Args, verbose};
use crate::input::{InputUrl, Payload, RequestTemplate};
use crate::terminal;

/// What all transfers share.
pub(super) struct Session<'a> {
    pub(super) args: &'a Args,
    pub(super) client: Client,
    pub(super) template: RequestTemplate,
    /// The file of `-D`.
    pub(super) head_output: Option<Output>,
}

pub(super) struct Transfer<'a, 'b> {
    session: &'a mut Session<'b>,
    record: &'a mut Record,
    output: Output,
}

impl<'a, 'b> Transfer<'a, 'b> {
    pub(super) fn run(
        session: &'a mut Session<'b>,
        job: &Job,
        url: &InputUrl,
        record: &'a mut Record,
    ) -> Outcome {
        let output = session.args.output.create_output(&job.destination, url)?;
        record.output_path = output.get_path().map(Into::into);
        let mut transfer = Self { session, record, output };
        let first_hop = transfer.build_first_hop(job, url)?;
        transfer.run_attempts(job, &first_hop)
    }

    fn build_first_hop(&self, job: &Job, url: &InputUrl) -> Outcome<Hop> {
        let Session { args, client, template, .. } = &*self.session;
        let template = template.complete(job.upload.as_deref()).or_exit(Exit::Read)?;
        let url = template.complete_url(url).or_exit(Exit::MalformedUrl)?;
        let method = template.method.clone().unwrap_or(match (args.head, &template.payload) {
            (true, _) => Method::HEAD,
            (false, Some(_)) => Method::POST,
            (false, None) => Method::GET,
        });
        let request = match args.path_as_is {
            true => client.request(method, url.to_typed_uri().or_exit(Exit::MalformedUrl)?),
            false => client.request(method, &url.text),
        };
        let request = args.connect.authenticate(request).headers(template.headers.set.clone());
        let request = template.headers.apply_removals(request.build().or_exit(Exit::MalformedUrl)?);
        Ok(Hop { request, payload: template.payload })
    }

    fn run_attempts(&mut self, job: &Job, first_hop: &Hop) -> Outcome {
        let args = self.session.args;
        let mut backoff = Backoff::new(&args.retry);
        let can_replay = || first_hop.payload.as_ref().is_none_or(Payload::can_replay);
        loop {
            let (cause, delay) = match self.fetch_final_response(first_hop) {
                Ok(response)
                    if args
                        .retry
                        .covers_status(response.status(), args.fails_on(response.status()))
                        && can_replay()
                        && let Some(delay) =
                            backoff.take_delay(inspect::parse_retry_after(response.headers())) =>
                {
                    (describe_status(response.status()), delay)
                }
                response => match response.and_then(|response| self.write_response(response)) {
                    Err(failure)
                        if args.retry.covers_failure(&failure)
                            && can_replay()
                            && self.output.can_rewind()
                            && let Some(delay) = backoff.take_delay(None) =>
                    {
                        (failure.to_string(), delay)
                    }
                    outcome => return outcome,
                },
            };
            if !args.silent {
                let remaining = backoff.count_remaining();
                terminal::notice(format!(
                    "{cause}; retrying in {delay:?} ({remaining} left after that)"
                ));
            }
            self.output.rewind()?;
            thread::sleep(delay);
            self.record.restart(job);
        }
    }

    fn fetch_final_response(&mut self, first_hop: &Hop) -> Outcome<StreamingResponse> {
        let args = self.session.args;
        let mut later_hop = None;
        loop {
            let hop = later_hop.as_ref().unwrap_or(first_hop);
            let response = self.send_hop(hop)?;
            let location = inspect::resolve_location(&response);
            self.record.redirect_url = location.clone().and_then(Result::ok);
            let Some(location) = location.filter(|_| args.redirects.is_enabled()) else {
                return Ok(response);
            };
            self.write_head(&response)?;
            args.redirects.check_count(self.record.redirect_count)?;
            let (location, updates_referer) = (location?, args.request.updates_referer());
            later_hop =
                Some(hop.follow(&args.redirects, response.status(), &location, updates_referer)?);
            self.record.redirect_count += 1;
            if args.verbose {
                verbose::show_note(&format!("Following the redirect to {}", redact_url(&location)));
            }
        }
    }

    fn send_hop(&mut self, hop: &Hop) -> Outcome<StreamingResponse> {
        let Session { args, client, template, head_output } = &mut *self.session;
        let (elapsed, url) = (self.record.start_hop(hop), hop.request.url());
        args.check_scheme(url.scheme())?;
        let request = hop.build_request(template.cookie_jar.as_deref());
        let heads = match args.verbose || args.write_out.is_some() {
            true => RequestHeads::render(client, &request)?,
            false => RequestHeads::default(),
        };
        let mut builder = client.prepared(request);
        if let Some(timeout) = args.get_timeout(elapsed) {
            builder = builder.timeout(timeout);
        }
        let version = args.get_version(url.scheme());
        let result = match args.verbose {
            true => {
                verbose::wait_with_preview(&heads.get_head(version), || builder.stream_blocking())
            }
            false => builder.stream_blocking(),
        };
        let (connection, peer, version) = match &result {
            Ok(response) => {
                (response.connection(), response.remote_addr(), Some(response.version()))
            }
            Err(error) => (error.connection(), error.endpoint(), version),
        };
        self.record.add_result(&result);
        if let Some(connection) = connection {
            let head = heads.get_head(version);
            self.record
                .add_request(&head, hop.payload.as_ref().map_or(0, Payload::count_sent_bytes));
            if args.verbose {
                verbose::show_connection(url, peer, connection);
                verbose::show_request(&head);
            }
        }
        let response = result.map_err(|error| diagnose_error(args, url, error))?;
        if args.verbose {
            verbose::show_response(response.raw_head());
        }
        if let Some(jar) = &template.cookie_jar {
            jar.set_cookies(&mut response.headers().get_all(SET_COOKIE).iter(), url);
        }
        if let Some(output) = head_output {
            output.write(response.raw_head())?;
        }
        Ok(response)
    }

    fn write_head(&mut self, response: &StreamingResponse) -> Outcome {
        let args = self.session.args;
        if args.include || args.head { self.output.write(response.raw_head()) } else { Ok(()) }
    }

    fn write_response(&mut self, response: StreamingResponse) -> Outcome {
        let (args, status) = (self.session.args, response.status());
        self.write_head(&response)?;
        if !(args.fail && args.fails_on(status)) {
            self.write_body(response)?;
        }
        match args.fails_on(status) {
            true => Err(Failure::new(Exit::HttpStatus, describe_status(status))),
            false => Ok(()),
        }
    }

    fn write_body(&mut self, response: StreamingResponse) -> Outcome {
        let args = self.session.args;
        let shows_progress = args.shows_progress() && !self.output.is_terminal();
        let mut progress = Progress::new(shows_progress, response.content_length());
        let undecoded = find_content_coding(response.headers()).filter(|_| args.compressed);
        let mut body = response.into_body();
        while let Some(chunk) = block_on(body.next()) {
            let chunk = chunk?;
            if let Some(coding) = &undecoded {
                let message = format!("--compressed cannot decode the Content-Encoding {coding}");
                return Err(Failure::new(Exit::ContentEncoding, message));
            }
            self.output.write_body(&chunk)?;
            self.record.download_bytes += chunk.len() as u64;
            progress.advance(chunk.len());
        }
        if let Some(encoded_length) = inspect::get_encoded_length(&body) {
            self.record.download_bytes = encoded_length;
        }
        // An empty body still creates its file.
        self.output.write(b"")
    }
}

fn describe_status(status: StatusCode) -> String {
    format!("the server answered {status}")
}

/// The client removes `Content-Encoding` when it decodes a body, so a coding found here remains.
fn find_content_coding(headers: &HeaderMap) -> Option<String> {
    let is_identity = |name: &str| ["", "identity", "none"].contains(&name.trim());
    let values = headers.get_all(CONTENT_ENCODING).iter();
    values
        .map(|value| String::from_utf8_lossy(value.as_bytes()).to_lowercase())
        .find(|codings| !codings.split(',').all(is_identity))
}
