//! The engine's one error type.
//!
//! It is plain data, because it crosses from a keeper to its client and is stored in records.

use std::fmt::{Display, Write};
use std::io;

use serde::{Deserialize, Serialize};
use stowbox_git::forge::LookupError;

/// The result of an engine operation.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What failed, on which input, and what to do next.
#[derive(
    Debug, Clone, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema, thiserror::Error,
)]
#[error("{message}")]
pub struct Error {
    /// The sort of failure, from which a front end picks an exit code or a status.
    pub kind: ErrorKind,
    /// What happened, followed by its causes.
    pub message: String,
    /// The next step for the user, if there is one.
    pub hint: Option<String>,
}

/// The sorts of failure that callers treat differently.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum ErrorKind {
    /// The request makes no sense as it stands.
    Invalid,
    /// The caller has no valid token.
    Unauthorized,
    /// The caller may not do this.
    Forbidden,
    /// The server has no room for it now.
    Full,
    /// No run, workspace or file has that name.
    NotFound,
    /// The thing is in a state that does not allow this.
    Conflict,
    /// A path or an archive that the request names is not of the sort that it needs.
    Unsuitable,
    /// The input is past a limit.
    TooLarge,
    /// The thing is no longer as the caller last saw it.
    Stale,
    /// Trying again later can help.
    Temporary,
    /// The program does not exist in the sandbox.
    CommandNotFound,
    /// The program exists but cannot be run.
    NotExecutable,
    /// Anything else.
    Failed,
}

impl Error {
    /// Makes an error with no hint.
    pub fn new(kind: ErrorKind, message: impl Display) -> Self {
        Self { kind, message: message.to_string(), hint: None }
    }

    /// Makes an [`ErrorKind::Invalid`] error.
    pub fn invalid(message: impl Display) -> Self {
        Self::new(ErrorKind::Invalid, message)
    }

    /// Makes an [`ErrorKind::Forbidden`] error.
    pub fn forbidden(message: impl Display) -> Self {
        Self::new(ErrorKind::Forbidden, message)
    }

    /// Makes an [`ErrorKind::NotFound`] error.
    pub fn not_found(message: impl Display) -> Self {
        Self::new(ErrorKind::NotFound, message)
    }

    /// Makes an [`ErrorKind::Conflict`] error.
    pub fn conflict(message: impl Display) -> Self {
        Self::new(ErrorKind::Conflict, message)
    }

    /// Makes an [`ErrorKind::Failed`] error.
    pub fn failed(message: impl Display) -> Self {
        Self::new(ErrorKind::Failed, message)
    }

    /// Adds the next step for the user.
    pub fn with_hint(self, hint: impl Display) -> Self {
        Self { hint: Some(hint.to_string()), ..self }
    }

    /// Returns the message and then the hint, for a reader that is given only one text.
    pub fn explained(&self) -> String {
        self.hint.as_ref().map_or_else(|| self.to_string(), |hint| format!("{self}. {hint}"))
    }

    /// Makes it [`ErrorKind::Temporary`].
    pub fn into_temporary(self) -> Self {
        Self { kind: ErrorKind::Temporary, ..self }
    }

    /// Flattens another crate's error and its causes.
    pub fn from_cause(
        kind: ErrorKind,
        error: &dyn std::error::Error,
        hint: Option<String>,
    ) -> Self {
        let mut message = error.to_string();
        for cause in std::iter::successors(error.source(), |cause| cause.source()) {
            // Some libraries quote their cause as well as returning it.
            if !message.contains(&cause.to_string()) {
                let _ = write!(message, ": {cause}");
            }
        }
        Self { kind, message, hint }
    }
}

impl ErrorKind {
    /// Returns `Temporary`, or else `Failed`.
    pub fn temporary_if(is_temporary: bool) -> Self {
        if is_temporary { Self::Temporary } else { Self::Failed }
    }
}

/// Adds the failed action to a low-level error.
pub trait Cannot<T> {
    /// Turns the error into "cannot ACTION: CAUSE".
    fn cannot(self, action: impl Display) -> Result<T>;
}

impl<T, E: std::error::Error> Cannot<T> for Result<T, E> {
    fn cannot(self, action: impl Display) -> Result<T> {
        self.map_err(|error| {
            let cause = Error::from_cause(ErrorKind::Failed, &error, None);
            Error { message: format!("cannot {action}: {cause}"), ..cause }
        })
    }
}

impl From<stowbox_sandbox::Error> for Error {
    fn from(error: stowbox_sandbox::Error) -> Self {
        let kind = match error {
            stowbox_sandbox::Error::NotFound(_) => ErrorKind::CommandNotFound,
            stowbox_sandbox::Error::NotExecutable { .. } => ErrorKind::NotExecutable,
            _ => ErrorKind::Failed,
        };
        Self::from_cause(kind, &error, error.hint())
    }
}

impl From<stowbox_files::FileError> for Error {
    fn from(error: stowbox_files::FileError) -> Self {
        use stowbox_files::FileError::{Changed, Input, Io, NotEmpty, NotFound};
        let kind = match &error {
            NotFound { .. } => ErrorKind::NotFound,
            NotEmpty { .. } => ErrorKind::Conflict,
            Changed { .. } => ErrorKind::Stale,
            Io { source, .. } if source.kind() == io::ErrorKind::PermissionDenied => {
                ErrorKind::Unsuitable
            }
            Input { .. } | Io { .. } => ErrorKind::Failed,
            _ => ErrorKind::Unsuitable,
        };
        Self::from_cause(kind, &error, error.hint())
    }
}

impl From<stowbox_files::import::ImportError> for Error {
    fn from(error: stowbox_files::import::ImportError) -> Self {
        use stowbox_files::import::ImportError::{PastLimit, Write};
        let kind = match &error {
            PastLimit { .. } => ErrorKind::TooLarge,
            Write { source, .. } if source.kind() != io::ErrorKind::InvalidFilename => {
                ErrorKind::Failed
            }
            _ => ErrorKind::Unsuitable,
        };
        Self::from_cause(kind, &error, error.hint())
    }
}

impl From<stowbox_snapshot::Error> for Error {
    fn from(error: stowbox_snapshot::Error) -> Self {
        use stowbox_snapshot::Error::{
            AmbiguousCheckpoint, NoCheckpoint, NoWorkspace, NotFound, NoteTooLong, WorkspaceExists,
        };
        let kind = match error {
            NoWorkspace { .. } | NoCheckpoint { .. } | NotFound { .. } => ErrorKind::NotFound,
            WorkspaceExists { .. } | AmbiguousCheckpoint { .. } => ErrorKind::Conflict,
            NoteTooLong { .. } => ErrorKind::TooLarge,
            _ => ErrorKind::temporary_if(error.is_temporary()),
        };
        Self::from_cause(kind, &error, error.hint())
    }
}

/// Converts the errors of a crate that gives hints and, if a method is named, tells when to retry.
macro_rules! from_hinted {
    ($($source:ty $(: $is_temporary:ident)?),* $(,)?) => {$(
        impl From<$source> for Error {
            fn from(error: $source) -> Self {
                let kind = ErrorKind::temporary_if(false $(|| error.$is_temporary())?);
                Self::from_cause(kind, &error, error.hint())
            }
        }
    )*};
}

from_hinted! {
    stowbox_agents::Error: is_temporary,
    stowbox_egress::Error: is_temporary,
    stowbox_git::Error: is_temporary,
    stowbox_git::forge::ForgeError: is_temporary,
    stowbox_files::sync::SyncError: is_temporary,
}

impl From<stowbox_image::Error> for Error {
    fn from(error: stowbox_image::Error) -> Self {
        use stowbox_image::Error::{Denied, Invalid, NotPublished, NotStored, OutOfBounds};
        let kind = match error {
            Invalid { .. } => ErrorKind::Invalid,
            NotStored(_) | NotPublished(_) | Denied { .. } => ErrorKind::NotFound,
            OutOfBounds(_) => ErrorKind::Forbidden,
            _ => ErrorKind::temporary_if(error.is_temporary()),
        };
        Self::from_cause(kind, &error, error.hint())
    }
}

impl From<LookupError> for Error {
    fn from(error: LookupError) -> Self {
        Self::new(ErrorKind::temporary_if(error.is_temporary), error)
    }
}

impl From<Error> for LookupError {
    fn from(Error { kind, message, .. }: Error) -> Self {
        Self { cause: message, is_temporary: kind == ErrorKind::Temporary }
    }
}
