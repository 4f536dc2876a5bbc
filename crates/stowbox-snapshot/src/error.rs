//! The one error type of this crate.

use std::io;
use std::path::{Path, PathBuf};

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

/// Why an operation on a store failed.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "each message describes its variant")]
pub enum Error {
    #[error("{name:?} is not a valid workspace name")]
    InvalidName { name: String },
    #[error("there is no workspace {workspace}")]
    NoWorkspace { workspace: String },
    #[error("workspace {workspace} already exists")]
    WorkspaceExists { workspace: String },
    #[error("workspace {workspace} has no checkpoint {id}")]
    NoCheckpoint { workspace: String, id: String },
    #[error("several checkpoints of workspace {workspace} start with {id}")]
    AmbiguousCheckpoint { workspace: String, id: String },
    #[error("the folders of workspace {workspace} do not hold its newest checkpoint")]
    NeedsRestore { workspace: String },
    #[error("a checkpoint's message, labels and attachment names may take {limit} bytes")]
    NoteTooLong { limit: usize },
    #[error("{path} is not in the checkpoint")]
    NotFound { path: PathBuf },
    #[error("{path} is a folder")]
    IsAFolder { path: PathBuf },
    #[error("{path} leads outside the workspace")]
    LeadsOutside { path: PathBuf },
    #[error("{path} goes through too many links")]
    LinkLoop { path: PathBuf },
    #[error("pack {pack} is missing")]
    MissingPack { pack: String },
    #[error("pack {pack} is damaged")]
    DamagedPack { pack: String },
    #[error("the history in {place} is damaged")]
    DamagedHistory { place: String, source: serde_json::Error },
    #[error("{place} has format version {version}, which is newer than this stowbox")]
    NewerFormat { place: String, version: u32 },
    #[error("cannot use the store {url}: {problem}")]
    BucketSettings { url: String, problem: String },
    #[error("there are no credentials for {url}")]
    NoCredentials { url: String, variables: &'static str },
    #[error("cannot {action} {url}")]
    Bucket { action: &'static str, url: String, temporary: bool, source: Box<object_store::Error> },
    #[error(
        "the store {store} ignores If-None-Match, so one machine's work could replace another's"
    )]
    NoConditionalWrites { store: String },
    #[error("{what} is busy")]
    Busy { what: String },
    #[error("cannot {action} {path}")]
    Io { action: &'static str, path: PathBuf, source: io::Error },
    #[error("cannot write the output")]
    Output { source: io::Error },
    #[error("cannot start a thread")]
    Threads { source: rayon::ThreadPoolBuildError },
}

impl Error {
    /// Returns the next step for the user, if there is one.
    pub fn hint(&self) -> Option<String> {
        Some(match self {
            Self::InvalidName { .. } => {
                "Use up to 128 letters, digits, `.`, `_` and `-`, starting with a letter or digit."
                    .into()
            }
            Self::NoWorkspace { .. } => "List the workspaces with `stowbox workspace ls`.".into(),
            Self::WorkspaceExists { workspace } => {
                format!("Choose another name, or run `stowbox workspace rm {workspace}`.")
            }
            Self::NoCheckpoint { workspace, .. } => {
                format!("List its checkpoints with `stowbox history {workspace}`.")
            }
            Self::AmbiguousCheckpoint { .. } => "Give more of the id.".into(),
            Self::NeedsRestore { workspace } => {
                format!("Restore them with `stowbox run -w {workspace} -- true`.")
            }
            Self::MissingPack { .. } | Self::DamagedPack { .. } => {
                "Run `stowbox workspace verify` to see which workspaces this affects.".into()
            }
            Self::NewerFormat { .. } => "Upgrade stowbox.".into(),
            Self::NoCredentials { variables, .. } => format!("Set {variables}."),
            Self::NoConditionalWrites { .. } => {
                "Use a store that has conditional writes, such as S3, GCS, MinIO or a folder."
                    .into()
            }
            Self::Bucket { temporary: false, .. } => {
                "Check that the bucket exists and that the credentials may read and write it."
                    .into()
            }
            Self::Bucket { .. } | Self::Busy { .. } => "Try again in a moment.".into(),
            _ => return None,
        })
    }

    /// Returns whether the same call may succeed later.
    pub fn is_temporary(&self) -> bool {
        use io::ErrorKind::{QuotaExceeded, StorageFull};
        match self {
            Self::Io { source, .. } => matches!(source.kind(), StorageFull | QuotaExceeded),
            _ => matches!(self, Self::Bucket { temporary: true, .. } | Self::Busy { .. }),
        }
    }

    pub(crate) fn is_bad_pack(&self) -> bool {
        matches!(self, Self::MissingPack { .. } | Self::DamagedPack { .. })
    }
}

/// Names the step and the path that an I/O error belongs to.
pub(crate) trait IoContext<T> {
    fn context(self, action: &'static str, path: impl AsRef<Path>) -> Result<T>;
}

impl<T, E: Into<io::Error>> IoContext<T> for Result<T, E> {
    fn context(self, action: &'static str, path: impl AsRef<Path>) -> Result<T> {
        self.map_err(|source| Error::Io {
            action,
            path: path.as_ref().into(),
            source: source.into(),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_disk_may_pass_and_a_refusal_does_not() {
        let failure = |kind: io::ErrorKind| Err::<(), _>(kind).context("write", "a").unwrap_err();
        assert!(failure(io::ErrorKind::StorageFull).is_temporary());
        assert!(!failure(io::ErrorKind::PermissionDenied).is_temporary());
    }
}
