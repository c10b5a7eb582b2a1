//! The atomics that shards share. `.ci/loom` swaps them for loom's, to run `models`.

#[cfg(not(loom))]
pub(crate) use std::sync::atomic::{AtomicU64, AtomicUsize, fence};

#[cfg(loom)]
pub(crate) use modelled::{AtomicU64, AtomicUsize, fence};

#[cfg(loom)]
mod modelled {
    use std::ops::Deref;

    pub(crate) use loom::sync::atomic::fence;
    use loom::sync::atomic::{self, Ordering::SeqCst};

    /// loom lets a `SeqCst` load return an atomic's first value after a `SeqCst` store, which the
    /// language does not. It does not do so if the first value was itself stored that way.
    macro_rules! sequentially_consistent {
        ($name:ident, $value:ty) => {
            pub(crate) struct $name(atomic::$name);

            impl From<$value> for $name {
                fn from(value: $value) -> Self {
                    let this = Self(value.into());
                    this.store(value, SeqCst);
                    this
                }
            }

            impl Default for $name {
                fn default() -> Self {
                    0.into()
                }
            }

            impl Deref for $name {
                type Target = atomic::$name;

                fn deref(&self) -> &Self::Target {
                    &self.0
                }
            }
        };
    }

    sequentially_consistent!(AtomicU64, u64);
    sequentially_consistent!(AtomicUsize, usize);
}
