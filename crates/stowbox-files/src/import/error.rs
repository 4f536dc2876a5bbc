//! Why an import failed.

use std::fmt;
use std::io;
use std::path::PathBuf;

/// Why an import failed. An entry's name is quoted, since it may hold control characters.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "the messages document the variants")]
pub enum ImportError {
    #[error("{path} is not a folder, nor a tar, tar.gz or zip file")]
    UnknownFormat { path: PathBuf },
    #[error("the folder to import into is not empty")]
    NotEmpty,
    #[error("{path} holds the workspace that it would be imported into")]
    HoldsDestination { path: PathBuf },
    #[error("the entry {entry:?} would reach outside the workspace")]
    Escapes { entry: PathBuf },
    #[error("the entry {entry:?} lies below a link or a file")]
    BelowNonFolder { entry: PathBuf },
    #[error("the entry {entry:?} is a hard link to {target:?}, which no earlier entry is")]
    BrokenHardLink { entry: PathBuf, target: PathBuf },
    #[error("the entry {entry:?} is not in project, home or data")]
    NotAnExport { entry: PathBuf },
    #[error("the import is past the limit of {limit}")]
    PastLimit { limit: Limit },
    #[error("cannot read {path}")]
    Read { path: PathBuf, source: io::Error },
    #[error("cannot write {path:?}")]
    Write { path: PathBuf, source: io::Error },
}

impl ImportError {
    /// Returns the next step for the user, if there is one.
    pub fn hint(&self) -> Option<String> {
        let hint = match self {
            Self::UnknownFormat { .. } => "Unpack it yourself, and import the folder.",
            Self::HoldsDestination { .. } => "Import a folder that does not hold stowbox's state.",
            Self::PastLimit { limit: Limit::Depth(_) } => return None,
            Self::PastLimit { .. } => "If you trust the archive, unpack it and import the folder.",
            Self::Escapes { .. } | Self::BelowNonFolder { .. } => {
                "Pack the archive again from inside its top folder: `tar -C FOLDER -cf FILE.tar .`"
            }
            _ => return None,
        };
        Some(hint.to_owned())
    }
}

/// The limit that an import went past, with its value.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[allow(missing_docs, reason = "see the fields of `ImportLimits`")]
pub enum Limit {
    Bytes(u64),
    Entries(u64),
    Ratio(u64),
    Depth(usize),
}

impl fmt::Display for Limit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Bytes(bytes) if bytes % (1 << 30) == 0 => write!(f, "{} GiB", bytes >> 30),
            Self::Bytes(bytes) => write!(f, "{bytes} bytes"),
            Self::Entries(entries) => write!(f, "{entries} entries"),
            Self::Ratio(ratio) => write!(f, "{ratio} times the archive's own size"),
            Self::Depth(depth) => write!(f, "{depth} levels of folders"),
        }
    }
}
