//! Waiting, for a bounded time, on locks and children.

use std::fs::{File, TryLockError};
use std::io;
use std::path::Path;
use std::time::{Duration, Instant};

use crate::error::IoContext;
use crate::{Error, Result};

/// Calls `attempt` until it gives a value, or `timeout` passes.
pub(crate) fn poll<T>(
    timeout: Duration,
    mut attempt: impl FnMut() -> io::Result<Option<T>>,
) -> io::Result<Option<T>> {
    let start = Instant::now();
    loop {
        let value = attempt()?;
        if value.is_some() || start.elapsed() >= timeout {
            return Ok(value);
        }
        std::thread::sleep(Duration::from_millis(20));
    }
}

/// Locks the file or folder at `path`. The kernel frees the lock when its last holder dies.
pub(crate) fn exclusive(path: &Path, timeout: Duration) -> Result<File> {
    let file = File::open(path).cannot("open", path)?;
    let attempt = || match file.try_lock() {
        Ok(()) => Ok(Some(())),
        Err(TryLockError::WouldBlock) => Ok(None),
        Err(TryLockError::Error(error)) => Err(error),
    };
    poll(timeout, attempt).cannot("lock", path)?.ok_or(Error::Busy { path: path.into() })?;
    Ok(file)
}
