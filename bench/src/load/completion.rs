//! How a request ended, in one form for buffered and streamed responses.

use std::time::Duration;

use http::StatusCode;
use ringfetch::{ConnectionInfo, Error, ErrorKind, Response, Timings};

use super::workload::{CheckFailure, Checks, RequestInfo};
use crate::report::Outcome;
use crate::units::nanoseconds;

pub(super) struct Completion<'a> {
    pub(super) info: RequestInfo,
    pub(super) moments: Moments,
    pub(super) result: Result<Received<'a>, &'a Error>,
}

/// The moments of one request, in nanoseconds from the start of the run.
#[derive(Clone, Copy)]
pub(super) struct Moments {
    pub(super) due: u64,
    pub(super) submitted: u64,
    pub(super) ended: u64,
}

/// A complete response.
pub(super) struct Received<'a> {
    pub(super) status: StatusCode,
    pub(super) is_bad_status: bool,
    pub(super) check_failure: Option<CheckFailure<'a>>,
    pub(super) byte_count: u64,
    /// The time that the request spent in the client before it had a connection.
    pub(super) waited: Duration,
    pub(super) timings: Option<&'a Timings>,
    pub(super) connection: Option<ConnectionInfo>,
    /// As much of the body as was kept.
    pub(super) body: &'a [u8],
}

impl Completion<'_> {
    #[inline]
    pub(super) fn get_outcome(&self) -> Outcome {
        match &self.result {
            Ok(received) if received.is_bad_status => Outcome::BadStatus,
            Ok(received) if received.check_failure.is_some() => Outcome::CheckFailed,
            Ok(_) => Outcome::Ok,
            Err(error) if error.is_timeout() => Outcome::Timeout,
            Err(error) if error.kind() == ErrorKind::Rejected => Outcome::Rejected,
            Err(_) => Outcome::Error,
        }
    }

    /// In nanoseconds. None if the request was never sent.
    #[inline]
    pub(super) fn get_service_time(&self) -> Option<u64> {
        let waited = match &self.result {
            Ok(received) => received.waited,
            Err(error) => error.may_have_been_sent().then(|| error.waited())?,
        };
        Some((self.moments.ended - self.moments.submitted).saturating_sub(nanoseconds(waited)))
    }

    /// The connection that carried the request, if it was sent.
    #[inline]
    pub(super) fn get_connection(&self) -> Option<ConnectionInfo> {
        match &self.result {
            Ok(received) => received.connection,
            Err(error) => error.connection().filter(|_| error.may_have_been_sent()),
        }
    }
}

impl Moments {
    pub(super) fn latency(self) -> u64 {
        self.ended - self.due
    }
}

impl<'a> Received<'a> {
    #[inline]
    pub(super) fn check(response: &'a Response, checks: &'a Checks) -> Self {
        let is_bad_status = checks.is_bad_status(response.status());
        Self {
            status: response.status(),
            is_bad_status,
            check_failure: if is_bad_status { None } else { checks.check_response(response).err() },
            byte_count: response.received_bytes(),
            waited: response.waited(),
            timings: response.timings(),
            connection: response.connection(),
            body: response.body(),
        }
    }
}
