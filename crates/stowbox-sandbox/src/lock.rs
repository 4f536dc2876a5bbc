//! Locks that the kernel frees when their holder dies.
//!
//! Each is one byte of a shared, empty file. So taking one creates nothing that a crash could leave
//! behind, and no holder can lose its lock to an unlink.

use std::fs::{File, OpenOptions};
use std::io;
use std::os::fd::AsFd;
use std::path::Path;

use crate::sys::{self, LockCall};

/// An exclusive lock on a numbered slot, released on drop. It excludes other threads too.
#[derive(Debug)]
pub struct SlotLock {
    _file: File,
}

impl SlotLock {
    /// Takes the slot if it is free.
    pub fn try_take(table: &Path, slot: u64) -> io::Result<Option<Self>> {
        let file = open(table)?;
        Ok(sys::lock_byte(file.as_fd(), slot, LockCall::Try)?.then_some(Self { _file: file }))
    }

    /// Takes the slot, waiting for its holder.
    pub fn take(table: &Path, slot: u64) -> io::Result<Self> {
        let file = open(table)?;
        sys::lock_byte(file.as_fd(), slot, LockCall::Wait)?;
        Ok(Self { _file: file })
    }

    /// Returns whether the slot is free, without locking it.
    pub fn is_free(table: &Path, slot: u64) -> io::Result<bool> {
        sys::lock_byte(open(table)?.as_fd(), slot, LockCall::Probe)
    }
}

fn open(table: &Path) -> io::Result<File> {
    OpenOptions::new().write(true).create(true).truncate(false).open(table)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slot_has_one_holder_and_does_not_affect_its_neighbour() {
        let folder = tempfile::tempdir().unwrap();
        let table = folder.path().join("locks");
        let held = SlotLock::try_take(&table, u64::MAX).unwrap().unwrap();
        assert!(SlotLock::try_take(&table, u64::MAX).unwrap().is_none());
        assert!(!SlotLock::is_free(&table, u64::MAX).unwrap());
        assert!(SlotLock::is_free(&table, u64::MAX - 1).unwrap());
        drop(held);
        SlotLock::take(&table, u64::MAX).unwrap();
    }
}
