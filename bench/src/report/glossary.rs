//! The explanations on the page, for a reader who did not make the run.

pub(super) const PERCENTILE_CHART: &str =
    "The time within which each share of the requests ended. The slowest are on the right.";
pub(super) const LATENCY_CHART: &str = "Percentiles of the requests that ended in each second.";
pub(super) const RATE_CHART: &str =
    "Requests per second. Where ok is below offered, requests failed or fell behind.";
pub(super) const ERROR_CHART: &str = "The requests that failed in each second, by outcome.";
pub(super) const PHASE_CHART: &str = "Where the mean request spent its time, in order.";
pub(super) const SWEEP_CHART: &str = "Latency at each rate that was tried, and the objective.";
pub(super) const STAGE_TABLE: &str = "A request belongs to the stage in which it was scheduled. \
    ok/s counts the successes that ended within the stage.";

pub(super) const TERMS: [(&str, &str); 18] = [
    ("p50, p99", "Percentiles: 50% or 99% of the requests took at most this long."),
    (
        "latency",
        "From a request's scheduled start to its last byte, including any wait to be sent. \
         A failure can raise a percentile, and never lowers one.",
    ),
    ("service", "From the first byte written to the last byte read."),
    ("lag", "How late the load generator itself started a request."),
    ("first_chunk", "From the scheduled start to the first byte of the body."),
    ("chunk_gap", "The time between two consecutive chunks of a body."),
    ("closed loop", "Each caller sends a request when its previous one has ended."),
    (
        "open loop",
        "Requests start on a schedule, at the offered rate, however the server responds.",
    ),
    ("ok", "A complete response that passed its checks. By default, any status under 400 passes."),
    ("errors, failed", "Bad statuses, failed checks, timeouts, rejections and network errors."),
    ("bad status", "A status of 400 or above, where no status was expected."),
    ("check failed", "A response without the expected status, header or body text."),
    ("unfinished", "Not sent by the end of the run, or interrupted. It is not an error."),
    ("95% interval, ±", "The confidence interval of a metric's mean over repeated runs."),
    ("within noise", "The runs vary too much to show a difference, or it is under 3%."),
    ("unconfirmed", "Larger than the variation within single runs. Repeated runs can confirm it."),
    ("shard", "One thread of the generator. Near 100% busy, it limits the result."),
    ("dial", "An attempt to open a connection."),
];
