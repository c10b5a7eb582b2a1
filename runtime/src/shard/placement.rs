use std::io;

use core_affinity::CoreId;

use crate::{Error, ErrorKind, Result};

const DEFAULT_SHARDS: usize = 4;
const MAX_SHARDS: usize = 1024;

/// How many shards to run, and where. `ClientBuilder` documents the fields.
#[derive(Clone, Default)]
pub(crate) struct Placement {
    pub(crate) cores: Option<Vec<usize>>,
    pub(crate) shards: Option<usize>,
    pub(crate) pin: Option<bool>,
    pub(crate) all_cores: bool,
}

impl Placement {
    /// Whether the user has said nothing about cores or pinning.
    pub(crate) fn is_automatic(&self) -> bool {
        self.cores.is_none() && !self.all_cores && self.pin.is_none()
    }

    /// The core of each shard, or `None` for one that is not pinned.
    ///
    /// `quota` is the cgroup's, if it is less than the `allowed` cores, which are then shared with
    /// other programs. `offset` picks the first core, so that clients do not all take the same.
    pub(crate) fn resolve(
        &self,
        allowed: &[usize],
        quota: Option<usize>,
        offset: usize,
    ) -> Result<Vec<Option<usize>>> {
        let invalid = |message: String| Err(Error::new(ErrorKind::Config, message));
        let (cores, offset, default_count) = match &self.cores {
            Some(named) if named.is_empty() => {
                return invalid("cores must name at least one core".into());
            }
            Some(named) => (&named[..], 0, named.len()),
            None if self.all_cores => (allowed, 0, allowed.len()),
            None => (
                allowed,
                offset % allowed.len(),
                quota.unwrap_or(allowed.len()).min(DEFAULT_SHARDS),
            ),
        };
        let count = self.shards.unwrap_or(default_count);
        if !(1..=MAX_SHARDS).contains(&count) {
            return invalid(format!("shards must be from 1 to {MAX_SHARDS}, not {count}"));
        }
        let pin = self.pin.unwrap_or(self.cores.is_some() || quota.is_none());
        Ok(cores.iter().cycle().skip(offset).take(count).map(|&core| pin.then_some(core)).collect())
    }
}

/// Pins the calling thread to `core`, which need not be in its current affinity mask.
pub(super) fn pin_current_thread(core: usize) -> io::Result<()> {
    // core_affinity panics on an index that does not fit in a `cpu_set_t`.
    if core >= libc::CPU_SETSIZE as usize {
        return Err(io::Error::other(format!("core numbers must be below {}", libc::CPU_SETSIZE)));
    }
    let is_pinned = core_affinity::set_for_current(CoreId { id: core });
    if is_pinned { Ok(()) } else { Err(io::Error::last_os_error()) }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ALLOWED: [usize; 6] = [0, 1, 2, 4, 6, 7];

    #[test]
    fn the_default_is_up_to_four_pinned_cores_from_any_offset() {
        let shards = Placement::default().resolve(&ALLOWED, None, 4).unwrap();
        assert_eq!(shards, [6, 7, 0, 1].map(Some));
        assert_eq!(Placement::default().resolve(&[3], None, 9).unwrap(), [Some(3)]);
    }

    #[test]
    fn a_quota_limits_the_shards_and_leaves_them_unpinned() {
        assert_eq!(Placement::default().resolve(&ALLOWED, Some(2), 0).unwrap(), [None, None]);
    }

    #[test]
    fn named_cores_are_pinned_and_shared_in_turn() {
        let named = Placement { cores: Some(vec![9, 3]), shards: Some(3), ..Default::default() };
        assert_eq!(named.resolve(&ALLOWED, Some(1), 1).unwrap(), [9, 3, 9].map(Some));
        let all = Placement { all_cores: true, ..Default::default() };
        assert_eq!(all.resolve(&ALLOWED, None, 3).unwrap(), ALLOWED.map(Some));
    }
}
