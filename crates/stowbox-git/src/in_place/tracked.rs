//! Tells what a host folder's repository tracks, without running git in that folder.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::InPlace;
use crate::Result;
use crate::process::Job;
use crate::text::records;

impl InPlace {
    /// Lists the files at or below `path` in the commit that the run began on.
    pub fn tracked(&self, path: &Path) -> Result<Vec<PathBuf>> {
        let Some(commit) = &self.repo.source().base_commit else { return Ok(Vec::new()) };
        let list = ["ls-tree", "-r", "-z", "--name-only", commit.as_str(), "--"];
        let names = self.repo.git(&list).arg(path).env("GIT_LITERAL_PATHSPECS", "1").run()?;
        Ok(records(&names).map(|name| OsStr::from_bytes(name).into()).collect())
    }
}
