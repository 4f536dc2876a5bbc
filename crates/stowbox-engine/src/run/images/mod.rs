//! Finds the image that a run names, and the toolchains that join it.

pub(crate) mod fetcher;
pub(crate) mod home_tools;

use stowbox_model::notes::Notes;
use stowbox_model::protocol::StageProgress;

pub(crate) use fetcher::{ImageFetcher, store};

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

/// Where stowbox's own files of `/etc` are.
pub(crate) const OWN_FOLDER: &str = "/etc/stowbox";
