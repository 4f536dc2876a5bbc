//! Reports progress and warnings to the caller.

use stowbox_engine::{Notes, Result};

/// Callbacks for progress and warnings.
#[derive(Clone, Copy)]
pub struct Log<'a> {
    /// Receives progress messages.
    pub notes: Notes<'a>,
    /// Receives errors that did not stop the work.
    pub warnings: Notes<'a>,
}

impl Log<'_> {
    pub(crate) const SILENT: Log<'static> = Log { notes: &|_| {}, warnings: &|_| {} };

    /// Logs an error as a warning and ignores it, so that it does not block other mail.
    pub(crate) fn warn_on_error<T>(&self, result: Result<T>) -> Option<T> {
        result.map_err(|error| (self.warnings)(&error.explained())).ok()
    }
}
