//! Locking of mutexes.

use std::sync::{Mutex, MutexGuard, PoisonError};

/// Locks state that every update leaves consistent.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
