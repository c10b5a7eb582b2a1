//! Reads sockets by system calls, once the kernel has reported them readable.
//!
//! Each read happens just before its bytes are used, so it needs one buffer that stays in the CPU's
//! cache, or goes straight to the response's own. Bulk transfers share a budget for each loop
//! iteration, which bounds their delay of small requests.

use std::collections::VecDeque;
use std::mem;

use rustix::io::Errno;
use socket2::Socket;

use super::{Chunk, Destination, Event, SocketId};

/// The size of a socket's reads after a send. A read that fills it marks a bulk transfer.
const FIRST_READ_SIZE: usize = 32 << 10;
const BULK_READ_SIZE: usize = 256 << 10;
/// About the most bytes of bulk transfers that one loop iteration reads.
const BULK_BUDGET: usize = 1 << 20;
/// About the most that one socket reads before the next gets to. Finishing a body at once keeps
/// fewer buffers in use, and those in the CPU's cache.
const MAX_RUN_LENGTH: usize = 1 << 20;

#[derive(Default)]
pub(super) struct Reader {
    /// Sockets to read in this loop iteration.
    ready: VecDeque<SocketId>,
    /// Sockets that are read in round-robin order while `budget` lasts.
    bulk: VecDeque<SocketId>,
    budget: usize,
    /// What the first socket in `bulk` has read since it became the first.
    run_length: usize,
    buffer: Vec<u8>,
}

/// What a [`Reader`] knows of one socket.
#[derive(Default)]
pub(super) struct ReadState {
    pub(super) is_readable: bool,
    /// The peer has closed, so a short read does not show that nothing is left.
    pub(super) has_hung_up: bool,
    /// A read has filled its buffer since the last send.
    pub(super) is_bulk: bool,
    /// Cleared by the driver when it takes the socket's id from [`Reader::pop`]. A queued id whose
    /// socket lacks it is stale.
    pub(super) is_queued: bool,
}

impl Reader {
    pub(super) fn begin_iteration(&mut self) {
        self.budget = BULK_BUDGET;
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.ready.is_empty() && self.bulk.is_empty()
    }

    pub(super) fn enqueue(&mut self, id: SocketId, state: &mut ReadState) {
        if state.is_readable && !mem::replace(&mut state.is_queued, true) {
            if state.is_bulk { self.bulk.push_back(id) } else { self.ready.push_back(id) }
        }
    }

    /// What follows a send may be a small response, which must not wait behind bulk transfers.
    #[inline]
    pub(super) fn handle_send(&mut self, id: SocketId, state: &mut ReadState) {
        if mem::take(&mut state.is_bulk) && state.is_queued {
            self.bulk.retain(|&other| other != id);
            self.ready.push_back(id);
        }
    }

    /// The next socket to read in this loop iteration.
    #[inline]
    pub(super) fn pop(&mut self) -> Option<SocketId> {
        self.ready.pop_front().or_else(|| self.bulk.pop_front_if(|_| self.budget > 0))
    }

    /// Reads once, and queues the socket again if it may have more.
    pub(super) fn read(
        &mut self,
        id: SocketId,
        socket: &Socket,
        state: &mut ReadState,
        destination: Option<Destination<'_>>,
    ) -> Option<Event> {
        let size = if state.is_bulk { BULK_READ_SIZE } else { FIRST_READ_SIZE };
        let is_appended = destination.is_some();
        let (buffer, size) = match destination {
            Some(Destination { buffer, limit }) => (buffer, size.min(limit)),
            None => {
                self.buffer.reserve_exact(BULK_READ_SIZE);
                (&mut self.buffer, size)
            }
        };
        state.is_readable = false;
        let length = match append_from(socket, buffer, size) {
            Ok(0) => return Some(Event::Ended(Ok(()))),
            Ok(length) => length,
            Err(Errno::AGAIN) => return None,
            Err(error) => return Some(Event::Ended(Err(error.into()))),
        };
        let was_bulk = state.is_bulk;
        state.is_bulk |= length == size;
        state.is_readable = length == size || state.has_hung_up;
        self.enqueue(id, state);
        if was_bulk {
            self.budget = self.budget.saturating_sub(length);
            self.run_length += length;
            match state.is_readable && self.run_length < MAX_RUN_LENGTH {
                // The socket has just gone to the back of the queue.
                true => self.bulk.rotate_right(1),
                false => self.run_length = 0,
            }
        }
        Some(match is_appended {
            true => Event::Appended(length),
            false => Event::Received(Chunk { buffer: mem::take(&mut self.buffer), id: None }),
        })
    }

    pub(super) fn recycle(&mut self, mut buffer: Vec<u8>) {
        buffer.clear();
        self.buffer = buffer;
    }
}

/// Reads up to `size` bytes into the spare capacity of `buffer`.
#[allow(unsafe_code)]
fn append_from(socket: &Socket, buffer: &mut Vec<u8>, size: usize) -> rustix::io::Result<usize> {
    let spare = &mut buffer.spare_capacity_mut()[..size];
    let (_, length) = rustix::net::recv(socket, spare, rustix::net::RecvFlags::empty())?;
    // SAFETY: the kernel has written the first `length` bytes of the spare capacity.
    unsafe { buffer.set_len(buffer.len() + length) };
    Ok(length)
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::os::unix::net::UnixStream;

    use super::*;

    #[test]
    fn a_send_takes_its_socket_out_of_the_bulk_queue() {
        let mut reader = Reader::default();
        let create_state =
            || ReadState { is_readable: true, is_bulk: true, ..ReadState::default() };
        let mut states = [create_state(), create_state()];
        (0..).zip(&mut states).for_each(|(id, state)| reader.enqueue(SocketId(id), state));
        reader.handle_send(SocketId(1), &mut states[1]);
        reader.begin_iteration();
        let order: Vec<_> = std::iter::from_fn(|| reader.pop()).map(|id| id.0).collect();
        assert_eq!(order, [1, 0]);
    }

    #[test]
    fn bulk_transfers_share_a_budget_and_follow_small_reads() {
        const BULK_LENGTH: usize = 100 << 10;
        let mut reader = Reader::default();
        let mut sockets: Vec<_> = (0..=30)
            .map(|index| {
                let (ours, mut peer) = UnixStream::pair().unwrap();
                ours.set_nonblocking(true).unwrap();
                let is_bulk = index < 30;
                peer.write_all(&vec![0; if is_bulk { BULK_LENGTH } else { 10 }]).unwrap();
                let mut state = ReadState { is_readable: true, is_bulk, ..ReadState::default() };
                reader.enqueue(SocketId(index), &mut state);
                (Socket::from(ours), state, peer)
            })
            .collect();
        let mut iterations = Vec::new();
        while !reader.is_empty() {
            reader.begin_iteration();
            let mut lengths = Vec::new();
            while let Some(id) = reader.pop() {
                let (socket, state, _) = &mut sockets[id.index()];
                state.is_queued = false;
                let Some(Event::Received(chunk)) = reader.read(id, socket, state, None) else {
                    panic!("socket {} had no input", id.0)
                };
                lengths.push(chunk.bytes().len());
                reader.recycle(chunk.buffer);
            }
            iterations.push(lengths);
        }
        assert_eq!(iterations[0][0], 10);
        let totals: Vec<usize> = iterations.iter().map(|lengths| lengths.iter().sum()).collect();
        assert!(totals.iter().all(|&total| total < BULK_BUDGET + BULK_READ_SIZE), "{totals:?}");
        assert_eq!(totals.iter().sum::<usize>(), 30 * BULK_LENGTH + 10);
    }
}
