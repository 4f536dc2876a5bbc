//! Brings into a project what other people have done to its branch and its base.

use std::io;

use super::resumer::Resumer;
use crate::follow::{
    Comparison, Graph, Unpublished, dropped, merge_of_remote, note_if_merged, without_merged,
};
use crate::process::Runnable;
use crate::state_file::{Hidden, Progress};
use crate::{Dropped, Error, Oid, Result};

const MAX_CONFLICTS_NAMED: usize = 20;

impl Resumer<'_> {
    /// Returns why it could not be done. The project then stays as it was, and the agent can do it.
    pub(super) fn catch_up(
        &self,
        progress: &mut Progress,
        removed: &mut Option<Dropped>,
    ) -> Result<Option<String>> {
        let source = self.repo.source();
        let head = self.head()?;
        let Some(work) = self.drop_removed(&head, progress)? else {
            return self.describe_conflict(&head).map(Some);
        };

        let (tip, base) = (source.continued_from.as_ref(), source.base_commit.as_ref());
        let comparison = tip.map(|tip| Comparison::new(self, &progress.history, &work, tip, base));
        if let Some(comparison) = comparison.transpose()?.filter(Comparison::replaces_own) {
            // A plain merge would bring back what was rewound.
            let Some(target) = comparison.combine(&source.branch, true)? else {
                return self.describe_conflict(&work).map(Some);
            };
            let refusal = self.move_to(&head, &target)?;
            if refusal.is_none() {
                progress.hidden = self.hide_beyond(&target, self.start)?;
                *removed = dropped(self, &progress.history, &head, &target, base)?;
            }
            return Ok(refusal);
        }
        if let Some(refusal) = self.move_to(&head, &work)? {
            return Ok(Some(refusal));
        }
        *removed = dropped(self, &progress.history, &head, &work, base)?;

        let unpushed = ["rev-list", "-1", "HEAD", "--not", "--remotes=origin", self.start.as_str()];
        let is_pushed = self.git(&unpushed).run()?.is_empty();
        let refusal = self.merge()?;
        // Work that conflicts with the branch is pushed beside it, and has yet to reach it.
        let is_beside = refusal.is_some() && tip.is_some();
        if (is_pushed && !is_beside) || self.drop_merged_commits()? {
            progress.pushed_head = Some(self.head()?);
        }
        Ok(refusal)
    }

    /// Returns `head` without the commits that someone has taken off the branch or merged into the
    /// base, or `None` for a conflict.
    fn drop_removed(&self, head: &Oid, progress: &mut Progress) -> Result<Option<Oid>> {
        let source = self.repo.source();
        let (tip, base) = (source.continued_from.as_ref(), source.base_commit.as_ref());
        if tip.is_none() && !progress.was_merged && progress.history.has_delivered() {
            // The branch has been deleted. Unless it was merged first, it is pushed again whole.
            let unpublished = Unpublished::new(self, &progress.history, head, None, base)?;
            progress.was_merged = match unpublished.newest_removed().cloned() {
                Some(last) => note_if_merged(self, self.start, &last, &mut progress.history)?,
                None => head != self.start,
            };
        }
        let Some(work) = without_merged(self, &progress.history, head, base)? else {
            return Ok(None);
        };
        Unpublished::new(self, &progress.history, &work, tip, base)?.without_removed()
    }

    fn describe_conflict(&self, work: &Oid) -> Result<String> {
        let mut paths = self.conflicts(work, self.start)?;
        if paths.len() > MAX_CONFLICTS_NAMED {
            paths.truncate(MAX_CONFLICTS_NAMED);
            paths.push("and more".into());
        }
        let place = if paths.is_empty() { "" } else { " in " };
        Ok(format!("it conflicts with the workspace's commits{place}{}", paths.join(", ")))
    }

    /// Moves the branch from `head` to `target`, or returns why it cannot.
    fn move_to(&self, head: &Oid, target: &Oid) -> Result<Option<String>> {
        match (head == target, self.initial.merging) {
            (true, _) => Ok(None),
            (_, true) => Ok(Some("a merge is under way in the workspace".into())),
            _ => match self.check_out(target) {
                Err(Error::CannotSwitch { detail, .. }) => Ok(Some(detail)),
                done => done.map(|()| None),
            },
        }
    }

    /// Makes the remote's branch, which is at `tip`, seem to end where `work` leaves it.
    pub(super) fn hide_beyond(&self, work: &Oid, tip: &Oid) -> Result<Option<Hidden>> {
        let Some(shown) = self.merge_bases(work, tip)?.pop() else { return Ok(None) };
        let tracking = format!("refs/remotes/origin/{}", self.repo.source().branch);
        self.git(&["update-ref", &tracking, shown.as_str()]).run()?;
        Ok(Some(Hidden { tip: tip.clone(), shown }))
    }

    /// Merges the remote's commits, or returns why that was not possible.
    fn merge(&self) -> Result<Option<String>> {
        if self.git(&["merge-base", "--is-ancestor", self.start.as_str(), "HEAD"]).test()? {
            return Ok(None);
        }
        self.undo_blocking_byproducts(&format!("HEAD...{}", self.start))?;
        let message = merge_of_remote(&self.repo.source().branch);
        let options =
            ["--ff", "--no-edit", "--no-autostash", "--no-overwrite-ignore", "-m", &message];
        let merge = self.git(&["merge"]).args(options).args([self.start]).output(io::empty())?;
        if merge.code == 0 {
            return Ok(None);
        }
        // A merge that was already under way is the agent's uncommitted work.
        if !self.initial.merging
            && self.git(&["rev-parse", "--quiet", "--verify", "MERGE_HEAD"]).test()?
        {
            self.git(&["merge", "--abort"]).run()?;
            return self.describe_conflict(&self.head()?).map(Some);
        }
        Ok(Some(merge.detail()))
    }

    /// After a squashed or rebased merge, the base has another thread's changes but not its
    /// commits. A new branch then starts from the base, and the earlier branch keeps the commits.
    fn drop_merged_commits(&self) -> Result<bool> {
        let source = self.repo.source();
        let leaves_a_branch =
            self.initial.head_ref.is_some() && self.initial.refs.branch(&source.branch).is_none();
        let start = self.start.as_str();
        let is_merged = leaves_a_branch
            && source.continued_from.is_none()
            && self.git(&["diff-tree", "--quiet", "-r", start, "HEAD"]).test()?;
        if is_merged {
            self.git(&["update-ref", "HEAD", start]).run()?;
        }
        Ok(is_merged)
    }
}
