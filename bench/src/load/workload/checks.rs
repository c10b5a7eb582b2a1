//! What a response must have to count as a success.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::ops::RangeInclusive;

use anyhow::{Context, Result, ensure};
use http::{HeaderName, StatusCode};
use memchr::memmem::Finder;
use ringfetch::Response;

/// The most characters of an expected text that a failure quotes.
const MAX_QUOTED_LENGTH: usize = 80;

/// The checks of one target. A status must match one entry, and all other entries must match.
#[derive(Clone, Debug, Default)]
pub(crate) struct Checks {
    statuses: Vec<RangeInclusive<u16>>,
    headers: Vec<(HeaderName, Finder<'static>)>,
    body_texts: Vec<Finder<'static>>,
}

/// The first check that a response failed. Its text quotes nothing of the response but the status,
/// and no header value, so it can be saved in a report.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum CheckFailure<'a> {
    Status { actual: StatusCode, expected: &'a [RangeInclusive<u16>] },
    MissingHeader { name: &'a HeaderName },
    HeaderValue { name: &'a HeaderName },
    Body { expected: &'a [u8] },
}

/// Checks a body that arrives in chunks, in memory that does not grow with the body.
pub(crate) struct BodyMatcher<'a> {
    unmatched: Vec<&'a Finder<'static>>,
    /// The end of the previous chunks, in which a match may have started.
    tail: Vec<u8>,
}

impl Checks {
    /// Adds a list such as `200,3xx,400-404`.
    pub(super) fn add_statuses(&mut self, list: &str) -> Result<()> {
        for entry in list.split(',') {
            let range = parse_status_range(entry.trim());
            self.statuses
                .push(range.context("expected statuses such as 200,204 or 2xx or 200-299")?);
        }
        Ok(())
    }

    /// Adds `Name` or `Name: text`.
    pub(super) fn add_header(&mut self, line: &str) -> Result<()> {
        let (name, text) = line.split_once(':').unwrap_or((line, ""));
        let name = name.trim().parse().ok().context("expected 'Name' or 'Name: text'")?;
        self.headers.push((name, Finder::new(text.trim()).into_owned()));
        Ok(())
    }

    pub(super) fn add_body_text(&mut self, text: &str) -> Result<()> {
        ensure!(!text.is_empty(), "the expected text is empty, so every body would match");
        self.body_texts.push(Finder::new(text).into_owned());
        Ok(())
    }

    /// These checks, with those of `defaults` for each kind that they lack.
    pub(super) fn inherit(self, defaults: &Self) -> Self {
        fn select<T: Clone>(own: Vec<T>, default: &[T]) -> Vec<T> {
            if own.is_empty() { default.to_vec() } else { own }
        }
        Self {
            statuses: select(self.statuses, &defaults.statuses),
            headers: select(self.headers, &defaults.headers),
            body_texts: select(self.body_texts, &defaults.body_texts),
        }
    }

    pub(super) fn has_placeholder(&self) -> bool {
        let mut texts = self.headers.iter().map(|(_, text)| text).chain(&self.body_texts);
        texts.any(|text| memchr::memmem::find(text.needle(), b"{{").is_some())
    }

    pub(super) fn needs_body(&self) -> bool {
        !self.body_texts.is_empty()
    }

    /// Whether `status` is 400 or above and no status is expected. That is the outcome `bad_status`,
    /// which takes precedence over a failed check.
    #[inline]
    pub(crate) fn is_bad_status(&self, status: StatusCode) -> bool {
        status.as_u16() >= 400 && self.statuses.is_empty()
    }

    /// Checks a buffered response.
    #[inline]
    pub(crate) fn check_response(&self, response: &Response) -> Result<(), CheckFailure<'_>> {
        self.check_head(response.status(), response.raw_head())?;
        match self.body_texts.iter().find(|text| text.find(response.body()).is_none()) {
            Some(text) => Err(CheckFailure::Body { expected: text.needle() }),
            None => Ok(()),
        }
    }

    /// Checks the status and headers. Scanning `raw_head` avoids the cost of a `HeaderMap`.
    #[inline]
    pub(crate) fn check_head(
        &self,
        status: StatusCode,
        raw_head: &[u8],
    ) -> Result<(), CheckFailure<'_>> {
        let expected = &self.statuses[..];
        if !expected.is_empty() && !expected.iter().any(|range| range.contains(&status.as_u16())) {
            return Err(CheckFailure::Status { actual: status, expected });
        }
        self.headers.iter().try_for_each(|(name, text)| {
            let mut values = find_header_values(raw_head, name).peekable();
            values.peek().ok_or(CheckFailure::MissingHeader { name })?;
            let is_match = values.any(|value| text.find(value).is_some());
            is_match.then_some(()).ok_or(CheckFailure::HeaderValue { name })
        })
    }

    /// Starts the check of a streamed body. It allocates only if a text is expected.
    pub(crate) fn create_body_matcher(&self) -> BodyMatcher<'_> {
        BodyMatcher { unmatched: self.body_texts.iter().collect(), tail: Vec::new() }
    }
}

impl<'a> BodyMatcher<'a> {
    pub(crate) fn handle_chunk(&mut self, chunk: &[u8]) {
        let Some(overlap) = self.unmatched.iter().map(|text| text.needle().len() - 1).max() else {
            return;
        };
        let (start, rest) = chunk.split_at(overlap.min(chunk.len()));
        self.tail.extend_from_slice(start);
        self.unmatched.retain(|text| text.find(&self.tail).or_else(|| text.find(chunk)).is_none());
        self.tail.extend_from_slice(&rest[rest.len().saturating_sub(overlap)..]);
        self.tail.drain(..self.tail.len().saturating_sub(overlap));
    }

    /// Call this at the end of the body.
    pub(crate) fn finish(self) -> Result<(), CheckFailure<'a>> {
        self.unmatched
            .first()
            .map_or(Ok(()), |text| Err(CheckFailure::Body { expected: text.needle() }))
    }
}

impl Hash for Checks {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (&self.statuses, self.headers.len(), self.body_texts.len()).hash(state);
        self.headers.iter().for_each(|(name, text)| (name.as_str(), text.needle()).hash(state));
        self.body_texts.iter().for_each(|text| text.needle().hash(state));
    }
}

impl fmt::Display for CheckFailure<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Status { actual, expected } => {
                let format_range = |range: &RangeInclusive<u16>| match (range.start(), range.end())
                {
                    (low, high) if low == high => low.to_string(),
                    (low, high) => format!("{low}-{high}"),
                };
                let expected: Vec<_> = expected.iter().map(format_range).collect();
                write!(
                    formatter,
                    "the status is {}, expected {}",
                    actual.as_u16(),
                    expected.join(",")
                )
            }
            Self::MissingHeader { name } => write!(formatter, "the header {name} is missing"),
            Self::HeaderValue { name } => {
                write!(formatter, "the header {name} does not contain the expected text")
            }
            Self::Body { expected } => {
                let text = String::from_utf8_lossy(expected);
                write!(formatter, "the body does not contain '{text:.MAX_QUOTED_LENGTH$}'")
            }
        }
    }
}

fn parse_status_range(text: &str) -> Option<RangeInclusive<u16>> {
    let parse = |text: &str| text.trim().parse::<StatusCode>().ok().map(|status| status.as_u16());
    let (low, high) = match text.to_ascii_lowercase().strip_suffix("xx") {
        Some(class) => (parse(&format!("{class}00"))?, parse(&format!("{class}99"))?),
        None => {
            let (low, high) = text.split_once('-').unwrap_or((text, text));
            (parse(low)?, parse(high)?)
        }
    };
    (low <= high).then_some(low..=high)
}

fn find_header_values<'a>(raw_head: &'a [u8], name: &HeaderName) -> impl Iterator<Item = &'a [u8]> {
    let name = name.as_str().as_bytes();
    memchr::memchr_iter(b'\n', raw_head).filter_map(move |line_end| {
        let (line_name, rest) = raw_head[line_end + 1..].split_at_checked(name.len())?;
        let rest = line_name.eq_ignore_ascii_case(name).then_some(rest)?;
        // The client accepts spaces before the colon, and a value that is folded over lines.
        let value = rest.trim_ascii_start().strip_prefix(b":")?;
        let is_last_line = |&end: &usize| !matches!(value.get(end + 1), Some(b' ' | b'\t'));
        Some(&value[..memchr::memchr_iter(b'\n', value).find(is_last_line)?])
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_streamed_body_gives_the_same_result_for_any_chunk_boundaries() {
        let mut rng = fastrand::Rng::with_seed(16);
        for _ in 0..2000 {
            let mut generate_text = |max_length| -> String {
                (0..rng.usize(1..max_length)).map(|_| rng.char('a'..='b')).collect()
            };
            let (texts, body) = ([generate_text(8), generate_text(4)], generate_text(40));
            let mut checks = Checks::default();
            texts.iter().for_each(|text| checks.add_body_text(text).unwrap());
            let mut matcher = checks.create_body_matcher();
            let mut rest = body.as_bytes();
            while let Some(chunk) = rest.split_off(..rng.usize(0..20).min(rest.len())) {
                matcher.handle_chunk(chunk);
                if rest.is_empty() {
                    break;
                }
            }
            let missing = texts.iter().find(|text| !body.contains(*text));
            let expected = missing.map(|text| CheckFailure::Body { expected: text.as_bytes() });
            assert_eq!(matcher.finish().err(), expected, "{texts:?} in {body}");
        }
    }
}
