//! The errors of this crate.

use std::io;

use serde::{Deserialize, Serialize};

use crate::restriction::Restriction;

/// A sandbox could not be made, or could not do what was asked.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The host does not let this user make a sandbox.
    #[error("cannot isolate the sandbox: {0}")]
    Restricted(Restriction),
    /// A named step failed, in this process or in the guest.
    #[error("cannot {step}")]
    Step {
        /// The step, worded to follow "cannot".
        step: String,
        /// The cause.
        source: io::Error,
    },
    /// The program does not exist inside.
    #[error("{0}: command not found in the sandbox")]
    NotFound(String),
    /// The program exists but cannot be run.
    #[error("cannot execute {program}")]
    NotExecutable {
        /// The program as it was named.
        program: String,
        /// The error from `exec`.
        source: io::Error,
    },
    /// The guest has ended, or does not answer.
    #[error("the sandbox does not answer")]
    Gone(#[source] io::Error),
}

impl Error {
    /// Returns the next step for the user, if there is one.
    pub fn hint(&self) -> Option<String> {
        match self {
            Self::Restricted(restriction) => Some(restriction.fix()),
            Self::Step { source, .. } if source.raw_os_error() == Some(libc::ENOSYS) => {
                Some("Sandboxes need Linux 5.12 or later.".into())
            }
            Self::NotFound(_) => Some(
                "A sandbox has the programs under the host's /usr. Bring in others with --mount, \
                 or use an --image that has them."
                    .into(),
            ),
            _ => None,
        }
    }
}

pub(crate) fn unexpected() -> Error {
    Error::Gone(io::Error::new(io::ErrorKind::InvalidData, "the guest sent an unexpected message"))
}

/// A failed step, in a form that crosses from the guest to its keeper.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct StepFailure {
    step: String,
    pub(crate) errno: Option<i32>,
    text: String,
}

impl From<StepFailure> for Error {
    fn from(StepFailure { step, errno, text }: StepFailure) -> Self {
        let source = errno.map_or_else(|| io::Error::other(text), io::Error::from_raw_os_error);
        Self::Step { step, source }
    }
}

/// Names the step that a result belongs to.
pub(crate) trait StepContext<T> {
    fn step(self, step: impl std::fmt::Display) -> Result<T, StepFailure>;
}

impl<T, E: Into<io::Error>> StepContext<T> for Result<T, E> {
    fn step(self, step: impl std::fmt::Display) -> Result<T, StepFailure> {
        self.map_err(|error| {
            let error = error.into();
            StepFailure {
                step: step.to_string(),
                errno: error.raw_os_error(),
                text: error.to_string(),
            }
        })
    }
}
