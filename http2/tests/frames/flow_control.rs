//! Credit in both directions.

use ringfetch_http2::{Config, ErrorCode, MAX_WINDOW_SIZE, StreamKey};
use ringfetch_tests::origin::http2::frame::*;

use crate::harness::{Client, NO_EVENTS};

/// Stream 1 has its head, and a window of `stream_window`.
fn start_download(stream_window: u32, head: Frame) -> (Client, StreamKey) {
    let config = Config { stream_window, connection_window: 100_000, ..Config::default() };
    let mut client = Client::connect_with(config, &[]);
    let key = client.open_get();
    client.receive(&[head]);
    (client, key)
}

#[test]
fn stream_credit_returns_on_release_and_connection_credit_on_receipt() {
    let (mut client, key) = start_download(60_000, Frame::response(1, 200));
    client.receive(&vec![Frame::data(1, 10_000); 6]);
    assert_eq!(client.take_frames(), [Frame::window_update(0, 50_000)]);
    client.connection.release_capacity(key, 100);
    assert_eq!(client.take_frames(), []);
    client.connection.release_capacity(key, 19_900);
    assert_eq!(client.take_frames(), [Frame::window_update(1, 20_000)]);
    client.connection.release_capacity(key, usize::MAX);
    client.connection.release_capacity(key, 60_000);
    assert_eq!(client.take_frames(), [Frame::window_update(1, 40_000)]);
}

#[test]
fn an_unread_stream_is_bounded_by_its_window() {
    let (mut client, _) = start_download(100, Frame::response(1, 200));
    let frames = [Frame::data(1, 100), Frame::data(1, 0), Frame::data(1, 1)];
    client.assert_stream_error(&frames, ErrorCode::FLOW_CONTROL_ERROR, "exceeded");
    assert_eq!(client.body.len(), 100);
    assert_eq!(client.take_frames(), [Frame::reset(1, ErrorCode::FLOW_CONTROL_ERROR)]);
}

#[test]
fn the_default_window_is_accepted_until_settings_are_acknowledged() {
    let mut client = Client::start(Config { stream_window: 10, ..Config::default() });
    let key = client.open_get();
    client.receive(&[Frame::settings(&[]), Frame::response(1, 200), Frame::data(1, 1000)]);
    client.receive(&[Frame::settings_ack()]);
    client.connection.release_capacity(key, 1000);
    assert_eq!(client.take_frames(), [Frame::settings_ack(), Frame::window_update(1, 1000)]);
}

#[test]
fn data_for_a_cancelled_stream_returns_connection_credit_exactly_once() {
    let (mut client, key) = start_download(60_000, Frame::response(1, 200));
    let frames = encode_frames(&vec![Frame::data(1, 9_900).with_padding(99); 10]);
    client.receive_bytes(&frames[..15_000]).unwrap();
    client.cancel(key);
    assert_eq!(client.receive_bytes(&frames[15_000..]).unwrap(), NO_EVENTS);
    client.connection.release_capacity(key, 15_000);
    let update = Frame::window_update(0, 50_000);
    assert_eq!(client.take_frames(), [Frame::reset(1, ErrorCode::CANCEL), update.clone(), update]);
    assert_eq!(client.connection.get_connection_windows().receive, 100_000);
}

#[test]
fn padding_returns_stream_credit_without_a_release() {
    let (mut client, _) = start_download(512, Frame::response(1, 200));
    assert_eq!(client.receive(&[Frame::data(1, 0).with_padding(255)]), NO_EVENTS);
    assert_eq!(client.take_frames(), [Frame::window_update(1, 256)]);
}

#[test]
fn a_body_that_fits_its_window_causes_no_stream_update() {
    let (mut client, key) = start_download(20_000, Frame::sized_response(1, "19000"));
    client.connection.set_stream_window(key, 30_000);
    client.receive(&[Frame::data(1, 16_000)]);
    client.connection.release_capacity(key, 16_000);
    assert_eq!(client.take_frames(), []);
}

#[test]
fn a_stream_window_grows_at_once_and_shrinks_as_data_arrives() {
    let (mut client, key) = start_download(1000, Frame::response(1, 200));
    client.connection.set_stream_window(key, 5000);
    assert_eq!(client.take_frames(), [Frame::window_update(1, 4000)]);
    client.connection.set_stream_window(key, 100);
    client.receive(&[Frame::data(1, 5000)]);
    client.connection.release_capacity(key, 5000);
    assert_eq!(client.take_frames(), [Frame::window_update(1, 100)]);
    client.connection.set_stream_window(key, u32::MAX);
    assert_eq!(client.take_frames(), [Frame::window_update(1, MAX_WINDOW_SIZE - 100)]);
}

#[test]
fn an_upload_larger_than_both_windows_completes() {
    let mut client = Client::connect();
    let key = client.open_upload();
    let body = vec![b'x'; 70_000];
    assert_eq!(client.connection.send_data(key, &body, true), 65_535);
    let expected = [16_384, 16_384, 16_384, 16_383].map(|length| Frame::data(1, length));
    assert_eq!(client.take_frames(), expected);
    assert_eq!(client.receive(&[Frame::window_update(1, 9000)]), NO_EVENTS);
    assert_eq!(client.receive(&[Frame::window_update(0, 5000)]), ["Writable(1)"]);
    assert_eq!(client.connection.get_send_capacity(key), 5000);
    assert_eq!(client.connection.send_data(key, &body[65_535..], true), 4465);
    assert_eq!(client.take_frames(), [Frame::data(1, 4465).end_stream()]);
}

#[test]
fn a_negative_window_blocks_until_it_is_positive() {
    let mut client = Client::connect();
    let key = client.open_upload();
    client.connection.send_data(key, &[0; 1000], false);
    let set_window = |size| [Frame::settings(&[(INITIAL_WINDOW_SIZE, size)])];
    client.receive(&set_window(100));
    assert_eq!(client.connection.get_stream_windows(key).unwrap().send, -900);
    assert_eq!(client.connection.get_send_capacity(key), 0);
    assert_eq!(client.receive(&[Frame::window_update(1, 900)]), NO_EVENTS);
    assert_eq!(client.receive(&set_window(107)), ["Writable(1)"]);
    assert_eq!(client.connection.send_data(key, &[0; 1000], false), 7);
}

#[test]
fn end_stream_needs_no_credit() {
    let mut client = Client::connect_with(Config::default(), &[(INITIAL_WINDOW_SIZE, 0)]);
    let key = client.open_upload();
    assert_eq!(client.connection.send_data(key, b"x", true), 0);
    client.connection.send_data(key, b"", true);
    assert_eq!(client.take_frames(), [Frame::data(1, 0).end_stream()]);
    assert_eq!(client.receive(&[Frame::window_update(1, 1)]), NO_EVENTS);
}

#[test]
fn blocked_uploads_share_the_connection_window_in_rotation() {
    let mut client = Client::connect_with(Config::default(), &[(INITIAL_WINDOW_SIZE, 1 << 20)]);
    let keys = [(); 3].map(|()| client.open_upload());
    let body = vec![0; 1 << 16];
    for key in keys {
        client.connection.send_data(key, &body, false);
    }
    let mut sent_bytes = [0; 3];
    for _ in 0..6 {
        for event in client.receive(&[Frame::window_update(0, 10)]) {
            let index =
                (0..3).find(|index| event == format!("Writable({})", index * 2 + 1)).unwrap();
            sent_bytes[index] += client.connection.send_data(keys[index], &body, false);
        }
    }
    assert_eq!(sent_bytes, [20; 3]);
}

#[test]
fn invalid_window_updates_fail_their_stream_or_the_connection() {
    let create_client = || {
        let mut client = Client::connect();
        client.open_upload();
        client
    };
    for (increment, code, message) in [
        (0, ErrorCode::PROTOCOL_ERROR, " 0"),
        (MAX_WINDOW_SIZE - 65_534, ErrorCode::FLOW_CONTROL_ERROR, "limit of 2147483647"),
    ] {
        create_client().assert_stream_error(&[Frame::window_update(1, increment)], code, message);
        create_client().assert_connection_error(
            &[Frame::window_update(0, increment)],
            code,
            message,
        );
    }
    let mut client = create_client();
    let frames = [0, 1].map(|stream_id| Frame::window_update(stream_id, MAX_WINDOW_SIZE - 65_535));
    assert_eq!(client.receive(&frames), NO_EVENTS);
    let settings = Frame::settings(&[(INITIAL_WINDOW_SIZE, 65_536)]);
    client.assert_connection_error(&[settings], ErrorCode::FLOW_CONTROL_ERROR, "limit of");
}

#[test]
fn an_increment_is_at_least_a_quarter_of_the_window_or_one_frame() {
    for (window, min_increment) in [(1000, 250), (80_000, 16_384)] {
        let (mut client, key) = start_download(window, Frame::response(1, 200));
        client.receive(&vec![Frame::data(1, window as usize / 10); 10]);
        client.take_frames();
        client.connection.release_capacity(key, min_increment as usize - 1);
        assert_eq!(client.take_frames(), []);
        client.connection.release_capacity(key, 1);
        assert_eq!(client.take_frames(), [Frame::window_update(1, min_increment)]);
    }
}

#[test]
fn pending_credit_is_sent_early_only_if_the_window_grows() {
    let (mut client, key) = start_download(1000, Frame::response(1, 200));
    client.receive(&[Frame::data(1, 400)]);
    client.connection.release_capacity(key, 300);
    for size in [1000, 999] {
        client.connection.set_stream_window(key, size);
    }
    assert_eq!(client.take_frames(), []);
    let windows = client.connection.get_stream_windows(key).unwrap();
    assert_eq!((windows.receive, windows.unreleased), (600, 100));
    client.connection.set_stream_window(key, 1000);
    assert_eq!(client.take_frames(), [Frame::window_update(1, 300)]);
}

#[test]
fn credit_is_withheld_only_if_the_window_covers_the_body_and_256_bytes_of_padding() {
    for (length, expected) in [("744", vec![]), ("745", vec![Frame::window_update(1, 1000)])] {
        let (mut client, key) = start_download(1000, Frame::sized_response(1, length));
        client.connection.set_stream_window(key, 2000);
        assert_eq!(client.take_frames(), expected);
    }
}
