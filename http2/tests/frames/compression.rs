//! The dynamic tables of HPACK, in both directions.

use std::collections::VecDeque;

use http::Method;
use ringfetch_http2::{ErrorCode, RequestHead};
use ringfetch_tests::origin::http2::frame::*;

use crate::harness::{Client, create_head, create_map};

const TABLE_SIZE: usize = 4096;
/// The size of an entry with a name of one byte, without its value (RFC 7541 §4.1).
const EMPTY_ENTRY_SIZE: usize = 33;
/// An indexed field that refers to the newest entry of the dynamic table.
const NEWEST_ENTRY: u8 = 0x80 | 62;
const STATUS_200: u8 = 0x80 | 8;

/// Sends a request with one field, and returns its field block.
fn encode_request(client: &mut Client, name: &str, value: &str) -> Vec<u8> {
    let headers = &create_map(&[(name, value)]);
    client.queue(&RequestHead { headers, ..create_head(&Method::GET) }, true);
    client.take_frames().pop().unwrap().payload
}

/// Receives a head that adds an entry called `a` for each of `values`.
fn insert_entries(client: &mut Client, values: &[&str]) {
    let fields: Vec<_> = values.iter().map(|&value| ("a", value)).collect();
    let block = [vec![STATUS_200], encode_literals(0x40, &fields)].concat();
    let stream_id = client.open_get().stream_id();
    client.receive(&[Frame::block(stream_id, block).end_stream()]);
}

/// The table must start with `values`, of which there are at most 64.
#[track_caller]
fn assert_newest_entries(client: &mut Client, values: &[&str]) {
    let indices = (NEWEST_ENTRY..).take(values.len());
    let block: Vec<u8> = [STATUS_200].into_iter().chain(indices).collect();
    let stream_id = client.open_get().stream_id();
    client.receive(&[Frame::block(stream_id, block).end_stream()]);
    let lines: String = values.iter().map(|value| format!("a: {value}\r\n")).collect();
    assert_eq!(str::from_utf8(&client.last_head).unwrap(), format!("HTTP/2 200 \r\n{lines}\r\n"));
}

#[test]
fn entries_are_evicted_only_when_their_sizes_exceed_the_table_size() {
    for (sizes, retained_count) in [
        (&[TABLE_SIZE][..], 1),
        (&[100, TABLE_SIZE + 1], 0),
        (&[100, TABLE_SIZE - 100], 2),
        (&[101, TABLE_SIZE - 100], 1),
    ] {
        let values: Vec<_> = sizes.iter().map(|size| "v".repeat(size - EMPTY_ENTRY_SIZE)).collect();
        let mut values: Vec<_> = values.iter().map(String::as_str).collect();
        let mut client = Client::connect();
        insert_entries(&mut client, &values);
        values.reverse();
        assert_newest_entries(&mut client, &values[..retained_count]);
        let stream_id = client.open_get().stream_id();
        let frame = Frame::block(stream_id, [NEWEST_ENTRY + retained_count as u8]);
        client.assert_connection_error(&[frame], ErrorCode::COMPRESSION_ERROR, "not in the table");
    }
}

#[test]
fn entries_keep_their_values_while_older_ones_are_evicted() {
    let values: Vec<_> = (40..300).map(|length| format!("{length:.<length$}")).collect();
    let (mut client, mut table) = (Client::connect(), VecDeque::new());
    for batch in values.chunks(10) {
        let batch: Vec<_> = batch.iter().map(String::as_str).collect();
        insert_entries(&mut client, &batch);
        batch.into_iter().for_each(|value| table.push_front(value));
        while table.iter().map(|value| EMPTY_ENTRY_SIZE + value.len()).sum::<usize>() > TABLE_SIZE {
            table.pop_back();
        }
        assert_newest_entries(&mut client, table.make_contiguous());
    }
}

#[test]
fn the_table_stays_valid_after_thousands_of_small_entries() {
    let mut client = Client::connect();
    for _ in 0..20 {
        insert_entries(&mut client, &[""; 100]);
    }
    assert_newest_entries(&mut client, &[""; 64]);
}

#[test]
fn a_repeated_request_field_is_indexed_if_it_takes_at_most_half_of_the_table() {
    for (size, is_indexed) in [(TABLE_SIZE / 2, true), (TABLE_SIZE / 2 + 1, false)] {
        let (mut client, value) = (Client::connect(), "v".repeat(size - EMPTY_ENTRY_SIZE));
        let [.., block] = [(); 3].map(|()| encode_request(&mut client, "a", &value));
        assert_eq!(block.ends_with(&[NEWEST_ENTRY]), is_indexed, "{size} bytes");
    }
}

#[test]
fn a_request_field_is_never_replaced_by_an_entry_with_only_its_name_or_its_value() {
    let mut client = Client::connect();
    let mut reference = loona_hpack::Decoder::new();
    // There are enough fields for collisions in the encoder's hash table.
    let same_name = (0..60).map(|index| ("a".to_owned(), index.to_string()));
    let same_value = (0..60).map(|index| (format!("a{index}"), "v".to_owned()));
    for (name, value) in same_name.chain(same_value) {
        // The encoder writes a literal, then adds an entry, and then refers to it.
        for _ in 0..3 {
            let mut fields = reference.decode(&encode_request(&mut client, &name, &value)).unwrap();
            assert_eq!(fields.pop().unwrap(), (name.clone().into(), value.clone().into()));
        }
    }
}

#[test]
fn repeated_request_fields_are_compressed_in_any_order() {
    let values: Vec<_> = (0..20).map(|index| format!("{index:0100}")).collect();
    let mut fields: Vec<_> = values.iter().map(|value| ("a", value.as_str())).collect();
    let mut client = Client::connect();
    let [first_length, _, third_length] = [(); 3].map(|()| {
        fields.rotate_left(1);
        let headers = &create_map(&fields);
        client.queue(&RequestHead { headers, ..create_head(&Method::GET) }, true);
        client.take_frames()[0].payload.len()
    });
    // A few fields may collide in the encoder's hash table, and stay literals.
    assert!(third_length < first_length / 2, "{third_length} of {first_length} bytes");
}
