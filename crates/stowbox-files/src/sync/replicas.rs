//! Both sides of a sync, with the count of the bytes that are read from them.

use std::path::Path;
use std::sync::Mutex;

use stowbox_util::lock;

use super::model::{Both, Side};
use super::replica::{FileReader, PathError, Replica};
use crate::Progress;

pub(super) struct Replicas<'a> {
    pub(super) both: Both<&'a dyn Replica>,
    pub(super) progress: ProgressCounter<'a>,
}

impl Replicas<'_> {
    /// Starts to read a file, which counts as progress.
    pub(super) fn read(
        &self,
        side: Side,
        path: &Path,
        size: u64,
    ) -> Result<FileReader<'_>, PathError> {
        Ok(self.both[side].read(path, size)?.observed(|bytes| self.progress.advance(bytes)))
    }
}

pub(super) struct ProgressCounter<'a> {
    current: Mutex<Progress>,
    callback: &'a (dyn Fn(Progress) + Sync),
}

impl<'a> ProgressCounter<'a> {
    pub(super) fn new(callback: &'a (dyn Fn(Progress) + Sync)) -> Self {
        Self { current: Mutex::new(Progress { done: 0, total: 0 }), callback }
    }

    pub(super) fn expect(&self, bytes: u64) {
        let mut current = lock(&self.current);
        current.total = current.total.saturating_add(bytes);
    }

    fn advance(&self, bytes: u64) {
        let mut current = lock(&self.current);
        current.done += bytes;
        current.total = current.total.max(current.done);
        (self.callback)(*current);
    }
}
