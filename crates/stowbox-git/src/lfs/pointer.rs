//! The pointer files that stand for LFS content in commits.

use std::fmt;

use serde::{Deserialize, Serialize};

/// The size limit of one LFS file, which is also GitHub's.
pub(crate) const MAX_CONTENT: u64 = 2 << 30;
pub(crate) const MAX_POINTER: u64 = 1024;

const VERSIONS: [&str; 3] = [
    "https://git-lfs.github.com/spec/v1",
    "https://hawser.github.com/spec/v1",
    "http://git-media.io/v/2",
];

/// An LFS pointer. It displays as the text that a commit holds.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Pointer {
    pub(crate) oid: Sha256,
    pub(crate) size: u64,
}

impl Pointer {
    /// Parses every form that git-lfs accepts as a pointer, not only the one that it writes.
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
