//! How a job ended, and what other threads know of the job that is running.

use std::time::Duration;

use stowbox_model::error::{Error, ErrorKind};
use stowbox_model::record::Ending;
use stowbox_sandbox::{Exit, Signaller};

/// What a shell gives for a process that TERM ended.
pub(super) const EXIT_TERMINATED: i32 = 143;
/// How long processes have between TERM and KILL.
pub(super) const GRACE: Duration = Duration::from_secs(3);

pub(super) struct JobEnd {
    pub(super) ending: Ending,
    /// How its process ended.
    pub(super) exit: Option<Exit>,
    pub(super) exit_code: Option<i32>,
    /// Why an agent or the check failed.
    pub(super) error: Option<Error>,
}

impl JobEnd {
    pub(super) fn of(exit: Exit) -> Self {
        Self { ending: Ending::Exited, exit: Some(exit), exit_code: Some(exit.code()), error: None }
    }

    pub(super) fn without_process(ending: Ending, exit_code: Option<i32>) -> Self {
        Self { ending, exit: None, exit_code, error: None }
    }

    pub(super) fn failed(self, cause: impl ToString) -> Self {
        let exit_code =
            self.exit_code.filter(|_| matches!(self.exit, Some(Exit::Signal(_)))).or(Some(1));
        Self { exit_code, error: Some(Error::new(ErrorKind::Failed, cause.to_string())), ..self }
    }
}

/// What other threads know of the job that is running.
#[derive(Default)]
pub(super) struct JobState {
    /// How many jobs the sandbox has been given before it.
    pub(super) number: u64,
    pub(super) process: Option<Signaller>,
    pub(super) cancelled: Option<(Ending, Option<i32>)>,
    /// A task that was submitted after the start is running.
    pub(super) has_task: bool,
}

impl JobState {
    pub(super) fn begin_next(&mut self) {
        *self = Self { number: self.number + 1, has_task: true, ..Self::default() };
    }

    pub(super) fn signal(&self, signal: i32) {
        self.process.iter().for_each(|process| process.signal(signal));
    }

    /// Ends the job, and leaves the sandbox running. A second call skips the grace.
    pub(super) fn cancel(&mut self, ending: Ending, exit_code: Option<i32>) {
        let grace = if self.cancelled.is_some() { Duration::ZERO } else { GRACE };
        self.cancelled.get_or_insert((ending, exit_code));
        self.process.iter().for_each(|process| process.end_with_descendants(grace));
    }
}
