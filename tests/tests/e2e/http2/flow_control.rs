//! Flow-control credit in both directions, and the memory that it bounds.

use std::io::{self, Read};

use super::*;

/// Sends zeros until the client's credit for the stream is used up, and returns how many.
fn exhaust_window(conn: &mut Http2Conn<'_>, stream_id: u32) -> usize {
    let mut byte_count = 0;
    while let window @ 1.. = conn.get_send_window(stream_id) as usize {
        conn.queue_data(stream_id, vec![0; window], false);
        byte_count += window;
        conn.flush();
        exchange_ping(conn);
    }
    byte_count
}

fn count_data_bytes(events: &[Event]) -> usize {
    events
        .iter()
        .map(|event| if let Event::Data { data, .. } = event { data.len() } else { 0 })
        .sum()
}

#[apply(e2e)]
fn streams_that_are_never_read_block_no_other_and_hold_bounded_memory() {
    // Together they receive more than the connection's window.
    const STREAM_COUNT: usize = 60;
    let server = script_first_connection(&[], |conn| {
        let mut byte_count = 0;
        for _ in 0..STREAM_COUNT {
            let (stream_id, _) = conn.read_request().unwrap();
            conn.queue_fields(stream_id, [(":status", 200)], false);
            byte_count += exhaust_window(conn, stream_id);
            conn.wait_at_gate();
        }
        assert!(byte_count as i64 > conn.get_send_window_size(), "only {byte_count} bytes");
        conn.serve();
    });
    let client = client(http2_builder().http2_max_streams(100));
    let heap_before = process::heap_bytes();
    let open_stream = |index: usize| {
        let response = client.get(server.url("/")).stream_blocking().unwrap();
        server.gate().wait_for_arrivals(index + 1);
        server.gate().admit(1);
        response
    };
    let unread: Vec<_> = (0..STREAM_COUNT).map(open_stream).collect();
    let bytes_per_stream = (process::heap_bytes() - heap_before) / STREAM_COUNT;
    assert!(bytes_per_stream < 3 * MIB, "{bytes_per_stream} bytes for each unread stream");
    assert!(client.fetch(server.url("/bytes/3000000")).unwrap().body() == payload(3_000_000));
    client.await_sleep();
    drop(unread);
    assert_eq!(server.accepted(), 1);
}

#[apply(e2e)]
fn frames_for_cancelled_streams_return_their_credit_once_and_keep_hpack_in_step() {
    const STREAM_COUNT: usize = 300;
    let server = script_first_connection(&[], |conn| {
        let mut byte_count = 0;
        for index in 0..STREAM_COUNT {
            let (stream_id, _) = conn.read_request().unwrap();
            // Each new name enters the HPACK table, and the next response refers to it.
            let field = |index: usize| (format!("x-{index}"), index.to_string());
            conn.queue_fields(stream_id, [(":status".into(), "200".into()), field(index)], false);
            conn.queue_data(stream_id, vec![0; 1000], false);
            let window = conn.get_send_window(stream_id) as usize - 1000;
            assert_eq!(read_reset(conn), Some((stream_id, CANCEL)));
            for _ in 0..window / 16_000 {
                conn.send_frame(&Frame::data(stream_id, 15_900).with_padding(99));
                byte_count += 16_000;
            }
            conn.send_fields(stream_id, &vec![field(index + 1)], true);
            conn.wait_at_gate();
        }
        exchange_ping(conn);
        let (window, size) = (conn.get_send_window(0), conn.get_send_window_size());
        assert!(byte_count > size && window >= size / 2, "{window} after {byte_count} bytes");
        conn.wait_at_gate();
    });
    let client = client(http2_builder());
    for index in 0..STREAM_COUNT {
        let response = client.get(server.url("/")).stream_blocking().unwrap();
        assert_eq!(response.headers()[format!("x-{index}")], index.to_string());
        drop(response);
        server.gate().wait_for_arrivals(index + 1);
        server.gate().admit(1);
    }
    server.gate().wait_for_arrivals(STREAM_COUNT + 1);
}

#[apply(e2e)]
fn a_window_grows_to_16_mib_while_its_body_is_read() {
    let server = script_first_connection(&[], |conn| {
        let (stream_id, _) = conn.read_request().unwrap();
        conn.queue_fields(stream_id, [(":status", 200)], false);
        let windows = [(); 8].map(|()| {
            let window = conn.get_send_window(stream_id) as usize;
            conn.queue_data(stream_id, vec![0; window], false);
            conn.flush();
            exchange_ping(conn);
            window
        });
        assert!(windows[0] <= MIB && (8 * MIB..=16 * MIB).contains(&windows[7]), "{windows:?}");
        conn.queue_data(stream_id, "", true);
        conn.serve();
    });
    let client = client(http2_builder());
    assert!(client.send(client.get(server.url("/")).discard_body()).unwrap().body_len() > 0);
}

#[apply(e2e)]
fn an_upload_waits_while_its_window_is_negative_and_then_completes(way: Way) {
    let server = script_first_connection(&[], |conn| {
        conn.returns_stream_credit = false;
        let (stream_id, _) = conn.read_head().unwrap();
        let mut byte_count = 0;
        while byte_count < 65_535 {
            byte_count += count_data_bytes(&[conn.read_event().unwrap()]);
        }
        conn.send_frame(&Frame::settings(&[(INITIAL_WINDOW_SIZE, 535)]));
        for (increment, expected) in [(64_999, 0), (1, 0), (7, 7)] {
            conn.send_stream_credit(stream_id, increment);
            // An acknowledgement may precede the DATA of the same loop iteration.
            let events: Vec<_> = (0..2).flat_map(|_| exchange_ping(conn)).collect();
            assert_eq!(count_data_bytes(&events), expected);
        }
        conn.returns_stream_credit = true;
        conn.send_frame(&Frame::settings(&[(INITIAL_WINDOW_SIZE, 20_000)]));
        conn.serve();
    });
    let client = way.client(http2_builder());
    let request = client.post(server.url("/echo")).body(payload(MIB));
    assert!(client.send(request).unwrap().body() == payload(MIB));
}

#[apply(e2e)]
fn concurrent_uploads_share_a_small_connection_window() {
    let server = script_first_connection(&[(INITIAL_WINDOW_SIZE, 1 << 20)], |conn| conn.serve());
    let client = client(http2_builder());
    let start = |index: usize| {
        let content = io::Cursor::new(payload(300_000 + index));
        let body = match Source::ALL.get(index % 3) {
            Some(source) => source.of(content),
            None => content.into_inner().into(),
        };
        client.start(client.post(server.url("/echo")).body(body))
    };
    for (index, upload) in (0..12).map(start).collect::<Vec<_>>().into_iter().enumerate() {
        assert!(upload.wait().unwrap().body() == payload(300_000 + index));
    }
    assert_eq!(server.accepted(), 1);
}

#[apply(e2e)]
fn a_window_that_overflows_is_a_flow_control_error_of_its_stream_or_connection() {
    let server = script_first_connection(&[], |conn| {
        let (stream_id, _) = conn.read_head().unwrap();
        conn.send_frame(&Frame::window_update(stream_id, u32::MAX >> 1));
        assert_eq!(read_reset(conn), Some((stream_id, FLOW_CONTROL_ERROR)));
        conn.read_head().unwrap();
        conn.send_frame(&Frame::window_update(0, u32::MAX >> 1));
        let code =
            conn.read_until(|e| if let Event::GoAway { code } = e { Some(code) } else { None });
        assert_eq!(code, Some(FLOW_CONTROL_ERROR));
    });
    let client = client(http2_builder());
    for _ in ["stream", "connection"] {
        assert_names(
            &failure(client.send(client.post(server.url("/"))), ErrorKind::Protocol),
            "window",
        );
    }
    wait_until(|| (server.accepted(), server.open()), (1, 0));
}

#[apply(e2e)]
fn a_complete_response_and_a_reset_without_error_stop_the_upload(way: Way) {
    for status in [200, 413] {
        let server = script_first_connection(&[], move |conn| {
            conn.returns_stream_credit = false;
            while let Some((stream_id, _)) = conn.read_head() {
                conn.queue_response(stream_id, &Reply::new(status).body("early"));
                conn.queue_reset(stream_id, NO_ERROR);
            }
        });
        let client = way.client(http2_builder());
        let [(stream, streamed), (reader, read)] = Source::ALL.map(Source::endless);
        for body in [payload(MIB).into(), stream, reader] {
            let response = client.send(client.post(server.url("/")).body(body)).unwrap();
            assert_eq!((response.status().as_u16(), response.body()), (status, &b"early"[..]));
        }
        [streamed, read].iter().for_each(Meter::await_drop);
        assert_eq!(count_requests_by_connection(&server), [3]);
    }
}

#[apply(e2e)]
fn a_grpc_response_ends_its_call_while_the_upload_is_still_open() {
    let server = script_first_connection(&[], |conn| {
        let (stream_id, _) = conn.read_head().unwrap();
        conn.queue_fields(stream_id, [(":status", 200)], false);
        conn.queue_data(stream_id, "early", false);
        conn.queue_fields(stream_id, [("grpc-status", 0)], true);
        assert_eq!(read_reset(conn), Some((stream_id, CANCEL)));
        conn.serve();
    });
    let client = client(http2_builder());
    let (feed, body) = fed_body();
    let request =
        client.post(server.url("/")).header("content-type", "application/grpc").body(body);
    let reader = thread::spawn(|| {
        let mut text = String::new();
        request.stream_blocking().unwrap().into_body().read_to_string(&mut text).map(|_| text)
    });
    wait_until(|| reader.is_finished(), true);
    assert_eq!(reader.join().unwrap().unwrap(), "early");
    wait_until(|| feed.is_closed(), true);
    assert_eq!(client.text(server.url("/next")), "/next");
}

#[apply(e2e)]
fn an_upload_whose_frames_are_still_leaving_the_socket_does_not_time_out() {
    const LENGTH: usize = 60_000;
    let server = Port::reserve().small_buffers().serve(|conn| {
        // The body fits the default window, so the client queues all of it at once.
        let mut input = vec![0; LENGTH];
        for piece in input.chunks_mut(600) {
            std::io::Read::read_exact(conn, piece).unwrap();
            std::thread::sleep(Duration::from_millis(30));
        }
        conn.send(encode_frames(&[Frame::settings(&[]), Frame::response(1, 204).end_stream()]));
        conn.wait_for_close();
    });
    let client = client(http2_builder().read_timeout(Duration::from_millis(1500)));
    let response = client.send(client.post(server.url("/")).body(payload(LENGTH))).unwrap();
    assert_eq!(response.status(), 204);
}
