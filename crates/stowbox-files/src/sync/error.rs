//! Why a sync stopped.

use std::io;
use std::path::{Path, PathBuf};

use stowbox_util::bucket::{is_transient, status_of};

/// Why a sync stopped. What it had done by then is recorded.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "the messages document the variants")]
pub enum SyncError {
    #[error("another sync with {peer} is running")]
    Locked { peer: String },
    #[error("{side} has gone missing, so nothing was synced")]
    Missing { side: String },
    #[error("{side} has become empty, so nothing was synced")]
    Emptied { side: String, state: PathBuf },
    #[error("{outer} cannot be synced, since it holds {inner}")]
    Overlap { outer: PathBuf, inner: PathBuf },
    #[error("{url} has a prefix that cannot be used")]
    BadPrefix { url: String, source: object_store::path::Error },
    #[error("the sync state {state} has version {version}, which needs a newer stowbox")]
    NewerState { state: PathBuf, version: u64 },
    #[error("the sync state {state} is damaged")]
    DamagedState { state: PathBuf, source: serde_json::Error },
    #[error("the sync state {state} is for {recorded}, not for {peer}")]
    OtherPeer { state: PathBuf, recorded: String, peer: String },
    #[error("a request to {url} failed")]
    Bucket { url: String, source: Box<object_store::Error> },
    #[error("cannot {action} {path}")]
    Io { action: &'static str, path: PathBuf, source: io::Error },
}

impl SyncError {
    /// Returns the next step for the user, if there is one.
    pub fn hint(&self) -> Option<String> {
        Some(match self {
            Self::Locked { .. } => "Wait for it to end, or stop it.".into(),
            Self::Missing { .. } => "If it was moved or unmounted, put it back.".into(),
            Self::Emptied { state, .. } => format!(
                "If you meant to empty it, empty the other side too. \
                 To fill it again from the other side, remove {} and sync.",
                state.display()
            ),
            Self::Overlap { .. } => "Choose a folder apart from stowbox's own.".into(),
            Self::NewerState { .. } => "Upgrade stowbox.".into(),
            Self::DamagedState { .. } | Self::OtherPeer { .. } => {
                "Remove that file. The next sync then merges both sides and deletes nothing.".into()
            }
            Self::Bucket { .. } => "Check the bucket's name, endpoint and credentials.".into(),
            Self::BadPrefix { .. } | Self::Io { .. } => return None,
        })
    }

    /// Tells whether trying again later could help.
    pub fn is_temporary(&self) -> bool {
        match self {
            Self::Locked { .. } => true,
            Self::Bucket { source, .. } => {
                matches!(**source, object_store::Error::Generic { .. })
                    && status_of(source).is_none_or(is_transient)
            }
            _ => false,
        }
    }

    pub(super) fn io(action: &'static str, path: &Path) -> impl Fn(io::Error) -> Self {
        move |source| Self::Io { action, path: path.into(), source }
    }
}

/// Returns the status that a server refused with.
///
#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_refusal_is_temporary_only_if_its_status_says_so() {
        let is_temporary = |status: &u16| {
            let source = format!("Server returned non-2xx status code: {status}").into();
            let source = Box::new(object_store::Error::Generic { store: "S3", source });
            SyncError::Bucket { url: String::new(), source }.is_temporary()
        };
        let statuses = [400, 403, 405, 408, 411, 429, 500, 501, 503].into_iter();
        assert_eq!(Vec::from_iter(statuses.filter(is_temporary)), [408, 429, 500, 503]);
    }
}
