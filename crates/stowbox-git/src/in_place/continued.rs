//! Starts a run at the tip of its existing branch, if the user's folder holds that branch's changes.
//!
//! The user's `HEAD` never moves, so an earlier run's commits show in the folder as uncommitted
//! changes. In a folder without those changes, a commit of all files on that tip would revert them.

use std::collections::BTreeSet;
use std::io;
use std::path::Path;

use super::user_repo::UserRepo;
use crate::process::Runnable;
use crate::text::records;
use crate::{HostGit, Oid, Result};

impl UserRepo {
    /// Moves the branch and index of `private`, which no job has touched yet, from `head` to `tip`.
    /// Returns `None`, and moves nothing, if `head` includes `tip` or the folder lacks most of its changes.
    pub(super) fn continue_branch(
        &self,
        git: &HostGit,
        private: &Path,
        head: Option<&Oid>,
        tip: &Oid,
    ) -> Result<Option<Oid>> {
        let call = |args: &[&str]| self.private_git(git, private).args(args);
        let empty = self.format.empty_tree();
        let head = head.unwrap_or(&empty);
        let fork = call(&["merge-base", head.as_str(), tip.as_str()]).output(io::empty())?.stdout;
        let fork = Oid::parse(fork).unwrap_or_else(|| empty.clone());
        if fork == *tip {
            return Ok(None);
        }
        let changes_from = |from: &Oid| {
            call(&["diff-tree", "-r", "-z", "--name-only", from.as_str(), tip.as_str()]).run()
        };
        let (own, not_in_head) = (changes_from(&fork)?, changes_from(head)?);
        let status = call(&["status", "--porcelain", "-z", "-uall", "--no-renames"]);
        let status = status.arg("--ignore-submodules=all").run()?;
        let uncommitted: BTreeSet<_> = records(&status).filter_map(|it| it.get(3..)).collect();
        let own: BTreeSet<_> = records(&own).collect();
        let lacking =
            records(&not_in_head).filter(|path| own.contains(path) && !uncommitted.contains(path));
        if lacking.count() * 2 > own.len() {
            return Ok(None);
        }
        call(&["reset", "--quiet", tip.as_str(), "--"]).run()?;
        self.hide_submodules(git, private).map(|()| Some(tip.clone()))
    }
}
