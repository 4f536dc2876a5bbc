//! What other threads tell the keeper's main thread, and the error that they get once it ends the run.

use stowbox_model::error::{Error, ErrorKind, Result};
use stowbox_model::record::Ending;

use super::job_state::JobEnd;
use crate::run::handle::Run;

pub(super) enum KeeperEvent {
    /// The job thread has returned.
    JobThreadEnded(Result<JobEnd>),
    /// The run is to end, with this exit code in place of the job's.
    End(Ending, Option<i32>),
    /// The processes of an ending run are to be killed at once.
    SkipGrace,
    /// The record has a new deadline.
    DeadlineChanged,
}

pub(super) fn ending_error(run: &Run) -> Error {
    Error::new(ErrorKind::Conflict, format_args!("the sandbox {} is ending", run.id))
}
