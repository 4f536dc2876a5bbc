//! Puts a used project on the run's branch.

use super::resumer::Resumer;
use crate::follow::Graph;
use crate::process::Runnable;
use crate::state_file::Progress;
use crate::{Branch, BranchName, Error, Oid, OtherThreads, Result};

/// Another thread whose commits are checked out.
struct CheckedOut<'a> {
    branch: &'a BranchName,
    /// `HEAD` has no work beyond them.
    is_all: bool,
}

impl Resumer<'_> {
    /// Returns the branch of the other thread whose commits a new branch has to build on.
    pub(super) fn switch(&self, progress: &Progress) -> Result<Option<BranchName>> {
        let source = self.repo.source();
        if self.initial.head_ref == Some(source.branch.to_ref()) {
            return Ok(None);
        }
        if let Some(tip) = self.initial.refs.branch(&source.branch) {
            return self.check_out(tip).map(|()| None);
        }
        if source.continued_from.is_some() || progress.merged_tip.is_some() {
            return self.check_out(self.start).map(|()| None);
        }
        let (head, others) = (self.head()?, &progress.other_threads);
        let other = self.checked_out_thread(&head, others)?;
        if others.starts_from_base && other.as_ref().is_some_and(|other| other.is_all) {
            match self.check_out(self.start) {
                // Uncommitted changes build on the other thread's.
                Err(Error::CannotSwitch { .. }) => {}
                done => return done.map(|()| None),
            }
        }
        self.check_out(&head)?;
        Ok(other.map(|other| other.branch.clone()))
    }

    /// Checks out the run's branch at `commit`. Uncommitted changes stay, or else nothing happens.
    pub(super) fn check_out(&self, commit: &Oid) -> Result<()> {
        let branch = &self.repo.source().branch;
        self.undo_blocking_byproducts(&format!("HEAD..{commit}"))?;
        let options = ["--quiet", "--no-overwrite-ignore", "-B", branch.as_str(), commit.as_str()];
        self.git(&["checkout"]).args(options).run().map(drop).map_err(|error| match error {
            Error::Failed { detail, .. } => {
                Error::CannotSwitch { branch: branch.to_string(), detail }
            }
            other => other,
        })
    }

    fn checked_out_thread<'a>(
        &self,
        head: &Oid,
        others: &'a OtherThreads,
    ) -> Result<Option<CheckedOut<'a>>> {
        let unmerged =
            if others.branches.is_empty() { 0 } else { self.commits(head, [self.start])?.len() };
        let refs = self.repo.refs()?;
        for Branch { name, commit } in others.branches.iter().filter(|_| unmerged > 0) {
            let rest =
                self.commits(head, [self.start, commit].into_iter().chain(refs.branch(name)))?;
            if rest.len() < unmerged {
                let is_all = rest.iter().all(|commit| commit.is_merge());
                return Ok(Some(CheckedOut { branch: name, is_all }));
            }
        }
        Ok(None)
    }
}
