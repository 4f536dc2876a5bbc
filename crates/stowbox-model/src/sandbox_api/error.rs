//! Why something could not be done in a sandbox.

use std::fmt::Display;
use std::io;

use serde::{Deserialize, Serialize};

use crate::error::{Error, ErrorKind};

/// The result of an operation in a sandbox.
pub type OpResult<T> = Result<T, OpError>;

/// A failed operation, with kinds fine enough for a program that works on files.
#[derive(Debug, Clone, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct OpError {
    /// Its kind.
    pub kind: OpErrorKind,
    /// What happened.
    pub message: String,
}

/// The kinds of [`OpError`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum OpErrorKind {
    /// The sandbox has ended or is paused.
    Gone,
    /// There is no such file, process or watcher.
    NotFound,
    /// Something has that name already.
    Exists,
    /// The request is invalid.
    Invalid,
    /// The sandbox has no such user.
    UnknownUser,
    /// The user may not do that.
    Denied,
    /// The disk is full.
    NoSpace,
    /// Anything else.
    Failed,
}

impl OpError {
    /// Makes an error.
    pub fn new(kind: OpErrorKind, message: impl Display) -> Self {
        Self { kind, message: message.to_string() }
    }

    /// Returns the error for a request that makes no sense.
    pub fn invalid(message: impl Display) -> Self {
        Self::new(OpErrorKind::Invalid, message)
    }

    /// Returns the error for a sandbox that no longer runs.
    pub fn gone() -> Self {
        Self::new(OpErrorKind::Gone, "the sandbox has ended or is paused")
    }

    /// Returns the error for an answer that cannot be read.
    pub fn malformed(cause: impl Display) -> Self {
        Self::new(OpErrorKind::Failed, format_args!("cannot read the sandbox's answer: {cause}"))
    }

    /// Returns a function that turns a system call's error into "cannot ACTION PATH: CAUSE".
    pub fn cannot(action: &str, path: &std::path::Path) -> impl Fn(io::Error) -> Self {
        use io::ErrorKind::*;
        move |error| {
            let kind = match error.kind() {
                NotFound => OpErrorKind::NotFound,
                AlreadyExists => OpErrorKind::Exists,
                PermissionDenied | ReadOnlyFilesystem => OpErrorKind::Denied,
                StorageFull | QuotaExceeded => OpErrorKind::NoSpace,
                InvalidInput | InvalidFilename | IsADirectory | NotADirectory
                | DirectoryNotEmpty => OpErrorKind::Invalid,
                _ => OpErrorKind::Failed,
            };
            Self::new(kind, format_args!("cannot {action} {}: {error}", path.display()))
        }
    }
}

impl From<Error> for OpError {
    fn from(error: Error) -> Self {
        let kind = match error.kind {
            ErrorKind::Conflict => OpErrorKind::Gone,
            ErrorKind::NotFound => OpErrorKind::NotFound,
            ErrorKind::Forbidden => OpErrorKind::Denied,
            ErrorKind::Invalid | ErrorKind::CommandNotFound | ErrorKind::NotExecutable => {
                OpErrorKind::Invalid
            }
            _ => OpErrorKind::Failed,
        };
        Self::new(kind, error.message)
    }
}

impl From<OpError> for Error {
    fn from(error: OpError) -> Self {
        let kind = match error.kind {
            OpErrorKind::Gone | OpErrorKind::NotFound => ErrorKind::NotFound,
            OpErrorKind::Exists => ErrorKind::Conflict,
            OpErrorKind::Invalid | OpErrorKind::UnknownUser => ErrorKind::Invalid,
            OpErrorKind::Denied => ErrorKind::Forbidden,
            OpErrorKind::NoSpace | OpErrorKind::Failed => ErrorKind::Failed,
        };
        Self::new(kind, error.message)
    }
}
