//! One request as its caller drives it, for every API: submission, the upload's source, and the
//! streamed response. All of this runs on the caller's side.

use std::future::poll_fn;
use std::mem;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use http::header::TRAILER;
use ringfetch_pool::Time;

use super::Client;
use super::policies::Policies;
use super::redirects::follow_plain_redirects;
use super::upload::Upload;
use super::version::apply_version;
use crate::channel::{BodyFrame, Completion, CompletionSlot, Continuation, Mailbox, Pipe};
use crate::config::Config;
use crate::engine::Command;
use crate::message::{Delivery, Exchange, decompress_body, route_key};
use crate::observe::Trace;
use crate::protocol::{BodyFraming, request_framing};
use crate::request::Submission;
use crate::shard::{ClientShared, ShardHandle, tasks};
use crate::{Body, Error, ErrorKind, Phase, Request, Response, Result, StreamingResponse};

/// Dropping it cancels whatever the shard is still doing for it.
pub(crate) struct Call {
    client: Client,
    shard: usize,
    /// `Time::NEVER` for a shard's own tasks, whose requests begin with its next iteration.
    started: Time,
    /// `None` only while the call is being dropped.
    slot: Option<Arc<CompletionSlot>>,
    /// The shard has the request, or is still streaming its response.
    is_on_shard: bool,
    is_detached: bool,
    /// The body's source, until it has ended or moved to a thread.
    upload: Option<Box<Upload>>,
    upload_pipe: Option<Arc<Pipe>>,
    download: Option<Arc<Pipe>>,
    pub(crate) trace: Trace,
}

impl Call {
    #[inline]
    pub(super) fn new(client: Client) -> Self {
        let (shard, started) = match client.0.shard {
            Some(shard) => (shard, Time::NEVER),
            None => {
                let now = client.shared().clock.now();
                (client.shared().pick_shard(now), now)
            }
        };
        Self::for_shard(client, shard, started)
    }

    #[inline]
    fn for_shard(client: Client, shard: usize, started: Time) -> Self {
        Self {
            client,
            shard,
            started,
            slot: Some(CompletionSlot::new()),
            is_on_shard: false,
            is_detached: false,
            upload: None,
            upload_pipe: None,
            download: None,
            trace: Trace::default(),
        }
    }

    /// A call that the client holds and not its caller. It counts against the mailbox's bound even
    /// on its own shard, where nothing else would stop a task that sends without yielding.
    pub(super) fn detached(client: Client) -> Self {
        let mut call = Self::new(client);
        call.is_detached = true;
        call
    }

    /// A call for a hedge of this one.
    pub(super) fn create_sibling(&self) -> Self {
        let mut sibling = Self::for_shard(self.client.clone(), self.shard, self.started);
        sibling.is_detached = self.is_detached;
        sibling
    }

    /// Exchanges everything but the span with a sibling.
    pub(super) fn swap_attempt(&mut self, sibling: &mut Self) {
        mem::swap(self, sibling);
        mem::swap(&mut self.trace, &mut sibling.trace);
    }

    /// Gives a call that has not been submitted a new slot, and returns the old one.
    pub(super) fn replace_slot(&mut self) -> Arc<CompletionSlot> {
        let old = self.slot().clone();
        self.slot = Some(CompletionSlot::new());
        old
    }

    pub(super) async fn stream(mut self, mut request: Request) -> Result<StreamingResponse> {
        request.0.options.delivery = Delivery::Stream;
        let head = self.send(request).await?;
        Ok(StreamingResponse::new(head, self))
    }

    pub(super) async fn send(&mut self, Request(mut exchange): Request) -> Result<Response> {
        // The context stays here, so that no shard runs the destructors of users' values.
        let mut context = mem::take(&mut exchange.context);
        self.trace.begin(&exchange);
        let (mut exchange, result, resend_count) = 'sent: {
            // This holds with a `Range` too, since the server may ignore it and send the whole body.
            exchange.options.decompress =
                self.shared().config.decompress && exchange.options.delivery != Delivery::Discard;
            if self.client.0.has_policies || !context.is_empty() {
                match Policies::create(self, &mut exchange, &mut context) {
                    Ok(None) => {}
                    Ok(Some(policies)) => {
                        break 'sent Box::pin(policies.send(self, exchange)).await;
                    }
                    Err(error) => break 'sent (exchange, Err(error), 0),
                }
            }
            let mut completion = self.exchange(exchange, None).await;
            if completion.exchange.is_redirect(&self.shared().config) {
                break 'sent Box::pin(follow_plain_redirects(self, completion)).await;
            }
            let result = completion.take_result();
            (completion.exchange, result, 0)
        };
        if !self.is_on_shard {
            self.drop_upload();
        } else if exchange.response.status == http::StatusCode::SWITCHING_PROTOCOLS {
            // A borrow of the box itself would keep it in this future until the end.
            #[allow(clippy::explicit_auto_deref)]
            super::Upgraded::attach(self, &mut *exchange, &mut context);
        }
        let result = if let Err(mut error) = result {
            error.0.route = Some(route_key(&exchange.url).into());
            error.0.timings = exchange.response.timings.take();
            error.0.waited = exchange.response.waited;
            error.0.connection = exchange.response.connection;
            error.0.endpoint = error.0.endpoint.or(exchange.response.peer);
            error.0.context = context;
            Err(error)
        } else {
            if self.shared().config.tls_info {
                context.extend(mem::take(&mut exchange.context));
            }
            // A response that is kept should not keep the request's body alive.
            (exchange.body, exchange.context) = (Body::default(), context);
            if exchange.wants_decoding() && exchange.options.delivery == Delivery::Buffer {
                Box::pin(decompress_body(Response::new(exchange), &self.shared().memory)).await
            } else {
                Ok(Response::new(exchange))
            }
        };
        self.trace.record(&result, resend_count);
        result
    }

    /// Sends one hop at once. The future gives the shard's answer.
    #[inline]
    pub(super) fn exchange(
        &mut self,
        exchange: Box<Exchange>,
        continuation: Option<Box<Continuation>>,
    ) -> impl Future<Output = Completion> {
        let mut refusal = self.submit(exchange, continuation).err();
        poll_fn(move |context| {
            refusal.take().map_or_else(|| self.poll_completion(context), Poll::Ready)
        })
    }

    /// The shard's answer to what has been submitted.
    pub(super) fn wait_for_completion(&mut self) -> impl Future<Output = Completion> {
        poll_fn(|context| self.poll_completion(context))
    }

    pub(super) fn is_detached(&self) -> bool {
        self.is_detached
    }

    pub(super) fn get_shard_index(&self) -> usize {
        self.shard
    }

    /// When the request's timeouts begin. It must not have been submitted yet.
    pub(super) fn get_start_time(&self) -> Time {
        if self.started == Time::NEVER { self.shared().clock.now() } else { self.started }
    }

    pub(super) fn is_downloading(&self) -> bool {
        self.download.is_some()
    }

    /// The next frame of a streamed body. Reading also drives the upload, which may be echoed.
    pub(super) fn poll_download(&mut self, context: &mut Context<'_>) -> Poll<BodyFrame> {
        self.poll_upload(context);
        let Some(pipe) = &self.download else { return Poll::Ready(BodyFrame::End(None)) };
        let next = pipe.pop().or_else(|| {
            pipe.register_caller(context);
            pipe.pop()
        });
        let check_fork = || self.shared().process.check().err().map(BodyFrame::Failed);
        let Some(frame) = next.or_else(check_fork) else { return Poll::Pending };
        if !matches!(frame, BodyFrame::Data(_)) {
            (self.is_on_shard, self.download) = (false, None);
        } else if pipe.has_drained() && pipe.take_waiting_shard() {
            self.send_command(Command::Resume(self.slot().clone()));
        }
        Poll::Ready(frame)
    }

    /// Gives up the rest of the body of a redirect, or of a response that is retried.
    pub(super) fn skip_body(&mut self) {
        if self.download.take().is_some() {
            self.send_command(Command::SkipBody(self.slot().clone()));
        }
    }

    /// Tells the shard that a streamed redirect is the final response.
    pub(super) fn keep_download(&self) {
        if let Some(pipe) = &self.download {
            pipe.start();
            self.send_command(Command::Resume(self.slot().clone()));
        }
    }

    pub(super) fn can_replay_upload(&self) -> bool {
        self.upload_pipe.as_ref().is_none_or(|pipe| pipe.can_replay())
    }

    /// Unlike after a redirect, a shard that still streams the response may yet start the source.
    pub(super) fn can_retry_upload(&self, exchange: &Exchange) -> bool {
        let is_read_once = self.upload_pipe.is_some() && exchange.body.source.is_none();
        self.can_replay_upload() && !(is_read_once && self.is_downloading())
    }

    pub(super) fn has_started_upload(&self) -> bool {
        self.upload_pipe.as_ref().is_some_and(|pipe| pipe.is_started())
    }

    #[inline]
    pub(super) fn drop_upload(&mut self) {
        (self.upload, self.upload_pipe) = (None, None);
    }

    pub(super) fn client(&self) -> &Client {
        &self.client
    }

    /// The settings of the calling client, which differ from the shard's if it is a derived one.
    pub(super) fn config(&self) -> &Config {
        self.client.config()
    }

    #[inline]
    pub(super) fn shared(&self) -> &ClientShared {
        self.client.shared()
    }

    #[inline]
    pub(super) fn mailbox(&self) -> &Arc<Mailbox<Command>> {
        &self.shard().mailbox
    }

    #[inline]
    pub(super) fn slot(&self) -> &Arc<CompletionSlot> {
        self.slot.as_ref().expect("the slot stays until the call is dropped")
    }

    #[inline]
    pub(super) fn shard(&self) -> &ShardHandle {
        &self.shared().shards[self.shard]
    }

    /// Gives the exchange back, with an error, if it is invalid or the shard cannot take it.
    #[inline]
    pub(super) fn submit(
        &mut self,
        mut exchange: Box<Exchange>,
        continuation: Option<Box<Continuation>>,
    ) -> Result<(), Completion> {
        self.is_on_shard = false;
        let framing = match self.prepare(&mut exchange) {
            Ok(framing) => framing,
            Err(error) => return Err(Completion::failed(exchange, error)),
        };
        let (shared, is_cross_thread) = (self.shared(), self.started != Time::NEVER);
        let needs_start = !is_cross_thread && exchange.options.wants_timings(&shared.config);
        let is_continuation = continuation.is_some();
        let command = Command::Submit(Submission {
            exchange,
            slot: self.slot().clone(),
            framing,
            upload: self.upload_pipe.clone(),
            started: if needs_start { shared.clock.now() } else { self.started },
            continuation,
            is_cross_thread,
        });
        let unsent = match self.is_detached {
            true => Some(command),
            false => tasks::send_if_here(self.mailbox(), command),
        };
        let refused = unsent.and_then(|command| self.send_to_mailbox(command, is_continuation));
        if let Some((Command::Submit(submission), error)) = refused {
            return Err(Completion::failed(submission.exchange, error));
        }
        self.is_on_shard = true;
        Ok(())
    }

    #[inline]
    fn prepare(&mut self, exchange: &mut Exchange) -> Result<BodyFraming> {
        let shared = self.shared();
        shared.process.check()?;
        shared.routing.check_scheme(&exchange.url)?;
        if exchange.body.source.is_some() && exchange.body.get_buffers().is_none() {
            self.start_upload(exchange);
        }
        let pipe = self.upload_pipe.as_ref();
        let length = pipe.map_or(exchange.body.length(), |pipe| pipe.declared_length());
        let framing = request_framing(&exchange.headers, length).map_err(Error::invalid_request)?;
        // Only chunked framing can carry trailers.
        let has_trailers = pipe.is_some() && exchange.headers.contains_key(TRAILER);
        let framing = if has_trailers { BodyFraming::Chunked } else { framing };
        if let Some(version) = exchange.get_version() {
            apply_version(exchange, version, framing, &self.shared().routing)?;
        }
        Ok(framing)
    }

    /// Takes the body's source. One that can be replayed also stays in the exchange, for a later hop.
    fn start_upload(&mut self, exchange: &mut Exchange) {
        let mut body = exchange.body.try_clone().unwrap_or_else(|| mem::take(&mut exchange.body));
        if let Some(streamed) = body.source.take() {
            let upload = Upload::new(
                streamed.source,
                streamed.length,
                self.mailbox(),
                self.slot(),
                self.client.shared(),
            );
            (self.upload_pipe, self.upload) = (Some(upload.pipe()), Some(upload));
        }
    }

    /// Gives the command back, with the reason, if it cannot be queued.
    #[inline]
    fn send_to_mailbox(&self, command: Command, is_continuation: bool) -> Option<(Command, Error)> {
        let (shared, shard) = (self.shared(), self.shard());
        if !is_continuation && shared.drain.is_shutting_down() {
            return Some((command, Error::shutdown()));
        }
        let bound = shared.submission_bound();
        if shard.mailbox.reserve(bound) {
            return Some((shard.mailbox.send(command).err()?, shard.status.build_ended_error()));
        }
        shard.status.count_overload();
        let message = format!(
            "shard {} has fallen behind by {bound} requests, a bound that grows with max_total \
             and max_waiters",
            shard.name
        );
        Some((command, Error::new(ErrorKind::Overloaded, message).with_phase(Phase::Queue)))
    }

    #[inline]
    pub(super) fn poll_completion(&mut self, context: &mut Context<'_>) -> Poll<Completion> {
        self.poll_upload(context);
        let mut completion = ready!(self.slot().poll(context));
        self.download = completion.continuation.as_mut().and_then(|rest| rest.download.take());
        self.is_on_shard = self.download.is_some();
        if self.started != Time::NEVER {
            self.mailbox().relay.help();
        }
        Poll::Ready(completion)
    }

    #[inline]
    pub(super) fn poll_upload(&mut self, context: &mut Context<'_>) {
        if let Some(upload) = self.upload.take() {
            self.upload = upload.drive(&self.shared().readers, context);
        }
    }

    fn send_command(&self, command: Command) {
        tasks::send_command(self.mailbox(), command);
    }
}

impl Drop for Call {
    #[inline]
    fn drop(&mut self) {
        if let Some(pipe) = &self.download {
            // A busy shard may drop its end of the pipe only after the trim.
            let byte_count = pipe.discard_frames();
            self.shared().trimmer.record_dropped(byte_count, &self.shared().threads);
        }
        match self.slot.take() {
            Some(slot) if self.is_on_shard && slot.cancel() => {
                self.send_command(Command::Cancel(slot))
            }
            slot => slot.into_iter().for_each(CompletionSlot::recycle),
        }
    }
}
