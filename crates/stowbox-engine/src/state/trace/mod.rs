//! stowbox's own log: where `tracing` events go, and how secrets are kept out of them.
//!
//! An event within a run's span, or in its keeper, goes to that run's trace. Any other goes to
//! `stowbox.log`. Until a program calls [`init`], events go nowhere.
//!
//! Invariant: an `info` event, which every run pays for, is not masked, and so never quotes an
//! error, a command or a program's output. Those are logged at the other levels.

mod entry;
mod file;
mod sink;
mod subscriber;

use std::time::Instant;

use stowbox_model::error::{Error, ErrorKind};
use tracing::{error_span, info, warn};

pub use entry::TraceEntry;
pub(crate) use file::{delete, read};
pub(crate) use sink::{Trace, secrets_in};
pub use subscriber::{Console, LEVEL_VARIABLE, init};
pub(crate) use subscriber::{abort_on_panic, init_detached, request_id, set_home, set_run};

/// What a step returns.
pub(crate) trait StepResult {
    /// Returns the error with its causes, if there is one.
    fn failure(&self) -> Option<String>;
}

impl StepResult for () {
    fn failure(&self) -> Option<String> {
        None
    }
}

impl<T, E: std::error::Error> StepResult for Result<T, E> {
    fn failure(&self) -> Option<String> {
        self.as_ref().err().map(|error| Error::from_cause(ErrorKind::Failed, error, None).message)
    }
}

/// Does `work` in a span, and logs its start, and its end with the duration and any error.
pub(crate) fn step<T: StepResult>(name: &str, work: impl FnOnce() -> T) -> T {
    error_span!("step", step = name).in_scope(|| {
        info!("started");
        log_end(Instant::now(), work)
    })
}

/// Like [`step`], for work that has no trace to log its start in.
pub(crate) fn first_step<T: StepResult>(name: &str, work: impl FnOnce() -> T) -> T {
    error_span!("step", step = name).in_scope(|| log_end(Instant::now(), work))
}

fn log_end<T: StepResult>(start: Instant, work: impl FnOnce() -> T) -> T {
    let result = work();
    let seconds = start.elapsed().as_secs_f64();
    match result.failure() {
        None => info!(seconds, "finished"),
        Some(error) => warn!(seconds, error, "failed"),
    }
    result
}

/// For an error that has no caller to go to.
pub(crate) trait OrWarn: StepResult + Sized {
    /// Logs an error as "cannot ACTION", and drops the result.
    fn or_warn(self, action: &str) {
        if let Some(error) = self.failure() {
            warn!(error, "cannot {action}");
        }
    }
}

impl<T, E: std::error::Error> OrWarn for Result<T, E> {}
