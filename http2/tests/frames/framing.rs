//! The frame layer: what is accepted, and connection errors.

use std::time::Duration;

use ringfetch_http2::{
    Config, Connection, ErrorCode, MAX_CONTINUATION_FRAMES, MAX_EMPTY_FRAMES,
    MAX_FIELD_BLOCK_BYTES, MAX_FRAME_BYTES, MAX_WINDOW_SIZE,
};
use ringfetch_tests::origin::http2::frame::*;

use crate::harness::{Client, NO_EVENTS};

#[track_caller]
fn assert_rejected(frames: &[Frame], code: ErrorCode, message: &str) {
    let mut client = Client::connect();
    client.open_get();
    client.assert_connection_error(frames, code, message);
}

#[test]
fn the_preface_disables_push_and_sets_both_windows() {
    let config = Config { stream_window: 1000, connection_window: 100_000, ..Config::default() };
    let mut output = b"earlier".to_vec();
    Connection::new(config).take_output(&mut output);
    let frames = output.strip_prefix(b"earlierPRI * HTTP/2.0\r\n\r\nSM\r\n\r\n").unwrap();
    let settings = [(ENABLE_PUSH, 0), (INITIAL_WINDOW_SIZE, 1000), (MAX_HEADER_LIST_SIZE, 65_536)];
    assert_eq!(parse_frames(frames), [Frame::settings(&settings), Frame::window_update(0, 34_465)]);
}

#[test]
fn a_server_that_does_not_start_with_settings_is_named() {
    for (input, message) in [
        (b"HTTP/1.1 400 Bad Request\r\n".to_vec(), "with HTTP/1.x"),
        (b"SSH-2.0-OpenSSH".to_vec(), "SETTINGS"),
        (encode_frames(&[Frame::settings_ack()]), "SETTINGS"),
    ] {
        let mut client = Client::start(Config::default());
        let error = input.chunks(1).find_map(|byte| client.receive_bytes(byte).err()).unwrap();
        assert!(error.is_invalid_preface() && error.to_string().contains(message), "{error}");
    }
}

#[test]
fn every_optional_feature_is_accepted_however_the_input_is_split() {
    let block = [&[0x20, 0x3f, 0xe1, 0x1f][..], &encode_literals(0x40, &[(":status", "200")])];
    let prioritised = [&[0x80, 0, 0, 0, 7][..], &block.concat()].concat();
    let mut go_away = Frame::go_away(1, ErrorCode(0xffff));
    go_away.payload.extend(b"debug data");
    let input = encode_frames(&[
        Frame::settings(&[(0xf0f0, 1), (ENABLE_PUSH, 0), (MAX_FRAME_SIZE, (1 << 24) - 1)]),
        Frame::new(0xfe, 8, b"unknown type").with_flags(0xff),
        Frame::new(PRIORITY, 99, [0; 5]),
        Frame::new(PING, 1 << 31, b"unasked!").with_flags(0xff),
        Frame::window_update(1, 1 << 31 | 1),
        Frame::response(1, 103).with_padding(0),
        Frame::new(HEADERS, 1, prioritised).with_flags(HAS_PRIORITY).with_padding(3),
        Frame::new(CONTINUATION, 1, []).with_flags(PADDED | END_STREAM),
        Frame::new(CONTINUATION, 1, encode_literals(0x10, &[("a", "")])).with_flags(END_HEADERS),
        go_away,
        Frame::data(1, 0),
        Frame::new(DATA, 1 << 31 | 1, b"abc").with_padding(4).with_flags(0xf6),
        Frame::new(DATA, 1, b"de").with_padding(2).end_stream(),
        Frame::reset(1, ErrorCode::NO_ERROR),
    ]);
    let splits = (0..input.len()).map(|offset| vec![&input[..offset], &input[offset..]]);
    for parts in splits.chain([input.chunks(1).collect()]) {
        let mut client = Client::start(Config::default());
        client.open_get();
        let mut events: Vec<_> =
            parts.into_iter().flat_map(|part| client.receive_bytes(part).unwrap()).collect();
        events.retain(|event| !event.starts_with("Data"));
        let expected = ["CapacityChanged", "Informational(1, 103)", "Head(1, 200, None)"];
        assert_eq!(events, [&expected[..], &["Draining", "End(1, true)"]].concat());
        assert_eq!(client.last_head, b"HTTP/2 200 \r\na: \r\n\r\n");
        assert_eq!(client.body, b"abcde");
        assert_eq!(client.take_frames(), [Frame::settings_ack()]);
        assert_eq!(client.connection.get_connection_windows().receive, (64 << 20) - 13);
    }
}

#[test]
fn invalid_settings_are_named() {
    for (id, value, code, name) in [
        (ENABLE_PUSH, 1, ErrorCode::PROTOCOL_ERROR, "ENABLE_PUSH"),
        (INITIAL_WINDOW_SIZE, 1 << 31, ErrorCode::FLOW_CONTROL_ERROR, "INITIAL_WINDOW_SIZE"),
        (MAX_FRAME_SIZE, 16_383, ErrorCode::PROTOCOL_ERROR, "MAX_FRAME_SIZE"),
        (MAX_FRAME_SIZE, 1 << 24, ErrorCode::PROTOCOL_ERROR, "MAX_FRAME_SIZE"),
    ] {
        let message = format!("SETTINGS_{name} to the invalid value {value}");
        assert_rejected(&[Frame::settings(&[(id, value)])], code, &message);
    }
}

#[test]
fn invalid_lengths_are_frame_size_errors() {
    for frame in [
        Frame::new(DATA, 1, []).with_flags(PADDED),
        Frame::new(HEADERS, 1, []).with_flags(PADDED),
        Frame::new(HEADERS, 1, [0; 4]).with_flags(HAS_PRIORITY),
        Frame::new(RST_STREAM, 1, [0; 5]),
        Frame::new(SETTINGS, 0, [0; 5]),
        Frame::new(SETTINGS, 0, [0; 6]).with_flags(ACK),
        Frame::new(PING, 0, [0; 7]),
        Frame::new(GOAWAY, 0, [0; 7]),
        Frame::new(WINDOW_UPDATE, 0, [0; 3]),
    ] {
        assert_rejected(&[frame], ErrorCode::FRAME_SIZE_ERROR, "invalid length");
    }
    let frame = Frame::data(1, MAX_FRAME_BYTES + 1);
    assert_rejected(&[frame], ErrorCode::FRAME_SIZE_ERROR, "limit of 16384");
    let mut client = Client::connect();
    client.open_get();
    client.assert_stream_error(
        &[Frame::new(PRIORITY, 1, [])],
        ErrorCode::FRAME_SIZE_ERROR,
        "not 5",
    );
}

#[test]
fn frames_on_the_wrong_stream_are_protocol_errors() {
    let on_idle_streams = [0, 2, 3].into_iter().flat_map(|id| {
        [Frame::data(id, 1), Frame::response(id, 200), Frame::reset(id, ErrorCode::CANCEL)]
    });
    for frame in on_idle_streams.chain([
        Frame::window_update(3, 1),
        Frame::new(PRIORITY, 0, [0; 5]),
        Frame::new(SETTINGS, 1, []),
        Frame::new(PING, 1, [0; 8]),
        Frame::new(GOAWAY, 1, [0; 8]),
    ]) {
        assert_rejected(&[frame], ErrorCode::PROTOCOL_ERROR, "invalid stream id");
    }
}

#[test]
fn misplaced_frames_and_excess_padding_are_protocol_errors() {
    let start = || Frame::new(HEADERS, 1, [0x88]);
    for (frames, message) in [
        (vec![Frame::new(PUSH_PROMISE, 1, [0, 0, 0, 2])], "push is disabled"),
        (vec![Frame::new(CONTINUATION, 1, [])], "outside a field block"),
        (vec![start(), Frame::new(0xfe, 1, [])], "was required"),
        (vec![start(), Frame::new(CONTINUATION, 3, [])], "was required"),
        (vec![Frame::new(DATA, 1, [2, 0]).with_flags(PADDED)], "padding"),
        (vec![Frame::block(1, [2, 0]).with_flags(PADDED)], "padding"),
    ] {
        assert_rejected(&frames, ErrorCode::PROTOCOL_ERROR, message);
    }
    assert_rejected(&[Frame::block(1, [0xbe])], ErrorCode::COMPRESSION_ERROR, "not in the table");
}

#[test]
fn an_endless_field_block_fails_at_its_limits() {
    for (length, count, message) in [
        (0, MAX_CONTINUATION_FRAMES, "limit of 1024 CONTINUATION"),
        (MAX_FRAME_BYTES, MAX_FIELD_BLOCK_BYTES / MAX_FRAME_BYTES, "limit of 262144 bytes"),
    ] {
        let mut client = Client::connect();
        client.open_get();
        let continuation = Frame::new(CONTINUATION, 1, vec![0; length]);
        client.receive(&[Frame::new(HEADERS, 1, [])]);
        assert_eq!(client.receive(&vec![continuation.clone(); count]), NO_EVENTS);
        client.assert_connection_error(&[continuation], ErrorCode::ENHANCE_YOUR_CALM, message);
    }
}

#[test]
fn empty_data_frames_are_limited_by_rate() {
    let mut client = Client::connect();
    client.open_get();
    let frames = vec![Frame::data(1, 0); MAX_EMPTY_FRAMES];
    for progress in [Frame::response(1, 200), Frame::data(1, 1)] {
        client.receive(&[progress]);
        client.receive(&frames);
    }
    client.now += Duration::from_secs(1);
    client.receive(&frames);
    let padded = Frame::data(1, 0).with_padding(1);
    client.assert_connection_error(&[padded], ErrorCode::ENHANCE_YOUR_CALM, "limit of 10000");
}

#[test]
fn the_preface_has_no_window_update_for_the_default_connection_window() {
    let mut output = Vec::new();
    Connection::new(Config { connection_window: 65_535, ..Config::default() })
        .take_output(&mut output);
    let frames = parse_frames(output.strip_prefix(PREFACE).unwrap());
    assert!(matches!(frames[..], [Frame { frame_type: SETTINGS, .. }]), "{frames:?}");
}

#[test]
fn settings_are_reported_as_received_and_their_acknowledgement_as_output() {
    let mut client = Client::start(Config::default());
    assert!(!client.connection.has_received_settings() && !client.connection.has_output());
    client.receive(&[Frame::settings(&[])]);
    assert!(client.connection.has_received_settings() && client.connection.has_output());
    assert_eq!(client.connection.get_output_len(), encode_frames(&[Frame::settings_ack()]).len());
}

#[test]
fn an_error_names_the_frame_type() {
    for (frame_type, stream_id, name) in [
        (DATA, 0, "DATA"),
        (PRIORITY, 0, "PRIORITY"),
        (RST_STREAM, 1, "RST_STREAM"),
        (SETTINGS, 1, "SETTINGS"),
        (PING, 0, "PING"),
        (GOAWAY, 0, "GOAWAY"),
        (WINDOW_UPDATE, 0, "WINDOW_UPDATE"),
    ] {
        let input = encode_frames(&[Frame::new(frame_type, stream_id, [])]);
        let error = Client::connect().receive_bytes(&input).unwrap_err();
        assert!(error.to_string().contains(&format!("a {name} frame")), "{error}");
    }
}

#[test]
fn data_is_split_only_past_the_frame_size_limit() {
    for lengths in [&[MAX_FRAME_BYTES][..], &[MAX_FRAME_BYTES, 1], &[MAX_FRAME_BYTES; 2]] {
        let mut client = Client::connect();
        let key = client.open_upload();
        client.connection.send_data(key, &vec![0; lengths.iter().sum()], true);
        let actual: Vec<_> = client.take_frames().iter().map(|frame| frame.payload.len()).collect();
        assert_eq!(actual, lengths);
    }
}

#[test]
fn settings_are_accepted_at_their_limits() {
    let settings = [(INITIAL_WINDOW_SIZE, MAX_WINDOW_SIZE), (MAX_FRAME_SIZE, 16_384)];
    let mut client = Client::connect_with(Config::default(), &settings);
    let key = client.open_upload();
    assert_eq!(client.connection.get_stream_windows(key).unwrap().send, i64::from(MAX_WINDOW_SIZE));
}

#[test]
fn a_valid_priority_frame_on_an_open_stream_is_ignored() {
    let mut client = Client::connect();
    client.open_get();
    assert_eq!(client.receive(&[Frame::new(PRIORITY, 1, [0; 5])]), NO_EVENTS);
    assert_eq!(client.take_frames(), []);
}
