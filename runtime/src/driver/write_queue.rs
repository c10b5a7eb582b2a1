//! Shares a budget for each loop iteration among large writes, which bounds their delay of other
//! requests however many uploads there are.

use std::collections::VecDeque;

use super::{Outgoing, SocketId};

/// A write up to this size always starts at once.
const MAX_SMALL_WRITE: usize = 64 << 10;
/// About the most bytes of larger writes that one loop iteration starts.
const BUDGET: usize = 4 << 20;

#[derive(Default)]
pub(super) struct WriteQueue {
    waiting: VecDeque<(SocketId, Outgoing)>,
    budget: usize,
    due_count: usize,
}

impl WriteQueue {
    pub(super) fn begin_iteration(&mut self) {
        (self.budget, self.due_count) = (BUDGET, self.waiting.len());
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.waiting.is_empty()
    }

    /// Gives `data` back if its next write may start now, and otherwise queues it for [`Self::pop`].
    #[inline]
    pub(super) fn admit(&mut self, id: SocketId, data: Outgoing) -> Option<Outgoing> {
        let length = data.get_write_size();
        if length <= MAX_SMALL_WRITE || self.is_empty() && self.try_charge(length) {
            return Some(data);
        }
        self.push(id, data);
        None
    }

    pub(super) fn push(&mut self, id: SocketId, data: Outgoing) {
        self.waiting.push_back((id, data));
    }

    /// The oldest write that was queued before this loop iteration, if it may start now.
    #[inline]
    pub(super) fn pop(&mut self) -> Option<(SocketId, Outgoing)> {
        self.due_count = self.due_count.checked_sub(1)?;
        let length = self.waiting.front()?.1.get_write_size();
        self.try_charge(length).then(|| self.waiting.pop_front())?
    }

    /// Drops the socket's queued write, and returns whether it had one.
    pub(super) fn remove(&mut self, id: SocketId) -> bool {
        let index = self.waiting.iter().position(|&(other, _)| other == id);
        index.and_then(|index| self.waiting.remove(index)).is_some()
    }

    fn try_charge(&mut self, length: usize) -> bool {
        let has_budget = self.budget > 0;
        self.budget = self.budget.saturating_sub(length);
        has_budget
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn large_writes_past_the_budget_wait_in_order_and_small_ones_do_not() {
        let create = |length| Outgoing::new(vec![0; length], Vec::new());
        let mut queue = WriteQueue::default();
        queue.begin_iteration();
        let admitted =
            (0..10).filter(|&id| queue.admit(SocketId(id), create(BUDGET / 4)).is_some());
        assert_eq!(admitted.collect::<Vec<_>>(), [0, 1, 2, 3]);
        assert!(queue.admit(SocketId(10), create(MAX_SMALL_WRITE)).is_some());
        assert!(queue.remove(SocketId(5)) && !queue.remove(SocketId(0)));
        for expected in [&[][..], &[4, 6, 7, 8], &[9]] {
            let ids: Vec<_> = std::iter::from_fn(|| queue.pop()).map(|(id, _)| id.0).collect();
            assert_eq!(ids, expected);
            queue.begin_iteration();
        }
        assert!(queue.is_empty());
    }
}
