//! Git LFS: files that commits hold as pointers, while their content travels apart.
//!
//! Content from the remote is kept with the mirror. The agent's waits in the run's own repository,
//! and leaves only for commits that passed the checks, just before they do.
//!
//! Invariant: no pointer is pushed unless the remote has its content.

mod client;
mod files;
mod store;
mod transfer;

use std::collections::BTreeSet;
use std::fmt;

use serde::{Deserialize, Serialize};

pub(crate) use self::store::Store;
use crate::RunRepo;

/// Stands in for git-lfs where that must not run: it has no network, and reads no settings.
pub(crate) const FILTER: &str = include_str!("filter.sh");
/// The most that one file may hold, which is GitHub's limit too.
pub(crate) const MAX_CONTENT: u64 = 2 << 30;
pub(crate) const MAX_POINTER: u64 = 1024;

const VERSIONS: [&str; 3] = [
    "https://git-lfs.github.com/spec/v1",
    "https://hawser.github.com/spec/v1",
    "http://git-media.io/v/2",
];

/// Names one file's content. It displays as the text that a commit holds.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Pointer {
    pub(crate) oid: Sha256,
    pub(crate) size: u64,
}

impl Pointer {
    /// Reads all that git-lfs would take for a pointer, which is more than it writes.
    pub(crate) fn parse(text: &[u8]) -> Option<Self> {
        let text = str::from_utf8(text).ok().filter(|text| (text.len() as u64) < MAX_POINTER)?;
        let mut lines = text.trim().lines();
        lines.next()?.strip_prefix("version ").filter(|version| VERSIONS.contains(version))?;
        let oid = lines.find_map(|line| line.strip_prefix("oid sha256:"))?;
        let size = lines.find_map(|line| line.strip_prefix("size "))?;
        Some(Self { oid: oid.to_owned().try_into().ok()?, size: size.parse().ok()? })
    }
}

impl fmt::Display for Pointer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "version {}\noid sha256:{}\nsize {}", VERSIONS[0], self.oid.0, self.size)
    }
}

/// 64 hexadecimal digits, and so safe in a path.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub(crate) struct Sha256(String);

impl Sha256 {
    pub(crate) fn as_str(&self) -> &str {
        &self.0
    }
}

impl TryFrom<String> for Sha256 {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let valid = text.len() == 64
            && text.bytes().all(|digit| matches!(digit, b'0'..=b'9' | b'a'..=b'f'));
        valid.then_some(Self(text)).ok_or("an object id is not a SHA-256 digest")
    }
}

impl RunRepo {
    /// The content that the remote is known to have.
    pub(crate) fn published_content(&self) -> Store {
        Store::of(self.setup.lender.git_dir())
    }

    /// The content that came from the agent.
    pub(crate) fn new_content(&self) -> Store {
        Store::of(&self.dir)
    }

    pub(crate) fn content(&self, pointer: &Pointer) -> Option<std::fs::File> {
        self.new_content().open(pointer).or_else(|| self.published_content().open(pointer))
    }
}

/// Reads the output of `git check-attr -z filter`.
pub(crate) fn given_to_lfs(answer: &[u8]) -> BTreeSet<Vec<u8>> {
    let fields: Vec<_> = answer.split(|byte| *byte == 0).collect();
    let tracked = fields.chunks_exact(3).filter(|triple| triple[2] == b"lfs");
    tracked.map(|triple| triple[0].to_vec()).collect()
}
