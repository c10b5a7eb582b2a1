//! The argument of a vectored send.

/// It points into the bytes of an `Outgoing`, which must stay in place while the kernel holds it.
pub(super) struct Message {
    pub(super) header: libc::msghdr,
    _slices: Vec<libc::iovec>,
}

impl Message {
    pub(super) fn new<'a>(slices: impl Iterator<Item = &'a [u8]>) -> Box<Self> {
        let to_iovec = |slice: &[u8]| libc::iovec {
            iov_base: slice.as_ptr().cast_mut().cast(),
            iov_len: slice.len(),
        };
        let mut slices: Vec<_> = slices.map(to_iovec).collect();
        // SAFETY: all zeros are a valid `msghdr`, with no address and no control data.
        let mut header: libc::msghdr = unsafe { std::mem::zeroed() };
        (header.msg_iov, header.msg_iovlen) = (slices.as_mut_ptr(), slices.len() as _);
        Box::new(Self { header, _slices: slices })
    }
}
