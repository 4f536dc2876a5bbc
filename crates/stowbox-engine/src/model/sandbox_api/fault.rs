//! Why something could not be done in a sandbox.

use std::fmt::{self, Display};
use std::io;

use serde::{Deserialize, Serialize};

use crate::model::error::{Error, ErrorKind};

/// The result of an operation in a sandbox.
pub type Outcome<T> = Result<T, Fault>;

/// A failure, told apart as finely as a program that works on files needs.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Fault {
    /// Its sort.
    pub kind: FaultKind,
    /// What happened.
    pub message: String,
}

/// The sorts of [`Fault`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum FaultKind {
    /// The sandbox has ended or is paused.
    Gone,
    /// There is no such file, process or watcher.
    NotFound,
    /// Something has that name already.
    Exists,
    /// The request makes no sense as it stands.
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

impl Fault {
    /// Makes a fault.
    pub fn new(kind: FaultKind, message: impl Display) -> Self {
        Self { kind, message: message.to_string() }
    }

    pub(crate) fn invalid(message: impl Display) -> Self {
        Self::new(FaultKind::Invalid, message)
    }

    pub(crate) fn gone() -> Self {
        Self::new(FaultKind::Gone, "the sandbox has ended or is paused")
    }

    pub(crate) fn garbled(cause: impl Display) -> Self {
        Self::new(FaultKind::Failed, format_args!("cannot read the sandbox's answer: {cause}"))
    }

    /// Returns what turns a system call's error into "cannot ACTION PATH: CAUSE".
    pub(crate) fn cannot(action: &str, path: &std::path::Path) -> impl Fn(io::Error) -> Self {
        use io::ErrorKind::*;
        move |error| {
            let kind = match error.kind() {
                NotFound => FaultKind::NotFound,
                AlreadyExists => FaultKind::Exists,
                PermissionDenied | ReadOnlyFilesystem => FaultKind::Denied,
                StorageFull | QuotaExceeded => FaultKind::NoSpace,
                InvalidInput | InvalidFilename | IsADirectory | NotADirectory
                | DirectoryNotEmpty => FaultKind::Invalid,
                _ => FaultKind::Failed,
            };
            Self::new(kind, format_args!("cannot {action} {}: {error}", path.display()))
        }
    }
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        let kind = match error.kind {
            ErrorKind::Conflict => FaultKind::Gone,
            ErrorKind::NotFound => FaultKind::NotFound,
            ErrorKind::Forbidden => FaultKind::Denied,
            ErrorKind::Invalid | ErrorKind::CommandNotFound | ErrorKind::NotExecutable => {
                FaultKind::Invalid
            }
            _ => FaultKind::Failed,
        };
        Self::new(kind, error.message)
    }
}

impl From<Fault> for Error {
    fn from(fault: Fault) -> Self {
        let kind = match fault.kind {
            FaultKind::Gone | FaultKind::NotFound => ErrorKind::NotFound,
            FaultKind::Exists => ErrorKind::Conflict,
            FaultKind::Invalid | FaultKind::UnknownUser => ErrorKind::Invalid,
            FaultKind::Denied => ErrorKind::Forbidden,
            FaultKind::NoSpace | FaultKind::Failed => ErrorKind::Failed,
        };
        Self::new(kind, fault.message)
    }
}

impl Display for Fault {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.message)
    }
}

impl std::error::Error for Fault {}
