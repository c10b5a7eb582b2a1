//! How a socket's input is taken from the kernel.

/// Consecutive receives that fill their buffer, after which a socket is read by system calls.
const FULL_RECEIVE_THRESHOLD: u8 = 3;
/// Consecutive small reads after which it returns to the multishot receive. A change of mode
/// costs about as much as a request, so it must be rare.
const SMALL_READ_THRESHOLD: u8 = 32;

pub(super) enum ReceiveMode {
    /// A multishot receive fills provided buffers, with no system call. It is the cheapest way to
    /// take small responses, but it would take a bulk transfer 16 KiB at a time and without bound.
    Multishot { full_count: u8 },
    /// A multishot poll reports input, and the driver's `Reader` takes it.
    Readiness { small_count: u8 },
    /// Like `Readiness`, permanently: the peer has ended in a way that a multishot receive can miss.
    Ending,
}

impl Default for ReceiveMode {
    fn default() -> Self {
        Self::Multishot { full_count: 0 }
    }
}

impl ReceiveMode {
    #[inline]
    pub(super) fn is_multishot(&self) -> bool {
        matches!(self, Self::Multishot { .. })
    }

    /// Records a receive into a provided buffer, and returns whether the mode has changed.
    #[inline]
    pub(super) fn handle_receive(&mut self, is_full: bool) -> bool {
        let Self::Multishot { full_count } = self else { return false };
        *full_count = if is_full { *full_count + 1 } else { 0 };
        let changes = *full_count == FULL_RECEIVE_THRESHOLD;
        if changes {
            *self = Self::Readiness { small_count: 0 };
        }
        changes
    }

    /// Records a read by a system call, and returns whether the mode has changed.
    pub(super) fn handle_read(&mut self, is_bulk: bool) -> bool {
        let Self::Readiness { small_count } = self else { return false };
        *small_count = if is_bulk { 0 } else { *small_count + 1 };
        let changes = *small_count == SMALL_READ_THRESHOLD;
        if changes {
            *self = Self::default();
        }
        changes
    }
}
