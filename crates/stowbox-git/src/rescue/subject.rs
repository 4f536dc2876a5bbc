//! Names a commit's files in its subject, for a job that said nothing of them.

use super::project::Project;
use crate::process::Runnable;
use crate::text::records;
use crate::{Oid, Result};

/// In the first line of a rescue's message, this stands for the files that the commit changes.
pub const CHANGED_FILES: &str = "{changed files}";
const MAX_NAME_BYTES: usize = 24;

impl Project<'_> {
    /// Returns `message` with the files in which `tree` differs from `head` in their place.
    pub(super) fn with_changed_files(
        &self,
        message: &str,
        head: &Oid,
        tree: &Oid,
    ) -> Result<String> {
        if !message.lines().next().is_some_and(|subject| subject.contains(CHANGED_FILES)) {
            return Ok(message.to_owned());
        }
        let compare = ["diff-tree", "-r", "--name-only", "-z", head.as_str(), tree.as_str()];
        let listing = self.git(&compare).run()?;
        // A name with any other character could mention someone, or close an issue.
        let is_plain = |name: &&str| {
            name.len() <= MAX_NAME_BYTES
                && name.chars().all(|c| c.is_alphanumeric() || "._-".contains(c))
        };
        let name = |path| str::from_utf8(path).ok()?.rsplit('/').next().filter(is_plain);
        let names: Vec<_> = records(&listing).map(name).collect();
        let files = match names[..] {
            [Some(only)] => only.to_owned(),
            [_] => "one file".to_owned(),
            [Some(first), Some(second)] if first != second => format!("{first} and {second}"),
            [Some(first), _, _, ..] => format!("{first} and {} more files", names.len() - 1),
            _ => format!("{} files", names.len()),
        };
        Ok(message.replacen(CHANGED_FILES, &files, 1))
    }
}
