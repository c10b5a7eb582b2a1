//! Compressed responses, buffered and streamed.

use std::cell::Cell;
use std::io::Read;
use std::rc::Rc;

use flate2::Compression;
use flate2::read::{DeflateEncoder, GzEncoder, ZlibEncoder};
use ringfetch::RequestBuilder;

use crate::support::*;

/// [`text`], as libbrotli encodes it.
const BROTLI: &[u8] =
    b"\x5b\xdf\x93\x04\x40\x40\x37\xd6\x2d\x69\xb9\x1a\x2e\x08\xa2\xe5\xc1\x78\x30\x84\x16\x17\x09\x92\xe9\x15\x57\x58\xef\x00";

fn text() -> Vec<u8> {
    b"a line of text\n".repeat(20_000)
}

fn read_all(mut reader: impl Read) -> std::io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    reader.read_to_end(&mut bytes).map(|_| bytes)
}

pub(crate) fn gzip(plain: &[u8]) -> Vec<u8> {
    read_all(GzEncoder::new(plain, Compression::default())).unwrap()
}

fn zstd(plain: &[u8]) -> Vec<u8> {
    zstd::encode_all(plain, 1).unwrap()
}

/// [`text`] in every form, each with its `Content-Encoding`.
fn encodings() -> Vec<(&'static str, Vec<u8>)> {
    let (text, level) = (text(), Compression::default());
    let (front, back) = text.split_at(1000);
    vec![
        ("gzip", gzip(&text)),
        ("X-GZIP", gzip(&text)),
        ("gzip", [gzip(front), gzip(back)].concat()),
        ("deflate", read_all(ZlibEncoder::new(&*text, level)).unwrap()),
        ("deflate", read_all(DeflateEncoder::new(&*text, level)).unwrap()),
        ("br", BROTLI.to_vec()),
        ("zstd", zstd(&text)),
        ("zstd", [zstd(front), zstd(back)].concat()),
        ("identity, zstd,gzip", gzip(&zstd(&text))),
        ("br\r\nContent-Encoding: gzip", gzip(BROTLI)),
    ]
}

fn reply(coding: &str, body: &[u8]) -> Vec<u8> {
    let head = format!("{OK}Content-Encoding: {coding}\r\nContent-Length: {}\r\n\r\n", body.len());
    [head.as_bytes(), body].concat()
}

fn chunked_head(coding: &str) -> Vec<u8> {
    format!("{OK}Content-Encoding: {coding}\r\nTransfer-Encoding: chunked\r\n\r\n").into()
}

fn chunk(data: &[u8]) -> Vec<u8> {
    [format!("{:x}\r\n", data.len()).as_bytes(), data, b"\r\n"].concat()
}

fn streamed(request: RequestBuilder) -> Result<Vec<u8>> {
    let body = read_all(request.stream_blocking()?.into_body());
    body.map_err(|error| error.downcast().unwrap())
}

#[apply(e2e_both_protocols)]
fn each_coding_is_decoded_and_the_headers_describe_the_result(way: Way) {
    let client = way.client(builder());
    for (coding, body) in encodings() {
        let server = Server::replying(reply(coding, &body));
        let response = client.fetch(server.url("/")).unwrap();
        assert!(response.body() == text(), "{coding}");
        assert!(response.headers().is_empty(), "{:?}", response.headers());
        assert_eq!(response.content_length(), Some(text().len() as u64));
        assert_eq!(response.body_len(), body.len() as u64);
        assert_eq!(server.requests()[0].header("accept-encoding"), Some("gzip, deflate, br, zstd"));
    }
}

#[apply(e2e_both_protocols)]
fn a_stream_is_decoded_and_claims_no_length() {
    let client = client(builder());
    for (coding, body) in encodings() {
        let server = Server::replying(reply(coding, &body));
        let response = client.get(server.url("/")).stream_blocking().unwrap();
        assert_eq!((response.content_length(), response.headers().len()), (None, 0));
        assert!(read_all(response.into_body()).unwrap() == text(), "{coding}");
    }
}

#[apply(e2e_both_protocols)]
fn a_stream_is_decoded_when_it_trickles_in() {
    let client = client(builder());
    for (coding, body) in encodings() {
        let server = Server::start(move |conn| {
            conn.read_request().unwrap();
            conn.send(chunked_head(coding));
            conn.wait_at_gate();
            conn.send_slowly(body.chunks(1).chain([&[][..]]).map(chunk));
        });
        let response = client.get(server.url("/")).stream_blocking().unwrap();
        server.gate().open();
        assert!(read_all(response.into_body()).unwrap() == text(), "{coding}");
    }
}

#[apply(e2e)]
fn a_large_body_that_does_not_compress_is_decoded() {
    let (client, plain) = (client(builder()), payload(3 << 20));
    for (coding, body) in [("gzip", gzip(&plain)), ("zstd", zstd(&plain))] {
        let server = Server::replying(reply(coding, &body));
        assert!(client.fetch(server.url("/")).unwrap().bytes() == plain);
        assert!(streamed(client.get(server.url("/"))).unwrap() == plain);
    }
}

#[apply(e2e_both_protocols)]
fn framing_that_outlasts_the_compressed_stream_is_read_and_the_connection_reused() {
    let server = Server::start(|conn| {
        while conn.read_request().is_some() {
            conn.send([chunked_head("gzip"), chunk(&gzip(b"hello"))].concat());
            conn.wait_at_gate();
            conn.send(chunk(b""));
        }
    });
    let client = client(builder().max_per_route(1));
    let mut response = client.get(server.url("/")).stream_blocking().unwrap();
    assert_eq!(block_on(response.chunk()).unwrap().unwrap(), "hello");
    assert!(block_on(poll_once(response.chunk())).is_none(), "ended before its framing");
    server.gate().open();
    assert_eq!(block_on(response.chunk()).unwrap(), None);
    assert_eq!(client.text(server.url("/")), "hello");
    assert_eq!(server.accepted(), 1);
}

#[apply(e2e)]
fn a_truncated_or_corrupt_body_is_an_error() {
    let client = client(builder());
    let mut wrong_checksum = gzip(b"hello");
    *wrong_checksum.iter_mut().nth_back(5).unwrap() ^= 1;
    let truncated = encodings().into_iter().map(|(c, body)| (c, body[..body.len() - 1].to_vec()));
    let garbage = ["gzip", "deflate", "br", "zstd"].map(|coding| (coding, vec![0xff; 100]));
    for (coding, body) in truncated.chain(garbage).chain([("gzip", wrong_checksum)]) {
        let server = Server::replying(reply(coding, &body));
        let error = failure(client.send(client.get(server.url("/")).context(7)), ErrorKind::Decode);
        assert_eq!((error.context(), error.phase()), (Some(&7), Phase::Body));
        failure(streamed(client.get(server.url("/"))), ErrorKind::Decode);
    }
}

#[apply(e2e)]
fn trailing_bytes_or_a_damaged_second_stream_are_an_error() {
    let client = client(builder());
    let mut bodies = Vec::new();
    for (coding, body) in encodings() {
        bodies
            .extend([&b"\0"[..], b"\x1f", b"garbage"].map(|tail| (coding, [&body, tail].concat())));
    }
    for (coding, stream) in [("gzip", gzip(b"hello")), ("zstd", zstd(b"hello"))] {
        for index in [0, 1] {
            let mut damaged = stream.repeat(2);
            damaged[stream.len() + index] ^= 0x80;
            bodies.push((coding, damaged));
        }
    }
    for (coding, body) in bodies {
        let server = Server::replying(reply(coding, &body));
        failure(client.fetch(server.url("/")), ErrorKind::Decode);
        failure(streamed(client.get(server.url("/"))), ErrorKind::Decode);
    }
}

#[test]
fn every_truncation_of_a_compressed_body_is_an_error() {
    for (coding, body) in encodings() {
        let first_stream_lengths = [gzip(&text()[..1000]).len(), zstd(&text()[..1000]).len()];
        // Every prefix up to the start of a second stream, and the last few.
        for length in (1..body.len()).filter(|&length| length < 80 || length + 12 > body.len()) {
            let coding = coding.replace("\r\nContent-Encoding:", ",");
            let response = http::Response::builder().header("content-encoding", &coding);
            match Response::from(response.body(body[..length].to_vec()).unwrap()).try_text() {
                Ok(text) => assert!(first_stream_lengths.contains(&length) && text.len() == 1000),
                Err(error) => assert_eq!(error.kind(), ErrorKind::Decode, "{coding}, {length}"),
            }
        }
    }
}

#[apply(e2e)]
fn the_body_limit_counts_decoded_bytes() {
    let exact = client(builder().max_body_size(text().len()));
    let short = client(builder().max_body_size(text().len() - 1));
    for (coding, body) in encodings() {
        let server = Server::replying(reply(coding, &body));
        assert_eq!(exact.text(server.url("/")).len(), text().len());
        assert_names(
            &failure(short.fetch(server.url("/")), ErrorKind::BodyTooLarge),
            "max_body_size",
        );
    }
}

#[apply(e2e)]
fn a_bomb_is_stopped_at_the_limit_while_its_shard_keeps_turning() {
    const LIMIT: usize = 16 << 20;
    let server = Server::replying(reply("gzip", &gzip(&vec![0; 1 << 20]).repeat(1024)));
    let (client, url) = (client(builder().max_body_size(LIMIT)), server.url("/"));
    let task = client.spawn_on(0, |local| async move {
        // Counts the shard's turns from when it has the whole of the encoded body.
        let turns = Rc::new(Cell::new(0));
        let (counter, shard) = (turns.clone(), local.clone());
        drop(local.spawn(async move {
            while Rc::strong_count(&counter) > 1 {
                counter.set(counter.get() + shard.stats().counters.completed);
                shard.yield_now().await;
            }
        }));
        (local.get(url).send().await, turns.get())
    });
    let (result, turns) = task.join().unwrap();
    failure(result, ErrorKind::BodyTooLarge);
    assert!(turns >= (LIMIT >> 20) as u64, "only {turns} turns");
}

#[apply(e2e)]
fn a_streamed_bomb_comes_in_small_pieces_with_pauses() {
    let server = Server::replying(reply("zstd", &zstd(&vec![0; 16 << 20])));
    let client = client(builder().max_body_size(1000));
    let mut response = client.get(server.url("/")).stream_blocking().unwrap();
    let (mut total, mut since_pause) = (0, 0);
    loop {
        match block_on(poll_once(response.chunk())).map(Result::unwrap) {
            None => since_pause = 0,
            Some(None) => break,
            Some(Some(piece)) => {
                (total, since_pause) = (total + piece.len(), since_pause + piece.len())
            }
        }
        assert!(since_pause < 1 << 20);
    }
    assert_eq!(total, 16 << 20);
}

#[apply(e2e_both_protocols)]
fn nothing_is_offered_or_decoded_for_a_discarded_body_or_when_turned_off() {
    let body = gzip(b"hello");
    let server = Server::replying(reply("gzip", &body));
    let (on, off) = (client(builder()), client(builder().decompress(false)));
    let url = server.url("/");
    assert_eq!(streamed(off.get(&url)).unwrap(), body);
    let response = off.get(&url).send_blocking().unwrap();
    assert_eq!(response.headers()["content-encoding"], "gzip");
    assert_eq!(response.body(), body);
    let discarded = on.get(&url).discard_body().send_blocking().unwrap();
    assert_eq!(discarded.headers()["content-encoding"], "gzip");
    let offers = server.requests().into_iter().map(|seen| seen.header("accept-encoding").is_some());
    assert_eq!(offers.collect::<Vec<_>>(), [false; 3]);
}

#[apply(e2e_both_protocols)]
fn a_whole_response_to_a_range_request_is_decoded_although_no_coding_was_offered() {
    let (whole, truncated) = (reply("br", BROTLI), reply("br", &BROTLI[..BROTLI.len() - 4]));
    let (whole, truncated) = (Server::replying(whole), Server::replying(truncated));
    let range = http::HeaderMap::from_iter([(http::header::RANGE, "bytes=0-".parse().unwrap())]);
    for (own, defaults) in [(range.clone(), Default::default()), (Default::default(), range)] {
        let client = client(builder().default_headers(defaults));
        let get = |server: &Server| client.get(server.url("/")).headers(own.clone());
        assert!(get(&whole).send_blocking().unwrap().body() == text());
        assert!(streamed(get(&whole)).unwrap() == text());
        failure(get(&truncated).send_blocking(), ErrorKind::Decode);
    }
    assert!(whole.requests().iter().all(|request| request.header("accept-encoding").is_none()));
}

#[apply(e2e)]
fn a_callers_own_offer_replaces_the_clients() {
    let server = Server::replying(reply("gzip", &gzip(b"hello")));
    let client = client(builder());
    let request = client.get(server.url("/")).header("accept-encoding", "gzip");
    assert_eq!(client.start(request).text(), "hello");
    assert_eq!(server.requests()[0].header("accept-encoding"), Some("gzip"));
}

#[apply(e2e)]
fn an_unknown_coding_is_delivered_as_it_came() {
    let client = client(builder());
    for coding in ["utf-8", "none", "identity"] {
        let server = Server::replying(reply(coding, b"hello"));
        let response = client.fetch(server.url("/")).unwrap();
        assert_eq!(response.headers()["content-encoding"], coding);
        assert_eq!(response.text(), "hello");
    }
}

#[apply(e2e)]
fn a_known_coding_that_cannot_be_undone_is_never_text() {
    let (on, off) = (client(builder()), client(builder().decompress(false)));
    // Valid JSON, so that only the header can make `json` fail.
    let body = b"123";
    for (coding, cause) in [
        ("compress", "`compress`"),
        ("compress, gzip", "`compress`"),
        ("gzip, caf\u{e9}", "unknown coding"),
        ("gzip, gzip, gzip, gzip", "limit of 3"),
    ] {
        let server = Server::replying(reply(coding, body));
        let url = server.url("/");
        assert_names(&failure(on.fetch(&url), ErrorKind::Decode), cause);
        assert_names(&failure(streamed(on.get(&url)), ErrorKind::Decode), cause);
        assert_eq!(streamed(on.get(&url).header("accept-encoding", "compress")).unwrap(), body);

        let response = off.fetch(&url).unwrap();
        assert_eq!(response.body(), body);
        assert_names(&failure(response.json::<u8>(), ErrorKind::Decode), cause);
        assert_names(&failure(response.try_text(), ErrorKind::Decode), cause);
        assert_eq!([response.text(), response.text_with_charset("latin1")], ["\u{fffd}"; 2]);
    }
}

#[apply(e2e)]
fn text_and_json_decode_a_body_that_was_delivered_compressed() {
    let (on, off) = (client(builder()), client(builder().decompress(false)));
    let server = Server::replying(reply("zstd, gzip", &gzip(&zstd(b"[1, 2]"))));
    for request in [on.get(server.url("/")).header("range", "bytes=0-"), off.get(server.url("/"))] {
        let response = request.send_blocking().unwrap();
        assert_eq!(response.text(), "[1, 2]");
        assert_eq!(response.json::<[u8; 2]>().unwrap(), [1, 2]);
    }
    let bomb = Server::replying(reply("zstd", &zstd(&vec![0; 1 << 20]).repeat(65)));
    let response = off.fetch(bomb.url("/")).unwrap();
    assert_names(&failure(response.try_text(), ErrorKind::Decode), "more than 67108864 bytes");
}

#[apply(e2e)]
fn a_range_of_compressed_content_is_text_only_if_it_is_complete() {
    let (client, body) = (client(builder()), gzip(b"hello"));
    let length = body.len();
    for (total_length, expected) in [(length, Some("hello")), (2 * length, None)] {
        let head = format!(
            "HTTP/1.1 206 Partial Content\r\nContent-Encoding: gzip\r\nContent-Length: {length}\r\n\
             Content-Range: bytes 0-{}/{total_length}\r\n\r\n",
            length - 1
        );
        let server = Server::replying([head.as_bytes(), &body].concat());
        let response =
            client.send(client.get(server.url("/")).header("range", "bytes=0-")).unwrap();
        assert_eq!(response.body(), body);
        assert_eq!(response.try_text().ok().as_deref(), expected);
    }
}

#[apply(e2e_both_protocols)]
fn an_empty_body_is_no_error_whatever_its_coding() {
    let client = client(builder());
    for empty in [
        reply("gzip", b""),
        [chunked_head("gzip"), chunk(b"")].concat(),
        [chunked_head("compress"), chunk(b"")].concat(),
    ] {
        let server = Server::replying(empty);
        assert_eq!(client.text(server.url("/")), "");
        assert_eq!(streamed(client.get(server.url("/"))).unwrap(), b"");
    }
    let server =
        Server::replying(format!("{OK}Content-Encoding: gzip\r\nContent-Length: 9\r\n\r\n"));
    let head = client.send(client.head(server.url("/"))).unwrap();
    assert_eq!(head.headers()["content-length"], "9");
}
