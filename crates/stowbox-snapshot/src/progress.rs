//! Progress reports for long operations.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

/// A report on a stage of an operation. Reports come from several threads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Progress {
    /// The stage, as a word to show, such as `restoring`.
    pub stage: &'static str,
    /// The unit of `done` and `total`.
    pub unit: Unit,
    /// The amount done so far.
    pub done: u64,
    /// The amount in all, if known.
    pub total: Option<u64>,
}

/// The unit of a [`Progress`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unit {
    /// Bytes of files.
    Bytes,
    /// Packs or checkpoints.
    Items,
}

pub(crate) type ProgressCallback = Arc<dyn Fn(Progress) + Send + Sync>;

/// Counts the work of one stage.
pub(crate) struct ProgressCounter {
    callback: Option<ProgressCallback>,
    start: Progress,
    done: AtomicU64,
}

impl ProgressCounter {
    pub(crate) fn bytes(
        to: &Option<ProgressCallback>,
        stage: &'static str,
        total: Option<u64>,
    ) -> Self {
        let start = Progress { stage, unit: Unit::Bytes, done: 0, total };
        Self { callback: to.clone(), start, done: AtomicU64::new(0) }
    }

    pub(crate) fn items(to: &Option<ProgressCallback>, stage: &'static str, total: usize) -> Self {
        let mut counter = Self::bytes(to, stage, Some(total as u64));
        counter.start.unit = Unit::Items;
        counter
    }

    pub(crate) fn add(&self, amount: u64) {
        const BYTES_PER_REPORT: u64 = 256 << 10;
        let Some(callback) = &self.callback else { return };
        let before = self.done.fetch_add(amount, Ordering::Relaxed);
        let done = before.saturating_add(amount);
        if self.start.unit == Unit::Items
            || before / BYTES_PER_REPORT != done / BYTES_PER_REPORT
            || Some(done) == self.start.total
        {
            callback(Progress { done, ..self.start });
        }
    }
}
