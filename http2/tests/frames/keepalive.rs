//! PINGs in both directions.

use std::time::Duration;

use ringfetch_http2::{Config, ErrorCode, MAX_UNSENT_ACKS};
use ringfetch_tests::origin::http2::frame::*;

use crate::harness::Client;

/// Handles the next timeout, and returns the seconds until it.
fn advance_to_timeout(client: &mut Client) -> u64 {
    let previous = client.now;
    client.now = client.connection.poll_timeout().unwrap();
    client.connection.handle_timeout(client.now).unwrap();
    (client.now - previous).as_secs()
}

#[test]
fn a_dead_connection_fails_even_if_its_output_is_never_taken() {
    let mut client = Client::connect();
    assert_eq!(client.connection.poll_timeout(), None);
    client.now += Duration::from_secs(3600);
    client.open_get();
    assert_eq!(advance_to_timeout(&mut client), 15);
    let deadline = client.connection.poll_timeout().unwrap();
    assert_eq!(deadline - client.now, Duration::from_secs(20));
    client.connection.handle_timeout(deadline - Duration::from_nanos(1)).unwrap();
    let error = client.connection.handle_timeout(deadline).unwrap_err();
    assert!(error.is_ping_timeout() && error.to_string().contains("20s"), "{error}");
    assert_eq!(client.take_frames(), [Frame::ping(), Frame::go_away(0, ErrorCode::NO_ERROR)]);
    assert_eq!(client.connection.poll_timeout(), None);
}

#[test]
fn sequential_cancelled_requests_do_not_postpone_the_ping() {
    let mut client = Client::connect();
    for _ in 0..2 {
        let key = client.open_get();
        client.now += Duration::from_secs(5);
        client.cancel(key);
    }
    client.open_get();
    assert_eq!(advance_to_timeout(&mut client), 5);
    assert_eq!(client.take_frames(), [Frame::ping()]);
}

#[test]
fn pings_are_rationed_until_the_server_sends_headers_or_data() {
    let mut client = Client::connect();
    client.open_get();
    for frame in [Frame::response(1, 200), Frame::data(1, 1)] {
        client.receive(&[frame]);
        let intervals = [(); 4].map(|()| {
            let interval = advance_to_timeout(&mut client);
            assert_eq!(client.take_frames(), [Frame::ping()]);
            client.receive(&[Frame::ping().with_flags(ACK)]);
            interval
        });
        assert_eq!(intervals, [15, 15, 330, 330]);
        assert!(!client.connection.probe(client.now));
    }
}

#[test]
fn a_probe_starts_the_timeout_early_and_uses_the_ration() {
    let mut client = Client::connect_with(Config { ping_interval: None, ..Config::default() }, &[]);
    for _ in 0..2 {
        assert!(client.connection.probe(client.now) && !client.connection.probe(client.now));
        assert_eq!(client.connection.poll_timeout(), Some(client.now + Duration::from_secs(20)));
        client.receive(&[Frame::ping().with_flags(ACK)]);
    }
    assert_eq!(client.take_frames(), [Frame::ping(), Frame::ping()]);
    client.now += Duration::from_secs(600);
    assert!(!client.connection.probe(client.now));
    client.open_get();
    assert_eq!(client.connection.poll_timeout(), None);
    assert!(client.connection.probe(client.now));
}

#[test]
fn control_frames_are_acknowledged_unless_the_output_is_blocked() {
    let ping = Frame::new(PING, 0, b"12345678");
    for frame in [ping, Frame::settings(&[])] {
        let mut client = Client::connect();
        let frames = vec![frame.clone(); MAX_UNSENT_ACKS];
        client.receive(&frames);
        assert_eq!(client.take_frames(), vec![frame.clone().with_flags(ACK); MAX_UNSENT_ACKS]);
        client.receive(&frames);
        client.assert_connection_error(&[frame], ErrorCode::ENHANCE_YOUR_CALM, "limit of 1000");
    }
}

#[test]
fn a_connection_without_streams_sends_no_ping() {
    let mut client = Client::connect();
    client.connection.handle_timeout(client.now + Duration::from_secs(3600)).unwrap();
    assert_eq!(client.take_frames(), []);
}
