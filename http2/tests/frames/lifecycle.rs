//! Opening and closing streams: capacity, GOAWAY, resets and identifiers.

use std::time::Duration;

use http::Method;
use ringfetch_http2::{Config, ErrorCode, Event, OpenError};
use ringfetch_tests::origin::http2::frame::*;

use crate::harness::{Client, NO_EVENTS, create_head, create_map};

fn get_open_error(client: &mut Client) -> OpenError {
    client.connection.open_stream(0, &create_head(&Method::GET), true, client.now).unwrap_err()
}

#[test]
fn each_go_away_fails_only_the_streams_past_its_last_id() {
    let mut client = Client::connect();
    let keys = [(); 4].map(|()| client.open_upload());
    let go_away = |last_stream_id| Frame::go_away(last_stream_id, ErrorCode::NO_ERROR);
    assert_eq!(client.receive(&[go_away(u32::MAX)]), ["Draining"]);
    assert_eq!(get_open_error(&mut client), OpenError::Draining);
    assert_eq!(client.receive(&[go_away(3)]), ["Unprocessed(5)", "Unprocessed(7)"]);
    assert_eq!(client.receive(&[go_away(1), go_away(7)]), ["Unprocessed(3)"]);
    assert_eq!(client.connection.send_data(keys[0], b"abc", true), 3);
    let events = client.receive(&[Frame::response(1, 204).end_stream()]);
    assert_eq!(events, ["Head(1, 204, Some(0))", "End(1, true)"]);
    assert_eq!(client.take_frames(), [Frame::new(DATA, 1, b"abc").end_stream()]);
}

#[test]
fn a_stream_with_a_response_is_never_unprocessed() {
    let mut client = Client::connect();
    for _ in 0..3 {
        client.open_upload();
    }
    let complete = Frame::response(5, 200).end_stream();
    client.receive(&[Frame::response(1, 100), Frame::response(3, 200), complete]);
    let events = client.receive(&[
        Frame::reset(1, ErrorCode::REFUSED_STREAM),
        Frame::go_away(0, ErrorCode::NO_ERROR),
    ]);
    let expected = ["Failed(1, REFUSED_STREAM)", "Draining", "Failed(3, NO_ERROR)"];
    assert_eq!(events, [&expected[..], &["UploadStopped(5)"]].concat());
}

#[test]
fn only_refused_stream_is_unprocessed_and_no_reset_ends_a_body() {
    let mut client = Client::connect();
    for _ in 0..3 {
        client.open_get();
    }
    client.receive(&[Frame::response(5, 200), Frame::data(5, 1)]);
    let events = client.receive(&[
        Frame::reset(1, ErrorCode::REFUSED_STREAM),
        Frame::reset(3, ErrorCode(0x99)),
        Frame::reset(5, ErrorCode::NO_ERROR),
    ]);
    assert_eq!(events, ["Unprocessed(1)", "Failed(3, error code 0x99)", "Failed(5, NO_ERROR)"]);
    assert_eq!(client.take_frames(), []);
}

#[test]
fn capacity_is_100_until_settings_arrive_and_may_drop_below_the_open_streams() {
    let mut client = Client::start(Config::default());
    for _ in 0..100 {
        client.open_get();
    }
    assert_eq!(get_open_error(&mut client), OpenError::AtCapacity);
    let set_limit = |limit| [Frame::settings(&[(MAX_CONCURRENT_STREAMS, limit)])];
    assert_eq!(client.receive(&set_limit(0)), ["CapacityChanged"]);
    assert_eq!(client.receive(&[Frame::settings(&[])]), NO_EVENTS);
    assert_eq!(client.connection.get_capacity(), 0);
    let events = client.receive(&[
        Frame::reset(199, ErrorCode::REFUSED_STREAM),
        Frame::response(1, 200).end_stream(),
    ]);
    assert_eq!(events, ["Unprocessed(199)", "Head(1, 200, Some(0))", "End(1, true)"]);
    assert_eq!(get_open_error(&mut client), OpenError::AtCapacity);
    assert_eq!(client.receive(&set_limit(99)), ["CapacityChanged"]);
    client.open_get();
    assert_eq!(get_open_error(&mut client), OpenError::AtCapacity);
}

#[test]
fn the_configured_capacity_applies_when_the_server_has_no_lower_limit() {
    let config = Config { max_concurrent_streams: 500, ..Config::default() };
    for settings in [&[][..], &[(MAX_CONCURRENT_STREAMS, u32::MAX)]] {
        assert_eq!(Client::connect_with(config, settings).connection.get_capacity(), 500);
    }
}

#[test]
fn the_last_stream_id_starts_draining() {
    let last_id = (1 << 31) - 1;
    let config = Config { first_stream_id: last_id - 2, ..Config::default() };
    let mut client = Client::connect_with(config, &[]);
    client.open_get();
    assert!(!client.connection.has_event());
    assert_eq!(client.open_get().stream_id(), last_id);
    assert_eq!(client.receive(&[]), ["Draining"]);
    assert_eq!(get_open_error(&mut client), OpenError::Draining);
    let events = client.receive(&[Frame::response(last_id, 200).end_stream()]);
    assert_eq!(events, ["Head(3, 200, Some(0))", "End(3, true)"]);
}

#[test]
fn long_lived_streams_and_stale_keys_are_distinct_from_later_streams() {
    let mut client = Client::connect();
    let mut rng = fastrand::Rng::with_seed(1);
    let (mut open, mut stale, mut last_id) = (Vec::new(), Vec::new(), 0);
    for token in (1..2000).step_by(2) {
        let key = client.open_get();
        assert!(key.stream_id() > last_id);
        last_id = key.stream_id();
        open.push((key, token));
        if rng.u8(..10) > 0 {
            let (key, token) = open.swap_remove(rng.usize(..open.len()));
            let events = client.receive(&[Frame::response(key.stream_id(), 200).end_stream()]);
            assert_eq!(events[1], format!("End({token}, true)"));
            stale.push(key);
        }
    }
    assert!(stale.iter().all(|&key| !client.cancel(key)));
    let mut actual: Vec<_> = client.connection.iter_streams().collect();
    actual.sort();
    open.sort();
    assert_eq!(actual, open);
}

#[test]
fn a_reset_after_a_complete_response_stops_only_the_upload() {
    for code in [ErrorCode::NO_ERROR, ErrorCode::CANCEL] {
        let mut client = Client::connect();
        let key = client.open_upload();
        let events = client.receive(&[
            Frame::response(1, 413),
            Frame::data(1, 2).end_stream(),
            Frame::reset(1, code),
        ]);
        assert_eq!(
            events,
            ["Head(1, 413, None)", "Data(1, 2)", "End(1, false)", "UploadStopped(1)"]
        );
        assert_eq!(client.connection.send_data(key, b"abc", true), 0);
        assert_eq!(client.take_frames(), []);
    }
}

#[test]
fn an_upload_that_ends_after_the_response_frees_its_slot_once() {
    let mut client = Client::connect();
    let keys = [(); 2].map(|()| client.open_upload());
    client.receive(&[Frame::response(1, 200).end_stream(), Frame::response(3, 200).end_stream()]);
    for key in keys {
        client.connection.send_data(key, b"", true);
    }
    assert_eq!(client.take_frames().len(), 2);
    assert!(client.cancel(keys[1]));
    assert_eq!(client.receive(&[Frame::reset(1, ErrorCode::NO_ERROR)]), ["UploadFinished(1)"]);
    assert!(!client.cancel(keys[0]));
    assert_eq!((client.connection.get_stream_count(), client.take_frames()), (0, vec![]));
}

#[test]
fn a_stream_that_is_cancelled_between_events_gets_no_more_and_no_reset() {
    let head = Frame::response(1, 200).end_stream();
    for frame in [head, Frame::go_away(0, ErrorCode::NO_ERROR)] {
        let mut client = Client::connect();
        let key = client.open_get();
        client.connection.handle_input(&encode_frames(&[frame]), client.now).unwrap();
        assert!(client.cancel(key));
        assert_eq!(client.receive(&[]), NO_EVENTS);
        assert_eq!(client.take_frames(), []);
    }
}

#[test]
fn frames_for_a_cancelled_stream_update_hpack_and_leave_other_streams_alone() {
    let mut client = Client::connect();
    let [cancelled, _] = [(); 2].map(|()| client.open_get());
    assert!(client.cancel(cancelled));
    assert_eq!(client.take_frames(), [Frame::reset(1, ErrorCode::CANCEL)]);
    let events = client.receive(&[
        Frame::block(1, encode_literals(0x40, &[(":status", "201"), ("a", "b")])),
        Frame::data(1, 5),
        Frame::window_update(1, 5),
        Frame::reset(1, ErrorCode::STREAM_CLOSED),
        Frame::block(3, [0xbf, 0xbe]),
    ]);
    assert_eq!(events, ["Head(3, 201, None)"]);
    assert_eq!(client.last_head, b"HTTP/2 201 \r\na: b\r\n\r\n");
    assert_eq!(client.take_frames(), []);
}

#[test]
fn cancelling_an_unsent_stream_removes_its_frames_and_restores_its_credit() {
    let mut client = Client::connect();
    let head = create_head(&Method::POST);
    let keys = [(); 4].map(|()| client.queue(&head, false));
    for key in keys {
        client.connection.send_data(key, b"xxx", false);
    }
    // The second request adds `:authority` to the table, so the fourth depends on it.
    assert!(keys[..3].iter().all(|&key| client.cancel(key)));
    let frames = client.take_frames();
    let actual: Vec<_> = frames.iter().map(|frame| (frame.frame_type, frame.stream_id)).collect();
    assert_eq!(actual, [(HEADERS, 3), (HEADERS, 7), (DATA, 3), (DATA, 7), (RST_STREAM, 3)]);
    assert_eq!(client.connection.get_connection_windows().send, 65_535 - 6);
}

#[test]
fn unsent_trailers_that_change_the_table_are_not_removed() {
    let mut client = Client::connect();
    for _ in 0..2 {
        let key = client.open_upload();
        client.connection.send_data(key, b"", true);
    }
    let keys = [(); 2].map(|()| client.queue(&create_head(&Method::POST), false));
    client.connection.send_trailers(keys[1], &create_map(&[("a", "b"), ("a", "b")])).unwrap();
    assert!(keys.iter().all(|&key| client.cancel(key)));
    let stream_ids: Vec<_> = client.take_frames().iter().map(|frame| frame.stream_id).collect();
    assert_eq!(stream_ids, [3, 7, 7, 7]);
}

#[test]
fn a_burst_of_resets_drains_the_connection_before_the_server_limit() {
    let mut client = Client::connect();
    let mut keys: Vec<_> = (0..100).map(|_| client.open_get()).collect();
    let mut reset_count = 0;
    while let Some(key) = keys.pop() {
        client.cancel(key);
        reset_count += client.take_frames().len();
        if !client.connection.is_draining() {
            keys.push(client.open_get());
        }
    }
    assert_eq!(client.receive(&[]), ["Draining"]);
    assert_eq!((reset_count, client.connection.poll_timeout()), (900, None));
}

#[test]
fn resets_at_the_sustained_rate_never_drain_the_connection() {
    let mut client = Client::connect();
    for _ in 0..3000 {
        let key = client.open_get();
        client.cancel(key);
        client.now += Duration::from_millis(34);
    }
    assert!(!client.connection.is_draining());
}

#[test]
fn resets_past_the_burst_are_sent_at_the_sustained_rate() {
    let mut client = Client::connect();
    let keys: Vec<_> = (0..1200).map(|_| client.open_get()).collect();
    assert!(keys.into_iter().all(|key| client.cancel(key)));
    assert_eq!(client.take_frames().len(), 900);
    let (mut reset_count, start) = (900, client.now);
    while let Some(deadline) = client.connection.poll_timeout() {
        client.now = deadline;
        client.connection.handle_timeout(deadline).unwrap();
        reset_count += client.take_frames().len();
    }
    assert_eq!((reset_count, (client.now - start).as_secs_f64().round()), (1200, 10.0));
}

#[test]
fn close_queues_one_go_away_and_open_streams_finish() {
    let mut client = Client::connect();
    client.open_get();
    client.connection.close(ErrorCode::NO_ERROR);
    client.connection.close(ErrorCode::CANCEL);
    assert_eq!(client.take_frames(), [Frame::go_away(0, ErrorCode::NO_ERROR)]);
    let events = client.receive(&[Frame::response(1, 200).end_stream()]);
    assert_eq!(events, ["Draining", "Head(1, 200, Some(0))", "End(1, true)"]);
}

#[test]
fn the_error_at_eof_names_the_go_away_code() {
    let get_message = |mut client: Client| client.connection.handle_eof().to_string();
    assert!(get_message(Client::start(Config::default())).contains("before its SETTINGS"));
    assert!(get_message(Client::connect()).contains("without GOAWAY"));
    let mut client = Client::connect();
    client.receive(&[Frame::go_away(1, ErrorCode::ENHANCE_YOUR_CALM)]);
    assert!(get_message(client).contains("after GOAWAY with ENHANCE_YOUR_CALM"));
}

#[test]
fn idle_time_refills_the_reset_allowance_up_to_the_burst() {
    let config = Config { reset_burst: 4, resets_per_second: 10, ..Config::default() };
    let mut client = Client::connect_with(config, &[]);
    let [first, others @ ..] = [(); 10].map(|()| client.open_get());
    client.cancel(first);
    client.take_frames();
    client.now += Duration::from_millis(300);
    assert!(others.into_iter().all(|key| client.cancel(key)));
    assert_eq!(client.take_frames().len(), 4);
    client.connection.handle_timeout(client.now + Duration::from_millis(250)).unwrap();
    assert_eq!(client.take_frames().len(), 2);
    assert_eq!(client.connection.poll_timeout(), Some(client.now + Duration::from_millis(300)));
}

#[test]
fn a_connection_with_more_streams_than_the_reset_burst_drains_at_half_of_it() {
    let mut client = Client::connect_with(Config { reset_burst: 10, ..Config::default() }, &[]);
    let keys = [(); 20].map(|()| client.open_get());
    for &key in &keys[..5] {
        assert!(!client.connection.is_draining());
        client.cancel(key);
    }
    assert!(client.connection.is_draining());
}

#[test]
fn long_lived_streams_make_later_streams_skip_at_most_half_of_the_ids() {
    for long_lived_count in [7, 13, 29] {
        let mut client = Client::connect();
        for _ in 0..long_lived_count {
            client.open_get();
        }
        for stream_count in long_lived_count + 1..100 {
            let key = client.open_get();
            client.cancel(key);
            // A client has only the odd identifiers.
            assert!(key.stream_id() / 2 < 2 * stream_count, "{key:?} is stream {stream_count}");
        }
    }
}

#[test]
fn queued_events_can_be_polled_without_input_until_the_connection_fails() {
    let mut client = Client::connect();
    let keys = [(); 2].map(|()| client.open_upload());
    client.receive(&[1, 3].map(|stream_id| Frame::response(stream_id, 200).end_stream()));
    let Client { mut connection, now, .. } = client;
    connection.send_data(keys[1], b"", true);
    assert!(connection.has_event());
    assert_eq!(connection.get_stream_count(), 2);
    assert_eq!(connection.poll_event(now), Some(Event::UploadFinished { token: 3 }));
    assert_eq!((connection.poll_event(now), connection.get_stream_count()), (None, 1));
    connection.send_data(keys[0], b"", true);
    connection.handle_eof();
    assert!(!connection.has_event() && connection.poll_event(now).is_none());
}

#[test]
fn only_the_last_event_of_a_stream_has_a_closed_token() {
    let mut client = Client::connect();
    client.open_get();
    client.receive(&[Frame::reset(1, ErrorCode::CANCEL)]);
    for (event, expected) in [
        (Event::End { token: 7, trailers: None, is_closed: true }, Some(7)),
        (Event::UploadFinished { token: 7 }, Some(7)),
        (Event::UploadStopped { token: 7 }, Some(7)),
        (Event::StreamFailed { token: 7, error: client.last_error.unwrap() }, Some(7)),
        (Event::End { token: 7, trailers: None, is_closed: false }, None),
        (Event::Data { token: 7, data: b"x" }, None),
        (Event::Writable { token: 7 }, None),
    ] {
        assert_eq!(event.get_closed_token(), expected, "{event:?}");
    }
}

#[test]
fn a_server_can_require_http1_only_before_any_head() {
    let reset = |code| Frame::reset(1, code);
    for (frames, expected) in [
        (vec![reset(ErrorCode::HTTP_1_1_REQUIRED)], true),
        (vec![Frame::go_away(0, ErrorCode::HTTP_1_1_REQUIRED)], true),
        (vec![reset(ErrorCode::REFUSED_STREAM)], false),
        (vec![Frame::response(1, 100), reset(ErrorCode::HTTP_1_1_REQUIRED)], false),
    ] {
        let mut client = Client::connect();
        client.open_get();
        client.receive(&frames);
        let error = client.last_error.unwrap();
        assert_eq!((error.requires_http1(), error.is_remote()), (expected, true), "{frames:?}");
    }
}
