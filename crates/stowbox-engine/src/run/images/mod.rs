//! Finds the image that a run names, and the toolchains that join it.

pub(crate) mod fetcher;
pub(crate) mod home_tools;

pub(crate) use fetcher::{ImageFetcher, store};

use crate::model::error::{Error, ErrorKind};
use crate::model::notes::Notes;
use crate::model::protocol::StageProgress;

/// The programs of the `standard` image.
pub const STANDARD_TOOLS: [&str; 15] = [
    "git", "curl", "wget", "jq", "yq", "rg", "fdfind", "tree", "sqlite3", "psql", "python3", "uv",
    "node", "npm", "gh",
];

/// Receives the progress and output of a pull or a build.
#[derive(Clone, Copy)]
pub struct ImageObserver<'a> {
    /// What is being done.
    pub notes: Notes<'a>,
    /// How far a download or an unpacking has come.
    pub progress: &'a (dyn Fn(StageProgress) + Sync),
    /// What a build's commands print.
    pub output: &'a (dyn Fn(&[u8]) + Sync),
}

impl ImageObserver<'_> {
    /// An observer that ignores everything.
    pub const SILENT: Self = Self { notes: &|_| {}, progress: &|_| {}, output: &|_| {} };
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

/// Where stowbox's own files of `/etc` are.
pub(crate) const OWN_FOLDER: &str = "/etc/stowbox";
