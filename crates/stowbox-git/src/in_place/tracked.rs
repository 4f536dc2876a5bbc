//! Tells what a host folder's repository tracks, without running git in that folder.

use std::path::Path;

use super::InPlace;
use crate::Result;
use crate::process::Job;

impl InPlace {
    /// Says whether the commit that the run began on has anything at or below `path`.
    pub fn tracks(&self, path: &Path) -> Result<bool> {
        let Some(commit) = &self.repo.source().base_commit else { return Ok(false) };
        let list = self.repo.git(&["ls-tree", commit.as_str(), "--"]).arg(path);
        Ok(!list.env("GIT_LITERAL_PATHSPECS", "1").run()?.is_empty())
    }
}
