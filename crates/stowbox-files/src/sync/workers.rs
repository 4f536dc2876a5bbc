//! Works on several files at once.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use stowbox_util::{into_inner, lock};

use super::replica::PathError;

/// The work waits on disks and buckets, not on the processor.
const WORKERS: usize = 8;

/// Returns each job that was tried, in order, with its result. A fatal error stops the rest.
pub(super) fn in_parallel<J: Sync, T: Send>(
    jobs: &[J],
    work: impl Fn(&J) -> Result<T, PathError> + Sync,
) -> Vec<(&J, Result<T, PathError>)> {
    let (next, stopped) = (AtomicUsize::new(0), AtomicBool::new(false));
    let results = Mutex::new(Vec::new());
    let worker = || {
        while !stopped.load(Ordering::Relaxed) {
            let index = next.fetch_add(1, Ordering::Relaxed);
            let Some(job) = jobs.get(index) else { break };
            let result = work(job);
            stopped.fetch_or(matches!(result, Err(PathError::Fatal(_))), Ordering::Relaxed);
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
    let mut results = into_inner(results);
    results.sort_by_key(|(index, _)| *index);
    results.into_iter().map(|(index, result)| (&jobs[index], result)).collect()
}
