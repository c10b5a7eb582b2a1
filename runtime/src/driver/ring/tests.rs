use std::io::{Read, Write};
use std::os::unix::net::UnixStream;

use rustix::event::{EventfdFlags, eventfd};

use super::*;

const TEST_TIMEOUT: Duration = Duration::from_secs(30);
const SOCKET: SocketId = SocketId(0);

/// A ring with its receive armed on one end of a Unix socket, and the other end.
fn connected() -> Option<(Ring, UnixStream)> {
    let doorbell = Arc::new(eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK).unwrap());
    let mut ring = Ring::new(doorbell).inspect_err(|error| eprintln!("skipped: {error}")).ok()?;
    let (_, peer) = add_socket(&mut ring);
    ring.poll(Duration::ZERO);
    Some((ring, peer))
}

fn add_socket(ring: &mut Ring) -> (SocketId, UnixStream) {
    let (ours, theirs) = UnixStream::pair().unwrap();
    ours.set_nonblocking(true).unwrap();
    (ring.add(ours.into(), true, ConnectionId(0)).unwrap(), theirs)
}

fn outgoing() -> Outgoing {
    Outgoing::new(b"request".to_vec(), Vec::new())
}

fn next_event(ring: &mut Ring) -> Event {
    let deadline = std::time::Instant::now() + TEST_TIMEOUT;
    loop {
        while let Some((_, id, event)) = ring.next_event() {
            match event {
                Event::Readable if let Some(event) = ring.read(id, None) => return event,
                Event::Readable => {}
                event => return event,
            }
        }
        assert!(std::time::Instant::now() < deadline, "no event came");
        let timeout = if ring.is_settled() { TEST_TIMEOUT } else { Duration::ZERO };
        ring.poll(timeout);
    }
}

fn discard(ring: &mut Ring, mut len: usize) {
    while len > 0 {
        let Event::Received(chunk) = next_event(ring) else { panic!("the socket ended") };
        len -= chunk.bytes().len();
        ring.recycle(chunk);
    }
}

/// Sends a message through, and returns the capacity of each buffer that it arrived in.
fn capacities(ring: &mut Ring, peer: &mut UnixStream, len: usize) -> Vec<usize> {
    let message: Vec<u8> = (0..len).map(|index| (index % 251) as u8).collect();
    peer.write_all(&message).unwrap();
    let (mut received, mut capacities) = (Vec::new(), Vec::new());
    while received.len() < len {
        let Event::Received(chunk) = next_event(ring) else { panic!("the socket ended") };
        received.extend_from_slice(chunk.bytes());
        capacities.push(chunk.capacity());
        ring.recycle(chunk);
    }
    assert!(received == message);
    capacities
}

#[test]
fn buffers_stay_small_until_receives_fill_them() {
    let Some((mut ring, mut peer)) = connected() else { return };
    for _ in 0..100 {
        assert_eq!(capacities(&mut ring, &mut peer, 1000), [1024]);
    }
    capacities(&mut ring, &mut peer, 40 << 10);
    for _ in 0..100 {
        assert_eq!(capacities(&mut ring, &mut peer, 16 << 10).len(), 1);
    }
}

#[test]
fn buffers_are_added_for_sockets_that_receive_and_not_for_idle_ones() {
    let Some((mut ring, mut peer)) = connected() else { return };
    let initial = ring.buffers.provided();
    let mut others: Vec<_> = (0..2 * initial).map(|_| add_socket(&mut ring).1).collect();
    ring.poll(Duration::ZERO);
    for _ in 0..5 {
        // Each write takes a buffer of its own, so these run the ring dry.
        for _ in 0..2 * initial {
            peer.write_all(b"x").unwrap();
            ring.queue.flush();
        }
        discard(&mut ring, 2 * initial);
    }
    assert_eq!(ring.buffers.provided(), initial + 1);
    others.iter_mut().for_each(|other| other.write_all(b"x").unwrap());
    discard(&mut ring, others.len());
    assert!(ring.buffers.provided() >= others.len());
}

#[test]
fn a_closed_sockets_late_completions_do_not_reach_the_next_socket() {
    let Some((mut ring, mut peer)) = connected() else { return };
    let buffers = ring.buffers.provided();
    peer.write_all(b"late").unwrap();
    ring.send(SOCKET, outgoing());
    ring.queue.flush();
    ring.close(SOCKET);
    let (next, mut next_peer) = add_socket(&mut ring);
    assert!(next != SOCKET, "the slot was reused before its completions");
    while ring.sockets.contains(SOCKET.index()) {
        ring.poll(TEST_TIMEOUT);
        assert!(ring.next_event().is_none());
    }
    assert_eq!(ring.buffers.provided(), buffers);
    let mut sent = Vec::new();
    peer.read_to_end(&mut sent).unwrap();
    assert_eq!(sent, b"request");
    assert_eq!(capacities(&mut ring, &mut next_peer, 10).len(), 1);
}

#[test]
fn a_unix_sockets_half_close_behind_bytes_is_met_by_reads() {
    let Some((mut ring, mut peer)) = connected() else { return };
    peer.write_all(b"last words").unwrap();
    peer.shutdown(Shutdown::Write).unwrap();
    assert!(matches!(next_event(&mut ring), Event::Received(c) if c.bytes() == b"last words"));
    assert!(matches!(next_event(&mut ring), Event::Ended(Ok(()))));
    // Kernels that see the end by themselves hide the need, so look at the means too.
    while ring.next_event().is_some() {}
    assert!(matches!(ring.sockets[0].mode, ReceiveMode::Ending));
}

#[test]
fn a_bulk_transfer_is_read_by_system_calls_until_its_messages_are_small_again() {
    let Some((mut ring, mut peer)) = connected() else { return };
    for _ in 0..3 {
        // `capacities` checks that no byte is lost or reordered as the mode changes.
        (0..3).for_each(|_| drop(capacities(&mut ring, &mut peer, 100 << 10)));
        assert!(ring.sockets[0].polling && !ring.sockets[0].receiving);
        assert!(capacities(&mut ring, &mut peer, 100 << 10).len() <= 2);
        for _ in 0..40 {
            ring.send(SOCKET, outgoing());
            assert!(matches!(next_event(&mut ring), Event::Sent(_)));
            capacities(&mut ring, &mut peer, 100);
        }
        assert!(ring.sockets[0].receiving && !ring.sockets[0].polling);
    }
}

#[test]
fn one_poll_sees_every_close_however_many_there_are() {
    let Some((mut ring, _peer)) = connected() else { return };
    let peers: Vec<_> = (0..200).map(|_| add_socket(&mut ring)).collect();
    ring.poll(Duration::ZERO);
    peers.iter().for_each(|(_, peer)| peer.shutdown(Shutdown::Both).unwrap());
    ring.poll(Duration::ZERO);
    while ring.next_event().is_some() {}
    assert!(peers.iter().all(|&(id, _)| ring.is_behind(id)));
}

#[test]
fn submit_sends_and_leaves_input_in_the_kernel() {
    let Some((mut ring, mut peer)) = connected() else { return };
    if !ring.can_defer_input() {
        return eprintln!("skipped: DEFER_TASKRUN needs Linux 6.1");
    }
    peer.write_all(b"response").unwrap();
    ring.send(SOCKET, outgoing());
    ring.submit();
    assert!(matches!(ring.next_event(), Some((_, _, Event::Sent(_)))));
    assert!(ring.next_event().is_none());
    ring.poll(Duration::ZERO);
    assert!(matches!(ring.next_event(), Some((_, _, Event::Received(_)))));
}

#[test]
fn a_wait_elsewhere_ends_on_input_and_not_before() {
    use rustix::event::{PollFd, PollFlags, poll};

    let Some((mut ring, mut peer)) = connected() else { return };
    let doorbell = ring.doorbell.clone();
    let is_readable = |timeout: Duration| loop {
        let timeout = timeout.try_into().unwrap();
        if let Ok(count) = poll(&mut [PollFd::new(&*doorbell, PollFlags::IN)], Some(&timeout)) {
            return count == 1;
        }
    };
    for is_input_early in [false, true, false] {
        while !ring.is_settled() {
            ring.poll(Duration::ZERO);
            assert!(ring.next_event().is_none());
        }
        is_input_early.then(|| peer.write_all(b"x").unwrap());
        assert_eq!(ring.wait_elsewhere(Duration::MAX), doorbell.as_raw_fd());
        assert_eq!(is_readable(Duration::ZERO), is_input_early);
        (!is_input_early).then(|| peer.write_all(b"x").unwrap());
        assert!(is_readable(TEST_TIMEOUT));
        ring.poll(Duration::ZERO);
        discard(&mut ring, 1);
    }
}

/// Each of these makes a mistake that the driver could, and then repairs it so that the ring can go.
#[cfg(debug_assertions)]
mod debug_builds_catch {
    use std::panic::{AssertUnwindSafe, catch_unwind};

    use super::*;

    #[track_caller]
    fn assert_caught(expected: &str, mistake: impl FnOnce()) {
        let panic = catch_unwind(AssertUnwindSafe(mistake)).expect_err("no assertion fired");
        let message = panic.downcast::<String>().unwrap();
        assert!(message.contains(expected), "{message}");
    }

    #[test]
    fn a_slot_freed_with_operations_pending() {
        let Some((mut ring, _peer)) = connected() else { return };
        let entry = &mut ring.sockets[0];
        (entry.receiving, entry.watching) = (false, false);
        assert_caught("a slot was freed while the kernel held", || ring.close(SOCKET));
        let entry = &mut ring.sockets[0];
        (entry.receiving, entry.watching, entry.state) = (true, true, State::Open);
    }

    #[test]
    fn an_operation_started_twice() {
        let Some((mut ring, _peer)) = connected() else { return };
        ring.sockets[0].receiving = false;
        assert_caught("was reused while the kernel held it", || ring.receive(SOCKET));
    }

    #[test]
    fn a_receive_buffer_given_back_twice() {
        let Some((mut ring, mut peer)) = connected() else { return };
        peer.write_all(b"once").unwrap();
        let Event::Received(chunk) = next_event(&mut ring) else { panic!("the socket ended") };
        let twin = Chunk { buffer: chunk.buffer.clone(), id: chunk.id };
        ring.recycle(chunk);
        assert_caught("receive buffer 0 was reused", || ring.recycle(twin));
    }

    #[test]
    fn a_send_buffer_replaced_before_its_completion() {
        let Some((mut ring, _peer)) = connected() else { return };
        ring.send(SOCKET, outgoing());
        // The real one is kept here, so that the kernel reads nothing that has been freed.
        let _held = ring.sockets[0].outgoing.replace(outgoing());
        assert_caught("was freed or moved while the kernel held it", || {
            next_event(&mut ring);
        });
        ring.sockets[0].outgoing = None;
    }
}

#[test]
fn bytes_and_an_end_that_meet_a_full_completion_queue_are_not_lost() {
    let Some((mut ring, mut peer)) = connected() else { return };
    let room = ring.queue.ring.params().cq_entries();
    // There is no such operation, so each of these only posts a completion.
    (0..=room).for_each(|_| ring.cancel(SOCKET, CONNECT));
    ring.queue.flush();
    assert!(ring.queue.ring.submission().cq_overflow());
    peer.write_all(b"last words").unwrap();
    drop(peer);

    ring.poll(Duration::ZERO);
    let Some((_, _, Event::Received(chunk))) = ring.next_event() else { panic!("no bytes came") };
    assert_eq!(chunk.bytes(), b"last words");
    ring.recycle(chunk);
    assert!(matches!(next_event(&mut ring), Event::Ended(Ok(()))));
}
