//! The decoder against hyper's client, on generated responses: valid, sloppy and broken.
//!
//! They may disagree only in the ways that `differences.rs` explains.
//! `RINGFETCH_HYPER_SEEDS=1000000` tries more responses.

#[path = "../codec/damage.rs"]
mod damage;
mod differences;
#[path = "../codec/feed.rs"]
mod feed;
mod generate;
mod peer;

use http::HeaderMap;
use ringfetch_http1::Persistence;

use differences::{Case, EXPLAINED};
use generate::{Message, Quality};

const SEEDS: u64 = 12_000;

/// All that a caller could tell of a response.
#[derive(Clone, Debug, PartialEq)]
struct Seen {
    status: u16,
    version: http::Version,
    headers: HeaderMap,
    body: Vec<u8>,
    trailers: HeaderMap,
    reusable: bool,
}

/// A response, or why it was refused.
type Outcome = Result<Seen, String>;

fn decode(message: &Message) -> Outcome {
    let response = feed::feed(&message.method, [&message.wire[..]]).map_err(|e| e.to_string())?;
    let is_kept = matches!(response.persistence, Some(Persistence::KeepAlive { .. }));
    Ok(Seen {
        status: response.status,
        version: response.version,
        headers: response.headers,
        body: response.body,
        trailers: response.trailers.map_or_else(HeaderMap::new, |trailers| *trailers),
        reusable: is_kept && response.leftover.is_empty(),
    })
}

#[test]
fn every_disagreement_with_hyper_is_of_an_explained_kind() {
    let seeds = std::env::var("RINGFETCH_HYPER_SEEDS").map_or(SEEDS, |n| n.parse().unwrap());
    let (mut accepted, mut refused, mut explained) = (0, 0, EXPLAINED.map(|_| 0));
    let mut unexplained = Vec::new();
    for seed in 0..seeds {
        let message = Message::generate(seed);
        let (ours, theirs) = (decode(&message), peer::decode(&message));
        let case =
            Case { method: &message.method, wire: &message.wire, ours: &ours, theirs: &theirs };
        if message.quality != Quality::Broken {
            assert_eq!(ours.as_ref().map(|seen| &seen.body), Ok(&message.body), "{seed}: {case}");
        }
        match (&ours, &theirs) {
            (Ok(ours), Ok(theirs)) if ours == theirs => accepted += 1,
            (Err(_), Err(_)) => refused += 1,
            _ => match EXPLAINED.iter().position(|(_, applies)| applies(&case)) {
                Some(kind) => explained[kind] += 1,
                None => unexplained.push(format!("seed {seed}: {case}")),
            },
        }
    }
    println!("{accepted:>8} accepted alike\n{refused:>8} refused by both");
    for ((kind, _), count) in EXPLAINED.iter().zip(explained) {
        println!("{count:>8} {kind}");
    }
    let count = unexplained.len();
    assert!(count == 0, "{count} unexplained:\n{}", unexplained[..count.min(10)].join("\n"));
    assert!(accepted > seeds / 4 && refused > seeds / 10);
    assert!(!explained.contains(&0), "an explanation is no longer needed");
}
