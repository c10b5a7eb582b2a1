//! What a request does beyond a plain exchange: its own options, its client's settings if that is a
//! derived one, trace headers, cookies, retries and hedges.

use std::future::poll_fn;

use futures_lite::FutureExt;
use http::Extensions;

use super::Call;
use super::cookies::RequestCookies;
use super::redirects::follow_redirects;
use super::resend::Resender;
use crate::channel::{Completion, Continuation};
use crate::message::{Delivery, Exchange};
use crate::{Error, Phase, RequestOptions, Result, redirect};

/// The last exchange, its result, and the number of redirects, retries and hedges.
pub(super) type SendResult = (Box<Exchange>, Result<()>, usize);

/// The default is that of a request with nothing but its client's redirect policy.
#[derive(Default)]
pub(super) struct Policies {
    pub(super) redirect: Option<redirect::Policy>,
    cookies: Option<RequestCookies>,
    resender: Option<Box<Resender>>,
}

impl Policies {
    /// Writes the settings that a shard needs to `exchange`. Returns `None` if there are no others.
    #[inline(never)]
    pub(super) fn create(
        call: &Call,
        exchange: &mut Exchange,
        context: &mut Extensions,
    ) -> Result<Option<Box<Self>>> {
        let own = context.remove::<RequestOptions>();
        if own.is_none() && !call.client().0.has_policies {
            return Ok(None);
        }
        let (own, config) = (own.unwrap_or_default().validate()?, call.config());
        own.apply(exchange);
        if let Some(derived) = &call.client().0.derived {
            derived.apply(exchange);
        }
        exchange.options.decompress = own.decompress.unwrap_or(config.decompress)
            && exchange.options.delivery != Delivery::Discard;
        #[cfg(feature = "opentelemetry")]
        if own.propagate_trace_context.unwrap_or(config.propagate_trace_context) {
            call.trace.inject_context(exchange)?;
        }
        let resender = Resender::create(call, exchange, own.retry_policy, own.hedge_after);
        let (redirect, cookies) = (own.redirect, RequestCookies::create(config));
        let is_needed = redirect.is_some() || cookies.is_some() || resender.is_some();
        Ok(is_needed.then(|| Box::new(Self { redirect, cookies, resender })))
    }

    pub(super) async fn send(
        mut self: Box<Self>,
        call: &mut Call,
        exchange: Box<Exchange>,
    ) -> SendResult {
        let may_hedge = self.resender.as_ref().is_some_and(|resender| resender.may_hedge());
        let sent = if may_hedge && call.is_detached() {
            // The slot of a `RequestHandle` must outlast an attempt that loses and is cancelled.
            let handle_slot = call.replace_slot();
            let blank = Exchange::new(exchange.method.clone(), exchange.url.clone());
            let cancelled = async {
                poll_fn(|context| handle_slot.poll_cancelled(context)).await;
                (blank, Err(Error::cancelled().with_phase(Phase::FirstByte).with_sent(true)), 0)
            };
            self.send_hops(call, exchange).or(cancelled).await
        } else {
            self.send_hops(call, exchange).await
        };
        match &self.resender {
            Some(resender) => resender.include_attempts(sent),
            None => sent,
        }
    }

    async fn send_hops(&mut self, call: &mut Call, exchange: Box<Exchange>) -> SendResult {
        let mut completion = self.send_hop(call, exchange, None).await;
        if completion.exchange.is_redirect(&call.shared().config) {
            return Box::pin(follow_redirects(call, completion, self)).await;
        }
        let result = completion.take_result();
        (completion.exchange, result, 0)
    }

    /// Sends one hop, with its retries and hedges.
    pub(super) async fn send_hop(
        &mut self,
        call: &mut Call,
        mut exchange: Box<Exchange>,
        continuation: Option<Box<Continuation>>,
    ) -> Completion {
        if let Some(resender) = &mut self.resender {
            return Box::pin(resender.send_hop(call, exchange, continuation, &mut self.cookies))
                .await;
        }
        self.cookies.iter_mut().for_each(|cookies| cookies.set_header(&mut exchange));
        let completion = call.exchange(exchange, continuation).await;
        self.cookies.iter().for_each(|cookies| cookies.store_response(&completion.exchange));
        completion
    }
}
