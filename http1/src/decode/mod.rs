//! Bytes to responses. Every change of state is in this file.

mod chunked;
mod error;
mod event;
mod map;
mod section;
mod sloppy;
mod summary;
mod well_formed;

use std::fmt;

use http::{HeaderMap, Method, StatusCode};

pub use error::DecodeError;
pub use event::{CloseCause, End, Event, Head, Persistence};
pub use map::header_map;

use crate::limits::{MAX_HEAD_BYTES, MAX_INTERIM_HEADS};
use chunked::{Chunked, Step};
use error::Fault;
use section::{Part, Section};
use summary::{Framing, Summary};

type Decoded<'a> = Result<(usize, Event<'a>), DecodeError>;

/// Decodes the response to one request.
///
/// It allocates only for trailers, and for a head that is sloppy or split between inputs.
pub struct Decoder {
    state: State,
    asked: Asked,
    allows_upgrade: bool,
    persistence: Persistence,
    section: Section,
}

#[derive(Clone, Copy)]
enum State {
    Head { interims: usize, blank_bytes: usize },
    Length { remaining: u64 },
    Chunked(Chunked),
    Trailers,
    UntilClose,
}

const COMPLETE: State = State::Length { remaining: 0 };

/// What the request's method means for the response's body.
#[derive(Clone, Copy)]
enum Asked {
    Content,
    HeadOnly,
    Tunnel,
}

impl Decoder {
    /// A decoder for the response to a request with this method.
    #[inline]
    pub fn new(method: &Method) -> Self {
        Self {
            state: State::Head { interims: 0, blank_bytes: 0 },
            asked: match *method {
                Method::HEAD => Asked::HeadOnly,
                Method::CONNECT => Asked::Tunnel,
                _ => Asked::Content,
            },
            allows_upgrade: false,
            persistence: Persistence::Close(CloseCause::UntilClose),
            section: Section::default(),
        }
    }

    /// Sets whether the request has asked for an upgrade. If so, a 101 is a final head, and all
    /// input after it is [`Event::Data`]. Otherwise it is an error.
    #[inline]
    #[must_use]
    pub fn allow_upgrade(self, allows_upgrade: bool) -> Self {
        Self { allows_upgrade, ..self }
    }

    /// Returns how many bytes of `input` were consumed, and the next event.
    ///
    /// Call it again with the rest, even if that is empty, until [`Event::NeedMore`],
    /// [`Event::End`] or an error. After an error the decoder is of no more use.
    #[inline]
    pub fn decode<'a>(&'a mut self, input: &'a [u8]) -> Result<(usize, Event<'a>), DecodeError> {
        match &mut self.state {
            &mut State::Head { interims, blank_bytes } => self.head(input, interims, blank_bytes),
            State::Length { remaining: 0 } => Ok((0, Event::End(self.end(None)))),
            _ if input.is_empty() => Ok((0, Event::NeedMore)),
            State::Length { remaining } => {
                let data = take(input, remaining);
                Ok((data.len(), Event::Data(data)))
            }
            State::UntilClose => Ok((input.len(), Event::Data(input))),
            State::Chunked(chunked) => match chunked.step(input)? {
                (used, Step::Data(data)) => Ok((used, Event::Data(data))),
                (used, Step::NeedMore) => Ok((used, Event::NeedMore)),
                (used, Step::LastChunk) => {
                    self.state = State::Trailers;
                    self.section = Section::default();
                    self.trailers(input, used)
                }
            },
            State::Trailers => self.trailers(input, 0),
        }
    }

    /// Counts `length` bytes of a body with a declared length as received, for a caller that has
    /// read them straight into its own buffer.
    ///
    /// # Panics
    ///
    /// If the decoder does not expect at least `length` more bytes of such a body.
    pub fn skip_body(&mut self, length: u64) {
        match &mut self.state {
            State::Length { remaining } if length <= *remaining => *remaining -= length,
            _ => panic!("the next {length} bytes are not all part of a body of declared length"),
        }
    }

    /// Tells the decoder that the stream has ended, which is an error unless the response is whole.
    pub fn finish(&mut self) -> Result<End, DecodeError> {
        let fault = match self.state {
            State::UntilClose | State::Length { remaining: 0 } => return Ok(self.end(None)),
            State::Head { .. } if self.section.bytes().is_empty() => Fault::NoResponse,
            State::Head { .. } => Fault::ClosedIn(Part::Head.name()),
            State::Length { remaining } => Fault::ShortBody { missing: remaining },
            State::Chunked(_) => Fault::ClosedIn("chunked body"),
            State::Trailers => Fault::ClosedIn(Part::Trailers.name()),
        };
        Err(fault.into())
    }

    fn head<'a>(&'a mut self, input: &'a [u8], interims: usize, blank_bytes: usize) -> Decoded<'a> {
        let fresh = self.section.bytes().is_empty();
        // Some servers end the previous response with a line break too many.
        let start = input.iter().take_while(|b| fresh && matches!(b, b'\r' | b'\n')).count();
        let blank_bytes = blank_bytes + start;
        if blank_bytes > MAX_HEAD_BYTES {
            return Err(Fault::TooLarge(Part::Head).into());
        }
        let rest = &input[start..];

        let whole = if fresh { Summary::of_well_formed(rest) } else { None };
        let (summary, length) = match whole {
            Some(whole) => whole,
            None => {
                let gathered = self.section.gather(rest, Part::Head);
                sloppy::check_start(self.section.bytes())?;
                let Some(length) = gathered? else {
                    self.state = State::Head { interims, blank_bytes };
                    return Ok((input.len(), Event::NeedMore));
                };
                (Summary::of(self.section.bytes())?, length)
            }
        };

        let Summary { status, version, has_content_encoding, .. } = summary;
        let (body_length, has_content_encoding) = if !status.is_informational() {
            (self.start_body(&summary)?, has_content_encoding)
        } else if status == StatusCode::SWITCHING_PROTOCOLS {
            if !self.allows_upgrade {
                return Err(Fault::UnrequestedUpgrade.into());
            }
            self.state = State::UntilClose;
            (Some(0), false)
        } else {
            if interims == MAX_INTERIM_HEADS {
                return Err(Fault::TooManyInterims.into());
            }
            self.state = State::Head { interims: interims + 1, blank_bytes };
            self.section = Section::default();
            return Ok((start + length, Event::Interim(status)));
        };

        let gathered = self.section.bytes();
        let raw = if gathered.is_empty() { &rest[..length] } else { gathered };
        let head = Head { status, version, raw, length: body_length, has_content_encoding };
        Ok((start + length, Event::Head(head)))
    }

    /// Moves on from the final head. Returns the body's length, if that is known.
    fn start_body(&mut self, head: &Summary) -> Result<Option<u64>, Fault> {
        let bodiless = match self.asked {
            Asked::HeadOnly => true,
            Asked::Tunnel if head.status.is_success() => {
                (self.state, self.persistence) = (COMPLETE, Persistence::Close(CloseCause::Tunnel));
                return Ok(Some(0));
            }
            _ => matches!(head.status, StatusCode::NO_CONTENT | StatusCode::NOT_MODIFIED),
        };
        let framing = if bodiless { Framing::Length(0) } else { head.framing()? };
        self.persistence = head.persistence(framing);
        let length;
        (self.state, length) = match framing {
            Framing::Length(remaining) => (State::Length { remaining }, Some(remaining)),
            Framing::Chunked => (State::Chunked(Chunked::default()), None),
            Framing::UntilClose => (State::UntilClose, None),
        };
        Ok(length)
    }

    /// Reads the trailer section from `input[start..]`.
    fn trailers(&mut self, input: &[u8], start: usize) -> Decoded<'static> {
        let rest = &input[start..];
        if self.section.bytes().is_empty() && rest.starts_with(b"\r\n") {
            return Ok((start + 2, Event::End(self.end(None))));
        }
        let Some(length) = self.section.gather(rest, Part::Trailers)? else {
            return Ok((input.len(), Event::NeedMore));
        };
        let trailers = map::trailer_map(self.section.bytes())?;
        Ok((start + length, Event::End(self.end(trailers))))
    }

    /// Also frees the buffer, which an idle connection must not hold.
    #[inline]
    fn end(&mut self, trailers: Option<Box<HeaderMap>>) -> End {
        self.state = COMPLETE;
        self.section = Section::default();
        End { trailers, persistence: self.persistence }
    }
}

impl fmt::Debug for Decoder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Decoder").finish_non_exhaustive()
    }
}

/// Takes up to `remaining` bytes from the start of `input`, and counts them off.
#[inline]
fn take<'a>(input: &'a [u8], remaining: &mut u64) -> &'a [u8] {
    let length = (*remaining).min(input.len() as u64);
    *remaining -= length;
    &input[..length as usize]
}
