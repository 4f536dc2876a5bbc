//! Thread pools that last for one operation, so that an idle process has none.

use std::sync::OnceLock;

use crate::error::{Error, Result};

/// The most threads that any pool has.
pub(crate) const MAX_THREADS: usize = 16;

/// Runs `work` in a pool sized for the processors.
pub(crate) fn on_cores<T: Send>(work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    static CORES: OnceLock<usize> = OnceLock::new();
    let cores = CORES.get_or_init(|| std::thread::available_parallelism().map_or(1, usize::from));
    in_pool((*cores).min(8), work)
}

/// Runs `work` in a pool sized for waiting on a bucket's answers to small requests.
pub(crate) fn on_network<T: Send>(work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    in_pool(MAX_THREADS, work)
}

/// Runs `work` in a pool small enough for each thread to hold a pack in memory.
pub(crate) fn on_packs<T: Send>(work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    in_pool(4, work)
}

fn in_pool<T: Send>(threads: usize, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    // Walks recurse once for each level of folders. Only the pages touched cost memory.
    let builder = rayon::ThreadPoolBuilder::new().num_threads(threads).stack_size(32 << 20);
    builder.build().map_err(|source| Error::Threads { source })?.install(work)
}
