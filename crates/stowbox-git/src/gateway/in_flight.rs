//! Tracks uploads in progress, which the run's quotas cannot measure on disk yet.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, MutexGuard};

use stowbox_util::lock;

#[derive(Default)]
pub(super) struct InFlight {
    pack: Mutex<()>,
    lfs_bytes: AtomicU64,
}

/// Quota reserved for one LFS file, until this is dropped.
pub(super) struct Reservation<'a> {
    in_flight: &'a InFlight,
    size: u64,
    /// The bytes that other uploads had already reserved.
    pub(super) ahead: u64,
}

impl InFlight {
    /// Takes the lock for receiving a pack. A pack does not state its size, so only one arrives at
    /// a time.
    pub(super) fn lock_packs(&self) -> MutexGuard<'_, ()> {
        lock(&self.pack)
    }

    /// Reserves `size` bytes. Call it before measuring the disk, so that an upload which ends
    /// meanwhile is still counted.
    pub(super) fn reserve(&self, size: u64) -> Reservation<'_> {
        Reservation {
            in_flight: self,
            size,
            ahead: self.lfs_bytes.fetch_add(size, Ordering::SeqCst),
        }
    }
}

impl Drop for Reservation<'_> {
    fn drop(&mut self) {
        self.in_flight.lfs_bytes.fetch_sub(self.size, Ordering::SeqCst);
    }
}
