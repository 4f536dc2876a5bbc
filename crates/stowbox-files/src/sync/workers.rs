//! Works on several files at once, and adds up the progress.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};

use super::replica::Fault;
use crate::Progress;

/// The work waits on disks and buckets, not on the processor.
const WORKERS: usize = 8;

/// Returns each job that was tried, in order, with its result. A fatal fault stops the rest.
pub(super) fn in_parallel<J: Sync, T: Send>(
    jobs: &[J],
    work: impl Fn(&J) -> Result<T, Fault> + Sync,
) -> Vec<(&J, Result<T, Fault>)> {
    let (next, stopped) = (AtomicUsize::new(0), AtomicBool::new(false));
    let results = Mutex::new(Vec::new());
    let worker = || {
        while !stopped.load(Ordering::Relaxed) {
            let index = next.fetch_add(1, Ordering::Relaxed);
            let Some(job) = jobs.get(index) else { break };
            let result = work(job);
            stopped.fetch_or(matches!(result, Err(Fault::Fatal(_))), Ordering::Relaxed);
            lock(&results).push((index, result));
        }
    };
    std::thread::scope(|scope| {
        for _ in 1..jobs.len().min(WORKERS) {
            // Without another thread, the work only takes longer.
            let _ = std::thread::Builder::new().spawn_scoped(scope, worker);
        }
        worker();
    });
    let mut results = results.into_inner().unwrap_or_else(PoisonError::into_inner);
    results.sort_by_key(|(index, _)| *index);
    results.into_iter().map(|(index, result)| (&jobs[index], result)).collect()
}

pub(super) struct Meter<'a> {
    so_far: Mutex<Progress>,
    progress: &'a (dyn Fn(Progress) + Sync),
}

impl<'a> Meter<'a> {
    pub(super) fn new(progress: &'a (dyn Fn(Progress) + Sync)) -> Self {
        Self { so_far: Mutex::new(Progress { done: 0, total: 0 }), progress }
    }

    pub(super) fn expect(&self, bytes: u64) {
        let mut so_far = lock(&self.so_far);
        so_far.total = so_far.total.saturating_add(bytes);
    }

    pub(super) fn advance(&self, bytes: u64) {
        let mut so_far = lock(&self.so_far);
        so_far.done += bytes;
        so_far.total = so_far.total.max(so_far.done);
        (self.progress)(*so_far);
    }
}

pub(super) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
