//! Why an operation on a workspace's files failed.

use std::io;
use std::path::PathBuf;

use crate::relative::MAX_DEPTH;

/// Why an operation on a workspace's files failed. Paths are as the sandbox sees them.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "the messages document the variants")]
pub enum FileError {
    #[error("{path} is outside the workspace")]
    Outside { path: PathBuf },
    #[error("{path} passes through a link to {target}, which leads out of {root}")]
    LinkLeadsOut { path: PathBuf, target: PathBuf, root: PathBuf },
    #[error("{path} passes through a loop of links")]
    LinkLoop { path: PathBuf },
    #[error("the path {path:?} holds a NUL byte")]
    NulInPath { path: PathBuf },
    #[error("{path} is more than {MAX_DEPTH} folders deep")]
    TooDeep { path: PathBuf },
    #[error("{path} holds a name of more than 255 bytes")]
    NameTooLong { path: PathBuf },
    #[error("{path} does not exist")]
    NotFound { path: PathBuf },
    #[error("{path} names a folder, not a file")]
    IsFolder { path: PathBuf },
    #[error("{path} passes through something that is not a folder")]
    NotFolder { path: PathBuf },
    #[error("{path} is not a regular file")]
    NotRegular { path: PathBuf },
    #[error("the folder {path} is not empty")]
    NotEmpty { path: PathBuf },
    #[error("{path} is one of the workspace's own folders, and cannot be removed")]
    IsRoot { path: PathBuf },
    #[error("{path} has changed since it was read")]
    Changed { path: PathBuf },
    #[error("cannot read the content for {path}")]
    Input { path: PathBuf, source: io::Error },
    #[error("cannot {action} {path}")]
    Io { action: &'static str, path: PathBuf, source: io::Error },
}

impl FileError {
    /// Returns the next step for the user, if there is one.
    pub fn hint(&self) -> Option<String> {
        let hint = match self {
            Self::Outside { .. } => {
                "Give a path under /workspace, /home/user, /data or /outbox. \
                 A relative path is under /workspace."
            }
            Self::LinkLeadsOut { .. } => {
                "If the link's target is in the workspace, give its own path."
            }
            Self::Changed { .. } => "Read it again, and send its new ETag.",
            Self::IsFolder { .. } => "Name a file in the folder.",
            Self::NotEmpty { .. } => "Remove it recursively to delete what it holds too.",
            Self::IsRoot { .. } => "Remove what it holds, or the whole workspace.",
            _ => return None,
        };
        Some(hint.to_owned())
    }

    /// Converts a failed system call, to a specific variant if the path is the cause.
    pub(crate) fn from_io(action: &'static str, path: PathBuf, source: io::Error) -> Self {
        match source.kind() {
            io::ErrorKind::NotFound => Self::NotFound { path },
            io::ErrorKind::IsADirectory => Self::IsFolder { path },
            io::ErrorKind::NotADirectory => Self::NotFolder { path },
            io::ErrorKind::DirectoryNotEmpty => Self::NotEmpty { path },
            io::ErrorKind::InvalidFilename => Self::NameTooLong { path },
            _ => Self::Io { action, path, source },
        }
    }
}
