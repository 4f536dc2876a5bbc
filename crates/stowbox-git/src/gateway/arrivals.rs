//! What is on its way to the host's disk, where a run's quotas cannot measure it yet.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};

#[derive(Default)]
pub(super) struct Arrivals {
    pack: Mutex<()>,
    lfs_bytes: AtomicU64,
}

/// Room for one LFS file, until this is dropped.
pub(super) struct Reservation<'a> {
    arrivals: &'a Arrivals,
    size: u64,
    /// What others had reserved before.
    pub(super) ahead: u64,
}

impl Arrivals {
    /// A pack does not say its size, so packs arrive one at a time.
    pub(super) fn pack_turn(&self) -> MutexGuard<'_, ()> {
        self.pack.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Call it before measuring the disk, so that a file which ends meanwhile is still counted.
    pub(super) fn reserve(&self, size: u64) -> Reservation<'_> {
        Reservation {
            arrivals: self,
            size,
            ahead: self.lfs_bytes.fetch_add(size, Ordering::SeqCst),
        }
    }
}

impl Drop for Reservation<'_> {
    fn drop(&mut self) {
        self.arrivals.lfs_bytes.fetch_sub(self.size, Ordering::SeqCst);
    }
}
