//! How often a connection allocates, and how much.

use http::Method;
use ringfetch_http2::{Config, Connection, MAX_FRAME_BYTES, MAX_HEAD_BYTES, RequestHead};
use ringfetch_tests::origin::http2::frame::*;

use crate::harness::{Client, create_head, create_map};

#[test]
fn warm_exchanges_do_not_allocate() {
    let Client { mut connection, now, .. } = Client::connect();
    let headers = &create_map(&[("user-agent", "agent/1"), ("authorization", "secret")]);
    let head = RequestHead { headers, content_length: Some(4), ..create_head(&Method::POST) };
    let mut output = Vec::new();
    let mut keys = Vec::with_capacity(64);
    for round in 0..40 {
        let mut allocations = allocation_counter::measure(|| {
            for token in 0..64 {
                keys.push(connection.open_stream(token, &head, false, now).unwrap());
                assert_eq!(connection.send_data(keys[token], b"body", true), 4);
            }
            output.clear();
            connection.take_output(&mut output);
        });
        let mut frames = Vec::new();
        for id in keys.drain(..).map(|key| key.stream_id()) {
            // A Huffman-coded `cache-control`, and a field that evicts table entries.
            let start = b"\x88\x58\x85\xae\xc3\x77\x1a\x4b".to_vec();
            let block = [start, encode_literals(0x40, &[("etag", &format!("{id:08}"))])].concat();
            frames.extend([Frame::block(id, block), Frame::data(id, 128).end_stream()]);
        }
        let input = encode_frames(&frames);
        allocations += allocation_counter::measure(|| {
            for mut part in input.chunks(1000) {
                while let (consumed, Some(_)) = connection.handle_input(part, now).unwrap() {
                    part = &part[consumed..];
                }
            }
        });
        assert_eq!(connection.get_stream_count(), 0);
        assert!(round < 3 || allocations.count_total == 0, "round {round}: {allocations:?}");
    }
}

#[test]
fn a_new_connection_takes_less_than_64_kib() {
    let allocations = allocation_counter::measure(|| drop(Connection::new(Config::default())));
    assert!(allocations.bytes_max < 64 << 10, "{allocations:?}");
}

#[test]
fn the_data_frames_of_one_call_take_one_allocation_of_their_size() {
    let mut client = Client::connect();
    let (key, body) = (client.open_upload(), vec![0; 60_000]);
    let allocations =
        allocation_counter::measure(|| _ = client.connection.send_data(key, &body, true));
    let output_length = client.connection.get_output_len() as u64;
    assert_eq!((allocations.count_total, allocations.bytes_total), (1, output_length));
}

#[test]
fn a_large_head_takes_memory_in_proportion_to_its_size() {
    // The Huffman code of `0` is 00000, so these 40,000 bytes decode to 64,000.
    let block = [&b"\x88\x00\x01a\xff\xc1\xb7\x02"[..], &[0; 40_000]].concat();
    let input = encode_frames(&Frame::block(1, block).split_block(MAX_FRAME_BYTES));
    let mut client = Client::connect();
    client.open_get();
    let allocations = allocation_counter::measure(|| _ = client.receive_bytes(&input).unwrap());
    let expected = format!("HTTP/2 200 \r\na: {}\r\n\r\n", "0".repeat(64_000));
    assert!(client.last_head == expected.as_bytes());
    assert!(allocations.bytes_max < 4 * MAX_HEAD_BYTES as u64, "{allocations:?}");
}
